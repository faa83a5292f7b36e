//! When a Search must stop.

use std::time::Instant;

use super::stopping::Thrift;
pub(crate) use crate::os::stop::Stop;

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
    /// With this, the Search also ends when the gain left is not worth the time.
    pub thrift: Option<Thrift>,
    /// With this, exploring gives way to other sizes where it would wait for a compiler.
    pub range_turn: Option<RangeTurn>,
}

/// A size's place among those that take turns in the job of a range.
#[derive(Debug, Clone, Copy)]
pub(crate) struct RangeTurn {
    /// How many sizes share the compilers.
    pub sizes: usize,
    /// No earlier turn has left a candidate compiling.
    pub is_first: bool,
    pub is_race: bool,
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
    /// The gain left was not worth the time.
    Thrift,
    /// The worthwhile candidates are being compiled for a later turn.
    Deferred,
    /// The deadline or a cancellation interrupted the Search before it was finished.
    Cut,
}
