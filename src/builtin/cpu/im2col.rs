//! Runs a convolution as im2col into the workspace, one slab at a time, followed by a plain GEMM.

use super::input::InputBuffer;
use super::packed::Packed;
use super::product::{Product, products};
use super::view::Blocks;
use super::{RunBuffers, workspace_bytes};
use crate::{Config, CpuBuffers, Device, Problem, Result, Space};

/// Change this whenever a config's result or speed changes. See `Solver::revision`.
pub(super) const REVISION: u64 = 0x14a7_2a31_483b_04d6;

/// A slab holds at least this many lines, however long they are. With fewer, every micro-tile of
/// the GEMM would be a partial one.
const MIN_LINES: usize = 16;

pub(super) fn space(product: Product, device: &Device) -> Space {
    Packed::space(Space::new().param("SLAB_MB", [8, 2, 32]), product, device)
}

/// Returns the number of floats in a slab. It suits every product, because the first has the most
/// lines and none is deeper than `sum_length`.
fn slab_length(problem: &Problem, config: &Config) -> Result<usize> {
    let lines = products(problem).next().map_or(0, |product| product.a.lines.len);
    let depth = problem.as_conv().map_or(1, |conv| conv.sum_length() as usize);
    let budget = usize::from(config.int::<u16>("SLAB_MB")?) << 18;
    Ok(lines.min((budget / depth).max(MIN_LINES)).saturating_mul(depth))
}

pub(super) fn workspace(problem: &Problem, config: &Config) -> Result<u64> {
    slab_length(problem, config).map(workspace_bytes)
}

pub(super) fn run(problem: &Problem, config: &Config, mut buffers: CpuBuffers<'_>) -> Result<()> {
    let (RunBuffers { inputs, output }, packed) =
        (RunBuffers::new(problem, &mut buffers)?, Packed::new(config)?);
    let slab = buffers.take_workspace::<f32>(slab_length(problem, config)?)?;
    for product in products(problem) {
        let Product { a, a_input, .. } = product;
        let slabs = Blocks::new(a.lines.len, slab.len() / a.depth.len.max(1), 1);
        for (group, lines) in
            (0..product.batch).flat_map(|group| slabs.iter().map(move |lines| (group, lines)))
        {
            let mut part = product.single(group);
            (part.a.lines, part.c.lines) =
                (a.lines.part(lines.clone()), product.c.lines.part(lines));
            let unfold =
                |view, slab: &mut _| inputs[a_input].unfold(&view, 0, slab, packed.tiling.parallel);
            part.a = if a.reads_along_depth() {
                unfold(part.a, slab)
            } else {
                unfold(part.a.transposed(), slab).transposed()
            };
            let mut inputs = inputs;
            inputs[a_input] = InputBuffer::F32(slab);
            packed.multiply(part, inputs, &output);
        }
    }
    Ok(())
}
