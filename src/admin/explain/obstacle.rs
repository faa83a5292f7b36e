//! What keeps a solver or a stored candidate from answering a request.

use std::collections::HashSet;

use super::Standing;
use crate::admin::archive::rows;
use crate::record::{Measurement, Record, stored_text};
use crate::select::query::{Exclusion, Query};
use crate::select::ranking::{RankedSolver, Ranking};

/// A cause, as one word for programs and a phrase for people.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Obstacle {
    pub cause: &'static str,
    pub message: String,
}

fn obstacle(cause: &'static str, message: impl Into<String>) -> Obstacle {
    Obstacle { cause, message: message.into() }
}

/// Finds the rows that are faster than the answer, or all rows if there is no answer. It keeps
/// the fastest of each solver for each cause.
pub(super) fn passed_over(
    query: &Query<'_>,
    ranking: &Ranking<'_, '_>,
    records: &[Record],
) -> Vec<Standing> {
    let time = |row: &Measurement| row.cost().unwrap_or(f64::INFINITY);
    let winner = ranking.winner().map(|pick| &pick.choice);
    let would_win = |row: &Measurement| {
        winner.is_none_or(|winner| time(row) < winner.cost().unwrap_or(f64::INFINITY))
    };
    let is_winner = |row: &Measurement| {
        winner.is_some_and(|winner| {
            row.solver == winner.solver
                && row.config.as_ref().is_none_or(|it| *it == stored_text(&winner.config))
        })
    };
    let mut rows: Vec<_> = rows(records)
        .filter(|row| query.is_same_device(&row.target) && row.failure.is_none() && would_win(row))
        .collect();
    rows.sort_by(|a, b| time(a).total_cmp(&time(b)).then(a.id.cmp(&b.id)));

    let mut seen = HashSet::new();
    // A failure that no longer binds may be hiding a faster config.
    let lapsed = ranking.entries.iter().flat_map(|entry| &entry.lapsed).map(|it| it.row);
    rows.extend(lapsed.filter(|row| row.failure.is_some() && !is_winner(row)));
    let judged = rows.into_iter().filter_map(|row| {
        let obstacle = of_row(query, ranking, row)
            .or_else(|| (!is_winner(row)).then(|| outranked(ranking, row)))?;
        let is_first = seen.insert((&row.solver, obstacle.cause));
        let config = row.config.as_deref().map(Into::into);
        is_first.then(|| Standing::new(&row.solver, config, row.time_ms, Some(obstacle)))
    });
    judged.collect()
}

/// Why the request lets no config of the solver through.
pub(super) fn of_solver(
    query: &Query<'_>,
    ranking: &Ranking<'_, '_>,
    name: &str,
) -> Option<Obstacle> {
    let exclusion = match query.solvers.get(name) {
        Some(solver) => query.exclusion(solver),
        None if query.admits_unregistered() => (!query.lists(name)).then_some(Exclusion::Unlisted),
        None => {
            let device = query.device.target.device_name();
            let message = format!("finddb cannot run it; it answers with `--device {device}`");
            return Some(obstacle("unregistered", message));
        }
    };
    match exclusion {
        Some(Exclusion::Inapplicable) => Some(obstacle("not-applicable", "does not apply")),
        Some(Exclusion::Unlisted) => {
            Some(obstacle("only-solver", "is not on the only-these-solvers list"))
        }
        Some(Exclusion::Nondeterministic) => Some(not_deterministic()),
        None => ban(ranking, name, None),
    }
}

/// Why a solver that the request lets through has no candidate.
pub(super) fn of_entry(
    query: &Query<'_>,
    ranking: &Ranking<'_, '_>,
    entry: &RankedSolver<'_, '_>,
) -> Obstacle {
    let mut rows = entry.groups.iter().flat_map(|it| {
        let timed = it.group.timed.iter().map(|standing| standing.row);
        timed.chain(it.group.untimed.iter().copied()).chain([it.group.shared])
    });
    let mut lapsed = entry.lapsed.iter().map(|it| it.row);
    let refused = |row| of_row(query, ranking, row);
    let refused = rows.find_map(refused).or_else(|| lapsed.find_map(refused));
    (refused.or_else(|| failure(entry.failures().next()?.0)))
        .unwrap_or_else(|| obstacle("unmeasured", "has not been measured"))
}

