//! Draws configs from a space that is too large to list.

use fastrand::Rng;

use super::{Point, Space, Step, Walk};
use crate::Result;

/// The most values that one draw tries by backtracking before it falls back to a random walk. The
/// budget halves after each consecutive failure, so hard spaces stay cheap to sample.
const MAX_STEPS: u64 = 4_000;
/// The number of moves per parameter that a random walk tries, to get away from its start.
const CHANGES_PER_AXIS: usize = 16;

/// A seeded source of allowed configs. Draws may repeat, and are uniform only where no
/// restriction interferes. Each call must be given the space it was made for.
pub(crate) struct Sampler {
    walk: Walk,
    rng: Rng,
    /// The last config drawn.
    known: Option<Point>,
    /// The number of consecutive draws in which backtracking found nothing.
    misses: u32,
}

impl Sampler {
    pub(crate) fn new(space: &Space, seed: u64) -> Result<Self> {
        Ok(Self { walk: Walk::new(space)?, rng: Rng::with_seed(seed), known: None, misses: 0 })
    }

    /// Draws a config. Fails if the space is empty.
    pub(crate) fn draw(&mut self, space: &Space) -> Result<Point> {
        let descended = self.descend(space, MAX_STEPS >> self.misses.min(6))?;
        self.misses = if descended.is_some() { 0 } else { self.misses.saturating_add(1) };
        let point = match descended {
            Some(point) => point,
            None => self.random_walk(space)?,
        };
        Ok(self.known.insert(point).clone())
    }

    /// Runs a randomised backtracking search with restarts, because an early choice may leave no
    /// solution. Most attempts are short: each doubling of the length is tried half as often.
    pub(super) fn descend(&mut self, space: &Space, mut budget: u64) -> Result<Option<Point>> {
        let shortest = 1 + space.extents().map(u64::from).sum::<u64>();
        for attempt in 1u64.. {
            if budget == 0 {
                break;
            }
            let mut allowance = shortest << attempt.trailing_zeros();
            budget = budget.saturating_sub(allowance);
            self.walk.restart();
            match self.walk.advance(space, &mut allowance, Some(&mut self.rng))? {
                Step::Found => return Ok(Some(self.walk.point().to_vec())),
                Step::Finished => break,
                Step::OutOfBudget => {}
            }
        }
        Ok(None)
    }

    /// Takes a random walk through allowed configs, from the last config drawn or the default.
    fn random_walk(&mut self, space: &Space) -> Result<Point> {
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
    /// All configs of a table or of a space with at most `count`, or else that many draws.
    pub(crate) fn sample(&self, count: usize) -> Vec<Point> {
        let drawn = || {
            let mut sampler = Sampler::new(self, 0).ok()?;
            Some((0..count).map_while(|_| sampler.draw(self).ok()).collect())
        };
        self.list(count).ok().flatten().or_else(drawn).unwrap_or_default()
    }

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
