//! Processes that compile or run candidates, so that a crash or a hang costs only one.
//!
//! A worker is `finddb __worker` with a socket as its standard input. Each side sends its
//! greeting, the parent gives the worker its role, and from then on each request gets one reply.

mod child;
mod parent;
mod wire;

use std::path::PathBuf;

pub use child::serve;
pub(super) use parent::Worker;

use super::gpu::api::{Locations, Vendor};

/// All that it takes to start a worker for one device.
#[derive(Debug, Clone, bincode::Encode, bincode::Decode)]
pub(super) struct Recipe {
    pub executable: PathBuf,
    pub vendor: Vendor,
    pub ordinal: u32,
    pub architecture: String,
    pub locations: Locations,
}

#[derive(Debug, Clone, Copy, bincode::Encode, bincode::Decode)]
enum Role {
    Compile,
    Measure,
}
