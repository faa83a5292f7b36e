//! Works out what each solver of a request still lacks, which is the policy's input.

use std::collections::HashSet;

use super::binding::Lapse;
use super::policy::{Policy, StoredFacts, Winner};
use super::query::{Query, some_configs};
use super::ranking::{RankedSolver, Ranking};
use crate::record::{FinishedSearch, Measurement, Record, stored_text};
use crate::settings::DEFAULT_EVALS;
use crate::solver::Candidate;
use crate::{Result, Solver, Source, Space};

/// While a problem has no answer, a Find tries the configs at these places among a solver's untried
/// ones. They lie far apart, because a config's neighbours tend to fail as it does.
const FALLBACK_PLACES: [f64; 4] = [0.5, 1.0, 0.25, 0.75];

/// A solver that could be measured.
pub(crate) struct SolverStatus<'a, 'r> {
    pub entry: &'r RankedSolver<'a, 'r>,
    pub solver: &'a Solver<'a>,
    pub space: &'r Space,
    /// The config to time first: the best known one, or else the default, or else a fallback. It is
    /// `None` if that config is disqualified.
    pub starter: Option<Candidate<'a>>,
    /// The configs whose only results do not bind the request, the former winner first.
    pub retries: Vec<Candidate<'a>>,
    /// The solver has a time or a failure that needs no second look.
    pub has_result: bool,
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
        let awaits_a_check = ranking.awaits_a_check();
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
            // A failure that may not recur, such as a lack of memory, first gets another try.
            let is_stuck = ranking.winner().is_none() && (starter.is_none() || was_timed(solver));
            let fallback = match is_stuck && !policy.wants_search() {
                true => fallback(query, ranking, entry, solver, space)?,
                false => None,
            };
            let has_result = entry.has_result && fallback.is_none();
            let starter = fallback.or(starter);
            // After an inconclusive check, a solver is either tried afresh or left alone.
            let (is_waiting, retries) = (
                awaits_a_check && entry.is_inconclusive(),
                retries(query, ranking, entry, solver)?,
            );
            let is_left_alone = is_waiting && query.accepts_inconclusive;
            let has_result = has_result && (!is_waiting || is_left_alone);
            let is_searched = || {
                let wanted = wanted_search(query, solver, space);
                !space.is_tunable()
                    || (retries.is_empty() && searches.iter().any(|search| search.covers(&wanted)))
            };
            let is_inherited = entry.best.as_ref().is_some_and(|best| !best.is_local);
            solvers.push(SolverStatus {
                entry,
                solver,
                space,
                // A new way of timing must not cost the problem its tuned solvers.
                in_mode: solver.is_dynamic()
                    || !policy.is_dynamic_only()
                    || entry.best_timed_otherwise().is_some(),
                is_untimed: starter.is_some()
                    && !is_left_alone
                    && (is_inherited || !has_result || !was_timed(solver)),
                is_unsearched: policy.wants_search()
                    && !is_left_alone
                    && !(has_result && is_searched()),
                starter,
                retries,
                has_result,
            });
        }

        let in_mode = || solvers.iter().filter(|it| it.in_mode);
        let facts = StoredFacts {
            winner: ranking.entries.first().and_then(winner_of),
            any_result: in_mode().any(|it| it.has_result),
            any_missing: in_mode().any(SolverStatus::is_missing),
            any_untimed: solvers.iter().any(|it| it.is_untimed),
            any_unsearched: solvers.iter().any(|it| it.is_unsearched),
        };
        Ok(Self { solvers, searches, facts })
    }
}

impl SolverStatus<'_, '_> {
    pub fn is_missing(&self) -> bool {
        !self.has_result && self.starter.is_some()
    }
}

/// Returns the next config to try if all that were tried have failed, unless enough have.
fn fallback<'a>(
    query: &Query<'a>,
    ranking: &Ranking<'a, '_>,
    entry: &RankedSolver<'a, '_>,
    solver: &'a Solver<'a>,
    space: &Space,
) -> Result<Option<Candidate<'a>>> {
    let failed: HashSet<_> = entry.failures().map(|(row, _)| row.config.as_deref()).collect();
    let Some(place) = failed.len().checked_sub(1).and_then(|at| FALLBACK_PLACES.get(at)) else {
        return Ok(None);
    };
    let mut untried = Vec::new();
    for config in some_configs(space)? {
        let text = stored_text(&config);
        if !failed.contains(&Some(&*text))
            && !entry.has_local_result(Some(&text))
            && !ranking.rules.bans(solver.name(), Some(&text))
        {
            untried.push(query.candidate(solver, config)?);
        }
    }
    untried.retain(|it| it.workspace <= query.workspace);
    let last = untried.len().checked_sub(1);
    Ok(last.map(|last| untried.swap_remove((last as f64 * place) as usize)))
}

/// Returns the allowed configs that were measured here on other terms only. The fastest comes first,
/// then those that had failed, since only they could be faster, and then the rest by their times.
fn retries<'a>(
    query: &Query<'a>,
    ranking: &Ranking<'a, '_>,
    entry: &RankedSolver<'a, '_>,
    solver: &'a Solver<'a>,
) -> Result<Vec<Candidate<'a>>> {
    let lapsed = entry
        .lapsed
        .iter()
        .filter(|it| it.source != Source::Stale && it.cause != Lapse::Inconclusive);
    let mut rows: Vec<_> = lapsed.map(|it| it.row).collect();
    rows.extend(entry.best_timed_otherwise().filter(|_| entry.best.is_none()));
    if rows.is_empty() {
        return Ok(Vec::new());
    }
    rows.sort_by_key(|row| (row.cost().map(f64::to_bits), row.id));
    let fastest = rows.iter().position(|row| row.cost().is_some()).unwrap_or(0);
    rows[..=fastest].rotate_right(1);

    let groups = entry.groups.iter().filter(|it| it.source != Source::Stale).map(|it| &it.group);
    let bound =
        groups.flat_map(|it| it.timed.iter().map(|it| it.row).chain(it.failed.iter().copied()));
    let mut seen: HashSet<_> = bound.map(|row| row.config.as_deref()).collect();
    let mut candidates = Vec::new();
    for text in rows.iter().map(|row| row.config.as_deref()).filter(|&text| seen.insert(text)) {
        let is_allowed = !ranking.rules.bans(solver.name(), text) && !entry.is_disqualified(text);
        if let Some(config) = entry.config_of(text).filter(|_| is_allowed) {
            let candidate = query.candidate(solver, config)?;
            candidates.extend((candidate.workspace <= query.workspace).then_some(candidate));
        }
    }
    Ok(candidates)
}

fn winner_of(entry: &RankedSolver<'_, '_>) -> Option<Winner> {
    let best = entry.best.as_ref()?;
    // A config that has since timed out or run out of memory would only fail again if re-timed.
    let has_failed = |row: &Measurement| entry.failures().any(|(it, _)| it.config == row.config);
    Some(match best.row {
        _ if !best.is_local => Winner::Inherited,
        Some(row) if !row.is_confirmed() && !has_failed(row) && !row.is_inconclusive() => {
            Winner::Unconfirmed
        }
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
        patience: values
            .patience
            .unwrap_or(values.evals.map_or(FinishedSearch::THRIFTY, |_| u64::MAX)),
        results: 0,
    }
}
