//! Forward 2D convolution, compiled for each common filter size and stride.
//!
//! An image is copied once into padded planes, one for each channel and phase of the stride. Every
//! tap then reads a plane at a fixed distance from the output's position, so vectors run straight
//! across the ends of rows, and nothing is unfolded or packed.

use super::input::InputBuffer;
use super::output::{OutputBuffer, SumSink};
use super::product::{Product, TensorStrides};
use super::simd::{Isa, MAX_LANES, SimdKernel, Vector, add_scaled};
use super::tile::{OutputTile, TaskTiling};
use super::view::{TensorPosition, View, ViewAxis};
use super::{RunBuffers, text, workspace_bytes};
use crate::{
    Config, Conv, CpuBuffers, DataType, Device, Direction, Error, Layout, Problem, Result, Space,
};

/// Change this whenever a config's result or speed changes. See `Solver::revision`.
pub(super) const REVISION: u64 = 0x730c_8e5a_61ca_f16f;

/// The register tiles, as vectors of output positions by filters.
const SHAPES: [(&str, [usize; 2]); 3] = [("3x4", [3, 4]), ("2x6", [2, 6]), ("4x1", [4, 1])];
const MAX_SUMS: usize = 12 * MAX_LANES;

/// The sizes of one problem's planes.
#[derive(Clone, Copy)]
struct Planes {
    filter: usize,
    stride: usize,
    /// The input channels of one group.
    channels: usize,
    height: usize,
    width: usize,
}

impl Planes {
    fn new(problem: &Problem) -> Result<(Self, &Conv)> {
        let planes = problem.as_conv().and_then(|conv| Some((Self::of(conv)?, conv)));
        planes.ok_or_else(|| Error::Invalid(format!("no kernel is compiled for `{problem}`")))
    }

    fn of(conv: &Conv) -> Option<Self> {
        let [_, w, y] = conv.tensors().map(|tensor| tensor.shape.map(|size| size as usize));
        let (filter, stride) = (w[4], conv.strides()[2] as usize);
        let is_compiled = conv.direction() == Direction::Forward
            && conv.descriptor().spatial_dims() == 2
            && matches!((filter, stride), (1 | 3 | 5 | 7, 1 | 2))
            && (w[3], conv.strides()[1] as usize, conv.dilations()) == (filter, stride, [1; 3]);
        let margin = (filter - 1) / stride;
        is_compiled.then(|| Self {
            filter,
            stride,
            channels: w[1],
            height: y[3] + margin,
            width: y[4] + margin,
        })
    }

    /// Returns the number of stride phases along each axis. A 1x1 filter reads only the first.
    fn phases(&self) -> usize {
        self.stride.min(self.filter)
    }

    /// The floats in the planes of one group.
    fn group_length(&self) -> usize {
        (self.height * self.width).saturating_mul(self.channels * self.phases().pow(2))
    }

    /// Returns two lengths in floats. The first is for one image's planes, with room for the last
    /// vector loads to overshoot. The second is for a copy of the weights, unless they are fp32
    /// NCHW.
    fn workspace(&self, conv: &Conv) -> [usize; 2] {
        let w = conv.tensors()[1];
        let in_place =
            w.data_type == DataType::F32 && (w.layout == Layout::Nchw || self.filter == 1);
        let planes = self.group_length().saturating_mul(conv.descriptor().groups as usize);
        [planes.saturating_add(MAX_SUMS), if in_place { 0 } else { w.elements() as usize }]
    }

    /// Returns a view of `x` with a line for each plane, and the images as its batch.
    fn view(&self, conv: &Conv) -> View {
        let x = TensorStrides::new(&conv.tensors()[0]);
        let ([_, down, across], stride) = (x.pixel, self.stride as isize);
        let channels = (conv.tensors()[0].shape[1] as usize, TensorPosition::offset(x.channel));
        let lines = ViewAxis::new([(self.phases(), across), (self.phases(), down), channels]);
        let depth = ViewAxis::new([(self.width, across * stride), (self.height, down * stride)]);
        View::new(lines, depth, x.image)
            .within(x.place(conv.pads().map(|pad| -(pad as isize))), x.extents)
    }
}

pub(super) fn applies(problem: &Problem) -> bool {
    problem.as_conv().and_then(Planes::of).is_some()
}

