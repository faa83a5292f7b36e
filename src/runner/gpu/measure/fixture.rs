//! One problem's buffers and right output on the device, and the judging of what runs on them.

use std::ffi::c_void;

use super::checker::{Checker, Operation, Span};
use super::cold::{Rotation, flushed_samples};
use super::region::Region;
use super::timer::Timer;
use super::{Authority, Lane, Setup, Trial};
use crate::runner::gpu::GpuError;
use crate::runner::gpu::driver::{Called, Memory, status};
use crate::runner::gpu::program::Program;
use crate::solver::epsilon;
use crate::{Buffer, DataType, FailureKind, Role, Tolerance};

/// The workspace counts as this type, whose NaNs are also those of fp32 and fp16.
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
struct Wanted {
    buffer: usize,
    memory: Memory,
    tolerance: Tolerance,
}

pub(super) struct GpuFixture {
    buffers: Vec<Region>,
    /// Kept from one candidate to the next.
    workspace: Option<Region>,
    wanted: Vec<Wanted>,
    /// Tell whether a wild write has reached `wanted`.
    checksums: Vec<u64>,
    reference: Option<Authority>,
    checker: Checker,
    restore_every_run: bool,
    flush: Option<Program>,
    rotation: Option<Rotation>,
    /// A candidate may have written anywhere.
    spoilt: bool,
}

/// What a failed check says of a region.
#[derive(Clone, Copy)]
enum Offence {
    Before,
    After,
    Input,
    Output(Span),
}

