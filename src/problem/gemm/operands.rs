//! A GEMM's buffers: which there are, their order and their layouts.

use super::{Along, Gemm, Scale, Storage};
use crate::DataType;

/// One of a GEMM's buffers. Solvers get those that the problem has, in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Operand {
    /// The first input.
    A,
    /// The second input.
    B,
    /// The matrix that `beta` scales. Unless there is a D, it also receives the result.
    C,
    /// The result, if it is separate from C.
    D,
    /// The bias.
    Bias,
    /// The scale of A.
    ScaleA,
    /// The scale of B.
    ScaleB,
    /// The scale of C.
    ScaleC,
    /// The scale of the result.
    ScaleD,
    /// The vector that scales the product.
    ScaleAlpha,
    /// The values before the activation.
    E,
    /// The largest magnitude.
    Amax,
    /// The residual gate.
    Gate,
    /// The block scales of A.
    BlockScaleA,
    /// The block scales of B.
    BlockScaleB,
}

impl Operand {
    const ALL: [Self; 15] = [
        Self::A,
        Self::B,
        Self::C,
        Self::D,
        Self::Bias,
        Self::ScaleA,
        Self::ScaleB,
        Self::ScaleC,
        Self::ScaleD,
        Self::ScaleAlpha,
        Self::E,
        Self::Amax,
        Self::Gate,
        Self::BlockScaleA,
        Self::BlockScaleB,
    ];
}

/// How one operand of a [`Gemm`] lies in memory.
///
/// Element `(row, column)` of matrix `b` is at `row * step + column * leading + b * stride`.
/// Biases and scales are described as `m` by `n` matrices, broadcast by steps of zero.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Matrix {
    /// The elements' type.
    pub data_type: DataType,
    /// Rows as stored.
    pub rows: u64,
    /// Columns as stored.
    pub columns: u64,
    /// Elements from one row to the next.
    pub step: u64,
    /// Elements from one column to the next.
    pub leading: u64,
    /// Elements from one matrix of the batch to the next. Zero repeats one matrix.
    pub stride: u64,
    /// Elements from the first of the batch to the last, gaps included.
    pub elements: u64,
}

impl Gemm {
    /// The buffers that solvers get, in their order.
    pub fn operands(&self) -> impl Iterator<Item = (Operand, Matrix)> {
        Operand::ALL.into_iter().filter_map(|operand| Some((operand, self.matrix(operand)?)))
    }

    /// An operand's place among [`operands`](Self::operands), if the problem has it.
    pub fn buffer_of(&self, operand: Operand) -> Option<usize> {
        self.operands().position(|(other, _)| other == operand)
    }

    /// The operand that gets the result: D if there is one, or else C.
    pub fn result(&self) -> Operand {
        if self.d.is_some() { Operand::D } else { Operand::C }
    }

    /// Whether solvers write to an operand.
    pub fn writes(&self, operand: Operand) -> bool {
        match operand {
            Operand::Amax => true,
            Operand::E => !self.epilogue.gradient,
            Operand::Bias => self.epilogue.gradient,
            _ => operand == self.result(),
        }
    }

    /// The least precise type that the accumulator may have.
    pub fn accumulator_type(&self) -> DataType {
        self.accumulator.unwrap_or(self.a.data_type.unwrap_or(self.data_type).accumulator())
    }

    /// The result's type.
    pub fn result_type(&self) -> DataType {
        self.d.and_then(|d| d.data_type).or(self.c.data_type).unwrap_or(self.data_type)
    }

    /// How A, B and C lie in memory.
    pub fn matrices(&self) -> [Matrix; 3] {
        let [m, n, k] = [self.m, self.n, self.k].map(u64::from);
        let a = if self.transpose_a { [k, m] } else { [m, k] };
        let b = if self.transpose_b { [n, k] } else { [k, n] };
        [(self.a, a), (self.b, b), (self.c, [m, n])]
            .map(|(storage, sizes)| self.stored(storage, self.data_type, sizes))
    }

    /// How an operand lies in memory, if the problem has it.
    pub fn matrix(&self, operand: Operand) -> Option<Matrix> {
        let (epilogue, [m, n]) = (&self.epilogue, [self.m, self.n].map(u64::from));
        let like_result = |storage| self.stored(storage, self.result_type(), [m, n]);
        let repeating = |data_type, along, stride| {
            let [step, leading] = [Along::M, Along::N].map(|axis| u64::from(along == Some(axis)));
            self.placed(data_type, [m, n], [step, leading, stride])
        };
        let alpha_type = self.alpha_type.unwrap_or(self.accumulator_type());
        let beta_type = self.beta_type.unwrap_or(self.accumulator_type());
        let input_scale = |scale, along| {
            let along = (scale == Scale::Vector).then_some(along);
            (scale != Scale::None).then(|| repeating(alpha_type, along, 0))
        };
        let block_scale = |input: usize, count| {
            let scale = self.encodings[input].block_scale?;
            let blocks = self.k.div_ceil(scale.block.max(1)).into();
            Some(self.stored(Storage::default(), scale.data_type, [blocks, count]))
        };
        match operand {
            Operand::A | Operand::B | Operand::C => Some(self.matrices()[operand as usize]),
            Operand::D => self.d.map(like_result),
            Operand::E => epilogue.e.map(like_result),
            Operand::Gate => epilogue.gate.map(like_result),
            Operand::Bias => {
                epilogue.bias.map(|it| repeating(it.data_type, Some(it.along), it.stride))
            }
            Operand::ScaleA => input_scale(epilogue.scale_a, Along::M),
            Operand::ScaleB => input_scale(epilogue.scale_b, Along::N),
            Operand::ScaleC => epilogue.scale_c.then(|| repeating(beta_type, None, 0)),
            Operand::ScaleD => epilogue.scale_d.then(|| repeating(beta_type, None, 0)),
            Operand::ScaleAlpha => {
                epilogue.scale_alpha.map(|it| repeating(alpha_type, Some(it), 0))
            }
            Operand::Amax => epilogue.amax.map(|data_type| repeating(data_type, None, 0)),
            Operand::BlockScaleA => block_scale(0, m),
            Operand::BlockScaleB => block_scale(1, n),
        }
    }

    fn stored(&self, storage: Storage, data_type: DataType, [rows, columns]: [u64; 2]) -> Matrix {
        let step = storage.step.unwrap_or(1);
        let leading = storage.leading.unwrap_or(rows.saturating_mul(step));
        let packed = leading.saturating_mul(columns);
        let stride = storage.stride.filter(|_| self.batch > 1).unwrap_or(packed);
        let data_type = storage.data_type.unwrap_or(data_type);
        self.placed(data_type, [rows, columns], [step, leading, stride])
    }

    fn placed(&self, data_type: DataType, [rows, columns]: [u64; 2], steps: [u64; 3]) -> Matrix {
        let spans = [rows, columns, self.batch.into()].into_iter().zip(steps);
        let spans = spans.map(|(count, step)| count.saturating_sub(1).saturating_mul(step));
        let ([step, leading, stride], elements) = (steps, spans.fold(1, u64::saturating_add));
        Matrix { data_type, rows, columns, step, leading, stride, elements }
    }
}
