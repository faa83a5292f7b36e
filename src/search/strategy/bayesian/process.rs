//! A Gaussian process over a fixed set of candidates, updated one trial at a time.

use super::cholesky::{Cholesky, add_combination, add_scaled, dot};
use super::kernel::{Columns, Kernel, row_of};

pub(super) struct Process {
    kernel: Kernel,
    trials: Vec<Vec<f32>>,
    factor: Cholesky,
    /// The trials' covariances with the candidates, multiplied by the inverse of the factor.
    projections: Vec<Vec<f32>>,
    variances: Vec<f32>,
}

/// What the trials' results say, in the form that predictions need.
pub(super) struct Evidence {
    whitened: Vec<f32>,
    /// The standard deviation that a variance of 1 stands for.
    scale: f32,
}

impl Process {
    pub(super) fn new(kernel: Kernel, candidates: &Columns, count: usize) -> Self {
        Self {
            variances: kernel.variances(candidates, count),
            trials: vec![Vec::new(); candidates.len()],
            factor: Cholesky::default(),
            projections: Vec::new(),
            kernel,
        }
    }

    pub(super) fn kernel(&self) -> &Kernel {
        &self.kernel
    }

    /// Adds a trial by its features. That narrows the uncertainty around it before its result is in.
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

    /// `targets` has one entry for each trial. A pending one is taken to turn out as expected.
    pub(super) fn weigh(&self, targets: &[Option<f32>]) -> Evidence {
        let mut whitened: Vec<f32> = targets.iter().map(|target| target.unwrap_or(0.0)).collect();
        self.factor.solve(&mut whitened);
        // The likeliest pending results are those that leave `whitened` shortest.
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
        let scale = ((dot(&whitened, &whitened) + 0.01) / (known + 1.0)).sqrt();
        Evidence { whitened, scale }
    }

    pub(super) fn means(&self, evidence: &Evidence) -> Vec<f32> {
        let mut means = vec![0.0; self.variances.len()];
        add_combination(&mut means, &evidence.whitened, &self.projections);
        means
    }

    pub(super) fn deviations(&self, evidence: &Evidence) -> Vec<f32> {
        self.variances.iter().map(|&variance| evidence.deviation(variance)).collect()
    }

    /// The mean and the standard deviation of one candidate.
    pub(super) fn predict(&self, candidate: usize, evidence: &Evidence) -> (f32, f32) {
        let mean = dot(&row_of(&self.projections, candidate), &evidence.whitened);
        (mean, evidence.deviation(self.variances[candidate]))
    }
}

impl Evidence {
    fn deviation(&self, variance: f32) -> f32 {
        self.scale * variance.max(1e-6).sqrt()
    }
}

fn remove_along(vector: &mut [f32], unit: &[f32]) {
    add_scaled(vector, -dot(vector, unit), unit);
}

/// The mean of `max(0, x)` for a normal `x`, to within a few percent, and with no call of `exp`.
pub(super) fn expected_excess(mean: f32, deviation: f32) -> f32 {
    let z = (mean / deviation).abs().min(12.0);
    let density = 0.399 / (1.0 + z * z / 128.0).powi(64);
    mean.max(0.0) + deviation * density / (1.0 + 1.15 * z + 0.78 * z * z)
}
