//! Re-times the fastest candidates, the finalists, in interleaved rounds, so that clock drift and
//! noise do not pick the winner.

use super::budget::Stop;
use super::evaluator::{CandidateTiming, Evaluator, LONG_RUN_MS, Submitted};
use super::solver_search::{SolverSearch, TimedCandidate};
use super::under_load::rank_under_load;
use crate::record::Measurement;
use crate::solver::Body;
use crate::{Check, Failure, Result};

const MAX_FINALISTS: usize = 4;
/// Steady times have ranked the configs well already, and each finalist's checks are costly.
const MAX_STEADY_FINALISTS: usize = 2;
/// The fastest defaults are finalists too. They were timed first, so on a device that has since
/// warmed up, slower configs could otherwise displace them.
const MAX_DEFAULTS: usize = 2;
const DEFAULT_MARGIN: f64 = 1.25;
/// The previous winner is a finalist within this wider margin, since its time may be stale.
const INCUMBENT_MARGIN: f64 = 2.0;
const ROUNDS: usize = 5;
/// While the previous winner trails, the rounds go on up to this count, because replacing it takes
/// more evidence.
const MAX_ROUNDS: usize = 15;

/// How far the finalists are timed again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Retiming {
    None,
    /// The previous winner gets no further rounds, and nothing is timed under load.
    Brief,
    Full,
}

/// Returns the rows for the verdict: the re-timed finalists, and each other candidate that is its
/// solver's fastest under some workspace limit.
pub(crate) fn finals<'a>(
    evaluator: &mut Evaluator<'a, '_>,
    searches: &mut [SolverSearch<'a>],
    is_incumbent: impl Fn(&Measurement) -> bool,
    retiming: Retiming,
    stop: Stop<'_>,
) -> Result<Vec<Measurement>> {
    let mut ranked = Vec::new();
    for search in searches {
        let timed_candidates = std::mem::take(&mut search.timed_candidates);
        ranked.extend(timed_candidates.into_iter().map(|it| (search.is_default(&it.row), it)));
    }
    ranked.sort_by(|a, b| a.1.cost().total_cmp(&b.1.cost()));
    while let Some((_, leader)) = ranked.first_mut()
        && !confirm(evaluator, leader)?
    {
        ranked.remove(0);
    }
    let (best, best_ms) = ranked.first().map_or((0.0, 0.0), |(_, it)| (it.cost(), it.time_ms()));
    let (mut finalists, mut others, mut defaults) = (Vec::new(), Vec::new(), 0);
    let most = if evaluator.is_steady() { MAX_STEADY_FINALISTS } else { MAX_FINALISTS };
    for (position, (is_default, it)) in ranked.into_iter().enumerate() {
        let lag = it.cost() / best;
        defaults += usize::from(is_default);
        let is_finalist = (position < most && lag <= evaluator.margin())
            || (is_default && defaults <= MAX_DEFAULTS && lag <= DEFAULT_MARGIN)
            || (is_incumbent(&it.row) && lag <= INCUMBENT_MARGIN);
        if is_finalist { &mut finalists } else { &mut others }.push(it);
    }

    let is_open = finalists.len() > 1 && finalists.iter().any(|it| !it.settled);
    let is_retimed = is_open && retiming != Retiming::None && !stop.is_due();
    loop {
        let mut rows = if is_retimed {
            let incumbent = finalists.iter().position(|it| is_incumbent(&it.row));
            retime(evaluator, &finalists, incumbent, retiming, best_ms, stop)?
        } else {
            finalists.iter().map(|it| it.row.clone()).collect()
        };
        finalists.retain(|it| rows.iter().any(|row| row.has_same_config(&it.row)));
        let listed = uncovered(&finalists, &others);
        // The device may have slowed down, or the finalists failed. A candidate that then leads
        // must not win by its earlier time, and without a winner's checks.
        let lead = rows.iter().filter_map(Measurement::cost).fold(f64::INFINITY, f64::min);
        let ahead = listed.iter().take_while(|it| is_retimed && it.cost() < lead);
        let joining = Vec::from_iter(ahead.take(most).map(|&it| it.clone()));
        if joining.is_empty() {
            rows.extend(listed.iter().map(|it| it.row.clone()));
            return Ok(rows);
        }
        others.retain(|it| joining.iter().all(|joined| joined.row.id != it.row.id));
        finalists.extend(joining);
    }
}

/// Returns the `others` that are their solver's fastest under some workspace limit. They must be
/// sorted by cost.
fn uncovered<'t, 'a>(
    finalists: &[TimedCandidate<'a>],
    others: &'t [TimedCandidate<'a>],
) -> Vec<&'t TimedCandidate<'a>> {
    let mut listed = Vec::new();
    for other @ TimedCandidate { row, .. } in others {
        // A default or a previous winner may be a finalist without being its solver's best.
        let covers = |it: &Measurement| {
            it.solver == row.solver && it.workspace <= row.workspace && it.cost() <= row.cost()
        };
        if !finalists.iter().chain(listed.iter().copied()).any(|it| covers(&it.row)) {
            listed.push(other);
        }
    }
    listed
}

