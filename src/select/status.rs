//! Works out what each solver of a request still lacks, which is the policy's input.

use super::policy::{Policy, StoredFacts, Winner};
use super::query::Query;
use super::ranking::{RankedSolver, Ranking};
use crate::record::{FinishedSearch, Measurement, Record, stored_text};
use crate::settings::DEFAULT_EVALS;
use crate::solver::Candidate;
use crate::{Result, Solver, Space};

/// A solver that could be measured.
pub(crate) struct SolverStatus<'a, 'r> {
    pub entry: &'r RankedSolver<'a, 'r>,
    pub solver: &'a Solver<'a>,
    pub space: &'r Space,
    /// The config to time first: the best known one, or else the default. It is `None` if that
    /// config is disqualified.
    pub starter: Option<Candidate<'a>>,
    /// The find mode would time this solver on a miss.
    pub in_mode: bool,
    /// This handle has not timed the config that the solver would answer with.
    pub is_untimed: bool,
    pub is_unsearched: bool,
}

pub(crate) struct FindStatus<'a, 'r> {
    /// The list is empty if the policy accepts the stored winner regardless.
    pub solvers: Vec<SolverStatus<'a, 'r>>,
    /// The Searches that ran to their end with this toolchain, in any store.
    pub searches: Vec<&'r FinishedSearch>,
    pub facts: StoredFacts,
}

impl<'a, 'r> FindStatus<'a, 'r> {
    pub fn new(
        query: &Query<'a>,
        policy: Policy,
        records: &'r [Record],
        ranking: &'r Ranking<'a, 'r>,
        was_timed: impl Fn(&Solver<'_>) -> bool,
    ) -> Result<Self> {
        let verdicts = records.iter().flat_map(|record| &record.verdicts).map(|(_, it)| it);
        let searches: Vec<_> = verdicts
            .filter(|it| query.is_same_device(&it.target) && !query.is_stale(&it.target))
            .flat_map(|it| &it.searches)
            .collect();

        let is_settled = ranking.winner().is_some() && policy.uses_any_winner();
        let mut solvers = Vec::new();
        // The solvers keep their order of registration, so that a Search does not depend on the
        // current ranking.
        for solver in query.solvers.iter().filter(|_| !is_settled) {
            let entry = ranking.entries.iter().find(|entry| *entry.name == *solver.name());
            let Some(entry @ RankedSolver { solver: Some(registered), .. }) = entry else {
                continue;
            };
            let space = registered.space();
            let starter = match &entry.best {
                Some(best) => Some(query.candidate(solver, best.choice.config.clone())?),
                None => query.default_candidate(solver, space, &ranking.rules)?,
            };
            let Some(starter) = starter else { continue };
            let starter =
                Some(starter).filter(|it| !entry.is_disqualified(Some(&stored_text(&it.config))));
            let is_searched = || {
                let wanted = wanted_search(query, solver, space);
                !space.is_tunable() || searches.iter().any(|search| search.covers(&wanted))
            };
            let is_inherited = entry.best.as_ref().is_some_and(|best| !best.is_local);
            solvers.push(SolverStatus {
                entry,
                solver,
                space,
                in_mode: solver.is_dynamic() || !policy.is_dynamic_only(),
                is_untimed: starter.is_some()
                    && (is_inherited || !entry.has_result || !was_timed(solver)),
                is_unsearched: policy.wants_search() && !(entry.has_result && is_searched()),
                starter,
            });
        }

        let in_mode = || solvers.iter().filter(|it| it.in_mode);
        let facts = StoredFacts {
            winner: ranking.entries.first().and_then(winner_of),
            any_result: in_mode().any(|it| it.entry.has_result),
            any_missing: in_mode().any(SolverStatus::is_missing),
            any_untimed: solvers.iter().any(|it| it.is_untimed),
            any_unsearched: solvers.iter().any(|it| it.is_unsearched),
        };
        Ok(Self { solvers, searches, facts })
    }
}

impl SolverStatus<'_, '_> {
    pub fn is_missing(&self) -> bool {
        !self.entry.has_result && self.starter.is_some()
    }
}

fn winner_of(entry: &RankedSolver<'_, '_>) -> Option<Winner> {
    let best = entry.best.as_ref()?;
    // A config that has since timed out or run out of memory would only fail again if re-timed.
    let has_failed = |row: &Measurement| entry.failures().any(|(it, _)| it.config == row.config);
    Some(match best.row {
        _ if !best.is_local => Winner::Inherited,
        Some(row) if !row.is_confirmed() && !has_failed(row) => Winner::Unconfirmed,
        _ => Winner::MeasuredHere,
    })
}

/// Describes the Search that a request asks for, to compare with finished Searches.
pub(crate) fn wanted_search(query: &Query<'_>, solver: &Solver, space: &Space) -> FinishedSearch {
    let values = &query.settings.values;
    FinishedSearch {
        solver: solver.name().to_owned(),
        fingerprint: solver.fingerprint(),
        space: space.identity(),
        workspace: query.workspace,
        evals: values.evals.unwrap_or(DEFAULT_EVALS),
        patience: values.patience.unwrap_or(u64::MAX),
        results: 0,
    }
}
