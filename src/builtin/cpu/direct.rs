//! Multiplies straight from the tensors, with no packing and no padding to a micro-kernel's size.
//! This wins when each value is reused little, as in depthwise layers and matrix-vector products.

use super::RunBuffers;
use super::input::InputBuffer;
use super::output::SumSink;
use super::product::{Product, products};
use super::simd::{MAX_LANES, SimdKernel, Vector, add_scaled};
use super::tile::{self, OutputTile, TaskTiling, tile_size, with_scratch};
use super::view::{Blocks, Run};
use crate::{Config, CpuBuffers, Device, Problem, Result, Space};

/// Change this whenever a config's result or speed changes. See `Solver::revision`.
pub(super) const REVISION: u64 = 0xa550_66be_99dc_4f52;

/// Makes the larger input `a`, so that it is streamed once while the smaller `b` stays in cache.
fn oriented(product: Product) -> Product {
    product.swapped_if(product.b.lines.len > product.a.lines.len)
}

pub(super) fn space(product: Product, device: &Device) -> Space {
    let own = Space::new().param("KC", [512, 128, 2048]);
    TaskTiling::space(
        own,
        &oriented(product),
        device,
        [&[16, 64, 256, 1024, 2048], &[4, 8, 16, 32]],
        [256, 16],
    )
}

pub(super) fn run(problem: &Problem, config: &Config, mut buffers: CpuBuffers<'_>) -> Result<()> {
    let RunBuffers { inputs, output } = RunBuffers::new(problem, &mut buffers)?;
    let (tiling, depth) = (TaskTiling::new(config)?, tile_size(config, "KC")?);
    for product in products(problem).map(oriented) {
        let steps = Blocks::new(product.a.depth.len, depth, MAX_LANES);
        let extents = [product.a.lines.len, product.b.lines.len, product.batch];
        tiling.for_each_tile(extents, [MAX_LANES, 1], |tile| {
            multiply(&tiling, &product, inputs, &tile, steps, &output)
        });
    }
    Ok(())
}

fn multiply(
    tiling: &TaskTiling,
    product: &Product,
    inputs: [InputBuffer<'_>; 2],
    tile: &OutputTile,
    steps: Blocks,
    sink: &impl SumSink,
) {
    let (height, width) = (tile.rows.len(), tile.columns.len());
    with_scratch([height * width, steps.size * width, steps.size.max(height)], |[sums, b, row]| {
        let sums = &mut sums[..height * width];
        sums.fill(0.0);
        for depth in steps.iter().filter(|depth| !depth.is_empty()) {
            let (mut a_view, mut b_view) = (product.a, product.b);
            (a_view.lines, a_view.depth) =
                (a_view.lines.part(tile.rows.clone()), a_view.depth.part(depth.clone()));
            (b_view.lines, b_view.depth) =
                (b_view.lines.part(tile.columns.clone()), b_view.depth.part(depth.clone()));
            inputs[1 - product.a_input].unfold(&b_view, tile.batch, b, false);

            let along_depth = a_view.reads_along_depth();
            let view = if along_depth { a_view } else { a_view.transposed() };
            let runs: Vec<Run> = view.depth.runs(0..view.depth.len).collect();
            for (at, place) in view.lines.places(0..view.lines.len).enumerate() {
                let a =
                    inputs[product.a_input].row(&view, view.origin(tile.batch) + place, &runs, row);
                let b = &b[..width * depth.len()];
                if along_depth {
                    tiling.isa.run(Dots { a, b, sums: &mut sums[at..], height });
                } else {
                    tiling.isa.run(RankOneUpdate { a, b: &b[at..], sums, depth: depth.len() });
                }
            }
        }
        let rows: Vec<Run> = product.c.lines.runs(tile.rows.clone()).collect();
        // SAFETY: these are the rows and columns of this task's tile.
        unsafe { tile::store(sink, &rows, &tile.column_offsets(product), sums, height) };
    });
}

/// Adds the dot product of one line of `a` with each line of `b` to sums that lie `height` apart.
struct Dots<'a> {
    a: &'a [f32],
    b: &'a [f32],
    sums: &'a mut [f32],
    height: usize,
}

impl SimdKernel for Dots<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        for (column, b) in self.b.chunks_exact(self.a.len()).enumerate() {
            let (a, b) = (self.a.chunks_exact(2 * V::LANES), b.chunks_exact(2 * V::LANES));
            let rest: f32 = a.remainder().iter().zip(b.remainder()).map(|(a, b)| a * b).sum();
            let mut lanes = [0.0; MAX_LANES];
            // SAFETY: the caller guarantees the instruction set. Each chunk holds two vectors.
            unsafe {
                let (mut even, mut odd) = (V::splat(0.0), V::splat(0.0));
                for (a, b) in a.zip(b) {
                    let (a, b) = (a.as_ptr(), b.as_ptr());
                    even = even.add_product(V::load(a), V::load(b));
                    odd = odd.add_product(V::load(a.add(V::LANES)), V::load(b.add(V::LANES)));
                }
                even.add_product(odd, V::splat(1.0)).store(lanes.as_mut_ptr());
            }
            self.sums[column * self.height] += lanes[..V::LANES].iter().sum::<f32>() + rest;
        }
    }
}

/// A rank-1 update. It adds `a`, which has one value per row, to each column of sums, scaled by
/// values of `b` that lie `depth` apart.
struct RankOneUpdate<'a> {
    a: &'a [f32],
    b: &'a [f32],
    sums: &'a mut [f32],
    depth: usize,
}

impl SimdKernel for RankOneUpdate<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        for (column, sums) in self.sums.chunks_exact_mut(self.a.len()).enumerate() {
            let scale = self.b[column * self.depth];
            let (mut sums, mut a) =
                (sums.chunks_exact_mut(V::LANES), self.a.chunks_exact(V::LANES));
            for (sums, a) in (&mut sums).zip(&mut a) {
                // SAFETY: the caller guarantees the instruction set. Each chunk holds one vector.
                unsafe {
                    let mut sum = [V::load(sums.as_ptr())];
                    add_scaled(&mut sum, a.as_ptr(), scale);
                    sum[0].store(sums.as_mut_ptr());
                }
            }
            sums.into_remainder()
                .iter_mut()
                .zip(a.remainder())
                .for_each(|(sum, a)| *sum += a * scale);
        }
    }
}
