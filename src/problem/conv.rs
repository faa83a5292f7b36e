//! Convolution problems.

use super::{ConvDescriptor, DataType, MAX_EXTENT, check_size};
use crate::error::{Result, require};

/// Which of a convolution's three tensors is computed from the other two.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Direction {
    /// `y` from `x` and `w`.
    Forward,
    /// The gradient of `x`, from `w` and the gradient of `y`.
    BackwardData,
    /// The gradient of `w`, from `x` and the gradient of `y`.
    BackwardWeights,
}

/// The order of a packed tensor's axes in memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Layout {
    /// Channels before space: NCHW, or NCDHW in 3D.
    Nchw,
    /// Channels last: NHWC, or NDHWC in 3D.
    Nhwc,
    /// Batch last. It can be looked up, but no built-in solver runs it.
    Chwn,
    /// NCHW with vectors of channels. Look-up only.
    NchwVector,
    /// CHWN with vectors of channels. Look-up only.
    ChwnVector,
}

/// One of a convolution's tensors.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct ConvTensor {
    /// Extents as N, C, D, H, W whatever the layout; D is 1 in 2D. A filter's N is its output
    /// channels, and its C is the input channels of one group.
    pub shape: [u32; 5],
    /// The order of the axes in memory.
    pub layout: Layout,
    /// The elements' type.
    pub data_type: DataType,
    /// The type that elements are cast to before use, if any. Look-up only.
    pub cast: Option<DataType>,
}

impl ConvTensor {
    pub(super) fn new(shape: [u32; 5]) -> Self {
        Self { shape, layout: Layout::Nchw, data_type: DataType::F32, cast: None }
    }

    /// The number of elements.
    pub fn elements(&self) -> u64 {
        self.shape.iter().fold(1, |count: u64, &extent| count.saturating_mul(extent.into()))
    }

    /// Depth, height and width.
    pub fn spatial(&self) -> [u32; 3] {
        [self.shape[2], self.shape[3], self.shape[4]]
    }

    /// The distance in elements between neighbours along N, C, D, H and W.
    /// `None` for the layouts with vectors of channels.
    pub fn strides(&self) -> Option<[u64; 5]> {
        let fastest_first = match self.layout {
            Layout::Nchw => [4, 3, 2, 1, 0],
            Layout::Nhwc => [1, 4, 3, 2, 0],
            Layout::Chwn => [0, 4, 3, 2, 1],
            Layout::NchwVector | Layout::ChwnVector => return None,
        };
        let (mut strides, mut step) = ([0; 5], 1u64);
        for axis in fastest_first {
            strides[axis] = step;
            step = step.saturating_mul(self.shape[axis].into());
        }
        Some(strides)
    }
}

/// A convolution in one direction, over an input `x`, a filter `w` and an output `y`.
///
/// Solvers get their buffers in that order, whichever of them the direction computes.
/// Taps that fall outside `x` count as zero.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Conv {
    pub(super) tensors: [ConvTensor; 3],
    pub(super) descriptor: ConvDescriptor,
    pub(super) direction: Direction,
    pub(super) bias: bool,
    /// [`Conv::transposed`] made this problem, so the caller's `x` is stored as `y` and the
    /// reverse.
    pub(super) swapped: bool,
}

impl Conv {
    /// A forward fp32 NCHW convolution. `x` is `[N, C, (D,) H, W]` and `w` is
    /// `[K, C / groups, (D,) H, W]`, as in PyTorch.
    pub fn new(x: &[u32], w: &[u32], descriptor: ConvDescriptor) -> Result<Self> {
        let [x, w] = shapes(x, w, &descriptor)?;
        let mut conv = Self::of_shapes([x, w, [x[0], w[0], 1, 1, 1]], descriptor);
        conv.validate()?;
        let output = extents(conv.natural_output())?;
        conv.tensors[2].shape[2..].copy_from_slice(&output);
        conv.validate().map(|()| conv)
    }

    /// The forward pass of a transposed fp32 NCHW convolution. `x` is `[N, C, (D,) H, W]` and
    /// `w` is `[C, K / groups, (D,) H, W]`, as in PyTorch.
    ///
    /// This is the backward-data pass of an ordinary convolution, and has its key. The `with_`
    /// methods take the transposed view; the accessors and the order of the buffers give the
    /// ordinary one, in which `x` and `y` have changed places.
    pub fn transposed(
        x: &[u32],
        w: &[u32],
        descriptor: ConvDescriptor,
        output_pads: &[u32],
    ) -> Result<Self> {
        let [x, w] = shapes(x, w, &descriptor)?;
        let dims = descriptor.spatial_dims();
        require!(output_pads.len() == dims, "expected {dims} output pads");
        check_groups(descriptor.groups, "input", x[1])?;
        require!(w[0] == x[1], "the filter's first size must be {}, not {}", x[1], w[0]);
        let y = [x[0], w[1].saturating_mul(descriptor.groups), 1, 1, 1];
        let mut conv = Self::of_shapes([y, w, x], descriptor);
        conv.validate()?;
        let output_pads = three_axes(output_pads, 0);
        let grown = std::array::from_fn(|axis| {
            let [pad, stride, span] = conv.window(axis);
            stride * (i128::from(x[axis + 2]) - 1) + span - 2 * pad + i128::from(output_pads[axis])
        });
        conv.tensors[0].shape[2..].copy_from_slice(&extents(grown)?);
        conv.swapped = true;
        conv.validate().map(|()| conv.with_direction(Direction::Forward))
    }

