//! When a Search must stop.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

/// The limits of one Find or Search.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Budget<'a> {
    /// The most candidates to measure. Required candidates count, but are measured even beyond it.
    pub evals: u64,
    /// The search ends after this many proposals in a row fail to beat the best time.
    pub patience: u64,
    /// No config is proposed after this time.
    pub explore_until: Option<Instant>,
    pub stop: Stop<'a>,
}

/// The deadline and the cancel flag, either of which ends all measuring at once.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Stop<'a> {
    pub deadline: Option<Instant>,
    pub cancel: Option<&'a AtomicBool>,
}

impl Stop<'_> {
    pub fn is_due(&self) -> bool {
        has_passed(self.deadline) || self.cancel.is_some_and(|flag| flag.load(Ordering::Relaxed))
    }
}

pub(super) fn has_passed(deadline: Option<Instant>) -> bool {
    deadline.is_some_and(|deadline| Instant::now() >= deadline)
}

/// Why exploring ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ending {
    /// The evaluation limit was reached, or no config was left.
    Count,
    /// Too many proposals in a row brought no improvement.
    Patience,
    /// The deadline or a cancellation interrupted the Search before it was finished.
    Cut,
}
