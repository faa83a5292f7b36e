//! Damaged stores, and going on from memory when a file fails.

pub(crate) mod aborts;
mod carve;
pub(super) mod damage;
pub(super) mod fallback;
pub(crate) mod salvage;
