//! Matrix products, and all that may be fused into them.

pub(crate) mod factory;
mod feature;
pub(super) mod key;
mod operands;
mod parts;
#[cfg(test)]
mod tests;

pub use factory::ProblemFactory;
pub use feature::Feature;
pub use operands::{Matrix, Operand};
pub use parts::{
    Activation, Along, Bias, BlockScale, Encoding, Epilogue, KernelLanguage, PerformanceMetric,
    Scale, Storage, StreamK,
};

use super::{DataType, check_size};
use crate::error::{Result, require};

/// `C = alpha * op(A) * op(B) + beta * C` for each matrix of a batch, column-major as in BLAS.
///
/// `op(A)` is `m` by `k` and `op(B)` is `k` by `n`. With `beta` zero, C is not read. Solvers get
/// the buffers A, B and C, then any other [`operands`](Self::operands). With a whole [`Epilogue`]:
///
/// ```text
/// E    = alpha * scale_alpha * scale_a * scale_b * op(A) * op(B) + beta * scale_c * C + bias
/// amax = max |activation(E)|
/// D    = scale_d * activation(E)
/// ```
///
/// Only what is stored is rounded. A [`Problem`](super::Problem) holds its GEMM in one canonical
/// form, in which whatever has its default or has no effect is `None` or `false`.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Gemm {
    /// Rows of C.
    pub m: u32,
    /// Columns of C.
    pub n: u32,
    /// The length of each dot product: the columns of `op(A)`.
    pub k: u32,
    /// The number of products.
    pub batch: u32,
    /// Whether A is stored transposed.
    pub transpose_a: bool,
    /// Whether B is stored transposed.
    pub transpose_b: bool,
    /// The type of A, and by default of the other matrices.
    pub data_type: DataType,
    /// Solvers may round fp32 inputs to TF32.
    pub tf32: bool,
    /// Scales the product. The key holds only whether it is 0, 1 or another number.
    pub alpha: f64,
    /// Scales C's old contents. The key holds only whether it is 0, 1 or another number.
    pub beta: f64,
    /// The layout of A.
    pub a: Storage,
    /// The type and layout of B.
    pub b: Storage,
    /// The type and layout of C.
    pub c: Storage,
    /// Where the result goes, if not to C. With `beta` zero there is no C, and D takes its place.
    pub d: Option<Storage>,
    /// How A and B are encoded.
    pub encodings: [Encoding; 2],
    /// The least precise type that sums may be kept in. By default narrow floats are summed in
    /// fp32, which is high-precision accumulation.
    pub accumulator: Option<DataType>,
    /// The type of `alpha` and the scales of the product. By default it is the accumulator's.
    pub alpha_type: Option<DataType>,
    /// The type of `beta` and the scales of C and D. By default it is the accumulator's.
    pub beta_type: Option<DataType>,
    /// The operations that are fused after the product.
    pub epilogue: Epilogue,
    /// The batch comes as arrays of pointers, not by strides.
    pub pointer_batch: bool,
    /// The host keeps the launch's arguments in device memory.
    pub device_arguments: bool,
    /// How a stream-K solver distributes its tiles.
    pub stream_k: StreamK,
    /// The kernel language that the host asks for.
    pub kernel_language: KernelLanguage,
    /// The performance metric that the host asks for.
    pub performance_metric: PerformanceMetric,
    /// Only deterministic solvers may answer. This is not in the key.
    pub deterministic: bool,
}

impl Gemm {
    /// One packed fp32 product with no transposes, `alpha` 1 and `beta` 0.
    pub fn new(m: u32, n: u32, k: u32) -> Self {
        Self {
            m,
            n,
            k,
            batch: 1,
            transpose_a: false,
            transpose_b: false,
            data_type: DataType::F32,
            tf32: false,
            alpha: 1.0,
            beta: 0.0,
            a: Storage::default(),
            b: Storage::default(),
            c: Storage::default(),
            d: None,
            encodings: Default::default(),
            accumulator: None,
            alpha_type: None,
            beta_type: None,
            epilogue: Epilogue::default(),
            pointer_batch: false,
            device_arguments: false,
            stream_k: StreamK::Static,
            kernel_language: KernelLanguage::Any,
            performance_metric: PerformanceMetric::DeviceEfficiency,
            deterministic: false,
        }
    }

