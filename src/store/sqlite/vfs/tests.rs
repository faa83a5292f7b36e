use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;
use rusqlite::{Connection, ErrorCode, ffi};
use rustix::process::{FlockType, fcntl_getlk};

use crate::store::sqlite::open::{read_only, sibling, writable};

fn scratch() -> (tempfile::TempDir, PathBuf) {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("user.db");
    (directory, path)
}

/// Whether another copy of SQLite in this process would find a lock. This also closes a descriptor
/// of the file, which drops every POSIX lock that the process has on it.
fn looks_locked(path: &Path) -> bool {
    fcntl_getlk(File::open(path).unwrap(), &FlockType::WriteLock.into()).unwrap().is_some()
}

#[test]
fn locks_show_to_the_rest_of_the_process_and_outlast_its_closes() {
    let (_directory, path) = scratch();
    let (first, second) = (writable(&path).unwrap(), writable(&path).unwrap());
    drop(first);
    for file in [&path, &path, &sibling(&path, "-shm"), &sibling(&path, "-shm")] {
        assert!(looks_locked(file), "{}", file.display());
    }
    // The last connection must get an exclusive lock, or the WAL would stay.
    second.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false).unwrap();
    drop(second);
    assert!(!looks_locked(&path) && !sibling(&path, "-wal").exists());
}

#[test]
fn a_reader_that_came_first_does_not_keep_a_writer_out() {
    let (_directory, path) = scratch();
    drop(writable(&path).unwrap());
    // With a WAL beside it, the file is opened read-only.
    std::fs::write(sibling(&path, "-wal"), "").unwrap();
    let (reader, writer) = (read_only(&path).unwrap(), writable(&path).unwrap());
    writer.execute("INSERT INTO phrase (text) VALUES ('seen')", []).unwrap();
    let text = reader.query_row("SELECT text FROM phrase", [], |row| row.get(0));
    assert_eq!(text, Ok("seen".to_owned()));
    drop(reader);
    assert!(looks_locked(&path));
    writer.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false).unwrap();
    drop(writer);
    assert!(!sibling(&path, "-wal").exists());
}

#[test]
fn our_locks_and_sqlites_own_exclude_each_other_in_both_journal_modes() {
    for mode in ["WAL", "DELETE"] {
        let (_directory, path) = scratch();
        let ours = writable(&path).unwrap();
        ours.pragma_update(None, "journal_mode", mode).unwrap();
        let (also_ours, plain) = (open_as_is(&path), Connection::open(&path).unwrap());
        for (holder, other) in [(&ours, &plain), (&plain, &ours), (&ours, &also_ours)] {
            let is_busy = |sql| {
                let error = other.execute_batch(sql).err();
                error.is_some_and(|it| it.sqlite_error_code() == Some(ErrorCode::DatabaseBusy))
            };
            other.busy_timeout(Duration::ZERO).unwrap();
            holder.execute_batch("BEGIN IMMEDIATE").unwrap();
            assert!(is_busy("BEGIN IMMEDIATE") && !is_busy("SELECT * FROM phrase"), "{mode}");
            holder.execute_batch("COMMIT; BEGIN EXCLUSIVE").unwrap();
            assert_eq!(is_busy("SELECT * FROM phrase"), mode == "DELETE");
            holder.execute_batch("UPDATE problem_counter SET last = last + 1; COMMIT").unwrap();
            other.execute_batch("UPDATE problem_counter SET last = last + 1").unwrap();
        }
        assert_eq!(plain.query_row("SELECT last FROM problem_counter", [], |it| it.get(0)), Ok(6));
    }
}

fn open_as_is(path: &Path) -> Connection {
    Connection::open_with_flags_and_vfs(path, Default::default(), super::name()).unwrap()
}

#[test]
fn a_hosts_own_database_is_left_as_sqlite_made_it() {
    let (directory, path) = scratch();
    let store = writable(&path).unwrap();
    store.execute_batch("BEGIN IMMEDIATE").unwrap();
    // SAFETY: the default VFS is static, and the names end with a NUL.
    unsafe {
        let default = ffi::sqlite3_vfs_find(std::ptr::null());
        assert_eq!(std::ffi::CStr::from_ptr((*default).zName), c"unix");
        for (name, libcs) in [(c"fcntl", libc::fcntl as *const ()), (c"close", libc::close as _)] {
            let used = (*default).xGetSystemCall.unwrap()(default, name.as_ptr()).unwrap();
            assert_eq!(used as *const (), libcs, "{name:?}");
        }
    }
    let hosts = directory.path().join("host.db");
    let connection = Connection::open(&hosts).unwrap();
    connection.execute_batch("CREATE TABLE t (a); BEGIN EXCLUSIVE").unwrap();
    // A process does not see its own POSIX locks, which are the kind that SQLite takes.
    assert!(!looks_locked(&hosts) && looks_locked(&path));
}
