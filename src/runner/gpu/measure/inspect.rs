//! Inspects the buffers after a run: the guard bands, the inputs and the outputs.

use std::ptr;

use super::Scope;
use super::checker::{Initial, Operation, Reduced, Span};
use super::fixture::{GpuFixture, WORKSPACE_TYPE};
use super::region::Region;
use crate::check::{Rule, Summary};
use crate::problem::element;
use crate::runner::gpu::driver::Memory;
use crate::runner::gpu::{GpuError, GpuResult};
use crate::runner::observed::{Comparison, Observed};
use crate::solver::epsilon;
use crate::{DataType, FailureKind, Role, Tolerance};

/// The copy of what the reference, or the adopted witness, left in an output.
pub(super) struct Expected {
    pub memory: Memory,
    /// This is `None` until the copy is made. Its checksum reveals a stray write to the copy.
    pub reduced: Option<Reduced>,
}

/// The kind of illegal write that a failed check has found.
#[derive(Clone, Copy)]
enum Violation {
    Before,
    After,
    Input,
}

impl GpuFixture {
    /// The buffers that are written, with their numbers. `wanted` has the same order.
    pub(super) fn outputs(&self) -> impl Iterator<Item = (usize, &Region)> {
        self.buffers.iter().enumerate().filter(|(_, it)| it.buffer.role != Role::Input)
    }

    /// Reduces each copy in `wanted`.
    pub(super) fn reduce_expected(&self, cx: &Scope<'_>) -> GpuResult<Vec<Reduced>> {
        let each = self.outputs().zip(&self.wanted).map(|((_, region), expected)| {
            (Span { start: expected.memory.at(0), ..region.data() }, self.reduction(region, None))
        });
        self.checker.evaluate(cx, &each.collect::<Vec<_>>())
    }

    fn rule(&self, region: &Region, wanted: &Summary) -> Rule {
        Rule::new(epsilon(region.buffer.data_type), self.setup.tolerance, wanted)
    }

    fn reduction(&self, region: &Region, expected: Option<&Expected>) -> Operation {
        let against = expected.and_then(|it| {
            Some((it.memory.at(0), self.rule(region, &it.reduced?.summary()).tolerance()))
        });
        let (wanted, tolerance) = against.unwrap_or((ptr::null_mut(), Tolerance::new(0.0, 0.0)));
        Operation::Reduce { initial: region.initial(), wanted, tolerance }
    }

    /// Fails if a guard or an input has changed. With `and_outputs`, it also reduces each output.
    /// All of this takes one wait for the device.
    pub(super) fn verify(&self, cx: &Scope<'_>, and_outputs: bool) -> GpuResult<Vec<Reduced>> {
        let mut checks = Vec::new();
        for (number, region) in self.buffers.iter().chain(&self.workspace).enumerate() {
            let intact = Operation::Check(Initial::Pattern { bits: region.guard_bits() });
            let [before, after] = region.guards();
            checks.push(((before, intact), (number, Violation::Before)));
            checks.push(((after, intact), (number, Violation::After)));
        }
        for (number, region) in self.buffers.iter().enumerate() {
            if region.buffer.role == Role::Input {
                let intact = Operation::Check(region.initial());
                checks.push(((region.data(), intact), (number, Violation::Input)));
            }
        }
        let (mut operations, violations): (Vec<_>, Vec<_>) = checks.into_iter().unzip();
        for (at, (_, region)) in self.outputs().enumerate().filter(|_| and_outputs) {
            operations.push((region.data(), self.reduction(region, self.wanted.get(at))));
        }
        let mut results = self.checker.evaluate(cx, &operations)?;
        for ((result, (span, _)), violation) in results.iter().zip(&operations).zip(&violations) {
            if let Some(at) = result.first_changed() {
                let message = self.describe(*span, at, *violation);
                return Err(GpuError::failed(FailureKind::Wrong, message));
            }
        }
        Ok(results.split_off(violations.len()))
    }

    /// Verifies the buffers, and reports each output beside the expected one.
    pub(super) fn inspect(&self, cx: &Scope<'_>) -> GpuResult<Vec<Observed>> {
        let outputs = self.outputs().zip(self.verify(cx, true)?).enumerate();
        let observed = outputs.map(|(at, ((number, region), reduced))| {
            let name = region.buffer.label(number);
            let expected =
                self.wanted.get(at).and_then(|it| Some((&it.memory, it.reduced?.summary())));
            let comparison = expected.map(|it| self.compare(cx, region, &name, &reduced, it));
            Ok(Observed {
                comparison: comparison.transpose()?,
                name,
                bits: reduced.checksum(),
                compare: region.buffer.compare,
                is_read_back: false,
            })
        });
        observed.collect()
    }

    fn compare(
        &self,
        cx: &Scope<'_>,
        region: &Region,
        name: &str,
        reduced: &Reduced,
        (copy, wanted): (&Memory, Summary),
    ) -> GpuResult<Comparison> {
        let data = region.data();
        let example = |at| -> GpuResult<_> {
            let spans = [data, Span { start: copy.at(0), ..data }];
            let values =
                self.checker.evaluate(cx, &spans.map(|it| (it.element(at), Operation::Read)))?;
            let [got, wanted] = [0, 1].map(|at| number_text(values[at].value(), data.data_type));
            Ok(format!("element {at} of {name} is {got}, the reference has {wanted}"))
        };
        let values = || -> GpuResult<_> {
            let words = cx.stream.download(copy, data.bytes().div_ceil(8) as usize)?;
            let numbers = |bytes: &[u8]| {
                element::all(data.data_type, bytes).take(data.elements as usize).collect()
            };
            Ok([numbers(&region.download(cx)?), numbers(bytemuck::cast_slice(&words))])
        };
        Ok(Comparison {
            rule: self.rule(region, &wanted),
            got: reduced.summary(),
            wanted,
            difference: reduced.difference(),
            is_informative: wanted.is_informative(),
            example: reduced.first_off().map(example).transpose()?,
            values: self.setup.has_hook.then(values).transpose()?,
        })
    }

    fn describe(&self, span: Span, at: u64, (number, violation): (usize, Violation)) -> String {
        // Offsets in the workspace are given in bytes, since only the solver knows its type.
        let (name, unit, scale, length) = match (self.buffers.get(number), &self.workspace) {
            (None, Some(workspace)) => {
                ("the workspace".into(), "byte", WORKSPACE_TYPE.size(), workspace.buffer.bytes())
            }
            _ => {
                let buffer = &self.buffers[number].buffer;
                (buffer.label(number), "element", 1, buffer.elements)
            }
        };
        let outside =
            |place: String| format!("it wrote {unit} {place} of {name}, which has {length}");
        match violation {
            Violation::Before => outside(format!("-{}", (span.elements - at) * scale)),
            Violation::After => outside((length + at * scale).to_string()),
            Violation::Input => format!("it changed element {at} of {name}, which is an input"),
        }
    }
}

/// Formats a value with no more digits than its type has.
fn number_text(value: f64, data_type: DataType) -> String {
    match data_type {
        DataType::F64 => format!("{value:?}"),
        DataType::I8 | DataType::I32 | DataType::I64 => format!("{value}"),
        _ => format!("{:?}", value as f32),
    }
}
