//! The solvers for GEMMs, which also run convolutions as implicit GEMMs.

pub(super) mod contraction;
pub(super) mod engine;
pub(super) mod epilogue;
pub(super) mod jobs;
pub(super) mod lowering;
pub(super) mod pipelined;
pub(super) mod skinny;
pub(super) mod staging;
pub(super) mod tiled;
pub(super) mod tiling;
