//! The handle that a host keeps, its answer cache, and the loop that measures.

mod background;
mod budget_usage;
mod cache;
mod handle;
mod journal;
mod open;
#[cfg(feature = "formats")]
mod prefetch;
mod range;
mod request;
mod resolve;
mod rows;
mod search_plan;
mod single_flight;
mod task;
#[cfg(test)]
mod tests;

pub use handle::FindDb;
pub use journal::Progress;
pub use open::Builder;
#[cfg(feature = "formats")]
pub(crate) use open::{UserStore, recorded};
#[cfg(feature = "formats")]
pub(crate) use range::Family;
pub use request::Request;
pub use rows::Row;
