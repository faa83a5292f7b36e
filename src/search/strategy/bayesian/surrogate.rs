//! The surrogate model: it keeps a Gaussian process in step with the trials, and picks the next
//! config from a pool.

use super::kernel::GpKernel;
use super::pool::ConfigPool;
use super::process::{GaussianProcess, expected_improvement};
use super::trials::{Leaders, Trials};
use crate::outcome::is_usable;
use crate::search::strategy::Unvisited;
use crate::space::Point;

/// The most trials that a new process is trained on. The limit bounds the cost of a proposal.
const MAX_SELECTED: usize = 192;
/// How many trials are added to a process before it is rebuilt from a new selection.
const MAX_ADDED: usize = 64;
/// The same limit for a partial pool. It is lower, since that pool must follow the search.
const MAX_ADDED_TO_PART: usize = 12;
/// The fewest results that the kernel is fitted to. With fewer, the prior weights are kept.
const MIN_FITTED: usize = 8;
/// The kernel is refitted when the results have grown by this factor, so that the number of fits is
/// logarithmic.
const REFIT_GROWTH: f32 = 1.3;
/// Each value that is not a power of two multiplies the acquisition value by `2^(-this / trials)`.
/// This heuristic prior fades as trials accumulate.
const NON_POWER_PENALTY: f32 = 10.0;
/// How many of the most promising configs have their costs looked up, besides the hints' leaders.
const MAX_PRICED: usize = 64;

pub(super) struct Surrogate {
    process: GaussianProcess,
    pub pool: ConfigPool,
    /// The trials in the process, in its order.
    members: Vec<usize>,
    /// How many trials there were when the surrogate was built, and how many it has seen by now.
    built_at: usize,
    seen: usize,
}

impl Surrogate {
    /// Builds a surrogate. It refits `kernel` first, if enough results have come in since the last
    /// fit.
    pub(super) fn new(kernel: &mut GpKernel, pool: ConfigPool, trials: &Trials) -> Self {
        let members = trials.selection(MAX_SELECTED);
        if needs_refit(kernel, trials) {
            let (targets, _) = centred(residuals(trials, &members));
            let finished = members
                .iter()
                .zip(targets)
                .filter_map(|(&at, target)| Some((&trials[at].features, target?)));
            let (rows, targets): (Vec<_>, Vec<_>) = finished.unzip();
            let column = |feature: usize| rows.iter().map(|row| row[feature]).collect();
            kernel.fit(&(0..pool.columns.len()).map(column).collect::<Vec<_>>(), &targets);
            kernel.fitted_to = trials.finished();
        }
        let mut process = GaussianProcess::new(kernel.clone(), &pool.columns, pool.points.len());
        members.iter().for_each(|&at| process.add(&trials[at].features, &pool.columns));
        Self { process, pool, members, built_at: trials.len(), seen: trials.len() }
    }

    pub(super) fn is_stale(&self, trials: &Trials) -> bool {
        let most = if self.pool.is_whole { MAX_ADDED } else { MAX_ADDED_TO_PART };
        trials.len() - self.built_at >= most || needs_refit(&self.process.kernel, trials)
    }

    /// The index in the pool of the unvisited config with the highest expected improvement.
    pub(super) fn choose(&mut self, trials: &Trials, unvisited: &Unvisited) -> Option<usize> {
        for at in self.seen..trials.len() {
            self.process.add(&trials[at].features, &self.pool.columns);
            self.members.push(at);
        }
        self.seen = trials.len();
        self.rate(trials);
        let (mut best, mut highest) = (None, f32::NEG_INFINITY);
        for (at, &acquisition) in self.pool.acquisitions.iter().enumerate() {
            if acquisition > highest && !unvisited.has_visited(&self.pool.points[at]) {
                (best, highest) = (Some(at), acquisition);
            }
        }
        best
    }

