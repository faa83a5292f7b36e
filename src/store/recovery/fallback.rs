//! What a host's store does when its file fails: it warns once, and goes on from memory.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rusqlite::Connection;

use super::salvage::{self, RowsByKey};
use crate::StoreErrorKind;
use crate::os::fork::{self, lock};
use crate::record::{Decided, RowId, Rows};
use crate::store::sqlite::connection::{Access, BLOCKED_TIMEOUT, LazyConnection};
use crate::store::sqlite::write;
use crate::store::{Append, StoreError};

/// How many held appends go into one transaction.
const BACKLOG_BATCH: usize = 256;
/// Look-ups retry the backlog with exponential backoff, from the first of these pauses up to the
/// second.
const RETRY_PAUSE: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(30)];

type Written = Result<(), StoreError>;

#[derive(Default)]
pub(crate) struct Fallback {
    /// After the first failure, new rows are also kept in memory, because a file that accepts a
    /// write may still fail to read it back.
    has_failed: AtomicBool,
    has_warned_of_move: AtomicBool,
    held: Mutex<Held>,
    /// The bans and pins of a file that cannot be queried, as they were read from its pages.
    salvaged_rules: Mutex<Option<Arc<RowsByKey>>>,
}

#[derive(Default)]
struct Held {
    by_problem: HashMap<String, Rows>,
    /// The appends that are not in the file yet, oldest first.
    backlog: VecDeque<Arc<(String, Rows)>>,
    pause: Duration,
    retry_at: Option<Instant>,
}

impl Fallback {
    pub fn warn(&self, file: &LazyConnection, error: &StoreError) {
        let is_first = !self.has_failed.swap(true, Ordering::Relaxed);
        let path = file.path.display();
        match (error, file.access) {
            (StoreError::SetAside { .. }, _) => {
                if !self.has_warned_of_move.swap(true, Ordering::Relaxed) {
                    log::warn!("store {path}: {error}");
                }
            }
            _ if !is_first => {}
            (_, Access::NoPath) => {
                log::warn!("{error}, so results are kept in memory only: set FINDDB_DB");
            }
            (_, Access::System) => {
                log::warn!("store {path}: {error}; going on with only its bans and pins")
            }
            _ => log::warn!("store {path}: {error}; going on from memory"),
        }
    }

    /// Runs a look-up's queries. If the file fails, the error holds its bans and pins, since those
    /// must outlive any damage.
    pub fn read<T: Default>(
        &self,
        file: &LazyConnection,
        query: impl Fn(&Connection) -> rusqlite::Result<T>,
    ) -> Result<T, Arc<RowsByKey>> {
        let attempt = || file.read(&query).inspect_err(|error| self.warn(file, error));
        let result = attempt().or_else(|error| match error.kind() {
            // This process or another may just have rebuilt the store.
            StoreErrorKind::Damaged => attempt(),
            _ => Err(error),
        });
        result.map(Option::unwrap_or_default).map_err(|error| {
            let mut rules = lock(&self.salvaged_rules);
            if rules.is_none() && !matches!(error, StoreError::Refused(_)) {
                *rules = salvage::rules(&file.path).ok().map(Arc::new);
            }
            rules.clone().unwrap_or_default()
        })
    }

    /// Lets `append` add the rows to the file, or else holds them.
    pub fn append(&self, file: &LazyConnection, append: Append, key: &str, rows: &Rows) {
        let mut timeout = None;
        if !self.has_failed.load(Ordering::Relaxed) {
            match file.write(None, |connection| append(connection, key, rows)) {
                Ok(()) => return,
                Err(error) => {
                    self.warn(file, &error);
                    timeout = error.is_busy().then_some(BLOCKED_TIMEOUT);
                }
            }
        }
        self.hold_if_failing(key, rows.clone());
        lock(&self.held).backlog.push_back(Arc::new((key.to_owned(), rows.clone())));
        if let Err(error) = self.write_backlog(file, timeout) {
            self.warn(file, &error);
        }
    }

    pub fn hold_if_failing(&self, key: &str, rows: Rows) {
        if self.has_failed.load(Ordering::Relaxed) {
            add_missing(lock(&self.held).by_problem.entry(key.to_owned()).or_default(), rows);
        }
    }

    /// The rows of a problem that are in memory.
    pub fn rows(&self, key: &str) -> Option<Rows> {
        let has_failed = self.has_failed.load(Ordering::Relaxed);
        has_failed.then(|| lock(&self.held).by_problem.get(key).cloned())?
    }

    /// Returns the appends that are not in the file yet.
    pub fn backlog(&self) -> Vec<(String, Rows)> {
        lock(&self.held).backlog.iter().map(|it| (**it).clone()).collect()
    }

    /// Writes the backlog to the file.
    pub fn write_backlog(&self, file: &LazyConnection, timeout: Option<Duration>) -> Written {
        match self.drain_backlog(file, timeout) {
            Err(error @ StoreError::SetAside { .. }) => {
                self.warn(file, &error);
                self.drain_backlog(file, timeout)
            }
            result => result,
        }
    }

    /// Retries the backlog if its backoff has expired. It never waits for a lock.
    pub fn poll(&self, file: &LazyConnection) {
        let is_due = || {
            let mut held = fork::try_lock(&self.held)?;
            held.retry_at.take_if(|at| *at <= Instant::now())
        };
        if self.has_failed.load(Ordering::Relaxed) && is_due().is_some() {
            // The failure was logged already, and a later poll tries again.
            let _ = self.write_backlog(file, Some(Duration::ZERO));
        }
    }

    /// The backlog is not locked during a write, since a fork would have to wait as long. Two
    /// threads may thus write the same rows, which the file takes once.
    fn drain_backlog(&self, file: &LazyConnection, timeout: Option<Duration>) -> Written {
        loop {
            let mut held = lock(&self.held);
            let batch = Vec::from_iter(held.backlog.iter().take(BACKLOG_BATCH).cloned());
            if batch.is_empty() {
                (held.pause, held.retry_at) = (Duration::ZERO, None);
                return Ok(());
            }
            drop(held);
            let written = file.write(timeout, |connection| {
                batch.iter().try_for_each(|it| write::append(connection, &it.0, &it.1))
            });
            let mut held = lock(&self.held);
            if written.is_err() {
                held.pause = (held.pause * 2).clamp(RETRY_PAUSE[0], RETRY_PAUSE[1]);
                held.retry_at = Some(Instant::now() + held.pause);
                return written;
            }
            for append in &batch {
                if held.backlog.front().is_some_and(|it| Arc::ptr_eq(it, append)) {
                    held.backlog.pop_front();
                }
            }
        }
    }
}

/// Adds to `rows` those of the `decisions` that it lacks.
pub(crate) fn add_decisions(rows: &mut Rows, decisions: Vec<Decided>) {
    add_missing(rows, Rows { decisions, ..Rows::default() });
}

/// Adds to `rows` those of `more` that it lacks.
pub(crate) fn add_missing(rows: &mut Rows, mut more: Rows) {
    let known: HashSet<RowId> = rows.ids().collect();
    more.remove(&known);
    rows.extend(more);
}
