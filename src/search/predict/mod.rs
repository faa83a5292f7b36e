//! Ranks candidates for a problem that was never measured.

mod features;

pub(crate) use features::distance;
