//! Builds a sound store from what is left of a damaged one, which is only read.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use rusqlite::types::Value::{self, Blob, Integer, Null, Text};
use rusqlite::{Connection, ErrorCode, OptionalExtension, params_from_iter};
use tempfile::TempDir;

use super::carve::{Pages, Tree};
use super::damage::{self, Identity};
use super::fallback::add_decisions;
use crate::os::temporary;
use crate::record::{Decided, Rows};
use crate::store::bulk::{batch, merge};
use crate::store::sqlite::open::{self, sibling};
use crate::store::sqlite::{read, rule_copy};
use crate::store::{ALL_PROBLEMS, Store, StoreError};
use crate::{Problem, Result};

/// A row of format 1 has no checksum to tell which of two problems with one number is its own. A
/// run that was read from its index has lost its `imported` flag, and counts as an import if its
/// rows have no fingerprint.
const RESOLVE_DOUBTS: &str = "
    DELETE FROM measurement WHERE checksum IS NULL
        AND problem IN (SELECT id FROM problem GROUP BY id HAVING count(*) > 1);
    DELETE FROM decision WHERE checksum IS NULL
        AND problem IN (SELECT id FROM problem GROUP BY id HAVING count(*) > 1);
    UPDATE run SET imported = id IN (
        SELECT run FROM measurement WHERE solver IN (SELECT id FROM solver WHERE fingerprint = 0)
    ) WHERE imported = -1";

pub(crate) type RowsByKey = HashMap<String, Rows>;

/// How many rows of a damaged store were read.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Saved {
    pub measurements: usize,
    #[cfg(feature = "formats")]
    pub decisions: usize,
    /// Rows that were found, but garbled or without their problem, solver or config.
    pub incomplete: usize,
}

/// The rows that could be read, in a temporary store.
pub(crate) struct Salvage {
    pub store: Store,
    pub saved: Saved,
    _directory: TempDir,
}

impl Salvage {
    /// Reads the store at `path`, however damaged. The temporary one lies beside `user`.
    #[cfg(feature = "formats")]
    pub fn of(path: &Path, user: &Path) -> Result<Self> {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let refusal = match damage::diagnose(path, String::new()) {
            StoreError::Damaged(_) => None,
            StoreError::Refused(_) if name.contains(damage::DAMAGED_INFIX) => None,
            // The store's first page may have been overwritten, so the file is refused only if no
            // row is found.
            refusal @ StoreError::Refused(_) => Some(refusal),
            error => return Err(error.at(path)),
        };
        let salvage = Self::of_any_file(path, user)?;
        match refusal {
            Some(refusal) if salvage.saved.measurements + salvage.saved.decisions == 0 => {
                Err(refusal.at(path))
            }
            _ => Ok(salvage),
        }
    }

    fn of_any_file(path: &Path, user: &Path) -> Result<Self> {
        let pages = Pages::open(path).map_err(|it| StoreError::from(it).at(path))?;
        let directory = scratch_beside(user).map_err(|it| StoreError::from(it).at(user))?;
        let store = Store::user(&directory.path().join("salvage.db"))?;
        let mut saved = Saved::default();
        // The second pass prefers the other copy of each key, solver, target, config and run.
        for pass in [Pass::FirstCopies, Pass::SecondCopies] {
            let staging = Store::user(&directory.path().join(format!("{pass:?}.db")))?;
            saved = staging.write(|raw| {
                let (found, copies) = refill(raw, &pages, pass)?;
                Ok(store.write(|sound| keep_sound_rows(raw, sound, found, copies)))
            })??;
            if saved.incomplete == 0 {
                break;
            }
        }
        Ok(Self { store, saved, _directory: directory })
    }
}

/// Returns the bans and pins of a file that cannot be queried, with their retractions.
pub(crate) fn rules(path: &Path) -> Result<RowsByKey, StoreError> {
    let (pages, raw) = (Pages::open(path)?, open::in_memory()?);
    let (_, mut rules) = refill(&raw, &pages, Pass::DecisionsOnly)?;
    for (key, problem) in problems(&raw)? {
        let mut decisions = read::rows(&raw, problem)?.decisions;
        if decisions.iter().any(Decided::is_rule) || rules.contains_key(&key) {
            decisions.retain(|row| row.is_rule() || row.retraction().is_some());
            add_decisions(rules.entry(key).or_default(), decisions);
        }
    }
    Ok(rules)
}

