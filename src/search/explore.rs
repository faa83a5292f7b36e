//! The compile-check-time pipeline: candidates compile while earlier ones are timed.

use super::budget::{Budget, Ending, has_passed};
use super::evaluator::{Evaluator, Submitted};
use super::solver_search::{SolverSearch, TimedCandidate};
use crate::{Problem, Result};

/// A config that is slower than the best by more than this factor is not worth more samples.
pub(super) const FINALIST_MARGIN: f64 = 1.10;

/// A submitted candidate that waits to be measured, with the index of its solver's search.
struct QueueEntry<'a> {
    search: usize,
    submitted: Submitted<'a>,
    required: bool,
}

/// Times each solver's required candidates, then its proposals while the budget lasts. The queue
/// holds enough candidates to keep the compilers busy, and the first to compile is measured next.
pub(crate) fn explore<'a>(
    evaluator: &mut Evaluator<'a, '_>,
    problem: &Problem,
    searches: &mut [SolverSearch<'a>],
    workspace_limit: u64,
    budget: Budget<'_>,
) -> Result<Ending> {
    let mut queue = Vec::new();
    for (search, it) in searches.iter_mut().enumerate() {
        let submitted = it.required.drain(..).map(|candidate| evaluator.submit(candidate));
        queue.extend(submitted.map(|submitted| QueueEntry { search, submitted, required: true }));
    }
    let (mut spent, mut since_improvement) = (queue.len() as u64, 0);
    loop {
        // No other config can win while checks are inconclusive.
        let mut timed = searches.iter().flat_map(|search| &search.timed_candidates);
        let is_late = has_passed(budget.explore_until) || timed.any(|it| it.row.is_inconclusive());
        let is_patient = since_improvement < budget.patience;
        let defaults_are_ready =
            queue.iter().any(|it| it.required && evaluator.is_compiled(it.submitted.id));
        while queue.len() < evaluator.bench.lanes().max(1)
            && spent < budget.evals
            && is_patient
            && !is_late
            && let Some(search) = most_promising(searches, defaults_are_ready)
        {
            if let Some(candidate) = searches[search].propose(problem, workspace_limit)? {
                queue.push(QueueEntry {
                    search,
                    submitted: evaluator.submit(candidate),
                    required: false,
                });
                spent += 1;
            }
        }
        if queue.is_empty() {
            let is_spent = spent >= budget.evals || searches.iter().all(|it| it.explorer.is_none());
            return Ok(match (is_spent, is_patient) {
                _ if evaluator.has_skipped => Ending::Cut,
                (true, _) => Ending::Count,
                (false, false) => Ending::Patience,
                (false, true) => Ending::Cut,
            });
        }
        if budget.stop.is_due() || (is_late && !queue.iter().any(|it| it.required)) {
            queue.iter().for_each(|it| evaluator.release(it.submitted.id));
            return Ok(Ending::Cut);
        }

        let ids: Vec<_> = queue.iter().map(|it| it.submitted.id).collect();
        let ready = evaluator.wait(&ids);
        if let Some(at) = ids.iter().position(|&id| Some(id) == ready) {
            let next = queue.remove(at);
            let (best_before, required) = (best_cost(searches), next.required);
            measure(evaluator, &mut searches[next.search], next)?;
            let improved = best_cost(searches) < best_before;
            since_improvement = if improved { 0 } else { since_improvement + u64::from(!required) };
        }
    }
}

fn measure<'a>(
    evaluator: &mut Evaluator<'a, '_>,
    search: &mut SolverSearch<'a>,
    QueueEntry { submitted, required, .. }: QueueEntry<'a>,
) -> Result<()> {
    // The cutoff ignores configs that need more workspace, since a limit may rule those out.
    let cutoff = FINALIST_MARGIN * search.best_cost(submitted.candidate.workspace);
    let cutoff = if required { f64::INFINITY } else { cutoff };
    let Some(row) = evaluator.measure(&submitted, cutoff, required)? else {
        search.explorer.iter_mut().for_each(|it| it.observe(&submitted.candidate.config, None));
        evaluator.release(submitted.id);
        return Ok(());
    };
    search.results += 1;
    if let Some(explorer) = &mut search.explorer {
        explorer.observe(&submitted.candidate.config, row.cost());
    }
    let Submitted { id, candidate } = submitted;
    search.timed_candidates.retain(|earlier| earlier.row.config != row.config);
    if row.cost().is_some() && row.is_confirmed() {
        search.timed_candidates.push(TimedCandidate {
            candidate,
            row,
            settled: false,
            id: Some(id),
        });
    } else {
        evaluator.release(id);
    }
    Ok(())
}

