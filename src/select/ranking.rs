//! The winner as a pure function of the rows and the request.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use super::answer::Choice;
use super::query::{Query, Rules};
use crate::record::{Group, Measurement, Rank, Record, RuleKind, Standing, stored_text};
use crate::{Answer, Config, FailureKind, Solver, Source, Space};

/// A solver's best candidate for one request.
#[derive(Debug, Clone)]
pub(crate) struct Pick<'r> {
    pub choice: Choice,
    /// `None` for a pinned config that was never timed.
    pub row: Option<&'r Measurement>,
    pub rank: Rank,
    /// Measured with this toolchain, and in the user store.
    pub is_local: bool,
    /// The precedence of the pin that chose it.
    pub pin: Option<usize>,
}

/// A group of rows, and the store it came from.
pub(crate) struct Layered<'r> {
    pub group: Group<'r>,
    pub source: Source,
    pub is_local: bool,
}

/// A solver of the request's own set.
pub(crate) struct Registered<'a> {
    pub solver: &'a Solver<'a>,
    query: Query<'a>,
    /// Made on demand, since that can cost more than all the rest of a look-up.
    space: OnceLock<Space>,
}

impl Registered<'_> {
    pub fn space(&self) -> &Space {
        self.space.get_or_init(|| self.solver.space_for(self.query.problem, self.query.device))
    }
}

/// One solver that the request lets through, and what is known of it on this device.
pub(crate) struct Entry<'a, 'r> {
    pub name: Arc<str>,
    /// `None` for another tool's solver.
    pub solver: Option<Registered<'a>>,
    pub groups: Vec<Layered<'r>>,
    pub pick: Option<Pick<'r>>,
    /// It has a time or a failure that bears on this request.
    pub has_result: bool,
    /// Rows that a summary leaves out might change the pick.
    is_doubtful: bool,
}

/// The solvers that a request lets through, best first.
pub(crate) struct Ranking<'a, 'r> {
    pub entries: Vec<Entry<'a, 'r>>,
    pub rules: Rules<'r>,
    /// It was made from summaries that do not settle it: rank again on all rows.
    pub needs_all_rows: bool,
}

impl<'a, 'r> Ranking<'a, 'r> {
    /// `records` holds the user's record first.
    pub fn new(query: &Query<'a>, records: &'r [Record]) -> Self {
        let rules = query.rules(records);
        let mut groups: BTreeMap<&str, Vec<Layered>> = BTreeMap::new();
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
                    groups.entry(&shared.solver).or_default().push(Layered {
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
                let registered = Registered { solver, query: *query, space: OnceLock::new() };
                entries.push(Entry::new(solver.name(), Some(registered), own));
            }
        }
        if query.admits_unregistered() {
            let unregistered = groups.into_iter().filter(|(name, _)| query.lists(name));
            entries.extend(unregistered.map(|(name, own)| Entry::new(name, None, own)));
        }
        entries.retain(|entry| !rules.bans(&entry.name, None));
        entries.iter_mut().for_each(|entry| entry.judge(query, &rules));
        entries.sort_by(Entry::compare);

        let is_doubtful = !rules.is_empty() || entries.iter().any(|entry| entry.is_doubtful);
        let needs_all_rows = is_doubtful && records.iter().any(|record| record.abridged);
        Self { entries, rules, needs_all_rows }
    }

    pub fn winner(&self) -> Option<&Pick<'r>> {
        self.entries.first()?.pick.as_ref()
    }

    /// Whether a ban, a pin or the solver's space keeps the row's config from being its pick.
    pub fn bars(&self, row: &Measurement) -> bool {
        let config = row.config.as_deref();
        self.entries.iter().filter(|entry| entry.name == row.solver).any(|entry| {
            let pin = entry.pick.as_ref().and_then(|pick| self.rules.at(pick.pin?));
            self.rules.bans(&entry.name, config)
                || entry.config_of(config).is_none()
                || pin.and_then(|pin| pin.config.as_deref()).is_some_and(|it| Some(it) != config)
        })
    }

    pub fn answer(&self) -> Option<Answer> {
        let ranked = self.entries.iter().filter(|entry| entry.pick.is_some());
        let names = ranked.map(|entry| entry.name.clone()).collect();
        Some(Answer::new(self.winner()?.choice.clone(), names))
    }
}

impl<'a, 'r> Entry<'a, 'r> {
    fn new(name: &str, solver: Option<Registered<'a>>, groups: Vec<Layered<'r>>) -> Self {
        Self {
            name: name.into(),
            solver,
            groups,
            pick: None,
            has_result: false,
            is_doubtful: false,
        }
    }

    /// Pins first, then by place. The sort is stable, so solvers with no pick keep their order.
    fn compare(&self, other: &Self) -> Ordering {
        match (&self.pick, &other.pick) {
            (Some(a), Some(b)) => (a.pin.is_none(), a.pin)
                .cmp(&(b.pin.is_none(), b.pin))
                .then_with(|| a.rank.compare(&b.rank))
                .then_with(|| self.name.cmp(&other.name)),
            (a, b) => a.is_none().cmp(&b.is_none()),
        }
    }

