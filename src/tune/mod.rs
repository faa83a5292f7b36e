//! Tunes a list of problems, within a time budget and on every GPU of the node.
//!
//! A [`Workload`] says what to tune, and a [`Tuner`] does it.

mod budget;
mod gpus;
mod miopen_driver;
mod rescue;
mod schedule;
mod session;
mod tuner;
mod workload;

pub use schedule::Shard;
pub use session::{Event, Outcome};
pub use tuner::{Summary, Tuner};
pub use workload::Workload;

pub use crate::formats::workload::Call;
pub use crate::formats::workload::replay_table::ReplayTable;
