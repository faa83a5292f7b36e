//! Times a host's closures, and compares what they return.

use std::collections::HashMap;
use std::time::Duration;

use super::{Bench, CandidateId, FirstRun, cpu};
use crate::os::catch_panic;
use crate::solver::{Body, Candidate, Content};
use crate::{Failure, FailureKind, Fault, Problem, Tolerance};

/// Shorter runs are repeated within a sample, since the clock's own cost would show.
const MIN_SAMPLE: Duration = Duration::from_micros(100);
const MAX_REPEATS: u32 = 10_000;

pub(super) struct HostBench<'a> {
    problem: &'a Problem,
    tolerance: Option<Tolerance>,
    /// The first of these candidates that returns a value provides the reference.
    reference_candidates: Vec<Candidate<'a>>,
    reference: Option<Content>,
    candidates: HashMap<CandidateId, Candidate<'a>>,
}

impl<'a> HostBench<'a> {
    pub fn new(
        problem: &'a Problem,
        reference_candidates: Vec<Candidate<'a>>,
        tolerance: Option<Tolerance>,
    ) -> Self {
        Self {
            problem,
            tolerance,
            reference_candidates,
            reference: None,
            candidates: HashMap::new(),
        }
    }

    /// Returns the milliseconds per run, and the last run's output.
    fn run(&self, candidate: &Candidate<'_>, repeats: u32) -> Result<(f64, Content), Failure> {
        let _alone = (!candidate.solver.has_own_process).then(cpu::exclusive);
        let outcome = catch_panic(|| match &candidate.solver.body {
            Body::Host(run) => {
                let (elapsed, output) = run(self.problem, &candidate.config, repeats);
                let elapsed = elapsed.max(Duration::from_nanos(1));
                Ok((elapsed.as_secs_f64() * 1e3 / f64::from(repeats), output.0?))
            }
            Body::Timed(measure) => {
                Ok((measure(self.problem, &candidate.config)?, Content::Nothing))
            }
            _ => Err(Failure::new(FailureKind::Launch, "not a closure")),
        });
        outcome.map_err(|message| Failure::new(FailureKind::Crash, message))?
    }

    /// Whether `output` could be compared with a reference. A difference is a failure.
    fn check(&mut self, output: &Content) -> Result<bool, Failure> {
        if *output == Content::Nothing {
            return Ok(false);
        }
        if self.reference.is_none() {
            let outputs = self.reference_candidates.iter().filter_map(|it| self.run(it, 1).ok());
            self.reference = outputs.map(|(_, it)| it).find(|it| *it != Content::Nothing);
        }
        let Some(reference) = &self.reference else {
            return Ok(false);
        };
        let difference = output.difference(reference, self.tolerance);
        difference.map_or(Ok(true), |message| Err(Failure::new(FailureKind::Wrong, message)))
    }
}

fn alone<T>(body: impl FnOnce() -> Result<T, Fault>) -> Result<T, Fault> {
    let _alone = cpu::exclusive();
    catch_panic(body).map_err(|message| Failure::new(FailureKind::Crash, message))?
}

impl<'a> Bench<'a> for HostBench<'a> {
    fn lanes(&self) -> usize {
        let lanes = self.candidates.values().filter_map(|it| match &it.solver.body {
            Body::Measured(measurer) => Some(measurer.lanes()),
            _ => None,
        });
        lanes.max().unwrap_or(1)
    }

    fn submit(&mut self, id: CandidateId, candidate: Candidate<'a>) {
        if let Body::Measured(measurer) = &candidate.solver.body {
            measurer.announce(self.problem, &candidate.config);
        }
        self.candidates.insert(id, candidate);
    }

    fn first_run(&mut self, id: CandidateId) -> Result<FirstRun, Fault> {
        let candidate = &self.candidates[&id];
        if let Body::Measured(measurer) = &candidate.solver.body {
            let checked = alone(|| measurer.inspect(self.problem, &candidate.config))?.checked;
            return Ok(FirstRun { checked });
        }
        let (_, output) = self.run(candidate, 1)?;
        Ok(FirstRun { checked: self.check(&output)? })
    }

    fn sample(&mut self, id: CandidateId, count: usize) -> Result<Vec<f32>, Fault> {
        let candidate = &self.candidates[&id];
        if let Body::Measured(measurer) = &candidate.solver.body {
            return alone(|| measurer.sample(self.problem, &candidate.config, count));
        }
        let is_timed_here = matches!(candidate.solver.body, Body::Host(_));
        let (mut samples, mut repeats) = (Vec::new(), 1);
        while samples.len() < count {
            let (ms, _) = self.run(candidate, repeats)?;
            let enough = (MIN_SAMPLE.as_secs_f64() * 1e3 / ms).min(MAX_REPEATS.into()) as u32;
            if is_timed_here && enough > 2 * repeats {
                repeats = enough;
            } else {
                samples.push(ms as f32);
            }
        }
        Ok(samples)
    }

    fn release(&mut self, id: CandidateId) {
        self.candidates.remove(&id);
    }
}
