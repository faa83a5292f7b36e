//! How far an output may differ from the reference.

use crate::gemm::Epilogue;
use crate::{DataType, Gemm};

/// How far an output may lie from the reference: `absolute + relative * |reference|`.
#[derive(Debug, Clone, Copy, PartialEq, bincode::Encode, bincode::Decode)]
#[non_exhaustive]
pub struct Tolerance {
    /// The error allowed whatever the value.
    pub absolute: f64,
    /// The further error allowed, as a fraction of the value.
    pub relative: f64,
}

impl Tolerance {
    /// A tolerance with the given parts.
    pub fn new(absolute: f64, relative: f64) -> Self {
        Self { absolute, relative }
    }

    /// The rounding error of a sum of `length` products of random values from -1 to 1, accumulated
    /// in at least fp32 and rounded once to `data_type`. A single lost product lies far outside it.
    pub fn for_sum(data_type: DataType, length: u64) -> Self {
        let accumulator = if data_type == DataType::F64 { data_type } else { DataType::F32 };
        // Each addition errs by an epsilon of a sum of size `sqrt(length)`, and `length` such
        // errors add up as a random walk.
        Self::new(epsilon(accumulator) * (length as f64 + 16.0), 2.0 * epsilon(data_type))
    }

    pub(crate) fn loosest(self, other: Self) -> Self {
        Self::new(self.absolute.max(other.absolute), self.relative.max(other.relative))
    }

    /// Widens the tolerance for matrix cores, which truncate the running sum once every 16
    /// products, so that their errors all have one sign. The cap ensures that a lost product is
    /// still detected.
    fn allowing_cores(self, inputs: DataType, length: u64) -> Self {
        let drift = epsilon(DataType::F32) * (length as f64).powf(1.5) / 32.0;
        let drift = if inputs.size() == 2 { drift.min(0.25) } else { 0.0 };
        Self::new(self.absolute + drift, self.relative)
    }

    /// Widens the tolerance for inputs that are truncated to TF32's ten mantissa bits.
    fn allowing_tf32(self, length: u64) -> Self {
        let cut = 2.0 * epsilon(DataType::F16);
        Self::new(self.absolute + cut * (length as f64).sqrt(), self.relative + cut)
    }

    /// Whether `got` is close enough. A NaN passes only where the reference has one.
    pub(crate) fn accepts(&self, got: f64, reference: f64) -> bool {
        if !reference.is_finite() {
            return got == reference || (got.is_nan() && reference.is_nan());
        }
        (got - reference).abs() <= self.absolute + self.relative * reference.abs()
    }
}

/// The machine epsilon: the gap between 1 and the next value of the type. It is zero for integers.
pub(crate) fn epsilon(data_type: DataType) -> f64 {
    match data_type {
        DataType::F64 => f64::EPSILON,
        DataType::F32 => f32::EPSILON.into(),
        DataType::F16 => 2f64.powi(-10),
        DataType::Bf16 => 2f64.powi(-7),
        DataType::F8 => 2f64.powi(-3),
        DataType::Bf8 => 2f64.powi(-2),
        _ => 0.0,
    }
}

/// One tolerance serves all of a GEMM's outputs, so it is that of the least precise output.
pub(crate) fn gemm_tolerance(gemm: &Gemm) -> Tolerance {
    let outputs = gemm.operands().filter(|(operand, _)| gemm.writes(*operand));
    let rounding = outputs.map(|(_, matrix)| epsilon(matrix.data_type)).fold(0.0, f64::max);
    let (length, sums) = (u64::from(gemm.k), gemm.accumulator_type());
    let mut tolerance = Tolerance::for_sum(sums, length).allowing_cores(gemm.data_type, length);
    tolerance.relative = tolerance.relative.max(2.0 * rounding);
    if sums.size() < 4 {
        tolerance.absolute = epsilon(sums) * (length as f64 / 2.0 + 4.0);
    }
    if gemm.tf32 {
        tolerance = tolerance.allowing_tf32(length);
    }
    tolerance.absolute *= gemm.alpha.abs().max(gemm.beta.abs());
    if gemm.epilogue != Epilogue::default() {
        // A bias can cancel the sum, and an activation takes several steps.
        tolerance.absolute += 32.0 * epsilon(gemm.epilogue.activation_type.unwrap_or(sums));
    }
    if gemm.result_type().size() == 1 {
        // An 8-bit float becomes subnormal well above zero, where its error is absolute.
        tolerance.absolute += rounding / 64.0;
    }
    tolerance
}

pub(crate) fn sum_tolerance(data_type: DataType, length: u64, tf32: bool) -> Tolerance {
    let tolerance = Tolerance::for_sum(data_type, length).allowing_cores(data_type, length);
    if tf32 && data_type == DataType::F32 { tolerance.allowing_tf32(length) } else { tolerance }
}
