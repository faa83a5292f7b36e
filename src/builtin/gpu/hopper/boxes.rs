//! Lowers GEMMs and channels-last convolutions to products whose operands the TMA moves in boxes.
//!
//! Where a contraction has offsets, an operand here has the coordinates of a tensor map. Channels
//! are counted up to whole boxes, so that no box spans two taps, and the TMA fills the rest with
//! zeros. The result's lines always run along `n`.

use crate::builtin::gpu::code::{LaunchPlan, Types};
use crate::builtin::gpu::conv::geometry::ConvGeometry;
use crate::builtin::gpu::gemm::contraction::{A, Axis, B, C, Digit, Offsets};
use crate::builtin::gpu::gemm::lowering::{Lowered, Sweep};
use crate::gemm::Epilogue;
use crate::solver::{Lines, TensorMap};
use crate::{Arg, DataType, Direction, Gemm, Launch, Matrix};

/// The lines in a box, and the 16-bit elements in a line.
pub(super) const BOX: u64 = TensorMap::BOX_LINES;

/// Turns an index into four coordinates.
#[derive(Debug, Clone)]
pub(super) struct Walk {
    axis: Axis,
    origin: Offsets,
}

impl Walk {
    /// Makes an index whose digits each move one coordinate by a step.
    fn new(digits: impl IntoIterator<Item = (u64, usize, i64)>, origin: [i64; 4]) -> Self {
        let digit = |(count, coordinate, by)| {
            let step = std::array::from_fn(|at| if at == coordinate { by as u64 } else { 0 });
            Digit { count, step }
        };
        Self { axis: Axis::new(digits.into_iter().map(digit)), origin: origin.map(|it| it as u64) }
    }

    fn along(coordinate: usize, count: u64) -> Self {
        Self::new([(count, coordinate, 1)], [0; 4])
    }

    pub fn len(&self) -> u64 {
        self.axis.len()
    }

    pub fn words(&self) -> impl Iterator<Item = u64> {
        self.axis.words().chain(self.origin)
    }
}

/// A tiled operand's coordinates are the sum of its two walks: an element of a line, a tap, a line
/// and a member of the batch. With im2col, `inner` gives a channel and the offsets of a tap, and
/// `outer` a pixel.
#[derive(Debug, Clone)]
pub(super) struct Operand {
    pub memory: Arg,
    pub map: TensorMap,
    pub inner: Walk,
    pub outer: Walk,
}

impl Operand {
    pub fn tiled(memory: Arg, element: DataType, offset: u64, axes: [[u64; 2]; 4]) -> Option<Self> {
        let [width, taps, lines, _] = axes.map(|[size, _]| size);
        let inner = Walk::new([(width.next_multiple_of(BOX), 0, 1), (taps, 1, 1)], [0; 4]);
        let map = TensorMap::new(element, offset, &axes, Lines::Tiled)?;
        Some(Self { memory, map, inner, outer: Walk::along(2, lines) })
    }

    pub fn is_im2col(&self) -> bool {
        self.map.lines != Lines::Tiled
    }

    /// Estimates the elements that are read or written, without those that im2col repeats.
    pub fn elements(&self) -> f64 {
        let stored: f64 = self.map.axes.iter().map(|&[size, _]| size as f64).product();
        let members = if self.is_im2col() { 1 } else { self.map.axes[3][0] };
        stored.min(self.inner.len() as f64 * self.outer.len() as f64 * members as f64)
    }

    /// The kernel's `Operand`.
    pub fn words(&self) -> impl Iterator<Item = u64> {
        let batch_step = !self.is_im2col() && self.map.axes[3][0] > 1;
        self.inner.words().chain(self.outer.words()).chain([batch_step.into()])
    }
}

/// `C[m, n] = alpha Σ A[m, k] · B[k, n]`, in batches.
#[derive(Debug, Clone)]
pub(super) struct Product {
    pub operands: [Operand; 3],
    /// Whether the lines of A, and those of B, run along `k`.
    pub along_k: [bool; 2],
    /// The channel coordinates of the places that get zeros beside each box of the result. The
    /// first is the box itself.
    pub gaps: Walk,
    pub batch: u64,
}

impl Product {
    fn new(operands: [Operand; 3], along_k: [bool; 2], batch: u64) -> Option<Self> {
        let product = Self { operands, along_k, gaps: Walk::along(0, 1), batch };
        let [m, n, k] = product.sizes();
        let boxes = (m.div_ceil(BOX) * n.div_ceil(BOX)).saturating_mul(batch);
        // The kernel's indices have 32 bits.
        (m.max(n).max(k).max(boxes) < 1 << 30).then_some(product)
    }

    pub fn has_gaps(&self) -> bool {
        self.gaps.len() > 1
    }

    /// The lengths of `m`, `n` and `k`.
    pub fn sizes(&self) -> [u64; 3] {
        let [a, _, c] = &self.operands;
        [&c.outer, &c.inner, if self.along_k[A] { &a.inner } else { &a.outer }].map(Walk::len)
    }
}

