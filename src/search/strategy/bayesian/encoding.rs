//! Turns a config into numbers that say which other configs should run like it.

use super::cholesky::add_scaled;
use super::guide::Guide;
use super::kernel::Kernel;
use crate::space::Point;
use crate::{Hint, Result, Space, Value};

/// Products are made of at most this many parameters.
const MAX_PAIRED: usize = 10;
/// Only this many hints are used.
const MAX_GUIDES: usize = 6;
/// How much of the speed that hints predict is believed before anything is measured.
const HINT_TRUST: f32 = 1.0;

/// The weights of the parameters' magnitudes add up to this.
const TOTAL_WEIGHT: f32 = 2.0;
// The other weights are relative to that of a magnitude.
/// A parameter with two values, or with words for values.
const CHOICE_WEIGHT: f32 = 0.3;
/// Whether two numbers differ at all.
const IDENTITY_WEIGHT: f32 = 0.05;
/// Whether a number is a power of two.
const ROUNDNESS_WEIGHT: f32 = 0.3;
/// How often two divides it.
const ALIGNMENT_WEIGHT: f32 = 0.1;
/// All the products with one parameter, together.
const PRODUCT_WEIGHT: f32 = 0.6;

/// One number: the sum of a table's entry for each of one or two parameters.
struct Feature {
    terms: Vec<(usize, Vec<f32>)>,
    /// How much a difference in it is expected to matter, before anything is measured.
    weight: f32,
}

/// The features of a space. Each spans 0 to 1, except that unordered values are a whole step
/// apart; the kernel counts no difference as more than 1.
pub(super) struct Encoding {
    features: Vec<Feature>,
    /// Each adds one more feature: the speed according to a hint.
    guides: Vec<Guide>,
    /// For each value of each parameter, whether it is not a power of two while others are.
    odd: Vec<Vec<bool>>,
}

impl Encoding {
    pub(super) fn new(space: &Space, hints: &[Hint]) -> Result<Self> {
        let mut encoding = Self::unguided(space);
        let default = space.default_point()?;
        let guides = hints.iter().filter_map(|hint| {
            let kernel = Kernel::local(encoding.weights());
            Guide::new(hint, (space, &default), kernel, |points| encoding.columns(points))
        });
        encoding.guides = guides.take(MAX_GUIDES).collect();
        Ok(encoding)
    }

    fn unguided(space: &Space) -> Self {
        let odd = space.params().map(|(_, values)| {
            let any_round = values.iter().any(is_round);
            values.iter().map(|value| any_round && !is_round(value)).collect()
        });
        let mut encoding = Self { features: Vec::new(), guides: Vec::new(), odd: odd.collect() };
        let mut sizes = Vec::new();
        for (axis, (_, values)) in space.params().enumerate().filter(|(_, p)| p.1.len() > 1) {
            encoding.add_parameter(axis, values);
            if let Some(logs) = logarithms(values).filter(|_| values.len() > 2) {
                sizes.push((axis, logs));
            }
        }
        sizes.truncate(MAX_PAIRED);
        encoding.add_pairs(&sizes);
        let tuned = space.extents().filter(|&values| values > 1).count();
        let scale = TOTAL_WEIGHT / tuned.max(1) as f32;
        encoding.features.iter_mut().for_each(|feature| feature.weight *= scale);
        encoding
    }

    fn add_parameter(&mut self, axis: usize, values: &[Value]) {
        let positions = (0..values.len()).map(|at| at as f32).collect();
        let numbers: Option<Vec<f64>> = values.iter().map(Value::as_float).collect();
        let Some(numbers) = numbers.filter(|_| values.len() > 2) else {
            self.features.push(Feature { terms: vec![(axis, positions)], weight: CHOICE_WEIGHT });
            return;
        };
        self.features.push(Feature { terms: vec![(axis, positions)], weight: IDENTITY_WEIGHT });
        self.add_scaled(vec![(axis, logarithms(values).unwrap_or_else(|| ranks(&numbers)))], 1.0);
        let flags: Vec<f32> = values.iter().map(|value| f32::from(is_round(value))).collect();
        if flags.contains(&0.0) {
            self.add_scaled(vec![(axis, flags)], ROUNDNESS_WEIGHT);
            let twos =
                values.iter().map(|v| v.as_int().map_or(0, |n| n.trailing_zeros() % 64) as f32);
            self.add_scaled(vec![(axis, twos.collect())], ALIGNMENT_WEIGHT);
        }
    }

