//! Searches, predictions and warm starts.

mod aborts;
mod finals;
mod predict;
mod range_compiling;
mod ranges;
mod replay;
mod stalls;
mod stopping;
mod terms;
mod warm_start;
