//! Inspects and maintains stores.

use std::ffi::c_char;
use std::mem::offset_of;

use finddb::admin::{
    CoverageOptions, Filter, Format, ImportOptions, PackOptions, RuleScope, Store,
};
use finddb::{FindDb, Result};

use crate::boundary::{array, create, destroy, given, growable, optional_text, text, text_array};
use crate::db::finddb_builder;
use crate::problem::finddb_problem;
use crate::results::{finddb_results, give_results};
use crate::status::finddb_status;

/// A user store over any system stores, to inspect and maintain as `finddb db-admin` does. Only the
/// user store is ever changed, and hosts may use it meanwhile. In the functions that give
/// finddb_results, `out` may be NULL.
pub struct finddb_store(Store);

/// Which rows a call is about. The struct itself, and each pointer in it, may be NULL to take all.
#[repr(C)]
pub struct finddb_filter {
    pub struct_size: usize,
    /// Takes the rows of one device, such as "cpu", "hip:0" or "gfx942".
    pub device: *const c_char,
    /// Takes one operation: "conv", "gemm" or a host's own.
    pub operation: *const c_char,
    /// Takes one solver, by its name or its number.
    pub solver: *const c_char,
    /// Takes the problems whose key contains this text.
    pub matching: *const c_char,
}

/// What is known of imported files beyond what they say. The struct itself, and each pointer in it,
/// may be NULL.
#[repr(C)]
pub struct finddb_import_options {
    pub struct_size: usize,
    /// The name of the files' format, which is otherwise told from their content.
    pub format: *const c_char,
    /// The rows are filed under this device, whatever the files say.
    pub device: *const c_char,
    /// The problem of a tuner's results, in place of what the kernel's name and size give.
    pub problem: *const finddb_problem,
    /// The solver of a tuner's results, in place of the kernel's name.
    pub solver: *const c_char,
    /// If this is not 0, lines that cannot be read are counted and the rest are imported.
    pub skip_bad_lines: u64,
}

/// What goes into a pack. The struct itself, and its filter, may be NULL.
#[repr(C)]
pub struct finddb_pack_options {
    pub struct_size: usize,
    pub filter: *const finddb_filter,
    /// If this is not 0, measurements that cannot win under any workspace limit are left out, except
    /// for each solver's four fastest configs, which guide new shapes.
    pub no_losers: u32,
    /// If this is not 0, an existing file is replaced.
    pub force: u32,
}

/// What else counts as a gap, besides having no answer. The struct itself may be NULL.
#[repr(C)]
pub struct finddb_coverage_options {
    pub struct_size: usize,
    /// If this is not 0, an answer from another toolchain is a gap.
    pub fresh: u32,
    /// If this is not 0, a winner is a gap unless a Search of at least `evals` candidates finished.
    pub tuned: u32,
    pub evals: u64,
}

/// What a ban is about. Only `solver` is required.
#[repr(C)]
pub struct finddb_rule_scope {
    pub struct_size: usize,
    /// The solver's name or number.
    pub solver: *const c_char,
    /// One config, as finddb_config_text gives it. NULL means the whole solver.
    pub config: *const c_char,
    /// NULL means every problem.
    pub problem: *const finddb_problem,
    /// NULL means every device.
    pub device: *const c_char,
    /// If this is not 0, an unknown solver or config is accepted and not taken for a mistake.
    pub force: u64,
}

/// Takes the stores, device, settings and solvers of a builder. With a NULL builder the FINDDB_*
/// variables decide. No file stays open between calls.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn finddb_store_open(
    builder: Option<&finddb_builder>,
    out: *mut *mut finddb_store,
) -> finddb_status {
    let builder = || builder.map_or_else(FindDb::builder, |it| it.0.clone());
    // SAFETY: the caller's pointers are as the header asks.
    unsafe { create(out, || Store::open(builder()).map(finddb_store)) }
}

#[unsafe(no_mangle)]
pub extern "C" fn finddb_store_close(store: Option<Box<finddb_store>>) {
    destroy(store);
}

