//! Launches the kernel that fills and checks buffers.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use fastrand::Rng;

use super::Scope;
use crate::runner::gpu::GpuError;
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
const THREADS: u32 = 256;
const BLOCKS_PER_UNIT: u32 = 8;
const RESHUFFLE_CYCLES: u64 = 2000;
/// The initial value of a result, which a passing check leaves unchanged.
const PASSED: u64 = u64::MAX;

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

#[derive(Debug, Clone, Copy)]
pub(super) enum Operation {
    FillRandom {
        seed: u64,
    },
    FillPattern {
        bits: u64,
    },
    CheckRandom {
        seed: u64,
    },
    CheckPattern {
        bits: u64,
    },
    Compare {
        wanted: *mut c_void,
        tolerance: Tolerance,
    },
    Checksum,
    /// Returns the span's only element, as the bits of an `f64`.
    Read,
    Stall {
        cycles: u64,
    },
}

impl Operation {
    /// Returns the operation's number in `checker.hip`, and its seed, pattern or cycles.
    fn encode(self) -> (u32, u64) {
        match self {
            Self::FillRandom { seed } => (0, seed),
            Self::FillPattern { bits } => (1, bits),
            Self::CheckRandom { seed } => (2, seed),
            Self::CheckPattern { bits } => (3, bits),
            Self::Compare { .. } => (4, 0),
            Self::Checksum => (5, 0),
            Self::Read => (6, 0),
            Self::Stall { cycles } => (7, cycles),
        }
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
    pub fn new(cx: &Scope<'_>, code: &Arc<Code>, capacity: usize) -> Result<Self, GpuError> {
        let module = cx.loader.module(cx.entered, code)?;
        Ok(Self { module, results: Memory::new(cx.entered, 8 * capacity as u64)?, capacity })
    }

    /// Starts to fill a span.
    pub fn fill(&self, cx: &Scope<'_>, span: Span, operation: Operation) -> Result<(), GpuError> {
        self.launch(cx, span, operation, 0)
    }

    /// Keeps the stream busy for this many of the device's cycles.
    pub fn stall(&self, cx: &Scope<'_>, cycles: u64) -> Result<(), GpuError> {
        self.idle(cx, cycles, [1, 1])
    }

    /// Launches an idle grid of random size, which changes the compute units that the next
    /// launches' blocks are assigned to. It touches no memory.
    pub fn reshuffle(&self, cx: &Scope<'_>, random: &mut Rng) -> Result<(), GpuError> {
        // The assignment changes only if there can be more blocks than fit at once.
        let blocks = random.u32(1..=most_blocks(cx));
        self.idle(cx, RESHUFFLE_CYCLES, [blocks, self.module.function.max_block_threads])
    }

    fn idle(&self, cx: &Scope<'_>, cycles: u64, threads: [u32; 2]) -> Result<(), GpuError> {
        let unused = Span { start: self.results.at(0), data_type: DataType::F64, elements: 1 };
        self.launch_as(cx, unused, Operation::Stall { cycles }, 0, threads)
    }

    /// Runs the operations and returns each result. A check's result is the first element that
    /// fails.
    pub fn evaluate(
        &self,
        cx: &Scope<'_>,
        operations: &[(Span, Operation)],
    ) -> Result<Vec<u64>, GpuError> {
        assert!(operations.len() <= self.capacity);
        // SAFETY: the range is that of the allocation.
        unsafe { cx.stream.fill(self.results.at(0), PASSED as u8, 8 * self.capacity as u64) }?;
        for (slot, &(span, operation)) in operations.iter().enumerate() {
            self.launch(cx, span, operation, slot)?;
        }
        cx.finish()?;
        let mut results = cx.stream.download(&self.results, self.capacity)?;
        results.truncate(operations.len());
        Ok(results)
    }

    /// Returns the index of the first check that fails, and of its first failing element.
    pub fn first_failure(
        &self,
        cx: &Scope<'_>,
        checks: &[(Span, Operation)],
    ) -> Result<Option<(usize, u64)>, GpuError> {
        Ok(self.evaluate(cx, checks)?.into_iter().enumerate().find(|&(_, at)| at != PASSED))
    }

    fn launch(
        &self,
        cx: &Scope<'_>,
        span: Span,
        operation: Operation,
        slot: usize,
    ) -> Result<(), GpuError> {
        if span.elements == 0 {
            return Ok(());
        }
        let threads = THREADS.min(self.module.function.max_block_threads);
        let blocks = span.elements.div_ceil(threads.into()).min(most_blocks(cx).into()) as u32;
        self.launch_as(cx, span, operation, slot, [blocks, threads])
    }

    fn launch_as(
        &self,
        cx: &Scope<'_>,
        span: Span,
        operation: Operation,
        slot: usize,
        [blocks, threads]: [u32; 2],
    ) -> Result<(), GpuError> {
        let (number, word) = operation.encode();
        let (wanted, tolerance) = match operation {
            Operation::Compare { wanted, tolerance } => (wanted, tolerance),
            _ => (ptr::null_mut(), Tolerance::new(0.0, 0.0)),
        };
        let (kind, size) = (type_number(span.data_type), span.data_type.size() as u32);
        let result = self.results.at(8 * slot as u64);
        let arguments = [
            address(&number),
            address(&kind),
            address(&size),
            address(&span.start),
            address(&span.elements),
            address(&word),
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
