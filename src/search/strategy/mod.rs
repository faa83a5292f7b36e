//! Strategies decide which config to measure next.
//!
//! A new strategy is one file here that implements [`Strategy`], and is exported below and from
//! `lib.rs`. `plain.rs` is the smallest example, and `Unvisited` keeps any strategy from proposing
//! a config twice. Add it to `STRATEGIES` in `tests.rs` to have that contract checked.

mod bayesian;
mod plain;
#[cfg(test)]
mod tests;
mod unvisited;

pub use bayesian::ModelBased;
pub(super) use bayesian::expected_improvement;
pub use plain::{Exhaustive, Random};
use unvisited::Unvisited;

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
    /// The solver's results on other problems or devices, the most similar first.
    pub hints: &'a [Hint],
}

impl<'a> Start<'a> {
    /// A cold start.
    pub fn new(space: &'a Space, seed: u64) -> Self {
        Self { space, seed, hints: &[] }
    }

    /// Adds hints, which make this a warm start.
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

    /// Chooses the next proposal by its gain for its cost, and returns it without proposing it.
    /// `relative_cost` is 1 for the cheapest configs, and may be infinite. If an explorer returns
    /// `None`, its Search goes on to the full count.
    fn prefer(&mut self, _relative_cost: &mut dyn FnMut(&Config) -> f64) -> Result<Option<Config>> {
        Ok(None)
    }

    /// The fraction of `best_ms`, the best time of any solver, that the next proposal is expected
    /// to save, or `None` if the explorer cannot tell. Solvers with larger gains get more of the
    /// budget.
    fn expected_gain(&mut self, _best_ms: f64) -> Option<f64> {
        None
    }
}
