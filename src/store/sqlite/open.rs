//! Opens a store's file, and brings it up to today's format before it is written.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;
use std::time::{Duration, Instant};

use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags, TransactionBehavior};

use crate::store::StoreError;
use crate::store::recovery::damage;

pub(crate) use crate::os::paths::sibling;

/// Format `n` is the schema that the first `n` migrations produce.
const MIGRATIONS: [&str; 2] = [
    include_str!("../../../schema/0001_initial.sql"),
    include_str!("../../../schema/0002_terms.sql"),
];
pub(crate) const FORMAT: usize = MIGRATIONS.len();
/// "FDDB", which tells our files from other SQLite files.
pub(crate) const APPLICATION_ID: i64 = 0x4644_4442;
/// How long a command waits for another writer.
pub(crate) const BUSY_TIMEOUT: Duration = Duration::from_secs(10);
/// Every page size is a multiple of this.
const SMALLEST_PAGE: u64 = 512;

/// Opens a user store for writing, and makes it if need be.
#[cfg(feature = "formats")]
pub(crate) fn writable(path: &Path) -> Result<Connection, StoreError> {
    let mut connection = created(path, BUSY_TIMEOUT)?;
    prepare_for_writing(&mut connection, BUSY_TIMEOUT)?;
    Ok(connection)
}

/// Opens a user store, or makes an empty file for one. [`prepare_for_writing`] comes next.
pub(crate) fn created(path: &Path, timeout: Duration) -> Result<Connection, StoreError> {
    if let Some(directory) = path.parent() {
        std::fs::create_dir_all(directory)?;
        // SQLite would say only that it cannot open the file.
        if path.symlink_metadata().is_err() {
            let (access, flags) = (rustix::fs::Access::WRITE_OK, rustix::fs::AtFlags::EACCESS);
            rustix::fs::accessat(rustix::fs::CWD, directory.join("."), access, flags)
                .map_err(io::Error::from)?;
        }
    }
    has_content(path)?;
    may_create_wal(path).transpose()?;
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE;
    Ok(connect(path, path, flags, timeout)?.0)
}

/// Opens a user store without changing it. `None` if there is none yet.
pub(crate) fn existing(path: &Path, timeout: Duration) -> Result<Option<Connection>, StoreError> {
    if !has_content(path)? {
        return Ok(None);
    }
    // Unlike a read-only connection, a writable one deletes the `-wal` and `-shm` files on closing.
    let (connection, format) =
        connect_or_open_immutable(path, OpenFlags::SQLITE_OPEN_READ_WRITE, timeout)?;
    Ok((format > 0).then_some(connection))
}

pub(crate) fn in_memory() -> Result<Connection, StoreError> {
    let mut connection = Connection::open_in_memory()?;
    migrate(&mut connection, &MIGRATIONS)?;
    Ok(connection)
}

pub(crate) fn read_only(path: &Path) -> Result<Connection, StoreError> {
    read_only_within(path, BUSY_TIMEOUT)
}

pub(crate) fn read_only_within(path: &Path, timeout: Duration) -> Result<Connection, StoreError> {
    // SQLite's own message would not say what is wrong with the path.
    std::fs::metadata(path)?;
    has_content(path)?;
    // Only a writable connection deletes the `-wal` and `-shm` files that it has created.
    let flags = match may_create_wal(path) {
        Some(Ok(())) => OpenFlags::SQLITE_OPEN_READ_WRITE,
        _ => OpenFlags::SQLITE_OPEN_READ_ONLY,
    };
    match connect_or_open_immutable(path, flags, timeout)? {
        (_, 0) => Err(StoreError::refused("it is empty, not a finddb store")),
        (connection, _) => Ok(connection),
    }
}

/// Makes or upgrades the tables, and switches to a write-ahead log.
pub(crate) fn prepare_for_writing(
    connection: &mut Connection,
    timeout: Duration,
) -> Result<(), StoreError> {
    connection.pragma_update(None, "synchronous", "NORMAL")?;
    // Migrating before the switch puts the application id in the file itself, and not only in the
    // WAL.
    if format_of(connection)? < FORMAT {
        migrate(connection, &MIGRATIONS)?;
    }
    switch_to_wal(connection, timeout)?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
    Ok(())
}