/// Checks the fastest candidate again and again, and returns whether it is still right.
fn confirm<'a>(evaluator: &mut Evaluator<'a, '_>, leader: &mut TimedCandidate<'a>) -> Result<bool> {
    let candidate = leader.candidate.clone();
    let submitted = match leader.id {
        Some(id) => Submitted { id, candidate },
        None if leader.settled || matches!(candidate.solver.body, Body::Timed(_)) => {
            return Ok(true);
        }
        None => evaluator.submit(candidate),
    };
    leader.id = Some(submitted.id);
    let check = evaluator.check_winner(&submitted, leader.time_ms());
    let varies = |check: &Check| check.same_bits == Some(false);
    let timing = match evaluator.unless_fatal(&submitted, check)? {
        // Its row needs replacing only if it says nothing of bits that have now varied.
        Ok(check) if !varies(&check) || varies(&leader.row.check()) => return Ok(true),
        Ok(check) => {
            let (samples, score) = (leader.row.samples.clone(), leader.row.terms().score);
            Ok(CandidateTiming { samples, check, resources: None, score })
        }
        Err(failure) => Err(failure),
    };
    evaluator.journal.expect_again(&leader.candidate);
    leader.row = evaluator.record(&submitted, timing)?;
    Ok(leader.row.failure.is_none())
}

fn retime<'a>(
    evaluator: &mut Evaluator<'a, '_>,
    finalists: &[TimedCandidate<'a>],
    incumbent: Option<usize>,
    retiming: Retiming,
    best_ms: f64,
    stop: Stop<'_>,
) -> Result<Vec<Measurement>> {
    finalists.iter().for_each(|it| evaluator.journal.expect_again(&it.candidate));
    let load = |it: &TimedCandidate<'a>| match it.id {
        Some(id) => Submitted { id, candidate: it.candidate.clone() },
        None => evaluator.submit(it.candidate.clone()),
    };
    let submitted: Vec<_> = finalists.iter().map(load).collect();
    let mut timings = Vec::new();
    for submitted in &submitted {
        let check = evaluator.check_contender(submitted);
        let timing = check.map(|check| CandidateTiming { check, ..CandidateTiming::default() });
        timings.push(evaluator.unless_fatal(submitted, timing)?);
    }

    let incumbent = incumbent.filter(|_| retiming == Retiming::Full);
    let samples_per_round = if best_ms > LONG_RUN_MS / 4.0 { 1 } else { 3 };
    for round in 0..MAX_ROUNDS {
        let is_decided = round >= ROUNDS && !incumbent.is_some_and(|at| trails(at, &timings));
        if is_decided || (round >= 2 && stop.is_due()) {
            break;
        }
        // Each round starts with another finalist, so that no finalist always runs first.
        for at in (0..submitted.len()).map(|turn| (turn + round) % submitted.len()) {
            if let Ok(timing) = &mut timings[at] {
                let sampled = evaluator.sample(&submitted[at], timing, samples_per_round);
                if let Err(failure) = evaluator.unless_fatal(&submitted[at], sampled)? {
                    timings[at] = Err(failure);
                }
            }
        }
    }
    if retiming == Retiming::Full && !stop.is_due() {
        rank_under_load(evaluator, &submitted, &mut timings)?;
    }
    // Each finalist that may win is checked as a winner. One that fails lets the next move up.
    let mut unconfirmed = Vec::from_iter(0..submitted.len());
    while let Some(next) = unconfirmed.iter().position(|&at| !trails(at, &timings)) {
        let at = unconfirmed.remove(next);
        if let Ok(timing) = timings[at].clone() {
            let check = evaluator.check_winner(&submitted[at], best_ms);
            timings[at] = evaluator.unless_fatal(
                &submitted[at],
                check.map(|check| CandidateTiming { check, ..timing }),
            )?;
        }
    }
    let mut rows = Vec::new();
    for (submitted, timing) in submitted.iter().zip(timings) {
        rows.extend(Some(evaluator.record(submitted, timing)?).filter(|row| row.failure.is_none()));
    }
    Ok(rows)
}

/// Whether another finalist is more than 1% better than the one at index `at`.
fn trails(at: usize, timings: &[Result<CandidateTiming, Failure>]) -> bool {
    let cost = |it: &Result<CandidateTiming, _>| it.as_ref().ok()?.cost();
    let lead = |own: f64| timings.iter().filter_map(cost).any(|other| other < 0.99 * own);
    cost(&timings[at]).is_some_and(lead)
}
