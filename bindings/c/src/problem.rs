//! Problems: a host's own, convolutions and GEMMs.

use std::ffi::{CString, c_char};
use std::mem::offset_of;

use finddb::{Conv, ConvDescriptor, DataType, Direction, Gemm, Layout, Problem, Result};

use crate::boundary::{array, c_string, create, destroy, give, given, growable, invalid, text};
use crate::status::finddb_status;

/// An operation, and everything that decides which candidate is fastest.
pub struct finddb_problem {
    pub(crate) problem: Problem,
    key: CString,
}

impl From<Problem> for finddb_problem {
    fn from(problem: Problem) -> Self {
        Self { key: c_string(problem.key()), problem }
    }
}

/// The values of a `data_type` field.
#[repr(C)]
#[allow(dead_code)]
pub enum finddb_data_type {
    FINDDB_FP32 = 0,
    FINDDB_FP16 = 1,
    FINDDB_BF16 = 2,
    FINDDB_FP64 = 3,
    FINDDB_INT8 = 4,
}

/// The values of a `direction` field.
#[repr(C)]
#[allow(dead_code)]
pub enum finddb_direction {
    FINDDB_FORWARD = 0,
    FINDDB_BACKWARD_DATA = 1,
    FINDDB_BACKWARD_WEIGHTS = 2,
}

/// A convolution over packed tensors. Its buffers are x, w and y.
#[repr(C)]
pub struct finddb_conv {
    pub struct_size: usize,
    /// This is 2 or 3. The arrays below are filled from the front.
    pub spatial_dims: u32,
    /// The input's sizes are N, C, (D,) H, W, whatever the layout.
    pub x: [u32; 5],
    /// The weights' sizes are K, C / groups, (D,) H, W.
    pub w: [u32; 5],
    pub pads: [u32; 3],
    /// In strides, dilations and groups, 0 stands for 1.
    pub strides: [u32; 3],
    pub dilations: [u32; 3],
    pub groups: u32,
    /// A finddb_direction.
    pub direction: u32,
    /// A finddb_data_type.
    pub data_type: u32,
    /// The next three fields are flags, which are on unless they are 0.
    pub channels_last: u32,
    pub deterministic: u32,
    pub tf32: u32,
}

/// C = alpha * op(A) * op(B) + beta * C, column-major as in BLAS. Its buffers are A, B and C.
#[repr(C)]
pub struct finddb_gemm {
    pub struct_size: usize,
    pub m: u32,
    pub n: u32,
    pub k: u32,
    /// A batch of 0 stands for 1.
    pub batch: u32,
    pub alpha: f64,
    pub beta: f64,
    /// The leading dimensions and batch strides of A, B and C, in elements. An array that is all
    /// zero means that the matrices are packed.
    pub leading: [u64; 3],
    pub batch_strides: [u64; 3],
    /// A finddb_data_type.
    pub data_type: u32,
    /// The next three fields are flags, which are on unless they are 0.
    pub transpose_a: u32,
    pub transpose_b: u32,
    pub tf32: u32,
}

/// Creates a problem of the host's own, with whole numbers as its fields.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn finddb_problem_create(
    primitive: *const c_char,
    names: *const *const c_char,
    values: *const i64,
    count: usize,
    out: *mut *mut finddb_problem,
) -> finddb_status {
    // SAFETY: the caller's pointers are as the header asks.
    unsafe {
        create(out, || {
            let fields = array(names, count, "names")?.iter().zip(array(values, count, "values")?);
            let fields = fields.map(|(&name, &value)| Ok((text(name, "names")?, value)));
            let fields = fields.collect::<Result<Vec<_>>>()?;
            Problem::new(text(primitive, "primitive")?, fields).map(Into::into)
        })
    }
}

