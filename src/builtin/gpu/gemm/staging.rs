//! The configs of the pipelined kernel: which are worth trying, and which to start from.

use super::contraction::{A, B, C, Contraction, FastAxis};
use super::engine::{ENGINE, Engine, has_async_copy, shared_memory_limit};
use super::jobs::{GemmJob, WIDEST};
use super::tiling::BLOCKS;
use crate::builtin::gpu::shortlist::{TypedConfig, shortlist};
use crate::builtin::gpu::{Params, choices, combinations, units};
use crate::{Config, Device, Error, Result, Space, Value};

/// The parameters of `kernels/gemm/pipeline.hip`, with their values.
const PARAMS: Params = [
    ("BM", &[64, 128, 256]),
    ("BN", &[64, 128, 256]),
    ("THREADS", &[128, 256]),
    ("STAGES", &[2, 3, 4, 5]),
    ("UNROLL", &[1, 2, 4, 8]),
];
const BLOCKS_PER_UNIT: [u64; 6] = [1, 2, 3, 4, 6, 8];
const MAX_BLOCKS: u64 = 1 << 20;
/// The bytes of one row that a stage holds.
pub(crate) const LINE: u64 = 128;
/// The fewest main-loop iterations per split-K slice. One alone would leave nothing to pipeline.
const MIN_ROUNDS: u64 = 2;
/// A config estimated at more than this many times the best is not measured. The margin is a
/// judgement of how wrong the estimate can be.
const MAX_SLOWDOWN: f64 = 1.6;
/// Estimates use at most this many jobs, so that a large group's space is cheap to build.
const SAMPLED_JOBS: usize = 8;

/// How a solver divides K among blocks.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum KSharing {
    /// One block computes each whole sum.
    Whole,
    /// Split-K: slices of each sum go to the workspace, and are then added in order.
    Split,
    /// The space has configs both with and without split-K.
    Either,
    /// Stream-K: a fixed number of blocks take equal shares of the tiles left over after the full
    /// waves.
    Stream,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Staging {
    pub engine: Engine,
    pub bm: u64,
    pub bn: u64,
    pub threads: u64,
    stages: u64,
    unroll: u64,
    /// The target number of blocks in a launch. Zero turns split-K off.
    pub blocks: u64,
}

impl TypedConfig for Staging {
    fn read(config: &Config) -> Result<Self> {
        let [bm, bn, threads, stages, unroll] = choices(config, PARAMS)?;
        let blocks = config.get(BLOCKS).map_or(Ok(0), |_| config.int(BLOCKS))?;
        if blocks > MAX_BLOCKS {
            return Err(Error::Invalid(format!("`{BLOCKS}` = {blocks} is over {MAX_BLOCKS}")));
        }
        Ok(Self { engine: Engine::read(config)?, bm, bn, threads, stages, unroll, blocks })
    }
}

/// Returns the length along K of one round, which is one main-loop iteration and fills one stage.
pub(crate) fn round(part: &Contraction) -> u64 {
    LINE / part.types.element.size()
}

impl Staging {
    /// The sizes that the kernel is compiled for.
    pub fn macros(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
        let values = [self.bm, self.bn, self.threads, self.stages, self.unroll];
        PARAMS.into_iter().map(|(name, _)| name).zip(values)
    }

    pub fn tiles(&self, part: &Contraction) -> u64 {
        part.m.len().div_ceil(self.bm) * part.n.count.div_ceil(self.bn) * part.batch.count
    }

    /// Returns the number of split-K slices, and the length of each along K.
    pub fn slices(&self, part: &Contraction) -> [u64; 2] {
        let most = part.k.len() / (MIN_ROUNDS * round(part));
        let wanted = (self.blocks / self.tiles(part)).min(most).max(1);
        let depth = part.k.len().div_ceil(wanted).next_multiple_of(round(part));
        [part.k.len().div_ceil(depth), depth]
    }

