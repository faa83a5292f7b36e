//! Expressions with Python's meaning, for restrictions, sizes and lists of values.

mod arithmetic;
mod eval;
mod function;
mod object;
mod parse;
#[cfg(test)]
mod tests;
mod token;

use std::borrow::Cow;
use std::fmt;

use itertools::join;

use eval::Interpreter;
pub(crate) use object::Object;
use parse::{Node, SyntaxTree};

#[cfg(feature = "formats")]
use crate::Value;
use crate::error::{Error, Result, invalid, require};

/// The most bytes in an expression.
const MAX_LENGTH: usize = 16_384;
/// The deepest nesting of brackets, signs, powers and conditionals. It keeps the recursive parser
/// and evaluator within the stack.
const MAX_NESTING: usize = 32;
/// The most list items that one evaluation may make or visit, which bounds its time and memory.
const MAX_ITEMS: usize = 1_000_000;
/// How many characters of an expression a message quotes on each side of the fault.
const QUOTED: usize = 80;

/// A parsed expression. The methods that evaluate it take a `lookup` from a name to its value.
#[derive(Debug, Clone)]
pub(crate) struct Expr {
    text: String,
    tree: SyntaxTree,
}

impl Expr {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        require!(
            text.len() <= MAX_LENGTH,
            "`{}` is longer than the limit of {MAX_LENGTH} bytes",
            excerpt(text, 0)
        );
        let tree = parse::parse(text).map_err(|fault| fault.within(text, ""))?;
        Ok(Self { text: text.into(), tree })
    }

    /// Returns the free names, in order of appearance.
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.tree.names.iter().map(|(name, _)| name.as_str())
    }

    /// Returns the position in `known` of each of [`names`](Self::names). An unknown name is an
    /// error.
    pub(crate) fn bind(&self, known: &[impl AsRef<str>]) -> Result<Vec<usize>> {
        let positions = self.tree.names.iter().map(|(name, at)| {
            known.iter().position(|known| known.as_ref() == name).ok_or_else(|| {
                let known = join(known.iter().map(AsRef::as_ref), ", ");
                self.unknown(name, *at, &format!("; the names are: {known}"))
            })
        });
        positions.collect()
    }

    /// For each operand of the outermost `and`, how many names appear up to its end.
    pub(super) fn names_by_clause(&self) -> Vec<usize> {
        let ends = self.tree.clause_starts.iter().copied().chain([self.text.len()]);
        ends.map(|end| self.tree.names.iter().filter(|(_, at)| *at < end).count()).collect()
    }

    /// Whether the first `clauses` operands of the outermost `and` are true, or `None` on an
    /// error. `lookup` takes an index into [`names`](Self::names).
    pub(super) fn holds_up_to(
        &self,
        clauses: usize,
        lookup: &dyn Fn(usize) -> Object,
    ) -> Option<bool> {
        let operands = match &self.tree.root {
            Node::And(operands) if clauses <= self.tree.clause_starts.len() => &operands[..clauses],
            whole => std::slice::from_ref(whole),
        };
        Interpreter::new(lookup).until(false, operands).ok().map(|result| result.is_true())
    }

    /// Whether the result is true. `lookup` takes an index into [`names`](Self::names).
    pub(super) fn holds(&self, lookup: &dyn Fn(usize) -> Object) -> Result<bool> {
        let result = Interpreter::new(lookup).eval(&self.tree.root);
        result.map(|result| result.is_true()).map_err(|fault| self.explain(&fault, lookup))
    }

    fn unknown(&self, name: &str, at: usize, advice: &str) -> Error {
        ExprError::new(at, format!("unknown name `{name}`")).within(&self.text, advice)
    }

    fn explain(&self, fault: &ExprError, lookup: &dyn Fn(usize) -> Object) -> Error {
        let values = self.names().enumerate().map(|(at, name)| format!("{name} = {}", lookup(at)));
        let with = if self.tree.names.is_empty() { "" } else { ", with " };
        fault.within(&self.text, &format!("{with}{}", join(values, ", ")))
    }
}

/// Gives the value of a name.
#[cfg(feature = "formats")]
type Lookup<'a> = &'a dyn Fn(&str) -> Option<Object>;

#[cfg(feature = "formats")]
impl Expr {
    /// The result, which must be one value.
    pub(crate) fn value(&self, lookup: Lookup<'_>) -> Result<Value> {
        self.evaluate(lookup, |result| result.scalar().cloned())
    }

    /// The result, which must be a whole number. `8 / 2` is one.
    pub(crate) fn int(&self, lookup: Lookup<'_>) -> Result<i64> {
        self.evaluate(lookup, |result| match result.scalar()? {
            value @ Value::Float(real) if real.fract() == 0.0 => {
                Object::from(arithmetic::to_whole(value, f64::trunc)?).whole()
            }
            _ => result.whole(),
        })
    }

    /// The result, which must be a list of values.
    pub(crate) fn list(&self, lookup: Lookup<'_>) -> Result<Vec<Value>> {
        self.evaluate(lookup, |list| list.items()?.iter().map(|it| it.scalar().cloned()).collect())
    }

    fn evaluate<T>(&self, named: Lookup<'_>, into: fn(&Object) -> Result<T, Cause>) -> Result<T> {
        let value =
            |(name, at): &(String, _)| named(name).ok_or_else(|| self.unknown(name, *at, ""));
        let values = self.tree.names.iter().map(value).collect::<Result<Vec<_>>>()?;
        let lookup = |index: usize| values[index].clone();
        let result = Interpreter::new(&lookup).eval(&self.tree.root);
        let result = result.and_then(|it| into(&it).map_err(|cause| ExprError::new(0, cause)));
        result.map_err(|fault| self.explain(&fault, &lookup))
    }
}

impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

type Cause = Cow<'static, str>;

/// An error's byte offset and cause. It is boxed to keep the evaluator's results small.
#[derive(Debug)]
struct ExprError(Box<(usize, Cause)>);

impl ExprError {
    fn new(at: usize, cause: impl Into<Cause>) -> Self {
        Self(Box::new((at, cause.into())))
    }

    fn within(&self, text: &str, ending: &str) -> Error {
        let (at, cause) = &*self.0;
        let column = text[..*at].chars().count();
        invalid!("{cause} at column {} of `{}`{ending}", column + 1, excerpt(text, column))
    }
}

fn excerpt(text: &str, column: usize) -> String {
    let skipped = column.saturating_sub(QUOTED);
    let mut rest = text.chars().skip(skipped);
    let quoted: String = rest.by_ref().take(2 * QUOTED).collect();
    let dots = |cut: bool| if cut { "..." } else { "" };
    format!("{}{quoted}{}", dots(skipped > 0), dots(rest.next().is_some()))
}

/// How many more list items an evaluation may make or visit.
struct ItemBudget(usize);

impl ItemBudget {
    fn spend(&mut self, items: usize) -> Result<(), Cause> {
        let left = self.0.checked_sub(items);
        self.0 = left.ok_or_else(|| format!("lists go past the limit of {MAX_ITEMS} items"))?;
        Ok(())
    }
}
