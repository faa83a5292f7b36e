//! The compile-check-time pipeline: candidates compile while earlier ones are timed.

use super::budget::{Budget, Ending, has_passed};
use super::evaluator::{Evaluator, Loaded};
use super::solver_search::{SolverSearch, TimedCandidate};
use crate::{Problem, Result};

/// A config further than this behind its solver's best is a clear loser.
pub(super) const CONTENDER_MARGIN: f64 = 1.10;

struct Pending<'a> {
    solver_search: usize,
    loaded: Loaded<'a>,
    required: bool,
}

/// Times each entrant's required candidates, then its proposals while the budget lasts.
pub(crate) fn explore<'a>(
    evaluator: &mut Evaluator<'a, '_>,
    problem: &Problem,
    solver_searches: &mut [SolverSearch<'a>],
    workspace_limit: u64,
    budget: Budget<'_>,
) -> Result<Ending> {
    let mut pending = Vec::new();
    for (solver_search, it) in solver_searches.iter_mut().enumerate() {
        let loaded = it.required.drain(..).map(|candidate| evaluator.submit(candidate));
        pending.extend(loaded.map(|loaded| Pending { solver_search, loaded, required: true }));
    }
    let (mut spent, mut fruitless) = (pending.len() as u64, 0);
    loop {
        let is_late = has_passed(budget.explore_until);
        let is_patient = fruitless < budget.patience;
        let defaults_are_ready =
            pending.iter().any(|it| it.required && evaluator.is_compiled(it.loaded.ticket));
        while pending.len() < evaluator.lanes()
            && spent < budget.evals
            && is_patient
            && !is_late
            && let Some(solver_search) = most_promising(solver_searches, defaults_are_ready)
        {
            if let Some(candidate) =
                solver_searches[solver_search].propose(problem, workspace_limit)?
            {
                pending.push(Pending {
                    solver_search,
                    loaded: evaluator.submit(candidate),
                    required: false,
                });
                spent += 1;
            }
        }
        if pending.is_empty() {
            let is_spent =
                spent >= budget.evals || solver_searches.iter().all(|it| it.explorer.is_none());
            return Ok(match (is_spent, is_patient) {
                (true, _) => Ending::Count,
                (false, false) => Ending::Patience,
                (false, true) => Ending::Cut,
            });
        }
        if budget.stop.is_due() || (is_late && !pending.iter().any(|it| it.required)) {
            pending.iter().for_each(|it| evaluator.release(it.loaded.ticket));
            return Ok(Ending::Cut);
        }

        let tickets: Vec<_> = pending.iter().map(|it| it.loaded.ticket).collect();
        let ready = evaluator.wait(&tickets);
        if let Some(at) = tickets.iter().position(|&ticket| Some(ticket) == ready) {
            let next = pending.remove(at);
            let (best_before, required) = (best_ms(solver_searches), next.required);
            measure(evaluator, &mut solver_searches[next.solver_search], next)?;
            let improved = best_ms(solver_searches) < best_before;
            fruitless = if improved { 0 } else { fruitless + u64::from(!required) };
        }
    }
}

fn measure<'a>(
    evaluator: &mut Evaluator<'a, '_>,
    solver_search: &mut SolverSearch<'a>,
    Pending { loaded, required, .. }: Pending<'a>,
) -> Result<()> {
    // A config that needs less workspace than its betters may yet win under a limit.
    let bar_ms = CONTENDER_MARGIN * solver_search.best_ms(loaded.candidate.workspace);
    let row = evaluator.measure(&loaded, if required { f64::INFINITY } else { bar_ms })?;
    solver_search.results += 1;
    if let Some(explorer) = &mut solver_search.explorer {
        explorer.observe(&loaded.candidate.config, row.usable_time());
    }
    let Loaded { ticket, candidate } = loaded;
    solver_search.timed_candidates.retain(|earlier| earlier.row.config != row.config);
    if row.usable_time().is_some() && row.is_confirmed() {
        solver_search.timed_candidates.push(TimedCandidate {
            candidate,
            row,
            settled: false,
            ticket: Some(ticket),
        });
    } else {
        evaluator.release(ticket);
    }
    Ok(())
}

