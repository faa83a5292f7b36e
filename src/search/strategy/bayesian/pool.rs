//! The candidates that the model chooses from.

use fastrand::Rng;
use foldhash::HashSet;

use super::encoding::Encoding;
use crate::Result;
use crate::search::strategy::Unvisited;
use crate::space::Point;

/// A space with more configs than this is not rated whole.
const MAX_WHOLE: usize = 12_288;
/// How many of the fastest trials have their neighbours gathered.
pub(super) const CENTRES: usize = 8;
/// How many candidates a partial pool draws at random, and how many it keeps from the last one.
const SHARE: usize = 512;

/// The whole of a small space, or a promising part of a large one.
pub(super) struct Pool {
    pub points: Vec<Point>,
    /// For each feature, its value at every point.
    pub columns: Vec<Vec<f32>>,
    /// The score that is expected of each point before anything is measured.
    pub priors: Vec<f32>,
    /// How many of each point's values are not powers of two.
    pub odd_values: Vec<u8>,
    /// How much each point was worth trying at the last choice.
    pub merits: Vec<f32>,
    is_whole: bool,
}

impl Pool {
    /// A partial pool holds the best of the `previous` one and their neighbours, the neighbours
    /// of `centres`, and fresh draws. So successive pools climb towards the model's optimum.
    pub(super) fn gather(
        unvisited: &mut Unvisited,
        encoding: &Encoding,
        centres: &[Point],
        previous: Option<Self>,
        rng: &mut Rng,
    ) -> Result<Self> {
        if let Some(points) = unvisited.listed().filter(|points| points.len() <= MAX_WHOLE) {
            return Ok(Self::new(points.to_vec(), encoding, true));
        }
        let kept = previous.map(Self::into_best).unwrap_or_default();
        let mut points = Vec::new();
        for _ in 0..if kept.is_empty() { 4 * SHARE } else { SHARE } {
            points.extend(unvisited.sample(rng)?);
        }
        let space = unvisited.space();
        let origins = centres.iter().cycle().take(4 * SHARE);
        for origin in origins.chain(kept.iter().take(SHARE / 4).cycle().take(2 * SHARE)) {
            let neighbour = space.perturb(origin, rng);
            if space.allows(&neighbour)? {
                points.push(neighbour);
            }
        }
        points.extend(kept);
        let mut seen = HashSet::default();
        points.retain(|point| !unvisited.has_visited(point) && seen.insert(point.clone()));
        Ok(Self::new(points, encoding, false))
    }

    fn new(points: Vec<Point>, encoding: &Encoding, is_whole: bool) -> Self {
        let (columns, priors) = encoding.encode(&points);
        let odd_values =
            points.iter().map(|point| encoding.odd_values(point).min(255) as u8).collect();
        Self { merits: vec![0.0; points.len()], points, columns, priors, odd_values, is_whole }
    }

    pub(super) fn is_whole(&self) -> bool {
        self.is_whole
    }

    fn into_best(self) -> Vec<Point> {
        let mut ranked: Vec<_> = self.merits.into_iter().zip(self.points).collect();
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
        ranked.into_iter().take(SHARE).map(|(_, point)| point).collect()
    }
}
