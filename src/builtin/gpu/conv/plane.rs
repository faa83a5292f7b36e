//! A convolution seen as a forward one in two dimensions, with no dilation.

use super::geometry::{ConvGeometry, Slide};
use crate::{Direction, Problem};

/// The largest pad. A larger one could wrap a 32-bit coordinate around into the image.
const MAX_PAD: u64 = 1 << 15;

pub(crate) struct Plane {
    pub conv: ConvGeometry,
    /// The vertical and horizontal axes, where `inputs` is the tensor that the filter slides over.
    /// A negative pad is stored wrapped.
    pub slides: [Slide; 2],
}

impl Plane {
    /// Converts a problem. With unit strides, backward-data is a forward pass with a flipped
    /// filter.
    pub fn of(problem: &Problem) -> Option<Self> {
        let conv = ConvGeometry::of(problem)?;
        let [depth, down, across] = conv.slides;
        let forward = |slide: Slide| match conv.direction {
            _ if slide.dilation > 1 || slide.pad > MAX_PAD => None,
            Direction::Forward => Some(slide),
            Direction::BackwardData if slide.stride == 1 => {
                let pad = (slide.taps - 1).wrapping_sub(slide.pad);
                Some(Slide { inputs: slide.outputs, outputs: slide.inputs, pad, ..slide })
            }
            _ => None,
        };
        let slides = [forward(down)?, forward(across)?];
        let is_flat = [depth.inputs, depth.taps, depth.outputs, depth.pad] == [1, 1, 1, 0];
        is_flat.then_some(Self { conv, slides })
    }

    /// The kernels' `Plane`.
    pub fn words(&self) -> Vec<u64> {
        let [down, across] = self.slides;
        let steps = |tensor: usize| [0, 1, 3, 4].map(|axis| self.conv.steps[tensor][axis]);
        let [source, mut weights, output] = self.conv.roles().map(steps);
        let mut first_tap = 0;
        if self.conv.direction == Direction::BackwardData {
            let [filter, channel, row, column] = weights;
            first_tap = (down.taps - 1) * row + (across.taps - 1) * column;
            let next = if self.conv.groups > 1 { filter } else { channel };
            weights = [next, filter, row.wrapping_neg(), column.wrapping_neg()];
        }
        let sizes = [down.inputs, across.inputs, down.outputs, across.outputs];
        [&sizes[..], &[down.pad, across.pad, first_tap], &source, &weights, &output].concat()
    }
}
