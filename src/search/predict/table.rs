//! The recorded problems as columns of numbers.

use super::features::{Feature, Features, LABEL_DISTANCE, log_scale};
use crate::Problem;

/// The most columns, whatever fields a host's problems have.
const MOST_COLUMNS: usize = 64;
/// The most sizes that are set against a solver's parameters.
const MOST_TILED: usize = 4;
/// Stands for a size that a problem does not have.
const MISSING: f64 = -16.0;

enum Kind {
    Size,
    Derived,
    /// The labels seen so far. One's position is its number.
    Label(Vec<u64>),
}

struct Column {
    name: String,
    kind: Kind,
    /// The number for each problem.
    values: Vec<f32>,
    /// The same on the scale of distances, unless the column is derived.
    places: Vec<f32>,
}

/// The features of some problems, a column each.
#[derive(Default)]
pub(crate) struct Table {
    columns: Vec<Column>,
    /// The columns of the sizes that a solver may cut into tiles.
    tiled: Vec<usize>,
    problems: usize,
}

/// One problem as a model sees it.
pub(super) struct Shape {
    pub numbers: Vec<f32>,
    /// The sizes that a solver may cut into tiles, those of the output first.
    pub tiled: Vec<f32>,
}

impl Column {
    fn new(name: &str, feature: Feature) -> Self {
        let kind = match feature {
            Feature::Size(_) => Kind::Size,
            Feature::Derived(_) => Kind::Derived,
            Feature::Label(_) => Kind::Label(Vec::new()),
        };
        Self { name: name.into(), kind, values: Vec::new(), places: Vec::new() }
    }

    fn value(&self, feature: Option<Feature>) -> f32 {
        match (&self.kind, feature) {
            (Kind::Label(known), Some(Feature::Label(label))) => {
                known.iter().position(|known| *known == label).unwrap_or(known.len()) as f32
            }
            (Kind::Size | Kind::Derived, Some(Feature::Size(size) | Feature::Derived(size))) => {
                (size as f32).clamp(f32::MIN, f32::MAX)
            }
            _ => MISSING as f32,
        }
    }

    fn place(&self, value: f32) -> Option<f32> {
        match self.kind {
            Kind::Size => Some(log_scale(value.into()) as f32),
            Kind::Derived => None,
            Kind::Label(_) => Some(value * LABEL_DISTANCE as f32),
        }
    }

    fn push(&mut self, feature: Option<Feature>) {
        let value = self.value(feature);
        if let (Kind::Label(known), Some(Feature::Label(label))) = (&mut self.kind, feature)
            && value as usize == known.len()
        {
            known.push(label);
        }
        self.values.push(value);
        self.places.extend(self.place(value));
    }
}

impl Table {
    /// A table of only the features that differ among these problems. Add no more to it.
    pub(super) fn new(problems: &[Problem]) -> Self {
        let mut table = Self::default();
        problems.iter().for_each(|problem| table.push(problem));
        let mut columns = table.columns;
        columns.retain(|column| column.values.iter().any(|value| *value != column.values[0]));
        let names = problems.first().map(Features::tiled).unwrap_or_default();
        let tiled =
            names.iter().filter_map(|name| columns.iter().position(|column| column.name == *name));
        Self { tiled: tiled.take(MOST_TILED).collect(), columns, problems: problems.len() }
    }

    pub(crate) fn push(&mut self, problem: &Problem) {
        let features = Features::of(problem);
        let columns = &mut self.columns;
        for (at, &(name, feature)) in features.0.iter().enumerate() {
            let is_known =
                columns.get(at).into_iter().chain(&*columns).any(|known| known.name == name);
            if !is_known && columns.len() < MOST_COLUMNS {
                let mut column = Column::new(name, feature);
                (0..self.problems).for_each(|_| column.push(None));
                columns.push(column);
            }
        }
        for (at, column) in columns.iter_mut().enumerate() {
            column.push(features.get(&column.name, at));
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

    /// Adds how often two divides each size, since vector loads and tiles depend on that.
    pub(super) fn shape(&self, values: &[f32]) -> Shape {
        let sizes =
            self.columns.iter().zip(values).filter(|(column, _)| matches!(column.kind, Kind::Size));
        let alignments = sizes.map(|(_, &size)| (size as u64).trailing_zeros().min(8) as f32);
        Shape {
            numbers: values.iter().copied().chain(alignments).collect(),
            tiled: self.tiled.iter().map(|&at| values[at].max(1.0)).collect(),
        }
    }

    /// The `count` nearest rows, nearest first, each with its squared distance.
    /// `squares` holds what is added to each row's.
    pub(crate) fn nearest(
        &self,
        values: &[f32],
        mut squares: Vec<f32>,
        count: usize,
    ) -> Vec<(usize, f32)> {
        for (column, &value) in self.columns.iter().zip(values) {
            let Some(own) = column.place(value) else { continue };
            let is_label = matches!(column.kind, Kind::Label(_));
            let most = if is_label { LABEL_DISTANCE.powi(2) as f32 } else { f32::MAX };
            for (sum, place) in squares.iter_mut().zip(&column.places) {
                let square = (place - own) * (place - own);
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
