//! Finds what was measured with another toolchain or another version of a solver.

use std::collections::{BTreeSet, HashSet};

use serde::Serialize;

use crate::admin::archive::{Archive, rows};
use crate::admin::filter::{Selection, targets_of, unknown};
use crate::admin::versions::Shipping;
use crate::admin::{Filter, Store};
use crate::db::recorded::listed;
use crate::record::{Measurement, Record, RowId};
use crate::select::binding::Lapse;
use crate::select::ranking::Ranking;
use crate::store::{Store as File, each_problem};
use crate::{FindDb, Problem, Result, Source, Target};

/// The problems that should be tuned again on one device.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Stale {
    /// The device, with the toolchain that counts as current.
    pub target: Target,
    /// The problems, in the order of their keys.
    pub problems: Vec<StaleProblem>,
}

/// A problem whose winner, or all that is known of some solver, is out of date.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct StaleProblem {
    /// The problem's key.
    pub problem: String,
    /// The device's short name.
    pub device: String,
    /// The solvers whose rows are out of date.
    pub solvers: BTreeSet<String>,
    /// The other toolchains that those rows were measured with.
    pub toolchains: BTreeSet<String>,
    /// Whether some of those rows are from another version of their solver, or from before a change
    /// to its kernel options, its launches, its reference or its parameters.
    pub outdated: bool,
}

/// Tells which of one device's rows are out of date.
pub(in crate::admin) struct Staleness {
    target: Target,
    /// The device's stored toolchains.
    stored: BTreeSet<String>,
    /// Those of them that are not current, though they belong to the tool of a current one.
    superseded: BTreeSet<String>,
    /// The caller's text, if neither the device nor any stored toolchain contains it.
    unmatched: Option<String>,
    archive: Archive,
    shipping: Shipping,
}

impl Store {
    /// Lists what is out of date on the filter's device, or else on the builder's. The filter's
    /// toolchain counts as current in place of the device's own, as a device that is not present
    /// needs. A toolchain is compared only with those of the same tool.
    /// A solver's current version is chosen as for [`coverage`](Self::coverage).
    pub fn stale(&self, filter: &Filter) -> Result<Stale> {
        let stores = self.read()?;
        let selection = self.select_under_any_toolchain(filter, &stores.files())?;
        let staleness = self.staleness(filter, &selection, &stores.files())?;
        let db = self.handle_on(filter.device.as_ref(), &stores.files())?;
        let (filter, mut problems) = (selection, Vec::new());
        let wanted = |key: &str| filter.takes_key(key);
        each_problem(&stores.layers(), wanted, |key, records| -> Result<()> {
            let mut rows = staleness.unreplaced(key, &records);
            let changed = staleness.changed(&db, key, &records)?;
            rows.extend(&changed);
            rows.retain(|row| filter.takes_row(row));
            if !rows.is_empty() {
                let others = rows.iter().filter(|row| staleness.has_other_toolchain(row));
                problems.push(StaleProblem {
                    problem: key.to_owned(),
                    device: staleness.target.device_name(),
                    solvers: rows.iter().map(|row| row.solver.to_string()).collect(),
                    toolchains: others.map(|row| row.target.toolchain.clone()).collect(),
                    outdated: rows.iter().any(|row| {
                        staleness.shipping.is_outdated(key, row)
                            || changed.iter().any(|it| it.id == row.id)
                    }),
                });
            }
            Ok(())
        })?;
        Ok(Stale { target: staleness.target, problems })
    }

    pub(in crate::admin) fn staleness(
        &self,
        filter: &Filter,
        selection: &Selection<'_>,
        files: &[&File],
    ) -> Result<Staleness> {
        let mut target = selection.device.clone().map_or_else(|| self.target(None, files), Ok)?;
        // Version 0.1.0 printed the timing options as a part of the toolchain.
        let texts = filter.toolchain.iter().map(|it| Target::new("", 0, it).unpack_toolchain());
        let texts: Vec<_> = texts.map(|it| it.toolchain).collect();
        let toolchain = (!texts.is_empty()).then(|| texts.join(" "));
        let toolchain = toolchain.as_deref();
        let (own, known) = (target.clone(), targets_of(files)?);
        let here = Vec::from_iter(known.iter().filter(|it| target.is_same_device(it)).cloned());
        if here.is_empty() && !known.is_empty() && filter.device.is_none() {
            let (name, others) = (target.device_name(), listed(&known));
            log::warn!("the stores have no results for {name}: name one of {others} with --device");
        }
        let stored = here.iter().map(|it| it.toolchain.clone());
        let stored: BTreeSet<_> = stored.filter(|it| !it.is_empty()).collect();
        let named = [&own].into_iter().chain(here.iter().filter(|_| toolchain.is_some()));
        let named = named.filter(|it| !it.toolchain.is_empty() && it.is_named_by(&texts));
        let current: Vec<_> = named.map(|it| &it.toolchain).collect();
        let unmatched = toolchain.filter(|_| current.is_empty());
        let mut tools: BTreeSet<_> = current.iter().map(|it| tool_of(it)).collect();
        if let Some(text) = unmatched {
            // Nothing was measured with this toolchain yet, so its tool must be evident.
            tools = stored.iter().map(|it| tool_of(it)).collect();
            if tools.len() > 1 {
                tools.retain(|tool| *tool == tool_of(text));
                if tools.is_empty() {
                    return Err(unknown("toolchain with", text, &stored));
                }
            }
        }
        let is_superseded = |it: &&String| tools.contains(tool_of(it)) && !current.contains(it);
        let superseded = stored.iter().filter(is_superseded).cloned().collect();
        target.toolchain = current.first().map(|it| it.as_str()).or(toolchain).unwrap_or("").into();
        if target.toolchain.is_empty() {
            log::warn!("{target} is not here, so only solver versions count without --toolchain");
        }
        let unmatched = unmatched.map(String::from);
        let (archive, shipping) = (self.archive()?, self.shipping(files)?);
        Ok(Staleness { target, stored, superseded, unmatched, archive, shipping })
    }
}

