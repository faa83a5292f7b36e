//! Encodes a config as the feature vector on which the kernel measures distance.
//!
//! The weights here are heuristic priors for automatic relevance determination (ARD). Fitting the
//! kernel adjusts them to each space.

use super::cholesky::add_scaled;
use super::hint_model::HintModel;
use super::kernel::GpKernel;
use crate::space::Point;
use crate::{Hint, Result, Space, Value};

/// The most parameters whose pairwise products become features, which grow quadratically in number.
const MAX_PAIRED: usize = 10;
/// The most hints that are used. Each costs one regression and one feature.
const MAX_HINTS: usize = 6;
/// The coefficient of the hints' mean predicted speed in the prior mean.
const HINT_PRIOR_WEIGHT: f32 = 1.0;

/// The sum of the weights of the parameters' magnitudes. A fixed sum keeps the length scale the
/// same for any number of parameters.
const TOTAL_WEIGHT: f32 = 2.0;
// The other weights are relative to that of a magnitude.
/// The weight of a categorical parameter: one with two values, or with words for values.
const CATEGORICAL_WEIGHT: f32 = 0.3;
/// The weight of two numbers differing at all, which lets one value behave unlike its neighbours.
const IDENTITY_WEIGHT: f32 = 0.05;
/// The weight of being a power of two, which hardware often favours.
const POWER_OF_TWO_WEIGHT: f32 = 0.3;
/// The weight of a number's count of trailing zero bits, which stands for its alignment.
const ALIGNMENT_WEIGHT: f32 = 0.1;
/// The combined weight of all the products that involve one parameter.
const PRODUCT_WEIGHT: f32 = 0.6;

/// One input of the kernel. Its value is the sum of a table look-up for each of one or two
/// parameters.
struct KernelInput {
    terms: Vec<(usize, Vec<f32>)>,
    /// The prior ARD weight, which says how much a difference in this feature is expected to
    /// matter.
    weight: f32,
}

/// The features of a space. A numeric feature spans a range of 1. Categorical values lie at least 1
/// apart, and the kernel caps each difference at 1, which gives them the Hamming distance.
pub(super) struct Encoding {
    features: Vec<KernelInput>,
    /// Each model adds one more feature: the speed that its hint predicts.
    models: Vec<HintModel>,
    /// For each value of each parameter, whether it is not a power of two while others are.
    non_powers: Vec<Vec<bool>>,
}

impl Encoding {
    pub(super) fn new(space: &Space, hints: &[Hint]) -> Result<Self> {
        let mut encoding = Self::without_hints(space);
        let default = space.default_point()?;
        let models = hints.iter().filter_map(|hint| {
            let kernel = GpKernel::local(encoding.weights());
            HintModel::new(hint, (space, &default), kernel, |points| encoding.columns(points))
        });
        encoding.models = models.take(MAX_HINTS).collect();
        Ok(encoding)
    }

    fn without_hints(space: &Space) -> Self {
        let non_powers = space.params().map(|(_, values)| {
            let any_power = values.iter().any(is_power_of_two);
            values.iter().map(|value| any_power && !is_power_of_two(value)).collect()
        });
        let mut encoding =
            Self { features: Vec::new(), models: Vec::new(), non_powers: non_powers.collect() };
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
            self.features
                .push(KernelInput { terms: vec![(axis, positions)], weight: CATEGORICAL_WEIGHT });
            return;
        };
        self.features.push(KernelInput { terms: vec![(axis, positions)], weight: IDENTITY_WEIGHT });
        self.add_scaled(vec![(axis, logarithms(values).unwrap_or_else(|| ranks(&numbers)))], 1.0);
        let flags: Vec<f32> =
            values.iter().map(|value| f32::from(is_power_of_two(value))).collect();
        if flags.contains(&0.0) {
            self.add_scaled(vec![(axis, flags)], POWER_OF_TWO_WEIGHT);
            let twos =
                values.iter().map(|v| v.as_int().map_or(0, |n| n.trailing_zeros() % 64) as f32);
            self.add_scaled(vec![(axis, twos.collect())], ALIGNMENT_WEIGHT);
        }
    }

    /// Adds the logarithm of each pair's product, since threads per block and work per thread are
    /// such products.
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
            self.features.push(KernelInput { terms, weight });
        }
    }

    /// Returns a kernel over these features, with the prior weights.
    pub(super) fn kernel(&self) -> GpKernel {
        GpKernel::new(self.weights(), self.models.len())
    }

    pub(super) fn has_hints(&self) -> bool {
        !self.models.is_empty()
    }

    /// Each hint's fastest config. That of the most similar hint comes last.
    pub(super) fn best_hinted_points(&self) -> Vec<Point> {
        self.models.iter().rev().filter_map(|it| it.leaders.first().cloned()).collect()
    }

    pub(super) fn hinted_leaders(&self) -> impl Iterator<Item = &Point> {
        self.models.iter().flat_map(|it| &it.leaders)
    }

    /// How many of a config's values are not powers of two.
    pub(super) fn non_pow2(&self, point: &[u32]) -> i32 {
        self.non_powers
            .iter()
            .zip(point)
            .map(|(non_powers, &at)| i32::from(non_powers[at as usize]))
            .sum()
    }

    /// Returns each feature's value at every point, and the prior mean at every point.
    pub(super) fn encode(&self, points: &[Point]) -> (Vec<Vec<f32>>, Vec<f32>) {
        let mut columns = self.columns(points);
        let mut priors = vec![0.0; points.len()];
        for hint_model in &self.models {
            let speeds = hint_model.speeds(points, &columns[..self.features.len()]);
            add_scaled(&mut priors, HINT_PRIOR_WEIGHT / self.models.len() as f32, &speeds);
            columns.push(speeds);
        }
        (columns, priors)
    }

    fn weights(&self) -> Vec<f32> {
        self.features.iter().map(|feature| feature.weight).collect()
    }

    fn columns(&self, points: &[Point]) -> Vec<Vec<f32>> {
        let at = |feature: &KernelInput, point: &[u32]| {
            feature.terms.iter().map(|(axis, table)| table[point[*axis] as usize]).sum()
        };
        let column = |feature| points.iter().map(|point| at(feature, point)).collect();
        self.features.iter().map(column).collect()
    }
}

/// Whether a value is a power of two. Zero and values that are not integers count too, so that they
/// are not penalised.
fn is_power_of_two(value: &Value) -> bool {
    value.as_int().is_none_or(|number| number.unsigned_abs().count_ones() <= 1)
}

/// The base-2 logarithms, or `None` unless all values are positive numbers.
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
