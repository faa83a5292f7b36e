//! Stores the recorded problems' features by column, and finds nearest neighbours among them.

use std::borrow::Cow;

use super::features::{FeatureValue, Features, LABEL_DISTANCE, log_scale};
use crate::Problem;

/// The most columns, which bounds the cost of a host's problem with very many fields.
const MAX_COLUMNS: usize = 64;
/// The most problem sizes that are divided by a solver's tile sizes to make features.
const MAX_TILED: usize = 4;
/// The value of a feature that a problem lacks. It is far from any real size.
const MISSING: f64 = -16.0;

enum ColumnKind {
    Size,
    Derived,
    /// A categorical column, with the labels seen so far. A label is encoded as its position.
    Label(Vec<u64>),
}

struct Column {
    name: String,
    kind: ColumnKind,
    /// Each problem's value.
    values: Vec<f32>,
    /// Each problem's coordinate for distances. A derived column has none.
    coordinates: Vec<f32>,
    varies: bool,
}

/// The features of some problems, a column each.
#[derive(Default)]
pub(crate) struct FeatureTable {
    columns: Vec<Column>,
    /// The columns of the sizes that a solver may cut into tiles.
    tiled: Vec<usize>,
    /// Whether the first two tiled sizes are known to be the output's rows and columns.
    knows_output: bool,
    problems: usize,
}

/// The features of one problem, as the trees take them.
pub(super) struct ProblemFeatures {
    pub numbers: Vec<f32>,
    /// The sizes that a solver may cut into tiles, those of the output first.
    pub tiled: Vec<f32>,
    /// The pairs of tiled sizes that may be the output's rows and columns.
    pub planes: Vec<[f32; 2]>,
}

impl Column {
    fn new(name: &str, feature: FeatureValue) -> Self {
        let kind = match feature {
            FeatureValue::Size(_) => ColumnKind::Size,
            FeatureValue::Derived(_) => ColumnKind::Derived,
            FeatureValue::Label(_) => ColumnKind::Label(Vec::new()),
        };
        Self { name: name.into(), kind, values: Vec::new(), coordinates: Vec::new(), varies: false }
    }

    fn value(&self, feature: Option<FeatureValue>) -> f32 {
        match (&self.kind, feature) {
            (ColumnKind::Label(known), Some(FeatureValue::Label(label))) => {
                known.iter().position(|known| *known == label).unwrap_or(known.len()) as f32
            }
            (
                ColumnKind::Size | ColumnKind::Derived,
                Some(FeatureValue::Size(size) | FeatureValue::Derived(size)),
            ) => (size as f32).clamp(f32::MIN, f32::MAX),
            _ => MISSING as f32,
        }
    }

    fn coordinate(&self, value: f32) -> Option<f32> {
        match self.kind {
            ColumnKind::Size => Some(log_scale(value.into()) as f32),
            ColumnKind::Derived => None,
            ColumnKind::Label(_) => Some(value * LABEL_DISTANCE as f32),
        }
    }

    fn push(&mut self, feature: Option<FeatureValue>) {
        let value = self.value(feature);
        if let (ColumnKind::Label(known), Some(FeatureValue::Label(label))) =
            (&mut self.kind, feature)
            && value as usize == known.len()
        {
            known.push(label);
        }
        self.values.push(value);
        self.varies |= value != self.values[0];
        self.coordinates.extend(self.coordinate(value));
    }
}

impl FeatureTable {
    pub(crate) fn push(&mut self, problem: &Problem) {
        let features = Features::of(problem);
        let columns = &mut self.columns;
        for (at, (name, feature)) in features.0.iter().enumerate() {
            let is_known =
                columns.get(at).into_iter().chain(&*columns).any(|known| known.name == *name);
            if !is_known && columns.len() < MAX_COLUMNS {
                let mut column = Column::new(name, *feature);
                (0..self.problems).for_each(|_| column.push(None));
                columns.push(column);
            }
        }
        for (at, column) in columns.iter_mut().enumerate() {
            column.push(features.get(&column.name, at));
        }
        if self.problems == 0 {
            let position = |name: Cow<'_, str>| columns.iter().position(|it| it.name == name);
            self.tiled = Features::tiled(problem).into_iter().filter_map(position).collect();
            self.knows_output = problem.fields().is_none();
        }
        self.problems += 1;
    }

