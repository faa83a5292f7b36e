//! The GPU bench, which compiles one problem's candidates and sends them to the device.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use super::compile::{Job, Urgency};
use super::measure::{
    DeviceTask, ReferenceSource, Reply, Rotating, Rounds, Runnable, Setup, TaskRequest,
    bytes_needed, checker_kernel, flush_program,
};
use super::program::Compiling;
use super::{GpuError, GpuResult, GpuRunner, reference};
use crate::error::{invalid, require};
use crate::record::Resources;
use crate::runner::{Bench, CandidateId, Observed, Runner};
use crate::solver::Candidate;
use crate::{Error, Fault, Harness, Problem, Reference, Result, Role};

/// A GEMM with this many operations is limited by arithmetic, and takes a GPU to its power limit.
const MIN_LONG_FLOPS: f64 = 1e11;

static BENCHES_MADE: AtomicU64 = AtomicU64::new(0);

struct BenchEntry {
    program: GpuResult<Compiling>,
    workspace: u64,
    /// The best estimate so far of one run's time.
    expected_ms: f32,
    /// The shortest time of the last task.
    last_ms: Option<f32>,
}

impl BenchEntry {
    fn runnable(&self) -> GpuResult<Runnable> {
        let compiled = self.program.as_ref().map_err(GpuError::clone)?.compiled()?;
        Ok(Runnable { compiled, workspace: self.workspace })
    }
}

pub(super) struct GpuBench<'a> {
    runner: &'a GpuRunner,
    problem: &'a Problem,
    id: u64,
    harness: Harness,
    checker: Arc<Job>,
    reference: Option<Compiling>,
    flush: Option<Compiling>,
    /// This is built on the first run, so that the candidates compile alongside the checker and the
    /// reference.
    setup: Option<Setup>,
    entries: HashMap<CandidateId, BenchEntry>,
}

impl<'a> GpuBench<'a> {
    pub fn new(runner: &'a GpuRunner, problem: &'a Problem, mut harness: Harness) -> Result<Self> {
        let reference = match &harness.reference {
            Reference::None | Reference::Witnesses | Reference::Values(_) => None,
            Reference::BuiltIn => reference::program(problem, runner.device()).ok(),
            Reference::Gpu(program) => Some(program.clone()),
            Reference::Cpu(_) => {
                return Err(invalid!("`{problem}` has a CPU reference, and a GPU needs kernels"));
            }
        };
        // If the reference has no kernel for a type or a feature, answers say that they are
        // unchecked.
        if matches!(harness.reference, Reference::BuiltIn) && reference.is_none() {
            harness.reference = Reference::None;
        }
        let is_checked = !matches!(harness.reference, Reference::None);
        require!(
            !is_checked || harness.buffers.iter().any(|buffer| buffer.role != Role::Input),
            "the harness of `{problem}` has a reference, but no output to compare"
        );
        let needed = bytes_needed(&harness.buffers, is_checked);
        if needed > runner.device().memory {
            return Err(Error::TooBig { needed, available: runner.device().memory });
        }
        runner.warm_up();
        let checker = runner.pool.request(&checker_kernel(), Urgency::Needed);
        let reference = reference.map(|program| runner.compile(&program, Urgency::Needed));
        let reference = reference.transpose().map_err(|error| error.blaming("the reference"))?;
        let flush = runner.timing.icache_flush.then(|| flush_program(runner.device()));
        let flush = flush.map(|program| Compiling::new(&program, &runner.pool, Urgency::Needed));
        let (id, (setup, entries)) =
            (BENCHES_MADE.fetch_add(1, Ordering::Relaxed), Default::default());
        Ok(Self { runner, problem, id, harness, checker, reference, flush, setup, entries })
    }

