//! Gradient-boosted regression trees on binned features.

use fastrand::Rng;

const BINS: usize = 32;
const LEARNING_RATE: f32 = 0.08;
const MAX_DEPTH: usize = 7;
/// A tree is as deep as leaves this many rows to a leaf on average.
const ROWS_PER_LEAF: usize = 32;
/// Shrinks a leaf as if it held this many more rows with no error.
const SHRINKAGE: f32 = 4.0;
/// Each tree sees this share of the rows, up to a limit, and this share of the features.
const ROW_SHARE: f32 = 0.6;
const MAX_SAMPLED: usize = 8192;
const FEATURE_SHARE: f32 = 0.4;
/// In sampling, a row that is predicted exactly counts as off by this much.
const EASY_ROW: f32 = 0.05;

const LANES: usize = 32;

/// A sum of trees of equal depth.
#[derive(Default)]
pub(super) struct Forest {
    trees: Vec<Tree>,
}

/// A complete binary tree. The children of node `n` are `2n + 1` and `2n + 2`.
struct Tree {
    splits: Vec<Split>,
    leaves: Vec<f32>,
}

/// Rows go right if the feature is above the threshold, which is the upper edge of `bin`.
#[derive(Clone, Copy)]
struct Split {
    feature: u16,
    bin: u8,
    threshold: f32,
}

/// Sends every row left.
const NO_SPLIT: Split = Split { feature: 0, bin: u8::MAX, threshold: f32::INFINITY };

/// One feature of the training rows.
pub(super) struct Binned {
    edges: Vec<f32>,
    bins: Vec<u8>,
}

/// The weighted residuals of one or more rows.
#[derive(Clone, Copy, Default)]
pub(super) struct Sum {
    pub total: f32,
    pub weight: f32,
}

impl Binned {
    pub(super) fn new(values: &[f32]) -> Self {
        let mut sample: Vec<f32> =
            values.iter().copied().step_by(values.len() / 4096 + 1).collect();
        sample.sort_by(f32::total_cmp);
        let mut distinct = sample.clone();
        distinct.dedup();
        let source = if distinct.len() <= BINS { &distinct } else { &sample };
        let mut edges: Vec<f32> =
            (0..BINS).filter_map(|at| source.get(at * source.len() / BINS)).copied().collect();
        edges.dedup();
        edges.retain(|edge| Some(edge) != distinct.last());
        edges.truncate(BINS - 1);
        let bins =
            values.iter().map(|value| edges.partition_point(|edge| edge < value) as u8).collect();
        Self { edges, bins }
    }
}

impl Sum {
    pub(super) fn of(residual: f32, weight: f32) -> Self {
        Self { total: weight * residual, weight }
    }

    pub(super) fn add(&mut self, other: Self) {
        self.total += other.total;
        self.weight += other.weight;
    }

    fn leaf(self) -> f32 {
        self.total / (self.weight + SHRINKAGE)
    }

    /// How much a leaf for these rows would take off the squared error.
    fn gain(self) -> f32 {
        self.total * self.leaf()
    }
}

impl Forest {
    /// Adds a tree that fits `residuals`, and adds its output to each row's prediction.
    pub(super) fn grow(&mut self, features: &[Binned], residuals: &[Sum], predictions: &mut [f32]) {
        let mut rng = Rng::with_seed(self.trees.len() as u64);
        let mut chosen: Vec<usize> =
            (0..features.len()).filter(|&at| !features[at].edges.is_empty()).collect();
        let feature_share = FEATURE_SHARE.max(4.0 / chosen.len() as f32);
        chosen.retain(|_| rng.f32() < feature_share);
        let (rows, sampled) = sample(residuals, &mut rng);
        let depth = ((residuals.len() / ROWS_PER_LEAF).max(8).ilog2() as usize).min(MAX_DEPTH);
        let tree = Tree::grow(depth, features, &chosen, &rows, &sampled);
        for (chunk, predictions) in predictions.chunks_mut(LANES).enumerate() {
            let leaves = descend(
                predictions.len(),
                |_| &tree,
                |split, lane| {
                    features[usize::from(split.feature)].bins[chunk * LANES + lane] > split.bin
                },
            );
            predictions.iter_mut().zip(leaves).for_each(|(sum, leaf)| *sum += leaf);
        }
        self.trees.push(tree);
    }