pub(super) fn space(product: Product, device: &Device) -> Space {
    let mut shapes = SHAPES.map(|(name, _)| name);
    if product.b.lines.len < 3 {
        shapes.reverse();
    }
    TaskTiling::space(
        Space::new().param("MICRO", shapes),
        &product,
        device,
        [&[96, 192, 768, 1536], &[12, 24, 48, 96, 192]],
        [768, 48],
    )
}

pub(super) fn workspace(problem: &Problem, _: &Config) -> Result<u64> {
    let (planes, conv) = Planes::new(problem)?;
    let [planes, weights] = planes.workspace(conv);
    Ok(workspace_bytes(planes.saturating_add(weights)))
}

pub(super) fn run(problem: &Problem, config: &Config, mut buffers: CpuBuffers<'_>) -> Result<()> {
    let RunBuffers { inputs: [x, w], output } = RunBuffers::new(problem, &mut buffers)?;
    let ((planes, conv), tiling) = (Planes::new(problem)?, TaskTiling::new(config)?);
    let name = text(config, "MICRO")?;
    let shape = SHAPES.iter().find(|(known, _)| *known == name);
    let &(_, shape) =
        shape.ok_or_else(|| Error::Invalid(format!("there is no micro-kernel `{name}`")))?;

    let [padded, copied] =
        planes.workspace(conv).map(|length| buffers.take_workspace::<f32>(length));
    let (padded, copied) = (padded?, copied?);
    let weights = match w {
        InputBuffer::F32(weights) if copied.is_empty() => weights,
        _ => {
            w.unfold(&filters_view(conv), 0, copied, tiling.parallel);
            copied
        }
    };
    let [images, filters, _, height, width] = conv.tensors()[2].shape.map(|size| size as usize);
    let (groups, view, y) = (
        conv.descriptor().groups as usize,
        planes.view(conv),
        TensorStrides::new(&conv.tensors()[2]),
    );
    let extents = [(height - 1) * planes.width + width, filters / groups, groups];
    padded[groups * planes.group_length()..].fill(0.0);
    for image in 0..images {
        x.unfold(&view, image, padded, tiling.parallel);
        let pass = ImagePass {
            planes,
            padded,
            weights,
            output: &output,
            y,
            image,
            filters: filters / groups,
            shape,
        };
        let units = [shape[0] * tiling.isa.lanes(), shape[1]];
        tiling.for_each_tile(extents, units, |tile| pass.tile(tiling.isa, &tile));
    }
    Ok(())
}

/// Returns a view of `w` with a line for each filter, in NCHW order.
fn filters_view(conv: &Conv) -> View {
    let ([filters, channels, _, height, width], w) =
        (conv.tensors()[1].shape.map(|size| size as usize), TensorStrides::new(&conv.tensors()[1]));
    let depth = ViewAxis::new([
        (width, w.pixel[2]),
        (height, w.pixel[1]),
        (channels, TensorPosition::offset(w.channel)),
    ]);
    View::new(ViewAxis::strided(filters, w.image), depth, 0)
        .within(TensorPosition::default(), w.extents)
}

/// The work on one image. A tile's rows are positions in a plane, and its columns are filters.
struct ImagePass<'a> {
    planes: Planes,
    padded: &'a [f32],
    weights: &'a [f32],
    output: &'a OutputBuffer<'a>,
    y: TensorStrides,
    image: usize,
    /// The filters of one group.
    filters: usize,
    shape: [usize; 2],
}

