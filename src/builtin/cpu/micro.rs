//! The micro-kernels, which multiply two panels with all their sums in registers.

use super::output::SumSink;
use super::pack::Panel;
use super::simd::{Isa, SimdKernel, Vector, add_scaled};
use super::text;
use super::view::Run;
use crate::{Config, Error, Result};

/// A micro-kernel, which keeps `vectors` by `columns` registers of sums.
pub(super) struct MicroShape {
    pub name: &'static str,
    pub vectors: usize,
    pub columns: usize,
    pub run: fn(Isa, &mut MicroArgs<'_>),
}

/// The arguments of a micro-kernel. The lines of `a` must be adjacent in memory.
pub(super) struct MicroArgs<'a> {
    pub a: Panel<'a>,
    pub b: Panel<'a>,
    pub depth: usize,
    pub sums: &'a mut [f32],
    /// The micro-kernel adds to `sums` instead of starting from zero.
    pub resume: bool,
    /// If this is set, the results go here instead of to `sums`.
    pub target: Option<DirectOutput>,
}

/// A part of the output that a micro-kernel writes straight from its registers.
#[derive(Clone, Copy)]
pub(super) struct DirectOutput {
    start: *mut f32,
    column_step: usize,
    factor: f32,
}

impl DirectOutput {
    /// Returns `None` unless the sink takes plain fp32 values and the rows are contiguous.
    ///
    /// # Safety
    ///
    /// The rows and columns must be those of the calling task's tile, the size must be the
    /// micro-kernel's, and the sink must outlive the result.
    #[inline(always)]
    pub unsafe fn new(
        sink: &impl SumSink,
        rows: &[Run],
        (first_column, column_step): (isize, usize),
        [height, width]: [usize; 2],
    ) -> Option<Self> {
        let rows = rows.first().filter(|run| run.len == height && run.step.offset == 1)?;
        let first = usize::try_from(first_column + rows.start.offset).ok()?;
        let (start, factor) = sink.floats(first..first + (width - 1) * column_step + height)?;
        Some(Self { start, column_step, factor })
    }
}

/// Returns the first offset and the step, if there are `width` evenly spaced offsets.
pub(super) fn evenly_spaced(offsets: &[isize], width: usize) -> Option<(isize, usize)> {
    let step = offsets.get(1)? - offsets[0];
    let is_even = offsets.len() == width && offsets.windows(2).all(|it| it[1] - it[0] == step);
    is_even.then_some((offsets[0], usize::try_from(step).ok()?))
}

const fn shape<const VECTORS: usize, const COLUMNS: usize>(name: &'static str) -> MicroShape {
    let run = |isa: Isa, work: &mut MicroArgs<'_>| match work.b.line_step {
        1 => isa.run(MicroKernel::<VECTORS, COLUMNS, true>(work)),
        _ => isa.run(MicroKernel::<VECTORS, COLUMNS, false>(work)),
    };
    MicroShape { name, vectors: VECTORS, columns: COLUMNS, run }
}

pub(super) const SHAPES: [MicroShape; 7] = [
    shape::<2, 12>("2x12"),
    shape::<3, 8>("3x8"),
    shape::<4, 6>("4x6"),
    shape::<2, 6>("2x6"),
    shape::<3, 4>("3x4"),
    shape::<2, 4>("2x4"),
    shape::<1, 8>("1x8"),
];

impl MicroShape {
    pub fn of(config: &Config) -> Result<&'static Self> {
        let name = text(config, "MICRO")?;
        let shape = SHAPES.iter().find(|shape| shape.name == name);
        shape.ok_or_else(|| Error::Invalid(format!("there is no micro-kernel `{name}`")))
    }

    pub fn fits(&self, isa: &str) -> bool {
        let registers = if isa == "avx512" { 32 } else { 16 };
        self.vectors * (self.columns + 1) < registers
    }

    /// Counts the loads and multiply-adds for one step along K of a whole product, padding
    /// included.
    pub fn cost(&self, [rows, columns]: [usize; 2], lanes: usize) -> usize {
        let tiles =
            rows.div_ceil(self.vectors * lanes).saturating_mul(columns.div_ceil(self.columns));
        tiles.saturating_mul(self.vectors * self.columns + self.vectors + self.columns)
    }
}

/// With `ADJACENT`, the lines of `b` are contiguous too, so their offsets need no registers.
struct MicroKernel<'w, 'a, const VECTORS: usize, const COLUMNS: usize, const ADJACENT: bool>(
    &'w mut MicroArgs<'a>,
);

impl<const VECTORS: usize, const COLUMNS: usize, const ADJACENT: bool> SimdKernel
    for MicroKernel<'_, '_, VECTORS, COLUMNS, ADJACENT>
{
    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        let MicroArgs { a, b, depth, resume, target, .. } = *self.0;
        let height = VECTORS * V::LANES;
        let line_step = if ADJACENT { 1 } else { b.line_step };
        if let Some(last) = depth.checked_sub(1) {
            assert!(last * a.depth_step + height <= a.values.len());
            assert!(last * b.depth_step + (COLUMNS - 1) * line_step < b.values.len());
        }
        let stored = self.0.sums[..COLUMNS * height].as_mut_ptr();
        let DirectOutput { start, column_step, factor } =
            target.unwrap_or(DirectOutput { start: stored, column_step: height, factor: 1.0 });
        let (mut from_a, mut from_b) = (a.values.as_ptr(), b.values.as_ptr());
        // SAFETY: the caller guarantees the instruction set. The checks above bound the accesses to
        // `a`, `b` and `sums`, and the contract of `DirectOutput::new` bounds those to the target.
        unsafe {
            let mut sums = [[V::splat(0.0); VECTORS]; COLUMNS];
            if resume {
                for at in 0..COLUMNS * VECTORS {
                    sums[at / VECTORS][at % VECTORS] = V::load(stored.add(at * V::LANES));
                }
            }
            for _ in 0..depth {
                for (column, sums) in sums.iter_mut().enumerate() {
                    add_scaled(sums, from_a, *from_b.add(column * line_step));
                }
                from_a = from_a.wrapping_add(a.depth_step);
                from_b = from_b.wrapping_add(b.depth_step);
            }
            // A longer body would not be unrolled, and that would keep the sums out of registers.
            for at in 0..COLUMNS * VECTORS {
                let (column, vector) = (at / VECTORS, at % VECTORS);
                let value = V::splat(-0.0).add_product(sums[column][vector], V::splat(factor));
                value.store(start.add(column * column_step + vector * V::LANES));
            }
        }
    }
}
