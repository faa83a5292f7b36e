//! Maintains stores.

pub(crate) mod archive;
pub(crate) mod explain;
pub(crate) mod gain;
