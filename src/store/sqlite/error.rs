//! What can go wrong with a store's file.

use std::path::PathBuf;

use rusqlite::{ErrorCode, ffi};

use crate::store::FORMAT;
use crate::{Error, StoreErrorKind};

/// A store's failure, without the path. [`StoreError::at`] adds that.
#[derive(Debug, thiserror::Error)]
pub(crate) enum StoreError {
    #[error("{0}{hint}", hint = hint(.0))]
    Sqlite(#[from] rusqlite::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("{0}")]
    Refused(String),
    #[error("it is read-only")]
    ReadOnly,
    #[error("there is no place for its file")]
    NoPath,
    #[error("it has format {0}, and this finddb knows formats up to {FORMAT}: upgrade finddb")]
    Newer(i64),
    #[error("it is damaged ({0}): `finddb db-admin recover` saves what can still be read")]
    Damaged(String),
    #[error(
        "it was damaged ({cause}), so it is now {} and a new store takes its place, with the \
         {saved} measurements and the bans that could still be read",
        to.display()
    )]
    SetAside { cause: String, to: PathBuf, saved: usize },
}

impl StoreError {
    pub fn refused(reason: &str) -> Self {
        Self::Refused(reason.to_owned())
    }

    /// Returns the public error for the file at `path`.
    pub fn at(self, path: impl Into<PathBuf>) -> Error {
        Error::store(path, self.kind(), self)
    }

    pub fn kind(&self) -> StoreErrorKind {
        use StoreErrorKind as Kind;
        match self {
            Self::Io(error) => error.kind().into(),
            Self::ReadOnly => Kind::ReadOnly,
            Self::NoPath => Kind::NotFound,
            Self::Newer(_) => Kind::NewerFormat,
            Self::Damaged(_) | Self::SetAside { .. } => Kind::Damaged,
            Self::Refused(_) => Kind::Other,
            Self::Sqlite(_) if self.is_busy() => Kind::Busy,
            Self::Sqlite(_) if self.shows_damage() => Kind::Damaged,
            Self::Sqlite(error) => {
                match error.sqlite_error().map(|it| (it.code, it.extended_code.get())) {
                    // SQLite reports a quota, a limit on file sizes and a WAL index that cannot grow
                    // as failed writes, and does not tell them from a write that the disk failed.
                    Some(
                        (ErrorCode::DiskFull, _)
                        | (_, ffi::SQLITE_IOERR_WRITE | ffi::SQLITE_IOERR_SHMSIZE),
                    ) => Kind::Full,
                    Some((ErrorCode::ReadOnly | ErrorCode::PermissionDenied, _)) => Kind::ReadOnly,
                    _ => Kind::Other,
                }
            }
        }
    }

    fn code(&self) -> Option<ErrorCode> {
        match self {
            Self::Sqlite(error) => error.sqlite_error_code(),
            _ => None,
        }
    }

    /// Whether the file has a newer format, or must exist and does not.
    pub fn is_wrong_file(&self) -> bool {
        match self {
            Self::Io(error) => error.kind() == std::io::ErrorKind::NotFound,
            _ => matches!(self, Self::Newer(_)),
        }
    }

    pub fn is_busy(&self) -> bool {
        matches!(self.code(), Some(ErrorCode::DatabaseBusy | ErrorCode::FileLockingProtocolFailed))
    }

    /// Whether permissions or a full disk prevent writing.
    pub fn is_unwritable(&self) -> bool {
        use ErrorCode::{CannotOpen, DiskFull, PermissionDenied, ReadOnly, SystemIoFailure};
        matches!(
            self.code(),
            Some(CannotOpen | DiskFull | PermissionDenied | ReadOnly | SystemIoFailure)
        )
    }

    /// Whether SQLite has found a corrupt page, or a row has a value that finddb never writes.
    pub fn shows_damage(&self) -> bool {
        use rusqlite::Error as Sqlite;
        matches!(self.code(), Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
            || matches!(
                self,
                Self::Sqlite(
                    Sqlite::FromSqlConversionFailure(..)
                        | Sqlite::ToSqlConversionFailure(..)
                        | Sqlite::IntegralValueOutOfRange(..)
                        | Sqlite::InvalidColumnType(..)
                        | Sqlite::Utf8Error(..)
                )
            )
    }
}

/// SQLite reports a full disk as an I/O error if it is the WAL index that cannot grow.
fn hint(error: &rusqlite::Error) -> &'static str {
    let is_io = error.sqlite_error_code() == Some(ErrorCode::SystemIoFailure);
    if is_io { " (is the disk full?)" } else { "" }
}
