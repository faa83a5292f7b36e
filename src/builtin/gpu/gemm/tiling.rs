//! The configs of the tiled kernel: which are worth trying, and which to start from.

use super::contraction::Contraction;
use crate::builtin::gpu::shortlist::{TypedConfig, shortlist};
use crate::builtin::gpu::{Params, choices, combinations, units};
use crate::{Config, Device, Result, Space};

/// The parameters of `kernels/gemm/tile.hip`, with their values.
const PARAMS: Params = [
    ("BM", &[32, 64, 128, 256]),
    ("BN", &[16, 32, 64, 128, 256]),
    ("BK", &[8, 16]),
    ("TM", &[4, 8, 16]),
    ("TN", &[4, 8]),
];
/// The parameter that splits K until a launch has about this many blocks. Zero turns split-K off.
/// Unlike a count of slices, a good value carries over to other tiles and problems.
pub(crate) const BLOCKS: &str = "BLOCKS";
const BLOCKS_PER_UNIT: [u64; 7] = [1, 2, 4, 6, 8, 12, 16];
/// The shortest split-K slice. A shorter one does not pay for its reduction.
const MIN_SLICE: u64 = 64;
/// The rough cost of a launch, in multiply-adds of one compute unit.
const LAUNCH_COST: f64 = 1e6;
/// A tiling estimated at more than this many times the best is not measured. The margin is a
/// judgement of how wrong the estimate can be.
const MAX_SLOWDOWN: f64 = 1.5;

/// Whether a solver uses split-K.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Splitting {
    Never,
    Optional,
    Always,
}

/// How a contraction is cut into blocks.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Tiling {
    pub bm: u64,
    bn: u64,
    bk: u64,
    tm: u64,
    tn: u64,
    blocks: u64,
}

impl TypedConfig for Tiling {
    fn read(config: &Config) -> Result<Self> {
        let [bm, bn, bk, tm, tn] = choices(config, PARAMS)?;
        let blocks = config.get(BLOCKS).map_or(Ok(0), |_| config.int(BLOCKS))?;
        Ok(Self { bm, bn, bk, tm, tn, blocks })
    }
}

impl Tiling {
    /// The values that the kernel is compiled for.
    pub fn macros(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
        let values = [self.bm, self.bn, self.bk, self.tm, self.tn];
        PARAMS.into_iter().map(|(name, _)| name).zip(values)
    }

    pub fn threads(&self) -> u64 {
        self.bm / self.tm * (self.bn / self.tn)
    }

    pub fn tiles(&self, part: &Contraction) -> u64 {
        part.m.len().div_ceil(self.bm) * part.n.count.div_ceil(self.bn) * part.batch.count
    }

    /// Returns the number of split-K slices, and the length of each along K.
    pub fn slices(&self, part: &Contraction) -> [u64; 2] {
        let wanted = (self.blocks / self.tiles(part)).min(part.k.len() / MIN_SLICE).max(1);
        let depth = part.k.len().div_ceil(wanted).next_multiple_of(self.bk);
        [part.k.len().div_ceil(depth), depth]
    }

    /// Returns every tiling without split-K.
    fn all() -> impl Iterator<Item = Self> {
        combinations(PARAMS).map(|[bm, bn, bk, tm, tn]| Self { bm, bn, bk, tm, tn, blocks: 0 })
    }

    /// The registers that hold a thread's sums, and those that hold its loads.
    fn registers(&self, part: &Contraction) -> [u64; 2] {
        let loads = (self.bm + self.bn) * self.bk / self.threads();
        [self.tm * self.tn, loads].map(|count| count * part.types.sum().size() / 4)
    }

    fn fits(&self, part: &Contraction, device: &Device) -> bool {
        // Shared memory holds two buffers of padded tiles, and up to 4096 bytes for the ring of K
        // offsets.
        let tiles = 2 * self.bk * (self.bm + self.bn + 10) * part.types.sum().size();
        let [sums, loads] = self.registers(part);
        (64..=device.max_block_threads.min(256).into()).contains(&self.threads())
            && tiles + 4096 <= device.shared_memory.into()
            && [1, 2].contains(&(self.tm / self.tn))
            && (sums <= 64 || sums == 128 && self.bk == 8)
            && loads <= 24
    }

