//! Decides whether a store is shared, and where its local file is.

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use super::directory::Directory;
use super::mount::{is_networked, is_on_a_server};
use super::{Replicator, error_at};
use crate::hash::stable_hash;
use crate::os::paths;
use crate::store::recovery::damage;
use crate::store::sqlite::open;
use crate::store::{Access, Store};
use crate::{Error, Result, StoreErrorKind};

/// The shared directory that replaces a store on a network file system has the store's name and
/// this suffix.
const SUFFIX: &str = ".shared";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Intent {
    /// The directory is made if it is missing.
    Write,
    /// The directory stays as it is, but a local store takes in its rows.
    Read,
    /// Only a mirror is written, and a segment that cannot be read is an error.
    Replay,
}

#[derive(Debug, Clone)]
pub(crate) struct SyncPaths {
    pub local: PathBuf,
    pub directory: PathBuf,
    pub(super) intent: Intent,
    /// The store that a mirror stands in for. If it exists, its rows are read and it is left alone.
    pub(super) remote_file: Option<PathBuf>,
}

impl SyncPaths {
    /// Returns `None` if the store is an ordinary local file and no shared directory is named.
    pub fn of(
        store: Option<&Path>,
        directory: Option<&Path>,
        intent: Intent,
    ) -> Result<Option<Self>> {
        if let Some(directory) = store.filter(|it| Directory::is_at(it)) {
            return Self::mirror(directory, intent).map(Some);
        }
        let store = store.map(damage::resolved);
        // An existing directory also counts, so that the file server, to which the path is local,
        // agrees with its clients.
        let is_remote = |it: &&Path| is_networked(it) || open::sibling(it, SUFFIX).is_dir();
        let remote = store.as_deref().filter(is_remote);
        let exists = |store: &Path| store.exists() || open::sibling(store, SUFFIX).exists();
        let directory = match (directory, remote) {
            // A reader must get an error for a missing directory, and not an empty mirror.
            (Some(named), _) if intent != Intent::Write && !named.is_dir() => {
                let why = "there is no such directory";
                return Err(Error::store(named, StoreErrorKind::NotFound, why));
            }
            (None, Some(store)) if intent != Intent::Write && !exists(store) => return Ok(None),
            (Some(named), _) => named.to_owned(),
            (None, Some(store)) => open::sibling(store, SUFFIX),
            (None, None) => return Ok(None),
        };
        let remote_file = remote.and_then(|it| std::path::absolute(it).ok());
        Ok(Some(match store.filter(|_| remote_file.is_none() && intent != Intent::Replay) {
            Some(local) => Self { local, directory, intent, remote_file },
            None => Self { remote_file, ..Self::mirror(&directory, intent)? },
        }))
    }

    /// Pairs a directory with its mirror, a local store that this user's processes on this node
    /// share.
    pub fn mirror(directory: &Path, intent: Intent) -> Result<Self> {
        let attempt = || -> io::Result<PathBuf> {
            let identity = Directory::new(directory, intent).identity()?;
            // The name includes the path, because a copy of a directory has the same identity.
            let path = directory.canonicalize().or_else(|_| std::path::absolute(directory))?;
            let name = stable_hash([&identity.to_le_bytes(), path.as_os_str().as_encoded_bytes()]);
            Ok(local_directory()?.join(format!("{name:032x}.db")))
        };
        let former = attempt().map_err(|error| error_at(directory, error))?;
        // Each format has its own mirror, since an older release may still run on this node.
        let local = former.with_extension(format!("{}.db", open::FORMAT));
        if intent == Intent::Write
            && former.exists()
            && !local.exists()
            && let Err(error) = take_over(&former, &local)
        {
            log::warn!("{error}; going on without its unpublished rows");
        }
        Ok(Self { local, directory: directory.to_owned(), intent, remote_file: None })
    }

