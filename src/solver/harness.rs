//! The buffers that a problem's solvers work on, and how their output is judged.

use std::fmt;
use std::sync::Arc;

use super::{CpuBuffers, GpuProgram};
use crate::error::{Result, invalid, require};
use crate::gemm::{Epilogue, Feature, Operand};
use crate::{Conv, DataType, Direction, Gemm, Problem};

/// What a solver does with a buffer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, bincode::Encode, bincode::Decode)]
#[non_exhaustive]
pub enum Role {
    /// Read only. Filled with random values from -1 to 1.
    Input,
    /// Written in full. Poisoned before a check.
    Output,
    /// Read and written. Filled like an input, and restored before a check.
    InOut,
}

/// One of the buffers that the runner gives to a solver.
#[derive(Debug, Clone, PartialEq, bincode::Encode, bincode::Decode)]
#[non_exhaustive]
pub struct Buffer {
    /// What a solver does with it.
    pub role: Role,
    /// The elements' type.
    pub data_type: DataType,
    /// The number of elements.
    pub elements: u64,
    /// What messages call it, in place of its number.
    pub name: Option<String>,
    /// What an input holds in place of random values: the bytes of every element, or of one that
    /// is repeated.
    pub content: Option<Arc<[u8]>>,
}

impl Buffer {
    /// A buffer of `elements` values. Complex numbers are held as their parts, and the FNUZ, 6-bit,
    /// 4-bit and E8 types as a byte each.
    pub fn new(role: Role, data_type: DataType, elements: u64) -> Self {
        let (data_type, elements) = match data_type {
            DataType::Complex32 => (DataType::F32, elements.saturating_mul(2)),
            DataType::Complex64 => (DataType::F64, elements.saturating_mul(2)),
            _ if data_type.is_opaque() => (DataType::I8, elements),
            _ => (data_type, elements),
        };
        Self { role, data_type, elements, name: None, content: None }
    }

    /// Sets its [`name`](Self::name).
    #[must_use]
    pub fn named(self, name: &str) -> Self {
        Self { name: Some(name.to_owned()), ..self }
    }

    /// Sets its [`content`](Self::content).
    #[must_use]
    pub fn holding(self, content: impl Into<Arc<[u8]>>) -> Self {
        Self { content: Some(content.into()), ..self }
    }

    /// The size in bytes.
    pub fn bytes(&self) -> u64 {
        self.elements.saturating_mul(self.data_type.size())
    }
}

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
    /// The most elements in [`sample_of`](Self::sample_of).
    pub(crate) const SAMPLE: usize = 128;

    /// A tolerance with the given parts.
    pub fn new(absolute: f64, relative: f64) -> Self {
        Self { absolute, relative }
    }

    /// What rounding can do to a sum of `length` products of random values from -1 to 1, kept in
    /// at least fp32 and rounded once to `data_type`. A single lost product is far outside it.
    pub fn for_sum(data_type: DataType, length: u64) -> Self {
        let accumulator = if data_type == DataType::F64 { data_type } else { DataType::F32 };
        // Each of `length` additions errs by an epsilon of a sum that grows as its root.
        Self::new(epsilon(accumulator) * (length as f64 + 16.0), 2.0 * epsilon(data_type))
    }

    fn loosest(self, other: Self) -> Self {
        Self::new(self.absolute.max(other.absolute), self.relative.max(other.relative))
    }

    /// Widens the tolerance for matrix cores, which cut a running sum rather than round it. Their
    /// errors, one for each 16 products, all lean one way. The cap keeps lost products in sight.
    fn allowing_cores(self, inputs: DataType, length: u64) -> Self {
        let drift = epsilon(DataType::F32) * (length as f64).powf(1.5) / 32.0;
        let drift = if inputs.size() == 2 { drift.min(0.25) } else { 0.0 };
        Self::new(self.absolute + drift, self.relative)
    }

    /// Widens the tolerance for inputs that are cut to TF32's ten bits.
    fn allowing_tf32(self, length: u64) -> Self {
        let cut = 2.0 * epsilon(DataType::F16);
        Self::new(self.absolute + cut * (length as f64).sqrt(), self.relative + cut)
    }

    /// For values of unknown making: half the type's digits must agree, at their typical size.
    pub(crate) fn at_scale(data_type: DataType, reference: &[f64]) -> Self {
        // Masked scores are set to -1e4, -1e9 or the type's least value, which would hide any error.
        const HIGHEST_MASK: f64 = -9e3;
        let finite = reference.iter().copied().filter(|value| value.is_finite());
        let lowest = finite.clone().fold(0.0, f64::min);
        let unmasked = finite.filter(|&value| lowest > HIGHEST_MASK || value > 0.99 * lowest);
        let scale = unmasked.map(f64::abs).sum::<f64>() / reference.len().max(1) as f64;
        let digits = epsilon(data_type).sqrt();
        Self::new(digits * scale, digits)
    }

    /// The elements that stand for the scale of an output.
    pub(crate) fn sample_of(elements: u64) -> impl Iterator<Item = u64> {
        // Not at even steps, which could all fall on one column.
        let mut random = fastrand::Rng::with_seed(0);
        let is_short = elements <= Self::SAMPLE as u64;
        (0..elements)
            .take(Self::SAMPLE)
            .map(move |at| if is_short { at } else { random.u64(..elements) })
    }

    /// Whether `got` is close enough. A NaN passes only where the reference has one.
    pub(crate) fn accepts(&self, got: f64, reference: f64) -> bool {
        if !reference.is_finite() {
            return got == reference || (got.is_nan() && reference.is_nan());
        }
        (got - reference).abs() <= self.absolute + self.relative * reference.abs()
    }
}

