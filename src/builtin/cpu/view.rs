//! Views tensors as matrices without copying them.
//!
//! A row or column index is a mixed-radix number. Its digits are image, depth, height and width, or
//! channel and tap, and each digit has a fixed stride in the tensor. That describes both a strided
//! matrix and a convolution's patches.

use std::ops::{Add, Mul, Range};

/// A position in a tensor, or a step between two. It may lie in the padding.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) struct TensorPosition {
    pub offset: isize,
    /// The coordinates along depth, height and width.
    pub at: [isize; 3],
}

impl TensorPosition {
    pub fn offset(offset: u64) -> Self {
        Self { offset: offset as isize, at: [0; 3] }
    }
}

// Positions far out in the padding may wrap around, but they are never read.
impl Add for TensorPosition {
    type Output = Self;

    #[inline(always)]
    fn add(self, Self { offset, at: [d, h, w] }: Self) -> Self {
        let at =
            [self.at[0].wrapping_add(d), self.at[1].wrapping_add(h), self.at[2].wrapping_add(w)];
        Self { offset: self.offset.wrapping_add(offset), at }
    }
}

impl Mul<isize> for TensorPosition {
    type Output = Self;

    #[inline(always)]
    fn mul(self, times: isize) -> Self {
        let [d, h, w] = self.at;
        let at = [d.wrapping_mul(times), h.wrapping_mul(times), w.wrapping_mul(times)];
        Self { offset: self.offset.wrapping_mul(times), at }
    }
}

/// How many values a digit has, and the step from one to the next.
pub(super) type ViewDigit = (usize, TensorPosition);

/// A sequence of evenly spaced positions.
#[derive(Debug, Clone, Copy)]
pub(super) struct Run {
    pub start: TensorPosition,
    pub step: TensorPosition,
    pub len: usize,
}

/// The rows or the columns of a matrix.
#[derive(Debug, Clone, Copy)]
pub(super) struct ViewAxis {
    /// The fastest digit comes first. Unused digits have a count of one.
    digits: [ViewDigit; 4],
    first: usize,
    pub len: usize,
}

impl ViewAxis {
    /// Builds an axis from up to four digits, fastest first. Contiguous digits are merged.
    pub fn new(given: impl IntoIterator<Item = ViewDigit>) -> Self {
        let (mut digits, mut used) = ([(1, TensorPosition::offset(1)); 4], 0usize);
        for (count, step) in given.into_iter().filter(|&(count, _)| count != 1) {
            match digits[..used].last_mut() {
                Some((last, last_step)) if *last_step * *last as isize == step => *last *= count,
                _ => (digits[used], used) = ((count, step), used + 1),
            }
        }
        Self { digits, first: 0, len: digits.iter().map(|(count, _)| count).product() }
    }

    pub fn strided(count: usize, stride: u64) -> Self {
        Self::new([(count, TensorPosition::offset(stride))])
    }

    /// Returns a sub-range of the axis, indexed from zero.
    pub fn part(self, range: Range<usize>) -> Self {
        Self { first: self.first + range.start, len: range.len(), ..self }
    }

    /// The runs that make up `range`.
    pub fn runs(&self, range: Range<usize>) -> impl Iterator<Item = Run> + '_ {
        let (mut next, end) = (self.first + range.start, self.first + range.end);
        std::iter::from_fn(move || {
            let run = (next < end).then(|| self.run_from(next, end - next))?;
            next += run.len;
            Some(run)
        })
    }

    #[inline]
    fn run_from(&self, index: usize, most: usize) -> Run {
        let [(count, step), slower @ ..] = &self.digits;
        let (mut rest, digit) =
            if index < *count { (0, index) } else { (index / count, index % count) };
        let mut start = *step * digit as isize;
        for &(count, step) in slower {
            if rest > 0 {
                (start, rest) = (start + step * (rest % count) as isize, rest / count);
            }
        }
        Run { start, step: *step, len: most.min(count - digit) }
    }

    /// Returns `range` as a single run, if it is one.
    pub fn only_run(&self, range: Range<usize>) -> Option<Run> {
        self.runs(range.clone()).next().filter(|run| run.len == range.len())
    }

    pub fn places(&self, range: Range<usize>) -> impl Iterator<Item = TensorPosition> + '_ {
        self.runs(range)
            .flat_map(|run| (0..run.len).map(move |at| run.start + run.step * at as isize))
    }

    /// Estimates the cycles per element of reading or writing along this axis. The numbers are
    /// rough, and serve only to compare two axes.
    pub fn cost(&self) -> f32 {
        let (count, step) = self.digits[0];
        let access = match step.offset.unsigned_abs() {
            1 => 0.2,
            2..=4 => 1.0,
            _ => 2.0,
        };
        access + 16.0 / count.max(1) as f32
    }

    /// Returns the smallest and largest amounts that this axis adds to one coordinate.
    fn reach(&self, axis: usize) -> [isize; 2] {
        let moves =
            self.digits.map(|(count, step)| step.at[axis] * count.saturating_sub(1) as isize);
        [moves.iter().map(|&by| by.min(0)).sum(), moves.iter().map(|&by| by.max(0)).sum()]
    }
}

