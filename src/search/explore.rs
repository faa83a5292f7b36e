//! The compile-check-time pipeline: candidates compile while earlier ones are timed.

mod turn;

use std::time::Duration;

use super::budget::{Budget, Ending, has_passed};
use super::evaluator::{Evaluator, Submitted};
use super::solver_search::{SolverSearch, TimedCandidate};
use super::stopping::{Offer, Prices, Thrift, Turn, are_stragglers};
use crate::solver::Candidate;
use crate::{Problem, Result};

/// How often a wait for the compilers checks the deadline and the cancel flag.
const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// A first turn keeps this many of its count for the candidates that it has compiled meanwhile.
const MAX_DEFERRED: u64 = 10;

/// A submitted candidate that waits to be measured, with the index of its solver's search.
struct QueueEntry<'a> {
    search: usize,
    submitted: Submitted<'a>,
    required: bool,
    /// It had no need of a compiler.
    was_compiled: bool,
    /// The evaluator's clock when it was submitted.
    since: Duration,
}

struct Pipeline<'a, 'p, 'j> {
    evaluator: &'p mut Evaluator<'a, 'j>,
    searches: &'p mut [SolverSearch<'a>],
    problem: &'p Problem,
    workspace_limit: u64,
    budget: Budget<'p>,
    queue: Vec<QueueEntry<'a>>,
    /// How much of the count is used.
    spent: u64,
    /// The solvers of the proposals that are left for the next turn.
    deferred: Vec<usize>,
    /// How long each measured candidate waited in the queue, and how long it then took.
    waits: Vec<Duration>,
    runs: Vec<Duration>,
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
    let (queue, spent, deferred, waits, runs) = Default::default();
    let mut pipeline = Pipeline {
        evaluator,
        searches,
        problem,
        workspace_limit,
        budget,
        queue,
        spent,
        deferred,
        waits,
        runs,
    };
    for search in 0..pipeline.searches.len() {
        for candidate in std::mem::take(&mut pipeline.searches[search].required) {
            pipeline.submit(search, candidate, true, false);
        }
    }
    let ending = match budget.range_turn {
        Some(turn) => pipeline.take_turn(turn)?,
        None => pipeline.run()?,
    };
    pipeline.queue.iter().for_each(|it| pipeline.evaluator.release(it.submitted.id));
    Ok(ending)
}

impl<'a> Pipeline<'a, '_, '_> {
    fn run(&mut self) -> Result<Ending> {
        let (budget, mut since_improvement) = (self.budget, 0);
        loop {
            let (is_late, is_patient) = (self.is_late(), since_improvement < budget.patience);
            if is_patient && !is_late {
                // A problem is put aside only once it has an answer.
                let is_first_turn = budget.thrift.is_some_and(|it| it.turn == Turn::First)
                    && (best_cost(self.searches).is_finite()
                        || self.queue.iter().any(|it| it.required));
                self.fill(is_first_turn)?;
                if is_first_turn && self.queue.is_empty() && self.defer()? {
                    return Ok(Ending::Deferred);
                }
            }
            if self.queue.is_empty() || self.has_only_stragglers() {
                return Ok(match (self.queue.is_empty() && self.is_spent(), is_patient) {
                    _ if self.evaluator.has_skipped => Ending::Cut,
                    (true, _) => Ending::Count,
                    (false, false) => Ending::Patience,
                    (false, true) if is_late => Ending::Cut,
                    (false, true) => Ending::Thrift,
                });
            }
            if self.is_cut(is_late) {
                return Ok(Ending::Cut);
            }

            if let Some(next) = self.take_compiled(POLL_INTERVAL) {
                let (best_before, required) = (best_cost(self.searches), next.required);
                self.measure(next)?;
                let improved = best_cost(self.searches) < best_before;
                since_improvement =
                    if improved { 0 } else { since_improvement + u64::from(!required) };
            }
        }
    }

    /// Whether proposals are of no more use. No other config can win while checks are inconclusive.
    fn is_late(&self) -> bool {
        let mut timed = self.searches.iter().flat_map(|search| &search.timed_candidates);
        has_passed(self.budget.explore_until) || timed.any(|it| it.row.is_inconclusive())
    }

    /// A late Search still times its required candidates, unless it is told to stop.
    fn is_cut(&self, is_late: bool) -> bool {
        self.budget.stop.is_due() || (is_late && !self.queue.iter().any(|it| it.required))
    }

    fn is_spent(&self) -> bool {
        self.spent >= self.budget.evals || self.searches.iter().all(|it| it.explorer.is_none())
    }

