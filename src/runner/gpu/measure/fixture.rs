//! One problem's buffers and reference output on the device, and the checking of candidates against
//! them.

use std::ffi::c_void;

use super::checker::{Checker, Operation, Span};
use super::cold::{Rotation, flushed_samples};
use super::region::Region;
use super::timer::Timer;
use super::{ReferenceSource, Runnable, Scope, Setup};
use crate::runner::gpu::GpuError;
use crate::runner::gpu::driver::{Called, Memory, status};
use crate::runner::gpu::program::Launchable;
use crate::solver::epsilon;
use crate::{Buffer, DataType, FailureKind, Role, Tolerance};

/// The workspace is treated as this type, whose NaN patterns are NaNs in fp32 and fp16 too.
const WORKSPACE_TYPE: DataType = DataType::Bf16;

/// The device memory that a problem takes, before any workspace.
pub(crate) fn bytes_needed(buffers: &[Buffer], has_reference: bool) -> u64 {
    let kept = buffers.iter().filter(|buffer| has_reference && buffer.role != Role::Input);
    buffers
        .iter()
        .map(Region::bytes_for)
        .chain(kept.map(Buffer::bytes))
        .fold(0, u64::saturating_add)
}

/// What the reference left in a buffer.
struct Expected {
    buffer: usize,
    memory: Memory,
    tolerance: Tolerance,
}

pub(super) struct GpuFixture {
    buffers: Vec<Region>,
    /// The workspace is reused from one candidate to the next.
    workspace: Option<Region>,
    wanted: Vec<Expected>,
    /// The checksums of `wanted`, which reveal a stray write to the reference output.
    checksums: Vec<u64>,
    reference: Option<ReferenceSource>,
    checker: Checker,
    restore_every_run: bool,
    flush: Option<Launchable>,
    rotation: Option<Rotation>,
    /// A candidate has failed its check, and so may have written anywhere.
    is_dirty: bool,
}

/// The kind of illegal write that a failed check has found.
#[derive(Clone, Copy)]
enum Violation {
    Before,
    After,
    Input,
    Output(Span),
}

impl GpuFixture {
    pub fn new(cx: &Scope<'_>, setup: &Setup) -> Result<Self, GpuError> {
        let checker =
            Checker::new(cx, &setup.checker, Tolerance::SAMPLE.max(3 * setup.buffers.len() + 2))?;
        let reference = setup.reference.clone();
        let (buffers, wanted) = match allocate(cx, setup) {
            Err(error) if error.status == status::OUT_OF_MEMORY => {
                let needed = bytes_needed(&setup.buffers, reference.is_some());
                return Err(GpuError::TooBig { needed, available: cx.entered.free_memory()? });
            }
            allocated => allocated?,
        };
        let flush = setup.flush.as_ref().map(|compiled| cx.loader.load(cx.entered, compiled));
        let mut fixture = Self {
            buffers,
            workspace: None,
            wanted,
            checksums: Vec::new(),
            reference,
            checker,
            restore_every_run: setup.restore_every_run,
            flush: flush.transpose()?,
            rotation: None,
            is_dirty: false,
        };
        fixture.fill_all(cx)?;
        fixture.rotation = Rotation::new(cx, &fixture.buffers, setup.rotating)?;
        fixture.compute_expected(cx)?;
        if setup.tolerance.is_none() {
            fixture.scale_tolerances(cx)?;
        }
        cx.finish()?;
        Ok(fixture)
    }

    /// Runs a candidate once on fresh buffers, checks what it wrote, and returns its time.
    pub fn check(
        &mut self,
        cx: &Scope<'_>,
        timer: &mut Timer,
        runnable: &Runnable,
    ) -> Result<Vec<f32>, GpuError> {
        let program = self.prepare(cx, runnable)?;
        self.fill_workspace(cx)?;
        self.is_dirty = true;
        let refresh = || self.fill_data(cx, |role| role != Role::Input);
        let time = timer.singly(cx, 1, &refresh, &self.launcher(cx, &program, None))?;
        self.verify(cx, &self.wanted)?;
        self.is_dirty = false;
        Ok(time)
    }

    pub fn sample(
        &mut self,
        cx: &Scope<'_>,
        timer: &mut Timer,
        runnable: &Runnable,
        count: usize,
        expected_ms: f32,
    ) -> Result<Vec<f32>, GpuError> {
        let program = self.prepare(cx, runnable)?;
        let run = self.launcher(cx, &program, self.rotation.as_ref());
        let restore = || {
            let chosen = |role| role == Role::InOut;
            self.fill_data(cx, chosen)?;
            self.rotation.iter().try_for_each(|it| it.copy_in(cx, &self.buffers, chosen))
        };
        if let Some(flush) = &self.flush {
            restore()?;
            let prepare = || if self.restore_every_run { restore() } else { Ok(()) };
            return flushed_samples(cx, timer, flush, (count, expected_ms), &prepare, &run);
        }
        if self.restore_every_run {
            return timer.singly(cx, count, &restore, &run);
        }
        restore()?;
        timer.back_to_back(cx, &self.checker, count, expected_ms, &run)
    }