impl GpuFixture {
    pub fn new(lane: &Lane<'_>, setup: &Setup) -> Result<Self, GpuError> {
        let checker =
            Checker::new(lane, &setup.checker, Tolerance::SAMPLE.max(3 * setup.buffers.len() + 2))?;
        let reference = setup.reference.clone();
        let (buffers, wanted) = match allocate(lane, setup) {
            Err(error) if error.status == status::OUT_OF_MEMORY => {
                let needed = bytes_needed(&setup.buffers, reference.is_some());
                return Err(GpuError::TooBig { needed, available: lane.entered.free_memory()? });
            }
            allocated => allocated?,
        };
        let flush = setup.flush.as_ref().map(|plan| lane.loader.load(lane.entered, plan));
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
            spoilt: false,
        };
        fixture.fill_all(lane)?;
        fixture.rotation = Rotation::new(lane, &fixture.buffers, setup.rotating)?;
        fixture.consult_reference(lane)?;
        if setup.tolerance.is_none() {
            fixture.scale_tolerances(lane)?;
        }
        lane.finish()?;
        Ok(fixture)
    }

    /// Runs a candidate once on fresh buffers, judges what it wrote, and gives its time.
    pub fn check(
        &mut self,
        lane: &Lane<'_>,
        timer: &mut Timer,
        trial: &Trial,
    ) -> Result<Vec<f32>, GpuError> {
        let program = self.prepare(lane, trial)?;
        self.fill_workspace(lane)?;
        self.spoilt = true;
        let refresh = || self.fill_data(lane, |role| role != Role::Input);
        let time = timer.singly(lane, 1, &refresh, &self.launcher(lane, &program, None))?;
        self.judge(lane, &self.wanted)?;
        self.spoilt = false;
        Ok(time)
    }

    pub fn sample(
        &mut self,
        lane: &Lane<'_>,
        timer: &mut Timer,
        trial: &Trial,
        count: usize,
        expected_ms: f32,
    ) -> Result<Vec<f32>, GpuError> {
        let program = self.prepare(lane, trial)?;
        let run = self.launcher(lane, &program, self.rotation.as_ref());
        let restore = || {
            let chosen = |role| role == Role::InOut;
            self.fill_data(lane, chosen)?;
            self.rotation.iter().try_for_each(|it| it.copy_in(lane, &self.buffers, chosen))
        };
        if let Some(flush) = &self.flush {
            restore()?;
            let prepare = || if self.restore_every_run { restore() } else { Ok(()) };
            return flushed_samples(lane, timer, flush, (count, expected_ms), &prepare, &run);
        }
        if self.restore_every_run {
            return timer.singly(lane, count, &restore, &run);
        }
        restore()?;
        timer.back_to_back(lane, &self.checker, count, expected_ms, &run)
    }

    fn prepare(&mut self, lane: &Lane<'_>, trial: &Trial) -> Result<Program, GpuError> {
        if self.spoilt {
            self.repair(lane).map_err(|error| error.blaming("restoring the buffers"))?;
        }
        self.load(lane, trial)
    }

    fn load(&mut self, lane: &Lane<'_>, trial: &Trial) -> Result<Program, GpuError> {
        let program = lane.loader.load(lane.entered, &trial.plan)?;
        program.check_reach(self.buffers.len(), trial.workspace)?;
        self.size_workspace(lane, trial.workspace)?;
        Ok(program)
    }

    fn repair(&mut self, lane: &Lane<'_>) -> Result<(), GpuError> {
        self.fill_all(lane)?;
        if self.wanted_checksums(lane)? != self.checksums {
            self.consult_reference(lane)?;
        }
        self.spoilt = false;
        Ok(())
    }

    fn size_workspace(&mut self, lane: &Lane<'_>, bytes: u64) -> Result<(), GpuError> {
        let elements = bytes.div_ceil(WORKSPACE_TYPE.size());
        match &mut self.workspace {
            Some(region) if elements <= region.capacity => region.buffer.elements = elements,
            workspace => {
                // Freed first, since the two may not fit together.
                *workspace = None;
                let buffer = Buffer::new(Role::Output, WORKSPACE_TYPE, elements);
                *workspace = Some(match Region::new(lane, buffer, self.buffers.len()) {
                    Err(error) if error.status == status::OUT_OF_MEMORY => {
                        let free = lane.entered.free_memory()?;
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
        lane: &Lane<'_>,
        program: &Program,
        rotation: Option<&Rotation>,
    ) -> impl Fn() -> Result<(), GpuError> {
        let start = |region: &Region| region.data().start;
        let buffers: Vec<*mut c_void> = self.buffers.iter().map(start).collect();
        let workspace = self.workspace.as_ref().map_or(std::ptr::null_mut(), start);
        move || {
            let rotated = rotation.map(Rotation::take);
            let buffers = rotated.as_ref().unwrap_or(&buffers);
            // SAFETY: the program's reach was checked, and it is given only our memory. Whether its
            // kernels keep to that is what the guards, and a worker's isolation, are there for.
            unsafe { program.launch(buffers, workspace, lane.stream.handle()) }
        }
    }

    fn fill_workspace(&self, lane: &Lane<'_>) -> Result<(), GpuError> {
        let Some(workspace) = &self.workspace else { return Ok(()) };
        workspace.fill_guards(lane, &self.checker)?;
        workspace.fill_data(lane, &self.checker)
    }

    fn fill_all(&self, lane: &Lane<'_>) -> Result<(), GpuError> {
        self.buffers.iter().try_for_each(|region| region.upload(lane))?;
        self.buffers.iter().try_for_each(|region| region.fill_guards(lane, &self.checker))?;
        self.fill_data(lane, |_| true)
    }

    fn fill_data(&self, lane: &Lane<'_>, chosen: impl Fn(Role) -> bool) -> Result<(), GpuError> {
        let mut regions = self.buffers.iter().filter(|region| chosen(region.buffer.role));
        regions.try_for_each(|region| region.fill_data(lane, &self.checker))
    }

    /// Needs freshly filled buffers.
    fn consult_reference(&mut self, lane: &Lane<'_>) -> Result<(), GpuError> {
        match self.reference.clone() {
            Some(Authority::Kernels(trial)) => self.run_reference(lane, &trial)?,
            Some(Authority::Values(values)) => {
                for (wanted, bytes) in self.wanted.iter().zip(values) {
                    lane.stream.upload(&wanted.memory, &bytes)?;
                }
                self.checksums = self.wanted_checksums(lane)?;
            }
            None => {}
        }
        Ok(())
    }

    fn scale_tolerances(&mut self, lane: &Lane<'_>) -> Result<(), GpuError> {
        for at in 0..self.wanted.len() {
            let span = self.wanted_span(&self.wanted[at]);
            let reads =
                Tolerance::sample_of(span.elements).map(|at| (span.element(at), Operation::Read));
            let bits = self.checker.ask(lane, &reads.collect::<Vec<_>>())?;
            let sample: Vec<_> = bits.into_iter().map(f64::from_bits).collect();
            self.wanted[at].tolerance = Tolerance::at_scale(epsilon(span.data_type), &sample);
        }
        Ok(())
    }

    fn run_reference(&mut self, lane: &Lane<'_>, trial: &Trial) -> Result<(), GpuError> {
        let reference = &self.load(lane, trial)?;
        self.fill_workspace(lane)?;
        let written = || self.wanted.iter().map(|wanted| self.buffers[wanted.buffer].data());
        let before = self.checksums(lane, written())?;
        self.launcher(lane, reference, None)()?;
        self.judge(lane, &[])?;
        for (wanted, data) in self.wanted.iter().zip(written()) {
            // SAFETY: the two are allocations of ours, of this size.
            unsafe { lane.stream.copy(wanted.memory.at(0), data.start, data.bytes()) }?;
        }
        self.checksums = self.wanted_checksums(lane)?;
        // Against an output that is still poison, only a candidate that did nothing would pass.
        let is_output = |wanted: &Wanted| self.buffers[wanted.buffer].buffer.role == Role::Output;
        let mut outputs = self.wanted.iter().enumerate().filter(|(_, wanted)| is_output(wanted));
        match outputs.find(|&(at, _)| before[at] == self.checksums[at]) {
            Some((_, Wanted { buffer, .. })) if self.buffers[*buffer].buffer.elements > 0 => {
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

    fn wanted_span(&self, wanted: &Wanted) -> Span {
        Span { start: wanted.memory.at(0), ..self.buffers[wanted.buffer].data() }
    }

    fn wanted_checksums(&self, lane: &Lane<'_>) -> Result<Vec<u64>, GpuError> {
        self.checksums(lane, self.wanted.iter().map(|wanted| self.wanted_span(wanted)))
    }

    fn checksums(
        &self,
        lane: &Lane<'_>,
        spans: impl Iterator<Item = Span>,
    ) -> Result<Vec<u64>, GpuError> {
        self.checker.ask(lane, &spans.map(|span| (span, Operation::Checksum)).collect::<Vec<_>>())
    }

    /// Checks the guards, then the inputs, then these outputs.
    fn judge(&self, lane: &Lane<'_>, outputs: &[Wanted]) -> Result<(), GpuError> {
        let mut checks = Vec::new();
        for (number, region) in self.buffers.iter().chain(&self.workspace).enumerate() {
            let intact = Operation::CheckPattern { bits: region.guard_bits() };
            let [before, after] = region.guards();
            checks.push(((before, intact), (number, Offence::Before)));
            checks.push(((after, intact), (number, Offence::After)));
        }
        for (number, region) in self.buffers.iter().enumerate() {
            if region.buffer.role == Role::Input {
                checks.push(((region.data(), region.intact()), (number, Offence::Input)));
            }
        }
        for output in outputs {
            let (got, wanted) = (self.buffers[output.buffer].data(), self.wanted_span(output));
            let agrees = Operation::Compare { wanted: wanted.start, tolerance: output.tolerance };
            checks.push(((got, agrees), (output.buffer, Offence::Output(wanted))));
        }
        let (checks, offences): (Vec<_>, Vec<_>) = checks.into_iter().unzip();
        let Some((failed, at)) = self.checker.first_failure(lane, &checks)? else { return Ok(()) };
        let message = self.describe(lane, checks[failed].0, at, offences[failed])?;
        Err(GpuError::failed(FailureKind::Wrong, message))
    }

    fn describe(
        &self,
        lane: &Lane<'_>,
        span: Span,
        at: u64,
        (number, offence): (usize, Offence),
    ) -> Result<String, GpuError> {
        // Places in the workspace are given in bytes, since its type is the solver's business.
        let (name, unit, scale, length) = match (self.buffers.get(number), &self.workspace) {
            (None, Some(workspace)) => {
                ("the workspace".into(), "byte", WORKSPACE_TYPE.size(), workspace.buffer.bytes())
            }
            _ => (self.name_of(number), "element", 1, self.buffers[number].buffer.elements),
        };
        let outside =
            |place: String| format!("it wrote {unit} {place} of {name}, which has {length}");
        Ok(match offence {
            Offence::Before => outside(format!("-{}", (span.elements - at) * scale)),
            Offence::After => outside((length + at * scale).to_string()),
            Offence::Input => format!("it changed element {at} of {name}, which is an input"),
            Offence::Output(wanted) => {
                let reads = [span, wanted].map(|span| (span.element(at), Operation::Read));
                let values = self.checker.ask(lane, &reads)?;
                let [got, wanted] = [0, 1].map(|at| number_text(values[at], span.data_type));
                format!("element {at} of {name} is {got}, the reference has {wanted}")
            }
        })
    }
}

/// With no more digits than the type has.
fn number_text(bits: u64, data_type: DataType) -> String {
    let value = f64::from_bits(bits);
    match data_type {
        DataType::F64 => format!("{value:?}"),
        DataType::I8 | DataType::I32 | DataType::I64 => format!("{value}"),
        _ => format!("{:?}", value as f32),
    }
}

fn allocate(lane: &Lane<'_>, setup: &Setup) -> Called<(Vec<Region>, Vec<Wanted>)> {
    let (mut buffers, mut wanted) = (Vec::new(), Vec::new());
    for (number, buffer) in setup.buffers.iter().enumerate() {
        buffers.push(Region::new(lane, buffer.clone(), number)?);
        if setup.reference.is_some() && buffer.role != Role::Input {
            wanted.push(Wanted {
                buffer: number,
                memory: Memory::new(lane.entered, buffer.bytes())?,
                tolerance: setup.tolerance.unwrap_or(Tolerance::new(0.0, 0.0)),
            });
        }
    }
    Ok((buffers, wanted))
}
