//! A directory that nodes share with no locks and no server. Each writes a local store, publishes
//! its new rows as immutable segments, and takes in those of the others.

mod compact;
mod directory;
#[cfg(feature = "fuzzing")]
pub(super) mod fuzz;
mod heal;
mod inbox;
mod mount;
mod outbox;
mod part;
mod paths;
mod segment;
#[cfg(test)]
mod tests;
mod thread;

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use rusqlite::{Connection, OptionalExtension};

pub(crate) use paths::{Intent, SyncPaths};
pub(crate) use thread::SyncThread;

use self::directory::Directory;
use super::recovery::damage::Identity;
use super::{Access, LazyConnection, Store};
use crate::{Error, Result, StoreErrorKind};

/// The name of a segment, or of a part in one.
type Id = u128;

/// A segment that is being published, or a transaction that receives, ends after this many rows.
const BATCH_ROWS: usize = 4096;
/// On average, one publication in this many is followed by a compaction, so that few nodes compact
/// at once.
const COMPACTION_ODDS: Id = 16;

/// A directory that is new to the store may lack any of its rows.
const START_AFRESH: &str = "
    DELETE FROM sharing;
    DELETE FROM seen;
    DELETE FROM segment;
    INSERT OR IGNORE INTO outbox SELECT problem, run, seq FROM measurement;
    INSERT OR IGNORE INTO outbox SELECT problem, run, seq FROM decision;";

/// What one sync published and received.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Traffic {
    pub published: usize,
    /// Rows in the parts that were new, whether or not the store had them.
    pub received: usize,
    /// The kind of failure and the reason for each segment that was skipped.
    pub unreadable: Vec<(StoreErrorKind, String)>,
}

impl Traffic {
    /// Fails if a segment of `directory` was skipped.
    fn require_whole(self, directory: &Path) -> Result<Self> {
        match self.unreadable.first() {
            Some((kind, cause)) => Err(Error::store(directory, *kind, cause)),
            None => Ok(self),
        }
    }
}

/// A segment's file, and why it could not be read.
type Unreadable = (Option<Identity>, (StoreErrorKind, String));

/// A local store and its shared directory. Any number of these may work on the two at once.
pub(crate) struct Replicator {
    /// The replicator has its own connection, so a handle notices received rows like any other
    /// write.
    local: Store,
    directory: Directory,
    remote_file: Option<PathBuf>,
    owes_compaction: AtomicBool,
    /// The segments that are damaged or too new. They are read again only if their file changes.
    unreadable: Mutex<HashMap<Id, Unreadable>>,
}

impl Replicator {
    /// Creates a replicator without opening any file.
    pub fn new(paths: &SyncPaths) -> Self {
        Self {
            local: Store::new(&paths.local, Access::User, None),
            directory: Directory::new(&paths.directory, paths.intent),
            remote_file: paths.remote_file.clone(),
            owes_compaction: AtomicBool::new(false),
            unreadable: Mutex::default(),
        }
    }

    /// Creates the replicator of a host's open store. A lock costs the two of them one wait.
    fn beside(host: &Store, paths: &SyncPaths) -> Self {
        Self { local: Store::with_connection(host.file.companion(), None), ..Self::new(paths) }
    }

    /// Creates a replicator for a reader, which waits for a lock no longer than a host does.
    fn for_reader(paths: &SyncPaths) -> Self {
        let file = LazyConnection::new(&paths.local, Access::User, true).companion();
        Self { local: Store::with_connection(file, None), ..Self::new(paths) }
    }

    /// Publishes, receives, heals, and now and then compacts. It receives even if it cannot publish.
    pub fn sync(&self) -> Result<Traffic> {
        self.exchange(false)
    }

    /// Like [`Self::sync_all`], but it reads the whole directory to find the rows that are lost.
    #[cfg(feature = "formats")]
    pub fn sync_thoroughly(&self) -> Result<Traffic> {
        self.exchange(true)?.require_whole(self.directory.path())
    }

