//! Decides which solvers take part in a Find or Search, and what each knows at the start.

use std::cell::Cell;
use std::collections::HashSet;
use std::sync::Arc;

use super::handle::Shared;
use super::range::Work;
use crate::hash::stable_hash;
use crate::predict::PredictionContext;
use crate::predict::hints::Relatives;
use crate::record::{FinishedSearch, Record, RuleKind, stored_text};
use crate::search::{Race, SolverSearch, Thrift, TimedCandidate, Turn};
use crate::select::policy::Task;
use crate::select::query::Query;
use crate::select::range::borrow;
use crate::select::ranking::Ranking;
use crate::select::status::{FindStatus, SolverStatus, wanted_search};
use crate::settings::DEFAULT_EVALS;
use crate::solver::{Body, Candidate};
use crate::{Config, Enforce, FailureKind, Result, Source, Start, Strategy};

/// A Search of an opaque space also times this many stored texts that the space does not list.
const UNLISTED_TEXTS: u64 = 3;
/// A Search's count is this many times the new configs that a race tries. Each builds on its
/// neighbours' results, so together they find more than a few long Searches would.
const RACES_PER_SEARCH: u64 = 6;
/// The same for a size that is small, or that stands for few others.
const MINOR_RACES_PER_SEARCH: u64 = 30;
/// A host's own functions get the whole count unless they have more configs than this. Such a list
/// is usually picked by hand, and tells a model little.
const MAX_HAND_PICKED: usize = 128;
/// With fewer hints, a solver that has no cost model is searched as thoroughly as from cold. A single
/// earlier Search may have missed the best region, and every later problem would inherit that.
const MIN_HINTS: usize = 3;

/// Everything that is known when a task starts.
pub(super) struct FindContext<'a, 'r> {
    pub query: &'r Query<'a>,
    pub shared: &'r Arc<Shared>,
    pub records: &'r [Record],
    pub ranking: &'r Ranking<'a, 'r>,
    pub status: &'r FindStatus<'a, 'r>,
    pub strategy: &'r dyn Strategy,
    /// What the job of a range wants measured at this size.
    pub work: Option<&'r Work>,
    pub turn: Option<&'r Cell<Turn>>,
    pub is_in_range: bool,
}

pub(super) struct SearchPlan<'a> {
    pub solver_searches: Vec<SolverSearch<'a>>,
    /// The terms of each Search, with its position in `solver_searches`.
    pub searches: Vec<(usize, FinishedSearch)>,
    /// How many more candidates the count allows.
    pub evals: u64,
    pub thrift: Option<Thrift>,
}

impl<'a, 'r> FindContext<'a, 'r> {
    pub fn for_prediction(&self) -> PredictionContext<'a, 'r> {
        let Self { query, shared, records, ranking, status, .. } = *self;
        let (layers, models) = (&shared.layers, &shared.models);
        PredictionContext { layers, models, query, records, ranking, status }
    }

