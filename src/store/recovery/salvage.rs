//! Builds a sound store from what is left of a damaged one, which is only read.

use std::path::{Path, PathBuf};

use rusqlite::types::Value::{self, Blob, Integer, Null, Text};
use rusqlite::{Connection, ErrorCode, OptionalExtension, params_from_iter};
use tempfile::TempDir;

use super::carve::{Pages, Tree};
use super::damage::{self, DAMAGED_INFIX, Identity};
use crate::record::Decision;
use crate::store::sqlite::{codec, read};
use crate::store::{ALL_PROBLEMS, Access, Store, StoreError};
use crate::{FailureKind, Problem, Result};

/// Deletes the rows that refer to a lost problem, run, target, solver or config.
const DROP_ORPHANS: &str = "
    DELETE FROM problem WHERE id IN (SELECT id FROM problem GROUP BY id HAVING count(*) > 1);
    DELETE FROM measurement
    WHERE problem NOT IN (SELECT id FROM problem) OR run NOT IN (SELECT id FROM run)
       OR target NOT IN (SELECT id FROM target WHERE units BETWEEN 0 AND 0xffffffff)
       OR solver NOT IN (SELECT id FROM solver)
       OR (config IS NOT NULL AND config NOT IN (SELECT id FROM phrase));
    DELETE FROM decision
    WHERE problem NOT IN (SELECT id FROM problem) OR run NOT IN (SELECT id FROM run);";
/// A run that was recovered only from its index has lost its `imported` flag. It counts as an
/// import if its rows have no fingerprint.
const INFER_IMPORTED: &str = "
    UPDATE run SET imported = id IN (
        SELECT run FROM measurement WHERE solver IN (SELECT id FROM solver WHERE fingerprint = 0)
    ) WHERE imported = -1";

/// The rows that could be read, in a temporary store.
pub(crate) struct Salvage {
    pub store: Store,
    pub measurements: usize,
    pub decisions: usize,
    /// Rows that were found, but garbled or without their problem, solver or config.
    pub incomplete: usize,
    _directory: TempDir,
}

impl Salvage {
    /// Reads the store at `path`, however damaged. The temporary one lies beside `user`.
    pub fn of(path: &Path, user: &Path) -> Result<Self> {
        let refusal = match damage::diagnose(path, String::new()) {
            StoreError::Damaged(_) => None,
            StoreError::Refused(_) if was_set_aside(path) => None,
            // The store's first page may have been overwritten, so the file is refused only if no
            // row is found.
            refusal @ StoreError::Refused(_) => Some(refusal),
            error => return Err(error.at(path)),
        };
        let pages = Pages::open(path).map_err(|it| StoreError::from(it).at(path))?;
        let directory = scratch_beside(user).map_err(|it| StoreError::from(it).at(user))?;
        let store = Store::user(&directory.path().join("salvage.db"))?;
        let [measurements, decisions, incomplete] = store.write(|it| refill(it, &pages))?;
        match refusal {
            Some(refusal) if measurements + decisions == 0 => Err(refusal.at(path)),
            _ => Ok(Self { store, measurements, decisions, incomplete, _directory: directory }),
        }
    }
}

fn was_set_aside(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.to_string_lossy().contains(DAMAGED_INFIX))
}

fn scratch_beside(path: &Path) -> std::io::Result<TempDir> {
    let path = std::path::absolute(path)?;
    let directory = path.parent().unwrap_or(&path);
    std::fs::create_dir_all(directory)?;
    tempfile::Builder::new().prefix(".finddb-recover").tempdir_in(directory)
}

/// Renames the user store at `path` if it is damaged, and gives its new name.
pub(crate) fn set_aside_if_damaged(path: &Path) -> Result<Option<PathBuf>> {
    let Some(identity) = Identity::of(path) else { return Ok(None) };
    let store = Store::new(path, Access::Frozen, None);
    match store.file.start() {
        Ok(()) if store.check()?.is_empty() => return Ok(None),
        Ok(()) | Err(StoreError::Damaged(_)) => store.file.close(),
        Err(StoreError::Refused(_)) if path.is_file() && Salvage::of(path, path).is_ok() => {}
        Err(error) => return Err(store.error(error)),
    }
    damage::set_aside(store.path(), identity).map_err(|error| store.error(error.into()))
}

/// Makes way for a new store at `path` if the one there is damaged, or has left only its WAL.
pub(crate) fn clear_if_damaged(path: &Path) -> Result<()> {
    if let Some(moved) = set_aside_if_damaged(path)? {
        log::warn!("{} is damaged, and is now {}", path.display(), moved.display());
    }
    damage::remove_orphaned_files(path).map_err(|error| StoreError::from(error).at(path))
}

/// The damaged files that once were the store at `path`, oldest first.
pub(crate) fn files_set_aside(path: &Path) -> std::io::Result<Vec<PathBuf>> {
    let path = std::path::absolute(damage::resolved(path))?;
    let (Some(directory), Some(name)) = (path.parent().filter(|it| it.exists()), path.file_name())
    else {
        return Ok(Vec::new());
    };
    let prefix = [name.as_encoded_bytes(), DAMAGED_INFIX.as_bytes()].concat();
    let mut files = Vec::new();
    for entry in directory.read_dir()? {
        let name = entry?.file_name();
        let number = name.as_encoded_bytes().strip_prefix(&*prefix);
        if number.is_some_and(|it| it.iter().all(u8::is_ascii_digit)) {
            files.push(directory.join(name));
        }
    }
    files.sort();
    Ok(files)
}

