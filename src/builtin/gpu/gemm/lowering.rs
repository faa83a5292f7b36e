//! Lowers convolutions and GEMMs to contractions.

use super::contraction::{A, Axis, C, Contraction, Digit, FastAxis, WINDOW, Window};
use crate::builtin::gpu::code::{LaunchPlan, Types, clear};
use crate::builtin::gpu::conv::geometry::{ConvGeometry, Slide};
use crate::gemm::Feature;
use crate::{Arg, DataType, Direction, Gemm, Problem};

/// The most launches that one problem may take. With more, launch overhead would dominate.
pub(crate) const MAX_LAUNCHES: u64 = 1024;

/// A problem as contractions that write different parts of its output.
#[derive(Debug, Clone)]
pub(crate) struct Lowered {
    /// There is at least one part, and the one with the longest K comes first.
    pub parts: Vec<Contraction>,
    /// The numbers of the buffers that are A, B and C.
    buffers: [usize; 3],
    /// Alpha and beta.
    pub scalars: [f64; 2],
    /// The size of the output, if it must be zeroed because the parts do not cover it.
    to_clear: Option<u64>,
}

impl Lowered {
    /// Returns `None` if the tiled kernels cannot run the problem. They run every plain GEMM.
    pub fn of(problem: &Problem) -> Option<Self> {
        if problem.unsupported_feature(&[Feature::Fp64]).is_some() {
            return None;
        }
        problem.as_gemm().map_or_else(|| Self::of_conv(&ConvGeometry::of(problem)?), Self::of_gemm)
    }

    /// Returns the part that configs are chosen for.
    pub fn main(&self) -> &Contraction {
        &self.parts[0]
    }

    pub fn operands(&self) -> [Arg; 3] {
        self.buffers.map(Arg::Buffer)
    }

    /// A plan with whatever must run before the parts.
    pub fn start(&self) -> LaunchPlan {
        let zeros = |count| clear(Arg::Buffer(self.buffers[C]), self.main().types.element, count);
        LaunchPlan { launches: self.to_clear.map(zeros).into_iter().collect(), workspace: 0 }
    }

    fn of_gemm(gemm: &Gemm) -> Option<Self> {
        let (parts, scalars) = (vec![product(gemm)?], [gemm.alpha, gemm.beta]);
        Some(Self { parts, buffers: [0, 1, 2], scalars, to_clear: None })
    }

    pub fn of_conv(conv: &ConvGeometry) -> Option<Self> {
        if conv.direction == Direction::BackwardData {
            let phases = conv.slides.map(|slide| slide.taps.min(slide.tap_skip()));
            if phases.iter().product::<u64>() > MAX_LAUNCHES {
                return None;
            }
        }
        let [depths, heights, widths] = conv.slides.map(|slide| Sweep::all(&slide, conv.direction));
        let mut parts = Vec::new();
        for &depth in &depths {
            for &height in &heights {
                parts.extend(widths.iter().map(|&width| contract(conv, [depth, height, width])));
            }
        }
        parts.sort_by_key(|part| std::cmp::Reverse(part.k.len()));
        let buffers = conv.roles();
        let size = conv.elements[buffers[C]];
        let to_clear = (parts.iter().map(Contraction::outputs).sum::<u64>() < size).then_some(size);
        let fits = !parts.is_empty() && parts.iter().all(|part| part.window.bits <= 64);
        fits.then_some(Self { parts, buffers, scalars: [1.0, 0.0], to_clear })
    }
}

/// Returns a GEMM's contraction, with its result as C, or `None` if the kernels lack A's type.
pub(crate) fn product(gemm: &Gemm) -> Option<Contraction> {
    use DataType::{Bf16, F16, F32, F64};
    let ([a, b, _], c) = (gemm.matrices(), gemm.matrix(gemm.result())?);
    let [a_m, a_k] = if gemm.transpose_a { [a.leading, a.step] } else { [a.step, a.leading] };
    let [b_k, b_n] = if gemm.transpose_b { [b.leading, b.step] } else { [b.step, b.leading] };
    // A broadcast input can have fewer elements than `k`, so `k` is counted too.
    let counts = gemm.operands().map(|(_, it)| it.elements).chain([gemm.k.into()]);
    let types = counts.fold(Types::new(a.data_type).allowing_tf32(gemm.tf32), Types::counting);
    let m = Digit::new(gemm.m.into(), [a_m, 0, c.step]);
    let n = Digit::new(gemm.n.into(), [0, b_n, c.leading]);
    let k = Digit::new(gemm.k.into(), [a_k, b_k, 0]);
    let batch = Digit::new(gemm.batch.into(), [a.stride, b.stride, c.stride]);
    let a_along = if gemm.transpose_a { FastAxis::K } else { FastAxis::M };
    matches!(a.data_type, F32 | F16 | Bf16 | F64)
        .then(|| Contraction::plain(types, [m, n, k, batch], a_along))
}

