//! Guesses an answer for a problem that has no measurements.

use std::sync::Arc;

use super::PredictionContext;
use super::predictor_cache::{
    PredictorCache, TrainedModel, current_groups, observations, was_searched,
};
use crate::predict::model::{Fit, Observation, Prediction, RecordedConfig};
use crate::record::stored_text;
use crate::select::answer::Choice;
use crate::{Answer, Config, Result, Source};

pub(crate) struct Guess {
    pub answer: Option<Answer>,
    /// The guess will not change until the stores do.
    pub is_final: bool,
}

/// Returns the problem's winner on a sibling device, or else the candidate that other problems'
/// results favour. The fallback is the default config of the first applicable solver.
/// Dynamic solvers come first, because they compile only once.
pub(crate) fn predict(context: &PredictionContext<'_, '_>, awaits_training: bool) -> Result<Guess> {
    let (model, is_final) = PredictorCache::model_for(context, awaits_training)?;
    let prediction = model.predictor.predict(context.query.problem);
    // If another tool has timed this very problem, its record already lists all of its solvers that
    // apply, so no others are predicted.
    let mut rows = context.records.iter().flat_map(|record| &record.measurements);
    let is_unseen =
        !rows.any(|it| context.query.is_same_device(&it.target) && it.time_ms.is_some());
    let filter = CandidateFilter { context, model: &model, prediction: &prediction, is_unseen };

    let mut predicted: Vec<(Fit, Choice)> =
        filter.of_sibling().into_iter().map(|choice| (Fit::Likely, choice)).collect();
    for candidate in prediction.rank(|candidate| filter.admit(candidate).is_some()) {
        if predicted.iter().all(|(_, known)| known.solver != candidate.solver) {
            predicted.extend(filter.admit(candidate));
        }
    }
    predicted.sort_by_key(|(fit, _)| *fit);
    if predicted.first().is_some_and(|(fit, _)| *fit < Fit::Doubtful) {
        predicted.retain(|(fit, _)| *fit < Fit::Doubtful);
    }
    let mut choices: Vec<_> = predicted.into_iter().map(|(_, choice)| choice).collect();

    let mut starters: Vec<_> = context.status.solvers.iter().flat_map(|it| &it.starter).collect();
    starters.retain(|it| choices.iter().all(|known| *known.solver != *it.solver.name()));
    starters.retain(|it| {
        !context.query.deterministic || it.solver.declared_deterministic() == Some(true)
    });
    starters.sort_by_cached_key(|it| {
        let was_wrong = model.was_wrong(&it.solver.name().into(), Some(stored_text(&it.config)));
        (was_wrong, !it.solver.is_dynamic())
    });
    choices.extend(starters.into_iter().map(|it| {
        Choice::unmeasured(
            it.solver.name().into(),
            it.config.clone(),
            it.workspace,
            Source::Default,
        )
    }));
    Ok(Guess { answer: Answer::new(choices), is_final })
}

/// Checks recorded candidates against the problem and the request.
struct CandidateFilter<'j, 'a, 'r> {
    context: &'j PredictionContext<'a, 'r>,
    model: &'j TrainedModel,
    prediction: &'j Prediction<'j>,
    is_unseen: bool,
}

impl CandidateFilter<'_, '_, '_> {
    /// Returns each solver's best choice in a sibling's Search of this very problem, best first.
    fn of_sibling(&self) -> Vec<Choice> {
        let PredictionContext { query, records, .. } = *self.context;
        let mut groups = current_groups(query, records);
        groups.retain(|it| query.is_sibling(&it.shared.target));
        if !was_searched(records, &groups) {
            return Vec::new();
        }
        // A verdict's order counts, and not the times, in which a lucky sample may lead.
        let rank_ms = |it: &Observation| {
            let mut standings = groups.iter().flat_map(|group| &group.timed);
            let listed = standings.find(|known| {
                known.rank.listed.is_some()
                    && (&known.row.solver, &known.row.config) == (&it.solver, &it.config)
            });
            (listed.is_none(), listed.map_or(it.time_ms, |it| it.rank.rank_ms).to_bits())
        };
        let mut results = observations(query, &groups);
        results.retain(|it| it.time_ms.is_finite());
        results.sort_by_cached_key(rank_ms);
        let mut choices: Vec<Choice> = Vec::new();
        for Observation { solver, config, workspace, deterministic, .. } in results {
            if choices.iter().all(|known| known.solver != solver) {
                let recorded = || Some(workspace).filter(|_| deterministic || !query.deterministic);
                choices.extend(self.choice(&solver, config, true, recorded));
            }
        }
        choices
    }

    fn admit(&self, candidate: &RecordedConfig) -> Option<(Fit, Choice)> {
        let (query, name) = (self.context.query, &candidate.solver);
        let fit =
            query.solvers.get(name).map_or_else(|| self.prediction.fit(candidate), |_| Fit::Likely);
        let is_fit = fit != Fit::Never && (candidate.deterministic || !query.deterministic);
        let recorded = || is_fit.then(|| self.prediction.workspace(candidate));
        Some((fit, self.choice(name, candidate.text.clone(), false, recorded)?))
    }

    /// Returns a candidate as a choice, if the request allows it. Another tool's solver cannot be
    /// asked, so `recorded` gives its workspace, or `None` to refuse it.
    fn choice(
        &self,
        name: &Arc<str>,
        text: Option<Arc<str>>,
        is_of_this_problem: bool,
        recorded: impl FnOnce() -> Option<u64>,
    ) -> Option<Choice> {
        let PredictionContext { query, ranking, .. } = self.context;
        let entry = ranking.entries.iter().find(|entry| entry.name == *name);
        let (config, text, workspace) = match query.solvers.get(name) {
            // Bits that repeat on one problem say nothing about another.
            Some(solver) if query.deterministic && solver.declared_deterministic().is_none() => {
                return None;
            }
            Some(solver) => {
                let (entry, space) = (entry?, entry?.solver.as_ref()?.space());
                let config = match entry.config_of(text.as_deref())? {
                    config if is_of_this_problem || space.may_borrow(&config) => config,
                    _ => entry.config_of(None)?,
                };
                let workspace = solver.workspace_for(query.problem, &config).ok()?;
                let text = stored_text(&config);
                (config, Some(text), workspace)
            }
            None if self.is_unseen && query.lists(name) => {
                (Config::from_text(text.as_deref().unwrap_or_default()), text, recorded()?)
            }
            None => return None,
        };
        let is_allowed = workspace <= query.workspace
            && !ranking.rules.bans(name, text.as_deref())
            && !entry.is_some_and(|entry| entry.is_disqualified(text.as_deref()))
            && !self.model.was_wrong(name, text);
        is_allowed.then(|| Choice::unmeasured(name.clone(), config, workspace, Source::Predicted))
    }
}
