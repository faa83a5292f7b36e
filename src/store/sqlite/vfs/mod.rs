//! The SQLite VFS through which finddb opens its stores. No other connection uses it.
//!
//! SQLite's POSIX locks belong to the process. Two copies of SQLite in one process would not
//! exclude each other, and closing any descriptor of a file would drop the locks of both. This VFS
//! is SQLite's `unix` VFS with the locking methods of each database file replaced by [`Locks`].

mod locks;
#[cfg(test)]
mod tests;

use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::sync::LazyLock;

use rusqlite::ffi::{self, SQLITE_OK, sqlite3_file, sqlite3_io_methods, sqlite3_vfs};

use self::locks::Locks;

const UNIX: &CStr = c"unix";
const NAME: &CStr = c"finddb";

/// What this VFS adds to a database file. The file's `pMethods` points to it, so `methods` must be
/// the first field. SQLite never calls two methods of one file at once.
#[repr(C)]
struct Extension {
    methods: sqlite3_io_methods,
    unix: sqlite3_io_methods,
    locks: Locks,
}

/// Registers the VFS once, and returns the name to open a store with. That is SQLite's own VFS if
/// the kernel has no open file description locks.
pub(super) fn name() -> &'static CStr {
    static IS_REGISTERED: LazyLock<bool> = LazyLock::new(|| {
        // SAFETY: SQLite's own VFS is static, and ours is leaked, so both outlive every connection.
        locks::are_supported()
            && unsafe {
                ffi::sqlite3_vfs_find(UNIX.as_ptr()).as_ref().is_some_and(|unix| {
                    let ours = sqlite3_vfs { zName: NAME.as_ptr(), xOpen: Some(open), ..*unix };
                    ffi::sqlite3_vfs_register(Box::leak(Box::new(ours)), 0) == SQLITE_OK
                })
            }
    });
    if *IS_REGISTERED { NAME } else { UNIX }
}

unsafe extern "C" fn open(
    _: *mut sqlite3_vfs,
    name: *const c_char,
    file: *mut sqlite3_file,
    flags: c_int,
    out_flags: *mut c_int,
) -> c_int {
    // SAFETY: the arguments are those of `xOpen`, and `file` has the size that `unix` asks for. A
    // file that opened has methods, and SQLite closes one that has methods even if `xOpen` fails.
    unsafe {
        let (vfs, mut granted) = (ffi::sqlite3_vfs_find(UNIX.as_ptr()), 0);
        let Some(open) = (*vfs).xOpen else { return ffi::SQLITE_CANTOPEN };
        let status = open(vfs, name, file, flags, &mut granted);
        if let Some(out_flags) = out_flags.as_mut() {
            *out_flags = granted;
        }
        // SQLite locks no journal, WAL or temporary file.
        if status != SQLITE_OK || name.is_null() || flags & ffi::SQLITE_OPEN_MAIN_DB == 0 {
            return status;
        }
        let path = OsStr::from_bytes(CStr::from_ptr(name).to_bytes());
        let is_writable = granted & ffi::SQLITE_OPEN_READWRITE != 0;
        let Ok(locks) = Locks::open(path.as_ref(), is_writable) else {
            return ffi::SQLITE_CANTOPEN;
        };
        let unix = *(*file).pMethods;
        let methods = sqlite3_io_methods {
            xClose: Some(close),
            xLock: Some(lock),
            xUnlock: Some(unlock),
            xCheckReservedLock: Some(check_reserved_lock),
            xShmMap: Some(shm_map),
            xShmLock: Some(shm_lock),
            xShmUnmap: Some(shm_unmap),
            ..unix
        };
        (*file).pMethods = Box::into_raw(Box::new(Extension { methods, unix, locks })).cast();
        SQLITE_OK
    }
}

/// Runs one method of a file, and turns its result into SQLite's status code.
///
/// # Safety
/// [`open`] must have extended the file, and the file must still be open.
unsafe fn with(
    file: *mut sqlite3_file,
    method: impl FnOnce(&mut Locks, &sqlite3_io_methods) -> locks::Result,
) -> c_int {
    // SAFETY: the caller promises that `pMethods` is a live extension.
    let extension = unsafe { &mut *(*file).pMethods.cast::<Extension>().cast_mut() };
    method(&mut extension.locks, &extension.unix).err().unwrap_or(SQLITE_OK)
}

fn checked(status: Option<c_int>) -> locks::Result {
    status.filter(|&it| it == SQLITE_OK).map(drop).ok_or(status.unwrap_or(ffi::SQLITE_IOERR))
}

unsafe extern "C" fn close(file: *mut sqlite3_file) -> c_int {
    // SAFETY: `open` made this box, and SQLite closes a file once and does not use it afterwards.
    unsafe {
        let extension = Box::from_raw((*file).pMethods.cast::<Extension>().cast_mut());
        extension.unix.xClose.map_or(SQLITE_OK, |close| close(file))
    }
}

unsafe extern "C" fn lock(file: *mut sqlite3_file, level: c_int) -> c_int {
    // SAFETY: only an open, extended file has this method.
    unsafe { with(file, |locks, _| locks.raise(level)) }
}

unsafe extern "C" fn unlock(file: *mut sqlite3_file, level: c_int) -> c_int {
    // SAFETY: only an open, extended file has this method.
    unsafe { with(file, |locks, _| locks.lower(level)) }
}

unsafe extern "C" fn check_reserved_lock(file: *mut sqlite3_file, out: *mut c_int) -> c_int {
    // SAFETY: only an open, extended file has this method, and `out` points to an integer.
    unsafe { with(file, |locks, _| locks.is_reserved().map(|it| out.write(it.into()))) }
}

unsafe extern "C" fn shm_map(
    file: *mut sqlite3_file,
    region: c_int,
    size: c_int,
    extend: c_int,
    out: *mut *mut c_void,
) -> c_int {
    // SAFETY: only an open, extended file has this method, and the arguments are passed on as is.
    unsafe {
        out.write(std::ptr::null_mut());
        with(file, |locks, unix| {
            locks.attach_wal_index()?;
            checked(unix.xShmMap.map(|map| map(file, region, size, extend, out)))
        })
    }
}

unsafe extern "C" fn shm_lock(file: *mut sqlite3_file, at: c_int, n: c_int, flags: c_int) -> c_int {
    // SAFETY: only an open, extended file has this method.
    unsafe { with(file, |locks, _| locks.lock_wal_index(at, n, flags)) }
}

unsafe extern "C" fn shm_unmap(file: *mut sqlite3_file, delete: c_int) -> c_int {
    // SAFETY: only an open, extended file has this method, and the arguments are passed on as is.
    unsafe {
        with(file, |locks, unix| {
            // The mapping goes first, because the index may be truncated once it is unlocked.
            let status = unix.xShmUnmap.map(|unmap| unmap(file, delete));
            locks.detach_wal_index();
            checked(status)
        })
    }
}
