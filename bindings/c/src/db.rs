//! Opens a handle, and makes requests of it.

use std::ffi::{c_char, c_void};
use std::mem::offset_of;
use std::sync::atomic::{AtomicBool, Ordering};

use finddb::{Builder, Config, FindDb, Problem, Progress, Request, Result};

use crate::answer::finddb_answer;
use crate::boundary::{array, change, create, destroy, give, given, growable, text};
use crate::problem::finddb_problem;
use crate::results::{finddb_results, give_results};
use crate::settings::finddb_settings;
use crate::solvers::finddb_solvers;
use crate::status::{finddb_status, guard};

/// The options that a handle is opened with.
pub struct finddb_builder(pub(crate) Builder);

/// A store, a device and a set of solvers.
pub struct finddb_db(pub(crate) FindDb);

/// The options of one call. The struct itself, and each pointer in it, may be NULL.
#[repr(C)]
pub struct finddb_request {
    pub struct_size: usize,
    /// These solvers compete in place of the handle's.
    pub solvers: *const finddb_solvers,
    /// These settings override the handle's.
    pub settings: *const finddb_settings,
    /// The caller's hipStream_t or CUstream. While it is being captured, nothing is measured.
    pub stream: *mut c_void,
    /// This is called after each result. If it returns false, measuring ends and the best candidate
    /// so far answers.
    pub keep_going: Option<unsafe extern "C" fn(user_data: *mut c_void) -> bool>,
    pub user_data: *mut c_void,
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn finddb_builder_create(out: *mut *mut finddb_builder) -> finddb_status {
    // SAFETY: the caller's pointers are as the header asks.
    unsafe { create(out, || Ok(finddb_builder(FindDb::builder()))) }
}

/// Sets "store", "system_store" (which adds one), "shared_dir", "in_memory", "device", "strict",
/// "worker", "timeout", "icache_flush", "rotating_buffers", "in_model", "cache_dir",
/// "miopen_variables", "kernel_options", "ignore_environment", or any setting. An option that has a
/// variable also takes that variable's name after FINDDB_, such as "db", "system_db" or "rotating".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn finddb_builder_set(
    builder: Option<&mut finddb_builder>,
    name: *const c_char,
    value: *const c_char,
) -> finddb_status {
    guard(|| {
        // SAFETY: the caller's pointers are as the header asks.
        let (name, value) = unsafe { (text(name, "name")?, text(value, "value")?) };
        change(&mut given(builder, "builder")?.0, |it| it.set(name, value))
    })
}

/// Gives the builder a copy of these solvers, in place of the built-in ones.
#[unsafe(no_mangle)]
pub extern "C" fn finddb_builder_set_solvers(
    builder: Option<&mut finddb_builder>,
    solvers: Option<&finddb_solvers>,
) -> finddb_status {
    guard(|| {
        let solvers = given(solvers, "solvers")?.0.clone();
        change(&mut given(builder, "builder")?.0, |it| Ok(it.solvers(solvers)))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn finddb_builder_destroy(builder: Option<Box<finddb_builder>>) {
    destroy(builder);
}

/// Opens the stores and the device. With a NULL builder the FINDDB_* variables decide.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn finddb_open(
    builder: Option<&finddb_builder>,
    out: *mut *mut finddb_db,
) -> finddb_status {
    let open = || builder.map_or_else(FindDb::builder, |it| it.0.clone()).open().map(finddb_db);
    // SAFETY: the caller's pointers are as the header asks.
    unsafe { create(out, open) }
}

/// Writes the counts of misses, and any results that a busy or full store has left in memory.
/// finddb_close does so too, but cannot report a failure.
#[unsafe(no_mangle)]
pub extern "C" fn finddb_flush(db: Option<&finddb_db>) -> finddb_status {
    guard(|| given(db, "db")?.0.flush())
}

/// Publishes this node's results in the shared directory, and takes in the other nodes'.
#[unsafe(no_mangle)]
pub extern "C" fn finddb_sync(db: Option<&finddb_db>) -> finddb_status {
    guard(|| given(db, "db")?.0.sync())
}

#[unsafe(no_mangle)]
pub extern "C" fn finddb_close(db: Option<Box<finddb_db>>) {
    destroy(db);
}

/// Gives the settings in force for a request that has `settings`, which may be NULL: those, then the
/// handle's, then the variables.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn finddb_effective_settings(
    db: Option<&finddb_db>,
    settings: Option<&finddb_settings>,
    out: *mut *mut finddb_settings,
) -> finddb_status {
    let merge = || {
        let handle = given(db, "db")?.0.settings();
        Ok(settings.map_or_else(|| handle.clone(), |own| own.settings.or(handle)).into())
    };
    // SAFETY: the caller's pointers are as the header asks.
    unsafe { create(out, merge) }
}

/// Gives the winner. The find mode and the enforce action decide what is measured first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn finddb_find(
    db: Option<&finddb_db>,
    problem: Option<&finddb_problem>,
    request: *const finddb_request,
    out: *mut *mut finddb_answer,
) -> finddb_status {
    // SAFETY: the caller's pointers are as the header asks.
    unsafe { create(out, || ask(db, problem, request, |it| it.find()).map(Into::into)) }
}

