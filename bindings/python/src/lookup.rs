//! One decorated function's request for one key.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use finddb::{
    Answer, Config, Failure, FailureKind, Fault, FindDb, FindMode, Measurer, Problem, Request,
    Solver, Solvers,
};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::CandidateError;
use crate::convert::{Scalar, Settings, Space, answer_dict, config_dict, raised};
use crate::handle::Handle;
use crate::warnings::detached;

#[pyclass(frozen, module = "finddb._native")]
pub struct Lookup {
    db: FindDb,
    /// The same with no enforce action, which applies once and not to every call of the function.
    settled_db: FindDb,
    problem: Problem,
    recipe: Recipe,
    /// The solver with nothing to measure, which is enough to ask the cache.
    idle: Solvers<'static>,
    is_settled: AtomicBool,
    /// What the package is calling the function with.
    in_use: Mutex<Option<Config>>,
}

struct Recipe {
    name: String,
    version: String,
    space: finddb::Space,
}

impl Recipe {
    fn solvers<'a>(&self, solver: impl FnOnce(&str) -> Solver<'a>) -> Solvers<'a> {
        Solvers::new().with(solver(&self.name).version(&self.version).space(self.space.clone()))
    }
}

#[pymethods]
impl Lookup {
    #[new]
    fn new(
        handle: &Handle,
        settings: &Settings,
        name: String,
        fields: Vec<(String, Scalar)>,
        version: String,
        space: &Space,
    ) -> PyResult<Self> {
        let db = handle.0.scoped(&settings.0);
        let problem = Problem::new(&name, fields).map_err(raised)?;
        let recipe = Recipe { name, version, space: space.0.clone() };
        Ok(Self {
            settled_db: db.scoped(&finddb::Settings::new().enforcement(false)),
            idle: recipe.solvers(|name| Solver::new(name, |_, _| ())),
            is_settled: AtomicBool::new(false),
            in_use: Mutex::default(),
            db,
            problem,
            recipe,
        })
    }

    #[getter]
    fn problem(&self) -> &str {
        self.problem.key()
    }

    #[getter]
    fn is_settled(&self) -> bool {
        self.is_settled.load(Ordering::Acquire)
    }

    /// Whether the last answer still stands. This is all that a warm call does here.
    fn is_current(&self) -> bool {
        let cached = self.settled_db.request(&self.problem).among(&self.idle).cached();
        cached.is_some_and(|answer| lock(&self.in_use).as_ref() == Some(answer.config()))
    }

    /// Answers, and measures through `trial` what the policy calls for.
    fn resolve<'py>(
        &self,
        py: Python<'py>,
        trial: Py<PyAny>,
        lanes: usize,
        may_measure: bool,
    ) -> PyResult<Bound<'py, PyDict>> {
        let trial = Trial { object: trial, lanes, abort: Mutex::default() };
        let answer = detached(py, || {
            let solvers = self.recipe.solvers(|name| Solver::measured_by(name, &trial));
            self.answer(&solvers, may_measure)
        })?;
        if let Some(exception) = lock(&trial.abort).take() {
            return Err(exception);
        }
        let answer = answer.map_err(raised)?;
        *lock(&self.in_use) = Some(answer.config().clone());
        answer_dict(py, &answer)
    }
}

impl Lookup {
    fn answer(&self, solvers: &Solvers<'_>, may_measure: bool) -> finddb::Result<Answer> {
        let settled = self.settled_db.request(&self.problem).among(solvers);
        if !may_measure {
            return settled.with(&finddb::Settings::new().mode(FindMode::Fast)).find();
        }
        if self.is_settled() {
            return settled.find();
        }
        let answer = tune(&self.db, &self.problem, self.db.request(&self.problem).among(solvers))?;
        // A Search that was cut short goes on in the next call, as long as it gets anywhere.
        let goes_on = answer.is_provisional() && answer.measured() > 0;
        self.is_settled.store(!goes_on, Ordering::Release);
        Ok(answer)
    }
}

/// Asks for a Search, unless the mode forbids measuring or searches by rules of its own.
pub fn tune(db: &FindDb, problem: &Problem, request: Request<'_>) -> finddb::Result<Answer> {
    match db.settings().effective_mode(problem.primitive()) {
        FindMode::Fast | FindMode::TrustVerify | FindMode::TrustVerifyFull => request.find(),
        _ => request.search(),
    }
}

/// The package's object that runs the function on one call's arguments.
struct Trial {
    object: Py<PyAny>,
    lanes: usize,
    /// What ended the measuring, such as `KeyboardInterrupt`. It is raised again afterwards.
    abort: Mutex<Option<PyErr>>,
}

impl Trial {
    fn call<T>(
        &self,
        config: &Config,
        method: impl FnOnce(&Bound<'_, PyAny>, Bound<'_, PyDict>) -> PyResult<T>,
    ) -> Result<T, Fault> {
        let aborted = |culprit| Fault::Fatal {
            error: finddb::Error::Invalid("an exception".into()),
            culprit,
        };
        if lock(&self.abort).is_some() {
            return Err(aborted(None));
        }
        Python::attach(|py| {
            let result = config_dict(py, config).and_then(|it| method(self.object.bind(py), it));
            result.map_err(|exception| {
                let failure = failure_of(py, &exception);
                // A failure with a cause has left the device unusable.
                let fatal = if failure.is_some() { exception.cause(py) } else { Some(exception) };
                match (fatal, failure) {
                    (None, Some(failure)) => failure.into(),
                    (fatal, culprit) => {
                        *lock(&self.abort) = fatal;
                        aborted(culprit)
                    }
                }
            })
        })
    }
}

fn failure_of(py: Python<'_>, exception: &PyErr) -> Option<Failure> {
    use FailureKind::{Compile, Crash, Launch, Limit, Memory, Wrong};
    exception.is_instance_of::<CandidateError>(py).then_some(())?;
    let (kind, message): (String, String) =
        exception.value(py).getattr("args").ok()?.extract().ok()?;
    let kinds = [Compile, Crash, Launch, Limit, Memory, Wrong];
    Some(Failure::new(kinds.into_iter().find(|it| it.name() == kind)?, message))
}

impl Measurer for &Trial {
    fn lanes(&self) -> usize {
        self.lanes
    }

    fn announce(&self, _: &Problem, config: &Config) {
        // An exception is kept, and ends the next call.
        _ = self.call(config, |trial, config| trial.call_method1("announce", (config,)).map(drop));
    }

    fn check(&self, _: &Problem, config: &Config) -> Result<bool, Fault> {
        self.call(config, |trial, config| trial.call_method1("check", (config,))?.extract())
    }

    fn sample(&self, _: &Problem, config: &Config, count: usize) -> Result<Vec<f32>, Fault> {
        self.call(config, |trial, config| trial.call_method1("sample", (config, count))?.extract())
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
