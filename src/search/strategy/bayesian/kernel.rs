//! The Gaussian process's covariance function, and the fitting of its hyperparameters.
//!
//! The constants are heuristic. Variances are relative to a signal variance of 1.

use super::cholesky::{Cholesky, dot};

/// The prior noise variance, which covers timing noise and whatever no feature explains.
const NOISE: f32 = 0.01;
/// The share of a feature's distance that is linear in the difference; the rest is quadratic. The
/// linear part makes the process rougher, as run times are.
const ROUGHNESS: f32 = 0.15;
/// The standard deviation of the prior on a weight's logarithm: about a factor of two.
const PRIOR_SPREAD: f32 = 0.7;
/// The gradient steps in one fit. Few are needed, since each fit starts from the last one's result.
const FIT_STEPS: usize = 6;
/// The combined ARD weight of the hints' features.
const HINT_WEIGHT: f32 = 2.0;
/// The variance of a linear kernel on the hints' speeds. It is large, so that a few results can
/// overrule a misleading hint.
const HINT_SLOPE: f32 = 8.0;
/// The speed on which the linear kernel is centred.
const PIVOT: f32 = 0.7;

/// A feature matrix, stored as one column for each feature with one entry for each config.
pub(super) type Columns = [Vec<f32>];

/// A rational quadratic kernel (alpha = 4) with ARD weights, plus a constant kernel and a linear
/// kernel on the hints' speeds.
#[derive(Clone)]
pub(super) struct GpKernel {
    prior: Vec<f32>,
    weights: Vec<f32>,
    noise: f32,
    /// How many of the last features are speeds that hints predict.
    hints: usize,
    /// The variance of the constant kernel.
    bias_variance: f32,
    /// How many results there were at the last fit.
    pub fitted_to: usize,
}

impl GpKernel {
    pub(super) fn new(mut weights: Vec<f32>, hints: usize) -> Self {
        weights.extend(std::iter::repeat_n(HINT_WEIGHT / hints as f32, hints));
        Self {
            prior: weights.clone(),
            weights,
            noise: NOISE,
            hints,
            bias_variance: 1.0,
            fitted_to: 0,
        }
    }

    /// Returns a noisier kernel with no constant term, whose predictions fall to zero far from any
    /// result.
    pub(super) fn local(weights: Vec<f32>) -> Self {
        Self { bias_variance: 0.0, noise: 5.0 * NOISE, ..Self::new(weights, 0) }
    }

    fn distances(&self, these: &Columns, count: usize, row: &[f32]) -> Vec<f32> {
        let mut distances = vec![0.0; count];
        for ((column, &weight), &own) in these.iter().zip(&self.weights).zip(row) {
            for (distance, other) in distances.iter_mut().zip(column) {
                *distance += weight * gap(own, *other);
            }
        }
        distances
    }

    /// The covariance of the config with the features `row` and each of the first `count` of `these`.
    pub(super) fn covariances(&self, these: &Columns, count: usize, row: &[f32]) -> Vec<f32> {
        let mut covariances = self.distances(these, count, row);
        covariances
            .iter_mut()
            .for_each(|entry| *entry = self.bias_variance + closeness(*entry).powi(4));
        for at in row.len() - self.hints..row.len() {
            let factor = self.slope() * (row[at] - PIVOT);
            covariances
                .iter_mut()
                .zip(&these[at])
                .for_each(|(sum, speed)| *sum += factor * (speed - PIVOT));
        }
        covariances
    }

    fn slope(&self) -> f32 {
        HINT_SLOPE / self.hints as f32
    }

    pub(super) fn variances(&self, these: &Columns, count: usize) -> Vec<f32> {
        let mut variances = vec![self.bias_variance + 1.0; count];
        for column in &these[these.len() - self.hints..] {
            variances
                .iter_mut()
                .zip(column)
                .for_each(|(sum, speed)| *sum += self.slope() * (speed - PIVOT).powi(2));
        }
        variances
    }

