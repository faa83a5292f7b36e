//! Who takes part in a Find or Search, and with what head start.

use std::sync::Arc;

use super::handle::Shared;
use crate::hash::stable_hash;
use crate::predict::PredictionContext;
use crate::predict::hints::Relatives;
use crate::record::{FinishedSearch, Record, RuleKind, stored_text};
use crate::search::{Contestant, Entrant};
use crate::select::policy::Task;
use crate::select::query::Query;
use crate::select::ranking::Ranking;
use crate::select::status::{Prospect, Survey, wanted_search};
use crate::settings::DEFAULT_EVALS;
use crate::{Enforce, FailureKind, Result, Start, Strategy};

/// Everything that is known when a task starts.
pub(super) struct Scene<'a, 'r> {
    pub query: &'r Query<'a>,
    pub shared: &'r Arc<Shared>,
    pub records: &'r [Record],
    pub ranking: &'r Ranking<'a, 'r>,
    pub survey: &'r Survey<'a, 'r>,
    pub strategy: &'r dyn Strategy,
}

pub(super) struct Lineup<'a> {
    pub entrants: Vec<Entrant<'a>>,
    /// The terms of each Search, by the position of its entrant.
    pub searches: Vec<(usize, FinishedSearch)>,
    /// How many more candidates the count allows.
    pub evals: u64,
}

impl<'a, 'r> Scene<'a, 'r> {
    pub fn for_prediction(&self) -> PredictionContext<'a, 'r> {
        let Self { query, shared, records, ranking, survey, .. } = *self;
        let (layers, models) = (&shared.layers, &shared.models);
        PredictionContext { layers, models, query, records, ranking, survey }
    }

