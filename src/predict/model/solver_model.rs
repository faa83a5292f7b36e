//! What one solver's speed has to do with the problem and with its config.

use super::boost::{Binned, Forest, Sum};
use super::features::Feature;
use super::table::Shape;
use crate::{Config, Value};

/// The most parameters that a model looks at, and the most that it sets against sizes.
const MAX_PARAMETERS: usize = 48;
const MAX_TILES: usize = 7;

/// How many of the largest parameters may be the sides of an output's tile.
const MAX_PLANAR: usize = 3;

const ROUNDS: usize = 200;
/// A solver with fewer rows than this gets no model.
const MIN_EXAMPLES: usize = 16;
/// Any candidate that is slower than the best by more than `e` to this counts as just that slow.
const SLOWEST: f32 = 2.5;

/// One training row.
pub(super) struct Example<'a> {
    /// An index into the shapes.
    pub problem: usize,
    pub config: Option<&'a Config>,
    /// Its share of the best speed on that problem.
    pub speed: f32,
}

/// Predicts the logarithm of a speed, up to a constant for each problem that all solvers share.
pub(super) struct SolverModel {
    parameters: Parameters,
    forest: Forest,
}

struct Parameters {
    /// Those that vary.
    names: Vec<String>,
    /// Which of them may be the size of a tile.
    tiles: Vec<usize>,
}

/// A model in training.
struct Learner<'a> {
    model: SolverModel,
    examples: &'a [Example<'a>],
    features: Vec<Binned>,
    targets: Vec<f32>,
    predictions: Vec<f32>,
}

/// Fits a model to each solver's examples. They are fitted together, because only differences
/// within a problem matter: each round first takes out what a problem's residuals share.
pub(super) fn fit_all(
    solvers: &[Vec<Example<'_>>],
    shapes: &[Shape],
    is_wanted: impl Fn() -> bool,
) -> Vec<Option<SolverModel>> {
    let start = |examples| Learner::new(examples, shapes);
    let mut learners: Vec<_> = solvers.iter().map(Vec::as_slice).map(start).collect();
    for _ in (0..ROUNDS).take_while(|_| is_wanted()) {
        let mut highest = vec![f32::MIN; shapes.len()];
        for learner in learners.iter().flatten() {
            for (example, prediction) in learner.examples.iter().zip(&learner.predictions) {
                highest[example.problem] = highest[example.problem].max(*prediction);
            }
        }
        let mut shared = vec![Sum::default(); shapes.len()];
        for (problem, residual, weight) in
            learners.iter().flatten().flat_map(|learner| learner.residuals(&highest))
        {
            shared[problem].add(Sum::of(residual, weight));
        }
        for learner in learners.iter_mut().flatten() {
            let own = learner.residuals(&highest).map(|(problem, residual, weight)| {
                let all = shared[problem];
                let own = Sum::of(residual - all.total / all.weight, weight);
                // A row that outweighs its rivals moves their mean along, so it takes longer steps.
                Sum { weight: weight * (1.0 - 0.5 * weight / all.weight), ..own }
            });
            let own: Vec<Sum> = own.collect();
            learner.model.forest.grow(&learner.features, &own, &mut learner.predictions);
        }
    }
    learners.into_iter().map(|learner| Some(learner?.model)).collect()
}

impl<'a> Learner<'a> {
    fn new(examples: &'a [Example<'a>], shapes: &[Shape]) -> Option<Self> {
        let parameters = Parameters::of(examples);
        let mut columns: Vec<Vec<f32>> = Vec::new();
        for example in examples {
            let features = parameters.features(&shapes[example.problem], example.config);
            columns.resize_with(features.len(), || Vec::with_capacity(examples.len()));
            columns.iter_mut().zip(features).for_each(|(column, value)| column.push(value));
        }
        (examples.len() >= MIN_EXAMPLES && !columns.is_empty()).then(|| Self {
            model: SolverModel { parameters, forest: Forest::default() },
            features: columns.into_iter().map(|column| Binned::new(&column)).collect(),
            targets: examples.iter().map(|example| example.speed.ln().max(-SLOWEST)).collect(),
            predictions: vec![0.0; examples.len()],
            examples,
        })
    }

    /// Each row's problem, residual and weight. `highest` is each problem's best prediction.
    /// A row weighs its share of the best speed, measured or predicted, whichever is more.
    fn residuals(&self, highest: &[f32]) -> impl Iterator<Item = (usize, f32, f32)> {
        let rows = self.examples.iter().zip(&self.targets).zip(&self.predictions);
        rows.map(|((example, target), prediction)| {
            let lag = target.max(prediction - highest[example.problem]);
            (example.problem, target - prediction, lag.exp())
        })
    }
}

impl SolverModel {
    pub(super) fn scores<'a>(
        &self,
        shape: &Shape,
        configs: impl Iterator<Item = Option<&'a Config>>,
    ) -> Vec<f32> {
        let rows: Vec<_> = configs.map(|config| self.parameters.features(shape, config)).collect();
        self.forest.predict(&rows)
    }
}

impl Parameters {
    fn of(examples: &[Example<'_>]) -> Self {
        let mut ranges: Vec<(&str, f32, f32)> = Vec::new();
        for (name, value) in
            examples.iter().filter_map(|example| example.config).flat_map(Config::iter)
        {
            let number = number(value);
            if let Some((_, least, most)) = ranges.iter_mut().find(|range| range.0 == name) {
                (*least, *most) = (least.min(number), most.max(number));
            } else if ranges.len() < MAX_PARAMETERS {
                ranges.push((name, number, number));
            }
        }
        ranges.retain(|(_, least, most)| least < most);
        // Tiles are the larger numbers.
        ranges.sort_by(|a, b| b.2.total_cmp(&a.2));
        let tiles = (0..ranges.len()).filter(|&at| ranges[at].1 >= 1.0).take(MAX_TILES).collect();
        Self { names: ranges.iter().map(|range| range.0.to_owned()).collect(), tiles }
    }

    /// Trees cannot multiply, so they are given what any parameter would mean as a tile: how
    /// many there would be, and how full.
    fn features(&self, shape: &Shape, config: Option<&Config>) -> Vec<f32> {
        let value = |name: &String| config.and_then(|config| config.get(name)).map_or(0.0, number);
        let values: Vec<f32> = self.names.iter().map(value).collect();
        let tiles: Vec<f32> = self.tiles.iter().map(|&at| values[at].max(1.0)).collect();
        let mut features = [&shape.numbers[..], &values].concat();
        for size in &shape.tiled {
            features.extend(
                tiles.iter().flat_map(|tile| [size / tile, size / tile / (size / tile).ceil()]),
            );
        }
        for (at, &a) in tiles.iter().enumerate() {
            for &b in &tiles[..at] {
                features.extend([a * b, a / b]);
                for [rows, columns] in shape.planes.iter().filter(|_| at < MAX_PLANAR) {
                    let count = |a: f32, b: f32| (rows / a).ceil() * (columns / b).ceil();
                    features.extend([count(a, b), count(b, a)]);
                }
            }
        }
        features
    }
}

/// Words get arbitrary negative numbers, which a tree can still tell apart.
fn number(value: &Value) -> f32 {
    match Feature::from(value) {
        Feature::Size(number) | Feature::Derived(number) => number as f32,
        Feature::Label(label) => -f32::from(label as u16),
    }
}
