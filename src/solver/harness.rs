//! The buffers that a problem's solvers work on, and the reference that their output is checked
//! against.

use std::fmt;
use std::sync::Arc;

use super::check::tolerance::{gemm_tolerance, sum_tolerance};
use super::{CpuBuffers, GpuProgram, Tolerance, epsilon};
use crate::error::{Result, invalid, require};
use crate::gemm::{Feature, Operand};
use crate::hash::stable_hash;
use crate::problem::element;
use crate::{Conv, DataType, Direction, Gemm, Problem};

/// What a solver does with a buffer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, bincode::Encode, bincode::Decode)]
#[non_exhaustive]
pub enum Role {
    /// The solver only reads the buffer, which holds random values from -1 to 1.
    Input,
    /// The solver writes the whole buffer, which is poisoned before a check.
    Output,
    /// The solver reads and writes the buffer. It is filled like an input, and restored before a
    /// check.
    InOut,
}

/// How a buffer that solvers write is compared with the right one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, bincode::Encode, bincode::Decode)]
#[non_exhaustive]
pub enum Compare {
    /// Each element must agree. This is the default.
    Elements,
    /// The total of the written elements must agree, as where each block writes a partial sum.
    Sum,
    /// The buffer is scratch, and may hold anything.
    Nothing,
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
    /// The name that messages use in place of the buffer's number.
    pub name: Option<String>,
    /// What an input holds in place of random values: the bytes of every element, or of one that
    /// is repeated.
    pub content: Option<Arc<[u8]>>,
    /// How it is compared, if it is written.
    pub compare: Compare,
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
        Self { role, data_type, elements, name: None, content: None, compare: Compare::Elements }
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

    /// Sets its [`compare`](Self::compare).
    #[must_use]
    pub fn compared_by(self, compare: Compare) -> Self {
        Self { compare, ..self }
    }

    /// Whether it holds given floating-point values that are all zeros or NaNs.
    fn is_blank(&self) -> bool {
        let is_blank =
            |bytes| element::all(self.data_type, bytes).all(|it| it == 0.0 || it.is_nan());
        self.is_real() && self.content.as_deref().is_some_and(is_blank)
    }

    fn is_real(&self) -> bool {
        epsilon(self.data_type) > 0.0
    }

    /// How messages name the buffer of this number.
    pub(crate) fn label(&self, number: usize) -> String {
        self.name.as_ref().map_or_else(|| format!("buffer {number}"), |name| format!("`{name}`"))
    }

    /// The size in bytes.
    pub fn bytes(&self) -> u64 {
        self.elements.saturating_mul(self.data_type.size())
    }
}

type CpuReference = dyn Fn(CpuBuffers<'_>) -> Result<()> + Send + Sync;

/// What computes the right output. It gets the same buffers as a solver, with no workspace
/// unless the harness says so.
#[derive(Clone)]
#[non_exhaustive]
pub enum Reference {
    /// There is no reference. Only writes outside the buffers are caught, and answers say that they
    /// are unchecked.
    None,
    /// The default config and a few others are heard as witnesses, and the output on which they
    /// agree is taken to be right.
    Witnesses,
    /// finddb's own reference for a convolution or a GEMM.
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
            Self::Witnesses => "Witnesses",
            Self::BuiltIn => "BuiltIn",
            Self::Cpu(_) => "Cpu",
            Self::Gpu(_) => "Gpu",
            Self::Values(_) => "Values",
        })
    }
}

/// The buffers of one problem, with the reference and tolerance by which outputs are checked.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Harness {
    /// The buffers, in the order solvers get them.
    pub buffers: Vec<Buffer>,
    /// What computes the right output.
    pub reference: Reference,
    /// How far outputs may lie from the reference.
    pub tolerance: Tolerance,
    /// Replaces `tolerance` with the default [`Rule`](crate::check::Rule) for each output. This
    /// suits operations whose rounding is unknown.
    pub tolerance_by_scale: bool,
    /// The bytes of workspace that a [`Reference::Gpu`] needs.
    pub reference_workspace: u64,
    /// Stands for the code of a [`Reference::Cpu`], which finddb cannot see. Change it when you mend
    /// that code, and candidates are checked again.
    pub version: String,
    /// A hook compares the outputs, so the bench must hand them over in full.
    pub(crate) has_hook: bool,
    /// The request files its times as plain ones, so they must not be taken as in a model.
    pub(crate) is_timed_plainly: bool,
}

impl Harness {
    /// A harness with the given parts.
    pub fn new(buffers: Vec<Buffer>, reference: Reference, tolerance: Tolerance) -> Self {
        Self {
            buffers,
            reference,
            tolerance,
            tolerance_by_scale: false,
            reference_workspace: 0,
            version: String::new(),
            has_hook: false,
            is_timed_plainly: false,
        }
    }

    /// A hash of what decides the right output, or `None` if there is no reference.
    pub(crate) fn reference_identity(&self) -> Option<u64> {
        let (program, values) = match &self.reference {
            Reference::None | Reference::Witnesses => return None,
            Reference::BuiltIn | Reference::Cpu(_) => (Vec::new(), &[][..]),
            Reference::Gpu(program) => (program.identity().to_le_bytes().into(), &[][..]),
            Reference::Values(values) => (Vec::new(), &values[..]),
        };
        let contents = self.buffers.iter().filter_map(|it| it.content.as_ref()).chain(values);
        let parts = [self.version.as_bytes(), &program].into_iter().chain(contents.map(|it| &**it));
        Some(stable_hash(parts) as u64)
    }

    /// Whether all floating-point inputs are zeros or NaNs, as in a server's warm-up.
    pub(crate) fn has_blank_inputs(&self) -> bool {
        self.buffers.iter().all(|it| it.role != Role::Input || !it.is_real() || it.is_blank())
    }

    /// Puts random values in the floating-point inputs that are zeros or NaNs, so that a check can
    /// fail. With `and_outputs`, buffers that are read and written get them too, since they may
    /// hold the answer already. Returns whether anything changed.
    pub(crate) fn randomise(&mut self, and_outputs: bool) -> bool {
        if matches!(self.reference, Reference::None | Reference::Values(_)) {
            return false;
        }
        let mut replace = |is_chosen: &dyn Fn(&Buffer) -> bool| {
            let chosen = self.buffers.iter_mut().filter(|it| is_chosen(it));
            chosen.filter_map(|it| it.content.take()).count() > 0
        };
        replace(&|it| it.role == Role::Input && it.is_blank())
            || (and_outputs && replace(&|it| it.role == Role::InOut && it.is_real()))
    }

    /// Fails if a buffer's content or a reference value has the wrong size.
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

    /// The GEMM features that the built-in reference computes. With any other feature, outputs go
    /// unchecked.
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
        let is_checked = conv.plain_type().is_some_and(|it| !it.is_opaque());
        let reference = if is_checked { Reference::BuiltIn } else { Reference::None };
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