    /// Returns row `at` of the measured configs' covariance matrix, up to and including the
    /// diagonal.
    pub(super) fn matrix_row(&self, measured: &Columns, at: usize) -> Vec<f32> {
        let mut row = self.covariances(measured, at + 1, &row_of(measured, at));
        row[at] += self.noise;
        row
    }

    pub(super) fn factor(&self, measured: &Columns, count: usize) -> Cholesky {
        let mut factor = Cholesky::default();
        for at in 0..count {
            factor.push(self.matrix_row(measured, at));
        }
        factor
    }

    /// Moves the weights and the noise towards their maximum a posteriori values under a log-normal
    /// prior. The optimiser is Rprop on their logarithms, with its usual factors: a step grows by
    /// 1.2 while its gradient keeps its sign, and otherwise halves.
    pub(super) fn fit(&mut self, measured: &Columns, targets: &[f32]) {
        let mut steps = vec![0.0f32; self.weights.len() + 1];
        for _ in 0..FIT_STEPS {
            let gradient = self.gradient(measured, targets);
            let values = self.weights.iter_mut().chain([&mut self.noise]);
            let priors = self.prior.iter().copied().chain([NOISE]);
            for (((value, prior), slope), step) in values.zip(priors).zip(gradient).zip(&mut steps)
            {
                let slope = slope - (*value / prior).ln() / PRIOR_SPREAD.powi(2);
                let growth = if slope * *step > 0.0 { 1.2 } else { 0.5 };
                *step = if *step == 0.0 { 0.3 } else { step.abs() * growth }.copysign(slope);
                *value *= step.exp();
            }
        }
    }

    /// The gradient of the log marginal likelihood with respect to the logarithm of each weight,
    /// and last of the noise. The signal variance is profiled out.
    fn gradient(&self, measured: &Columns, targets: &[f32]) -> Vec<f32> {
        let count = targets.len();
        let factor = self.factor(measured, count);
        let mut solved = targets.to_vec();
        factor.solve_both(&mut solved);
        let precision = count as f32 / dot(&solved, targets).max(1e-12);
        let inverse: Vec<_> = (0..count).map(|at| factor.inverse_column(at)).collect();
        let mut gradient = vec![0.0; self.weights.len() + 1];
        let mut gaps = vec![0.0; count];
        for at in 0..count {
            let covariance_gradient = |other: usize| {
                precision * solved[at] * solved[other]
                    - dot(&inverse[at][at..], &inverse[other][at..])
            };
            let row = row_of(measured, at);
            let mut distance_gradients = self.distances(measured, at, &row);
            for (other, entry) in distance_gradients.iter_mut().enumerate() {
                *entry = covariance_gradient(other) * closeness(*entry).powi(5);
            }
            for (feature, column) in measured.iter().enumerate() {
                gaps.iter_mut()
                    .zip(&column[..at])
                    .for_each(|(g, other)| *g = gap(row[feature], *other));
                gradient[feature] -= self.weights[feature] * dot(&distance_gradients, &gaps);
            }
            gradient[self.weights.len()] += 0.5 * self.noise * covariance_gradient(at);
        }
        gradient
    }
}

pub(super) fn row_of(columns: &Columns, at: usize) -> Vec<f32> {
    columns.iter().map(|column| column[at]).collect()
}

/// One feature's part of a distance, before its weight.
fn gap(a: f32, b: f32) -> f32 {
    let gap = (a - b).abs();
    let gap = if gap < 1.0 { gap } else { 1.0 };
    gap * (ROUGHNESS + (1.0 - ROUGHNESS) * gap)
}

/// The fourth power of this is the rational quadratic kernel, which is cheaper than
/// `exp(-distance)` and close to it at short distances.
fn closeness(distance: f32) -> f32 {
    1.0 / (1.0 + 0.25 * distance)
}
