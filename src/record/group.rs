//! Orders the configs of one solver on one target. The order in which rows arrived plays no part.

use std::cmp::Ordering;
use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;

use super::{Measurement, Record, RowId};
use crate::{FailureKind, Target};

/// The penalty on a runner-up's time for each step down in confidence: once for a row that was not
/// a finalist, and again for a single sample. The value is a judgement of timing noise.
const UNCERTAINTY_PENALTY: f64 = 1.1;

/// A row's sort key among others. Smaller is better, and the order is total.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Rank {
    pub rank_ms: f64,
    /// The verdict that lists the row, and the row's position in it.
    pub listed: Option<(RowId, usize)>,
}

impl Rank {
    /// The rank of a row with no time.
    pub const LAST: Self = Self { rank_ms: f64::INFINITY, listed: None };

    pub fn compare(&self, other: &Self) -> Ordering {
        let listing = |rank: &Self| (rank.listed.is_none(), rank.listed);
        self.rank_ms.total_cmp(&other.rank_ms).then_with(|| listing(self).cmp(&listing(other)))
    }
}

/// The one row that represents a candidate, and its rank.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Standing<'r> {
    pub row: &'r Measurement,
    pub rank: Rank,
}

impl Standing<'_> {
    /// Orders by confidence, then by time. Finalists come first, since only they were timed side by
    /// side, and rows with a single sample come last.
    fn compare(&self, other: &Self) -> Ordering {
        let confidence = |this: &Self| (this.rank.listed.is_none(), !this.row.is_confirmed());
        (confidence(self).cmp(&confidence(other)))
            .then_with(|| self.rank.compare(&other.rank))
            .then_with(|| (&self.row.config, self.row.id).cmp(&(&other.row.config, other.row.id)))
    }

    fn penalised_ms(&self) -> f64 {
        match (self.rank.listed, self.row.is_confirmed()) {
            (Some(_), _) => self.rank.rank_ms,
            (None, true) => self.rank.rank_ms * UNCERTAINTY_PENALTY,
            (None, false) => self.rank.rank_ms * UNCERTAINTY_PENALTY * UNCERTAINTY_PENALTY,
        }
    }
}

/// Returns the candidates best first, and the leaders among them. A look-up takes the first
/// candidate that passes its filters.
///
/// A leader is a candidate that needs less workspace than all those before it in the order of
/// [`Standing::compare`]. It is thus the winner by that order under some workspace limit. The
/// result keeps these invariants:
///
/// 1. Under any workspace limit, the first candidate that fits is a leader. A lucky sample
///    therefore never displaces a finalist. This holds because a candidate's key is at least that
///    of the first leader that needs no more workspace, and the sort is stable.
/// 2. The leaders keep their order, because each one's key is at least that of the one before.
/// 3. Within those bounds, candidates go by their penalised times. If a leader is banned or
///    filtered out, the next fastest answers, even if it was not a finalist.
/// 4. The order depends only on the set of rows, because [`Standing::compare`] is total.
fn ordered(mut standings: Vec<Standing<'_>>) -> (Vec<Standing<'_>>, Vec<&Measurement>) {
    standings.sort_by(Standing::compare);
    let mut leaders: Vec<(&Measurement, f64)> = Vec::new();
    let mut keyed = Vec::with_capacity(standings.len());
    for standing in standings {
        let leader = leaders.iter().find(|(row, _)| row.workspace <= standing.row.workspace);
        let ahead_ms = leader.or(leaders.last()).map_or(0.0, |(_, ms)| *ms);
        let ms = standing.penalised_ms().max(ahead_ms);
        if leader.is_none() {
            leaders.push((standing.row, ms));
        }
        keyed.push((standing, ms));
    }
    keyed.sort_by(|a, b| a.1.total_cmp(&b.1));
    (keyed.into_iter().map(|it| it.0).collect(), leaders.into_iter().map(|it| it.0).collect())
}

/// Rows whose times can be compared: one version of a solver, one target, measured or imported.
#[derive(Debug)]
pub(crate) struct Group<'r> {
    /// Any one of the rows. It gives the solver, fingerprint, target and origin of them all.
    pub shared: &'r Measurement,
    /// Candidates with a time and no lasting failure, best first.
    pub timed: Vec<Standing<'r>>,
    /// Imported configs that came without a time. The first is the likeliest to belong to the time
    /// that came without a config.
    pub untimed: Vec<&'r Measurement>,
    pub failed: Vec<&'r Measurement>,
    /// The ids of the time and the failure of each leader that was later disqualified. The order
    /// still depends on those leaders, so a summary must keep their rows.
    failed_leaders: Vec<RowId>,
}

