//! One problem's buffers and reference output on the device, and the checking of candidates against
//! them.

use std::ffi::c_void;

use super::checker::Checker;
use super::cold::{Rotation, flushed_samples};
use super::inspect::Expected;
use super::region::Region;
use super::timer::{Pace, Rounds, Timer};
use super::{ReferenceSource, Reply, Runnable, Scope, Setup};
use crate::runner::gpu::driver::{Called, Memory, status};
use crate::runner::gpu::program::{Bound, Launchable, Part};
use crate::runner::gpu::{GpuError, GpuResult};
use crate::{Buffer, Compare, DataType, FailureKind, Role};

/// The workspace is treated as this type, whose NaN patterns are NaNs in fp32 and fp16 too.
pub(super) const WORKSPACE_TYPE: DataType = DataType::Bf16;

/// The device memory that a problem takes, before any workspace.
pub(crate) fn bytes_needed(buffers: &[Buffer], has_reference: bool) -> u64 {
    let kept = buffers.iter().filter(|buffer| has_reference && buffer.role != Role::Input);
    let sizes = buffers.iter().map(Region::bytes_for).chain(kept.map(Buffer::bytes));
    sizes.fold(0, u64::saturating_add)
}

pub(super) struct GpuFixture {
    pub buffers: Vec<Region>,
    /// The workspace is reused from one candidate to the next.
    pub workspace: Option<Region>,
    /// What each output should hold. This is empty if outputs are not compared.
    pub wanted: Vec<Expected>,
    pub checker: Checker,
    pub setup: Setup,
    flush: Option<Launchable>,
    rotation: Option<Rotation>,
    /// A candidate has failed or given a wrong output, and so may have written anywhere.
    is_dirty: bool,
}

impl GpuFixture {
    pub fn new(cx: &Scope<'_>, setup: &Setup) -> GpuResult<Self> {
        let checker = Checker::new(cx, &setup.checker, 3 * setup.buffers.len() + 2)?;
        let (buffers, wanted) = match allocate(cx, setup) {
            Err(error) if error.status == status::OUT_OF_MEMORY => {
                let needed = bytes_needed(&setup.buffers, setup.reference.is_some());
                return Err(GpuError::TooBig { needed, available: cx.entered.free_memory()? });
            }
            allocated => allocated?,
        };
        let flush = setup.flush.as_ref().map(|compiled| cx.loader.load(cx.entered, compiled));
        let mut fixture = Self {
            buffers,
            workspace: None,
            wanted,
            checker,
            setup: setup.clone(),
            flush: flush.transpose()?,
            rotation: None,
            is_dirty: false,
        };
        fixture.fill_all(cx)?;
        fixture.rotation = Rotation::new(cx, &fixture.buffers, &setup.rotating)?;
        fixture.compute_expected(cx)?;
        cx.finish()?;
        Ok(fixture)
    }

    /// Runs a candidate once on fresh buffers, and returns its time and what it wrote.
    pub fn check(
        &mut self,
        cx: &Scope<'_>,
        timer: &mut Timer,
        runnable: &Runnable,
    ) -> GpuResult<Reply> {
        let program = self.prepare(cx, runnable)?;
        self.fill_workspace(cx)?;
        self.is_dirty = true;
        let refresh = || self.fill_data(cx, |role| role != Role::Input);
        let times =
            timer.singly(cx, 1, &refresh, &self.launcher(cx, &program, None, Part::Work))?;
        self.launcher(cx, &program, None, Part::Check)()?;
        let outputs = self.inspect(cx)?;
        self.is_dirty = outputs.iter().any(|it| it.objection(None).is_some());
        Ok(Reply { times, outputs })
    }

    /// Runs a witness on fresh buffers, and takes its outputs to be right.
    pub fn adopt(&mut self, cx: &Scope<'_>, runnable: &Runnable) -> GpuResult {
        self.prepare(cx, runnable)?;
        self.fill_data(cx, |role| role != Role::Input)?;
        self.is_dirty = true;
        self.keep_outputs_of(cx, runnable)?;
        self.setup.reference = Some(ReferenceSource::Witness(Some(runnable.clone())));
        self.is_dirty = false;
        Ok(())
    }

