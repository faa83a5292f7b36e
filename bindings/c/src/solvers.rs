//! Sets of solvers, and how a host describes its own.

use std::ffi::{c_char, c_void};
use std::mem::offset_of;
use std::sync::Arc;

use finddb::{Solver, Solvers};

use crate::boundary::{change, create, destroy, given, growable, invalid, optional_text, text};
use crate::callbacks::Callbacks;
use crate::problem::finddb_problem;
use crate::space::{finddb_config, finddb_space};
use crate::status::{finddb_status, guard};

/// Solvers that compete. Sets with the same names and versions share their results.
pub struct finddb_solvers(pub(crate) Solvers<'static>);

/// A host's implementation of an operation. Only `name` is required.
///
/// Callbacks run on the thread that made the request, or with the setting "background" on the
/// handle's own thread. They must not throw. Those of type int return a finddb_outcome.
#[repr(C)]
pub struct finddb_solver {
    pub struct_size: usize,
    pub name: *const c_char,
    /// Change the version when the code changes, since times from another version never answer.
    pub version: *const c_char,
    /// The space is copied, so the host may destroy it afterwards.
    pub space: *const finddb_space,
    /// This is passed to the callbacks. It must outlive the set, and any handle or store that was
    /// opened with the set.
    pub user_data: *mut c_void,
    pub applies: Option<
        unsafe extern "C" fn(user_data: *mut c_void, problem: *const finddb_problem) -> bool,
    >,
    /// Says how much scratch memory a config needs. Any failure ends the call.
    pub workspace: Option<
        unsafe extern "C" fn(
            user_data: *mut c_void,
            problem: *const finddb_problem,
            config: *const finddb_config,
            bytes: *mut u64,
        ) -> i32,
    >,
    /// Runs a config to its end, timed by the wall clock.
    pub run: Option<
        unsafe extern "C" fn(
            user_data: *mut c_void,
            problem: *const finddb_problem,
            config: *const finddb_config,
        ) -> i32,
    >,
    /// Runs a config and times it by the host's own means, such as events. It replaces `run`.
    pub time: Option<
        unsafe extern "C" fn(
            user_data: *mut c_void,
            problem: *const finddb_problem,
            config: *const finddb_config,
            milliseconds: *mut f64,
        ) -> i32,
    >,
    /// Runs a config on fresh outputs and compares them with a reference, before the config is
    /// timed. Without this callback, answers say that they are unchecked.
    pub check: Option<
        unsafe extern "C" fn(
            user_data: *mut c_void,
            problem: *const finddb_problem,
            config: *const finddb_config,
        ) -> i32,
    >,
    /// Set this if each shape needs its own compilation. The dynamic modes then skip the solver.
    pub is_specialised: u32,
    /// Set this if two runs on the same input may give different bits.
    pub is_nondeterministic: u32,
    /// Set this if every run on the same input gives the same bits. Only then can the solver answer
    /// a request for determinism.
    pub is_deterministic: u64,
}

/// Creates an empty set.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn finddb_solvers_create(out: *mut *mut finddb_solvers) -> finddb_status {
    // SAFETY: the caller's pointers are as the header asks.
    unsafe { create(out, || Ok(finddb_solvers(Solvers::new()))) }
}

/// Adds finddb's own solvers for convolution and GEMM.
#[unsafe(no_mangle)]
pub extern "C" fn finddb_solvers_add_built_in(
    solvers: Option<&mut finddb_solvers>,
) -> finddb_status {
    guard(|| add(given(solvers, "solvers")?, Solvers::built_in()))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn finddb_solvers_add(
    solvers: Option<&mut finddb_solvers>,
    solver: *const finddb_solver,
) -> finddb_status {
    guard(|| {
        let last_field = offset_of!(finddb_solver, is_nondeterministic);
        // SAFETY: the caller's pointers are as the header asks.
        let solver = unsafe { solver_of(growable(solver, last_field, "solver")?) }?;
        add(given(solvers, "solvers")?, Solvers::new().with(solver))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn finddb_solvers_destroy(solvers: Option<Box<finddb_solvers>>) {
    destroy(solvers);
}

fn add(set: &mut finddb_solvers, more: Solvers<'static>) -> finddb::Result<()> {
    if let Some(name) = more.iter().map(Solver::name).find(|name| set.0.get(name).is_some()) {
        return Err(invalid(format!("two solvers are named `{name}`")));
    }
    change(&mut set.0, |it| Ok(it.with_all(more)))
}

unsafe fn solver_of(described: finddb_solver) -> finddb::Result<Solver<'static>> {
    // SAFETY: the caller's pointers are as the header asks.
    let (name, version, space) = unsafe {
        let version = optional_text(described.version, "version");
        (text(described.name, "name")?, version?, described.space.as_ref())
    };
    if name.is_empty() {
        return Err(invalid("a solver has an empty name"));
    }
    if described.run.is_some() && described.time.is_some() {
        return Err(invalid(format!("{name} has both `run` and `time`: give one")));
    }
    let dynamic = described.is_specialised == 0;
    let (varies, repeats) = (described.is_nondeterministic != 0, described.is_deterministic != 0);
    let callbacks = Callbacks(Arc::new((name.to_owned(), crate::boundary::Shared(described))));
    let (applying, sizing) = (callbacks.clone(), callbacks.clone());
    let mut solver = Solver::measured_by(name, callbacks)
        .dynamic(dynamic)
        .applies(move |problem, _| applying.applies(problem))
        .workspace(move |problem, config| sizing.workspace(problem, config));
    if varies || repeats {
        solver = solver.deterministic(!varies);
    }
    if let Some(version) = version {
        solver = solver.version(version);
    }
    if let Some(space) = space {
        solver = solver.space(space.0.clone());
    }
    Ok(solver)
}
