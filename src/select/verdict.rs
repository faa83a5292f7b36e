//! Draws up the verdict that ends a Find or Search.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;

use super::query::Query;
use crate::FailureKind;
use crate::record::{
    Decision, Finalist, FinishedSearch, Measurement, Record, Retraction, RetractionReason, RowId,
    Verdict,
};

/// A rival must be ahead by this many standard errors, and by this share of the time.
const STANDARD_ERRORS: f64 = 4.5;
const MIN_LEAD: f64 = 0.015;
/// A default gives way to any sure lead, and to one of this share however noisy the times are.
const MAX_LEAD_OVER_DEFAULT: f64 = 0.03;

/// What a Find or Search came to.
pub(crate) struct Findings<'r> {
    pub finalists: Vec<Measurement>,
    pub searches: Vec<FinishedSearch>,
    /// The row that answered this request before.
    pub incumbent: Option<&'r Measurement>,
    /// The fastest finalist that is its solver's default.
    pub default: Option<RowId>,
    /// Whether an earlier finalist was kept out of the running, by a rule or by the space.
    pub was_barred: &'r dyn Fn(&Measurement) -> bool,
    /// The incumbent was verified, and keeps the rank of its recorded time.
    pub is_verified: bool,
    /// The solvers whose earlier rows a finished Search supersedes.
    pub superseded: Vec<&'r str>,
    pub is_cut: bool,
}

#[derive(Clone, Copy)]
struct Ranked<'r> {
    row: &'r Measurement,
    rank_ms: f64,
}

/// The verdict, and the retractions that go with it. `user` is the record as the task found it.
pub(crate) fn conclude(query: &Query<'_>, user: &Record, findings: &Findings<'_>) -> Vec<Decision> {
    let superseded = superseded_rows(query, user, &findings.superseded);
    let earlier = user.verdicts.iter().filter(|(_, it)| it.target == query.device.target);
    let (replaced, earlier): (Vec<_>, Vec<_>) = earlier.map(|(id, it)| (*id, it)).unzip();

    let rows: HashMap<_, _> = user.measurements.iter().map(|row| (row.id, row)).collect();
    let mut carried: Vec<_> = (earlier.iter().flat_map(|it| &it.finalists))
        .filter_map(|it| Some(Ranked { row: rows.get(&it.row)?, rank_ms: it.rank_ms }))
        .collect();
    carried.sort_by(|a, b| a.rank_ms.total_cmp(&b.rank_ms));
    let old_leader = carried.first().map(|it| it.row);
    carried.retain(|it| !superseded.contains(&it.row.id));

    let mut order = merged_order(query, findings, carried);
    // A tie goes to the default, so that tuning can only gain.
    if let Some(at) = order.iter().position(|it| Some(it.row.id) == findings.default) {
        advance(&mut order, at, 0.0..=MAX_LEAD_OVER_DEFAULT);
    }
    for incumbent in [findings.incumbent, old_leader].into_iter().flatten() {
        let held_ms = incumbent.usable_time().filter(|_| findings.is_verified);
        defend(&mut order, incumbent, held_ms.filter(|_| Some(incumbent) == findings.incumbent));
    }

    let mut searches = findings.searches.clone();
    for search in earlier.iter().flat_map(|it| &it.searches) {
        let is_superseded =
            findings.superseded.contains(&&*search.solver) && search.workspace <= query.workspace;
        if !is_superseded && !searches.iter().any(|newer| newer.covers(search)) {
            searches.push(search.clone());
        }
    }

    let finalists =
        order.iter().map(|it| Finalist { row: it.row.id, rank_ms: it.rank_ms }).collect();
    let verdict = Verdict { target: query.device.target.clone(), finalists, searches };
    let retractions = [
        Retraction::of(RetractionReason::Replace, replaced),
        Retraction::of(RetractionReason::Supersede, superseded),
    ];
    retractions.into_iter().flatten().chain([Decision::Verdict(verdict)]).collect()
}

