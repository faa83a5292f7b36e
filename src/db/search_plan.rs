//! Decides which solvers take part in a Find or Search, and what each knows at the start.

use std::collections::HashSet;
use std::sync::Arc;

use super::handle::Shared;
use crate::hash::stable_hash;
use crate::predict::PredictionContext;
use crate::predict::hints::Relatives;
use crate::record::{FinishedSearch, Record, RuleKind, stored_text};
use crate::search::{SolverSearch, TimedCandidate};
use crate::select::policy::Task;
use crate::select::query::Query;
use crate::select::range::{Name, borrow};
use crate::select::ranking::Ranking;
use crate::select::status::{FindStatus, SolverStatus, wanted_search};
use crate::settings::DEFAULT_EVALS;
use crate::solver::Candidate;
use crate::{Config, Enforce, FailureKind, Result, Source, Start, Strategy};

/// A Search of an opaque space also times this many stored texts that the space does not list.
const UNLISTED_TEXTS: u64 = 3;
/// A Search's count is this many times a race's. Each builds on its neighbours' results, so
/// together they find more than a few long Searches would.
const RACES_PER_SEARCH: u64 = 4;

/// Everything that is known when a task starts.
pub(super) struct FindContext<'a, 'r> {
    pub query: &'r Query<'a>,
    pub shared: &'r Arc<Shared>,
    pub records: &'r [Record],
    pub ranking: &'r Ranking<'a, 'r>,
    pub status: &'r FindStatus<'a, 'r>,
    pub strategy: &'r dyn Strategy,
    /// The candidates of a race.
    pub contenders: &'r [Name],
}

pub(super) struct SearchPlan<'a> {
    pub solver_searches: Vec<SolverSearch<'a>>,
    /// The terms of each Search, with its position in `solver_searches`.
    pub searches: Vec<(usize, FinishedSearch)>,
    /// How many more candidates the count allows.
    pub evals: u64,
}

impl<'a, 'r> FindContext<'a, 'r> {
    pub fn for_prediction(&self) -> PredictionContext<'a, 'r> {
        let Self { query, shared, records, ranking, status, .. } = *self;
        let (layers, models) = (&shared.layers, &shared.models);
        PredictionContext { layers, models, query, records, ranking, status }
    }

