//! One bench for a set of solvers that may mix closures with device code.

use std::collections::HashSet;
use std::time::Duration;

use super::host::HostBench;
use super::{Bench, CandidateId, FirstRun, Runner};
use crate::record::Resources;
use crate::solver::{Body, Candidate};
use crate::{Fault, Problem, Result, Solver, Solvers, Tolerance};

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
            harness.validate()?;
            for candidate in first.iter().filter(|first| Self::is_for_device(first.solver)) {
                runner.prefetch(problem, candidate);
            }
            device = Some(runner.bench(problem, harness)?);
        }
        // The request's filters are ignored here, so that every request checks against the same
        // reference.
        let reference_candidates = solvers.iter().filter_map(|solver| {
            let is_closure = matches!(solver.body, Body::Host(_));
            (is_closure && solver.is_applicable(problem, runner.device())).then_some(())?;
            let config = solver.space_for(problem, runner.device()).default_config().ok()?;
            Some(Candidate { solver, config, workspace: 0 })
        });
        let host = HostBench::new(problem, reference_candidates.collect(), tolerance);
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
        let closure = ids.iter().find(|id| !self.on_device.contains(id));
        closure.copied().or_else(|| self.device.as_mut()?.wait(ids, timeout))
    }

    fn first_run(&mut self, id: CandidateId) -> Result<FirstRun, Fault> {
        self.bench_of(id).first_run(id)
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
