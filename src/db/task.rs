//! Carries out one Find, verification or Search, and stores its verdict.

use std::time::{Duration, Instant};

use super::handle::Shared;
use super::journal::CallJournal;
use super::search_plan::{FindContext, SearchPlan};
use crate::os::stop::out_of_time;
use crate::record::{FinishedSearch, Measurement, stored_text};
use crate::runner::{BenchRouter, Runner};
use crate::search::{
    Budget, Ending, Evaluator, Race, RangeTurn, Retiming, SolverSearch, Stop, Turn, WitnessSource,
    explore, finals,
};
use crate::select::policy::Task;
use crate::select::verdict::{self, Findings};
use crate::solver::Candidate;
use crate::{FailureKind, Result};

// TrustVerify's short Search has these limits unless the settings name others.
const SHORT_PATIENCE: u64 = 6;
const SHORT_TIME: Duration = Duration::from_secs(1);
/// This share of a time limit goes to exploring. The rest is kept for re-timing the leaders.
const EXPLORING_SHARE: f64 = 0.85;

pub(super) struct Report {
    pub is_verified: bool,
    pub is_cut: bool,
}

pub(super) fn carry_out(
    task: Task,
    context: &FindContext<'_, '_>,
    shared: &Shared,
    runner: &dyn Runner,
    journal: &mut CallJournal<'_>,
    stop: Stop<'_>,
) -> Result<Report> {
    let query = context.query;
    let SearchPlan { mut solver_searches, searches, evals, thrift } = context.plan(task)?;
    let first: Vec<_> = solver_searches.iter().flat_map(|it| it.required.iter().cloned()).collect();
    if task == Task::Race && first.is_empty() {
        return Ok(Report { is_verified: false, is_cut: false });
    }
    let needs_device = solver_searches.iter().any(|it| BenchRouter::is_for_device(it.solver));
    let tolerance = query.settings.values.tolerance;
    let router = match BenchRouter::new(
        runner,
        query.problem,
        query.solvers,
        &first,
        needs_device,
        tolerance,
        query.in_model.is_none(),
    ) {
        Err(error) if error == out_of_time() => {
            return Ok(Report { is_verified: false, is_cut: true });
        }
        router => router?,
    };
    let may_run = |candidate: &Candidate<'_>| {
        let (name, config) = (candidate.solver.name(), stored_text(&candidate.config));
        let entries = context.status.solvers.iter().filter(|it| it.solver.name() == name);
        let mut failures = entries.flat_map(|it| it.entry.failures()).map(|(row, _)| row);
        let is_wrong_in_range =
            context.work.is_some_and(|it| it.wrong.contains(&(name.into(), config.clone())));
        // A config that was found wrong here is still heard, so that the same witnesses always vote.
        !is_wrong_in_range
            && !context.ranking.rules.bans(name, Some(&config))
            && !failures.any(|row| {
                row.config.as_ref() == Some(&config) && row.failure != Some(FailureKind::Wrong)
            })
    };
    let witnesses = WitnessSource {
        solvers: query.solvers,
        device: query.device,
        may_run: &may_run,
        needs_majority: context.work.is_some(),
    };
    let mut evaluator = Evaluator::new(router, query.problem, Some(witnesses), journal);

    let evals_left = shared.budget_usage.evals_left(&query.settings.values);
    // A device's bench is too costly to set up for each turn. A Search that starts afresh, or counts
    // its proposals in a row, could not be continued.
    let takes_turns =
        !needs_device && task != Task::SearchAfresh && query.settings.values.patience.is_none();
    let range_turn = context.work.filter(|_| takes_turns).map(|work| RangeTurn {
        sizes: work.sizes,
        is_first: work.compiling.is_empty(),
        is_race: task == Task::Race,
    });
    let budget = budget(task, context, evals.min(evals_left), stop);
    let budget = Budget { thrift, range_turn, ..budget };
    let results = |searches: &[SolverSearch<'_>]| searches.iter().map(|it| it.results).sum::<u64>();
    let earlier_results = results(&solver_searches);
    let ending =
        explore(&mut evaluator, query.problem, &mut solver_searches, query.workspace, budget)?;
    // Without turns, what an earlier turn left would be handed back without end.
    if let Some(work) = context.work.filter(|_| range_turn.is_some()) {
        let left = solver_searches.iter().flat_map(|it| &it.compiling);
        work.left
            .replace(left.map(|it| (it.solver.name().into(), stored_text(&it.config))).collect());
    }
    let ending = match ending {
        Ending::Count if evals_left < evals => Ending::Cut,
        Ending::Deferred => {
            context.turn.iter().for_each(|turn| turn.set(Turn::Last));
            log::debug!("{}: put aside while its candidates compile", query.problem);
            return Ok(Report { is_verified: false, is_cut: true });
        }
        ending => ending,
    };
    log::debug!("{}: exploring has ended", query.problem);
    let incumbent = context.ranking.winner().and_then(|pick| pick.row);
    let is_incumbent = |row: &Measurement| incumbent.is_some_and(|it| it.has_same_config(row));
    // A time whose check could not have failed never wins, so it is not worth taking again.
    for search in &mut solver_searches {
        search.timed_candidates.retain(|it| !it.row.is_inconclusive());
    }
    // A race lists its losers too, because other sizes go by their times and their checks.
    let timed = solver_searches.iter().flat_map(|it| &it.timed_candidates);
    let mut losers = Vec::from_iter(
        timed.filter(|it| task == Task::Race && it.id.is_some()).map(|it| it.row.clone()),
    );
    // Noise evens out over the sizes of a range, so its races have finals only to displace a winner.
    let timed = solver_searches.iter().flat_map(|it| &it.timed_candidates);
    let leader = timed.min_by(|a, b| a.cost().total_cmp(&b.cost()));
    let displaces = incumbent.is_some() && leader.is_some_and(|it| !is_incumbent(&it.row));
    let retiming = match task {
        Task::Race if displaces => Retiming::Brief,
        Task::Race => Retiming::None,
        _ if thrift.is_some_and(|it| it.race == Some(Race::Short)) => Retiming::None,
        _ => Retiming::Full,
    };
    // An earlier call may have listed its leaders and had no time for their finals.
    let ends_search = retiming == Retiming::Full && !searches.is_empty();
    if ends_search {
        let timed = solver_searches.iter_mut().flat_map(|it| &mut it.timed_candidates);
        timed.for_each(|it| it.settled = false);
    }
    let mut finalists = finals(&mut evaluator, &mut solver_searches, is_incumbent, retiming, stop)?;
    losers.retain(|row| finalists.iter().all(|it| !it.has_same_config(row)));
    finalists.append(&mut losers);
    finalists.retain(|row| !row.is_inconclusive());
    drop(evaluator);

    let recorded_ms = incumbent.and_then(Measurement::cost).unwrap_or(0.0);
    let bar_ms = recorded_ms * query.settings.values.verify_ratio();
    // A time that was taken in another way sets no bar.
    let has_no_bar = incumbent.is_some_and(|it| query.has_other_timing(it));
    let is_verified = task == Task::Verify
        && finalists.iter().filter_map(Measurement::cost).any(|ms| ms < bar_ms || has_no_bar);
    // Finals that were cut short are run again by the next call. If that call has nothing else to
    // do, its deadline is final, or else a tight one would never let the Search finish.
    let had_only_finals = ends_search && results(&solver_searches) == earlier_results;
    let is_cut = ending == Ending::Cut
        || Stop { deadline: stop.deadline.filter(|_| !had_only_finals), ..stop }.is_due()
        || (journal.saw_inconclusive && !searches.is_empty());
    let supersedes = task == Task::SearchAfresh && !is_cut;
    let defaults =
        finalists.iter().filter(|row| solver_searches.iter().any(|it| it.is_default(row)));
    let timed = defaults.filter_map(|row| Some((row.cost()?, row.id)));
    let findings = Findings {
        default: timed.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, id)| id),
        finalists,
        searches: (searches.into_iter().filter(|_| !is_cut))
            .map(|(at, terms)| finished(terms, &solver_searches[at], ending, budget.patience))
            .collect(),
        incumbent,
        was_barred: &|row| context.ranking.bars(row),
        is_verified,
        superseded: solver_searches
            .iter()
            .filter(|_| supersedes)
            .map(|it| it.solver.name())
            .collect(),
        is_cut: is_cut || task == Task::Race,
    };
    if !(is_cut && findings.finalists.is_empty()) {
        shared.decide(query.problem, verdict::conclude(query, &context.records[0], &findings))?;
        shared.layers.user.hold_if_failing(query.problem.key(), findings.finalists);
    }
    Ok(Report { is_verified, is_cut })
}