impl ImagePass<'_> {
    fn tile(&self, isa: Isa, tile: &OutputTile) {
        match (self.planes.filter, self.planes.stride) {
            // A 1x1 filter reads a single phase plane, where the stride is always one.
            (1, _) => self.tile_of::<1, 1>(isa, tile),
            (3, 1) => self.tile_of::<3, 1>(isa, tile),
            (3, _) => self.tile_of::<3, 2>(isa, tile),
            (5, 1) => self.tile_of::<5, 1>(isa, tile),
            (5, _) => self.tile_of::<5, 2>(isa, tile),
            (_, 1) => self.tile_of::<7, 1>(isa, tile),
            (_, _) => self.tile_of::<7, 2>(isa, tile),
        }
    }

    fn tile_of<const F: usize, const S: usize>(&self, isa: Isa, tile: &OutputTile) {
        let (planes, positions) = (&self.planes, self.shape[0] * isa.lanes());
        let (filter_length, mut sums) = (planes.channels * F * F, [0.0; MAX_SUMS]);
        for position in tile.rows.clone().step_by(positions) {
            let x = &self.padded[tile.batch * planes.group_length() + position..];
            for first in tile.columns.clone().step_by(self.shape[1]) {
                let (count, first) = (
                    self.shape[1].min(tile.columns.end - first),
                    tile.batch * self.filters + first,
                );
                let (weights, sums) =
                    (&self.weights[first * filter_length..][..count * filter_length], &mut sums);
                match self.shape {
                    [3, 4] => isa.run(WindowKernel::<F, S, 3, 4> { planes, x, weights, sums }),
                    [2, 6] => isa.run(WindowKernel::<F, S, 2, 6> { planes, x, weights, sums }),
                    _ => isa.run(WindowKernel::<F, S, 4, 1> { planes, x, weights, sums }),
                }
                let kept = positions.min(tile.rows.end - position);
                self.store(position, kept, first, sums.chunks(positions).take(count));
            }
        }
    }

    /// Stores the sums of each filter from `first` on. It skips the positions in the planes'
    /// margins.
    fn store<'s>(
        &self,
        position: usize,
        count: usize,
        first: usize,
        sums: impl Iterator<Item = &'s [f32]> + Clone,
    ) {
        let (y, pitch) = (&self.y, self.planes.width);
        for row in position / pitch..=(position + count - 1) / pitch {
            let start = position.max(row * pitch);
            let end = (position + count).min(row * pitch + y.extents[2] as usize);
            if start >= end {
                continue;
            }
            let pixel = y.place([0, row as isize, (start - row * pitch) as isize]).offset as usize;
            for (filter, sums) in (first..).zip(sums.clone()) {
                let place = self.image * y.image as usize + filter * y.channel as usize + pixel;
                // SAFETY: the positions and filters are those of this task's tile.
                unsafe {
                    self.output.store(
                        place,
                        y.pixel[2].offset as usize,
                        &sums[start - position..end - position],
                    )
                };
            }
        }
    }
}

/// Sums an `F` by `F` window of stride `S` over all channels. If `weights` holds too few filters,
/// the last one is repeated.
struct WindowKernel<'a, const F: usize, const S: usize, const VECTORS: usize, const FILTERS: usize>
{
    planes: &'a Planes,
    x: &'a [f32],
    weights: &'a [f32],
    sums: &'a mut [f32; MAX_SUMS],
}

impl<const F: usize, const S: usize, const VECTORS: usize, const FILTERS: usize> SimdKernel
    for WindowKernel<'_, F, S, VECTORS, FILTERS>
{
    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        let Planes { channels, height, width, .. } = *self.planes;
        let (plane, margin, length) = (height * width, (F - 1) / S, channels * F * F);
        let x = self.x
            [..(channels * S * S - 1) * plane + margin * (width + 1) + VECTORS * V::LANES]
            .as_ptr();
        let filters: [_; FILTERS] = std::array::from_fn(|filter| {
            self.weights[(filter * length).min(self.weights.len() - length)..][..length].as_ptr()
        });
        let stored = self.sums[..FILTERS * VECTORS * V::LANES].as_mut_ptr();
        // SAFETY: the caller guarantees the instruction set. The slicing above checked the bounds
        // of every access.
        unsafe {
            let mut sums = [[V::splat(0.0); VECTORS]; FILTERS];
            for channel in 0..channels {
                for down in 0..F {
                    let row = x.add((channel * S + down % S) * S * plane + down / S * width);
                    for across in 0..F {
                        let (x, tap) = (
                            row.add(across % S * plane + across / S),
                            (channel * F + down) * F + across,
                        );
                        for filter in 0..FILTERS {
                            add_scaled(&mut sums[filter], x, *filters[filter].add(tap));
                        }
                    }
                }
            }
            for at in 0..FILTERS * VECTORS {
                sums[at / VECTORS][at % VECTORS].store(stored.add(at * V::LANES));
            }
        }
    }
}
