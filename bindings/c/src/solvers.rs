//! Sets of solvers, and how a host describes its own.

use std::ffi::{c_char, c_void};
use std::mem::offset_of;
use std::sync::Arc;

use finddb::{Includes, Result, Solver, Solvers, Space};

use crate::boundary::{change, create, destroy, given, growable, invalid, optional_text, text};
use crate::callbacks::Callbacks;
use crate::kernels::{Source, finddb_program};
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
    /// The space is copied, so the host may destroy it afterwards. NULL stands for an opaque space
    /// that lists only the empty text.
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
    /// Says whether a config can run this problem. No other config is timed, predicted or served, and
    /// a solver with no valid config does not apply.
    pub valid: Option<
        unsafe extern "C" fn(
            user_data: *mut c_void,
            problem: *const finddb_problem,
            config: *const finddb_config,
        ) -> bool,
    >,
    /// Writes the problem's default config, such as "TILE=64", to the `size` bytes at `text`.
    /// Parameters that it leaves out take their first value, and if the config is not valid, the
    /// first valid one stands in. Any failure ends the call.
    pub default_config: Option<
        unsafe extern "C" fn(
            user_data: *mut c_void,
            problem: *const finddb_problem,
            text: *mut c_char,
            size: usize,
        ) -> i32,
    >,
    /// HIP source for a convolution or a GEMM, which finddb compiles, checks against its own
    /// reference and times, in place of `run`, `time` and `check`. Each parameter is a macro in it.
    /// It is copied, and is part of the version. For other problems, use finddb_solvers_add_spec.
    pub source: *const c_char,
    /// The folders of the source's own headers, separated by colons.
    pub include: *const c_char,
    /// Says how to launch the source's kernels, by calls of finddb_program_add.
    pub launches: Option<
        unsafe extern "C" fn(
            user_data: *mut c_void,
            problem: *const finddb_problem,
            config: *const finddb_config,
            program: *mut finddb_program,
        ) -> i32,
    >,
    /// This is called once no set, builder, handle or store holds the solver, to free `user_data`. It
    /// is not called if finddb_solvers_add fails.
    pub release: Option<unsafe extern "C" fn(user_data: *mut c_void)>,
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
    guard(|| given(solvers, "solvers")?.add(Solvers::built_in()))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn finddb_solvers_add(
    solvers: Option<&mut finddb_solvers>,
    solver: *const finddb_solver,
) -> finddb_status {
    guard(|| {
        let (set, last_field) =
            (given(solvers, "solvers")?, offset_of!(finddb_solver, is_nondeterministic));
        // SAFETY: the caller's pointers are as the header asks.
        let solver = unsafe { solver_of(growable(solver, last_field, "solver")?, set) }?;
        set.add(Solvers::new().with(solver))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn finddb_solvers_destroy(solvers: Option<Box<finddb_solvers>>) {
    destroy(solvers);
}

impl finddb_solvers {
    pub(crate) fn add(&mut self, more: Solvers<'static>) -> Result<()> {
        more.iter().try_for_each(|solver| self.require_free(solver.name()))?;
        change(&mut self.0, |it| Ok(it.with_all(more)))
    }

    fn require_free(&self, name: &str) -> Result<()> {
        match self.0.get(name) {
            Some(_) => Err(invalid(format!("two solvers are named `{name}`"))),
            None if name.is_empty() => Err(invalid("a solver has an empty name")),
            None => Ok(()),
        }
    }
}

unsafe fn solver_of(described: finddb_solver, set: &finddb_solvers) -> Result<Solver<'static>> {
    // SAFETY: the caller's pointers are as the header asks.
    let (name, version, space, source) = unsafe {
        let (name, version) = (text(described.name, "name")?, described.version);
        let source = source_of(&described, name)?;
        (name, optional_text(version, "version")?, described.space.as_ref(), source)
    };
    set.require_free(name)?;
    if described.run.is_some() && described.time.is_some() {
        return Err(invalid(format!("{name} has both `run` and `time`: give one")));
    }
    let (dynamic, varies) = (described.is_specialised == 0, described.is_nondeterministic != 0);
    // In a struct from before `is_deterministic`, the other flag's zero says the same.
    let repeats = described.is_deterministic != 0
        || described.struct_size <= offset_of!(finddb_solver, is_deterministic);
    let is_narrowed = described.valid.is_some() || described.default_config.is_some();
    let may_be_empty = space.is_some() || described.valid.is_some();
    let space = space.map_or_else(|| Space::opaque([""]), |it| it.0.clone());

    // Nothing may fail from here on, because dropping the callbacks releases the host's data.
    let callbacks = Callbacks::new(name, described);
    let [running, narrowing, sizing] = std::array::from_fn(|_| callbacks.clone());
    let mut solver = match source.clone().map(Arc::new) {
        Some(source) => Solver::gpu(name, move |problem, config, _| {
            running.program(source.clone(), problem, config)
        }),
        None => Solver::measured_by(name, running),
    };
    if let Some(version) = version {
        solver = solver.version(version);
    }
    if let Some(Source { text, includes }) = &source {
        solver = solver.version([text.as_bytes(), &includes.digest()].concat());
    }
    if varies || repeats {
        solver = solver.deterministic(!varies);
    }
    solver = solver.dynamic(dynamic).space(space.clone());
    if is_narrowed {
        solver = solver.space_with(move |problem, _| narrowing.narrow(space.clone(), problem));
    }
    let spaces = solver.clone();
    Ok(solver.workspace(move |problem, config| sizing.workspace(problem, config)).applies(
        move |problem, device| {
            callbacks.applies(problem)
                && !(may_be_empty && spaces.space_for(problem, device).is_empty())
        },
    ))
}

unsafe fn source_of(described: &finddb_solver, name: &str) -> Result<Option<Source>> {
    // SAFETY: the caller's pointers are as the header asks.
    let (text, include) = unsafe {
        (optional_text(described.source, "source")?, optional_text(described.include, "include")?)
    };
    let runs_itself =
        described.run.is_some() || described.time.is_some() || described.check.is_some();
    match (text, described.launches) {
        (None, None) if include.is_none() => Ok(None),
        (Some(_), Some(_)) if runs_itself => {
            Err(invalid(format!("{name} has a `source`, so it takes no `run`, `time` or `check`")))
        }
        (Some(text), Some(_)) => {
            let folders = include.unwrap_or_default().split(':').filter(|it| !it.is_empty());
            let text = text.trim_start_matches('\u{feff}');
            Ok(Some(Source { includes: Includes::scan(text, folders)?, text: text.into() }))
        }
        _ => Err(invalid(format!("{name} needs both `source` and `launches`, or neither"))),
    }
}
