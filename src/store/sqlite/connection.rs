//! The connection to one file. It is opened on demand, and again after a fork or if the file
//! has been replaced.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rusqlite::{Connection, MAIN_DB, TransactionBehavior};

use super::{open, read};
use crate::os::fork::{self, lock};
use crate::store::recovery::damage::{self, Identity};
use crate::store::recovery::salvage;
use crate::store::{ALL_PROBLEMS, StoreError};

/// How long a host waits for a lock.
const HOST_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a host waits after that timeout has expired once, until a write succeeds.
pub(crate) const BLOCKED_TIMEOUT: Duration = Duration::from_millis(10);
/// SQLite itself waits at most this long. Longer waits are made of several attempts, between which
/// the process can fork and its other threads can read.
const ATTEMPT_TIMEOUT: Duration = Duration::from_millis(10);
/// A commit that leaves this many pages in the log runs a checkpoint. It is SQLite's default.
const CHECKPOINT_PAGES: u32 = 1000;

/// What may be done to a store.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    /// A store that is read and written. Its file is created with the first row.
    User,
    /// A user store that is only read. It need not exist.
    Frozen,
    /// A system store, which is only read and must exist.
    System,
    Memory,
    /// A user store that has no path, so every write fails.
    NoPath,
}

pub(crate) struct LazyConnection {
    pub path: PathBuf,
    pub access: Access,
    /// The store belongs to a host, which sets a damaged user store aside.
    is_for_host: bool,
    /// A rebuild reads the whole file, so one that has failed is not tried again.
    cannot_rebuild: AtomicBool,
    /// Whether [`HOST_TIMEOUT`] has expired since the last write. A host's connections to one file
    /// share this, so that only one of them waits. A command's connection has none.
    is_blocked: Option<Arc<AtomicBool>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    connection: Option<Connection>,
    is_ready_to_write: bool,
    /// The file that was last opened, or tried.
    identity: Option<Identity>,
    /// SQLite's `data_version` at the last poll.
    data_version: Option<i64>,
    /// The number of times that the connection was closed. Every new connection restarts
    /// `data_version`, so a revision includes this.
    close_count: i64,
}

impl LazyConnection {
    pub fn new(path: &Path, access: Access, is_for_host: bool) -> Self {
        let path = match access {
            Access::Memory | Access::NoPath => path.to_owned(),
            // Absolute, since the host may change directory, and SQLite reads `file:` as a URI.
            _ => std::path::absolute(path).unwrap_or_else(|_| path.to_owned()),
        };
        let (is_blocked, (cannot_rebuild, state)) =
            (is_for_host.then(Arc::default), Default::default());
        Self { path, access, is_for_host, is_blocked, cannot_rebuild, state }
    }

    /// Returns another connection to the file, whose waits count as this one's. It leaves a damaged
    /// file in place.
    pub fn companion(&self) -> Self {
        Self { is_blocked: self.is_blocked.clone(), ..Self::new(&self.path, self.access, false) }
    }

    /// Whether the lock was waited for in vain, and no write has got through since.
    pub fn is_blocked(&self) -> bool {
        self.is_blocked.as_ref().is_some_and(|it| it.load(Ordering::Relaxed))
    }

    /// Opens the file, if there is one. [`Self::has_changed`] reports the changes after this call.
    pub fn start(&self) -> Result<(), StoreError> {
        self.attempt(None, true, (), |state, timeout, _| {
            self.connect(state, timeout)?;
            state.data_version = state.connection.as_ref().and_then(data_version);
            Ok(())
        })
    }

    /// Runs queries on one snapshot. `None` if the store has no file yet.
    pub fn read<T>(
        &self,
        body: impl FnOnce(&Connection) -> rusqlite::Result<T>,
    ) -> Result<Option<T>, StoreError> {
        self.attempt(None, true, body, |state, timeout, body| {
            self.connect(state, timeout)?;
            let Some(connection) = &mut state.connection else { return Ok(None) };
            connection.busy_timeout(timeout)?;
            let snapshot = connection.transaction()?;
            // The first query takes the lock, and this one can be repeated.
            read::format(&snapshot)?;
            Ok(body.take().map(|body| body(&snapshot)).transpose()?)
        })
    }

    /// Runs `body` in a write transaction. With no `timeout`, it waits for the lock for the default
    /// time.
    pub fn write<T>(
        &self,
        timeout: Option<Duration>,
        body: impl FnOnce(&Connection) -> rusqlite::Result<T>,
    ) -> Result<T, StoreError> {
        self.attempt(timeout, true, body, |state, timeout, body| {
            self.transact(state, timeout, body)
        })
    }

