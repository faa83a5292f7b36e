//! Ranks the solvers of a request, as a pure function of the stored rows and the request.
//!
//! Each solver first gets its best [`Choice`], and the solvers are then sorted by those choices.
//! The records may be summaries, which leave rows out. A ranking must then either equal the ranking
//! of all rows or set [`Ranking::needs_all_rows`].

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use super::answer::Choice;
use super::query::{Query, Rules};
use crate::record::{Group, Measurement, Rank, Record, RuleKind, Standing, stored_text};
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
        let mut groups: BTreeMap<&str, Vec<StoreGroup>> = BTreeMap::new();
        for (layer, record) in records.iter().enumerate() {
            for group in record.groups() {
                let shared = group.shared;
                let source = match (query.is_stale(&shared.target), layer) {
                    (true, _) => Source::Stale,
                    (false, 0) => Source::User,
                    (false, _) => Source::System,
                };
                if query.is_same_device(&shared.target) {
                    let is_local = source == Source::User && !shared.imported;
                    groups.entry(&shared.solver).or_default().push(StoreGroup {
                        group,
                        source,
                        is_local,
                    });
                }
            }
        }

        let mut entries = Vec::new();
        for solver in query.solvers.iter() {
            let mut own = groups.remove(solver.name()).unwrap_or_default();
            own.retain(|it| [0, solver.fingerprint()].contains(&it.group.shared.fingerprint));
            if query.exclusion(solver).is_none() {
                let registered = RegisteredSolver { solver, query: *query, space: OnceLock::new() };
                entries.push(RankedSolver::new(solver.name(), Some(registered), own));
            }
        }
        if query.admits_unregistered() {
            let unregistered = groups.into_iter().filter(|(name, _)| query.lists(name));
            entries.extend(unregistered.map(|(name, own)| RankedSolver::new(name, None, own)));
        }
        entries.retain(|entry| !rules.bans(&entry.name, None));
        entries.iter_mut().for_each(|entry| entry.select_best(query, &rules));
        entries.sort_by(RankedSolver::compare);

        let may_need_all_rows =
            !rules.is_empty() || entries.iter().any(|entry| entry.may_need_all_rows);
        let needs_all_rows = may_need_all_rows && records.iter().any(|record| record.abridged);
        Self { entries, rules, needs_all_rows }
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

impl<'a, 'r> RankedSolver<'a, 'r> {
    fn new(name: &str, solver: Option<RegisteredSolver<'a>>, groups: Vec<StoreGroup<'r>>) -> Self {
        Self {
            name: name.into(),
            solver,
            groups,
            best: None,
            has_result: false,
            may_need_all_rows: false,
        }
    }

    /// Orders pinned solvers first, then by rank, then by name. Solvers with no choice compare
    /// equal, so the stable sort keeps them in their order of registration.
    fn compare(&self, other: &Self) -> Ordering {
        match (&self.best, &other.best) {
            (Some(a), Some(b)) => (a.pin.is_none(), a.pin)
                .cmp(&(b.pin.is_none(), b.pin))
                .then_with(|| a.rank.compare(&b.rank))
                .then_with(|| self.name.cmp(&other.name)),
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
        let best = selector.pinned().or_else(|| selector.best(None));
        let refused_a_row = selector.refused_a_row;

        // Each group is summarised by itself. With several groups, a failure or a local time in one
        // can rule out the rows that another's summary kept.
        let may_disqualify = (self.failures())
            .any(|(row, is_local)| is_local || row.failure == Some(FailureKind::Wrong));
        let is_local = best.as_ref().is_some_and(|best| best.is_local);
        self.may_need_all_rows =
            refused_a_row || (self.groups.len() > 1 && (may_disqualify || !is_local));
        self.has_result =
            best.is_some() || self.failures().any(|(row, _)| row.workspace <= query.workspace);
        self.best = best;
    }
}

/// Selects one solver's best choice.
///
/// Every choice passes through `admit`, so it is in the solver's current space, fits the workspace
/// limit, and is neither banned nor disqualified. A pin overrides times, but not those conditions.
struct ChoiceSelector<'e, 'a, 'r> {
    entry: &'e RankedSolver<'a, 'r>,
    query: &'e Query<'e>,
    rules: &'e Rules<'e>,
    /// A row was refused for a reason that summaries do not allow for, such as a changed space, so
    /// the next best row may be missing.
    refused_a_row: bool,
}

