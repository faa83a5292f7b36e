//! Rows in SQLite. No other module knows the SQL of a store.

mod bulk;
mod census;
mod layers;
mod misses;
pub(crate) mod recovery;
mod sqlite;
mod sync;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rusqlite::Connection;

pub(crate) use bulk::batch::Batches;
#[cfg(feature = "formats")]
pub(crate) use bulk::import::{Arrivals, Import, Origin};
#[cfg(feature = "formats")]
pub(crate) use bulk::pages::each_problem;
pub(crate) use bulk::pages::pages;
#[cfg(feature = "formats")]
pub(crate) use bulk::spool::{Spool, SpooledRecord};
pub(crate) use census::Counted;
pub(crate) use layers::Layers;
pub(crate) use misses::Tally;
#[cfg(feature = "formats")]
pub(crate) use recovery::damage::is_store;
pub(crate) use sqlite::connection::Access;
#[cfg(feature = "formats")]
pub(crate) use sync::Replicator;
#[cfg(feature = "fuzzing")]
pub(crate) use sync::fuzz::fuzz;
pub(crate) use sync::{Intent, SyncPaths, SyncThread};

use self::misses::Misses;
use self::recovery::fallback;
use self::recovery::fallback::Fallback;
use self::sqlite::connection::LazyConnection;
use self::sqlite::error::StoreError;
use self::sqlite::open::FORMAT;
use self::sqlite::{live, open, read, write};
use crate::os::fork;
use crate::os::thread::OnDemandThread;
use crate::record::{Measurement, Record, Rows};
use crate::{Error, Result, Target};

/// The key under which rules for every problem are stored.
pub(crate) const ALL_PROBLEMS: &str = "";

/// How long a store that is being dropped waits for a lock, to write what it still holds.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

// The bits of a measurement's `flags`.
const CHECKED: i64 = 1;
const DETERMINISTIC: i64 = 2;

/// How much of a record to read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Depth {
    /// The summary, or all rows if the problem has none.
    Summary,
    Whole,
}

/// Adds one problem's rows, within a transaction.
type Append = fn(&Connection, &str, &Rows) -> rusqlite::Result<()>;

/// One file of rows.
pub(crate) struct Store {
    file: Arc<LazyConnection>,
    misses: Arc<Misses>,
    /// The queue says whether there are misses to save.
    miss_thread: OnDemandThread<bool>,
    /// Only a host's store has a fallback. Any other store returns its failures as errors.
    fallback: Option<Fallback>,
    has_warned_of_damage: AtomicBool,
}

impl Store {
    /// A writable store. Its file is not made before there is a row to write.
    pub fn user(path: &Path) -> Result<Self> {
        Self::open(path, Access::User)
    }

    /// A store that is only read.
    pub fn system(path: &Path) -> Result<Self> {
        Self::open(path, Access::System)
    }

    /// A writable store that ends with the process.
    pub fn in_memory() -> Result<Self> {
        Self::open("in memory".as_ref(), Access::Memory)
    }

    /// Opens a store that returns every failure as an error.
    pub fn open(path: &Path, access: Access) -> Result<Self> {
        let store = Self::new(path, access, None);
        store.file.start().map_err(|error| store.error(error))?;
        Ok(store)
    }

    /// Opens a store whose reads and appends never fail. Opening fails only if the user named the
    /// file (`was_named`) and it has a newer format or is a missing system store.
    pub fn for_host(path: &Path, access: Access, was_named: bool) -> Result<Self> {
        let store = Self::new(path, access, Some(Fallback::default()));
        match store.file.start() {
            Ok(()) => {}
            Err(error) if was_named && error.is_wrong_file() => return Err(store.error(error)),
            // Only finddb writes to the default path, so an unrecognisable file there is a damaged
            // store.
            Err(StoreError::Refused(cause)) if !was_named && path.is_file() => {
                store.warn_or_fail(store.file.treat_as_damaged(cause))?;
            }
            Err(error) => store.warn_or_fail(error)?,
        }
        Ok(store)
    }

    /// Returns a user store that holds its rows in memory, for a host that has no path for a file.
    pub fn without_path(cause: impl ToString) -> Self {
        let error = StoreError::Refused(cause.to_string());
        let store = Self::new("in memory".as_ref(), Access::NoPath, Some(Fallback::default()));
        store.fallback.iter().for_each(|it| it.warn(&store.file, &error));
        store
    }

    fn new(path: &Path, access: Access, fallback: Option<Fallback>) -> Self {
        Self::with_connection(LazyConnection::new(path, access, fallback.is_some()), fallback)
    }

    fn with_connection(file: LazyConnection, fallback: Option<Fallback>) -> Self {
        let file = fork::watch(file);
        Self {
            misses: fork::watch(Misses::new(file.clone())),
            miss_thread: OnDemandThread::default(),
            file,
            fallback,
            has_warned_of_damage: false.into(),
        }
    }

    pub fn path(&self) -> &Path {
        &self.file.path
    }

