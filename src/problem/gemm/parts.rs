//! The optional parts of a GEMM.

use crate::DataType;

/// A matrix's type and layout. A field that is `None` has its default.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Storage {
    /// By default A, B and C have the GEMM's type, D has C's, and E and the gate have the result's.
    pub data_type: Option<DataType>,
    /// Elements from one row to the next: 1 by default.
    pub step: Option<u64>,
    /// Elements from one column to the next: packed by default.
    pub leading: Option<u64>,
    /// Elements from one matrix of the batch to the next: packed by default.
    pub stride: Option<u64>,
    /// Whether complex elements are conjugated.
    pub conjugate: bool,
}

impl Storage {
    /// A packed matrix of this type.
    pub fn of(data_type: DataType) -> Self {
        Self { data_type: Some(data_type), ..Self::default() }
    }
}

/// One of the result's two sizes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Along {
    /// One value for each of the `m` rows.
    M,
    /// One value for each of the `n` columns.
    N,
}

/// A vector that is added before the activation or, in a gradient, is computed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Bias {
    /// The elements' type.
    pub data_type: DataType,
    /// The axis that the vector runs along.
    pub along: Along,
    /// Elements from one vector of the batch to the next. Zero repeats one vector.
    pub stride: u64,
    /// In a gradient, the bias is the sum over K of an input instead of the result: A for a bias
    /// along M, or B for one along N.
    pub of_input: bool,
}

impl Bias {
    /// One value for each row, shared by the whole batch.
    pub fn new(data_type: DataType) -> Self {
        Self { data_type, along: Along::M, stride: 0, of_input: false }
    }
}

/// Declares an enum with a name for each variant, as keys spell it.
macro_rules! named {
    ($(#[$doc:meta])* $type:ident { $($(#[$note:meta])* $variant:ident = $name:literal,)* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum $type { $($(#[$note])* $variant,)* }

        impl $type {
            /// The name used in keys.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// Returns the variant with this name, in any letter case.
            pub fn named(name: &str) -> Option<Self> {
                [$(Self::$variant),*].into_iter().find(|it| it.name().eq_ignore_ascii_case(name))
            }
        }
    };
}

named! {
    /// A function of each element of the result.
    Activation {
        /// `x`.
        #[default]
        None = "none",
        /// `max(x, 0)`.
        Relu = "relu",
        /// `x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3)))`.
        Gelu = "gelu",
        /// `x / (1 + exp(-x))`.
        Silu = "silu",
        /// `1 / (1 + exp(-x))`.
        Sigmoid = "sigmoid",
        /// `|x|`.
        Abs = "abs",
        /// `tanh(a * x) * b`, with arguments that the host supplies.
        Tanh = "tanh",
        /// ReLU with a slope below zero that the host supplies.
        LeakyRelu = "leakyrelu",
        /// ReLU with a threshold and a ceiling that the host supplies.
        ClippedRelu = "clippedrelu",
        /// `x` within bounds that the host supplies.
        Clamp = "clamp",
        /// GELU times a factor that the host supplies.
        GeluScaling = "geluscaling",
        /// `x / (1 + exp(-a * x))`, with an argument that the host supplies.
        Swish = "swish",
    }
}

impl Activation {
    /// The function's value, unless it takes arguments that the problem does not hold.
    pub fn apply(self, x: f64) -> Option<f64> {
        let root = std::f64::consts::FRAC_2_PI.sqrt();
        Some(match self {
            Self::None => x,
            Self::Relu => x.max(0.0),
            Self::Gelu => x / 2.0 * (1.0 + (root * (x + 0.044715 * x * x * x)).tanh()),
            Self::Silu => x / (1.0 + (-x).exp()),
            Self::Sigmoid => 1.0 / (1.0 + (-x).exp()),
            Self::Abs => x.abs(),
            _ => return None,
        })
    }
}

named! {
    /// How an input is scaled.
    Scale {
        /// The input is not scaled.
        #[default]
        None = "none",
        /// One number scales the input.
        Scalar = "",
        /// A vector scales it, with a number for each row of the result (A) or each column (B).
        Vector = "vector",
    }
}

named! {
    /// How a stream-K solver distributes its tiles. Other solvers ignore it.
    StreamK {
        /// Each block takes a fixed share.
        #[default]
        Static = "static",
        /// Blocks take shares from a queue.
        Dynamic = "dynamic",
        /// The solver chooses.
        Auto = "auto",
    }
}

named! {
    /// The kernel language that a host asks for. The built-in solvers ignore it.
    KernelLanguage {
        /// No preference.
        #[default]
        Any = "any",
        /// Kernels written in assembly.
        Assembly = "assembly",
        /// Kernels compiled from source.
        Source = "source",
    }
}

named! {
    /// The performance metric that a host asks for. finddb always ranks by time.
    PerformanceMetric {
        /// The least time on the whole device.
        #[default]
        DeviceEfficiency = "deviceefficiency",
        /// The most work for each compute unit in use.
        CuEfficiency = "cuefficiency",
        /// Either metric, depending on the problem's size.
        Auto = "auto",
    }
}

/// The operations that are fused into a GEMM after its product.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Epilogue {
    /// The bias.
    pub bias: Option<Bias>,
    /// The activation.
    pub activation: Activation,
    /// The type that the activation may be computed in. By default it is the accumulator's.
    pub activation_type: Option<DataType>,
    /// The activation need not guard against overflow.
    pub activation_unguarded: bool,
    /// The scale of A.
    pub scale_a: Scale,
    /// The scale of B.
    pub scale_b: Scale,
    /// Whether one number scales C.
    pub scale_c: bool,
    /// Whether one number scales the result, last of all.
    pub scale_d: bool,
    /// A vector that scales the product, as `alpha` does.
    pub scale_alpha: Option<Along>,
    /// A matrix that gets the values before the activation or, in a gradient, supplies them.
    pub e: Option<Storage>,
    /// The backward pass: the activation's derivative is applied, and the bias is an output.
    pub gradient: bool,
    /// The type of the amax output, which is the largest magnitude in the batch before `scale_d`.
    pub amax: Option<DataType>,
    /// A residual gate, of the result's sizes.
    pub gate: Option<Storage>,
}

/// Microscaling: a scale for each block of an input along K.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct BlockScale {
    /// The elements that share a scale.
    pub block: u32,
    /// The scales' type.
    pub data_type: DataType,
}

impl BlockScale {
    /// A scale of this type for each `block` elements.
    pub fn new(block: u32, data_type: DataType) -> Self {
        Self { block, data_type }
    }
}

/// How an input is encoded, beyond its type.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Encoding {
    /// The type that elements are converted to before they are multiplied.
    pub compute_type: Option<DataType>,
    /// Two of every four elements along K are zero, and are not stored.
    pub sparse: bool,
    /// A sparse input's metadata has the second of its two layouts.
    pub metadata_transposed: bool,
    /// The elements are rearranged for the matrix cores.
    pub swizzled: bool,
    /// Microscaling.
    pub block_scale: Option<BlockScale>,
    /// The block scales are padded along M or N.
    pub block_scale_padded: bool,
    /// The block scales are rearranged in tiles for the matrix cores.
    pub block_scale_swizzled: bool,
}
