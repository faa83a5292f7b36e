//! One problem's buffers and reference output, against which CPU candidates are checked and timed.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::compare::Expected;
use super::exclusive::isolated;
use super::memory::{self, Guarded, HarnessBuffer};
use super::reference;
use crate::error::{Result, invalid};
use crate::os::catch_panic;
use crate::os::stop::{self, Stop};
use crate::problem::element;
use crate::runner::{Bench, CandidateId, Observed};
use crate::solver::{Body, Candidate};
use crate::{
    Buffer, CpuBuffers, DataType, Failure, FailureKind, Fault, Harness, Problem, Reference, Role,
};

/// Shorter runs are repeated within a sample, so that reading the clock and waking threads add
/// little.
const MIN_SAMPLE: Duration = Duration::from_micros(200);

pub(super) struct CpuBench<'a> {
    fixture: CpuFixture<'a>,
    candidates: HashMap<CandidateId, Candidate<'a>>,
}

struct CpuFixture<'a> {
    problem: &'a Problem,
    operands: Vec<HarnessBuffer>,
    workspace: Guarded,
    /// What each output should hold. This is empty while there is nothing to compare with.
    expected: Vec<Expected>,
    harness: Harness,
}

impl<'a> CpuBench<'a> {
    pub fn new(problem: &'a Problem, harness: Harness) -> Result<Self> {
        let fixture =
            stop::with_current(|stop| isolated(|| CpuFixture::new(problem, harness, stop)))??;
        Ok(Self { fixture, candidates: HashMap::new() })
    }

    /// Times a candidate `count` times on fresh outputs, each for `at_least` so long, and then lets
    /// `finish` look at the fixture and the times. A write to an input or a guard band fails the
    /// candidate, and is repaired for the next one.
    fn run<T: Send>(
        &mut self,
        id: CandidateId,
        (count, at_least): (usize, Duration),
        finish: impl FnOnce(&mut CpuFixture<'a>, Vec<f32>) -> T + Send,
    ) -> Result<T, Fault> {
        let candidate = self.candidates.get(&id);
        let candidate = candidate.ok_or_else(|| invalid!("candidate {id} was not submitted"))?;
        let fixture = &mut self.fixture;
        Ok(isolated(|| {
            fixture.prepare(candidate.workspace)?;
            let times: Result<_, _> =
                (0..count).map(|_| fixture.time(candidate, at_least)).collect();
            match fixture.repair() {
                Some(damage) => Err(Failure::new(FailureKind::Wrong, format!("it {damage}"))),
                None => Ok(finish(fixture, times?)),
            }
        })??)
    }
}

impl<'a> Bench<'a> for CpuBench<'a> {
    fn submit(&mut self, id: CandidateId, candidate: Candidate<'a>) {
        self.candidates.insert(id, candidate);
    }

    fn observe(&mut self, id: CandidateId) -> Result<Vec<Observed>, Fault> {
        self.run(id, (1, Duration::ZERO), |fixture, _| {
            let outputs = fixture.outputs().enumerate().map(|(number, output)| {
                let name = output.spec.name.as_ref().map(|name| format!("`{name}`"));
                let name = name.unwrap_or_else(|| format!("output {number}"));
                let expected = fixture.expected.get(number);
                Observed {
                    comparison: expected.map(|it| it.compare(output, &name, &fixture.harness)),
                    name,
                    bits: output.hash(),
                    compare: output.spec.compare,
                    is_read_back: false,
                }
            });
            outputs.collect()
        })
    }

    fn lacks_reference(&self) -> bool {
        matches!(self.fixture.harness.reference, Reference::Witnesses)
    }

    fn adopt(&mut self, id: CandidateId) -> Result<bool, Fault> {
        self.run(id, (1, Duration::ZERO), |fixture, _| fixture.keep_outputs())??;
        Ok(!self.fixture.expected.is_empty())
    }

    fn randomise(&mut self, and_outputs: bool) -> Result<bool> {
        let CpuFixture { problem, harness, operands, expected, .. } = &mut self.fixture;
        if !harness.randomise(and_outputs) {
            return Ok(false);
        }
        // The old buffers are freed first, to make room.
        (*operands, *expected) = Default::default();
        let (problem, harness) = (*problem, harness.clone());
        self.fixture = isolated(|| CpuFixture::new(problem, harness, Stop::default()))??;
        Ok(true)
    }

    fn sample(&mut self, id: CandidateId, count: usize) -> Result<Vec<f32>, Fault> {
        self.run(id, (count, MIN_SAMPLE), |_, times| times)
    }

    fn release(&mut self, id: CandidateId) {
        self.candidates.remove(&id);
    }
}

/// The bytes that a bench holds at its peak.
fn footprint(harness: &Harness) -> u64 {
    let bytes = |buffer: &Buffer| {
        let copies = match buffer.role {
            Role::Input => 1,
            Role::Output => 2,
            Role::InOut => 3,
        };
        let as_f64 = if matches!(harness.reference, Reference::BuiltIn) { 8 } else { 0 };
        buffer.elements.saturating_mul(copies * buffer.data_type.size() + as_f64)
    };
    harness.buffers.iter().map(bytes).fold(0, u64::saturating_add)
}

