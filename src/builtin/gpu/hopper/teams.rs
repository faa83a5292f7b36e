//! The configs of the persistent kernel: which are worth trying, and which to start from.

use super::boxes::{BOX, Product, Products};
use crate::builtin::gpu::gemm::contraction::{A, B, C};
use crate::builtin::gpu::gemm::staging::LINE;
use crate::builtin::gpu::gemm::tiling::BLOCKS;
use crate::builtin::gpu::shortlist::{TypedConfig, shortlist};
use crate::builtin::gpu::{Params, choices, combinations, units};
use crate::{Config, Device, Result, Space};

/// The parameters of `kernels/hopper/persistent.hip`, with their values.
const PARAMS: Params = [
    ("BM", &[64, 128, 192, 256]),
    ("BN", &[64, 128, 192, 256]),
    ("TEAMS", &[1, 2]),
    ("MULTICAST", &[0, 1, 2]),
    ("SPLIT", &[0, 1, 2]),
];
const MAX_BLOCKS: u64 = 1 << 10;
const SHARED_MEMORY: u64 = 227 << 10;
/// The boxes of results that a warpgroup may have on their way out. More would cost a stage.
const SLOTS: u64 = 2;
/// A stage has two barriers of eight bytes.
const BARRIER_BYTES: u64 = 16;
const MAX_STAGES: u64 = 8;
/// The fewest rounds in a split-K slice.
const MIN_ROUNDS: u64 = 4;
/// A config estimated at more than this many times the best is not measured. The margin is a
/// judgement of how wrong the estimate can be.
const MAX_SLOWDOWN: f64 = 1.25;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Teams {
    bm: u64,
    bn: u64,
    count: u64,
    /// The two blocks of a cluster share A if this is 1, and B if it is 2.
    multicast: u64,
    /// K is split until each block has this many tiles. Zero turns split-K off.
    split: u64,
    blocks: u64,
}

impl TypedConfig for Teams {
    fn read(config: &Config) -> Result<Self> {
        Ok(Self::new(choices(config, PARAMS)?, config.int(BLOCKS)?))
    }
}

impl Teams {
    fn new([bm, bn, count, multicast, split]: [u64; 5], blocks: u64) -> Self {
        Self { bm, bn, count, multicast, split, blocks }
    }

    fn values(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
        let values = [self.bm, self.bn, self.count, self.multicast, self.split];
        PARAMS.into_iter().map(|(name, _)| name).zip(values).chain([(BLOCKS, self.blocks)])
    }

