//! One decorated function's request for one key.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use finddb::{
    Answer, Check, Config, Enforce, Failure, FailureKind, Fault, FindDb, FindMode, Measurer,
    Problem, Request, Solver, Solvers,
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
    /// Configs are compared with each other, and not with a reference that `version` covers.
    has_witnesses: bool,
}

impl Recipe {
    fn solver(&self, trial: Option<Arc<Trial>>) -> Solver<'static> {
        let has_fixed_inputs = !trial.as_ref().is_some_and(|it| it.has_all_sizes);
        let measurer = Function { trial, has_witnesses: self.has_witnesses };
        Solver::measured_by(&self.name, measurer)
            .version(&self.version)
            .fixed_inputs(has_fixed_inputs)
    }

    fn solvers(&self, trial: Option<Arc<Trial>>) -> Solvers<'static> {
        Solvers::new().with(self.solver(trial).space(self.space.clone()))
    }
}

#[pymethods]
impl Lookup {
    /// The space comes with the restrictions that name fields, which each size of a range fills in.
    #[new]
    fn new(
        handle: &Handle,
        settings: &Settings,
        name: String,
        fields: Vec<(String, Scalar)>,
        version: String,
        space: (PyRef<'_, Space>, Vec<String>),
        has_witnesses: bool,
    ) -> PyResult<Self> {
        let db = handle.0.scoped(&settings.0);
        let problem = Problem::new(&name, fields).map_err(raised)?;
        let space = space.1.iter().fold(space.0.0.clone(), |space, text| space.restrict(text));
        let recipe = Recipe { name, version, space, has_witnesses };
        Ok(Self {
            settled_db: db.scoped(&finddb::Settings::new().enforcement(false)),
            idle: recipe.solvers(None),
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

    /// Whether the next answer may take measuring.
    #[getter]
    fn may_search(&self) -> bool {
        let mode = self.db.settings().effective_mode(self.problem.primitive());
        mode != FindMode::Fast && !self.is_settled()
    }

    /// Whether measuring is to be spread over many calls. An action that starts afresh each time
    /// would never end that way.
    #[getter]
    fn is_background(&self) -> bool {
        let settings = self.db.settings();
        settings.is_background()
            && matches!(settings.effective_enforce(), Enforce::None | Enforce::Search)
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
        let trial = Trial::new(trial, lanes, false);
        let answer = detached(py, || {
            let solvers = self.recipe.solvers(Some(trial.clone()));
            self.answer(&solvers, may_measure, &trial.is_paused)
        })?;
        // A wait for the device lock that runs out of time raises an error, but leaves an answer.
        let is_answered = |it: &PyErr| answer.is_ok() && it.is_instance_of::<crate::Error>(py);
        if let Some(exception) = lock(&trial.abort).take().filter(|it| !is_answered(it)) {
            return Err(exception);
        }
        let answer = answer.map_err(raised)?;
        *lock(&self.in_use) = Some(answer.config().clone());
        answer_dict(py, &answer)
    }

    /// Tunes the problem's range through `trial`. Returns the first and last size of each part, with
    /// its config.
    fn tune_range<'py>(
        &self,
        py: Python<'py>,
        trial: Py<PyAny>,
        lanes: usize,
    ) -> PyResult<Vec<(u32, u32, Bound<'py, PyDict>)>> {
        let trial = Trial::new(trial, lanes, true);
        let parts = detached(py, || {
            let solvers = self.recipe.solvers(Some(trial.clone()));
            let request = self.db.request(&self.problem).among(&solvers);
            if request.search()?.is_provisional() {
                log::warn!("the range of {} is unfinished: tune it again to go on", self.problem);
            }
            request.boundaries()
        })?;
        lock(&trial.abort).take().map_or(Ok(()), Err)?;
        let parts = parts.map_err(raised)?.into_iter();
        parts
            .map(|(sizes, _, it)| Ok((*sizes.start(), *sizes.end(), config_dict(py, &it)?)))
            .collect()
    }

    /// The configs with the best stored times, `count` at most and the best first.
    fn fastest<'py>(&self, py: Python<'py>, count: usize) -> PyResult<Vec<Bound<'py, PyDict>>> {
        let fast = finddb::Settings::new().mode(FindMode::Fast).workspace_limit(0);
        let next = |ahead: Vec<Config>| {
            // A restriction could change the default config, which stands for the reference.
            let workspace = move |_: &Problem, it: &Config| Ok(ahead.contains(it).into());
            let solver =
                self.recipe.solver(None).space(self.recipe.space.clone()).workspace(workspace);
            let solvers = Solvers::new().with(solver);
            let answer = self.settled_db.request(&self.problem).among(&solvers).with(&fast).find();
            answer.ok().filter(|it| !it.source().is_guess())
        };
        let configs = detached(py, || {
            let mut configs = Vec::new();
            while configs.len() < count
                && let Some(answer) = next(configs.clone())
            {
                configs.push(answer.config().clone());
            }
            configs
        })?;
        configs.iter().map(|config| config_dict(py, config)).collect()
    }
}

impl Lookup {
    fn answer(
        &self,
        solvers: &Solvers<'_>,
        may_measure: bool,
        is_paused: &AtomicBool,
    ) -> finddb::Result<Answer> {
        let settled = self.settled_db.request(&self.problem).among(solvers).cancel_on(is_paused);
        if !may_measure {
            return settled.with(&finddb::Settings::new().mode(FindMode::Fast)).find();
        }
        if self.is_settled() {
            return settled.find();
        }
        let request = self.db.request(&self.problem).among(solvers).cancel_on(is_paused);
        let answer = tune(&self.db, &self.problem, request)?;
        // A Search that was cut short goes on in the next call, as long as it gets anywhere.
        let goes_on =
            is_paused.load(Ordering::Relaxed) || (answer.is_provisional() && answer.measured() > 0);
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
    /// The object is a function, which takes the fields of any size of a range and returns its trial.
    has_all_sizes: bool,
    /// What ended the measuring, such as `KeyboardInterrupt`. It is raised again afterwards.
    abort: Mutex<Option<PyErr>>,
    /// The package has left the rest of the measuring to later calls.
    is_paused: AtomicBool,
}

impl Trial {
    fn new(object: Py<PyAny>, lanes: usize, has_all_sizes: bool) -> Arc<Self> {
        let (abort, is_paused) = Default::default();
        Arc::new(Self { object, lanes, has_all_sizes, abort, is_paused })
    }