    /// The rows of a problem that still count, with the rules for all problems.
    pub fn record(&self, key: &str, depth: Depth) -> Result<Record> {
        let held = self.fallback.as_ref().and_then(|fallback| fallback.rows(key));
        let query = |connection: &Connection| {
            let (mut summary, mut rows, mut general) = <(Option<Record>, Rows, Rows)>::default();
            if let Some(problem) = read::problem_id(connection, key)? {
                if depth == Depth::Summary && held.is_none() {
                    summary = read::summary(connection, problem)?;
                }
                if summary.is_none() {
                    rows = match held {
                        None => live::current_rows(connection, problem)?,
                        // A row in memory may be one that the file has, and has retracted.
                        Some(_) => read::rows(connection, problem)?,
                    };
                }
            } else {
                rows = read::orphaned_rules(connection, key)?;
            }
            if key != ALL_PROBLEMS {
                general = match read::problem_id(connection, ALL_PROBLEMS)? {
                    Some(all) => read::rows(connection, all)?,
                    None => read::orphaned_rules(connection, ALL_PROBLEMS)?,
                };
            }
            Ok((summary, rows, general))
        };
        let (summary, mut rows, general) = match &self.fallback {
            None => self.read(query)?,
            Some(fallback) => fallback.read(&self.file, query).unwrap_or_else(|rules| {
                let of = |key: &str| rules.get(key).cloned().unwrap_or_default();
                let general = if key == ALL_PROBLEMS { Rows::default() } else { of(ALL_PROBLEMS) };
                (None, of(key), general)
            }),
        };
        if let Some(held) = held {
            fallback::add_missing(&mut rows, held);
        }
        let mut record = summary.unwrap_or_else(|| rows.into_record());
        record.damaged += general.damaged;
        record.rules.extend(general.into_record().rules);
        self.warn_of_damage(key, record.damaged);
        Ok(record)
    }

    /// Warns, once for the store, that rows were left out as damaged.
    fn warn_of_damage(&self, key: &str, damaged: usize) {
        if damaged > 0 && !self.has_warned_of_damage.swap(true, Ordering::Relaxed) {
            log::warn!("{}; going on without those rows", self.damaged_rows(key));
        }
    }

    fn damaged_rows(&self, key: &str) -> Error {
        self.error(StoreError::Damaged(format!("rows for `{key}` are changed or missing")))
    }

    /// The format of the file, which is upgraded only when it is written.
    #[cfg(feature = "formats")]
    pub fn format(&self) -> Result<usize> {
        let format = self.read(|connection| read::format(connection).map(Some))?;
        Ok(format.map_or(FORMAT, |format| format as usize))
    }

    /// Returns every target that a row was ever stored for.
    pub fn targets(&self) -> Result<Vec<Target>> {
        self.read(read::targets)
    }

    /// Returns the run, the name and the date of each imported file.
    #[cfg(feature = "formats")]
    pub fn imports(&self) -> Result<Vec<(i64, String, Option<i64>)>> {
        self.read(read::imports)
    }

    pub fn has_solver(&self, name: &str) -> Result<bool> {
        self.read(|it| it.prepare_cached("SELECT 1 FROM solver WHERE name = ?")?.exists([name]))
    }

    /// Adds rows of one problem, all or none. They survive a crash once this returns, unless a
    /// host's store has warned that it goes on from memory.
    pub fn append(&self, key: &str, rows: &Rows) -> Result<()> {
        self.append_by(write::append, key, rows)
    }

    /// Like [`Self::append`], for rows that no other store or process has seen.
    fn append_new(&self, key: &str, rows: &Rows) -> Result<()> {
        self.append_by(write::append_new, key, rows)
    }

    fn append_by(&self, append: Append, key: &str, rows: &Rows) -> Result<()> {
        match &self.fallback {
            Some(fallback) => fallback.append(&self.file, append, key, rows),
            None => self.write(|connection| append(connection, key, rows))?,
        }
        Ok(())
    }

    /// Writes what is only in memory. It fails if rows remain there.
    pub fn flush(&self) -> Result<()> {
        self.flush_within(open::BUSY_TIMEOUT).map_err(|error| self.error(error))
    }

    fn flush_within(&self, timeout: Duration) -> Result<(), StoreError> {
        if let Some(fallback) = &self.fallback {
            fallback.write_backlog(&self.file, Some(timeout))?;
        }
        self.misses.flush_within(timeout.min(CLOSE_TIMEOUT));
        Ok(())
    }

    /// Keeps stored rows in memory if the file has failed since, as it may not give them back.
    pub fn hold_if_failing(&self, key: &str, measurements: Vec<Measurement>) {
        if let Some(fallback) = &self.fallback {
            fallback.hold_if_failing(key, Rows { measurements, ..Rows::default() });
        }
    }

    /// The rows that the file has not taken, oldest first.
    pub fn unwritten(&self) -> Vec<(String, Rows)> {
        self.fallback.iter().flat_map(Fallback::backlog).collect()
    }

    /// Whether another connection has written since the last call. It never waits for a writer.
    pub fn has_changed(&self) -> bool {
        if let Some(fallback) = &self.fallback {
            fallback.poll(&self.file);
        }
        self.file.has_changed()
    }

    /// Runs queries on one snapshot. A store with no file yet gives the default, and so does a
    /// host's store that cannot be read.
    fn read<T: Default>(&self, body: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        let value = self.file.read(body).or_else(|error| self.warn_or_fail(error).map(|()| None));
        value.map(Option::unwrap_or_default)
    }

    fn write<T>(&self, body: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        self.file.write(None, body).map_err(|error| self.error(error))
    }

    /// Logs the failure for a host's store, and returns it for any other.
    fn warn_or_fail(&self, error: StoreError) -> Result<()> {
        let Some(fallback) = &self.fallback else { return Err(self.error(error)) };
        fallback.warn(&self.file, &error);
        Ok(())
    }

    fn error(&self, error: StoreError) -> Error {
        error.at(self.path())
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.miss_thread.stop();
        // The host has been warned already. A host that needs the error calls `flush`.
        let _ = self.flush_within(CLOSE_TIMEOUT);
        self.file.close();
    }
}
