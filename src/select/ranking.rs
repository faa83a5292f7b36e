//! Ranks the solvers of a request, as a pure function of the stored rows and the request.
//!
//! Rows that do not bind the request are set aside. Each solver then gets its best [`Choice`], and
//! the solvers are sorted by those choices.
//!
//! The records may be summaries, which leave rows out. A ranking must then either equal the ranking
//! of all rows or set [`Ranking::needs_all_rows`].

mod selector;

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use self::selector::ChoiceSelector;
use super::answer::Choice;
use super::binding::{FORMER_TIME_LIMIT, Judge, Lapse, Memo};
use super::query::{Query, Rules};
use crate::record::{Group, Measurement, Rank, Record, RowId};
use crate::{Answer, Config, FailureKind, Solver, Source, Space};

/// A solver's best choice for one request, with the row and rank behind it.
#[derive(Debug, Clone)]
pub(crate) struct BestChoice<'r> {
    pub choice: Choice,
    /// The row is `None` for a pinned config that was never timed.
    pub row: Option<&'r Measurement>,
    pub rank: Rank,
    /// The row is in the user store, was measured with this toolchain and was not imported.
    pub is_local: bool,
    /// The precedence of the pin that selected this choice, if a pin did.
    pub pin: Option<usize>,
}

/// A group of rows, and the store it came from.
pub(crate) struct StoreGroup<'r> {
    pub group: Group<'r>,
    pub source: Source,
    pub is_local: bool,
}

/// A row that does not bind the request.
pub(crate) struct LapsedRow<'r> {
    pub row: &'r Measurement,
    pub cause: Lapse,
    pub source: Source,
}

/// A solver that the request has registered, unlike one that is known only from rows.
pub(crate) struct RegisteredSolver<'a> {
    pub solver: &'a Solver<'a>,
    query: Query<'a>,
    /// The space is built on demand, because that can cost more than the rest of a look-up.
    space: OnceLock<Space>,
}

impl RegisteredSolver<'_> {
    pub fn space(&self) -> &Space {
        self.space.get_or_init(|| self.solver.space_for(self.query.problem, self.query.device))
    }
}

/// One solver that the request admits, with its rows on this device and its best choice.
pub(crate) struct RankedSolver<'a, 'r> {
    pub name: Arc<str>,
    /// This is `None` for another tool's solver.
    pub solver: Option<RegisteredSolver<'a>>,
    pub groups: Vec<StoreGroup<'r>>,
    pub lapsed: Vec<LapsedRow<'r>>,
    /// All rows of the solver's current version, whether or not they bind.
    rows: Vec<&'r Measurement>,
    pub best: Option<BestChoice<'r>>,
    /// The solver has a time or a failure that applies to this request.
    pub has_result: bool,
    /// Rows that a summary leaves out might change the best choice.
    may_need_all_rows: bool,
}

/// The solvers that a request admits, best first. Those with no choice come last.
pub(crate) struct Ranking<'a, 'r> {
    pub entries: Vec<RankedSolver<'a, 'r>>,
    pub rules: Rules<'r>,
    /// The summaries did not decide the ranking, so the caller must rank again on all rows.
    pub needs_all_rows: bool,
}

impl<'a, 'r> Ranking<'a, 'r> {
    /// Ranks the solvers. The user store's record must come first in `records`.
    pub fn new(query: &Query<'a>, records: &'r [Record]) -> Self {
        let rules = query.rules(records);
        let mut rows: BTreeMap<&str, Vec<&Measurement>> = BTreeMap::new();
        for row in records.iter().flat_map(|record| &record.measurements) {
            if query.takes(&row.target) {
                rows.entry(&row.solver).or_default().push(row);
            }
        }
        let mut entries = Vec::new();
        for solver in query.solvers.iter() {
            let mut own = rows.remove(solver.name()).unwrap_or_default();
            own.retain(|row| [0, solver.fingerprint()].contains(&row.fingerprint));
            if query.exclusion(solver).is_none() {
                let registered = RegisteredSolver { solver, query: *query, space: OnceLock::new() };
                entries.push(RankedSolver::new(solver.name(), Some(registered), own));
            }
        }
        if query.admits_unregistered() {
            let unregistered = rows.into_iter().filter(|(name, _)| query.lists(name));
            entries.extend(unregistered.map(|(name, own)| RankedSolver::new(name, None, own)));
        }
        entries.retain(|entry| !rules.bans(&entry.name, None));
        distribute(query, records, &mut entries);
        entries.iter_mut().for_each(|entry| entry.select_best(query, &rules));
        entries.sort_by(RankedSolver::compare);

        let may_need_all_rows =
            !rules.is_empty() || entries.iter().any(|entry| entry.may_need_all_rows);
        let needs_all_rows = may_need_all_rows && records.iter().any(|record| record.abridged);
        Self { entries, rules, needs_all_rows }
    }

