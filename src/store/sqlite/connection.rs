//! The connection to one file. It is opened on demand, and again after a fork or if the file
//! has been replaced.

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use rusqlite::{Connection, MAIN_DB, TransactionBehavior};

use super::{open, read};
use crate::os::fork::{self, lock};
use crate::store::recovery::damage::{self, Identity};
use crate::store::{ALL_PROBLEMS, FORMAT, StoreError};

/// How long a host waits for a lock.
const HOST_TIMEOUT: Duration = Duration::from_secs(5);
/// How long it waits once that has not been enough, until a write gets through.
pub(crate) const BRIEFLY: Duration = Duration::from_millis(10);

/// What may be done to a store.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    /// Read and written. Its file is not made before there is a row to write.
    User,
    /// A user store that is only read. It need not exist.
    Frozen,
    /// Only read.
    System,
    Memory,
    /// A user store for which there is no place.
    Homeless,
}

pub(crate) struct LazyConnection {
    pub path: PathBuf,
    pub access: Access,
    /// A host does not wait long, and sets a damaged user store aside.
    is_hosts: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    connection: Option<Connection>,
    is_ready_to_write: bool,
    /// The file that was last opened, or tried.
    identity: Option<Identity>,
    /// As of the last poll.
    data_version: Option<i64>,
    is_blocked: bool,
    /// Each connection counts changes from the same start, so this tells them apart.
    closings: i64,
}

impl LazyConnection {
    pub fn new(path: &Path, access: Access, is_hosts: bool) -> Self {
        let path = match access {
            Access::Memory | Access::Homeless => path.to_owned(),
            // Absolute, since the host may change directory, and SQLite reads `file:` as a URI.
            _ => std::path::absolute(path).unwrap_or_else(|_| path.to_owned()),
        };
        Self { path, access, is_hosts, state: Mutex::default() }
    }