    fn make_setup(&self) -> GpuResult<Setup> {
        let checker = self.checker.code().map_err(|error| error.blaming("finddb's checker"))?;
        let reference = self.reference.as_ref().map(Compiling::compiled).transpose();
        let harness = &self.harness;
        // A convolution or a GEMM takes the same time whatever it finds in its output.
        let restore_every_run = !matches!(self.harness.reference, Reference::BuiltIn)
            && harness.buffers.iter().any(|buffer| buffer.role == Role::InOut);
        let reference = reference.map_err(|error| error.blaming("the reference"))?;
        let reference = match &self.harness.reference {
            Reference::Values(values) => Some(ReferenceSource::Values(values.clone())),
            Reference::Witnesses => Some(ReferenceSource::Witness(None)),
            _ => reference.map(|compiled| {
                ReferenceSource::Kernels(Runnable {
                    compiled,
                    workspace: harness.reference_workspace,
                })
            }),
        };
        let flush = self.flush.as_ref().map(Compiling::compiled).transpose();
        let flush = flush.map_err(|error| error.blaming("the instruction-cache flush"))?;
        let is_spaced = !harness.is_timed_plainly && self.runner.in_model.covers(self.problem);
        let (buffers, cache_bytes) = (&harness.buffers, self.runner.session.info.cache_bytes);
        let rotating = match is_spaced {
            true => Rotating::weights(self.problem, buffers, cache_bytes),
            false => Rotating {
                buffers: (0..buffers.len()).collect(),
                bytes: self.runner.timing.rotating,
            },
        };
        Ok(Setup {
            buffers: harness.buffers.clone(),
            tolerance: (!harness.tolerance_by_scale).then_some(harness.tolerance),
            reference,
            has_hook: harness.has_hook,
            checker,
            restore_every_run,
            flush,
            rotating,
            is_spaced,
            as_graph: self.runner.has_worker(),
        })
    }

    /// Runs the task that `task` builds from a candidate and its expected time. `runs` estimates
    /// how many runs that takes, for the timeout.
    fn run(
        &mut self,
        id: CandidateId,
        runs: usize,
        task: impl FnOnce(Runnable, f32) -> DeviceTask,
    ) -> Result<Reply, Fault> {
        // The setup comes first: if its kernels do not compile, the candidate is not to blame.
        let setup = self.setup.take().map_or_else(|| self.make_setup(), Ok)?;
        let setup = self.setup.insert(setup);
        let entry = self.entries.get_mut(&id).ok_or_else(|| unsubmitted(id))?;
        let task = task(entry.runnable()?, entry.expected_ms);

        let timeout = timeout(self.runner, entry.expected_ms * runs as f32);
        // A checked run is cold, so its time is only a first estimate.
        let is_better = entry.expected_ms == 0.0 || matches!(task, DeviceTask::Sample { .. });
        let reply =
            self.runner.session.run(setup, TaskRequest { bench: self.id, task, timeout })?;
        let least_ms = reply.times.iter().copied().reduce(f32::min);
        entry.last_ms = least_ms;
        entry.expected_ms = least_ms.filter(|_| is_better).unwrap_or(entry.expected_ms);
        Ok(reply)
    }
}

fn unsubmitted(id: CandidateId) -> Error {
    invalid!("candidate {id} was never submitted")
}

/// How long to wait for a task that should take `expected_ms`.
fn timeout(runner: &GpuRunner, expected_ms: f32) -> Duration {
    let expected = Duration::try_from_secs_f32(expected_ms / 1000.0);
    runner.timeout.saturating_add(4 * expected.unwrap_or_default())
}

