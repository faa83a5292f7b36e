//! Finds results of similar problems, to warm-start a Search or a Find.

use std::cmp::Reverse;
use std::time::Duration;

use foldhash::{HashMap, HashSet};

use super::model_cache::StoreScan;
use super::{PredictionContext, configs_tried, priors};
use crate::os::lock;
use crate::predict::model::{FeatureTable, distance, family};
use crate::record::{FinishedSearch, Group, Measurement, Record, stored_text};
use crate::search::Race;
use crate::select::query::Query;
use crate::select::status::SolverStatus;
use crate::solver::Candidate;
use crate::store::{Depth, Layers};
use crate::{Config, FailureKind, Hint, Problem, Result};

/// The number of nearest problems whose records are read. Each costs a read of every store.
const RELATIVES: usize = 8;
/// Problems this many doublings apart are neighbours. That is one size differing by half.
const NEIGHBOUR_DISTANCE: f64 = 0.6;
/// An index is thinned to half of this when it gets here, which bounds the cost of a new problem.
const MAX_INDEXED: usize = 1 << 13;
// These penalties are added to a group's squared distance, in squared doublings of a size, if it
// comes from another device, solver version or toolchain. They are judgements: another device
// counts as much as a size that is four times as large, and a sibling as one that is twice as large.
const SIBLING_PENALTY: f64 = 1.0;
pub(super) const OTHER_DEVICE_PENALTY: f64 = 4.0;
const OTHER_VERSION_PENALTY: f64 = 0.5;
const OTHER_TOOLCHAIN_PENALTY: f64 = 0.1;
/// The penalty for a group of one row. It is divided by the number of rows, because a larger group
/// says more about which configs are good.
const FEW_ROWS_PENALTY: f64 = 64.0;

/// The problems that a set of solvers has rows for, on any target.
#[derive(Default)]
pub(crate) struct ProblemIndex {
    table: FeatureTable,
    problems: Vec<Problem>,
    /// Each problem's penalty for having few rows, which is added to its squared distance.
    penalties: Vec<f32>,
    positions: HashMap<Problem, usize>,
    scan: Option<StoreScan>,
    /// Those with untimed winners are also indexed apart, where measured ones cannot crowd them out.
    voters: Option<Box<Self>>,
}

/// The records of the problems that are most like the one asked about, and the nearest problems
/// with untimed winners. The default is for a task that takes no advice.
#[derive(Default)]
pub(crate) struct Relatives(Option<Vec<(f64, Vec<Record>)>>, Vec<Problem>);

impl ProblemIndex {
    fn read(layers: &Layers, query: &Query<'_>) -> Result<Self> {
        let (mut index, mut scan) = (Self::default(), StoreScan::begin(layers)?);
        let is_ours = |name: &str| query.solvers.get(name).is_some();
        let is_related = |key: &str| family(key) == family(query.problem.key());
        for store in layers.iter() {
            // The problems are indexed afterwards, because look-ups wait for a census.
            let mut census = Vec::new();
            store.census(|_| true, is_ours, is_related, |it| census.push(it))?;
            for counted in census {
                if let Ok(problem) = counted.key.parse::<Problem>() {
                    if counted.has_untimed {
                        index.voters.get_or_insert_default().add(problem.clone(), 1);
                    }
                    index.add(problem, counted.rows as usize);
                }
            }
        }
        scan.end();
        Ok(Self { scan: Some(scan), ..index })
    }

    fn add(&mut self, problem: Problem, rows: usize) {
        if self.problems.len() >= MAX_INDEXED {
            self.thin();
        }
        self.insert(problem, FEW_ROWS_PENALTY as f32 / rows as f32);
    }

    fn insert(&mut self, problem: Problem, penalty: f32) {
        let at = *self.positions.entry(problem).or_insert_with_key(|problem| {
            self.table.push(problem);
            self.problems.push(problem.clone());
            self.penalties.push(FEW_ROWS_PENALTY as f32);
            self.problems.len() - 1
        });
        self.penalties[at] = self.penalties[at].min(penalty);
    }

