//! Launches the kernel that fills and checks buffers.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use fastrand::Rng;

use super::Scope;
use crate::check::{Difference, Summary};
use crate::runner::gpu::GpuResult;
use crate::runner::gpu::compile::Code;
use crate::runner::gpu::driver::{LaunchShape, Memory};
use crate::runner::gpu::program::Module;
use crate::solver::Schedule;
use crate::{DataType, Kernel, Tolerance};

const SOURCE: &str = concat!(
    include_str!("../portable.hip"),
    include_str!("../element.hip"),
    include_str!("checker.hip")
);
/// A reduction in `checker.hip` has shared memory for this many threads.
const THREADS: u32 = 256;
const BLOCKS_PER_UNIT: u32 = 8;
const RESHUFFLE_CYCLES: u64 = 2000;
/// Each operation has this many words for its results, which start as zero.
const RESULT_WORDS: usize = 17;
const RESULT_BYTES: u64 = 8 * RESULT_WORDS as u64;

pub(crate) fn kernel() -> Kernel {
    Kernel::new(SOURCE, "finddb_checker")
}

/// Elements on the device.
#[derive(Debug, Clone, Copy)]
pub(super) struct Span {
    pub start: *mut c_void,
    pub data_type: DataType,
    pub elements: u64,
}

impl Span {
    pub fn bytes(self) -> u64 {
        self.elements * self.data_type.size()
    }

    pub fn element(self, at: u64) -> Self {
        let offset = (at * self.data_type.size()) as usize;
        Self { start: self.start.wrapping_byte_add(offset), elements: 1, ..self }
    }
}

/// What a span holds before a run.
#[derive(Debug, Clone, Copy)]
pub(super) enum Initial {
    Random { seed: u64 },
    Pattern { bits: u64 },
    Copy { of: *mut c_void },
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Operation {
    FillRandom {
        seed: u64,
    },
    FillPattern {
        bits: u64,
    },
    /// Finds the first element that has changed.
    Check(Initial),
    /// Computes [`Reduced`]. With a null `wanted`, its difference is empty.
    Reduce {
        initial: Initial,
        wanted: *mut c_void,
        tolerance: Tolerance,
    },
    /// Returns the span's only element, as the bits of an `f64`.
    Read,
    Stall {
        cycles: u64,
    },
}

impl Operation {
    /// Returns the operation's number in `checker.hip`, its seed, pattern or cycles, and its copy.
    fn encode(self) -> (u32, u64, *mut c_void) {
        let of = |initial, [random, pattern, copy]: [u32; 3]| match initial {
            Initial::Random { seed } => (random, seed, ptr::null_mut()),
            Initial::Pattern { bits } => (pattern, bits, ptr::null_mut()),
            Initial::Copy { of } => (copy, 0, of),
        };
        match self {
            Self::FillRandom { seed } => (0, seed, ptr::null_mut()),
            Self::FillPattern { bits } => (1, bits, ptr::null_mut()),
            Self::Check(initial) => of(initial, [2, 3, 4]),
            Self::Reduce { initial, .. } => of(initial, [8, 5, 5]),
            Self::Read => (6, 0, ptr::null_mut()),
            Self::Stall { cycles } => (7, cycles, ptr::null_mut()),
        }
    }
}

/// The words that one operation has written. Most write only the first.
#[derive(Debug, Clone, Copy)]
pub(super) struct Reduced([u64; RESULT_WORDS]);

impl Reduced {
    fn number(&self, field: usize) -> f64 {
        f64::from_bits(self.0[field])
    }

    /// The element that a [`Operation::Read`] found.
    pub fn value(&self) -> f64 {
        self.number(0)
    }

    /// The first element that fails an [`Operation::Check`].
    pub fn first_changed(&self) -> Option<u64> {
        (self.0[0] != 0).then_some(!self.0[0])
    }

    pub fn summary(&self) -> Summary {
        let [written, finite, sum, squares, magnitude, change] =
            [0, 1, 2, 3, 4, 11].map(|at| self.number(at));
        Summary { written: written as u64, finite: finite as u64, sum, squares, magnitude, change }
    }

    pub fn difference(&self) -> Difference {
        Difference {
            unlike: self.number(5) as u64,
            count: self.number(6) as u64,
            error_sum: self.number(7),
            error_dot: self.number(8),
            error_squares: self.number(9),
            squares: self.number(10),
            absolute: self.number(12),
            relative: self.number(13),
            share: self.number(14),
        }
    }

    pub fn checksum(&self) -> u64 {
        self.0[15]
    }

    /// The first element that is outside the tolerance.
    pub fn first_off(&self) -> Option<u64> {
        (self.0[16] != 0).then_some(!self.0[16])
    }
}

pub(crate) fn type_number(data_type: DataType) -> u32 {
    match data_type {
        DataType::F32 => 0,
        DataType::F16 => 1,
        DataType::Bf16 => 2,
        DataType::F64 => 3,
        DataType::F8 => 5,
        DataType::Bf8 => 6,
        _ => 4,
    }
}

pub(super) struct Checker {
    module: Arc<Module>,
    results: Memory,
    capacity: usize,
}

impl Checker {
    /// Creates a checker that runs up to `capacity` operations at once.
    pub fn new(cx: &Scope<'_>, code: &Arc<Code>, capacity: usize) -> GpuResult<Self> {
        let module = cx.loader.module(cx.entered, code)?;
        let results = Memory::new(cx.entered, RESULT_BYTES * capacity as u64)?;
        Ok(Self { module, results, capacity })
    }

