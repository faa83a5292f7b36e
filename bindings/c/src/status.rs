//! Reports errors and warnings to the host.

use std::cell::{Cell, RefCell};
use std::ffi::{CString, c_char, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, PoisonError};

use finddb::{Error, StoreErrorKind};

use crate::boundary::{Shared, c_string};

/// The result of a call. Later versions may add failures.
#[repr(C)]
#[derive(Clone, Copy)]
#[allow(clippy::upper_case_acronyms)]
pub enum finddb_status {
    FINDDB_OK = 0,
    /// An argument is a null pointer, text that is not UTF-8, or a value that makes no sense.
    FINDDB_ERROR_INVALID = 1,
    /// The device, its driver or its compiler is missing.
    FINDDB_ERROR_NO_DEVICE = 2,
    /// The device or its driver failed.
    FINDDB_ERROR_DEVICE = 3,
    /// The problem's buffers do not fit the device.
    FINDDB_ERROR_TOO_BIG = 4,
    /// No solver can serve the request.
    FINDDB_ERROR_NO_ANSWER = 5,
    /// A store could not be opened, read or written. finddb_last_store_error says why.
    FINDDB_ERROR_STORE = 6,
    /// A callback ended the call.
    FINDDB_ERROR_CALLBACK = 7,
    /// finddb has a bug.
    FINDDB_ERROR_INTERNAL = 8,
}
use finddb_status::*;

/// Why a call returned FINDDB_ERROR_STORE. Later versions may add kinds.
#[repr(C)]
#[derive(Clone, Copy)]
pub enum finddb_store_error {
    /// The latest failure was not a store's.
    FINDDB_STORE_NONE = 0,
    /// The cause is none of those below.
    FINDDB_STORE_OTHER = 1,
    /// Another writer held the lock for too long. The same call may succeed later.
    FINDDB_STORE_BUSY = 2,
    /// The disk is full, or a quota or a limit on file sizes is reached.
    FINDDB_STORE_FULL = 3,
    /// The file is damaged. `finddb db-admin recover` saves what can still be read.
    FINDDB_STORE_DAMAGED = 4,
    /// A newer finddb has written the file.
    FINDDB_STORE_NEWER_FORMAT = 5,
    /// The file or its directory does not exist.
    FINDDB_STORE_NOT_FOUND = 6,
    /// The file or its directory may not be written, or may not even be read.
    FINDDB_STORE_READ_ONLY = 7,
}
use finddb_store_error::*;

/// Marks the message of an error that a callback caused.
pub(crate) const CALLBACK: &str = "a callback of ";

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
    static LAST_STORE_ERROR: Cell<finddb_store_error> = const { Cell::new(FINDDB_STORE_NONE) };
}

/// Runs the body of an API function, and turns an error or a panic into a status.
pub(crate) fn guard(body: impl FnOnce() -> finddb::Result<()>) -> finddb_status {
    let (status, kind, message) = match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => return FINDDB_OK,
        Ok(Err(error)) => (status_of(&error), store_error_of(&error), error.to_string()),
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
            (FINDDB_ERROR_INTERNAL, FINDDB_STORE_NONE, format!("finddb panicked: {text}"))
        }
    };
    // A host may call from a static destructor, after the thread-local text has been destroyed.
    _ = LAST_ERROR.try_with(|last| last.replace(c_string(&message)));
    LAST_STORE_ERROR.set(kind);
    status
}

fn status_of(error: &Error) -> finddb_status {
    match error {
        Error::Invalid(message) | Error::Device(message) if message.contains(CALLBACK) => {
            FINDDB_ERROR_CALLBACK
        }
        Error::Invalid(_) => FINDDB_ERROR_INVALID,
        Error::NoDevice(_) => FINDDB_ERROR_NO_DEVICE,
        Error::Device(_) => FINDDB_ERROR_DEVICE,
        Error::TooBig { .. } => FINDDB_ERROR_TOO_BIG,
        Error::NoAnswer { .. } => FINDDB_ERROR_NO_ANSWER,
        Error::Store { .. } => FINDDB_ERROR_STORE,
        _ => FINDDB_ERROR_INTERNAL,
    }
}

fn store_error_of(error: &Error) -> finddb_store_error {
    let Error::Store { kind, .. } = error else { return FINDDB_STORE_NONE };
    match kind {
        StoreErrorKind::Busy => FINDDB_STORE_BUSY,
        StoreErrorKind::Full => FINDDB_STORE_FULL,
        StoreErrorKind::Damaged => FINDDB_STORE_DAMAGED,
        StoreErrorKind::NewerFormat => FINDDB_STORE_NEWER_FORMAT,
        StoreErrorKind::NotFound => FINDDB_STORE_NOT_FOUND,
        StoreErrorKind::ReadOnly => FINDDB_STORE_READ_ONLY,
        _ => FINDDB_STORE_OTHER,
    }
}

/// Returns the kind of this thread's latest failure, if that was a FINDDB_ERROR_STORE.
#[unsafe(no_mangle)]
pub extern "C" fn finddb_last_store_error() -> finddb_store_error {
    LAST_STORE_ERROR.get()
}

/// Returns the cause of this thread's latest failure. The text lasts until the next failure.
#[unsafe(no_mangle)]
pub extern "C" fn finddb_last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// Returns the library's version, such as "0.1.0".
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
        // The lock is held during the call, so a sink never runs after it has been replaced.
        if let Some((sink, data)) = &*self.0.lock().unwrap_or_else(PoisonError::into_inner) {
            // SAFETY: the host gave this function and its data together.
            unsafe { sink(data.0, c_string(&record.args().to_string()).as_ptr()) };
        }
    }

    fn flush(&self) {}
}

/// Sends warnings to `sink`. With NULL, which is the default, they are dropped. The sink may be
/// called on any thread, but never on two at once, and it must not call finddb.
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
