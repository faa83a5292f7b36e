//! Gradient-boosted regression trees for weighted squared error, with histogram-based splits.
//!
//! The hyperparameters are conventional values, not derived ones. `benches/predict.rs` shows the
//! effect of changing them.

use fastrand::Rng;

/// The most histogram bins per feature. Sizes and parameters have few distinct values.
const BINS: usize = 32;
/// The shrinkage applied to each tree. A small rate overfits less but needs more rounds.
const LEARNING_RATE: f32 = 0.08;
/// Trees are complete, so each further level doubles the histograms and the leaves.
const MAX_DEPTH: usize = 7;
/// The depth is chosen so that a leaf averages at least this many rows, which limits overfitting.
/// The depth is never below three.
const ROWS_PER_LEAF: usize = 32;
/// The L2 regularisation of leaf values (lambda), which is added to a leaf's total weight.
const L2_REGULARISATION: f32 = 4.0;
/// The expected fraction of the rows that each tree is fitted to.
const ROW_SHARE: f32 = 0.6;
/// The cap on a tree's expected sample, which bounds the cost of finding its splits.
const MAX_SAMPLED: usize = 8192;
/// The fraction of the features that each tree may split on (column subsampling).
const FEATURE_SHARE: f32 = 0.4;
/// This is added to each absolute residual in sampling, so that a well-fitted row can still be
/// drawn and its inverse-probability weight stays bounded.
const SAMPLING_FLOOR: f32 = 0.05;

/// The number of tree traversals that [`descend`] interleaves.
const LANES: usize = 32;

/// A boosted ensemble, which predicts the sum of its trees. All trees have the same depth.
#[derive(Default)]
pub(super) struct Ensemble {
    trees: Vec<RegressionTree>,
}

/// A complete binary tree. The children of node `n` are `2n + 1` and `2n + 2`.
struct RegressionTree {
    splits: Vec<TreeSplit>,
    leaves: Vec<f32>,
}

/// Rows go right if the feature is above the threshold, which is the upper edge of `bin`.
#[derive(Clone, Copy)]
struct TreeSplit {
    feature: u16,
    bin: u8,
    threshold: f32,
}

/// A split that sends every row left. It fills the nodes where no split has any gain.
const NO_SPLIT: TreeSplit = TreeSplit { feature: 0, bin: u8::MAX, threshold: f32::INFINITY };

/// One feature of the training rows, quantised into bins at its quantiles.
pub(super) struct Binned {
    edges: Vec<f32>,
    bins: Vec<u8>,
}

/// The sum of weighted residuals and the sum of weights of some rows. For squared error, these are
/// the negative gradient and the Hessian.
#[derive(Clone, Copy, Default)]
pub(super) struct ResidualSum {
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

impl ResidualSum {
    pub(super) fn of(residual: f32, weight: f32) -> Self {
        Self { total: weight * residual, weight }
    }

    pub(super) fn add(&mut self, other: Self) {
        self.total += other.total;
        self.weight += other.weight;
    }

    fn leaf(self) -> f32 {
        self.total / (self.weight + L2_REGULARISATION)
    }

    /// Returns the reduction in regularised squared error from giving these rows one leaf.
    fn gain(self) -> f32 {
        self.total * self.leaf()
    }
}

impl Ensemble {
    /// Adds a tree that fits `residuals`, and adds its output to each row's prediction.
    pub(super) fn grow(
        &mut self,
        features: &[Binned],
        residuals: &[ResidualSum],
        predictions: &mut [f32],
    ) {
        let mut rng = Rng::with_seed(self.trees.len() as u64);
        let mut chosen: Vec<usize> =
            (0..features.len()).filter(|&at| !features[at].edges.is_empty()).collect();
        let feature_share = FEATURE_SHARE.max(4.0 / chosen.len() as f32);
        chosen.retain(|_| rng.f32() < feature_share);
        let (rows, sampled) = sample(residuals, &mut rng);
        let depth = ((residuals.len() / ROWS_PER_LEAF).max(8).ilog2() as usize).min(MAX_DEPTH);
        let tree = RegressionTree::grow(depth, features, &chosen, &rows, &sampled);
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
                    |split: TreeSplit, _| row[usize::from(split.feature)] > split.threshold;
                *sum += descend(trees.len(), |lane| &trees[lane], goes_right).sum::<f32>();
            }
        }
        sums
    }
}

