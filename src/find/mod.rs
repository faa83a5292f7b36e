//! The handle: settings, policy, ranking, prediction and the hot cache.

mod answer;
#[cfg(feature = "cli")]
pub(crate) mod archive;
mod background;
mod builder;
mod cache;
mod controls;
mod effort;
mod environment;
#[cfg(feature = "cli")]
pub(crate) mod explain;
mod flight;
#[cfg(feature = "cli")]
pub(crate) mod gain;
mod handle;
mod hints;
mod journal;
mod ledger;
mod lineup;
mod lore;
mod no_answer;
mod policy;
#[cfg(test)]
mod policy_table;
mod predict;
#[cfg(feature = "cli")]
mod prefetch;
mod query;
mod ranking;
mod request;
mod resolve;
mod settings;
mod shelf;
mod stores;
mod survey;
mod task;
mod verdict;

pub use answer::{Answer, Source};
pub use builder::Builder;
pub use controls::{Enforce, FindMode};
pub use handle::FindDb;
pub use journal::Progress;
pub use ledger::Row;
pub use request::Request;
pub use settings::Settings;
