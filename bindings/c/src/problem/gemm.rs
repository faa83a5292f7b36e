//! GEMMs and groups of them, to and from their C struct.

use std::ffi::{CString, c_char};
use std::mem::offset_of;

use finddb::gemm::{Activation, Along, Bias, Operand, Scale, Storage};
use finddb::{Gemm, Problem, Result};

use super::finddb_problem;
use super::types::{DATA_TYPES, Numbering, read_types, write_types};
use crate::boundary::{array, c_string, create, fill, given, growable, invalid, optional_text};
use crate::status::finddb_status;

/// The values of an `activation` field. The host supplies the arguments of those from TANH on.
#[repr(C)]
pub enum finddb_activation {
    FINDDB_ACTIVATION_NONE = 0,
    FINDDB_ACTIVATION_RELU = 1,
    FINDDB_ACTIVATION_GELU = 2,
    FINDDB_ACTIVATION_SILU = 3,
    FINDDB_ACTIVATION_SIGMOID = 4,
    FINDDB_ACTIVATION_ABS = 5,
    FINDDB_ACTIVATION_TANH = 6,
    FINDDB_ACTIVATION_LEAKY_RELU = 7,
    FINDDB_ACTIVATION_CLIPPED_RELU = 8,
    FINDDB_ACTIVATION_CLAMP = 9,
    FINDDB_ACTIVATION_GELU_SCALING = 10,
    FINDDB_ACTIVATION_SWISH = 11,
}

const ACTIVATIONS: Numbering<Activation> = {
    use Activation::*;
    Numbering(
        "activation",
        &[
            None,
            Relu,
            Gelu,
            Silu,
            Sigmoid,
            Abs,
            Tanh,
            LeakyRelu,
            ClippedRelu,
            Clamp,
            GeluScaling,
            Swish,
        ],
    )
};

/// The values of `scale_a` and `scale_b`.
#[repr(C)]
pub enum finddb_scale {
    FINDDB_SCALE_NONE = 0,
    FINDDB_SCALE_SCALAR = 1,
    /// There is a number for each row of the result (A), or for each column (B).
    FINDDB_SCALE_VECTOR = 2,
}

const SCALES: Numbering<Scale> = Numbering("scale", &[Scale::None, Scale::Scalar, Scale::Vector]);

/// A buffer that a GEMM need not have.
#[repr(C)]
#[derive(Clone, Copy, Default, PartialEq)]
pub struct finddb_operand {
    /// Unless this flag is on, the other fields must be 0.
    pub is_used: u32,
    /// A finddb_data_type.
    pub data_type: u32,
    /// For a matrix, 0 in either field means packed. A bias has no leading dimension, and a batch
    /// stride of 0 repeats it. amax has neither field.
    pub leading: u64,
    pub batch_stride: u64,
}

/// C = alpha * op(A) * op(B) + beta * C, column-major as in BLAS. With the whole epilogue:
///
///     E    = alpha * scale_a * scale_b * op(A) * op(B) + beta * scale_c * C + bias
///     amax = max |activation(E)|
///     D    = scale_d * activation(E)
///
/// Its buffers are A, B and C, and then those that it has of D, the bias, the scales of A, B, C and
/// D, E and amax. Without D, the result goes to C. With a beta of 0, D takes the place of C.
#[repr(C)]
pub struct finddb_gemm {
    pub struct_size: usize,
    pub m: u32,
    pub n: u32,
    pub k: u32,
    /// A batch of 0 stands for 1.
    pub batch: u32,
    /// An alpha of 0 is refused unless `allow_zero_alpha` is on. A plain product has 1.
    pub alpha: f64,
    pub beta: f64,
    /// The leading dimensions and batch strides of A, B and C, in elements. An array that is all
    /// zero means that the matrices are packed.
    pub leading: [u64; 3],
    pub batch_strides: [u64; 3],
    /// A finddb_data_type.
    pub data_type: u32,
    /// The next five fields are flags, which are on unless they are 0.
    pub transpose_a: u32,
    pub transpose_b: u32,
    pub tf32: u32,
    pub allow_zero_alpha: u32,
    pub deterministic: u32,
    /// If this flag is on, A, B and C have the types in `data_types`, and `data_type` is ignored.
    pub mixed_types: u32,
    pub data_types: [u32; 3],
    pub d: finddb_operand,
    /// The bias has a value for each row, or with the flag `bias_per_column` for each column.
    pub bias: finddb_operand,
    pub e: finddb_operand,
    pub amax: finddb_operand,
    pub bias_per_column: u32,
    /// A finddb_activation.
    pub activation: u32,
    /// Each of these two is a finddb_scale.
    pub scale_a: u32,
    pub scale_b: u32,
    /// These two are flags for a scalar scale.
    pub scale_c: u32,
    pub scale_d: u32,
    /// Any other features, as the suffixes of a key, such as "_accFP16_sparsea_mxb32E8". It is NULL
    /// if there are none.
    pub suffixes: *const c_char,
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn finddb_problem_gemm(
    gemm: *const finddb_gemm,
    out: *mut *mut finddb_problem,
) -> finddb_status {
    // SAFETY: the caller's pointers are as the header asks.
    unsafe { create(out, || Problem::try_from(read(gemm, "gemm")?).map(Into::into)) }
}

/// Creates one problem of several GEMMs. Its buffers are those of the first, then of the second,
/// and so on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn finddb_problem_grouped_gemm(
    members: *const *const finddb_gemm,
    count: usize,
    out: *mut *mut finddb_problem,
) -> finddb_status {
    // SAFETY: the caller's pointers are as the header asks.
    unsafe {
        create(out, || {
            let members = array(members, count, "members")?.iter().map(|&it| read(it, "members"));
            Problem::grouped(members.collect::<Result<Vec<_>>>()?).map(Into::into)
        })
    }
}

