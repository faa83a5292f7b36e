//! The table of formats, and the notes by which rows remember theirs.

use std::sync::Arc;

use super::output::{Options, Output};
use super::traits::{Reader, Writer};
use super::{aiter, hipblaslt, miopen, moe, own, tunableop, tuner};
use crate::Target;
use crate::error::Result;
use crate::record::Measurement;

/// Each entry is `Variant = "name", reader, |options, output| writer;`.
macro_rules! formats {
    ($($(#[$doc:meta])* $variant:ident = $name:literal, $reader:expr,
        |$options:pat_param, $out:pat_param| $writer:expr;)*) => {
        /// A kind of file that tuning results are imported from or exported to.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Format {
            $($(#[$doc])* $variant,)*
        }

        impl Format {
            /// Every format.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The word on the command line. Stored notes hold it too, so it cannot change.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            pub(super) fn reader(self) -> &'static dyn Reader {
                match self {
                    $(Self::$variant => &$reader,)*
                }
            }

            pub(super) fn writer(
                self,
                options: &Options,
                out: &mut Output,
            ) -> Result<Box<dyn Writer>> {
                match self {
                    $(Self::$variant => {
                        let ($options, $out) = (options, out);
                        Ok(Box::new($writer))
                    })*
                }
            }
        }
    };
}

formats! {
    /// MIOpen's find-db: each solver's time and workspace.
    MiopenFind = "miopen-find", miopen::find::FindReader,
        |_, _| miopen::find::FindWriter::default();
    /// MIOpen's perf-db as text: each solver's best config.
    MiopenPerf = "miopen-perf", miopen::perf::PerfReader,
        |_, _| miopen::perf::PerfWriter::default();
    /// MIOpen's perf-db as an SQLite file.
    MiopenPerfSqlite = "miopen-perf-sqlite", miopen::perf::SqliteReader,
        |_, out| miopen::perf::PerfWriter::sqlite(&out.path)?;
    /// The results of PyTorch's TunableOp.
    TunableOp = "tunableop", tunableop::ResultsReader, |_, _| tunableop::ResultsWriter::default();
    /// TunableOp's list of problems that have no result.
    TunableOpUntuned = "tunableop-untuned", tunableop::ResultsReader,
        |_, _| tunableop::no_writer()?;
    /// hipBLASLt's tuning file.
    HipBlasLt = "hipblaslt", hipblaslt::TuningReader, |_, _| hipblaslt::TuningWriter::default();
    /// AITER's tuned tables.
    Aiter = "aiter", aiter::TableReader, |_, _| aiter::TableWriter::default();
    /// vLLM's config files for mixture-of-experts layers.
    VllmMoe = "vllm-moe", moe::ConfigReader, |_, _| moe::ConfigWriter::new(moe::Host::Vllm);
    /// SGLang's config files for mixture-of-experts layers.
    SglangMoe = "sglang-moe", moe::ConfigReader, |_, _| moe::ConfigWriter::new(moe::Host::Sglang);
    /// Kernel Tuner's cache.
    KernelTuner = "kernel-tuner", tuner::cache::CacheReader,
        |options, _| tuner::cache::writer(options);
    /// T4, the tuners' common format for results.
    T4 = "t4", tuner::t4::ResultsReader, |options, _| tuner::t4::writer(options);
    /// finddb's own CSV.
    Csv = "csv", own::csv::CsvReader, |_, out| own::csv::writer(out)?;
    /// finddb's own JSON Lines.
    JsonLines = "jsonl", own::jsonl::LinesReader, |_, _| own::jsonl::WRITER;
}

impl Format {
    /// Whether the content of a file does not tell the two formats apart.
    pub(super) fn shares_reader_with(self, other: Self) -> bool {
        let pairs = [[Self::VllmMoe, Self::SglangMoe], [Self::TunableOp, Self::TunableOpUntuned]];
        self == other || pairs.iter().any(|pair| pair.contains(&self) && pair.contains(&other))
    }

    /// The device that a file of this name is for. Only the names of MIOpen's files tell.
    pub(crate) fn device_of_name(self, name: &str) -> Option<Target> {
        let is_miopen =
            matches!(self, Self::MiopenFind | Self::MiopenPerf | Self::MiopenPerfSqlite);
        Some(miopen::name::target_of(name)).filter(|it| is_miopen && !it.arch.is_empty())
    }

    /// A note that says where a row came from, and what an export will need to write it again.
    pub(crate) fn note(self, rest: &str) -> Option<Arc<str>> {
        Some([self.name(), ": ", rest].concat().into())
    }

    /// Returns the [slot](Reader::slot) of an imported row that no time can rank among its rivals.
    pub(super) fn slot_of(row: &Measurement) -> Option<String> {
        let has_outcome =
            row.time_ms.or_else(|| row.paired_time()).is_some() || row.failure.is_some();
        let mut formats = Self::ALL.iter().filter(|_| !has_outcome);
        let format = formats.find(|it| it.read_note(row).is_some())?;
        Some(format!(
            "{} {} {}",
            format.name(),
            row.target.device_name(),
            format.reader().slot(row)?
        ))
    }

    /// Returns the text that [`note`](Self::note) was given, if the row came from this format.
    pub(crate) fn read_note(self, row: &Measurement) -> Option<&str> {
        row.note.as_deref()?.strip_prefix(self.name())?.strip_prefix(": ")
    }
}

impl std::str::FromStr for Format {
    type Err = crate::Error;

    /// Reads a format's [name](Self::name).
    fn from_str(name: &str) -> Result<Self> {
        Self::ALL.iter().copied().find(|format| format.name() == name).ok_or_else(|| {
            let names = itertools::join(Self::ALL.iter().map(|format| format.name()), ", ");
            crate::error::invalid!("unknown format `{name}`: the formats are {names}")
        })
    }
}