fn best_ms(solver_searches: &[SolverSearch<'_>]) -> f64 {
    solver_searches
        .iter()
        .map(|solver_search| solver_search.best_ms(u64::MAX))
        .fold(f64::INFINITY, f64::min)
}

/// The solver whose turn it is. Turns go by how close a solver is to the best, so that a poor
/// default does not starve it, and by how much its strategy expects to gain.
fn most_promising(
    solver_searches: &mut [SolverSearch<'_>],
    defaults_are_ready: bool,
) -> Option<usize> {
    let best = best_ms(solver_searches);
    let exploring: Vec<_> =
        (0..solver_searches.len()).filter(|&at| solver_searches[at].explorer.is_some()).collect();
    if exploring.len() < 2 {
        return exploring.first().copied();
    }
    // Their times are about to show which solvers are hopeless, so each gets one turn and no more.
    if defaults_are_ready {
        return exploring.into_iter().find(|&at| solver_searches[at].proposals == 0);
    }
    let mut expected_gain = |at: usize| {
        let explorer = solver_searches[at].explorer.as_mut().filter(|_| best.is_finite())?;
        explorer.expected_gain(best).filter(|gain| gain.is_finite())
    };
    let gains: Vec<_> = exploring.iter().map(|&at| expected_gain(at)).collect();
    let top_gain = gains.iter().flatten().fold(f64::MIN_POSITIVE, |top, &gain| top.max(gain));

    let claims = exploring.iter().zip(gains).map(|(&at, gain)| {
        let own = solver_searches[at].best_ms(u64::MAX);
        let closeness = if own.is_finite() { (best / own).powi(3) } else { 0.25 };
        let promise = gain.map_or(1.0, |gain| 0.25 + gain.max(0.0) / top_gain);
        (at, closeness * promise / (solver_searches[at].proposals + 1) as f64)
    });
    claims.rev().max_by(|a, b| a.1.total_cmp(&b.1)).map(|(at, _)| at)
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::collections::HashMap;
    use std::time::Duration;

    use super::*;
    use crate::Fault;
    use crate::record::{Measurement, stored_text};
    use crate::runner::{Bench, FirstRun, Ticket};
    use crate::search::{Journal, Stop, Timing};
    use crate::solver::Candidate;
    use crate::{Exhaustive, Failure, Solver, Space, Start, Strategy};

    /// Has sixteen compilers, and notes each candidate that it is given and each that it runs.
    struct Wide<'a> {
        /// If not, a candidate compiles for as long as nobody waits for it.
        is_cached: bool,
        solvers: HashMap<Ticket, &'a str>,
        log: &'a RefCell<Vec<&'a str>>,
    }

    impl<'a> Bench<'a> for Wide<'a> {
        fn lanes(&self) -> usize {
            16
        }

        fn submit(&mut self, ticket: Ticket, candidate: Candidate<'a>) {
            self.solvers.insert(ticket, candidate.solver.name());
            self.log.borrow_mut().push(candidate.solver.name());
        }

        fn wait(&mut self, tickets: &[Ticket], timeout: Duration) -> Option<Ticket> {
            tickets.first().copied().filter(|_| self.is_cached || !timeout.is_zero())
        }

        fn first_run(&mut self, _: Ticket) -> Result<FirstRun, Fault> {
            self.log.borrow_mut().push("run");
            Ok(FirstRun { checked: true })
        }

        fn sample(&mut self, ticket: Ticket, count: usize) -> Result<Vec<f32>, Fault> {
            Ok(vec![if self.solvers[&ticket] == "slow" { 50.0 } else { 1.0 }; count])
        }

        fn release(&mut self, _: Ticket) {}
    }

    struct Unstored;

    impl Journal for Unstored {
        fn record(
            &mut self,
            of: &Candidate<'_>,
            outcome: Result<Timing, Failure>,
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

    /// Of 30 candidates: those submitted before the first run, and the slow solver's.
    fn turns(is_cached: bool) -> [usize; 2] {
        let space = Space::new().param("X", 0..100);
        let solvers = ["slow", "quick"].map(|name| Solver::timed(name, |_, _| Ok(0.0)));
        let mut solver_searches = solvers.each_ref().map(|solver| {
            let default =
                Candidate { solver, config: space.default_config().unwrap(), workspace: 0 };
            let mut solver_search = SolverSearch::new(solver, vec![default]);
            solver_search.explorer = Some(Exhaustive.start(Start::new(&space, 0)).unwrap());
            solver_search
        });
        let (log, mut journal) = (RefCell::default(), Unstored);
        let bench = Wide { is_cached, solvers: HashMap::new(), log: &log };
        let budget = Budget { evals: 30, patience: 30, explore_until: None, stop: Stop::default() };
        let problem = "op:n=1".parse().unwrap();
        explore(
            &mut Evaluator::new(Box::new(bench), &mut journal),
            &problem,
            &mut solver_searches,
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
