//! What a look-up returns.

use std::ffi::{CStr, CString, c_char};
use std::sync::OnceLock;

use finddb::{Answer, Source};

use crate::boundary::{c_string, destroy};
use crate::space::finddb_config;

/// The winner for one problem. For NULL, its functions return "", NULL, 0 or false.
pub struct finddb_answer {
    pub(crate) answer: Answer,
    // These C forms are made on first use, so that a look-up does not pay for them.
    solver: OnceLock<CString>,
    ranking: OnceLock<Vec<CString>>,
    uncompared: OnceLock<Vec<CString>>,
    config: OnceLock<finddb_config>,
    runner_up: OnceLock<Option<Box<finddb_answer>>>,
}

impl From<Answer> for finddb_answer {
    fn from(answer: Answer) -> Self {
        let (solver, ranking, uncompared, config, runner_up) = Default::default();
        Self { answer, solver, ranking, uncompared, config, runner_up }
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn finddb_answer_solver(answer: Option<&finddb_answer>) -> *const c_char {
    answer.map_or(c"", |it| it.solver.get_or_init(|| c_string(it.answer.solver()))).as_ptr()
}

#[unsafe(no_mangle)]
pub extern "C" fn finddb_answer_config(answer: Option<&finddb_answer>) -> Option<&finddb_config> {
    answer.map(|it| it.config.get_or_init(|| finddb_config::new(it.answer.config())))
}

/// Returns the winner's time, or 0 for a guess, which has no time.
#[unsafe(no_mangle)]
pub extern "C" fn finddb_answer_time_ms(answer: Option<&finddb_answer>) -> f64 {
    answer.and_then(|it| it.answer.time_ms()).unwrap_or(0.0)
}

/// Returns the winner's value of a spec's objective, or 0 if time ranks the configs.
#[unsafe(no_mangle)]
pub extern "C" fn finddb_answer_objective(answer: Option<&finddb_answer>) -> f64 {
    answer.and_then(|it| it.answer.objective()).unwrap_or(0.0)
}

/// Returns the bytes of workspace that the winner needs.
#[unsafe(no_mangle)]
pub extern "C" fn finddb_answer_workspace(answer: Option<&finddb_answer>) -> u64 {
    answer.map_or(0, |it| it.answer.workspace())
}

/// Returns "measured", "user", "system", "stale", "predicted" or "default".
#[unsafe(no_mangle)]
pub extern "C" fn finddb_answer_source(answer: Option<&finddb_answer>) -> *const c_char {
    let word: &CStr = match answer.map(|it| it.answer.source()) {
        Some(Source::Measured) => c"measured",
        Some(Source::User) => c"user",
        Some(Source::System) => c"system",
        Some(Source::Stale) => c"stale",
        Some(Source::Predicted) => c"predicted",
        Some(Source::Default) => c"default",
        _ => c"",
    };
    word.as_ptr()
}

/// Returns whether the winner's output was compared with a reference.
#[unsafe(no_mangle)]
pub extern "C" fn finddb_answer_checked(answer: Option<&finddb_answer>) -> bool {
    answer.is_some_and(|it| it.answer.checked())
}

/// Returns a written buffer that the check did not compare element by element, such as scratch, or
/// NULL after the last.
#[unsafe(no_mangle)]
pub extern "C" fn finddb_answer_uncompared(
    answer: Option<&finddb_answer>,
    index: usize,
) -> *const c_char {
    let names = answer.map(|it| {
        it.uncompared.get_or_init(|| it.answer.uncompared().iter().map(|it| c_string(it)).collect())
    });
    names.and_then(|names| names.get(index)).map_or(std::ptr::null(), |name| name.as_ptr())
}

/// Returns whether there is more to measure, which the same request continues.
#[unsafe(no_mangle)]
pub extern "C" fn finddb_answer_provisional(answer: Option<&finddb_answer>) -> bool {
    answer.is_some_and(|it| it.answer.is_provisional())
}

/// Returns how many candidates the call tried.
#[unsafe(no_mangle)]
pub extern "C" fn finddb_answer_measured(answer: Option<&finddb_answer>) -> usize {
    answer.map_or(0, |it| it.answer.measured())
}

/// Returns the solver of this rank among those that could serve, from 0, or NULL after the last.
#[unsafe(no_mangle)]
pub extern "C" fn finddb_answer_ranking(
    answer: Option<&finddb_answer>,
    place: usize,
) -> *const c_char {
    let names =
        answer.map(|it| it.ranking.get_or_init(|| it.answer.ranking().map(c_string).collect()));
    names.and_then(|names| names.get(place)).map_or(std::ptr::null(), |name| name.as_ptr())
}

/// Returns the answer of the next best solver, or NULL after the last. The first answer owns it. It
/// has its own config, time and workspace, and can be made into a plan.
#[unsafe(no_mangle)]
pub extern "C" fn finddb_answer_runner_up(
    answer: Option<&finddb_answer>,
) -> Option<&finddb_answer> {
    let finddb_answer { answer, runner_up, .. } = answer?;
    runner_up.get_or_init(|| answer.runner_up().map(|it| Box::new(it.into()))).as_deref()
}

#[unsafe(no_mangle)]
pub extern "C" fn finddb_answer_destroy(answer: Option<Box<finddb_answer>>) {
    destroy(answer);
}
