//! Problems: a host's own, convolutions and GEMMs.

pub(crate) mod conv;
pub(crate) mod gemm;
pub(crate) mod lists;
pub(crate) mod types;

use std::ffi::{CString, c_char};
use std::sync::OnceLock;

use finddb::{Config, Problem, Result};

use crate::boundary::{array, c_string, create, destroy, give, given, invalid, text};
use crate::space::finddb_config;
use crate::status::finddb_status;

/// An operation, and everything that decides which candidate is fastest.
pub struct finddb_problem {
    pub(crate) problem: Problem,
    // These C forms are made on first use, so that a callback does not pay for them.
    key: OnceLock<CString>,
    primitive: OnceLock<CString>,
    fields: OnceLock<finddb_config>,
    /// The `suffixes` of each GEMM.
    suffixes: OnceLock<Vec<Result<CString>>>,
}

impl From<Problem> for finddb_problem {
    fn from(problem: Problem) -> Self {
        let (key, primitive, fields, suffixes) = Default::default();
        Self { problem, key, primitive, fields, suffixes }
    }
}

/// Creates a problem of the host's own, with whole numbers as its fields.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn finddb_problem_create(
    primitive: *const c_char,
    names: *const *const c_char,
    values: *const i64,
    count: usize,
    out: *mut *mut finddb_problem,
) -> finddb_status {
    // SAFETY: the caller's pointers are as the header asks.
    unsafe {
        create(out, || {
            let fields = array(names, count, "names")?.iter().zip(array(values, count, "values")?);
            let fields = fields.map(|(&name, &value)| Ok((text(name, "names")?, value)));
            let fields = fields.collect::<Result<Vec<_>>>()?;
            Problem::new(text(primitive, "primitive")?, fields).map(Into::into)
        })
    }
}

/// Creates the problem for a key of any kind, such as "blur:type=half,width=1920".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn finddb_problem_parse(
    key: *const c_char,
    out: *mut *mut finddb_problem,
) -> finddb_status {
    // SAFETY: the caller's pointers are as the header asks.
    unsafe { create(out, || text(key, "key")?.parse::<Problem>().map(Into::into)) }
}

/// Creates a copy of a problem, such as one that must outlast a callback.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn finddb_problem_copy(
    problem: Option<&finddb_problem>,
    out: *mut *mut finddb_problem,
) -> finddb_status {
    // SAFETY: the caller's pointers are as the header asks.
    unsafe { create(out, || Ok(given(problem, "problem")?.problem.clone().into())) }
}

/// Returns the canonical key, or "" for NULL.
#[unsafe(no_mangle)]
pub extern "C" fn finddb_problem_key(problem: Option<&finddb_problem>) -> *const c_char {
    problem.map_or(c"", |it| it.key.get_or_init(|| c_string(it.problem.key()))).as_ptr()
}

/// Returns "conv", "gemm" or the name of a host's operation, or "" for NULL.
#[unsafe(no_mangle)]
pub extern "C" fn finddb_problem_primitive(problem: Option<&finddb_problem>) -> *const c_char {
    problem.map_or(c"", |it| it.primitive.get_or_init(|| c_string(it.problem.primitive()))).as_ptr()
}

/// Returns whether the problem is a convolution in one type and in NCHW or NHWC, or a single GEMM in
/// one of fp32, fp16 and bf16 with no D and no epilogue. A solver that has only these should ask,
/// since it then also turns down the features of later versions.
#[unsafe(no_mangle)]
pub extern "C" fn finddb_problem_is_plain(problem: Option<&finddb_problem>) -> bool {
    problem.is_some_and(|finddb_problem { problem, .. }| match problem.as_conv() {
        Some(conv) => conv.plain_type().is_some(),
        None => problem.as_gemm().is_some() && problem.gemm_features().is_empty(),
    })
}

/// Gives a whole-number field of a host's problem.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn finddb_problem_int(
    problem: Option<&finddb_problem>,
    name: *const c_char,
    out: *mut i64,
) -> finddb_status {
    // SAFETY: the caller's pointers are as the header asks.
    unsafe { give(out, || given(problem, "problem")?.fields()?.int(text(name, "name")?)) }
}

/// Gives any field of a host's problem as text.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn finddb_problem_word(
    problem: Option<&finddb_problem>,
    name: *const c_char,
    out: *mut *const c_char,
) -> finddb_status {
    // SAFETY: the caller's pointers are as the header asks.
    unsafe {
        give(out, || {
            let problem = given(problem, "problem")?;
            let fields = problem.fields()?;
            problem.fields.get_or_init(|| finddb_config::new(fields)).word(text(name, "name")?)
        })
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn finddb_problem_destroy(problem: Option<Box<finddb_problem>>) {
    destroy(problem);
}

impl finddb_problem {
    fn fields(&self) -> Result<&Config> {
        let problem = &self.problem;
        problem.fields().ok_or_else(|| {
            let getter = format!("finddb_problem_get_{}", problem.primitive());
            invalid(format!("{problem} has no fields: {getter} describes it"))
        })
    }
}