    pub fn plan(&self, task: Task) -> Result<SearchPlan<'a>> {
        let winner = self.ranking.winner().map(|pick| &*pick.choice.solver);
        let mut plan = SearchPlan { solver_searches: Vec::new(), searches: Vec::new(), evals: 0 };
        let relatives = self.relatives(task)?;
        for solver_status in &self.status.solvers {
            let takes_part = match task {
                Task::FindMissing => solver_status.in_mode && solver_status.is_missing(),
                Task::FindUntimed => solver_status.is_untimed,
                Task::Verify => winner == Some(solver_status.solver.name()),
                Task::SearchUnfinished => solver_status.is_unsearched,
                Task::SearchAfresh | Task::Race => true,
                Task::SearchDynamic { .. } => solver_status.in_mode,
            };
            let solver_search = match (task.is_search(), takes_part) {
                (false, false) => continue,
                (false, true) if task == Task::Race => self.for_race(solver_status, &relatives)?,
                (false, true) => self.for_find(solver_status, &relatives)?,
                (true, false) => self
                    .resumed(solver_status, SolverSearch::new(solver_status.solver, Vec::new()))?,
                (true, true) => {
                    self.for_search(solver_status, &relatives, task == Task::SearchAfresh)?
                }
            };
            if task.is_search() && solver_search.explorer.is_some() {
                let terms = wanted_search(self.query, solver_status.solver, solver_status.space);
                plan.searches.push((plan.solver_searches.len(), terms));
            }
            plan.solver_searches.push(solver_search);
        }
        let evals = self.query.settings.values.evals.unwrap_or(DEFAULT_EVALS);
        if task.is_search() {
            plan.evals = evals.saturating_sub(self.evals_spent(&plan));
        } else if task == Task::Race {
            plan.evals = (evals / RACES_PER_SEARCH).min(DEFAULT_EVALS);
        }
        Ok(plan)
    }

    /// Works out how much of the Search's count earlier calls have used.
    fn evals_spent(&self, plan: &SearchPlan<'_>) -> u64 {
        let (mut spent, mut is_raised) = (0, false);
        for (at, wanted) in &plan.searches {
            let earlier = self.status.searches.iter().filter(|it| it.is_of_same_space(wanted));
            let (as_wide, narrower): (Vec<&&FinishedSearch>, Vec<_>) =
                earlier.partition(|it| it.workspace >= wanted.workspace);
            is_raised |= !as_wide.is_empty();
            // A Search under a tighter workspace limit saw other configs, so it uses up nothing.
            let free = narrower.iter().map(|it| it.results).max().unwrap_or(0);
            spent += plan.solver_searches[*at].results.saturating_sub(free);
        }
        // A raised count covers all of the problem's solvers, but a new solver gets a count of its own.
        let others = plan.solver_searches.iter().filter(|it| is_raised && it.explorer.is_none());
        spent + others.map(|it| it.results).sum::<u64>()
    }

    /// The other problems to learn from, if the task has a use for them.
    fn relatives(&self, task: Task) -> Result<Relatives> {
        let is_clean = self.query.settings.effective_enforce() == Enforce::DbClean;
        let mut advised = self.status.solvers.iter().filter(|it| it.space.takes_advice());
        if !is_clean && advised.any(|it| task.is_search() || it.entry.best.is_none()) {
            Relatives::of(&self.for_prediction())
        } else {
            Ok(Relatives::default())
        }
    }

    /// A solver that knows no config for this problem also tries the one that won on other terms, or
    /// else the favourite of other versions, devices and problems.
    fn for_find(
        &self,
        solver_status: &SolverStatus<'a, '_>,
        relatives: &Relatives,
    ) -> Result<SolverSearch<'a>> {
        let mut required = Vec::from_iter(solver_status.starter.clone());
        if solver_status.entry.best.is_none() {
            match solver_status.retries.first() {
                Some(former_winner) => required.push(former_winner.clone()),
                None => {
                    let context = self.for_prediction();
                    required.extend(relatives.favourite(&context, solver_status, |_| true)?)
                }
            }
            required.dedup_by(|a, b| a.config == b.config);
        }
        Ok(SolverSearch::new(solver_status.solver, required))
    }

    /// The solver's contenders, beside what it has timed at this size before. At a new size, it
    /// also explores a little.
    fn for_race(
        &self,
        solver_status: &SolverStatus<'a, '_>,
        relatives: &Relatives,
    ) -> Result<SolverSearch<'a>> {
        let SolverStatus { entry, solver, .. } = *solver_status;
        let own = self.contenders.iter().filter(|it| it.0 == entry.name);
        let allowed =
            own.filter_map(|it| borrow(self.query, self.ranking, entry, &it.1, Source::User));
        let required =
            allowed.map(|it| Candidate { solver, config: it.config, workspace: it.workspace });
        let mut solver_search = SolverSearch::new(solver, required.collect());
        if self.ranking.winner().is_none_or(|it| it.row.is_none()) {
            self.start_exploring(&mut solver_search, solver_status, relatives, false)?;
        }
        self.resumed(solver_status, solver_search)
    }

    fn for_search(
        &self,
        solver_status: &SolverStatus<'a, '_>,
        relatives: &Relatives,
        afresh: bool,
    ) -> Result<SolverSearch<'a>> {
        let SolverStatus { entry, solver, space, .. } = *solver_status;
        let default = self.query.default_candidate(solver, space, &self.ranking.rules)?;
        let default_config = default.as_ref().map(|it| stored_text(&it.config));
        // The best known config runs even afresh: it is the incumbent that others must beat.
        let required = default.into_iter().chain(solver_status.starter.clone());
        let evals = self.query.settings.values.evals.unwrap_or(DEFAULT_EVALS);
        let retries = solver_status.retries.iter().take(evals.try_into().unwrap_or(usize::MAX));
        let (mut required, mut seen) =
            (Vec::from_iter(required.chain(retries.cloned())), HashSet::new());
        required.retain(|candidate| seen.insert(stored_text(&candidate.config)));
        for _ in 0..evals.saturating_sub(required.len() as u64).min(UNLISTED_TEXTS) {
            let is_new =
                |it: &Config| space.leaves_unlisted(it) && !seen.contains(&stored_text(it));
            let Some(next) = relatives.favourite(&self.for_prediction(), solver_status, is_new)?
            else {
                break;
            };
            seen.insert(stored_text(&next.config));
            required.push(next);
        }
        let wrong = entry.failures().filter(|(row, _)| row.failure == Some(FailureKind::Wrong));
        let wrong: Vec<_> = wrong.filter_map(|(row, _)| row.config.clone()).collect();
        required.retain(|candidate| {
            let text = stored_text(&candidate.config);
            !wrong.contains(&text) && (afresh || !entry.has_local_result(Some(&text)))
        });

        let mut solver_search = SolverSearch::new(solver, required);
        solver_search.default = default_config;
        solver_search.taken.extend(wrong);
        self.start_exploring(&mut solver_search, solver_status, relatives, afresh)?;
        if afresh { Ok(solver_search) } else { self.resumed(solver_status, solver_search) }
    }

    fn start_exploring(
        &self,
        solver_search: &mut SolverSearch<'a>,
        solver_status: &SolverStatus<'a, '_>,
        relatives: &Relatives,
        afresh: bool,
    ) -> Result<()> {
        let SolverStatus { solver, space, .. } = *solver_status;
        let bans = self.ranking.rules.of(RuleKind::Ban, solver.name());
        solver_search.taken.extend(bans.filter_map(|ban| ban.config.as_deref().map(Into::into)));
        if space.is_tunable() {
            let hints = relatives.hints(&self.for_prediction(), solver_status, afresh);
            let seed = self.query.settings.values.seed.unwrap_or(0).to_le_bytes();
            let seed = stable_hash([&seed, solver.name().as_bytes()]) as u64;
            solver_search.explorer =
                Some(self.strategy.start(Start::new(space, seed).with_hints(&hints))?);
        }
        Ok(())
    }

    /// Tells a solver's search what was measured here before.
    fn resumed(
        &self,
        solver_status: &SolverStatus<'a, '_>,
        mut solver_search: SolverSearch<'a>,
    ) -> Result<SolverSearch<'a>> {
        let (entry, mut admitted) = (solver_status.entry, Vec::new());
        for group in entry.groups.iter().filter(|it| it.is_local).map(|it| &it.group) {
            let timed = group.timed.iter().map(|it| (it.row, it.rank.listed.is_some()));
            // Memory may have been short only then, so those configs are open to another try.
            let failed = group.failed.iter().filter(|row| row.failure != Some(FailureKind::Memory));
            for (row, settled) in timed.chain(failed.map(|&row| (row, false))) {
                let Some(config) = entry.config_of(row.config.as_deref()) else { continue };
                solver_search.results += 1;
                if !solver_search.taken.insert(stored_text(&config)) {
                    continue;
                }
                if let Some(explorer) = &mut solver_search.explorer {
                    explorer.observe(&config, row.cost());
                }
                let candidate = self.query.candidate(solver_status.solver, config)?;
                let text = row.config.as_deref();
                if row.cost().is_some()
                    && candidate.workspace <= self.query.workspace
                    && !entry.is_disqualified(text)
                    && !self.ranking.rules.bans(&entry.name, text)
                {
                    admitted.push(TimedCandidate {
                        candidate,
                        row: row.clone(),
                        settled,
                        id: None,
                    });
                }
            }
        }
        // A config that got one sample leads if what beat it has since been ruled out.
        let leader = admitted.iter().min_by(|a, b| a.cost().total_cmp(&b.cost()));
        let unconfirmed = leader.filter(|it| !it.row.is_confirmed());
        solver_search.required.extend(unconfirmed.map(|it| it.candidate.clone()));
        admitted.retain(|it| it.row.is_confirmed());
        solver_search.timed_candidates.extend(admitted);
        Ok(solver_search)
    }
}