/// Imports other tools' tuning files, either all of them or none. It gives a record for each file.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn finddb_store_import(
    store: Option<&finddb_store>,
    files: *const *const c_char,
    count: usize,
    options: *const finddb_import_options,
    out: *mut *mut finddb_results,
) -> finddb_status {
    // SAFETY: the caller's pointers are as the header asks.
    unsafe {
        give_results(out, || {
            let (files, options) = (text_array(files, count, "files")?, import_options(options)?);
            given(store, "store")?.0.import(&files, &options)
        })
    }
}

/// Adds the rows of other stores, which are only read. It gives a record for each of them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn finddb_store_merge(
    store: Option<&finddb_store>,
    others: *const *const c_char,
    count: usize,
    out: *mut *mut finddb_results,
) -> finddb_status {
    // SAFETY: the caller's pointers are as the header asks.
    unsafe {
        give_results(out, || given(store, "store")?.0.merge(&text_array(others, count, "others")?))
    }
}

/// Writes the user store's live rows to `file`, to ship as a system store. It gives one record.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn finddb_store_pack(
    store: Option<&finddb_store>,
    file: *const c_char,
    options: *const finddb_pack_options,
    out: *mut *mut finddb_results,
) -> finddb_status {
    // SAFETY: the caller's pointers are as the header asks.
    unsafe {
        give_results(out, || {
            Ok(vec![given(store, "store")?.0.pack(text(file, "file")?, &pack_options(options)?)?])
        })
    }
}

/// Keeps a solver or a config from answering, and gives the ban. `reason` may be NULL.
/// Handles that are already open heed the ban within 100 ms.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn finddb_store_ban(
    store: Option<&finddb_store>,
    scope: *const finddb_rule_scope,
    reason: *const c_char,
    out: *mut *mut finddb_results,
) -> finddb_status {
    // SAFETY: the caller's pointers are as the header asks.
    unsafe {
        give_results(out, || {
            let reason = optional_text(reason, "reason")?.unwrap_or_default();
            given(store, "store")?.0.ban(&rule_scope(scope)?, reason)
        })
    }
}

/// Lifts the ban that was made with this scope, and with `narrower` the bans within the scope too.
/// It gives a record for each ban that was lifted.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn finddb_store_unban(
    store: Option<&finddb_store>,
    scope: *const finddb_rule_scope,
    narrower: bool,
    out: *mut *mut finddb_results,
) -> finddb_status {
    // SAFETY: the caller's pointers are as the header asks.
    unsafe { give_results(out, || given(store, "store")?.0.unban(&rule_scope(scope)?, narrower)) }
}

/// Gives the requests that found no stored winner, the most frequent first. Among their fields are
/// "problem", "count", "workspace_limit" and "answered". A handle's misses show after finddb_flush.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn finddb_store_misses(
    store: Option<&finddb_store>,
    filter: *const finddb_filter,
    out: *mut *mut finddb_results,
) -> finddb_status {
    // SAFETY: the caller's pointers are as the header asks.
    unsafe { give_results(out, || given(store, "store")?.0.misses(&read_filter(filter)?)) }
}

/// Gives one record, which says what a look-up would answer under the builder's settings, and why.
/// Among its fields are "solver", "config", "next_step" and "passed_over". Nothing is measured.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn finddb_store_explain(
    store: Option<&finddb_store>,
    problem: Option<&finddb_problem>,
    out: *mut *mut finddb_results,
) -> finddb_status {
    let explain = || {
        let problem = &given(problem, "problem")?.problem;
        given(store, "store")?.0.explain(std::slice::from_ref(problem))
    };
    // SAFETY: the caller's pointers are as the header asks.
    unsafe { give_results(out, explain) }
}

/// Gives a record for each problem, which says whether the builder's solvers have a stored answer to
/// it as they are now. Among the fields are "problem", "covered" and "status". Nothing is measured.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn finddb_store_coverage(
    store: Option<&finddb_store>,
    problems: *const *const finddb_problem,
    count: usize,
    options: *const finddb_coverage_options,
    out: *mut *mut finddb_results,
) -> finddb_status {
    // SAFETY: the caller's pointers are as the header asks.
    unsafe {
        give_results(out, || {
            let problems = array(problems, count, "problems")?.iter();
            let problems = problems.map(|it| Ok(given(it.as_ref(), "problems")?.problem.clone()));
            let problems = problems.collect::<Result<Vec<_>>>()?;
            Ok(given(store, "store")?.0.coverage(&problems, &coverage_options(options)?)?.problems)
        })
    }
}