fn budget<'s>(task: Task, context: &FindContext<'_, '_>, evals: u64, stop: Stop<'s>) -> Budget<'s> {
    let values = &context.query.settings.values;
    let is_short = task == Task::SearchDynamic { short: true };
    let now = Instant::now();
    let time = stop.deadline.map(|at| at.saturating_duration_since(now).mul_f64(EXPLORING_SHARE));
    let short_time = (is_short && values.time_limit.is_none()).then_some(SHORT_TIME);
    Budget {
        evals,
        patience: values.patience.unwrap_or(if is_short { SHORT_PATIENCE } else { u64::MAX }),
        explore_until: time.into_iter().chain(short_time).min().map(|time| now + time),
        stop,
        thrift: None,
        range_turn: None,
    }
}

/// Records the terms that a solver's Search has met. A limit that held nothing back is recorded as
/// none, so that a request with a higher limit need not search again.
fn finished(
    terms: FinishedSearch,
    solver_search: &SolverSearch<'_>,
    ending: Ending,
    patience: u64,
) -> FinishedSearch {
    let has_more = solver_search.explorer.is_some();
    let if_binding = |limit, held_back| if held_back { limit } else { u64::MAX };
    FinishedSearch {
        workspace: if_binding(terms.workspace, solver_search.held_back),
        evals: if_binding(terms.evals, has_more),
        patience: match ending {
            Ending::Thrift => FinishedSearch::THRIFTY,
            _ => if_binding(patience, has_more && ending == Ending::Patience),
        },
        results: solver_search.results,
        ..terms
    }
}