impl<'a> CpuFixture<'a> {
    fn new(problem: &'a Problem, harness: Harness, stop: Stop<'_>) -> Result<Self> {
        memory::check_room(footprint(&harness))?;
        let (buffers, reference) = (harness.buffers.iter().cloned(), harness.reference.clone());
        let operands = buffers.zip(0..).map(|(spec, seed)| {
            // Filling gigabytes takes seconds too.
            stop.require_time()?;
            HarnessBuffer::new(spec, seed)
        });
        let (operands, workspace) = (operands.collect::<Result<_>>()?, Guarded::new(0)?);
        let mut fixture = Self { problem, operands, workspace, expected: Vec::new(), harness };
        match reference {
            Reference::None | Reference::Witnesses => return Ok(fixture),
            Reference::Values(values) => {
                let expected = fixture.outputs().zip(&values).map(|it| Expected::new(it.0, it.1));
                fixture.expected = expected.collect::<Result<_>>()?;
                return Ok(fixture);
            }
            Reference::Gpu(_) => return Err(invalid!("the reference of `{problem}` needs a GPU")),
            Reference::BuiltIn => {
                catch_panic(|| reference::compute_until(stop, problem, fixture.buffers()))
            }
            Reference::Cpu(compute) => catch_panic(|| compute(fixture.buffers())),
        }
        .map_err(|panic| invalid!("the reference of `{problem}` {panic}"))??;
        if let Some(damage) = fixture.repair() {
            return Err(invalid!("the reference of `{problem}` {damage}"));
        }
        fixture.keep_outputs()?;
        Ok(fixture)
    }

    /// Takes what the outputs hold now to be right.
    fn keep_outputs(&mut self) -> Result<()> {
        self.expected.clear();
        let expected = self.outputs().map(|it| Expected::new(it, it.memory.bytes()));
        self.expected = expected.collect::<Result<_>>()?;
        Ok(())
    }

    fn outputs(&self) -> impl Iterator<Item = &HarnessBuffer> {
        self.operands.iter().filter(|operand| !operand.is_input())
    }

    fn buffers(&mut self) -> CpuBuffers<'_> {
        let buffers = CpuBuffers::new().with_workspace(self.workspace.bytes_mut());
        self.operands.iter_mut().fold(buffers, |buffers, operand| match operand.spec.role {
            Role::Input => buffers.with_input(operand.memory.bytes()),
            Role::Output | Role::InOut => buffers.with_output(operand.memory.bytes_mut()),
        })
    }

    /// Resets the outputs that the last candidate wrote, and provides the workspace.
    fn prepare(&mut self, workspace: u64) -> Result<(), Failure> {
        if self.workspace.bytes().len() as u64 != workspace {
            let mut resize = || {
                // The old workspace is freed first, to make room.
                self.workspace = Guarded::new(0)?;
                memory::check_room(workspace)?;
                Guarded::new(workspace)
            };
            let failure =
                |error| Failure::new(FailureKind::Memory, format!("its workspace is {error}"));
            self.workspace = resize().map_err(failure)?;
        }
        self.workspace.bytes_mut().fill(element::poison(DataType::F32));
        self.operands.iter_mut().filter(|it| !it.is_input()).for_each(HarnessBuffer::reset);
        Ok(())
    }

    /// Returns the milliseconds per run, averaged over enough runs to fill `at_least`.
    fn time(&mut self, candidate: &Candidate<'_>, at_least: Duration) -> Result<f32, Failure> {
        let Body::Cpu(run) = &candidate.solver.body else {
            return Err(Failure::new(FailureKind::Launch, "it is not a CPU solver"));
        };
        let repeat = || {
            let (start, mut runs) = (Instant::now(), 0u32);
            loop {
                // The batch doubles each time, so that the clock is read seldom.
                for _ in 0..runs.max(1) {
                    run(self.problem, &candidate.config, self.buffers())?;
                    runs += 1;
                }
                let elapsed = start.elapsed();
                if elapsed >= at_least {
                    return Ok(elapsed.as_secs_f32() * 1e3 / runs as f32);
                }
            }
        };
        catch_panic(repeat).unwrap_or_else(|panic| Err(Failure::new(FailureKind::Crash, panic)))
    }

    /// Repairs guard bands and inputs, and describes the damage if there was any.
    fn repair(&mut self) -> Option<String> {
        let mut damage =
            self.workspace.repair_guards().map(|side| format!("wrote {side} the workspace"));
        for (at, operand) in self.operands.iter_mut().enumerate() {
            if let Some(side) = operand.memory.repair_guards() {
                damage = Some(format!("wrote {side} buffer {at}"));
            }
            if operand.repair_input() {
                damage = Some(format!("changed buffer {at}, which is an input"));
            }
        }
        damage
    }
}
