//! The rules by which outputs are judged, for a [`Measurer`](crate::Measurer) that holds its own
//! arrays.
//!
//! The caller computes only reductions, wherever its data lives: a [`Summary`] of one output, and
//! the [`Difference`] between two. A [`Rule`] turns those into a verdict. With no reference,
//! [`vote`] says which configs to believe.
//!
//! ```
//! use finddb::check::{Difference, Rule, Summary};
//!
//! let (got, wanted) = ([1.0, 2.5], [1.0, 2.0]);
//! let rule = Rule::new(f64::EPSILON, None, &Summary::of(wanted));
//! let pairs = got.map(Some).into_iter().zip(wanted.map(Some));
//! assert!(rule.objection(&Difference::of(pairs, rule.tolerance())).is_some());
//! ```

pub(crate) mod attempt;
mod reductions;
mod rule;
pub(super) mod tolerance;
mod witnesses;

pub use attempt::attempt;
pub use reductions::{Difference, HIGHEST_MASK, Summary};
pub use rule::Rule;
pub use witnesses::{Ballot, Explanation, Ruling, WITNESSES, explain, vote};

/// How many runs [`Measurer::recheck`](crate::Measurer::recheck) is asked for while a config only
/// contends, which is enough to see most orders of atomic additions change. A winner gets more.
pub const CONTENDER_RECHECKS: usize = 2;