    /// Returns the bytes of shared memory. The stages share their space with the finished tile, in
    /// either orientation. The ring of K offsets follows them.
    pub fn shared_memory(&self, part: &Contraction) -> u64 {
        let stages = self.stages * (self.bm + self.bn) * LINE;
        let finished =
            (self.bm * self.bn + (4 * self.bn).max(8 * self.bm)) * part.types.sum().size();
        let ring = if part.k.is_plain() { 0 } else { 4096 << u8::from(part.types.wide) };
        stages.max(finished) + ring
    }

    /// Returns every config without split-K.
    fn all() -> impl Iterator<Item = Self> {
        combinations(PARAMS).flat_map(|[bm, bn, threads, stages, unroll]| {
            Engine::ALL.map(|engine| Self { engine, bm, bn, threads, stages, unroll, blocks: 0 })
        })
    }

    /// The registers that hold a thread's sums.
    fn sums(&self, part: &Contraction) -> u64 {
        self.bm * self.bn / self.threads * part.types.sum().size() / 4
    }

    /// Estimates the registers that hold a thread's loads in flight and its row offsets.
    fn loads(&self, job: &GemmJob, device: &Device) -> u64 {
        let registers = [(A, self.bm), (B, self.bn)].map(|(operand, width)| {
            let access = job.accesses[operand];
            let bytes = access.pack * job.part.types.element.size();
            let loads = width * LINE / bytes / self.threads;
            let waiting = if has_async_copy(device) && bytes >= 4 { 0 } else { bytes.div_ceil(4) };
            let rows =
                if access.along == FastAxis::K { loads.div_ceil(8 / bytes.min(8)) } else { 2 };
            loads * waiting + rows
        });
        registers.into_iter().sum()
    }

    fn fits(&self, job: &GemmJob, device: &Device) -> bool {
        let (part, is_lanes) = (&job.part, self.engine == Engine::Lanes);
        let [m, n] = [part.m.len(), part.n.count].map(|size| size.next_power_of_two().max(64));
        let rounds = part.k.len().div_ceil(round(part));
        let max_stages = if has_async_copy(device) { rounds.max(2) } else { 2 };
        (self.unroll > 1) == is_lanes
            && self.engine.rate(part.types, device).is_some()
            && (self.engine != Engine::Wgmma || 2 * self.bm >= self.threads)
            && self.sums(part) <= 128
            && self.sums(part) + self.loads(job, device) <= 184
            && self.shared_memory(part) <= shared_memory_limit(device)
            && self.stages <= max_stages
            && self.bm <= m.max(128)
            && self.bn <= n
    }

    /// Estimates the occupancy: the blocks that one compute unit can run at once.
    fn resident(&self, job: &GemmJob, device: &Device) -> u64 {
        let registers = self.sums(&job.part) + self.loads(job, device).max(64);
        let by_memory = shared_memory_limit(device) / self.shared_memory(&job.part);
        by_memory.min((1 << 16) / self.threads / registers).max(1)
    }

