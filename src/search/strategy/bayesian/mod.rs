//! The model-based strategy: a Gaussian process, and the config with the best expected improvement.

mod cholesky;
mod encoding;
mod guide;
mod kernel;
mod pool;
mod process;
mod surrogate;
mod trials;

use fastrand::Rng;

use super::Unvisited;
use crate::space::Point;
use crate::{Config, Explorer, Result, Start, Strategy};
use encoding::Encoding;
use kernel::Kernel;
use pool::Pool;
use surrogate::{Choice, Surrogate};
use trials::Trials;

/// A cold start proposes this many configs at random.
const RANDOM_STARTS: usize = 6;
/// It goes on doing so until this many results are in.
const MIN_RESULTS: usize = 3;
/// Each random start is the winner of a weighted lottery among this many draws.
const DRAWS_PER_START: usize = 32;
/// Each value that is not a power of two multiplies a draw's chance by this.
const ODD_START_ODDS: f32 = 0.3;

/// Learns which configs are fast from those measured so far, and from hints. The default strategy.
#[derive(Debug, Clone, Copy, Default)]
pub struct ModelBased;

impl Strategy for ModelBased {
    fn start(&self, start: Start<'_>) -> Result<Box<dyn Explorer>> {
        let mut rng = Rng::with_seed(start.seed);
        let unvisited = Unvisited::shuffled(start.space, &mut rng)?;
        let encoding = Encoding::new(start.space, start.hints)?;
        Ok(Box::new(Learner {
            kernel: encoding.kernel(),
            openings: encoding.favourites(),
            trials: Trials::default(),
            surrogate: None,
            choice: None,
            unvisited,
            encoding,
            rng,
        }))
    }
}

struct Learner {
    unvisited: Unvisited,
    encoding: Encoding,
    kernel: Kernel,
    /// The winners elsewhere, which go first. Taken from the back.
    openings: Vec<Point>,
    trials: Trials,
    /// Built when it is first needed.
    surrogate: Option<Surrogate>,
    /// The model's next proposal, until a trial begins or ends.
    choice: Option<Choice>,
    rng: Rng,
}

impl Learner {
    fn has_model(&self) -> bool {
        self.encoding.is_guided() || !self.is_early()
    }

    fn is_early(&self) -> bool {
        self.trials.len() < RANDOM_STARTS || self.trials.finished() < MIN_RESULTS
    }

    fn next_opening(&mut self) -> Option<&Point> {
        while self.openings.pop_if(|point| self.unvisited.has_visited(point)).is_some() {}
        self.openings.last()
    }

    fn random_start(&mut self) -> Result<Option<Point>> {
        let mut winner: Option<(f32, Point)> = None;
        for _ in 0..DRAWS_PER_START {
            let Some(point) = self.unvisited.sample(&mut self.rng)? else { continue };
            let odds = ODD_START_ODDS.powi(self.encoding.odd_values(&point));
            let ticket = self.rng.f32().ln() / odds;
            if winner.as_ref().is_none_or(|(best, _)| ticket > *best) {
                winner = Some((ticket, point));
            }
        }
        Ok(winner.map(|(_, point)| point))
    }

    /// `None` if the model has no candidate left.
    fn choose(&mut self) -> Result<Option<&Choice>> {
        if self.choice.is_none() {
            let surrogate = match self.surrogate.take() {
                Some(surrogate) if !surrogate.is_stale(&self.trials) => surrogate,
                stale => self.rebuild(stale.map(Surrogate::into_pool))?,
            };
            self.choice = self.surrogate.insert(surrogate).choose(&self.trials, &self.unvisited);
        }
        Ok(self.choice.as_ref())
    }

    fn rebuild(&mut self, previous: Option<Pool>) -> Result<Surrogate> {
        let pool = match previous {
            Some(pool) if pool.is_whole() => pool,
            previous => {
                let mut centres = self.trials.fastest(pool::CENTRES);
                centres.extend(self.encoding.favourites());
                Pool::gather(
                    &mut self.unvisited,
                    &self.encoding,
                    &centres,
                    previous,
                    &mut self.rng,
                )?
            }
        };
        Ok(Surrogate::new(&mut self.kernel, pool, &self.trials))
    }

    /// The index of the trial of `point`, which is begun if there is none.
    fn trial(&mut self, point: Point) -> usize {
        self.choice = None;
        self.unvisited.visit(&point);
        self.trials.begin(point, &self.encoding)
    }
}

impl Explorer for Learner {
    fn propose(&mut self) -> Result<Option<Config>> {
        let preferred = match self.next_opening().cloned() {
            Some(opening) => Some(opening),
            None if self.has_model() => self.choose()?.map(|choice| choice.point.clone()),
            None => self.random_start()?,
        };
        let point = if preferred.is_some() { preferred } else { self.unvisited.take()? };
        Ok(point.map(|point| {
            let config = self.unvisited.space().config_at(&point);
            self.trial(point);
            config
        }))
    }

    fn observe(&mut self, config: &Config, time_ms: Option<f64>) {
        if let Some(point) = self.unvisited.space().point_of(config) {
            let trial = self.trial(point);
            self.trials.finish(trial, time_ms);
        }
    }

    fn expected_gain(&mut self, best_ms: f64) -> Option<f64> {
        if self.is_early() || self.next_opening().is_some() {
            return None;
        }
        // An error here comes back from the next proposal.
        let Some(candidate) = self.choose().ok()?.map(|choice| choice.candidate) else {
            return Some(0.0);
        };
        self.surrogate.as_ref()?.expected_gain(candidate, &self.trials, best_ms)
    }
}
