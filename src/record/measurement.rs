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
    /// Zero if unknown.
    pub fingerprint: u64,
    /// As [`stored_text`] writes it.
    pub config: Option<Arc<str>>,
    pub time_ms: Option<f64>,
    /// In the order taken, outliers included.
    pub samples: Vec<f32>,
    pub workspace: u64,
    pub checked: bool,
    pub deterministic: bool,
    pub imported: bool,
    pub failure: Option<FailureKind>,
    /// Why it failed, what else an imported row said, or its kernels' resources and options.
    pub note: Option<Arc<str>>,
    pub date: Option<i64>,
}

impl Measurement {
    /// The time, if it is one that may win.
    pub fn usable_time(&self) -> Option<f64> {
        self.time_ms.filter(|&ms| is_usable(ms) && self.failure.is_none())
    }

    pub fn spread_ms(&self) -> Option<f64> {
        Estimate::of(&self.samples).filter(|_| self.samples.len() > 1).map(|e| e.spread_ms)
    }

    /// A lone sample may be luck. An imported time with no samples is taken at its word.
    pub fn is_confirmed(&self) -> bool {
        self.samples.len() != 1
    }

    /// The note, unless it is a tuner's entry, which is kept only to be exported again.
    pub fn message(&self) -> &str {
        self.note.as_deref().filter(|note| !note.starts_with("kernel-tuner: {")).unwrap_or("")
    }

    /// The kind of failure, and the first line of why.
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
