//! A plain convolution's sizes, in the form that kernels take them.

use crate::arithmetic::gcd;
use crate::builtin::gpu::code::Types;
use crate::{DataType, Direction, Layout, Problem};

/// How the filter slides along one spatial axis.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Slide {
    pub inputs: u64,
    pub taps: u64,
    pub outputs: u64,
    pub pad: u64,
    pub stride: u64,
    pub dilation: u64,
}

impl Slide {
    /// The distance between the taps that read one position of `x`.
    pub fn tap_skip(&self) -> u64 {
        self.stride / gcd(self.stride, self.dilation)
    }

    /// The distance between the positions of `y` that those taps contribute to.
    pub fn output_skip(&self) -> u64 {
        self.dilation / gcd(self.stride, self.dilation)
    }
}

/// The sizes and strides of a convolution. Arrays of tensors are in the order `x`, `w`, `y`.
#[derive(Debug, Clone)]
pub(crate) struct ConvGeometry {
    pub types: Types,
    pub direction: Direction,
    pub images: u64,
    pub groups: u64,
    /// The channels of `x` in one group.
    pub channels: u64,
    /// The channels of `y` in one group.
    pub filters: u64,
    /// Depth, height and width.
    pub slides: [Slide; 3],
    /// Each tensor's strides along N, C, D, H and W.
    pub steps: [[u64; 5]; 3],
    pub elements: [u64; 3],
    pub channels_last: [bool; 3],
}

impl ConvGeometry {
    /// Returns `None` unless the problem is a plain convolution of a type that the kernels support.
    pub fn of(problem: &Problem) -> Option<Self> {
        use DataType::{Bf16, F16, F32};
        let conv = problem.as_conv()?;
        let element = conv.plain_type().filter(|element| matches!(element, F32 | F16 | Bf16))?;
        let tensors @ [x, w, y] = *conv.tensors();
        let elements = tensors.map(|tensor| tensor.elements());
        let groups = u64::from(conv.descriptor().groups);
        let types = Types::new(element).allowing_tf32(conv.descriptor().tf32);
        Some(Self {
            types: elements.into_iter().fold(types, Types::counting),
            direction: conv.direction(),
            images: x.shape[0].into(),
            groups,
            channels: w.shape[1].into(),
            filters: u64::from(w.shape[0]) / groups,
            slides: std::array::from_fn(|axis| Slide {
                inputs: x.spatial()[axis].into(),
                taps: w.spatial()[axis].into(),
                outputs: y.spatial()[axis].into(),
                pad: conv.pads()[axis].into(),
                stride: conv.strides()[axis].into(),
                dilation: conv.dilations()[axis].into(),
            }),
            steps: [x.strides()?, w.strides()?, y.strides()?],
            elements,
            channels_last: tensors.map(|tensor| tensor.layout == Layout::Nhwc),
        })
    }

    /// A tensor's sizes along N, C, D, H and W.
    pub fn sizes(&self, tensor: usize) -> [u64; 5] {
        let [channels, filters] = [self.channels, self.filters].map(|count| self.groups * count);
        let [n, c] =
            [[self.images, channels], [filters, self.channels], [self.images, filters]][tensor];
        let [d, h, w] = self.slides.map(|slide| [slide.inputs, slide.taps, slide.outputs][tensor]);
        [n, c, d, h, w]
    }

    /// Describes a tensor as packed, with its channels last.
    pub fn put_channels_last(&mut self, tensor: usize) {
        let [n, c, d, h, w] = self.sizes(tensor);
        self.steps[tensor] = [d * h * w * c, 1, h * w * c, w * c, c];
        (self.elements[tensor], self.channels_last[tensor]) = (n * d * h * w * c, true);
        self.types = self.types.counting(self.elements[tensor]);
    }

    /// Returns the indices of the tensor that the filter slides over, the other input and the
    /// output.
    pub fn roles(&self) -> [usize; 3] {
        match self.direction {
            Direction::Forward => [0, 1, 2],
            Direction::BackwardData => [2, 1, 0],
            Direction::BackwardWeights => [0, 2, 1],
        }
    }

    /// Returns the channels per group of the tensor that the filter slides over, and then of the
    /// other of `x` and `y`.
    pub fn channels_from_to(&self) -> [u64; 2] {
        match self.direction {
            Direction::BackwardData => [self.filters, self.channels],
            _ => [self.channels, self.filters],
        }
    }

    /// The taps of one filter on one channel.
    pub fn taps(&self) -> u64 {
        self.slides.iter().map(|slide| slide.taps).product()
    }

    /// The positions of `y` in all images.
    pub fn positions(&self) -> u64 {
        self.images * self.slides.iter().map(|slide| slide.outputs).product::<u64>()
    }
}