    pub fn plan(&self, task: Task) -> Result<SearchPlan<'a>> {
        let winner = self.ranking.winner().map(|pick| &*pick.choice.solver);
        let mut plan = SearchPlan {
            solver_searches: Vec::new(),
            searches: Vec::new(),
            evals: 0,
            thrift: None,
        };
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
            plan.thrift = self.thrift(task, &plan, &relatives)?;
            if plan.thrift.is_some_and(|it| it.race.is_some()) {
                self.name_favourites(&mut plan, &relatives)?;
            }
        } else if task == Task::Race {
            let contenders: usize = plan.solver_searches.iter().map(|it| it.required.len()).sum();
            let is_minor = self.work.is_some_and(|it| it.is_minor);
            let races = if is_minor { MINOR_RACES_PER_SEARCH } else { RACES_PER_SEARCH };
            plan.evals = contenders as u64 + (evals / races).min(DEFAULT_EVALS);
        }
        Ok(plan)
    }

    /// Lets a Search end early, unless the request or a range says how long it is to be.
    fn thrift(
        &self,
        task: Task,
        plan: &SearchPlan<'_>,
        relatives: &Relatives,
    ) -> Result<Option<Thrift>> {
        let values = &self.query.settings.values;
        let is_short = task == Task::SearchDynamic { short: true };
        if values.evals.or(values.patience).is_some() || self.is_in_range || is_short {
            return Ok(None);
        }
        let exploring = Vec::from_iter(plan.searches.iter().map(|it| &plan.solver_searches[it.0]));
        let hosts =
            self.status.solvers.iter().filter(|it| !it.solver.needs_gpu() && it.space.is_tunable());
        let mut listed = 0;
        for host in hosts {
            listed += host.space.list(MAX_HAND_PICKED)?.map_or(MAX_HAND_PICKED + 1, |it| it.len());
        }
        let is_hand_picked = (1..=MAX_HAND_PICKED).contains(&listed);
        let wanted = plan.searches.iter().map(|it| &it.1);
        // Where a restriction rules the winner out, the best config may lie anywhere. The space of
        // a built-in solver changes with every size, but its cost model knows where to look.
        let mut own = self.status.solvers.iter().filter(|it| !it.solver.is_built_in);
        let race = Some(if is_hand_picked { Race::Short } else { Race::Full }).filter(|&race| {
            task != Task::SearchAfresh
                && relatives.has_searched_neighbour(self.query, wanted, race)
                && own.all(|it| relatives.shares_winner(self.query, it))
        });
        if is_hand_picked {
            let is_due = race.is_some() && exploring.iter().all(|it| self.is_compiled(it));
            return Ok(is_due.then_some(Thrift { turn: Turn::Only, race }));
        }
        let resumes = task == Task::SearchUnfinished;
        // A cold Search is not put aside, because the next problems will learn from it.
        let has_turns = resumes
            && values.time_limit.is_none()
            && exploring.iter().any(|it| it.is_warm)
            && exploring.iter().all(|it| it.solver.needs_gpu());
        let turn = self.turn.filter(|_| has_turns).map_or(Turn::Only, Cell::get);
        Ok(Some(Thrift { turn, race }))
    }

    /// A race compiles only if a solver lacks the code of its neighbours' winner.
    fn name_favourites(&self, plan: &mut SearchPlan<'a>, relatives: &Relatives) -> Result<()> {
        // In a Search every solver has an entry, in the order of the statuses.
        for (search, status) in plan.solver_searches.iter_mut().zip(&self.status.solvers) {
            if search.explorer.is_some() && status.solver.needs_gpu() {
                search.favourite = relatives.favourite(&self.for_prediction(), status, |_| true)?;
            }
        }
        Ok(())
    }

    /// Whether a host has the code for a Search that is yet to begin.
    fn is_compiled(&self, search: &SolverSearch<'_>) -> bool {
        let Body::Measured(measurer) = &search.solver.body else { return false };
        let default = search.required.first().filter(|_| search.results == 0);
        default.is_some_and(|it| measurer.is_compiled(self.query.problem, &it.config))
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
        let own = self.work.iter().flat_map(|it| &it.contenders).filter(|it| it.0 == entry.name);
        let allowed =
            own.filter_map(|it| borrow(self.query, self.ranking, entry, &it.1, 0, Source::User));
        let required =
            allowed.map(|it| Candidate { solver, config: it.config, workspace: it.workspace });
        let mut solver_search = SolverSearch::new(solver, required.collect());
        if self.ranking.winner().is_none_or(|it| it.row.is_none()) {
            let barred = self.work.iter().flat_map(|it| &it.barred);
            solver_search
                .taken
                .extend(barred.filter(|it| it.0 == entry.name).map(|it| it.1.clone()));
            solver_search.stays_near_leader = true;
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
        let compiling = self.work.iter().flat_map(|it| &it.compiling);
        for (_, text) in compiling.filter(|it| it.0 == entry.name) {
            let candidate = entry.config_of(Some(text)).map(|it| self.query.candidate(solver, it));
            solver_search.compiling.extend(candidate.transpose()?);
        }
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
        if solver.is_dynamic() && matches!(solver.body, Body::Gpu(_) | Body::Measured(_)) {
            let compiled = self.work.iter().flat_map(|it| &it.compiled);
            let own = compiled.filter(|it| *it.0 == *solver.name());
            solver_search.compiled = own.map(|it| it.1.clone()).collect();
        }
        if space.is_tunable() {
            let hints = relatives.hints(&self.for_prediction(), solver_status, afresh)?;
            solver_search.is_warm = hints.len() >= if solver.is_built_in { 1 } else { MIN_HINTS };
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