    fn call<T>(
        &self,
        problem: &Problem,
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
            let object = self.object.bind(py);
            let object = match problem.fields().filter(|_| self.has_all_sizes) {
                Some(fields) => config_dict(py, fields).and_then(|it| object.call1((it,))),
                None => Ok(object.clone()),
            };
            let result = object.and_then(|object| method(&object, config_dict(py, config)?));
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

/// The package's `Finding`: `checked`, the largest errors, and the buffers left uncompared.
type Finding = (bool, Option<(f64, f64)>, Vec<String>);

fn check_of((checked, errors, uncompared): Finding) -> Check {
    let mut check = Check::new(checked);
    (check.errors, check.uncompared) = (errors, uncompared);
    check
}

fn failure_of(py: Python<'_>, exception: &PyErr) -> Option<Failure> {
    use FailureKind::{Compile, Crash, Launch, Limit, Memory, Timeout, Wrong};
    exception.is_instance_of::<CandidateError>(py).then_some(())?;
    let (kind, message, finding): (String, String, Option<Finding>) =
        exception.value(py).getattr("args").ok()?.extract().ok()?;
    if let Some(finding) = finding {
        return Some(Failure::wrong(message, check_of(finding)));
    }
    let kinds = [Compile, Crash, Launch, Limit, Memory, Timeout, Wrong];
    Some(Failure::new(kinds.into_iter().find(|it| it.name() == kind)?, message))
}

/// The decorated function as a solver. It can be measured only during a call.
struct Function {
    trial: Option<Arc<Trial>>,
    has_witnesses: bool,
}

impl Function {
    fn trial(&self) -> Result<&Trial, Fault> {
        let error = || finddb::Error::Invalid("there is no call to measure on".into()).into();
        self.trial.as_deref().ok_or_else(error)
    }
}

impl Measurer for Function {
    fn lanes(&self) -> usize {
        self.trial.as_ref().map_or(1, |trial| trial.lanes)
    }

    fn is_compiled(&self, problem: &Problem, config: &Config) -> bool {
        let answer = self.trial().and_then(|trial| {
            trial.call(problem, config, |it, config| {
                it.call_method1("is_compiled", (config,))?.extract()
            })
        });
        // An exception is kept, and ends the next call.
        answer.unwrap_or(false)
    }

    fn announce(&self, problem: &Problem, config: &Config) {
        // An exception is kept, and ends the next call.
        _ = self.trial().and_then(|trial| {
            trial.call(problem, config, |it, config| {
                it.call_method1("announce", (config,)).map(drop)
            })
        });
    }

    fn wait(&self, problem: &Problem, configs: &[&Config], timeout: Duration) -> Option<usize> {
        // The package starts its compilers in the first wait, so all configs must be announced by then.
        if timeout.is_zero() {
            return None;
        }
        let Ok(trial) = self.trial() else { return Some(0) };
        let ready = trial.call(problem, configs.first()?, |it, _| {
            let dicts = configs.iter().map(|config| config_dict(it.py(), config));
            let arguments = (dicts.collect::<PyResult<Vec<_>>>()?, timeout.as_secs_f64());
            let ready = it.call_method1("wait", arguments)?.extract()?;
            trial.is_paused.store(it.getattr("is_paused")?.extract()?, Ordering::Relaxed);
            Ok(ready)
        });
        // An exception is kept, and ends the check that follows.
        ready.unwrap_or(Some(0))
    }

    fn check(&self, problem: &Problem, config: &Config) -> Result<bool, Fault> {
        self.inspect(problem, config).map(|check| check.checked)
    }

    fn inspect(&self, problem: &Problem, config: &Config) -> Result<Check, Fault> {
        let trial = self.trial()?;
        trial
            .call(problem, config, |it, config| it.call_method1("check", (config,))?.extract())
            .map(check_of)
    }

    fn recheck(
        &self,
        problem: &Problem,
        config: &Config,
        runs: usize,
    ) -> Result<Option<bool>, Fault> {
        let trial = self.trial()?;
        trial.call(problem, config, |it, config| {
            it.call_method1("recheck", (config, runs))?.extract()
        })
    }

    fn reference(&self, _: &Problem) -> Option<u64> {
        // The solver's version changes with the reference, so any fixed number will do.
        (!self.has_witnesses).then_some(0)
    }

    fn sample(&self, problem: &Problem, config: &Config, count: usize) -> Result<Vec<f32>, Fault> {
        let trial = self.trial()?;
        trial.call(problem, config, |it, config| {
            it.call_method1("sample", (config, count))?.extract()
        })
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
