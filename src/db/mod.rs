//! The handle that a host keeps, its answer cache, and the loop that measures.

mod background;
mod budget_usage;
mod builder;
mod cache;
mod choices;
mod handle;
mod journal;
#[cfg(feature = "formats")]
mod prefetch;
pub(crate) mod recorded;
mod request;
mod resolve;
mod rows;
mod search_plan;
mod single_flight;
mod stores;
mod task;
#[cfg(test)]
mod tests;

pub use builder::Builder;
#[cfg(feature = "formats")]
pub(crate) use builder::UserStore;
pub use handle::FindDb;
pub use journal::Progress;
pub use request::Request;
pub use rows::Row;
