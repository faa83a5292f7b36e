//! Checks and times candidates on a bench, and stores each result as it comes.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::checking::{Group, Passed, WitnessSource};
use super::stopping::MIN_STRAGGLER;
use crate::error::invalid;
use crate::os::stop;
use crate::outcome::Estimate;
use crate::record::{Measurement, Resources, Score};
use crate::runner::{Bench, BenchRouter, CandidateId};
use crate::solver::Candidate;
use crate::solver::check::attempt::Attempts;
use crate::{Check, Error, Failure, FailureKind, Fault, Problem, Result};

/// A run longer than this gets fewer samples, because long runs vary less and cost more.
pub(super) const LONG_RUN_MS: f64 = 20.0;
/// An interrupt can slow a short run by about this factor, so a first sample that misses the cutoff
/// by less is taken again.
const RETRY_MARGIN: f64 = 1.5;
/// A config that is slower than the best by more than this factor is not worth more samples.
pub(super) const FINALIST_MARGIN: f64 = 1.10;
/// The two margins for long runs on a GPU, which hardly vary.
const STEADY_MARGIN: f64 = 1.01;
const STEADY_RETRY_MARGIN: f64 = 1.02;
/// If no config is faster than this, cold caches and a first launch add too little to matter, and
/// a checking run serves as a sample.
const MIN_COLD_SAMPLE_MS: f64 = 3.0;

/// The samples of a candidate that ran.
#[derive(Debug, Clone, Default)]
pub(crate) struct CandidateTiming {
    pub samples: Vec<f32>,
    pub check: Check,
    pub resources: Option<Resources>,
    /// What the solver's objective makes of the samples so far.
    pub score: Option<Score>,
}

impl CandidateTiming {
    fn least_ms(&self) -> f64 {
        self.samples.iter().copied().fold(f32::INFINITY, f32::min).into()
    }

    /// What the samples so far are ranked by, lowest first.
    pub(super) fn cost(&self) -> Option<f64> {
        Some(self.score.map_or(Estimate::of(&self.samples)?.time_ms, Score::cost))
    }

    /// The cost of the best sample. An objective is taken to be linear over so small a range.
    fn least_cost(&self) -> f64 {
        let scored = self.score.zip(Estimate::of(&self.samples));
        self.least_ms() * scored.map_or(1.0, |(score, it)| score.cost() / it.time_ms)
    }
}

/// Receives each candidate's result.
pub(crate) trait Journal {
    /// Stores a result durably, and returns it as a row.
    fn record(
        &mut self,
        candidate: &Candidate<'_>,
        outcome: Result<CandidateTiming, Failure>,
    ) -> Result<Measurement>;

    /// Prepares what is stored if the process aborts while a candidate runs.
    fn attempts(&mut self, _: &Candidate<'_>) -> Option<Attempts> {
        None
    }

    /// Notes that a candidate's next result is a re-timing, even if another call timed it first.
    fn expect_again(&mut self, candidate: &Candidate<'_>);
}

/// A candidate that was submitted to the bench, with the id that the bench knows it by.
#[derive(Debug, Clone)]
pub(super) struct Submitted<'a> {
    pub id: CandidateId,
    pub candidate: Candidate<'a>,
}

pub(crate) struct Evaluator<'a, 'j> {
    pub(super) bench: BenchRouter<'a>,
    pub(super) problem: &'a Problem,
    pub(super) witness_source: Option<WitnessSource<'a, 'j>>,
    pub(super) groups: Vec<Group<'a>>,
    /// The group whose witness the device's bench holds.
    pub(super) adopted_group: Option<usize>,
    pub(super) passed: HashMap<CandidateId, Passed>,
    /// A candidate was passed over through no fault of its own, so the work is not finished.
    pub(super) has_skipped: bool,
    /// A leader's bits vary, so a slower candidate may be the best for a deterministic request.
    has_varying_bits: bool,
    /// The shortest run of a config that passed its check, if all of them ran on a GPU.
    shortest_gpu_ms: Option<f64>,
    /// How many candidates were wrong, with the first one's name and fault.
    refused: Option<(usize, String)>,
    /// The time that has gone into running candidates and waiting for their compilers.
    pub(super) clock: Duration,
    pub(super) journal: &'j mut dyn Journal,
    ids: std::ops::RangeFrom<CandidateId>,
}

