//! The functions that we call in the vendors' GEMM libraries.

use std::ffi::{c_char, c_int, c_uint, c_void};

use super::table::{Status, table};
use super::{Called, Errors, Handle, Library, Vendor};

/// `cublasLtMatmulHeuristicResult_t`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Proposal {
    pub algorithm: [u64; 8],
    pub workspace: usize,
    rest: [u32; 6],
}

/// `hipblasLtMatmulHeuristicResult_t`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct HipProposal {
    /// The algorithm starts with the solution's index.
    pub algorithm: [u64; 3],
    pub workspace: usize,
    pub status: Status,
    rest: [u32; 5],
}

const _: () = assert!(size_of::<HipProposal>() == 56);

type Device = *mut c_void;
/// A float or a double in main memory.
type Scalar = *const u64;

// The two libraries differ in the size of an algorithm, and so in that of a heuristic's result.
table!(BlasLt {
    create = hipblasLtCreate | cublasLtCreate(handle: *mut Handle);
    destroy = hipblasLtDestroy | cublasLtDestroy(handle: Handle);
    create_operation = hipblasLtMatmulDescCreate | cublasLtMatmulDescCreate(
        operation: *mut Handle, compute_type: c_uint, scalar_type: c_uint);
    set_operation = hipblasLtMatmulDescSetAttribute | cublasLtMatmulDescSetAttribute(
        operation: Handle, name: c_uint, bytes: *const c_void, size: usize);
    destroy_operation = hipblasLtMatmulDescDestroy | cublasLtMatmulDescDestroy(operation: Handle);
    create_layout = hipblasLtMatrixLayoutCreate | cublasLtMatrixLayoutCreate(
        layout: *mut Handle, data_type: c_uint, rows: u64, columns: u64, leading: i64);
    set_layout = hipblasLtMatrixLayoutSetAttribute | cublasLtMatrixLayoutSetAttribute(
        layout: Handle, name: c_uint, bytes: *const c_void, size: usize);
    destroy_layout = hipblasLtMatrixLayoutDestroy | cublasLtMatrixLayoutDestroy(layout: Handle);
    create_preference = hipblasLtMatmulPreferenceCreate | cublasLtMatmulPreferenceCreate(preference: *mut Handle);
    set_preference = hipblasLtMatmulPreferenceSetAttribute | cublasLtMatmulPreferenceSetAttribute(
        preference: Handle, name: c_uint, bytes: *const c_void, size: usize);
    destroy_preference = hipblasLtMatmulPreferenceDestroy | cublasLtMatmulPreferenceDestroy(preference: Handle);
    propose = hipblasLtMatmulAlgoGetHeuristic | cublasLtMatmulAlgoGetHeuristic(
        handle: Handle, operation: Handle, a: Handle, b: Handle, c: Handle, d: Handle,
        preference: Handle, room: c_int, list: *mut c_void, count: *mut c_int);
    multiply = hipblasLtMatmul | cublasLtMatmul(
        handle: Handle, operation: Handle, alpha: Scalar, a: Device, a_layout: Handle, b: Device,
        b_layout: Handle, beta: Scalar, c: Device, c_layout: Handle, d: Device, d_layout: Handle,
        algorithm: *const [u64; 8], workspace: Device, workspace_size: usize, stream: Handle);
});

table!(CublasLt {
    check = cublasLtMatmulAlgoCheck(
        handle: Handle, operation: Handle, a: Handle, b: Handle, c: Handle, d: Handle,
        algorithm: *const [u64; 8], result: *mut Proposal);
    capability = cublasLtMatmulAlgoCapGetAttribute(
        algorithm: *const [u64; 8], name: c_uint, bytes: *mut c_void, room: usize,
        size: *mut usize);
    setting = cublasLtMatmulAlgoConfigGetAttribute(
        algorithm: *const [u64; 8], name: c_uint, bytes: *mut c_void, room: usize,
        size: *mut usize);
    set_setting = cublasLtMatmulAlgoConfigSetAttribute(
        algorithm: *mut [u64; 8], name: c_uint, bytes: *const c_void, size: usize);
});

table!(HipblasLt {
    version = hipblasLtGetVersion(handle: Handle, version: *mut c_int);
    revision = hipblasLtGetGitRevision(handle: Handle, revision: *mut c_char);
});

table!(Rocblas {
    version = rocblas_get_version_string(buffer: *mut c_char, size: usize);
    create = rocblas_create_handle(handle: *mut Handle);
    destroy = rocblas_destroy_handle(handle: Handle);
    set_atomics = rocblas_set_atomics_mode(handle: Handle, mode: c_uint);
    set_math = rocblas_set_math_mode(handle: Handle, mode: c_uint);
    set_stream = rocblas_set_stream(handle: Handle, stream: Handle);
    set_workspace = rocblas_set_workspace(handle: Handle, workspace: Device, size: usize);
    solutions = rocblas_gemm_strided_batched_ex_get_solutions(
        handle: Handle, op_a: c_uint, op_b: c_uint, m: c_int, n: c_int, k: c_int, alpha: Scalar,
        a: Device, a_type: c_uint, a_leading: c_int, a_stride: i64,
        b: Device, b_type: c_uint, b_leading: c_int, b_stride: i64, beta: Scalar,
        c: Device, c_type: c_uint, c_leading: c_int, c_stride: i64,
        d: Device, d_type: c_uint, d_leading: c_int, d_stride: i64,
        batch: c_int, compute_type: c_uint, how: c_uint, flags: u32, list: *mut c_int,
        size: *mut c_int);
    multiply = rocblas_gemm_strided_batched_ex(
        handle: Handle, op_a: c_uint, op_b: c_uint, m: c_int, n: c_int, k: c_int, alpha: Scalar,
        a: Device, a_type: c_uint, a_leading: c_int, a_stride: i64,
        b: Device, b_type: c_uint, b_leading: c_int, b_stride: i64, beta: Scalar,
        c: Device, c_type: c_uint, c_leading: c_int, c_stride: i64,
        d: Device, d_type: c_uint, d_leading: c_int, d_stride: i64,
        batch: c_int, compute_type: c_uint, how: c_uint, index: i32, flags: u32);
});