    /// The index in the pool of the unvisited config with the highest acquisition value for its
    /// cost, which is at least 1. [`choose`](Self::choose) must have rated the pool.
    pub(super) fn best_value(
        &self,
        unvisited: &Unvisited,
        mut cost: impl FnMut(&Point) -> f64,
    ) -> Option<usize> {
        let ConfigPool { points, acquisitions, leaders, .. } = &self.pool;
        let higher =
            |a: &usize, b: &usize| acquisitions[*b].total_cmp(&acquisitions[*a]).then(a.cmp(b));
        let mut ranked = Vec::from_iter(0..points.len());
        if let most = MAX_PRICED + self.seen
            && most < ranked.len()
        {
            ranked.select_nth_unstable_by(most, higher);
            ranked.truncate(most);
            ranked.extend(leaders);
        }
        ranked.sort_unstable_by(higher);
        let (mut best, mut highest) = (None, f64::NEG_INFINITY);
        for at in ranked.into_iter().filter(|&at| !unvisited.has_visited(&points[at])) {
            let acquisition = f64::from(acquisitions[at].max(f32::MIN_POSITIVE));
            if acquisition <= highest {
                break;
            }
            let value = acquisition / cost(&points[at]);
            if value > highest {
                (best, highest) = (Some(at), value);
            }
        }
        best
    }

    fn rate(&mut self, trials: &Trials) {
        let best = trials.scores(&self.members).into_iter().flatten().reduce(f32::max);
        let (targets, centre) = centred(residuals(trials, &self.members));
        let threshold = best.unwrap_or(1.0) - centre;
        let posterior = self.process.condition(&targets);
        let (means, deviations) =
            (self.process.means(&posterior), self.process.deviations(&posterior));
        let ConfigPool { acquisitions, priors, non_pow2, .. } = &mut self.pool;
        for (((acquisition, prior), mean), deviation) in
            acquisitions.iter_mut().zip(&*priors).zip(means).zip(deviations)
        {
            *acquisition = expected_improvement(prior + mean - threshold, deviation);
        }
        // Powers of two are favoured at first. That fades as results come in.
        let odds = (-NON_POWER_PENALTY / trials.len().max(MIN_FITTED) as f32).exp2();
        let discounts: [f32; 16] = std::array::from_fn(|count| odds.powi(count as i32));
        for (acquisition, &count) in acquisitions.iter_mut().zip(&*non_pow2) {
            *acquisition *= discounts[usize::from(count.min(15))];
        }
    }

    /// The fraction of `best_ms` that measuring a candidate is expected to save.
    pub(super) fn expected_gain(
        &self,
        candidate: usize,
        trials: &Trials,
        best_ms: f64,
    ) -> Option<f64> {
        if !is_usable(best_ms) {
            return None;
        }
        let (targets, centre) = centred(residuals(trials, &self.members));
        let (mean, deviation) = self.process.predict(candidate, &self.process.condition(&targets));
        let gain = match trials.leaders(&self.members) {
            Some(Leaders { ms, score, slope }) => {
                let lead = self.pool.priors[candidate] + centre + mean - score;
                let lead = slope * lead + (best_ms / ms).ln() as f32;
                expected_improvement(lead, slope * deviation).into()
            }
            // While every trial has failed, the gain falls with the square of their number.
            None => (trials.finished() as f64).powi(-2),
        };
        Some(-f64::exp_m1(-gain))
    }
}

/// Whether the results have grown by enough to fit the kernel again.
fn needs_refit(kernel: &GpKernel, trials: &Trials) -> bool {
    trials.finished() >= MIN_FITTED.max((kernel.fitted_to as f32 * REFIT_GROWTH) as usize)
}

/// Each member's score less its prior mean.
fn residuals(trials: &Trials, members: &[usize]) -> Vec<Option<f32>> {
    let scores = trials.scores(members).into_iter().zip(members);
    scores.map(|(score, &at)| Some(score? - trials[at].prior)).collect()
}

/// The values less their mean, and that mean.
fn centred(mut values: Vec<Option<f32>>) -> (Vec<Option<f32>>, f32) {
    let mean = values.iter().flatten().sum::<f32>() / values.iter().flatten().count().max(1) as f32;
    values.iter_mut().flatten().for_each(|value| *value -= mean);
    (values, mean)
}
