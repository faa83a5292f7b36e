//! Ranks candidates for a problem that was never measured, from the results of other problems.
//!
//! The nearest problems give a first answer at once. When [`Predictor::train`] has run, boosted
//! trees for each solver reorder the best of it.

mod boost;
mod features;
mod habits;
mod solver_model;
mod table;

use std::sync::{Arc, OnceLock};

use foldhash::HashMap;

use crate::{Config, Problem};
pub(crate) use features::{distance, family, kind};
pub(crate) use habits::Fit;
use habits::Habits;
use solver_model::{Example, SolverModel};
use table::Shape;
pub(crate) use table::Table;

/// How many problems have a say in the first answer.
const NEIGHBOURS: usize = 12;
/// A neighbour's say falls with its squared distance plus this, raised to the next.
const NEAR: f32 = 0.25;
const FALL_OFF: f32 = 2.0;
/// How much a neighbour's say counts against a candidate that it has no time for.
const ABSENCE: f32 = 0.1;
/// The same if it has no time for the solver at all, which most likely did not apply there.
const SOLVER_ABSENCE: f32 = 0.001;
/// How many of the neighbours' candidates the trees judge.
const SHORTLIST: usize = 64;
/// The most solvers that are ranked although no neighbour has a time for them.
const MAX_OUTSIDERS: usize = 32;
/// A contender has reached this share of its solver's best speed.
const CONTENDER: f32 = 0.95;
/// How much of the final score comes from the trees.
const MODEL_SHARE: f32 = 0.9;

/// What is added to the squared distance of a problem on which configs were hardly compared.
const UNSEARCHED: f32 = 16.0;

/// One candidate's time on one problem, which is infinite if it failed.
#[derive(Debug, Clone)]
pub(crate) struct Timing {
    pub solver: Arc<str>,
    pub config: Option<Arc<str>>,
    pub time_ms: f64,
    pub workspace: u64,
    pub deterministic: bool,
}

/// A solver's name and its config, if that was recorded.
#[derive(Debug)]
pub(crate) struct Candidate {
    pub solver: Arc<str>,
    pub text: Option<Arc<str>>,
    pub config: Option<Config>,
    /// Every row says so.
    pub deterministic: bool,
    solver_number: usize,
    /// It came close to its solver's best on some problem. The trees know only those.
    is_contender: bool,
}

#[derive(Clone, Copy)]
struct Score {
    candidate: u32,
    /// Its share of the best speed on the problem.
    speed: f32,
    workspace: u64,
}

/// Takes in problems for a [`Predictor`].
#[derive(Default)]
pub(crate) struct Lessons {
    known: Predictor,
    candidates: HashMap<(usize, Option<Arc<str>>), u32>,
    solvers: HashMap<Arc<str>, usize>,
}

/// Knows problems of one primitive on one device.
#[derive(Default)]
pub(crate) struct Predictor {
    table: Table,
    candidates: Vec<Candidate>,
    /// For each problem.
    results: Vec<Vec<Score>>,
    /// For each problem, what is added to its squared distance.
    handicaps: Vec<f32>,
    /// For each solver.
    habits: Vec<Habits>,
    /// Each solver's candidate with the highest total score, the highest first.
    all_rounders: Vec<usize>,
    models: OnceLock<Vec<Option<SolverModel>>>,
}

/// What a [`Predictor`] expects of one problem.
pub(crate) struct Outlook<'p> {
    predictor: &'p Predictor,
    values: Vec<f32>,
    traits: Vec<habits::Trait>,
    /// Rows of the table with their squared distances, nearest first.
    neighbours: Vec<(usize, f32)>,
}