/// Gives the winner, after a Search of every tunable solver that has no finished one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn finddb_search(
    db: Option<&finddb_db>,
    problem: Option<&finddb_problem>,
    request: *const finddb_request,
    out: *mut *mut finddb_answer,
) -> finddb_status {
    // SAFETY: the caller's pointers are as the header asks.
    unsafe { create(out, || ask(db, problem, request, |it| it.search()).map(Into::into)) }
}

/// Gives a record for each part of the problem's tuned range, with `from`, `to`, `solver` and
/// `config`. There are none unless the range is declared and has been tuned.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn finddb_boundaries(
    db: Option<&finddb_db>,
    problem: Option<&finddb_problem>,
    request: *const finddb_request,
    out: *mut *mut finddb_results,
) -> finddb_status {
    let records = |request: Request<'_>| {
        let parts = request.boundaries()?.into_iter().map(|(sizes, solver, config)| {
            let (from, to, config) = (sizes.start(), sizes.end(), config.to_string());
            serde_json::json!({ "from": from, "to": to, "solver": solver, "config": config })
        });
        Ok(parts.collect())
    };
    // SAFETY: the caller's pointers are as the header asks.
    unsafe { give_results(out, || ask(db, problem, request, records)) }
}

/// Gives the largest workspace in bytes that any solver can use and the device has room for.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn finddb_default_workspace(
    db: Option<&finddb_db>,
    problem: Option<&finddb_problem>,
    request: *const finddb_request,
    out: *mut u64,
) -> finddb_status {
    // SAFETY: the caller's pointers are as the header asks.
    unsafe { give(out, || ask(db, problem, request, |it| it.default_workspace())) }
}

/// Stores times that the host measured for one of the request's solvers. `config` is as
/// finddb_config_text gives it, and `checked` says that the host found the output right.
/// A lone sample may be noise, so it displaces no config that was timed more often.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn finddb_record(
    db: Option<&finddb_db>,
    problem: Option<&finddb_problem>,
    request: *const finddb_request,
    solver: *const c_char,
    config: *const c_char,
    milliseconds: *const f32,
    count: usize,
    checked: bool,
) -> finddb_status {
    // SAFETY: the caller's pointers are as the header asks.
    guard(|| unsafe {
        let (solver, config) = (text(solver, "solver")?, text(config, "config")?);
        let samples = array(milliseconds, count, "milliseconds")?;
        let config = Config::from_text(config);
        ask(db, problem, request, |it| it.record(solver, &config, samples, checked))
    })
}

unsafe fn ask<T>(
    db: Option<&finddb_db>,
    problem: Option<&finddb_problem>,
    options: *const finddb_request,
    question: impl FnOnce(Request<'_>) -> Result<T>,
) -> Result<T> {
    let problem: &Problem = &given(problem, "problem")?.problem;
    let mut request = given(db, "db")?.0.request(problem);
    if options.is_null() {
        return question(request);
    }
    // SAFETY: the caller's pointers are as the header asks, and outlive this call.
    unsafe {
        let options = growable(options, offset_of!(finddb_request, user_data), "request")?;
        if let Some(solvers) = options.solvers.as_ref() {
            request = request.among(&solvers.0);
        }
        if let Some(settings) = options.settings.as_ref() {
            request = request.with(&settings.settings);
        }
        if !options.stream.is_null() {
            request = request.on_stream(options.stream);
        }
        let Some(keep_going) = options.keep_going else { return question(request) };
        let stop = AtomicBool::new(false);
        let listener =
            |_: Progress<'_>| _ = stop.fetch_or(!keep_going(options.user_data), Ordering::Relaxed);
        question(request.on_progress(&listener).cancel_on(&stop))
    }
}
