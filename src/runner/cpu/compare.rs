//! The reductions over an output in main memory.

use std::ops::Range;

use rayon::prelude::*;

use super::memory::{CHUNK, HarnessBuffer, copied};
use crate::check::{Difference, Rule, Summary};
use crate::problem::element;
use crate::runner::observed::Comparison;
use crate::solver::epsilon;
use crate::{Harness, Reference, Result};

/// What an output should hold.
pub(super) struct Expected {
    bytes: Vec<u8>,
    summary: Summary,
}

impl Expected {
    pub fn new(output: &HarnessBuffer, bytes: &[u8]) -> Result<Self> {
        Ok(Self { summary: summary(output, bytes), bytes: copied(bytes)? })
    }

    pub fn compare(&self, output: &HarnessBuffer, name: &str, harness: &Harness) -> Comparison {
        let (data_type, both) = (output.spec.data_type, [output.memory.bytes(), &self.bytes]);
        let given = (!harness.tolerance_by_scale).then_some(harness.tolerance);
        let rule = Rule::new(epsilon(data_type), given, &self.summary);
        let tolerance = rule.tolerance();
        let numbers = |at| both.map(|bytes| element::get(data_type, bytes, at));
        let pair = |at| {
            Difference::pair(numbers(at), both.map(|it| is_written(output, it, at)), tolerance)
        };
        let differences = chunks(output).map(|chunk| Difference::of(chunk.map(pair), tolerance));
        let difference = differences.reduce(Difference::default, Difference::merged);

        let is_off = |&at: &usize| {
            let [got, wanted] = numbers(at);
            !tolerance.accepts(got, wanted)
        };
        let first_off = || chunks(output).find_map_first(|mut chunk| chunk.find(is_off));
        let example = rule.objection(&difference).and_then(|_| first_off()).map(|at| {
            let [got, wanted] = numbers(at);
            format!("element {at} of {name} is {got}, the reference has {wanted}")
        });
        let all =
            |side: usize| (0..output.spec.elements as usize).map(|at| numbers(at)[side]).collect();
        Comparison {
            rule,
            got: summary(output, both[0]),
            wanted: self.summary,
            difference,
            // A GEMM's inputs are random, so zeros are its true result for any input.
            is_informative: self.summary.is_informative()
                || matches!(harness.reference, Reference::BuiltIn),
            example,
            values: harness.has_hook.then(|| [0, 1].map(all)),
        }
    }
}

fn summary(output: &HarnessBuffer, bytes: &[u8]) -> Summary {
    let of = |chunk: Range<usize>| {
        let written = chunk.filter(|&at| is_written(output, bytes, at));
        let get = |bytes, at| element::get(output.spec.data_type, bytes, at);
        Summary::of_updates(written.map(|at| [get(initial(output, at), 0), get(bytes, at)]))
    };
    chunks(output).map(of).reduce(Summary::default, Summary::merged)
}

fn chunks(output: &HarnessBuffer) -> impl ParallelIterator<Item = Range<usize>> {
    let count = output.spec.elements as usize;
    (0..count).into_par_iter().step_by(CHUNK).map(move |start| start..count.min(start + CHUNK))
}

/// The bytes that a run finds in an element of the output.
fn initial(output: &HarnessBuffer, at: usize) -> &[u8] {
    let size = output.spec.data_type.size() as usize;
    output.initial.get(at * size..(at + 1) * size).unwrap_or(&output.initial)
}

fn is_written(output: &HarnessBuffer, bytes: &[u8], at: usize) -> bool {
    let size = output.spec.data_type.size() as usize;
    bytes[at * size..][..size] != *initial(output, at)
}
