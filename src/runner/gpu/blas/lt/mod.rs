//! Runs GEMMs through cuBLASLt or hipBLASLt, which mirrors it with other numbers. The hipBLASLt
//! side follows its header, and has not run against the real library.

mod algorithms;
mod descriptors;
mod tiles;

use std::ffi::{c_char, c_uint};
use std::sync::{Arc, Mutex};

use self::descriptors::Descriptors;
use super::refusal;
use crate::FailureKind;
use crate::os::lock;
use crate::runner::gpu::driver::{
    BlasLt, Called, Context, CublasLt, Errors, Handle, HipProposal, HipblasLt, Library, Vendor,
    text, written,
};
use crate::runner::gpu::program::Bound;
use crate::runner::gpu::{GpuError, GpuResult};
use crate::solver::VendorGemm;

/// hipBLASLt fills a list that its heuristic leaves short in an order that differs between
/// processes, so the list must have room for every solution.
const MAX_HIP_SOLUTIONS: usize = 1 << 14;

pub(super) fn cublas_version(library: &Library) -> Result<String, String> {
    // SAFETY: the signature is that of the header, and the function only returns a number.
    let number =
        unsafe { library.function::<unsafe extern "C" fn() -> usize>("cublasLtGetVersion")?() };
    Ok(format!("{}.{}.{}", number / 10000, number / 100 % 100, number % 100))
}

/// Names a `hipblasStatus_t`, for which hipBLASLt has no function.
extern "C" fn hip_status_name(status: c_uint) -> *const c_char {
    match status {
        2 => c"HIPBLAS_STATUS_ALLOC_FAILED",
        3 => c"HIPBLAS_STATUS_INVALID_VALUE",
        5 => c"HIPBLAS_STATUS_EXECUTION_FAILED",
        6 => c"HIPBLAS_STATUS_INTERNAL_ERROR",
        7 => c"HIPBLAS_STATUS_NOT_SUPPORTED",
        8 => c"HIPBLAS_STATUS_ARCH_MISMATCH",
        _ => c"an error",
    }
    .as_ptr()
}

/// The solutions that hipBLASLt has listed for a GEMM, whose `algorithm` is zero.
type HipList = (VendorGemm, Arc<[HipProposal]>);

pub(in crate::runner::gpu) struct LtSession {
    api: BlasLt,
    vendor: Vendor,
    /// The functions that hipBLASLt lacks.
    cublas: Option<CublasLt>,
    handle: Handle,
    context: Arc<Context>,
    /// Listing is slow, and a Search prepares many solutions of one GEMM in a row.
    last_list: Mutex<Option<HipList>>,
}

impl LtSession {
    pub(super) fn new(library: &Library, context: Arc<Context>) -> Result<Self, String> {
        let vendor = context.gpu.info.vendor;
        let errors = Errors::Named(match vendor {
            Vendor::Amd => hip_status_name,
            // SAFETY: the signature is that of the header.
            Vendor::Nvidia => unsafe { library.function("cublasLtGetStatusName") }?,
        });
        let api = BlasLt::load(library, vendor, errors)?;
        let cublas = (vendor == Vendor::Nvidia).then(|| CublasLt::load(library, vendor, errors));
        let cublas = cublas.transpose()?;
        // SAFETY: the out-parameter is valid.
        let handle = written(|it| unsafe { api.create(it) }).map_err(|error| error.to_string())?;
        Ok(Self { api, vendor, cublas, handle, context, last_list: Mutex::default() })
    }

    /// hipBLASLt's version number and Git revision, such as `100201-5b515cf1bc`.
    pub(super) fn hip_version(&self, library: &Library) -> Result<String, String> {
        let api = HipblasLt::load(library, Vendor::Amd, Errors::Named(hip_status_name))?;
        let mut revision = [0u8; 256];
        // SAFETY: the handle is alive, and the buffer is far longer than a Git revision.
        let number = unsafe {
            api.revision(self.handle, revision.as_mut_ptr().cast())
                .and_then(|()| written(|it| api.version(self.handle, it)))
        };
        Ok(format!("{}-{}", number.map_err(|error| error.to_string())?, text(&revision)))
    }

    pub(super) fn solutions(self: &Arc<Self>, gemm: &VendorGemm) -> Called<Vec<i32>> {
        let list = self.hip_list(&Descriptors::new(self, gemm)?, gemm)?;
        Ok(list.iter().map(index_of).collect())
    }

    fn hip_list(&self, descriptors: &Descriptors, gemm: &VendorGemm) -> Called<Arc<[HipProposal]>> {
        let (gemm, mut last) = (VendorGemm { algorithm: 0, ..gemm.clone() }, lock(&self.last_list));
        if let Some((_, list)) = last.as_ref().filter(|it| it.0 == gemm) {
            return Ok(Arc::clone(list));
        }
        // SAFETY: this is hipBLASLt's type of result.
        let mut list: Vec<HipProposal> = unsafe { descriptors.proposals(MAX_HIP_SOLUTIONS) }?;
        list.retain(|it| it.status == 0 && it.workspace as u64 <= gemm.workspace);
        Ok(Arc::clone(&last.insert((gemm, list.into())).1))
    }

    pub(super) fn prepare(self: Arc<Self>, gemm: &VendorGemm) -> GpuResult<Matmul> {
        let descriptors = Descriptors::new(&self, gemm).map_err(refusal)?;
        let missing = |message| GpuError::failed(FailureKind::Limit, message);
        let algorithm = if let Some(cublas) = &self.cublas {
            let list = algorithms::list(cublas, &descriptors, gemm).map_err(refusal)?;
            *list.get(gemm.algorithm as usize).ok_or_else(|| {
                missing(format!("the library has only {} algorithms for this problem", list.len()))
            })?
        } else {
            let list = self.hip_list(&descriptors, gemm).map_err(refusal)?;
            let found = list.iter().find(|it| index_of(it) == gemm.algorithm).ok_or_else(|| {
                missing(format!("the library has no solution {} for this problem", gemm.algorithm))
            })?;
            std::array::from_fn(|at| found.algorithm.get(at).copied().unwrap_or(0))
        };
        Ok(Matmul { descriptors: descriptors.into(), algorithm })
    }
}

fn index_of(proposal: &HipProposal) -> i32 {
    bytemuck::cast::<u64, [i32; 2]>(proposal.algorithm[0])[0]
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
    /// hipBLASLt's algorithm takes the first three words.
    algorithm: [u64; 8],
}

impl Matmul {
    /// # Safety
    /// As for [`PreparedGemm::launch`](super::PreparedGemm::launch).
    pub unsafe fn launch(&self, gemm: &VendorGemm, bound: Bound<'_>) -> Called {
        let Bound { buffers, workspace, stream } = bound;
        let descriptors = lock(&self.descriptors);
        let Descriptors { session, operation, layouts, .. } = &*descriptors;
        let [a, b, c, d] = gemm.matrices.map(|matrix| buffers[matrix.buffer]);
        let (LtSession { api, handle, .. }, [la, lb, lc, ld]) = (&**session, *layouts);
        let ([alpha, beta], algorithm, size) =
            (&gemm.scalar_bits(), &self.algorithm, gemm.workspace as usize);
        // SAFETY: the descriptors and scalars are alive, and the caller vouches for the rest.
        unsafe {
            if let Some(bias) = gemm.bias {
                descriptors.set_bias(buffers[bias])?;
            }
            api.multiply(
                *handle, *operation, alpha, a, la, b, lb, beta, c, lc, d, ld, algorithm, workspace,
                size, stream,
            )
        }
    }
}
