//! The formats of import and export, and the notes by which rows remember theirs.

use std::sync::Arc;

use crate::record::Measurement;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    MiopenFind,
    MiopenPerf,
    MiopenPerfSqlite,
    TunableOp,
    TunableOpUntuned,
    HipBlasLt,
    KernelTuner,
    T4,
    Csv,
    JsonLines,
}

impl Format {
    pub const ALL: [Self; 10] = [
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
