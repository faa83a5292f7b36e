//! Derives the answer for any size of a range from the rows of the sizes that were measured.

mod results;
pub(crate) mod sizes;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashSet};
use std::ops::RangeInclusive;

use itertools::Itertools;

pub(crate) use self::results::{Name, SizeResults, Timed};
use self::sizes::{Domain, is_aligned, share};
use super::answer::Choice;
use super::policy::Policy;
use super::query::Query;
use super::ranking::{RankedSolver, Ranking};
use crate::arithmetic::gcd;
use crate::record::stored_text;
use crate::solver::Body;
use crate::{Answer, Source};

/// A candidate counts as this much slower for each nearer size at which it was not timed. The value
/// is a judgement.
const GAP_PENALTY: f64 = 1.02;
/// A lead of less than this factor is not worth another winner, which a host must compile and keep.
const NEARLY: f64 = 1.02;
/// A config that is faster by this factor at a round size than at a smaller odd one must be running
/// other code there.
const ROUND_GAIN: f64 = 1.1;

/// What is known of the sizes of one range, for one request.
#[derive(Clone)]
pub(crate) struct RangeTable {
    pub domain: Domain,
    pub sizes: BTreeMap<u32, SizeResults>,
    /// The sizes of the range's grid that the solvers can run.
    pub grid: Vec<u32>,
    /// The sizes whose times place the boundaries: the grid, and its halves as far as they were
    /// measured. Other sizes may have timed only a default.
    pub scale: Vec<u32>,
    /// The candidates that have failed at any size.
    pub failed: HashSet<Name>,
    /// The finalists of the scale that have not, each with all the sizes at which it is a finalist.
    pool: Vec<(Name, Vec<u32>)>,
    /// A few of those, of which one is nearly the fastest at each size of the scale.
    few: Vec<Name>,
    /// Aligned sizes run faster code, so they say little about the others.
    pub favours_aligned: bool,
}

/// How well a candidate is expected to do at a size.
struct Estimate<'t> {
    name: &'t Name,
    /// Its cost over the leader's, between the nearest sizes at which it was timed. Costs rise in
    /// steps, so they could not be interpolated themselves.
    lag: f64,
    /// A tile that does not cope with a remainder would have to divide this number.
    divisor: u32,
    /// What it needed at the next larger size.
    workspace: u64,
    source: Source,
}

impl RangeTable {
    pub fn new(domain: Domain, sizes: BTreeMap<u32, SizeResults>) -> Self {
        let failed = sizes.values().flat_map(|it| &it.failed).cloned().collect();
        let grid = domain.grid().into_iter().filter(|it| sizes.contains_key(it)).collect_vec();
        let (scale, pool, few, favours_aligned) = Default::default();
        let mut this = Self { domain, sizes, grid, scale, failed, pool, few, favours_aligned };
        let mut scale = Vec::from_iter(this.grid.iter().copied().filter(|&it| this.is_led(it)));
        let mut gaps = scale.iter().copied().tuple_windows().collect_vec();
        while let Some((low, high)) = gaps.pop() {
            if let Some(middle) = domain.between(low, high).filter(|&it| this.is_led(it)) {
                scale.push(middle);
                gaps.extend([(low, middle), (middle, high)]);
            }
        }
        scale.sort_unstable();
        let finalists = scale.iter().flat_map(|&it| this.sound(it)).filter(|it| it.is_finalist);
        let listed = this
            .sizes
            .iter()
            .flat_map(|(&size, it)| it.finalists().map(move |it| (&it.name, size)));
        let mut passes = listed.into_group_map();
        let pool = finalists.filter_map(|it| passes.remove_entry(&it.name));
        let pool = pool.map(|(name, passes)| (name.clone(), passes)).collect();
        (this.pool, this.scale) = (pool, scale);
        this.few = this.fewest();
        this.favours_aligned = this.round_gain().is_some_and(|it| it > ROUND_GAIN);
        this
    }

