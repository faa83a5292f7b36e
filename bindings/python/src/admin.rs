//! The calls behind `finddb.admin`. Results cross as JSON, which the package gives its types.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use finddb::admin::{
    Comparison, CoverageOptions, DiffOptions, ExportOptions, Filter, ImportOptions, PackOptions,
    PruneOptions, RuleKind, RuleScope, Side, VacuumOptions,
};
use finddb::gemm::ProblemFactory;
use finddb::tune::{Call, Outcome, Tuner, Workload};
use finddb::{Builder, Problem, Result};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use serde::Serialize;

use crate::convert::{answer_dict, config_dict, raised};
use crate::handle::builder_of;
use crate::warnings::detached;

/// A run looks for Ctrl-C this often, which is too short a delay for a person to notice.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

type Paths = Vec<PathBuf>;
type Text = Option<String>;
/// A problem's key, how often it is called, and its workspace limit.
type KeyedCall = (String, u64, Option<u64>);
/// A problem's key, with either its solver and answer or the reason why it has none.
type KeyedOutcome<'py> = (String, Text, Option<Bound<'py, PyDict>>, Text);

#[pyclass(frozen, module = "finddb._native")]
pub struct Store {
    store: finddb::admin::Store,
    builder: Builder,
}

/// The fields of the package's `Filter`.
#[derive(FromPyObject)]
struct FilterFields {
    device: Text,
    toolchain: Texts,
    operations: Vec<String>,
    solvers: Vec<String>,
    matching: Text,
}

#[derive(FromPyObject)]
enum Texts {
    One(String),
    Several(Vec<String>),
}

impl FilterFields {
    fn parse(self) -> Result<Filter> {
        let Self { device, toolchain, operations, solvers, matching } = self;
        let toolchain = match toolchain {
            Texts::One(text) => vec![text],
            Texts::Several(texts) => texts,
        };
        Ok(Filter { device: parsed(device)?, toolchain, operations, solvers, matching })
    }
}

#[pymethods]
impl Store {
    #[new]
    fn new(
        store: Option<PathBuf>,
        system_stores: Paths,
        options: Vec<(String, String)>,
    ) -> PyResult<Self> {
        let builder = builder_of(store, system_stores, options)?;
        Ok(Self { store: finddb::admin::Store::open(builder.clone()).map_err(raised)?, builder })
    }