    pub fn sample(
        &mut self,
        cx: &Scope<'_>,
        timer: &mut Timer,
        runnable: &Runnable,
        count: usize,
        expected_ms: f32,
    ) -> GpuResult<Vec<f32>> {
        let program = self.prepare(cx, runnable)?;
        let run = self.launcher(cx, &program, self.rotation.as_ref(), Part::Work);
        let restore = || self.restore(cx);
        if let Some(flush) = &self.flush {
            restore()?;
            let prepare = || if self.setup.restore_every_run { restore() } else { Ok(()) };
            return flushed_samples(cx, timer, flush, (count, expected_ms), &prepare, &run);
        }
        if self.setup.restore_every_run {
            return timer.singly(cx, count, &restore, &run);
        }
        restore()?;
        let (weights, warm_up) =
            (self.rotation.as_ref(), &self.launcher(cx, &program, None, Part::Work));
        let pace = match self.setup.is_spaced {
            true => Pace::Spaced { as_graph: self.setup.as_graph, weights, warm_up },
            false => Pace::BackToBack,
        };
        timer.repeatedly(cx, &self.checker, (count, expected_ms), pace, &run)
    }

    pub fn sample_under_load(
        &mut self,
        cx: &Scope<'_>,
        timer: &mut Timer,
        runnables: &[Runnable],
        rounds: Rounds,
    ) -> GpuResult<Vec<f32>> {
        // All are loaded before any is bound, since a larger workspace lies elsewhere.
        let programs = runnables.iter().map(|it| self.prepare(cx, it));
        let programs = programs.collect::<GpuResult<Vec<_>>>()?;
        let launcher = |program| self.launcher(cx, program, self.rotation.as_ref(), Part::Work);
        self.restore(cx)?;
        timer.under_load(cx, rounds, &Vec::from_iter(programs.iter().map(launcher)))
    }

    /// Refills the buffers that a run both reads and writes.
    fn restore(&self, cx: &Scope<'_>) -> GpuResult {
        let chosen = |role| role == Role::InOut;
        self.fill_data(cx, chosen)?;
        self.rotation.iter().try_for_each(|it| it.copy_in(cx, &self.buffers, chosen))
    }

    fn prepare(&mut self, cx: &Scope<'_>, runnable: &Runnable) -> GpuResult<Launchable> {
        if self.is_dirty {
            self.repair(cx).map_err(|error| error.blaming("restoring the buffers"))?;
        }
        self.load(cx, runnable)
    }

    fn load(&mut self, cx: &Scope<'_>, runnable: &Runnable) -> GpuResult<Launchable> {
        let program = cx.loader.load(cx.entered, &runnable.compiled)?;
        program.check_reach(self.buffers.len(), runnable.workspace)?;
        self.size_workspace(cx, runnable.workspace)?;
        // Constant memory is filled once here, so that the copy is not timed.
        program.check_constants(&self.setup.buffers)?;
        self.launcher(cx, &program, None, Part::Constants)()?;
        Ok(program)
    }

    fn repair(&mut self, cx: &Scope<'_>) -> GpuResult {
        self.fill_all(cx)?;
        self.rotation.iter().try_for_each(|it| it.fill(cx, &self.buffers))?;
        let now = self.reduce_expected(cx)?;
        let mut copies = self.wanted.iter().zip(now);
        if copies.any(|(it, now)| it.reduced.is_some_and(|it| it.checksum() != now.checksum())) {
            self.compute_expected(cx)?;
        }
        self.is_dirty = false;
        Ok(())
    }

    fn size_workspace(&mut self, cx: &Scope<'_>, bytes: u64) -> GpuResult {
        let elements = bytes.div_ceil(WORKSPACE_TYPE.size());
        match &mut self.workspace {
            Some(region) if elements <= region.capacity => region.buffer.elements = elements,
            workspace => {
                // The old workspace is freed first, since the two may not fit together.
                *workspace = None;
                let buffer = Buffer::new(Role::Output, WORKSPACE_TYPE, elements);
                *workspace = Some(match Region::new(cx, buffer, self.buffers.len()) {
                    Err(error) if error.status == status::OUT_OF_MEMORY => {
                        let free = cx.entered.free_memory()?;
                        let message =
                            format!("it needs {bytes} bytes of workspace, {free} are free");
                        return Err(GpuError::failed(FailureKind::Memory, message));
                    }
                    region => region?,
                });
            }
        }
        Ok(())
    }

