//! Draws configs from a space that is too large to list.

use fastrand::Rng;

use super::{Point, Space, Step, Walk};
use crate::Result;

/// How many values one draw may try before it wanders from a known config instead.
const PATIENCE: u64 = 4_000;
/// How many changes a wander tries for each parameter.
const CHANGES_PER_AXIS: usize = 16;

/// A seeded source of allowed configs. Draws may repeat, and are uniform only where no
/// restriction interferes. Each call must be given the space it was made for.
pub(crate) struct Sampler {
    walk: Walk,
    rng: Rng,
    /// The last config drawn.
    known: Option<Point>,
    /// How many draws in a row found nothing by descending.
    misses: u32,
}

impl Sampler {
    pub(crate) fn new(space: &Space, seed: u64) -> Result<Self> {
        Ok(Self { walk: Walk::new(space)?, rng: Rng::with_seed(seed), known: None, misses: 0 })
    }

    /// Fails if the space is empty.
    pub(crate) fn draw(&mut self, space: &Space) -> Result<Point> {
        let descended = self.descend(space, PATIENCE >> self.misses.min(6))?;
        self.misses = if descended.is_some() { 0 } else { self.misses.saturating_add(1) };
        let point = match descended {
            Some(point) => point,
            None => self.wander(space)?,
        };
        Ok(self.known.insert(point).clone())
    }

    /// Walks in a random order. Most walks are cut short, since an early choice may have doomed
    /// them; each doubling of the length is tried half as often.
    pub(super) fn descend(&mut self, space: &Space, mut patience: u64) -> Result<Option<Point>> {
        let shortest = 1 + space.extents().map(u64::from).sum::<u64>();
        for attempt in 1u64.. {
            if patience == 0 {
                break;
            }
            let mut allowance = shortest << attempt.trailing_zeros();
            patience = patience.saturating_sub(allowance);
            self.walk.restart();
            match self.walk.advance(space, &mut allowance, Some(&mut self.rng))? {
                Step::Found => return Ok(Some(self.walk.point().to_vec())),
                Step::Finished => break,
                Step::OutOfPatience => {}
            }
        }
        Ok(None)
    }

    /// Takes allowed steps from the last config, or from the default.
    fn wander(&mut self, space: &Space) -> Result<Point> {
        let mut point = match self.known.take() {
            Some(point) => point,
            None => space.default_point()?,
        };
        for _ in 0..CHANGES_PER_AXIS * point.len() {
            let changed = space.perturb(&point, &mut self.rng);
            if space.allows(&changed)? {
                point = changed;
            }
        }
        Ok(point)
    }
}

impl Space {
    /// `point` with one to three values changed, half of the time to an adjacent one.
    /// The result may be the same point, or one that is not allowed.
    pub(crate) fn perturb(&self, point: &[u32], rng: &mut Rng) -> Point {
        let mut changed = point.to_vec();
        for _ in 0..rng.u32(1..=3).min(point.len() as u32) {
            let axis = rng.u32(..point.len() as u32) as usize;
            let last = self.choices[axis].len() as u32 - 1;
            changed[axis] = match rng.u32(..4) {
                0 => point[axis].saturating_sub(1),
                1 => last.min(point[axis] + 1),
                _ => rng.u32(..=last),
            };
        }
        changed
    }
}
