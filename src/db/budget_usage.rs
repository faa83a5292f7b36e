//! What a handle has measured in its life.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use crate::os::fork::lock;
use crate::settings::Values;
use crate::{Problem, Solver};

/// This many calls in a row try for a conclusive check, which is meant to cover a short warm-up.
/// After that the backoff is exponential, since some outputs are always zero.
const EAGER_CALLS: u64 = 16;
/// A handle remembers its work on at least this many of the latest problems, and at most twice as many.
const REMEMBERED: usize = 50_000;

#[derive(Default)]
pub(super) struct BudgetUsage(Mutex<Spent>);

#[derive(Default)]
struct Spent {
    evals: u64,
    time: Duration,
    /// The latest problems, and those before them.
    problems: [HashMap<u128, Work>; 2],
}

/// What a handle has done for one problem.
#[derive(Default)]
struct Work {
    /// The numbers and fingerprints of the solvers that were timed.
    timed: Vec<(u32, u64)>,
    /// How many calls have found only inconclusive checks.
    inconclusive: u64,
}

impl Spent {
    fn work(&mut self, problem: &Problem) -> &mut Work {
        let ([latest, older], key) = (&mut self.problems, problem.key_hash());
        let earlier = older.remove(&key);
        if latest.len() >= REMEMBERED && !latest.contains_key(&key) {
            *older = std::mem::take(latest);
        }
        latest.entry(key).or_insert_with(|| earlier.unwrap_or_default())
    }
}

impl BudgetUsage {
    pub fn note_timed(&self, problem: &Problem, solver: &Solver<'_>, is_new_candidate: bool) {
        let mut spent = lock(&self.0);
        spent.evals += u64::from(is_new_candidate);
        let timed = &mut spent.work(problem).timed;
        if !timed.contains(&identity(solver)) {
            timed.push(identity(solver));
        }
    }

    pub fn was_timed(&self, problem: &Problem, solver: &Solver<'_>) -> bool {
        let spent = lock(&self.0);
        let work = spent.problems.iter().find_map(|it| it.get(&problem.key_hash()));
        work.is_some_and(|it| it.timed.contains(&identity(solver)))
    }

    /// Counts a call that has found only inconclusive checks, and says whether it should check again.
    pub fn is_recheck_due(&self, problem: &Problem) -> bool {
        let mut spent = lock(&self.0);
        let calls = &mut spent.work(problem).inconclusive;
        *calls += 1;
        *calls <= EAGER_CALLS || calls.is_power_of_two()
    }

    pub fn forget(&self, problem: &Problem) {
        lock(&self.0).work(problem).timed.clear();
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
