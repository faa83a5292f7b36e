//! Work on whole stores: import, merge, restore, pack, vacuum, digest and check.

pub(super) mod batch;
mod check;
mod copy;
mod digest;
pub(super) mod import;
mod merge;
pub(super) mod pages;
mod restore;
pub(super) mod spool;
mod vacuum;
