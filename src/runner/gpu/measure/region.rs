//! A buffer or a workspace, between two guard bands.

use super::Scope;
use super::checker::{Checker, Initial, Operation, Span};
use crate::runner::gpu::GpuResult;
use crate::runner::gpu::driver::{Called, Memory};
use crate::{Buffer, DataType, Role};

/// This is a multiple of every alignment that a kernel may rely on.
const GUARD_BYTES: u64 = 64 << 10;
const SEED: u64 = 0x6669_6e64_6462;

pub(super) struct Region {
    memory: Memory,
    /// A copy of content that cannot be computed again.
    original: Option<Memory>,
    pub buffer: Buffer,
    /// The elements that there is room for.
    pub capacity: u64,
    /// The buffer's index in the problem, which selects its random values and its guard pattern.
    number: u64,
}

impl Region {
    pub fn bytes_for(buffer: &Buffer) -> u64 {
        let copies = if whole_content(buffer).is_some() { 2 } else { 1 };
        buffer.bytes().saturating_mul(copies).saturating_add(2 * GUARD_BYTES)
    }

    pub fn new(cx: &Scope<'_>, buffer: Buffer, number: usize) -> Called<Self> {
        let memory = Memory::new(cx.entered, buffer.bytes().saturating_add(2 * GUARD_BYTES))?;
        let original =
            whole_content(&buffer).map(|_| Memory::new(cx.entered, buffer.bytes())).transpose()?;
        Ok(Self { memory, original, capacity: buffer.elements, buffer, number: number as u64 })
    }

    pub fn data(&self) -> Span {
        self.span(GUARD_BYTES, self.buffer.bytes())
    }

    /// The bands before and after the data, which they touch.
    pub fn guards(&self) -> [Span; 2] {
        [0, GUARD_BYTES + self.buffer.bytes()].map(|offset| self.span(offset, GUARD_BYTES))
    }

    fn span(&self, offset: u64, bytes: u64) -> Span {
        let data_type = self.buffer.data_type;
        Span { start: self.memory.at(offset), data_type, elements: bytes / data_type.size() }
    }

    /// Sends the buffer's own content to the device, for [`fill_data`](Self::fill_data) to copy.
    pub fn upload(&self, cx: &Scope<'_>) -> Called {
        let copy = self.original.as_ref().zip(whole_content(&self.buffer));
        copy.map_or(Ok(()), |(memory, bytes)| cx.stream.upload(memory, bytes))
    }

    /// What [`fill_data`](Self::fill_data) leaves in the buffer.
    pub fn initial(&self) -> Initial {
        match (&self.original, &self.buffer.content) {
            _ if self.buffer.role == Role::Output => {
                let element = [self.poison(); 8];
                Initial::Pattern {
                    bits: bits_of(&element[..self.buffer.data_type.size() as usize]),
                }
            }
            (Some(original), _) => Initial::Copy { of: original.at(0) },
            (None, Some(element)) => Initial::Pattern { bits: bits_of(element) },
            (None, None) => Initial::Random { seed: self.seed() },
        }
    }

    /// All ones is a NaN in every floating-point type, but is -1, a likely result, as an integer.
    fn poison(&self) -> u8 {
        let data_type = self.buffer.data_type;
        if matches!(data_type, DataType::I8 | DataType::I32 | DataType::I64) { 0xa5 } else { 0xff }
    }

    /// Copies the data to the host. The guard band makes up the last word.
    pub fn download(&self, cx: &Scope<'_>) -> Called<Vec<u8>> {
        let words = (GUARD_BYTES + self.buffer.bytes()).div_ceil(8) as usize;
        let words = cx.stream.download(&self.memory, words)?;
        Ok(bytemuck::cast_slice(&words)[GUARD_BYTES as usize..].to_vec())
    }

    fn seed(&self) -> u64 {
        // The multiplier spreads the seeds out, since each is an offset into the same sequence.
        (SEED + self.number).wrapping_mul(0xd134_2543_de82_ef95)
    }

    /// The guard pattern is a NaN if the type has one, so that a stray read corrupts the output.
    /// The NaN is signalling and differs between regions, so that adding to a guard or copying
    /// another region's guard is detected too.
    pub fn guard_bits(&self) -> u64 {
        let mark = 1 + self.number % 60;
        match self.buffer.data_type {
            DataType::F64 => 0xfff0_0000_0000_0000 | mark,
            DataType::F32 => 0xff80_0000 | mark << 16,
            DataType::F16 => 0xfc00 | mark,
            DataType::Bf16 => 0xff80 | mark,
            DataType::F8 | DataType::Bf8 => 0x7f | (mark % 2) << 7,
            DataType::I32 | DataType::I64 => 0x4000_0000 | mark,
            _ => 0x40 | mark,
        }
    }

    pub fn fill_guards(&self, cx: &Scope<'_>, checker: &Checker) -> GpuResult {
        let pattern = Operation::FillPattern { bits: self.guard_bits() };
        self.guards().into_iter().try_for_each(|guard| checker.fill(cx, guard, pattern))
    }

    /// Gives an input its values, or poisons an output.
    pub fn fill_data(&self, cx: &Scope<'_>, checker: &Checker) -> GpuResult {
        let data = self.data();
        match self.initial() {
            // SAFETY: the span lies in our allocation.
            _ if self.buffer.role == Role::Output => unsafe {
                Ok(cx.stream.fill(data.start, self.poison(), data.bytes())?)
            },
            // SAFETY: the two are allocations of ours, of this size.
            Initial::Copy { of } => unsafe { Ok(cx.stream.copy(data.start, of, data.bytes())?) },
            Initial::Pattern { bits } => checker.fill(cx, data, Operation::FillPattern { bits }),
            Initial::Random { seed } => checker.fill(cx, data, Operation::FillRandom { seed }),
        }
    }
}

/// An input's content, unless that is one element to repeat.
fn whole_content(buffer: &Buffer) -> Option<&[u8]> {
    let is_whole = |bytes: &&[u8]| bytes.len() as u64 != buffer.data_type.size();
    buffer.content.as_deref().filter(is_whole).filter(|_| buffer.role != Role::Output)
}

fn bits_of(element: &[u8]) -> u64 {
    element.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte))
}
