//! Strategies decide which config to measure next.

use std::collections::HashSet;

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

/// One solver's results on another shape, another device or an older version of itself.
/// Times compare only within one hint, and its configs may lie outside today's space.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Hint {
    /// Each config with its time in milliseconds, or `None` if it failed.
    pub results: Vec<(Config, Option<f64>)>,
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
    &Random
}

/// Tries configs in a random order.
#[derive(Debug, Clone, Copy, Default)]
pub struct Random;

struct Shuffled {
    space: Space,
    remaining: Vec<Vec<u32>>,
    observed: HashSet<Vec<u32>>,
}

impl Strategy for Random {
    fn start(&self, start: Start<'_>) -> Result<Box<dyn Explorer>> {
        let mut remaining: Vec<_> = start.space.combinations().collect();
        fastrand::Rng::with_seed(start.seed).shuffle(&mut remaining);
        Ok(Box::new(Shuffled { space: start.space.clone(), remaining, observed: HashSet::new() }))
    }
}

impl Explorer for Shuffled {
    fn propose(&mut self) -> Result<Option<Config>> {
        while let Some(point) = self.remaining.pop() {
            if !self.observed.contains(&point) && self.space.allows(&point)? {
                return Ok(Some(self.space.config_at(&point)));
            }
        }
        Ok(None)
    }

    fn observe(&mut self, config: &Config, _: Option<f64>) {
        self.observed.extend(self.space.point_of(config));
    }
}
