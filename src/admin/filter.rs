//! Narrows a call to some devices, operations and solvers.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::Store;
use crate::db::recorded::require_toolchain;
use crate::record::{Measurement, Miss, Record, Rule};
use crate::store::{ALL_PROBLEMS, Store as File};
use crate::{DeviceChoice, Error, Problem, Result, Solver, Target};

/// Which rows a call is about. The default takes all of them.
#[derive(Debug, Clone, Default)]
pub struct Filter {
    /// Takes the rows of one device, under any toolchain. The builder's device hides no rows.
    pub device: Option<DeviceChoice>,
    /// Names the toolchain in use, by texts that it contains in any letter case. A call takes its
    /// rows, but [`Store::stale`] and a prune of stale rows take what is out of date under it.
    pub toolchain: Vec<String>,
    /// Takes these operations, if any are given: `conv`, `gemm` or a host's own.
    pub operations: Vec<String>,
    /// Takes these solvers, if any are given, each by its name or its number.
    pub solvers: Vec<String>,
    /// Takes the problems whose key contains this text.
    pub matching: Option<String>,
}

/// A filter whose device has been looked up.
pub(super) struct Selection<'f> {
    filter: &'f Filter,
    pub device: Option<Target>,
    toolchain: &'f [String],
}

impl Store {
    /// Opens a device only if the filter names one that is present.
    pub(super) fn select<'f>(&self, filter: &'f Filter, files: &[&File]) -> Result<Selection<'f>> {
        let selection = self.select_under_any_toolchain(filter, files)?;
        if !filter.toolchain.is_empty() {
            let targets = targets_of(files)?;
            let here = targets.iter().filter(|it| selection.takes_target(it));
            require_toolchain(here, &filter.toolchain)?;
        }
        Ok(Selection { toolchain: &filter.toolchain, ..selection })
    }

    pub(super) fn select_under_any_toolchain<'f>(
        &self,
        filter: &'f Filter,
        files: &[&File],
    ) -> Result<Selection<'f>> {
        let device = filter.device.as_ref().map(|it| self.target(Some(it), files)).transpose()?;
        Ok(Selection { filter, device, toolchain: &[] })
    }
}

impl Selection<'_> {
    /// Fails for a device or a solver that the store has never had, since that is likely a mistake.
    pub fn require_known(&self, store: &File) -> Result<()> {
        let targets = store.targets()?;
        if let Some(device) = &self.device
            && !targets.iter().any(|it| device.is_same_device(it))
        {
            let known = targets.iter().map(Target::device_name);
            return Err(unknown("device", &device.device_name(), known));
        }
        let names = store.solver_names()?;
        let is_new = |label: &&String| !names.iter().any(|name| Solver::is_called(name, label));
        let new = self.filter.solvers.iter().find(is_new);
        new.map_or(Ok(()), |it| Err(unknown("solver", it, &names)))
    }

    pub fn takes_key(&self, key: &str) -> bool {
        let Filter { operations, matching, .. } = self.filter;
        let is_named = |name: &String| name.eq_ignore_ascii_case(operation_of(key));
        key == ALL_PROBLEMS
            || ((operations.is_empty() || operations.iter().any(is_named))
                && matching.as_ref().is_none_or(|text| key.contains(text)))
    }

    pub fn takes_target(&self, target: &Target) -> bool {
        // A product counts only if it was asked for by its name.
        let is_named = matches!(self.filter.device, Some(DeviceChoice::Recorded(_)));
        self.device.as_ref().is_none_or(|ours| {
            ours.is_same_device(target) && !(is_named && ours.has_other_product(target))
        })
    }

    pub fn takes_row(&self, row: &Measurement) -> bool {
        self.takes_target(&row.target)
            && row.target.is_named_by(self.toolchain)
            && self.takes_solver(&row.solver)
    }

    pub fn takes_miss(&self, miss: &Miss) -> bool {
        self.takes_key(&miss.wanted.problem) && self.takes_target(&miss.wanted.device)
    }

    pub fn takes_rule(&self, rule: &Rule) -> bool {
        self.takes_solver(&rule.solver) && rule.device.iter().all(|it| self.takes_target(it))
    }

    /// Whether the filter leaves anything out.
    fn is_narrow(&self) -> bool {
        self.device.is_some() || !self.toolchain.is_empty() || self.goes_beyond_device()
    }

    /// Whether it chooses by anything but the device.
    pub fn goes_beyond_device(&self) -> bool {
        let Filter { operations, solvers, matching, .. } = self.filter;
        let is_matching = matching.as_ref().is_some_and(|text| !text.is_empty());
        is_matching || !operations.is_empty() || !solvers.is_empty()
    }

    pub fn takes_solver(&self, name: &str) -> bool {
        let labels = &self.filter.solvers;
        labels.is_empty() || labels.iter().any(|label| Solver::is_called(name, label))
    }

    /// Leaves only what the filter takes.
    pub fn narrow(&self, key: &str, record: &mut Record) {
        if !self.takes_key(key) {
            *record = Record::default();
        }
        let Record { measurements, verdicts, rules, .. } = record;
        measurements.retain(|row| self.takes_row(row));
        verdicts.retain(|(_, it)| {
            self.takes_target(&it.target)
                && it.target.is_named_by(self.toolchain)
                && (!measurements.is_empty() || !self.is_narrow())
        });
        for (_, verdict) in verdicts {
            verdict.searches.retain(|search| self.takes_solver(&search.solver));
        }
        rules.retain(|(_, rule)| self.takes_rule(rule));
    }
}

/// Every target that the files have had a row for.
pub(super) fn targets_of(files: &[&File]) -> Result<Vec<Target>> {
    files.iter().map(|it| it.targets()).flatten_ok().collect()
}

/// Returns the error for a name that the store does not know, which lists those that it does.
pub(super) fn unknown(
    noun: &str,
    name: &str,
    known: impl IntoIterator<Item = impl AsRef<str>>,
) -> Error {
    let known: BTreeSet<_> = known.into_iter().map(|it| it.as_ref().to_owned()).collect();
    let choices = itertools::join(known.iter().map(|it| format!("`{it}`")), ", ");
    let choices = if known.is_empty() { "none" } else { &choices };
    Error::Invalid(format!("the store has no {noun} `{name}`: it has {choices}"))
}

/// Finds a key's primitive without the cost of parsing it.
pub(super) fn operation_of(key: &str) -> &str {
    if key.starts_with(|c: char| c.is_ascii_digit()) {
        Problem::CONV
    } else {
        key.split([':', '-']).next().unwrap_or(key)
    }
}
