//! GEMM and implicit GEMM with a multi-stage load pipeline, on the matrix cores if there are any.

use super::contraction::{A, B, C, FastAxis};
use super::epilogue::KernelEpilogue;
use super::jobs::{GemmJob, GemmJobs};
use super::staging::{self, KSharing, Staging, round};
use super::tiling;
use crate::builtin::gpu::code::{LaunchPlan, PIPELINE, aligned, clear, launch};
use crate::builtin::gpu::conv::pointwise;
use crate::builtin::gpu::shortlist::TypedConfig;
use crate::builtin::gpu::{choice, planned};
use crate::gemm::StreamK;
use crate::{Arg, Config, DataType, Device, Launch, Problem, Result, Solver};

/// Change this whenever a config's result or speed changes. See `Solver::revision`.
const REVISION: u64 = 0x57e5_2f53_c632_dfee;

/// The parameter by which stream-K's auto mode chooses between fixed shares and a queue.
const QUEUE: &str = "QUEUE";
/// The fewest main-loop iterations in a stream-K share. A shorter one does not pay for its fix-up.
const MIN_SHARE: u64 = 4;

pub(crate) fn solvers() -> impl Iterator<Item = Solver<'static>> {
    [
        (Problem::CONV, "ConvPipelined", KSharing::Whole),
        (Problem::CONV, "ConvPipelinedSplitK", KSharing::Split),
        (Problem::GEMM, "GemmPipelined", KSharing::Whole),
        (Problem::GEMM, "GemmPipelinedSplitK", KSharing::Split),
        (Problem::GEMM, "GemmStreamK", KSharing::Stream),
    ]
    .into_iter()
    .map(|(primitive, name, sharing)| {
        let lower = |problem: &Problem| Some((GemmJobs::of(problem)?, queues(problem)));
        let space = move |(jobs, queues): (GemmJobs, &[u64]), device: &Device| {
            let space = staging::space(&jobs.all, device, sharing);
            let has_choice = sharing == KSharing::Stream && queues.len() > 1;
            if has_choice { space.param(QUEUE, queues.iter().copied()) } else { space }
        };
        let plan = move |(jobs, queues), config: &Config| match sharing {
            KSharing::Stream => plan_stream(jobs, config, queues),
            _ => plan(jobs, config),
        };
        planned(name, REVISION, lower, space, plan).applies(move |problem, device| {
            problem.primitive() == primitive && applies(sharing, problem, device)
        })
    })
}

fn applies(sharing: KSharing, problem: &Problem, device: &Device) -> bool {
    let Some(jobs) = GemmJobs::of(problem).filter(|_| !pointwise::applies(problem)) else {
        return false;
    };
    match sharing {
        KSharing::Split => staging::can_split(&jobs.all, device),
        _ => problem.as_conv().is_none() || !tiling::underfills_device(&jobs.all[0].part, device),
    }
}

/// The values of [`QUEUE`] that the problem's stream-K mode allows.
fn queues(problem: &Problem) -> &'static [u64] {
    match problem.gemms().first().map(|gemm| gemm.stream_k) {
        Some(StreamK::Auto) => &[0, 1],
        Some(StreamK::Dynamic) => &[1],
        _ => &[0],
    }
}

/// Plans the jobs with or without split-K. Partial sums go in the workspace after whatever
/// `jobs.start` has filled.
pub(crate) fn plan(jobs: GemmJobs, config: &Config) -> Result<LaunchPlan> {
    let (staging, mut plan) = (Staging::read(config)?, jobs.start);
    let offset = aligned(plan.workspace);
    for job in &jobs.all {
        let (part, sum) = (&job.part, job.part.types.sum());
        let ([slices, depth], tiles) = (staging.slices(part), staging.tiles(part));
        let work = PipelineWork { tiles, slices, depth, ..PipelineWork::default() };
        if slices == 1 {
            plan.launches.push(work.launch(job, staging));
            continue;
        }
        let mut packed = part.with_packed_output();
        packed.types = packed.types.counting(slices * part.outputs());
        let partials = KernelEpilogue::plain(Arg::Workspace(offset), sum, [1.0, 0.0]);
        let partial = GemmJob::new(packed, job.inputs.clone(), partials);
        plan.reserve(offset + slices * part.outputs() * sum.size());
        plan.launches.extend([
            PipelineWork { c_step: part.outputs(), ..work }.launch(&partial, staging),
            job.epilogue.finish(part, slices, Arg::Workspace(offset)),
        ]);
    }
    Ok(plan)
}

