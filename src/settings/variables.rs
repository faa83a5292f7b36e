//! Settings from environment variables.

use std::ffi::OsString;

use super::table::VARIABLES;
use crate::Settings;
use crate::error::{Result, invalid};

/// Whose names of variables are read: finddb's or MIOpen's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Dialect {
    Finddb,
    Miopen,
}

impl Settings {
    /// Sets an option from text. It is named as its variable is after `FINDDB_`, in any letter
    /// case: `set("find_mode", "fast")`, `set("workspace_limit", "64MiB")`. A
    /// [range](Self::range) is `set("range", "tokens=1..4096")`.
    pub fn set(self, name: &str, value: &str) -> Result<Self> {
        let upper = name.to_ascii_uppercase();
        if upper == "RANGE" {
            return self.with_ranges(value);
        }
        if !upper.starts_with("FIND_MODE_") && !VARIABLES.iter().any(|it| it.name == upper) {
            let known = itertools::join(VARIABLES.iter().map(|it| it.name), ", ").to_lowercase();
            return Err(invalid!("unknown setting `{name}`: the settings are {known}, range"));
        }
        apply(self, Dialect::Finddb, &format!("FINDDB_{upper}"), value.trim())
            .map_err(|error| invalid!("{name}: {error}"))
    }

    /// What the process's variables of one dialect say. An empty variable is unset.
    pub(crate) fn from_environment(dialect: Dialect) -> Result<Self> {
        Self::from_variables(dialect, std::env::vars_os())
    }

    /// Each variable's name, with what it alone says.
    #[cfg(feature = "formats")]
    pub(crate) fn by_variable(dialect: Dialect) -> Result<Vec<(String, Self)>> {
        let alone = |(name, value): (OsString, OsString)| {
            let label = name.to_string_lossy().into_owned();
            Ok((label, Self::from_variables(dialect, [(name, value)])?))
        };
        std::env::vars_os().map(alone).collect()
    }

    fn from_variables(
        dialect: Dialect,
        variables: impl IntoIterator<Item = (OsString, OsString)>,
    ) -> Result<Self> {
        let mut settings = Self::new();
        for (name, value) in variables {
            let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
            if !value.trim().is_empty() {
                settings = apply(settings, dialect, &name, value.trim())
                    .map_err(|error| invalid!("{name}: {error}"))?;
            }
        }
        Ok(settings)
    }
}

fn apply(settings: Settings, dialect: Dialect, name: &str, text: &str) -> Result<Settings> {
    let (is_ours, mode_prefix) = match dialect {
        Dialect::Finddb => (true, "FINDDB_FIND_MODE_"),
        Dialect::Miopen => (false, "MIOPEN_FIND_MODE_"),
    };
    if let Some(primitive) = name.strip_prefix(mode_prefix) {
        return Ok(settings.mode_for(&primitive.to_ascii_lowercase(), text.parse()?));
    }
    let known = VARIABLES.iter().find(|it| match is_ours {
        true => name.strip_prefix("FINDDB_") == Some(it.name),
        false => !it.miopen_name.is_empty() && name == it.miopen_name,
    });
    match known {
        Some(variable) => (variable.apply)(settings, text),
        None => Ok(settings),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Enforce, FindMode};

    fn read(dialect: Dialect, variables: &[(&str, &str)]) -> Result<Settings> {
        Settings::from_variables(dialect, variables.iter().map(|(k, v)| (k.into(), v.into())))
    }

    #[test]
    fn each_dialect_reads_its_own_names() {
        let variables = [
            ("FINDDB_FIND_MODE", "hybrid"),
            ("FINDDB_FIND_MODE_GEMM", "2"),
            ("FINDDB_FIND_ENFORCE", ""),
            ("FINDDB_WORKSPACE_LIMIT", "1MiB"),
            ("MIOPEN_FIND_ENFORCE", "3"),
            ("MIOPEN_DEBUG_FIND_ONLY_SOLVER", "A; B;"),
        ];
        let ours = Settings::new().mode(FindMode::Hybrid).mode_for("gemm", FindMode::Fast);
        assert_eq!(read(Dialect::Finddb, &variables), Ok(ours.workspace_limit(1 << 20)));
        let theirs = Settings::new().enforce(Enforce::Search).only_solvers(["A", "B"]);
        assert_eq!(read(Dialect::Miopen, &variables), Ok(theirs));
    }

    #[test]
    fn a_tolerance_is_read_like_any_other_setting() {
        let wanted = Settings::new().tolerance(crate::Tolerance::new(1e-3, 0.5));
        assert_eq!(read(Dialect::Finddb, &[("FINDDB_TOLERANCE", "1e-3,0.5")]), Ok(wanted.clone()));
        assert_eq!(Settings::new().set("tolerance", "0.001, 0.5"), Ok(wanted));
    }

    #[test]
    fn a_bad_value_names_its_variable() {
        let error = read(Dialect::Finddb, &[("FINDDB_EVALS", "many")]).unwrap_err();
        assert!(error.to_string().starts_with("FINDDB_EVALS: `many`"), "{error}");
    }
}