    /// Sets the number of products.
    #[must_use]
    pub fn with_batch(self, batch: u32) -> Self {
        Self { batch, ..self }
    }

    /// Sets which inputs are stored transposed.
    #[must_use]
    pub fn with_transposes(self, transpose_a: bool, transpose_b: bool) -> Self {
        Self { transpose_a, transpose_b, ..self }
    }

    /// Sets the type of every matrix that has none of its own.
    #[must_use]
    pub fn with_data_type(self, data_type: DataType) -> Self {
        Self { data_type, ..self }
    }

    /// Allows TF32.
    #[must_use]
    pub fn with_tf32(self, tf32: bool) -> Self {
        Self { tf32, ..self }
    }

    /// Sets `alpha` and `beta`.
    #[must_use]
    pub fn with_scalars(self, alpha: f64, beta: f64) -> Self {
        Self { alpha, beta, ..self }
    }

    /// Sets the types of A, B and C.
    #[must_use]
    pub fn with_types(mut self, [a, b, c]: [DataType; 3]) -> Self {
        [self.a.data_type, self.b.data_type, self.c.data_type] = [None, Some(b), Some(c)];
        self.with_data_type(a)
    }

    /// Sets the leading dimensions of A, B and C.
    #[must_use]
    pub fn with_leading(mut self, leading: [u64; 3]) -> Self {
        [self.a.leading, self.b.leading, self.c.leading] = leading.map(Some);
        self
    }

    /// Sets the batch strides of A, B and C.
    #[must_use]
    pub fn with_strides(mut self, strides: [u64; 3]) -> Self {
        [self.a.stride, self.b.stride, self.c.stride] = strides.map(Some);
        self
    }

    /// Writes the result to a separate matrix D instead of C.
    #[must_use]
    pub fn with_d(self, d: Storage) -> Self {
        Self { d: Some(d), ..self }
    }

    /// Sets D from a log, which does not say whether D was C. D is taken to be C unless its type or
    /// layout differs.
    #[must_use]
    pub fn with_logged_d(self, d: Storage) -> Self {
        let apart = self.clone().with_d(d);
        if apart.matrix(Operand::D) == apart.matrix(Operand::C) { self } else { apart }
    }

    /// Adds a bias of this type, with one value for each row.
    #[must_use]
    pub fn with_bias(mut self, data_type: DataType) -> Self {
        self.epilogue.bias = Some(Bias::new(data_type));
        self
    }

    /// Sets the activation.
    #[must_use]
    pub fn with_activation(mut self, activation: Activation) -> Self {
        self.epilogue.activation = activation;
        self
    }

    /// Sets how A and B are scaled.
    #[must_use]
    pub fn with_scales(mut self, a: Scale, b: Scale) -> Self {
        (self.epilogue.scale_a, self.epilogue.scale_b) = (a, b);
        self
    }

