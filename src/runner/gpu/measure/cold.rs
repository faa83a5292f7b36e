//! Keeps a candidate's code and data out of the caches, as the rest of a model does.

use std::cell::Cell;
use std::ffi::c_void;

use super::Scope;
use super::checker::{Checker, Span};
use super::region::Region;
use super::timer::{Timer, Work, runs_for};
use crate::gemm::Operand;
use crate::runner::gpu::GpuError;
use crate::runner::gpu::driver::{Memory, status};
use crate::runner::gpu::program::{Bound, Launchable, Part};
use crate::{Buffer, DataType, Device, Gemm, GpuProgram, Kernel, Launch, Problem, Role};

/// Each copy is aligned as the drivers align allocations.
const ALIGNMENT: u64 = 256;
/// A kernel that passed its check may still read a little beyond its buffers.
const MARGIN: u64 = 64 << 10;
/// A cache does not evict strictly by age, so copies of weights span several times its size.
const CACHES_SPANNED: u64 = 4;

/// Empties the instruction cache of every compute unit.
pub(crate) fn flush_program(device: &Device) -> GpuProgram {
    let kernel = Kernel::new(include_str!("flush.hip"), "finddb_flush");
    let grid = [device.target.units.max(1) * 8, 1, 1];
    GpuProgram::new([Launch::new(kernel, grid, [64, 1, 1], vec![1.0_f32.into()])])
}

/// The buffers that timed runs get copies of, and how many bytes the copies span.
#[derive(Debug, Clone, Default, bincode::Encode, bincode::Decode)]
pub(crate) struct Rotating {
    pub buffers: Vec<usize>,
    pub bytes: u64,
}

impl Rotating {
    /// Keeps a problem's weights out of a cache of this size. A GEMM's are A, and B too if that is
    /// larger. A convolution's are its filter. Of other operations, any input may be weights.
    pub fn weights(problem: &Problem, buffers: &[Buffer], cache_bytes: u64) -> Self {
        let of_gemm = |gemm: &Gemm| {
            let is_weights = |it| it == Operand::A || (it == Operand::B && gemm.n > gemm.m);
            Vec::from_iter(gemm.operands().map(|(operand, _)| is_weights(operand)))
        };
        let known = match problem.as_conv() {
            Some(_) => vec![false, true, false],
            None => problem.gemms().iter().flat_map(of_gemm).collect(),
        };
        let is_weights =
            |at: &usize| buffers[*at].role == Role::Input && known.get(*at) != Some(&false);
        let buffers = (0..buffers.len()).filter(is_weights).collect();
        Self { buffers, bytes: CACHES_SPANNED * cache_bytes }
    }
}

/// Copies of some of a problem's buffers, which runs take in turn.
pub(super) struct Rotation {
    memory: Memory,
    /// The number of each buffer that is copied, and where it starts in a set.
    offsets: Vec<(usize, u64)>,
    set_bytes: u64,
    sets: u64,
    runs: Cell<u64>,
}

impl Rotation {
    /// Makes the copies, or returns `None` if one set spans the bytes. `buffers` must be filled.
    pub fn new(
        cx: &Scope<'_>,
        buffers: &[Region],
        rotating: &Rotating,
    ) -> Result<Option<Self>, GpuError> {
        let (mut offsets, mut set_bytes) = (Vec::new(), 0);
        for &number in &rotating.buffers {
            offsets.push((number, set_bytes));
            set_bytes += buffers[number].buffer.bytes().next_multiple_of(ALIGNMENT);
        }
        if set_bytes == 0 || set_bytes >= rotating.bytes {
            return Ok(None);
        }
        let sets = rotating.bytes.div_ceil(set_bytes);
        let needed = sets.saturating_mul(set_bytes).saturating_add(2 * MARGIN);
        let memory = match Memory::new(cx.entered, needed) {
            Err(error) if error.status == status::OUT_OF_MEMORY => {
                return Err(GpuError::TooBig { needed, available: cx.entered.free_memory()? });
            }
            memory => memory?,
        };
        let rotation = Self { memory, offsets, set_bytes, sets, runs: Cell::new(0) };
        rotation.fill(cx, buffers)?;
        Ok(Some(rotation))
    }

    /// Copies the `buffers` into every set.
    pub fn fill(&self, cx: &Scope<'_>, buffers: &[Region]) -> Result<(), GpuError> {
        self.rewind();
        self.copy_in(cx, buffers, |_| true)?;
        let mut filled = 1;
        while filled < self.sets {
            let count = filled.min(self.sets - filled);
            let [to, from] = [filled, 0].map(|set| self.memory.at(MARGIN + set * self.set_bytes));
            // SAFETY: both ranges lie in our allocation, and do not overlap.
            unsafe { cx.stream.copy(to, from, count * self.set_bytes) }?;
            filled += count;
        }
        Ok(())
    }

    /// The copies of the next run, each with the number of its buffer.
    fn upcoming(&self) -> impl Iterator<Item = (usize, *mut c_void)> {
        let start = MARGIN + self.runs.get() % self.sets * self.set_bytes;
        self.offsets.iter().map(move |&(number, offset)| (number, self.memory.at(start + offset)))
    }

    /// Copies the `buffers` whose role is `chosen` into the set that the next run uses.
    pub fn copy_in(
        &self,
        cx: &Scope<'_>,
        buffers: &[Region],
        chosen: impl Fn(Role) -> bool,
    ) -> Result<(), GpuError> {
        for (number, to) in self.upcoming().filter(|it| chosen(buffers[it.0].buffer.role)) {
            let data = buffers[number].data();
            // SAFETY: the copy of a buffer has its size.
            unsafe { cx.stream.copy(to, data.start, data.bytes()) }?;
        }
        Ok(())
    }

    /// Puts the next run's copies in the place of their buffers.
    pub fn take(&self, buffers: &mut [*mut c_void]) {
        self.upcoming().for_each(|(number, copy)| buffers[number] = copy);
        self.runs.set(self.runs.get() + 1);
    }

    /// Makes the next run take the first set.
    pub fn rewind(&self) {
        self.runs.set(0);
    }

    /// Rounds down a count of runs that goes through all the sets, so that it ends with the last.
    /// The same runs can then follow again, and still find nothing in the cache.
    pub fn whole_rounds(&self, runs: usize) -> usize {
        let sets = self.sets as usize;
        if runs < sets { runs } else { runs - runs % sets }
    }

    /// Reads the sets that the first `runs` runs do not get to, which pushes theirs out of the cache.
    pub fn evict(&self, cx: &Scope<'_>, checker: &Checker, runs: usize) -> Result<(), GpuError> {
        let used = self.sets.min(runs as u64);
        let (start, data_type) = (self.memory.at(MARGIN + used * self.set_bytes), DataType::I64);
        let elements = (self.sets - used) * self.set_bytes / data_type.size();
        checker.read_through(cx, Span { start, data_type, elements })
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
