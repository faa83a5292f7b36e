//! The vendors' GEMM libraries, loaded at run time if they are there.

mod installed;
mod lt;
mod rocblas;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

pub(crate) use installed::InstalledLibrary;
pub(super) use installed::register;

use super::driver::{CallError, Called, Entered, Library};
use super::program::Bound;
use super::{GpuError, GpuResult};
use crate::FailureKind;
use crate::os::lock;
use crate::solver::{VendorGemm, VendorLibrary};

/// A GEMM library that is initialised in one context.
#[derive(Clone)]
enum Session {
    Lt(Arc<lt::LtSession>),
    Rocblas(Arc<rocblas::RocblasSession>),
}

impl Session {
    fn open(on: &Entered<'_>, kind: VendorLibrary, library: &Library) -> Result<Self, String> {
        let context = Arc::clone(on.context);
        Ok(match kind {
            VendorLibrary::Rocblas => {
                Self::Rocblas(rocblas::RocblasSession::new(library, context)?.into())
            }
            _ => Self::Lt(lt::LtSession::new(library, context)?.into()),
        })
    }

    /// The indices of an AMD library's solutions for a GEMM. The library's own choice comes first,
    /// and the order of the rest differs between processes.
    fn solutions(&self, gemm: &VendorGemm) -> Called<Vec<i32>> {
        match self {
            Self::Lt(session) => session.solutions(gemm),
            Self::Rocblas(session) => session.solutions(gemm),
        }
    }
}

/// The libraries that the programs of one context have needed so far.
#[derive(Default)]
pub(super) struct BlasSessions(Mutex<HashMap<VendorLibrary, Session>>);

impl BlasSessions {
    /// Finds the call's algorithm.
    pub fn prepare(&self, on: &Entered<'_>, gemm: &VendorGemm) -> GpuResult<PreparedGemm> {
        let mut sessions = lock(&self.0);
        let open = || Session::open(on, gemm.library, &Library::open(&gemm.file)?);
        let session = sessions.get(&gemm.library).cloned().map_or_else(open, Ok);
        let session = session.map_err(|why| GpuError::failed(FailureKind::Launch, why))?;
        sessions.insert(gemm.library, session.clone());
        let prepared = match session {
            Session::Lt(session) => Prepared::Lt(Box::new(session.prepare(gemm)?)),
            Session::Rocblas(session) => Prepared::Rocblas(session),
        };
        Ok(PreparedGemm { gemm: gemm.clone().into(), prepared })
    }
}

enum Prepared {
    Lt(Box<lt::Matmul>),
    Rocblas(Arc<rocblas::RocblasSession>),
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
    pub unsafe fn launch(&self, mut bound: Bound<'_>) -> GpuResult {
        let alignment = VendorGemm::WORKSPACE_ALIGNMENT as usize;
        bound.workspace = bound.workspace.map_addr(|address| address.next_multiple_of(alignment));
        // SAFETY: the caller vouches for all of it.
        let launched = unsafe {
            match &self.prepared {
                Prepared::Lt(matmul) => matmul.launch(&self.gemm, bound),
                Prepared::Rocblas(session) => session.launch(&self.gemm, bound),
            }
        };
        launched.map_err(refusal)
    }
}

/// Converts a library's error. Its status codes are its own, and must not be read as the driver's.
fn refusal(error: CallError) -> GpuError {
    GpuError::failed(FailureKind::Launch, error.to_string())
}
