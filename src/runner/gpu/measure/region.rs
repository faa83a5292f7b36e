//! A buffer or a workspace, between two guard bands.

use super::Lane;
use super::checker::{Checker, Operation, Span};
use crate::runner::gpu::Trouble;
use crate::runner::gpu::api::{Called, Memory};
use crate::{Buffer, DataType, Role};

/// A multiple of every alignment that a kernel may count on.
const GUARD_BYTES: u64 = 64 << 10;
const SEED: u64 = 0x6669_6e64_6462;

pub(super) struct Region {
    memory: Memory,
    pub buffer: Buffer,
    /// The elements that there is room for.
    pub capacity: u64,
    /// Its place among the problem's buffers, which picks its values and its guards' pattern.
    number: u64,
}

impl Region {
    pub fn bytes_for(buffer: &Buffer) -> u64 {
        buffer.bytes().saturating_add(2 * GUARD_BYTES)
    }

    pub fn new(lane: &Lane<'_>, buffer: Buffer, number: usize) -> Called<Self> {
        let memory = Memory::new(lane.entered, Self::bytes_for(&buffer))?;
        Ok(Self { memory, capacity: buffer.elements, buffer, number: number as u64 })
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

    pub fn seed(&self) -> u64 {
        // Far apart, since a seed is a place in one long sequence.
        (SEED + self.number).wrapping_mul(0xd134_2543_de82_ef95)
    }

    /// A NaN where the type has one, so that a stray read spoils the output. It is a signalling
    /// one that differs between regions, so that adding to it or copying a neighbour's shows too.
    pub fn guard_bits(&self) -> u64 {
        let mark = 1 + self.number % 60;
        match self.buffer.data_type {
            DataType::F64 => 0xfff0_0000_0000_0000 | mark,
            DataType::F32 => 0xff80_0000 | mark << 16,
            DataType::F16 => 0xfc00 | mark,
            DataType::Bf16 => 0xff80 | mark,
            DataType::F8 | DataType::Bf8 => 0x7f | (mark % 2) << 7,
            DataType::I8 => 0x40 | mark,
            DataType::I32 | DataType::I64 => 0x4000_0000 | mark,
        }
    }

    pub fn fill_guards(&self, lane: &Lane<'_>, checker: &Checker) -> Result<(), Trouble> {
        let pattern = Operation::FillPattern { bits: self.guard_bits() };
        self.guards().into_iter().try_for_each(|guard| checker.fill(lane, guard, pattern))
    }

    /// Gives an input its random values, or poisons an output.
    pub fn fill_data(&self, lane: &Lane<'_>, checker: &Checker) -> Result<(), Trouble> {
        let data = self.data();
        if self.buffer.role != Role::Output {
            return checker.fill(lane, data, Operation::FillRandom { seed: self.seed() });
        }
        // All ones is a NaN in every floating-point type, but as an integer a likely result.
        let is_integer = matches!(data.data_type, DataType::I8 | DataType::I32 | DataType::I64);
        let poison = if is_integer { 0xa5 } else { 0xff };
        // SAFETY: the span lies in our allocation.
        Ok(unsafe { lane.stream.fill(data.start, poison, data.bytes()) }?)
    }
}
