//! Where each setting of a request came from.

use itertools::join;

use crate::settings::Values;
use crate::settings::variables::Dialect;
use crate::{Enforce, Problem, Result, Settings};

pub(crate) struct Origin {
    pub setting: &'static str,
    pub value: String,
    /// `command line`, a variable's name, `default`, or what else decided.
    pub from: String,
}

/// The settings that bear on a look-up. `effective` is `flags` over the environment.
pub(crate) fn origins(
    flags: &Settings,
    effective: &Settings,
    problem: &Problem,
) -> Result<Vec<Origin>> {
    let mut sources = vec![("command line".to_owned(), flags.clone())];
    for dialect in [Dialect::Finddb, Dialect::Miopen] {
        let mut variables = Settings::by_variable(dialect)?;
        // A primitive's own mode comes before the general one.
        variables.sort_by_key(|(_, it)| it.values.primitive_modes.is_empty());
        sources.extend(variables);
    }
    let first = |sets: &dyn Fn(&Values) -> bool| {
        sources.iter().find(|(_, it)| sets(&it.values)).map(|(name, _)| name.clone())
    };

    let (values, enforce) = (&effective.values, effective.effective_enforce());
    let mode_from = match enforce {
        Enforce::None => first(&|it| {
            let mut primitives = it.primitive_modes.iter().map(|(name, _)| name);
            it.mode.is_some() || primitives.any(|it| it.eq_ignore_ascii_case(problem.primitive()))
        }),
        _ => Some("the enforce action".to_owned()),
    };
    let enforce_from = if values.enforcement == Some(false) {
        first(&|it| it.enforcement.is_some())
    } else if values.enforce.unwrap_or_default() == enforce {
        first(&|it| it.enforce.is_some())
    } else {
        first(&|it| it.benchmarking.is_some())
    };
    let workspace = values.workspace_bound().map_or("whatever fits".into(), |it| it.to_string());
    let workspace_from = first(&|it| it.workspace_limit.is_some())
        .or_else(|| first(&|it| it.default_workspace.is_some()));
    let deterministic = values.deterministic == Some(true) || problem.wants_determinism();
    let deterministic_from = (problem.wants_determinism().then(|| "the problem".to_owned()))
        .or_else(|| first(&|it| it.deterministic.is_some()));
    let only = values.only_solvers.as_ref().filter(|names| !names.is_empty());
    let only = only.map_or("any".to_owned(), |names| join(names, ";"));

    let origin = |(setting, value, from): (_, _, Option<String>)| Origin {
        setting,
        value,
        from: from.unwrap_or_else(|| "default".to_owned()),
    };
    let settings = [
        ("mode", effective.effective_mode(problem.primitive()).to_string(), mode_from),
        ("enforce", enforce.to_string(), enforce_from),
        ("workspace", workspace, workspace_from),
        ("deterministic", deterministic.to_string(), deterministic_from),
        ("only-solver", only, first(&|it| it.only_solvers.is_some())),
    ];
    Ok(settings.map(origin).into())
}
