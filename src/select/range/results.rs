//! What the rows of one size of a range say, under a request's filters.

use std::sync::Arc;

use itertools::Itertools;

use crate::record::{Record, Standing, stored_text};
use crate::select::policy::Policy;
use crate::select::query::Query;
use crate::select::ranking::Ranking;
use crate::select::status::FindStatus;
use crate::{Enforce, FailureKind, FindMode, Source};

/// A solver's name, and one of its configs as it is stored.
pub(crate) type Name = (Arc<str>, Arc<str>);

#[derive(Clone)]
pub(crate) struct Timed {
    pub name: Name,
    pub cost: f64,
    pub workspace: u64,
    /// A verdict lists the row. Answers rest only on such rows, which pruning the losers keeps.
    pub is_finalist: bool,
    pub source: Source,
}

#[derive(Clone, Default)]
pub(crate) struct SizeResults {
    /// The candidates that may run: first the finalists, and then the rest, by cost.
    pub timed: Vec<Timed>,
    pub failed: Vec<Name>,
    /// Those of them that gave a wrong output.
    pub wrong: Vec<Name>,
    /// The default of each solver that can run this size.
    pub defaults: Vec<Name>,
    /// The solvers that have finished a Search of this size, of whatever length.
    pub searched: Vec<Arc<str>>,
    /// A request for a Search would measure.
    pub is_unsearched: bool,
    pub has_rows: bool,
}

impl SizeResults {
    /// Returns `None` for a size that the solvers cannot run, as when restrictions leave no config.
    pub fn new(query: &Query<'_>, records: &[Record]) -> Option<Self> {
        let policy = Policy { mode: FindMode::Hybrid, enforce: Enforce::None, asked: true };
        let ranking = Ranking::new(query, records);
        let status = FindStatus::new(query, policy, records, &ranking, |_| true).ok()?;
        let mut rows = records.iter().flat_map(|record| &record.measurements);
        let has_rows = rows.any(|row| query.takes(&row.target));
        // A solver that is not at hand may apply to any size.
        let is_unknown =
            query.admits_unregistered() && ranking.entries.iter().all(|it| it.solver.is_none());
        let mut this =
            Self { is_unsearched: status.facts.any_unsearched, has_rows, ..Self::default() };
        if status.solvers.is_empty() && !has_rows && !is_unknown {
            return None;
        }
        // A config that needs too much workspace here may still fit at a smaller size.
        let query = &Query { workspace: u64::MAX, ..*query };
        let ranking = Ranking::new(query, records);
        let verdicts = records.iter().flat_map(|record| &record.verdicts).map(|(_, it)| it);
        let searches = verdicts.filter(|it| query.takes(&it.target)).flat_map(|it| &it.searches);

        for entry in &ranking.entries {
            let mut timed = Vec::new();
            let name = |config: &Option<Arc<str>>| Some((entry.name.clone(), config.clone()?));
            for group in entry.groups.iter().sorted_by_key(|it| !it.is_local) {
                for Standing { row, rank } in &group.group.timed {
                    let (text, source) = (row.config.as_deref(), group.source);
                    if query.deterministic && row.terms().same_bits == Some(false) {
                        this.failed.extend(name(&row.config));
                    } else if entry.admit(query, &ranking.rules, text, 0, source).is_some() {
                        let (cost, is_finalist) = (rank.rank_ms, rank.listed.is_some());
                        let with = |name| {
                            (
                                Timed { name, cost, workspace: row.workspace, is_finalist, source },
                                rank.listed,
                            )
                        };
                        timed.extend(name(&row.config).map(with));
                    }
                }
            }
            // A lack of memory or time is forgiven if the config has also run this size.
            let has_run = |name: &Name| timed.iter().any(|it| it.0.name == *name);
            let failed = entry.failures().filter_map(|(row, _)| name(&row.config));
            this.failed.extend(failed.filter(|it| !has_run(it)));
            let wrong = entry.failures().filter(|it| it.0.failure == Some(FailureKind::Wrong));
            this.wrong.extend(wrong.filter_map(|(row, _)| name(&row.config)));
            timed.sort_by_key(|(it, listed)| (!it.is_finalist, it.source != Source::User, *listed));
            this.timed.extend(timed.into_iter().map(|it| it.0).unique_by(|it| it.name.clone()));

            let Some(it) = &entry.solver else { continue };
            this.defaults.extend(name(&entry.config_of(None).as_ref().map(stored_text)));
            let version = (it.solver.name(), it.solver.fingerprint());
            let is_searched = !it.space().is_tunable()
                || searches.clone().any(|it| (&*it.solver, it.fingerprint) == version);
            this.searched.extend((entry.has_result && is_searched).then(|| entry.name.clone()));
        }
        this.timed
            .sort_by(|a, b| b.is_finalist.cmp(&a.is_finalist).then(a.cost.total_cmp(&b.cost)));
        (!this.defaults.is_empty() || is_unknown).then_some(this)
    }

    pub fn finalists(&self) -> impl Iterator<Item = &Timed> {
        self.timed.iter().take_while(|it| it.is_finalist)
    }

    pub fn finalist(&self, name: &Name) -> Option<&Timed> {
        self.finalists().find(|it| it.name == *name)
    }
}
