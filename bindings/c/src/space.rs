//! A solver's configs.

use std::ffi::{CString, c_char};
use std::sync::OnceLock;

use finddb::{Config, Result, Space};

use crate::boundary::{
    array, c_string, change, create, destroy, give, given, invalid, text, text_array,
};
use crate::status::{finddb_status, guard};

/// Parameters with their values. The default config takes the first value of each.
pub struct finddb_space(pub(crate) Space);

/// One value for each parameter. An answer owns its config, and a callback's config lasts only
/// for that call.
pub struct finddb_config {
    config: Config,
    /// The text of the whole config, followed by the text of each value.
    texts: OnceLock<Vec<CString>>,
}

impl finddb_config {
    pub(crate) fn new(config: &Config) -> Self {
        Self { config: config.clone(), texts: OnceLock::new() }
    }

    pub(crate) fn word(&self, name: &str) -> Result<*const c_char> {
        let at = self.config.iter().position(|(known, _)| known == name);
        let missing = || invalid(format!("`{}` has no value for `{name}`", self.config));
        Ok(self.text(1 + at.ok_or_else(missing)?))
    }

    fn text(&self, at: usize) -> *const c_char {
        let values = self.config.iter().map(|(_, value)| value.to_string());
        let texts = || [self.config.to_string()].into_iter().chain(values).map(|it| c_string(&it));
        self.texts.get_or_init(|| texts().collect())[at].as_ptr()
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn finddb_space_create(out: *mut *mut finddb_space) -> finddb_status {
    // SAFETY: the caller's pointers are as the header asks.
    unsafe { create(out, || Ok(finddb_space(Space::new()))) }
}

/// Creates a space whose configs are text that only the solver can read, such as MIOpen's "64,16,4".
/// A Search tries these texts, and the first is the default. Any other text that was imported or
/// recorded for a problem may answer it too. Read a config with finddb_config_text.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn finddb_space_create_opaque(
    texts: *const *const c_char,
    count: usize,
    out: *mut *mut finddb_space,
) -> finddb_status {
    // SAFETY: the caller's pointers are as the header asks.
    unsafe { create(out, || Ok(finddb_space(Space::opaque(text_array(texts, count, "texts")?)))) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn finddb_space_add_ints(
    space: Option<&mut finddb_space>,
    name: *const c_char,
    values: *const i64,
    count: usize,
) -> finddb_status {
    // SAFETY: the caller's pointers are as the header asks.
    edit(space, |it| unsafe {
        Ok(it.param(text(name, "name")?, array(values, count, "values")?.iter().copied()))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn finddb_space_add_words(
    space: Option<&mut finddb_space>,
    name: *const c_char,
    values: *const *const c_char,
    count: usize,
) -> finddb_status {
    // SAFETY: the caller's pointers are as the header asks.
    edit(space, |it| unsafe {
        Ok(it.param(text(name, "name")?, text_array(values, count, "values")?))
    })
}

/// Keeps the configs for which a Python expression is true. It may name the parameters and the
/// problem's fields, so an unknown name is reported by the first request.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn finddb_space_restrict(
    space: Option<&mut finddb_space>,
    expression: *const c_char,
) -> finddb_status {
    // SAFETY: the caller's pointers are as the header asks.
    edit(space, |it| Ok(it.restrict(unsafe { text(expression, "expression") }?)))
}

#[unsafe(no_mangle)]
pub extern "C" fn finddb_space_destroy(space: Option<Box<finddb_space>>) {
    destroy(space);
}

fn edit(
    space: Option<&mut finddb_space>,
    how: impl FnOnce(Space) -> Result<Space>,
) -> finddb_status {
    let validated = |space: Space| match space.field_names()?.is_empty() {
        true => space.default_config().map(|_| space),
        false => Ok(space),
    };
    guard(|| change(&mut given(space, "space")?.0, |it| validated(how(it)?)))
}

/// Creates a copy of a config, which outlasts its answer or callback.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn finddb_config_copy(
    config: Option<&finddb_config>,
    out: *mut *mut finddb_config,
) -> finddb_status {
    // SAFETY: the caller's pointers are as the header asks.
    unsafe { create(out, || Ok(finddb_config::new(&given(config, "config")?.config))) }
}

/// Destroys a config that finddb_config_copy has made.
#[unsafe(no_mangle)]
pub extern "C" fn finddb_config_destroy(config: Option<Box<finddb_config>>) {
    destroy(config);
}

/// Returns the config as text, such as "TILE=64,UNROLL=2", or "" for NULL.
#[unsafe(no_mangle)]
pub extern "C" fn finddb_config_text(config: Option<&finddb_config>) -> *const c_char {
    config.map_or(c"".as_ptr(), |config| config.text(0))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn finddb_config_int(
    config: Option<&finddb_config>,
    name: *const c_char,
    out: *mut i64,
) -> finddb_status {
    // SAFETY: the caller's pointers are as the header asks.
    unsafe { give(out, || given(config, "config")?.config.int(text(name, "name")?)) }
}

/// Gives any parameter's value as text.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn finddb_config_word(
    config: Option<&finddb_config>,
    name: *const c_char,
    out: *mut *const c_char,
) -> finddb_status {
    // SAFETY: the caller's pointers are as the header asks.
    unsafe { give(out, || given(config, "config")?.word(text(name, "name")?)) }
}
