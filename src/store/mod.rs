//! Rows in SQLite. No other room knows SQL.

mod batch;
mod census;
mod check;
mod codec;
mod copy;
mod digest;
mod layers;
mod merge;
mod open;
mod pages;
mod read;
mod vacuum;
mod write;

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use rusqlite::{Connection, ErrorCode, TransactionBehavior};

pub(crate) use batch::Batches;
pub(crate) use layers::Layers;
pub(crate) use open::FORMAT;
pub(crate) use pages::{each_problem, pages};

use crate::record::{Record, Rows};
use crate::util::lock;
use crate::{Error, Result, Target};

/// The key under which rules for every problem are stored.
pub(crate) const ALL_PROBLEMS: &str = "";

// The bits of a measurement's `flags`.
const CHECKED: i64 = 1;
const DETERMINISTIC: i64 = 2;

/// How much of a record to read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Depth {
    /// The summary, if there is one.
    Summary,
    Whole,
}

/// A failure that does not know its file yet.
#[derive(Debug, thiserror::Error)]
enum Trouble {
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("{0}")]
    Refused(String),
}

impl Trouble {
    fn code(&self) -> Option<ErrorCode> {
        match self {
            Self::Sqlite(error) => error.sqlite_error_code(),
            Self::Io(_) | Self::Refused(_) => None,
        }
    }
}

/// One file of rows.
pub(crate) struct Store {
    path: PathBuf,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// `None` while a user store's file does not exist.
    connection: Option<Connection>,
    data_version: Option<i64>,
}

impl Store {
    /// A writable store. Its file is not made before there is a row to write.
    pub fn user(path: &Path) -> Result<Self> {
        Self::new(path, |path| path.exists().then(|| open::writable(path)).transpose())
    }

    /// A store that is only read.
    pub fn system(path: &Path) -> Result<Self> {
        Self::new(path, |path| open::read_only(path).map(Some))
    }

    /// A writable store that ends with the process.
    pub fn in_memory() -> Result<Self> {
        Self::new("in memory".as_ref(), |_| open::in_memory().map(Some))
    }

    fn new(
        path: &Path,
        connect: impl FnOnce(&Path) -> Result<Option<Connection>, Trouble>,
    ) -> Result<Self> {
        // Absolute, since the host may change directory, and SQLite reads `file:` as a URI.
        let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        let store = Self { path, state: Mutex::default() };
        let connection = connect(&store.path).map_err(|trouble| store.error(trouble))?;
        let data_version = connection.as_ref().and_then(data_version);
        *lock(&store.state) = State { connection, data_version };
        Ok(store)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The rows of a problem that still count, with the rules for all problems.
    pub fn record(&self, key: &str, depth: Depth) -> Result<Record> {
        self.read(|connection| {
            let mut record = Record::default();
            if let Some(problem) = read::problem_id(connection, key)? {
                let summary = match depth {
                    Depth::Summary => read::summary(connection, problem)?,
                    Depth::Whole => None,
                };
                record = match summary {
                    Some(summary) => summary,
                    None => read::rows(connection, problem)?.into_record(),
                };
            }
            if key != ALL_PROBLEMS
                && let Some(all) = read::problem_id(connection, ALL_PROBLEMS)?
            {
                let decisions = read::decisions(connection, all)?;
                record.rules.extend(Rows { decisions, ..Rows::default() }.into_record().rules);
            }
            Ok(record)
        })
    }

    /// Visits each problem's rows in the order of the keys, holding few in memory.
    pub fn scan<E: From<Error>>(
        &self,
        mut visit: impl FnMut(&str, Rows) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut last = ALL_PROBLEMS.to_owned();
        loop {
            let page = self.read(|connection| {
                let problems = read::problems_after(connection, &last, 64)?.into_iter();
                problems.map(|(key, id)| Ok((key, read::rows(connection, id)?))).collect()
            });
            let page: Vec<(String, Rows)> = page?;
            if page.is_empty() {
                return Ok(());
            }
            for (key, rows) in page {
                visit(&key, rows)?;
                last = key;
            }
        }
    }

    /// Every target that a row was ever filed under.
    pub fn targets(&self) -> Result<Vec<Target>> {
        self.read(read::targets)
    }

    pub fn has_solver(&self, name: &str) -> Result<bool> {
        self.read(|connection| read::has_solver(connection, name))
    }

    /// Adds rows of one problem, all or none. They survive a crash once this returns.
    pub fn append(&self, key: &str, rows: &Rows) -> Result<()> {
        self.write(|connection| write::append(connection, key, rows))
    }

    /// Whether another connection has written since the last call. It never waits for a writer.
    pub fn has_changed(&self) -> bool {
        let Ok(mut state) = self.state.try_lock() else {
            return false;
        };
        let version = match &state.connection {
            Some(connection) => data_version(connection),
            None => return self.path.exists(),
        };
        std::mem::replace(&mut state.data_version, version) != version
    }

    /// Runs queries on one snapshot. A store with no file yet gives the default.
    fn read<T: Default>(&self, body: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        let mut state = lock(&self.state);
        if state.connection.is_none() && !self.path.exists() {
            return Ok(T::default());
        }
        self.transact(&mut state, TransactionBehavior::Deferred, body)
    }

    fn write<T>(&self, body: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        // The busy timeout cannot help a read that turns into a write, so lock at once.
        self.transact(&mut lock(&self.state), TransactionBehavior::Immediate, body)
    }

    fn transact<T>(
        &self,
        state: &mut State,
        behavior: TransactionBehavior,
        body: impl FnOnce(&Connection) -> rusqlite::Result<T>,
    ) -> Result<T> {
        let attempt = || -> Result<T, Trouble> {
            let connection = match &mut state.connection {
                Some(connection) => connection,
                absent => {
                    let connection = absent.insert(open::writable(&self.path)?);
                    // Answers cached while there was no file must not outlive the next poll.
                    let is_new = matches!(behavior, TransactionBehavior::Immediate)
                        && read::problems_after(connection, ALL_PROBLEMS, 1)?.is_empty();
                    state.data_version = data_version(connection).filter(|_| is_new);
                    connection
                }
            };
            let transaction = connection.transaction_with_behavior(behavior)?;
            let value = body(&transaction)?;
            if matches!(behavior, TransactionBehavior::Immediate) {
                transaction.commit()?;
            }
            Ok(value)
        };
        attempt().map_err(|trouble| self.error(trouble))
    }

    fn error(&self, trouble: Trouble) -> Error {
        Error::Store { path: self.path.clone(), message: trouble.to_string() }
    }
}

/// A number that moves when another connection commits.
fn data_version(connection: &Connection) -> Option<i64> {
    connection.prepare_cached("PRAGMA data_version").ok()?.query_row([], |row| row.get(0)).ok()
}
