//! Retracts measurements.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use serde::Serialize;

use super::filter::Selection;
use super::inspect::stale::Staleness;
use super::store::decided;
use super::{Filter, Store};
use crate::error::{Result, require};
use crate::record::{
    Decision, Measurement, Record, Retraction, RetractionReason, RowId, Terms, today,
};
use crate::store::{ALL_PROBLEMS, Batches, Layers, pages};
use crate::{FailureKind, Problem};

/// Which measurements to retract. A measurement goes if it meets all the conditions.
#[derive(Debug, Clone, Default)]
pub struct PruneOptions {
    /// Takes the rows of some devices, operations and solvers.
    pub filter: Filter,
    /// Takes only the rows of these problems.
    pub problems: Option<Vec<Problem>>,
    /// Takes only the device's rows from another toolchain or version of their solver.
    pub stale: bool,
    /// Takes only failures, so that their candidates are tried again.
    pub failures: bool,
    /// Takes only the times that cannot win under any workspace limit.
    pub losers: bool,
    /// Takes only imported rows.
    pub imported: bool,
    /// Takes only the rows that are older than this.
    pub older_than: Option<Duration>,
    /// Allows the call although nothing, or only a device or a toolchain, narrows the choice.
    pub all: bool,
    /// Counts what would go, and changes nothing.
    pub dry_run: bool,
    /// Allows the call although the store is shared, so that other nodes lose the rows too.
    pub yes: bool,
}

/// What [`Store::prune`] has retracted, or would retract.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct Pruned {
    /// How many problems lose a measurement.
    pub problems: usize,
    /// How many measurements they lose.
    pub measurements: usize,
    /// Whether the store was left as it was.
    pub dry_run: bool,
    /// In a dry run, each problem's key with how many measurements would go and how many would stay.
    #[serde(skip)]
    pub preview: Vec<(String, usize, usize)>,
}

impl Store {
    /// Retracts measurements of the user store. No merge brings them back, but [`Self::undo`] does.
    pub fn prune(&self, options: &PruneOptions) -> Result<Pruned> {
        let reader = self.read_user()?;
        let filter = match options.stale {
            true => self.select_under_any_toolchain(&options.filter, &[&reader])?,
            false => self.select(&options.filter, &[&reader])?,
        };
        require!(
            options.all || options.is_narrow() || filter.goes_beyond_device(),
            "say what to prune: problems, --operation, --solver, --matching, --stale, --failures, \
             --losers, --imported, --older-than or --all"
        );
        filter.require_known(&reader)?;
        if let texts @ [_, ..] = &options.filter.toolchain[..]
            && !options.stale
        {
            let named = reader.targets()?.into_iter();
            let named = named.filter(|it| filter.takes_target(it) && it.is_named_by(texts));
            let names: BTreeSet<_> = named.map(|it| format!("`{}`", it.toolchain)).collect();
            if names.len() > 1 {
                log::warn!("--toolchain takes the rows of {}", itertools::join(names, ", "));
            }
        }
        let staleness = options.stale.then(|| self.staleness(&options.filter, &filter, &[&reader]));
        let (staleness, general) =
            (staleness.transpose()?, reader.rows(ALL_PROBLEMS)?.into_record());
        staleness.iter().try_for_each(Staleness::require_known_toolchain)?;
        let keys: Option<HashSet<_>> =
            options.problems.as_ref().map(|it| it.iter().map(Problem::key).collect());
        let wanted = |key: &str| filter.takes_key(key) && keys.iter().all(|it| it.contains(key));

        let prune = |writer: Option<&Layers>| {
            let mut pruned = Pruned { dry_run: options.dry_run, ..Pruned::default() };
            let mut batches = writer.map(|layers| Batches::new(&layers.user));
            for page in pages(&[&reader], wanted) {
                let mut retractions = Vec::new();
                for (key, layers) in page? {
                    let record = layers.into_iter().next().unwrap_or_default().into_record();
                    let chosen =
                        options.choose(&key, &record, &general, &filter, staleness.as_ref());
                    pruned.problems += usize::from(!chosen.is_empty());
                    pruned.measurements += chosen.len();
                    let kept = record.measurements.len() - chosen.len();
                    match writer {
                        _ if chosen.is_empty() => {}
                        Some(it) => retractions.push((key, decided(it, decisions(record, chosen)))),
                        None => pruned.preview.push((key, chosen.len(), kept)),
                    }
                }
                batches.iter_mut().try_for_each(|batches| batches.append(&retractions))?;
            }
            Ok(pruned)
        };
        if options.dry_run {
            return prune(None);
        }
        self.require_may_delete()?;
        if !options.yes && self.is_shared()? {
            let Pruned { problems, measurements, .. } = prune(None)?;
            require!(
                measurements == 0,
                "the store is shared, so every node would lose {measurements} measurements of \
                 {problems} problems: add --yes to do that"
            );
        }
        self.decide(|layers| prune(Some(layers)))
    }
}

