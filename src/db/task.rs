//! Carries out one Find, verification or Search, and stores its verdict.

use std::time::{Duration, Instant};

use super::handle::Shared;
use super::journal::CallJournal;
use super::search_plan::{Lineup, Scene};
use crate::Result;
use crate::record::{FinishedSearch, Measurement};
use crate::runner::{Rig, Runner};
use crate::search::{Budget, Ending, Entrant, Meter, Stop, explore, finals};
use crate::select::policy::Task;
use crate::select::verdict::{self, Findings};

// The limits of TrustVerify's short Search, where the settings name none.
const SHORT_PATIENCE: u64 = 6;
const SHORT_TIME: Duration = Duration::from_secs(1);
/// The share of a time limit that goes to exploring. The rest is for the finals.
const EXPLORING_SHARE: f64 = 0.85;

pub(super) struct Report {
    pub is_verified: bool,
    pub is_cut: bool,
}

pub(super) fn carry_out(
    task: Task,
    scene: &Scene<'_, '_>,
    shared: &Shared,
    runner: &dyn Runner,
    journal: &mut CallJournal<'_>,
    stop: Stop<'_>,
) -> Result<Report> {
    let query = scene.query;
    let Lineup { mut entrants, searches, evals } = scene.lineup(task)?;
    let first: Vec<_> = entrants.iter().flat_map(|it| it.required.iter().cloned()).collect();
    let needs_device = entrants.iter().any(|it| Rig::is_for_device(it.solver));
    let tolerance = query.settings.values.output_tolerance();
    let rig = Rig::new(runner, query.problem, query.solvers, &first, needs_device, tolerance)?;
    let mut meter = Meter::new(Box::new(rig), journal);

    let evals_left = shared.effort.evals_left(&query.settings.values);
    let budget = budget(task, scene, evals.min(evals_left), stop);
    let ending = match explore(&mut meter, query.problem, &mut entrants, query.workspace, budget)? {
        Ending::Count if evals_left < evals => Ending::Cut,
        ending => ending,
    };
    log::debug!("{}: exploring has ended", query.problem);
    let incumbent = scene.ranking.winner().and_then(|pick| pick.row);
    let is_incumbent = |row: &Measurement| {
        incumbent.is_some_and(|it| (&it.solver, &it.config) == (&row.solver, &row.config))
    };
    let finalists = finals(&mut meter, &mut entrants, is_incumbent, stop)?;
    drop(meter);

    let recorded_ms = incumbent.and_then(Measurement::usable_time).unwrap_or(0.0);
    let bar_ms = recorded_ms * query.settings.values.verify_ratio();
    let is_verified = task == Task::Verify
        && finalists.iter().filter_map(Measurement::usable_time).any(|ms| ms < bar_ms);
    // Finals that a signal cut short are run again by the next call.
    let is_cut = ending == Ending::Cut || stop.is_due();
    let supersedes = task == Task::SearchAfresh && !is_cut;
    let defaults = finalists.iter().filter(|row| entrants.iter().any(|it| it.is_default(row)));
    let timed = defaults.filter_map(|row| Some((row.usable_time()?, row.id)));
    let findings = Findings {
        default: timed.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, id)| id),
        finalists,
        searches: (searches.into_iter().filter(|_| !is_cut))
            .map(|(at, terms)| finished(terms, &entrants[at], ending, budget.patience))
            .collect(),
        incumbent,
        was_barred: &|row| scene.ranking.bars(row),
        is_verified,
        superseded: entrants.iter().filter(|_| supersedes).map(|it| it.solver.name()).collect(),
        is_cut,
    };
    if !(is_cut && findings.finalists.is_empty()) {
        shared.decide(query.problem, verdict::conclude(query, &scene.records[0], &findings))?;
    }
    Ok(Report { is_verified, is_cut })
}

fn budget<'s>(task: Task, scene: &Scene<'_, '_>, evals: u64, stop: Stop<'s>) -> Budget<'s> {
    let values = &scene.query.settings.values;
    let is_short = task == Task::SearchDynamic { short: true };
    let now = Instant::now();
    let time = stop.deadline.map(|at| at.saturating_duration_since(now).mul_f64(EXPLORING_SHARE));
    let short_time = (is_short && values.time_limit.is_none()).then_some(SHORT_TIME);
    Budget {
        evals,
        patience: values.patience.unwrap_or(if is_short { SHORT_PATIENCE } else { u64::MAX }),
        explore_until: time.into_iter().chain(short_time).min().map(|time| now + time),
        stop,
    }
}

/// The terms that a solver's Search has met. Limits that held nothing back are lifted.
fn finished(
    terms: FinishedSearch,
    entrant: &Entrant<'_>,
    ending: Ending,
    patience: u64,
) -> FinishedSearch {
    let has_more = entrant.explorer.is_some();
    let unless_slack = |limit, held_back| if held_back { limit } else { u64::MAX };
    FinishedSearch {
        workspace: unless_slack(terms.workspace, entrant.held_back),
        evals: unless_slack(terms.evals, has_more),
        patience: unless_slack(patience, has_more && ending == Ending::Patience),
        results: entrant.results,
        ..terms
    }
}
