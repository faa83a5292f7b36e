//! Cuts a product's output into tiles, each of which one task owns.

use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::output::SumSink;
use super::product::Product;
use super::simd::Isa;
use super::view::{Blocks, Run};
use crate::{Config, Device, Error, Result, Space, Value};

/// Below this many multiplications, waking other threads costs more than it saves.
const MIN_PARALLEL_WORK: f64 = 1e6;
/// The largest tile side, which bounds a thread's scratch memory whatever a config says.
const MAX_TILE: usize = 2048;

/// The parameters that every solver has.
#[derive(Debug, Clone, Copy)]
pub(super) struct TaskTiling {
    pub isa: Isa,
    pub rows: usize,
    pub columns: usize,
    pub parallel: bool,
}

/// Reads a parameter that sizes a tile.
pub(super) fn tile_size(config: &Config, name: &str) -> Result<usize> {
    let size = Some(config.int(name)?).filter(|size| (1..=MAX_TILE).contains(size));
    size.ok_or_else(|| Error::Invalid(format!("`{name}` must be from 1 to {MAX_TILE}")))
}

impl TaskTiling {
    pub fn new(config: &Config) -> Result<Self> {
        Ok(Self {
            isa: Isa::of(config)?,
            rows: tile_size(config, "MC")?,
            columns: tile_size(config, "NC")?,
            parallel: config.int::<u8>("PARALLEL")? != 0,
        })
    }

    /// Adds these parameters to a solver's `own` space, whose first values are its defaults.
    /// `sizes` lists the tile heights and widths in ascending order. The default tile starts at
    /// `largest`, and shrinks until the tasks balance across the threads.
    pub fn space(
        own: Space,
        product: &Product,
        device: &Device,
        sizes: [&[usize]; 2],
        largest: [usize; 2],
    ) -> Space {
        let extents = [product.a.lines.len, product.b.lines.len];
        let work =
            [extents[0], extents[1], product.a.depth.len, product.batch].map(|size| size as f64);
        let threads = if work.iter().product::<f64>() < MIN_PARALLEL_WORK {
            1
        } else {
            device.target.units.max(1)
        };
        let tasks = |tile: [usize; 2]| {
            let [down, across] = [0, 1].map(|side| extents[side].div_ceil(tile[side]));
            down.saturating_mul(across).saturating_mul(product.batch)
        };
        // A few tasks that do not divide among the threads leave some idle.
        let is_even =
            |tasks: usize| tasks.is_multiple_of(threads as usize) || tasks >= 4 * threads as usize;
        let mut tile = largest;
        while !is_even(tasks(tile)) {
            let smaller =
                |side: usize| Some((side, *sizes[side].iter().rfind(|&&size| size < tile[side])?));
            let longest =
                (0..2).filter_map(smaller).max_by_key(|&(side, _)| tile[side].min(extents[side]));
            let Some((side, size)) = longest else { break };
            tile[side] = size;
        }
        let parallel = Value::from(i32::from(threads > 1));
        own.param("ISA", Isa::names(device).iter().copied())
            .param("MC", sizes[0].iter().copied())
            .param("NC", sizes[1].iter().copied())
            .param("PARALLEL", 0..=i32::from(device.target.units != 1))
            .with_default(Config::new([
                ("MC", tile[0].into()),
                ("NC", tile[1].into()),
                ("PARALLEL", parallel),
            ]))
    }

    /// Calls `work` with each number below `count`.
    pub fn for_each(&self, count: usize, work: impl Fn(usize) + Sync) {
        if !self.parallel || count < 2 {
            return (0..count).for_each(work);
        }
        // The calling thread takes tasks too. A parallel iterator would put it to sleep, and waking
        // it adds latency.
        let next = AtomicUsize::new(0);
        let take_tasks = || {
            let numbers = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
            numbers.take_while(|&number| number < count).for_each(&work);
        };
        rayon::in_place_scope(|scope| {
            for _ in 1..rayon::current_num_threads().min(count) {
                scope.spawn(|_| take_tasks());
            }
            take_tasks();
        });
    }

    /// Calls `work` for each tile. Except at the edges, a tile's sides are multiples of `units`.
    pub fn for_each_tile(
        &self,
        [rows, columns, batch]: [usize; 3],
        units: [usize; 2],
        work: impl Fn(OutputTile) + Sync,
    ) {
        let rows = Blocks::new(rows, self.rows, units[0]);
        let columns = Blocks::new(columns, self.columns, units[1]);
        let (down, across) = (rows.count(), columns.count());
        self.for_each(batch * down * across, |task| {
            let (rows, columns) = (rows.get(task / across % down), columns.get(task % across));
            work(OutputTile { batch: task / (down * across), rows, columns });
        });
    }
}

/// A part of the output that one task owns exclusively.
pub(super) struct OutputTile {
    pub batch: usize,
    pub rows: Range<usize>,
    pub columns: Range<usize>,
}

impl OutputTile {
    /// Where each of the tile's columns starts in `product`'s output.
    pub fn column_offsets(&self, product: &Product) -> Vec<isize> {
        let origin = product.c.origin(self.batch).offset;
        let mut offsets = Vec::with_capacity(self.columns.len());
        product
            .c
            .depth
            .places(self.columns.clone())
            .for_each(|column| offsets.push(origin + column.offset));
        offsets
    }
}

/// Stores columns of `sums` that lie `pitch` apart.
///
/// # Safety
///
/// The rows and columns must be those of the calling task's tile.
#[inline(always)]
pub(super) unsafe fn store(
    sink: &impl SumSink,
    rows: &[Run],
    columns: &[isize],
    sums: &[f32],
    pitch: usize,
) {
    let mut row = 0;
    for run in rows {
        for (number, column) in columns.iter().enumerate() {
            let (first, sums) =
                (column + run.start.offset, &sums[number * pitch + row..][..run.len]);
            // SAFETY: tiles do not overlap, and the caller stays within its own.
            unsafe { sink.store(first as usize, run.step.offset as usize, sums) };
        }
        row += run.len;
    }
}

/// Lends this thread's scratch memory as slices that start on cache lines. They are not zeroed.
pub(super) fn with_scratch<const N: usize>(
    lengths: [usize; N],
    work: impl FnOnce([&mut [f32]; N]),
) {
    const LINE: usize = 16;
    thread_local!(static SCRATCH: Cell<Vec<f32>> = const { Cell::new(Vec::new()) });
    let lengths = lengths.map(|length| length.next_multiple_of(LINE));
    let mut scratch = SCRATCH.take();
    scratch.resize(scratch.len().max(lengths.iter().sum::<usize>() + LINE), 0.0);
    let skipped = scratch.as_ptr().align_offset(LINE * size_of::<f32>());
    let mut rest = &mut scratch[skipped..];
    work(lengths.map(|length| rest.split_off_mut(..length).unwrap_or_default()));
    SCRATCH.set(scratch);
}