/// Fails if a newer finddb has upgraded the store since it was opened.
pub(crate) fn require_known_format(connection: &Connection) -> Result<(), StoreError> {
    match super::read::format(connection)? {
        format if format > FORMAT as i64 => Err(StoreError::Newer(format)),
        _ => Ok(()),
    }
}

/// Keeps the connection from running a WAL checkpoint when it closes.
pub(crate) fn skip_checkpoint_on_close(connection: &Connection) {
    // This fails only for an option that SQLite does not know.
    let _ = connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true);
}

fn has_log(path: &Path, suffix: &str) -> bool {
    std::fs::metadata(sibling(&damage::resolved(path), suffix)).is_ok_and(|log| log.len() > 0)
}

/// Returns `None` unless opening the file would create its `-wal` and `-shm` files, and otherwise
/// whether this user may write the store. A user who may not must not create them: they would stay
/// and belong to that user, which would keep the store's owner from writing.
fn may_create_wal(path: &Path) -> Option<io::Result<()>> {
    if sibling(&damage::resolved(path), "-wal").exists() {
        return None;
    }
    let mut header = [0; 19];
    File::open(path).and_then(|mut file| file.read_exact(&mut header)).ok()?;
    let is_in_wal_mode = header[18] == 2;
    is_in_wal_mode.then(|| File::options().write(true).open(path).map(drop))
}

/// Whether the file exists and is not empty. It fails for truncated files, which SQLite mishandles:
/// SQLite pads a partial page with zeros, treats a file of one byte as empty, and deletes the WAL
/// of an empty file.
fn has_content(path: &Path) -> Result<bool, StoreError> {
    // The WAL is checked first, because a new store gets its first page before its WAL.
    let has_wal = has_log(path, "-wal");
    let length = match std::fs::metadata(path) {
        Ok(file) if file.is_file() => file.len(),
        Ok(_) => return Err(StoreError::refused("it is not a regular file")),
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
        Err(error) => return Err(error.into()),
    };
    // A WAL or a journal repairs a page that a full disk has truncated.
    let is_cut = match length {
        0 | 1 => length == 1 || has_wal,
        _ => !length.is_multiple_of(SMALLEST_PAGE) && !has_wal && !has_log(path, "-journal"),
    };
    if is_cut {
        return Err(damage::diagnose(path, "the file is cut short".to_owned()));
    }
    Ok(length > 0)
}

/// Opens the file as immutable if its `-wal` and `-shm` files cannot or must not be created. An
/// immutable connection would miss the rows in an existing WAL, so then the error is returned.
fn connect_or_open_immutable(
    path: &Path,
    flags: OpenFlags,
    timeout: Duration,
) -> Result<(Connection, usize), StoreError> {
    let open_immutable = || {
        let bytes = path.as_os_str().as_encoded_bytes().iter();
        let escaped: String = bytes.map(|byte| format!("%{byte:02X}")).collect();
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
        connect(path, format!("file:{escaped}?immutable=1").as_ref(), flags, timeout)
    };
    if matches!(may_create_wal(path), Some(Err(_))) {
        return open_immutable();
    }
    connect(path, path, flags, timeout).or_else(|error| {
        if !error.is_unwritable() || has_log(path, "-wal") || has_log(path, "-journal") {
            return Err(error);
        }
        open_immutable().map_err(|second| if second.is_unwritable() { error } else { second })
    })
}

/// Opens the file that SQLite knows as `name`, and reads its format. A file that is refused
/// stays as it is.
fn connect(
    path: &Path,
    name: &Path,
    flags: OpenFlags,
    timeout: Duration,
) -> Result<(Connection, usize), StoreError> {
    let flags = flags | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    #[cfg(all(target_os = "linux", target_pointer_width = "64"))]
    let connection = Connection::open_with_flags_and_vfs(name, flags, super::vfs::name())?;
    #[cfg(not(all(target_os = "linux", target_pointer_width = "64")))]
    let connection = Connection::open_with_flags(name, flags)?;
    connection.busy_timeout(timeout)?;
    connection.set_prepared_statement_cache_capacity(48);
    if has_log(path, "-wal") {
        skip_checkpoint_on_close(&connection);
    }
    match format_of(&connection) {
        Ok(format) => Ok((connection, format)),
        Err(error) if error.shows_damage() => Err(damage::diagnose(path, error.to_string())),
        Err(StoreError::Refused(why)) => match damage::diagnose(path, "its header is wrong".into())
        {
            damaged @ StoreError::Damaged(_) => Err(damaged),
            _ => Err(StoreError::Refused(why)),
        },
        Err(error) => Err(error),
    }
}

