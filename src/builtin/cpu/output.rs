//! Scales and stores finished sums.

use std::marker::PhantomData;
use std::ops::Range;

use half::{bf16, f16};

use crate::{CpuBuffers, DataType, Result};

/// A destination for fp32 sums, which many threads may store to.
pub(super) trait SumSink: Sync {
    /// Stores `sums` at the indices that start at `first` and lie `step` apart.
    ///
    /// # Safety
    ///
    /// No other thread may be storing to any of these elements.
    unsafe fn store(&self, first: usize, step: usize, sums: &[f32]);

    /// Returns the address of this range and a scale factor, if storing a sum there only means
    /// writing the scaled sum as fp32.
    fn floats(&self, _places: Range<usize>) -> Option<(*mut f32, f32)> {
        None
    }
}

/// A buffer that takes `alpha * sum + beta * old`, rounded once.
pub(super) struct OutputBuffer<'a> {
    elements: Elements,
    len: usize,
    alpha: f32,
    beta: f32,
    borrow: PhantomData<&'a mut [u8]>,
}

enum Elements {
    F32(*mut f32),
    F16(*mut f16),
    Bf16(*mut bf16),
}

// SAFETY: the value holds the only borrow of the buffer, and the contract of `store` gives each
// element to one thread.
unsafe impl Sync for OutputBuffer<'_> {}

impl<'a> OutputBuffer<'a> {
    pub fn new(
        buffers: &mut CpuBuffers<'a>,
        data_type: DataType,
        [alpha, beta]: [f32; 2],
    ) -> Result<Self> {
        let output = match data_type {
            DataType::F16 => Self::of(buffers.take_output(0)?, Elements::F16),
            DataType::Bf16 => Self::of(buffers.take_output(0)?, Elements::Bf16),
            _ => Self::plain(buffers.take_output(0)?),
        };
        Ok(Self { alpha, beta, ..output })
    }

    /// Wraps an fp32 buffer that receives the sums unscaled.
    pub fn plain(values: &'a mut [f32]) -> Self {
        Self::of(values, Elements::F32)
    }

    fn of<T>(values: &'a mut [T], kind: fn(*mut T) -> Elements) -> Self {
        Self {
            len: values.len(),
            elements: kind(values.as_mut_ptr()),
            alpha: 1.0,
            beta: 0.0,
            borrow: PhantomData,
        }
    }

    /// Reads the values from `first` on.
    ///
    /// # Safety
    ///
    /// No other thread may be storing to these elements.
    pub unsafe fn load(&self, first: usize, values: &mut [f32]) {
        assert!(first.saturating_add(values.len()) <= self.len, "the output buffer is too short");
        for (value, at) in values.iter_mut().zip(first..) {
            // SAFETY: the index was checked above, and the caller keeps other threads off it.
            *value = unsafe {
                match self.elements {
                    Elements::F32(start) => *start.add(at),
                    Elements::F16(start) => (*start.add(at)).into(),
                    Elements::Bf16(start) => (*start.add(at)).into(),
                }
            };
        }
    }

    /// # Safety
    ///
    /// The elements must lie in the buffer, and no other thread may access them.
    #[inline(always)]
    unsafe fn write<T: Copy + Into<f32>>(
        &self,
        first: *mut T,
        step: usize,
        sums: &[f32],
        round: impl Fn(f32) -> T,
    ) {
        let Self { alpha, beta, .. } = *self;
        let update = |place: &mut T, sum: f32| *place = round(alpha * sum + beta * (*place).into());
        if step == 1 {
            // SAFETY: the caller guarantees that these elements are in bounds and unshared.
            let places =
                unsafe { std::slice::from_raw_parts_mut(first, sums.len()) }.iter_mut().zip(sums);
            // With `beta` zero the old contents may be NaN, and must not be read.
            if beta == 0.0 {
                places.for_each(|(place, sum)| *place = round(alpha * sum));
            } else {
                places.for_each(|(place, &sum)| update(place, sum));
            }
            return;
        }
        for (at, &sum) in sums.iter().enumerate() {
            // SAFETY: the caller guarantees that this element is in bounds and unshared.
            let place = unsafe { &mut *first.add(at * step) };
            if beta == 0.0 { *place = round(alpha * sum) } else { update(place, sum) }
        }
    }
}

impl SumSink for OutputBuffer<'_> {
    #[inline(always)]
    fn floats(&self, places: Range<usize>) -> Option<(*mut f32, f32)> {
        let Elements::F32(start) = self.elements else { return None };
        let is_plain = self.beta == 0.0 && places.start < places.end && places.end <= self.len;
        is_plain.then(|| (start.wrapping_add(places.start), self.alpha))
    }

    #[inline(always)]
    unsafe fn store(&self, first: usize, step: usize, sums: &[f32]) {
        let last = first.saturating_add(step.saturating_mul(sums.len().saturating_sub(1)));
        assert!(last < self.len, "the output buffer is too short");
        // SAFETY: the bounds were checked above, and the caller keeps other threads off these
        // elements.
        unsafe {
            match self.elements {
                Elements::F32(start) => self.write(start.add(first), step, sums, |sum| sum),
                Elements::F16(start) => self.write(start.add(first), step, sums, f16::from_f32),
                Elements::Bf16(start) => self.write(start.add(first), step, sums, bf16::from_f32),
            }
        }
    }
}
