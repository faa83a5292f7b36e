//! Bayesian optimisation: a Gaussian process models the configs' scores, and the config with the
//! highest expected improvement is proposed next.

mod cholesky;
mod encoding;
mod hint_model;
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
use kernel::GpKernel;
use pool::ConfigPool;
pub(in crate::search) use process::expected_improvement;
use surrogate::Surrogate;
use trials::Trials;

/// The size of a cold start's random initial design. It is small, since budgets often are.
const RANDOM_STARTS: usize = 6;
/// Random proposals go on until this many results are in, as several may be pending at once.
const MIN_RESULTS: usize = 3;
/// Each random start is a weighted sample from this many uniform draws.
const DRAWS_PER_START: usize = 32;
/// Each value that is not a power of two multiplies a draw's weight by this heuristic factor.
const NON_POWER_WEIGHT: f32 = 0.3;

/// Learns which configs are fast from those measured so far, and from hints. The default strategy.
#[derive(Debug, Clone, Copy, Default)]
pub struct ModelBased;

impl Strategy for ModelBased {
    fn start(&self, start: Start<'_>) -> Result<Box<dyn Explorer>> {
        let mut rng = Rng::with_seed(start.seed);
        let unvisited = Unvisited::shuffled(start.space, &mut rng)?;
        let encoding = Encoding::new(start.space, start.hints)?;
        Ok(Box::new(BayesianExplorer {
            kernel: encoding.kernel(),
            warm_starts: encoding.best_hinted_points(),
            passes_over_starts: false,
            weighs_costs: false,
            trials: Trials::default(),
            surrogate: None,
            next: None,
            unvisited,
            encoding,
            rng,
        }))
    }
}

struct BayesianExplorer {
    unvisited: Unvisited,
    encoding: Encoding,
    kernel: GpKernel,
    /// The hints' best configs, which are proposed first, from the back.
    warm_starts: Vec<Point>,
    /// The next proposal is the model's, because no warm start can be afforded.
    passes_over_starts: bool,
    /// Compiled configs are preferred, so the pool must have the hints' leaders.
    weighs_costs: bool,
    trials: Trials,
    /// The surrogate is built when it is first needed.
    surrogate: Option<Surrogate>,
    /// The index in the pool of the model's next proposal, cached until a trial begins or ends.
    next: Option<usize>,
    rng: Rng,
}

impl BayesianExplorer {
    fn has_model(&self) -> bool {
        self.encoding.has_hints() || !self.is_early()
    }

    fn is_early(&self) -> bool {
        self.trials.len() < RANDOM_STARTS || self.trials.finished() < MIN_RESULTS
    }

    fn next_warm_start(&mut self) -> Option<&Point> {
        while self.warm_starts.pop_if(|point| self.unvisited.has_visited(point)).is_some() {}
        self.warm_starts.last().filter(|_| !self.passes_over_starts)
    }

    fn random_start(&mut self) -> Result<Option<Point>> {
        let mut winner: Option<(f32, Point)> = None;
        for _ in 0..DRAWS_PER_START {
            let Some(point) = self.unvisited.sample(&mut self.rng)? else { continue };
            let odds = NON_POWER_WEIGHT.powi(self.encoding.non_pow2(&point));
            // The draw with the largest key is a weighted sample (the exponential race, or
            // Gumbel-max trick).
            let key = self.rng.f32().ln() / odds;
            if winner.as_ref().is_none_or(|(best, _)| key > *best) {
                winner = Some((key, point));
            }
        }
        Ok(winner.map(|(_, point)| point))
    }

    /// Maximises the acquisition function. Returns `None` if the pool has no unvisited config.
    fn choose(&mut self) -> Result<Option<usize>> {
        if self.next.is_none() {
            let surrogate = match self.surrogate.take() {
                Some(surrogate) if !surrogate.is_stale(&self.trials) => surrogate,
                stale => self.rebuild(stale.map(|it| it.pool))?,
            };
            self.next = self.surrogate.insert(surrogate).choose(&self.trials, &self.unvisited);
        }
        Ok(self.next)
    }

    fn rebuild(&mut self, previous: Option<ConfigPool>) -> Result<Surrogate> {
        let pool = match previous {
            Some(pool) if pool.is_whole => pool,
            previous => {
                let mut centres = self.trials.fastest(pool::CENTRES);
                centres.extend(self.encoding.best_hinted_points());
                ConfigPool::gather(
                    &mut self.unvisited,
                    &self.encoding,
                    &centres,
                    previous,
                    self.weighs_costs,
                    &mut self.rng,
                )?
            }
        };
        Ok(Surrogate::new(&mut self.kernel, pool, &self.trials))
    }

    /// The index of the trial of `point`, which is begun if there is none.
    fn trial(&mut self, point: Point) -> usize {
        (self.next, self.passes_over_starts) = (None, false);
        self.unvisited.visit(&point);
        self.trials.begin(point, &self.encoding)
    }
}

impl Explorer for BayesianExplorer {
    fn propose(&mut self) -> Result<Option<Config>> {
        let preferred = match self.next_warm_start().cloned() {
            Some(warm_start) => Some(warm_start),
            None if self.has_model() => self
                .choose()?
                .zip(self.surrogate.as_ref())
                .map(|(at, it)| it.pool.points[at].clone()),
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

    fn prefer(&mut self, relative_cost: &mut dyn FnMut(&Config) -> f64) -> Result<Option<Config>> {
        self.weighs_costs = true;
        if self.next_warm_start().is_none() && !self.has_model() {
            let drawn = self.random_start()?;
            self.warm_starts.extend(drawn);
        }
        let space = self.unvisited.space().clone();
        let mut cost = |point: &Point| relative_cost(&space.config_at(point));
        self.warm_starts.retain(|point| !self.unvisited.has_visited(point));
        let affordable = self.warm_starts.iter().rposition(|point| cost(point).is_finite());
        self.passes_over_starts = affordable.is_none() && self.has_model();
        if !self.passes_over_starts {
            let start = affordable.map(|at| self.warm_starts.remove(at));
            self.warm_starts.extend(start);
            return Ok(self.warm_starts.last().map(|point| space.config_at(point)));
        }
        self.choose()?;
        let Some(surrogate) = &mut self.surrogate else { return Ok(None) };
        self.next = surrogate.best_value(&self.unvisited, cost);
        Ok(self.next.map(|at| space.config_at(&surrogate.pool.points[at])))
    }

    fn expected_gain(&mut self, best_ms: f64) -> Option<f64> {
        if self.is_early() || self.next_warm_start().is_some() {
            return None;
        }
        // The next call of `propose` meets the same error and reports it.
        let Some(candidate) = self.choose().ok()? else {
            return Some(0.0);
        };
        self.surrogate.as_ref()?.expected_gain(candidate, &self.trials, best_ms)
    }
}
