//! Hands out a space's configs, each at most once.

use fastrand::Rng;
use foldhash::HashSet;

use crate::space::{Point, Sampler, Step, Walk};
use crate::{Result, Space};

/// Spaces with more configs than this are sampled.
const MAX_LISTED: usize = 1 << 15;
/// After this many draws in a row give visited configs, the rest of the space is walked in order.
const MAX_REPEATS: usize = 64;
/// How many values the walk may try for one config before the space counts as exhausted.
const MAX_WALK_STEPS: u64 = 20_000_000;

pub(crate) struct Unvisited {
    space: Space,
    visited: HashSet<Point>,
    source: PointSource,
}

enum PointSource {
    /// The points are taken from the back.
    Listed(Vec<Point>),
    Sampled(Sampler),
    Walked(Walk),
}

impl Unvisited {
    pub(crate) fn in_order(space: &Space) -> Result<Self> {
        let source = match space.list(MAX_LISTED)? {
            Some(points) => PointSource::Listed(points.into_iter().rev().collect()),
            None => PointSource::Walked(Walk::new(space)?),
        };
        Self::new(space, source)
    }

    pub(crate) fn shuffled(space: &Space, rng: &mut Rng) -> Result<Self> {
        let source = match space.list(MAX_LISTED)? {
            Some(mut points) => {
                // `Rng::shuffle` draws `usize`s, whose width would change the order.
                (1..points.len()).for_each(|at| points.swap(at, rng.u64(..=at as u64) as usize));
                PointSource::Listed(points)
            }
            None => PointSource::Sampled(Sampler::new(space, rng.u64(..))?),
        };
        Self::new(space, source)
    }

    fn new(space: &Space, source: PointSource) -> Result<Self> {
        // This fails with the cause if the space is empty.
        space.default_point()?;
        Ok(Self { space: space.clone(), visited: HashSet::default(), source })
    }

    pub(crate) fn space(&self) -> &Space {
        &self.space
    }

    pub(crate) fn has_visited(&self, point: &[u32]) -> bool {
        self.visited.contains(point)
    }

    /// Returns every unvisited config and some visited ones, if the space is small enough to list.
    pub(crate) fn listed(&self) -> Option<&[Point]> {
        match &self.source {
            PointSource::Listed(points) => Some(points),
            PointSource::Sampled(_) | PointSource::Walked(_) => None,
        }
    }

    /// Draws a random config without marking it as visited. Returns `None` if it was visited
    /// before.
    pub(crate) fn sample(&mut self, rng: &mut Rng) -> Result<Option<Point>> {
        let point = match &mut self.source {
            PointSource::Listed(points) => {
                points.get(rng.u64(..points.len().max(1) as u64) as usize).cloned()
            }
            PointSource::Sampled(sampler) => Some(sampler.draw(&self.space)?),
            PointSource::Walked(_) => None,
        };
        Ok(point.filter(|point| !self.has_visited(point)))
    }

    /// Marks a config as visited, and says whether it was new.
    pub(crate) fn visit(&mut self, point: &[u32]) -> bool {
        !self.has_visited(point) && self.visited.insert(point.to_vec())
    }

    /// The next config that is new, which then counts as visited.
    pub(crate) fn take(&mut self) -> Result<Option<Point>> {
        for repeats in 0.. {
            if repeats == MAX_REPEATS && matches!(self.source, PointSource::Sampled(_)) {
                self.source = PointSource::Walked(Walk::new(&self.space)?);
            }
            let Some(point) = self.source.next(&self.space)? else { break };
            if self.visit(&point) {
                return Ok(Some(point));
            }
        }
        Ok(None)
    }
}

impl PointSource {
    fn next(&mut self, space: &Space) -> Result<Option<Point>> {
        match self {
            Self::Listed(points) => Ok(points.pop()),
            Self::Sampled(sampler) => sampler.draw(space).map(Some),
            Self::Walked(walk) => match walk.advance(space, &mut { MAX_WALK_STEPS }, None)? {
                Step::Found => Ok(Some(walk.point().to_vec())),
                Step::Finished => Ok(None),
                Step::OutOfBudget => {
                    log::warn!("no further config was found in {MAX_WALK_STEPS} tries");
                    *self = Self::Listed(Vec::new());
                    Ok(None)
                }
            },
        }
    }
}
