//! Turns kernels into code objects: many at once, and each only once.

mod cache;
mod compiler;
mod headers;
mod image;
mod pool;
mod resources;

pub(super) use cache::DiskCache;
pub(crate) use compiler::Compiler;
pub(super) use pool::{CompilePool, Job, Urgency};

/// A compiled kernel.
#[derive(Debug, Clone, PartialEq, bincode::Encode, bincode::Decode)]
pub(crate) struct Code {
    /// A hash of the source, the options and the compiler.
    pub key: u128,
    /// The kernel's name in the source.
    pub name: String,
    /// The kernel's symbol in the image.
    pub symbol: std::ffi::CString,
    pub image: Vec<u8>,
}

#[cfg(feature = "fuzzing")]
pub(crate) fn fuzz(bytes: &[u8]) {
    if let Ok(code) = image::adopt(&crate::Kernel::new("", "scale"), bytes, 0) {
        _ = (code.resources(), code.parameter_sizes());
    }
    headers::is_implied(&String::from_utf8_lossy(bytes), "half uint32_t");
}
