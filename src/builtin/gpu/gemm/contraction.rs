//! The one operation that the tiled kernels compute: `C[m, n] = Σ A[m, k] · B[k, n]`, in batches.
//!
//! `m` and `k` are mixed-radix numbers of up to four digits, such as image, depth, row and column,
//! and each digit has its own stride in each operand. That describes a GEMM and every direction of
//! a convolution, in any layout. Padding is handled by a [`Window`], outside which `A` reads as
//! zero. A position in the window is computed from strides, like an offset.

use std::ops::Range;

use crate::builtin::gpu::code::{Types, divisor};

/// The index of A in [`Offsets`]. `B`, `C` and `WINDOW` follow it.
pub(crate) const A: usize = 0;
pub(crate) const B: usize = 1;
pub(crate) const C: usize = 2;
pub(crate) const WINDOW: usize = 3;

/// The elements in a wide load or store.
pub(crate) const PACK: u64 = 4;

/// An offset into each operand and a position in the window. All of them wrap around.
pub(crate) type Offsets = [u64; 4];

#[derive(Debug, Clone, Copy)]
pub(crate) struct Digit {
    pub count: u64,
    pub step: Offsets,
}

impl Digit {
    pub const ONE: Self = Self { count: 1, step: [0; 4] };

    /// Makes a digit with strides in A, B and C, which does not move the window position.
    pub fn new(count: u64, [a, b, c]: [u64; 3]) -> Self {
        Self { count, step: [a, b, c, 0] }
    }

    fn words(&self) -> impl Iterator<Item = u64> + use<> {
        divisor(self.count).into_iter().chain(self.step)
    }
}

/// The index `m` or `k`.
#[derive(Debug, Clone)]
pub(crate) struct Axis {
    /// The fastest digit comes first. No digit has a count of one.
    digits: Vec<Digit>,
    /// The values that a launch covers. A partial range must start on a multiple of the vector
    /// width.
    pub range: Range<u64>,
}

impl Axis {
    /// Merges contiguous digits, each of which saves the kernel a division.
    pub fn new(fastest_first: impl IntoIterator<Item = Digit>) -> Self {
        let mut digits: Vec<Digit> = Vec::new();
        for digit in fastest_first.into_iter().filter(|digit| digit.count > 1) {
            match digits.last_mut() {
                Some(last) if last.step.map(|step| step.wrapping_mul(last.count)) == digit.step => {
                    last.count *= digit.count;
                }
                _ => digits.push(digit),
            }
        }
        Self { range: 0..digits.iter().map(|digit| digit.count).product(), digits }
    }

    pub fn len(&self) -> u64 {
        self.range.end - self.range.start
    }

    /// Whether the index has a single stride in each operand.
    pub fn is_plain(&self) -> bool {
        self.digits.len() <= 1
    }

    /// Makes consecutive values of the index lie `step` apart in this operand.
    pub fn set_step(&mut self, operand: usize, mut step: u64) {
        for digit in &mut self.digits {
            digit.step[operand] = step;
            step = step.wrapping_mul(digit.count);
        }
    }

    /// The kernels' `Axis`.
    pub fn words(&self) -> impl Iterator<Item = u64> {
        let unused = std::iter::repeat_n(&Digit::ONE, 4 - self.digits.len());
        unused.chain(&self.digits).flat_map(Digit::words).chain([self.range.start, self.range.end])
    }
}

/// The bounds of a padded `A`, with a bit field for each axis that needs checking.
///
/// A field holds a coordinate plus the value of the field's top bit, its guard. The guard is then
/// set in `position` if the coordinate is not negative, and set in `limit - position` if it is not
/// too large. One subtraction and two masks therefore check all axes.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Window {
    guards: u64,
    limit: u64,
    pub bits: u32,
}

impl Window {
    /// Adds an axis of `size` whose coordinates run from `lowest` to `highest`. Returns the axis's
    /// stride in a position, which is zero if no coordinate is out of bounds.
    pub fn add_axis(&mut self, size: i64, lowest: i64, highest: i64) -> u64 {
        if lowest >= 0 && highest < size {
            return 0;
        }
        let guard = ((highest.max(size) - lowest.min(0)) as u64 + 1).next_power_of_two();
        let unit = 1u64.wrapping_shl(self.bits);
        self.guards |= guard.wrapping_mul(unit);
        self.limit = self.limit.wrapping_add((size as u64 - 1 + 2 * guard).wrapping_mul(unit));
        self.bits += guard.ilog2() + 1;
        unit
    }

    /// The position at which every coordinate is zero.
    pub fn zero(&self) -> u64 {
        self.guards
    }
}

/// The index along which an operand's elements are contiguous.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum FastAxis {
    M,
    N,
    K,
}

