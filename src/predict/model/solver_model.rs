//! Models one solver's speed as a function of the problem and the config.

use super::boost::{Binned, Ensemble, ResidualSum};
use super::features::FeatureValue;
use super::table::ProblemFeatures;
use crate::{Config, Value};

/// The most parameters that a model uses as features, which bounds the cost of training.
const MAX_PARAMETERS: usize = 48;
/// The most parameters that are treated as tile sizes. Their features grow quadratically.
const MAX_TILES: usize = 7;

/// The number of largest parameters that are tried as the sides of an output tile.
const MAX_PLANAR: usize = 3;

/// The number of boosting rounds, each of which adds one tree to every solver's model.
const ROUNDS: usize = 200;
/// A solver with fewer rows than this gets no model, and is ranked by the neighbours alone.
const MIN_EXAMPLES: usize = 16;
/// Log speeds are clipped at minus this value, about 12 times slower than the best. The clip gives
/// failures a finite target, and keeps hopeless configs from dominating the loss.
const MAX_LOG_SLOWDOWN: f32 = 2.5;

/// One training row.
pub(super) struct Example<'a> {
    /// An index into the shapes.
    pub problem: usize,
    pub config: Option<&'a Config>,
    /// The config's speed as a fraction of the best speed on that problem.
    pub speed: f32,
}

/// Predicts the logarithm of a speed, up to a constant for each problem that all solvers share.
pub(super) struct SolverModel {
    parameters: Parameters,
    ensemble: Ensemble,
}

struct Parameters {
    /// The names of the parameters that vary among the examples, the largest first.
    names: Vec<String>,
    /// The positions in `names` of the parameters that may be tile sizes.
    tiles: Vec<usize>,
}

/// A model in training.
struct ModelTrainer<'a> {
    model: SolverModel,
    examples: &'a [Example<'a>],
    features: Vec<Binned>,
    targets: Vec<f32>,
    predictions: Vec<f32>,
}

/// Fits a model to each solver's examples. Only differences within a problem matter for ranking, so
/// the models are boosted together: each round centres the residuals on their weighted mean per
/// problem, across all solvers.
pub(super) fn fit_all(
    solvers: &[Vec<Example<'_>>],
    shapes: &[ProblemFeatures],
    is_wanted: impl Fn() -> bool,
) -> Vec<Option<SolverModel>> {
    let start = |examples| ModelTrainer::new(examples, shapes);
    let mut trainers: Vec<_> = solvers.iter().map(Vec::as_slice).map(start).collect();
    for _ in (0..ROUNDS).take_while(|_| is_wanted()) {
        let mut highest = vec![f32::MIN; shapes.len()];
        for trainer in trainers.iter().flatten() {
            for (example, prediction) in trainer.examples.iter().zip(&trainer.predictions) {
                highest[example.problem] = highest[example.problem].max(*prediction);
            }
        }
        let mut shared = vec![ResidualSum::default(); shapes.len()];
        for (problem, residual, weight) in
            trainers.iter().flatten().flat_map(|trainer| trainer.residuals(&highest))
        {
            shared[problem].add(ResidualSum::of(residual, weight));
        }
        for trainer in trainers.iter_mut().flatten() {
            let own = trainer.residuals(&highest).map(|(problem, residual, weight)| {
                let all = shared[problem];
                let own = ResidualSum::of(residual - all.total / all.weight, weight);
                // A heavy row pulls its problem's mean towards itself, which shrinks its centred
                // residual. A lower Hessian makes up for that with a longer step.
                ResidualSum { weight: weight * (1.0 - 0.5 * weight / all.weight), ..own }
            });
            let own: Vec<ResidualSum> = own.collect();
            trainer.model.ensemble.grow(&trainer.features, &own, &mut trainer.predictions);
        }
    }
    trainers.into_iter().map(|trainer| Some(trainer?.model)).collect()
}

impl<'a> ModelTrainer<'a> {
    fn new(examples: &'a [Example<'a>], shapes: &[ProblemFeatures]) -> Option<Self> {
        let parameters = Parameters::of(examples);
        let mut columns: Vec<Vec<f32>> = Vec::new();
        for example in examples {
            let features = parameters.features(&shapes[example.problem], example.config);
            columns.resize_with(features.len(), || Vec::with_capacity(examples.len()));
            columns.iter_mut().zip(features).for_each(|(column, value)| column.push(value));
        }
        (examples.len() >= MIN_EXAMPLES && !columns.is_empty()).then(|| Self {
            model: SolverModel { parameters, ensemble: Ensemble::default() },
            features: columns.into_iter().map(|column| Binned::new(&column)).collect(),
            targets: examples
                .iter()
                .map(|example| example.speed.ln().max(-MAX_LOG_SLOWDOWN))
                .collect(),
            predictions: vec![0.0; examples.len()],
            examples,
        })
    }

    /// Returns each row's problem, residual and weight. `highest` is each problem's best
    /// prediction. The weight is the larger of the measured and the predicted relative speed, so
    /// the loss concentrates on rows that win or are predicted to.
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
        shape: &ProblemFeatures,
        configs: impl Iterator<Item = Option<&'a Config>>,
    ) -> Vec<f32> {
        let rows: Vec<_> = configs.map(|config| self.parameters.features(shape, config)).collect();
        self.ensemble.predict(&rows)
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
        // Tile sizes tend to be the parameters with the largest values.
        ranges.sort_by(|a, b| b.2.total_cmp(&a.2));
        let tiles = (0..ranges.len()).filter(|&at| ranges[at].1 >= 1.0).take(MAX_TILES).collect();
        Self { names: ranges.iter().map(|range| range.0.to_owned()).collect(), tiles }
    }

    /// Returns the features of a config on a problem. Trees cannot form products or ratios, so the
    /// tile counts and tile utilisation of each possible tile size are added.
    fn features(&self, shape: &ProblemFeatures, config: Option<&Config>) -> Vec<f32> {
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

/// Encodes a value as a number. Text hashes to a negative number, which a tree can split on.
fn number(value: &Value) -> f32 {
    match FeatureValue::from(value) {
        FeatureValue::Size(number) | FeatureValue::Derived(number) => number as f32,
        FeatureValue::Label(label) => -f32::from(label as u16),
    }
}
