//! A Gaussian process over a fixed set of candidates, updated one trial at a time.

use super::cholesky::{Cholesky, add_combination, add_scaled, dot};
use super::kernel::{Columns, GpKernel, row_of};

pub(super) struct GaussianProcess {
    pub kernel: GpKernel,
    trials: Vec<Vec<f32>>,
    factor: Cholesky,
    /// Row `i` of `inverse(L) * K(trials, candidates)`, where `L` is `factor`. There is one row for
    /// each trial, and a new trial changes no earlier row.
    projections: Vec<Vec<f32>>,
    /// Each candidate's posterior variance: its prior variance less its squared projections.
    variances: Vec<f32>,
}

/// The whitened targets, `inverse(L) * y`, from which posterior means follow.
pub(super) struct Posterior {
    whitened: Vec<f32>,
    /// The estimated standard deviation of the signal, which scales the kernel's variances.
    scale: f32,
}

impl GaussianProcess {
    pub(super) fn new(kernel: GpKernel, candidates: &Columns, count: usize) -> Self {
        Self {
            variances: kernel.variances(candidates, count),
            trials: vec![Vec::new(); candidates.len()],
            factor: Cholesky::default(),
            projections: Vec::new(),
            kernel,
        }
    }

    /// Adds a trial by its features. The variance around it shrinks before its result is in, which
    /// keeps concurrent proposals apart.
    pub(super) fn add(&mut self, features: &[f32], candidates: &Columns) {
        let at = self.projections.len();
        self.trials.iter_mut().zip(features).for_each(|(column, value)| column.push(*value));
        let row = self.factor.push(self.kernel.matrix_row(&self.trials, at));
        let mut projection = self.kernel.covariances(candidates, self.variances.len(), features);
        let negated: Vec<f32> = row[..at].iter().map(|entry| -entry).collect();
        add_combination(&mut projection, &negated, &self.projections);
        let inverse = row[at].recip();
        for (entry, variance) in projection.iter_mut().zip(&mut self.variances) {
            *entry *= inverse;
            *variance -= *entry * *entry;
        }
        self.projections.push(projection);
    }

    /// Conditions on `targets`, which has one entry for each trial. A pending trial is taken to
    /// score its posterior mean (the kriging believer heuristic).
    pub(super) fn condition(&self, targets: &[Option<f32>]) -> Posterior {
        let mut whitened: Vec<f32> = targets.iter().map(|target| target.unwrap_or(0.0)).collect();
        self.factor.solve(&mut whitened);
        // The likeliest pending results minimise the norm of `whitened`, so their directions are
        // projected out by Gram-Schmidt.
        let mut directions: Vec<Vec<f32>> = Vec::new();
        for pending in (0..targets.len()).filter(|&at| targets[at].is_none()) {
            let mut direction = self.factor.inverse_column(pending);
            directions.iter().for_each(|earlier| remove_along(&mut direction, earlier));
            let length = dot(&direction, &direction).sqrt();
            direction.iter_mut().for_each(|entry| *entry /= length);
            remove_along(&mut whitened, &direction);
            directions.push(direction);
        }
        let known = (targets.len() - directions.len()) as f32;
        // One pseudo-observation of variance 0.01 keeps the scale positive when all targets are
        // equal.
        let scale = ((dot(&whitened, &whitened) + 0.01) / (known + 1.0)).sqrt();
        Posterior { whitened, scale }
    }

    pub(super) fn means(&self, posterior: &Posterior) -> Vec<f32> {
        let mut means = vec![0.0; self.variances.len()];
        add_combination(&mut means, &posterior.whitened, &self.projections);
        means
    }

    pub(super) fn deviations(&self, posterior: &Posterior) -> Vec<f32> {
        self.variances.iter().map(|&variance| posterior.deviation(variance)).collect()
    }

    /// The mean and the standard deviation of one candidate.
    pub(super) fn predict(&self, candidate: usize, posterior: &Posterior) -> (f32, f32) {
        let mean = dot(&row_of(&self.projections, candidate), &posterior.whitened);
        (mean, posterior.deviation(self.variances[candidate]))
    }
}

impl Posterior {
    fn deviation(&self, variance: f32) -> f32 {
        self.scale * variance.max(1e-6).sqrt()
    }
}

fn remove_along(vector: &mut [f32], unit: &[f32]) {
    add_scaled(vector, -dot(vector, unit), unit);
}

/// The mean of `max(0, x)` for a normal `x`. A rational approximation avoids `exp` and `erf`, and
/// is right to within a few percent.
pub(in crate::search) fn expected_improvement(mean: f32, deviation: f32) -> f32 {
    let z = (mean / deviation).abs().min(12.0);
    let density = 0.399 / (1.0 + z * z / 128.0).powi(64);
    mean.max(0.0) + deviation * density / (1.0 + 1.15 * z + 0.78 * z * z)
}