    pub(super) fn of_shapes(shapes: [[u32; 5]; 3], descriptor: ConvDescriptor) -> Self {
        let (tensors, direction) = (shapes.map(ConvTensor::new), Direction::Forward);
        Self { tensors, descriptor, direction, bias: false, swapped: false }
    }

    /// Sets the (D,) H and W of the ordinary convolution's `y` in place of those that the other
    /// sizes imply, as a key or a transposed convolution's output pads can.
    pub fn with_output_size(mut self, sizes: &[u32]) -> Result<Self> {
        let dims = self.descriptor.spatial_dims();
        require!(sizes.len() == dims, "expected {dims} output sizes");
        self.tensors[2].shape[2..].copy_from_slice(&three_axes(sizes, 1));
        self.validate().map(|()| self)
    }

    /// Sets the direction.
    #[must_use]
    pub fn with_direction(mut self, direction: Direction) -> Self {
        self.direction = match (self.swapped, direction) {
            (true, Direction::Forward) => Direction::BackwardData,
            (true, Direction::BackwardData) => Direction::Forward,
            _ => direction,
        };
        self
    }

    /// Sets the type of all three tensors.
    #[must_use]
    pub fn with_data_type(mut self, data_type: DataType) -> Self {
        self.tensors.iter_mut().for_each(|tensor| tensor.data_type = data_type);
        self
    }

    /// Sets each tensor's type.
    #[must_use]
    pub fn with_types(mut self, x: DataType, w: DataType, y: DataType) -> Self {
        for (tensor, data_type) in self.tensors_as_given().into_iter().zip([x, w, y]) {
            tensor.data_type = data_type;
        }
        self
    }

    /// Sets each tensor's layout.
    #[must_use]
    pub fn with_layouts(mut self, x: Layout, w: Layout, y: Layout) -> Self {
        for (tensor, layout) in self.tensors_as_given().into_iter().zip([x, w, y]) {
            tensor.layout = layout;
        }
        self
    }

    pub(super) fn tensors_as_given(&mut self) -> [&mut ConvTensor; 3] {
        let [x, w, y] = &mut self.tensors;
        if self.swapped { [y, w, x] } else { [x, w, y] }
    }

    /// Gives all three tensors one layout if the memory of each also fits it, as that of a 1x1
    /// filter fits both NCHW and NHWC. MIOpen does this before it makes a problem's key.
    pub(crate) fn unify_layouts(&mut self) {
        if self.tensors.iter().all(|tensor| tensor.layout == self.tensors[0].layout) {
            return;
        }
        let is_3d = self.descriptor.spatial_dims() == 3;
        let fits = |tensor: &ConvTensor, slowest_first: [usize; 5], is_strict: bool| {
            let counts =
                |&axis: &usize| (is_3d || axis != 2) && (is_strict || tensor.shape[axis] > 1);
            let axes = slowest_first.into_iter().filter(counts);
            tensor.strides().is_some_and(|strides| axes.map(|axis| strides[axis]).rev().is_sorted())
        };
        let orders = [
            (Layout::Nchw, [0, 1, 2, 3, 4]),
            (Layout::Nhwc, [0, 2, 3, 4, 1]),
            (Layout::Chwn, [1, 2, 3, 4, 0]),
        ];
        // MIOpen first compares every stride, and then only those of axes longer than 1.
        let common = [true, false].into_iter().find_map(|is_strict| {
            let mut orders = orders.iter().take(if is_3d { 2 } else { 3 });
            orders.find(|(_, order)| self.tensors.iter().all(|it| fits(it, *order, is_strict)))
        });
        if let Some(&(layout, _)) = common {
            self.tensors.iter_mut().for_each(|tensor| tensor.layout = layout);
        }
    }

    /// The tensors `x`, `w` and `y`.
    pub fn tensors(&self) -> &[ConvTensor; 3] {
        &self.tensors
    }

    /// Which tensor is computed.
    pub fn direction(&self) -> Direction {
        self.direction
    }

    /// Pads, strides, dilations and groups as they were given.
    pub fn descriptor(&self) -> &ConvDescriptor {
        &self.descriptor
    }

    /// Pads along depth, height and width.
    pub fn pads(&self) -> [u32; 3] {
        three_axes(&self.descriptor.pads, 0)
    }

    /// Strides along depth, height and width.
    pub fn strides(&self) -> [u32; 3] {
        three_axes(&self.descriptor.strides, 1)
    }

