//! Times candidates as they run inside a model: with their code and data out of the caches.

use std::cell::Cell;
use std::ffi::c_void;

use super::Scope;
use super::region::Region;
use super::timer::{Timer, Work, runs_for};
use crate::runner::gpu::GpuError;
use crate::runner::gpu::driver::{Memory, status};
use crate::runner::gpu::program::{Bound, Launchable, Part};
use crate::{Device, GpuProgram, Kernel, Launch, Role};

/// Each copy is aligned as the drivers align allocations.
const ALIGNMENT: u64 = 256;
/// A kernel that passed its check may still read a little beyond its buffers.
const MARGIN: u64 = 64 << 10;

/// Empties the instruction cache of every compute unit.
pub(crate) fn flush_program(device: &Device) -> GpuProgram {
    let kernel = Kernel::new(include_str!("flush.hip"), "finddb_flush");
    let grid = [device.target.units.max(1) * 8, 1, 1];
    GpuProgram::new([Launch::new(kernel, grid, [64, 1, 1], vec![1.0_f32.into()])])
}

/// Copies of a problem's buffers, which runs take in turn.
pub(super) struct Rotation {
    memory: Memory,
    /// Where each buffer starts in a set.
    offsets: Vec<u64>,
    set_bytes: u64,
    sets: u64,
    runs: Cell<u64>,
}

impl Rotation {
    /// Makes enough copies to span `bytes`, or returns `None` if one set does. `buffers` must be
    /// filled.
    pub fn new(cx: &Scope<'_>, buffers: &[Region], bytes: u64) -> Result<Option<Self>, GpuError> {
        let (mut offsets, mut set_bytes) = (Vec::new(), 0);
        for region in buffers {
            offsets.push(set_bytes);
            set_bytes += region.buffer.bytes().next_multiple_of(ALIGNMENT);
        }
        if set_bytes == 0 || set_bytes >= bytes {
            return Ok(None);
        }
        let sets = bytes.div_ceil(set_bytes);
        let needed = sets.saturating_mul(set_bytes).saturating_add(2 * MARGIN);
        let memory = match Memory::new(cx.entered, needed) {
            Err(error) if error.status == status::OUT_OF_MEMORY => {
                return Err(GpuError::TooBig { needed, available: cx.entered.free_memory()? });
            }
            memory => memory?,
        };
        let rotation = Self { memory, offsets, set_bytes, sets, runs: Cell::new(0) };
        rotation.copy_in(cx, buffers, |_| true)?;
        let mut filled = 1;
        while filled < sets {
            let count = filled.min(sets - filled);
            let [to, from] = [filled, 0].map(|set| rotation.memory.at(MARGIN + set * set_bytes));
            // SAFETY: both ranges lie in our allocation, and do not overlap.
            unsafe { cx.stream.copy(to, from, count * set_bytes) }?;
            filled += count;
        }
        Ok(Some(rotation))
    }

    /// The buffers of the next run.
    fn upcoming(&self) -> Vec<*mut c_void> {
        let start = MARGIN + self.runs.get() % self.sets * self.set_bytes;
        self.offsets.iter().map(|offset| self.memory.at(start + offset)).collect()
    }

    /// Copies the `buffers` whose role is `chosen` into the set that the next run uses.
    pub fn copy_in(
        &self,
        cx: &Scope<'_>,
        buffers: &[Region],
        chosen: impl Fn(Role) -> bool,
    ) -> Result<(), GpuError> {
        for (region, to) in buffers.iter().zip(self.upcoming()) {
            if chosen(region.buffer.role) {
                // SAFETY: the copy of a buffer has its size.
                unsafe { cx.stream.copy(to, region.data().start, region.data().bytes()) }?;
            }
        }
        Ok(())
    }

    pub fn take(&self) -> Vec<*mut c_void> {
        let buffers = self.upcoming();
        self.runs.set(self.runs.get() + 1);
        buffers
    }
}

/// Takes `count` samples of runs that each follow `prepare` and a flush. Neither is timed.
pub(super) fn flushed_samples(
    cx: &Scope<'_>,
    timer: &mut Timer,
    flush: &Launchable,
    (count, expected_ms): (usize, f32),
    prepare: Work<'_>,
    run: Work<'_>,
) -> Result<Vec<f32>, GpuError> {
    let (workspace, stream) = (std::ptr::null_mut(), cx.stream.handle());
    let prepare = || {
        prepare()?;
        // SAFETY: the kernel touches no memory, and the scope's stream is alive.
        unsafe { flush.launch(Part::Work, Bound { buffers: &[], workspace, stream }) }
    };
    // Events are too coarse for one short run, so a sample is the mean of several.
    let runs = runs_for(expected_ms);
    let times = timer.singly(cx, count * runs, &prepare, run)?;
    Ok(times.chunks(runs).map(|times| times.iter().sum::<f32>() / runs as f32).collect())
}