    /// The transposes as a key spells them, such as `NT`.
    pub(crate) fn transposes(&self) -> &'static str {
        [["NN", "NT"], ["TN", "TT"]][usize::from(self.transpose_a)][usize::from(self.transpose_b)]
    }

    pub(super) fn flops(&self) -> f64 {
        2.0 * [self.m, self.n, self.k, self.batch].map(f64::from).iter().product::<f64>()
    }

    /// Returns the canonical form of this GEMM, or an error if it is invalid.
    pub(super) fn checked(self) -> Result<Self> {
        let gemm = self.canonical();
        gemm.validate().map(|()| gemm)
    }

    fn canonical(mut self) -> Self {
        if self.beta == 0.0 {
            let data_type = Some(self.result_type());
            self.c = Storage { data_type, ..self.d.take().unwrap_or(self.c) };
            self.epilogue.scale_c = false;
        }
        let (given, [a, b, c]) = (self.clone(), self.matrices());
        let tidy = |storage: Storage, matrix: Matrix, usual_type| {
            let unless = |value: u64, usual| (value != usual).then_some(value);
            Storage {
                data_type: Some(matrix.data_type).filter(|&it| it != usual_type),
                step: unless(matrix.step, 1),
                leading: unless(matrix.leading, matrix.rows.saturating_mul(matrix.step)),
                stride: unless(matrix.stride, matrix.leading.saturating_mul(matrix.columns)),
                conjugate: storage.conjugate && matrix.data_type.is_complex(),
            }
        };
        self.data_type = a.data_type;
        [self.a, self.b, self.c] =
            [(self.a, a), (self.b, b), (self.c, c)].map(|(it, at)| tidy(it, at, a.data_type));
        for (storage, operand, usual_type) in [
            (&mut self.d, Operand::D, c.data_type),
            (&mut self.epilogue.e, Operand::E, given.result_type()),
            (&mut self.epilogue.gate, Operand::Gate, given.result_type()),
        ] {
            *storage = storage.zip(given.matrix(operand)).map(|(it, at)| tidy(it, at, usual_type));
        }
        for (encoding, matrix) in self.encodings.iter_mut().zip([a, b]) {
            encoding.compute_type.take_if(|it| *it == matrix.data_type);
            encoding.metadata_transposed &= encoding.sparse;
            encoding.block_scale_padded &= encoding.block_scale.is_some();
            encoding.block_scale_swizzled &= encoding.block_scale.is_some();
        }
        let (epilogue, accumulator) = (&mut self.epilogue, given.accumulator_type());
        self.accumulator.take_if(|it| *it == a.data_type.accumulator());
        for data_type in [&mut self.alpha_type, &mut self.beta_type, &mut epilogue.activation_type]
        {
            data_type.take_if(|it| *it == accumulator);
        }
        if epilogue.activation == Activation::None {
            (epilogue.activation_type, epilogue.activation_unguarded) = (None, false);
        }
        if let Some(bias) = &mut epilogue.bias {
            bias.stride = if self.batch > 1 { bias.stride } else { 0 };
            bias.of_input &= epilogue.gradient;
        }
        self.tf32 &= self.data_type == DataType::F32;
        self.pointer_batch &= self.batch > 1;
        self
    }

    fn validate(&self) -> Result<()> {
        for (name, size) in [("m", self.m), ("n", self.n), ("k", self.k), ("batch", self.batch)] {
            require!(size > 0, "{name} is zero");
            check_size(name, &[size.into()])?;
        }
        require!(self.alpha.is_finite() && self.beta.is_finite(), "alpha or beta is not finite");
        let [a, b] = self.encodings;
        require!(!(a.sparse && b.sparse), "only one of A and B can be sparse");
        let blocks = [a, b].map(|it| it.block_scale.map(|scale| scale.block));
        require!(!blocks.contains(&Some(0)), "an MX block is empty");
        for (operand, matrix) in self.operands() {
            use Operand::{A, B, C, D, E, Gate};
            let Matrix { rows, step, leading, elements, .. } = matrix;
            require!(elements <= super::MAX_ELEMENTS, "the size of {operand:?} overflows");
            if matches!(operand, A | B | C | D | E | Gate) {
                let is_written = self.writes(operand);
                require!(step > 0 || !is_written, "the rows of {operand:?} overlap");
                require!(
                    leading > (rows - 1) * step || step == 0,
                    "the leading dimension {leading} of {operand:?} is less than its {rows} rows"
                );
                require!(
                    !(is_written && self.overlaps(matrix)),
                    "the batch stride of {operand:?} makes its matrices overlap"
                );
            }
        }
        Ok(())
    }

    /// Whether the matrices of a batch overlap. They do not if they follow one another, or
    /// interleave within the leading dimension.
    fn overlaps(&self, Matrix { rows, columns, step, leading, stride, .. }: Matrix) -> bool {
        let (others, height) = (u64::from(self.batch - 1), (rows - 1) * step + 1);
        let follow = stride >= leading * (columns - 1) + height;
        let interleave = stride >= height && stride * others + height <= leading;
        others > 0 && !follow && !interleave
    }
}
