//! One bench for a set of solvers that may mix closures with device code.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use super::host::HostBench;
use super::{Bench, CandidateId, Readiness, Runner};
use crate::solver::{Body, Candidate};
use crate::{Config, Problem, Result, Solver, Solvers, Tolerance};

/// Sends each candidate to the bench that can run it.
pub(crate) struct BenchRouter<'a> {
    host: HostBench<'a>,
    device: Option<super::BoxedBench<'a>>,
    on_device: HashSet<CandidateId>,
    runner: Option<(&'a dyn Runner, &'a Problem)>,
    /// The kernels of the candidates that were asked about, since hashing their source takes time.
    uncached: HashMap<(&'a str, Config), Option<Vec<u128>>>,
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
        is_timed_plainly: bool,
    ) -> Result<Self> {
        let mut device = None;
        if needs_device {
            let mut harness = solvers.harness(problem, runner.device())?;
            harness.tolerance = tolerance.unwrap_or(harness.tolerance);
            harness.tolerance_by_scale &= tolerance.is_none();
            harness.has_hook = solvers.compare_hook().is_some();
            harness.is_timed_plainly = is_timed_plainly;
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
        let (on_device, uncached) = Default::default();
        Ok(Self { host, device, on_device, runner: Some((runner, problem)), uncached })
    }

    pub fn is_for_device(solver: &Solver<'_>) -> bool {
        matches!(solver.body, Body::Cpu(_) | Body::Gpu(_))
    }

    /// The bench that a candidate was submitted to.
    pub fn of(&mut self, id: CandidateId) -> &mut dyn Bench<'a> {
        match &mut self.device {
            Some(device) if self.on_device.contains(&id) => device.as_mut(),
            _ => &mut self.host,
        }
    }

    pub fn lanes(&self) -> usize {
        self.device.as_ref().map_or(1, |device| device.lanes()).max(self.host.lanes())
    }

    pub fn readiness(&mut self, candidate: &Candidate<'a>) -> Readiness {
        let Some((runner, problem)) = self.runner.filter(|_| Self::is_for_device(candidate.solver))
        else {
            return Readiness::Unknown;
        };
        let kernels = self.uncached.entry((candidate.solver.name(), candidate.config.clone()));
        let kernels = kernels.or_insert_with(|| runner.uncached(problem, candidate));
        kernels.as_ref().map_or(Readiness::Unknown, |it| runner.readiness(it))
    }

    /// Has idle compilers start on a candidate that a later bench will want.
    pub fn prefetch(&self, candidate: &Candidate<'_>) {
        self.runner.iter().for_each(|(runner, problem)| runner.prefetch(problem, candidate));
    }

    pub fn submit(&mut self, id: CandidateId, candidate: Candidate<'a>) {
        if Self::is_for_device(candidate.solver) {
            self.on_device.insert(id);
        }
        self.of(id).submit(id, candidate);
    }

    pub fn wait(&mut self, ids: &[CandidateId], timeout: Duration) -> Option<CandidateId> {
        let on_host = Vec::from_iter(ids.iter().copied().filter(|id| !self.on_device.contains(id)));
        match on_host.is_empty() {
            true => self.device.as_mut()?.wait(ids, timeout),
            false => self.host.wait(&on_host, timeout),
        }
    }
}

#[cfg(test)]
impl<'a> BenchRouter<'a> {
    /// Sends the first `count` ids to `device`, whatever their solvers are.
    pub fn mocked(problem: &'a Problem, device: impl Bench<'a> + 'a, count: usize) -> Self {
        let host = HostBench::new(problem, None, false);
        let (on_device, uncached) = ((0..count).collect(), HashMap::new());
        Self { host, device: Some(Box::new(device)), on_device, runner: None, uncached }
    }
}
