//! GEMMs with few columns, as in a language model's decoding, on the matrix cores.

use super::contraction::{A, B, C, FastAxis};
use super::engine::{ENGINE, Engine, has_async_copy, has_clusters, shared_memory_limit};
use super::jobs::{GemmJob, GemmJobs, WIDEST};
use super::staging::{LINE, round};
use crate::builtin::gpu::code::{LaunchPlan, SKINNY};
use crate::builtin::gpu::shortlist::{TypedConfig, shortlist};
use crate::builtin::gpu::{Params, choices, inapplicable, planned, units};
use crate::solver::Schedule;
use crate::{Config, Device, Gemm, Launch, Problem, Result, Solver, Space, Value};

/// Change this whenever a config's result or speed changes. See `Solver::revision`.
const REVISION: u64 = 0x6ebb_00c5_1930_9458;

const PARAMS: Params = [
    ("BM", &[64, 128]),
    ("PAIRS", &[1, 2]),
    ("STAGES", &[2, 3, 5, 6, 8]),
    ("SLICES", &[1, 2, 3, 4, 8]),
    ("EARLY", &[0, 1, 2]),
];
const MAX_COLUMNS: u32 = 128;
/// The most blocks along a grid's second and third axes.
const MAX_BLOCKS: u64 = 65535;
/// The length along K that `EARLY=2` prefetches. It is about what memory can deliver between two
/// launches.
const PREFETCHED: u64 = 512;
/// An A smaller than this may already be in the L2 cache, where a prefetch only adds delay.
const CACHED_BYTES: u64 = 32 << 20;
/// The pipelines kept in a space, each with every `EARLY` that suits the device.
const MAX_PIPELINES: usize = 12;

pub(crate) fn solver() -> Solver<'static> {
    let lower = |problem: &Problem| Some((jobs(problem)?, problem.clone()));
    let space = |(jobs, _), device: &Device| space(jobs, device).unwrap_or_default();
    planned("GemmSkinny", REVISION, lower, space, plan)
        .applies(|problem, device| jobs(problem).is_some_and(|it| engine(&it, device).is_some()))
}

fn jobs(problem: &Problem) -> Option<GemmJobs> {
    let is_skinny = |gemm: &Gemm| {
        gemm.n <= MAX_COLUMNS && u64::from(gemm.m.div_ceil(64).max(gemm.batch)) <= MAX_BLOCKS
    };
    let moves_in_pieces = |GemmJob { part, accesses, .. }: &GemmJob| {
        let is_whole = |operand: usize| 2 * accesses[operand].pack == WIDEST;
        part.types.element.size() == 2
            && is_whole(A)
            && is_whole(B)
            && accesses[B].along == FastAxis::K
    };
    let members = problem.gemms();
    (!members.is_empty() && members.iter().all(is_skinny)).then_some(())?;
    GemmJobs::of(problem).filter(|jobs| jobs.all.iter().all(moves_in_pieces))
}

/// The device's fastest matrix cores.
fn engine(jobs: &GemmJobs, device: &Device) -> Option<Engine> {
    let [_lanes, cores @ ..] = Engine::ALL;
    let rated =
        cores.into_iter().filter_map(|it| Some((it, it.rate(jobs.all[0].part.types, device)?)));
    rated.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(engine, _)| engine)
}

#[derive(Debug, Clone, Copy, PartialEq)]
struct Pipeline {
    engine: Engine,
    bm: u64,
    pairs: u64,
    stages: u64,
    slices: u64,
    early: u64,
}

impl TypedConfig for Pipeline {
    fn read(config: &Config) -> Result<Self> {
        let [bm, pairs, stages, slices, early] = choices(config, PARAMS)?;
        Ok(Self { engine: Engine::read(config)?, bm, pairs, stages, slices, early })
    }
}

impl Pipeline {
    /// Returns every pipeline with `EARLY=0`, which waits for the previous launch to end.
    fn all(engine: Engine) -> impl Iterator<Item = Self> {
        let [bms, pairs, stages, slices, _] = PARAMS.map(|(_, values)| values);
        itertools::iproduct!(bms, pairs, stages, slices).map(
            move |(&bm, &pairs, &stages, &slices)| Self {
                engine,
                bm,
                pairs,
                stages,
                slices,
                early: 0,
            },
        )
    }

    fn values(&self) -> Vec<(&'static str, Value)> {
        let sizes = [self.bm, self.pairs, self.stages, self.slices, self.early].map(Value::from);
        let sizes = PARAMS.into_iter().map(|(name, _)| name).zip(sizes);
        [(ENGINE, self.engine.name().into())].into_iter().chain(sizes).collect()
    }

    fn bn(&self, job: &GemmJob) -> u64 {
        job.part.n.count.next_power_of_two().max(if self.engine == Engine::Wgmma { 8 } else { 16 })
    }

    /// Returns the number of split-K slices, none of them empty, and the length of each along K.
    fn slices(&self, job: &GemmJob) -> [u64; 2] {
        let depth = job.part.k.len().div_ceil(self.slices).next_multiple_of(round(&job.part));
        [job.part.k.len().div_ceil(depth), depth]
    }

    /// Returns the bytes of shared memory, which holds first the stages and then the finished tile.
    fn shared_memory(&self, job: &GemmJob) -> u64 {
        let stages = self.stages * self.pairs * (self.bm + self.bn(job)) * LINE;
        stages.max(self.bn(job) * (self.bm + 4) * job.part.types.sum().size())
    }

