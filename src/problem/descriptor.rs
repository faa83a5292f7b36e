//! How a filter moves over its input.

use std::fmt;

use itertools::join;

use crate::error::{Result, require};

/// Pads, strides, dilations and groups of a convolution, with one entry per spatial axis.
///
/// It prints as `{1,1}, {2,2}, {1,1}, 1`: pads, strides, dilations, groups.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct ConvDescriptor {
    /// Zeros added on both sides of each axis.
    pub pads: Vec<u32>,
    /// The filter's step.
    pub strides: Vec<u32>,
    /// The distance between the filter's taps.
    pub dilations: Vec<u32>,
    /// How many independent slices the channels form.
    pub groups: u32,
    /// Only solvers that give the same bits on every run may answer. Not part of the key.
    pub deterministic: bool,
    /// Solvers may round fp32 inputs to TF32.
    pub tf32: bool,
}

impl ConvDescriptor {
    /// A descriptor with one group, no demand for determinism and no TF32.
    pub fn new(pads: &[u32], strides: &[u32], dilations: &[u32]) -> Self {
        let [pads, strides, dilations] = [pads, strides, dilations].map(Vec::from);
        Self { pads, strides, dilations, groups: 1, deterministic: false, tf32: false }
    }

    /// Sets the number of groups.
    #[must_use]
    pub fn groups(self, groups: u32) -> Self {
        Self { groups, ..self }
    }

    /// Asks for deterministic solvers only.
    #[must_use]
    pub fn deterministic(self, deterministic: bool) -> Self {
        Self { deterministic, ..self }
    }

    /// Allows TF32.
    #[must_use]
    pub fn tf32(self, tf32: bool) -> Self {
        Self { tf32, ..self }
    }

    /// The number of spatial axes.
    pub fn spatial_dims(&self) -> usize {
        self.pads.len()
    }

    pub(super) fn validate(&self) -> Result<()> {
        let dims = self.spatial_dims();
        require!(matches!(dims, 2 | 3), "a convolution has 2 or 3 spatial axes, not {dims}");
        require!(
            self.strides.len() == dims && self.dilations.len() == dims,
            "pads, strides and dilations differ in length: {self}"
        );
        require!(!self.strides.contains(&0), "a stride is zero");
        require!(!self.dilations.contains(&0), "a dilation is zero");
        require!(self.groups > 0, "the group count is zero");
        Ok(())
    }
}

impl fmt::Display for ConvDescriptor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for list in [&self.pads, &self.strides, &self.dilations] {
            write!(f, "{{{}}}, ", join(list, ","))?;
        }
        write!(f, "{}", self.groups)
    }
}
