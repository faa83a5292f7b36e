//! This crate is the C API. Its doc comments become `include/finddb.h`.
//!
//! Every function trusts its caller for what C cannot check: a pointer that is not null leads to a
//! live value of its type, and a count is the length of its array. A handle arrives as an `Option`
//! of a reference, so that null needs no `unsafe`.

#![allow(non_camel_case_types, clippy::missing_safety_doc)]

mod admin;
mod answer;
mod boundary;
mod callbacks;
mod db;
mod kernel_options;
mod kernels;
mod plan;
mod policy;
mod problem;
mod results;
mod settings;
mod solvers;
mod space;
mod status;

// C passes these as plain numbers, so no function's signature exports them.
pub use callbacks::finddb_outcome;
pub use kernels::finddb_argument_kind;
pub use policy::{finddb_enforce, finddb_find_mode};
pub use problem::conv::{finddb_direction, finddb_layout};
pub use problem::gemm::{finddb_activation, finddb_scale};
pub use problem::types::finddb_data_type;
