//! Runs a convolution as im2col into the workspace, one chunk at a time, followed by a GEMM.

use super::geometry::ConvGeometry;
use crate::builtin::gpu::code::{IM2COL, LaunchPlan, THREADS, aligned, launch};
use crate::builtin::gpu::gemm::contraction::{A, Axis, Contraction, FastAxis, WINDOW, Window};
use crate::builtin::gpu::gemm::epilogue::KernelEpilogue;
use crate::builtin::gpu::gemm::lowering::{Lowered, MAX_LAUNCHES};
use crate::builtin::gpu::gemm::tiled::{TiledLaunch, matrix_cores_win, worth_tiling};
use crate::builtin::gpu::gemm::tiling::{self, Splitting, Tiling};
use crate::builtin::gpu::shortlist::TypedConfig;
use crate::builtin::gpu::{choice, planned};
use crate::{Arg, Config, Device, Direction, Launch, Problem, Result, Solver, Space};

/// Change this whenever a config's result or speed changes. See `Solver::revision`.
const REVISION: u64 = 0xe7fd_d8d9_fcac_b05e;

/// The parameter that gives the number of chunks.
const CHUNKS: &str = "CHUNKS";
/// The approximate size of the largest chunk in the space, which bounds the workspace.
const CHUNK_BYTES: u64 = 256 << 20;
/// A chunk's positions are a multiple of this, which keeps its loads aligned.
const GRAIN: u64 = 64;
/// The elements that a thread of the copy moves.
const RUN: u64 = 16;
/// Columns start on a multiple of this, which suits the widest load of any type.
const WIDEST_PACK: u64 = 8;

pub(crate) fn solver() -> Solver<'static> {
    planned("ConvIm2colGemm", REVISION, Chunking::of, Chunking::space, plan).applies(
        |problem, device| {
            Chunking::of(problem).is_some_and(|it| !matrix_cores_win(problem, &it.lowered, device))
        },
    )
}

/// A convolution that is cut into chunks along the index that holds its images and positions.
struct Chunking {
    lowered: Lowered,
    /// The chunked index is `k`, so the chunks' results must be added up.
    cuts_sums: bool,
    /// The numbers of chunks worth trying, the fewest first.
    counts: Vec<u64>,
}

impl Chunking {
    /// Returns `None` if there is nothing to gather, or if the chunks would need too many launches.
    fn of(problem: &Problem) -> Option<Self> {
        let conv = ConvGeometry::of(problem)?;
        let strided = conv.slides.iter().any(|slide| slide.stride > 1);
        let gathers = conv.taps() > 1 || strided && conv.direction != Direction::BackwardData;
        let lowered = worth_tiling(problem).filter(|_| gathers)?;
        let cuts_sums = conv.direction == Direction::BackwardWeights;

        let part = lowered.main();
        let sizes = [part.m.len(), part.k.len(), part.batch.count, part.types.element.size()];
        let fewest = sizes.into_iter().try_fold(1, u64::checked_mul)?.div_ceil(CHUNK_BYTES);
        let grains = if cuts_sums { &part.k } else { &part.m }.len().div_ceil(GRAIN);
        let most = grains.min(MAX_LAUNCHES / lowered.parts.len() as u64);
        let counts: Vec<_> = [fewest, 4 * fewest].into_iter().filter(|&n| n <= most).collect();
        (!counts.is_empty()).then_some(Self { lowered, cuts_sums, counts })
    }

    fn space(self, device: &Device) -> Space {
        let splitting = if self.cuts_sums { Splitting::Optional } else { Splitting::Never };
        let first = self.chunks(self.lowered.main(), self.counts[0]).swap_remove(0);
        tiling::space(&first, device, splitting).param(CHUNKS, self.counts.iter().copied())
    }

    /// At most `count` chunks, of which the first is the largest.
    fn chunks(&self, part: &Contraction, count: u64) -> Vec<Contraction> {
        let whole = if self.cuts_sums { &part.k } else { &part.m };
        let size = whole.len().div_ceil(count).next_multiple_of(GRAIN);
        let chunk = |at: u64| {
            let mut chunk = part.clone();
            let axis = if self.cuts_sums { &mut chunk.k } else { &mut chunk.m };
            axis.range = at * size..whole.len().min((at + 1) * size);
            chunk
        };
        (0..whole.len().div_ceil(size)).map(chunk).collect()
    }
}

