//! Lowers convolutions and GEMMs to matrix products.

use super::view::{TensorPosition, View, ViewAxis, ViewDigit};
use crate::{Conv, ConvTensor, DataType, Direction, Gemm, Layout, Matrix, Problem};

/// `c[i, j] = sum of a[i, k] * b[j, k] over k`, for each of a batch. No two elements of `c`
/// share a place. A convolution's patches are `a`, and its groups are the batch.
#[derive(Debug, Clone, Copy)]
pub(super) struct Product {
    pub a: View,
    pub b: View,
    /// The lines of `c` are those of `a`, and its depth axis runs over the lines of `b`.
    pub c: View,
    pub batch: usize,
    /// Which of the solver's two inputs holds `a`.
    pub a_input: usize,
    pub data_type: DataType,
}

impl Product {
    /// One product of the batch.
    pub fn single(self, batch: usize) -> Self {
        let [a, b, c] = [self.a, self.b, self.c].map(|view| view.single(batch));
        Self { a, b, c, batch: 1, ..self }
    }

    /// Returns the same product, with packed matrices as its output.
    pub fn with_packed_output(self) -> Self {
        let (m, n) = (self.a.lines.len, self.b.lines.len);
        let c = View::new(ViewAxis::strided(m, 1), ViewAxis::strided(n, m as u64), (m * n) as u64);
        Self { c, ..self }
    }

    /// Returns the same product, with `a` and `b` exchanged if `swap` is set.
    pub fn swapped_if(self, swap: bool) -> Self {
        let Self { a, b, c, a_input, .. } = self;
        if swap {
            Self { a: b, b: a, c: c.transposed(), a_input: 1 - a_input, ..self }
        } else {
            self
        }
    }
}

/// The element type, if the CPU solvers can run this problem.
pub(super) fn data_type(problem: &Problem) -> Option<DataType> {
    let of_gemm = problem.as_gemm().map(|gemm| gemm.data_type);
    let of_gemm = of_gemm.filter(|_| problem.unsupported_feature(&[]).is_none());
    let data_type = problem.as_conv().and_then(Conv::plain_type).or(of_gemm);
    data_type
        .filter(|data_type| matches!(data_type, DataType::F32 | DataType::F16 | DataType::Bf16))
}

/// The products that together write each element of the output once.
pub(super) fn products(problem: &Problem) -> impl Iterator<Item = Product> + '_ {
    let conv = problem.as_conv().map(ConvLowering::new);
    let count = conv.as_ref().map_or(1, ConvLowering::products);
    (0..count).filter_map(move |number| match &conv {
        Some(conv) => Some(conv.product(number)),
        None => problem.as_gemm().map(of_gemm),
    })
}

pub(super) fn of_gemm(gemm: &Gemm) -> Product {
    let view = |matrix: Matrix, transposed: bool| {
        let (rows, columns) = (matrix.rows as usize, matrix.columns as usize);
        let view = View::new(
            ViewAxis::strided(rows, 1),
            ViewAxis::strided(columns, matrix.leading),
            matrix.stride,
        );
        if transposed { view.transposed() } else { view }
    };
    let [a, b, c] = gemm.matrices();
    let (a, b, c) = (view(a, gemm.transpose_a), view(b, !gemm.transpose_b), view(c, false));
    Product { a, b, c, batch: gemm.batch as usize, a_input: 0, data_type: gemm.data_type }
}

/// A tensor's strides.
#[derive(Clone, Copy)]
pub(super) struct TensorStrides {
    pub image: u64,
    pub channel: u64,
    /// The step of one pixel along depth, height and width.
    pub pixel: [TensorPosition; 3],
    pub extents: [u32; 3],
    channels_last: bool,
}

impl TensorStrides {
    pub fn new(tensor: &ConvTensor) -> Self {
        let [image, channel, spatial @ ..] = tensor.strides().unwrap_or_default();
        let pixel = [0, 1, 2].map(|axis| TensorPosition {
            offset: spatial[axis] as isize,
            at: [0, 1, 2].map(|other| isize::from(other == axis)),
        });
        Self {
            image,
            channel,
            pixel,
            extents: tensor.spatial(),
            channels_last: tensor.layout == Layout::Nhwc,
        }
    }

    pub fn place(&self, at: [isize; 3]) -> TensorPosition {
        (0..3).fold(TensorPosition::default(), |place, axis| place + self.pixel[axis] * at[axis])
    }

    /// Digits for `counts` pixels that are `steps` apart, width first.
    fn grid(&self, counts: [u32; 3], steps: [isize; 3]) -> [ViewDigit; 3] {
        [2, 1, 0].map(|axis| (counts[axis] as usize, self.pixel[axis] * steps[axis]))
    }

    /// Returns an axis of channels and taps, in the order that this tensor stores them.
    fn window(&self, (count, stride): (u64, u64), [w, h, d]: [ViewDigit; 3]) -> ViewAxis {
        let channels = (count as usize, TensorPosition::offset(stride));
        ViewAxis::new(if self.channels_last { [channels, w, h, d] } else { [w, h, d, channels] })
    }

    fn view(
        &self,
        lines: ViewAxis,
        depth: ViewAxis,
        group_stride: u64,
        origin: [isize; 3],
    ) -> View {
        View::new(lines, depth, group_stride).within(self.place(origin), self.extents)
    }
}

struct ConvLowering {
    x: TensorStrides,
    w: TensorStrides,
    y: TensorStrides,
    data_type: DataType,
    direction: Direction,
    images: usize,
    groups: usize,
    /// The channels of `x` and of `y` in one group.
    inputs: u64,
    outputs: u64,
    pads: [isize; 3],
    strides: [isize; 3],
    dilations: [isize; 3],
}