/// How `m` and `k` move along one spatial axis, in coordinates of A, B and C.
#[derive(Clone, Copy)]
pub(crate) struct Sweep {
    pub a_size: u64,
    pub first: [i64; 3],
    pub m: (u64, [i64; 3]),
    pub k: (u64, [i64; 3]),
}

impl Sweep {
    /// Returns one sweep, or for backward-data one per stride phase. A phase is the positions of
    /// `x`, a stride apart, that the same taps reach. Splitting by phase avoids multiplying zeros.
    pub fn all(slide: &Slide, direction: Direction) -> Vec<Self> {
        let &Slide { inputs, taps, outputs, .. } = slide;
        let [pad, stride, dilation] = [slide.pad, slide.stride, slide.dilation].map(|n| n as i64);
        let over_x = |m, k| vec![Self { a_size: inputs, first: [-pad, 0, 0], m, k }];
        let phase = |tap: u64| {
            let reach = tap as i64 * dilation - pad;
            let input = reach.rem_euclid(stride);
            (input < inputs as i64).then(|| Self {
                a_size: outputs,
                first: [(input - reach) / stride, tap as i64, input],
                m: ((inputs - input as u64).div_ceil(slide.stride), [1, 0, stride]),
                k: (
                    (taps - tap).div_ceil(slide.tap_skip()),
                    [-(slide.output_skip() as i64), slide.tap_skip() as i64, 0],
                ),
            })
        };
        match direction {
            Direction::Forward => over_x((outputs, [stride, 0, 1]), (taps, [dilation, 1, 0])),
            Direction::BackwardWeights => {
                over_x((taps, [dilation, 0, 1]), (outputs, [stride, 1, 0]))
            }
            Direction::BackwardData => (0..taps.min(slide.tap_skip())).filter_map(phase).collect(),
        }
    }

    fn add_to(&self, window: &mut Window) -> u64 {
        let [m, k] = [self.m, self.k].map(|(count, moves)| (count as i64 - 1) * moves[A]);
        window.add_axis(self.a_size as i64, self.first[A] + k.min(0), self.first[A] + m + k.max(0))
    }
}

/// The contraction with these sweeps along depth, height and width.
fn contract(conv: &ConvGeometry, sweeps: [Sweep; 3]) -> Contraction {
    let steps = conv.roles().map(|tensor| conv.steps[tensor]);
    let (mut window, mut origin) = (Window::default(), [0u64; 4]);
    let (mut m, mut k) = (Vec::new(), Vec::new());
    for (axis, sweep) in sweeps.iter().enumerate().rev() {
        let [a, b, c] = steps.map(|steps| steps[2 + axis]);
        let units = [a, b, c, sweep.add_to(&mut window)];
        let place = |[a, b, c]: [i64; 3]| {
            std::array::from_fn(|at| units[at].wrapping_mul([a, b, c, a][at] as u64))
        };
        m.push(Digit { count: sweep.m.0, step: place(sweep.m.1) });
        k.push(Digit { count: sweep.k.0, step: place(sweep.k.1) });
        let first = place(sweep.first);
        origin = std::array::from_fn(|at| origin[at].wrapping_add(first[at]));
    }
    origin[WINDOW] = origin[WINDOW].wrapping_add(window.zero());

    // Images, channels and filters each index two tensors, and have a stride of zero in the third.
    let [x, w, y] = conv.steps;
    let digit =
        |count, steps: [u64; 3]| Digit::new(count, conv.roles().map(|tensor| steps[tensor]));
    let images = digit(conv.images, [x[0], 0, y[0]]);
    let channels = digit(conv.channels, [x[1], w[1], 0]);
    let filters = digit(conv.filters, [0, w[0], y[1]]);
    let groups = [x[1] * conv.channels, w[0] * conv.filters, y[1] * conv.filters];

    // A's channels join the taps in one index, and its images join the positions in the other.
    let backward = conv.direction == Direction::BackwardData;
    let (a_channels, n) = if backward { (filters, channels) } else { (channels, filters) };
    let taps_in_m = conv.direction == Direction::BackwardWeights;
    let (taps, positions) = if taps_in_m { (&mut m, &mut k) } else { (&mut k, &mut m) };
    let channels_last = conv.channels_last[conv.roles()[A]];
    taps.insert(if channels_last { 0 } else { 3 }, a_channels);
    positions.push(images);
    Contraction {
        types: Types { wide: conv.types.wide || window.bits > 32, ..conv.types },
        m: Axis::new(m),
        n,
        k: Axis::new(k),
        batch: digit(conv.groups, groups),
        origin,
        window,
        a_along: if channels_last == taps_in_m { FastAxis::M } else { FastAxis::K },
    }
}
