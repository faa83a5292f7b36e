//! One bench for a set of solvers that may mix closures with device code.

use std::collections::HashSet;
use std::time::Duration;

use super::host::HostBench;
use super::{Bench, FirstRun, Runner, Ticket};
use crate::record::Resources;
use crate::solver::{Body, Candidate};
use crate::{Fault, Problem, Result, Solver, Solvers, Tolerance};

/// Sends each candidate to the bench that can run it.
pub(crate) struct BenchRouter<'a> {
    host: HostBench<'a>,
    device: Option<Box<dyn Bench<'a> + 'a>>,
    on_device: HashSet<Ticket>,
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

    fn bench_of(&mut self, ticket: Ticket) -> &mut dyn Bench<'a> {
        match &mut self.device {
            Some(device) if self.on_device.contains(&ticket) => device.as_mut(),
            _ => &mut self.host,
        }
    }
}

impl<'a> Bench<'a> for BenchRouter<'a> {
    fn lanes(&self) -> usize {
        self.device.as_ref().map_or(1, |device| device.lanes()).max(self.host.lanes())
    }

    fn submit(&mut self, ticket: Ticket, candidate: Candidate<'a>) {
        if Self::is_for_device(candidate.solver) {
            self.on_device.insert(ticket);
        }
        self.bench_of(ticket).submit(ticket, candidate);
    }

    fn wait(&mut self, tickets: &[Ticket], timeout: Duration) -> Option<Ticket> {
        let closure = tickets.iter().find(|ticket| !self.on_device.contains(ticket));
        closure.copied().or_else(|| self.device.as_mut()?.wait(tickets, timeout))
    }

    fn first_run(&mut self, ticket: Ticket) -> Result<FirstRun, Fault> {
        self.bench_of(ticket).first_run(ticket)
    }

    fn sample(&mut self, ticket: Ticket, count: usize) -> Result<Vec<f32>, Fault> {
        self.bench_of(ticket).sample(ticket, count)
    }

    fn resources(&mut self, ticket: Ticket) -> Option<Resources> {
        self.bench_of(ticket).resources(ticket)
    }

    fn release(&mut self, ticket: Ticket) {
        self.bench_of(ticket).release(ticket);
    }
}