    /// Starts to fill a span.
    pub fn fill(&self, cx: &Scope<'_>, span: Span, operation: Operation) -> GpuResult {
        self.launch(cx, span, operation, 0)
    }

    /// Keeps the stream busy for this many of the device's cycles.
    pub fn stall(&self, cx: &Scope<'_>, cycles: u64) -> GpuResult {
        self.idle(cx, cycles, [1, 1])
    }

    /// Launches a kernel that does nothing. It stands for the one that a model runs between two
    /// GEMMs, and like most such kernels it does not let the next launch start early.
    pub fn spacer(&self, cx: &Scope<'_>) -> GpuResult {
        self.idle(cx, 0, [most_blocks(cx) / BLOCKS_PER_UNIT, self.threads()])
    }

    /// Reads all of a span, which pushes other data out of the caches.
    pub fn read_through(&self, cx: &Scope<'_>, span: Span) -> GpuResult {
        self.launch(cx, span, Operation::Check(Initial::Copy { of: span.start }), 0)
    }

    /// Launches an idle grid of random size, which changes the compute units that the next
    /// launches' blocks are assigned to. It touches no memory.
    pub fn reshuffle(&self, cx: &Scope<'_>, random: &mut Rng) -> GpuResult {
        // The assignment changes only if there can be more blocks than fit at once.
        let blocks = random.u32(1..=most_blocks(cx));
        self.idle(cx, RESHUFFLE_CYCLES, [blocks, self.module.function.max_block_threads])
    }

    fn idle(&self, cx: &Scope<'_>, cycles: u64, threads: [u32; 2]) -> GpuResult {
        let unused = Span { start: self.results.at(0), data_type: DataType::F64, elements: 1 };
        self.launch_as(cx, unused, Operation::Stall { cycles }, 0, threads)
    }

    /// Runs the operations and returns each result, after one wait for the device.
    pub fn evaluate(
        &self,
        cx: &Scope<'_>,
        operations: &[(Span, Operation)],
    ) -> GpuResult<Vec<Reduced>> {
        assert!(operations.len() <= self.capacity);
        // SAFETY: the range is that of the allocation.
        unsafe { cx.stream.fill(self.results.at(0), 0, RESULT_BYTES * self.capacity as u64) }?;
        for (slot, &(span, operation)) in operations.iter().enumerate() {
            self.launch(cx, span, operation, slot)?;
        }
        cx.finish()?;
        let words = cx.stream.download(&self.results, RESULT_WORDS * self.capacity)?;
        Ok(words.as_chunks().0.iter().take(operations.len()).copied().map(Reduced).collect())
    }

    fn launch(&self, cx: &Scope<'_>, span: Span, operation: Operation, slot: usize) -> GpuResult {
        if span.elements == 0 {
            return Ok(());
        }
        let threads = self.threads();
        let blocks = span.elements.div_ceil(threads.into()).min(most_blocks(cx).into()) as u32;
        self.launch_as(cx, span, operation, slot, [blocks, threads])
    }

    fn threads(&self) -> u32 {
        THREADS.min(self.module.function.max_block_threads)
    }

    fn launch_as(
        &self,
        cx: &Scope<'_>,
        span: Span,
        operation: Operation,
        slot: usize,
        [blocks, threads]: [u32; 2],
    ) -> GpuResult {
        let (number, word, copy) = operation.encode();
        let (wanted, tolerance) = match operation {
            Operation::Reduce { wanted, tolerance, .. } => (wanted, tolerance),
            _ => (ptr::null_mut(), Tolerance::new(0.0, 0.0)),
        };
        let (kind, size) = (type_number(span.data_type), span.data_type.size() as u32);
        let result = self.results.at(RESULT_BYTES * slot as u64);
        let arguments = [
            address(&number),
            address(&kind),
            address(&size),
            address(&span.start),
            address(&span.elements),
            address(&word),
            address(&copy),
            address(&wanted),
            address(&tolerance.absolute),
            address(&tolerance.relative),
            address(&result),
        ];
        let (grid, block) = ([blocks, 1, 1], [threads, 1, 1]);
        let shape = LaunchShape { grid, block, shared_memory: 0, schedule: Schedule::PLAIN };
        // SAFETY: the arguments are the kernel's, and spans refer only to the fixture's memory.
        Ok(unsafe { self.module.function.launch(shape, &arguments, cx.stream.handle()) }?)
    }
}

fn most_blocks(cx: &Scope<'_>) -> u32 {
    cx.loader.context.gpu.info.device.target.units.max(1) * BLOCKS_PER_UNIT
}

fn address<T>(value: &T) -> *const c_void {
    ptr::from_ref(value).cast()
}