    /// The file to read for a store that is only read: itself, or an up-to-date mirror if it is a
    /// shared directory or has one in its place. `intent` says whether a segment that cannot be read
    /// is an error.
    pub fn readable(store: &Path, intent: Intent) -> Result<PathBuf> {
        Self::behind(store, intent)?.map_or_else(|| Ok(store.to_owned()), Self::refreshed)
    }

    /// Returns `None` unless `store` is a shared directory or has one in its place.
    pub fn behind(store: &Path, intent: Intent) -> Result<Option<Self>> {
        if Directory::is_at(store) || open::sibling(&damage::resolved(store), SUFFIX).is_dir() {
            return Self::of(Some(store), None, intent);
        }
        Ok(None)
    }

    /// Reads all segments, even those whose rows this node has, and says what is wrong with them.
    #[cfg(feature = "formats")]
    pub fn check_segments(&self) -> Result<Vec<String>> {
        let directory = Directory::new(&self.directory, self.intent);
        let finding = |id| {
            let error = directory.verify(id).err();
            let error = error.filter(|it| !super::directory::has_vanished(it))?;
            Some(directory.describe(id, &error))
        };
        let segments = directory.segments().map_err(|error| error_at(&self.directory, error))?;
        Ok(segments.into_iter().filter_map(finding).collect())
    }

    /// Receives all segments of the directory, and returns the path of the local store.
    pub fn refreshed(self) -> Result<PathBuf> {
        let mut traffic = match self.intent {
            Intent::Read => match Replicator::for_reader(&self).receive() {
                Err(error) if error.store_kind() == StoreErrorKind::Busy => {
                    log::warn!("{error}; going on without other nodes' newest rows");
                    return Ok(self.local);
                }
                result => result?,
            },
            _ => Replicator::new(&self).receive()?,
        };
        if self.intent == Intent::Replay {
            traffic = traffic.require_whole(&self.directory)?;
        }
        for (_, cause) in traffic.unreadable {
            log::warn!("{cause}; going on without it");
        }
        Ok(self.local)
    }
}

/// Copies a mirror of format 1 into a new one, if it holds rows that it has not published.
fn take_over(former: &Path, local: &Path) -> Result<()> {
    let former = Store::open(former, Access::Frozen)?;
    if former.read(|connection| connection.prepare("SELECT 1 FROM outbox")?.exists([]))? {
        Store::user(local)?.merge(&former)?;
    }
    Ok(())
}

fn local_directory() -> io::Result<PathBuf> {
    if let Some(named) = paths::variable("FINDDB_LOCAL_DIR") {
        if is_on_a_server(&named) {
            return Err(io::Error::other("FINDDB_LOCAL_DIR is on a network file system"));
        }
        return Ok(named);
    }
    let user = rustix::process::geteuid().as_raw();
    let roots = [std::env::temp_dir(), "/var/tmp".into(), "/dev/shm".into()].into_iter();
    let local = roots.filter(|it| !is_networked(it)).map(|it| it.join(format!("finddb-{user}")));
    let local = Vec::from_iter(local);
    let is_ours = |path: &&PathBuf| {
        _ = DirBuilder::new().mode(0o700).create(path);
        path.symlink_metadata().is_ok_and(|it| it.is_dir() && it.uid() == user)
    };
    let cause = "there is no local disk for this node's copy: set FINDDB_LOCAL_DIR";
    let chosen = local.iter().find(is_ours).ok_or_else(|| io::Error::other(cause))?;
    static HAS_WARNED: AtomicBool = AtomicBool::new(false);
    if *chosen != local[0] && !HAS_WARNED.swap(true, Ordering::Relaxed) {
        log::warn!(
            "{} is not a directory of yours and cannot be made one, so this node's copy of the \
             shared store is in {}: set FINDDB_LOCAL_DIR to choose the place",
            local[0].display(),
            chosen.display()
        );
    }
    Ok(chosen.clone())
}
