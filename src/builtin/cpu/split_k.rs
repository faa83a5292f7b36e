//! Split-K GEMM, which keeps threads busy when K is long and the output is small.

use std::sync::{Mutex, PoisonError};

use super::input::InputBuffer;
use super::output::{OutputBuffer, SumSink};
use super::packed::Packed;
use super::product::Product;
use super::tile::tile_size;
use super::view::Blocks;
use super::{RunBuffers, first_product, workspace_bytes};
use crate::{Config, CpuBuffers, Device, Problem, Result, Space};

/// Change this whenever a config's result or speed changes. See `Solver::revision`.
pub(super) const REVISION: u64 = 0xcada_2e12_2ae2_378c;

/// With a smaller K, the parts are too short to pay for adding them up.
const MIN_K: u32 = 256;
/// A larger output has enough tiles for every thread, and its partial sums would be large.
const MAX_OUTPUTS: u128 = 1 << 20;

pub(super) fn applies(problem: &Problem) -> bool {
    problem.as_gemm().is_some_and(|gemm| {
        let outputs: u128 = [gemm.m, gemm.n, gemm.batch].map(u128::from).iter().product();
        gemm.k >= MIN_K && outputs <= MAX_OUTPUTS
    })
}

pub(super) fn space(product: Product, device: &Device) -> Space {
    const SPLITS: [usize; 5] = [4, 2, 8, 16, 32];
    // The splits count as tasks when the default tile is chosen.
    let product = Product { batch: product.batch * SPLITS[0], ..product };
    Packed::space(Space::new().param("SPLITS", SPLITS), product, device)
}

struct SplitK {
    product: Product,
    packed: Packed,
    parts: Blocks,
}

impl SplitK {
    fn new(problem: &Problem, config: &Config) -> Result<Self> {
        let product = first_product(problem)?;
        Ok(Self { product, packed: Packed::new(config)?, parts: parts(&product, config)? })
    }

    /// Multiplies one part of K into packed matrices.
    fn multiply(&self, part: usize, inputs: [InputBuffer<'_>; 2], sink: &impl SumSink) {
        let Product { mut a, mut b, .. } = self.product;
        (a.depth, b.depth) =
            (a.depth.part(self.parts.get(part)), b.depth.part(self.parts.get(part)));
        self.packed.multiply(Product { a, b, ..self.product }.with_packed_output(), inputs, sink);
    }

    /// Scales the packed sums into the output.
    fn finish(&self, sums: &[f32], output: OutputBuffer<'_>) {
        let c = self.product.c;
        let columns = (0..self.product.batch).flat_map(|batch| {
            c.depth.places(0..c.depth.len).map(move |column| c.origin(batch) + column)
        });
        for (column, sums) in columns.zip(sums.chunks(c.lines.len)) {
            // SAFETY: this thread owns the output.
            unsafe { output.store(column.offset as usize, 1, sums) };
        }
    }
}

fn parts(product: &Product, config: &Config) -> Result<Blocks> {
    let depth = product.a.depth.len;
    Ok(Blocks::new(depth, depth.div_ceil(tile_size(config, "SPLITS")?), 4))
}

fn outputs(product: &Product) -> usize {
    product.c.lines.len.saturating_mul(product.c.depth.len).saturating_mul(product.batch)
}

pub(super) fn ordered_workspace(problem: &Problem, config: &Config) -> Result<u64> {
    let product = first_product(problem)?;
    Ok(workspace_bytes(outputs(&product).saturating_mul(parts(&product, config)?.count())))
}

/// Runs deterministically: each part has its own sums, and they are added in order.
pub(super) fn run_ordered(
    problem: &Problem,
    config: &Config,
    mut buffers: CpuBuffers<'_>,
) -> Result<()> {
    let (job, split) = (RunBuffers::new(problem, &mut buffers)?, SplitK::new(problem, config)?);
    let (length, count) = (outputs(&split.product), split.parts.count());
    let sums = buffers.take_workspace::<f32>(length.saturating_mul(count))?;
    let sinks: Vec<OutputBuffer<'_>> = sums.chunks_mut(length).map(OutputBuffer::plain).collect();
    split.packed.tiling.for_each(count, |part| split.multiply(part, job.inputs, &sinks[part]));
    let (total, others) = sums.split_at_mut(length);
    others.chunks(length).for_each(|part| add(total, part));
    split.finish(total, job.output);
    Ok(())
}

pub(super) fn unordered_workspace(problem: &Problem, _: &Config) -> Result<u64> {
    Ok(workspace_bytes(outputs(&first_product(problem)?)))
}

/// All parts add to one set of sums as they finish, so the last bits differ from run to run.
pub(super) fn run_unordered(
    problem: &Problem,
    config: &Config,
    mut buffers: CpuBuffers<'_>,
) -> Result<()> {
    let (job, split) = (RunBuffers::new(problem, &mut buffers)?, SplitK::new(problem, config)?);
    let total = buffers.take_workspace::<f32>(outputs(&split.product))?;
    total.fill(0.0);
    let height = split.product.c.lines.len;
    let shared = SharedSums { columns: total.chunks_mut(height).map(Mutex::new).collect(), height };
    split
        .packed
        .tiling
        .for_each(split.parts.count(), |part| split.multiply(part, job.inputs, &shared));
    split.finish(total, job.output);
    Ok(())
}

fn add(total: &mut [f32], part: &[f32]) {
    total.iter_mut().zip(part).for_each(|(total, part)| *total += part);
}

/// Packed matrices with a lock on each column.
struct SharedSums<'a> {
    columns: Vec<Mutex<&'a mut [f32]>>,
    height: usize,
}

impl SumSink for SharedSums<'_> {
    unsafe fn store(&self, first: usize, step: usize, sums: &[f32]) {
        let fits_column = step == 1 && first % self.height + sums.len() <= self.height;
        for (at, sums) in sums.chunks(if fits_column { self.height } else { 1 }).enumerate() {
            let place = first + at * step;
            let mut column =
                self.columns[place / self.height].lock().unwrap_or_else(PoisonError::into_inner);
            add(&mut column[place % self.height..], sums);
        }
    }
}