    /// Threads in a block and work for a thread are products of parameters.
    fn add_pairs(&mut self, sizes: &[(usize, Vec<f32>)]) {
        let share = 1.0 / sizes.len().saturating_sub(1).max(1) as f32;
        for (at, first) in sizes.iter().enumerate() {
            for (axis, logs) in &sizes[..at] {
                self.add_scaled(vec![first.clone(), (*axis, logs.clone())], PRODUCT_WEIGHT * share);
            }
        }
    }

    /// Adds a feature scaled to span 1, unless it is constant.
    fn add_scaled(&mut self, mut terms: Vec<(usize, Vec<f32>)>, weight: f32) {
        let span_of = |table: &[f32]| {
            let extreme = |pick| table.iter().copied().reduce(pick).unwrap_or_default();
            extreme(f32::max as fn(f32, f32) -> f32) - extreme(f32::min)
        };
        let span: f32 = terms.iter().map(|(_, table)| span_of(table)).sum();
        if span > 0.0 {
            terms.iter_mut().flat_map(|(_, table)| table).for_each(|entry| *entry /= span);
            self.features.push(Feature { terms, weight });
        }
    }

    /// A kernel over these features that has learnt nothing yet.
    pub(super) fn kernel(&self) -> Kernel {
        Kernel::new(self.weights(), self.guides.len())
    }

    pub(super) fn is_guided(&self) -> bool {
        !self.guides.is_empty()
    }

    /// Each hint's fastest config, the most alike last.
    pub(super) fn favourites(&self) -> Vec<Point> {
        self.guides.iter().rev().filter_map(|guide| guide.favourite.clone()).collect()
    }

    /// How many of a config's values are not powers of two.
    pub(super) fn odd_values(&self, point: &[u32]) -> i32 {
        self.odd.iter().zip(point).map(|(odd, &at)| i32::from(odd[at as usize])).sum()
    }

    /// For each feature its value at every point, and the score that hints expect at each.
    pub(super) fn encode(&self, points: &[Point]) -> (Vec<Vec<f32>>, Vec<f32>) {
        let mut columns = self.columns(points);
        let mut priors = vec![0.0; points.len()];
        for guide in &self.guides {
            let speeds = guide.speeds(points, &columns[..self.features.len()]);
            add_scaled(&mut priors, HINT_TRUST / self.guides.len() as f32, &speeds);
            columns.push(speeds);
        }
        (columns, priors)
    }

    fn weights(&self) -> Vec<f32> {
        self.features.iter().map(|feature| feature.weight).collect()
    }

    fn columns(&self, points: &[Point]) -> Vec<Vec<f32>> {
        let at = |feature: &Feature, point: &[u32]| {
            feature.terms.iter().map(|(axis, table)| table[point[*axis] as usize]).sum()
        };
        let column = |feature| points.iter().map(|point| at(feature, point)).collect();
        self.features.iter().map(column).collect()
    }
}

/// Whether hardware is likely to suit a value: it is no whole number, or zero, or a power of two.
fn is_round(value: &Value) -> bool {
    value.as_int().is_none_or(|number| number.unsigned_abs().count_ones() <= 1)
}

/// `None` unless all values are positive numbers.
fn logarithms(values: &[Value]) -> Option<Vec<f32>> {
    let positive = |value: &Value| value.as_float().filter(|n| n.is_finite() && *n > 0.0);
    values.iter().map(|value| Some(positive(value)?.log2() as f32)).collect()
}

fn ranks(numbers: &[f64]) -> Vec<f32> {
    let mut sorted = numbers.to_vec();
    sorted.sort_by(f64::total_cmp);
    let rank = |number| sorted.partition_point(|other| other.total_cmp(number).is_lt()) as f32;
    numbers.iter().map(rank).collect()
}