/// The first filter that refuses a row.
fn of_row(query: &Query<'_>, ranking: &Ranking<'_, '_>, row: &Measurement) -> Option<Obstacle> {
    if !query.takes(&row.target) {
        return Some(obstacle("toolchain", format!("is from another toolchain: {}", row.target)));
    }
    let solver = query.solvers.get(&row.solver);
    let lapse = || Some(obstacle("terms", ranking.lapse_of(row)?.to_string()));
    if let Some(obstacle) =
        of_solver(query, ranking, &row.solver).or_else(lapse).or_else(|| failure(row))
    {
        return Some(obstacle);
    }
    let entry = ranking.entries.iter().find(|entry| entry.name == row.solver);
    let is_ranked = |entry: &&RankedSolver| {
        entry.groups.iter().any(|it| it.group.shared.fingerprint == row.fingerprint)
    };
    let Some(entry) = entry.filter(is_ranked) else {
        return Some(obstacle("version", "was measured with another version of the solver"));
    };
    if let (Some(time_ms), None) = (row.time_ms, row.usable_time()) {
        return Some(obstacle("time", format!("has a time of {time_ms} ms, which never wins")));
    }
    let Some(config) = entry.config_of(row.config.as_deref()) else {
        return Some(obstacle("config", "has a config that the solver does not offer"));
    };
    let Some(recorded) = entry.workspace_of(query, row) else {
        return Some(obstacle("workspace", "needs an unknown workspace, and there is a limit"));
    };
    let need = solver.and_then(|solver| solver.workspace_for(query.problem, &config).ok());
    let need = need.unwrap_or(0).max(recorded);
    if need > query.workspace {
        let message =
            format!("needs {need} bytes of workspace, and the limit is {}", query.workspace);
        return Some(obstacle("workspace", message));
    }
    if query.deterministic && !entry.is_deterministic(row.config.as_deref()) {
        return Some(not_deterministic());
    }
    let text = row.config.clone().unwrap_or_else(|| stored_text(&config));
    let mut failures = entry.failures().map(|(failed, _)| failed);
    ban(ranking, &row.solver, Some(&text)).or_else(|| {
        let failed = failures.find(|it| it.config == row.config && it.disqualifies())?;
        failure(failed).filter(|_| entry.is_disqualified(row.config.as_deref()))
    })
}

/// Why a faster row that no filter refuses still lost.
fn outranked(ranking: &Ranking<'_, '_>, row: &Measurement) -> Obstacle {
    let entry = ranking.entries.iter().find(|entry| entry.name == row.solver);
    let is_inherited = entry.is_some_and(|entry| {
        let mut inherited = entry.groups.iter().filter(|it| !it.is_local);
        inherited.any(|it| it.group.timed.iter().any(|standing| standing.row.id == row.id))
    });
    if let Some(pinned) = ranking.winner().filter(|pick| pick.pin.is_some()) {
        obstacle("pin", format!("{} is pinned", pinned.choice.solver))
    } else if is_inherited {
        obstacle("retimed", "the times taken here count before this one")
    } else {
        obstacle("noise", "this time did not hold, or did not beat the incumbent beyond noise")
    }
}

fn ban(ranking: &Ranking<'_, '_>, solver: &str, config: Option<&str>) -> Option<Obstacle> {
    let ban = ranking.rules.ban(solver, config)?;
    let colon = if ban.reason.is_empty() { "" } else { ": " };
    Some(obstacle("ban", format!("is banned{colon}{}", ban.reason)))
}

fn failure(row: &Measurement) -> Option<Obstacle> {
    Some(obstacle("failure", format!("failed ({})", row.failure_line()?)))
}

fn not_deterministic() -> Obstacle {
    obstacle("deterministic", "is not known to be deterministic")
}