fn best_cost(searches: &[SolverSearch<'_>]) -> f64 {
    searches.iter().map(|search| search.best_cost(u64::MAX)).fold(f64::INFINITY, f64::min)
}

/// Picks the solver that proposes next. Each solver's share of the proposals grows with how close
/// it is to the best time and with the gain that its strategy expects. The share never falls to
/// zero, so a poor default does not starve a solver.
fn most_promising(searches: &mut [SolverSearch<'_>], defaults_are_ready: bool) -> Option<usize> {
    let best = best_cost(searches);
    let exploring: Vec<_> =
        (0..searches.len()).filter(|&at| searches[at].explorer.is_some()).collect();
    if exploring.len() < 2 {
        return exploring.first().copied();
    }
    // The defaults' times will soon show which solvers are hopeless. Until then each solver gets
    // only one proposal.
    if defaults_are_ready {
        return exploring.into_iter().find(|&at| searches[at].proposals == 0);
    }
    let mut expected_gain = |at: usize| {
        let explorer = searches[at].explorer.as_mut().filter(|_| best.is_finite())?;
        explorer.expected_gain(best).filter(|gain| gain.is_finite())
    };
    let gains: Vec<_> = exploring.iter().map(|&at| expected_gain(at)).collect();
    let top_gain = gains.iter().flatten().fold(f64::MIN_POSITIVE, |top, &gain| top.max(gain));

    // The exponent and the two 0.25s are heuristic: a solver at half the best speed gets an eighth
    // of the share, and one with no time yet gets a quarter.
    let priorities = exploring.iter().zip(gains).map(|(&at, gain)| {
        let own = searches[at].best_cost(u64::MAX);
        let closeness = if own.is_finite() { (best / own).powi(3) } else { 0.25 };
        let relative_gain = gain.map_or(1.0, |gain| 0.25 + gain.max(0.0) / top_gain);
        (at, closeness * relative_gain / (searches[at].proposals + 1) as f64)
    });
    priorities.rev().max_by(|a, b| a.1.total_cmp(&b.1)).map(|(at, _)| at)
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::collections::HashMap;
    use std::time::Duration;

    use super::*;
    use crate::Fault;
    use crate::record::{Measurement, stored_text};
    use crate::runner::{Bench, BenchRouter, CandidateId, Observed};
    use crate::search::{CandidateTiming, Journal, Stop};
    use crate::solver::Candidate;
    use crate::{Exhaustive, Failure, Solver, Space, Start, Strategy};

    /// A bench with sixteen compilers, which logs each submission and each first run.
    struct LoggingBench<'a> {
        /// If false, a candidate finishes compiling only when the caller waits for it.
        is_cached: bool,
        solvers: HashMap<CandidateId, &'a str>,
        log: &'a RefCell<Vec<&'a str>>,
    }

    impl<'a> Bench<'a> for LoggingBench<'a> {
        fn lanes(&self) -> usize {
            16
        }

        fn submit(&mut self, id: CandidateId, candidate: Candidate<'a>) {
            self.solvers.insert(id, candidate.solver.name());
            self.log.borrow_mut().push(candidate.solver.name());
        }

        fn wait(&mut self, ids: &[CandidateId], timeout: Duration) -> Option<CandidateId> {
            ids.first().copied().filter(|_| self.is_cached || !timeout.is_zero())
        }

        fn observe(&mut self, _: CandidateId) -> Result<Vec<Observed>, Fault> {
            self.log.borrow_mut().push("run");
            Ok(Vec::new())
        }

        fn sample(&mut self, id: CandidateId, count: usize) -> Result<Vec<f32>, Fault> {
            Ok(vec![if self.solvers[&id] == "slow" { 50.0 } else { 1.0 }; count])
        }

        fn release(&mut self, _: CandidateId) {}
    }

    struct Unstored;

    impl Journal for Unstored {
        fn record(
            &mut self,
            of: &Candidate<'_>,
            outcome: Result<CandidateTiming, Failure>,
        ) -> Result<Measurement> {
            let (samples, config) = (outcome.unwrap().samples, Some(stored_text(&of.config)));
            Ok(Measurement {
                time_ms: Some(samples[0].into()),
                samples,
                config,
                ..Measurement::default()
            })
        }

        fn expect_again(&mut self, _: &Candidate<'_>) {}
    }

    /// Explores 30 candidates. Returns how many were submitted before the first run, and how many
    /// were the slow solver's.
    fn turns(is_cached: bool) -> [usize; 2] {
        let space = Space::new().param("X", 0..100);
        let solvers = ["slow", "quick"].map(|name| Solver::timed(name, |_, _| Ok(0.0)));
        let mut searches = solvers.each_ref().map(|solver| {
            let default =
                Candidate { solver, config: space.default_config().unwrap(), workspace: 0 };
            let mut search = SolverSearch::new(solver, vec![default]);
            search.explorer = Some(Exhaustive.start(Start::new(&space, 0)).unwrap());
            search
        });
        let (log, mut journal) = (RefCell::default(), Unstored);
        let bench = LoggingBench { is_cached, solvers: HashMap::new(), log: &log };
        let budget = Budget { evals: 30, patience: 30, explore_until: None, stop: Stop::default() };
        let problem = "op:n=1".parse().unwrap();
        explore(
            &mut Evaluator::new(
                BenchRouter::mocked(&problem, bench, 100),
                &problem,
                None,
                &mut journal,
            ),
            &problem,
            &mut searches,
            0,
            budget,
        )
        .unwrap();
        let log = log.take();
        let at_first = log.iter().position(|&it| it == "run").unwrap();
        [at_first, log.iter().filter(|&&it| it == "slow").count()]
    }

    #[test]
    fn defaults_that_are_ready_are_timed_before_a_hopeless_solver_gets_more_turns() {
        assert_eq!(turns(true), [4, 2]);
    }

    #[test]
    fn no_compiler_idles_while_the_defaults_compile() {
        assert_eq!(turns(false)[0], 16);
    }
}
