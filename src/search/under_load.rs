//! Ranks finalists under an unbroken load, at the clock that a busy GPU settles to.
//!
//! Between ordinary samples the device rests, so a kernel that draws little power runs at a higher
//! clock than its rivals. In a model it shares their clock, and can lose that lead.

use super::evaluator::{CandidateTiming, Evaluator, FINALIST_MARGIN, Submitted};
use crate::outcome::{Estimate, is_usable};
use crate::{Failure, Fault, Result};

/// Replaces the samples of the close finalists by ones under load, if the bench takes such.
pub(super) fn rank_under_load(
    evaluator: &mut Evaluator<'_, '_>,
    submitted: &[Submitted<'_>],
    timings: &mut [Result<CandidateTiming, Failure>],
) -> Result<()> {
    let figures = timings.iter().enumerate().filter_map(|(at, timing)| {
        let timing = timing.as_ref().ok()?;
        Some((at, timing.cost()?, Estimate::of(&timing.samples)?.time_ms as f32))
    });
    let lead = figures.clone().map(|(_, cost, _)| cost).fold(f64::INFINITY, f64::min);
    let close = figures.filter(|&(_, cost, _)| cost <= FINALIST_MARGIN * lead);
    let (close, rested_ms): (Vec<_>, Vec<_>) = close.map(|(at, _, ms)| (at, ms)).unzip();
    if close.len() < 2 {
        return Ok(());
    }
    let ids = Vec::from_iter(close.iter().map(|&at| submitted[at].id));
    let rounds = match evaluator.clocked(|bench| bench.sample_under_load(&ids)) {
        Ok(rounds) => rounds,
        // Nothing tells which of the finalists ended all measuring, so none is blamed.
        Err(Fault::Fatal { error, .. }) => return Err(error),
        // Each runs alone to show which one fails, and the rest keep their samples.
        Err(Fault::Candidate(_)) => {
            for (at, id) in close.into_iter().zip(ids) {
                let alone = evaluator.attempt(&submitted[at], |it| it.sample_under_load(&[id]));
                if let Err(failure) = evaluator.unless_fatal(&submitted[at], alone)? {
                    timings[at] = Err(failure);
                }
            }
            return Ok(());
        }
    };
    for (at, samples) in close.into_iter().zip(at_rest(&rounds, &rested_ms).unwrap_or_default()) {
        if let Ok(timing) = &mut timings[at] {
            timing.samples = samples;
            if let Err(fault) = evaluator.score(&submitted[at], timing) {
                timings[at] = evaluator.unless_fatal(&submitted[at], Err(fault))?;
            }
        }
    }
    Ok(())
}

/// Turns rounds under load, in which the finalists take turns, into samples for each finalist.
///
/// The clock drifts by a fifth, so only the shares of a round count. The fastest finalist keeps its
/// time from `rested_ms`, which leaves it comparable with the configs that were no finalists.
fn at_rest(rounds: &[f32], rested_ms: &[f32]) -> Option<Vec<Vec<f32>>> {
    let rounds = rounds.chunks_exact(rested_ms.len());
    let rounds = rounds.filter(|round| round.iter().all(|&ms| is_usable(ms.into())));
    let shares_of = |at: usize| rounds.clone().map(move |it| it[at] / it.iter().sum::<f32>());
    let shares = Vec::from_iter((0..rested_ms.len()).map(|at| Vec::from_iter(shares_of(at))));
    let typical = shares.iter().map(|it| Some(Estimate::of(it)?.time_ms as f32));
    let typical: Vec<f32> = typical.collect::<Option<_>>()?;
    let (least, ms) = typical.iter().zip(rested_ms).min_by(|a, b| a.0.total_cmp(b.0))?;
    Some(shares.iter().map(|it| it.iter().map(|share| share / least * ms).collect()).collect())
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
                false => Ok(vec![9.0; ids.len()]),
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
        let mut timings = [1.02, 1.0, 1.01].map(timed);

        rank_under_load(&mut evaluator, &submitted, &mut timings).unwrap();
        let outcomes = timings.map(|it| it.map(|it| it.samples).map_err(|it| it.kind));
        assert_eq!(outcomes, [Ok(vec![1.02]), Err(FailureKind::Crash), Ok(vec![1.01])]);
    }

    #[test]
    fn the_fastest_under_load_keeps_its_time_and_the_clocks_drift_is_taken_out() {
        let rounds = [3.0, 1.0, 6.0, 2.0, 0.0, 9.0, 12.0, 4.0];
        assert_eq!(at_rest(&rounds, &[0.25, 0.5]).unwrap(), [[1.5; 3], [0.5; 3]]);
        assert_eq!(at_rest(&[], &[0.25, 0.5]), None);
    }
}
