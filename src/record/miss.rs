//! A request that the stores had no winner for.

use std::collections::BTreeSet;

use super::{Measurement, Record, RuleKind};
use crate::Target;

/// The problem, device and filters of a request.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Wanted {
    pub problem: String,
    /// The device's architecture and compute units.
    pub device: Target,
    pub workspace_limit: Option<u64>,
    pub deterministic: bool,
}

/// Solvers' names and fingerprints.
pub(crate) type SolverVersions = BTreeSet<(String, u64)>;

/// A request that found no winner, and how often. No answer depends on it, and no merge copies it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Miss {
    pub wanted: Wanted,
    /// The solvers whose rows passed the filters but could not be used, such as older versions.
    pub passed_over: SolverVersions,
    pub count: u64,
    pub date: Option<i64>,
}

impl Wanted {
    /// Returns the solvers that have a result which passes the request's filters and is not banned.
    pub fn offers(&self, records: &[Record]) -> SolverVersions {
        let rules = records.iter().flat_map(|record| &record.rules).map(|(_, rule)| rule);
        let bans: Vec<_> =
            rules.filter(|it| it.kind == RuleKind::Ban && it.holds_on(&self.device)).collect();
        let fits = |row: &&Measurement| {
            let is_banned = bans.iter().any(|ban| ban.covers(&row.solver, row.config.as_deref()));
            self.device.is_same_device(&row.target)
                && self
                    .workspace_limit
                    .is_none_or(|limit| row.workspace <= limit && row.knows_workspace())
                && (row.deterministic || !self.deterministic)
                && !is_banned
        };
        let mut offers = SolverVersions::new();
        for group in records.iter().flat_map(Record::groups) {
            let mut rows = group.timed.iter().map(|it| it.row).chain(group.untimed);
            offers.extend(rows.find(fits).map(|row| (row.solver.to_string(), row.fingerprint)));
        }
        offers
    }
}
