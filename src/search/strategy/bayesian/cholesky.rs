//! The Cholesky factor of a covariance matrix, grown one row at a time.

/// A floor on each pivot, which keeps the matrix positive definite despite `f32` rounding.
const MIN_VARIANCE: f32 = 1e-4;

/// The lower triangle `L` of a matrix `L * transpose(L)`.
#[derive(Default)]
pub(super) struct Cholesky {
    rows: Vec<Vec<f32>>,
}

impl Cholesky {
    /// Adds the matrix's next row, up to and including its diagonal, and returns that row of `L`.
    pub(super) fn push(&mut self, mut row: Vec<f32>) -> &[f32] {
        let at = self.rows.len();
        let (before, diagonal) = row.split_at_mut(at);
        self.solve(before);
        diagonal[0] = (diagonal[0] - dot(before, before)).max(MIN_VARIANCE).sqrt();
        self.rows.push(row);
        &self.rows[at]
    }

    /// Multiplies `vector` by the inverse of `L`, by forward substitution.
    pub(super) fn solve(&self, vector: &mut [f32]) {
        let first = vector.iter().position(|&entry| entry != 0.0).unwrap_or(vector.len());
        for (at, row) in self.rows.iter().enumerate().skip(first) {
            vector[at] = (vector[at] - dot(&row[first..at], &vector[first..at])) / row[at];
        }
    }

    /// Multiplies `vector` by the inverse of the whole matrix, by forward and back substitution.
    pub(super) fn solve_both(&self, vector: &mut [f32]) {
        self.solve(vector);
        for (at, row) in self.rows.iter().enumerate().rev() {
            let (before, rest) = vector.split_at_mut(at);
            rest[0] /= row[at];
            add_scaled(before, -rest[0], row);
        }
    }

    /// One column of the inverse of `L`.
    pub(super) fn inverse_column(&self, at: usize) -> Vec<f32> {
        let mut column = vec![0.0; self.rows.len()];
        column[at] = 1.0;
        self.solve(&mut column);
        column
    }
}

/// The dot product. It keeps eight partial sums, so that the compiler can vectorise it.
pub(super) fn dot(a: &[f32], b: &[f32]) -> f32 {
    let length = a.len().min(b.len());
    let ((a, a_rest), (b, b_rest)) = (a[..length].as_chunks::<8>(), b[..length].as_chunks::<8>());
    let mut lanes = [0.0; 8];
    for (a, b) in a.iter().zip(b) {
        for lane in 0..8 {
            lanes[lane] += a[lane] * b[lane];
        }
    }
    lanes.iter().sum::<f32>() + a_rest.iter().zip(b_rest).map(|(a, b)| a * b).sum::<f32>()
}

pub(super) fn add_scaled(sums: &mut [f32], factor: f32, terms: &[f32]) {
    sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += factor * term);
}

/// Adds each of `rows` times its factor. It takes four rows at a time, to pass over `sums` less
/// often.
pub(super) fn add_combination(sums: &mut [f32], factors: &[f32], rows: &[Vec<f32>]) {
    let (fours, rest) = rows.as_chunks::<4>();
    for ([a, b, c, d], f) in fours.iter().zip(factors.as_chunks::<4>().0) {
        for ((((sum, a), b), c), d) in sums.iter_mut().zip(a).zip(b).zip(c).zip(d) {
            *sum += (f[0] * a + f[1] * b) + (f[2] * c + f[3] * d);
        }
    }
    for (row, &factor) in rest.iter().zip(&factors[4 * fours.len()..]) {
        add_scaled(sums, factor, row);
    }
}