    fn prepare(&mut self, cx: &Scope<'_>, runnable: &Runnable) -> Result<Launchable, GpuError> {
        if self.is_dirty {
            self.repair(cx).map_err(|error| error.blaming("restoring the buffers"))?;
        }
        self.load(cx, runnable)
    }

    fn load(&mut self, cx: &Scope<'_>, runnable: &Runnable) -> Result<Launchable, GpuError> {
        let program = cx.loader.load(cx.entered, &runnable.compiled)?;
        program.check_reach(self.buffers.len(), runnable.workspace)?;
        self.size_workspace(cx, runnable.workspace)?;
        Ok(program)
    }

    fn repair(&mut self, cx: &Scope<'_>) -> Result<(), GpuError> {
        self.fill_all(cx)?;
        if self.wanted_checksums(cx)? != self.checksums {
            self.compute_expected(cx)?;
        }
        self.is_dirty = false;
        Ok(())
    }

    fn size_workspace(&mut self, cx: &Scope<'_>, bytes: u64) -> Result<(), GpuError> {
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
    ) -> impl Fn() -> Result<(), GpuError> {
        let start = |region: &Region| region.data().start;
        let buffers: Vec<*mut c_void> = self.buffers.iter().map(start).collect();
        let workspace = self.workspace.as_ref().map_or(std::ptr::null_mut(), start);
        move || {
            let rotated = rotation.map(Rotation::take);
            let buffers = rotated.as_ref().unwrap_or(&buffers);
            // SAFETY: the program's arguments were checked, and it gets only our memory. Guard
            // bands and the worker process contain a kernel that strays beyond it.
            unsafe { program.launch(buffers, workspace, cx.stream.handle()) }
        }
    }

    fn fill_workspace(&self, cx: &Scope<'_>) -> Result<(), GpuError> {
        let Some(workspace) = &self.workspace else { return Ok(()) };
        workspace.fill_guards(cx, &self.checker)?;
        workspace.fill_data(cx, &self.checker)
    }

    fn fill_all(&self, cx: &Scope<'_>) -> Result<(), GpuError> {
        self.buffers.iter().try_for_each(|region| region.upload(cx))?;
        self.buffers.iter().try_for_each(|region| region.fill_guards(cx, &self.checker))?;
        self.fill_data(cx, |_| true)
    }

    fn fill_data(&self, cx: &Scope<'_>, chosen: impl Fn(Role) -> bool) -> Result<(), GpuError> {
        let mut regions = self.buffers.iter().filter(|region| chosen(region.buffer.role));
        regions.try_for_each(|region| region.fill_data(cx, &self.checker))
    }

    /// Computes or uploads the reference output. The buffers must be freshly filled.
    fn compute_expected(&mut self, cx: &Scope<'_>) -> Result<(), GpuError> {
        match self.reference.clone() {
            Some(ReferenceSource::Kernels(runnable)) => self.run_reference(cx, &runnable)?,
            Some(ReferenceSource::Values(values)) => {
                for (wanted, bytes) in self.wanted.iter().zip(values) {
                    cx.stream.upload(&wanted.memory, &bytes)?;
                }
                self.checksums = self.wanted_checksums(cx)?;
            }
            None => {}
        }
        Ok(())
    }

    fn scale_tolerances(&mut self, cx: &Scope<'_>) -> Result<(), GpuError> {
        for at in 0..self.wanted.len() {
            let span = self.wanted_span(&self.wanted[at]);
            let reads =
                Tolerance::sample_of(span.elements).map(|at| (span.element(at), Operation::Read));
            let bits = self.checker.evaluate(cx, &reads.collect::<Vec<_>>())?;
            let sample: Vec<_> = bits.into_iter().map(f64::from_bits).collect();
            self.wanted[at].tolerance = Tolerance::at_scale(epsilon(span.data_type), &sample);
        }
        Ok(())
    }

    fn run_reference(&mut self, cx: &Scope<'_>, runnable: &Runnable) -> Result<(), GpuError> {
        let reference = &self.load(cx, runnable)?;
        self.fill_workspace(cx)?;
        let written = || self.wanted.iter().map(|wanted| self.buffers[wanted.buffer].data());
        let before = self.checksums(cx, written())?;
        self.launcher(cx, reference, None)()?;
        self.verify(cx, &[])?;
        for (wanted, data) in self.wanted.iter().zip(written()) {
            // SAFETY: the two are allocations of ours, of this size.
            unsafe { cx.stream.copy(wanted.memory.at(0), data.start, data.bytes()) }?;
        }
        self.checksums = self.wanted_checksums(cx)?;
        // If the reference left an output poisoned, only a candidate that did nothing would pass.
        let is_output = |wanted: &Expected| self.buffers[wanted.buffer].buffer.role == Role::Output;
        let mut outputs = self.wanted.iter().enumerate().filter(|(_, wanted)| is_output(wanted));
        match outputs.find(|&(at, _)| before[at] == self.checksums[at]) {
            Some((_, Expected { buffer, .. })) if self.buffers[*buffer].buffer.elements > 0 => {
                Err(GpuError::failed(
                    FailureKind::Wrong,
                    format!("it never wrote {}", self.name_of(*buffer)),
                ))
            }
            _ => Ok(()),
        }
    }

