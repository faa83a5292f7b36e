//! Runs GEMMs through cuBLASLt.

mod algorithms;
mod descriptors;
mod tiles;

use std::ffi::{c_uint, c_void};
use std::sync::{Arc, Mutex};

use self::descriptors::{Descriptors, bytes_of};
use super::{refusal, too_few};
use crate::os::lock;
use crate::runner::gpu::GpuError;
use crate::runner::gpu::driver::{
    Called, Context, CublasLt, Errors, Handle, Library, Vendor, written,
};
use crate::solver::VendorGemm;

const BIAS_POINTER: c_uint = 8;

pub(super) fn version(library: &Library) -> Result<String, String> {
    // SAFETY: the signature is that of the header, and the function only returns a number.
    let number =
        unsafe { library.function::<unsafe extern "C" fn() -> usize>("cublasLtGetVersion")?() };
    Ok(format!("{}.{}.{}", number / 10000, number / 100 % 100, number % 100))
}

pub(in crate::runner::gpu) struct LtSession {
    api: CublasLt,
    handle: Handle,
    context: Arc<Context>,
}

impl LtSession {
    pub(super) fn new(library: &Library, context: Arc<Context>) -> Result<Self, String> {
        // SAFETY: the signature is that of the header.
        let errors = Errors::Named(unsafe { library.function("cublasLtGetStatusName") }?);
        let api = CublasLt::load(library, Vendor::Nvidia, errors)?;
        // SAFETY: the out-parameter is valid.
        let handle = written(|it| unsafe { api.create(it) }).map_err(|error| error.to_string())?;
        Ok(Self { api, handle, context })
    }

    pub(super) fn prepare(self: Arc<Self>, gemm: &VendorGemm) -> Result<Matmul, GpuError> {
        let descriptors = Descriptors::new(&self, gemm).map_err(refusal)?;
        let list = algorithms::list(&descriptors, gemm).map_err(refusal)?;
        let &algorithm = list.get(gemm.algorithm).ok_or_else(|| too_few(list.len()))?;
        Ok(Matmul { descriptors: descriptors.into(), algorithm })
    }
}

impl Drop for LtSession {
    fn drop(&mut self) {
        if let Ok(_entered) = self.context.enter() {
            // SAFETY: the handle is ours, and whatever used it held this session.
            _ = unsafe { self.api.destroy(self.handle) };
        }
    }
}

pub(super) struct Matmul {
    /// A launch writes the bias's address into the descriptors, so they need a lock.
    descriptors: Mutex<Descriptors>,
    algorithm: [u64; 8],
}

impl Matmul {
    /// # Safety
    /// As for [`PreparedGemm::launch`](super::Call::launch).
    pub unsafe fn launch(
        &self,
        gemm: &VendorGemm,
        buffers: &[*mut c_void],
        workspace: *mut c_void,
        stream: Handle,
    ) -> Called {
        let Descriptors { session, operation, layouts, .. } = &*lock(&self.descriptors);
        let [a, b, c, d] = gemm.matrices.map(|matrix| buffers[matrix.buffer]);
        let [alpha, beta] = &gemm.scalar_bits();
        // SAFETY: the descriptors and scalars are alive, and the caller vouches for the rest.
        unsafe {
            if let Some(bias) = gemm.bias {
                let (bytes, size) = bytes_of(&buffers[bias]);
                session.api.set_operation(*operation, BIAS_POINTER, bytes, size)?;
            }
            session.api.multiply(
                session.handle,
                *operation,
                alpha,
                a,
                layouts[0],
                b,
                layouts[1],
                beta,
                c,
                layouts[2],
                d,
                layouts[3],
                &self.algorithm,
                workspace,
                gemm.workspace as usize,
                stream,
            )
        }
    }
}
