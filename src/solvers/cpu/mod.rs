//! Convolution and GEMM on the CPU.

use crate::Solver;

pub(super) fn solvers() -> Vec<Solver<'static>> {
    Vec::new()
}
