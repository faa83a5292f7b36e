//! Re-times the leaders in turns, so that drift and luck do not pick the winner.

use super::budget::Stop;
use super::evaluator::{Evaluator, LONG_RUN_MS, Loaded, Timing};
use super::explore::CONTENDER_MARGIN;
use super::solver_search::{SolverSearch, TimedCandidate};
use crate::outcome::Estimate;
use crate::record::Measurement;
use crate::{Failure, Result};

const MAX_CONTENDERS: usize = 4;
/// The fastest defaults take part too. They were timed first, so a device that has since sped up
/// would otherwise let slower configs crowd them out.
const MAX_DEFAULTS: usize = 2;
const DEFAULT_MARGIN: f64 = 1.25;
/// The incumbent defends its place from further behind, since its time may be old or unlucky.
const INCUMBENT_MARGIN: f64 = 2.0;
const ROUNDS: usize = 5;
/// The finals go on this long while the incumbent trails: a new winner takes more evidence.
const MAX_ROUNDS: usize = 15;

/// The rows for the verdict: the re-timed leaders, and each solver's best under each workspace
/// limit that no leader covers.
pub(crate) fn finals<'a>(
    evaluator: &mut Evaluator<'a, '_>,
    solver_searches: &mut [SolverSearch<'a>],
    is_incumbent: impl Fn(&Measurement) -> bool,
    stop: Stop<'_>,
) -> Result<Vec<Measurement>> {
    let mut field = Vec::new();
    for solver_search in solver_searches {
        let timed_candidates = std::mem::take(&mut solver_search.timed_candidates);
        field
            .extend(timed_candidates.into_iter().map(|it| (solver_search.is_default(&it.row), it)));
    }
    field.sort_by(|a, b| a.1.time_ms().total_cmp(&b.1.time_ms()));
    let best_ms = field.first().map_or(0.0, |(_, it)| it.time_ms());
    let (mut contenders, mut others, mut defaults) = (Vec::new(), Vec::new(), 0);
    for (position, (is_default, it)) in field.into_iter().enumerate() {
        let lag = it.time_ms() / best_ms;
        defaults += usize::from(is_default);
        let contends = (position < MAX_CONTENDERS && lag <= CONTENDER_MARGIN)
            || (is_default && defaults <= MAX_DEFAULTS && lag <= DEFAULT_MARGIN)
            || (is_incumbent(&it.row) && lag <= INCUMBENT_MARGIN);
        if contends { &mut contenders } else { &mut others }.push(it);
    }

    let mut earlier: Vec<_> = contenders.iter().map(|it| it.row.clone()).collect();
    let is_open = contenders.len() > 1 && contenders.iter().any(|it| !it.settled);
    let mut rows = if is_open && !stop.is_due() {
        let incumbent = contenders.iter().position(|it| is_incumbent(&it.row));
        retime(evaluator, contenders, incumbent, best_ms, stop)?
    } else {
        contenders.into_iter().map(|it| it.row).collect()
    };
    for TimedCandidate { row, .. } in others {
        // A default or an incumbent may be a finalist without being its solver's best.
        let covers = |it: &Measurement| {
            it.solver == row.solver
                && it.workspace <= row.workspace
                && it.usable_time() <= row.usable_time()
                && rows.iter().any(|kept| (&kept.solver, &kept.config) == (&it.solver, &it.config))
        };
        if !earlier.iter().any(covers) {
            earlier.push(row.clone());
            rows.push(row);
        }
    }
    Ok(rows)
}

fn retime<'a>(
    evaluator: &mut Evaluator<'a, '_>,
    contenders: Vec<TimedCandidate<'a>>,
    incumbent: Option<usize>,
    best_ms: f64,
    stop: Stop<'_>,
) -> Result<Vec<Measurement>> {
    contenders.iter().for_each(|it| evaluator.expect_again(&it.candidate));
    let load = |it: &TimedCandidate<'a>| match it.ticket {
        Some(ticket) => Loaded { ticket, candidate: it.candidate.clone() },
        None => evaluator.submit(it.candidate.clone()),
    };
    let loaded: Vec<_> = contenders.iter().map(load).collect();
    let mut timings = Vec::new();
    for (it, loaded) in contenders.iter().zip(&loaded) {
        let timing = match it.ticket {
            Some(_) => Ok(Timing { checked: it.row.checked, ..Timing::default() }),
            None => evaluator.check(loaded),
        };
        timings.push(evaluator.unless_fatal(loaded, timing)?);
    }

    let samples_a_turn = if best_ms > LONG_RUN_MS / 4.0 { 1 } else { 3 };
    for round in 0..MAX_ROUNDS {
        let is_decided = round >= ROUNDS && !incumbent.is_some_and(|at| trails(at, &timings));
        if is_decided || (round >= 2 && stop.is_due()) {
            break;
        }
        // Each round starts with another contender, so that none always follows the same one.
        for at in (0..loaded.len()).map(|turn| (turn + round) % loaded.len()) {
            if let Ok(timing) = &mut timings[at] {
                let sampled = evaluator.sample(&loaded[at], timing, samples_a_turn);
                if let Err(failure) = evaluator.unless_fatal(&loaded[at], sampled)? {
                    timings[at] = Err(failure);
                }
            }
        }
    }
    let mut rows = Vec::new();
    for (loaded, timing) in loaded.iter().zip(timings) {
        rows.extend(Some(evaluator.record(loaded, timing)?).filter(|row| row.failure.is_none()));
    }
    Ok(rows)
}

/// Whether a contender is behind another by enough that it might lose its place to it.
fn trails(at: usize, timings: &[Result<Timing, Failure>]) -> bool {
    let time_ms = |it: &Result<Timing, _>| Some(Estimate::of(&it.as_ref().ok()?.samples)?.time_ms);
    let lead = |own: f64| timings.iter().filter_map(time_ms).any(|other| other < 0.99 * own);
    time_ms(&timings[at]).is_some_and(lead)
}
