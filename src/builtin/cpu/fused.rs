//! Runs GEMMs with an epilogue, mixed types or several members. It computes the product in fp32,
//! and then applies the epilogue in one pass.

use half::{bf16, f16};

use super::input::InputBuffer;
use super::output::{OutputBuffer, SumSink};
use super::packed::Packed;
use super::product::of_gemm;
use super::{unsupported, workspace_bytes};
use crate::gemm::{Feature, Operand};
use crate::{Config, CpuBuffers, DataType, Device, Gemm, Matrix, Problem, Result, Space};

/// Change this whenever a config's result or speed changes. See `Solver::revision`.
pub(super) const REVISION: u64 = 0x285e_807f_743c_66c8;

const FEATURES: &[Feature] = &[
    Feature::Grouped,
    Feature::MixedTypes,
    Feature::SeparateD,
    Feature::Bias,
    Feature::Activation,
    Feature::Scales,
    Feature::E,
    Feature::Amax,
];

pub(super) fn applies(problem: &Problem, _: &Device) -> bool {
    let mut operands = problem.gemms().iter().flat_map(Gemm::operands);
    !problem.gemm_features().is_empty()
        && problem.unsupported_feature(FEATURES).is_none()
        && operands
            .all(|(_, it)| matches!(it.data_type, DataType::F32 | DataType::F16 | DataType::Bf16))
}

fn outputs(gemm: &Gemm) -> usize {
    [gemm.m, gemm.n, gemm.batch].iter().fold(1, |count, &size| count.saturating_mul(size as usize))
}

pub(super) fn space(problem: &Problem, device: &Device) -> Space {
    let largest = problem.gemms().iter().max_by_key(|gemm| outputs(gemm));
    let product = largest.map(|gemm| of_gemm(gemm).with_packed_output());
    product.map(|product| Packed::space(Space::new(), product, device)).unwrap_or_default()
}

pub(super) fn workspace(problem: &Problem, _: &Config) -> Result<u64> {
    Ok(workspace_bytes(problem.gemms().iter().map(outputs).max().unwrap_or(0)))
}

pub(super) fn run(problem: &Problem, config: &Config, mut buffers: CpuBuffers<'_>) -> Result<()> {
    let (packed, most) = (Packed::new(config)?, problem.gemms().iter().map(outputs).max());
    let all_sums = buffers.take_workspace::<f32>(most.ok_or_else(|| unsupported(problem))?)?;
    for gemm in problem.gemms() {
        let sums = &mut all_sums[..outputs(gemm)];
        let operands = Operands::take(gemm, &mut buffers)?;
        let inputs = [0, 1].map(|at| operands.read[at].2);
        packed.multiply(of_gemm(gemm).with_packed_output(), inputs, &OutputBuffer::plain(sums));
        operands.finish(gemm, sums);
    }
    Ok(())
}

/// The buffers of one GEMM in a group.
struct Operands<'a> {
    read: Vec<(Operand, Matrix, InputBuffer<'a>)>,
    written: Vec<(Operand, Matrix, OutputBuffer<'a>)>,
}

impl<'a> Operands<'a> {
    /// Removes this GEMM's buffers from the front of the group's buffers.
    fn take(gemm: &Gemm, buffers: &mut CpuBuffers<'a>) -> Result<Self> {
        let (mut read, mut written) = (Vec::new(), Vec::new());
        for (operand, matrix) in gemm.operands() {
            if gemm.writes(operand) {
                written.push((
                    operand,
                    matrix,
                    OutputBuffer::new(buffers, matrix.data_type, [1.0, 0.0])?,
                ));
                buffers.outputs.remove(0);
            } else {
                read.push((operand, matrix, InputBuffer::new(buffers, 0, matrix.data_type)?));
                buffers.inputs.remove(0);
            }
        }
        Ok(Self { read, written })
    }

    /// Fills `values` with one column of an operand, if the problem has it.
    fn load(&self, operand: Operand, column: [usize; 2], values: &mut [f32]) -> bool {
        fn gather<T: Copy>(from: &[T], step: u64, into: &mut [f32], widen: fn(T) -> f32) {
            into.iter_mut()
                .enumerate()
                .for_each(|(row, it)| *it = widen(from[row * step as usize]));
        }
        if let Some((_, matrix, input)) = self.read.iter().find(|it| it.0 == operand) {
            let (first, step) = (start(matrix, column), matrix.step);
            match input {
                InputBuffer::F32(all) => gather(&all[first..], step, values, |it| it),
                InputBuffer::F16(all) => gather(&all[first..], step, values, f16::to_f32),
                InputBuffer::Bf16(all) => gather(&all[first..], step, values, bf16::to_f32),
            }
            return true;
        }
        let Some((_, matrix, output)) = self.written.iter().find(|it| it.0 == operand) else {
            return false;
        };
        // SAFETY: only this thread has the operands.
        unsafe { output.load(start(matrix, column), values) };
        true
    }

    fn store(&self, operand: Operand, column: [usize; 2], values: &[f32]) {
        if let Some((_, matrix, output)) = self.written.iter().find(|it| it.0 == operand) {
            // SAFETY: only this thread has the operands.
            unsafe { output.store(start(matrix, column), 1, values) };
        }
    }

    fn finish(&self, gemm: &Gemm, sums: &mut [f32]) {
        let (m, n, mut largest) = (gemm.m as usize, gemm.n as usize, 0f32);
        let scalar = |operand| {
            let mut value = [1.0];
            self.load(operand, [0, 0], &mut value);
            value[0]
        };
        let (beta, scale) = (gemm.beta as f32 * scalar(Operand::ScaleC), scalar(Operand::ScaleD));
        let mut other = vec![0.0; m];
        for (at, values) in sums.chunks_mut(m).enumerate() {
            let column = [at % n, at / n];
            values.iter_mut().for_each(|it| *it *= gemm.alpha as f32);
            for factor in [Operand::ScaleAlpha, Operand::ScaleA, Operand::ScaleB] {
                if self.load(factor, column, &mut other) {
                    values.iter_mut().zip(&other).for_each(|(it, factor)| *it *= factor);
                }
            }
            // With `beta` zero, C may hold NaNs.
            for (term, weight) in [(Operand::C, beta), (Operand::Bias, 1.0)] {
                if weight != 0.0 && self.load(term, column, &mut other) {
                    values.iter_mut().zip(&other).for_each(|(it, term)| *it += weight * term);
                }
            }
            self.store(Operand::E, column, values);
            for value in values.iter_mut() {
                let activated = gemm.epilogue.activation.apply((*value).into());
                let activated = activated.map_or(f32::NAN, |it| it as f32);
                largest = largest.max(activated.abs());
                *value = scale * activated;
            }
            self.store(gemm.result(), column, values);
        }
        self.store(Operand::Amax, [0, 0], &[largest]);
    }
}

fn start(matrix: &Matrix, [column, batch]: [usize; 2]) -> usize {
    column * matrix.leading as usize + batch * matrix.stride as usize
}
