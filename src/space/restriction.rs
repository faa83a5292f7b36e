//! Restrictions as they were given, and as they are checked.

use std::sync::Arc;

use super::{Config, Expr, Object, Space};
use crate::Result;

type Closure = Arc<dyn Fn(&Config) -> Result<bool> + Send + Sync>;

#[derive(Clone)]
pub(super) enum Restriction {
    Written(Arc<str>),
    Closure(Closure),
}

/// A restriction that is ready to be checked.
pub(super) enum CompiledRestriction {
    /// An expression, and the axis of each of its names. Constants are numbered after the last
    /// axis.
    Written(Expr, Vec<usize>),
    Closure(Closure),
}

impl Restriction {
    pub(super) fn compile(&self, names: &[Arc<str>]) -> Result<CompiledRestriction> {
        match self {
            Self::Written(text) => {
                let expr = Expr::parse(text)?;
                expr.bind(names).map(|axes| CompiledRestriction::Written(expr, axes))
            }
            Self::Closure(allowed) => Ok(CompiledRestriction::Closure(allowed.clone())),
        }
    }
}

impl CompiledRestriction {
    /// The axes that each stage of the check needs. An `and` has a stage for every operand.
    pub(super) fn stages(&self, space: &Space) -> Vec<Vec<usize>> {
        match self {
            Self::Written(expr, axes) => {
                let is_axis = |axis: &usize| *axis < space.choices.len();
                let needed = |names: usize| axes[..names].iter().copied().filter(is_axis).collect();
                expr.names_by_clause().into_iter().map(needed).collect()
            }
            Self::Closure(_) => vec![(0..space.choices.len()).collect()],
        }
    }

    /// Whether the stages up to `stage` hold, or `None` on an error.
    pub(super) fn holds_up_to(&self, stage: usize, space: &Space, point: &[u32]) -> Option<bool> {
        match self {
            Self::Written(expr, axes) => expr.holds_up_to(stage + 1, &lookup(space, axes, point)),
            Self::Closure(_) => self.holds(space, point).ok(),
        }
    }

    fn holds(&self, space: &Space, point: &[u32]) -> Result<bool> {
        match self {
            Self::Written(expr, axes) => expr.holds(&lookup(space, axes, point)),
            Self::Closure(allowed) => allowed(&space.config_at(point)),
        }
    }

    /// How a message names this rule, which is at `index` among the space's.
    pub(super) fn describe(&self, index: usize) -> String {
        match self {
            Self::Written(expr, _) => format!("restriction `{expr}`"),
            Self::Closure(_) => format!("restriction {} (a closure)", index + 1),
        }
    }
}

fn lookup(space: &Space, axes: &[usize], point: &[u32]) -> impl Fn(usize) -> Object {
    move |name| match space.choices.get(axes[name]) {
        Some(values) => values[point[axes[name]] as usize].clone().into(),
        None => space.constants[axes[name] - space.choices.len()].1.clone().into(),
    }
}

/// Whether all restrictions hold. An error is reported only if no restriction is false.
pub(super) fn all_hold(
    rules: &[CompiledRestriction],
    space: &Space,
    point: &[u32],
) -> Result<bool> {
    let mut result = Ok(true);
    for rule in rules {
        match rule.holds(space, point) {
            Ok(false) => return Ok(false),
            other => result = result.and(other),
        }
    }
    result
}
