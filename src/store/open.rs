//! Opens a store's file, and brings it up to today's format.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rusqlite::{Connection, ErrorCode, OpenFlags, TransactionBehavior};

use super::Trouble;

/// Format `n` is what the first `n` of these leave.
const MIGRATIONS: [&str; 1] = [include_str!("../../schema/0001_initial.sql")];
pub(crate) const FORMAT: usize = MIGRATIONS.len();
/// "FDDB", which tells our files from other SQLite files.
const APPLICATION_ID: i64 = 0x4644_4442;
const BUSY_TIMEOUT: Duration = Duration::from_secs(10);

/// Opens a user store for writing, and makes it if need be.
pub(super) fn writable(path: &Path) -> Result<Connection, Trouble> {
    if let Some(directory) = path.parent() {
        std::fs::create_dir_all(directory)?;
    }
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE;
    let mut connection = connect(path, flags)?;
    // Before any change, so that a foreign or newer file stays as it is.
    let format = format_of(&connection)?;
    switch_to_wal(&connection)?;
    connection.pragma_update(None, "synchronous", "NORMAL")?;
    if format < FORMAT {
        migrate(&mut connection, &MIGRATIONS)?;
    }
    Ok(connection)
}

pub(super) fn in_memory() -> Result<Connection, Trouble> {
    let mut connection = Connection::open_in_memory()?;
    migrate(&mut connection, &MIGRATIONS)?;
    Ok(connection)
}

pub(super) fn read_only(path: &Path) -> Result<Connection, Trouble> {
    // SQLite's own message would not say what is wrong with the path.
    std::fs::metadata(path)?;
    let attempt = |path: &Path, flags| {
        let connection = connect(path, OpenFlags::SQLITE_OPEN_READ_ONLY | flags)?;
        match format_of(&connection)? {
            FORMAT => Ok(connection),
            _ => Err(Trouble::Refused("it is empty, not a finddb store".to_owned())),
        }
    };
    attempt(path, OpenFlags::empty()).or_else(|trouble| {
        // A WAL file in a read-only directory opens only as immutable, which would miss the
        // rows of a log that lies beside it.
        let unwritable =
            matches!(trouble.code(), Some(ErrorCode::ReadOnly | ErrorCode::CannotOpen));
        if !unwritable || sibling(path, "-wal").exists() {
            return Err(trouble);
        }
        let bytes = path.as_os_str().as_encoded_bytes().iter();
        let escaped: String = bytes.map(|byte| format!("%{byte:02X}")).collect();
        attempt(format!("file:{escaped}?immutable=1").as_ref(), OpenFlags::SQLITE_OPEN_URI)
    })
}

pub(super) fn sibling(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

fn connect(path: &Path, flags: OpenFlags) -> Result<Connection, Trouble> {
    let connection = Connection::open_with_flags(path, flags | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.set_prepared_statement_cache_capacity(32);
    Ok(connection)
}

/// The file's format: 0 if it is still empty.
fn format_of(connection: &Connection) -> Result<usize, Trouble> {
    let (application, format, tables): (i64, i64, i64) = connection.query_row(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
         FROM pragma_application_id, pragma_user_version",
        [],
        |row| row.try_into(),
    )?;
    match usize::try_from(format) {
        Ok(0) if tables == 0 => Ok(0),
        Ok(format @ 1..=FORMAT) if application == APPLICATION_ID => Ok(format),
        Ok(1..) if application == APPLICATION_ID => Err(Trouble::Refused(format!(
            "it has format {format}, and this finddb knows formats up to {FORMAT}: upgrade finddb"
        ))),
        _ => Err(Trouble::Refused("it is an SQLite file, but not a finddb store".to_owned())),
    }
}

/// The switch ignores the busy timeout when processes race to a new file, so it is retried.
fn switch_to_wal(connection: &Connection) -> rusqlite::Result<()> {
    let deadline = Instant::now() + BUSY_TIMEOUT;
    loop {
        let result = connection.pragma_update(None, "journal_mode", "WAL");
        let code = result.as_ref().err().and_then(rusqlite::Error::sqlite_error_code);
        if code != Some(ErrorCode::DatabaseBusy) || Instant::now() > deadline {
            return result;
        }
        std::thread::sleep(Duration::from_millis(fastrand::u64(1..20)));
    }
}

fn migrate(connection: &mut Connection, migrations: &[&str]) -> Result<(), Trouble> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    // Asked again under the lock: another process may have got here first.
    for migration in migrations.iter().skip(format_of(&transaction)?) {
        transaction.execute_batch(migration)?;
    }
    transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
    transaction.pragma_update(None, "user_version", migrations.len() as i64)?;
    Ok(transaction.commit()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn version(connection: &Connection) -> usize {
        connection.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0)).unwrap()
            as _
    }

    #[test]
    fn only_the_missing_migrations_run_and_all_or_none() {
        let mut connection = in_memory().unwrap();
        let with = |more: &[&'static str]| [&MIGRATIONS[..], more].concat();

        assert!(migrate(&mut connection, &with(&["CREATE TABLE later (x)", "nonsense"])).is_err());
        assert_eq!(version(&connection), FORMAT);

        migrate(&mut connection, &with(&["CREATE TABLE later (x)"])).unwrap();
        assert_eq!(version(&connection), FORMAT + 1);
    }
}
