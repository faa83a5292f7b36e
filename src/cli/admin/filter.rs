//! The flags that narrow a command to some devices, operations and solvers.

use anyhow::Result;
use clap::Args;

use super::stores;
use crate::cli::Globals;
use crate::record::{Measurement, Record, Rule};
use crate::store::{ALL_PROBLEMS, Store};
use crate::{Problem, Settings, Solver, Target};

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Filters (as is --device)")]
pub(super) struct FilterFlags {
    /// Only this operation: conv, gemm or a host's own; may be repeated
    #[arg(long, visible_alias = "op", value_name = "NAME")]
    operation: Vec<String>,
    /// Only this solver, by name or number; may be repeated
    #[arg(long, value_name = "SOLVER")]
    solver: Vec<String>,
    /// Only problems whose key contains this text
    #[arg(long, value_name = "TEXT")]
    matching: Option<String>,
}

/// Which rows a command is about.
pub(super) struct Filter {
    flags: FilterFlags,
    /// What `--device` names. `FINDDB_DEVICE` hides no rows.
    pub device: Option<Target>,
}

impl FilterFlags {
    /// Opens a device only if `--device` names a present one.
    pub fn resolve(self, globals: &Globals, stores: &[&Store]) -> Result<Filter> {
        let handle =
            globals.device.as_ref().map(|_| stores::handle(globals, stores, Settings::new()));
        let device = handle.transpose()?.map(|db| db.device().target.clone());
        Ok(Filter { flags: self, device })
    }
}

impl Filter {
    pub fn takes_key(&self, key: &str) -> bool {
        let FilterFlags { operation, matching, .. } = &self.flags;
        let is_named = |name: &String| name.eq_ignore_ascii_case(operation_of(key));
        key == ALL_PROBLEMS
            || ((operation.is_empty() || operation.iter().any(is_named))
                && matching.as_ref().is_none_or(|text| key.contains(text)))
    }

    pub fn takes_target(&self, target: &Target) -> bool {
        self.device.as_ref().is_none_or(|ours| ours.is_same_device(target))
    }

    pub fn takes_row(&self, row: &Measurement) -> bool {
        self.takes_target(&row.target) && self.takes_solver(&row.solver)
    }

    pub fn takes_rule(&self, rule: &Rule) -> bool {
        self.takes_solver(&rule.solver) && rule.device.iter().all(|it| self.takes_target(it))
    }

    /// Whether any flag was given.
    fn is_narrow(&self) -> bool {
        self.device.is_some() || self.goes_beyond_device()
    }

    /// Whether any flag but `--device` was given.
    pub fn goes_beyond_device(&self) -> bool {
        let FilterFlags { operation, solver, matching } = &self.flags;
        let is_matching = matching.as_ref().is_some_and(|text| !text.is_empty());
        is_matching || !operation.is_empty() || !solver.is_empty()
    }

    pub fn takes_solver(&self, name: &str) -> bool {
        let labels = &self.flags.solver;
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
            self.takes_target(&it.target) && (!measurements.is_empty() || !self.is_narrow())
        });
        for (_, verdict) in verdicts {
            verdict.searches.retain(|search| self.takes_solver(&search.solver));
        }
        rules.retain(|(_, rule)| self.takes_rule(rule));
    }
}

/// A key's primitive, without the cost of parsing it.
pub(super) fn operation_of(key: &str) -> &str {
    if key.starts_with(|c: char| c.is_ascii_digit()) {
        Problem::CONV
    } else {
        key.split([':', '-']).next().unwrap_or(key)
    }
}
