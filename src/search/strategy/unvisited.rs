//! Hands out a space's configs, each at most once.

use fastrand::Rng;
use foldhash::HashSet;

use crate::space::{Point, Sampler, Step, Walk};
use crate::{Result, Space};

/// Spaces with more configs than this are sampled.
const MAX_LISTED: usize = 1 << 15;
/// After this many draws of visited configs in a row, the rest are sought in order.
const MAX_REPEATS: usize = 64;
/// How many values may be tried in search of the next config before the space counts as spent.
const PATIENCE: u64 = 20_000_000;

pub(crate) struct Unvisited {
    space: Space,
    visited: HashSet<Point>,
    source: Source,
}

enum Source {
    /// Taken from the back.
    Listed(Vec<Point>),
    Sampled(Sampler),
    Walked(Walk),
}

impl Unvisited {
    pub(crate) fn in_order(space: &Space) -> Result<Self> {
        let source = match space.list(MAX_LISTED)? {
            Some(points) => Source::Listed(points.into_iter().rev().collect()),
            None => Source::Walked(Walk::new(space)?),
        };
        Self::new(space, source)
    }

    pub(crate) fn shuffled(space: &Space, rng: &mut Rng) -> Result<Self> {
        let source = match space.list(MAX_LISTED)? {
            Some(mut points) => {
                // `Rng::shuffle` draws `usize`s, whose width would change the order.
                (1..points.len()).for_each(|at| points.swap(at, rng.u64(..=at as u64) as usize));
                Source::Listed(points)
            }
            None => Source::Sampled(Sampler::new(space, rng.u64(..))?),
        };
        Self::new(space, source)
    }

    fn new(space: &Space, source: Source) -> Result<Self> {
        // Says why, if the space is empty.
        space.default_point()?;
        Ok(Self { space: space.clone(), visited: HashSet::default(), source })
    }

    pub(crate) fn space(&self) -> &Space {
        &self.space
    }

    pub(crate) fn has_visited(&self, point: &[u32]) -> bool {
        self.visited.contains(point)
    }

    /// If the space is small enough to list: every unvisited config, and some visited ones.
    pub(crate) fn listed(&self) -> Option<&[Point]> {
        match &self.source {
            Source::Listed(points) => Some(points),
            Source::Sampled(_) | Source::Walked(_) => None,
        }
    }

    /// A random config, which stays unvisited, or `None` if the one drawn was visited.
    pub(crate) fn sample(&mut self, rng: &mut Rng) -> Result<Option<Point>> {
        let point = match &mut self.source {
            Source::Listed(points) => {
                points.get(rng.u64(..points.len().max(1) as u64) as usize).cloned()
            }
            Source::Sampled(sampler) => Some(sampler.draw(&self.space)?),
            Source::Walked(_) => None,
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
            if repeats == MAX_REPEATS && matches!(self.source, Source::Sampled(_)) {
                self.source = Source::Walked(Walk::new(&self.space)?);
            }
            let Some(point) = self.source.next(&self.space)? else { break };
            if self.visit(&point) {
                return Ok(Some(point));
            }
        }
        Ok(None)
    }
}

impl Source {
    fn next(&mut self, space: &Space) -> Result<Option<Point>> {
        match self {
            Self::Listed(points) => Ok(points.pop()),
            Self::Sampled(sampler) => sampler.draw(space).map(Some),
            Self::Walked(walk) => match walk.advance(space, &mut { PATIENCE }, None)? {
                Step::Found => Ok(Some(walk.point().to_vec())),
                Step::Finished => Ok(None),
                Step::OutOfPatience => {
                    log::warn!("no further config was found in {PATIENCE} tries");
                    *self = Self::Listed(Vec::new());
                    Ok(None)
                }
            },
        }
    }
}