    fn fits(&self, jobs: &[GemmJob], device: &Device) -> bool {
        (self.stages > 2) == has_async_copy(device)
            && (self.slices == 1 || has_clusters(device))
            && jobs.iter().any(|job| self.slices(job)[0] == self.slices)
            && jobs.iter().all(|job| self.shared_memory(job) <= shared_memory_limit(device))
    }

    /// Estimates the time in cycles, as the larger of a bandwidth bound and a latency bound. The
    /// coefficients are heuristic, and only choose which configs to measure.
    fn estimate(&self, job: &GemmJob, device: &Device) -> f64 {
        let (part, [slices, depth]) = (&job.part, self.slices(job));
        let blocks = part.m.len().div_ceil(self.bm) * part.batch.count * slices;
        // A large cluster must fit in one group of compute units, which leaves some units idle.
        let usable = if slices > 2 { (units(device) * 9).div_ceil(10) } else { units(device) };
        let (turns, rounds) = (blocks.div_ceil(usable), depth.div_ceil(self.pairs * round(part)));
        let waves = turns.div_ceil(shared_memory_limit(device) / self.shared_memory(job));
        let ahead = self.stages - 1 - u64::from(self.stages > 3);
        let lines = (rounds * self.pairs * (self.bm + part.n.count)) as f64;
        let moving = turns as f64 * lines * LINE as f64 / 64.0;
        let (latency, ends) = ((1000 / ahead).max(200), if slices > 1 { 5000 } else { 2000 });
        let waiting = waves as f64 * (rounds * latency + ends) as f64;
        let whole_device = a_bytes(job) as f64 / (12 * units(device)) as f64;
        moving.max(waiting).max(whole_device) + (moving + waiting) / 10.0
    }

    fn launch(self, gemm: &Gemm, job: &GemmJob) -> Option<Launch> {
        let GemmJob { part, inputs, epilogue, accesses } = job;
        let (types, threads, [slices, depth]) = (part.types, 2 * self.bm, self.slices(job));
        let c_pack = if accesses[C].along == FastAxis::M { accesses[C].pack.min(4) } else { 1 };
        let macros = [
            ("BM", self.bm),
            ("BN", self.bn(job)),
            ("THREADS", threads),
            ("PAIRS", self.pairs),
            ("STAGES", self.stages),
            ("C_PACK", c_pack),
            ("A_ALONG_K", (accesses[A].along == FastAxis::K).into()),
            ("B_ALONG_K", 1),
            ("PLAIN_K", 1),
            ("PADDED", 0),
        ];
        let kernel = self.engine.define(epilogue.define(types.kernel(&SKINNY)), types);
        let kernel = macros.into_iter().fold(kernel, |it, (name, value)| it.define(name, value));

        let ([a, b, _], c) = (gemm.matrices(), gemm.matrix(gemm.result())?);
        let sizes = [gemm.m, gemm.n, gemm.k].map(u64::from);
        let early = if self.early == 2 { PREFETCHED } else { 0 };
        let steps = [a.leading, a.stride, b.leading, b.stride, c.step, c.leading, c.stride];
        let work = types.indices(&[&sizes[..], &[depth, early], &steps].concat());
        let args = [&inputs[..], &[epilogue.result.clone(), work], &epilogue.args(types)].concat();
        let grid = [slices as u32, gemm.m.div_ceil(self.bm as u32), gemm.batch];
        let schedule = Schedule { cluster: slices as u32, starts_early: self.early > 0 };
        let launch = Launch { schedule, ..Launch::new(kernel, grid, [threads as u32, 1, 1], args) };
        Some(launch.shared_memory(self.shared_memory(job) as u32))
    }
}

fn a_bytes(GemmJob { part, .. }: &GemmJob) -> u64 {
    (part.m.len() * part.k.len()).saturating_mul(part.batch.count * part.types.element.size())
}

fn space(jobs: GemmJobs, device: &Device) -> Option<Space> {
    let estimate = |it: &Pipeline| jobs.all.iter().map(|job| it.estimate(job, device)).sum::<f64>();
    let fitting = Pipeline::all(engine(&jobs, device)?).filter(|it| it.fits(&jobs.all, device));
    let mut pipelines: Vec<_> = fitting.collect();
    pipelines.sort_by_cached_key(|it| estimate(it) as u128);
    pipelines.truncate(MAX_PIPELINES);
    // `EARLY` does not change the estimate, so the value listed first becomes the default.
    let earlies: &[u64] = match (has_clusters(device), a_bytes(&jobs.all[0]) > CACHED_BYTES) {
        (false, _) => &[0],
        (true, false) => &[1, 2],
        (true, true) => &[2, 1],
    };
    let starts = |it: Pipeline| earlies.iter().map(move |&early| Pipeline { early, ..it });
    let options = pipelines.into_iter().flat_map(starts).collect();
    Some(shortlist(options, estimate, f64::INFINITY, Pipeline::values))
}

fn plan((jobs, problem): (GemmJobs, Problem), config: &Config) -> Result<LaunchPlan> {
    let GemmJobs { start: mut plan, all } = jobs;
    let pipeline = Pipeline::read(config)?;
    for (gemm, job) in problem.gemms().iter().zip(&all) {
        plan.launches.push(pipeline.launch(gemm, job).ok_or_else(|| inapplicable(&problem))?);
    }
    Ok(plan)
}
