//! Predicts a speed for every config from a hint's few results, by Gaussian process regression.

use foldhash::HashMap;

use super::cholesky::add_scaled;
use super::kernel::{Columns, GpKernel, row_of};
use super::trials::fastest_and_spread;
use crate::outcome::is_usable;
use crate::space::Point;
use crate::{Hint, Space};

/// The most results that the regression uses, which bounds its cubic cost.
const MAX_TRAINING_POINTS: usize = 64;
/// The highest prior mean, so that an unmeasured config never looks as good as the hint's best.
const HIGHEST_BASELINE: f32 = 0.5;
const LEADERS: usize = 16;

/// The speed of every config according to one hint, as a fraction of that hint's best speed.
pub(super) struct HintModel {
    speeds: HashMap<Point, f32>,
    /// The hint's fastest configs that the current space allows, in order.
    pub leaders: Vec<Point>,
    kernel: GpKernel,
    /// The features of each training point, with its regression coefficient.
    support: Vec<(Vec<f32>, f32)>,
    /// The prior mean, to which predictions fall far from every result.
    baseline: f32,
}

impl HintModel {
    /// Returns `None` if the hint has no usable time for a config of this space.
    pub(super) fn new(
        hint: &Hint,
        (space, default): (&Space, &[u32]),
        kernel: GpKernel,
        encode: impl Fn(&[Point]) -> Vec<Vec<f32>>,
    ) -> Option<Self> {
        let times = hint.results.iter().filter_map(|(config, time_ms)| {
            let time_ms = time_ms.filter(|&ms| is_usable(ms)).unwrap_or(f64::INFINITY);
            Some((space.nearest_point(default, config)?, time_ms))
        });
        let mut times: Vec<(Point, f64)> = times.collect();
        times.sort_by(|a, b| a.1.total_cmp(&b.1));
        let best_ms = times.first().map(|best| best.1).filter(|ms| ms.is_finite())?;
        let mut speeds = HashMap::default();
        times.retain(|(point, ms)| {
            !speeds.contains_key(point)
                && speeds.insert(point.clone(), (best_ms / ms) as f32).is_none()
        });
        let is_allowed =
            |(point, ms): &&(Point, f64)| ms.is_finite() && space.allows(point) == Ok(true);
        let leaders =
            times.iter().filter(is_allowed).take(LEADERS).map(|it| it.0.clone()).collect();

        let points: Vec<Point> = fastest_and_spread(&times, MAX_TRAINING_POINTS)
            .into_iter()
            .map(|(point, _)| point)
            .collect();
        // A search measures mostly good configs, so the prior mean is the lower quartile of its
        // speeds.
        let baseline = speeds[&times[times.len() * 3 / 4].0].min(HIGHEST_BASELINE);
        let columns = encode(&points);
        let mut weights: Vec<f32> = points.iter().map(|point| speeds[point] - baseline).collect();
        kernel.factor(&columns, points.len()).solve_both(&mut weights);
        let support =
            weights.into_iter().enumerate().map(|(at, weight)| (row_of(&columns, at), weight));
        Some(Self { support: support.collect(), speeds, leaders, kernel, baseline })
    }

    /// The speed at each of `points`, whose features are `columns`.
    pub(super) fn speeds(&self, points: &[Point], columns: &Columns) -> Vec<f32> {
        let known: Vec<Option<f32>> =
            points.iter().map(|point| self.speeds.get(point).copied()).collect();
        let mut guesses = vec![self.baseline; points.len()];
        if known.contains(&None) {
            for (features, weight) in &self.support {
                add_scaled(
                    &mut guesses,
                    *weight,
                    &self.kernel.covariances(columns, points.len(), features),
                );
            }
        }
        known
            .iter()
            .zip(guesses)
            .map(|(known, guess)| known.unwrap_or(guess.clamp(0.0, 1.0)))
            .collect()
    }
}
