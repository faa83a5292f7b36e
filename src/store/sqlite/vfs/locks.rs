//! SQLite's locking protocol, on Linux's open file description (OFD) locks.
//!
//! Each connection has descriptors of its own, so the kernel alone decides who may lock, and no
//! other descriptor's close drops a lock. The bytes are those that SQLite locks, and OFD locks
//! conflict with POSIX locks, so any other SQLite program can use the file at the same time.

use std::ffi::c_int;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use libc::{F_RDLCK, F_UNLCK, F_WRLCK};
use rusqlite::ffi::{self, SQLITE_LOCK_NONE, SQLITE_LOCK_RESERVED, SQLITE_LOCK_SHARED};

use crate::store::sqlite::open::sibling;

/// The error is an SQLite status code.
pub(super) type Result<T = ()> = std::result::Result<T, c_int>;

/// The offset and the length of a lock. A length of 0 reaches past the end of the file.
type Range = (i64, i64);

const WHOLE_FILE: Range = (0, 0);
// These ranges of the database file are fixed by SQLite's file format.
const PENDING: Range = (0x4000_0000, 1);
const RESERVED: Range = (PENDING.0 + 1, 1);
const SHARED: Range = (PENDING.0 + 2, 510);
/// The WAL index has eight one-byte locks from this offset on.
const WAL_LOCKS: i64 = 120;
/// Every user of the WAL index holds a read lock here. SQLite calls it the dead man's switch.
const WAL_IN_USE: Range = (WAL_LOCKS + 8, 1);

/// The locks of one connection to one database.
pub(super) struct Locks {
    database: File,
    /// One of SQLite's `SQLITE_LOCK_*` levels.
    level: c_int,
    wal_index_path: PathBuf,
    /// The `-shm` file, and whether it is open for writing.
    wal_index: Option<(File, bool)>,
    is_attached: bool,
}

impl Locks {
    pub fn open(path: &Path, is_writable: bool) -> io::Result<Self> {
        Ok(Self {
            database: File::options().read(true).write(is_writable).open(path)?,
            level: SQLITE_LOCK_NONE,
            wal_index_path: sibling(path, "-shm"),
            wal_index: None,
            is_attached: false,
        })
    }

    pub fn raise(&mut self, level: c_int) -> Result {
        let file = &self.database;
        match level {
            _ if level <= self.level => return Ok(()),
            SQLITE_LOCK_SHARED => {
                // A writer that waits for readers holds the pending byte, which keeps new ones out.
                set(file, F_RDLCK, PENDING)?;
                set(file, F_RDLCK, SHARED).and(set(file, F_UNLCK, PENDING))?;
            }
            SQLITE_LOCK_RESERVED => set(file, F_WRLCK, RESERVED)?,
            _ => {
                if self.level == SQLITE_LOCK_RESERVED {
                    set(file, F_WRLCK, PENDING)?;
                    self.level = ffi::SQLITE_LOCK_PENDING;
                }
                set(file, F_WRLCK, SHARED)?;
            }
        }
        self.level = level;
        Ok(())
    }

    pub fn lower(&mut self, level: c_int) -> Result {
        match level {
            _ if level >= self.level => return Ok(()),
            SQLITE_LOCK_SHARED => {
                set(&self.database, F_RDLCK, SHARED)?;
                set(&self.database, F_UNLCK, (PENDING.0, PENDING.1 + RESERVED.1))?;
            }
            _ => set(&self.database, F_UNLCK, WHOLE_FILE)?,
        }
        self.level = level;
        Ok(())
    }

    /// Whether any connection, this one included, is writing in rollback mode.
    pub fn is_reserved(&self) -> Result<bool> {
        Ok(self.level > SQLITE_LOCK_SHARED || held_by_others(&self.database, RESERVED)? != F_UNLCK)
    }

