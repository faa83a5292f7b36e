//! Users' and other tools' files, one module a format.

pub(crate) mod results;
#[cfg(feature = "formats")]
pub(crate) mod spec;
pub(crate) mod text;
pub(crate) mod workload;
