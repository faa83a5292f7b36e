//! Tests of the library and the command as users see them. One binary, since each costs a link.

mod admin;
mod campaign;
mod checks;
mod commands;
mod durability;
mod embedding;
mod formats;
mod gpu;
mod isolation;
mod kernels;
mod layout;
mod manual;
#[path = "../mock_hip/mod.rs"]
pub mod mock_hip;
mod no_gpu;
mod own_process;
mod scale;
mod sharing;
mod support;
mod tuning;
mod vendor;
mod wheels;
mod workloads;