#[derive(Debug, Clone)]
pub(crate) struct Contraction {
    pub types: Types,
    pub m: Axis,
    pub n: Digit,
    pub k: Axis,
    pub batch: Digit,
    /// The offsets at which every index is zero.
    pub origin: Offsets,
    pub window: Window,
    pub a_along: FastAxis,
}

impl Contraction {
    /// A batch of matrix products, with one digit for each index and no padding.
    pub fn plain(types: Types, [m, n, k, batch]: [Digit; 4], a_along: FastAxis) -> Self {
        let (m, k) = (Axis::new([m]), Axis::new([k]));
        Self { types, m, n, k, batch, origin: [0; 4], window: Window::default(), a_along }
    }

    /// The number of elements of C.
    pub fn outputs(&self) -> u64 {
        self.m.len() * self.n.count * self.batch.count
    }

    pub fn b_along(&self) -> FastAxis {
        let fastest = self.k.digits.first();
        let nearer = fastest.is_some_and(|k| self.n.count == 1 || k.step[B] < self.n.step[B]);
        if nearer { FastAxis::K } else { FastAxis::N }
    }

    pub fn c_along(&self) -> FastAxis {
        let fastest = self.m.digits.first();
        let nearer = fastest.is_some_and(|m| self.n.count == 1 || m.step[C] < self.n.step[C]);
        if nearer { FastAxis::M } else { FastAxis::N }
    }

    pub fn has_packs(&self, operand: usize, along: FastAxis) -> bool {
        self.widest_pack(operand, along, PACK) == PACK
    }

    /// Returns the widest vector, of at most `most` elements, in which the operand can be accessed
    /// along an index. Every such vector is aligned, and lies wholly inside or outside the window.
    /// `most` and the result are powers of two.
    pub fn widest_pack(&self, operand: usize, along: FastAxis, most: u64) -> u64 {
        let (mut run, mut multiples) = (1, most | self.origin[operand]);
        let (n, batch) = ([self.n], [self.batch]);
        let indices = [
            (Some(FastAxis::M), &self.m.digits[..]),
            (Some(FastAxis::N), &n),
            (Some(FastAxis::K), &self.k.digits),
            (None, &batch),
        ];
        for (index, digits) in indices {
            let mut in_run = index == Some(along);
            for Digit { count, step } in digits.iter().filter(|digit| digit.count > 1) {
                in_run &= step[operand] == run && (operand != A || step[WINDOW] == 0);
                match in_run {
                    true => run *= count,
                    false => multiples |= step[operand],
                }
            }
        }
        1 << (multiples | run).trailing_zeros()
    }

    /// Returns the same contraction, writing to a packed C with `m` fastest.
    pub fn with_packed_output(&self) -> Self {
        let mut packed = self.clone();
        packed.m.set_step(C, 1);
        packed.n.step[C] = self.m.len();
        packed.batch.step[C] = self.m.len() * self.n.count;
        packed.origin[C] = 0;
        packed
    }

    /// The kernels' `Shape`.
    pub fn shape(&self) -> Vec<u64> {
        let indices = self.m.words().chain(self.k.words()).chain(self.n.words());
        indices.chain(self.batch.words()).chain([self.window.guards, self.window.limit]).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DataType;

    #[test]
    fn a_window_accepts_just_the_positions_within_bounds() {
        for (size, lowest, highest) in [(1, -1, 1), (8, -3, 7), (7, 0, 16), (4, 9, 12), (5, -9, -2)]
        {
            let mut window = Window::default();
            let units = [window.add_axis(size, lowest, highest), window.add_axis(3, -1, 3)];
            for (x, y) in (lowest..=highest).flat_map(|x| (-1..=3).map(move |y| (x, y))) {
                let position =
                    window.zero().wrapping_add_signed(x * units[0] as i64 + y * units[1] as i64);
                let kept = position & window.limit.wrapping_sub(position) & window.guards;
                let within = (0..size).contains(&x) && (0..3).contains(&y);
                assert_eq!(kept == window.guards, within, "({x}, {y}) in {size} by 3");
            }
        }
    }

    #[test]
    fn packs_need_whole_runs_and_aligned_steps() {
        let has_packs = |rows, leading, stride, origin| {
            let contraction = Contraction {
                types: Types::new(DataType::F32),
                m: Axis::new([Digit::new(rows, [1, 0, 1])]),
                n: Digit::ONE,
                k: Axis::new([Digit::new(3, [leading, 1, 0])]),
                batch: Digit::new(2, [stride, 0, 0]),
                origin: [origin, 0, 0, 0],
                window: Window::default(),
                a_along: FastAxis::M,
            };
            contraction.has_packs(A, FastAxis::M)
        };
        assert!(has_packs(8, 12, 40, 4));
        assert!(!has_packs(6, 12, 40, 4));
        assert!(!has_packs(8, 10, 40, 4));
        assert!(!has_packs(8, 12, 42, 4));
        assert!(!has_packs(8, 12, 40, 1));
    }
}
