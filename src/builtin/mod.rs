//! The built-in solvers. Except for the vendors' libraries, they use only the public API, as a
//! host's own solvers do.

mod cpu;
mod gpu;
mod vendor;

use crate::Solvers;

impl Solvers<'_> {
    /// finddb's convolution and GEMM solvers, for the CPU and for GPUs.
    pub fn built_in() -> Self {
        gpu::solvers().into_iter().chain(vendor::solvers()).chain(cpu::solvers()).collect()
    }
}
