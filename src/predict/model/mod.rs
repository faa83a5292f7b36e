//! Ranks candidates for a problem that was never measured, from the results of other problems.
//!
//! A distance-weighted vote of the k nearest neighbours gives a ranking at once. After
//! [`Predictor::train`], each solver's gradient-boosted trees rerank the top of it.
//!
//! The constants are heuristic. `benches/predict.rs` shows the effect of changing them.

mod applicability;
mod boost;
mod features;
mod solver_model;
mod table;

use std::sync::{Arc, OnceLock};

use foldhash::HashMap;

use crate::{Config, Problem};
use applicability::Applicability;
pub(crate) use applicability::Fit;
pub(crate) use features::{distance, family, kind};
use solver_model::{Example, SolverModel};
pub(crate) use table::FeatureTable;
use table::ProblemFeatures;

/// The number of nearest neighbours that vote.
const NEIGHBOURS: usize = 12;
/// A neighbour's weight is `(squared distance + DISTANCE_OFFSET)^-WEIGHT_EXPONENT`. The offset
/// keeps the weight finite at distance zero.
const DISTANCE_OFFSET: f32 = 0.25;
const WEIGHT_EXPONENT: f32 = 2.0;
/// A neighbour that timed the solver but not this config votes a speed of zero, with this fraction
/// of its weight. The fraction is small because a search skips most configs.
const MISSING_CONFIG_WEIGHT: f32 = 0.1;
/// The fraction for a neighbour that never timed the solver. It is smaller still, because the
/// solver most likely did not apply there.
const MISSING_SOLVER_WEIGHT: f32 = 0.001;
/// The number of top-voted candidates that the trees rerank, which bounds a prediction's cost.
const SHORTLIST: usize = 64;
/// The most solvers that are ranked although no neighbour has a time for them.
const MAX_UNVOTED_SOLVERS: usize = 32;
/// A config is a contender if it exceeded this fraction of its solver's best speed on some problem.
const CONTENDER_SPEED: f32 = 0.95;
/// The trees' weight in the final score. The neighbours' vote has the rest.
const MODEL_SHARE: f32 = 0.9;

/// The penalty on the squared distance of a problem that was never searched, whose winner says
/// little. It equals the penalty for one different label.
const UNSEARCHED_PENALTY: f32 = 16.0;
/// The penalty for a problem whose times come from a sibling device. It equals one doubling.
const SIBLING_PENALTY: f32 = 1.0;

/// One candidate's time on one problem, which is infinite if it failed.
#[derive(Debug, Clone)]
pub(crate) struct Observation {
    pub solver: Arc<str>,
    pub config: Option<Arc<str>>,
    pub time_ms: f64,
    pub workspace: u64,
    pub deterministic: bool,
}

/// A solver's name and its config, if that was recorded.
#[derive(Debug)]
pub(crate) struct RecordedConfig {
    pub solver: Arc<str>,
    pub text: Option<Arc<str>>,
    pub config: Option<Config>,
    /// Every row of this config is marked deterministic.
    pub deterministic: bool,
    solver_number: usize,
    /// The config came close to its solver's best on some problem. The trees are trained on
    /// contenders only, and score only those.
    is_contender: bool,
}

#[derive(Clone, Copy)]
struct Score {
    candidate: u32,
    /// The candidate's speed as a fraction of the best speed on the problem.
    speed: f32,
    workspace: u64,
}

/// Collects the results of problems and builds a [`Predictor`].
#[derive(Default)]
pub(crate) struct PredictorBuilder {
    known: Predictor,
    candidates: HashMap<(usize, Option<Arc<str>>), u32>,
    solvers: HashMap<Arc<str>, usize>,
}

