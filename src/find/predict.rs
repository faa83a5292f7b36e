//! An answer for a problem that nothing was measured on.

use super::answer::Choice;
use super::lineup::Scene;
use super::{Answer, Source};
use crate::Result;

/// The default config of the first solver that applies, dynamic ones first: they compile once.
pub(super) fn predict(scene: &Scene<'_, '_>) -> Result<Option<Answer>> {
    let mut starters: Vec<_> = scene.survey.prospects.iter().flat_map(|it| &it.starter).collect();
    starters.sort_by_key(|it| !it.solver.is_dynamic());
    let ranking = starters.iter().map(|it| it.solver.name().into()).collect();
    Ok(starters.first().map(|first| {
        let choice = Choice {
            solver: first.solver.name().into(),
            config: first.config.clone(),
            time_ms: None,
            workspace: first.workspace,
            checked: false,
            source: Source::Default,
        };
        Answer::new(choice, ranking)
    }))
}
