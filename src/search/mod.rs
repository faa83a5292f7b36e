//! Explores configs and measures them. This layer depends on neither the GPU nor SQL.

mod budget;
mod checking;
mod evaluator;
mod explore;
mod finals;
mod judge;
mod solver_search;
mod stopping;
pub(crate) mod strategy;
mod under_load;
mod witnesses;

pub(crate) use budget::{Budget, Ending, RangeTurn, Stop};
pub(crate) use checking::WitnessSource;
pub(crate) use evaluator::{CandidateTiming, Evaluator, Journal};
pub(crate) use explore::explore;
pub(crate) use finals::{Retiming, finals};
pub(crate) use solver_search::{SolverSearch, TimedCandidate};
pub(crate) use stopping::{Race, Thrift, Turn};
