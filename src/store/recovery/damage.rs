//! Tells a damaged store from somebody else's file, and moves it out of the way.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::record::today;
use crate::store::sqlite::open::{APPLICATION_ID, sibling};
use crate::store::{FORMAT, StoreError};

const SQLITE_MAGIC: &[u8] = b"SQLite format 3\0";
/// These bytes in SQLite's schema table identify a store even if its header was overwritten.
const OUR_TABLE: &[u8] = b"tableproblem_counterproblem_counter";
pub(crate) const DAMAGED_INFIX: &str = ".damaged-";
/// The suffixes of the files that SQLite keeps beside a database.
const SIDE_FILES: [&str; 3] = ["-wal", "-journal", "-shm"];
const DIRECTORY_LOCK_TIMEOUT: Duration = Duration::from_secs(1);

/// The inode and modification time of the file that a path leads to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Identity {
    pub inode: (u64, u64),
    pub modified: (i64, i64),
}

impl Identity {
    pub fn of(path: &Path) -> Option<Self> {
        let file = fs::metadata(path).ok()?;
        Some(Self { inode: (file.dev(), file.ino()), modified: (file.mtime(), file.mtime_nsec()) })
    }
}

/// Classifies a file that SQLite cannot open, by its first bytes: damaged, newer, or not a store.
pub(crate) fn diagnose(path: &Path, cause: String) -> StoreError {
    let mut start = Vec::new();
    if let Err(error) = File::open(path).and_then(|file| file.take(1 << 16).read_to_end(&mut start))
    {
        return error.into();
    }
    let number = |at: usize| Some(i32::from_be_bytes(*start.get(at..)?.first_chunk()?).into());
    let is_sqlite = start.starts_with(SQLITE_MAGIC) || SQLITE_MAGIC.starts_with(&start);
    match (number(68), number(60)) {
        (Some(APPLICATION_ID), Some(format)) if is_sqlite && format > FORMAT as i64 => {
            StoreError::Newer(format)
        }
        (Some(APPLICATION_ID), _) => StoreError::Damaged(cause),
        (None, _) if is_sqlite => StoreError::Damaged(cause),
        _ if memchr::memmem::find(&start, OUR_TABLE).is_some() => StoreError::Damaged(cause),
        _ => StoreError::refused("it is not a finddb store"),
    }
}

/// Whether a file's header says that it is a store, sound or not.
#[cfg(feature = "formats")]
pub(crate) fn is_store(path: &Path) -> bool {
    let mut header = [0; 72];
    File::open(path).and_then(|mut file| file.read_exact(&mut header)).is_ok()
        && header[68..] == APPLICATION_ID.to_be_bytes()[4..]
}

/// Renames the file with its WAL and journal, and moves any `successor` into its place. Returns
/// `None` if the path no longer leads to the `damaged` file, which means that another process has
/// set it aside already.
pub(crate) fn set_aside(
    path: &Path,
    damaged: Identity,
    successor: Option<&Path>,
) -> io::Result<Option<PathBuf>> {
    let path = resolved(path);
    let _alone = lock_directory(&path, File::try_lock);
    if Identity::of(&path).map(|it| it.inode) != Some(damaged.inode) {
        return Ok(None);
    }
    let name = |number: i64| sibling(&path, &format!("{DAMAGED_INFIX}{number}"));
    let mut number = today().unwrap_or(0);
    while name(number).exists() {
        number += 1;
    }
    let to = name(number);
    // The WAL and the journal are moved first, since a new store would delete them.
    for suffix in SIDE_FILES {
        match fs::rename(sibling(&path, suffix), sibling(&to, suffix)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
    }
    // With a link, there is no moment at which a look-up finds no store, and thus no bans.
    if successor.is_none() || fs::hard_link(&path, &to).is_err() {
        fs::rename(&path, &to)?;
    }
    successor.map_or(Ok(()), |successor| fs::rename(successor, &path))?;
    Ok(Some(to))
}

/// Deletes the WAL and its index if their store is gone. A host that still has them open would
/// otherwise share them with a new store of that name.
#[cfg(feature = "formats")]
pub(crate) fn remove_orphaned_files(path: &Path) -> io::Result<()> {
    let path = resolved(path);
    let _alone = lock_directory(&path, File::try_lock);
    if !path.try_exists()? {
        let files = SIDE_FILES.map(|suffix| sibling(&path, suffix));
        files.iter().filter(|it| it.exists()).try_for_each(fs::remove_file)?;
    }
    Ok(())
}

/// Keeps [`set_aside`] waiting, so that nobody opens a store whose files are half moved.
pub(crate) fn block_set_aside(path: &Path) -> Option<File> {
    lock_directory(&resolved(path), File::try_lock_shared)
}

/// Resolves a symbolic link, because SQLite keeps the WAL beside the link's target.
pub(crate) fn resolved(path: &Path) -> PathBuf {
    let target = path.is_symlink().then(|| fs::canonicalize(path).ok()).flatten();
    target.unwrap_or_else(|| path.to_owned())
}

/// Locks the directory of `path`. Returns `None` if the file system has no such locks, or if the
/// timeout expires.
fn lock_directory(path: &Path, try_lock: fn(&File) -> Result<(), TryLockError>) -> Option<File> {
    let directory = File::open(path.parent()?).ok()?;
    let deadline = Instant::now() + DIRECTORY_LOCK_TIMEOUT;
    loop {
        match try_lock(&directory) {
            Ok(()) => return Some(directory),
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(1));
            }
            Err(_) => return None,
        }
    }
}