    fn take_compiled(&mut self, timeout: Duration) -> Option<QueueEntry<'a>> {
        let ids = Vec::from_iter(self.queue.iter().map(|it| it.submitted.id));
        let ready = self.evaluator.wait(&ids, timeout)?;
        Some(self.queue.remove(ids.iter().position(|&id| id == ready)?))
    }

    fn measure(&mut self, next: QueueEntry<'a>) -> Result<()> {
        let QueueEntry { search, submitted, required, was_compiled, since } = next;
        let (evaluator, search) = (&mut *self.evaluator, &mut self.searches[search]);
        let start = evaluator.clock;
        self.waits.extend((!was_compiled).then(|| start - since));
        // The cutoff ignores configs that need more workspace, since a limit may rule those out.
        let cutoff = evaluator.margin() * search.best_cost(submitted.candidate.workspace);
        let cutoff = if required { f64::INFINITY } else { cutoff };
        let row = evaluator.measure(&submitted, cutoff, required)?;
        self.runs.push(evaluator.clock - start);
        let Some(row) = row else {
            search.explorer.iter_mut().for_each(|it| it.observe(&submitted.candidate.config, None));
            evaluator.release(submitted.id);
            return Ok(());
        };
        search.results += 1;
        search.failures += u64::from(row.failure.is_some());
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

    fn submit(&mut self, search: usize, it: Candidate<'a>, required: bool, was_compiled: bool) {
        let (submitted, since) = (self.evaluator.submit(it), self.evaluator.clock);
        self.queue.push(QueueEntry { search, submitted, required, was_compiled, since });
        self.spent += 1;
    }

    /// Adds proposals to the queue. After one that is compiled, the next can wait for its result.
    fn fill(&mut self, is_first_turn: bool) -> Result<()> {
        let defaults: Vec<_> = self.queue.iter().filter(|it| it.required).collect();
        let defaults_are_ready =
            defaults.iter().any(|it| self.evaluator.is_compiled(it.submitted.id));
        if is_first_turn && !defaults.is_empty() {
            return Ok(());
        }
        while self.queue.len() < self.evaluator.bench.lanes().max(1)
            && self.spent < self.budget.evals
            && !self.queue.iter().any(|it| it.was_compiled)
            && let Some((search, offer)) = self.choose(defaults_are_ready, is_first_turn)?
        {
            if offer == Offer::Compiled
                && is_first_turn
                && self.spent + MAX_DEFERRED >= self.budget.evals
            {
                break;
            }
            if let Some(it) = self.searches[search].propose(self.problem, self.workspace_limit)? {
                self.searches[search].novelties += u64::from(offer == Offer::Other);
                self.submit(search, it, false, offer == Offer::Compiled);
            }
        }
        Ok(())
    }

    /// Has the compilers start on the worthwhile proposals. Returns whether there are any.
    fn defer(&mut self) -> Result<bool> {
        while (self.deferred.len() as u64) < MAX_DEFERRED
            && self.spent < self.budget.evals
            && let Some((search, offer)) = self.choose(false, false)?
        {
            if let Some(it) = self.searches[search].propose(self.problem, self.workspace_limit)? {
                self.evaluator.bench.prefetch(&it);
                self.searches[search].novelties += u64::from(offer == Offer::Other);
                self.deferred.push(search);
                self.spent += 1;
            }
        }
        Ok(!self.deferred.is_empty())
    }

    /// Picks the solver that proposes next, among those whose next proposal is worth its time.
    fn choose(
        &mut self,
        defaults_are_ready: bool,
        only_compiled: bool,
    ) -> Result<Option<(usize, Offer)>> {
        let prices = self.budget.thrift.map(|thrift| self.prices(thrift, only_compiled));
        let mut offers = vec![Offer::NotWorthwhile; self.searches.len()];
        for (at, search) in self.searches.iter_mut().enumerate() {
            let queued = self.queue.iter().filter(|it| !it.required).map(|it| &it.search);
            let pending = queued.chain(&self.deferred).filter(|&&it| it == at).count() as u64;
            let limits = (self.problem, self.workspace_limit);
            offers[at] = match &prices {
                _ if search.explorer.is_none() => continue,
                Some(prices) => prices.offer(self.evaluator, search, limits, pending)?,
                None => Offer::Other,
            };
        }
        let open = (0..offers.len()).filter(|&at| offers[at] != Offer::NotWorthwhile).collect();
        Ok(most_promising(self.searches, open, defaults_are_ready).map(|at| (at, offers[at])))
    }

    fn prices(&self, thrift: Thrift, only_compiled: bool) -> Prices {
        // The first run also sets the problem up.
        let later_runs = self.runs.get(1..).unwrap_or_default();
        let run = later_runs.iter().sum::<Duration>() / later_runs.len().max(1) as u32;
        let results: u64 = self.searches.iter().map(|it| it.results).sum();
        let is_warm = thrift.race.is_some() || self.searches.iter().any(|it| it.is_warm);
        let compiling = self.queue.iter().filter(|it| !it.was_compiled);
        let ages = compiling.map(|it| self.evaluator.clock - it.since);
        Prices {
            thrift,
            is_warm,
            spent: self.evaluator.clock.as_secs_f64(),
            run: run.as_secs_f64(),
            lanes: self.evaluator.bench.lanes().max(1),
            // A cold Search has much more to come, and a first turn waits for nothing.
            youngest: if is_warm && thrift.turn != Turn::First {
                ages.min()
            } else {
                Some(Duration::ZERO)
            },
            left: self.budget.evals - self.spent,
            tried: results + self.queue.len() as u64,
            solvers: self.searches.len() as u64,
            best: best_cost(self.searches),
            only_compiled,
        }
    }

    /// Whether all that is left of the Search is a few slow compilations. A full queue may be
    /// keeping proposals out, and a strategy that cannot weigh costs gets its whole count.
    fn has_only_stragglers(&mut self) -> bool {
        let are_last =
            self.queue.len() < self.evaluator.bench.lanes() || self.spent >= self.budget.evals;
        let may_skip = |it: &QueueEntry<'_>| !it.required && self.searches[it.search].weighs_costs;
        let ages = Vec::from_iter(self.queue.iter().map(|it| self.evaluator.clock - it.since));
        are_last
            && self.queue.iter().all(may_skip)
            && best_cost(self.searches).is_finite()
            && are_stragglers(&ages, &mut self.waits)
            && self.queue.iter().all(|it| !self.evaluator.is_compiled(it.submitted.id))
    }
}