/// The gap between 1 and the next value of the type.
fn epsilon(data_type: DataType) -> f64 {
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

type CpuReference = dyn Fn(CpuBuffers<'_>) -> Result<()> + Send + Sync;

/// What computes the right output. It gets the same buffers as a solver, with no workspace
/// unless the harness says so.
#[derive(Clone)]
#[non_exhaustive]
pub enum Reference {
    /// Nothing: only writes outside the buffers are caught, and answers say they are unchecked.
    None,
    /// finddb's own, for a convolution or a GEMM.
    BuiltIn,
    /// A function, for the CPU runner.
    Cpu(Arc<CpuReference>),
    /// Kernels, for the GPU runner.
    Gpu(GpuProgram),
    /// The right bytes of each buffer that is written, in order.
    Values(Vec<Arc<[u8]>>),
}

impl fmt::Debug for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::None => "None",
            Self::BuiltIn => "BuiltIn",
            Self::Cpu(_) => "Cpu",
            Self::Gpu(_) => "Gpu",
            Self::Values(_) => "Values",
        })
    }
}

/// The buffers of one problem, and the judge of what solvers write to them.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Harness {
    /// The buffers, in the order solvers get them.
    pub buffers: Vec<Buffer>,
    /// What computes the right output.
    pub reference: Reference,
    /// How far outputs may lie from it.
    pub tolerance: Tolerance,
    /// In place of the tolerance, asks that half the digits of each output's type agree, at the
    /// typical size of the reference's values. It suits operations whose rounding is unknown.
    pub tolerance_by_scale: bool,
    /// The bytes of workspace that a [`Reference::Gpu`] needs.
    pub reference_workspace: u64,
}

impl Harness {
    /// A harness with the given parts.
    pub fn new(buffers: Vec<Buffer>, reference: Reference, tolerance: Tolerance) -> Self {
        Self { buffers, reference, tolerance, tolerance_by_scale: false, reference_workspace: 0 }
    }