fn plan(chunking: Chunking, config: &Config) -> Result<LaunchPlan> {
    let tiling = Tiling::read(config)?;
    let count = choice(config, CHUNKS, &chunking.counts)?;
    let [a, b, c] = chunking.lowered.operands();
    let mut plan = chunking.lowered.start();
    for part in &chunking.lowered.parts {
        let chunks = chunking.chunks(part, count);
        let slices = tiling.slices(&chunks[0]);
        // The workspace holds the partial sums, if there are any, and then the matrices.
        let partials = if chunking.cuts_sums { slices[0] * part.outputs() } else { 0 };
        let offset = aligned(partials * part.types.sum().size());
        for (at, chunk) in chunks.iter().enumerate() {
            let matrices = Matrices::of(chunk);
            plan.reserve(offset + matrices.elements() * part.types.element.size());
            let operands = [Arg::Workspace(offset), b.clone(), c.clone()];
            let mut pass = TiledLaunch::new(matrices.as_operand(), tiling, operands, [1.0, 0.0]);
            if chunking.cuts_sums {
                pass = pass.into_workspace(0, part.outputs());
                (pass.slices, pass.scalars) = (slices, [1.0, if at == 0 { 0.0 } else { 1.0 }]);
            }
            plan.launches.extend([matrices.fill(a.clone(), Arg::Workspace(offset)), pass.launch()]);
        }
        if chunking.cuts_sums {
            let epilogue = KernelEpilogue::plain(c.clone(), part.types.element, [1.0, 0.0]);
            plan.launches.push(epilogue.finish(part, slices[0], Arg::Workspace(0)));
        }
    }
    Ok(plan)
}

/// The im2col copy of a chunk's A. It has A's fastest axis, so reads and writes both coalesce.
pub(crate) struct Matrices {
    chunk: Contraction,
    rows: u64,
    columns: u64,
    leading: u64,
}

impl Matrices {
    pub fn of(chunk: &Contraction) -> Self {
        let mut chunk = chunk.clone();
        let [rows, columns] = fast_and_slow(&mut chunk).map(|axis| axis.len());
        let mut matrices =
            Self { chunk, rows, columns, leading: rows.next_multiple_of(WIDEST_PACK) };
        matrices.chunk.types = matrices.chunk.types.counting(matrices.elements());
        matrices
    }

    pub fn elements(&self) -> u64 {
        self.leading * self.columns * self.chunk.batch.count
    }

    pub fn fill(&self, a: Arg, matrices: Arg) -> Launch {
        let Self { chunk, rows, columns, leading } = self;
        let kernel = (chunk.types.kernel(&IM2COL))
            .define("A_ALONG_K", u8::from(chunk.a_along == FastAxis::K))
            .define("RUN", RUN);
        let down = rows.next_power_of_two().clamp(RUN, THREADS);
        let across = THREADS / down;
        let blocks = rows.div_ceil(down) * columns.div_ceil(across * RUN) * chunk.batch.count;
        let sizes = [&chunk.shape()[..], &chunk.origin, &[*leading], &[leading * columns]];
        let sizes = sizes.map(|words| chunk.types.indices(words));
        launch(kernel, blocks, [down, across], [a, matrices].into_iter().chain(sizes).collect())
    }

    /// The chunk's contraction with these matrices as its A.
    pub fn as_operand(&self) -> Contraction {
        let mut plain = self.chunk.clone();
        let mut skipped = 0;
        for (axis, step) in fast_and_slow(&mut plain).into_iter().zip([1, self.leading]) {
            axis.set_step(A, step);
            axis.set_step(WINDOW, 0);
            skipped += axis.range.start * step;
        }
        plain.batch.step[A] = self.leading * self.columns;
        plain.origin[A] = skipped.wrapping_neg();
        plain.window = Window::default();
        plain
    }
}

fn fast_and_slow(part: &mut Contraction) -> [&mut Axis; 2] {
    if part.a_along == FastAxis::K {
        [&mut part.k, &mut part.m]
    } else {
        [&mut part.m, &mut part.k]
    }
}
