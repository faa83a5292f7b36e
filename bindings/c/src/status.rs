//! How a call says what went wrong.

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, PoisonError};

use finddb::Error;

use crate::boundary::{Shared, c_string};

/// What came of a call. Later versions may add failures.
#[repr(C)]
#[derive(Clone, Copy)]
#[allow(clippy::upper_case_acronyms)]
pub enum finddb_status {
    FINDDB_OK = 0,
    /// A null pointer, text that is not UTF-8, or a value that makes no sense.
    FINDDB_ERROR_INVALID = 1,
    /// The device, its driver or its compiler is missing.
    FINDDB_ERROR_NO_DEVICE = 2,
    /// The device or its driver failed.
    FINDDB_ERROR_DEVICE = 3,
    /// The problem's buffers do not fit the device.
    FINDDB_ERROR_TOO_BIG = 4,
    /// No solver can serve the request.
    FINDDB_ERROR_NO_ANSWER = 5,
    /// A store could not be opened, read or written.
    FINDDB_ERROR_STORE = 6,
    /// A callback ended the call.
    FINDDB_ERROR_CALLBACK = 7,
    /// A bug in finddb.
    FINDDB_ERROR_INTERNAL = 8,
}
use finddb_status::*;

/// Marks the message of an error that a callback caused.
pub(crate) const CALLBACK: &str = "a callback of ";

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// Runs the body of an API function. No panic gets past it.
pub(crate) fn guard(body: impl FnOnce() -> finddb::Result<()>) -> finddb_status {
    let (status, message) = match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => return FINDDB_OK,
        Ok(Err(error)) => (status_of(&error), error.to_string()),
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
            (FINDDB_ERROR_INTERNAL, format!("finddb panicked: {text}"))
        }
    };
    // A host's static destructors run after this thread's variables are gone.
    _ = LAST_ERROR.try_with(|last| last.replace(c_string(&message)));
    status
}

fn status_of(error: &Error) -> finddb_status {
    match error {
        Error::Invalid(message) if message.contains(CALLBACK) => FINDDB_ERROR_CALLBACK,
        Error::Invalid(_) => FINDDB_ERROR_INVALID,
        Error::NoDevice(_) => FINDDB_ERROR_NO_DEVICE,
        Error::Device(_) => FINDDB_ERROR_DEVICE,
        Error::TooBig { .. } => FINDDB_ERROR_TOO_BIG,
        Error::NoAnswer { .. } => FINDDB_ERROR_NO_ANSWER,
        Error::Store { .. } => FINDDB_ERROR_STORE,
        _ => FINDDB_ERROR_INTERNAL,
    }
}

/// The cause of this thread's latest failure. It lasts until the next one.
#[unsafe(no_mangle)]
pub extern "C" fn finddb_last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// The library's version, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn finddb_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

type Sink = (unsafe extern "C" fn(*mut c_void, *const c_char), Shared<*mut c_void>);
struct Warnings(Mutex<Option<Sink>>);
static WARNINGS: Warnings = Warnings(Mutex::new(None));

impl log::Log for Warnings {
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        metadata.level() <= log::Level::Warn
    }

    fn log(&self, record: &log::Record<'_>) {
        // Locked throughout, so that a sink that was replaced is no longer running.
        if let Some((sink, data)) = &*self.0.lock().unwrap_or_else(PoisonError::into_inner) {
            // SAFETY: the host gave this function and its data together.
            unsafe { sink(data.0, c_string(&record.args().to_string()).as_ptr()) };
        }
    }

    fn flush(&self) {}
}

/// Sends warnings to `sink`, or with NULL to nowhere, as at the start. It is called on any thread,
/// one at a time, and must not call finddb.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn finddb_on_warning(
    sink: Option<unsafe extern "C" fn(user_data: *mut c_void, message: *const c_char)>,
    user_data: *mut c_void,
) {
    *WARNINGS.0.lock().unwrap_or_else(PoisonError::into_inner) =
        sink.map(|sink| (sink, Shared(user_data)));
    if log::set_logger(&WARNINGS).is_ok() {
        log::set_max_level(log::LevelFilter::Warn);
    }
}