    /// Keeps the problem with the most rows in each cell of a grid, which is made coarser until few
    /// enough are left. Crowds of similar problems thus give way, and lone problems stay.
    fn thin(&mut self) {
        let mut kept = Vec::from_iter(0..self.problems.len());
        kept.sort_by(|&a, &b| self.penalties[a].total_cmp(&self.penalties[b]));
        for step in (-10..4).map(|power| 2f32.powi(power)) {
            if kept.len() > MAX_INDEXED / 2 {
                let mut cells = HashSet::default();
                kept.retain(|&at| cells.insert(self.table.cell(at, step)));
            }
        }
        kept.truncate(MAX_INDEXED / 2);
        let old = std::mem::take(self);
        kept.into_iter().for_each(|at| self.insert(old.problems[at].clone(), old.penalties[at]));
        (self.scan, self.voters) = (old.scan, old.voters);
    }

    fn nearest(&self, problem: &Problem, count: usize) -> impl Iterator<Item = &Problem> {
        let values = self.table.values_of(problem);
        let nearest = self.table.nearest(&values, self.penalties.clone(), count);
        nearest.into_iter().map(|(at, _)| &self.problems[at])
    }
}

impl Relatives {
    /// Finds the nearest problems. A handle's first call scans the stores. Later calls rescan only
    /// if another handle has written and the backoff has elapsed.
    pub fn of(context: &PredictionContext<'_, '_>) -> Result<Self> {
        let (layers, query) = (context.layers, context.query);
        let slot = context.models.relatives.slot(query);
        let mut index = lock(&slot.content);
        let written = slot.take_written();
        match &index.scan {
            Some(scan) if !(scan.backoff_elapsed(Duration::ZERO) && scan.is_behind(layers)?) => {
                for problem in written {
                    let rows = layers.user.record(problem.key(), Depth::Whole)?.measurements.len();
                    index.add(problem, rows);
                }
            }
            _ => *index = ProblemIndex::read(layers, query)?,
        }
        let voters = index.voters.iter().flat_map(|it| it.nearest(query.problem, priors::VOTERS));
        let nearest = index.nearest(query.problem, RELATIVES + 1);
        let others = nearest.filter(|&it| it != query.problem).take(RELATIVES);
        // A distance of zero is kept for the problem itself.
        let distance = |it| distance(query.problem, it).max(f64::MIN_POSITIVE);
        let read = |it| Ok((distance(it), layers.records(it.key(), Depth::Whole)?));
        others
            .map(read)
            .collect::<Result<_>>()
            .map(|all| Self(Some(all), voters.cloned().collect()))
    }

    /// The solver's results on other problems, and on this one under other targets and
    /// fingerprints, most alike first. A Search that starts `afresh` ignores what this device has
    /// measured on this problem.
    pub fn hints(
        &self,
        context: &PredictionContext<'_, '_>,
        solver_status: &SolverStatus<'_, '_>,
        afresh: bool,
    ) -> Result<Vec<Hint>> {
        let own = solver_status.entry.groups.iter().filter(|it| it.is_local || afresh);
        let own: Vec<_> = own.map(|it| it.group.shared.id).collect();
        let here = guides(context.query, 0.0, context.records);
        let here = here.filter(|it| !own.contains(&it.group.shared.id));
        let others = self.guides(context.query).filter(Guide::compares_configs);
        let mut guides = most_alike(here.chain(others), context.query, solver_status);
        let pooled = priors::pooled(context, solver_status, &self.1)?;
        // The pool stands for other problems' lone winners.
        guides.retain(|it| pooled.is_none() || it.distance == 0.0 || !it.group.timed.is_empty());
        let mut hints = Vec::from_iter(guides.iter().map(|it| hint(&it.group)));
        pooled.into_iter().for_each(|it| hints.insert(hints.len().min(1), it));
        Ok(hints)
    }

