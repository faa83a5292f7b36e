//! Worker processes compile or run candidates, so that a crash or a hang costs only one candidate.
//!
//! A worker is `finddb __worker` with a socket as its standard input. Each side sends its
//! greeting, the parent gives the worker its role, and from then on each request gets one reply.

mod child;
mod parent;
mod wire;

use std::sync::Arc;

pub use child::serve;
pub(crate) use parent::Worker;

use super::driver::{Gpu, Locations, Vendor};

/// Everything that a process needs to find one device and its compiler.
#[derive(Debug, Clone, bincode::Encode, bincode::Decode)]
pub(crate) struct DeviceSpec {
    pub vendor: Vendor,
    pub ordinal: u32,
    pub locations: Locations,
}

impl DeviceSpec {
    pub fn open_gpu(&self) -> Result<Arc<Gpu>, String> {
        Gpu::open(self.vendor, self.ordinal, &self.locations).map(Arc::new)
    }
}

#[derive(Debug, Clone, bincode::Encode, bincode::Decode)]
enum WorkerRole {
    Compile {
        architecture: String,
    },
    /// The worker replies with the GPU's properties, and creates its context after one more, empty
    /// message.
    Measure,
}
