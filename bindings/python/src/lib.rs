//! `finddb._native` gives the Python package what it needs of the library. Users never import it.

mod admin;
mod convert;
mod handle;
mod kernel;
mod lookup;
mod warnings;

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use pyo3::create_exception;
use pyo3::exceptions::PyException;
use pyo3::prelude::*;

create_exception!(finddb, Error, PyException, "A device or a store failed, or nothing can answer.");
create_exception!(finddb, NoAnswerError, Error, "No config can serve the call.");
create_exception!(finddb, StoreError, Error, "A store could not be opened, read or written.");
create_exception!(finddb, StoreBusyError, StoreError, "Another writer held the lock for too long.");
create_exception!(finddb, StoreFullError, StoreError, "The disk or a quota is full.");
create_exception!(finddb, StoreDamagedError, StoreError, "The store's file is damaged.");
create_exception!(
    finddb,
    StoreNewerFormatError,
    StoreError,
    "A newer finddb has written the store."
);
create_exception!(finddb, CandidateError, PyException, "Carries a config's failure to the store.");

/// Runs the `finddb` command, and returns its exit status.
#[pyfunction]
fn main(py: Python<'_>, script: PathBuf, arguments: Vec<OsString>) -> u8 {
    let status = py.detach(|| finddb::cli::main_as(script, arguments));
    // Rust flushes stdout when its own `main` returns, which never happens inside Python.
    _ = std::io::stdout().flush();
    (0..=u8::MAX).find(|&number| ExitCode::from(number) == status).unwrap_or(2)
}

/// Returns the default `(atol, rtol)` for a reference, which is given as the bytes of its doubles.
#[pyfunction]
fn default_tolerance(epsilon: f64, reference: &[u8]) -> (f64, f64) {
    let values: Vec<_> = reference.as_chunks().0.iter().copied().map(f64::from_ne_bytes).collect();
    let tolerance = finddb::Tolerance::at_scale(epsilon, &values);
    (tolerance.absolute, tolerance.relative)
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let py = module.py();
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add("Error", py.get_type::<Error>())?;
    module.add("NoAnswerError", py.get_type::<NoAnswerError>())?;
    module.add("StoreError", py.get_type::<StoreError>())?;
    module.add("StoreBusyError", py.get_type::<StoreBusyError>())?;
    module.add("StoreFullError", py.get_type::<StoreFullError>())?;
    module.add("StoreDamagedError", py.get_type::<StoreDamagedError>())?;
    module.add("StoreNewerFormatError", py.get_type::<StoreNewerFormatError>())?;
    module.add("CandidateError", py.get_type::<CandidateError>())?;
    module.add_class::<admin::Store>()?;
    module.add_class::<convert::Settings>()?;
    module.add_class::<convert::Space>()?;
    module.add_class::<handle::Handle>()?;
    module.add_class::<lookup::Lookup>()?;
    module.add_function(wrap_pyfunction!(kernel::tune_spec, module)?)?;
    module.add_function(wrap_pyfunction!(default_tolerance, module)?)?;
    module.add_function(wrap_pyfunction!(main, module)?)
}
