//! Files of tuning results: other tools', and finddb's own CSV and JSON Lines.

pub(crate) mod export;
mod format;
mod hipblaslt;
pub(crate) mod import;
mod miopen;
mod own;
mod tally;
pub(super) mod tunableop;
mod tuner;

pub use format::Format;
pub(crate) use tally::Tally;