    /// Dilations along depth, height and width.
    pub fn dilations(&self) -> [u32; 3] {
        three_axes(&self.descriptor.dilations, 1)
    }

    /// The one type of all tensors, if this is a plain convolution: NCHW or NHWC, with no
    /// mixed types, casts or bias.
    pub fn plain_type(&self) -> Option<DataType> {
        let data_type = self.tensors[0].data_type;
        let is_plain = |tensor: &ConvTensor| {
            matches!(tensor.layout, Layout::Nchw | Layout::Nhwc)
                && (tensor.data_type, tensor.cast) == (data_type, None)
        };
        (!self.bias && self.tensors.iter().all(is_plain)).then_some(data_type)
    }

    /// The most products that are summed into one output element.
    pub fn sum_length(&self) -> u64 {
        let [_, w, y] = &self.tensors;
        let [filters, group_channels] = [w.shape[0], w.shape[1]].map(u64::from);
        match self.direction {
            Direction::Forward => w.elements() / filters,
            Direction::BackwardData => {
                w.elements() / group_channels / u64::from(self.descriptor.groups)
            }
            Direction::BackwardWeights => y.elements() / filters,
        }
    }

    /// Returns the number of multiplications and additions, which is the same in every direction.
    pub(super) fn flops(&self) -> f64 {
        let [_, w, y] = &self.tensors;
        2.0 * y.elements() as f64 * w.elements() as f64 / f64::from(w.shape[0])
    }

    /// The size of `y` that the other sizes imply. A key may state another.
    fn natural_output(&self) -> [i128; 3] {
        std::array::from_fn(|axis| {
            let [pad, stride, span] = self.window(axis);
            (i128::from(self.tensors[0].spatial()[axis]) + 2 * pad - span) / stride + 1
        })
    }

    /// The pad, the stride and the width of input that the filter covers.
    fn window(&self, axis: usize) -> [i128; 3] {
        let taps = i128::from(self.tensors[1].spatial()[axis]);
        let span = i128::from(self.dilations()[axis]) * (taps - 1) + 1;
        [self.pads()[axis].into(), self.strides()[axis].into(), span]
    }

    pub(super) fn validate(&self) -> Result<()> {
        self.descriptor.validate()?;
        let [x, w, y] = self.tensors.map(|tensor| tensor.shape);
        let groups = self.descriptor.groups;
        require!(x[0] > 0, "the batch size is zero");
        for (what, channels) in [("input", x[1]), ("output", y[1])] {
            require!(channels > 0, "the number of {what} channels is zero");
            check_groups(groups, what, channels)?;
        }
        let ([filters, channels], [a, b, ..]) = ([y[1], x[1] / groups], w);
        require!(
            [a, b] == [filters, channels],
            "the filter's first two sizes must be {filters} and {channels}, not {a} and {b}"
        );
        for (what, tensor) in ["input", "filter", "output"].iter().zip(&self.tensors) {
            for (axis, extent) in ["depth", "height", "width"].iter().zip(tensor.spatial()) {
                require!(extent > 0, "the {what} {axis} is zero");
            }
            check_size(what, &tensor.shape.map(u64::from))?;
        }
        for axis in 0..3 {
            // Kernels compute positions along one axis in 32 bits.
            let [pad, stride, span] = self.window(axis);
            let reach = stride * i128::from(y[axis + 2]) + span + pad + i128::from(x[axis + 2]);
            require!(reach <= MAX_EXTENT.into(), "a size, pad, stride or dilation overflows");
        }
        Ok(())
    }
}

pub(super) fn check_groups(groups: u32, what: &str, channels: u32) -> Result<()> {
    require!(
        channels.is_multiple_of(groups),
        "{groups} groups do not divide the {channels} {what} channels"
    );
    Ok(())
}

/// `values` for depth, height and width, with `missing` for the depth of a 2D problem.
pub(super) fn three_axes(values: &[u32], missing: u32) -> [u32; 3] {
    let mut axes = [missing; 3];
    axes.iter_mut().rev().zip(values.iter().rev()).for_each(|(axis, value)| *axis = *value);
    axes
}

fn shapes(x: &[u32], w: &[u32], descriptor: &ConvDescriptor) -> Result<[[u32; 5]; 2]> {
    descriptor.validate()?;
    let rank = descriptor.spatial_dims() + 2;
    require!(x.len() == rank && w.len() == rank, "input and filter must have {rank} sizes each");
    Ok([x, w].map(|shape| {
        let [depth, height, width] = three_axes(&shape[2..], 1);
        [shape[0], shape[1], depth, height, width]
    }))
}

/// Converts computed sizes to extents. As in MIOpen, a size below 1 becomes 1.
fn extents(sizes: [i128; 3]) -> Result<[u32; 3]> {
    require!(sizes.iter().all(|&size| size <= MAX_EXTENT.into()), "the output size overflows");
    Ok(sizes.map(|size| size.max(1) as u32))
}