/// One stride phase of backward-data along an axis: the pixels of `x` that are a multiple of the
/// stride apart. The same evenly spaced taps reach all of them, so no zeros are multiplied.
#[derive(Clone, Copy)]
struct Phase {
    first_pixel: isize,
    pixels: u32,
    first_tap: isize,
    taps: u32,
    tap_step: isize,
    /// The pixel of `y` that the first tap connects to the first pixel. Each further tap moves it
    /// by `source_step`.
    first_source: isize,
    source_step: isize,
}

impl ConvLowering {
    fn new(conv: &Conv) -> Self {
        let [x, w, y] = conv.tensors();
        let groups = conv.descriptor().groups;
        let signed = |axes: [u32; 3]| axes.map(|value| value as isize);
        Self {
            x: TensorStrides::new(x),
            w: TensorStrides::new(w),
            y: TensorStrides::new(y),
            data_type: x.data_type,
            direction: conv.direction(),
            images: x.shape[0] as usize,
            groups: groups as usize,
            inputs: w.shape[1].into(),
            outputs: (w.shape[0] / groups).into(),
            pads: signed(conv.pads()),
            strides: signed(conv.strides()),
            dilations: signed(conv.dilations()),
        }
    }

    fn phase_counts(&self) -> [usize; 3] {
        [0, 1, 2].map(|axis| (self.strides[axis] as usize).min(self.x.extents[axis] as usize))
    }

    fn products(&self) -> usize {
        if self.direction == Direction::BackwardData {
            self.phase_counts().iter().product()
        } else {
            1
        }
    }

    fn product(&self, number: usize) -> Product {
        let ([a, b, c], a_input) = match self.direction {
            Direction::Forward => (self.forward(), 0),
            Direction::BackwardData => (self.backward_data(number), 1),
            Direction::BackwardWeights => {
                // Backward-weights uses the forward matrices, transposed so that the sum runs over
                // the pixels.
                let [x, w, y] = self.forward().map(View::transposed);
                ([x, y, w], 0)
            }
        };
        Product { a, b, c, batch: self.groups, a_input, data_type: self.data_type }
    }

    fn pixels(&self, tensor: &TensorStrides, counts: [u32; 3], steps: [isize; 3]) -> ViewAxis {
        let [w, h, d] = tensor.grid(counts, steps);
        ViewAxis::new([w, h, d, (self.images, TensorPosition::offset(tensor.image))])
    }

    /// Returns the matrices `a`, `b` and `c` of the forward pass.
    fn forward(&self) -> [View; 3] {
        let Self { x, w, y, inputs, outputs, .. } = *self;
        let window = |tensor: &TensorStrides, steps| {
            x.window((inputs, tensor.channel), tensor.grid(w.extents, steps))
        };
        let filters = |stride| ViewAxis::strided(outputs as usize, stride);
        let patches = self.pixels(&x, y.extents, self.strides);
        let (corner, pixels) = (self.pads.map(|pad| -pad), self.pixels(&y, y.extents, [1; 3]));
        [
            x.view(patches, window(&x, self.dilations), inputs * x.channel, corner),
            w.view(filters(w.image), window(&w, [1; 3]), outputs * w.image, [0; 3]),
            y.view(pixels, filters(y.channel), outputs * y.channel, [0; 3]),
        ]
    }

    /// Returns the matrices `a`, `b` and `c` of one stride phase.
    fn backward_data(&self, number: usize) -> [View; 3] {
        let Self { x, w, y, inputs, outputs, .. } = *self;
        let [_, high, wide] = self.phase_counts();
        let firsts = [number / (high * wide), number / wide % high, number % wide];
        let phases = [0, 1, 2].map(|axis| self.phase(axis, firsts[axis] as isize));
        let each = |field: fn(Phase) -> isize| phases.map(field);
        let (pixels, taps) = (phases.map(|phase| phase.pixels), phases.map(|phase| phase.taps));
        let window = |tensor: &TensorStrides, filter_stride, steps| {
            y.window((outputs, filter_stride), tensor.grid(taps, steps))
        };
        let channels = |tensor: &TensorStrides| ViewAxis::strided(inputs as usize, tensor.channel);
        let sources = window(&y, y.channel, each(|phase| phase.source_step));
        let weights = window(&w, w.image, each(|phase| phase.tap_step));
        let (patches, targets) =
            (self.pixels(&y, pixels, [1; 3]), self.pixels(&x, pixels, self.strides));
        [
            y.view(patches, sources, outputs * y.channel, each(|phase| phase.first_source)),
            w.view(channels(&w), weights, outputs * w.image, each(|phase| phase.first_tap)),
            x.view(targets, channels(&x), inputs * x.channel, each(|phase| phase.first_pixel)),
        ]
    }

    fn phase(&self, axis: usize, first_pixel: isize) -> Phase {
        let (stride, dilation) = (self.strides[axis], self.dilations[axis]);
        let distance = |tap: isize| first_pixel + self.pads[axis] - tap * dilation;
        let mut taps =
            (0..self.w.extents[axis] as isize).filter(|&tap| distance(tap) % stride == 0);
        let (first, second) = (taps.next(), taps.next());
        let first_tap = first.unwrap_or(0);
        let tap_step = second.map_or(0, |second| second - first_tap);
        let later_taps = (self.w.extents[axis] as isize - 1 - first_tap).checked_div(tap_step);
        Phase {
            first_pixel,
            pixels: (self.x.extents[axis] - first_pixel as u32).div_ceil(stride as u32),
            first_tap,
            taps: first.map_or(0, |_| 1 + later_taps.unwrap_or(0) as u32),
            tap_step,
            first_source: distance(first_tap) / stride,
            source_step: -tap_step * dilation / stride,
        }
    }
}