    /// Returns the largest round size of the grid, after the odd size before it.
    pub fn top_pair(&self) -> Option<[u32; 2]> {
        let units = |size: u32| size / self.domain.unit;
        let mut pairs = self.grid.windows(2).rev().map(|it| [it[0], it[1]]);
        pairs.find(|it| units(it[0]) % 2 == 1 && units(it[1]).is_power_of_two())
    }

    /// Compares the top pair by the round size's best config among those that ran at both.
    fn round_gain(&self) -> Option<f64> {
        let [odd, round] = self.top_pair()?;
        self.sound(round).find_map(|it| Some(self.sizes[&odd].finalist(&it.name)?.cost / it.cost))
    }

    /// Returns the sizes of the scale at or below a size, and those at or above it. The nearest
    /// come first, but all that run the code of `like` come before the others.
    pub fn around(&self, size: u32, like: u32) -> [Vec<u32>; 2] {
        let below = self.scale.iter().rev().copied().filter(|&it| it <= size).collect_vec();
        let above = self.scale.iter().copied().filter(|&it| it >= size).collect_vec();
        [below, above].map(|mut side| {
            side.sort_by_key(|&it| self.favours_aligned && is_aligned(it) != is_aligned(like));
            side
        })
    }

    /// Chooses greedily: next comes the leader that is nearly the fastest at the most sizes that
    /// are left, and of several the one that lags least.
    fn fewest(&self) -> Vec<Name> {
        let (mut left, mut few) = (self.scale.clone(), Vec::new());
        // Only a leader has had a winner's repeated checks.
        let leaders = self.scale.iter().filter_map(|&it| self.sound(it).next());
        let leaders = leaders.map(|it| &it.name).unique().collect_vec();
        let lag = |name: &Name, size: u32| {
            let lag = self.sizes[&size].finalist(name)?.cost / self.sound(size).next()?.cost;
            Some(lag).filter(|&it| it <= NEARLY)
        };
        loop {
            let served = |name| left.iter().filter_map(|&it| lag(name, it)).map(f64::recip).sum();
            let rated = leaders.iter().map(|&name| (name, served(name)));
            let best = rated.max_by(|a: &(_, f64), b| a.1.total_cmp(&b.1));
            let Some((name, _)) = best.filter(|it| it.1 > 0.0) else { return few };
            left.retain(|&size| lag(name, size).is_none());
            few.push(name.clone());
        }
    }

    pub fn is_among_few(&self, name: &Name) -> bool {
        self.few.contains(name)
    }

    /// Whether a job has been through the whole grid.
    pub fn is_spanned(&self) -> bool {
        !self.grid.is_empty() && self.grid.iter().all(|it| self.sizes[it].has_rows)
    }

    pub fn has_searched(&self, solver: &str) -> bool {
        self.grid.iter().flat_map(|it| &self.sizes[it].searched).any(|it| **it == *solver)
    }

    pub fn has_failed(&self, name: &Name) -> bool {
        self.failed.contains(name)
    }

    /// The candidates that were timed at a size and have failed at none, best first.
    pub fn sound(&self, size: u32) -> impl Iterator<Item = &Timed> {
        let timed = self.sizes.get(&size).into_iter().flat_map(|it| &it.timed);
        timed.filter(|it| !self.has_failed(&it.name))
    }

    pub fn is_led(&self, size: u32) -> bool {
        self.sound(size).next().is_some_and(|it| it.is_finalist)
    }

    /// The candidates that may answer for a size if it suits them, with the likely best first.
    pub fn vouched(&self, size: u32) -> impl Iterator<Item = &Name> {
        self.estimates(size, size)
            .filter(move |it| size.is_multiple_of(it.divisor))
            .map(|it| it.name)
    }

