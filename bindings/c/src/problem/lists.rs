//! Lists of problems, and the files and the factory that make them.

use std::ffi::c_char;

use finddb::Problem;
use finddb::gemm::ProblemFactory;
use finddb::tune::Workload;

use super::finddb_problem;
use crate::boundary::{change, create, destroy, given, optional_text, text};
use crate::status::{finddb_status, guard};

/// A list of problems.
pub struct finddb_problems(Vec<finddb_problem>);

impl FromIterator<Problem> for finddb_problems {
    fn from_iter<I: IntoIterator<Item = Problem>>(problems: I) -> Self {
        Self(problems.into_iter().map(Into::into).collect())
    }
}

/// The options of TensileLite's client that describe GEMMs. Their names are its flags without the
/// dashes, such as "problem-size", "use-bias" and "activation-enum-args".
pub struct finddb_factory(ProblemFactory);

/// Reads the distinct problems of anything that `finddb tune` takes: a file that is a list, a log,
/// a table or a spec, or the text of one MIOpenDriver command.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn finddb_problems_read(
    input: *const c_char,
    out: *mut *mut finddb_problems,
) -> finddb_status {
    // SAFETY: the caller's pointers are as the header asks.
    unsafe {
        create(out, || {
            let workload = Workload::read(&[text(input, "input")?], &ProblemFactory::new())?;
            Ok(workload.distinct().calls.into_iter().map(|call| call.problem).collect())
        })
    }
}

/// Returns the number of problems, which is 0 for NULL.
#[unsafe(no_mangle)]
pub extern "C" fn finddb_problems_count(problems: Option<&finddb_problems>) -> usize {
    problems.map_or(0, |it| it.0.len())
}

/// Returns the problem at `index`, which the list owns, or NULL after the last.
#[unsafe(no_mangle)]
pub extern "C" fn finddb_problems_at(
    problems: Option<&finddb_problems>,
    index: usize,
) -> Option<&finddb_problem> {
    problems?.0.get(index)
}

#[unsafe(no_mangle)]
pub extern "C" fn finddb_problems_destroy(problems: Option<Box<finddb_problems>>) {
    destroy(problems);
}

/// Creates a factory from the text of a client's .ini, or with NULL from the defaults.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn finddb_factory_create(
    ini: *const c_char,
    out: *mut *mut finddb_factory,
) -> finddb_status {
    // SAFETY: the caller's pointers are as the header asks.
    unsafe {
        create(out, || {
            ProblemFactory::from_ini(optional_text(ini, "ini")?.unwrap_or_default())
                .map(finddb_factory)
        })
    }
}

/// Sets an option. An option that is a list gains the value.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn finddb_factory_set(
    factory: Option<&mut finddb_factory>,
    name: *const c_char,
    value: *const c_char,
) -> finddb_status {
    guard(|| {
        // SAFETY: the caller's pointers are as the header asks.
        let (name, value) = unsafe { (text(name, "name")?, text(value, "value")?) };
        change(&mut given(factory, "factory")?.0, |it| it.with(name, value))
    })
}

/// Gives the problems, in the client's order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn finddb_factory_problems(
    factory: Option<&finddb_factory>,
    out: *mut *mut finddb_problems,
) -> finddb_status {
    // SAFETY: the caller's pointers are as the header asks.
    unsafe { create(out, || Ok(given(factory, "factory")?.0.problems()?.into_iter().collect())) }
}

/// Returns the workspace limit to ask for the problems with, or 0 for NULL.
#[unsafe(no_mangle)]
pub extern "C" fn finddb_factory_workspace(factory: Option<&finddb_factory>) -> u64 {
    factory.map_or(0, |it| it.0.workspace_size())
}

#[unsafe(no_mangle)]
pub extern "C" fn finddb_factory_destroy(factory: Option<Box<finddb_factory>>) {
    destroy(factory);
}
