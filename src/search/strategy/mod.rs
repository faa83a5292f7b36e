//! Strategies decide which config to measure next.

pub(crate) mod bayesian;
mod plain;
#[cfg(test)]
mod tests;
mod unvisited;

pub use plain::{Exhaustive, Random};
pub(super) use unvisited::Unvisited;

use crate::{Config, Result, Space};

/// A way to search. It starts one [`Explorer`] for each solver of a Search.
pub trait Strategy: Send + Sync {
    /// Starts on a space. The same start and the same observations give the same proposals.
    fn start(&self, start: Start<'_>) -> Result<Box<dyn Explorer>>;
}

/// What an [`Explorer`] starts from.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Start<'a> {
    /// The configs to choose from.
    pub space: &'a Space,
    /// The seed of all its random choices.
    pub seed: u64,
    /// What is known of this solver elsewhere, most alike first.
    pub hints: &'a [Hint],
}

impl<'a> Start<'a> {
    /// A cold start.
    pub fn new(space: &'a Space, seed: u64) -> Self {
        Self { space, seed, hints: &[] }
    }

    /// Makes it a warm start.
    #[must_use]
    pub fn with_hints(self, hints: &'a [Hint]) -> Self {
        Self { hints, ..self }
    }
}

/// One solver's results on another shape, another device or an older version of itself.
/// Times compare only within one hint, and its configs may lie outside today's space.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Hint {
    /// Each config with its time in milliseconds, or `None` if it failed.
    pub results: Vec<(Config, Option<f64>)>,
}

impl Hint {
    /// A hint from configs, each with its time in milliseconds or `None` if it failed.
    pub fn new(results: impl IntoIterator<Item = (Config, Option<f64>)>) -> Self {
        Self { results: results.into_iter().collect() }
    }
}

/// The state of a search of one space.
pub trait Explorer {
    /// A config of the space that was neither proposed nor observed before, or `None` if there
    /// is none left. Several proposals may be out before the first is observed.
    fn propose(&mut self) -> Result<Option<Config>>;

    /// Learns a config's time in milliseconds, or that it failed. The config need not have been
    /// proposed: defaults and results stored earlier arrive here too.
    fn observe(&mut self, config: &Config, time_ms: Option<f64>);

    /// The share of `best_ms`, the best time of any solver, that the next proposal can be
    /// expected to save. The budget goes where this is largest. `None` if it cannot tell.
    fn expected_gain(&mut self, _best_ms: f64) -> Option<f64> {
        None
    }
}

/// The strategy that is used unless another is set.
pub(crate) fn default_strategy() -> &'static dyn Strategy {
    &super::strategy::bayesian::ModelBased
}