/// Gives a record for each problem that was tuned with another toolchain or another version of a
/// solver, or before a change to its kernel options, launches or parameters. Among the fields are
/// "problem" and "solvers". A NULL `toolchain` means the device's own.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn finddb_store_stale(
    store: Option<&finddb_store>,
    filter: *const finddb_filter,
    toolchain: *const c_char,
    out: *mut *mut finddb_results,
) -> finddb_status {
    // SAFETY: the caller's pointers are as the header asks.
    unsafe {
        give_results(out, || {
            let toolchain = optional_text(toolchain, "toolchain")?;
            let filter = Filter {
                toolchain: Vec::from_iter(toolchain.map(Into::into)),
                ..read_filter(filter)?
            };
            Ok(given(store, "store")?.0.stale(&filter)?.problems)
        })
    }
}

unsafe fn coverage_options(options: *const finddb_coverage_options) -> Result<CoverageOptions> {
    if options.is_null() {
        return Ok(CoverageOptions::default());
    }
    // SAFETY: the caller's pointers are as the header asks.
    let it = unsafe { growable(options, offset_of!(finddb_coverage_options, evals), "options") }?;
    let tuned = (it.tuned != 0 || it.evals != 0).then_some(it.evals);
    Ok(CoverageOptions { fresh: it.fresh != 0, tuned, tool: None })
}

unsafe fn read_filter(filter: *const finddb_filter) -> Result<Filter> {
    if filter.is_null() {
        return Ok(Filter::default());
    }
    // SAFETY: the caller's pointers are as the header asks.
    unsafe {
        let it = growable(filter, offset_of!(finddb_filter, matching), "filter")?;
        Ok(Filter {
            device: optional_text(it.device, "device")?.map(str::parse).transpose()?,
            operations: Vec::from_iter(optional_text(it.operation, "operation")?.map(Into::into)),
            solvers: Vec::from_iter(optional_text(it.solver, "solver")?.map(Into::into)),
            matching: optional_text(it.matching, "matching")?.map(Into::into),
            toolchain: Vec::new(),
        })
    }
}

unsafe fn import_options(options: *const finddb_import_options) -> Result<ImportOptions> {
    if options.is_null() {
        return Ok(ImportOptions::default());
    }
    // SAFETY: the caller's pointers are as the header asks.
    unsafe {
        let it = growable(options, offset_of!(finddb_import_options, skip_bad_lines), "options")?;
        Ok(ImportOptions {
            format: optional_text(it.format, "format")?.map(str::parse::<Format>).transpose()?,
            device: optional_text(it.device, "device")?.map(str::parse).transpose()?,
            problem: it.problem.as_ref().map(|it| it.problem.clone()),
            solver: optional_text(it.solver, "solver")?.map(Into::into),
            skip_bad_lines: it.skip_bad_lines != 0,
        })
    }
}

unsafe fn pack_options(options: *const finddb_pack_options) -> Result<PackOptions> {
    if options.is_null() {
        return Ok(PackOptions::default());
    }
    // SAFETY: the caller's pointers are as the header asks.
    unsafe {
        let it = growable(options, offset_of!(finddb_pack_options, force), "options")?;
        let filter = read_filter(it.filter)?;
        Ok(PackOptions { filter, no_losers: it.no_losers != 0, force: it.force != 0 })
    }
}

unsafe fn rule_scope(scope: *const finddb_rule_scope) -> Result<RuleScope> {
    // SAFETY: the caller's pointers are as the header asks.
    unsafe {
        let it = growable(scope, offset_of!(finddb_rule_scope, force), "scope")?;
        Ok(RuleScope {
            solver: text(it.solver, "solver")?.into(),
            config: optional_text(it.config, "config")?.map(Into::into),
            problems: it.problem.as_ref().map(|it| vec![it.problem.clone()]),
            device: optional_text(it.device, "device")?.map(str::parse).transpose()?,
            force: it.force != 0,
        })
    }
}