    fn exchange(&self, is_thorough: bool) -> Result<Traffic> {
        let published = self.publish();
        let received = self.join().and_then(|()| Ok((self.held_segments()?, self.take_all()?)));
        let traffic = published.and_then(|published| {
            let (held, (mut traffic, listing)) = received?;
            let published = published + self.heal(held, &listing, is_thorough)?;
            if is_thorough && !traffic.unreadable.is_empty() {
                // The segments that were skipped may have been mended just now.
                let again = self.take_all()?.0;
                traffic = Traffic { received: traffic.received + again.received, ..again };
            }
            Ok(Traffic { published, ..traffic })
        });
        self.compact_if_owed();
        traffic
    }

    /// Like [`Self::sync`], but a segment that cannot be read is an error.
    pub fn sync_all(&self) -> Result<Traffic> {
        self.sync()?.require_whole(self.directory.path())
    }

    pub fn compact_if_owed(&self) {
        if self.owes_compaction.swap(false, Ordering::Relaxed)
            && let Err(error) = compact::compact_small_segments(&self.directory)
        {
            log::info!("{}", self.error(error));
        }
    }

    /// Publishes the rows that no segment has yet, and counts them.
    pub fn publish(&self) -> Result<usize> {
        self.join()?;
        if self.local.file.is_blocked() {
            // Rows that cannot be marked as published would go into a new segment on every call.
            self.local.write(|_| Ok(()))?;
        }
        let mut count = 0;
        while let Some(publication) = self.local.read(outbox::next)? {
            let bytes = publication.part.encode().map_err(|error| self.error(error))?;
            let id = self.directory.publish(&bytes).map_err(|error| self.error(error))?;
            // If the process is killed before this write, the rows are merely published twice.
            self.local.write(|connection| publication.mark_published(connection, id))?;
            self.owes_compaction.fetch_or(id.is_multiple_of(COMPACTION_ODDS), Ordering::Relaxed);
            count += publication.part.len();
        }
        Ok(count)
    }

    /// Rewrites the directory as one segment. Gives the number of segments before and after.
    #[cfg(feature = "formats")]
    pub fn compact(&self) -> Result<[usize; 2]> {
        compact::compact_all(&self.directory).map_err(|error| self.error(error))
    }

    /// Makes the store track its rows for this directory, unless it does already.
    fn join(&self) -> Result<()> {
        let identity = self.directory.identity().map_err(|error| self.error(error))?;
        let identity = identity.to_le_bytes();
        // The poll closes a file that was deleted or set aside.
        self.local.has_changed();
        // The write below also upgrades a store that has joined under an older format.
        if self.local.read(joined_directory)? == Some(identity)
            && self.local.read(|connection| has_table(connection, "segment"))?
        {
            return Ok(());
        }
        self.local.write(|connection| {
            connection.execute_batch(include_str!("../../../schema/sharing.sql"))?;
            if joined_directory(connection)? != Some(identity) {
                connection.execute_batch(START_AFRESH)?;
                connection.execute("INSERT INTO sharing VALUES (?, 0)", [identity])?;
            }
            Ok(())
        })
    }

    fn error(&self, cause: io::Error) -> Error {
        error_at(self.directory.path(), cause)
    }
}

impl Store {
    /// Whether the store has synced with a directory, to which its next sync will publish.
    #[cfg(feature = "formats")]
    pub fn has_joined(&self) -> Result<bool> {
        Ok(self.read(joined_directory)?.is_some())
    }
}

fn joined_directory(connection: &Connection) -> rusqlite::Result<Option<[u8; 16]>> {
    if !has_table(connection, "sharing")? {
        return Ok(None);
    }
    let mut query = connection.prepare_cached("SELECT directory FROM sharing")?;
    query.query_row([], |row| row.get(0)).optional()
}

fn has_table(connection: &Connection, name: &str) -> rusqlite::Result<bool> {
    connection.prepare_cached("SELECT 1 FROM sqlite_schema WHERE name = ?")?.exists([name])
}

fn error_at(path: &Path, cause: io::Error) -> Error {
    Error::store(path, segment::kind_of(&cause), cause)
}