/// A problem as products that write different parts of its output.
pub(super) struct Products {
    pub types: Types,
    pub result_type: DataType,
    pub alpha: f64,
    /// The launches that must come first, and the workspace that they use.
    pub start: LaunchPlan,
    /// There is at least one product.
    pub all: Vec<Product>,
    pub end: Option<Launch>,
}

impl Products {
    /// A column-major result has its lines along M, so this computes the transposed product.
    pub fn of_gemm(gemm: &Gemm) -> Option<Self> {
        let ([a, b, _], c) = (gemm.matrices(), gemm.matrix(gemm.result())?);
        let is_plain = gemm.beta == 0.0 && gemm.epilogue == Epilogue::default();
        let has_types = matches!(a.data_type, DataType::F16 | DataType::Bf16)
            && b.data_type == a.data_type
            && [a.data_type, DataType::F32].contains(&c.data_type);
        (is_plain && has_types).then_some(())?;
        let [m, n, k, batch] = [gemm.m, gemm.n, gemm.k, gemm.batch].map(u64::from);
        let operand = |buffer, matrix: Matrix, mut sizes: [u64; 2], is_transposed| {
            sizes.rotate_left(usize::from(is_transposed));
            let members = [if matrix.stride == 0 { 1 } else { batch }, matrix.stride];
            let axes = [[sizes[0], matrix.step], [1, 0], [sizes[1], matrix.leading], members];
            Operand::tiled(Arg::Buffer(buffer), matrix.data_type, 0, axes)
        };
        let operands = [
            operand(1, b, [k, n], gemm.transpose_b)?,
            operand(0, a, [m, k], gemm.transpose_a)?,
            operand(gemm.buffer_of(gemm.result())?, c, [m, n], false)?,
        ];
        Some(Self {
            types: Types::new(a.data_type),
            result_type: c.data_type,
            alpha: gemm.alpha,
            start: LaunchPlan::default(),
            all: vec![Product::new(operands, [!gemm.transpose_b, gemm.transpose_a], batch)?],
            end: None,
        })
    }

    /// `memory` holds `x`, `w` and `y`.
    pub fn of_conv(conv: &ConvGeometry, memory: &[Arg; 3]) -> Option<Self> {
        let element = conv.types.element;
        (conv.groups == 1 && element.size() == 2).then_some(())?;
        let mut start = Lowered::of_conv(conv)?.start();
        // Backward-weights has the operands of the forward pass, in other roles.
        let is_backward = conv.direction == Direction::BackwardData;
        let direction = if is_backward { conv.direction } else { Direction::Forward };
        let oriented = ConvGeometry { direction, ..conv.clone() };
        let [depths, heights, widths] = conv.slides.map(|slide| Sweep::all(&slide, direction));
        let mut all = Vec::new();
        for sweeps in itertools::iproduct!(widths, heights, depths) {
            let phase = Phase { conv: &oriented, memory, sweeps: sweeps.into() };
            let (image, filter, mut result) = (phase.image()?, phase.filter()?, phase.result()?);
            all.push(if conv.direction == Direction::BackwardWeights {
                Product::new([result, image, filter], [false, false], 1)?
            } else if let Some(gaps) = phase.gaps(&mut result) {
                start.launches.clear();
                Product { gaps, ..Product::new([image, filter, result], [true, false], 1)? }
            } else {
                Product::new([image, filter, result], [true, !is_backward], 1)?
            });
        }
        let types = Types::new(element);
        Some(Self { types, result_type: element, alpha: 1.0, start, all, end: None })
    }
}

/// A forward pass, or one phase of a backward-data pass.
struct Phase<'a> {
    conv: &'a ConvGeometry,
    memory: &'a [Arg; 3],
    /// Width, height and depth.
    sweeps: [Sweep; 3],
}

