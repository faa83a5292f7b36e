//! One candidate's result on one problem and target.

use std::sync::Arc;

use super::RowId;
use crate::outcome::{Estimate, is_usable};
use crate::{Config, FailureKind, Target};

/// A time or a failure. An imported row may lack a time, a config or a fingerprint.
#[derive(Debug, Clone, Default, PartialEq, bincode::Encode, bincode::Decode)]
pub(crate) struct Measurement {
    pub id: RowId,
    pub target: Arc<Target>,
    pub solver: Arc<str>,
    /// The solver's fingerprint, or zero if it is unknown.
    pub fingerprint: u64,
    /// The config as [`stored_text`] writes it.
    pub config: Option<Arc<str>>,
    pub time_ms: Option<f64>,
    /// The samples in the order in which they were taken, outliers included.
    pub samples: Vec<f32>,
    pub workspace: u64,
    pub checked: bool,
    pub deterministic: bool,
    pub imported: bool,
    pub failure: Option<FailureKind>,
    /// The cause of a failure, the other fields of an imported row, or the resources and options of
    /// the candidate's kernels.
    pub note: Option<Arc<str>>,
    pub date: Option<i64>,
}

impl Measurement {
    /// Returns the time, unless the row is a failure or the time is not usable.
    pub fn usable_time(&self) -> Option<f64> {
        self.time_ms.filter(|&ms| is_usable(ms) && self.failure.is_none())
    }

    pub fn spread_ms(&self) -> Option<f64> {
        Estimate::of(&self.samples).filter(|_| self.samples.len() > 1).map(|e| e.spread_ms)
    }

    /// Whether the time rests on more than one sample. An imported time with no samples is trusted.
    pub fn is_confirmed(&self) -> bool {
        self.samples.len() != 1
    }

    /// Returns the note, unless it is a Kernel Tuner entry, which is kept only to be exported
    /// again.
    pub fn message(&self) -> &str {
        self.note.as_deref().filter(|note| !note.starts_with("kernel-tuner: {")).unwrap_or("")
    }

    /// Returns the kind of failure and the first line of its message.
    pub fn failure_line(&self) -> Option<String> {
        let kind = self.failure?.name();
        Some(self.message().lines().next().map_or(kind.into(), |why| format!("{kind}: {why}")))
    }

    /// Whether the row says that its candidate cannot be used.
    pub fn disqualifies(&self) -> bool {
        self.failure.is_some_and(|kind| !kind.may_pass())
    }
}

/// A config's text with the names sorted, so that reordering parameters changes no identity.
pub(crate) fn stored_text(config: &Config) -> Arc<str> {
    let mut pairs: Vec<_> = config.iter().map(|(name, value)| (name, value.clone())).collect();
    if pairs.is_sorted_by_key(|(name, _)| *name) {
        return config.to_string().into();
    }
    pairs.sort_by_key(|(name, _)| *name);
    Config::new(pairs).to_string().into()
}