    /// The value of each column for a problem that need not be in the table.
    pub(crate) fn values_of(&self, problem: &Problem) -> Vec<f32> {
        let features = Features::of(problem);
        self.columns.iter().map(|column| column.value(features.get(&column.name, 0))).collect()
    }

    pub(super) fn values_at(&self, row: usize) -> Vec<f32> {
        self.columns.iter().map(|column| column.values[row]).collect()
    }

    /// Returns the features that vary among the problems. It adds each size's power-of-two
    /// alignment, because vector loads and tiles depend on that.
    pub(super) fn shape(&self, values: &[f32]) -> ProblemFeatures {
        let varying = || self.columns.iter().zip(values).filter(|(column, _)| column.varies);
        let sizes = varying().filter(|(column, _)| matches!(column.kind, ColumnKind::Size));
        let alignments = sizes.map(|(_, &size)| (size as u64).trailing_zeros().min(8) as f32);
        let mut numbers: Vec<f32> = varying().map(|(_, value)| *value).chain(alignments).collect();

        let mut tiled = self.tiled.clone();
        tiled.sort_by_key(|&at| !self.knows_output && !self.columns[at].varies);
        let tiled: Vec<_> = tiled.iter().take(MAX_TILED).map(|&at| values[at].max(1.0)).collect();
        let pairs = (0..tiled.len()).flat_map(|b| (0..b).map(move |a| [a, b]));
        let mut planes: Vec<_> = pairs.map(|pair| pair.map(|at| tiled[at])).collect();
        if self.knows_output {
            planes.truncate(1);
        } else {
            numbers.extend(planes.iter().map(|[a, b]| a * b));
        }
        ProblemFeatures { numbers, tiled, planes }
    }

    /// The product of the factors by which sizes exceed those of a row.
    pub(super) fn growth(&self, row: usize, values: &[f32]) -> f64 {
        let sizes =
            self.columns.iter().zip(values).filter(|it| matches!(it.0.kind, ColumnKind::Size));
        let factors = sizes.map(|(column, &size)| size / column.values[row].max(1.0));
        factors.map(|factor| f64::from(factor.max(1.0))).product()
    }

    /// Identifies a row's cell in a grid whose lines are `step` doublings of a size apart. Rows with
    /// different labels never share a cell.
    pub(crate) fn cell(&self, row: usize, step: f32) -> u128 {
        let positions = self.columns.iter().filter_map(|column| match column.kind {
            ColumnKind::Size => Some((column.coordinates[row] / step).floor()),
            ColumnKind::Label(_) => Some(column.values[row]),
            ColumnKind::Derived => None,
        });
        crate::hash::stable_hash(positions.map(f32::to_le_bytes))
    }

    /// Returns the `count` nearest rows, nearest first, each with its squared distance. `squares`
    /// starts as each row's penalty.
    pub(crate) fn nearest(
        &self,
        values: &[f32],
        mut squares: Vec<f32>,
        count: usize,
    ) -> Vec<(usize, f32)> {
        for (column, &value) in self.columns.iter().zip(values).filter(|it| it.0.varies) {
            let Some(own) = column.coordinate(value) else { continue };
            let is_label = matches!(column.kind, ColumnKind::Label(_));
            let most = if is_label { LABEL_DISTANCE.powi(2) as f32 } else { f32::MAX };
            for (sum, coordinate) in squares.iter_mut().zip(&column.coordinates) {
                let square = (coordinate - own) * (coordinate - own);
                *sum += if square < most { square } else { most };
            }
        }
        let mut nearest: Vec<(usize, f32)> = Vec::new();
        let mut limit = f32::INFINITY;
        for (row, &square) in squares.iter().enumerate() {
            if square < limit {
                nearest.insert(nearest.partition_point(|found| found.1 <= square), (row, square));
                nearest.truncate(count);
                limit = nearest.get(count - 1).map_or(limit, |farthest| farthest.1);
            }
        }
        nearest
    }
}
