//! Selects one solver's best choice among the rows that bind the request.

use std::sync::Arc;

use super::{BestChoice, RankedSolver, RegisteredSolver};
use crate::record::{Measurement, Rank, RuleKind, Standing, stored_text};
use crate::select::answer::Choice;
use crate::select::query::{Query, Rules};
use crate::{Config, Source};

/// Every choice passes through `admit`, so it is in the solver's current space, fits the workspace
/// limit, and is neither banned nor disqualified. A pin overrides times, but not those conditions.
pub(super) struct ChoiceSelector<'e, 'a, 'r> {
    pub entry: &'e RankedSolver<'a, 'r>,
    pub query: &'e Query<'e>,
    pub rules: &'e Rules<'e>,
    /// A row was refused for a reason that summaries do not allow for, such as a changed space, so
    /// the next best row may be missing.
    pub refused_a_row: bool,
}

impl<'r> ChoiceSelector<'_, '_, 'r> {
    pub fn select(&mut self) -> Option<BestChoice<'r>> {
        self.pinned().or_else(|| self.best(None)).or_else(|| self.inconclusive())
    }

    /// Returns the default config, or else the first that ran, from among those whose check could
    /// not have failed. Their times do not count, since a wrong config is often the fastest.
    fn inconclusive(&mut self) -> Option<BestChoice<'r>> {
        let mut rows =
            Vec::from_iter(self.entry.lapsed.iter().filter(|it| it.row.is_inconclusive()));
        rows.first()?;
        let default = self.entry.config_of(None).map(|config| stored_text(&config));
        rows.sort_by_key(|it| (it.row.config != default, it.row.date, it.row.id));
        rows.into_iter().filter(|it| it.row.usable_time().is_some()).find_map(|it| {
            let choice = self.admit_row(it.row, it.row.config.as_deref(), it.source)?;
            let is_local = it.source == Source::User && !it.row.imported;
            Some(BestChoice { choice, row: Some(it.row), rank: Rank::LAST, is_local, pin: None })
        })
    }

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
        let bests = groups.filter(|it| it.is_local == is_local).filter_map(|it| {
            let untimed = it.group.untimed.iter().map(|&row| Standing { row, rank: Rank::LAST });
            it.group.timed.iter().copied().chain(untimed).find_map(|Standing { row, rank }| {
                let config = row.config.as_deref().or_else(|| self.config_timed_by(row));
                let is_allowed = row.workspace <= self.query.workspace
                    && (only_config.is_none() || config == only_config);
                let choice = is_allowed.then(|| self.admit_row(row, config, it.source))??;
                let best = BestChoice { choice, row: Some(row), rank, is_local, pin: None };
                wanted(&best.choice.config).then_some(best)
            })
        });
        bests.min_by(|a, b| a.rank.compare(&b.rank))
    }

    /// Finds the config of a row that has none, since MIOpen keeps times and configs in separate
    /// files. Another release's config is not the one that was timed, and nor is another node's.
    fn config_timed_by(&self, row: &Measurement) -> Option<&'r str> {
        let configs = self.entry.groups.iter().filter_map(|it| it.group.untimed.first().copied());
        let is_of_release = |it: &Measurement| it.target.toolchain == row.target.toolchain;
        let fitting = configs.filter(|it| {
            let has_other_time = it.paired_time().is_some_and(|ms| row.time_ms != Some(ms));
            !(it.target.has_other_toolchain(&row.target) || is_of_release(it) && has_other_time)
        });
        fitting.min_by_key(|it| !is_of_release(it))?.config.as_deref()
    }

    fn admit_row(
        &mut self,
        row: &Measurement,
        text: Option<&str>,
        source: Source,
    ) -> Option<Choice> {
        let choice =
            self.entry.workspace_of(self.query, row).and_then(|it| self.admit(text, it, source));
        self.refused_a_row |= choice.is_none();
        // A row of format 1 does not say which tolerance it has passed.
        let is_vouched_for =
            row.terms().reference.is_some() || self.query.settings.values.tolerance.is_none();
        let checked = row.checked && is_vouched_for;
        let imported = row.imported.then(|| row.target.clone());
        Some(Choice {
            time_ms: row.usable_time(),
            checked,
            terms: row.terms.clone(),
            imported,
            ..choice?
        })
    }

    fn admit(&self, text: Option<&str>, workspace: u64, source: Source) -> Option<Choice> {
        self.entry.admit(self.query, self.rules, text, workspace, source)
    }
}

impl RankedSolver<'_, '_> {
    /// Returns the config as a choice, if the request and the current solver allow it.
    pub fn admit(
        &self,
        query: &Query<'_>,
        rules: &Rules<'_>,
        text: Option<&str>,
        workspace: u64,
        source: Source,
    ) -> Option<Choice> {
        let config = self.config_of(text)?;
        let workspace = match &self.solver {
            Some(RegisteredSolver { solver, .. }) => {
                solver.workspace_for(query.problem, &config).ok()?.max(workspace)
            }
            None => workspace,
        };
        let meets_determinism = !query.deterministic || self.is_deterministic(text);
        let text = text.map_or_else(|| stored_text(&config), Arc::from);
        let is_allowed = workspace <= query.workspace
            && meets_determinism
            && !rules.bans(&self.name, Some(&text))
            && !self.is_disqualified(Some(&text));
        is_allowed.then(|| Choice::unmeasured(self.name.clone(), config, workspace, source))
    }
}