    /// Like [`Self::write`], for a caller that reports no failure. It never sets a damaged file
    /// aside, because the user would not be told. A checkpoint makes readers of this connection wait
    /// for the disk, so it is left to [`Self::checkpoint`] unless the log has grown very long.
    pub fn write_best_effort<T>(
        &self,
        timeout: Duration,
        body: impl FnOnce(&Connection) -> rusqlite::Result<T>,
    ) -> Result<T, StoreError> {
        let checkpoint_at =
            |it: &Connection, pages: u32| it.pragma_update(None, "wal_autocheckpoint", pages);
        let body =
            |it: &Connection| checkpoint_at(it, 8 * CHECKPOINT_PAGES).and_then(|()| body(it));
        self.attempt(Some(timeout), false, body, |state, timeout, body| {
            let value = self.transact(state, timeout, body);
            state.connection.iter().for_each(|it| _ = checkpoint_at(it, CHECKPOINT_PAGES));
            value
        })
    }

    /// Copies the log into the file, if it can. It uses another connection, so no reader waits.
    pub fn checkpoint(&self) {
        let _unforked = fork::delay();
        if self.access == Access::User
            && let Ok(Some(connection)) =
                self.opened(&mut State::default(), |path| open::existing(path, Duration::ZERO))
        {
            _ = connection.execute_batch("PRAGMA wal_checkpoint(PASSIVE)");
        }
    }

    /// Whether another connection has written since the last call. It never waits for a writer.
    pub fn has_changed(&self) -> bool {
        let Some(mut state) = fork::try_lock(&self.state) else { return false };
        let had_rows = state.data_version.is_some();
        self.close_if_replaced(&mut state);
        // The next read meets the same error and reports it.
        let _ = self.connect(&mut state, Duration::ZERO);
        let Some(connection) = &state.connection else { return had_rows };
        let version = connection.busy_timeout(Duration::ZERO).ok().and(data_version(connection));
        version.is_some() && std::mem::replace(&mut state.data_version, version) != version
    }

    /// A value that changes when another connection writes. `None` if there is no file yet.
    pub fn revision(&self) -> Result<Option<i64>, StoreError> {
        let version = self.read(|connection| Ok(data_version(connection)))?.flatten();
        Ok(version.map(|version| version + (lock(&self.state).close_count << 32)))
    }

    /// Handles the file that was last tried as a damaged one, which a host sets aside.
    pub fn treat_as_damaged(&self, cause: String) -> StoreError {
        self.handle_damage(&mut lock(&self.state), StoreError::Damaged(cause))
    }

    /// Closes the file until it is next needed.
    pub fn close(&self) {
        lock(&self.state).close();
    }

