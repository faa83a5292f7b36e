//! Finds results of similar problems, to warm-start a Search or a Find.

use std::time::Duration;

use foldhash::HashMap;

use super::PredictionContext;
use super::model_cache::StoreScan;
use crate::os::lock;
use crate::predict::model::{FeatureTable, distance, family};
use crate::record::{Group, Record, stored_text};
use crate::select::query::Query;
use crate::select::status::SolverStatus;
use crate::solver::Candidate;
use crate::store::{Depth, Layers};
use crate::{Config, FailureKind, Hint, Problem, Result};

/// The number of nearest problems whose records are read. Each costs a read of every store.
const RELATIVES: usize = 8;
// These penalties are added to a group's squared distance, in squared doublings of a size, if it
// comes from another device, solver version or toolchain. They are judgements: another device
// counts as much as a size that is four times as large.
const OTHER_DEVICE_PENALTY: f64 = 4.0;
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
}

/// The records of the problems that are most like the one asked about.
#[derive(Default)]
pub(crate) struct Relatives(Vec<(f64, Vec<Record>)>);

impl ProblemIndex {
    fn read(layers: &Layers, query: &Query<'_>) -> Result<Self> {
        let (mut index, mut scan) = (Self::default(), StoreScan::begin(layers)?);
        let is_ours = |name: &str| query.solvers.get(name).is_some();
        let is_related = |key: &str| family(key) == family(query.problem.key());
        for store in layers.iter() {
            for counted in store.census(|_| true, is_ours, is_related)? {
                if let Ok(problem) = counted.key.parse() {
                    index.add(problem, counted.rows as usize);
                }
            }
        }
        scan.end();
        Ok(Self { scan: Some(scan), ..index })
    }

    fn add(&mut self, problem: Problem, rows: usize) {
        let at = *self.positions.entry(problem).or_insert_with_key(|problem| {
            self.table.push(problem);
            self.problems.push(problem.clone());
            self.penalties.push(FEW_ROWS_PENALTY as f32);
            self.problems.len() - 1
        });
        self.penalties[at] = self.penalties[at].min(FEW_ROWS_PENALTY as f32 / rows as f32);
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
        let values = index.table.values_of(query.problem);
        let nearest = index.table.nearest(&values, index.penalties.clone(), RELATIVES + 1);
        let nearest = nearest.into_iter().map(|(at, _)| &index.problems[at]);
        let others = nearest.filter(|&it| it != query.problem).take(RELATIVES);
        let read = |it| Ok((distance(query.problem, it), layers.records(it.key(), Depth::Whole)?));
        others.map(read).collect::<Result<_>>().map(Self)
    }

    /// The solver's results on other problems, and on this one under other targets and
    /// fingerprints, most alike first. A Search that starts `afresh` ignores what this device has
    /// measured on this problem.
    pub fn hints(
        &self,
        context: &PredictionContext<'_, '_>,
        solver_status: &SolverStatus<'_, '_>,
        afresh: bool,
    ) -> Vec<Hint> {
        let own = solver_status.entry.groups.iter().filter(|it| it.is_local || afresh);
        let own: Vec<_> = own.map(|it| it.group.shared.id).collect();
        let here = context.records.iter().flat_map(|it| groups(context.query, it));
        let here = here.filter(|it| !own.contains(&it.shared.id)).map(|group| (0.0, group));
        most_alike(here.chain(self.groups(context.query)), context.query, solver_status)
            .iter()
            .map(hint)
            .collect()
    }

    /// Returns the config that won on the most similar problem, for a Find to time beside the
    /// default.
    pub fn favourite<'a>(
        &self,
        context: &PredictionContext<'a, '_>,
        solver_status: &SolverStatus<'a, '_>,
    ) -> Result<Option<Candidate<'a>>> {
        let (query, entry, solver) = (context.query, solver_status.entry, solver_status.solver);
        let groups = most_alike(self.groups(query), query, solver_status);
        let failures = groups.iter().flat_map(|group| &group.failed);
        let wrong: Vec<_> = failures.filter(|it| it.failure == Some(FailureKind::Wrong)).collect();
        for group in &groups {
            let is_current = [0, solver.fingerprint()].contains(&group.shared.fingerprint);
            let winner = group.timed.first().map(|it| it.row).or(group.untimed.first().copied());
            let winner = winner.filter(|_| is_current).and_then(|row| row.config.as_deref());
            let Some(config) = winner.and_then(|text| entry.config_of(Some(text))) else {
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

    /// Returns each group with its problem's distance. A group with one local row is skipped,
    /// because it compares no configs.
    fn groups<'s>(&'s self, query: &Query<'_>) -> impl Iterator<Item = (f64, Group<'s>)> {
        let groups = self.0.iter().flat_map(|(distance, records)| {
            records.iter().flat_map(|it| groups(query, it)).map(|group| (*distance, group))
        });
        groups.filter(|(_, it)| it.shared.imported || it.timed.len() + it.failed.len() > 1)
    }
}

/// Returns the groups that may guide the request. Another product's rows get groups of their own.
fn groups<'r>(query: &Query<'_>, record: &'r Record) -> Vec<Group<'r>> {
    let of = |is_other| {
        record.groups_of(|row| query.learns_from(row) && query.is_other_product(row) == is_other)
    };
    [false, true].into_iter().flat_map(of).collect()
}

/// Returns the solver's groups, most similar first.
fn most_alike<'r>(
    groups: impl Iterator<Item = (f64, Group<'r>)>,
    query: &Query<'_>,
    solver_status: &SolverStatus<'_, '_>,
) -> Vec<Group<'r>> {
    let own = groups.filter(|(_, it)| *it.shared.solver == *solver_status.solver.name());
    let rated = own.map(|(distance, group)| {
        let row = group.shared;
        let differences = [
            (!query.is_same_device(&row.target), OTHER_DEVICE_PENALTY),
            (row.fingerprint != solver_status.solver.fingerprint(), OTHER_VERSION_PENALTY),
            (query.is_stale(&row.target), OTHER_TOOLCHAIN_PENALTY),
            // An import may hold only the winner of a long search.
            (!row.imported, FEW_ROWS_PENALTY / (group.timed.len() + 1) as f64),
        ];
        let penalty: f64 = differences.iter().filter(|it| it.0).map(|it| it.1).sum();
        (distance * distance + penalty, group)
    });
    let mut rated: Vec<_> = rated.collect();
    rated.sort_by(|a, b| a.0.total_cmp(&b.0));
    rated.into_iter().map(|(_, group)| group).collect()
}

fn hint(group: &Group<'_>) -> Hint {
    let timed = group.timed.iter().map(|it| (it.row, it.row.usable_time()));
    // An imported config with no time was a winner. If the group has no times, any placeholder time
    // marks it as the best.
    let untimed = group.untimed.iter().filter(|_| group.timed.is_empty());
    let rows = timed.chain(untimed.map(|&row| (row, Some(1.0))));
    let rows = rows.chain(group.failed.iter().map(|&row| (row, None)));
    Hint::new(rows.filter_map(|(row, ms)| Some((Config::from_text(row.config.as_deref()?), ms))))
}