impl Lessons {
    /// Of several times for one candidate, the least counts.
    pub(crate) fn add(&mut self, problem: &Problem, timings: &[Timing], was_searched: bool) {
        let best_ms = timings.iter().map(|it| it.time_ms).fold(f64::INFINITY, f64::min);
        if best_ms.is_infinite() {
            return;
        }
        let traits = habits::traits(problem);
        let mut scores = Vec::with_capacity(timings.len());
        for timing in timings {
            let candidate = self.number(timing);
            let known = &mut self.known.candidates[candidate as usize];
            known.deterministic &= timing.deterministic;
            if timing.time_ms.is_finite() {
                self.known.habits[known.solver_number].note(&traits, timing.workspace);
            }
            let speed = (best_ms / timing.time_ms) as f32;
            scores.push(Score { candidate, speed, workspace: timing.workspace });
        }
        scores.sort_by(|a, b| a.candidate.cmp(&b.candidate).then(b.speed.total_cmp(&a.speed)));
        scores.dedup_by_key(|score| score.candidate);
        let candidates = &mut self.known.candidates;
        let solver_of = |score: &Score| candidates[score.candidate as usize].solver_number;
        let mut speeds: Vec<_> = scores.iter().map(|it| (solver_of(it), it)).collect();
        speeds.sort_by(|a, b| a.0.cmp(&b.0).then(b.1.speed.total_cmp(&a.1.speed)));
        for own in speeds.chunk_by(|a, b| a.0 == b.0) {
            for (_, score) in own.iter().filter(|it| it.1.speed > CONTENDER * own[0].1.speed) {
                candidates[score.candidate as usize].is_contender = true;
            }
        }
        self.known.table.push(problem);
        self.known.results.push(scores);
        self.known.handicaps.push(if was_searched { 0.0 } else { UNSEARCHED });
    }

    fn number(&mut self, timing: &Timing) -> u32 {
        let Predictor { candidates, habits, .. } = &mut self.known;
        let solver_number = *self.solvers.entry(timing.solver.clone()).or_insert_with(|| {
            habits.push(Habits::default());
            habits.len() - 1
        });
        *self.candidates.entry((solver_number, timing.config.clone())).or_insert_with(|| {
            candidates.push(Candidate {
                solver: timing.solver.clone(),
                text: timing.config.clone(),
                config: timing.config.as_deref().map(Config::from_text),
                deterministic: true,
                solver_number,
                is_contender: false,
            });
            candidates.len() as u32 - 1
        })
    }

    /// Takes time in proportion to the rows, and trains nothing.
    pub(crate) fn finish(self) -> Predictor {
        let mut known = self.known;
        if !known.handicaps.contains(&0.0) {
            known.handicaps.fill(0.0);
        }
        let mut totals = vec![0.0; known.candidates.len()];
        known.results.iter().flatten().for_each(|it| totals[it.candidate as usize] += it.speed);
        let mut all_rounders: Vec<usize> =
            (0..totals.len()).filter(|&at| totals[at] > 0.0).collect();
        all_rounders.sort_by(|&a, &b| totals[b].total_cmp(&totals[a]));
        let mut is_new = vec![true; known.habits.len()];
        all_rounders.retain(|&at| std::mem::take(&mut is_new[known.candidates[at].solver_number]));
        Predictor { all_rounders, ..known }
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
            let mut examples: Vec<_> = self.habits.iter().map(|_| Vec::new()).collect();
            // A lone result says nothing of how candidates compare.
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

    pub(crate) fn outlook(&self, problem: &Problem) -> Outlook<'_> {
        let values = self.table.values_of(problem);
        let neighbours = self.table.nearest(&values, self.handicaps.clone(), NEIGHBOURS);
        Outlook { predictor: self, values, traits: habits::traits(problem), neighbours }
    }
}

