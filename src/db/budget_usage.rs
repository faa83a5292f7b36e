//! What a handle has measured in its life.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;
use std::time::Duration;

use crate::os::fork::lock;
use crate::settings::Values;
use crate::{Problem, Solver};

/// This many calls in a row try for a conclusive check, which is meant to cover a short warm-up.
/// After that the backoff is exponential, since some outputs are always zero.
const EAGER_CALLS: u64 = 16;

#[derive(Default)]
pub(super) struct BudgetUsage(Mutex<Spent>);

#[derive(Default)]
struct Spent {
    evals: u64,
    time: Duration,
    /// For each problem, the numbers and fingerprints of the solvers that were timed on it.
    timed: HashMap<u128, HashSet<(u32, u64)>>,
    /// For each problem, how many calls have found only inconclusive checks.
    inconclusive: HashMap<u128, u64>,
}

impl BudgetUsage {
    pub fn note_timed(&self, problem: &Problem, solver: &Solver<'_>, is_new_candidate: bool) {
        let mut spent = lock(&self.0);
        spent.evals += u64::from(is_new_candidate);
        spent.timed.entry(problem.key_hash()).or_default().insert(identity(solver));
    }

    pub fn was_timed(&self, problem: &Problem, solver: &Solver<'_>) -> bool {
        let spent = lock(&self.0);
        spent.timed.get(&problem.key_hash()).is_some_and(|timed| timed.contains(&identity(solver)))
    }

    /// Counts a call that has found only inconclusive checks, and says whether it should check again.
    pub fn is_recheck_due(&self, problem: &Problem) -> bool {
        let mut spent = lock(&self.0);
        let calls = spent.inconclusive.entry(problem.key_hash()).or_default();
        *calls += 1;
        *calls <= EAGER_CALLS || calls.is_power_of_two()
    }

    pub fn forget(&self, problem: &Problem) {
        lock(&self.0).timed.remove(&problem.key_hash());
    }

    pub fn note_time(&self, time: Duration) {
        lock(&self.0).time += time;
    }

    pub fn evals_left(&self, settings: &Values) -> u64 {
        settings.total_evals.map_or(u64::MAX, |total| total.saturating_sub(lock(&self.0).evals))
    }

    /// How long one call may measure.
    pub fn time_left(&self, settings: &Values) -> Option<Duration> {
        let left = settings.total_time_limit.map(|total| total.saturating_sub(lock(&self.0).time));
        left.into_iter().chain(settings.time_limit).min()
    }
}

fn identity(solver: &Solver<'_>) -> (u32, u64) {
    (solver.number(), solver.fingerprint())
}
