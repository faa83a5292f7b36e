//! The library's one error type.

use std::path::PathBuf;

/// The result of a finddb call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call gave no result. The message names the cause.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A problem, setting, space or buffer is not valid.
    #[error("{0}")]
    Invalid(String),

    /// The device that was asked for, its driver or its compiler is missing.
    #[error("no device: {0}")]
    NoDevice(String),

    /// The device or its driver failed.
    #[error("device error: {0}")]
    Device(String),

    /// The problem's own buffers do not fit in the device's memory.
    #[error("too big for the device: needs {needed} bytes, {available} are free")]
    #[non_exhaustive]
    TooBig {
        /// Bytes that measuring the problem takes.
        needed: u64,
        /// Bytes that the device has free.
        available: u64,
    },

    /// No solver can serve the request.
    #[error("no answer for {problem}: {reason}")]
    #[non_exhaustive]
    NoAnswer {
        /// The problem's key.
        problem: String,
        /// What ruled the solvers out.
        reason: String,
    },

    /// A store could not be opened, read or written.
    #[error("store {}: {message}", path.display())]
    #[non_exhaustive]
    Store {
        /// The store's file.
        path: PathBuf,
        /// The cause, for a caller that acts on it.
        kind: StoreErrorKind,
        /// What went wrong.
        message: String,
    },
}

/// Why a store could not be used.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum StoreErrorKind {
    /// Another writer held the lock for too long. The same call may succeed later.
    Busy,
    /// The disk is full, or a quota or a limit on file sizes is reached.
    Full,
    /// The file is damaged. `finddb db-admin recover` saves what can still be read.
    Damaged,
    /// A newer finddb has written the file.
    NewerFormat,
    /// The file or its directory does not exist.
    NotFound,
    /// The file or its directory may not be written, or may not even be read.
    ReadOnly,
    /// Any other cause.
    Other,
}

impl From<std::io::ErrorKind> for StoreErrorKind {
    fn from(kind: std::io::ErrorKind) -> Self {
        use std::io::ErrorKind as Io;
        match kind {
            Io::StorageFull | Io::QuotaExceeded | Io::FileTooLarge => Self::Full,
            Io::NotFound => Self::NotFound,
            Io::PermissionDenied | Io::ReadOnlyFilesystem => Self::ReadOnly,
            _ => Self::Other,
        }
    }
}

impl Error {
    pub(crate) fn store(
        path: impl Into<PathBuf>,
        kind: StoreErrorKind,
        why: impl ToString,
    ) -> Self {
        Self::Store { path: path.into(), kind, message: why.to_string() }
    }

    /// Returns the kind of an [`Error::Store`], and `Other` for any other error.
    pub(crate) fn store_kind(&self) -> StoreErrorKind {
        if let Self::Store { kind, .. } = self { *kind } else { StoreErrorKind::Other }
    }
}

/// An [`Error::Invalid`] with a formatted message.
macro_rules! invalid {
    ($($message:tt)*) => { $crate::Error::Invalid(format!($($message)*)) };
}
pub(crate) use invalid;

/// Returns an [`Error::Invalid`] unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)*) => {{
        let holds: bool = $condition;
        if !holds {
            return Err($crate::error::invalid!($($message)*).into());
        }
    }};
}
pub(crate) use require;