    /// Returns a wanted config to time beside the default. It is this problem's winner under an
    /// earlier version of the solver or on a sibling device, or else the winner of the most similar
    /// problem. If no winner suits the request, it is the best runner-up that does.
    pub fn favourite<'a>(
        &self,
        context: &PredictionContext<'a, '_>,
        solver_status: &SolverStatus<'a, '_>,
        is_wanted: impl Fn(&Config) -> bool,
    ) -> Result<Option<Candidate<'a>>> {
        let (query, SolverStatus { entry, solver, space, .. }) = (context.query, solver_status);
        if self.0.is_none() || !space.takes_advice() {
            return Ok(None);
        }
        let is_current = |row: &Measurement| [0, solver.fingerprint()].contains(&row.fingerprint);
        let all = guides(query, 0.0, context.records).chain(self.guides(query));
        let mut guides = most_alike(all, query, solver_status);
        // An unlisted text was chosen by some other tuner, even if it is the only one stored.
        let is_unlisted = |text| space.leaves_unlisted(&Config::from_text(text));
        guides.retain(|it| {
            it.compares_configs()
                || it.ranked().any(|(_, row)| row.config.as_deref().is_some_and(is_unlisted))
        });
        // The sort is stable, so other problems and other architectures keep their order.
        guides.sort_by_key(|Guide { group, distance, .. }| {
            let (row, is_here) = (group.shared, *distance == 0.0);
            let is_own = is_here && query.is_same_device(&row.target);
            let latest = group.timed.first().map(|it| (it.rank.listed.is_some(), it.row.date));
            Reverse((is_own.then_some(latest), is_here && query.is_sibling(&row.target)))
        });
        let failures = guides.iter().flat_map(|it| &it.group.failed).filter(|row| is_current(row));
        let wrong: Vec<_> = failures.filter(|it| it.failure == Some(FailureKind::Wrong)).collect();

        let winners = guides.iter().flat_map(|it| it.ranked().take(1));
        let runners_up = guides.iter().flat_map(|it| it.ranked().skip(1));
        for (guide, row) in winners.chain(runners_up) {
            let Some(config) = row.config.as_deref().map(Config::from_text) else { continue };
            // Another version may have had other parameters.
            let nearest = || space.nearest(&config).filter(|_| !is_current(row));
            let config = space.admit(&config).or_else(nearest).filter(&is_wanted);
            let Some(config) = config.filter(|it| guide.distance == 0.0 || space.may_borrow(it))
            else {
                continue;
            };
            let (text, candidate) = (stored_text(&config), query.candidate(solver, config)?);
            if candidate.workspace <= query.workspace
                && !context.ranking.rules.bans(solver.name(), Some(&text))
                && !entry.is_disqualified(Some(&text))
                && !wrong.iter().any(|row| row.config.as_ref() == Some(&text))
            {
                return Ok(Some(candidate));
            }
        }
        Ok(None)
    }

    /// Whether this device has finished these solvers' Searches on a problem of nearly this size. A
    /// race does not count, or each size would lean on the last, however far they drifted.
    pub fn has_searched_neighbour<'w>(
        &self,
        query: &Query<'_>,
        wanted: impl Iterator<Item = &'w FinishedSearch> + Clone,
        race: Race,
    ) -> bool {
        let mut near = self.0.iter().flatten().filter(|it| it.0 <= NEIGHBOUR_DISTANCE);
        near.any(|(_, records)| {
            let verdicts = records.iter().flat_map(|it| &it.verdicts).map(|(_, it)| it);
            let here = verdicts
                .filter(|it| query.is_same_device(&it.target) && !query.is_stale(&it.target));
            let proposals = wanted.clone().map(|wanted| {
                let searches = here.clone().flat_map(|it| &it.searches);
                let own = searches.filter(|it| {
                    (&it.solver, it.fingerprint) == (&wanted.solver, wanted.fingerprint)
                });
                own.map(|it| it.results.saturating_sub(1)).max()
            });
            proposals.sum::<Option<u64>>() > Some(race.proposals())
        })
    }

    /// Whether the solver's winner on the most similar problem is in this problem's space too.
    pub fn shares_winner(&self, query: &Query<'_>, solver_status: &SolverStatus<'_, '_>) -> bool {
        let guides = self.guides(query).filter(Guide::compares_configs);
        let guides = most_alike(guides, query, solver_status);
        let winner = guides.first().and_then(|it| it.ranked().next()?.1.config.as_deref());
        winner.is_none_or(|it| solver_status.space.admit(&Config::from_text(it)).is_some())
    }

    fn guides<'s>(&'s self, query: &Query<'_>) -> impl Iterator<Item = Guide<'s>> {
        let relatives = self.0.iter().flatten();
        relatives.flat_map(|(distance, records)| guides(query, *distance, records))
    }
}

