//! The settings of a look-up.

use std::ffi::{CString, c_char};

use finddb::Settings;

use crate::boundary::{c_string, create, destroy, give, given, text};
use crate::status::{finddb_status, guard};

/// The settings of a look-up. A setting that the request leaves unset comes from the handle, and
/// otherwise from its FINDDB_* variable.
pub struct finddb_settings {
    pub(crate) settings: Settings,
    only_solvers: Vec<CString>,
}

impl From<Settings> for finddb_settings {
    fn from(settings: Settings) -> Self {
        let only_solvers = settings.listed_solvers().iter().map(|it| c_string(it)).collect();
        Self { settings, only_solvers }
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn finddb_settings_create(out: *mut *mut finddb_settings) -> finddb_status {
    // SAFETY: the caller's pointers are as the header asks.
    unsafe { create(out, || Ok(Settings::new().into())) }
}

/// Sets a setting by the name that its variable has after FINDDB_, such as "find_mode" to "fast".
/// With "range" set to a text such as "n=1..4096", finddb_search tunes all those sizes as one job.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn finddb_settings_set(
    settings: Option<&mut finddb_settings>,
    name: *const c_char,
    value: *const c_char,
) -> finddb_status {
    // SAFETY: the caller's pointers are as the header asks.
    edit(settings, |it| unsafe { it.set(text(name, "name")?, text(value, "value")?) })
}

/// While this is on, finddb_find searches every tunable solver that has no finished Search.
#[unsafe(no_mangle)]
pub extern "C" fn finddb_settings_set_benchmarking(
    settings: Option<&mut finddb_settings>,
    on: bool,
) -> finddb_status {
    edit(settings, |it| Ok(it.benchmarking(on)))
}

/// Sets the most bytes of workspace that an answer may need.
#[unsafe(no_mangle)]
pub extern "C" fn finddb_settings_set_workspace_limit(
    settings: Option<&mut finddb_settings>,
    bytes: u64,
) -> finddb_status {
    edit(settings, |it| Ok(it.workspace_limit(bytes)))
}

/// Caches the size that finddb_default_workspace gave. That size applies where no limit is set.
#[unsafe(no_mangle)]
pub extern "C" fn finddb_settings_set_default_workspace(
    settings: Option<&mut finddb_settings>,
    bytes: u64,
) -> finddb_status {
    edit(settings, |it| Ok(it.default_workspace(bytes)))
}

/// Gives the bytes of workspace to allocate: the limit if set, else the cached default, else 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn finddb_settings_selected_workspace(
    settings: Option<&finddb_settings>,
    out: *mut u64,
) -> finddb_status {
    // SAFETY: the caller's pointers are as the header asks.
    unsafe { give(out, || Ok(given(settings, "settings")?.settings.selected_workspace())) }
}

/// Returns the entry of "find_only_solver" at `index`, or NULL after the last. With no entry, every
/// solver may answer. The text lasts until the settings change.
#[unsafe(no_mangle)]
pub extern "C" fn finddb_settings_only_solver(
    settings: Option<&finddb_settings>,
    index: usize,
) -> *const c_char {
    settings.and_then(|it| it.only_solvers.get(index)).map_or(std::ptr::null(), |it| it.as_ptr())
}

#[unsafe(no_mangle)]
pub extern "C" fn finddb_settings_destroy(settings: Option<Box<finddb_settings>>) {
    destroy(settings);
}

pub(crate) fn edit(
    settings: Option<&mut finddb_settings>,
    how: impl FnOnce(Settings) -> finddb::Result<Settings>,
) -> finddb_status {
    guard(|| {
        let handle = given(settings, "settings")?;
        how(handle.settings.clone()).map(|changed| *handle = changed.into())
    })
}