impl Phase<'_> {
    /// Returns the memory of A, B or C, and the sizes and strides of its axes C, W, H, D and N.
    fn tensor(&self, role: usize) -> (Arg, [[u64; 2]; 5]) {
        let tensor = self.conv.roles()[role];
        let (sizes, steps) = (self.conv.sizes(tensor), self.conv.steps[tensor]);
        (self.memory[tensor].clone(), [1, 4, 3, 2, 0].map(|axis| [sizes[axis], steps[axis]]))
    }

    /// Returns the pixels as a matrix if they are evenly spaced.
    fn matrix(&self, memory: Arg, offset: u64, axes: [[u64; 2]; 5]) -> Option<Operand> {
        let pixels =
            Axis::new(axes[1..].iter().map(|&[size, step]| Digit::new(size, [step, 0, 0])));
        let step = axes[1..].iter().find(|[size, _]| *size > 1).map_or(0, |[_, step]| *step);
        let axes = pixels.is_plain().then_some([axes[0], [1, 0], [pixels.len(), step], [1, 0]])?;
        Operand::tiled(memory, self.conv.types.element, offset, axes)
    }

    /// The pixels that a filter with this many taps, this far apart, meets at each position.
    fn im2col(
        &self,
        (memory, axes): (Arg, [[u64; 2]; 5]),
        offset: u64,
        sweeps: [Sweep; 3],
    ) -> Option<Operand> {
        let (mut lower, mut upper, mut strides) = ([0; 3], [0; 3], [0; 3]);
        let (mut taps, mut pixels) = (vec![(axes[0][0].next_multiple_of(BOX), 0, 1)], Vec::new());
        let (mut first_tap, mut first_pixel) = ([0; 4], [0; 4]);
        for (axis, Sweep { first, m, k, .. }) in sweeps.into_iter().enumerate() {
            // A tap's offset has five bits and no sign, so a flipped filter starts at its far end.
            let (stride, reach) = (m.1[A], (k.0 as i64 - 1) * k.1[A]);
            (reach.abs() < 32).then_some(())?;
            (first_pixel[axis], first_tap[1 + axis]) = (first[A] + reach.min(0), -reach.min(0));
            let last = first_pixel[axis] + (m.0 as i64 - 1) * stride;
            lower[axis] = first_pixel[axis].try_into().ok()?;
            upper[axis] = (last + 1 - axes[1 + axis][0] as i64).try_into().ok()?;
            strides[axis] = stride.try_into().ok()?;
            taps.push((k.0, 1 + axis, k.1[A]));
            pixels.push((m.0, axis, stride));
        }
        pixels.push((self.conv.images, 3, 1));
        let lines = Lines::Im2col { lower, upper, strides };
        let map = TensorMap::new(self.conv.types.element, offset, &axes, lines)?;
        let (inner, outer) = (Walk::new(taps, first_tap), Walk::new(pixels, first_pixel));
        Some(Operand { memory, map, inner, outer })
    }

    fn image(&self) -> Option<Operand> {
        let (memory, axes) = self.tensor(A);
        let is_whole =
            |it: &Sweep| (it.first[A], it.m.0, it.m.1[A], it.k.0) == (0, it.a_size, 1, 1);
        let matrix =
            self.matrix(memory.clone(), 0, axes).filter(|_| self.sweeps.iter().all(is_whole));
        matrix.or_else(|| self.im2col((memory, axes), 0, self.sweeps))
    }

    /// The taps join whichever of the channels and the filters is summed over.
    fn filter(&self) -> Option<Operand> {
        let (memory, [channels, spatial @ .., filters]) = self.tensor(B);
        let is_backward = self.conv.direction == Direction::BackwardData;
        let (coordinate, [summed, _]) = if is_backward { (2, filters) } else { (0, channels) };
        let mut digits = vec![(summed.next_multiple_of(BOX), coordinate, 1)];
        let (mut taps, mut first) = (1, 0);
        for (sweep, [size, _]) in self.sweeps.iter().zip(spatial) {
            digits.push((sweep.k.0, 1, sweep.k.1[B] * taps));
            (first, taps) = (first + sweep.first[B] * taps, taps * size as i64);
        }
        let axes = [channels, [taps as u64, spatial[0][1]], filters, [1, 0]];
        let whole = Operand::tiled(memory, self.conv.types.element, 0, axes)?;
        let summed = Walk::new(digits, [0, first, 0, 0]);
        Some(match is_backward {
            true => Operand { inner: Walk::along(0, channels[0]), outer: summed, ..whole },
            false => Operand { inner: summed, ..whole },
        })
    }

    /// The positions that the phase writes, as a tensor of their own.
    fn result(&self) -> Option<Operand> {
        let ((memory, mut axes), mut offset) = (self.tensor(C), 0);
        for (Sweep { first, m, .. }, axis) in self.sweeps.iter().zip(&mut axes[1..]) {
            offset += first[C] as u64 * axis[1];
            *axis = [m.0, m.1[C] as u64 * axis[1]];
        }
        let each = |it: Sweep| Sweep { first: [0; 3], m: (it.m.0, [1; 3]), k: (1, [0; 3]), ..it };
        (self.matrix(memory.clone(), offset, axes))
            .or_else(|| self.im2col((memory, axes), offset, self.sweeps.map(each)))
    }

    /// A strided 1x1 filter leaves gaps in `x`. If every position has the same whole boxes of them
    /// after it, this returns them, and lengthens the result's lines to reach them.
    fn gaps(&self, result: &mut Operand) -> Option<Walk> {
        let (_, [channels, spatial @ .., _]) = self.tensor(C);
        let (mut digits, mut reach) = (Vec::new(), channels[0]);
        for (Sweep { first, m, .. }, [size, step]) in self.sweeps.iter().zip(spatial) {
            let stride = m.1[C] as u64;
            (first[C] == 0 && m.0 * stride == size).then_some(())?;
            digits.push((stride, 0, step as i64));
            reach += (stride - 1) * step;
        }
        let has_gaps = self.conv.taps() == 1 && (channels[0] + 1..1 << 30).contains(&reach);
        (has_gaps && channels[0].is_multiple_of(BOX)).then_some(())?;
        result.map.axes[0][0] = reach;
        Some(Walk::new(digits, [0; 4]))
    }
}
