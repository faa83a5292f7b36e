//! The blocked and packed product, under every GEMM solver but the direct one.

use super::input::Input;
use super::output::Sink;
use super::pack::{Block, panel_pitch};
use super::product::Product;
use super::simd::{Isa, Kernel, Vector, add_scaled};
use super::text;
use super::tile::{self, Tile, Tiling, tile_size, with_scratch};
use super::view::{Blocks, Run};
use crate::{Config, Device, Error, Result, Space};

/// A micro-kernel, which keeps `vectors` by `columns` registers of sums.
struct Shape {
    name: &'static str,
    vectors: usize,
    columns: usize,
    run: fn(Isa, &[f32], &[f32], &mut [f32], bool),
}

const fn shape<const VECTORS: usize, const COLUMNS: usize>(name: &'static str) -> Shape {
    let run = |isa: Isa, a: &[f32], b: &[f32], sums: &mut [f32], resume| {
        isa.run(MicroKernel::<VECTORS, COLUMNS> { a, b, sums, resume });
    };
    Shape { name, vectors: VECTORS, columns: COLUMNS, run }
}

/// The first that fits a processor's registers is its default.
const SHAPES: [Shape; 7] = [
    shape::<2, 12>("2x12"),
    shape::<3, 8>("3x8"),
    shape::<4, 6>("4x6"),
    shape::<2, 6>("2x6"),
    shape::<3, 4>("3x4"),
    shape::<2, 4>("2x4"),
    shape::<1, 8>("1x8"),
];

#[cfg(test)]
pub(super) fn shape_names() -> [&'static str; SHAPES.len()] {
    SHAPES.map(|shape| shape.name)
}

impl Shape {
    fn of(config: &Config) -> Result<&'static Self> {
        let name = text(config, "MICRO")?;
        let shape = SHAPES.iter().find(|shape| shape.name == name);
        shape.ok_or_else(|| Error::Invalid(format!("there is no micro-kernel `{name}`")))
    }

    fn fits(&self, isa: &str) -> bool {
        let registers = if isa == "avx512" { 32 } else { 16 };
        self.vectors * (self.columns + 1) < registers
    }
}

#[derive(Clone, Copy)]
pub(super) struct Packed {
    pub tiling: Tiling,
    depth: usize,
    shape: &'static Shape,
}

/// Vectors run along the lines of `a`, which should be the way that the output lies in memory.
fn oriented(product: Product) -> Product {
    product.swapped_if(product.c.depth.cost() < product.c.lines.cost())
}

impl Packed {
    pub fn new(config: &Config) -> Result<Self> {
        Ok(Self {
            tiling: Tiling::new(config)?,
            depth: tile_size(config, "KC")?,
            shape: Shape::of(config)?,
        })
    }

    /// Adds the parameters to a solver's `own`.
    pub fn space(own: Space, product: Product, device: &Device) -> Space {
        let shapes = SHAPES.iter().filter(|shape| shape.fits(Isa::names(device)[0]));
        let own = own
            .param("MICRO", shapes.map(|shape| shape.name))
            .param("KC", [256, 64, 128, 384, 512])
            .restrict_with(|config| Ok(Shape::of(config)?.fits(text(config, "ISA")?)));
        let sizes: &[usize] = &[32, 64, 128, 256, 512, 1024];
        Tiling::space(own, &oriented(product), device, [sizes; 2], [256, 512])
    }

    pub fn multiply(&self, product: Product, inputs: [Input<'_>; 2], sink: &impl Sink) {
        let product = oriented(product);
        let extents = [product.a.lines.len, product.b.lines.len, product.batch];
        self.tiling.for_each_tile(extents, self.micro_tile(), |tile| {
            self.tile(&product, inputs, &tile, sink)
        });
    }

    fn micro_tile(&self) -> [usize; 2] {
        [self.shape.vectors * self.tiling.isa.lanes(), self.shape.columns]
    }

    fn tile(&self, product: &Product, inputs: [Input<'_>; 2], tile: &Tile, sink: &impl Sink) {
        let [height, width] = self.micro_tile();
        let (down, across) = (tile.rows.len().div_ceil(height), tile.columns.len().div_ceil(width));
        let steps = Blocks::new(product.a.depth.len, self.depth, 4);
        // Sums wait in fp32 for the next step. With one step they need not wait.
        let sums_pitch = if steps.count() > 1 { height * width } else { 0 };
        let lengths = [
            down * panel_pitch(height, steps.size),
            across * panel_pitch(width, steps.size),
            down * across * sums_pitch + height * width,
            (4 * steps.size).max(tile.rows.len()).max(tile.columns.len()),
        ];
        let (columns, rows) = (tile.column_offsets(product), PanelRuns::new(product, tile, height));
        with_scratch(lengths, |[a, b, sums, spare]| {
            for depth in steps.iter() {
                let block = |input: usize, view, lines| Block {
                    input: inputs[input],
                    view,
                    batch: tile.batch,
                    lines,
                    depth: depth.clone(),
                };
                block(product.a_input, &product.a, tile.rows.clone()).pack(height, a, spare);
                block(1 - product.a_input, &product.b, tile.columns.clone()).pack(width, b, spare);
                let panel = |width, number| number * panel_pitch(width, depth.len())..;
                for (j, columns) in columns.chunks(width).enumerate() {
                    let b = &b[panel(width, j)][..width * depth.len()];
                    for i in 0..down {
                        let sums = &mut sums[(j * down + i) * sums_pitch..];
                        (self.shape.run)(
                            self.tiling.isa,
                            &a[panel(height, i)],
                            b,
                            sums,
                            depth.start > 0,
                        );
                        if depth.end == product.a.depth.len {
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
    fn new(product: &Product, tile: &Tile, height: usize) -> Self {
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

/// Multiplies two panels, to the depth of `b`.
struct MicroKernel<'a, const VECTORS: usize, const COLUMNS: usize> {
    a: &'a [f32],
    b: &'a [f32],
    sums: &'a mut [f32],
    /// Add to what `sums` holds.
    resume: bool,
}

impl<const VECTORS: usize, const COLUMNS: usize> Kernel for MicroKernel<'_, VECTORS, COLUMNS> {
    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        let (height, (b, _)) = (VECTORS * V::LANES, self.b.as_chunks::<COLUMNS>());
        let (mut a, stored) =
            (self.a[..b.len() * height].as_ptr(), self.sums[..COLUMNS * height].as_mut_ptr());
        // SAFETY: the caller vouches for the instructions, and the slices above for the places.
        unsafe {
            let mut sums = [[V::splat(0.0); VECTORS]; COLUMNS];
            if self.resume {
                for at in 0..COLUMNS * VECTORS {
                    sums[at / VECTORS][at % VECTORS] = V::load(stored.add(at * V::LANES));
                }
            }
            for b in b {
                for column in 0..COLUMNS {
                    add_scaled(&mut sums[column], a, b[column]);
                }
                a = a.add(height);
            }
            for at in 0..COLUMNS * VECTORS {
                sums[at / VECTORS][at % VECTORS].store(stored.add(at * V::LANES));
            }
        }
    }
}