    /// Marks the WAL index as in use. Its first user empties it, since a crash may have torn it.
    /// SQLite's own code, which maps the index afterwards, sees this lock and leaves it as it is.
    pub fn attach_wal_index(&mut self) -> Result {
        if self.is_attached {
            return Ok(());
        }
        let opened = self.wal_index.take().map_or_else(|| self.open_wal_index(), Ok);
        let (file, is_writable) = self.wal_index.insert(opened.or(Err(ffi::SQLITE_CANTOPEN))?);
        match held_by_others(file, WAL_IN_USE)? {
            F_UNLCK if !*is_writable => return Err(ffi::SQLITE_READONLY_CANTINIT),
            F_UNLCK => {
                set(file, F_WRLCK, WAL_IN_USE)?;
                // Three bytes are no valid header. With none left, ext4 would write the file to
                // disk when it is closed. A new file must not grow here, as the disk may be full.
                let is_new = file.metadata().is_ok_and(|it| it.len() == 0);
                if !is_new && file.set_len(3).is_err() {
                    return set(file, F_UNLCK, WAL_IN_USE).and(Err(ffi::SQLITE_IOERR_SHMOPEN));
                }
            }
            F_WRLCK => return Err(ffi::SQLITE_BUSY),
            _ => {}
        }
        set(file, F_RDLCK, WAL_IN_USE)?;
        self.is_attached = true;
        Ok(())
    }

    fn open_wal_index(&self) -> io::Result<(File, bool)> {
        let mut options = File::options();
        options.read(true).custom_flags(libc::O_NOFOLLOW);
        options.mode(self.database.metadata()?.mode() & 0o777);
        let writable = options.clone().write(true).create(true).open(&self.wal_index_path);
        writable.map(|it| (it, true)).or_else(|_| Ok((options.open(&self.wal_index_path)?, false)))
    }

    pub fn lock_wal_index(&self, first: c_int, count: c_int, flags: c_int) -> Result {
        let (file, _) = self.wal_index.as_ref().ok_or(ffi::SQLITE_IOERR_SHMLOCK)?;
        let kind = match flags {
            _ if flags & ffi::SQLITE_SHM_UNLOCK != 0 => F_UNLCK,
            _ if flags & ffi::SQLITE_SHM_SHARED != 0 => F_RDLCK,
            _ => F_WRLCK,
        };
        set(file, kind, (WAL_LOCKS + i64::from(first), count.into()))
    }

    pub fn detach_wal_index(&mut self) {
        // Closing would not unlock while a child that is about to `exec` shares the descriptor.
        _ = self.wal_index.take().map(|(file, _)| set(&file, F_UNLCK, WHOLE_FILE));
        self.is_attached = false;
    }
}

impl Drop for Locks {
    fn drop(&mut self) {
        // Closing alone would not unlock a descriptor that a child still shares.
        _ = self.lower(SQLITE_LOCK_NONE);
    }
}

/// Some sandboxes that stand in for the kernel have no OFD locks.
pub(super) fn are_supported() -> bool {
    let probe =
        File::open("/dev/null").and_then(|it| fcntl(&it, libc::F_OFD_GETLK, F_RDLCK, (0, 1)));
    !probe.is_err_and(|error| error.kind() == io::ErrorKind::InvalidInput)
}

fn set(file: &File, kind: c_int, range: Range) -> Result {
    fcntl(file, libc::F_OFD_SETLK, kind, range).map(drop).map_err(|error| {
        use io::ErrorKind::{Interrupted, PermissionDenied, WouldBlock};
        let is_busy = matches!(error.kind(), WouldBlock | PermissionDenied | Interrupted);
        if is_busy { ffi::SQLITE_BUSY } else { ffi::SQLITE_IOERR_LOCK }
    })
}

/// Returns the kind of lock that another connection holds on the range, or `F_UNLCK`.
fn held_by_others(file: &File, range: Range) -> Result<c_int> {
    fcntl(file, libc::F_OFD_GETLK, F_WRLCK, range).or(Err(ffi::SQLITE_IOERR_LOCK))
}

/// This calls libc because rustix has neither OFD locks nor locks on a range.
fn fcntl(file: &File, command: c_int, kind: c_int, (start, length): Range) -> io::Result<c_int> {
    // SAFETY: zeros are a valid `flock`, both commands take a pointer to one, and the file is open.
    unsafe {
        let mut lock: libc::flock = std::mem::zeroed();
        (lock.l_type, lock.l_start, lock.l_len) = (kind as _, start, length);
        match libc::fcntl(file.as_raw_fd(), command, &raw mut lock) {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(lock.l_type.into()),
        }
    }
}