/// Sets the `damaged` user store aside, and puts all that can be read of it in its place. Returns
/// the damaged file's new name, or `None` if another process was first.
pub(crate) fn rebuild(path: &Path, damaged: Identity) -> Result<Option<(PathBuf, Saved)>> {
    let path = &damage::resolved(path);
    let stamps = |path: &Path| ["", "-wal"].map(|suffix| Identity::of(&sibling(path, suffix)));
    let before = stamps(path);
    if before[0].is_none_or(|it| it.inode != damaged.inode) {
        return Ok(None);
    }
    let salvage = Salvage::of_any_file(path, path)?;
    // A copy has no WAL, and is whole or an error.
    let successor = sibling(salvage.store.path(), ".new");
    salvage.store.backup(&successor)?;
    let swap = || {
        let file = std::fs::File::open(&successor)?;
        file.set_permissions(path.metadata()?.permissions())?;
        file.sync_all()?;
        damage::set_aside(path, damaged, Some(&successor))
    };
    let Some(to) = swap().map_err(|error| StoreError::from(error).at(path))? else {
        return Ok(None);
    };
    if stamps(&to) != before {
        // Another host has written to the damaged file meanwhile.
        Store::user(path)?.merge(&Salvage::of_any_file(&to, path)?.store)?;
    }
    Ok(Some((to, salvage.saved)))
}

fn scratch_beside(path: &Path) -> std::io::Result<TempDir> {
    let path = std::path::absolute(path)?;
    let directory = path.parent().unwrap_or(&path);
    std::fs::create_dir_all(directory)?;
    temporary::listed(|| tempfile::Builder::new().prefix(".finddb-recover").tempdir_in(directory))
}

/// Identifies the user store at `path` if it is damaged.
#[cfg(feature = "formats")]
pub(crate) fn if_damaged(path: &Path) -> Result<Option<Identity>> {
    let Some(identity) = Identity::of(path) else { return Ok(None) };
    let store = Store::new(path, crate::store::Access::Frozen, None);
    match store.file.start() {
        Ok(()) if store.check()?.is_empty() => Ok(None),
        Ok(()) | Err(StoreError::Damaged(_)) => Ok(Some(identity)),
        Err(StoreError::Refused(_)) if path.is_file() && Salvage::of(path, path).is_ok() => {
            Ok(Some(identity))
        }
        Err(error) => Err(store.error(error)),
    }
}

/// Makes way for a new store at `path` if the one there is damaged, or has left only its WAL.
#[cfg(feature = "formats")]
pub(crate) fn clear_if_damaged(path: &Path) -> Result<()> {
    let failed = |error| StoreError::from(error).at(path);
    if let Some(damaged) = if_damaged(path)?
        && let Some(moved) = damage::set_aside(path, damaged, None).map_err(failed)?
    {
        log::warn!("{} is damaged, and is now {}", path.display(), moved.display());
    }
    damage::remove_orphaned_files(path).map_err(failed)
}

/// The damaged files that once were the store at `path`, oldest first.
#[cfg(feature = "formats")]
pub(crate) fn files_set_aside(path: &Path) -> std::io::Result<Vec<PathBuf>> {
    let path = std::path::absolute(damage::resolved(path))?;
    let (Some(directory), Some(name)) = (path.parent().filter(|it| it.exists()), path.file_name())
    else {
        return Ok(Vec::new());
    };
    let prefix = [name.as_encoded_bytes(), damage::DAMAGED_INFIX.as_bytes()].concat();
    let is_ours = |name: &std::ffi::OsString| {
        let number = name.as_encoded_bytes().strip_prefix(&*prefix);
        number.is_some_and(|it| it.iter().all(u8::is_ascii_digit))
    };
    let names = directory.read_dir()?.map(|entry| Ok(entry?.file_name()));
    let names = names.collect::<std::io::Result<std::collections::BTreeSet<_>>>()?;
    Ok(names.into_iter().filter(is_ours).map(|name| directory.join(name)).collect())
}

/// Which records [`refill`] takes. Every table that rows refer to has an index, and thus two copies.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Pass {
    FirstCopies,
    SecondCopies,
    DecisionsOnly,
}