    /// Rates the candidates that ran on both sides of a size, best first.
    ///
    /// A config may be right only if its tile divides the size or exceeds it, with no restriction
    /// to say so. Such a tile divides all the larger sizes at which the config passed, so the
    /// config is safe at the multiples of their greatest common divisor.
    fn estimates(&self, size: u32, like: u32) -> impl Iterator<Item = Estimate<'_>> {
        let [below, above] = self.around(size, like);
        let unit = self.domain.unit;
        let odd = above.iter().find(|&it| it / unit % 2 == 1);
        let all_rounder = odd.and_then(|&it| self.sound(it).next());
        let estimates = self.pool.iter().filter_map(move |(name, passes)| {
            passes.first().filter(|&&it| it <= size)?;
            let divisor = passes.iter().copied().filter(|&it| it >= size).reduce(gcd)?;
            // An odd divisor comes by chance, when a config was timed at only a few sizes.
            let is_for_round = (divisor / unit).is_multiple_of(2);
            let timed = |(gaps, &at): (usize, &u32)| {
                passes.binary_search(&at).ok()?;
                let (own, leader) = (self.sizes[&at].finalist(name)?, self.sound(at).next()?);
                // A leader, or a config for round sizes, has missed the nearer sizes only because it
                // does not suit them. What counts is its lead over a config that does.
                let is_special = leader.name == *name || is_for_round;
                let rival = all_rounder.filter(|_| gaps > 0 && is_special);
                let rival = rival.and_then(|it| self.sizes[&at].finalist(&it.name));
                let lag = own.cost / rival.unwrap_or(leader).cost * GAP_PENALTY.powi(gaps as i32);
                Some((at, lag, own))
            };
            let (low, low_lag, lower) = below.iter().enumerate().find_map(timed)?;
            let (high, high_lag, upper) = above.iter().enumerate().find_map(timed)?;
            // Times may step anywhere, so a far size does not stand for this one better than a near.
            let (low, high) = if is_for_round { (low, high) } else { (below[0], above[0]) };
            let share = share(low, size, high);
            let mut sources = [Source::Stale, Source::System, Source::User].into_iter();
            Some(Estimate {
                name,
                lag: (low_lag + share * (high_lag - low_lag))
                    * if self.is_among_few(name) { 1.0 } else { NEARLY },
                divisor,
                workspace: upper.workspace,
                source: sources.find(|it| [lower.source, upper.source].contains(it))?,
            })
        });
        estimates.sorted_by(|a, b| a.lag.total_cmp(&b.lag))
    }

    /// Answers for a size, if the range has been tuned with all the solvers that the mode would time.
    pub fn hit(
        &self,
        query: &Query<'_>,
        policy: Policy,
        ranking: &Ranking<'_, '_>,
        size: u32,
    ) -> Option<Answer> {
        let mut solvers = ranking.entries.iter().flat_map(|it| &it.solver).map(|it| it.solver);
        let is_complete = policy.uses_any_winner()
            || solvers.all(|it| {
                let is_in_mode = it.is_dynamic() || !policy.is_dynamic_only();
                !is_in_mode || self.has_searched(it.name())
            });
        let may_answer = self.is_spanned() && is_complete && !ranking.awaits_a_check();
        let answer = may_answer.then(|| self.answer(query, ranking, size))?;
        answer.filter(|it| it.source() == Source::User || !policy.verifies())
    }

    /// Answers for a size from its own rows, or else from the others'. `ranking` is that of the
    /// size's own rows and rules.
    fn answer(&self, query: &Query<'_>, ranking: &Ranking<'_, '_>, size: u32) -> Option<Answer> {
        let Some(own) = ranking.winner().filter(|it| it.row.is_some()) else {
            return self.lend(query, ranking, size);
        };
        // A Find may have timed only a default. That yields to a config which it has never met, and
        // which was faster even at a larger size.
        let is_better = |lent: &Answer| {
            let name = (lent.solver().into(), stored_text(lent.config()));
            let is_new = self.sizes.get(&size).is_some_and(|it| {
                it.searched.is_empty() && it.timed.iter().all(|it| it.name != name)
            });
            let mut larger = self.sizes.range(size..).filter_map(|it| it.1.finalist(&name));
            is_new && larger.next().is_some_and(|it| it.cost * NEARLY < own.rank.rank_ms)
        };
        let may_yield = own.pin.is_none() && !self.scale.contains(&size);
        let lent = may_yield.then(|| self.lend(query, ranking, size)).flatten();
        lent.filter(is_better).or_else(|| ranking.answer())
    }

    /// Returns each solver's best candidate of other sizes that the request allows at this one.
    fn lend(&self, query: &Query<'_>, ranking: &Ranking<'_, '_>, size: u32) -> Option<Answer> {
        let safe =
            self.estimates(size, size).filter(|it| size.is_multiple_of(it.divisor)).collect_vec();
        // A solver that is known only from rows has no entry at a size with none.
        let names = safe.iter().map(|it| &it.name.0).unique().filter(|it| ranking.lacks(query, it));
        let absent = names.map(|it| RankedSolver::new(it, None, Vec::new())).collect_vec();
        let choices = ranking.entries.iter().chain(&absent).filter_map(|entry| {
            let mut own = safe.iter().enumerate().filter(|(_, it)| it.name.0 == entry.name);
            let best = own.find_map(|(place, it)| {
                let stored = if entry.solver.is_some() { 0 } else { it.workspace };
                Some((place, borrow(query, ranking, entry, &it.name.1, stored, it.source)?))
            });
            let pinned = entry.best.as_ref().and_then(|it| Some((it.pin?, it.choice.clone())));
            let is_sound =
                |it: &Choice| !self.has_failed(&(it.solver.clone(), stored_text(&it.config)));
            match (pinned, best) {
                (Some((pin, _)), Some((_, best))) if ranking.rules.at(pin)?.config.is_none() => {
                    Some(((false, pin), best))
                }
                (Some((pin, pinned)), _) if is_sound(&pinned) => Some(((false, pin), pinned)),
                (_, best) => best.map(|(place, best)| ((true, place), best)),
            }
        });
        Answer::new(choices.sorted_by_key(|it| it.0).map(|it| it.1))
    }

    /// Divides the scale among the candidates that lead its unaligned sizes. One that serves every
    /// size comes before one that serves only some.
    pub fn boundaries(&self) -> Vec<(RangeInclusive<u32>, &Name)> {
        let is_special = |it: &Estimate<'_>| it.divisor > self.domain.unit;
        let leader = |size| self.estimates(size, 1).min_by_key(is_special).map(|it| it.name);
        let mut leaders = BTreeMap::from_iter(self.scale.iter().map(|&it| (it, leader(it))));
        // A size of the scale may have a leader of its own, so only the sizes between are halved.
        let gaps = self.scale.iter().tuple_windows().map(|(low, high)| (low + 1, high - 1));
        let mut gaps = gaps.filter(|(low, high)| low <= high).collect_vec();
        leaders.extend(gaps.iter().flat_map(|it| [it.0, it.1]).map(|it| (it, leader(it))));
        while let Some((low, high)) = gaps.pop() {
            if high - low > 1 && leaders[&low] != leaders[&high] {
                let middle = low.midpoint(high);
                leaders.insert(middle, leader(middle));
                gaps.extend([(low, middle), (middle, high)]);
            }
        }
        let runs = leaders.into_iter().chunk_by(|it| it.1);
        let spans = runs.into_iter().filter_map(|(name, run)| {
            let (first, last) = run.map(|it| it.0).minmax().into_option()?;
            Some((first..=last, name?))
        });
        spans.collect()
    }
}

/// Returns another size's config as a choice, if the request and the solver allow it at this size.
pub(crate) fn borrow(
    query: &Query<'_>,
    ranking: &Ranking<'_, '_>,
    entry: &RankedSolver<'_, '_>,
    config: &str,
    workspace: u64,
    source: Source,
) -> Option<Choice> {
    let choice = entry.admit(query, &ranking.rules, Some(config), workspace, source)?;
    match entry.solver.as_ref().map(|it| &it.solver.body) {
        Some(Body::Gpu(build)) => {
            build(query.problem, &choice.config, query.device).ok().map(|_| choice)
        }
        _ => Some(choice),
    }
}