impl<'r> ChoiceSelector<'_, '_, 'r> {
    /// Returns the choice of the first pin that can be honoured. A pinned config needs no row.
    fn pinned(&mut self) -> Option<BestChoice<'r>> {
        let rules = self.rules;
        rules.of(RuleKind::Pin, &self.entry.name).find_map(|pin| {
            let config = pin.config.as_deref();
            let best = self.best(config).or_else(|| {
                let choice = self.admit(config, 0, Source::User)?;
                Some(BestChoice { choice, row: None, rank: Rank::LAST, is_local: false, pin: None })
            });
            Some(BestChoice { pin: rules.precedence(pin), ..best? })
        })
    }

    /// Returns the better of the best local row and the best inherited row.
    ///
    /// An inherited row never wins for a config that has a local result, because the local result
    /// is the better evidence. If the best inherited config has been tried locally, the best local
    /// row wins outright: slower inherited configs are not considered. The local row also wins a
    /// tie.
    fn best(&mut self, only_config: Option<&str>) -> Option<BestChoice<'r>> {
        let local = self.best_of(true, only_config, |_| true);
        let entry = self.entry;
        let is_untried = |config: &Config| !entry.has_local_result(Some(&stored_text(config)));
        let Some(local) = local else {
            return self.best_of(false, only_config, is_untried);
        };
        let inherited = self.best_of(false, only_config, |_| true).filter(|inherited| {
            is_untried(&inherited.choice.config) && inherited.rank.compare(&local.rank).is_lt()
        });
        inherited.or(Some(local))
    }

    /// Returns the best admissible choice among the local groups, or among the inherited ones. Each
    /// group's rows are already in rank order, so its first admissible row is its best.
    fn best_of(
        &mut self,
        is_local: bool,
        only_config: Option<&str>,
        wanted: impl Fn(&Config) -> bool,
    ) -> Option<BestChoice<'r>> {
        let groups = self.entry.groups.iter();
        // MIOpen keeps a time and its config in separate files, so a row with no config borrows
        // that of the solver's first untimed row.
        let untimed_config =
            groups.clone().find_map(|it| it.group.untimed.first()?.config.as_deref());
        let bests = groups.filter(|it| it.is_local == is_local).filter_map(|it| {
            let untimed = it.group.untimed.iter().map(|&row| Standing { row, rank: Rank::LAST });
            it.group.timed.iter().copied().chain(untimed).find_map(|Standing { row, rank }| {
                let config = row.config.as_deref().or(untimed_config);
                let is_allowed = row.workspace <= self.query.workspace
                    && (only_config.is_none() || config == only_config);
                let choice = is_allowed.then(|| self.admit_row(row, config, it.source))??;
                let best = BestChoice { choice, row: Some(row), rank, is_local, pin: None };
                wanted(&best.choice.config).then_some(best)
            })
        });
        bests.min_by(|a, b| a.rank.compare(&b.rank))
    }

    fn admit_row(
        &mut self,
        row: &Measurement,
        text: Option<&str>,
        source: Source,
    ) -> Option<Choice> {
        // The query has already excluded registered solvers that are not deterministic.
        let meets_determinism =
            self.entry.solver.is_some() || row.deterministic || !self.query.deterministic;
        let choice = self.admit(text, row.workspace, source).filter(|_| meets_determinism);
        self.refused_a_row |= choice.is_none();
        Some(Choice { time_ms: row.usable_time(), checked: row.checked, ..choice? })
    }

    /// Returns the config as a choice, if the request and the current solver allow it.
    fn admit(&self, text: Option<&str>, workspace: u64, source: Source) -> Option<Choice> {
        let config = self.entry.config_of(text)?;
        let workspace = match &self.entry.solver {
            Some(RegisteredSolver { solver, .. }) => {
                solver.workspace_for(self.query.problem, &config).ok()?.max(workspace)
            }
            None => workspace,
        };
        let text = text.map_or_else(|| stored_text(&config), Arc::from);
        let is_allowed = workspace <= self.query.workspace
            && !self.rules.bans(&self.entry.name, Some(&text))
            && !self.entry.is_disqualified(Some(&text));
        let solver = self.entry.name.clone();
        is_allowed.then_some(Choice {
            solver,
            config,
            time_ms: None,
            workspace,
            checked: false,
            source,
        })
    }
}

#[cfg(test)]
mod summary_tests;
