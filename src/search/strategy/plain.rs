//! Strategies that learn nothing from what they observe.

use fastrand::Rng;

use super::unvisited::Unvisited;
use super::{Explorer, Start, Strategy};
use crate::{Config, Result};

/// Tries every config, in the same order whatever the seed.
#[derive(Debug, Clone, Copy, Default)]
pub struct Exhaustive;

/// Tries configs in a random order.
#[derive(Debug, Clone, Copy, Default)]
pub struct Random;

impl Strategy for Exhaustive {
    fn start(&self, start: Start<'_>) -> Result<Box<dyn Explorer>> {
        Ok(Box::new(Unvisited::in_order(start.space)?))
    }
}

impl Strategy for Random {
    fn start(&self, start: Start<'_>) -> Result<Box<dyn Explorer>> {
        Ok(Box::new(Unvisited::shuffled(start.space, &mut Rng::with_seed(start.seed))?))
    }
}

impl Explorer for Unvisited {
    fn propose(&mut self) -> Result<Option<Config>> {
        Ok(self.take()?.map(|point| self.space().config_at(&point)))
    }

    fn observe(&mut self, config: &Config, _: Option<f64>) {
        if let Some(point) = self.space().point_of(config) {
            self.visit(&point);
        }
    }
}
