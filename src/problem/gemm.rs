//! Strided-batched matrix products.

use super::{DataType, check_size};
use crate::error::{Result, require};

/// `C = alpha * op(A) * op(B) + beta * C` for each matrix of a batch, column-major as in BLAS.
///
/// `op(A)` is `m` by `k` and `op(B)` is `k` by `n`. Solvers get the buffers A, B and C, in that
/// order. With `beta` zero, C is not read.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Gemm {
    /// Rows of C.
    pub m: u32,
    /// Columns of C.
    pub n: u32,
    /// The length of each sum.
    pub k: u32,
    /// The number of products.
    pub batch: u32,
    /// Whether A is stored transposed.
    pub transpose_a: bool,
    /// Whether B is stored transposed.
    pub transpose_b: bool,
    /// The type of all three matrices. Sums of 16-bit types are kept in fp32.
    pub data_type: DataType,
    /// Solvers may round fp32 inputs to TF32.
    pub tf32: bool,
    /// Scales the product. The key holds only whether it is 0, 1 or another number.
    pub alpha: f64,
    /// Scales C's old contents. The key holds only whether it is 0, 1 or another number.
    pub beta: f64,
    leading: [Option<u64>; 3],
    strides: [Option<u64>; 3],
}

/// How one operand of a [`Gemm`] lies in memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Matrix {
    /// Rows as stored.
    pub rows: u64,
    /// Columns as stored.
    pub columns: u64,
    /// Elements from one column to the next.
    pub leading: u64,
    /// Elements from one matrix of the batch to the next. Zero repeats one matrix.
    pub stride: u64,
    /// Elements from the first of the batch to the last, gaps included.
    pub elements: u64,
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
            leading: [None; 3],
            strides: [None; 3],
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

    /// Sets the type of all three matrices.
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

    /// Sets the leading dimensions of A, B and C.
    #[must_use]
    pub fn with_leading(self, leading: [u64; 3]) -> Self {
        Self { leading: leading.map(Some), ..self }
    }

    /// Sets the batch strides of A, B and C.
    #[must_use]
    pub fn with_strides(self, strides: [u64; 3]) -> Self {
        Self { strides: strides.map(Some), ..self }
    }

    /// How A, B and C lie in memory.
    pub fn matrices(&self) -> [Matrix; 3] {
        let [m, n, k] = [self.m, self.n, self.k].map(u64::from);
        let a = if self.transpose_a { (k, m) } else { (m, k) };
        let b = if self.transpose_b { (n, k) } else { (k, n) };
        std::array::from_fn(|operand| {
            let (rows, columns) = [a, b, (m, n)][operand];
            let leading = self.leading[operand].unwrap_or(rows);
            let packed = leading.saturating_mul(columns);
            let stride = self.strides[operand].filter(|_| self.batch > 1).unwrap_or(packed);
            let elements = stride
                .saturating_mul(self.batch.saturating_sub(1).into())
                .saturating_add(leading.saturating_mul(columns.saturating_sub(1)))
                .saturating_add(rows);
            Matrix { rows, columns, leading, stride, elements }
        })
    }

    pub(super) fn flops(&self) -> f64 {
        2.0 * [self.m, self.n, self.k, self.batch].map(f64::from).iter().product::<f64>()
    }

    pub(super) fn validate(&self) -> Result<()> {
        for (name, size) in [("m", self.m), ("n", self.n), ("k", self.k), ("batch", self.batch)] {
            require!(size > 0, "{name} is zero");
            check_size(name, &[size.into()])?;
        }
        require!(self.alpha.is_finite() && self.beta.is_finite(), "alpha or beta is not finite");
        let matrices = self.matrices();
        for (name, Matrix { rows, leading, elements, .. }) in ["A", "B", "C"].iter().zip(matrices) {
            require!(
                leading >= rows,
                "the leading dimension {leading} of {name} is less than its {rows} rows"
            );
            require!(elements <= super::MAX_ELEMENTS, "the size of {name} overflows");
        }
        require!(!self.outputs_overlap(), "the batch stride of C makes its matrices overlap");
        Ok(())
    }

    /// The matrices of C must follow one another, or interleave within the leading dimension.
    fn outputs_overlap(&self) -> bool {
        let Matrix { rows, columns, leading, stride, .. } = self.matrices()[2];
        let others = u64::from(self.batch - 1);
        let follow = stride >= leading * (columns - 1) + rows;
        let interleave = stride >= rows && stride * others + rows <= leading;
        others > 0 && !follow && !interleave
    }
}