impl PruneOptions {
    fn is_narrow(&self) -> bool {
        self.stale
            || self.failures
            || self.losers
            || self.imported
            || self.older_than.is_some()
            || self.problems.is_some()
    }

    fn choose(
        &self,
        key: &str,
        record: &Record,
        general: &Record,
        filter: &Selection<'_>,
        staleness: Option<&Staleness>,
    ) -> HashSet<RowId> {
        let losers = self.losers.then(|| losers(record, general));
        let stale = staleness.map(|it| it.prunable(key, std::slice::from_ref(record)));
        let is_old = |row: &Measurement, age: Duration| {
            let seconds = today().zip(row.date).map(|(now, then)| now.saturating_sub(then));
            seconds.is_some_and(|seconds| seconds as f64 > age.as_secs_f64())
        };
        // Neither age nor a new toolchain makes a wrong output right.
        let spares_wrong = !self.failures && (self.stale || self.older_than.is_some());
        let chosen = record.measurements.iter().filter(|row| {
            filter.takes_row(row)
                && (!self.failures || row.failure.is_some())
                && (!self.imported || row.imported)
                && self.older_than.is_none_or(|age| is_old(row, age))
                && losers.iter().chain(&stale).all(|ids| ids.contains(&row.id))
                && !(spares_wrong && row.failure == Some(FailureKind::Wrong))
        });
        chosen.map(|row| row.id).collect()
    }
}

/// The times whose loss changes no answer from this store. `general` holds the rules for all
/// problems. A solver keeps all its rows if a rule, or its rows from elsewhere or on other terms,
/// may call on any.
pub(super) fn losers(record: &Record, general: &Record) -> HashSet<RowId> {
    let kept: HashSet<_> = record.clone().abridge().measurements.iter().map(|row| row.id).collect();
    let groups = record.groups();
    let mut has_mixed_terms = HashSet::new();
    let mut first_terms = HashMap::new();
    for row in &record.measurements {
        let Terms { reference, witnesses, tolerance, same_bits, .. } = *row.terms();
        let terms = (&row.target.product, reference, witnesses, tolerance);
        if *first_terms.entry(&row.solver).or_insert(terms) != terms || same_bits == Some(false) {
            has_mixed_terms.insert(&row.solver);
        }
    }
    let is_plain = |row: &Measurement| {
        let mut rules = record.rules.iter().chain(&general.rules);
        let rivals = groups.iter().map(|group| group.shared);
        let rivals =
            rivals.filter(|it| it.solver == row.solver && it.target.arch == row.target.arch);
        rivals.count() == 1
            && !has_mixed_terms.contains(&row.solver)
            && !rules.any(|(_, rule)| *rule.solver == *row.solver)
    };
    let times = record.measurements.iter().filter(|row| row.failure.is_none());
    times.filter(|row| !kept.contains(&row.id) && is_plain(row)).map(|row| row.id).collect()
}

/// Retracts the rows. A verdict that loses a finalist is replaced by one that no longer calls
/// that solver's Search finished, so that `tune` takes it up again.
fn decisions(record: Record, mut chosen: HashSet<RowId>) -> Vec<Decision> {
    let mut replacements = Vec::new();
    for (id, mut verdict) in record.verdicts {
        let is_lost = |row: &&Measurement| {
            chosen.contains(&row.id) && verdict.finalists.iter().any(|it| it.row == row.id)
        };
        let lost: Vec<_> = record.measurements.iter().filter(is_lost).collect();
        if lost.is_empty() {
            continue;
        }
        verdict.finalists.retain(|it| !chosen.contains(&it.row));
        verdict.searches.retain(|search| lost.iter().all(|row| *row.solver != *search.solver));
        chosen.insert(id);
        replacements.extend((!verdict.finalists.is_empty()).then_some(Decision::Verdict(verdict)));
    }
    Retraction::of(RetractionReason::Prune, chosen).into_iter().chain(replacements).collect()
}
