//! Enumerates a space's configs by backtracking, and prunes a branch as soon as a restriction rules
//! it out.

use fastrand::Rng;

use super::restriction::{CompiledRestriction, all_hold};
use super::{Point, Sampler, Space};
use crate::error::{Error, Result, invalid};

/// The most values that a walk tries before the space counts as too large to enumerate.
const MAX_STEPS: u64 = 4_000_000;
/// The budget of the first attempt to find one config, after which sampling is tried.
const FIRST_ATTEMPT_STEPS: u64 = 100_000;

/// How a call of [`Walk::advance`] ended.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Step {
    Found,
    Finished,
    OutOfBudget,
}

/// A rule's index and one of its stages.
type Check = (usize, usize);

/// One axis, with the checks that become possible once it has a value.
struct Level {
    axis: usize,
    checks: Vec<Check>,
    /// Positions among the axis's values; the first `tried` have been visited.
    order: Vec<u32>,
    tried: usize,
    /// Whether a check failed with an error for the current value.
    faulted: bool,
}

/// A depth-first walk that can be paused. Each call must be given the space it was made for.
pub(crate) struct Walk {
    levels: Vec<Level>,
    depth: usize,
    point: Point,
    rules: usize,
}

impl Walk {
    pub(crate) fn new(space: &Space) -> Result<Self> {
        Ok(Self::with_rules(space, space.rules()?))
    }

    /// Starts a walk that checks only `rules`, which must be a prefix of the space's restrictions.
    fn with_rules(space: &Space, rules: &[CompiledRestriction]) -> Self {
        let mut waiting: Vec<(Check, Vec<usize>)> = Vec::new();
        for (index, rule) in rules.iter().enumerate() {
            let stages = rule.stages(space).into_iter().enumerate();
            waiting.extend(stages.map(|(stage, axes)| ((index, stage), axes)));
        }
        let extents: Vec<u32> = space.extents().collect();
        let size =
            |axes: &[usize]| axes.iter().map(|&axis| f64::from(extents[axis])).product::<f64>();
        let mut unbound: Vec<usize> = (0..extents.len()).collect();
        let mut levels = Vec::new();
        while let Some(&first) = unbound.first() {
            // The next axis belongs to the check with the fewest unbound combinations, so that
            // pruning starts early. Unrestricted axes come last.
            let open = waiting.iter().map(|(_, axes)| axes).filter(|axes| !axes.is_empty());
            let nearest = open.min_by(|a, b| size(a).total_cmp(&size(b)));
            let axis = nearest.and_then(|axes| axes.iter().copied().min()).unwrap_or(first);
            unbound.retain(|&other| other != axis);
            waiting.iter_mut().for_each(|(_, axes)| axes.retain(|&other| other != axis));
            let ready = waiting.extract_if(.., |(_, axes)| axes.is_empty());
            let checks = ready.map(|(check, _)| check).collect();
            let order = (0..extents[axis]).collect();
            levels.push(Level { axis, checks, order, tried: 0, faulted: false });
        }
        Self { levels, depth: 0, point: vec![0; extents.len()], rules: rules.len() }
    }

    /// The config that was last found.
    pub(crate) fn point(&self) -> &[u32] {
        &self.point
    }

    pub(super) fn restart(&mut self) {
        self.depth = 0;
        self.levels.iter_mut().for_each(|level| level.tried = 0);
    }

    /// Moves to the next config, trying values in a random order if there is a `shuffle`. Each
    /// value tried takes one from `budget`.
    pub(crate) fn advance(
        &mut self,
        space: &Space,
        budget: &mut u64,
        mut shuffle: Option<&mut Rng>,
    ) -> Result<Step> {
        let rules = &space.rules()?[..self.rules];
        if self.levels.is_empty() {
            let is_new = std::mem::replace(&mut self.depth, 1) == 0;
            let found = is_new && all_hold(rules, space, &[])?;
            return Ok(if found { Step::Found } else { Step::Finished });
        }
        while *budget > 0 {
            let level = &mut self.levels[self.depth];
            if level.tried == level.order.len() {
                if self.depth == 0 {
                    return Ok(Step::Finished);
                }
                level.tried = 0;
                self.depth -= 1;
                continue;
            }
            *budget -= 1;
            if let Some(rng) = &mut shuffle {
                let other = rng.u32(level.tried as u32..level.order.len() as u32);
                level.order.swap(level.tried, other as usize);
            }
            self.point[level.axis] = level.order[level.tried];
            level.tried += 1;
            if !level.passes(rules, space, &self.point) {
                continue;
            }
            if self.depth + 1 < self.levels.len() {
                self.depth += 1;
                continue;
            }
            // A restriction's error is raised only here, once no other restriction has ruled the
            // config out.
            let faulted = self.levels.iter().any(|level| level.faulted);
            if !faulted || all_hold(rules, space, &self.point)? {
                return Ok(Step::Found);
            }
        }
        Ok(Step::OutOfBudget)
    }

