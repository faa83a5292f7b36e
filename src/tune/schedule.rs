//! Divides work among shards, and a time budget among problems.

use std::str::FromStr;
use std::time::{Duration, Instant};

use super::Call;
use crate::error::{Error, Result, invalid};

/// A Search has a cost that no problem is too small for, mostly compiling. This is a rough number
/// of operations that take as long.
const FIXED_COST_FLOPS: f64 = 1e11;

/// One of several shares of a list. It parses from `I/N`, with I counted from 0.
#[derive(Debug, Clone, Copy)]
pub struct Shard {
    pub(super) index: usize,
    pub(super) count: usize,
}

impl FromStr for Shard {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parts = text.split_once('/').and_then(|(index, count)| {
            Some(Self { index: index.trim().parse().ok()?, count: count.trim().parse().ok()? })
        });
        let shard = parts.filter(|shard| shard.index < shard.count);
        shard.ok_or_else(|| invalid!("`{text}` is not I/N with I from 0 to N - 1"))
    }
}

/// Puts the positions of the calls in up to `count` shares, none empty. The costliest call goes to the
/// lightest share, and so on, so every process comes to the same split whatever the order of its
/// list.
pub(super) fn split(calls: &[Call], count: usize) -> Vec<Vec<usize>> {
    let cost = |at: usize| FIXED_COST_FLOPS + calls[at].problem.flops().unwrap_or(0.0);
    let key = |at: usize| calls[at].problem.key();
    let mut order: Vec<_> = (0..calls.len()).collect();
    order.sort_by(|&a, &b| cost(b).total_cmp(&cost(a)).then_with(|| key(a).cmp(key(b))));
    let mut shares = vec![(0.0f64, Vec::new()); count.min(calls.len())];
    for at in order {
        if let Some((load, share)) = shares.iter_mut().min_by(|a, b| a.0.total_cmp(&b.0)) {
            *load += cost(at);
            share.push(at);
        }
    }
    shares.iter_mut().for_each(|(_, share)| share.sort_unstable());
    shares.into_iter().map(|(_, share)| share).collect()
}

/// Hands out the time until a deadline in proportion to weights. What one problem leaves unused
/// goes to those after it.
pub(super) struct Round {
    until: Instant,
    weight_left: f64,
}

impl Round {
    pub fn new(until: Instant, weights: impl IntoIterator<Item = f64>) -> Self {
        Self { until, weight_left: weights.into_iter().sum() }
    }

    pub fn take(&mut self, weight: f64) -> Duration {
        let share = if weight < self.weight_left { weight / self.weight_left } else { 1.0 };
        self.weight_left -= weight;
        self.until.saturating_duration_since(Instant::now()).mul_f64(share)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tune::Workload;
    use crate::{Gemm, Problem};

    #[test]
    fn time_goes_by_weight_and_what_is_left_unused_goes_to_the_rest() {
        let weights = [1.0, 6.0, 3.0];
        let mut round = Round::new(Instant::now() + Duration::from_secs(90 * 3600), weights);
        let hours = weights.map(|weight| (round.take(weight).as_secs_f64() / 3600.0).round());
        assert_eq!(hours, [9.0, 60.0, 90.0]);
    }

    #[test]
    fn the_counts_of_one_request_add_up() {
        let problem: Problem = Gemm::new(1, 2, 3).try_into().unwrap();
        let call =
            |(count, workspace_limit)| Call { problem: problem.clone(), count, workspace_limit };
        let calls =
            Workload::from_iter([(970, None), (2, Some(0)), (30, None)].map(call)).distinct().calls;
        assert_eq!(calls.iter().map(|call| call.count).collect::<Vec<_>>(), [1000, 2]);
    }

    #[test]
    fn shards_cover_the_list_once_and_evenly() {
        let problems: Vec<Problem> =
            (1..=30).map(|size| Gemm::new(500 * size, 8192, 8192).try_into().unwrap()).collect();
        let shards: Vec<_> = (0..4)
            .map(|index| {
                Workload::from_iter(problems.clone()).shard(Shard { index, count: 4 }).calls
            })
            .collect();

        let mut keys: Vec<_> = shards.iter().flatten().map(|call| call.problem.key()).collect();
        assert_eq!(keys.len(), 30);
        keys.sort();
        keys.dedup();
        assert_eq!(keys.len(), 30);
        let total: f64 = problems.iter().flat_map(Problem::flops).sum();
        for shard in &shards {
            let flops: f64 = shard.iter().flat_map(|call| call.problem.flops()).sum();
            assert!((flops / total - 0.25).abs() < 0.02);
        }
    }
}