    /// Failed rows, each with whether it is local.
    pub fn failures(&self) -> impl Iterator<Item = (&'r Measurement, bool)> {
        self.groups.iter().flat_map(|it| it.group.failed.iter().map(|&row| (row, it.is_local)))
    }

    /// Whether a wrong output anywhere, or a lasting failure here, rules the config out.
    pub fn is_disqualified(&self, config: Option<&str>) -> bool {
        self.failures().any(|(row, is_local)| {
            (row.failure == Some(FailureKind::Wrong) || (is_local && row.disqualifies()))
                && row.config.as_deref() == config
        })
    }

    /// Whether the config was timed here, or failed here.
    pub fn has_local_result(&self, config: Option<&str>) -> bool {
        self.groups.iter().filter(|it| it.is_local).any(|it| {
            let timed = it.group.timed.iter().map(|standing| &standing.row);
            timed.chain(&it.group.failed).any(|row| row.config.as_deref() == config)
        })
    }

    /// The config of a row as the solver's space has it today.
    pub fn config_of(&self, text: Option<&str>) -> Option<Config> {
        match (self.solver.as_ref().map(Registered::space), text) {
            (None, text) => Some(Config::from_text(text.unwrap_or_default())),
            (Some(space), None) => space.default_config().ok(),
            (Some(space), Some(text)) => {
                let point = space.point_of(&Config::from_text(text))?;
                space.allows(&point).ok()?.then(|| space.config_at(&point))
            }
        }
    }

    fn judge(&mut self, query: &Query<'_>, rules: &Rules<'_>) {
        let mut judge = Judge { entry: self, query, rules, passed_over: false };
        let pick = judge.pinned().or_else(|| judge.best(None));
        let passed_over = judge.passed_over;

        // A summary is made group by group, and one group's rows can rule another's out.
        let may_disqualify = (self.failures())
            .any(|(row, is_local)| is_local || row.failure == Some(FailureKind::Wrong));
        let is_local = pick.as_ref().is_some_and(|pick| pick.is_local);
        self.is_doubtful = passed_over || (self.groups.len() > 1 && (may_disqualify || !is_local));
        self.has_result =
            pick.is_some() || self.failures().any(|(row, _)| row.workspace <= query.workspace);
        self.pick = pick;
    }
}

/// Picks one solver's candidate.
struct Judge<'e, 'a, 'r> {
    entry: &'e Entry<'a, 'r>,
    query: &'e Query<'e>,
    rules: &'e Rules<'e>,
    /// A row was refused for a reason that summaries do not foresee.
    passed_over: bool,
}

impl<'r> Judge<'_, '_, 'r> {
    fn pinned(&mut self) -> Option<Pick<'r>> {
        let rules = self.rules;
        rules.of(RuleKind::Pin, &self.entry.name).find_map(|pin| {
            let config = pin.config.as_deref();
            let pick = self.best(config).or_else(|| {
                let choice = self.admit(config, 0, Source::User)?;
                Some(Pick { choice, row: None, rank: Rank::LAST, is_local: false, pin: None })
            });
            Some(Pick { pin: rules.precedence(pin), ..pick? })
        })
    }

    /// Local and inherited rows compete by time, except that once the best inherited config has
    /// been tried here, the times taken here are the ones to go by.
    fn best(&mut self, only_config: Option<&str>) -> Option<Pick<'r>> {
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

    fn best_of(
        &mut self,
        is_local: bool,
        only_config: Option<&str>,
        wanted: impl Fn(&Config) -> bool,
    ) -> Option<Pick<'r>> {
        let groups = self.entry.groups.iter();
        // MIOpen keeps a time and its config in separate files.
        let loose_config =
            groups.clone().find_map(|it| it.group.untimed.first()?.config.as_deref());
        let picks = groups.filter(|it| it.is_local == is_local).filter_map(|it| {
            let untimed = it.group.untimed.iter().map(|&row| Standing { row, rank: Rank::LAST });
            it.group.timed.iter().copied().chain(untimed).find_map(|Standing { row, rank }| {
                let config = row.config.as_deref().or(loose_config);
                let is_allowed = row.workspace <= self.query.workspace
                    && (only_config.is_none() || config == only_config);
                let choice = is_allowed.then(|| self.admit_row(row, config, it.source))??;
                let pick = Pick { choice, row: Some(row), rank, is_local, pin: None };
                wanted(&pick.choice.config).then_some(pick)
            })
        });
        picks.min_by(|a, b| a.rank.compare(&b.rank))
    }

    fn admit_row(
        &mut self,
        row: &Measurement,
        text: Option<&str>,
        source: Source,
    ) -> Option<Choice> {
        // A registered solver's determinism was asked of the solver itself.
        let is_steady =
            self.entry.solver.is_some() || row.deterministic || !self.query.deterministic;
        let choice = self.admit(text, row.workspace, source).filter(|_| is_steady);
        self.passed_over |= choice.is_none();
        Some(Choice { time_ms: row.usable_time(), checked: row.checked, ..choice? })
    }

    /// The candidate, if the request and the solver as it is today allow it.
    fn admit(&self, text: Option<&str>, workspace: u64, source: Source) -> Option<Choice> {
        let config = self.entry.config_of(text)?;
        let workspace = match &self.entry.solver {
            Some(Registered { solver, .. }) => {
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
