//! The built-in solvers. They use only the public API, as a host's own solvers do.

mod cpu;
mod gpu;

use crate::Solvers;

impl Solvers<'_> {
    /// finddb's convolution and GEMM solvers, for the CPU and for GPUs.
    pub fn built_in() -> Self {
        gpu::solvers().into_iter().chain(cpu::solvers()).collect()
    }
}
