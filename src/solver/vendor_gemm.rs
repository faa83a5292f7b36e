//! A GEMM for the GPU vendor's library to run, in place of kernels.

use std::path::PathBuf;

use crate::DataType;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, bincode::Encode, bincode::Decode)]
pub(crate) enum VendorLibrary {
    CublasLt,
    Rocblas,
    HipblasLt,
}

impl VendorLibrary {
    /// The parameter that ties a config to one release, since another may number its kernels
    /// otherwise.
    pub const VERSION: &str = "VERSION";
    /// The parameter that holds an AMD library's own index of a kernel.
    pub const SOLUTION: &str = "SOLUTION";

    pub fn solver(self) -> &'static str {
        match self {
            Self::CublasLt => "GemmCublasLt",
            Self::Rocblas => "GemmRocblas",
            Self::HipblasLt => "GemmHipblasLt",
        }
    }
}

/// One matrix of a [`VendorGemm`].
#[derive(Debug, Clone, Copy, PartialEq, bincode::Encode, bincode::Decode)]
pub(crate) struct VendorMatrix {
    pub buffer: usize,
    pub data_type: DataType,
    pub leading: u64,
    pub stride: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, bincode::Encode, bincode::Decode)]
pub(crate) enum VendorActivation {
    None,
    Relu,
    Gelu,
}

/// `D = activation(alpha * op(A) * op(B) + beta * C + bias)`, with sums in fp32 or fp64.
#[derive(Debug, Clone, PartialEq, bincode::Encode, bincode::Decode)]
pub(crate) struct VendorGemm {
    pub library: VendorLibrary,
    /// The file that the tuning process has loaded, so that a worker runs the same release.
    pub file: PathBuf,
    /// M, N, K and the batch.
    pub sizes: [u32; 4],
    pub transposes: [bool; 2],
    /// A, B, C and D. C and D may be the same buffer.
    pub matrices: [VendorMatrix; 4],
    /// Alpha and beta.
    pub scalars: [f64; 2],
    pub tf32: bool,
    /// The buffer of a bias that has D's type and one value for each row.
    pub bias: Option<usize>,
    pub activation: VendorActivation,
    /// For cuBLASLt, a place in its list of algorithms. For AMD's libraries, whose lists have
    /// another order in each process, the solution's own index. Zero is rocBLAS's own choice.
    pub algorithm: i32,
    pub workspace: u64,
}

impl VendorGemm {
    pub const WORKSPACE_ALIGNMENT: u64 = 256;

    /// The bytes needed to hold an aligned workspace of this size at any start address.
    pub fn unaligned(workspace: u64) -> u64 {
        if workspace == 0 { 0 } else { workspace + Self::WORKSPACE_ALIGNMENT }
    }

    pub fn is_double(&self) -> bool {
        self.matrices[0].data_type == DataType::F64
    }

    /// Alpha and beta in the accumulator's type, each at the start of eight bytes.
    pub fn scalar_bits(&self) -> [u64; 2] {
        self.scalars.map(|scalar| match self.is_double() {
            true => scalar.to_bits(),
            false => bytemuck::cast([scalar as f32, 0.0]),
        })
    }

    pub fn buffers(&self) -> impl Iterator<Item = usize> {
        self.matrices.iter().map(|matrix| matrix.buffer).chain(self.bias)
    }
}
