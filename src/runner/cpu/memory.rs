//! Buffers with guard bands, allocated so that running out of memory is an error.

use rayon::prelude::*;
use twox_hash::XxHash3_64;

use super::machine;
use crate::problem::element;
use crate::{Buffer, Error, Result, Role};

const ALIGNMENT: usize = 64;
const GUARD: usize = 4096;
/// This differs from every poison value, so that copying an unwritten element out of bounds is
/// detected too.
const GUARD_BYTE: u8 = 0xc5;
/// Elements in one parallel task.
pub(super) const CHUNK: usize = 1 << 14;

/// Fails unless `needed` more bytes are free. Linux would overcommit, and kill the process later.
pub(super) fn check_room(needed: u64) -> Result<()> {
    // Reading the limits costs more than a small buffer does.
    let available = if needed < 1 << 20 { u64::MAX } else { machine::free_memory() };
    if needed > available { Err(Error::TooBig { needed, available }) } else { Ok(()) }
}

/// `count` copies of `value`, or [`Error::TooBig`].
pub(super) fn filled<T: Clone>(count: u64, value: T) -> Result<Vec<T>> {
    let needed = count.saturating_mul(size_of::<T>() as u64);
    let count = usize::try_from(count).unwrap_or(usize::MAX);
    let mut values = Vec::new();
    if values.try_reserve_exact(count).is_err() {
        return Err(Error::TooBig { needed, available: machine::free_memory().min(needed - 1) });
    }
    values.resize(count, value);
    Ok(values)
}

pub(super) fn copied(bytes: &[u8]) -> Result<Vec<u8>> {
    let mut copy = filled(bytes.len() as u64, 0)?;
    copy.copy_from_slice(bytes);
    Ok(copy)
}

/// Aligned bytes with a guard band on each side.
pub(super) struct Guarded {
    storage: Vec<u8>,
    start: usize,
    end: usize,
}

impl Guarded {
    pub fn new(length: u64) -> Result<Self> {
        let storage = filled(length.saturating_add((2 * GUARD + ALIGNMENT) as u64), GUARD_BYTE)?;
        let start = GUARD + storage.as_ptr().align_offset(ALIGNMENT);
        Ok(Self { storage, start, end: start + length as usize })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.storage[self.start..self.end]
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.storage[self.start..self.end]
    }

    /// Repairs the guard bands, and returns the side of the buffer on which a band was overwritten.
    pub fn repair_guards(&mut self) -> Option<&'static str> {
        let mut damaged = None;
        for (side, band) in
            [("before", 0..self.start), ("past the end of", self.end..self.storage.len())]
        {
            if self.storage[band.clone()].iter().any(|&byte| byte != GUARD_BYTE) {
                self.storage[band].fill(GUARD_BYTE);
                damaged = Some(side);
            }
        }
        damaged
    }
}

/// One of a harness's buffers, with the seed that restores its initial contents.
pub(super) struct HarnessBuffer {
    pub spec: Buffer,
    pub memory: Guarded,
    seed: u64,
    /// The hash detects a changed input without keeping a copy.
    input_hash: Option<u64>,
    /// What a run finds in an output: every element if it is read too, or else one poisoned element.
    pub initial: Vec<u8>,
}

impl HarnessBuffer {
    pub fn new(spec: Buffer, seed: u64) -> Result<Self> {
        let memory = Guarded::new(spec.bytes())?;
        let mut operand = Self { memory, spec, seed, input_hash: None, initial: Vec::new() };
        operand.reset();
        let kept = match operand.spec.role {
            Role::Input => 0,
            Role::Output => operand.spec.data_type.size().min(operand.spec.bytes()),
            Role::InOut => operand.spec.bytes(),
        };
        operand.initial = copied(&operand.memory.bytes()[..kept as usize])?;
        operand.input_hash = operand.is_input().then(|| operand.hash());
        Ok(operand)
    }

    pub fn is_input(&self) -> bool {
        self.spec.role == Role::Input
    }

    /// Poisons an output, or fills any other buffer with its initial values. These do not depend on
    /// the number of threads.
    pub fn reset(&mut self) {
        let (data_type, size) = (self.spec.data_type, self.spec.data_type.size() as usize);
        if self.spec.role == Role::Output {
            return self.memory.bytes_mut().fill(element::poison(data_type));
        }
        if let Some(content) = self.spec.content.as_ref().filter(|it| !it.is_empty()) {
            let copies = self.memory.bytes_mut().chunks_exact_mut(content.len());
            return copies.for_each(|copy| copy.copy_from_slice(content));
        }
        let chunks = self.memory.bytes_mut().par_chunks_mut(CHUNK * size);
        chunks.enumerate().for_each(|(at, chunk)| {
            let seed = XxHash3_64::oneshot_with_seed(self.seed, &at.to_le_bytes());
            let mut random = fastrand::Rng::with_seed(seed);
            for index in 0..chunk.len() / size {
                element::set(data_type, chunk, index, 2.0 * random.f64() - 1.0);
            }
        });
    }

    /// Restores an input if it was overwritten, and returns whether it was.
    pub fn repair_input(&mut self) -> bool {
        let changed = self.input_hash.is_some_and(|hash| hash != self.hash());
        if changed {
            self.reset();
        }
        changed
    }

    pub fn hash(&self) -> u64 {
        XxHash3_64::oneshot(self.memory.bytes())
    }
}
