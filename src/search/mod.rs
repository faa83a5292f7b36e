//! Explores configs and measures them. It knows no GPU and no SQL.

mod budget;
mod evaluator;
mod explore;
mod finals;
mod solver_search;
pub(crate) mod strategy;

pub(crate) use budget::{Budget, Ending, Stop};
pub(crate) use evaluator::{Evaluator, Journal, Timing};
pub(crate) use explore::explore;
pub(crate) use finals::finals;
pub(crate) use solver_search::{SolverSearch, TimedCandidate};
