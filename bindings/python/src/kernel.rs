//! Tunes a kernel's spec on data from the caller's arrays.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use finddb::{KernelSpec, Reference, Solvers};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyDict;

use crate::convert::{Settings, answer_dict, raised};
use crate::handle::Handle;
use crate::lookup::tune;
use crate::warnings::detached;

/// How long Ctrl-C may go unnoticed.
const SIGNAL_POLL: Duration = Duration::from_millis(50);

/// `contents` has an entry for each buffer, and `expected` one for each that is written. They are
/// kept out of the spec, whose data would be part of the kernel's fingerprint.
#[pyfunction]
pub fn tune_spec<'py>(
    py: Python<'py>,
    handle: &Handle,
    settings: &Settings,
    path: PathBuf,
    contents: Vec<Option<PyBackedBytes>>,
    expected: Option<Vec<PyBackedBytes>>,
) -> PyResult<Bound<'py, PyDict>> {
    let db = handle.0.scoped(&settings.0);
    let spec = detached(py, || KernelSpec::open(path))?.map_err(raised)?;
    let problem = &spec.problems()[0];
    let answer = interruptible(py, |cancel| {
        let solvers = with_data(&spec, &contents, expected.as_deref());
        tune(&db, problem, db.request(problem).among(&solvers).cancel_on(cancel))
    })?;
    let fields = answer_dict(py, &answer.map_err(raised)?)?;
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
    spec.solvers().with_harness(spec.name(), move |problem, device| {
        let mut harness = without_data.harness(problem, device)?;
        for (buffer, content) in harness.buffers.iter_mut().zip(contents) {
            buffer.content = content.as_ref().map(copy);
        }
        if let Some(expected) = expected {
            harness.reference = Reference::Values(expected.iter().map(copy).collect());
        }
        Ok(harness)
    })
}

/// Runs `work` on another thread, so that this one can run Python's signal handlers. If one of
/// them raises, the flag tells `work` to stop.
fn interruptible<T: Send>(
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
