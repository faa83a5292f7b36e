//! Tunes a kernel's spec on data from the caller's arrays.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use finddb::{Compare, Config, KernelSpec, Reference, Role, Solvers, Value};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyDict;

use crate::convert::{Settings, answer_dict, raised};
use crate::handle::Handle;
use crate::lookup::tune;
use crate::warnings::detached;

/// How long Ctrl-C may go unnoticed.
const SIGNAL_POLL: Duration = Duration::from_millis(50);

/// Python's `bool` is an `int`, and an `int` converts to a float, so the order matters.
#[derive(FromPyObject)]
enum Scalar {
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(String),
}

impl From<Scalar> for Value {
    fn from(scalar: Scalar) -> Self {
        match scalar {
            Scalar::Bool(on) => on.into(),
            Scalar::Int(number) => number.into(),
            Scalar::Float(number) => number.into(),
            Scalar::Text(text) => text.into(),
        }
    }
}

/// The package's `_Argument`.
#[derive(FromPyObject)]
struct Argument {
    name: String,
    dtype: String,
    size: Option<String>,
    is_read: bool,
    is_written: bool,
    is_constant: bool,
    compare: Option<String>,
}

/// The package's `_Spec`.
#[derive(FromPyObject)]
pub struct Spec {
    kernel: String,
    source: String,
    problem: Vec<(String, Scalar)>,
    parameters: Vec<(String, Vec<Scalar>)>,
    restrictions: Vec<String>,
    arguments: Vec<Argument>,
    grid: Vec<Scalar>,
    block: Vec<Scalar>,
    shared_memory: Scalar,
    options: Vec<String>,
    include: Vec<PathBuf>,
    tolerance: Option<(Scalar, Scalar)>,
    check: bool,
    objective: Option<String>,
    outputs_depend_on: Vec<String>,
}

impl Spec {
    fn build(self) -> finddb::Result<KernelSpec> {
        let mut spec = KernelSpec::builder(&self.kernel, &self.source)
            .problem(&Config::new(self.problem))
            .grid(self.grid)
            .block(self.block)
            .shared_memory(self.shared_memory)
            .check(self.check);
        spec = self.parameters.into_iter().fold(spec, |spec, it| spec.parameter(&it.0, it.1));
        spec = self.restrictions.iter().fold(spec, |spec, it| spec.restriction(it));
        spec = self.options.iter().fold(spec, |spec, it| spec.option(it));
        spec = self.include.iter().fold(spec, |spec, it| spec.include(it));
        spec = self.objective.iter().fold(spec, |spec, it| spec.objective(it));
        spec = self.outputs_depend_on.iter().fold(spec, |spec, it| spec.outputs_depend_on(it));
        for Argument { name, dtype, size, is_read, is_written, is_constant, compare } in
            self.arguments
        {
            let role = match (is_read, is_written) {
                (true, true) => Role::InOut,
                (true, false) => Role::Input,
                (false, _) => Role::Output,
            };
            spec = match size {
                // The caller's data replaces the fill, and a constant costs the least to make.
                Some(size) if is_constant => spec.constant(&name, &dtype, size, Some(0.into())),
                Some(size) => spec.buffer(&name, &dtype, size, role, is_read.then(|| 0.into())),
                None => spec.value(&name, &dtype, &*name),
            };
            spec = spec.compared_by(match compare.as_deref() {
                Some("sum") => Compare::Sum,
                Some("nothing") => Compare::Nothing,
                _ => Compare::Elements,
            });
        }
        if let Some((absolute, relative)) = self.tolerance {
            spec = spec.tolerance(absolute, relative);
        }
        spec.build()
    }
}

/// `contents` has an entry for each buffer, and `expected` one for each that is written. They are
/// kept out of the spec, whose data would be part of the kernel's fingerprint.
#[pyfunction]
pub fn tune_spec<'py>(
    py: Python<'py>,
    handle: &Handle,
    settings: &Settings,
    spec: Spec,
    contents: Vec<Option<PyBackedBytes>>,
    expected: Option<Vec<PyBackedBytes>>,
) -> PyResult<Bound<'py, PyDict>> {
    // The caller's arrays fit only one size.
    let db = handle.0.scoped(&settings.0.clone().set("range", "").map_err(raised)?);
    let spec = detached(py, || spec.build())?.map_err(raised)?;
    let problem = &spec.problems()[0];
    let answer = interruptible(py, |cancel| {
        let solvers = with_data(&spec, &contents, expected.as_deref());
        tune(&db, problem, db.request(problem).among(&solvers).cancel_on(cancel))
    })?;
    let answer = answer.map_err(raised)?;
    let fields = answer_dict(py, &answer)?;
    fields.set_item("objective", answer.objective())?;
    fields.set_item("problem", problem.key())?;
    Ok(fields)
}

fn with_data<'a>(
    spec: &KernelSpec,
    contents: &'a [Option<PyBackedBytes>],
    expected: Option<&'a [PyBackedBytes]>,
) -> Solvers<'a> {
    let without_data = spec.solvers();
    let copy = |bytes: &PyBackedBytes| Arc::<[u8]>::from(&**bytes);
    // A call asks for the harness several times, and the arrays may be gigabytes.
    let contents =
        LazyLock::new(move || Vec::from_iter(contents.iter().map(|it| it.as_ref().map(copy))));
    spec.solvers().with_harness(spec.name(), move |problem, device| {
        let mut harness = without_data.harness(problem, device)?;
        for (buffer, content) in harness.buffers.iter_mut().zip(&*contents) {
            buffer.content = content.clone();
        }
        if let Some(expected) = expected {
            harness.reference = Reference::Values(expected.iter().map(copy).collect());
        }
        Ok(harness)
    })
}

/// Runs `work` on another thread, so that this one can run Python's signal handlers. If one of
/// them raises, the flag tells `work` to stop.
pub fn interruptible<T: Send>(
    py: Python<'_>,
    work: impl FnOnce(&AtomicBool) -> T + Send,
) -> PyResult<T> {
    let cancel = &AtomicBool::new(false);
    detached(py, || {
        std::thread::scope(|scope| {
            let (is_running, has_ended) = mpsc::channel::<()>();
            let thread = scope.spawn(move || {
                let _until_the_end = is_running;
                work(cancel)
            });
            while has_ended.recv_timeout(SIGNAL_POLL) == Err(RecvTimeoutError::Timeout) {
                Python::attach(|py| py.check_signals())
                    .inspect_err(|_| cancel.store(true, Ordering::Relaxed))?;
            }
            Ok(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })
    })?
}
