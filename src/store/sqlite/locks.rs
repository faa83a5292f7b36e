//! Lets two copies of this library in one process share a store.
//!
//! SQLite's POSIX locks belong to the process. Two copies of SQLite would not exclude each other,
//! and closing the file anywhere in the process would drop the locks of both. So for stores, and
//! for no other file, SQLite's calls become Linux's locks on open file descriptions. Those belong
//! to this copy, and also exclude other programs' POSIX locks.

#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
pub(crate) use linux::private;

#[cfg(not(all(target_os = "linux", target_pointer_width = "64")))]
pub(crate) fn private<T>(open: impl FnOnce() -> T) -> T {
    open()
}

#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
mod linux {
    use std::cell::Cell;
    use std::collections::BTreeMap;
    use std::ffi::{CStr, OsStr, c_char, c_int};
    use std::os::unix::ffi::OsStrExt;
    use std::os::unix::fs::MetadataExt;
    use std::sync::{Mutex, Once};

    use rusqlite::ffi::sqlite3_vfs_find;

    use crate::os::lock;

    type Inode = (u64, u64);

    struct Opened {
        inode: Inode,
        is_writable: bool,
        /// Counts the opens. Descriptors are reused, so their numbers give no order.
        turn: u64,
        /// If it only reads, its locks. They move when a writable sibling appears.
        read_locks: Vec<libc::flock>,
    }

    /// SQLite's descriptors of stores and of their logs' indexes.
    static FILES: Mutex<BTreeMap<c_int, Opened>> = Mutex::new(BTreeMap::new());

    thread_local! {
        static IS_OPENING: Cell<bool> = const { Cell::new(false) };
    }

    /// Gives the database that `open` opens locks of this copy's own.
    pub fn private<T>(open: impl FnOnce() -> T) -> T {
        static INSTALL: Once = Once::new();
        INSTALL.call_once(|| {
            replace(c"close", close as *const ());
            replace(c"fcntl", fcntl as *const ());
            replace(c"open", self::open as *const ());
        });
        IS_OPENING.set(true);
        let opened = open();
        IS_OPENING.set(false);
        opened
    }

    fn replace(name: &CStr, function: *const ()) {
        // SAFETY: a VFS lives for good, and SQLite casts each function back to its own type.
        unsafe {
            let vfs = sqlite3_vfs_find(c"unix".as_ptr());
            if let Some(set) = vfs.as_ref().and_then(|vfs| vfs.xSetSystemCall) {
                let function = std::mem::transmute::<*const (), unsafe extern "C" fn()>(function);
                set(vfs, name.as_ptr(), Some(function));
            }
        }
    }

    unsafe extern "C" fn open(path: *const c_char, flags: c_int, mode: c_int) -> c_int {
        // SAFETY: SQLite passes what `open` takes.
        let (fd, path) = unsafe { (libc::open(path, flags, mode), CStr::from_ptr(path)) };
        // SAFETY: `stat` is plain data, which `fstat` fills in.
        let mut status: libc::stat = unsafe { std::mem::zeroed() };
        // SAFETY: as above.
        if fd < 0 || unsafe { libc::fstat(fd, &mut status) } != 0 {
            return fd;
        }
        let inode = (status.st_dev, status.st_ino);
        let indexed = path.to_bytes().strip_suffix(b"-shm").map(OsStr::from_bytes);
        let indexed = indexed.and_then(|database| std::fs::metadata(database).ok());
        let database = indexed.map_or(inode, |file| (file.dev(), file.ino()));
        let mut files = lock(&FILES);
        if IS_OPENING.get() || files.values().any(|file| file.inode == database) {
            let turn = files.values().map(|file| file.turn + 1).max().unwrap_or(0);
            let is_writable = flags & libc::O_ACCMODE != libc::O_RDONLY;
            files.insert(fd, Opened { inode, is_writable, turn, read_locks: Vec::new() });
        }
        fd
    }

    unsafe extern "C" fn close(fd: c_int) -> c_int {
        lock(&FILES).remove(&fd);
        // SAFETY: the descriptor is SQLite's to close.
        unsafe { libc::close(fd) }
    }