impl<'a> Bench<'a> for GpuBench<'a> {
    fn lanes(&self) -> usize {
        // The extra candidate keeps every compiler busy while one is measured.
        self.runner.pool.width + 1
    }

    fn submit(&mut self, id: CandidateId, candidate: Candidate<'a>) {
        let program = self.runner.compile_candidate(self.problem, &candidate, Urgency::Needed);
        let entry =
            BenchEntry { program, workspace: candidate.workspace, expected_ms: 0.0, last_ms: None };
        self.entries.insert(id, entry);
    }

    fn wait(&mut self, ids: &[CandidateId], timeout: Duration) -> Option<CandidateId> {
        ids.first()?;
        let is_done = |id: &CandidateId| match self.entries.get(id) {
            Some(BenchEntry { program: Ok(program), .. }) => program.is_done(),
            _ => true,
        };
        self.runner.pool.wait_for(timeout, || {
            let mut helpers = self.reference.iter().chain(&self.flush);
            let can_run = self.checker.is_done() && helpers.all(Compiling::is_done);
            ids.iter().copied().find(is_done).filter(|_| can_run)
        })
    }

    fn observe(&mut self, id: CandidateId) -> Result<Vec<Observed>, Fault> {
        let mut outputs = self.run(id, 1, |runnable, _| DeviceTask::Check(runnable))?.outputs;
        let program = self.entries.get(&id).and_then(|it| it.program.as_ref().ok());
        let written = self.harness.buffers.iter().enumerate().filter(|it| it.1.role != Role::Input);
        for (output, (number, _)) in outputs.iter_mut().zip(written) {
            output.is_read_back = program.is_some_and(|it| it.passes_on(number));
            if let Some(comparison) = &mut output.comparison {
                // A GEMM's inputs are random, so zeros are its true result for any input.
                comparison.is_informative |= matches!(self.harness.reference, Reference::BuiltIn);
            }
        }
        Ok(outputs)
    }

    fn observed_ms(&self, id: CandidateId) -> Option<f32> {
        // A vendor's library loads its kernels in the first call.
        let entry = self.entries.get(&id)?;
        entry.last_ms.filter(|_| entry.program.as_ref().is_ok_and(|it| it.vendor.is_none()))
    }

    fn lacks_reference(&self) -> bool {
        matches!(self.harness.reference, Reference::Witnesses)
    }

    fn adopt(&mut self, id: CandidateId) -> Result<bool, Fault> {
        let mut adopted = None;
        self.run(id, 1, |runnable, _| DeviceTask::Adopt(adopted.insert(runnable).clone()))?;
        // A worker that replaces a lost one runs the witness again.
        if let Some(setup) = &mut self.setup {
            setup.reference = Some(ReferenceSource::Witness(adopted));
        }
        Ok(true)
    }

    fn randomise(&mut self, and_outputs: bool) -> Result<bool> {
        let has_changed = self.harness.randomise(and_outputs);
        if has_changed && self.setup.take().is_some() {
            self.runner.session.tear_down(self.id);
        }
        Ok(has_changed)
    }

    fn sample(&mut self, id: CandidateId, count: usize) -> Result<Vec<f32>, Fault> {
        let task = |runnable, expected_ms| DeviceTask::Sample { runnable, count, expected_ms };
        Ok(self.run(id, count, task)?.times)
    }

    fn sample_under_load(&mut self, ids: &[CandidateId]) -> Result<Vec<f32>, Fault> {
        let is_long = self.problem.flops().is_some_and(|it| it >= MIN_LONG_FLOPS);
        let is_wanted = |setup: &&Setup| {
            is_long
                && !self.problem.gemms().is_empty()
                && setup.is_spaced
                && !setup.restore_every_run
        };
        let Some(setup) = self.setup.as_ref().filter(is_wanted) else { return Ok(Vec::new()) };
        let (mut runnables, mut ms) = (Vec::new(), 0.0);
        for &id in ids {
            let entry = self.entries.get(&id).ok_or_else(|| unsubmitted(id))?;
            runnables.push(entry.runnable()?);
            ms += entry.expected_ms;
        }
        let rounds = Rounds::new(ms);
        let timeout = timeout(self.runner, ms * rounds.total_runs() as f32);
        let task = DeviceTask::SampleUnderLoad(runnables, rounds);
        Ok(self.runner.session.run(setup, TaskRequest { bench: self.id, task, timeout })?.times)
    }

    fn resources(&mut self, id: CandidateId) -> Option<Resources> {
        self.entries.get(&id)?.program.as_ref().ok()?.resources()
    }

    fn release(&mut self, id: CandidateId) {
        self.entries.remove(&id);
    }
}

impl Drop for GpuBench<'_> {
    fn drop(&mut self) {
        if self.setup.is_some() {
            self.runner.session.tear_down(self.id);
        }
    }
}