/// A group of rows that may guide the request, with its problem's distance.
struct Guide<'r> {
    group: Group<'r>,
    distance: f64,
    configs_tried: usize,
}

impl<'r> Guide<'r> {
    /// Whether the winner was chosen from several configs. An import may hold only the winner.
    fn compares_configs(&self) -> bool {
        self.group.shared.imported || self.configs_tried + self.group.failed.len() > 1
    }

    fn ranked(&self) -> impl Iterator<Item = (&Self, &'r Measurement)> {
        let timed = self.group.timed.iter().map(|it| it.row);
        timed.chain(self.group.untimed.iter().copied()).map(move |row| (self, row))
    }
}

/// Returns one problem's guides. Another product's rows get groups of their own.
fn guides<'r>(
    query: &Query<'_>,
    distance: f64,
    records: &'r [Record],
) -> impl Iterator<Item = Guide<'r>> {
    let groups = records.iter().flat_map(|record| {
        [false, true].into_iter().flat_map(|is_other| {
            record
                .groups_of(|row| query.learns_from(row) && query.is_other_product(row) == is_other)
        })
    });
    groups.map(move |group| Guide {
        distance,
        configs_tried: configs_tried(records, &group),
        group,
    })
}

/// Returns the solver's guides, most similar first.
fn most_alike<'r>(
    guides: impl Iterator<Item = Guide<'r>>,
    query: &Query<'_>,
    solver_status: &SolverStatus<'_, '_>,
) -> Vec<Guide<'r>> {
    let own = guides.filter(|it| *it.group.shared.solver == *solver_status.solver.name());
    let rated = own.map(|guide| {
        let row = guide.group.shared;
        let is_sibling = query.is_sibling(&row.target);
        let differences = [
            (is_sibling, SIBLING_PENALTY),
            (!is_sibling && !query.is_same_device(&row.target), OTHER_DEVICE_PENALTY),
            (row.fingerprint != solver_status.solver.fingerprint(), OTHER_VERSION_PENALTY),
            (query.is_stale(&row.target), OTHER_TOOLCHAIN_PENALTY),
            // An import may hold only the winner of a long search.
            (!row.imported, FEW_ROWS_PENALTY / (guide.configs_tried + 1) as f64),
        ];
        let penalty: f64 = differences.iter().filter(|it| it.0).map(|it| it.1).sum();
        (guide.distance.powi(2) + penalty, guide)
    });
    let mut rated: Vec<_> = rated.collect();
    rated.sort_by(|a, b| a.0.total_cmp(&b.0));
    rated.into_iter().map(|(_, guide)| guide).collect()
}

fn hint(group: &Group<'_>) -> Hint {
    let timed = group.timed.iter().map(|it| (it.row, it.row.cost()));
    // An imported config with no time was a winner. If the group has no times, any placeholder time
    // marks it as the best.
    let untimed = group.untimed.iter().filter(|_| group.timed.is_empty());
    let rows = timed.chain(untimed.map(|&row| (row, Some(1.0))));
    let rows = rows.chain(group.failed.iter().map(|&row| (row, None)));
    Hint::new(rows.filter_map(|(row, ms)| Some((Config::from_text(row.config.as_deref()?), ms))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crowd_of_shapes_displaces_neither_a_lone_one_nor_a_well_tuned_one() {
        let problem = |size: usize| Problem::new("op", [("size", size)]).unwrap();
        let mut index = ProblemIndex::default();
        index.add(problem(3), 2);
        index.add(problem(10_007), 60);
        (1000..21_000).for_each(|size| index.add(problem(size), 2));
        assert!(index.problems.len() <= MAX_INDEXED);
        let nearest = |size| {
            let values = index.table.values_of(&problem(size));
            let equal = vec![0.0; index.problems.len()];
            index.problems[index.table.nearest(&values, equal, 1)[0].0].clone()
        };
        assert_eq!([nearest(4), nearest(10_007)], [problem(3), problem(10_007)]);
        assert!(distance(&nearest(5000), &problem(5000)) < 0.01);
    }
}