    fn launcher(
        &self,
        cx: &Scope<'_>,
        program: &Launchable,
        rotation: Option<&Rotation>,
        part: Part,
    ) -> impl Fn() -> GpuResult {
        let start = |region: &Region| region.data().start;
        let buffers: Vec<*mut c_void> = self.buffers.iter().map(start).collect();
        let workspace = self.workspace.as_ref().map_or(std::ptr::null_mut(), start);
        move || {
            let buffers = &mut buffers.clone();
            rotation.inspect(|it| it.take(buffers));
            // SAFETY: the program's arguments were checked, and it gets only our memory. Guard
            // bands and the worker process contain a kernel that strays beyond it.
            unsafe {
                program.launch(part, Bound { buffers, workspace, stream: cx.stream.handle() })
            }
        }
    }

    fn fill_workspace(&self, cx: &Scope<'_>) -> GpuResult {
        let Some(workspace) = &self.workspace else { return Ok(()) };
        workspace.fill_guards(cx, &self.checker)?;
        workspace.fill_data(cx, &self.checker)
    }

    fn fill_all(&self, cx: &Scope<'_>) -> GpuResult {
        self.buffers.iter().try_for_each(|region| region.upload(cx))?;
        self.buffers.iter().try_for_each(|region| region.fill_guards(cx, &self.checker))?;
        self.fill_data(cx, |_| true)
    }

    fn fill_data(&self, cx: &Scope<'_>, chosen: impl Fn(Role) -> bool) -> GpuResult {
        let mut regions = self.buffers.iter().filter(|region| chosen(region.buffer.role));
        regions.try_for_each(|region| region.fill_data(cx, &self.checker))
    }

    /// Computes or uploads the reference output. The buffers must be freshly filled.
    fn compute_expected(&mut self, cx: &Scope<'_>) -> GpuResult {
        match self.setup.reference.clone() {
            Some(ReferenceSource::Kernels(runnable)) => {
                self.keep_outputs_of(cx, &runnable)?;
                self.require_written()
            }
            Some(ReferenceSource::Witness(Some(runnable))) => self.keep_outputs_of(cx, &runnable),
            Some(ReferenceSource::Values(values)) => {
                for (wanted, bytes) in self.wanted.iter().zip(values) {
                    cx.stream.upload(&wanted.memory, &bytes)?;
                }
                self.summarise_expected(cx)
            }
            Some(ReferenceSource::Witness(None)) | None => Ok(()),
        }
    }

    fn keep_outputs_of(&mut self, cx: &Scope<'_>, runnable: &Runnable) -> GpuResult {
        let program = &self.load(cx, runnable)?;
        self.fill_workspace(cx)?;
        self.launcher(cx, program, None, Part::Work)()?;
        self.launcher(cx, program, None, Part::Check)()?;
        self.verify(cx, false)?;
        for (wanted, (_, region)) in self.wanted.iter().zip(self.outputs()) {
            let data = region.data();
            // SAFETY: the two are allocations of ours, of at least this size.
            unsafe { cx.stream.copy(wanted.memory.at(0), data.start, data.bytes()) }?;
        }
        self.summarise_expected(cx)
    }

    fn summarise_expected(&mut self, cx: &Scope<'_>) -> GpuResult {
        let reduced = self.reduce_expected(cx)?;
        self.wanted.iter_mut().zip(reduced).for_each(|(wanted, it)| wanted.reduced = Some(it));
        Ok(())
    }

    /// If the reference left an output poisoned, only a candidate that did nothing would pass.
    fn require_written(&self) -> GpuResult {
        for ((number, Region { buffer, .. }), wanted) in self.outputs().zip(&self.wanted) {
            let is_result = buffer.role == Role::Output && buffer.compare != Compare::Nothing;
            let written = wanted.reduced.map_or(0, |it| it.summary().written);
            if is_result && buffer.elements > 0 && written == 0 {
                let message = format!("it never wrote {}", buffer.label(number));
                return Err(GpuError::failed(FailureKind::Wrong, message));
            }
        }
        Ok(())
    }
}

fn allocate(cx: &Scope<'_>, setup: &Setup) -> Called<(Vec<Region>, Vec<Expected>)> {
    let (mut buffers, mut wanted) = (Vec::new(), Vec::new());
    for (number, buffer) in setup.buffers.iter().enumerate() {
        buffers.push(Region::new(cx, buffer.clone(), number)?);
        if setup.reference.is_some() && buffer.role != Role::Input {
            // A download takes whole words.
            let memory = Memory::new(cx.entered, buffer.bytes().next_multiple_of(8))?;
            wanted.push(Expected { memory, reduced: None });
        }
    }
    Ok((buffers, wanted))
}