impl Record {
    pub fn groups(&self) -> Vec<Group<'_>> {
        self.groups_of(|_| true)
    }

    /// Groups the wanted rows. The product does not part them, since a row that names none may be
    /// of any: a caller that minds it filters by it.
    pub fn groups_of(&self, wanted: impl Fn(&Measurement) -> bool) -> Vec<Group<'_>> {
        let mut ranks: HashMap<RowId, Rank> = HashMap::new();
        for (id, verdict) in &self.verdicts {
            for (position, finalist) in verdict.finalists.iter().enumerate() {
                let rank = Rank { rank_ms: finalist.rank_ms, listed: Some((*id, position)) };
                let known = ranks.entry(finalist.row).or_insert(rank);
                *known = std::cmp::min_by(*known, rank, Rank::compare);
            }
        }
        let mut groups: BTreeMap<_, Vec<&Measurement>> = BTreeMap::new();
        for row in self.measurements.iter().filter(|row| wanted(row)) {
            let Target { arch, units, toolchain, timing, .. } = &*row.target;
            let shared =
                (&row.solver, row.fingerprint, arch, units, toolchain, timing, row.imported);
            groups.entry(shared).or_default().push(row);
        }
        groups.into_values().map(|rows| Group::new(rows, &ranks)).collect()
    }
}

impl<'r> Group<'r> {
    fn new(mut rows: Vec<&'r Measurement>, ranks: &HashMap<RowId, Rank>) -> Self {
        rows.sort_by(|a, b| (&a.config, a.id).cmp(&(&b.config, b.id)));
        let (mut timed, mut failed) = (Vec::<Standing<'r>>::new(), Vec::new());
        let mut untimed: Vec<&Measurement> = Vec::new();
        // This maps the timed row of each disqualified candidate to the failure that disqualified
        // it.
        let mut disqualified: HashMap<RowId, RowId> = HashMap::new();
        for candidate in rows.chunk_by(|a, b| a.config == b.config) {
            failed.extend(candidate.iter().filter(|row| row.failure.is_some()));
            let failure = candidate.iter().find(|row| row.disqualifies());
            let standings = candidate.iter().filter_map(|&row| {
                let unlisted = Rank { rank_ms: row.cost()?, listed: None };
                Some(Standing { row, rank: ranks.get(&row.id).copied().unwrap_or(unlisted) })
            });
            // A finalist's row represents the candidate. Failing that, the row with the most
            // samples does.
            let weight = |this: &Standing| match this.rank.listed {
                Some(_) => usize::MAX,
                None => this.row.samples.len(),
            };
            match standings.min_by(|a, b| weight(b).cmp(&weight(a)).then_with(|| a.compare(b))) {
                Some(standing) => {
                    disqualified.extend(failure.map(|failure| (standing.row.id, failure.id)));
                    timed.push(standing);
                }
                None if failure.is_some() => {}
                None => {
                    let rows = candidate.iter().copied();
                    untimed.extend(rows.filter(|it| it.time_ms.is_none() && it.failure.is_none()));
                }
            }
        }
        let bare_ms = timed.iter().find(|it| it.row.config.is_none()).and_then(|it| it.row.time_ms);
        untimed.sort_by_key(|row| match row.paired_time() {
            Some(ms) if Some(ms) == bare_ms => 0,
            None => 1,
            Some(_) => 2,
        });
        let untimed = untimed.into_iter().unique_by(|row| &row.config).collect();
        let (mut timed, leaders) = ordered(timed);
        timed.retain(|standing| !disqualified.contains_key(&standing.row.id));
        let failed_leaders =
            leaders.iter().filter_map(|row| Some([row.id, *disqualified.get(&row.id)?]));
        Self {
            shared: rows[0],
            timed,
            untimed,
            failed,
            failed_leaders: failed_leaders.flatten().collect(),
        }
    }

    /// Returns the rows that a summary keeps: the finalists, the best under each workspace limit,
    /// and enough of the rest to show that there are failures, wrong outputs or untimed configs.
    pub(super) fn shortlist(&self) -> Vec<RowId> {
        let timed = self.timed.iter().map(|standing| (standing.row, standing.rank.listed));
        let untimed = self.untimed.iter().map(|&row| (row, None));
        let mut least = None;
        let front = timed.chain(untimed).filter(|(row, listed)| {
            let leaner = least.is_none_or(|least| row.workspace < least);
            least = if leaner { Some(row.workspace) } else { least };
            leaner || listed.is_some()
        });
        let examples = [
            self.untimed.first(),
            self.failed.iter().min_by_key(|row| row.workspace),
            self.failed.iter().find(|row| row.failure == Some(FailureKind::Wrong)),
        ];
        let examples = examples.into_iter().flatten().copied();
        let kept = front.map(|(row, _)| row).chain(examples).map(|row| row.id);
        kept.chain(self.failed_leaders.iter().copied()).collect()
    }
}
