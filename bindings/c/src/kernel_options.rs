//! Options for generating and compiling kernels.

use std::ffi::{CString, c_char};

use finddb::{KernelOptions, Result};

use crate::boundary::{
    c_string, change, create, destroy, give, given, invalid, optional_text, text,
};
use crate::solvers::finddb_solvers;
use crate::status::{finddb_status, guard};

/// rocRoller's kernel options, by its names, such as "maxVGPRs". They reach kernels as macros, limit
/// their registers, and are part of their solver's version. Text from them lasts until they change.
pub struct finddb_kernel_options {
    options: KernelOptions,
    table: CString,
    values: Vec<(&'static str, CString)>,
}

impl From<KernelOptions> for finddb_kernel_options {
    fn from(options: KernelOptions) -> Self {
        let values = options.rows().into_iter().map(|(name, value)| (name, c_string(&value)));
        let lifted = ("noRegisterLimits", c_string(&options.no_register_limits.to_string()));
        let values = values.chain([lifted]).collect();
        Self { options, table: c_string(&options.to_string()), values }
    }
}

/// Creates the defaults, changed by a list such as "maxVGPRs=128,loadGlobalWidth=2". The list may be
/// NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn finddb_kernel_options_create(
    list: *const c_char,
    out: *mut *mut finddb_kernel_options,
) -> finddb_status {
    // SAFETY: the caller's pointers are as the header asks.
    unsafe {
        create(out, || {
            optional_text(list, "list")?
                .unwrap_or_default()
                .parse::<KernelOptions>()
                .map(Into::into)
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn finddb_kernel_options_set(
    options: Option<&mut finddb_kernel_options>,
    name: *const c_char,
    value: *const c_char,
) -> finddb_status {
    guard(|| {
        // SAFETY: the caller's pointers are as the header asks.
        let (name, value) = unsafe { (text(name, "name")?, text(value, "value")?) };
        let handle = given(options, "options")?;
        handle.options.set(name, value).map(|()| *handle = handle.options.into())
    })
}

/// Gives the value in force, as the table shows it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn finddb_kernel_options_get(
    options: Option<&finddb_kernel_options>,
    name: *const c_char,
    out: *mut *const c_char,
) -> finddb_status {
    // SAFETY: the caller's pointers are as the header asks.
    unsafe { give(out, || given(options, "options")?.value(text(name, "name")?)) }
}

/// Returns the table that rocRoller prints, or "" for NULL.
#[unsafe(no_mangle)]
pub extern "C" fn finddb_kernel_options_text(
    options: Option<&finddb_kernel_options>,
) -> *const c_char {
    options.map_or(c"", |it| &it.table).as_ptr()
}

#[unsafe(no_mangle)]
pub extern "C" fn finddb_kernel_options_destroy(options: Option<Box<finddb_kernel_options>>) {
    destroy(options);
}

/// Gives the options to each solver in the set that finddb compiles and that has none yet.
#[unsafe(no_mangle)]
pub extern "C" fn finddb_solvers_set_kernel_options(
    solvers: Option<&mut finddb_solvers>,
    options: Option<&finddb_kernel_options>,
) -> finddb_status {
    guard(|| {
        let options = given(options, "options")?.options;
        change(&mut given(solvers, "solvers")?.0, |it| Ok(it.with_kernel_options(options)))
    })
}

impl finddb_kernel_options {
    fn value(&self, name: &str) -> Result<*const c_char> {
        let plain = name.trim().replace(['_', '-'], "");
        let entry = self.values.iter().find(|it| it.0.eq_ignore_ascii_case(&plain));
        let value = entry.map(|it| it.1.as_ptr());
        value.ok_or_else(|| invalid(format!("unknown kernel option `{name}`")))
    }
}
