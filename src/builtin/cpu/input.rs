//! Reads a view of any element type as rows of fp32.

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use rayon::prelude::*;

use super::view::{Run, TensorPosition, View, ViewAxis};
use crate::{CpuBuffers, DataType, Result};

#[derive(Clone, Copy)]
pub(super) enum InputBuffer<'a> {
    F32(&'a [f32]),
    F16(&'a [f16]),
    Bf16(&'a [bf16]),
}

impl<'a> InputBuffer<'a> {
    pub fn new(buffers: &CpuBuffers<'a>, index: usize, data_type: DataType) -> Result<Self> {
        match data_type {
            DataType::F16 => buffers.input(index).map(Self::F16),
            DataType::Bf16 => buffers.input(index).map(Self::Bf16),
            _ => buffers.input(index).map(Self::F32),
        }
    }

    /// Returns the elements of `runs`, offset by `from`. Contiguous fp32 is borrowed in place, and
    /// anything else is copied to `row`.
    #[inline]
    pub fn row<'r>(
        self,
        view: &View,
        from: TensorPosition,
        runs: &[Run],
        row: &'r mut [f32],
    ) -> &'r [f32]
    where
        'a: 'r,
    {
        if let (Self::F32(values), None, [run]) = (self, view.bounds, runs)
            && run.step.offset == 1
        {
            return &values[(from.offset + run.start.offset) as usize..][..run.len];
        }
        let len = self.gather(view, from, runs, row);
        &row[..len]
    }

    /// Copies the elements of `runs`, offset by `from`, to the start of `row`, and returns their
    /// count.
    fn gather(self, view: &View, from: TensorPosition, runs: &[Run], row: &mut [f32]) -> usize {
        let mut len = 0;
        for run in runs {
            let (start, into) = (from + run.start, &mut row[len..len + run.len]);
            let (first, end) =
                view.bounds.map_or((0, run.len), |bounds| inside(start, run, bounds));
            if end - first < run.len {
                into.fill(0.0);
            }
            if first < end {
                let offset =
                    start.offset.wrapping_add(run.step.offset.wrapping_mul(first as isize));
                self.widen(offset as usize, run.step.offset, &mut into[first..end]);
            }
            len += run.len;
        }
        len
    }

    #[inline(always)]
    fn widen(self, first: usize, step: isize, into: &mut [f32]) {
        #[inline(always)]
        fn strided<T: Copy + Into<f32>>(
            values: &[T],
            mut at: usize,
            step: isize,
            into: &mut [f32],
        ) {
            for value in into {
                *value = values[at].into();
                at = at.wrapping_add_signed(step);
            }
        }
        let together = first..first + into.len();
        match (self, step) {
            (Self::F32(values), 1) => into.copy_from_slice(&values[together]),
            (Self::F16(values), 1) => values[together].convert_to_f32_slice(into),
            (Self::Bf16(values), 1) => values[together].convert_to_f32_slice(into),
            (Self::F32(values), _) => strided(values, first, step, into),
            (Self::F16(values), _) => strided(values, first, step, into),
            (Self::Bf16(values), _) => strided(values, first, step, into),
        }
    }

    /// Copies one matrix of a view to `into`, line after line, and returns a view of the copy.
    pub fn unfold(self, view: &View, batch: usize, into: &mut [f32], parallel: bool) -> View {
        let (lines, depth) = (view.lines.len, view.depth.len);
        if lines * depth > 0 {
            let runs: Vec<Run> = view.depth.runs(0..depth).collect();
            let task_lines = if parallel { (8192 / depth).max(1) } else { lines };
            let copy = |(task, rows): (usize, &mut [f32])| {
                let places = view.lines.places(task * task_lines..lines);
                for (row, line) in rows.chunks_mut(depth).zip(places) {
                    self.gather(view, view.origin(batch) + line, &runs, row);
                }
            };
            if task_lines >= lines {
                copy((0, into));
            } else {
                into[..lines * depth].par_chunks_mut(task_lines * depth).enumerate().for_each(copy);
            }
        }
        View::new(ViewAxis::strided(lines, depth as u64), ViewAxis::strided(depth, 1), 0)
    }
}

/// The start and end of the part of a run that is not padding.
#[inline(always)]
fn inside(start: TensorPosition, run: &Run, bounds: [usize; 3]) -> (usize, usize) {
    let (mut first, mut end) = (0, run.len as isize);
    for (axis, bound) in bounds.into_iter().enumerate() {
        let (at, step, last) = (start.at[axis], run.step.at[axis], bound as isize - 1);
        // Mirroring the axis turns a negative step into a positive one.
        let (at, step) = if step < 0 { (last - at, -step) } else { (at, step) };
        let steps_to = |edge: isize| match step {
            _ if edge <= at => 0,
            0 => isize::MAX,
            1 => edge - at,
            _ => (edge - at + step - 1) / step,
        };
        (first, end) = (first.max(steps_to(0)), end.min(steps_to(last + 1)));
    }
    (first.min(end) as usize, end as usize)
}