/// Returns 1 for a GEMM, the number of members for a group, and 0 for other problems and NULL.
#[unsafe(no_mangle)]
pub extern "C" fn finddb_problem_gemm_count(problem: Option<&finddb_problem>) -> usize {
    problem.map_or(0, |it| it.problem.gemms().len())
}

/// Describes a GEMM, whose `index` is 0, or a member of a group. Leading dimensions and strides are
/// spelled out. Set `out->struct_size` first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn finddb_problem_get_gemm(
    problem: Option<&finddb_problem>,
    index: usize,
    out: *mut finddb_gemm,
) -> finddb_status {
    let describe = || {
        let finddb_problem { problem, suffixes, .. } = given(problem, "problem")?;
        let gemm = problem.gemms().get(index);
        let gemm = gemm.ok_or_else(|| invalid(format!("{problem} has no GEMM {index}")))?;
        let suffixes = suffixes.get_or_init(|| problem.gemms().iter().map(suffixes_of).collect());
        let suffixes = suffixes[index].as_ref().map_err(Clone::clone)?;
        let suffixes = if suffixes.is_empty() { std::ptr::null() } else { suffixes.as_ptr() };
        Ok(finddb_gemm { suffixes, ..finddb_gemm::of(gemm)? })
    };
    // SAFETY: the caller's pointers are as the header asks.
    unsafe { fill(out, describe) }
}

unsafe fn read(gemm: *const finddb_gemm, name: &str) -> Result<Gemm> {
    // SAFETY: the caller's pointers are as the header asks.
    let (given, suffixes) = unsafe {
        let given = growable(gemm, offset_of!(finddb_gemm, tf32), name)?;
        let suffixes = optional_text(given.suffixes, "suffixes")?.unwrap_or_default();
        (given, suffixes)
    };
    let gemm = given.without_suffixes()?;
    if given.alpha == 0.0 && given.allow_zero_alpha == 0 {
        let complaint = "alpha is 0, which leaves the product out: set it to 1 for a plain GEMM";
        // A struct from before the flag has no way to say that it means 0.
        if given.struct_size > offset_of!(finddb_gemm, allow_zero_alpha) {
            return Err(invalid(format!("{complaint}, or set allow_zero_alpha")));
        }
        log::warn!("{complaint}");
    }
    if suffixes.is_empty() {
        return Ok(gemm);
    } else if !suffixes.starts_with('_') {
        return Err(invalid(format!("suffixes is `{suffixes}`, but each starts with `_`")));
    }
    let problem: Problem = format!("{}{suffixes}", Problem::try_from(gemm)?).parse()?;
    let mut whole = problem.gemms()[0].clone();
    // A key holds neither determinism nor the exact scalars.
    whole.deterministic = given.deterministic != 0;
    Ok(whole.with_scalars(given.alpha, given.beta))
}

