//! Ranks candidates for a problem that was never measured, from the results of other problems.
//!
//! The nearest problems give a first answer at once. When [`Predictor::train`] has run, boosted
//! trees for each solver reorder the best of it.

mod boost;
mod features;
mod solver_model;
mod table;

use std::sync::{Arc, OnceLock};

use foldhash::HashMap;

use crate::outcome::is_usable;
use crate::{Config, Problem};
pub(crate) use features::{distance, family};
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
/// How much of the final score comes from the trees.
const MODEL_SHARE: f32 = 0.9;

/// One recorded time.
#[derive(Debug, Clone)]
pub(crate) struct Timing {
    pub problem: Problem,
    pub candidate: Candidate,
    pub time_ms: f64,
}

/// A solver's name and its config, if that was recorded.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Candidate {
    pub solver: Arc<str>,
    pub config: Option<Config>,
}

/// Knows the problems of one primitive on one target.
pub(crate) struct Predictor {
    table: Table,
    candidates: Vec<Candidate>,
    /// The index of each candidate's solver.
    solver_of: Vec<usize>,
    /// For each problem, its candidates and their scores.
    results: Vec<Vec<(usize, f32)>>,
    /// For each solver, the candidate with the highest total score.
    all_rounders: Vec<usize>,
    models: OnceLock<Vec<Option<SolverModel>>>,
}

impl Predictor {
    /// Takes time in proportion to the rows, and trains nothing. Unusable times are ignored,
    /// and of several for one candidate the least counts.
    pub(crate) fn new(timings: impl IntoIterator<Item = Timing>) -> Self {
        let (mut problems, mut candidates, mut solvers) =
            (Numbering::new(), Numbering::new(), Numbering::new());
        let mut times: Vec<Vec<(usize, f64)>> = Vec::new();
        for timing in timings.into_iter().filter(|timing| is_usable(timing.time_ms)) {
            let problem = problems.number(timing.problem);
            times.resize_with(problems.items.len(), Vec::new);
            times[problem].push((candidates.number(timing.candidate), timing.time_ms));
        }
        let candidates = candidates.items;
        let solver_of: Vec<usize> =
            candidates.iter().map(|known| solvers.number(&known.solver)).collect();
        let results: Vec<_> = times.into_iter().map(scores).collect();

        let mut totals = vec![0.0; candidates.len()];
        results.iter().flatten().for_each(|&(candidate, score)| totals[candidate] += score);
        let mut all_rounders: Vec<usize> = (0..candidates.len()).collect();
        all_rounders.sort_by(|&a, &b| {
            solver_of[a].cmp(&solver_of[b]).then(totals[b].total_cmp(&totals[a]))
        });
        all_rounders.dedup_by_key(|candidate| solver_of[*candidate]);
        let table = Table::new(&problems.items);
        Self { table, candidates, solver_of, results, all_rounders, models: OnceLock::new() }
    }

    /// Fits the trees, which can take seconds. Other threads may rank meanwhile, and a second
    /// call waits for the first.
    pub(crate) fn train(&self) {
        self.models.get_or_init(|| {
            let shape = |row| self.table.shape(&self.table.values_at(row));
            let shapes: Vec<_> = (0..self.results.len()).map(shape).collect();
            let mut examples: Vec<Vec<Example<'_>>> =
                self.all_rounders.iter().map(|_| Vec::new()).collect();
            // A lone result says nothing of how candidates compare.
            for (problem, results) in
                self.results.iter().enumerate().filter(|(_, all)| all.len() > 1)
            {
                for &(candidate, speed) in results {
                    let config = self.candidates[candidate].config.as_ref();
                    examples[self.solver_of[candidate]].push(Example { problem, config, speed });
                }
            }
            solver_model::fit_all(&examples, &shapes)
        });
    }

