//! `finddb._native` gives the Python package what it needs of the library. Users never import it.

mod admin;
mod check;
mod convert;
mod handle;
mod kernel;
mod lookup;
mod plan;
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

/// The cores that this process may use, within its container's quota.
#[pyfunction]
fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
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
    module.add_class::<plan::Plan>()?;
    module.add_function(wrap_pyfunction!(kernel::tune_spec, module)?)?;
    module.add("CONTENDER_RECHECKS", finddb::check::CONTENDER_RECHECKS)?;
    module.add("HIGHEST_MASK", finddb::check::HIGHEST_MASK)?;
    module.add("WITNESSES", finddb::check::WITNESSES)?;
    module.add_class::<check::Rule>()?;
    module.add_function(wrap_pyfunction!(check::is_informative, module)?)?;
    module.add_function(wrap_pyfunction!(check::judge_numbers, module)?)?;
    module.add_function(wrap_pyfunction!(check::attempt, module)?)?;
    module.add_function(wrap_pyfunction!(check::vote, module)?)?;
    module.add_function(wrap_pyfunction!(check::with_device_lock, module)?)?;
    module.add_function(wrap_pyfunction!(cores, module)?)?;
    module.add_function(wrap_pyfunction!(main, module)?)
}