    /// The sizes that the kernel is compiled for.
    pub fn macros(&self, product: &Product) -> [(&'static str, u64); 8] {
        [
            ("BM", self.bm),
            ("BN", self.bn),
            ("THREADS", 128 * self.warpgroups()),
            ("TEAMS", self.count),
            ("STAGES", self.stages(product)),
            ("SLOTS", SLOTS),
            ("A_SHARED", self.shares()[A]),
            ("B_SHARED", self.shares()[B]),
        ]
    }

    /// Returns 1 for each of A and B that a cluster shares.
    fn shares(&self) -> [u64; 2] {
        [1, 2].map(|input| (self.multicast == input).into())
    }

    /// The warpgroups of a team.
    fn warpgroups(&self) -> u64 {
        match (self.count, self.bm) {
            (2, _) => 1,
            (_, 256) => 2,
            (_, bm) => bm / BOX,
        }
    }

    /// The threads of a block, which has one more warpgroup to load the inputs.
    pub fn threads(&self) -> u64 {
        128 * (self.count * self.warpgroups() + 1)
    }

    pub fn cluster(&self) -> u64 {
        1 + u64::from(self.multicast > 0)
    }

    /// The clusters that the device runs at once.
    pub fn clusters(&self) -> u64 {
        self.blocks / self.cluster()
    }

    fn stage_bytes(&self) -> u64 {
        (self.bm + self.bn) * LINE + BARRIER_BYTES
    }

    /// The bytes of the results on their way out, and of the zeros for any gaps.
    fn result_bytes(&self, product: &Product) -> u64 {
        (self.count * self.warpgroups() * SLOTS + u64::from(product.has_gaps())) * BOX * LINE
    }

    fn stages(&self, product: &Product) -> u64 {
        ((SHARED_MEMORY - self.result_bytes(product)) / self.stage_bytes()).min(MAX_STAGES)
    }

    pub fn shared_memory(&self, product: &Product) -> u64 {
        self.stages(product) * self.stage_bytes() + self.result_bytes(product)
    }

    /// Counts the pieces along `m` and `n`. A piece has a tile for each block of a cluster.
    pub fn pieces(&self, product: &Product) -> [u64; 2] {
        let ([m, n, _], [a, b]) = (product.sizes(), self.shares());
        [m.div_ceil(self.bm << b), n.div_ceil(self.bn << a)]
    }

    /// Returns the number of split-K slices, and the length of each along K.
    pub fn slices(&self, product: &Product) -> [u64; 2] {
        let ([down, across], rounds) = (self.pieces(product), product.sizes()[2].div_ceil(BOX));
        let can_split = !product.operands[C].is_im2col() && !product.has_gaps();
        let wanted = self.split * self.clusters() / (down * across * product.batch);
        let slices = if can_split { wanted.min(rounds / MIN_ROUNDS).max(1) } else { 1 };
        let depth = rounds.div_ceil(slices);
        [rounds.div_ceil(depth), depth * BOX]
    }

    /// Whether a thread can hold its sums, and the grid has a cluster.
    pub fn fits(&self) -> bool {
        self.bm * self.bn <= 128 * 128 * self.warpgroups()
            && (self.cluster()..=MAX_BLOCKS).contains(&self.blocks)
    }

    /// Whether the product fills a tile, and gives both blocks of a cluster something to do.
    fn suits(&self, product: &Product) -> bool {
        let ([m, n, _], [a, b]) = (product.sizes(), self.shares());
        self.bm + b * BOX < m + BOX && self.bn + a * BOX < n + BOX
    }

    /// Estimates the time in cycles, as a soft maximum of the busiest block's time and that of
    /// memory. The coefficients are heuristic, and only choose the default and the configs to
    /// measure.
    fn estimate(&self, product: &Product) -> f64 {
        let ([down, across], [slices, depth]) = (self.pieces(product), self.slices(product));
        let turns = (down * across * product.batch * slices).div_ceil(self.clusters()) as f64;
        let ([a, b], area) = (self.shares(), (self.bm * self.bn) as f64);
        let lines = (self.bm + self.bn) as f64 - 0.2 * (a * self.bm + b * self.bn) as f64;
        let sums = (depth / BOX) as f64 * ((area / 32.0).max(1.8 * lines) + 0.3 * lines);
        let stores = 400.0 + area / 10.0 / self.warpgroups() as f64;
        let busy = match self.count {
            1 => turns * (sums + stores),
            _ => turns * sums.max(sums.midpoint(stores)) + stores,
        };
        let [a, b, c] = product.operands.each_ref().map(|it| it.elements() / self.blocks as f64);
        let memory = (a + b + c * product.gaps.len() as f64) / 9.5;
        let reduction = if slices > 1 { 2000.0 + 0.3 * slices as f64 * c } else { 0.0 };
        let launch = 4500.0 + 500.0 * self.cluster() as f64;
        launch + (busy.powi(4) + memory.powi(4)).powf(0.25) + reduction
    }
}

/// The configs worth trying, with the one of least estimated time as the default.
pub(super) fn space(Products { all, .. }: Products, device: &Device) -> Space {
    let blocks = units(device).min(MAX_BLOCKS);
    let splits_more = |it: &Teams| {
        let less = Teams { split: it.split.saturating_sub(1), ..*it };
        it.split == 0 || all.iter().any(|one| it.slices(one) != less.slices(one))
    };
    let options = (combinations(PARAMS).map(|values| Teams::new(values, blocks)))
        .filter(|it| it.fits() && all.iter().all(|one| it.suits(one)) && splits_more(it));
    let estimate = |it: &Teams| all.iter().map(|product| it.estimate(product)).sum();
    shortlist(options.collect(), estimate, MAX_SLOWDOWN, |it| {
        it.values().map(|(name, value)| (name, value.into())).collect()
    })
}