/// Copies every record into the table whose shape it has. Returns the number of rows that should
/// be visible, and the second copies of the rules.
fn refill(raw: &Connection, pages: &Pages, pass: Pass) -> rusqlite::Result<(usize, RowsByKey)> {
    let (mut copies, mut garbled) = (RowsByKey::new(), 0);
    for record in pages.records(Tree::Table).flatten() {
        let into = match &record[..] {
            [Integer(_), Integer(_), Integer(0 | 1), Integer(_), Text(_), _] => "run",
            [Integer(_), Text(_), Integer(_), Text(_), Text(_), Text(_)] => "target",
            // Format 1 has fewer columns.
            [Integer(_), Integer(_), Integer(0 | 1), Integer(_), Text(_)] => {
                "run (id, uid, imported, visible, source)"
            }
            [Integer(_), Text(_), Integer(_), Text(_)] => "target (id, arch, units, toolchain)",
            [Integer(_), Text(_), Integer(_)] => "solver",
            [Integer(_), Text(_)] => "phrase",
            [Integer(_), Blob(body)] => {
                if let Some((key, decisions)) = rule_copy::decode(body) {
                    add_decisions(copies.entry(key).or_default(), decisions);
                }
                continue;
            }
            _ => continue,
        };
        insert(raw, "IGNORE", into, &record)?;
    }
    let on_conflict = if pass == Pass::SecondCopies { "REPLACE" } else { "IGNORE" };
    for page in pages.records(Tree::Index) {
        let texts_go_into = table_of_texts(raw, &page)?;
        for mut record in page {
            // A decision or a measurement of format 1 lacks its terms and its checksum.
            if let ([Integer(_), ..], 5 | 13) = (&record[..], record.len()) {
                record.extend([Null, Null]);
            }
            let into = match (&record[..], record.len()) {
                ([Integer(_), ..], 7) => "decision",
                ([Integer(_), ..], 15) if pass != Pass::DecisionsOnly => "measurement",
                ([Text(_), Integer(_), Text(_), Integer(_)], _) => {
                    "target (arch, units, toolchain, id)"
                }
                ([Text(_), Integer(_), Text(_), Text(_), Text(_), Integer(_)], _) => {
                    "target (arch, units, toolchain, product, timing, id)"
                }
                ([Text(_), Integer(_), Integer(_)], _) => "solver (name, fingerprint, id)",
                ([Text(_), Integer(_)], _) => texts_go_into,
                ([Integer(uid), Integer(id)], _) => {
                    // Replacing the run would reveal an unfinished import.
                    let sql = "INSERT OR IGNORE INTO run (uid, id, imported) VALUES (?1, ?2, -1)
                               ON CONFLICT (id) DO UPDATE SET uid = ?1, imported = -1
                               WHERE ?3 AND NOT EXISTS (SELECT 1 FROM run WHERE uid = ?1 AND id != ?2)";
                    raw.prepare_cached(sql)?.execute((uid, id, pass == Pass::SecondCopies))?;
                    continue;
                }
                _ => continue,
            };
            garbled += usize::from(!insert(raw, on_conflict, into, &record)?);
        }
    }
    let sql = "SELECT (SELECT count(*) FROM decision) + count(*) FROM measurement
               WHERE run NOT IN (SELECT id FROM run WHERE NOT visible)";
    let found = raw.query_row(sql, [], |row| row.get::<_, u32>(0))?;
    raw.execute_batch(RESOLVE_DOUBTS)?;
    Ok((found as usize + garbled, copies))
}

/// Adds the rows of `raw` that pass their checksums to `sound`, with the `copies` of its rules.
fn keep_sound_rows(
    raw: &Connection,
    sound: &Connection,
    found: usize,
    copies: RowsByKey,
) -> rusqlite::Result<Saved> {
    merge::adopt_imports(sound, &read::imports(raw)?)?;
    for (key, problem) in problems(raw)? {
        let rows = read::rows(raw, problem)?;
        batch::append(sound, (!rows.is_empty()).then_some((&key, &rows)).into_iter())?;
    }
    batch::append(sound, copies.iter())?;
    let count = |table| {
        let sql = format!("SELECT count(*) FROM {table}");
        sound.query_row(&sql, [], |row| Ok(row.get::<_, u32>(0)? as usize))
    };
    let (measurements, decisions) = (count("measurement")?, count("decision")?);
    Ok(Saved {
        measurements,
        #[cfg(feature = "formats")]
        decisions,
        incomplete: found.saturating_sub(measurements + decisions),
    })
}

fn problems(raw: &Connection) -> rusqlite::Result<Vec<(String, read::ProblemId)>> {
    let mut problems = read::problems_after(raw, ALL_PROBLEMS, u32::MAX)?;
    problems.extend(read::problem_id(raw, ALL_PROBLEMS)?.map(|id| (ALL_PROBLEMS.to_owned(), id)));
    Ok(problems)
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

/// Inserts a record. Returns `false` if it has a value of the wrong type.
fn insert(
    raw: &Connection,
    on_conflict: &str,
    into: &str,
    record: &[Value],
) -> rusqlite::Result<bool> {
    let places = ", ?".repeat(record.len() - 1);
    let sql = format!("INSERT OR {on_conflict} INTO {into} VALUES (?{places})");
    match raw.prepare_cached(&sql)?.execute(params_from_iter(record)) {
        Err(error) if error.sqlite_error_code() == Some(ErrorCode::ConstraintViolation) => {
            Ok(false)
        }
        result => result.map(|_| true),
    }
}

#[cfg(test)]
mod tests;
