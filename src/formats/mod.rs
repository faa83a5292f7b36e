//! Users' and other tools' files, one module a format.

#[cfg(any(test, feature = "cli"))]
pub(crate) mod problem_list;
#[cfg(feature = "cli")]
pub(crate) mod replay_table;
#[cfg(feature = "formats")]
pub(crate) mod spec;
pub(crate) mod text;

// Only `db-admin` imports and exports.
#[cfg(feature = "cli")]
pub(crate) mod export;
#[cfg(feature = "cli")]
mod format;
#[cfg(feature = "cli")]
mod hipblaslt;
#[cfg(feature = "cli")]
pub(crate) mod import;
#[cfg(feature = "cli")]
mod miopen;
#[cfg(feature = "cli")]
mod own;
#[cfg(feature = "cli")]
mod tally;
#[cfg(feature = "cli")]
mod tunableop;
#[cfg(feature = "cli")]
mod tuner;

// Only the command reads workloads.
#[cfg(feature = "cli")]
mod blas;
#[cfg(feature = "cli")]
pub(crate) mod workload;

#[cfg(feature = "cli")]
pub(crate) use {format::Format, tally::Tally};
