//! The union of two stores.

use std::collections::HashSet;

use rusqlite::Connection;

use super::batch::{self, Batches};
use crate::Result;
use crate::record::{RowId, Rows};
use crate::store::sqlite::{read, write};
use crate::store::{Store, pages};

const FORGET_SUMMARIES: &str = "DELETE FROM summary WHERE problem IN (
    SELECT problem FROM measurement WHERE run = (SELECT id FROM run WHERE uid = ?)
)";

/// How many rows a store gained.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Added {
    pub measurements: usize,
    pub decisions: usize,
    /// The rows, beside those, that do not count until an undo brings them back.
    pub retracted: usize,
}

impl Store {
    /// Adds the rows of `other` that this store lacks. Each problem arrives whole, so a merge
    /// that is cut short leaves a sound store, and running it again completes it.
    pub fn merge(&self, other: &Self) -> Result<Added> {
        let mut added = Added::default();
        let mut batches = Batches::new(self);
        let imports = other.read(read::imports)?;
        batches.write(|connection| adopt_imports(connection, &imports))?;
        for page in pages(&[other], |_| true) {
            let mut new_rows = Vec::new();
            for (key, theirs) in page? {
                let ours = self.rows(&key)?;
                for (rows, dead) in theirs.into_iter().map(|theirs| missing(theirs, &ours)) {
                    let counts = |id: &RowId| !dead.contains(id);
                    added.measurements +=
                        rows.measurements.iter().filter(|it| counts(&it.id)).count();
                    added.decisions += rows.decisions.iter().filter(|it| counts(&it.id)).count();
                    added.retracted += rows.ids().filter(|id| !counts(id)).count();
                    match (rows.is_empty(), ours.damaged) {
                        (true, _) => {}
                        (false, 0) => new_rows.push((key.clone(), rows)),
                        _ => batches.write(|it| replace_damaged(it, &key, &rows))?,
                    }
                }
            }
            batches.append(&new_rows)?;
        }
        Ok(added)
    }
}

/// Stores the names and dates of another store's imports.
pub(crate) fn adopt_imports(
    connection: &Connection,
    imports: &[(i64, String, Option<i64>)],
) -> rusqlite::Result<()> {
    let sql = "INSERT OR IGNORE INTO run VALUES (NULL, ?, 1, 3, ?, ?)";
    let mut insert = connection.prepare(sql)?;
    let mut reveal =
        connection.prepare("UPDATE run SET visible = 3 WHERE uid = ? AND NOT visible")?;
    for (uid, source, date) in imports {
        insert.execute((uid, source, date))?;
        // An import of the same file that was cut short here would hide the merged rows.
        if reveal.execute([uid])? > 0 {
            connection.execute(FORGET_SUMMARIES, [uid])?;
        }
    }
    Ok(())
}

/// Adds rows that the store cannot read, in the place of any damaged ones with the same ids.
fn replace_damaged(connection: &Connection, key: &str, rows: &Rows) -> rusqlite::Result<()> {
    let Some(problem) = read::problem_id(connection, key)? else { return Ok(()) };
    let mut deleted = 0;
    for table in ["measurement", "decision"] {
        let mut delete = connection.prepare(&format!(
            "DELETE FROM {table}
             WHERE problem = ? AND run = (SELECT id FROM run WHERE uid = ?) AND seq = ?"
        ))?;
        for RowId { run, seq } in rows.ids() {
            deleted += delete.execute((problem.number, run.cast_signed(), seq.cast_signed()))?;
        }
    }
    write::count_rows(connection, problem.number, -(deleted as i64))?;
    batch::append(connection, [(&key.to_owned(), rows)].into_iter())
}

/// Returns the rows in `theirs` that `ours` lacks, and the ids that either side has retracted. A
/// retracted row is left out unless an undo could bring it back.
fn missing(mut theirs: Rows, ours: &Rows) -> (Rows, HashSet<RowId>) {
    let dead = &ours.retracted() | &theirs.retracted();
    let mut unwanted = &dead - &(&ours.revivable() | &theirs.revivable());
    unwanted.extend(ours.ids());
    theirs.remove(&unwanted);
    (theirs, dead)
}

#[cfg(test)]
mod tests;
