//! The solvers that feed Hopper's matrix cores through its tensor memory accelerator, the TMA.

mod boxes;
mod fold;
pub(super) mod persistent;
mod teams;
