//! Where each setting of a request came from.

use itertools::join;
use serde::Serialize;

use crate::admin::Store;
use crate::settings::Values;
use crate::{Builder, Enforce, FindDb, Problem, Result, Settings};

/// The value of a setting, and where it came from.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Origin {
    /// The value, in words.
    pub value: String,
    /// [`Origin::CALLER`], a variable's name, `default`, or what else decided.
    pub from: String,
}

impl Origin {
    /// What [`from`](Self::from) says of a value that the builder was given.
    pub const CALLER: &str = "the caller";
}

/// Where the choice of the device and the stores came from.
pub(super) fn of_places(store: &Store, db: &FindDb) -> [(&'static str, Origin); 3] {
    let Store { given, builder, .. } = store;
    let origin = |value: String, is_given, variable| {
        let from = given.variable(variable).map_or("default".to_owned(), |(name, _)| name);
        let value = if value.is_empty() { "none".to_owned() } else { value };
        Origin { value, from: if is_given { Origin::CALLER.to_owned() } else { from } }
    };
    let user = store.user_path().map(|it| it.display().to_string()).unwrap_or_default();
    let system = join(builder.system_stores.iter().map(|it| it.display()), ":");
    [
        ("device", origin(db.device().target.to_string(), given.device.is_some(), "DEVICE")),
        ("db", origin(user, given.store.is_some(), "DB")),
        ("system-db", origin(system, !given.system_stores.is_empty(), "SYSTEM_DB")),
    ]
}

/// The settings that bear on a look-up. `effective` holds the builder's over the environment's.
pub(super) fn of_settings(
    builder: &Builder,
    effective: &Settings,
    problem: &Problem,
) -> Result<Vec<(&'static str, Origin)>> {
    let mut sources = vec![(Origin::CALLER.to_owned(), builder.settings.clone())];
    for dialect in builder.dialects() {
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

    let origin = |(setting, value, from): (_, _, Option<String>)| {
        (setting, Origin { value, from: from.unwrap_or_else(|| "default".to_owned()) })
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
