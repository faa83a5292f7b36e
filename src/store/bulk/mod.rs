//! Work on whole stores: import, merge, restore, pack, vacuum, digest and check.

pub(super) mod batch;
#[cfg(feature = "formats")]
mod check;
mod copy;
#[cfg(feature = "formats")]
mod digest;
#[cfg(feature = "formats")]
pub(super) mod import;
pub(super) mod merge;
#[cfg(feature = "formats")]
mod pack;
pub(super) mod pages;
#[cfg(feature = "formats")]
mod restore;
#[cfg(feature = "formats")]
pub(super) mod spool;
#[cfg(feature = "formats")]
mod vacuum;