    /// Fails if given bytes do not fit their buffers.
    pub(crate) fn validate(&self) -> Result<()> {
        for (at, buffer) in self.buffers.iter().enumerate() {
            let length = buffer.content.as_ref().map_or(buffer.bytes(), |it| it.len() as u64);
            let fits = [buffer.bytes(), buffer.data_type.size()].contains(&length);
            require!(fits, "buffer {at} has {} bytes, and its content {length}", buffer.bytes());
        }
        if let Reference::Values(values) = &self.reference {
            let written = self.buffers.iter().filter(|buffer| buffer.role != Role::Input);
            let wanted: Vec<_> = written.map(Buffer::bytes).collect();
            let given: Vec<_> = values.iter().map(|bytes| bytes.len() as u64).collect();
            require!(given == wanted, "the outputs have {wanted:?} bytes, the reference {given:?}");
        }
        Ok(())
    }

    /// The GEMM features that the built-in reference computes. Outputs go unchecked with others.
    pub const CHECKED_FEATURES: &[Feature] = &[
        Feature::Fp8,
        Feature::Integers,
        Feature::RowStep,
        Feature::Grouped,
        Feature::Fp64,
        Feature::MixedTypes,
        Feature::SeparateD,
        Feature::Bias,
        Feature::Activation,
        Feature::Scales,
        Feature::E,
        Feature::Amax,
    ];

    /// The harness of a convolution or a GEMM. A GEMM's buffers are its [`Gemm::operands`].
    pub fn built_in(problem: &Problem) -> Result<Self> {
        let harness = problem.as_conv().map(Self::of_conv);
        harness.or_else(|| Self::of_gemms(problem)).ok_or_else(|| {
            invalid!("the buffers of `{problem}` are unknown: give its solvers a harness")
        })
    }

    fn of_conv(conv: &Conv) -> Self {
        let output = match conv.direction() {
            Direction::BackwardData => 0,
            Direction::BackwardWeights => 1,
            Direction::Forward => 2,
        };
        let buffers = conv.tensors().iter().enumerate().map(|(at, tensor)| {
            let role = if at == output { Role::Output } else { Role::Input };
            Buffer::new(role, tensor.data_type, tensor.elements())
        });
        let data_type = conv.tensors()[output].data_type;
        let tolerance = sum_tolerance(data_type, conv.sum_length(), conv.descriptor().tf32);
        let reference = conv
            .plain_type()
            .filter(|it| !it.is_opaque())
            .map_or(Reference::None, |_| Reference::BuiltIn);
        Self::new(buffers.collect(), reference, tolerance)
    }

    fn of_gemms(problem: &Problem) -> Option<Self> {
        let members = problem.gemms();
        let tolerance = members.iter().map(gemm_tolerance).reduce(Tolerance::loosest)?;
        let buffers = members.iter().flat_map(|gemm| {
            gemm.operands().map(move |(operand, matrix)| {
                // Gaps between columns belong to the caller, so a solver must leave them as they were.
                let dense = [matrix.columns, gemm.batch.into()]
                    .into_iter()
                    .fold(matrix.rows, u64::saturating_mul);
                let is_read =
                    matrix.elements > dense || (operand == Operand::C && gemm.beta != 0.0);
                let role = match gemm.writes(operand) {
                    false => Role::Input,
                    true if is_read => Role::InOut,
                    true => Role::Output,
                };
                Buffer::new(role, matrix.data_type, matrix.elements)
            })
        });
        let mut matrices = members.iter().flat_map(Gemm::operands);
        let is_checked = problem.unsupported_feature(Self::CHECKED_FEATURES).is_none()
            && !matrices.any(|(_, matrix)| matrix.data_type.is_opaque());
        let reference = if is_checked { Reference::BuiltIn } else { Reference::None };
        Some(Self::new(buffers.collect(), reference, tolerance))
    }
}

/// One tolerance serves all outputs, so it is that of the least precise.
fn gemm_tolerance(gemm: &Gemm) -> Tolerance {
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
        // The steps of an 8-bit float stop shrinking well above zero.
        tolerance.absolute += rounding / 64.0;
    }
    tolerance
}

fn sum_tolerance(data_type: DataType, length: u64, tf32: bool) -> Tolerance {
    let tolerance = Tolerance::for_sum(data_type, length).allowing_cores(data_type, length);
    if tf32 && data_type == DataType::F32 { tolerance.allowing_tf32(length) } else { tolerance }
}
