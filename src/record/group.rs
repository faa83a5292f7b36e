//! Orders the configs of one solver on one target. The order in which rows arrived plays no part.

use std::cmp::Ordering;
use std::collections::{BTreeMap, HashMap};

use super::{Measurement, Record, RowId};
use crate::FailureKind;

/// How much faster a runner-up must be to pass one whose time is more certain.
const DOUBT: f64 = 1.1;

/// Where a row stands among others. Smaller is better, and the order is total.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Rank {
    pub rank_ms: f64,
    /// The verdict that lists the row, and the row's position in it.
    pub listed: Option<(RowId, usize)>,
}

impl Rank {
    /// The place of a row with no time.
    pub const LAST: Self = Self { rank_ms: f64::INFINITY, listed: None };

    pub fn compare(&self, other: &Self) -> Ordering {
        let listing = |rank: &Self| (rank.listed.is_none(), rank.listed);
        self.rank_ms.total_cmp(&other.rank_ms).then_with(|| listing(self).cmp(&listing(other)))
    }
}

/// The one row that speaks for a candidate.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Standing<'r> {
    pub row: &'r Measurement,
    pub rank: Rank,
}

impl Standing<'_> {
    /// Finalists come first, since only they were timed side by side, and lone samples last.
    fn compare(&self, other: &Self) -> Ordering {
        let trust = |this: &Self| (this.rank.listed.is_none(), !this.row.is_confirmed());
        (trust(self).cmp(&trust(other)))
            .then_with(|| self.rank.compare(&other.rank))
            .then_with(|| (&self.row.config, self.row.id).cmp(&(&other.row.config, other.row.id)))
    }

    fn doubted_ms(&self) -> f64 {
        match (self.rank.listed, self.row.is_confirmed()) {
            (Some(_), _) => self.rank.rank_ms,
            (None, true) => self.rank.rank_ms * DOUBT,
            (None, false) => self.rank.rank_ms * DOUBT * DOUBT,
        }
    }
}

/// Trust decides who leads under each workspace limit. Behind the leaders, times do, so that the
/// next fastest answers if a leader may not. Gives the order, and the leaders.
fn ordered(mut standings: Vec<Standing<'_>>) -> (Vec<Standing<'_>>, Vec<&Measurement>) {
    standings.sort_by(Standing::compare);
    let mut leaders: Vec<(&Measurement, f64)> = Vec::new();
    let mut keyed = Vec::with_capacity(standings.len());
    for standing in standings {
        let leader = leaders.iter().find(|(row, _)| row.workspace <= standing.row.workspace);
        let ahead_ms = leader.or(leaders.last()).map_or(0.0, |(_, ms)| *ms);
        let ms = standing.doubted_ms().max(ahead_ms);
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
    /// Any of its rows, for what they all share.
    pub shared: &'r Measurement,
    /// Candidates with a time and no lasting failure, best first.
    pub timed: Vec<Standing<'r>>,
    /// Imported configs that came without a time.
    pub untimed: Vec<&'r Measurement>,
    pub failed: Vec<&'r Measurement>,
    /// The times and failures of leaders that failed later. The order still rests on them.
    fallen: Vec<RowId>,
}

impl Record {
    pub fn groups(&self) -> Vec<Group<'_>> {
        let mut ranks: HashMap<RowId, Rank> = HashMap::new();
        for (id, verdict) in &self.verdicts {
            for (position, finalist) in verdict.finalists.iter().enumerate() {
                let rank = Rank { rank_ms: finalist.rank_ms, listed: Some((*id, position)) };
                let known = ranks.entry(finalist.row).or_insert(rank);
                *known = std::cmp::min_by(*known, rank, Rank::compare);
            }
        }
        let mut groups: BTreeMap<_, Vec<&Measurement>> = BTreeMap::new();
        for row in &self.measurements {
            let shared = (&row.solver, row.fingerprint, &row.target, row.imported);
            groups.entry(shared).or_default().push(row);
        }
        groups.into_values().map(|rows| Group::new(rows, &ranks)).collect()
    }
}

impl<'r> Group<'r> {
    fn new(mut rows: Vec<&'r Measurement>, ranks: &HashMap<RowId, Rank>) -> Self {
        rows.sort_by(|a, b| (&a.config, a.id).cmp(&(&b.config, b.id)));
        let (mut timed, mut untimed, mut failed) = (Vec::new(), Vec::new(), Vec::new());
        // For the time of each candidate that is out, the failure that put it out.
        let mut ousted: HashMap<RowId, RowId> = HashMap::new();
        for candidate in rows.chunk_by(|a, b| a.config == b.config) {
            failed.extend(candidate.iter().filter(|row| row.failure.is_some()));
            let failure = candidate.iter().find(|row| row.disqualifies());
            let standings = candidate.iter().filter_map(|&row| {
                let unlisted = Rank { rank_ms: row.usable_time()?, listed: None };
                Some(Standing { row, rank: ranks.get(&row.id).copied().unwrap_or(unlisted) })
            });
            // Unless a verdict has chosen, the row with the most samples speaks.
            let weight = |this: &Standing| match this.rank.listed {
                Some(_) => usize::MAX,
                None => this.row.samples.len(),
            };
            match standings.min_by(|a, b| weight(b).cmp(&weight(a)).then_with(|| a.compare(b))) {
                Some(standing) => {
                    ousted.extend(failure.map(|failure| (standing.row.id, failure.id)));
                    timed.push(standing);
                }
                None if failure.is_some() => {}
                None => untimed.extend(
                    candidate.iter().find(|row| row.time_ms.is_none() && row.failure.is_none()),
                ),
            }
        }
        let (mut timed, leaders) = ordered(timed);
        timed.retain(|standing| !ousted.contains_key(&standing.row.id));
        let fallen = leaders.iter().filter_map(|row| Some([row.id, *ousted.get(&row.id)?]));
        Self { shared: rows[0], timed, untimed, failed, fallen: fallen.flatten().collect() }
    }

    /// The rows that settle a look-up: the finalists, the best under each workspace limit, and
    /// enough of the rest to show that there are failures, wrong outputs or untimed configs.
    pub(super) fn shortlist(&self) -> Vec<RowId> {
        let timed = self.timed.iter().map(|standing| (standing.row, standing.rank.listed));
        let untimed = self.untimed.iter().map(|&row| (row, None));
        let mut least = None;
        let front = timed.chain(untimed).filter(|(row, listed)| {
            let leaner = least.is_none_or(|least| row.workspace < least);
            least = if leaner { Some(row.workspace) } else { least };
            leaner || listed.is_some()
        });
        let witnesses = [
            self.untimed.first(),
            self.failed.iter().min_by_key(|row| row.workspace),
            self.failed.iter().find(|row| row.failure == Some(FailureKind::Wrong)),
        ];
        let witnesses = witnesses.into_iter().flatten().copied();
        let kept = front.map(|(row, _)| row).chain(witnesses).map(|row| row.id);
        kept.chain(self.fallen.iter().copied()).collect()
    }
}