    /// Whether the winner is a default that stands in until a check can tell its rivals apart.
    pub fn awaits_a_check(&self) -> bool {
        let is_tunable =
            |it: &RankedSolver| it.solver.as_ref().is_some_and(|it| it.space().is_tunable());
        self.entries.iter().any(RankedSolver::is_inconclusive)
            && (self.entries.len() > 1 || self.entries.iter().any(is_tunable))
    }

    /// Returns why a row does not bind the request.
    #[cfg(feature = "formats")]
    pub fn lapse_of(&self, row: &Measurement) -> Option<Lapse> {
        let mut lapsed = self.entries.iter().flat_map(|entry| &entry.lapsed);
        lapsed.find(|it| it.row.id == row.id).map(|it| it.cause)
    }

    /// Whether another tool's solver would have an entry, if only it had rows.
    pub fn lacks(&self, query: &Query<'_>, name: &str) -> bool {
        query.admits_unregistered()
            && query.solvers.get(name).is_none()
            && query.lists(name)
            && !self.rules.bans(name, None)
            && self.entries.iter().all(|it| *it.name != *name)
    }

    pub fn winner(&self) -> Option<&BestChoice<'r>> {
        self.entries.first()?.best.as_ref()
    }

    /// Whether a ban, a pin or the solver's space keeps the row's config from being chosen.
    pub fn bars(&self, row: &Measurement) -> bool {
        let config = row.config.as_deref();
        self.entries.iter().filter(|entry| entry.name == row.solver).any(|entry| {
            let pin = entry.best.as_ref().and_then(|best| self.rules.at(best.pin?));
            self.rules.bans(&entry.name, config)
                || entry.config_of(config).is_none()
                || pin.and_then(|pin| pin.config.as_deref()).is_some_and(|it| Some(it) != config)
        })
    }

    pub fn answer(&self) -> Option<Answer> {
        Answer::new(self.entries.iter().flat_map(|entry| &entry.best).map(|it| it.choice.clone()))
    }
}

/// Gives each solver the groups of its rows that bind the request, and its other rows apart.
fn distribute<'r>(query: &Query<'_>, records: &'r [Record], entries: &mut [RankedSolver<'_, 'r>]) {
    let has_own_rows = query.has_own_rows(records);
    let mut lapses: foldhash::HashMap<RowId, Lapse> = foldhash::HashMap::default();
    for RankedSolver { solver, rows, .. } in entries.iter() {
        let solver = solver.as_ref().map(|it| it.solver);
        let judge = Judge { query, solver, records, rows, has_own_rows, memo: Memo::default() };
        lapses.extend(rows.iter().filter_map(|row| Some((row.id, judge.lapse(row)?))));
    }
    // Times that were taken in different ways say nothing about each other.
    let rows = entries.iter().flat_map(|entry| &entry.rows).copied();
    let rows = Vec::from_iter(rows.filter(|row| !lapses.contains_key(&row.id)));
    if let Some(ranked) = query.ranked_timing(&rows) {
        let is_unlike =
            |row: &Measurement| query.has_other_timing(row) && row.timing() != Some(ranked);
        lapses.extend(rows.iter().filter(|row| is_unlike(row)).map(|row| (row.id, Lapse::Timing)));
    }
    for (layer, record) in records.iter().enumerate() {
        let source_of = |row: &Measurement| match (query.is_stale(&row.target), layer) {
            (true, _) => Source::Stale,
            (false, 0) => Source::User,
            (false, _) => Source::System,
        };
        let binds = |row: &Measurement| query.takes(&row.target) && !lapses.contains_key(&row.id);
        for group in record.groups_of(binds) {
            let (shared, source) = (group.shared, source_of(group.shared));
            if let Some(entry) = entries.iter_mut().find(|entry| entry.owns(shared)) {
                let is_local = source == Source::User && !shared.imported;
                entry.groups.push(StoreGroup { group, source, is_local });
            }
        }
        for row in &record.measurements {
            if let Some(&cause) = lapses.get(&row.id)
                && let Some(entry) = entries.iter_mut().find(|entry| entry.owns(row))
            {
                entry.lapsed.push(LapsedRow { row, cause, source: source_of(row) });
            }
        }
    }
}

