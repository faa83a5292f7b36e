//! rocBLAS. This follows its documentation, and has not run against the real library.

use std::ffi::{c_char, c_int, c_uint};
use std::ptr;
use std::sync::{Arc, Mutex, MutexGuard};

use crate::DataType;
use crate::os::lock;
use crate::runner::gpu::driver::{
    Called, Context, Errors, Handle, Library, Rocblas, Vendor, text, written,
};
use crate::runner::gpu::program::Bound;
use crate::solver::VendorGemm;

const ATOMICS_NOT_ALLOWED: c_uint = 0;
const STANDARD: c_uint = 0;
const BY_INDEX: c_uint = 1;
const NO_FLAGS: u32 = 0;
/// The solution index that leaves the choice to the library.
const OWN_CHOICE: i32 = 0;

pub(in crate::runner::gpu) struct RocblasSession {
    api: Rocblas,
    /// The handle stores a stream and a workspace, so it serves one launch at a time.
    handle: Mutex<Handle>,
    context: Arc<Context>,
}

/// Calls a function whose arguments begin as those of `rocblas_gemm_strided_batched_ex`.
macro_rules! with_gemm {
    ($api:ident.$function:ident($handle:expr, $gemm:expr, $pointers:expr, $($more:expr),*)) => {{
        let ([a, b, c, d], [m, n, k, batch]) = ($pointers, $gemm.sizes.map(|size| size as c_int));
        let [op_a, op_b] = $gemm.transposes.map(|transposed| 111 + c_uint::from(transposed));
        let types = $gemm.matrices.map(|matrix| type_code(matrix.data_type));
        let leading = $gemm.matrices.map(|matrix| matrix.leading as c_int);
        let strides = $gemm.matrices.map(|matrix| matrix.stride as i64);
        let sums = type_code(if $gemm.is_double() { DataType::F64 } else { DataType::F32 });
        let [alpha, beta] = &$gemm.scalar_bits();
        $api.$function(
            $handle, op_a, op_b, m, n, k, alpha,
            a, types[0], leading[0], strides[0], b, types[1], leading[1], strides[1], beta,
            c, types[2], leading[2], strides[2], d, types[3], leading[3], strides[3],
            batch, sums, $($more),*
        )
    }};
}

fn type_code(data_type: DataType) -> c_uint {
    match data_type {
        DataType::F16 => 150,
        DataType::F64 => 152,
        DataType::Bf16 => 168,
        _ => 151,
    }
}

impl RocblasSession {
    pub(super) fn new(library: &Library, context: Arc<Context>) -> Result<Self, String> {
        // SAFETY: the signature is that of the documentation.
        let errors = Errors::Named(unsafe { library.function("rocblas_status_to_string") }?);
        let api = Rocblas::load(library, Vendor::Amd, errors)?;
        // SAFETY: the out-parameter is valid.
        let handle = written(|it| unsafe { api.create(it) }).map_err(|error| error.to_string())?;
        let session = Self { api, handle: handle.into(), context };
        // SAFETY: the handle is alive. Without atomics, every run gives the same bits.
        unsafe { session.api.set_atomics(handle, ATOMICS_NOT_ALLOWED) }
            .map_err(|it| it.to_string())?;
        Ok(session)
    }

    pub(super) fn version(&self) -> Result<String, String> {
        let mut buffer = [0u8; 128];
        // SAFETY: the buffer is longer than we say.
        unsafe { self.api.version(buffer.as_mut_ptr().cast::<c_char>(), buffer.len() - 1) }
            .map_err(|error| error.to_string())?;
        Ok(text(&buffer))
    }

    /// Locks the handle, and sets its math mode: 1 allows TF32, which AMD calls XF32.
    fn handle_for(&self, gemm: &VendorGemm) -> Called<MutexGuard<'_, Handle>> {
        let handle = lock(&self.handle);
        // SAFETY: the handle is alive.
        unsafe { self.api.set_math(*handle, gemm.tf32.into()) }?;
        Ok(handle)
    }

    pub(super) fn solutions(&self, gemm: &VendorGemm) -> Called<Vec<i32>> {
        let (api, handle) = (&self.api, self.handle_for(gemm)?);
        // The query reads no matrix, but refuses null pointers and asks whether C is D.
        let pointers = gemm.matrices.map(|it| ptr::without_provenance_mut((1 + it.buffer) << 8));
        // SAFETY: the handle is alive, and a list that is not null has the room that we say.
        let ask = |list: *mut c_int, size: *mut c_int| unsafe {
            with_gemm!(api.solutions(*handle, gemm, pointers, BY_INDEX, NO_FLAGS, list, size))
        };
        let mut size = written(|size| ask(ptr::null_mut(), size))?.max(0);
        let mut indices = vec![0; size as usize];
        ask(indices.as_mut_ptr(), &raw mut size)?;
        indices.truncate(size as usize);
        indices.insert(0, OWN_CHOICE);
        Ok(indices)
    }

    /// # Safety
    /// As for [`PreparedGemm::launch`](super::PreparedGemm::launch).
    pub(super) unsafe fn launch(&self, gemm: &VendorGemm, bound: Bound<'_>) -> Called {
        let (api, handle) = (&self.api, self.handle_for(gemm)?);
        let pointers = gemm.matrices.map(|matrix| bound.buffers[matrix.buffer]);
        let how = if gemm.algorithm == OWN_CHOICE { STANDARD } else { BY_INDEX };
        // SAFETY: the handle is alive, and the caller vouches for the rest.
        unsafe {
            api.set_stream(*handle, bound.stream)?;
            api.set_workspace(*handle, bound.workspace, gemm.workspace as usize)?;
            with_gemm!(api.multiply(*handle, gemm, pointers, how, gemm.algorithm, NO_FLAGS))
        }
    }
}

impl Drop for RocblasSession {
    fn drop(&mut self) {
        if let Ok(_entered) = self.context.enter() {
            // SAFETY: the handle is ours, and whatever used it held this session.
            _ = unsafe { self.api.destroy(*lock(&self.handle)) };
        }
    }
}
