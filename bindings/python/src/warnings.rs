//! Hands the library's warnings to Python's `logging`.
//!
//! Warnings wait in a queue until the call ends. The library may warn while it holds a lock, and
//! taking the GIL then could deadlock.

use std::sync::{Mutex, PoisonError};

use pyo3::prelude::*;

struct Queue(Mutex<Vec<String>>);

static QUEUE: Queue = Queue(Mutex::new(Vec::new()));

impl log::Log for Queue {
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        metadata.level() <= log::Level::Warn
    }

    fn log(&self, record: &log::Record<'_>) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).push(record.args().to_string());
    }

    fn flush(&self) {}
}

/// Runs library code with the GIL released, and then logs the warnings that it raised.
pub fn detached<T: Send>(py: Python<'_>, body: impl FnOnce() -> T + Send) -> PyResult<T> {
    // The logger is not installed on import, since the `finddb` command installs its own.
    if log::set_logger(&QUEUE).is_ok() {
        log::set_max_level(log::LevelFilter::Warn);
    }
    let value = py.detach(body);
    let messages = std::mem::take(&mut *QUEUE.0.lock().unwrap_or_else(PoisonError::into_inner));
    for message in messages {
        let logger = py.import("logging")?.call_method1("getLogger", ("finddb",))?;
        logger.call_method1("warning", (message,))?;
    }
    Ok(value)
}