/// Draws one tree's rows by importance sampling, with probabilities proportional to their
/// gradients. Each drawn row is divided by its probability, so histogram sums stay unbiased.
fn sample(residuals: &[ResidualSum], rng: &mut Rng) -> (Vec<usize>, Vec<ResidualSum>) {
    let importance = |sum: &ResidualSum| sum.total.abs() + SAMPLING_FLOOR * sum.weight;
    let wanted = (ROW_SHARE * residuals.len() as f32).min(MAX_SAMPLED as f32);
    let scale = wanted / residuals.iter().map(importance).sum::<f32>();
    let drawn = residuals.iter().enumerate().filter_map(|(row, sum)| {
        let chance = (scale * importance(sum)).min(1.0);
        (rng.f32() < chance)
            .then(|| (row, ResidualSum { total: sum.total / chance, weight: sum.weight / chance }))
    });
    drawn.unzip()
}

impl RegressionTree {
    fn grow(
        depth: usize,
        features: &[Binned],
        chosen: &[usize],
        rows: &[usize],
        residuals: &[ResidualSum],
    ) -> Self {
        let gather = |&at: &usize| rows.iter().map(|&row| features[at].bins[row]).collect();
        let sampled: Vec<Vec<u8>> = chosen.iter().map(gather).collect();
        // `nodes` holds each row's node, numbered within the current level.
        let mut nodes = vec![0usize; rows.len()];
        let mut splits = Vec::new();
        for level in 0..depth {
            let mut best = vec![(0.0, NO_SPLIT); 1 << level];
            for (&feature, bins) in chosen.iter().zip(&sampled) {
                let edges = &features[feature].edges;
                let width = edges.len() + 1;
                let mut histograms = vec![ResidualSum::default(); width << level];
                for ((node, &bin), residual) in nodes.iter().zip(bins).zip(residuals) {
                    histograms[node * width + usize::from(bin)].add(*residual);
                }
                for (best, histogram) in best.iter_mut().zip(histograms.chunks(width)) {
                    let (gain, bin) = best_split(histogram);
                    if gain > best.0 {
                        let (feature, threshold) = (feature as u16, edges[bin]);
                        *best = (gain, TreeSplit { feature, bin: bin as u8, threshold });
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
        let mut sums = vec![ResidualSum::default(); 1 << depth];
        nodes.iter().zip(residuals).for_each(|(&node, residual)| sums[node].add(*residual));
        Self { splits, leaves: sums.iter().map(|sum| LEARNING_RATE * sum.leaf()).collect() }
    }
}

/// Traverses up to [`LANES`] trees of equal depth and returns their leaf values. The traversals are
/// interleaved, so that the processor overlaps their loads.
fn descend<'a>(
    lanes: usize,
    tree: impl Fn(usize) -> &'a RegressionTree,
    goes_right: impl Fn(TreeSplit, usize) -> bool,
) -> impl Iterator<Item = f32> {
    let mut nodes = [0; LANES];
    for _ in 0..tree(0).leaves.len().ilog2() {
        for (lane, node) in nodes[..lanes].iter_mut().enumerate() {
            *node = 2 * *node + 1 + usize::from(goes_right(tree(lane).splits[*node], lane));
        }
    }
    (0..lanes).map(move |lane| tree(lane).leaves[nodes[lane] - tree(lane).splits.len()])
}

/// Returns the gain of the best split, and the last bin on its left side.
fn best_split(histogram: &[ResidualSum]) -> (f32, usize) {
    let mut whole = ResidualSum::default();
    histogram.iter().for_each(|sum| whole.add(*sum));
    let (mut left, mut best) = (ResidualSum::default(), (whole.gain(), 0));
    for (bin, sum) in histogram[..histogram.len() - 1].iter().enumerate() {
        left.add(*sum);
        let right =
            ResidualSum { total: whole.total - left.total, weight: whole.weight - left.weight };
        let gain = left.gain() + right.gain();
        if gain > best.0 && right.weight > 0.0 {
            best = (gain, bin);
        }
    }
    (best.0 - whole.gain(), best.1)
}
