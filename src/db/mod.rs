//! The handle that a host keeps, its answer cache, and the loop that measures.

mod background;
mod budget_usage;
mod builder;
mod cache;
mod handle;
mod journal;
mod no_answer;
#[cfg(test)]
mod policy_table;
mod prefetch;
mod request;
mod resolve;
mod rows;
mod search_plan;
mod single_flight;
mod stores;
mod task;

pub use builder::Builder;
pub use handle::FindDb;
pub use journal::Progress;
pub use request::Request;
pub use rows::Row;