/// Ranks configs for the problems of one primitive on one device.
#[derive(Default)]
pub(crate) struct Predictor {
    table: FeatureTable,
    candidates: Vec<RecordedConfig>,
    /// Each problem's scores, in the order of the table's rows.
    results: Vec<Vec<Score>>,
    /// Each problem's penalty, which is added to its squared distance.
    penalties: Vec<f32>,
    /// Each solver's inferred applicability, by solver number.
    applicability: Vec<Applicability>,
    /// Each solver's candidate with the highest total score, the highest first.
    best_overall: Vec<usize>,
    models: OnceLock<Vec<Option<SolverModel>>>,
}

/// What a [`Predictor`] expects of one problem.
pub(crate) struct Prediction<'p> {
    predictor: &'p Predictor,
    values: Vec<f32>,
    properties: Vec<applicability::Property>,
    /// Rows of the table with their squared distances, nearest first.
    neighbours: Vec<(usize, f32)>,
}

impl PredictorBuilder {
    /// Adds a problem. If a candidate has several times, the fastest counts.
    pub(crate) fn add(
        &mut self,
        problem: &Problem,
        observations: &[Observation],
        was_searched: bool,
        is_from_sibling: bool,
    ) {
        let best_ms = observations.iter().map(|it| it.time_ms).fold(f64::INFINITY, f64::min);
        if best_ms.is_infinite() {
            return;
        }
        let properties = applicability::properties(problem);
        let mut scores = Vec::with_capacity(observations.len());
        for observation in observations {
            let candidate = self.number(observation);
            let known = &mut self.known.candidates[candidate as usize];
            known.deterministic &= observation.deterministic;
            if observation.time_ms.is_finite() {
                self.known.applicability[known.solver_number]
                    .note(&properties, observation.workspace);
            }
            let speed = (best_ms / observation.time_ms) as f32;
            scores.push(Score { candidate, speed, workspace: observation.workspace });
        }
        scores.sort_by(|a, b| a.candidate.cmp(&b.candidate).then(b.speed.total_cmp(&a.speed)));
        scores.dedup_by_key(|score| score.candidate);
        let candidates = &mut self.known.candidates;
        let solver_of = |score: &Score| candidates[score.candidate as usize].solver_number;
        let mut speeds: Vec<_> = scores.iter().map(|it| (solver_of(it), it)).collect();
        speeds.sort_by(|a, b| a.0.cmp(&b.0).then(b.1.speed.total_cmp(&a.1.speed)));
        for own in speeds.chunk_by(|a, b| a.0 == b.0) {
            for (_, score) in own.iter().filter(|it| it.1.speed > CONTENDER_SPEED * own[0].1.speed)
            {
                candidates[score.candidate as usize].is_contender = true;
            }
        }
        self.known.table.push(problem);
        self.known.results.push(scores);
        let penalties = [(!was_searched, UNSEARCHED_PENALTY), (is_from_sibling, SIBLING_PENALTY)];
        self.known.penalties.push(penalties.iter().filter(|it| it.0).map(|it| it.1).sum());
    }

    fn number(&mut self, observation: &Observation) -> u32 {
        let Predictor { candidates, applicability, .. } = &mut self.known;
        let solver_number = *self.solvers.entry(observation.solver.clone()).or_insert_with(|| {
            applicability.push(Applicability::default());
            applicability.len() - 1
        });
        *self.candidates.entry((solver_number, observation.config.clone())).or_insert_with(|| {
            candidates.push(RecordedConfig {
                solver: observation.solver.clone(),
                text: observation.config.clone(),
                config: observation.config.as_deref().map(Config::from_text),
                deterministic: true,
                solver_number,
                is_contender: false,
            });
            candidates.len() as u32 - 1
        })
    }

