//! A winner, ready to run on a host's own buffers.

use std::ffi::c_void;
use std::sync::Arc;
use std::{fmt, ptr};

use super::gpu::LoadedProgram;
use super::{Opened, Runner, cpu};
use crate::error::{Result, invalid, require};
use crate::solver::{Body, CpuFn};
use crate::{Buffer, Config, CpuBuffers, Problem, Role, Solver};

/// A compiled winner, from [`Request::plan`](crate::Request::plan). Keep it and run it often.
pub struct Plan<'a> {
    problem: Problem,
    config: Config,
    buffers: Vec<Buffer>,
    workspace: u64,
    body: PlanBody<'a>,
}

enum PlanBody<'a> {
    Cpu(Arc<CpuFn<'a>>),
    Gpu(LoadedProgram),
}

impl<'a> Plan<'a> {
    pub(crate) fn new(
        device: &Opened,
        problem: &Problem,
        solver: &Solver<'a>,
        config: &Config,
        buffers: Vec<Buffer>,
    ) -> Result<Self> {
        let body = match (&solver.body, device) {
            (Body::Cpu(run), Opened::Cpu(_)) => PlanBody::Cpu(run.clone()),
            (Body::Gpu(program), Opened::Gpu(runner)) => {
                let is_ours = runner.is_ours();
                require!(is_ours, "a GPU that was opened before a fork is of no use after it");
                PlanBody::Gpu(runner.load(&program(problem, config, runner.device())?)?)
            }
            _ => {
                let device = &device.device().name;
                return Err(invalid!("finddb cannot run {} on {device}", solver.name()));
            }
        };
        let workspace = solver.workspace_for(problem, config)?;
        Ok(Self { problem: problem.clone(), config: config.clone(), buffers, workspace, body })
    }

    /// The buffers that a run takes, in order.
    pub fn buffers(&self) -> &[Buffer] {
        &self.buffers
    }

    /// The bytes of workspace that a run takes.
    pub fn workspace(&self) -> u64 {
        self.workspace
    }

    /// Whether a launch has gone into a graph, which the plan must then outlive.
    pub fn was_captured(&self) -> bool {
        matches!(&self.body, PlanBody::Gpu(program) if program.was_captured())
    }

    /// Runs a CPU solver. Buffers that are missing or too short are an error.
    pub fn run(&self, buffers: CpuBuffers<'_>) -> Result<()> {
        let PlanBody::Cpu(run) = &self.body else {
            return Err(invalid!("this plan is for a GPU: use `launch`"));
        };
        cpu::run(&**run, &self.problem, &self.config, &self.buffers, self.workspace, buffers)
    }

    /// Puts a GPU solver's kernels on `stream`, a `hipStream_t` or `CUstream`, and returns without
    /// waiting for them. The stream may be capturing a graph. If another thread is measuring on
    /// the device, the call first waits for the candidate in hand.
    ///
    /// # Safety
    /// `buffers` must point to device memory as large as [`buffers`](Self::buffers) says, and
    /// `workspace` to [`workspace`](Self::workspace) bytes, all aligned to 16 bytes and valid until
    /// the kernels end. `stream` must be null or a live stream of the handle's device. The plan
    /// must outlive its launches, and any graph that has captured them.
    pub unsafe fn launch(
        &self,
        buffers: &[*mut c_void],
        workspace: *mut c_void,
        stream: *mut c_void,
    ) -> Result<()> {
        let PlanBody::Gpu(program) = &self.body else {
            return Err(invalid!("this plan is for the CPU: use `run`"));
        };
        let (wanted, given) = (self.buffers.len(), buffers.len());
        require!(given == wanted, "`{}` takes {wanted} buffers, not {given}", self.problem);
        require!(!buffers.iter().any(|it| it.is_null()), "a buffer is null");
        require!(self.workspace == 0 || !workspace.is_null(), "the workspace is null");
        let mut pointers = buffers.iter().chain([&workspace]);
        require!(pointers.all(|it| it.addr() % 16 == 0), "a buffer is not aligned to 16 bytes");
        // SAFETY: the caller has promised what `LoadedProgram::launch` asks for.
        unsafe { program.launch(buffers, workspace, stream) }
    }

    /// Checks the sizes of the buffers and that none that is written overlaps another, and then
    /// does what [`launch`](Self::launch) does on a GPU, or [`run`](Self::run) on the CPU.
    ///
    /// # Safety
    /// Each buffer must be memory of the handle's device that nothing else uses until the work ends.
    /// On a GPU, the stream and the plan must be as for `launch`.
    pub unsafe fn run_raw(
        &self,
        buffers: &[*mut [u8]],
        workspace: *mut [u8],
        stream: *mut c_void,
    ) -> Result<()> {
        let (spans, count) = (self.checked_spans(buffers, workspace)?, buffers.len());
        if matches!(self.body, PlanBody::Gpu(_)) {
            let pointers = Vec::from_iter(buffers.iter().map(|it| it.cast()));
            // SAFETY: the sizes were checked, and the caller vouches for the pointers and stream.
            return unsafe { self.launch(&pointers, workspace.cast(), stream) };
        }
        let mut lent = CpuBuffers::new();
        for (at, &(span, is_written)) in spans.iter().enumerate().filter(|it| !it.1.0.is_empty()) {
            // SAFETY: each buffer has its stated size, and none that is written overlaps another.
            unsafe {
                match is_written {
                    false => lent.inputs.push(&*span),
                    true if at == count => lent.workspace = &mut *span,
                    true => lent.outputs.push(&mut *span),
                }
            }
        }
        self.run(lent)
    }

    /// Returns the part of each buffer that the plan uses, and whether the plan writes to it. The
    /// workspace comes last.
    fn checked_spans(
        &self,
        buffers: &[*mut [u8]],
        workspace: *mut [u8],
    ) -> Result<Vec<(*mut [u8], bool)>> {
        let count = self.buffers.len();
        require!(buffers.len() == count, "the plan takes {count} buffers, not {}", buffers.len());
        let name =
            |at| if at == count { "the workspace".to_owned() } else { format!("buffer {at}") };
        let needs = self.buffers.iter().map(|it| (it.bytes(), it.role != Role::Input));
        let needs = needs.chain([(self.workspace, true)]);
        let mut spans: Vec<(*mut [u8], bool)> = Vec::with_capacity(count + 1);
        for (at, (given, (need, is_written))) in
            buffers.iter().chain([&workspace]).zip(needs).enumerate()
        {
            let has = if given.is_null() { 0 } else { given.len() };
            require!(has as u64 >= need, "{} has {has} bytes, and needs {need}", name(at));
            let span = ptr::slice_from_raw_parts_mut(given.cast(), need as usize);
            let clashes = |&(other, written): &_| (is_written || written) && overlap(span, other);
            if let Some(other) = spans.iter().position(clashes) {
                return Err(invalid!("{} overlaps {}", name(at), name(other)));
            }
            spans.push((span, is_written));
        }
        Ok(spans)
    }
}

fn overlap(a: *mut [u8], b: *mut [u8]) -> bool {
    let end = |it: *mut [u8]| it.addr().saturating_add(it.len());
    a.addr().max(b.addr()) < end(a).min(end(b))
}

impl fmt::Debug for Plan<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Plan({}, {})", self.problem, self.config)
    }
}