fn best_cost(searches: &[SolverSearch<'_>]) -> f64 {
    searches.iter().map(|search| search.best_cost(u64::MAX)).fold(f64::INFINITY, f64::min)
}

/// Picks the solver that proposes next. Each solver's share of the proposals grows with how close
/// it is to the best time and with the gain that its strategy expects. The share never falls to
/// zero, so a poor default does not starve a solver.
fn most_promising(
    searches: &mut [SolverSearch<'_>],
    exploring: Vec<usize>,
    defaults_are_ready: bool,
) -> Option<usize> {
    let best = best_cost(searches);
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
pub(super) mod tests {
    use std::cell::RefCell;
    use std::collections::HashMap;
    use std::time::Instant;

    use super::*;
    use crate::Fault;
    use crate::record::{Measurement, stored_text};
    use crate::runner::{Bench, BenchRouter, CandidateId, Observed};
    use crate::search::{CandidateTiming, Journal, Stop, WitnessSource};
    use crate::{Backend, Device, GpuProgram, Solvers, Target};
    use crate::{Exhaustive, Failure, ModelBased, Solver, Space, Start, Strategy};

    /// Its compilers take no time, apart from one straggler's.
    #[derive(Clone, Copy)]
    struct Compilers {
        lanes: usize,
        /// If false, a candidate finishes compiling only when the caller waits for it.
        is_cached: bool,
        /// A candidate, and the time when it has compiled.
        straggler: Option<(CandidateId, Instant)>,
    }

    /// A bench that logs each submission and each first run.
    struct LoggingBench<'a> {
        compilers: Compilers,
        solvers: HashMap<CandidateId, &'a str>,
        log: &'a RefCell<Vec<&'a str>>,
    }

    impl<'a> Bench<'a> for LoggingBench<'a> {
        fn lanes(&self) -> usize {
            self.compilers.lanes
        }

        fn submit(&mut self, id: CandidateId, candidate: Candidate<'a>) {
            self.solvers.insert(id, candidate.solver.name());
            self.log.borrow_mut().push(candidate.solver.name());
        }

        fn wait(&mut self, ids: &[CandidateId], timeout: Duration) -> Option<CandidateId> {
            let late = self.compilers.straggler.filter(|it| Instant::now() < it.1).map(|it| it.0);
            let ready = ids.iter().copied().find(|&id| Some(id) != late);
            if ready.is_none() {
                std::thread::sleep(timeout);
            }
            ready.filter(|_| self.compilers.is_cached || !timeout.is_zero())
        }

        fn observe(&mut self, _: CandidateId) -> Result<Vec<Observed>, Fault> {
            self.log.borrow_mut().push("run");
            Ok(Vec::new())
        }

        fn lacks_reference(&self) -> bool {
            true
        }

        fn sample(&mut self, id: CandidateId, count: usize) -> Result<Vec<f32>, Fault> {
            Ok(vec![if self.solvers[&id] == "slow" { 50.0 } else { 1.0 }; count])
        }

        fn release(&mut self, _: CandidateId) {}
    }

    pub(in crate::search) struct Unstored;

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
        let (_, log) = explored(&Exhaustive, Compilers { lanes: 16, is_cached, straggler: None });
        let at_first = log.iter().position(|it| it == "run").unwrap();
        [at_first, log.iter().filter(|&it| it == "slow").count()]
    }

    /// Returns the ending and the bench's log. With a straggler, the Search may end early.
    fn explored(strategy: &dyn Strategy, compilers: Compilers) -> (Ending, Vec<String>) {
        let space = Space::new().param("X", 0..100);
        let solvers = ["slow", "quick"].map(|name| Solver::timed(name, |_, _| Ok(0.0)));
        let mut searches = solvers.each_ref().map(|solver| {
            let default =
                Candidate { solver, config: space.default_config().unwrap(), workspace: 0 };
            let mut search = SolverSearch::new(solver, vec![default]);
            search.explorer = Some(strategy.start(Start::new(&space, 0)).unwrap());
            search
        });
        let (log, mut journal) = (RefCell::default(), Unstored);
        let bench = LoggingBench { compilers, solvers: HashMap::new(), log: &log };
        let budget = Budget {
            evals: 30,
            patience: 30,
            explore_until: None,
            stop: Stop { deadline: Some(Instant::now() + Duration::from_secs(60)), cancel: None },
            range_turn: None,
            thrift: compilers.straggler.map(|_| Thrift { turn: Turn::Only, race: None }),
        };
        let problem = "op:n=1".parse().unwrap();
        let ending = explore(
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
        (ending, log.take().into_iter().map(String::from).collect())
    }

    /// Returns the ending and the number of runs, if the tenth candidate compiles for `seconds`.
    fn with_straggler(strategy: &dyn Strategy, lanes: usize, seconds: f64) -> (Ending, usize) {
        let straggler = Some((9, Instant::now() + Duration::from_secs_f64(seconds)));
        let (ending, log) = explored(strategy, Compilers { lanes, is_cached: true, straggler });
        (ending, log.iter().filter(|&it| it == "run").count())
    }

    #[test]
    fn a_straggling_compilation_is_given_up() {
        assert_eq!(with_straggler(&ModelBased, 16, 600.0), (Ending::Thrift, 29));
    }

    #[test]
    fn a_straggler_that_keeps_proposals_out_does_not_end_the_search() {
        assert!(with_straggler(&ModelBased, 1, 1.5).1 >= 20);
    }

    #[test]
    fn an_exhaustive_search_waits_for_a_straggler() {
        assert_eq!(with_straggler(&Exhaustive, 16, 1.5), (Ending::Count, 30));
    }

    #[test]
    fn only_a_bench_with_many_compilers_starts_a_spare_witness() {
        let space = Space::new().param("X", 0..100);
        let solver = Solver::gpu("any", |_, _, _| Ok(GpuProgram::new([]))).space(space.clone());
        let (solvers, problem) = (Solvers::new().with(solver.clone()), "op:n=1".parse().unwrap());
        let device = Device::new(Backend::Hip, Target::new("gfx90a", 104, ""));
        let submitted = [2, 16].map(|lanes| {
            let (log, mut journal) = (RefCell::default(), Unstored);
            let compilers = Compilers { lanes, is_cached: false, straggler: None };
            let bench = LoggingBench { compilers, solvers: HashMap::new(), log: &log };
            let (bench, may_run) =
                (BenchRouter::mocked(&problem, bench, 100), &|_: &Candidate| true);
            let source = WitnessSource {
                solvers: &solvers,
                device: &device,
                may_run,
                needs_majority: false,
            };
            let config = space.default_config().unwrap();
            let default = Candidate { solver: &solver, config, workspace: 0 };
            Evaluator::new(bench, &problem, Some(source), &mut journal).submit(default);
            log.take().len()
        });
        // These are the candidate, a quorum of three witnesses, and the spare.
        assert_eq!(submitted, [4, 5]);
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
