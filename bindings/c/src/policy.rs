//! Find modes and enforce actions as numbers, and what settings make of them.

use std::ffi::{CStr, c_char};

use finddb::{Enforce, FindMode};

use crate::boundary::{fill, given, invalid, optional_text};
use crate::settings::{edit, finddb_settings};
use crate::status::finddb_status;

/// How much a look-up may measure. The numbers are MIOpen's.
#[repr(C)]
pub enum finddb_find_mode {
    /// Times every solver, once in a handle's life.
    FINDDB_MODE_NORMAL = 1,
    /// Never measures, and answers a miss with a prediction.
    FINDDB_MODE_FAST = 2,
    /// Times the solvers that have no result.
    FINDDB_MODE_HYBRID = 3,
    /// Times the dynamic solvers that have no result. This is the default.
    FINDDB_MODE_DYNAMIC_HYBRID = 5,
    /// Re-times a winner that was not measured here, and runs a short Search on a miss.
    FINDDB_MODE_TRUST_VERIFY = 6,
    /// The same, with the full budget.
    FINDDB_MODE_TRUST_VERIFY_FULL = 7,
}

/// What a request does to the store. Any action but NONE forces the mode NORMAL.
#[repr(C)]
pub enum finddb_enforce {
    FINDDB_ENFORCE_NONE = 1,
    /// A Search that the caller asks for starts afresh, and supersedes what is stored.
    FINDDB_ENFORCE_DB_UPDATE = 2,
    /// Searches every tunable solver that has no finished Search.
    FINDDB_ENFORCE_SEARCH = 3,
    /// Always searches afresh, and supersedes what is stored.
    FINDDB_ENFORCE_SEARCH_DB_UPDATE = 4,
    /// Forgets the problem's rows in the user store, and times default configs.
    FINDDB_ENFORCE_DB_CLEAN = 5,
}

/// What settings amount to, once the enforce action has had its effect on the mode.
#[repr(C)]
pub struct finddb_policy {
    pub struct_size: usize,
    /// A finddb_find_mode.
    pub find_mode: u32,
    /// A finddb_enforce. The benchmarking flag makes it SEARCH.
    pub enforce: u32,
    /// Each size counts only if its `has_` flag is true.
    pub workspace_limit: u64,
    pub default_workspace: u64,
    pub has_workspace_limit: bool,
    pub has_default_workspace: bool,
    pub is_benchmarking: bool,
    pub is_fast: bool,
    /// As in MIOpen, each of these three implies those before it.
    pub is_hybrid: bool,
    pub is_dynamic_hybrid: bool,
    pub is_trust_verify: bool,
    /// SEARCH_DB_UPDATE makes both of these true.
    pub is_search: bool,
    pub is_db_update: bool,
    pub is_db_clean: bool,
    pub is_something_enforced: bool,
}

/// Sets the finddb_find_mode of one primitive, such as "conv", or with NULL that of all others.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn finddb_settings_set_find_mode(
    settings: Option<&mut finddb_settings>,
    primitive: *const c_char,
    mode: u32,
) -> finddb_status {
    edit(settings, |it| {
        let mode = mode.to_string().parse()?;
        // SAFETY: the caller's pointers are as the header asks.
        match unsafe { optional_text(primitive, "primitive") }? {
            Some("") => Err(invalid("`primitive` is empty: NULL stands for all")),
            Some(primitive) => Ok(it.mode_for(primitive, mode)),
            None => Ok(it.mode(mode)),
        }
    })
}

/// Sets the finddb_enforce action.
#[unsafe(no_mangle)]
pub extern "C" fn finddb_settings_set_enforce(
    settings: Option<&mut finddb_settings>,
    action: u32,
) -> finddb_status {
    edit(settings, |it| Ok(it.enforce(action.to_string().parse()?)))
}

/// Describes what these settings alone mean for one primitive, or with NULL for any that has no mode
/// of its own. Set `out->struct_size` first. finddb_effective_settings gives the settings in force.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn finddb_settings_get_policy(
    settings: Option<&finddb_settings>,
    primitive: *const c_char,
    out: *mut finddb_policy,
) -> finddb_status {
    let describe = || {
        let settings = &given(settings, "settings")?.settings;
        // SAFETY: the caller's pointers are as the header asks.
        let primitive = unsafe { optional_text(primitive, "primitive") }?.unwrap_or_default();
        let (mode, enforce) = (settings.effective_mode(primitive), settings.effective_enforce());
        let (limit, default) = settings.workspace_sizes();
        let is_trust_verify = matches!(mode, FindMode::TrustVerify | FindMode::TrustVerifyFull);
        let is_dynamic_hybrid = is_trust_verify || mode == FindMode::DynamicHybrid;
        Ok(finddb_policy {
            struct_size: size_of::<finddb_policy>(),
            find_mode: mode as u32,
            enforce: enforce as u32,
            workspace_limit: limit.unwrap_or(0),
            default_workspace: default.unwrap_or(0),
            has_workspace_limit: limit.is_some(),
            has_default_workspace: default.is_some(),
            is_benchmarking: settings.is_benchmarking(),
            is_fast: mode == FindMode::Fast,
            is_hybrid: is_dynamic_hybrid || mode == FindMode::Hybrid,
            is_dynamic_hybrid,
            is_trust_verify,
            is_search: matches!(enforce, Enforce::Search | Enforce::SearchDbUpdate),
            is_db_update: matches!(enforce, Enforce::DbUpdate | Enforce::SearchDbUpdate),
            is_db_clean: enforce == Enforce::DbClean,
            is_something_enforced: enforce != Enforce::None,
        })
    };
    // SAFETY: the caller's pointers are as the header asks.
    unsafe { fill(out, describe) }
}

/// Returns a mode's name, which the setting "find_mode" also takes, or "" for an unknown number.
#[unsafe(no_mangle)]
pub extern "C" fn finddb_find_mode_name(mode: u32) -> *const c_char {
    let hybrids = [c"HYBRID", c"FAST_HYBRID", c"DYNAMIC_HYBRID"];
    let names = [c"NORMAL", c"FAST"].into_iter().chain(hybrids);
    name_from_one(names.chain([c"TRUST_VERIFY", c"TRUST_VERIFY_FULL"]), mode)
}

/// Returns an action's name, which the setting "find_enforce" also takes, or "" for an unknown
/// number.
#[unsafe(no_mangle)]
pub extern "C" fn finddb_enforce_name(action: u32) -> *const c_char {
    name_from_one([c"NONE", c"DB_UPDATE", c"SEARCH", c"SEARCH_DB_UPDATE", c"DB_CLEAN"], action)
}

fn name_from_one(names: impl IntoIterator<Item = &'static CStr>, number: u32) -> *const c_char {
    (1..).zip(names).find(|it| it.0 == number).map_or(c"", |it| it.1).as_ptr()
}