    /// Builds the predictor in time linear in the rows. The trees are not yet trained.
    pub(crate) fn finish(self) -> Predictor {
        let mut known = self.known;
        let least = known.penalties.iter().copied().fold(f32::INFINITY, f32::min);
        known.penalties.iter_mut().for_each(|penalty| *penalty -= least);
        let mut totals = vec![0.0; known.candidates.len()];
        known.results.iter().flatten().for_each(|it| totals[it.candidate as usize] += it.speed);
        let mut best_overall: Vec<usize> =
            (0..totals.len()).filter(|&at| totals[at] > 0.0).collect();
        best_overall.sort_by(|&a, &b| totals[b].total_cmp(&totals[a]));
        let mut is_new = vec![true; known.applicability.len()];
        best_overall.retain(|&at| std::mem::take(&mut is_new[known.candidates[at].solver_number]));
        Predictor { best_overall, ..known }
    }
}

impl Predictor {
    pub(crate) fn is_empty(&self) -> bool {
        self.results.is_empty()
    }

    /// Fits the trees, which can take seconds. Other threads may rank meanwhile, and a second
    /// call waits for the first. It ends early once the result is no longer wanted.
    pub(crate) fn train(&self, is_wanted: impl Fn() -> bool) {
        self.models.get_or_init(|| {
            let shape = |row| self.table.shape(&self.table.values_at(row));
            let shapes: Vec<_> = (0..self.results.len()).map(shape).collect();
            let mut examples: Vec<_> = self.applicability.iter().map(|_| Vec::new()).collect();
            // A problem with a single result says nothing about how candidates compare.
            for (problem, all) in self.results.iter().enumerate().filter(|it| it.1.len() > 1) {
                for &Score { candidate, speed, .. } in all {
                    let candidate = &self.candidates[candidate as usize];
                    let example = Example { problem, config: candidate.config.as_ref(), speed };
                    examples[candidate.solver_number]
                        .extend(candidate.is_contender.then_some(example));
                }
            }
            solver_model::fit_all(&examples, &shapes, is_wanted)
        });
    }

    pub(crate) fn predict(&self, problem: &Problem) -> Prediction<'_> {
        let values = self.table.values_of(problem);
        let neighbours = self.table.nearest(&values, self.penalties.clone(), NEIGHBOURS);
        Prediction {
            predictor: self,
            values,
            properties: applicability::properties(problem),
            neighbours,
        }
    }
}