/// A batch of matrices within a tensor. A product sums along `depth`.
#[derive(Debug, Clone, Copy)]
pub(super) struct View {
    pub lines: ViewAxis,
    pub depth: ViewAxis,
    origin: TensorPosition,
    batch_stride: u64,
    /// The tensor's depth, height and width, if the view reaches outside them. Elements outside
    /// read as zero.
    pub bounds: Option<[usize; 3]>,
}

impl View {
    pub fn new(lines: ViewAxis, depth: ViewAxis, batch_stride: u64) -> Self {
        Self { lines, depth, origin: TensorPosition::default(), batch_stride, bounds: None }
    }

    /// Moves the view to `origin`, in a tensor of the given spatial size.
    pub fn within(mut self, origin: TensorPosition, bounds: [u32; 3]) -> Self {
        let stays_inside = |axis: usize| {
            let ([low, high], [lower, higher]) = (self.lines.reach(axis), self.depth.reach(axis));
            origin.at[axis] + low + lower >= 0
                && origin.at[axis] + high + higher < bounds[axis] as isize
        };
        if (0..3).all(stays_inside) {
            // No coordinates need checking, and dropping them lets more digits merge into longer
            // runs.
            for axis in [&mut self.lines, &mut self.depth] {
                *axis = ViewAxis::new(
                    axis.digits.map(|(count, step)| (count, TensorPosition { at: [0; 3], ..step })),
                );
            }
        } else {
            self.bounds = Some(bounds.map(|extent| extent as usize));
        }
        Self { origin, ..self }
    }

    pub fn origin(&self, batch: usize) -> TensorPosition {
        self.origin + TensorPosition::offset(self.batch_stride) * batch as isize
    }

    /// Returns the view that starts at one matrix of the batch.
    pub fn single(self, batch: usize) -> Self {
        Self { origin: self.origin(batch), ..self }
    }

    pub fn transposed(self) -> Self {
        Self { lines: self.depth, depth: self.lines, ..self }
    }

    /// Returns the start, line stride and depth stride of a part of one matrix, if that part is
    /// evenly strided and has no padding.
    pub fn strided_part(
        &self,
        batch: usize,
        lines: Range<usize>,
        depth: Range<usize>,
    ) -> Option<[usize; 3]> {
        let (lines, depth) = (self.lines.only_run(lines)?, self.depth.only_run(depth)?);
        let [start, line_step, depth_step] =
            [self.origin(batch) + lines.start + depth.start, lines.step, depth.step]
                .map(|place| usize::try_from(place.offset).ok());
        self.bounds.is_none().then_some([start?, line_step?, depth_step?])
    }

    /// Whether reading a line at a time beats reading across the lines.
    pub fn reads_along_depth(&self) -> bool {
        self.depth.cost() + 0.5 < self.lines.cost()
    }
}

/// Splits `0..len` into equal blocks of about `size` at most. All but the last are multiples of
/// `unit`.
#[derive(Debug, Clone, Copy)]
pub(super) struct Blocks {
    len: usize,
    pub size: usize,
}

impl Blocks {
    pub fn new(len: usize, size: usize, unit: usize) -> Self {
        let count = len.div_ceil(size.max(1)).max(1);
        Self { len, size: len.div_ceil(count).max(1).next_multiple_of(unit) }
    }

    /// Returns the number of blocks. It is at least one, so that an empty sum is still stored.
    pub fn count(self) -> usize {
        self.len.div_ceil(self.size).max(1)
    }

    pub fn get(self, number: usize) -> Range<usize> {
        number * self.size..self.len.min((number + 1) * self.size)
    }

    pub fn iter(self) -> impl Iterator<Item = Range<usize>> {
        (0..self.count()).map(move |number| self.get(number))
    }
}