    /// Estimates the time in cycles on the busiest compute unit. The coefficients are heuristic,
    /// and only choose the default and the configs to measure.
    fn estimate(&self, job: &GemmJob, sharing: KSharing, device: &Device) -> f64 {
        let (part, units) = (&job.part, units(device));
        let (turns, depth, is_shared) = if sharing == KSharing::Stream {
            let turns = self.tiles(part) as f64 / units as f64;
            (turns, part.k.len().next_multiple_of(round(part)), false)
        } else {
            let [slices, depth] = self.slices(part);
            ((self.tiles(part) * slices).div_ceil(units) as f64, depth, slices > 1)
        };
        let area = (self.bm * self.bn) as f64;
        let rereads = match self.engine {
            Engine::Wgmma => 16.0 / self.bn as f64,
            _ => 3.0 / (area / self.threads as f64).sqrt(),
        };
        let products = area * (1.0 + rereads) / self.engine.rate(part.types, device).unwrap_or(1.0);
        let moving = |operand: usize, elements: f64, bytes_a_cycle: f64| {
            let size = part.types.element.size() as f64;
            let narrowness = WIDEST as f64 / (job.accesses[operand].pack as f64 * size);
            elements * size * narrowness.max(1.0).sqrt() / bytes_a_cycle
        };
        let loads = moving(A, self.bm as f64, 48.0) + moving(B, self.bn as f64, 48.0);
        let stores = if is_shared { area / 2.0 } else { moving(C, area, 24.0) };
        let wanted = if sharing == KSharing::Stream { self.blocks / units } else { turns as u64 };
        let together = self.resident(job, device).min(wanted.max(1)) as f64;
        let stalls = 1.0 + 0.3 / (together * (self.stages - 1) as f64);
        let idleness = (256.0 / (together * self.threads as f64)).max(1.0).sqrt();
        let sums = depth as f64 * (products.max(loads) + products.min(loads) / 4.0);
        let gathering = if sharing == KSharing::Stream { together * area / 2.0 } else { 0.0 };
        6000.0
            + gathering
            + turns * (sums * stalls * idleness + (stores + 2000.0) / together.sqrt())
    }
}

/// Whether split-K could help some job, because its K is long and its tiles are too few.
fn is_worth_splitting(jobs: &[GemmJob], device: &Device) -> bool {
    jobs.iter().any(|GemmJob { part, .. }| {
        let tiles = part.m.len().div_ceil(128) * part.n.count.div_ceil(128) * part.batch.count;
        part.k.len() >= 2 * MIN_ROUNDS * round(part) && tiles <= 2 * units(device)
    })
}

/// Whether any config really splits K. If only small tiles fit, they may already fill the device.
pub(crate) fn can_split(jobs: &[GemmJob], device: &Device) -> bool {
    let blocks = BLOCKS_PER_UNIT[BLOCKS_PER_UNIT.len() - 1] * units(device);
    let splits = |it: Staging| {
        jobs.iter().all(|job| it.fits(job, device))
            && jobs.iter().any(|job| Staging { blocks, ..it }.slices(&job.part)[0] > 1)
    };
    is_worth_splitting(jobs, device) && Staging::all().any(splits)
}

/// The stagings worth trying, with the one of least estimated time as the default.
pub(crate) fn space(jobs: &[GemmJob], device: &Device, sharing: KSharing) -> Space {
    let (units, sample) = (units(device), &jobs[..jobs.len().min(SAMPLED_JOBS)]);
    let splits = sharing != KSharing::Whole && is_worth_splitting(jobs, device);
    let mut options = Vec::new();
    for whole in Staging::all().filter(|it| jobs.iter().all(|job| it.fits(job, device))) {
        let shared = BLOCKS_PER_UNIT.map(|each| Staging { blocks: each * units, ..whole });
        if sharing == KSharing::Stream {
            let most = whole.resident(&jobs[0], device) * units;
            options.extend(shared.into_iter().filter(|it| it.blocks <= most));
            continue;
        }
        let mut distinct: Vec<_> =
            [whole].into_iter().chain(shared.into_iter().filter(|_| splits)).collect();
        distinct.dedup_by_key(|it| jobs.iter().map(|job| it.slices(&job.part)[0]).sum::<u64>());
        options.extend(distinct.into_iter().skip((sharing == KSharing::Split).into()));
    }
    let estimate = |it: &Staging| sample.iter().map(|job| it.estimate(job, sharing, device)).sum();
    shortlist(options, estimate, MAX_SLOWDOWN, |it| {
        let blocks = (splits || sharing == KSharing::Stream).then_some((BLOCKS, it.blocks));
        let sizes = it.macros().chain(blocks).map(|(name, size)| (name, Value::from(size)));
        [(ENGINE, it.engine.name().into())].into_iter().chain(sizes).collect()
    })
}