/// The new finalists, with the earlier ones that they say nothing about.
fn merged_order<'r>(
    query: &Query<'_>,
    findings: &'r Findings<'_>,
    carried: Vec<Ranked<'r>>,
) -> Vec<Ranked<'r>> {
    let stays = |old: &Measurement| {
        let is_judged =
            !findings.is_cut && old.workspace <= query.workspace && !(findings.was_barred)(old);
        findings.finalists.iter().any(|new| new.id == old.id)
            || !findings.finalists.iter().any(|new| {
                new.solver == old.solver
                    && (new.config == old.config || is_judged || new.fingerprint != old.fingerprint)
            })
    };
    let mut order: Vec<_> = carried.into_iter().filter(|it| stays(it.row)).collect();
    let new = findings.finalists.iter();
    order.extend(new.filter_map(|row| Some(Ranked { row, rank_ms: row.usable_time()? })));
    let mut seen = HashSet::new();
    order.retain(|it| seen.insert(it.row.id));
    order.sort_by(|a, b| a.rank_ms.total_cmp(&b.rank_ms));
    order
}

/// Moves the incumbent ahead of every rival that does not beat it beyond noise. With `held_ms`
/// it ranks no worse than that.
fn defend(order: &mut [Ranked<'_>], incumbent: &Measurement, held_ms: Option<f64>) {
    let is_it = |it: &Ranked| {
        it.row.solver == incumbent.solver
            && (it.row.config == incumbent.config || incumbent.config.is_none())
    };
    let Some(at) = order.iter().position(is_it) else { return };
    order[at].rank_ms = order[at].rank_ms.min(held_ms.unwrap_or(f64::INFINITY));
    advance(order, at, MIN_LEAD..=1.0);
}

/// Moves a finalist ahead of the rivals whose lead is noise. As a share of its time, noise counts
/// as lying within `bounds`.
fn advance(order: &mut [Ranked<'_>], at: usize, bounds: RangeInclusive<f64>) {
    let defender = order[at];
    let beats = |rival: &Ranked<'_>| {
        let [least, most] = [bounds.start(), bounds.end()].map(|share| share * defender.rank_ms);
        defender.rank_ms - rival.rank_ms > noise_ms(rival, &defender).max(least).min(most)
    };
    let to = order[..at].iter().rposition(beats).map_or(0, |at| at + 1);
    let rank_ms = order[to].rank_ms.min(defender.rank_ms);
    order[to..=at].rotate_right(1);
    order[to].rank_ms = rank_ms;
}

fn noise_ms(rival: &Ranked<'_>, defender: &Ranked<'_>) -> f64 {
    let variance = |row: &Measurement| {
        row.spread_ms().map_or(0.0, |spread| spread * spread / row.samples.len() as f64)
    };
    STANDARD_ERRORS * (variance(rival.row) + variance(defender.row)).sqrt()
}

/// The rows that a fresh Search has made obsolete. Wrong outputs are never forgiven by a retune,
/// and rows beyond the workspace limit were not looked at again.
fn superseded_rows(query: &Query<'_>, user: &Record, solvers: &[&str]) -> HashSet<RowId> {
    let obsolete = user.measurements.iter().filter(|row| {
        solvers.contains(&&*row.solver)
            && query.is_same_device(&row.target)
            && row.workspace <= query.workspace
            && row.failure != Some(FailureKind::Wrong)
    });
    obsolete.map(|row| row.id).collect()
}

/// Forgets the measurements and verdicts of this device. Bans and pins stay.
pub(crate) fn clean(query: &Query<'_>, user: &Record) -> Option<Decision> {
    let measurements = user.measurements.iter().map(|row| (row.id, &*row.target));
    let verdicts = user.verdicts.iter().map(|(id, verdict)| (*id, &verdict.target));
    let here = measurements.chain(verdicts).filter(|(_, target)| query.is_same_device(target));
    Retraction::of(RetractionReason::Clean, here.map(|(id, _)| id))
}
