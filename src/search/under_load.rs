//! Ranks finalists under an unbroken load, at the clock that a busy GPU settles to.
//!
//! Between ordinary samples the device rests, so a kernel that draws little power runs at a higher
//! clock than its rivals. In a model it shares their clock, and can lose that lead.

use itertools::Itertools;

use super::evaluator::{CandidateTiming, Evaluator, FINALIST_MARGIN, Submitted};
use crate::outcome::{Estimate, is_usable};
use crate::{Error, Failure, Fault, Result};

/// Replaces the samples of the close finalists by ones under load, if the bench takes such.
pub(super) fn rank_under_load(
    evaluator: &mut Evaluator<'_, '_>,
    submitted: &[Submitted<'_>],
    timings: &mut [Result<CandidateTiming, Failure>],
) -> Result<()> {
    let passed = timings.iter().enumerate().filter_map(|(at, it)| Some((at, it.as_ref().ok()?)));
    let lead = passed.clone().filter_map(|it| it.1.cost()).fold(f64::INFINITY, f64::min);
    let close = passed.filter(|it| it.1.cost().is_some_and(|it| it <= FINALIST_MARGIN * lead));
    let times = close.clone().filter_map(|it| Estimate::of(&it.1.samples));
    let lead_ms = times.fold(f32::INFINITY, |least, it| least.min(it.time_ms as f32));
    let close = Vec::from_iter(close.map(|it| it.0));
    if close.len() < 2 {
        return Ok(());
    }
    let ids = Vec::from_iter(close.iter().map(|&at| submitted[at].id));
    // A request with closures is timed plainly, so a bench that takes these samples has them all.
    let rounds = match evaluator.clocked(|bench| bench.of(ids[0]).sample_under_load(&ids)) {
        Ok(rounds) => rounds,
        // Nothing tells which of the finalists ended all measuring, so none is blamed.
        Err(Fault::Fatal { error: Error::Device(cause), culprit: Some(_) }) => {
            let suspects = close.iter().map(|&at| &submitted[at].candidate).join("; ");
            return Err(Error::Device(format!(
                "{cause}, after these ran in turns: {suspects}. Tune with a worker to rule out the \
                 one at fault"
            )));
        }
        Err(Fault::Fatal { error, .. }) => return Err(error),
        // If none fails alone, their samples stay.
        Err(Fault::Candidate(_)) => {
            return match any_fails_alone(evaluator, submitted, &close, timings)? {
                true => rank_under_load(evaluator, submitted, timings),
                false => Ok(()),
            };
        }
    };
    let samples = scaled(&rounds, close.len(), lead_ms).unwrap_or_default();
    for (at, samples) in close.into_iter().zip(samples) {
        if let Ok(timing) = &mut timings[at] {
            timing.samples = samples;
            if let Err(fault) = evaluator.score(&submitted[at], timing) {
                timings[at] = evaluator.unless_fatal(&submitted[at], Err(fault))?;
            }
        }
    }
    Ok(())
}

/// Runs each of the `suspects` alone under load, and puts each failure in the place of its timing.
fn any_fails_alone(
    evaluator: &mut Evaluator<'_, '_>,
    submitted: &[Submitted<'_>],
    suspects: &[usize],
    timings: &mut [Result<CandidateTiming, Failure>],
) -> Result<bool> {
    for &at in suspects {
        let suspect = &submitted[at];
        let alone = evaluator.attempt(suspect, |bench| bench.sample_under_load(&[suspect.id]));
        if let Err(failure) = evaluator.unless_fatal(suspect, alone)? {
            timings[at] = Err(failure);
        }
    }
    Ok(suspects.iter().any(|&at| timings[at].is_err()))
}

/// Turns rounds under load, in which `count` finalists take turns, into samples for each of them.
///
/// The clock drifts by a fifth, so only the shares of a round count. The fastest finalist gets the
/// best time at rest, `lead_ms`, so that a rival cannot displace it by being timed at rest again.
fn scaled(rounds: &[f32], count: usize, lead_ms: f32) -> Option<Vec<Vec<f32>>> {
    let rounds = rounds.chunks_exact(count).filter(|it| it.iter().all(|&ms| is_usable(ms.into())));
    let shares = |at: usize| rounds.clone().map(move |it| it[at] / it.iter().sum::<f32>());
    let typical = (0..count).filter_map(|at| Estimate::of(&Vec::from_iter(shares(at))));
    let least = typical.map(|it| it.time_ms as f32).reduce(f32::min)?;
    Some((0..count).map(|at| shares(at).map(|it| it / least * lead_ms).collect()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runner::{Bench, BenchRouter, CandidateId, Observed};
    use crate::search::explore::tests::Unstored;
    use crate::solver::Candidate;
    use crate::{Config, FailureKind, Solver};

    /// A bench on which one candidate crashes under load.
    struct Crashing(CandidateId);

    impl<'a> Bench<'a> for Crashing {
        fn submit(&mut self, _: CandidateId, _: Candidate<'a>) {}

        fn observe(&mut self, _: CandidateId) -> Result<Vec<Observed>, Fault> {
            unreachable!()
        }

        fn sample(&mut self, _: CandidateId, _: usize) -> Result<Vec<f32>, Fault> {
            unreachable!()
        }

        fn sample_under_load(&mut self, ids: &[CandidateId]) -> Result<Vec<f32>, Fault> {
            match ids.contains(&self.0) {
                true => Err(Failure::new(FailureKind::Crash, "under load").into()),
                false => Ok(ids.iter().map(|&id| 3.0 - id as f32).collect()),
            }
        }

        fn release(&mut self, _: CandidateId) {}
    }

    #[test]
    fn a_crash_under_load_costs_only_the_finalist_that_caused_it() {
        let (problem, solver) = ("op:n=1".parse().unwrap(), Solver::timed("any", |_, _| Ok(0.0)));
        let (bench, mut journal) = (BenchRouter::mocked(&problem, Crashing(1), 3), Unstored);
        let mut evaluator = Evaluator::new(bench, &problem, None, &mut journal);
        let candidate = Candidate { solver: &solver, config: Config::default(), workspace: 0 };
        let submitted = [(); 3].map(|()| evaluator.load(candidate.clone()));
        let timed = |ms| Ok(CandidateTiming { samples: vec![ms], ..CandidateTiming::default() });
        let mut timings = [1.0, 0.99, 1.02].map(timed);

        rank_under_load(&mut evaluator, &submitted, &mut timings).unwrap();
        let outcomes = timings.map(|it| it.map(|it| it.samples).map_err(|it| it.kind));
        assert_eq!(outcomes, [Ok(vec![3.0]), Err(FailureKind::Crash), Ok(vec![1.0])]);
    }

    #[test]
    fn the_fastest_under_load_gets_the_lead_and_the_clocks_drift_is_taken_out() {
        let rounds = [3.0, 1.0, 6.0, 2.0, 0.0, 9.0, 12.0, 4.0];
        assert_eq!(scaled(&rounds, 2, 0.5).unwrap(), [[1.5; 3], [0.5; 3]]);
        assert_eq!(scaled(&[], 2, 0.5), None);
    }
}
