//! Guesses an answer for a problem that has no measurements.

use super::PredictionContext;
use super::predictor_cache::{PredictorCache, TrainedModel};
use crate::predict::model::{Fit, Prediction, RecordedConfig};
use crate::record::stored_text;
use crate::select::answer::Choice;
use crate::{Answer, Result, Source};

pub(crate) struct Guess {
    pub answer: Option<Answer>,
    /// The guess will not change until the stores do.
    pub is_final: bool,
}

/// Returns the candidate that other problems' results favour. The fallback is the default config of
/// the first applicable solver. Dynamic solvers come first, because they compile only once.
pub(crate) fn predict(context: &PredictionContext<'_, '_>, awaits_training: bool) -> Result<Guess> {
    let (model, is_final) = PredictorCache::model_for(context, awaits_training)?;
    let prediction = model.predictor.predict(context.query.problem);
    // If another tool has timed this very problem, its record already lists all of its solvers that
    // apply, so no others are predicted.
    let mut rows = context.records.iter().flat_map(|record| &record.measurements);
    let is_unseen =
        !rows.any(|it| context.query.is_same_device(&it.target) && it.time_ms.is_some());
    let filter = CandidateFilter { context, model: &model, prediction: &prediction, is_unseen };

    let mut predicted: Vec<(Fit, Choice)> = Vec::new();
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
    fn admit(&self, candidate: &RecordedConfig) -> Option<(Fit, Choice)> {
        let PredictionContext { query, ranking, .. } = self.context;
        let name = &candidate.solver;
        let entry = ranking.entries.iter().find(|entry| entry.name == *name);
        let (fit, config, text, workspace) = match query.solvers.get(name) {
            // Bits that repeat on one problem say nothing about another.
            Some(solver) if query.deterministic && solver.declared_deterministic().is_none() => {
                return None;
            }
            Some(solver) => {
                let config = entry?.config_of(candidate.text.as_deref())?;
                let workspace = solver.workspace_for(query.problem, &config).ok()?;
                let text = stored_text(&config);
                (Fit::Likely, config, Some(text), workspace)
            }
            None if self.is_unseen
                && query.lists(name)
                && (candidate.deterministic || !query.deterministic) =>
            {
                let config = candidate.config.clone().unwrap_or_default();
                let workspace = self.prediction.workspace(candidate);
                (self.prediction.fit(candidate), config, candidate.text.clone(), workspace)
            }
            None => return None,
        };
        let is_allowed = fit != Fit::Never
            && workspace <= query.workspace
            && !ranking.rules.bans(name, text.as_deref())
            && !entry.is_some_and(|entry| entry.is_disqualified(text.as_deref()))
            && !self.model.was_wrong(name, text);
        is_allowed
            .then(|| (fit, Choice::unmeasured(name.clone(), config, workspace, Source::Predicted)))
    }
}