/// Creates the problem for a key of any kind, such as "blur:type=half,width=1920".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn finddb_problem_parse(
    key: *const c_char,
    out: *mut *mut finddb_problem,
) -> finddb_status {
    // SAFETY: the caller's pointers are as the header asks.
    unsafe { create(out, || text(key, "key")?.parse::<Problem>().map(Into::into)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn finddb_problem_conv(
    conv: *const finddb_conv,
    out: *mut *mut finddb_problem,
) -> finddb_status {
    // SAFETY: the caller's pointers are as the header asks.
    unsafe { create(out, || growable(conv, offset_of!(finddb_conv, tf32), "conv")?.problem()) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn finddb_problem_gemm(
    gemm: *const finddb_gemm,
    out: *mut *mut finddb_problem,
) -> finddb_status {
    // SAFETY: the caller's pointers are as the header asks.
    unsafe { create(out, || growable(gemm, offset_of!(finddb_gemm, tf32), "gemm")?.problem()) }
}

/// Returns the canonical key, or "" for NULL.
#[unsafe(no_mangle)]
pub extern "C" fn finddb_problem_key(problem: Option<&finddb_problem>) -> *const c_char {
    problem.map_or(c"", |it| &it.key).as_ptr()
}

/// Gives a whole-number field of a host's problem.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn finddb_problem_int(
    problem: Option<&finddb_problem>,
    name: *const c_char,
    out: *mut i64,
) -> finddb_status {
    // SAFETY: the caller's pointers are as the header asks.
    unsafe {
        give(out, || {
            let problem = &given(problem, "problem")?.problem;
            let fields =
                problem.fields().ok_or_else(|| invalid(format!("{problem} has no fields")));
            fields?.int(text(name, "name")?)
        })
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn finddb_problem_destroy(problem: Option<Box<finddb_problem>>) {
    destroy(problem);
}

impl finddb_conv {
    fn problem(&self) -> Result<finddb_problem> {
        use Direction::{BackwardData, BackwardWeights, Forward};
        let dims @ 2..=3 = self.spatial_dims as usize else {
            return Err(invalid(format!("spatial_dims is {}, not 2 or 3", self.spatial_dims)));
        };
        let [strides, dilations] = [self.strides, self.dilations].map(|it| it.map(|n| n.max(1)));
        let descriptor =
            ConvDescriptor::new(&self.pads[..dims], &strides[..dims], &dilations[..dims])
                .groups(self.groups.max(1))
                .deterministic(self.deterministic != 0)
                .tf32(self.tf32 != 0);
        let layout = if self.channels_last == 0 { Layout::Nchw } else { Layout::Nhwc };
        let directions = [Forward, BackwardData, BackwardWeights];
        let conv = Conv::new(&self.x[..dims + 2], &self.w[..dims + 2], descriptor)?
            .with_direction(numbered(&directions, self.direction, "direction")?)
            .with_data_type(data_type(self.data_type)?)
            .with_layouts(layout, layout, layout);
        Problem::try_from(conv).map(Into::into)
    }
}

impl finddb_gemm {
    fn problem(&self) -> Result<finddb_problem> {
        let mut gemm = Gemm::new(self.m, self.n, self.k)
            .with_batch(self.batch.max(1))
            .with_transposes(self.transpose_a != 0, self.transpose_b != 0)
            .with_data_type(data_type(self.data_type)?)
            .with_tf32(self.tf32 != 0)
            .with_scalars(self.alpha, self.beta);
        if self.leading != [0; 3] {
            gemm = gemm.with_leading(self.leading);
        }
        if self.batch_strides != [0; 3] {
            gemm = gemm.with_strides(self.batch_strides);
        }
        Problem::try_from(gemm).map(Into::into)
    }
}

fn data_type(number: u32) -> Result<DataType> {
    use DataType::{Bf16, F16, F32, F64, I8};
    numbered(&[F32, F16, Bf16, F64, I8], number, "data_type")
}

fn numbered<T: Copy>(values: &[T], number: u32, name: &str) -> Result<T> {
    values.get(number as usize).copied().ok_or_else(|| invalid(format!("unknown {name} {number}")))
}
