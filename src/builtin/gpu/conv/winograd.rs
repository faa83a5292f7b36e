//! Winograd's F(2x2, 3x3) in fp32. Each chunk runs an input transform, a batch of 16 GEMMs and an
//! output transform.

use super::plane::Plane;
use crate::builtin::gpu::code::{
    KernelSource, LaunchPlan, THREADS, Types, WINOGRAD_OUTPUT, WINOGRAD_SOURCE, WINOGRAD_WEIGHTS,
    aligned, divisor, launch,
};
use crate::builtin::gpu::gemm::contraction::{Contraction, Digit, FastAxis};
use crate::builtin::gpu::gemm::lowering::MAX_LAUNCHES;
use crate::builtin::gpu::gemm::tiled::TiledLaunch;
use crate::builtin::gpu::gemm::tiling::{self, Splitting, Tiling};
use crate::builtin::gpu::shortlist::TypedConfig;
use crate::builtin::gpu::{choice, planned};
use crate::{Arg, Config, DataType, Device, Problem, Result, Solver, Space};

/// Change this whenever a config's result or speed changes. See `Solver::revision`.
const REVISION: u64 = 0xf400_c4b8_6438_0cf8;

/// The parameter that limits a chunk's matrices, in MiB. Small ones can stay in the cache.
const CHUNK: &str = "CHUNK";
const CHUNK_MIB: [u64; 2] = [256, 32];
/// A chunk's patches are a multiple of this, which keeps its loads aligned.
const GRAIN: u64 = 64;
const MATRICES: u64 = 16;
/// With fewer channels on either side, the transforms cost more than they save.
const MIN_CHANNELS: u64 = 16;

pub(crate) fn solver() -> Solver<'static> {
    planned("ConvWinograd", REVISION, Patches::of, space, plan)
        .applies(|problem, _| Patches::of(problem).is_some())
}

fn space(patches: Patches, device: &Device) -> Space {
    let product = patches.product(patches.in_chunk(patches.chunk_sizes[0]));
    tiling::space(&product, device, Splitting::Never).param(CHUNK, patches.chunk_sizes)
}

/// A convolution's output, as patches of 2 by 2.
struct Patches {
    plane: Plane,
    /// The number of patches across and down one image.
    counts: [u64; 2],
    /// The values of [`CHUNK`] that give different numbers of chunks, the largest first.
    chunk_sizes: Vec<u64>,
}

impl Patches {
    fn of(problem: &Problem) -> Option<Self> {
        let plane = Plane::of(problem).filter(|Plane { conv, slides }| {
            slides.iter().all(|slide| slide.taps == 3 && slide.stride == 1)
                && conv.types.element == DataType::F32
                && conv.groups == 1
                && conv.channels.min(conv.filters) >= MIN_CHANNELS
                && !(conv.channels_last[0] || conv.channels_last[2])
        })?;
        let counts = [1, 0].map(|axis| plane.slides[axis].outputs.div_ceil(2));
        let mut patches = Self { plane, counts, chunk_sizes: Vec::new() };
        let chunks = |mib: u64| patches.all().div_ceil(patches.in_chunk(mib));
        let mut sizes = CHUNK_MIB.to_vec();
        sizes.retain(|&mib| 3 * chunks(mib) < MAX_LAUNCHES);
        sizes.dedup_by_key(|mib| chunks(*mib));
        patches.chunk_sizes = sizes;
        Some(patches).filter(|patches| !patches.chunk_sizes.is_empty())
    }

    fn all(&self) -> u64 {
        self.plane.conv.images * self.counts[0] * self.counts[1]
    }

    /// Returns the patches per chunk, for the fewest equal chunks of about `mib` MiB at most.
    fn in_chunk(&self, mib: u64) -> u64 {
        let bytes_each = MATRICES * 4 * (self.plane.conv.channels + self.plane.conv.filters);
        let chunks = self.all().div_ceil(((mib << 20) / bytes_each).max(1));
        self.all().div_ceil(chunks).next_multiple_of(GRAIN)
    }

    /// Returns the batched GEMM of patches by channels with channels by filters.
    fn product(&self, rows: u64) -> Contraction {
        let [channels, filters] = self.plane.conv.channels_from_to();
        let sizes = [rows * channels, channels * filters, rows * filters];
        let counts = sizes.into_iter().map(|size| MATRICES * size);
        let types = counts.fold(self.plane.conv.types, Types::counting);
        let m = Digit::new(rows, [1, 0, 1]);
        let n = Digit::new(filters, [0, 1, rows]);
        let k = Digit::new(channels, [rows, filters, 0]);
        Contraction::plain(types, [m, n, k, Digit::new(MATRICES, sizes)], FastAxis::M)
    }
}

fn plan(patches: Patches, config: &Config) -> Result<LaunchPlan> {
    let tiling = Tiling::read(config)?;
    let rows = patches.in_chunk(choice(config, CHUNK, &patches.chunk_sizes)?);
    let (product, conv) = (patches.product(rows), &patches.plane.conv);
    let (types, [channels, filters]) = (product.types, conv.channels_from_to());
    let mut plan = LaunchPlan::default();
    let [a, b, c] = [0, 1, 2].map(|operand| {
        let start = plan.workspace;
        plan.workspace += aligned(MATRICES * product.batch.step[operand] * 4);
        Arg::Workspace(start)
    });
    let transform = |source: &KernelSource, buffers: [&Arg; 2], threads: u64, words: &[&[u64]]| {
        let plane = patches.plane.words();
        let words = [&plane[..]].into_iter().chain(words.iter().copied());
        let args = buffers.into_iter().cloned().chain(words.map(|words| types.indices(words)));
        launch(types.kernel(source), threads.div_ceil(THREADS), [THREADS, 1], args.collect())
    };

    let ([source, weights, output], pairs) = (conv.roles().map(Arg::Buffer), channels * filters);
    let words = [&divisor(filters)[..], &[pairs]];
    plan.launches.push(transform(&WINOGRAD_WEIGHTS, [&weights, &b], pairs, &words));
    for first in (0..patches.all()).step_by(rows as usize) {
        let divisors = [patches.counts[0], patches.counts[1], rows].map(divisor).concat();
        let chunk =
            |count| [&divisors[..], &[first, rows.min(patches.all() - first), count]].concat();
        let operands = [&a, &b, &c].map(Arg::clone);
        plan.launches.extend([
            transform(&WINOGRAD_SOURCE, [&source, &a], rows * channels, &[&chunk(channels)]),
            TiledLaunch::new(product.clone(), tiling, operands, [1.0, 0.0]).launch(),
            transform(&WINOGRAD_OUTPUT, [&c, &output], rows * filters, &[&chunk(filters)]),
        ]);
    }
    Ok(plan)
}
