//! One solver's part in a Find or Search.

use std::collections::HashSet;
use std::sync::Arc;

use super::strategy::Explorer;
use crate::record::{Measurement, stored_text};
use crate::runner::CandidateId;
use crate::solver::Candidate;
use crate::{Config, Problem, Result, Solver};

/// A solver's search ends after this many proposals in a row are duplicates or need too much
/// workspace.
const MAX_REFUSALS: usize = 500;
/// A range compiles a config only if it promises this many times the gain of a compiled one.
const COMPILING_COST: f64 = 4.0;

/// A candidate with a confirmed time, which may become a finalist.
#[derive(Debug, Clone)]
pub(crate) struct TimedCandidate<'a> {
    pub candidate: Candidate<'a>,
    pub row: Measurement,
    /// An earlier verdict lists this candidate.
    pub settled: bool,
    /// The bench's id for the candidate, if it is still there and has passed its first run.
    pub id: Option<CandidateId>,
}

impl TimedCandidate<'_> {
    pub fn time_ms(&self) -> f64 {
        self.row.usable_time().unwrap_or(f64::INFINITY)
    }

    pub fn cost(&self) -> f64 {
        self.row.cost().unwrap_or(f64::INFINITY)
    }
}

pub(crate) struct SolverSearch<'a> {
    pub solver: &'a Solver<'a>,
    /// These candidates are timed whatever the budget.
    pub required: Vec<Candidate<'a>>,
    /// The config that a Search starts from, as it is stored.
    pub default: Option<Arc<str>>,
    /// The winner of the most similar problem.
    pub favourite: Option<Candidate<'a>>,
    /// This is `None` in a Find, and once the space is used up.
    pub explorer: Option<Box<dyn Explorer>>,
    /// The configs that must not be proposed, because they are measured, queued or banned.
    pub taken: HashSet<Arc<str>>,
    /// The configs that a range prefers, because other sizes have compiled them.
    pub compiled: HashSet<Arc<str>>,
    /// The candidates that one turn in a range leaves to the next, because they are not compiled yet.
    pub compiling: Vec<Candidate<'a>>,
    /// Every other proposal differs from the leader in one parameter. A model that has only other
    /// sizes to go by cannot foresee that half of a tile fills the last wave better here.
    pub stays_near_leader: bool,
    pub timed_candidates: Vec<TimedCandidate<'a>>,
    /// How many configs have a result.
    pub results: u64,
    /// The workspace limit kept a config out.
    pub held_back: bool,
    /// The explorer has enough hints to rely on.
    pub is_warm: bool,
    /// The explorer has chosen a proposal by its gain for its cost.
    pub(super) weighs_costs: bool,
    pub(super) proposals: u64,
    /// How many of this call's candidates have failed.
    pub(super) failures: u64,
    /// How many of the proposals were not known to be compiled.
    pub(super) novelties: u64,
    /// Whether other sizes have compiled code that this one can use, once that is known.
    pub(super) shares_code: Option<bool>,
}

impl<'a> SolverSearch<'a> {
    /// Creates a search that times the given candidates and proposes no others.
    pub fn new(solver: &'a Solver<'a>, required: Vec<Candidate<'a>>) -> Self {
        Self {
            solver,
            taken: required.iter().map(|candidate| stored_text(&candidate.config)).collect(),
            required,
            default: None,
            favourite: None,
            compiled: HashSet::new(),
            compiling: Vec::new(),
            stays_near_leader: false,
            explorer: None,
            timed_candidates: Vec::new(),
            results: 0,
            held_back: false,
            is_warm: false,
            weighs_costs: false,
            proposals: 0,
            failures: 0,
            novelties: 0,
            shares_code: None,
        }
    }

    pub fn is_default(&self, row: &Measurement) -> bool {
        *row.solver == *self.solver.name() && row.config.is_some() && row.config == self.default
    }

    /// The lowest cost among configs that need no more than `workspace`.
    pub(super) fn best_cost(&self, workspace: u64) -> f64 {
        let fitting = self.timed_candidates.iter().filter(|it| it.candidate.workspace <= workspace);
        fitting.map(TimedCandidate::cost).fold(f64::INFINITY, f64::min)
    }

    /// Has the explorer choose its next proposal by gain for cost, and returns that if it can tell.
    pub(super) fn prefer(
        &mut self,
        problem: &Problem,
        workspace_limit: u64,
        relative_cost: &mut dyn FnMut(&Candidate<'a>) -> f64,
    ) -> Result<Option<Candidate<'a>>> {
        let solver = self.solver;
        let candidate =
            |config: &Config| Candidate { solver, config: config.clone(), workspace: 0 };
        for _ in 0..MAX_REFUSALS {
            let Some(explorer) = &mut self.explorer else { break };
            let Some(config) = explorer.prefer(&mut |it| relative_cost(&candidate(it)))? else {
                break;
            };
            self.weighs_costs = true;
            let is_taken = self.taken.contains(&stored_text(&config));
            if !is_taken && solver.workspace_for(problem, &config)? <= workspace_limit {
                return Ok(Some(candidate(&config)));
            }
            explorer.propose()?;
            self.admit(problem, workspace_limit, config)?;
        }
        Ok(None)
    }

    /// The next candidate that the request allows.
    pub(super) fn propose(
        &mut self,
        problem: &Problem,
        workspace_limit: u64,
    ) -> Result<Option<Candidate<'a>>> {
        for _ in 0..MAX_REFUSALS {
            self.steer()?;
            let Some(explorer) = &mut self.explorer else { break };
            let Some(config) = explorer.propose()? else { break };
            if let Some(candidate) = self.admit(problem, workspace_limit, config)? {
                self.proposals += 1;
                return Ok(Some(candidate));
            }
        }
        self.explorer = None;
        Ok(None)
    }

    /// Tells the explorer what a range would rather have next.
    fn steer(&mut self) -> Result<()> {
        let Some(explorer) = &mut self.explorer else { return Ok(()) };
        let leader = self.timed_candidates.iter().min_by(|a, b| a.cost().total_cmp(&b.cost()));
        if let Some(leader) =
            leader.filter(|_| self.stays_near_leader && self.proposals.is_multiple_of(2))
        {
            let is_near = |config: &Config| {
                config.iter().zip(leader.candidate.config.iter()).filter(|(a, b)| a != b).count()
                    == 1
            };
            let next = explorer.prefer(&mut |it| if is_near(it) { 1.0 } else { f64::INFINITY })?;
            if next.is_some_and(|it| is_near(&it)) {
                return Ok(());
            }
        }
        if !self.compiled.is_empty() {
            let is_compiled = |it: &Config| self.compiled.contains(&stored_text(it));
            explorer.prefer(&mut |it| if is_compiled(it) { 1.0 } else { COMPILING_COST })?;
        }
        Ok(())
    }

    /// Takes a proposal, unless it is taken already or needs too much workspace.
    fn admit(
        &mut self,
        problem: &Problem,
        workspace_limit: u64,
        config: Config,
    ) -> Result<Option<Candidate<'a>>> {
        if !self.taken.insert(stored_text(&config)) {
            return Ok(None);
        }
        let workspace = self.solver.workspace_for(problem, &config)?;
        if workspace <= workspace_limit {
            return Ok(Some(Candidate { solver: self.solver, config, workspace }));
        }
        // The strategy sees a failure, so that a model steers away from such configs.
        self.explorer.iter_mut().for_each(|it| it.observe(&config, None));
        self.held_back = true;
        Ok(None)
    }
}