    /// A prediction for each row of features.
    pub(super) fn predict(&self, rows: &[Vec<f32>]) -> Vec<f32> {
        let mut sums = vec![0.0; rows.len()];
        for trees in self.trees.chunks(LANES) {
            for (sum, row) in sums.iter_mut().zip(rows) {
                let goes_right =
                    |split: Split, _| row[usize::from(split.feature)] > split.threshold;
                *sum += descend(trees.len(), |lane| &trees[lane], goes_right).sum::<f32>();
            }
        }
        sums
    }
}

/// Draws the rows for one tree, those with large residuals more often, and scales each so
/// that sums keep their expected value.
fn sample(residuals: &[Sum], rng: &mut Rng) -> (Vec<usize>, Vec<Sum>) {
    let importance = |sum: &Sum| sum.total.abs() + EASY_ROW * sum.weight;
    let wanted = (ROW_SHARE * residuals.len() as f32).min(MAX_SAMPLED as f32);
    let scale = wanted / residuals.iter().map(importance).sum::<f32>();
    let drawn = residuals.iter().enumerate().filter_map(|(row, sum)| {
        let chance = (scale * importance(sum)).min(1.0);
        (rng.f32() < chance)
            .then(|| (row, Sum { total: sum.total / chance, weight: sum.weight / chance }))
    });
    drawn.unzip()
}

impl Tree {
    fn grow(
        depth: usize,
        features: &[Binned],
        chosen: &[usize],
        rows: &[usize],
        residuals: &[Sum],
    ) -> Self {
        let gather = |&at: &usize| rows.iter().map(|&row| features[at].bins[row]).collect();
        let sampled: Vec<Vec<u8>> = chosen.iter().map(gather).collect();
        // Each row's node, counted within its level.
        let mut nodes = vec![0usize; rows.len()];
        let mut splits = Vec::new();
        for level in 0..depth {
            let mut best = vec![(0.0, NO_SPLIT); 1 << level];
            for (&feature, bins) in chosen.iter().zip(&sampled) {
                let edges = &features[feature].edges;
                let width = edges.len() + 1;
                let mut histograms = vec![Sum::default(); width << level];
                for ((node, &bin), residual) in nodes.iter().zip(bins).zip(residuals) {
                    histograms[node * width + usize::from(bin)].add(*residual);
                }
                for (best, histogram) in best.iter_mut().zip(histograms.chunks(width)) {
                    let (gain, bin) = best_cut(histogram);
                    if gain > best.0 {
                        let (feature, threshold) = (feature as u16, edges[bin]);
                        *best = (gain, Split { feature, bin: bin as u8, threshold });
                    }
                }
            }
            for (node, &row) in nodes.iter_mut().zip(rows) {
                let split = best[*node].1;
                *node = 2 * *node
                    + usize::from(features[usize::from(split.feature)].bins[row] > split.bin);
            }
            splits.extend(best.iter().map(|(_, split)| *split));
        }
        let mut sums = vec![Sum::default(); 1 << depth];
        nodes.iter().zip(residuals).for_each(|(&node, residual)| sums[node].add(*residual));
        Self { splits, leaves: sums.iter().map(|sum| LEARNING_RATE * sum.leaf()).collect() }
    }
}

/// The leaves that up to [`LANES`] descents of equally deep trees end in. They go side by side,
/// so that the processor overlaps their loads.
fn descend<'a>(
    lanes: usize,
    tree: impl Fn(usize) -> &'a Tree,
    goes_right: impl Fn(Split, usize) -> bool,
) -> impl Iterator<Item = f32> {
    let mut nodes = [0; LANES];
    for _ in 0..tree(0).leaves.len().ilog2() {
        for (lane, node) in nodes[..lanes].iter_mut().enumerate() {
            *node = 2 * *node + 1 + usize::from(goes_right(tree(lane).splits[*node], lane));
        }
    }
    (0..lanes).map(move |lane| tree(lane).leaves[nodes[lane] - tree(lane).splits.len()])
}

/// The gain of the best cut, and the last bin to its left.
fn best_cut(histogram: &[Sum]) -> (f32, usize) {
    let mut whole = Sum::default();
    histogram.iter().for_each(|sum| whole.add(*sum));
    let (mut left, mut best) = (Sum::default(), (whole.gain(), 0));
    for (bin, sum) in histogram[..histogram.len() - 1].iter().enumerate() {
        left.add(*sum);
        let right = Sum { total: whole.total - left.total, weight: whole.weight - left.weight };
        let gain = left.gain() + right.gain();
        if gain > best.0 && right.weight > 0.0 {
            best = (gain, bin);
        }
    }
    (best.0 - whole.gain(), best.1)
}
