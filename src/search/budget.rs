//! When a Search must stop.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

/// The limits of one Find or Search.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Budget<'a> {
    /// How many candidates may be measured. The required ones count, but are never left out.
    pub evals: u64,
    /// How many in a row may fail to beat the best.
    pub patience: u64,
    /// When to stop proposing.
    pub explore_until: Option<Instant>,
    pub stop: Stop<'a>,
}

/// What ends all measuring at once.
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
    /// The count was reached, or no config was left.
    Count,
    Patience,
    /// The clock or a signal: the Search is not finished.
    Cut,
}
