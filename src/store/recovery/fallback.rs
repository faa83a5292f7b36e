//! What a host's store does when its file fails: it warns once, and goes on from memory.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::os::fork::{self, lock};
use crate::record::{RowId, Rows};
use crate::store::StoreError;
use crate::store::sqlite::connection::{Access, BRIEFLY, LazyConnection};
use crate::store::sqlite::write;

/// How many held appends go into one transaction.
const CATCH_UP_BATCH: usize = 256;
/// The pause between look-ups' tries to catch up doubles from the first of these to the second.
const RETRY_PAUSE: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(30)];

#[derive(Default)]
pub(crate) struct Fallback {
    /// From the first trouble on, new rows are also kept in memory: a file that takes them may
    /// still fail to give them back.
    is_troubled: AtomicBool,
    has_warned_of_move: AtomicBool,
    held: Mutex<Held>,
}

#[derive(Default)]
struct Held {
    by_problem: HashMap<String, Rows>,
    /// What the file still lacks, oldest first.
    backlog: VecDeque<(String, Rows)>,
    pause: Duration,
    retry_at: Option<Instant>,
}

impl Fallback {
    pub fn warn(&self, link: &LazyConnection, trouble: &StoreError) {
        let is_first = !self.is_troubled.swap(true, Ordering::Relaxed);
        let path = link.path.display();
        match (trouble, link.access) {
            (StoreError::SetAside { .. }, _) => {
                if !self.has_warned_of_move.swap(true, Ordering::Relaxed) {
                    log::warn!("store {path}: {trouble}");
                }
            }
            _ if !is_first => {}
            (_, Access::Homeless) => {
                log::warn!("{trouble}, so results are kept in memory only: set FINDDB_DB");
            }
            (_, Access::System) => log::warn!("store {path}: {trouble}; going on without it"),
            _ => log::warn!("store {path}: {trouble}; going on from memory"),
        }
    }

    pub fn append(&self, link: &LazyConnection, key: &str, rows: &Rows) {
        let mut timeout = None;
        if !self.is_troubled.load(Ordering::Relaxed) {
            match link.write(None, |connection| write::append(connection, key, rows)) {
                Ok(()) => return,
                Err(trouble) => {
                    self.warn(link, &trouble);
                    timeout = trouble.is_busy().then_some(BRIEFLY);
                }
            }
        }
        self.with_held(|held| {
            add_missing(held.by_problem.entry(key.to_owned()).or_default(), rows.clone());
            held.backlog.push_back((key.to_owned(), rows.clone()));
        });
        if let Err(trouble) = self.catch_up(link, timeout) {
            self.warn(link, &trouble);
        }
    }

    /// The rows of a problem that are in memory.
    pub fn rows(&self, key: &str) -> Option<Rows> {
        let is_troubled = self.is_troubled.load(Ordering::Relaxed);
        is_troubled.then(|| self.with_held(|held| held.by_problem.get(key).cloned()))?
    }

    /// What the file still lacks.
    pub fn backlog(&self) -> Vec<(String, Rows)> {
        self.with_held(|held| held.backlog.iter().cloned().collect())
    }

    /// Writes what the file still lacks.
    pub fn catch_up(
        &self,
        link: &LazyConnection,
        timeout: Option<Duration>,
    ) -> Result<(), StoreError> {
        match self.with_held(|held| held.catch_up(link, timeout)) {
            Err(trouble @ StoreError::SetAside { .. }) => {
                self.warn(link, &trouble);
                self.with_held(|held| held.catch_up(link, timeout))
            }
            result => result,
        }
    }

    /// Tries to catch up now and then, and never waits.
    pub fn poll(&self, link: &LazyConnection) {
        let is_due = || {
            let mut held = fork::try_lock(&self.held)?;
            held.retry_at.take_if(|at| *at <= Instant::now())
        };
        if self.is_troubled.load(Ordering::Relaxed) && is_due().is_some() {
            // It has warned already, and will try again.
            let _ = self.catch_up(link, Some(Duration::ZERO));
        }
    }

    fn with_held<T>(&self, body: impl FnOnce(&mut Held) -> T) -> T {
        body(&mut lock(&self.held))
    }
}

impl Held {
    fn catch_up(
        &mut self,
        link: &LazyConnection,
        timeout: Option<Duration>,
    ) -> Result<(), StoreError> {
        while !self.backlog.is_empty() {
            let count = self.backlog.len().min(CATCH_UP_BATCH);
            let written = link.write(timeout, |connection| {
                let mut batch = self.backlog.iter().take(count);
                batch.try_for_each(|(key, rows)| write::append(connection, key, rows))
            });
            if written.is_err() {
                self.pause = (self.pause * 2).clamp(RETRY_PAUSE[0], RETRY_PAUSE[1]);
                self.retry_at = Some(Instant::now() + self.pause);
                return written;
            }
            self.backlog.drain(..count);
        }
        (self.pause, self.retry_at) = (Duration::ZERO, None);
        Ok(())
    }
}

/// The union of two sets of rows.
pub(crate) fn add_missing(rows: &mut Rows, mut more: Rows) {
    let known: HashSet<RowId> = rows.ids().collect();
    more.remove(&known);
    rows.measurements.append(&mut more.measurements);
    rows.decisions.append(&mut more.decisions);
}
