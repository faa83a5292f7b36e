//! The configs that were proposed or observed, and the scores that the model is trained on.

use std::ops::Index;

use foldhash::HashMap;

use super::encoding::Encoding;
use super::kernel::row_of;
use crate::outcome::is_usable;
use crate::space::Point;

/// The heuristic share of a score that comes from the rank, which is robust to outliers. The rest
/// comes from the speed.
const RANK_SHARE: f64 = 0.7;
/// A failure is imputed as the time at this quantile, or as `FAILURE_SLOWDOWN` times the best time
/// if that is slower.
const FAILURE_QUANTILE: f32 = 0.8;
const FAILURE_SLOWDOWN: f64 = 1.5;
/// The leaders are the fastest third of the trials, or at least this many behind the best.
const MIN_LEADERS: usize = 3;
const PRIOR_SLOPE: f32 = 8.0;

/// The fastest trial, and how close the next ones are.
pub(super) struct Leaders {
    pub ms: f64,
    pub score: f32,
    /// The logarithm of the speed-up that a unit of score stands for among the leaders. Slow configs
    /// are left out of it, as they say nothing of how much is left to gain.
    pub slope: f32,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum TrialState {
    Pending,
    Failed,
    Timed(f64),
}

pub(super) struct Trial {
    point: Point,
    pub features: Vec<f32>,
    /// The prior mean of the score.
    pub prior: f32,
    state: TrialState,
}

#[derive(Default)]
pub(super) struct Trials {
    all: Vec<Trial>,
    index: HashMap<Point, usize>,
    finished: usize,
}

impl Trial {
    fn time_ms(&self) -> Option<f64> {
        match self.state {
            TrialState::Timed(ms) => Some(ms),
            TrialState::Pending | TrialState::Failed => None,
        }
    }
}

impl Trials {
    pub(super) fn len(&self) -> usize {
        self.all.len()
    }

    pub(super) fn finished(&self) -> usize {
        self.finished
    }

    /// The index of the trial of `point`, which is added if it is new.
    pub(super) fn begin(&mut self, point: Point, encoding: &Encoding) -> usize {
        *self.index.entry(point).or_insert_with_key(|point| {
            let (columns, priors) = encoding.encode(std::slice::from_ref(point));
            let (point, features) = (point.clone(), row_of(&columns, 0));
            self.all.push(Trial { point, features, prior: priors[0], state: TrialState::Pending });
            self.all.len() - 1
        })
    }

    pub(super) fn finish(&mut self, trial: usize, time_ms: Option<f64>) {
        let state =
            time_ms.filter(|&ms| is_usable(ms)).map_or(TrialState::Failed, TrialState::Timed);
        let before = std::mem::replace(&mut self.all[trial].state, state);
        self.finished += usize::from(before == TrialState::Pending);
    }

    pub(super) fn fastest(&self, count: usize) -> Vec<Point> {
        let timed = self.by_speed().into_iter().filter(|&at| self[at].time_ms().is_some());
        timed.take(count).map(|at| self[at].point.clone()).collect()
    }

    /// Selects at most `most` trials to train on: the latest pending trials, the fastest, and an
    /// even spread of the rest.
    pub(super) fn selection(&self, most: usize) -> Vec<usize> {
        let pending = (0..self.len()).rev().filter(|&at| self[at].state == TrialState::Pending);
        let mut selected: Vec<usize> = pending.take(most / 3).collect();
        selected.extend(fastest_and_spread(&self.by_speed(), most - selected.len()));
        selected
    }

    /// The finished trials, fastest first and failures last.
    fn by_speed(&self) -> Vec<usize> {
        let mut order: Vec<_> =
            (0..self.len()).filter(|&at| self[at].state != TrialState::Pending).collect();
        let time = |at: usize| self[at].time_ms().unwrap_or(f64::INFINITY);
        order.sort_by(|&a, &b| time(a).total_cmp(&time(b)));
        order
    }

    /// A score from 0 to 1 for each of `members` that has finished, higher for the faster.
    /// Rank keeps small differences among the best visible; speed keeps large ones large.
    pub(super) fn scores(&self, members: &[usize]) -> Vec<Option<f32>> {
        self.map_times(members, |ms, sorted| {
            let rank =
                (sorted.partition_point(|&other| other < ms) as f64 + 0.5) / sorted.len() as f64;
            RANK_SHARE * (1.0 - rank.sqrt()) + (1.0 - RANK_SHARE) * sorted[0] / ms
        })
    }

    /// Describes the fastest of `members`, if any has a time.
    pub(super) fn leaders(&self, members: &[usize]) -> Option<Leaders> {
        let scored = members.iter().zip(self.scores(members));
        let mut timed = Vec::from_iter(scored.filter_map(|(&at, it)| self[at].time_ms().zip(it)));
        timed.sort_by(|a, b| a.0.total_cmp(&b.0));
        let &(ms, score) = timed.first()?;
        let (other_ms, other) = timed[(timed.len() / 3).max(MIN_LEADERS).min(timed.len() - 1)];
        // With few results, the leaders may lie close together by chance.
        let slope = (other_ms / ms).ln() as f32 / (score - other).max(f32::EPSILON);
        Some(Leaders { ms, score, slope: slope + PRIOR_SLOPE / (timed.len() as f32).powi(2) })
    }

    /// Scores each member. `score` takes a time and the sorted list of all times. A failure counts
    /// as slow but not as the slowest, because the fastest configs often lie next to those that
    /// exceed a limit.
    fn map_times(&self, members: &[usize], score: impl Fn(f64, &[f64]) -> f64) -> Vec<Option<f32>> {
        let mut sorted: Vec<f64> = members.iter().filter_map(|&at| self[at].time_ms()).collect();
        sorted.sort_by(f64::total_cmp);
        let slow = sorted.get((sorted.len() as f32 * FAILURE_QUANTILE) as usize);
        let failure = slow.map_or(0.0, |&ms| score(ms.max(FAILURE_SLOWDOWN * sorted[0]), &sorted));
        let scores = members.iter().map(|&at| match self[at].state {
            TrialState::Pending => None,
            TrialState::Failed => Some(failure as f32),
            TrialState::Timed(ms) => Some(score(ms, &sorted) as f32),
        });
        scores.collect()
    }
}

impl Index<usize> for Trials {
    type Output = Trial;

    fn index(&self, at: usize) -> &Trial {
        &self.all[at]
    }
}

/// At most `most` of `sorted`: half from its front, and half spread over the rest.
pub(super) fn fastest_and_spread<T: Clone>(sorted: &[T], most: usize) -> Vec<T> {
    if sorted.len() <= most {
        return sorted.to_vec();
    }
    let (front, rest) = sorted.split_at(most / 2);
    let wanted = most - front.len();
    front.iter().chain((0..wanted).map(|at| &rest[at * rest.len() / wanted])).cloned().collect()
}