/// Returns the tool that a toolchain belongs to. Most toolchains start with its name, as in
/// `MIOpen HIP.3_5_2`. TunableOp's are lists of `NAME=VALUE`, and the CPU's are single words.
fn tool_of(toolchain: &str) -> &str {
    match toolchain.find([' ', '=']).map(|at| toolchain.split_at(at)) {
        Some((_, rest)) if rest.starts_with('=') => "TunableOp",
        Some((name, _)) => name,
        None => "",
    }
}

impl Staleness {
    /// Fails if the caller's toolchain is new, which would make all rows of its tool stale.
    pub fn require_known_toolchain(&self) -> Result<()> {
        let noun = format!("{} toolchain with", self.target.device_name());
        let refuse = |text| Err(unknown(&noun, text, &self.stored));
        self.unmatched.as_deref().map_or(Ok(()), refuse)
    }

    /// Returns the stale rows that may be pruned. A version that is only inferred to be old may still
    /// be in use, so it keeps its rows until a newer one has been measured on the same problem.
    pub fn prunable(&self, key: &str, records: &[Record]) -> HashSet<RowId> {
        let replaced = self.archive.outdated(records);
        let is_prunable = |row: &&Measurement| {
            let is_sure = self.shipping.is_certain(&row.solver) || replaced.contains(&row.id);
            self.has_other_toolchain(row) || (is_sure && self.shipping.is_outdated(key, row))
        };
        self.on_device(records).filter(is_prunable).map(|row| row.id).collect()
    }

    fn on_device<'r>(&self, records: &'r [Record]) -> impl Iterator<Item = &'r Measurement> {
        rows(records).filter(|row| self.target.is_same_device(&row.target))
    }

    fn has_other_toolchain(&self, row: &Measurement) -> bool {
        // Another way of timing does not make a row out of date, and another product's rows are not
        // this device's to judge.
        self.superseded.contains(&row.target.toolchain)
            && !self.target.has_other_product(&row.target)
    }

    /// The times of the solvers at hand that have changed under the same version, so that none of
    /// their times can answer. They are not pruned, since another build may still use them.
    fn changed<'r>(
        &self,
        db: &FindDb,
        key: &str,
        records: &'r [Record],
    ) -> Result<Vec<&'r Measurement>> {
        let is_own_time = |row: &&Measurement| {
            !row.imported && row.failure.is_none() && self.archive.known.get(&row.solver).is_some()
        };
        let times: Vec<_> = self.on_device(records).filter(is_own_time).collect();
        let Some(problem) = times.first().and_then(|_| key.parse::<Problem>().ok()) else {
            return Ok(Vec::new());
        };
        let request = db.request(&problem);
        let query = request.query(db.settings())?;
        let (ranking, mut changed) = (Ranking::new(&query, records), Vec::new());
        for entry in ranking.entries.iter().filter(|it| it.best.is_none()) {
            let Some(registered) = &entry.solver else { continue };
            let is_changed = |row: &Measurement| {
                ![0, registered.solver.fingerprint()].contains(&row.fingerprint)
                    || matches!(ranking.lapse_of(row), Some(Lapse::Program | Lapse::Reference))
                    || entry.config_of(row.config.as_deref()).is_none()
            };
            // A solver that has failed as it is now needs no tuning while another one answers.
            let is_settled =
                ranking.winner().is_some() && entry.failures().any(|(row, _)| !is_changed(row));
            let own = times.iter().copied().filter(|row| row.solver == entry.name);
            if !is_settled && own.clone().all(is_changed) {
                changed.extend(own);
            }
        }
        Ok(changed)
    }

    /// The stale rows that matter: the winner, and those of solvers that have no other.
    fn unreplaced<'r>(&self, key: &str, records: &'r [Record]) -> Vec<&'r Measurement> {
        let is_stale = |row: &&Measurement| {
            self.shipping.is_outdated(key, row) || self.has_other_toolchain(row)
        };
        let (mut rows, fresh): (Vec<_>, Vec<_>) = self.on_device(records).partition(is_stale);
        if rows.is_empty() {
            return rows;
        }
        let fresh: HashSet<_> = fresh.iter().map(|row| &row.solver).collect();
        let best = self.archive.best(&self.target, &self.shipping.current(key, records));
        let winner =
            best.row.filter(|_| best.answer.is_some_and(|it| it.source() == Source::Stale));
        rows.retain(|row| !fresh.contains(&row.solver) || Some(row.id) == winner);
        rows
    }
}
