//! A process that is kept in step with the trials, and picks the next one from a pool.

use super::kernel::Kernel;
use super::pool::Pool;
use super::process::{Process, expected_excess};
use super::trials::Trials;
use crate::outcome::is_usable;
use crate::search::strategy::Unvisited;
use crate::space::Point;

/// The most trials that a new process learns from. It bounds the cost of a proposal.
const MAX_SELECTED: usize = 192;
/// How many more it takes in before it is rebuilt.
const MAX_ADDED: usize = 64;
/// The same if its pool is a part of the space, which must follow the search.
const MAX_ADDED_TO_PART: usize = 12;
/// The kernel is not fitted to fewer results than this.
const MIN_FITTED: usize = 8;
/// It is fitted again when they have grown by this factor.
const REFIT_GROWTH: f32 = 1.3;
/// After this many trials, each value that is not a power of two halves a candidate's merit.
const ODD_PENALTY: f32 = 10.0;

pub(super) struct Surrogate {
    process: Process,
    pool: Pool,
    /// The trials in the process, in its order.
    members: Vec<usize>,
    /// How many trials there were when it was built, and how many it has seen by now.
    built_at: usize,
    seen: usize,
}

/// The candidate to measure next.
pub(super) struct Choice {
    pub point: Point,
    /// Its index in the pool.
    pub candidate: usize,
}

impl Surrogate {
    /// Fits `kernel` first, if enough has been learnt since it last was.
    pub(super) fn new(kernel: &mut Kernel, pool: Pool, trials: &Trials) -> Self {
        let members = trials.selection(MAX_SELECTED);
        if is_outgrown(kernel, trials) {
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
        let mut process = Process::new(kernel.clone(), &pool.columns, pool.points.len());
        members.iter().for_each(|&at| process.add(&trials[at].features, &pool.columns));
        Self { process, pool, members, built_at: trials.len(), seen: trials.len() }
    }

    pub(super) fn is_stale(&self, trials: &Trials) -> bool {
        let most = if self.pool.is_whole() { MAX_ADDED } else { MAX_ADDED_TO_PART };
        trials.len() - self.built_at >= most || is_outgrown(self.process.kernel(), trials)
    }

    pub(super) fn into_pool(self) -> Pool {
        self.pool
    }

    /// The unvisited candidate with the highest expected improvement.
    pub(super) fn choose(&mut self, trials: &Trials, unvisited: &Unvisited) -> Option<Choice> {
        for at in self.seen..trials.len() {
            self.process.add(&trials[at].features, &self.pool.columns);
            self.members.push(at);
        }
        self.seen = trials.len();
        self.rate(trials);
        let (mut best, mut highest) = (None, f32::NEG_INFINITY);
        for (at, &merit) in self.pool.merits.iter().enumerate() {
            if merit > highest && !unvisited.has_visited(&self.pool.points[at]) {
                (best, highest) = (Some(at), merit);
            }
        }
        best.map(|candidate| Choice { point: self.pool.points[candidate].clone(), candidate })
    }

    fn rate(&mut self, trials: &Trials) {
        let best = trials.scores(&self.members).into_iter().flatten().reduce(f32::max);
        let (targets, centre) = centred(residuals(trials, &self.members));
        let threshold = best.unwrap_or(1.0) - centre;
        let evidence = self.process.weigh(&targets);
        let (means, deviations) =
            (self.process.means(&evidence), self.process.deviations(&evidence));
        let Pool { merits, priors, odd_values, .. } = &mut self.pool;
        for (((merit, prior), mean), deviation) in
            merits.iter_mut().zip(&*priors).zip(means).zip(deviations)
        {
            *merit = expected_excess(prior + mean - threshold, deviation);
        }
        // Powers of two are favoured at first. That fades as results come in.
        let odds = (-ODD_PENALTY / trials.len().max(MIN_FITTED) as f32).exp2();
        let discounts: [f32; 16] = std::array::from_fn(|count| odds.powi(count as i32));
        for (merit, &count) in merits.iter_mut().zip(&*odd_values) {
            *merit *= discounts[usize::from(count.min(15))];
        }
    }

    /// The share of `best_ms` that measuring a candidate can be expected to save.
    pub(super) fn expected_gain(
        &self,
        candidate: usize,
        trials: &Trials,
        best_ms: f64,
    ) -> Option<f64> {
        if !is_usable(best_ms) {
            return None;
        }
        let (targets, centre) = centred(trials.log_speedups(&self.members, best_ms));
        let (mean, deviation) = self.process.predict(candidate, &self.process.weigh(&targets));
        // Where nothing has run yet, the hope fades with each failure.
        let gain = if trials.any_timed() {
            expected_excess(centre + mean, deviation).into()
        } else {
            (trials.finished() as f64).powi(-2)
        };
        Some(-f64::exp_m1(-gain))
    }
}

/// Whether the results have grown by enough to fit the kernel again.
fn is_outgrown(kernel: &Kernel, trials: &Trials) -> bool {
    trials.finished() >= MIN_FITTED.max((kernel.fitted_to as f32 * REFIT_GROWTH) as usize)
}

/// How far each member's score is above what was expected of it.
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
