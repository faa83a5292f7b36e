//! Users' and other tools' files, one module a format.

pub(crate) mod results;
pub(crate) mod spec;
pub(crate) mod text;
pub(crate) mod workload;