impl<'a, 'r> RankedSolver<'a, 'r> {
    pub(super) fn new(
        name: &str,
        solver: Option<RegisteredSolver<'a>>,
        rows: Vec<&'r Measurement>,
    ) -> Self {
        Self {
            name: name.into(),
            solver,
            groups: Vec::new(),
            lapsed: Vec::new(),
            rows,
            best: None,
            has_result: false,
            may_need_all_rows: false,
        }
    }

    fn owns(&self, row: &Measurement) -> bool {
        let is_current =
            |it: &RegisteredSolver| [0, it.solver.fingerprint()].contains(&row.fingerprint);
        self.name == row.solver && self.solver.as_ref().is_none_or(is_current)
    }

    /// Whether the solver's choice rests on a check that could not have failed.
    pub fn is_inconclusive(&self) -> bool {
        self.best.as_ref().and_then(|best| best.row).is_some_and(Measurement::is_inconclusive)
    }

    /// Returns the fastest of the rows that would count if they had been timed in another way.
    pub fn best_timed_otherwise(&self) -> Option<&'r Measurement> {
        let rows = self.lapsed.iter().filter(|it| it.cause == Lapse::Timing).map(|it| it.row);
        rows.min_by_key(|row| (!row.is_confirmed(), row.cost().map(f64::to_bits), row.id))
    }

    /// Whether a config is known to give the same bits in every run. Different bits in any row
    /// overrule the solver's author.
    pub fn is_deterministic(&self, config: Option<&str>) -> bool {
        let lapses = |row: &Measurement| {
            self.lapsed.iter().any(|it| it.row.id == row.id && it.cause == Lapse::Program)
        };
        let mut rows =
            self.rows.iter().filter(|row| row.config.as_deref() == config && !lapses(row));
        if rows.clone().any(|row| row.terms().same_bits == Some(false)) {
            return false;
        }
        match &self.solver {
            Some(it) if it.solver.declared_deterministic() == Some(true) => true,
            Some(_) => rows.any(|row| row.terms().same_bits == Some(true)),
            // Format 1 claimed determinism for solvers that had not declared it.
            None => {
                rows.any(|it| it.deterministic && (it.imported || it.terms().reference.is_some()))
            }
        }
    }

    /// Returns the workspace that a row needs. An imported row that gives none borrows that of the
    /// solver's timed rows. If nothing gives it, the row fits only a request with no limit.
    pub fn workspace_of(&self, query: &Query<'_>, row: &Measurement) -> Option<u64> {
        if row.knows_workspace() {
            return Some(row.workspace);
        }
        let timed =
            self.groups.iter().flat_map(|it| &it.group.timed).filter(|it| it.row.config.is_none());
        let has_limit = query.settings.values.workspace_bound().is_some_and(|it| it < u64::MAX);
        let may_assume_none = self.solver.is_some() || !has_limit;
        timed.map(|it| it.row.workspace).max().or(may_assume_none.then_some(0))
    }

    /// Orders pinned solvers first, then by rank, then by name. Solvers with no choice or an
    /// inconclusive one compare equal, so the stable sort keeps their order of registration.
    fn compare(&self, other: &Self) -> Ordering {
        match (&self.best, &other.best) {
            (Some(a), Some(b)) => (a.pin.is_none(), a.pin)
                .cmp(&(b.pin.is_none(), b.pin))
                .then_with(|| a.rank.compare(&b.rank))
                .then_with(|| {
                    let name = |it: &'_ Self| {
                        (it.is_inconclusive(), (!it.is_inconclusive()).then(|| it.name.clone()))
                    };
                    name(self).cmp(&name(other))
                }),
            (a, b) => a.is_none().cmp(&b.is_none()),
        }
    }

    /// Returns the failed rows, each with whether it is local.
    pub fn failures(&self) -> impl Iterator<Item = (&'r Measurement, bool)> {
        self.groups.iter().flat_map(|it| it.group.failed.iter().map(|&row| (row, it.is_local)))
    }

    /// Whether the config gave a wrong output in any store, or failed permanently in a local row.
    pub fn is_disqualified(&self, config: Option<&str>) -> bool {
        self.failures().any(|(row, is_local)| {
            (row.failure == Some(FailureKind::Wrong) || (is_local && row.disqualifies()))
                && row.config.as_deref() == config
        })
    }

    /// Whether the config has a local time or a local failure.
    pub fn has_local_result(&self, config: Option<&str>) -> bool {
        self.groups.iter().filter(|it| it.is_local).any(|it| {
            let timed = it.group.timed.iter().map(|standing| &standing.row);
            timed.chain(&it.group.failed).any(|row| row.config.as_deref() == config)
        })
    }

    /// Returns a row's config if the solver's current space still allows it. A row with no config
    /// stands for the default.
    pub fn config_of(&self, text: Option<&str>) -> Option<Config> {
        match (self.solver.as_ref().map(RegisteredSolver::space), text) {
            (None, text) => Some(Config::from_text(text.unwrap_or_default())),
            (Some(space), None) => space.default_config().ok(),
            (Some(space), Some(text)) => space.admit(&Config::from_text(text)),
        }
    }

    fn select_best(&mut self, query: &Query<'_>, rules: &Rules<'_>) {
        let mut selector = ChoiceSelector { entry: self, query, rules, refused_a_row: false };
        let best = selector.select();
        let refused_a_row = selector.refused_a_row;

        // Each group is summarised by itself. With several groups, a failure or a local time in one
        // can rule out the rows that another's summary kept.
        let may_disqualify = (self.failures())
            .any(|(row, is_local)| is_local || row.failure == Some(FailureKind::Wrong));
        let is_local = best.as_ref().is_some_and(|best| best.is_local);
        self.may_need_all_rows = refused_a_row
            || (self.groups.len() > 1 && (may_disqualify || !is_local))
            || self.may_have_other_terms(query);
        // A config that is not deterministic has been tried, though it may not answer.
        let mut timed = self.groups.iter().flat_map(|it| &it.group.timed).map(|it| it.row);
        let is_nondeterministic = |row: &Measurement| {
            row.workspace <= query.workspace && !self.is_deterministic(row.config.as_deref())
        };
        self.has_result = best.is_some()
            || (query.deterministic && timed.any(is_nondeterministic))
            || self.failures().any(|(row, _)| row.workspace <= query.workspace);
        self.best = best;
    }

    /// Whether a row that a summary left out might not bind, or might show a config to be
    /// nondeterministic. A summary has an example of each set of terms.
    fn may_have_other_terms(&self, query: &Query<'_>) -> bool {
        let is_declared = self.solver.as_ref().and_then(|it| it.solver.declared_deterministic());
        let varies =
            |row: &Measurement| is_declared.is_none() || row.terms().same_bits == Some(false);
        let allows_more_time = query.kernel_time_limit.is_some_and(|it| it > FORMER_TIME_LIMIT);
        !self.lapsed.is_empty()
            || self.rows.iter().any(|row| {
                query.has_other_tolerance(row)
                    || query.is_other_product(row)
                    || (query.deterministic && varies(row))
                    || (allows_more_time && row.failure.is_some() && row.terms.is_none())
            })
    }
}

#[cfg(test)]
mod summary_tests;
