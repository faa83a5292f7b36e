//! Explores configs and measures them. It knows no GPU and no SQL.

mod budget;
mod entrant;
mod explore;
mod finals;
mod meter;
pub(crate) mod model;
pub(crate) mod predict;
pub(crate) mod strategy;

pub(crate) use budget::{Budget, Ending, Stop};
pub(crate) use entrant::{Contestant, Entrant};
pub(crate) use explore::explore;
pub(crate) use finals::finals;
pub(crate) use meter::{Journal, Meter, Timing};
