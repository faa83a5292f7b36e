//! Files of tuning results: other tools', and finddb's own CSV and JSON Lines.
//!
//! A format implements the `Reader` and `Writer` of `traits.rs`, and has one entry in the table in
//! `format.rs`. `import` and `export` know the formats only through that table.

mod aiter;
pub(crate) mod export;
mod format;
mod hipblaslt;
pub(crate) mod import;
mod miopen;
mod moe;
mod output;
mod own;
mod sink;
mod tally;
mod traits;
pub(super) mod tunableop;
mod tuner;
mod vendor;

pub use format::Format;
pub use tally::Detail;
use tally::Tally;