    pub fn lineup(&self, task: Task) -> Result<Lineup<'a>> {
        let winner = self.ranking.winner().map(|pick| &*pick.choice.solver);
        let mut lineup = Lineup { entrants: Vec::new(), searches: Vec::new(), evals: 0 };
        let relatives = self.relatives(task)?;
        for prospect in &self.survey.prospects {
            let takes_part = match task {
                Task::FindMissing => prospect.in_mode && prospect.is_missing(),
                Task::FindUntimed => prospect.is_untimed,
                Task::Verify => winner == Some(prospect.solver.name()),
                Task::SearchUnfinished => prospect.is_unsearched,
                Task::SearchAfresh => true,
                Task::SearchDynamic { .. } => prospect.in_mode,
            };
            let entrant = match (task.is_search(), takes_part) {
                (false, false) => continue,
                (false, true) => self.finder(prospect, &relatives)?,
                (true, false) => {
                    self.resumed(prospect, Entrant::new(prospect.solver, Vec::new()))?
                }
                (true, true) => self.searcher(prospect, &relatives, task == Task::SearchAfresh)?,
            };
            if entrant.explorer.is_some() {
                let terms = wanted_search(self.query, prospect.solver, prospect.space);
                lineup.searches.push((lineup.entrants.len(), terms));
            }
            lineup.entrants.push(entrant);
        }
        if task.is_search() {
            let evals = self.query.settings.values.evals.unwrap_or(DEFAULT_EVALS);
            lineup.evals = evals.saturating_sub(self.evals_spent(&lineup));
        }
        Ok(lineup)
    }

    /// How much of the count earlier calls have used.
    fn evals_spent(&self, lineup: &Lineup<'_>) -> u64 {
        let (mut spent, mut is_raised) = (0, false);
        for (at, wanted) in &lineup.searches {
            let earlier = self.survey.searches.iter().filter(|it| it.is_of_same_space(wanted));
            let (as_wide, narrower): (Vec<&&FinishedSearch>, Vec<_>) =
                earlier.partition(|it| it.workspace >= wanted.workspace);
            is_raised |= !as_wide.is_empty();
            // A Search under a tighter workspace limit saw other configs, so it uses up nothing.
            let free = narrower.iter().map(|it| it.results).max().unwrap_or(0);
            spent += lineup.entrants[*at].results.saturating_sub(free);
        }
        // A raised count is the whole problem's, whereas a new solver gets a count of its own.
        let others = lineup.entrants.iter().filter(|it| is_raised && it.explorer.is_none());
        spent + others.map(|it| it.results).sum::<u64>()
    }

    /// The other problems to learn from, if the task has a use for them.
    fn relatives(&self, task: Task) -> Result<Relatives> {
        let is_clean = self.query.settings.effective_enforce() == Enforce::DbClean;
        let mut tunable = self.survey.prospects.iter().filter(|it| it.space.is_tunable());
        if !is_clean && tunable.any(|it| task.is_search() || it.entry.pick.is_none()) {
            Relatives::of(&self.for_prediction())
        } else {
            Ok(Relatives::default())
        }
    }

    /// A solver that knows no config for this problem also tries one that won on another.
    fn finder(&self, prospect: &Prospect<'a, '_>, relatives: &Relatives) -> Result<Entrant<'a>> {
        let mut required = Vec::from_iter(prospect.starter.clone());
        if prospect.entry.pick.is_none() {
            required.extend(relatives.favourite(&self.for_prediction(), prospect)?);
            required.dedup_by(|a, b| a.config == b.config);
        }
        Ok(Entrant::new(prospect.solver, required))
    }

    fn searcher(
        &self,
        prospect: &Prospect<'a, '_>,
        relatives: &Relatives,
        afresh: bool,
    ) -> Result<Entrant<'a>> {
        let Prospect { entry, solver, space, .. } = *prospect;
        let default = self.query.default_candidate(solver, space, &self.ranking.rules)?;
        let default_config = default.as_ref().map(|it| stored_text(&it.config));
        // The best known config runs even afresh: it is the incumbent that others must beat.
        let mut required: Vec<_> = default.into_iter().chain(prospect.starter.clone()).collect();
        required.dedup_by(|a, b| a.config == b.config);
        let wrong = entry.failures().filter(|(row, _)| row.failure == Some(FailureKind::Wrong));
        let wrong: Vec<_> = wrong.filter_map(|(row, _)| row.config.clone()).collect();
        required.retain(|candidate| {
            let text = stored_text(&candidate.config);
            !wrong.contains(&text) && (afresh || !entry.has_local_result(Some(&text)))
        });

        let mut entrant = Entrant::new(solver, required);
        entrant.default = default_config;
        entrant.taken.extend(wrong);
        let bans = self.ranking.rules.of(RuleKind::Ban, solver.name());
        entrant.taken.extend(bans.filter_map(|ban| ban.config.as_deref().map(Into::into)));
        if space.is_tunable() {
            let hints = relatives.hints(&self.for_prediction(), prospect, afresh);
            let seed = self.query.settings.values.seed.unwrap_or(0).to_le_bytes();
            let seed = stable_hash([&seed, solver.name().as_bytes()]) as u64;
            entrant.explorer =
                Some(self.strategy.start(Start::new(space, seed).with_hints(&hints))?);
        }
        if afresh { Ok(entrant) } else { self.resumed(prospect, entrant) }
    }

    /// Tells an entrant what was measured here before.
    fn resumed(
        &self,
        prospect: &Prospect<'a, '_>,
        mut entrant: Entrant<'a>,
    ) -> Result<Entrant<'a>> {
        let entry = prospect.entry;
        for group in entry.groups.iter().filter(|it| it.is_local).map(|it| &it.group) {
            let timed = group.timed.iter().map(|it| (it.row, it.place.listed.is_some()));
            // Memory may have been short only then, so those configs are open to another try.
            let failed = group.failed.iter().filter(|row| row.failure != Some(FailureKind::Memory));
            for (row, settled) in timed.chain(failed.map(|&row| (row, false))) {
                let Some(config) = entry.config_of(row.config.as_deref()) else { continue };
                entrant.results += 1;
                if !entrant.taken.insert(stored_text(&config)) {
                    continue;
                }
                if let Some(explorer) = &mut entrant.explorer {
                    explorer.observe(&config, row.usable_time());
                }
                let candidate = self.query.candidate(prospect.solver, config)?;
                let text = row.config.as_deref();
                if row.usable_time().is_some()
                    && row.is_confirmed()
                    && candidate.workspace <= self.query.workspace
                    && !entry.is_disqualified(text)
                    && !self.ranking.rules.bans(&entry.name, text)
                {
                    let row = row.clone();
                    entrant.contestants.push(Contestant { candidate, row, settled, ticket: None });
                }
            }
        }
        Ok(entrant)
    }
}
