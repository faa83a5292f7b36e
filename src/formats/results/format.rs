//! The formats of import and export, and the notes by which rows remember theirs.

use std::sync::Arc;

use crate::record::Measurement;

/// A kind of file that tuning results are imported from or exported to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// MIOpen's find-db: each solver's time and workspace.
    MiopenFind,
    /// MIOpen's perf-db as text: each solver's best config.
    MiopenPerf,
    /// MIOpen's perf-db as an SQLite file.
    MiopenPerfSqlite,
    /// The results of PyTorch's TunableOp.
    TunableOp,
    /// TunableOp's list of problems that have no result.
    TunableOpUntuned,
    /// hipBLASLt's tuning file.
    HipBlasLt,
    /// Kernel Tuner's cache.
    KernelTuner,
    /// T4, the tuners' common format for results.
    T4,
    /// finddb's own CSV.
    Csv,
    /// finddb's own JSON Lines.
    JsonLines,
}

impl Format {
    /// Every format.
    pub const ALL: &[Self] = &[
        Self::MiopenFind,
        Self::MiopenPerf,
        Self::MiopenPerfSqlite,
        Self::TunableOp,
        Self::TunableOpUntuned,
        Self::HipBlasLt,
        Self::KernelTuner,
        Self::T4,
        Self::Csv,
        Self::JsonLines,
    ];

    /// The word on the command line. Notes hold it too, so it cannot change.
    pub fn name(self) -> &'static str {
        match self {
            Self::MiopenFind => "miopen-find",
            Self::MiopenPerf => "miopen-perf",
            Self::MiopenPerfSqlite => "miopen-perf-sqlite",
            Self::TunableOp => "tunableop",
            Self::TunableOpUntuned => "tunableop-untuned",
            Self::HipBlasLt => "hipblaslt",
            Self::KernelTuner => "kernel-tuner",
            Self::T4 => "t4",
            Self::Csv => "csv",
            Self::JsonLines => "jsonl",
        }
    }

    /// A note that says where a row came from, and what an export will need to write it again.
    pub(crate) fn note(self, rest: &str) -> Option<Arc<str>> {
        Some([self.name(), ": ", rest].concat().into())
    }

    /// What [`note`](Self::note) was given, if the row came from this format.
    pub(crate) fn read_note(self, row: &Measurement) -> Option<&str> {
        row.note.as_deref()?.strip_prefix(self.name())?.strip_prefix(": ")
    }
}