fn plan_stream(jobs: GemmJobs, config: &Config, queues: &[u64]) -> Result<LaunchPlan> {
    let (staging, mut plan) = (Staging::read(config)?, jobs.start);
    let has_queue = if let [only] = queues { *only } else { choice(config, QUEUE, queues)? } == 1;
    let blocks = staging.blocks.max(1);
    for mut job in jobs.all {
        let (tiles, rounds) =
            (staging.tiles(&job.part), job.part.k.len().div_ceil(round(&job.part)));
        job.part.types = job.part.types.counting(tiles.saturating_mul(rounds));
        let left_over = tiles % blocks;
        // A queue balances the load only if there is more than one share per block.
        let share = (left_over * rounds).div_ceil(blocks << u8::from(has_queue)).max(MIN_SHARE);
        let (whole, shares) = (tiles - left_over, (left_over * rounds).div_ceil(share));
        let counters = aligned(4 * (1 + left_over));
        plan.reserve(counters + 2 * shares * staging.bm * staging.bn * job.part.types.sum().size());
        let stream =
            StreamKWork { whole, share, units: whole + shares, counters, blocks, has_queue };
        let depth = rounds * round(&job.part);
        plan.launches.extend([
            clear(Arg::Workspace(0), DataType::F32, 1 + left_over),
            PipelineWork { tiles, slices: 1, depth, c_step: 0, stream: Some(stream) }
                .launch(&job, staging),
        ]);
    }
    Ok(plan)
}

/// The kernel's `Work`.
#[derive(Default, Clone, Copy)]
struct PipelineWork {
    tiles: u64,
    slices: u64,
    depth: u64,
    c_step: u64,
    stream: Option<StreamKWork>,
}

#[derive(Default, Clone, Copy)]
struct StreamKWork {
    whole: u64,
    share: u64,
    units: u64,
    /// The bytes of workspace before the partial sums.
    counters: u64,
    blocks: u64,
    has_queue: bool,
}

impl PipelineWork {
    fn launch(self, job: &GemmJob, staging: Staging) -> Launch {
        let GemmJob { part, inputs, epilogue, accesses } = job;
        let types = part.types;
        let mut kernel = (staging.engine.define(epilogue.define(types.kernel(&PIPELINE)), types))
            .define("PADDED", u8::from(part.window.bits > 0))
            .define("PLAIN_K", u8::from(part.k.is_plain()))
            .define("STREAM", self.stream.map_or(0, |it| 1 + u8::from(it.has_queue)))
            .define("A_ALONG_K", u8::from(accesses[A].along == FastAxis::K))
            .define("B_ALONG_K", u8::from(accesses[B].along == FastAxis::K))
            .define("C_DOWN", u8::from(accesses[C].along == FastAxis::M));
        let packs = ["A_PACK", "B_PACK", "C_PACK"].into_iter().zip(accesses.map(|it| it.pack));
        kernel =
            staging.macros().chain(packs).fold(kernel, |it, (name, size)| it.define(name, size));

        let (blocks, scratch) = match self.stream {
            Some(StreamKWork { units, counters, blocks, has_queue, .. }) => (
                if has_queue { blocks.min(units) } else { units },
                [counters, 0].map(Arg::Workspace),
            ),
            None => (self.tiles * self.slices, [0u64, 0].map(Arg::from)),
        };
        let StreamKWork { whole, share, units, .. } = self.stream.unwrap_or_default();
        let work = [self.tiles, self.slices, self.depth, self.c_step, whole, share, units];
        let mut args = [&inputs[..], std::slice::from_ref(&epilogue.result), &scratch].concat();
        args.extend([&part.shape()[..], &part.origin, &work].map(|words| types.indices(words)));
        args.extend(epilogue.args(types));
        launch(kernel, blocks, [staging.threads, 1], args)
            .shared_memory(staging.shared_memory(part) as u32)
    }
}