    /// Runs one command with the GIL released, and returns its result as JSON.
    fn call(&self, command: &str, options: &Bound<'_, PyAny>) -> PyResult<String> {
        let (py, store) = (options.py(), &self.store);
        // Reads the named options while the GIL is held, and then runs the body without it.
        macro_rules! run {
            ($($name:ident: $type:ty),* => $body:expr) => {{
                $(let $name: $type = options.get_item(stringify!($name))?.extract()?;)*
                as_json(py, || $body)
            }};
        }
        match command {
            "stats" => run!(filter: FilterFields => store.stats(&filter.parse()?)),
            "rules" => run!(filter: FilterFields => store.rules(&filter.parse()?)),
            "list" => run!(filter: FilterFields => {
                collected(|visit| store.list(&filter.parse()?, visit))
            }),
            "show" => run!(problems: Paths, filter: FilterFields, all: bool => {
                let problems = read_problems(&problems)?;
                let mut shown = Vec::new();
                store.show(&problems, &filter.parse()?, all, |_, rows| {
                    shown.extend(rows);
                    Ok::<_, finddb::Error>(())
                })?;
                Ok(shown)
            }),
            "explain" => run!(problems: Paths => store.explain(&read_problems(&problems)?)),
            "report" => run!(file: PathBuf, filter: FilterFields, top: usize => {
                store.report(&filter.parse()?, top)?.save(&file)
            }),
            "misses" => run!(filter: FilterFields => store.misses(&filter.parse()?)),
            "forget_misses" => run!(filter: FilterFields, all: bool => {
                let mut misses = store.misses(&filter.parse()?)?;
                misses.retain(|miss| all || miss.answered);
                store.forget_misses(&misses).map(|()| misses.len())
            }),
            "coverage" => run!(problems: Paths, fresh: bool, tuned: Option<u64>, tool: Text => {
                let calls = Workload::read(&problems, &ProblemFactory::new())?.distinct().calls;
                store.coverage(&calls, &CoverageOptions { fresh, tuned, tool: parsed(tool)? })
            }),
            "stale" => run!(filter: FilterFields => Ok(store.stale(&filter.parse()?)?.problems)),
            "ban" | "pin" | "unban" | "unpin" => run!(
                solver: String, config: Text, problems: Option<Paths>, device: Text, force: bool,
                reason: String, narrower: bool => {
                let problems = problems.as_deref().map(read_problems).transpose()?;
                let scope = RuleScope { solver, config, problems, device: parsed(device)?, force };
                match command {
                    "ban" => store.ban(&scope, &reason),
                    "pin" => store.pin(&scope, &reason),
                    "unban" => store.unban(&scope, narrower),
                    _ => store.unpin(&scope, narrower),
                }
            }),
            "preview" => run!(
                rule: String, solver: String, config: Text, problems: Option<Paths>, device: Text => {
                let problems = problems.as_deref().map(read_problems).transpose()?;
                let scope = RuleScope { solver, config, problems, device: parsed(device)?, force: false };
                match &*rule {
                    "ban" => store.preview(RuleKind::Ban, &scope).map(worst_first),
                    "pin" => store.preview(RuleKind::Pin, &scope).map(worst_first),
                    _ => Err(finddb::Error::Invalid(format!("`{rule}` is neither ban nor pin"))),
                }
            }),
            "merge" => run!(stores: Paths => store.merge(&stores)),
            "digest" => run!(stores: Paths, filter: FilterFields => {
                let digests = store.digest(&stores, &filter.parse()?)?;
                Ok(Vec::from_iter(digests.iter().map(|digest| format!("{digest:032x}"))))
            }),
            "diff" => run!(
                stores: [Option<PathBuf>; 2], devices: [Text; 2], toolchains: [Text; 2],
                threshold: f64, filter: FilterFields => {
                let side = |at: usize| -> Result<Side> {
                    let (store, toolchain) = (stores[at].clone(), toolchains[at].clone());
                    Ok(Side { store, device: parsed(devices[at].clone())?, toolchain })
                };
                let (old, new, filter) = (side(0)?, side(1)?, filter.parse()?);
                store.diff(&DiffOptions { old, new, threshold, filter }).map(worst_first)
            }),
            "import" => run!(
                files: Paths, format: Text, device: Text, problem: Text, solver: Text,
                skip_bad_lines: bool => {
                let (format, device) = (parsed(format)?, parsed(device)?);
                let problem = parsed(problem)?;
                let options = ImportOptions { format, device, problem, solver, skip_bad_lines };
                store.import(&files, &options)
            }),
            "export" => run!(
                format: String, to: PathBuf, filter: FilterFields,
                usable_only: bool, parameters: Vec<String>, force: bool => {
                let filter = filter.parse()?;
                let options = ExportOptions { filter, usable_only, parameters, force };
                store.export(format.parse()?, to, &options)
            }),
            "sync" => run!(=> store.sync()),
            "compact" => run!(=> store.compact()),
            "prune" => run!(
                filter: FilterFields, problems: Option<Paths>, stale: bool,
                failures: bool, losers: bool, imported: bool, older_than: Option<f64>, all: bool,
                dry_run: bool, yes: bool => store.prune(&PruneOptions {
                    filter: filter.parse()?,
                    problems: problems.as_deref().map(read_problems).transpose()?,
                    older_than: older_than.map(|it| seconds(it, "older_than")).transpose()?,
                    stale, failures, losers, imported, all, dry_run, yes,
                })
            ),
            "history" => run!(=> store.history()),
            "undo" => run!(id: Text, yes: bool => store.undo(id.as_deref(), yes)),
            "restore" => run!(backup: PathBuf, yes: bool => store.restore(backup, yes)),
            "vacuum" => run!(keep: f64, lock_for: f64 => {
                let (keep, lock_for) = (seconds(keep, "keep")?, seconds(lock_for, "lock_for")?);
                store.vacuum(&VacuumOptions { keep, lock_for })
            }),
            "backup" => run!(file: PathBuf, force: bool => store.backup(file, force)),
            "pack" => run!(file: PathBuf, filter: FilterFields, no_losers: bool, force: bool => {
                store.pack(file, &PackOptions { filter: filter.parse()?, no_losers, force })
            }),
            "check" => run!(stores: Paths => store.check(&stores)),
            "recover" => run!(stores: Paths => store.recover(&stores)),
            _ => Err(PyValueError::new_err(format!("there is no command `{command}`"))),
        }
    }

