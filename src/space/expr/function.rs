//! The functions that an expression may call.

use std::cmp::Ordering;

use itertools::join;

use super::arithmetic::{Binary, Unary, to_whole};
use super::{Cause, ItemBudget, Object};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Function {
    Min,
    Max,
    Abs,
    Pow,
    Int,
    Ceil,
    Floor,
    Len,
    Range,
    List,
    /// `list[index]`.
    Index,
}

const NAMED: [(&str, Function); 10] = [
    ("min", Function::Min),
    ("max", Function::Max),
    ("abs", Function::Abs),
    ("pow", Function::Pow),
    ("int", Function::Int),
    ("ceil", Function::Ceil),
    ("floor", Function::Floor),
    ("len", Function::Len),
    ("range", Function::Range),
    ("list", Function::List),
];

impl Function {
    pub(super) fn named(name: &str) -> Result<Self, String> {
        let plain = match name {
            "math.ceil" => "ceil",
            "math.floor" => "floor",
            _ => name,
        };
        let found = NAMED.iter().find(|(known, _)| *known == plain);
        found.map(|&(_, function)| function).ok_or_else(|| {
            format!("unknown function `{name}` (known: {})", join(NAMED.map(|(n, _)| n), ", "))
        })
    }

    pub(super) fn takes(self, arguments: usize) -> bool {
        match self {
            Self::Min | Self::Max => arguments >= 1,
            Self::Range => (1..=3).contains(&arguments),
            Self::Pow | Self::Index => arguments == 2,
            _ => arguments == 1,
        }
    }

    /// Calls the function. The parser has already checked the number of arguments.
    pub(super) fn call(
        self,
        arguments: &[Object],
        budget: &mut ItemBudget,
    ) -> Result<Object, Cause> {
        let first = &arguments[0];
        Ok(match self {
            Self::Min => extreme(arguments, Ordering::Less, budget)?,
            Self::Max => extreme(arguments, Ordering::Greater, budget)?,
            Self::Abs => Unary::Absolute.apply(first.scalar()?)?.into(),
            Self::Pow => Binary::Power.apply(first.scalar()?, arguments[1].scalar()?)?.into(),
            Self::Int => to_whole(first.scalar()?, f64::trunc)?.into(),
            Self::Ceil => to_whole(first.scalar()?, f64::ceil)?.into(),
            Self::Floor => to_whole(first.scalar()?, f64::floor)?.into(),
            Self::Len => first.items()?.len().into(),
            Self::Range => range(arguments, budget)?,
            Self::List => first.items().map(|_| first.clone())?,
            Self::Index => index(first.items()?, arguments[1].whole()?)?,
        })
    }
}

fn extreme(
    arguments: &[Object],
    wanted: Ordering,
    budget: &mut ItemBudget,
) -> Result<Object, Cause> {
    let items = if let [list] = arguments { list.items()? } else { arguments };
    budget.spend(items.len())?;
    let (mut best, others) = items.split_first().ok_or("an empty list has no min or max")?;
    for item in others {
        if item.order(best)? == wanted {
            best = item;
        }
    }
    Ok(best.clone())
}

fn range(arguments: &[Object], budget: &mut ItemBudget) -> Result<Object, Cause> {
    let mut bounds = [0, 0, 1];
    let skipped = usize::from(arguments.len() == 1);
    for (bound, argument) in bounds[skipped..].iter_mut().zip(arguments) {
        *bound = i128::from(argument.whole()?);
    }
    let [start, stop, step] = bounds;
    if step == 0 {
        return Err("the step of a range is zero".into());
    }
    let length = ((stop - start + step - step.signum()) / step).max(0);
    budget.spend(usize::try_from(length).unwrap_or(usize::MAX))?;
    Ok(Object::List((0..length).map(|at| ((start + at * step) as i64).into()).collect()))
}

fn index(items: &[Object], at: i64) -> Result<Object, Cause> {
    let from_start = if at < 0 { at + items.len() as i64 } else { at };
    let item = usize::try_from(from_start).ok().and_then(|at| items.get(at));
    item.cloned().ok_or_else(|| format!("index {at} is outside a list of {}", items.len()).into())
}
