//! Builds the verdict that ends a Find or Search.
//!
//! A verdict lists finalists in ascending order of `rank_ms`. That starts as a row's cost,
//! and is lowered when the row is moved ahead of rivals whose lead is only noise.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;

use super::query::Query;
use crate::record::{
    Decision, Finalist, FinishedSearch, Measurement, Record, Retraction, RetractionReason, RowId,
    Verdict,
};
use crate::{FailureKind, Target};

/// A rival must lead by this many standard errors of the difference to displace a finalist. The
/// value is high because samples are few and several rivals each get a chance.
const STANDARD_ERRORS: f64 = 4.5;
/// A rival must also lead an incumbent by this fraction of its time, because the samples of one run
/// do not show the drift between runs. The value is a judgement.
const MIN_LEAD: f64 = 0.015;
/// A default loses to any significant lead, and to a lead of this fraction however noisy the times
/// are. That bounds what preferring the default can cost.
const MAX_LEAD_OVER_DEFAULT: f64 = 0.03;

/// The results of a Find or Search.
pub(crate) struct Findings<'r> {
    pub finalists: Vec<Measurement>,
    pub searches: Vec<FinishedSearch>,
    /// The row that answered this request before.
    pub incumbent: Option<&'r Measurement>,
    /// The fastest finalist that is its solver's default.
    pub default: Option<RowId>,
    /// Whether a rule or the space kept an earlier finalist from competing this time.
    pub was_barred: &'r dyn Fn(&Measurement) -> bool,
    /// The incumbent was verified, and keeps the rank of its recorded time.
    pub is_verified: bool,
    /// The solvers whose earlier rows a finished Search supersedes.
    pub superseded: Vec<&'r str>,
    /// The task did not cover all that earlier ones did, so their finalists stay.
    pub is_cut: bool,
}

/// A finalist with its row in place of the row's id.
#[derive(Clone, Copy)]
struct FinalistRow<'r> {
    row: &'r Measurement,
    rank_ms: f64,
}

/// Returns the verdict and its retractions. `user` is the user's record from before the task.
pub(crate) fn conclude(query: &Query<'_>, user: &Record, findings: &Findings<'_>) -> Vec<Decision> {
    let superseded = superseded_rows(query, user, &findings.superseded);
    // A verdict of format 1 names no product.
    let ours = [query.target.clone(), Target { product: String::new(), ..query.target.clone() }];
    let earlier = user.verdicts.iter().filter(|(_, it)| ours.contains(&it.target));
    let (replaced, earlier): (Vec<_>, Vec<_>) = earlier.map(|(id, it)| (*id, it)).unzip();

    let rows: HashMap<_, _> = user.measurements.iter().map(|row| (row.id, row)).collect();
    let mut carried: Vec<_> = (earlier.iter().flat_map(|it| &it.finalists))
        .filter_map(|it| Some(FinalistRow { row: rows.get(&it.row)?, rank_ms: it.rank_ms }))
        .collect();
    carried.sort_by(|a, b| a.rank_ms.total_cmp(&b.rank_ms));
    let old_leader = carried.first().map(|it| it.row);
    carried.retain(|it| !superseded.contains(&it.row.id));

    let mut order = merged_order(query, findings, carried);
    // The default wins ties, so that noise cannot make tuning pick a slower config.
    if let Some(at) = order.iter().position(|it| Some(it.row.id) == findings.default) {
        advance(&mut order, at, 0.0..=MAX_LEAD_OVER_DEFAULT);
    }
    for incumbent in [findings.incumbent, old_leader].into_iter().flatten() {
        let is_held = findings.is_verified && !query.has_other_timing(incumbent);
        let held_ms = incumbent.cost().filter(|_| is_held);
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
    let verdict = Verdict { target: query.target.clone(), finalists, searches };
    let retractions = [
        Retraction::of(RetractionReason::Replace, replaced),
        Retraction::of(RetractionReason::Supersede, superseded),
    ];
    retractions.into_iter().flatten().chain([Decision::Verdict(verdict)]).collect()
}

/// Merges the new finalists with the earlier ones that this task has not replaced.
///
/// An earlier finalist is dropped only in favour of a new finalist of the same solver, and only if
/// the new one has the same config, another fingerprint or another reference, or won a fair contest. The contest was
/// fair if the task ran to its end and the earlier finalist could have competed: it fits the
/// workspace limit and was not barred. A narrower request therefore never erases the winner of a
/// wider one, and a request with another tolerance erases no finalist at all.
///
/// The result is sorted by `rank_ms` and holds each row once. A row that is both carried over and
/// new keeps its earlier rank.
fn merged_order<'r>(
    query: &Query<'_>,
    findings: &'r Findings<'_>,
    carried: Vec<FinalistRow<'r>>,
) -> Vec<FinalistRow<'r>> {
    let stays = |old: &Measurement| {
        let lost_fairly =
            !findings.is_cut && old.workspace <= query.workspace && !(findings.was_barred)(old);
        let has_other_reference = |new: &Measurement| {
            old.terms().reference.zip(new.terms().reference).is_some_and(|(old, new)| old != new)
        };
        findings.finalists.iter().any(|new| new.id == old.id)
            || (query.has_other_tolerance(old)
                && !findings
                    .finalists
                    .iter()
                    .any(|new| new.solver == old.solver && has_other_reference(new)))
            || !findings.finalists.iter().any(|new| {
                new.solver == old.solver
                    && (new.config == old.config
                        || lost_fairly
                        || has_other_reference(new)
                        || new.fingerprint != old.fingerprint)
            })
    };
    let mut order: Vec<_> = carried.into_iter().filter(|it| stays(it.row)).collect();
    let new = findings.finalists.iter();
    order.extend(new.filter_map(|row| Some(FinalistRow { row, rank_ms: row.cost()? })));
    let mut seen = HashSet::new();
    order.retain(|it| seen.insert(it.row.id));
    order.sort_by(|a, b| a.rank_ms.total_cmp(&b.rank_ms));
    order
}

