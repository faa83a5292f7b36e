//! HIP and CUDA behind one set of names.

mod blas_table;
mod context;
pub(crate) mod folders;
mod gpu;
mod graph;
mod library;
#[cfg(feature = "hip-sys")]
mod linked;
mod resources;
mod table;
mod tensor_map;

pub(crate) use blas_table::{BlasLt, CublasLt, HipProposal, HipblasLt, Proposal, Rocblas};
pub(crate) use context::{Context, Entered};
pub(crate) use gpu::{Gpu, GpuInfo};
pub(crate) use graph::Graph;
pub(crate) use library::{Library, Locations, capability, is_before_turing};
pub(crate) use resources::{Event, Function, Global, LaunchShape, Memory, Stream};
pub(crate) use table::{CallError, Called, Errors, Handle, Rtc, status, text, written};

/// The vendor whose libraries fill the function tables.
#[derive(Debug, Clone, Copy, PartialEq, Eq, bincode::Encode, bincode::Decode)]
pub(crate) enum Vendor {
    Amd,
    Nvidia,
}

impl Vendor {
    /// Returns the argument that belongs to this vendor.
    pub fn pick<T>(self, amd: T, nvidia: T) -> T {
        if self == Self::Amd { amd } else { nvidia }
    }
}
