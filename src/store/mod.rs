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
use std::time::Duration;

use rusqlite::Connection;

pub(crate) use bulk::batch::Batches;
pub(crate) use bulk::import::{Arrivals, Import, Origin};
pub(crate) use bulk::pages::{each_problem, pages};
pub(crate) use bulk::spool::{Parcel, Spool};
pub(crate) use census::Counted;
pub(crate) use layers::Layers;
pub(crate) use misses::Tally;
pub(crate) use recovery::damage::is_store;
pub(crate) use sqlite::connection::Access;
pub(crate) use sqlite::open::FORMAT;
pub(crate) use sync::Replicator;
pub(crate) use sync::{Intent, SyncPaths, SyncThread};

use self::misses::Misses;
use self::recovery::fallback;
use self::recovery::fallback::Fallback;
use self::sqlite::connection::LazyConnection;
use self::sqlite::error::StoreError;
use self::sqlite::{open, read, write};
use crate::os::fork;
use crate::record::{Record, Rows};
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
    /// The summary, if there is one.
    Summary,
    Whole,
}

/// One file of rows.
pub(crate) struct Store {
    link: Arc<LazyConnection>,
    misses: Arc<Misses>,
    /// Without one, trouble is an error.
    fallback: Option<Fallback>,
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

    /// A store that reports any trouble as an error.
    pub fn open(path: &Path, access: Access) -> Result<Self> {
        let store = Self::new(path, access, None);
        store.link.start().map_err(|trouble| store.error(trouble))?;
        Ok(store)
    }

    /// A store whose reads and appends never fail. Opening does only if the choice of file was a
    /// mistake: one that `was_named` has a newer format, or is a system store that is missing.
    pub fn for_host(path: &Path, access: Access, was_named: bool) -> Result<Self> {
        let store = Self::new(path, access, Some(Fallback::default()));
        match store.link.start() {
            Ok(()) => {}
            Err(trouble) if was_named && trouble.is_wrong_file() => {
                return Err(store.error(trouble));
            }
            // Nobody else keeps a file in the default place, so it is ours beyond recognition.
            Err(StoreError::Refused(cause)) if !was_named && path.is_file() => {
                store.bear(store.link.treat_as_damaged(cause))?;
            }
            Err(trouble) => store.bear(trouble)?,
        }
        Ok(store)
    }

    /// A host's user store when there is no place for one.
    pub fn homeless(cause: impl ToString) -> Self {
        let trouble = StoreError::Refused(cause.to_string());
        let fallback = Fallback::default();
        let store = Self::new("in memory".as_ref(), Access::Homeless, Some(fallback));
        store.fallback.iter().for_each(|it| it.warn(&store.link, &trouble));
        store
    }

    fn new(path: &Path, access: Access, fallback: Option<Fallback>) -> Self {
        let link = fork::watch(LazyConnection::new(path, access, fallback.is_some()));
        Self { link, misses: fork::watch(Misses::default()), fallback }
    }

    pub fn path(&self) -> &Path {
        &self.link.path
    }

    /// The rows of a problem that still count, with the rules for all problems.
    pub fn record(&self, key: &str, depth: Depth) -> Result<Record> {
        let held = self.fallback.as_ref().and_then(|fallback| fallback.rows(key));
        let (summary, mut rows, general): (Option<Record>, Rows, _) = self.read(|connection| {
            let (mut summary, mut rows, mut general) = Default::default();
            if let Some(problem) = read::problem_id(connection, key)? {
                if depth == Depth::Summary && held.is_none() {
                    summary = read::summary(connection, problem)?;
                }
                if Option::is_none(&summary) {
                    rows = read::rows(connection, problem)?;
                }
            }
            if key != ALL_PROBLEMS
                && let Some(all) = read::problem_id(connection, ALL_PROBLEMS)?
            {
                general = read::decisions(connection, all)?;
            }
            Ok((summary, rows, general))
        })?;
        if let Some(held) = held {
            fallback::add_missing(&mut rows, held);
        }
        let mut record = summary.unwrap_or_else(|| rows.into_record());
        record.rules.extend(Rows { decisions: general, ..Rows::default() }.into_record().rules);
        Ok(record)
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

    /// Adds rows of one problem, all or none. They survive a crash once this returns, unless a
    /// host's store has warned that it goes on from memory.
    pub fn append(&self, key: &str, rows: &Rows) -> Result<()> {
        match &self.fallback {
            Some(fallback) => fallback.append(&self.link, key, rows),
            None => self.write(|connection| write::append(connection, key, rows))?,
        }
        Ok(())
    }

    /// Writes what is only in memory. It fails if rows remain there.
    pub fn flush(&self) -> Result<()> {
        self.flush_within(open::BUSY_TIMEOUT).map_err(|trouble| self.error(trouble))
    }

    fn flush_within(&self, timeout: Duration) -> Result<(), StoreError> {
        if let Some(fallback) = &self.fallback {
            fallback.catch_up(&self.link, Some(timeout))?;
        }
        self.misses.save(&self.link, timeout.min(CLOSE_TIMEOUT));
        Ok(())
    }

    /// The rows that the file has not taken, oldest first.
    pub fn unwritten(&self) -> Vec<(String, Rows)> {
        self.fallback.iter().flat_map(Fallback::backlog).collect()
    }

    /// Whether another connection has written since the last call. It never waits for a writer.
    pub fn has_changed(&self) -> bool {
        if let Some(fallback) = &self.fallback {
            fallback.poll(&self.link);
        }
        self.link.has_changed()
    }

    /// Runs queries on one snapshot. A store with no file yet gives the default, and so does a
    /// host's store that cannot be read.
    fn read<T: Default>(&self, body: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        let value = self.link.read(body).or_else(|trouble| self.bear(trouble).map(|()| None));
        value.map(Option::unwrap_or_default)
    }

    fn write<T>(&self, body: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        self.link.write(None, body).map_err(|trouble| self.error(trouble))
    }

    /// A warning for a host, and an error for anyone else.
    fn bear(&self, trouble: StoreError) -> Result<()> {
        match &self.fallback {
            Some(fallback) => fallback.warn(&self.link, &trouble),
            None => return Err(self.error(trouble)),
        }
        Ok(())
    }

    fn error(&self, trouble: StoreError) -> Error {
        trouble.at(self.path())
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        // A host has been warned already. One that must know calls `flush`.
        let _ = self.flush_within(CLOSE_TIMEOUT);
        self.link.close();
    }
}