/// The file's format: 0 if it is still empty.
fn format_of(connection: &Connection) -> Result<usize, StoreError> {
    let (application, format, tables): (i64, i64, i64) = connection.query_row(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
         FROM pragma_application_id, pragma_user_version",
        [],
        |row| row.try_into(),
    )?;
    match usize::try_from(format) {
        Ok(0) if tables == 0 && application == 0 => Ok(0),
        Ok(known @ 1..=FORMAT) if application == APPLICATION_ID => Ok(known),
        Ok(1..) if application == APPLICATION_ID => Err(StoreError::Newer(format)),
        _ => Err(StoreError::refused("it is an SQLite file, but not a finddb store")),
    }
}

/// The switch ignores the busy timeout when processes race to a new file, so it is retried.
fn switch_to_wal(connection: &Connection, timeout: Duration) -> Result<(), StoreError> {
    let deadline = Instant::now() + timeout;
    loop {
        match connection.pragma_update(None, "journal_mode", "WAL").map_err(StoreError::from) {
            Err(error) if error.is_busy() && Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(fastrand::u64(1..20)));
            }
            result => return result,
        }
    }
}

fn migrate(connection: &mut Connection, migrations: &[&str]) -> Result<(), StoreError> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    // The format is read again under the lock, because another process may have migrated first.
    let format = format_of(&transaction)?;
    let missing = migrations.get(format..).unwrap_or_default();
    if missing.is_empty() {
        return Ok(());
    }
    for migration in missing {
        transaction.execute_batch(migration)?;
    }
    transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
    transaction.pragma_update(None, "user_version", migrations.len() as i64)?;
    if format == 1 {
        copy_all_rules(&transaction)?;
    }
    Ok(transaction.commit()?)
}

/// Gives the rules of format 1 their second copies, which SQL alone cannot encode.
fn copy_all_rules(connection: &Connection) -> rusqlite::Result<()> {
    // The blob of a rule starts with these two bytes.
    let mut with_rules = connection.prepare(
        "SELECT key, id FROM problem
         WHERE id IN (SELECT problem FROM decision WHERE substr(body, 1, 2) = x'0102')",
    )?;
    for problem in with_rules.query_map([], |row| <(String, i64)>::try_from(row))? {
        let (key, id) = problem?;
        super::write::copy_rules(connection, &key, super::read::ProblemId::new(&key, id))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn number(connection: &Connection, sql: &str) -> usize {
        connection.query_row(sql, [], |row| row.get::<_, u32>(0)).unwrap() as usize
    }

    #[test]
    fn only_the_missing_migrations_run_and_all_or_none() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("user.db");
        let mut connection = writable(&path).unwrap();
        connection.execute("INSERT INTO phrase (text) VALUES ('kept')", []).unwrap();
        let with = |more: &[&'static str]| [&MIGRATIONS[..], more].concat();
        let widen = "ALTER TABLE phrase ADD COLUMN size INTEGER";

        assert!(migrate(&mut connection, &with(&[widen, "nonsense"])).is_err());
        assert_eq!(number(&connection, "PRAGMA user_version"), FORMAT);
        assert!(connection.prepare("SELECT size FROM phrase").is_err());

        let bystander = writable(&path).unwrap();
        migrate(&mut connection, &with(&[widen, "UPDATE phrase SET size = length(text)"])).unwrap();
        assert_eq!(number(&connection, "PRAGMA user_version"), FORMAT + 2);
        assert_eq!(number(&connection, "SELECT size FROM phrase WHERE text = 'kept'"), 4);

        assert!(matches!(require_known_format(&bystander), Err(StoreError::Newer(_))));
        assert!(matches!(writable(&path), Err(StoreError::Newer(_))));
    }
}
