//! The questions that can be asked of stores. Nothing here changes a measurement.

pub(super) mod coverage;
pub(super) mod diff;
pub(super) mod list;
pub(super) mod misses;
pub(super) mod show;
pub(super) mod stale;
pub(super) mod stats;
