//! Users' and other tools' files, one module a format.

pub(crate) mod problem_list;
pub(crate) mod replay_table;
#[cfg(feature = "formats")]
pub(crate) mod spec;
pub(crate) mod text;
