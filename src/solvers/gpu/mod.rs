//! Convolution and GEMM on the GPU.

use crate::Solver;

pub(super) fn solvers() -> Vec<Solver<'static>> {
    Vec::new()
}