/// Returns the suffixes of a GEMM's key that the struct's other fields do not account for.
fn suffixes_of(gemm: &Gemm) -> Result<CString> {
    let whole = Problem::try_from(gemm.clone())?;
    let part = Problem::try_from(finddb_gemm::of(gemm)?.without_suffixes()?)?;
    let is_new = |suffix: &&str| part.key().split('_').all(|known| known != *suffix);
    let suffixes = whole.key().split('_').filter(is_new).flat_map(|suffix| ["_", suffix]);
    Ok(c_string(&suffixes.collect::<String>()))
}

impl finddb_gemm {
    fn without_suffixes(&self) -> Result<Gemm> {
        let mut gemm = Gemm::new(self.m, self.n, self.k)
            .with_batch(self.batch.max(1))
            .with_transposes(self.transpose_a != 0, self.transpose_b != 0)
            .with_types(read_types(self.data_type, self.mixed_types, self.data_types)?)
            .with_tf32(self.tf32 != 0)
            .with_scalars(self.alpha, self.beta)
            .with_activation(ACTIVATIONS.value(self.activation)?)
            .with_scales(SCALES.value(self.scale_a)?, SCALES.value(self.scale_b)?);
        if self.leading != [0; 3] {
            gemm = gemm.with_leading(self.leading);
        }
        if self.batch_strides != [0; 3] {
            gemm = gemm.with_strides(self.batch_strides);
        }
        (gemm.d, gemm.deterministic) = (self.d.storage("d")?, self.deterministic != 0);
        let epilogue = &mut gemm.epilogue;
        (epilogue.scale_c, epilogue.scale_d) = (self.scale_c != 0, self.scale_d != 0);
        epilogue.e = self.e.storage("e")?;
        epilogue.amax = self.amax.storage("amax")?.and_then(|it| it.data_type);
        epilogue.bias = self.bias.storage("bias")?.and_then(|it| it.data_type).map(Bias::new);
        if let Some(bias) = &mut epilogue.bias {
            bias.along = if self.bias_per_column == 0 { Along::M } else { Along::N };
            bias.stride = self.bias.batch_stride;
        }
        Ok(gemm)
    }

    fn of(gemm: &Gemm) -> Result<Self> {
        let (matrices, epilogue) = (gemm.matrices(), &gemm.epilogue);
        let (data_type, mixed_types, data_types) = write_types(matrices.map(|it| it.data_type))?;
        let operand = |operand| {
            let Some(matrix) = gemm.matrix(operand) else { return Ok(finddb_operand::default()) };
            let is_matrix = matches!(operand, Operand::D | Operand::E);
            DATA_TYPES.number(matrix.data_type).map(|data_type| finddb_operand {
                is_used: 1,
                data_type,
                leading: if is_matrix { matrix.leading } else { 0 },
                batch_stride: matrix.stride,
            })
        };
        Ok(Self {
            struct_size: size_of::<Self>(),
            m: gemm.m,
            n: gemm.n,
            k: gemm.k,
            batch: gemm.batch,
            alpha: gemm.alpha,
            beta: gemm.beta,
            leading: matrices.map(|it| it.leading),
            batch_strides: matrices.map(|it| it.stride),
            data_type,
            transpose_a: gemm.transpose_a.into(),
            transpose_b: gemm.transpose_b.into(),
            tf32: gemm.tf32.into(),
            allow_zero_alpha: (gemm.alpha == 0.0).into(),
            deterministic: gemm.deterministic.into(),
            mixed_types,
            data_types,
            d: operand(Operand::D)?,
            bias: operand(Operand::Bias)?,
            e: operand(Operand::E)?,
            amax: operand(Operand::Amax)?,
            bias_per_column: epilogue.bias.is_some_and(|it| it.along == Along::N).into(),
            activation: ACTIVATIONS.number(epilogue.activation)?,
            scale_a: SCALES.number(epilogue.scale_a)?,
            scale_b: SCALES.number(epilogue.scale_b)?,
            scale_c: epilogue.scale_c.into(),
            scale_d: epilogue.scale_d.into(),
            suffixes: std::ptr::null(),
        })
    }
}

impl finddb_operand {
    fn storage(&self, name: &str) -> Result<Option<Storage>> {
        if *self == Self::default() {
            return Ok(None);
        } else if self.is_used == 0 {
            return Err(invalid(format!("{name} has fields that are set, but is_used is not")));
        }
        let mut storage = Storage::of(DATA_TYPES.value(self.data_type)?);
        [storage.leading, storage.stride] =
            [self.leading, self.batch_stride].map(|it| Some(it).filter(|&it| it != 0));
        Ok(Some(storage))
    }
}