    /// Fixes the axes that no rule mentions, and returns how many combinations they have.
    fn fix_free_axes(&mut self) -> Option<u64> {
        let free = self.levels.iter_mut().rev().take_while(|level| level.checks.is_empty());
        free.into_iter().try_fold(1u64, |count, level| {
            let values = level.order.len() as u64;
            level.order.truncate(1);
            count.checked_mul(values)
        })
    }
}

impl Level {
    fn passes(&mut self, rules: &[CompiledRestriction], space: &Space, point: &[u32]) -> bool {
        self.faulted = false;
        self.checks.iter().all(|&(rule, stage)| {
            let holds = rules[rule].holds_up_to(stage, space, point);
            self.faulted |= holds.is_none();
            holds != Some(false)
        })
    }
}

impl Space {
    /// The number of configs, or `None` if the restricted parameters have too many
    /// combinations to go through. Fails if the space is ill-formed.
    pub fn count(&self) -> Result<Option<u64>> {
        if self.rows.is_some() {
            return Ok(self.list(usize::MAX)?.map(|points| points.len() as u64));
        }
        let mut walk = Walk::new(self)?;
        let copies = walk.fix_free_axes();
        let (mut budget, mut found) = (MAX_STEPS, 0u64);
        loop {
            match walk.advance(self, &mut budget, None)? {
                Step::Found => found += 1,
                Step::Finished => return Ok(copies.and_then(|copies| copies.checked_mul(found))),
                Step::OutOfBudget => return Ok(None),
            }
        }
    }

    /// Whether the restrictions are known to leave no config. A space that is ill-formed, or too
    /// large to tell quickly, does not count as empty.
    pub fn is_empty(&self) -> bool {
        let step = |mut walk: Walk| walk.advance(self, &mut { FIRST_ATTEMPT_STEPS }, None);
        Walk::new(self).and_then(step) == Ok(Step::Finished)
    }

    /// Every config in sorted order, or `None` if there are more than `limit` or they take long
    /// to find. A table's rows are in memory already, and are always listed.
    pub(crate) fn list(&self, limit: usize) -> Result<Option<Vec<Point>>> {
        let mut points = Vec::new();
        if let Some(rows) = &self.rows {
            for row in rows.iter() {
                if all_hold(self.rules()?, self, row)? {
                    points.push(row.clone());
                }
            }
            return Ok(Some(points));
        }
        let mut walk = Walk::new(self)?;
        let mut budget = (limit as u64).saturating_mul(32).clamp(FIRST_ATTEMPT_STEPS, MAX_STEPS);
        loop {
            match walk.advance(self, &mut budget, None)? {
                Step::Found if points.len() < limit => points.push(walk.point().to_vec()),
                Step::Found | Step::OutOfBudget => return Ok(None),
                Step::Finished => break,
            }
        }
        points.sort_unstable();
        Ok(Some(points))
    }

    /// Returns the first config that a walk finds, or else any config that sampling finds.
    pub(super) fn first(&self) -> Result<Point> {
        if self.rows.is_some() {
            let first = self.list(usize::MAX)?.into_iter().flatten().next();
            return first.ok_or_else(|| invalid!("the restrictions leave no config"));
        }
        let mut walk = Walk::new(self)?;
        let mut step = walk.advance(self, &mut { FIRST_ATTEMPT_STEPS }, None)?;
        if step == Step::OutOfBudget {
            if let Some(point) = Sampler::new(self, 0)?.descend(self, MAX_STEPS / 4)? {
                return Ok(point);
            }
            step = walk.advance(self, &mut { MAX_STEPS }, None)?;
        }
        if step == Step::Found { Ok(walk.point) } else { Err(self.empty_space_error(step)) }
    }

    /// Returns an error that names the first restriction that leaves no config. `step` is how the
    /// walk with all restrictions ended.
    fn empty_space_error(&self, step: Step) -> Error {
        let rules = self.rules().unwrap_or_default();
        let shorter = (1..rules.len()).find_map(|count| {
            let mut walk = Walk::with_rules(self, &rules[..count]);
            let ended = walk.advance(self, &mut { MAX_STEPS }, None).ok()?;
            (ended == step || ended == Step::Finished).then_some((count - 1, ended))
        });
        let (index, step) = shorter.unwrap_or((rules.len().saturating_sub(1), step));
        let culprit = rules.get(index).map(|rule| rule.describe(index)).unwrap_or_default();
        let company = if index == 0 { "" } else { ", together with those before it," };
        match step {
            Step::Finished => invalid!("the space is empty: {culprit}{company} leaves no config"),
            _ => invalid!(
                "{culprit}{company} allows none of the first {MAX_STEPS} combinations tried; \
                 if there is a config that it allows, make that the default"
            ),
        }
    }
}