impl<'p> Prediction<'p> {
    /// The likeliest winners among the recorded candidates that are `allowed`, best first.
    pub(crate) fn rank(
        &self,
        mut allowed: impl FnMut(&RecordedConfig) -> bool,
    ) -> Vec<&'p RecordedConfig> {
        let Predictor { candidates, best_overall, models, table, .. } = self.predictor;
        let mut is_ranked = vec![false; best_overall.len()];
        let mut ranked = Vec::new();
        for (candidate, vote) in self.votes() {
            let is_ranked = &mut is_ranked[candidate.solver_number];
            if (ranked.len() < SHORTLIST || !*is_ranked) && allowed(candidate) {
                ranked.push((candidate, vote));
                *is_ranked = true;
            }
        }
        let others = best_overall.iter().map(|&at| &candidates[at]);
        let others = others.filter(|it| !is_ranked[it.solver_number] && allowed(it));
        ranked.extend(others.take(MAX_UNVOTED_SOLVERS).map(|candidate| (candidate, 0.0)));
        if let Some(models) = models.get() {
            refine(&mut ranked, models, &table.shape(&self.values));
        }
        ranked.into_iter().map(|(candidate, _)| candidate).collect()
    }

    /// Estimates from the records whether a candidate's solver applies to the problem.
    pub(crate) fn fit(&self, candidate: &RecordedConfig) -> Fit {
        match self.predictor.applicability[candidate.solver_number].fit(&self.properties) {
            Fit::Likely if self.scores_of(candidate).next().is_none() => Fit::Possible,
            fit => fit,
        }
    }

    /// Estimates a candidate's workspace. It takes the solver's workspace on the nearest neighbour
    /// that needed any, and scales it by each size that is larger here. If no neighbour ran the
    /// solver, it returns the solver's largest recorded workspace.
    pub(crate) fn workspace(&self, candidate: &RecordedConfig) -> u64 {
        let mut scores = self.scores_of(candidate).peekable();
        if scores.peek().is_none() {
            return self.predictor.applicability[candidate.solver_number].max_workspace;
        }
        scores.find(|(_, score)| score.workspace > 0).map_or(0, |(row, score)| {
            (score.workspace as f64 * self.predictor.table.growth(row, &self.values)).ceil() as u64
        })
    }

    /// The neighbours' scores for a candidate's solver, each with its row, nearest first.
    fn scores_of(&self, candidate: &RecordedConfig) -> impl Iterator<Item = (usize, &Score)> {
        let Predictor { candidates, results, .. } = self.predictor;
        let rows = self.neighbours.iter().map(|&(row, _)| row);
        rows.flat_map(|row| results[row].iter().map(move |score| (row, score))).filter(|(_, it)| {
            candidates[it.candidate as usize].solver_number == candidate.solver_number
        })
    }

    /// The candidates of the nearest problems with their weighted mean scores, best first.
    fn votes(&self) -> Vec<(&'p RecordedConfig, f32)> {
        let Predictor { candidates, results, applicability, .. } = self.predictor;
        let mut tallies = vec![(0.0, 0.0); candidates.len()];
        let mut solver_weights = vec![(usize::MAX, 0.0); applicability.len()];
        let mut all_weight = 0.0;
        for &(row, square) in &self.neighbours {
            let weight = (square + DISTANCE_OFFSET).powf(-WEIGHT_EXPONENT);
            all_weight += weight;
            for score in &results[row] {
                let at = score.candidate as usize;
                tallies[at].0 += weight * score.speed;
                tallies[at].1 += weight;
                let (last_row, solver_weight) = &mut solver_weights[candidates[at].solver_number];
                if std::mem::replace(last_row, row) != row {
                    *solver_weight += weight;
                }
            }
        }
        let voted = candidates.iter().zip(tallies).filter(|(_, tally)| tally.0 > 0.0);
        let means = voted.map(|(candidate, (total, weight))| {
            let solver_weight: f32 = solver_weights[candidate.solver_number].1;
            let against = MISSING_CONFIG_WEIGHT * (solver_weight - weight)
                + MISSING_SOLVER_WEIGHT * (all_weight - solver_weight);
            (candidate, total / (weight + against))
        });
        let mut votes: Vec<_> = means.collect();
        votes.sort_by(|a, b| b.1.total_cmp(&a.1));
        votes
    }
}

/// Blends the trees' predictions into the neighbours' votes, and sorts by the result.
fn refine(
    ranked: &mut [(&RecordedConfig, f32)],
    models: &[Option<SolverModel>],
    shape: &ProblemFeatures,
) {
    let key = |candidate: &RecordedConfig| (candidate.solver_number, candidate.is_contender);
    ranked.sort_by_key(|(candidate, _)| key(candidate));
    let mut scored: Vec<(&mut f32, f32)> = Vec::new();
    for group in ranked.chunk_by_mut(|a, b| key(a.0) == key(b.0)) {
        if let (Some(model), true) = (&models[group[0].0.solver_number], group[0].0.is_contender) {
            let log_speeds = model.scores(shape, group.iter().map(|(it, _)| it.config.as_ref()));
            scored.extend(group.iter_mut().map(|(_, vote)| vote).zip(log_speeds));
        }
    }
    // Predictions are scaled so that the fastest equals the best vote among the scored candidates,
    // which keeps them comparable with solvers that have no model. The floor lets the trees order
    // candidates that have no votes.
    let best_vote = scored.iter().map(|(vote, _)| **vote).fold(1e-9, f32::max);
    let fastest = scored.iter().map(|(_, log_speed)| *log_speed).fold(f32::MIN, f32::max);
    for (vote, log_speed) in scored {
        *vote += MODEL_SHARE * (best_vote * (log_speed - fastest).exp() - *vote);
    }
    ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
}
