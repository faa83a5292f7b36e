//! What an expression computes with: values and lists.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use super::arithmetic::{Binary, order};
use super::{Cause, ItemBudget};
use crate::Value;

/// A value or a list. Python's tuples and ranges are lists here.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Object {
    Scalar(Value),
    List(Arc<[Object]>),
}

impl Object {
    /// A list of values, for a name that an expression indexes or passes to `max`.
    #[cfg(feature = "formats")]
    pub(crate) fn list(values: impl IntoIterator<Item: Into<Value>>) -> Self {
        Self::List(values.into_iter().map(Self::from).collect())
    }

    pub(super) fn is_true(&self) -> bool {
        match self {
            Self::Scalar(Value::Text(text)) => !text.is_empty(),
            Self::Scalar(number) => number.as_float() != Some(0.0),
            Self::List(items) => !items.is_empty(),
        }
    }

    pub(super) fn scalar(&self) -> Result<&Value, Cause> {
        match self {
            Self::Scalar(value) => Ok(value),
            Self::List(_) => Err("a list where one value is needed".into()),
        }
    }

    pub(super) fn whole(&self) -> Result<i64, Cause> {
        self.scalar()?.as_int().ok_or_else(|| format!("{self} is not a whole number").into())
    }

    pub(super) fn items(&self) -> Result<&[Self], Cause> {
        match self {
            Self::List(items) => Ok(items),
            Self::Scalar(_) => Err(format!("{self} is not a list").into()),
        }
    }

    pub(super) fn order(&self, other: &Self) -> Result<Ordering, Cause> {
        order(self.scalar()?, other.scalar()?)
            .ok_or_else(|| format!("{self} and {other} cannot be ordered").into())
    }

    pub(super) fn equals(&self, other: &Self, budget: &mut ItemBudget) -> Result<bool, Cause> {
        match (self, other) {
            (Self::Scalar(a), Self::Scalar(b)) => Ok(order(a, b) == Some(Ordering::Equal)),
            (Self::List(a), Self::List(b)) if a.len() == b.len() => {
                budget.spend(a.len())?;
                for (a, b) in a.iter().zip(b.iter()) {
                    if !a.equals(b, budget)? {
                        return Ok(false);
                    }
                }
                Ok(true)
            }
            _ => Ok(false),
        }
    }

    pub(super) fn contains(&self, wanted: &Self, budget: &mut ItemBudget) -> Result<bool, Cause> {
        if let (Self::Scalar(Value::Text(text)), Self::Scalar(Value::Text(part))) = (self, wanted) {
            return budget.spend(text.len()).map(|()| text.contains(&**part));
        }
        for item in self.items()? {
            budget.spend(1)?;
            if item.equals(wanted, budget)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub(super) fn combine(
        &self,
        operator: Binary,
        other: &Self,
        budget: &mut ItemBudget,
    ) -> Result<Self, Cause> {
        match (self, operator, other) {
            (Self::List(a), Binary::Add, Self::List(b)) => {
                budget.spend(a.len() + b.len())?;
                Ok(Self::List(a.iter().chain(b.iter()).cloned().collect()))
            }
            (Self::Scalar(Value::Text(a)), Binary::Add, Self::Scalar(Value::Text(b))) => {
                budget.spend(a.len() + b.len())?;
                Ok(format!("{a}{b}").into())
            }
            _ => Ok(operator.apply(self.scalar()?, other.scalar()?)?.into()),
        }
    }
}

impl<V: Into<Value>> From<V> for Object {
    fn from(value: V) -> Self {
        Self::Scalar(value.into())
    }
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Scalar(Value::Text(text)) => write!(f, "'{text}'"),
            Self::Scalar(value) => value.fmt(f),
            Self::List(items) => write!(f, "a list of {}", items.len()),
        }
    }
}
