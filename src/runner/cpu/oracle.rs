//! Checks another device's output against the CPU reference.

use fastrand::Rng;

use super::reference;
use crate::problem::element;
use crate::{Buffer, CpuBuffers, Harness, Problem, Role};

/// A convolution's or a GEMM's buffers, before a run.
pub(crate) struct Oracle {
    pub buffers: Vec<Vec<u8>>,
    problem: Problem,
    harness: Harness,
}

impl Oracle {
    /// Creates buffers with random inputs and a poisoned output.
    pub fn new(problem: &Problem, random: &mut Rng) -> Self {
        let harness = Harness::built_in(problem).unwrap();
        let fill = |buffer: &Buffer| {
            let mut bytes = vec![element::poison(buffer.data_type); buffer.bytes() as usize];
            for at in (0..buffer.elements as usize).filter(|_| buffer.role != Role::Output) {
                element::set(buffer.data_type, &mut bytes, at, 2.0 * random.f64() - 1.0);
            }
            bytes
        };
        let buffers = harness.buffers.iter().map(fill).collect();
        Self { buffers, problem: problem.clone(), harness }
    }

    /// Fails unless `after` is what a run should make of the buffers.
    #[track_caller]
    pub fn assert_right(&self, after: &[Vec<u8>]) {
        let Self { problem, harness, .. } = self;
        let (mut wanted, mut views) = (self.buffers.clone(), CpuBuffers::new());
        for (bytes, buffer) in wanted.iter_mut().zip(&harness.buffers) {
            match buffer.role {
                Role::Input => views.inputs.push(bytes),
                _ => views.outputs.push(bytes),
            }
        }
        reference::compute(problem, views).unwrap();
        for (number, buffer) in harness.buffers.iter().enumerate() {
            for at in 0..buffer.elements as usize {
                let [got, wanted] =
                    [after, &wanted].map(|all| element::get(buffer.data_type, &all[number], at));
                let is_close = buffer.role != Role::Input && harness.tolerance.accepts(got, wanted);
                assert!(
                    got == wanted || is_close && wanted.is_finite(),
                    "{problem}: element {at} of buffer {number} is {got}, not {wanted}"
                );
            }
        }
    }
}