impl<'p> Outlook<'p> {
    /// The likeliest winners among the recorded candidates that are `allowed`, best first.
    pub(crate) fn rank(&self, mut allowed: impl FnMut(&Candidate) -> bool) -> Vec<&'p Candidate> {
        let Predictor { candidates, all_rounders, models, table, .. } = self.predictor;
        let mut is_ranked = vec![false; all_rounders.len()];
        let mut ranked = Vec::new();
        for (candidate, vote) in self.votes() {
            let is_ranked = &mut is_ranked[candidate.solver_number];
            if (ranked.len() < SHORTLIST || !*is_ranked) && allowed(candidate) {
                ranked.push((candidate, vote));
                *is_ranked = true;
            }
        }
        let others = all_rounders.iter().map(|&at| &candidates[at]);
        let others = others.filter(|it| !is_ranked[it.solver_number] && allowed(it));
        ranked.extend(others.take(MAX_OUTSIDERS).map(|candidate| (candidate, 0.0)));
        if let Some(models) = models.get() {
            refine(&mut ranked, models, &table.shape(&self.values));
        }
        ranked.into_iter().map(|(candidate, _)| candidate).collect()
    }

    /// What the records say of whether a candidate's solver takes the problem.
    pub(crate) fn fit(&self, candidate: &Candidate) -> Fit {
        match self.predictor.habits[candidate.solver_number].fit(&self.traits) {
            Fit::Likely if self.scores_of(candidate).next().is_none() => Fit::Possible,
            fit => fit,
        }
    }

    /// The workspace that a candidate's solver needed on the nearest problem where it needed
    /// any, grown with each size that is larger here. Far from its records, the most it ever did.
    pub(crate) fn workspace(&self, candidate: &Candidate) -> u64 {
        let mut scores = self.scores_of(candidate).peekable();
        if scores.peek().is_none() {
            return self.predictor.habits[candidate.solver_number].most_workspace;
        }
        scores.find(|(_, score)| score.workspace > 0).map_or(0, |(row, score)| {
            (score.workspace as f64 * self.predictor.table.growth(row, &self.values)).ceil() as u64
        })
    }

    /// The neighbours' scores for a candidate's solver, each with its row, nearest first.
    fn scores_of(&self, candidate: &Candidate) -> impl Iterator<Item = (usize, &Score)> {
        let Predictor { candidates, results, .. } = self.predictor;
        let rows = self.neighbours.iter().map(|&(row, _)| row);
        rows.flat_map(|row| results[row].iter().map(move |score| (row, score))).filter(|(_, it)| {
            candidates[it.candidate as usize].solver_number == candidate.solver_number
        })
    }

    /// The candidates of the nearest problems with their weighted mean scores, best first.
    fn votes(&self) -> Vec<(&'p Candidate, f32)> {
        let Predictor { candidates, results, habits, .. } = self.predictor;
        let mut tallies = vec![(0.0, 0.0); candidates.len()];
        let mut solver_weights = vec![(usize::MAX, 0.0); habits.len()];
        let mut all_weight = 0.0;
        for &(row, square) in &self.neighbours {
            let weight = (square + NEAR).powf(-FALL_OFF);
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
            let against =
                ABSENCE * (solver_weight - weight) + SOLVER_ABSENCE * (all_weight - solver_weight);
            (candidate, total / (weight + against))
        });
        let mut votes: Vec<_> = means.collect();
        votes.sort_by(|a, b| b.1.total_cmp(&a.1));
        votes
    }
}

/// Blends the models' opinion into the neighbours' scores, and sorts by the result.
fn refine(ranked: &mut [(&Candidate, f32)], models: &[Option<SolverModel>], shape: &Shape) {
    let key = |candidate: &Candidate| (candidate.solver_number, candidate.is_contender);
    ranked.sort_by_key(|(candidate, _)| key(candidate));
    let mut judged: Vec<(&mut f32, f32)> = Vec::new();
    for group in ranked.chunk_by_mut(|a, b| key(a.0) == key(b.0)) {
        if let (Some(model), true) = (&models[group[0].0.solver_number], group[0].0.is_contender) {
            let log_speeds = model.scores(shape, group.iter().map(|(it, _)| it.config.as_ref()));
            judged.extend(group.iter_mut().map(|(_, vote)| vote).zip(log_speeds));
        }
    }
    // The models' favourite takes the best vote among those they judged, so that solvers
    // with no model keep their place. The floor lets models order those with no votes.
    let best_vote = judged.iter().map(|(vote, _)| **vote).fold(1e-9, f32::max);
    let fastest = judged.iter().map(|(_, log_speed)| *log_speed).fold(f32::MIN, f32::max);
    for (vote, log_speed) in judged {
        *vote += MODEL_SHARE * (best_vote * (log_speed - fastest).exp() - *vote);
    }
    ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
}
