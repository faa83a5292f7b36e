//! The vendors' GEMM libraries, loaded at run time if they are there.

mod cublas_lt;
mod rocblas;

use std::ffi::c_void;
use std::sync::{Arc, OnceLock};

use super::GpuError;
use super::driver::{CallError, Context, Entered, Handle, Locations, Vendor};
use crate::solver::VendorGemm;
use crate::{Backend, FailureKind};

/// The version of a backend's GEMM library, if it is installed. This starts no driver.
pub(crate) fn vendor_library_version(backend: Backend) -> Option<String> {
    static VERSIONS: [OnceLock<Option<String>>; 2] = [const { OnceLock::new() }; 2];
    let vendor = if backend == Backend::Hip { Vendor::Amd } else { Vendor::Nvidia };
    let ask = || {
        let library = Locations::from_env().blas(vendor)?;
        if vendor == Vendor::Amd {
            rocblas::version(&library)
        } else {
            cublas_lt::version(&library)
        }
    };
    let version = || ask().inspect_err(|why| log::debug!("no vendor solver: {why}")).ok();
    VERSIONS[vendor as usize].get_or_init(version).clone()
}

/// A GEMM library that is initialised in one context.
#[derive(Clone)]
pub(super) enum Blas {
    CublasLt(Arc<cublas_lt::LtSession>),
    Rocblas(Arc<rocblas::RocblasSession>),
}

impl Blas {
    /// Opens the library. `context` must be current.
    pub fn open(context: &Arc<Context>, locations: &Locations) -> Result<Self, GpuError> {
        let (vendor, context) = (context.gpu.info.vendor, Arc::clone(context));
        let opened = locations.blas(vendor).and_then(|library| match vendor {
            Vendor::Amd => {
                rocblas::RocblasSession::new(&library, context).map(Arc::new).map(Self::Rocblas)
            }
            Vendor::Nvidia => {
                cublas_lt::LtSession::new(&library, context).map(Arc::new).map(Self::CublasLt)
            }
        });
        opened.map_err(|why| GpuError::failed(FailureKind::Launch, why))
    }

    /// Finds the call's algorithm.
    pub fn prepare(self, _on: &Entered<'_>, gemm: &VendorGemm) -> Result<PreparedGemm, GpuError> {
        let prepared = match self {
            Self::CublasLt(session) => Prepared::CublasLt(Box::new(session.prepare(gemm)?)),
            Self::Rocblas(session) => Prepared::Rocblas(session.prepare(gemm)?),
        };
        Ok(PreparedGemm { gemm: gemm.clone().into(), prepared })
    }
}

enum Prepared {
    CublasLt(Box<cublas_lt::Matmul>),
    Rocblas(rocblas::Solution),
}

/// A GEMM that is ready to launch.
pub(super) struct PreparedGemm {
    gemm: Box<VendorGemm>,
    prepared: Prepared,
}

impl PreparedGemm {
    pub fn fits(&self, buffers: usize, workspace: u64) -> bool {
        let needed = VendorGemm::unaligned(self.gemm.workspace);
        self.gemm.buffers().all(|buffer| buffer < buffers) && needed <= workspace
    }

    /// # Safety
    /// The context must be current, the buffers and the workspace those of the GEMM, and the
    /// stream alive.
    pub unsafe fn launch(
        &self,
        buffers: &[*mut c_void],
        workspace: *mut c_void,
        stream: Handle,
    ) -> Result<(), GpuError> {
        let alignment = VendorGemm::WORKSPACE_ALIGNMENT as usize;
        let workspace = workspace.map_addr(|address| address.next_multiple_of(alignment));
        // SAFETY: the caller vouches for all of it.
        let launched = unsafe {
            match &self.prepared {
                Prepared::CublasLt(matmul) => matmul.launch(&self.gemm, buffers, workspace, stream),
                Prepared::Rocblas(solution) => {
                    solution.launch(&self.gemm, buffers, workspace, stream)
                }
            }
        };
        launched.map_err(refusal)
    }
}

/// Converts a library's error. Its status codes are its own, and must not be read as the driver's.
fn refusal(error: CallError) -> GpuError {
    GpuError::failed(FailureKind::Launch, error.to_string())
}

fn too_few(algorithms: usize) -> GpuError {
    let message = format!("the library has only {algorithms} algorithms for this problem");
    GpuError::failed(FailureKind::Limit, message)
}