    /// SQLite counts one lock for all its descriptors of a file, and may take it through one and
    /// release it through another. It closes none of them while a lock is held.
    ///
    /// Linux passes a variadic function's third word just as it does this one's.
    unsafe extern "C" fn fcntl(fd: c_int, command: c_int, request: *mut libc::flock) -> c_int {
        // SAFETY: SQLite passes what `fcntl` takes, and the two kinds of lock take the same.
        let call = move |fd, command| unsafe { libc::fcntl(fd, command, request) };
        let own_command = match command {
            libc::F_SETLK => libc::F_OFD_SETLK,
            libc::F_GETLK => libc::F_OFD_GETLK,
            _ => return call(fd, command),
        };
        let mut files = lock(&FILES);
        let Some(inode) = files.get(&fd).map(|file| file.inode) else { return call(fd, command) };
        let mut siblings: Vec<_> = files.iter_mut().filter(|(_, it)| it.inode == inode).collect();
        siblings.sort_by_key(|(_, file)| (!file.is_writable, file.turn));
        let Some((&mut (&holder, ref mut file), others)) = siblings.split_first_mut() else {
            return call(fd, command);
        };
        for (other, it) in others {
            it.read_locks.retain(|&held| !hand_over(held, **other, holder));
        }
        // SAFETY: for these commands the pointer leads to a `flock`.
        let wanted = unsafe {
            (&raw mut (*request).l_pid).write(0);
            request.read()
        };
        let status = call(holder, own_command);
        if status == -1 && std::io::Error::last_os_error().raw_os_error() == Some(libc::EINVAL) {
            // The kernel, or a sandbox that stands for it, has no such locks.
            return call(fd, command);
        }
        if status == 0 && command == libc::F_SETLK && !file.is_writable {
            // SQLite never releases only a part of a read lock.
            let end = if wanted.l_len == 0 { i64::MAX } else { wanted.l_start + wanted.l_len };
            file.read_locks.retain(|held| !(wanted.l_start..end).contains(&held.l_start));
            file.read_locks.extend((c_int::from(wanted.l_type) == libc::F_RDLCK).then_some(wanted));
        }
        status
    }

    /// Moves a read lock, and says whether it could.
    fn hand_over(held: libc::flock, from: c_int, to: c_int) -> bool {
        // SAFETY: the pointer leads to a `flock`.
        let set = |fd, it: libc::flock| unsafe { libc::fcntl(fd, libc::F_OFD_SETLK, &it) == 0 };
        set(to, held) && set(from, libc::flock { l_type: libc::F_UNLCK as _, ..held })
    }

    #[cfg(test)]
    mod tests {
        use std::fs::File;
        use std::os::fd::AsRawFd;
        use std::path::Path;

        use crate::store::sqlite::open::{read_only, sibling, writable};

        /// Whether another SQLite in this process would find a lock. Like that, it closes the file.
        fn looks_locked(path: &Path) -> bool {
            let file = File::open(path).unwrap();
            // SAFETY: `flock` is plain data, and the descriptor is open.
            unsafe {
                let mut probe = libc::flock { l_type: libc::F_WRLCK as _, ..std::mem::zeroed() };
                assert_eq!(libc::fcntl(file.as_raw_fd(), libc::F_GETLK, &mut probe), 0);
                probe.l_type != libc::F_UNLCK as libc::c_short
            }
        }

        #[test]
        fn locks_show_to_the_rest_of_the_process_and_outlast_its_closes() {
            let directory = tempfile::tempdir().unwrap();
            let path = directory.path().join("user.db");
            let (first, second) = (writable(&path).unwrap(), writable(&path).unwrap());
            drop(first);
            for file in [&path, &path, &sibling(&path, "-shm"), &sibling(&path, "-shm")] {
                assert!(looks_locked(file), "{}", file.display());
            }
            // The last one must get the file to itself, or the log would stay.
            second.set_db_config(KEEP_LOG, false).unwrap();
            drop(second);
            assert!(!looks_locked(&path) && !sibling(&path, "-wal").exists());
        }

        const KEEP_LOG: rusqlite::config::DbConfig =
            rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;

        #[test]
        fn a_reader_that_came_first_does_not_keep_a_writer_out() {
            let directory = tempfile::tempdir().unwrap();
            let path = directory.path().join("user.db");
            drop(writable(&path).unwrap());
            // With a log beside it, the file is opened for reading only.
            std::fs::write(sibling(&path, "-wal"), "").unwrap();
            let (reader, writer) = (read_only(&path).unwrap(), writable(&path).unwrap());
            writer.execute("INSERT INTO phrase (text) VALUES ('seen')", []).unwrap();
            let text = reader.query_row("SELECT text FROM phrase", [], |row| row.get(0));
            assert_eq!(text, Ok("seen".to_owned()));
            drop(reader);
            assert!(looks_locked(&path));
            writer.set_db_config(KEEP_LOG, false).unwrap();
            drop(writer);
            assert!(!sibling(&path, "-wal").exists());
        }
    }
}
