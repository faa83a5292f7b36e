//! The default locations of finddb's files.

use std::env;
use std::path::{Path, PathBuf};

/// Returns the default user store. It is in the data directory, because tools that clean caches
/// must leave it alone.
pub(crate) fn default_store() -> Option<PathBuf> {
    Some(base("XDG_DATA_HOME", ".local/share")?.join("finddb/user.db"))
}

/// The directory for compiled code, which is safe to delete.
pub(crate) fn cache_dir() -> Option<PathBuf> {
    variable("FINDDB_CACHE_DIR").or_else(|| Some(base("XDG_CACHE_HOME", ".cache")?.join("finddb")))
}

/// Returns the path in an environment variable. An empty variable counts as unset.
pub(crate) fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// Returns the path with `suffix` added to its name, as SQLite names its journals.
pub(crate) fn sibling(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

fn base(xdg_variable: &str, under_home: &str) -> Option<PathBuf> {
    variable(xdg_variable)
        .filter(|path| path.is_absolute())
        .or_else(|| Some(variable("HOME")?.join(under_home)))
}
