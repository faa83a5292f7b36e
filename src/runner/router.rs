//! One bench for a set of solvers that may mix closures with device code.

use std::collections::HashSet;
use std::time::Duration;

use super::host::HostBench;
use super::{Bench, CandidateId, Observed, Runner};
use crate::record::Resources;
use crate::solver::{Body, Candidate};
use crate::{Check, Fault, Problem, Result, Solver, Solvers, Tolerance};

/// Sends each candidate to the bench that can run it.
pub(crate) struct BenchRouter<'a> {
    host: HostBench<'a>,
    device: Option<Box<dyn Bench<'a> + 'a>>,
    on_device: HashSet<CandidateId>,
}

impl<'a> BenchRouter<'a> {
    /// Sets up what the solvers of `first` need, while those candidates compile.
    pub fn new(
        runner: &'a dyn Runner,
        problem: &'a Problem,
        solvers: &'a Solvers<'a>,
        first: &[Candidate<'a>],
        needs_device: bool,
        tolerance: Option<Tolerance>,
    ) -> Result<Self> {
        let mut device = None;
        if needs_device {
            let mut harness = solvers.harness(problem, runner.device())?;
            harness.tolerance = tolerance.unwrap_or(harness.tolerance);
            harness.tolerance_by_scale &= tolerance.is_none();
            harness.has_hook = solvers.compare_hook().is_some();
            harness.validate()?;
            if harness.has_blank_inputs() {
                harness.randomise(false);
            }
            for candidate in first.iter().filter(|first| Self::is_for_device(first.solver)) {
                runner.prefetch(problem, candidate);
            }
            device = Some(runner.bench(problem, harness)?);
        }
        let host = HostBench::new(problem, tolerance, solvers.compare_hook().is_some());
        Ok(Self { host, device, on_device: HashSet::new() })
    }

    pub fn is_for_device(solver: &Solver<'_>) -> bool {
        matches!(solver.body, Body::Cpu(_) | Body::Gpu(_))
    }

    fn bench_of(&mut self, id: CandidateId) -> &mut dyn Bench<'a> {
        match &mut self.device {
            Some(device) if self.on_device.contains(&id) => device.as_mut(),
            _ => &mut self.host,
        }
    }
}

impl<'a> Bench<'a> for BenchRouter<'a> {
    fn lanes(&self) -> usize {
        self.device.as_ref().map_or(1, |device| device.lanes()).max(self.host.lanes())
    }

    fn submit(&mut self, id: CandidateId, candidate: Candidate<'a>) {
        if Self::is_for_device(candidate.solver) {
            self.on_device.insert(id);
        }
        self.bench_of(id).submit(id, candidate);
    }

    fn wait(&mut self, ids: &[CandidateId], timeout: Duration) -> Option<CandidateId> {
        let on_host = Vec::from_iter(ids.iter().copied().filter(|id| !self.on_device.contains(id)));
        match on_host.is_empty() {
            true => self.device.as_mut()?.wait(ids, timeout),
            false => self.host.wait(&on_host, timeout),
        }
    }

    fn first_run(&mut self, id: CandidateId) -> Result<Check, Fault> {
        self.bench_of(id).first_run(id)
    }

    fn observe(&mut self, id: CandidateId) -> Result<Vec<Observed>, Fault> {
        self.bench_of(id).observe(id)
    }

    fn recheck(&mut self, id: CandidateId, runs: usize) -> Result<Option<bool>, Fault> {
        self.bench_of(id).recheck(id, runs)
    }

    fn lacks_reference(&mut self, id: CandidateId) -> bool {
        self.bench_of(id).lacks_reference(id)
    }

    fn adopt(&mut self, id: CandidateId) -> Result<bool, Fault> {
        self.bench_of(id).adopt(id)
    }

    fn randomise(&mut self, id: CandidateId, and_outputs: bool) -> Result<bool> {
        self.bench_of(id).randomise(id, and_outputs)
    }

    fn sample(&mut self, id: CandidateId, count: usize) -> Result<Vec<f32>, Fault> {
        self.bench_of(id).sample(id, count)
    }

    fn resources(&mut self, id: CandidateId) -> Option<Resources> {
        self.bench_of(id).resources(id)
    }

    fn release(&mut self, id: CandidateId) {
        self.bench_of(id).release(id);
    }
}
