//! The configs over which the acquisition function is maximised.

use fastrand::Rng;
use foldhash::HashSet;

use super::encoding::Encoding;
use crate::Result;
use crate::search::strategy::Unvisited;
use crate::space::Point;

/// The largest space that is scored in full. The limit bounds the time and memory of a proposal.
const MAX_WHOLE: usize = 12_288;
/// How many of the fastest trials contribute their neighbours to a partial pool.
pub(super) const CENTRES: usize = 8;
/// How many configs a partial pool draws at random, and how many it keeps from the last pool. A few
/// times as many neighbours join them, which keeps it well below `MAX_WHOLE`.
const BATCH: usize = 512;

/// The whole of a small space, or a promising part of a large one.
pub(super) struct ConfigPool {
    pub points: Vec<Point>,
    /// For each feature, its value at every point.
    pub columns: Vec<Vec<f32>>,
    /// The prior mean of each point's score.
    pub priors: Vec<f32>,
    /// How many of each point's values are not powers of two.
    pub non_pow2: Vec<u8>,
    /// Each point's acquisition value at the last proposal.
    pub acquisitions: Vec<f32>,
    /// The indices of the hints' fastest configs, whose code has most likely been compiled.
    pub leaders: Vec<usize>,
    pub is_whole: bool,
}

impl ConfigPool {
    /// A partial pool holds the best configs of the `previous` pool and their neighbours, the
    /// neighbours of `centres`, and fresh draws. Successive pools thus form a local search on the
    /// acquisition function.
    pub(super) fn gather(
        unvisited: &mut Unvisited,
        encoding: &Encoding,
        centres: &[Point],
        previous: Option<Self>,
        with_leaders: bool,
        rng: &mut Rng,
    ) -> Result<Self> {
        if let Some(points) = unvisited.listed().filter(|points| points.len() <= MAX_WHOLE) {
            return Ok(Self::new(points.to_vec(), encoding, true));
        }
        let kept = previous.map(Self::into_best).unwrap_or_default();
        let mut points = Vec::new();
        for _ in 0..if kept.is_empty() { 4 * BATCH } else { BATCH } {
            points.extend(unvisited.sample(rng)?);
        }
        let space = unvisited.space();
        let origins = centres.iter().cycle().take(4 * BATCH);
        for origin in origins.chain(kept.iter().take(BATCH / 4).cycle().take(2 * BATCH)) {
            let neighbour = space.perturb(origin, rng);
            if space.allows(&neighbour)? {
                points.push(neighbour);
            }
        }
        points.extend(kept);
        points.extend(encoding.hinted_leaders().filter(|_| with_leaders).cloned());
        let mut seen = HashSet::default();
        points.retain(|point| !unvisited.has_visited(point) && seen.insert(point.clone()));
        Ok(Self::new(points, encoding, false))
    }

    fn new(points: Vec<Point>, encoding: &Encoding, is_whole: bool) -> Self {
        let (columns, priors) = encoding.encode(&points);
        let non_pow2 = points.iter().map(|point| encoding.non_pow2(point).min(255) as u8).collect();
        let hinted: HashSet<_> = encoding.hinted_leaders().collect();
        let leaders = (0..points.len()).filter(|&at| hinted.contains(&points[at])).collect();
        let acquisitions = vec![0.0; points.len()];
        Self { acquisitions, points, columns, priors, non_pow2, leaders, is_whole }
    }

    fn into_best(self) -> Vec<Point> {
        let mut ranked: Vec<_> = self.acquisitions.into_iter().zip(self.points).collect();
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
        ranked.into_iter().take(BATCH).map(|(_, point)| point).collect()
    }
}
