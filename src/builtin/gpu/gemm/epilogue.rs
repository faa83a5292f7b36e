//! The Rust side of `kernels/gemm/epilogue.hip`, which scales, activates and stores finished sums.

use super::contraction::Contraction;
use crate::builtin::gpu::code::{FINISH, THREADS, Types, launch};
use crate::gemm::{self, Activation, Operand};
use crate::{Arg, DataType, Gemm, Kernel, Launch, Matrix};

/// The operands of a fused epilogue, with their macros, in the kernel's order.
const FUSED: [(Operand, &str); 9] = [
    (Operand::C, "OLD"),
    (Operand::Bias, "BIAS"),
    (Operand::ScaleAlpha, "ALPHA_SCALE"),
    (Operand::ScaleA, "A_SCALE"),
    (Operand::ScaleB, "B_SCALE"),
    (Operand::ScaleC, "C_SCALE"),
    (Operand::ScaleD, "D_SCALE"),
    (Operand::E, "AUXILIARY"),
    (Operand::Amax, "AMAX"),
];

#[derive(Debug, Clone)]
pub(crate) struct KernelEpilogue {
    pub result: Arg,
    pub result_type: DataType,
    /// Alpha and beta.
    scalars: [f64; 2],
    fused: Option<Fused>,
}

#[derive(Debug, Clone)]
struct Fused {
    activation: Activation,
    /// The buffer's number and the layout of each of [`FUSED`] that the problem has.
    operands: [Option<(usize, Matrix)>; 9],
}

impl KernelEpilogue {
    /// Makes the epilogue `result = alpha * sums + beta * result`.
    pub fn plain(result: Arg, result_type: DataType, scalars: [f64; 2]) -> Self {
        Self { result, result_type, scalars, fused: None }
    }

    /// Makes the epilogue of a GEMM whose buffers start at index `first`.
    pub fn of(gemm: &Gemm, first: usize) -> Option<Self> {
        let find = |operand| Some((first + gemm.buffer_of(operand)?, gemm.matrix(operand)?));
        let read =
            |(operand, _)| find(operand).filter(|_| operand != Operand::C || gemm.beta != 0.0);
        let is_fused = gemm.d.is_some() || gemm.epilogue != gemm::Epilogue::default();
        let fused = Fused { activation: gemm.epilogue.activation, operands: FUSED.map(read) };
        let result = Arg::Buffer(find(gemm.result())?.0);
        let plain = Self::plain(result, gemm.result_type(), [gemm.alpha, gemm.beta]);
        Some(Self { fused: is_fused.then_some(fused), ..plain })
    }

    pub fn define(&self, kernel: Kernel) -> Kernel {
        let mut kernel = kernel.define("OUT", self.result_type);
        let Some(Fused { activation, operands }) = &self.fused else { return kernel };
        for ((_, name), operand) in FUSED.iter().zip(operands) {
            kernel = match operand {
                Some((_, matrix)) => kernel.define(name, matrix.data_type),
                None => kernel.define(name, "Absent"),
            };
        }
        kernel.define("FUSED", 1).define("ACTIVATION", format!("{}_of", activation.name()))
    }

    /// Returns the arguments for the kernel's `EPILOGUE_PARAMETERS`.
    pub fn args(&self, types: Types) -> Vec<Arg> {
        let mut args = self.scalars.map(|scalar| types.scalar(scalar)).to_vec();
        if let Some(Fused { operands, .. }) = &self.fused {
            args.extend(operands.map(|it| it.map_or(0u64.into(), |(at, _)| Arg::Buffer(at))));
            let steps =
                operands.map(|it| it.map_or([0; 3], |(_, it)| [it.step, it.leading, it.stride]));
            // The amax output is a scalar, so it has no strides.
            args.push(types.indices(steps[..FUSED.len() - 1].as_flattened()));
        }
        args
    }

    /// Returns the split-K reduction, which adds up `slices` packed partial results and applies the
    /// epilogue.
    pub fn finish(&self, part: &Contraction, slices: u64, partials: Arg) -> Launch {
        self.finish_in_runs(part, slices, partials, 1)
    }

    /// The same, for a result that can move in vectors of `run` elements along `m`.
    pub fn finish_in_runs(
        &self,
        part: &Contraction,
        slices: u64,
        partials: Arg,
        run: u64,
    ) -> Launch {
        let types = part.types.counting(slices * part.outputs());
        let sharers = (slices / 8).next_power_of_two().min(16);
        let mut args = vec![partials, self.result.clone()];
        args.extend([&part.shape()[..], &part.origin, &[slices]].map(|words| types.indices(words)));
        args.extend(self.args(types));
        let block = [THREADS / sharers, sharers];
        let kernel = self.define(types.kernel(&FINISH)).define("RUN", run);
        launch(kernel, part.outputs().div_ceil(run * block[0]), block, args)
    }
}
