//! Turns kernels into code objects: many at once, and each only once.

mod cache;
mod compiler;
mod image;
mod pool;
mod resources;

pub(super) use cache::DiskCache;
pub(crate) use compiler::Compiler;
pub(super) use pool::{Job, Pool, Urgency};

/// A compiled kernel.
#[derive(Debug, Clone, PartialEq, bincode::Encode, bincode::Decode)]
pub(crate) struct Code {
    /// A hash of all that went into it.
    pub key: u128,
    /// The kernel's name in the source.
    pub name: String,
    /// Its name in the image.
    pub symbol: std::ffi::CString,
    pub image: Vec<u8>,
}
