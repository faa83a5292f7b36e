//! The buffers that a CPU solver works on.

/// A problem's buffers in main memory, as bytes.
///
/// Inputs and outputs each keep the harness's order. So a forward convolution reads `x` and `w`,
/// backward-data reads `w` and `y`, backward-weights reads `x` and `y`, and a GEMM reads A and B.
#[derive(Debug)]
#[non_exhaustive]
pub struct CpuBuffers<'a> {
    /// The buffers that are only read.
    pub inputs: Vec<&'a [u8]>,
    /// The buffers that are written.
    pub outputs: Vec<&'a mut [u8]>,
    /// Scratch memory with arbitrary contents.
    pub workspace: &'a mut [u8],
}