    fn name_of(&self, buffer: usize) -> String {
        let name = self.buffers[buffer].buffer.name.as_ref();
        name.map_or_else(|| format!("buffer {buffer}"), |name| format!("`{name}`"))
    }

    fn wanted_span(&self, wanted: &Expected) -> Span {
        Span { start: wanted.memory.at(0), ..self.buffers[wanted.buffer].data() }
    }

    fn wanted_checksums(&self, cx: &Scope<'_>) -> Result<Vec<u64>, GpuError> {
        self.checksums(cx, self.wanted.iter().map(|wanted| self.wanted_span(wanted)))
    }

    fn checksums(
        &self,
        cx: &Scope<'_>,
        spans: impl Iterator<Item = Span>,
    ) -> Result<Vec<u64>, GpuError> {
        self.checker
            .evaluate(cx, &spans.map(|span| (span, Operation::Checksum)).collect::<Vec<_>>())
    }

    /// Checks the guards, then the inputs, then these outputs.
    fn verify(&self, cx: &Scope<'_>, outputs: &[Expected]) -> Result<(), GpuError> {
        let mut checks = Vec::new();
        for (number, region) in self.buffers.iter().chain(&self.workspace).enumerate() {
            let intact = Operation::CheckPattern { bits: region.guard_bits() };
            let [before, after] = region.guards();
            checks.push(((before, intact), (number, Violation::Before)));
            checks.push(((after, intact), (number, Violation::After)));
        }
        for (number, region) in self.buffers.iter().enumerate() {
            if region.buffer.role == Role::Input {
                checks.push(((region.data(), region.intact()), (number, Violation::Input)));
            }
        }
        for output in outputs {
            let (got, wanted) = (self.buffers[output.buffer].data(), self.wanted_span(output));
            let agrees = Operation::Compare { wanted: wanted.start, tolerance: output.tolerance };
            checks.push(((got, agrees), (output.buffer, Violation::Output(wanted))));
        }
        let (checks, violations): (Vec<_>, Vec<_>) = checks.into_iter().unzip();
        let Some((failed, at)) = self.checker.first_failure(cx, &checks)? else { return Ok(()) };
        let message = self.describe(cx, checks[failed].0, at, violations[failed])?;
        Err(GpuError::failed(FailureKind::Wrong, message))
    }

    fn describe(
        &self,
        cx: &Scope<'_>,
        span: Span,
        at: u64,
        (number, violation): (usize, Violation),
    ) -> Result<String, GpuError> {
        // Offsets in the workspace are given in bytes, since only the solver knows its type.
        let (name, unit, scale, length) = match (self.buffers.get(number), &self.workspace) {
            (None, Some(workspace)) => {
                ("the workspace".into(), "byte", WORKSPACE_TYPE.size(), workspace.buffer.bytes())
            }
            _ => (self.name_of(number), "element", 1, self.buffers[number].buffer.elements),
        };
        let outside =
            |place: String| format!("it wrote {unit} {place} of {name}, which has {length}");
        Ok(match violation {
            Violation::Before => outside(format!("-{}", (span.elements - at) * scale)),
            Violation::After => outside((length + at * scale).to_string()),
            Violation::Input => format!("it changed element {at} of {name}, which is an input"),
            Violation::Output(wanted) => {
                let reads = [span, wanted].map(|span| (span.element(at), Operation::Read));
                let values = self.checker.evaluate(cx, &reads)?;
                let [got, wanted] = [0, 1].map(|at| number_text(values[at], span.data_type));
                format!("element {at} of {name} is {got}, the reference has {wanted}")
            }
        })
    }
}

/// Formats a value with no more digits than its type has.
fn number_text(bits: u64, data_type: DataType) -> String {
    let value = f64::from_bits(bits);
    match data_type {
        DataType::F64 => format!("{value:?}"),
        DataType::I8 | DataType::I32 | DataType::I64 => format!("{value}"),
        _ => format!("{:?}", value as f32),
    }
}

fn allocate(cx: &Scope<'_>, setup: &Setup) -> Called<(Vec<Region>, Vec<Expected>)> {
    let (mut buffers, mut wanted) = (Vec::new(), Vec::new());
    for (number, buffer) in setup.buffers.iter().enumerate() {
        buffers.push(Region::new(cx, buffer.clone(), number)?);
        if setup.reference.is_some() && buffer.role != Role::Input {
            wanted.push(Expected {
                buffer: number,
                memory: Memory::new(cx.entered, buffer.bytes())?,
                tolerance: setup.tolerance.unwrap_or(Tolerance::new(0.0, 0.0)),
            });
        }
    }
    Ok((buffers, wanted))
}