    /// Opens the file, if there is one. Changes count from here.
    pub fn start(&self) -> Result<(), StoreError> {
        self.attempt(None, |state, timeout| {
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
        self.attempt(None, |state, timeout| {
            self.connect(state, timeout)?;
            let Some(connection) = &mut state.connection else { return Ok(None) };
            connection.busy_timeout(timeout)?;
            let snapshot = connection.transaction()?;
            Ok(Some(body(&snapshot)?))
        })
    }

    /// Waits for the lock as long as `patience` says, or else as long as is usual.
    pub fn write<T>(
        &self,
        timeout: Option<Duration>,
        body: impl FnOnce(&Connection) -> rusqlite::Result<T>,
    ) -> Result<T, StoreError> {
        self.attempt(timeout, |state, timeout| self.transact(state, timeout, body))
    }

    /// A write whose failure nobody hears of, and which therefore sets nothing aside.
    pub fn write_in_passing(
        &self,
        timeout: Duration,
        body: impl FnOnce(&Connection) -> rusqlite::Result<()>,
    ) -> Result<(), StoreError> {
        self.transact(&mut lock(&self.state), timeout, body)
    }

    /// Whether another connection has written since the last call. It never waits for a writer.
    pub fn has_changed(&self) -> bool {
        let Some(mut state) = fork::try_lock(&self.state) else { return false };
        let had_rows = state.data_version.is_some();
        self.let_go_if_replaced(&mut state);
        // The next read meets the same trouble, and reports it.
        let _ = self.connect(&mut state, Duration::ZERO);
        let Some(connection) = &state.connection else { return had_rows };
        let version = connection.busy_timeout(Duration::ZERO).ok().and(data_version(connection));
        version.is_some() && std::mem::replace(&mut state.data_version, version) != version
    }

    /// A value that changes when another connection writes. `None` if there is no file yet.
    pub fn revision(&self) -> Result<Option<i64>, StoreError> {
        let version = self.read(|connection| Ok(data_version(connection)))?.flatten();
        Ok(version.map(|version| version + (lock(&self.state).closings << 32)))
    }

    /// Sets the file that was last tried aside, if a damaged one would be.
    pub fn treat_as_damaged(&self, cause: String) -> StoreError {
        self.deal_with_damage(&mut lock(&self.state), StoreError::Damaged(cause))
    }

    /// Closes the file until it is next needed.
    pub fn close(&self) {
        lock(&self.state).close();
    }

    fn attempt<T>(
        &self,
        timeout: Option<Duration>,
        body: impl FnOnce(&mut State, Duration) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let mut state = lock(&self.state);
        let usual = match (self.is_hosts, state.is_blocked) {
            (false, _) => open::BUSY_TIMEOUT,
            (true, false) => HOST_TIMEOUT,
            (true, true) => BRIEFLY,
        };
        body(&mut state, timeout.unwrap_or(usual)).map_err(|trouble| {
            if trouble.is_busy() && timeout.is_none() {
                state.is_blocked = true;
                // Answers given meanwhile may lack rows, so the next poll must void them.
                state.data_version = None;
            }
            self.deal_with_damage(&mut state, trouble)
        })
    }

    fn transact<T>(
        &self,
        state: &mut State,
        timeout: Duration,
        body: impl FnOnce(&Connection) -> rusqlite::Result<T>,
    ) -> Result<T, StoreError> {
        let connection = self.connect_for_writing(state, timeout)?;
        // The busy timeout cannot help a read that turns into a write, so lock at once.
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        open::require_known_format(&transaction)?;
        let value = body(&transaction)?;
        transaction.commit()?;
        state.is_blocked = false;
        Ok(value)
    }

    fn deal_with_damage(&self, state: &mut State, trouble: StoreError) -> StoreError {
        let cause = match trouble {
            StoreError::Damaged(cause) => cause,
            trouble if trouble.shows_damage() => trouble.to_string(),
            trouble => return trouble,
        };
        if let Some(connection) = &state.connection {
            open::spare_file(connection);
            // A newer finddb's rows look like damage.
            if let Err(newer @ StoreError::Newer(_)) = open::require_known_format(connection) {
                return newer;
            }
            // An immutable connection sees any write to the file as damage.
            if is_read_only(connection) {
                return StoreError::Damaged(cause);
            }
        }
        let may_move = self.is_hosts && self.access == Access::User;
        let Some(identity) = state.identity.filter(|_| may_move) else {
            return StoreError::Damaged(cause);
        };
        state.close();
        match damage::set_aside(&self.path, identity) {
            Ok(Some(to)) => StoreError::SetAside { cause, to },
            Ok(None) | Err(_) => StoreError::Damaged(cause),
        }
    }

    fn connect(&self, state: &mut State, timeout: Duration) -> Result<(), StoreError> {
        if state.connection.is_some() {
            return Ok(());
        }
        state.connection = match self.access {
            Access::Homeless => None,
            Access::Memory => Some(open::in_memory()?),
            Access::System => Some(self.opened(state, |it| open::read_only_within(it, timeout))?),
            Access::User | Access::Frozen if self.path.try_exists().is_ok_and(|it| !it) => None,
            Access::User | Access::Frozen => {
                let opened = self.opened(state, |path| open::existing(path, timeout))?;
                let Some((mut connection, format)) = opened else { return Ok(()) };
                if format < FORMAT && self.access == Access::User {
                    open::prepare_for_writing(&mut connection, timeout)?;
                } else {
                    open::require_current(format)?;
                }
                Some(connection)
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
            Access::User => self.let_go_if_replaced(state),
            Access::Memory => state.is_ready_to_write = true,
            Access::Frozen | Access::System => return Err(StoreError::ReadOnly),
            Access::Homeless => return Err(StoreError::Homeless),
        }
        // Its permissions may have changed since.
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
            let prepared = open::prepare_for_writing(&mut connection, timeout);
            if prepared.is_err() {
                // It may have no tables, so it must not serve a read.
                state.close();
            }
            prepared?;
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
        let _in_place = (self.access == Access::User).then(|| damage::hold_in_place(&self.path));
        let before = Identity::of(&self.path);
        let result = open(&self.path);
        state.identity = before.or_else(|| Identity::of(&self.path));
        state.is_ready_to_write = false;
        result
    }

    /// SQLite would go on writing to a file that was deleted or set aside, and reading an
    /// immutable one that has changed.
    fn let_go_if_replaced(&self, state: &mut State) {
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
        let Self { is_blocked, closings, .. } = *self;
        *self = Self { is_blocked, closings: closings + 1, ..Self::default() };
    }
}

impl fork::Watcher for LazyConnection {
    /// A child that inherits a connection has none of its locks, and its rows vanish when the
    /// parent closes. Opening another does not help: SQLite shares locks within a process.
    fn before_fork(&self) {
        if self.access != Access::Memory {
            self.close();
        }
    }
}

fn is_read_only(connection: &Connection) -> bool {
    connection.is_readonly(MAIN_DB).unwrap_or(true)
}

/// A number that moves when another connection commits.
fn data_version(connection: &Connection) -> Option<i64> {
    connection.prepare_cached("PRAGMA data_version").ok()?.query_row([], |row| row.get(0)).ok()
}
