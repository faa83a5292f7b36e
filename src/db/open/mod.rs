//! Opens a handle: the builder's choices, the target that they name, and the stores.

mod builder;
mod choices;
pub(crate) mod recorded;
mod stores;

pub use builder::Builder;
#[cfg(feature = "formats")]
pub(crate) use builder::UserStore;