    /// The likeliest winners among the recorded candidates that are `allowed`, best first.
    /// Every solver is there whose best candidate overall is allowed.
    pub(crate) fn rank(
        &self,
        problem: &Problem,
        mut allowed: impl FnMut(&Candidate) -> bool,
    ) -> Vec<&Candidate> {
        let values = self.table.values_of(problem);
        let votes = self.votes(&values);
        let is_allowed = |(candidate, _): &&(usize, f32)| allowed(&self.candidates[*candidate]);
        let mut ranked: Vec<(usize, f32)> =
            votes.iter().filter(is_allowed).take(SHORTLIST).copied().collect();
        let mut unranked: Vec<Option<usize>> =
            self.all_rounders.iter().copied().map(Some).collect();
        ranked.iter().for_each(|&(candidate, _)| unranked[self.solver_of[candidate]] = None);
        let others = unranked.into_iter().flatten().filter(|&at| allowed(&self.candidates[at]));
        ranked.extend(others.map(|candidate| (candidate, 0.0)));

        if let Some(models) = self.models.get() {
            self.refine(&mut ranked, models, &self.table.shape(&values));
        }
        ranked.into_iter().map(|(candidate, _)| &self.candidates[candidate]).collect()
    }

    /// Blends the models' opinion into the neighbours' scores, and sorts by the result.
    fn refine(&self, ranked: &mut [(usize, f32)], models: &[Option<SolverModel>], shape: &Shape) {
        ranked.sort_by_key(|&(candidate, _)| self.solver_of[candidate]);
        let mut judged: Vec<(&mut f32, f32)> = Vec::new();
        for group in ranked.chunk_by_mut(|a, b| self.solver_of[a.0] == self.solver_of[b.0]) {
            if let Some(model) = &models[self.solver_of[group[0].0]] {
                let configs = group.iter().map(|&(at, _)| self.candidates[at].config.as_ref());
                let log_speeds = model.scores(shape, configs);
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

    /// The candidates of the nearest problems with their weighted mean scores, best first.
    fn votes(&self, values: &[f32]) -> Vec<(usize, f32)> {
        let mut tallies = vec![(0.0, 0.0); self.candidates.len()];
        let mut solver_weights = vec![(usize::MAX, 0.0); self.all_rounders.len()];
        let mut all_weight = 0.0;
        for (row, square) in self.table.nearest(values, vec![0.0; self.results.len()], NEIGHBOURS) {
            let weight = (square + NEAR).powf(-FALL_OFF);
            all_weight += weight;
            for &(candidate, score) in &self.results[row] {
                tallies[candidate].0 += weight * score;
                tallies[candidate].1 += weight;
                let (last_row, solver_weight) = &mut solver_weights[self.solver_of[candidate]];
                if std::mem::replace(last_row, row) != row {
                    *solver_weight += weight;
                }
            }
        }
        let voted = tallies.iter().enumerate().filter(|(_, tally)| tally.1 > 0.0);
        let means = voted.map(|(candidate, &(total, weight))| {
            let solver_weight: f32 = solver_weights[self.solver_of[candidate]].1;
            let against =
                ABSENCE * (solver_weight - weight) + SOLVER_ABSENCE * (all_weight - solver_weight);
            (candidate, total / (weight + against))
        });
        let mut votes: Vec<_> = means.collect();
        votes.sort_by(|a, b| b.1.total_cmp(&a.1));
        votes
    }
}

/// One problem's times as scores from 0 to 1, one for each candidate.
fn scores(mut times: Vec<(usize, f64)>) -> Vec<(usize, f32)> {
    times.sort_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
    times.dedup_by_key(|(candidate, _)| *candidate);
    let best_ms = times.iter().map(|(_, ms)| *ms).fold(f64::INFINITY, f64::min);
    times.iter().map(|&(candidate, ms)| (candidate, (best_ms / ms) as f32)).collect()
}

/// Numbers items in the order in which they are first seen.
struct Numbering<T> {
    items: Vec<T>,
    numbers: HashMap<T, usize>,
}

impl<T: Clone + Eq + std::hash::Hash> Numbering<T> {
    fn new() -> Self {
        Self { items: Vec::new(), numbers: HashMap::default() }
    }

    fn number(&mut self, item: T) -> usize {
        *self.numbers.entry(item).or_insert_with_key(|item| {
            self.items.push(item.clone());
            self.items.len() - 1
        })
    }
}