impl<'a, 'j> Evaluator<'a, 'j> {
    pub fn new(
        bench: BenchRouter<'a>,
        problem: &'a Problem,
        witness_source: Option<WitnessSource<'a, 'j>>,
        journal: &'j mut dyn Journal,
    ) -> Self {
        let (groups, passed, has_skipped, has_varying_bits, refused) = Default::default();
        Self {
            bench,
            problem,
            witness_source,
            groups,
            adopted_group: None,
            passed,
            has_skipped,
            has_varying_bits,
            refused,
            clock: Duration::ZERO,
            shortest_gpu_ms: None,
            journal,
            ids: 0..,
        }
    }

    pub(super) fn submit(&mut self, candidate: Candidate<'a>) -> Submitted<'a> {
        let submitted = self.load(candidate);
        self.summon_witnesses(&submitted);
        submitted
    }

    pub(super) fn load(&mut self, candidate: Candidate<'a>) -> Submitted<'a> {
        let id = self.ids.next().unwrap_or_default();
        self.bench.submit(id, candidate.clone());
        Submitted { id, candidate }
    }

    pub(super) fn wait(&mut self, ids: &[CandidateId], timeout: Duration) -> Option<CandidateId> {
        self.clocked(|bench| bench.wait(ids, timeout))
    }

    /// Waits for a compilation as long again as the bench has taken so far, and says if in vain.
    pub(super) fn is_straggler(&mut self, id: CandidateId) -> bool {
        self.wait(&[id], MIN_STRAGGLER.max(self.clock)).is_none()
    }

    pub(super) fn clocked<T>(&mut self, work: impl FnOnce(&mut BenchRouter<'a>) -> T) -> T {
        let start = Instant::now();
        let result = work(&mut self.bench);
        self.clock += start.elapsed();
        result
    }

    pub(super) fn is_compiled(&mut self, id: CandidateId) -> bool {
        self.bench.wait(&[id], Duration::ZERO).is_some()
    }

    pub(super) fn release(&mut self, id: CandidateId) {
        self.passed.remove(&id);
        self.bench.of(id).release(id);
    }

    fn is_long(&self) -> bool {
        self.shortest_gpu_ms.is_some_and(|ms| ms >= MIN_COLD_SAMPLE_MS)
    }

    /// Whether the problem's runs are so long that a single sample tells close configs apart.
    pub(super) fn is_steady(&self) -> bool {
        self.shortest_gpu_ms.is_some_and(|ms| ms > LONG_RUN_MS)
    }

    /// The factor by which a config may trail the best and still contend.
    pub(super) fn margin(&self) -> f64 {
        if self.is_steady() { STEADY_MARGIN } else { FINALIST_MARGIN }
    }

    /// Adds `count` samples. For a long kernel, the checking runs so far come first.
    fn top_up(
        &mut self,
        submitted: &Submitted<'_>,
        timing: &mut CandidateTiming,
        count: usize,
    ) -> Result<(), Fault> {
        let (is_long, wanted) = (self.is_long(), timing.samples.len() + count);
        if let Some(passed) = self.passed.get_mut(&submitted.id).filter(|_| is_long) {
            let is_usable = |&ms: &f32| f64::from(ms) >= MIN_COLD_SAMPLE_MS;
            timing.samples.extend(passed.times.drain(..).filter(is_usable));
        }
        self.sample(submitted, timing, wanted.saturating_sub(timing.samples.len()))?;
        let ms = if submitted.candidate.solver.needs_gpu() { timing.least_ms() } else { 0.0 };
        self.shortest_gpu_ms = Some(self.shortest_gpu_ms.map_or(ms, |it| it.min(ms)));
        Ok(())
    }

    /// Checks, times and stores a candidate. One that costs more than `cutoff` is dropped after
    /// one or two samples. One that is not `required` is passed over if the machine makes it fail.
    pub(super) fn measure(
        &mut self,
        submitted: &Submitted<'a>,
        cutoff: f64,
        required: bool,
    ) -> Result<Option<Measurement>> {
        let timing = self.check(submitted).and_then(|check| {
            let mut timing = CandidateTiming { check, ..CandidateTiming::default() };
            self.top_up(submitted, &mut timing, 1)?;
            let (first_ms, first) = (timing.least_ms(), timing.least_cost());
            let retry_margin = match first_ms > LONG_RUN_MS {
                true if self.is_steady() => STEADY_RETRY_MARGIN,
                true => 1.0,
                false => RETRY_MARGIN,
            };
            if first > cutoff && first <= retry_margin * cutoff {
                self.top_up(submitted, &mut timing, 1)?;
            }
            if timing.least_cost() <= cutoff {
                if self.is_long() {
                    self.check_contender(submitted)?;
                }
                self.top_up(submitted, &mut timing, if first_ms > LONG_RUN_MS { 2 } else { 4 })?;
            }
            if timing.least_cost() <= cutoff || self.has_varying_bits {
                timing.check = self.check_contender(submitted)?;
                self.has_varying_bits |= timing.check.same_bits == Some(false);
            }
            Ok(timing)
        });
        match self.unless_fatal(submitted, timing)? {
            Err(failure) if !required && failure.is_environmental() => {
                if !std::mem::replace(&mut self.has_skipped, true) {
                    log::warn!("{}", self.excuse(submitted, &failure));
                }
                Ok(None)
            }
            timing => self.record(submitted, timing).map(Some),
        }
    }

    fn excuse(&self, submitted: &Submitted<'_>, failure: &Failure) -> String {
        let (problem, candidate) = (self.problem, &submitted.candidate);
        format!(
            "{problem}: {candidate} cannot be tried here, and nothing is stored for it: {}",
            failure.message
        )
    }

    /// Runs a candidate or a witness in such a way that an abort of the process is held against it.
    pub(super) fn attempt<T>(
        &mut self,
        Submitted { id, candidate }: &Submitted<'_>,
        run: impl FnOnce(&mut dyn Bench<'a>) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let (attempts, run) =
            (self.journal.attempts(candidate), |it: &mut BenchRouter<'a>| run(it.of(*id)));
        match attempts {
            Some(attempts) => attempts.run(&candidate.config, || self.clocked(run)),
            None => self.clocked(run),
        }
    }

    pub(super) fn sample(
        &mut self,
        submitted: &Submitted<'_>,
        timing: &mut CandidateTiming,
        count: usize,
    ) -> Result<(), Fault> {
        if count > 0 {
            timing
                .samples
                .extend(self.attempt(submitted, |bench| bench.sample(submitted.id, count))?);
        }
        self.score(submitted, timing)
    }

    /// Applies the solver's objective to the samples so far.
    pub(super) fn score(
        &self,
        submitted: &Submitted<'_>,
        timing: &mut CandidateTiming,
    ) -> Result<(), Fault> {
        if let Some((source, it)) = self.witness_source.as_ref().zip(Estimate::of(&timing.samples))
        {
            timing.score = submitted.candidate.score(self.problem, source.device, it.time_ms)?;
        }
        Ok(())
    }

    /// Separates the candidate's own failure from a fault that ends all measuring.
    pub(super) fn unless_fatal<T>(
        &mut self,
        submitted: &Submitted<'_>,
        result: Result<T, Fault>,
    ) -> Result<Result<T, Failure>> {
        match result {
            Ok(value) => Ok(Ok(value)),
            // A host's measurer may report the error of the device lock as its config's failure.
            Err(Fault::Candidate(failure)) if stop::has_given_up() => {
                Err(Error::Device(failure.message))
            }
            Err(Fault::Candidate(failure)) => Ok(Err(failure)),
            Err(Fault::Fatal { error, culprit }) => {
                if let Some(failure) = culprit {
                    self.record(submitted, Err(failure))?;
                }
                Err(error)
            }
        }
    }

    pub(super) fn record(
        &mut self,
        submitted: &Submitted<'_>,
        timing: Result<CandidateTiming, Failure>,
    ) -> Result<Measurement> {
        let outcome = timing.and_then(|timing| match Estimate::of(&timing.samples) {
            Some(_) => {
                let resources = self.bench.of(submitted.id).resources(submitted.id);
                Ok(CandidateTiming { resources, ..timing })
            }
            None => {
                let message = format!("no usable time among {:?}", timing.samples);
                Err(Failure::new(FailureKind::Launch, message))
            }
        });
        match &outcome {
            Err(failure) if failure.is_environmental() => {
                return Err(invalid!("{}", self.excuse(submitted, failure)));
            }
            Err(Failure { kind: FailureKind::Wrong, message, .. }) => {
                let first = || (0, format!("{}: {message}", submitted.candidate));
                self.refused.get_or_insert_with(first).0 += 1;
            }
            _ => {}
        }
        self.journal.record(&submitted.candidate, outcome)
    }
}

impl Drop for Evaluator<'_, '_> {
    fn drop(&mut self) {
        if let Some((count, first)) = &self.refused {
            let configs = if *count == 1 { "config was" } else { "configs were" };
            log::warn!(
                "{}: {count} {configs} refused for a wrong output, such as {first}",
                self.problem
            );
        }
    }
}
