//! Damaged stores, and going on from memory when a file fails.

pub(crate) mod aborts;
#[cfg(feature = "formats")]
mod carve;
pub(super) mod damage;
pub(super) mod fallback;
#[cfg(feature = "formats")]
pub(crate) mod salvage;