/// Copies every record into the table whose shape it has. Gives the counts of a [`Salvage`].
fn refill(connection: &Connection, pages: &Pages) -> rusqlite::Result<[usize; 3]> {
    for record in pages.records(Tree::Table).flatten() {
        let into = match record[..] {
            [Integer(_), Integer(_), Integer(0 | 1), Integer(_), Text(_), _] => "run",
            [Integer(_), Text(_), Integer(_), Text(_), Text(_), Text(_)] => "target",
            // Format 1 has fewer columns.
            [Integer(_), Integer(_), Integer(0 | 1), Integer(_), Text(_)] => {
                "run (id, uid, imported, visible, source)"
            }
            [Integer(_), Text(_), Integer(_), Text(_)] => "target (id, arch, units, toolchain)",
            [Integer(_), Text(_), Integer(_)] => "solver",
            [Integer(_), Text(_)] => "phrase",
            _ => continue,
        };
        insert(connection, into, &record)?;
    }
    // The indexes of those four tables come second, and stand in for their lost pages.
    let mut found = 0;
    for page in pages.records(Tree::Index) {
        let texts_go_into = table_of_texts(connection, &page)?;
        for mut record in page {
            // A decision or a measurement of format 1 lacks its terms and its checksum.
            if let ([Integer(_), ..], 5 | 13) = (&record[..], record.len()) {
                record.extend([Null, Null]);
            }
            let into = match &record[..] {
                [Integer(_), Integer(_), Integer(_), _, body, _, _] => {
                    found += 1;
                    is_blob_of::<Decision>(body).then_some("decision")
                }
                [Integer(_), _, _, _, _, _, _, _, _, failure, _, _, samples, _, _] => {
                    found += 1;
                    let kinds = FailureKind::ALL.map(|kind| Integer(kind as i64));
                    let is_sound = (*failure == Null || kinds.contains(failure))
                        && (*samples == Null || is_blob_of::<Vec<f32>>(samples));
                    is_sound.then_some("measurement")
                }
                [Text(_), Integer(_), Text(_), Integer(_)] => {
                    Some("target (arch, units, toolchain, id)")
                }
                [Text(_), Integer(_), Text(_), Text(_), Text(_), Integer(_)] => {
                    Some("target (arch, units, toolchain, product, timing, id)")
                }
                [Text(_), Integer(_), Integer(_)] => Some("solver (name, fingerprint, id)"),
                [Text(_), Integer(_)] => Some(texts_go_into),
                [Integer(_), Integer(_)] => {
                    record.push(Integer(-1));
                    Some("run (uid, id, imported)")
                }
                _ => None,
            };
            into.map_or(Ok(()), |into| insert(connection, into, &record))?;
        }
    }
    connection.execute_batch(DROP_ORPHANS)?;
    connection.execute_batch(INFER_IMPORTED)?;
    let sql =
        "SELECT count(*) FROM measurement WHERE run IN (SELECT id FROM run WHERE NOT visible)";
    let unfinished = connection.query_row(sql, [], |row| row.get::<_, u32>(0))? as usize;
    // Rows that fail their checksums are never read, so they count as incomplete.
    let mut sound = [0, 0];
    let mut problems = connection.prepare("SELECT key, id FROM problem")?;
    for problem in problems.query_map([], |row| <(String, i64)>::try_from(row))? {
        let (key, id) = problem?;
        let rows = read::rows(connection, read::ProblemId::new(&key, id))?;
        sound = [sound[0] + rows.measurements.len(), sound[1] + rows.decisions.len()];
    }
    let [measurements, decisions] = sound;
    Ok([measurements, decisions, found - measurements - decisions - unfinished])
}

/// Returns the table that a page of (text, id) records belongs to. The problems and the index of
/// phrases have the same shape, but never share a page.
fn table_of_texts(connection: &Connection, page: &[Vec<Value>]) -> rusqlite::Result<&'static str> {
    let mut phrase = connection.prepare_cached("SELECT text FROM phrase WHERE id = ?")?;
    let mut has_key = false;
    for record in page {
        let [Text(text), Integer(id)] = &record[..] else { continue };
        let known: Option<String> = phrase.query_row([id], |row| row.get(0)).optional()?;
        if known.as_ref() == Some(text) && !text.is_empty() {
            return Ok("phrase (text, id)");
        }
        let is_key = || text.parse::<Problem>().is_ok_and(|problem| problem.key() == text);
        has_key = has_key || (text == ALL_PROBLEMS && known.is_none()) || is_key();
    }
    Ok(if has_key { "problem" } else { "phrase (text, id)" })
}

fn is_blob_of<T: bincode::Decode<()>>(value: &Value) -> bool {
    matches!(value, Blob(blob) if codec::decode::<T>(blob).is_ok())
}

/// Inserts a record, unless it is a duplicate or has a value of the wrong type.
fn insert(connection: &Connection, into: &str, record: &[Value]) -> rusqlite::Result<()> {
    let sql = format!("INSERT OR IGNORE INTO {into} VALUES (?{})", ", ?".repeat(record.len() - 1));
    match connection.prepare_cached(&sql)?.execute(params_from_iter(record)) {
        Err(error) if error.sqlite_error_code() == Some(ErrorCode::ConstraintViolation) => Ok(()),
        result => result.map(drop),
    }
}

#[cfg(test)]
mod tests;
