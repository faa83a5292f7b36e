//! The cache-blocked product on packed panels, which every GEMM solver except the direct one uses.

use super::input::InputBuffer;
use super::micro::{DirectOutput, MicroArgs, MicroShape, SHAPES, evenly_spaced};
use super::output::SumSink;
use super::pack::{Block, InPlace, panel_pitch};
use super::product::Product;
use super::simd::Isa;
use super::text;
use super::tile::{self, OutputTile, TaskTiling, tile_size, with_scratch};
use super::view::{Blocks, Run};
use crate::{Config, DataType, Device, Result, Space};

/// Change this whenever a config's result or speed changes. See `Solver::revision`.
pub(super) const REVISION: u64 = 0x8a95_b54d_32af_ca5e;

/// For `a` and `b`, the parameter that turns packing on, and what is read in place when it is off.
const PACKING: [(&str, InPlace); 2] = [("PACK_A", InPlace::Adjacent), ("PACK_B", InPlace::Strided)];

#[derive(Clone, Copy)]
pub(super) struct Packed {
    pub tiling: TaskTiling,
    depth: usize,
    shape: &'static MicroShape,
    in_place: [InPlace; 2],
}

/// Vectors run along the lines of `a`, so this swaps the inputs if the output is cheaper to write
/// the other way.
fn oriented(product: Product) -> Product {
    product.swapped_if(product.c.depth.cost() < product.c.lines.cost())
}

impl Packed {
    pub fn new(config: &Config) -> Result<Self> {
        let [a, b] = PACKING.map(|(name, otherwise)| {
            config.int::<u8>(name).map(|packs| if packs == 0 { otherwise } else { InPlace::Never })
        });
        Ok(Self {
            tiling: TaskTiling::new(config)?,
            depth: tile_size(config, "KC")?,
            shape: MicroShape::of(config)?,
            in_place: [a?, b?],
        })
    }

    /// Adds the packed product's parameters to a solver's `own` space.
    pub fn space(mut own: Space, product: Product, device: &Device) -> Space {
        let (product, isa) = (oriented(product), Isa::names(device)[0]);
        let extents = [product.a.lines.len, product.b.lines.len];
        let mut shapes: Vec<_> = SHAPES.iter().filter(|shape| shape.fits(isa)).collect();
        shapes.sort_by_key(|shape| shape.cost(extents, Isa::lanes_of(isa)));
        for (side, (name, in_place)) in PACKING.into_iter().enumerate() {
            let view = [product.a, product.b][side];
            let whole = view.strided_part(0, 0..view.lines.len, 0..view.depth.len);
            let packs: &[i32] = match whole.filter(|_| product.data_type == DataType::F32) {
                // Lines that run along the depth are slow to pack, and quick to read in place.
                Some([_, line_step, 1]) if in_place.takes(line_step) => &[0, 1],
                Some([_, line_step, _]) if in_place.takes(line_step) => &[1, 0],
                _ => &[1],
            };
            own = own.param(name, packs.iter().copied());
        }
        let own = own
            .param("MICRO", shapes.iter().map(|shape| shape.name))
            .param("KC", [256, 16, 32, 64, 128, 512, 1024])
            .restrict_with(|config| Ok(MicroShape::of(config)?.fits(text(config, "ISA")?)));
        let sizes: &[usize] = &[32, 64, 128, 256, 512, 1024];
        TaskTiling::space(own, &product, device, [sizes; 2], [256, 512])
    }

    pub fn multiply(&self, product: Product, inputs: [InputBuffer<'_>; 2], sink: &impl SumSink) {
        let product = oriented(product);
        let extents = [product.a.lines.len, product.b.lines.len, product.batch];
        self.tiling.for_each_tile(extents, self.micro_tile(), |tile| {
            self.tile(&product, inputs, &tile, sink)
        });
    }

    fn micro_tile(&self) -> [usize; 2] {
        [self.shape.vectors * self.tiling.isa.lanes(), self.shape.columns]
    }

    fn tile(
        &self,
        product: &Product,
        inputs: [InputBuffer<'_>; 2],
        tile: &OutputTile,
        sink: &impl SumSink,
    ) {
        let [height, width] = self.micro_tile();
        let (down, across) = (tile.rows.len().div_ceil(height), tile.columns.len().div_ceil(width));
        let steps = Blocks::new(product.a.depth.len, self.depth, 4);
        // Partial sums are kept in fp32 between blocks of K. With a single block, one micro-tile of
        // scratch memory is reused.
        let sums_pitch = if steps.count() > 1 { height * width } else { 0 };
        let lengths = [
            down * panel_pitch(height, steps.size),
            across * panel_pitch(width, steps.size),
            down * across * sums_pitch + height * width,
            (4 * steps.size).max(tile.rows.len()).max(tile.columns.len()),
        ];
        let (columns, rows) = (tile.column_offsets(product), PanelRuns::new(product, tile, height));
        with_scratch(lengths, |[a_copy, b_copy, sums, spare]| {
            for depth in steps.iter() {
                let block = |input: usize, view, lines| Block {
                    input: inputs[input],
                    view,
                    batch: tile.batch,
                    lines,
                    depth: depth.clone(),
                };
                let a = block(product.a_input, &product.a, tile.rows.clone());
                let b = block(1 - product.a_input, &product.b, tile.columns.clone());
                let a = a.panels(height, self.in_place[0], a_copy, spare);
                let b = b.panels(width, self.in_place[1], b_copy, spare);
                let (resume, is_last) = (depth.start > 0, depth.end == product.a.depth.len);
                for (j, columns) in columns.chunks(width).enumerate() {
                    let (b, spacing) =
                        (b.get(j), evenly_spaced(columns, width).filter(|_| is_last));
                    for i in 0..down {
                        let (a, sums) = (a.get(i), &mut sums[(j * down + i) * sums_pitch..]);
                        let target = spacing.and_then(|spacing| {
                            // SAFETY: both rows and columns come from this task's tile.
                            unsafe { DirectOutput::new(sink, rows.of(i), spacing, [height, width]) }
                        });
                        let mut work = MicroArgs { a, b, depth: depth.len(), sums, resume, target };
                        (self.shape.run)(self.tiling.isa, &mut work);
                        if is_last && target.is_none() {
                            // SAFETY: both rows and columns come from this task's tile.
                            unsafe { tile::store(sink, rows.of(i), columns, sums, height) };
                        }
                    }
                }
            }
        });
    }
}

/// Where the rows of each of a tile's panels lie in the output.
struct PanelRuns {
    runs: Vec<Run>,
    starts: Vec<usize>,
}

impl PanelRuns {
    fn new(product: &Product, tile: &OutputTile, height: usize) -> Self {
        let panels = tile.rows.clone().step_by(height);
        let (mut runs, mut starts) =
            (Vec::with_capacity(panels.len()), Vec::with_capacity(panels.len() + 1));
        starts.push(0);
        for first in panels {
            runs.extend(product.c.lines.runs(first..tile.rows.end.min(first + height)));
            starts.push(runs.len());
        }
        Self { runs, starts }
    }

    fn of(&self, panel: usize) -> &[Run] {
        &self.runs[self.starts[panel]..self.starts[panel + 1]]
    }
}
