//! The solvers that are written for convolutions alone.

pub(super) mod channels_last;
pub(super) mod depthwise;
pub(super) mod direct;
pub(super) mod direct_weights;
pub(super) mod geometry;
pub(super) mod im2col;
pub(super) mod plane;
pub(super) mod pointwise;
pub(super) mod winograd;