/// Moves the incumbent ahead of the rivals that do not beat it significantly, so that noise does
/// not change the answer from one run to the next.
///
/// The incumbent is matched by solver and config, since it may have a new row. If it is not a
/// finalist, nothing changes. `held_ms` caps its `rank_ms`. `order` is sorted before and after.
fn defend(order: &mut [FinalistRow<'_>], incumbent: &Measurement, held_ms: Option<f64>) {
    let is_incumbent = |it: &FinalistRow| {
        it.row.solver == incumbent.solver
            && (it.row.config == incumbent.config || incumbent.config.is_none())
    };
    let Some(at) = order.iter().position(is_incumbent) else { return };
    order[at].rank_ms = order[at].rank_ms.min(held_ms.unwrap_or(f64::INFINITY));
    advance(order, at, MIN_LEAD..=1.0);
}

/// Moves the finalist at `at` forward, to just behind the last rival that beats it.
///
/// A rival beats it by leading by more than the noise, which is clamped to `bounds` as fractions of
/// the finalist's `rank_ms`. The other finalists keep their relative order. The moved finalist's
/// `rank_ms` drops to that of the first rival it passes, if that is lower, so `order` stays sorted
/// and no `rank_ms` ever rises.
fn advance(order: &mut [FinalistRow<'_>], at: usize, bounds: RangeInclusive<f64>) {
    let defender = order[at];
    let beats = |rival: &FinalistRow<'_>| {
        let [least, most] = [bounds.start(), bounds.end()].map(|share| share * defender.rank_ms);
        defender.rank_ms - rival.rank_ms > noise_ms(rival, &defender).max(least).min(most)
    };
    let to = order[..at].iter().rposition(beats).map_or(0, |at| at + 1);
    let rank_ms = order[to].rank_ms.min(defender.rank_ms);
    order[to..=at].rotate_right(1);
    order[to].rank_ms = rank_ms;
}

/// Returns the largest difference between two rows' times that counts as noise.
fn noise_ms(rival: &FinalistRow<'_>, defender: &FinalistRow<'_>) -> f64 {
    let variance = |row: &Measurement| {
        let cost_per_ms = row.cost().zip(row.time_ms).map_or(1.0, |(cost, ms)| cost / ms);
        let spread = row.spread_ms().unwrap_or(0.0) * cost_per_ms;
        spread * spread / row.samples.len().max(1) as f64
    };
    STANDARD_ERRORS * (variance(rival.row) + variance(defender.row)).sqrt()
}

/// Returns the rows that a fresh Search has made obsolete. Wrong outputs stay on record, and so do
/// the rows that the Search did not revisit: those above the workspace limit, those of another
/// product, and those under another tolerance.
fn superseded_rows(query: &Query<'_>, user: &Record, solvers: &[&str]) -> HashSet<RowId> {
    let obsolete = user.measurements.iter().filter(|row| {
        solvers.contains(&&*row.solver)
            && query.is_same_device(&row.target)
            && !query.is_other_product(row)
            && !query.has_other_tolerance(row)
            && row.workspace <= query.workspace
            && row.failure != Some(FailureKind::Wrong)
    });
    obsolete.map(|row| row.id).collect()
}

/// Forgets the measurements and verdicts of this device. Bans and pins stay.
pub(crate) fn clean(query: &Query<'_>, user: &Record) -> Option<Decision> {
    let measurements = user.measurements.iter().map(|row| (row.id, &*row.target));
    let verdicts = user.verdicts.iter().map(|(id, verdict)| (*id, &verdict.target));
    let here = measurements.chain(verdicts).filter(|(_, target)| {
        query.is_same_device(target) && !query.target.has_other_product(target)
    });
    Retraction::of(RetractionReason::Clean, here.map(|(id, _)| id))
}