    /// Repeats `once` while it finds the file locked and has not taken `body`, until the time is up.
    fn attempt<B, T>(
        &self,
        timeout: Option<Duration>,
        handles_damage: bool,
        body: B,
        once: impl Fn(&mut State, Duration, &mut Option<B>) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let (start, mut body) = (Instant::now(), Some(body));
        loop {
            let limit = timeout.unwrap_or(match self.is_blocked {
                None => open::BUSY_TIMEOUT,
                Some(_) if self.is_blocked() => BLOCKED_TIMEOUT,
                Some(_) => HOST_TIMEOUT,
            });
            let mut state = lock(&self.state);
            let error = match once(&mut state, limit.min(ATTEMPT_TIMEOUT), &mut body) {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            if !error.is_busy() || body.is_none() || start.elapsed() >= limit {
                if error.is_busy() && timeout.is_none() {
                    self.is_blocked.iter().for_each(|it| it.store(true, Ordering::Relaxed));
                    // Answers given meanwhile may lack rows, so the next poll must invalidate them.
                    state.data_version = None;
                }
                return Err(match handles_damage {
                    true => self.handle_damage(&mut state, error),
                    false => error,
                });
            }
            drop(state);
            std::thread::sleep(Duration::from_millis(fastrand::u64(1..30)));
        }
    }

    fn transact<T>(
        &self,
        state: &mut State,
        timeout: Duration,
        body: &mut Option<impl FnOnce(&Connection) -> rusqlite::Result<T>>,
    ) -> Result<T, StoreError> {
        let connection = self.connect_for_writing(state, timeout)?;
        // The busy timeout does not apply when a read transaction upgrades, so this takes the write
        // lock at once.
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        open::require_known_format(&transaction)?;
        let value = body.take().expect("no attempt follows the one that ran it")(&transaction)?;
        transaction.commit()?;
        self.is_blocked.iter().for_each(|it| it.store(false, Ordering::Relaxed));
        Ok(value)
    }

    fn handle_damage(&self, state: &mut State, error: StoreError) -> StoreError {
        let cause = match error {
            StoreError::Damaged(cause) => cause,
            error if error.shows_damage() => error.to_string(),
            error => return error,
        };
        if let Some(connection) = &state.connection {
            open::skip_checkpoint_on_close(connection);
            // A newer finddb's rows look like damage.
            if let Err(newer @ StoreError::Newer(_)) = open::require_known_format(connection) {
                return newer;
            }
            // An immutable connection sees any write to the file as damage.
            if is_read_only(connection) {
                return StoreError::Damaged(cause);
            }
        }
        let may_move = self.is_for_host
            && self.access == Access::User
            && !self.cannot_rebuild.load(Ordering::Relaxed);
        let Some(identity) = state.identity.filter(|_| may_move) else {
            return StoreError::Damaged(cause);
        };
        state.close();
        match salvage::rebuild(&self.path, identity) {
            Ok(Some((to, saved))) => StoreError::SetAside { cause, to, saved: saved.measurements },
            outcome => {
                self.cannot_rebuild.store(outcome.is_err(), Ordering::Relaxed);
                StoreError::Damaged(cause)
            }
        }
    }

    fn connect(&self, state: &mut State, timeout: Duration) -> Result<(), StoreError> {
        if state.connection.is_some() {
            return Ok(());
        }
        state.connection = match self.access {
            Access::NoPath => None,
            Access::Memory => Some(open::in_memory()?),
            Access::System => Some(self.opened(state, |it| open::read_only_within(it, timeout))?),
            Access::User | Access::Frozen if self.path.try_exists().is_ok_and(|it| !it) => None,
            Access::User | Access::Frozen => {
                self.opened(state, |path| open::existing(path, timeout))?
            }
        };
        Ok(())
    }

    fn connect_for_writing<'s>(
        &self,
        state: &'s mut State,
        timeout: Duration,
    ) -> Result<&'s mut Connection, StoreError> {
        match self.access {
            Access::User => self.close_if_replaced(state),
            Access::Memory => state.is_ready_to_write = true,
            Access::Frozen | Access::System => return Err(StoreError::ReadOnly),
            Access::NoPath => return Err(StoreError::NoPath),
        }
        // A read-only connection is reopened, because the file's permissions may have changed.
        if state.connection.as_ref().is_some_and(is_read_only) {
            state.close();
        }
        let is_new = state.connection.is_none();
        let mut connection = match state.connection.take() {
            Some(connection) => connection,
            None => self.opened(state, |path| open::created(path, timeout))?,
        };
        connection.busy_timeout(timeout)?;
        if !state.is_ready_to_write {
            // After a failure the file may have no tables yet, so the connection must not serve a read.
            open::prepare_for_writing(&mut connection, timeout).inspect_err(|_| state.close())?;
            state.is_ready_to_write = true;
        }
        // Answers that were cached while there was no file still hold if it is empty.
        if is_new && read::problems_after(&connection, ALL_PROBLEMS, 1)?.is_empty() {
            state.data_version = data_version(&connection);
        }
        Ok(state.connection.insert(connection))
    }

    fn opened<T>(
        &self,
        state: &mut State,
        open: impl FnOnce(&Path) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let _not_moved = (self.access == Access::User).then(|| damage::block_set_aside(&self.path));
        let before = Identity::of(&self.path);
        let result = open(&self.path);
        state.identity = before.or_else(|| Identity::of(&self.path));
        state.is_ready_to_write = false;
        result
    }

    /// Closes the connection if the path now leads to another file. SQLite would keep writing to a
    /// file that was deleted or set aside, and keep reading an immutable one that has changed.
    fn close_if_replaced(&self, state: &mut State) {
        let (Some(connection), Some(opened)) = (&state.connection, state.identity) else { return };
        let is_writer = self.access != Access::System && !is_read_only(connection);
        let is_same = Identity::of(&self.path)
            .is_some_and(|now| now.inode == opened.inode && (now == opened || is_writer));
        if !is_same {
            state.close();
        }
    }
}

impl State {
    fn close(&mut self) {
        *self = Self { close_count: self.close_count + 1, ..Self::default() };
    }
}

impl fork::Watcher for LazyConnection {
    /// Closes the file, because an SQLite connection must not cross a fork. The child would share
    /// the parent's locks and SQLite's record of the WAL index, and could lose its rows when the
    /// parent closes.
    fn before_fork(&self) {
        if self.access != Access::Memory {
            self.close();
        }
    }
}

fn is_read_only(connection: &Connection) -> bool {
    connection.is_readonly(MAIN_DB).unwrap_or(true)
}

/// Returns a number that changes when another connection commits.
fn data_version(connection: &Connection) -> Option<i64> {
    connection.prepare_cached("PRAGMA data_version").ok()?.query_row([], |row| row.get(0)).ok()
}
