//! Spreads a hint's few results over the whole space.

use foldhash::HashMap;

use super::cholesky::add_scaled;
use super::kernel::{Columns, Kernel, row_of};
use super::trials::fastest_and_spread;
use crate::outcome::is_usable;
use crate::space::Point;
use crate::{Config, Hint, Space, Value};

/// The most results that a guess is made from.
const MAX_ANCHORS: usize = 64;
/// The most that is expected of a config far from every result.
const HIGHEST_BASELINE: f32 = 0.5;

/// The speed of every config according to one hint, as a share of that hint's best.
pub(super) struct Guide {
    speeds: HashMap<Point, f32>,
    /// The fastest that today's space allows.
    pub favourite: Option<Point>,
    kernel: Kernel,
    /// The features of some results, each with its weight in a guess.
    anchors: Vec<(Vec<f32>, f32)>,
    /// The guess far from any result.
    baseline: f32,
}

impl Guide {
    /// `None` if the hint has no time that bears on this space.
    pub(super) fn new(
        hint: &Hint,
        (space, default): (&Space, &[u32]),
        kernel: Kernel,
        encode: impl Fn(&[Point]) -> Vec<Vec<f32>>,
    ) -> Option<Self> {
        let times = hint.results.iter().filter_map(|(config, time_ms)| {
            let time_ms = time_ms.filter(|&ms| is_usable(ms)).unwrap_or(f64::INFINITY);
            Some((nearest_point(space, default, config)?, time_ms))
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
        let favourite = times.iter().find(is_allowed).map(|(point, _)| point.clone());

        let points: Vec<Point> =
            fastest_and_spread(&times, MAX_ANCHORS).into_iter().map(|(point, _)| point).collect();
        // What a search measured is better than what it left out.
        let baseline = speeds[&times[times.len() * 3 / 4].0].min(HIGHEST_BASELINE);
        let columns = encode(&points);
        let mut weights: Vec<f32> = points.iter().map(|point| speeds[point] - baseline).collect();
        kernel.factor(&columns, points.len()).solve_both(&mut weights);
        let anchors =
            weights.into_iter().enumerate().map(|(at, weight)| (row_of(&columns, at), weight));
        Some(Self { anchors: anchors.collect(), speeds, favourite, kernel, baseline })
    }

    /// The speed at each of `points`, whose features are `columns`.
    pub(super) fn speeds(&self, points: &[Point], columns: &Columns) -> Vec<f32> {
        let known: Vec<Option<f32>> =
            points.iter().map(|point| self.speeds.get(point).copied()).collect();
        let mut guesses = vec![self.baseline; points.len()];
        if known.contains(&None) {
            for (features, weight) in &self.anchors {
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

/// Where a config of another version of the space lies in this one: a value that is gone
/// becomes the closest number, and a new parameter takes its default. `None` if nothing matches.
fn nearest_point(space: &Space, default: &[u32], config: &Config) -> Option<Point> {
    let mut point = default.to_vec();
    let mut matched = false;
    for (position, (name, values)) in point.iter_mut().zip(space.params()) {
        if let Some(wanted) = config.get(name) {
            *position = nearest_value(values, wanted)? as u32;
            matched = true;
        }
    }
    matched.then_some(point)
}

fn nearest_value(values: &[Value], wanted: &Value) -> Option<usize> {
    values.iter().position(|value| value == wanted).or_else(|| {
        let wanted = wanted.as_float()?;
        let gaps = values
            .iter()
            .enumerate()
            .filter_map(|(at, value)| Some((at, (value.as_float()? - wanted).abs())));
        gaps.min_by(|a, b| a.1.total_cmp(&b.1)).map(|(at, _)| at)
    })
}
