//! Says why no solver can serve a request.

use itertools::join;

use super::query::{Exclusion, Query};
use super::ranking::Ranking;
use crate::{Error, Solver};

pub(crate) fn explain(query: &Query<'_>, ranking: &Ranking<'_, '_>) -> Error {
    let reasons: Vec<_> = (query.solvers.iter())
        .filter_map(|solver| Some(format!("{} {}", solver.name(), reason(query, ranking, solver)?)))
        .collect();
    let features = match query.problem.gemm_features() {
        features if features.is_empty() || !reasons.is_empty() => String::new(),
        features => format!("; it has {}", join(features, ", ")),
    };
    let reason = if query.admits_unregistered() {
        format!("nothing that fits the request is recorded for {}{features}", query.device.name)
    } else if reasons.is_empty() {
        format!("no solver applies to it on {}{features}", query.device.name)
    } else {
        join(reasons, "; ")
    };
    Error::NoAnswer { problem: query.problem.key().to_owned(), reason }
}

/// `None` for a solver that is simply not meant for the problem.
fn reason(query: &Query<'_>, ranking: &Ranking<'_, '_>, solver: &Solver<'_>) -> Option<String> {
    let is_named = !query.settings.listed_solvers().is_empty() && query.lists(solver.name());
    let entry = ranking.entries.iter().find(|entry| *entry.name == *solver.name());
    let failure = entry.and_then(|entry| entry.failures().next());
    Some(match (query.exclusion(solver), entry, failure) {
        (Some(Exclusion::Inapplicable), ..) => is_named.then_some("does not apply")?.to_owned(),
        (Some(Exclusion::Unlisted), ..) => return None,
        (Some(Exclusion::Nondeterministic), ..) => "is not deterministic".to_owned(),
        (None, None, _) => "is banned".to_owned(),
        (None, Some(entry), _) if query.deterministic && entry.groups.iter().any(|it| {
            it.group.timed.iter().any(|it| !entry.is_deterministic(it.row.config.as_deref()))
        }) => "is not known to be deterministic: its bits varied, or it is not declared so and they cannot be compared".to_owned(),
        (None, Some(entry), None) if !entry.lapsed.is_empty() => entry.lapsed[0].cause.to_string(),
        (None, _, Some((row, _))) => format!("failed ({})", row.failure_line()?),
        (None, Some(_), None) => {
            format!("has no allowed config within {} bytes of workspace", query.workspace)
        }
    })
}