    /// Whether the tile suits the problem: it is not mostly empty, nor too small for a large
    /// problem.
    fn suits(&self, part: &Contraction, units: u64) -> bool {
        let [m, n] = [part.m.len(), part.n.count].map(u64::next_power_of_two);
        let is_large = m.min(n) >= 64 && part.outputs() >= units * 128 * 128;
        let is_small = self.tm * self.tn == 16 || self.bm * self.bn < 64 * 64;
        self.bm <= m.max(64) && self.bn <= n.max(32) && !(is_large && is_small)
    }

    /// Estimates the time in multiply-adds on the busiest compute unit. The coefficients are
    /// heuristic, and only choose the default and the configs to measure.
    fn estimate(&self, part: &Contraction, units: u64) -> f64 {
        let [slices, depth] = self.slices(part);
        let rounds = (self.tiles(part) * slices).div_ceil(units) as f64;
        let [bm, bn, bk, tm, tn] = [self.bm, self.bn, self.bk, self.tm, self.tn].map(|n| n as f64);
        let shared_loads = 1.0 / tm + 1.0 / tn;
        let global_loads = 12.0 * (1.0 / bm + 1.0 / bn);
        let [sums, loads] = self.registers(part);
        // These tiles have high register pressure, which lowers occupancy.
        let is_crowded = sums > 64 || sums == 64 && self.bk == 8 && loads > 8;
        let crowding = if is_crowded { 0.2 } else { 0.0 };
        let product = 1.0 + shared_loads + global_loads + 0.5 / bk + crowding;
        let stores = if slices > 1 { 96.0 } else { 32.0 };
        let idleness = (512.0 / (rounds * self.threads() as f64)).max(1.0).sqrt();
        LAUNCH_COST + rounds * bm * bn * (depth as f64 * product + stores) * idleness
    }
}

/// Whether split-K could help, because K is long and the tiles are too few for the device.
pub(crate) fn is_worth_splitting(part: &Contraction, device: &Device) -> bool {
    let largest = Tiling { bm: 128, bn: 128, bk: 8, tm: 8, tn: 8, blocks: 0 };
    part.k.len() >= 2 * MIN_SLICE && largest.tiles(part) <= 4 * units(device)
}

/// Whether, without split-K, even the smallest tiles leave most of the device idle for a long time.
pub(crate) fn underfills_device(part: &Contraction, device: &Device) -> bool {
    let smallest = Tiling { bm: 32, bn: 32, bk: 8, tm: 4, tn: 4, blocks: 0 };
    part.k.len() > 1 << 14 && smallest.tiles(part) < units(device) / 2
}

/// The tilings worth trying, with the one of least estimated time as the default.
pub(crate) fn space(part: &Contraction, device: &Device, splitting: Splitting) -> Space {
    let units = units(device);
    let splits = splitting != Splitting::Never && is_worth_splitting(part, device);
    let mut targets = vec![0];
    targets.extend(BLOCKS_PER_UNIT.iter().filter(|_| splits).map(|blocks| blocks * units));

    let mut allowed = Vec::new();
    for tile in Tiling::all().filter(|tile| tile.fits(part, device) && tile.suits(part, units)) {
        let mut tilings: Vec<_> = targets.iter().map(|&blocks| Tiling { blocks, ..tile }).collect();
        tilings.dedup_by_key(|tiling| tiling.slices(part));
        let skips_whole =
            splitting == Splitting::Always || splits && underfills_device(part, device);
        allowed.extend(tilings.into_iter().skip(skips_whole.into()));
    }

    let estimate = |tiling: &Tiling| tiling.estimate(part, units);
    shortlist(allowed, estimate, MAX_SLOWDOWN, |tiling| {
        let values = tiling.macros().chain(splits.then_some((BLOCKS, tiling.blocks)));
        values.map(|(name, value)| (name, value.into())).collect()
    })
}