    /// Tunes the inputs and the calls, except those of `functions`, the operations that only Python
    /// can run. Those calls are returned, and their share of the budget is left unspent.
    fn tune<'py>(
        &self,
        py: Python<'py>,
        inputs: Paths,
        calls: Vec<KeyedCall>,
        functions: Vec<String>,
        budget: Option<f64>,
    ) -> PyResult<(Vec<KeyedOutcome<'py>>, Vec<KeyedCall>)> {
        let budget = budget.map(|it| seconds(it, "budget")).transpose().map_err(raised)?;
        let read = || {
            let mut workload = Workload::read(&inputs, &ProblemFactory::new())?;
            for (key, count, workspace_limit) in calls {
                let mut call = Call::from(key.parse::<Problem>()?);
                (call.count, call.workspace_limit) = (count, workspace_limit);
                workload.calls.push(call);
            }
            Ok(workload.distinct())
        };
        let mut workload = detached(py, read)?.map_err(raised)?;
        let total = workload.calls.len();
        let is_left = |call: &mut Call| functions.iter().any(|it| it == call.problem.primitive());
        let left = workload.calls.extract_if(.., is_left);
        let left = left.map(|it| (it.problem.key().into(), it.count, it.workspace_limit)).collect();
        if workload.calls.is_empty() {
            return Ok((Vec::new(), left));
        }
        let budget = budget.map(|it| it / total as u32 * workload.calls.len() as u32);
        let summary = interruptible(py, |cancel| {
            let tuner = Tuner::new(self.builder.clone()).cancel_on(cancel);
            budget.into_iter().fold(tuner, Tuner::budget).tune(&workload)
        })?;
        let outcomes = summary.map_err(raised)?.outcomes;
        Ok((outcomes.iter().map(|it| keyed(py, it)).collect::<PyResult<_>>()?, left))
    }

    /// Returns a key's operation, and its fields if it is a host's own problem.
    #[staticmethod]
    fn split_key<'py>(py: Python<'py>, key: &str) -> PyResult<(String, Bound<'py, PyDict>)> {
        let problem: Problem = key.parse().map_err(raised)?;
        let fields = problem.fields().map_or(Ok(PyDict::new(py)), |it| config_dict(py, it))?;
        Ok((problem.primitive().to_owned(), fields))
    }
}

/// Runs `body` on another thread, so that this one can run Python's signal handlers. If a handler
/// raises, the flag tells `body` to stop, and the exception is raised once it has.
fn interruptible<T: Send>(
    py: Python<'_>,
    body: impl FnOnce(&AtomicBool) -> T + Send,
) -> PyResult<T> {
    let cancel = &AtomicBool::new(false);
    detached(py, || {
        std::thread::scope(|scope| {
            // The channel carries nothing. It closes when the thread ends, even by a panic.
            let (running, ended) = mpsc::channel::<()>();
            let thread = std::thread::Builder::new().spawn_scoped(scope, move || {
                let _running = running;
                body(cancel)
            })?;
            let mut signals = Ok(());
            while signals.is_ok()
                && ended.recv_timeout(SIGNAL_INTERVAL) == Err(RecvTimeoutError::Timeout)
            {
                signals = Python::attach(|py| py.check_signals());
            }
            cancel.store(true, Ordering::Relaxed);
            let value = thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            signals.map(|()| value)
        })
    })?
}

fn keyed<'py>(py: Python<'py>, outcome: &Outcome) -> PyResult<KeyedOutcome<'py>> {
    let key = outcome.problem.key().to_owned();
    match &outcome.answer {
        Ok(answer) => {
            let fields = answer_dict(py, answer)?;
            // The answer counts only the problem's last turn.
            fields.set_item("measured", outcome.measured)?;
            Ok((key, Some(answer.solver().to_owned()), Some(fields), None))
        }
        Err(error) => Ok((key, None, None, Some(error.to_string()))),
    }
}

fn as_json<T: Serialize>(
    py: Python<'_>,
    body: impl FnOnce() -> Result<T> + Send,
) -> PyResult<String> {
    let json = detached(py, || body().map(|it| serde_json::to_string(&it)))?.map_err(raised)?;
    json.map_err(|error| crate::Error::new_err(error.to_string()))
}

/// Collects the items that a call hands to its visitor.
fn collected<T>(
    call: impl FnOnce(&mut dyn FnMut(T) -> Result<()>) -> Result<()>,
) -> Result<Vec<T>> {
    let mut items = Vec::new();
    call(&mut |item| {
        items.push(item);
        Ok(())
    })?;
    Ok(items)
}

fn worst_first(mut comparison: Comparison) -> Comparison {
    comparison.diffs = comparison.worst_first().into_iter().cloned().collect();
    comparison
}

fn read_problems(inputs: &[PathBuf]) -> Result<Vec<Problem>> {
    let calls = Workload::read(inputs, &ProblemFactory::new())?.distinct().calls;
    Ok(calls.into_iter().map(|call| call.problem).collect())
}

fn parsed<T: std::str::FromStr<Err = finddb::Error>>(text: Text) -> Result<Option<T>> {
    text.map(|text| text.parse()).transpose()
}

fn seconds(number: f64, name: &str) -> Result<Duration> {
    let refusal = |_| finddb::Error::Invalid(format!("{name} cannot be {number} seconds"));
    Duration::try_from_secs_f64(number).map_err(refusal)
}
