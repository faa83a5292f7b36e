//! Reads rows of any format. Callers hold a transaction, so that several queries see one state.

use std::sync::Arc;

use rusqlite::{Connection, OptionalExtension, Result, Row};

use super::codec;
use crate::record::{Decided, Measurement, Record, RowId, Rows};
use crate::store::{CHECKED, DETERMINISTIC};
use crate::{FailureKind, Target};

/// A problem in one file. Its number is private to that file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct ProblemId {
    pub number: i64,
    /// A hash of the key. It seeds the checksums, so a row is sound only under its own problem.
    pub seed: u64,
}

impl ProblemId {
    pub fn new(key: &str, number: i64) -> Self {
        Self { number, seed: twox_hash::XxHash3_64::oneshot(key.as_bytes()) }
    }
}

/// Returns the query that suits the file. A file of format 1 is read as it is, with constants in
/// place of the columns that it lacks.
macro_rules! by_format {
    ($connection:expr, $start:literal, $columns:literal or $constants:literal, $end:literal) => {
        $connection.prepare_cached(match format($connection)? {
            1 => concat!($start, ", ", $constants, " ", $end),
            _ => concat!($start, ", ", $columns, " ", $end),
        })
    };
}

/// The file's format. Another process may upgrade the file between two transactions.
pub(crate) fn format(connection: &Connection) -> Result<i64> {
    connection.prepare_cached("PRAGMA user_version")?.query_row([], |row| row.get(0))
}

pub(crate) fn problem_id(connection: &Connection, key: &str) -> Result<Option<ProblemId>> {
    let mut query = connection.prepare_cached("SELECT id FROM problem WHERE key = ?")?;
    query.query_row([key], |row| Ok(ProblemId::new(key, row.get(0)?))).optional()
}

/// The stored summary. One that is damaged counts as missing, since it is derived.
pub(crate) fn summary(connection: &Connection, problem: ProblemId) -> Result<Option<Record>> {
    let mut query = by_format!(connection, "SELECT body", "checksum" or "NULL", "FROM summary WHERE problem = ?")?;
    let decode = |row: &Row| {
        let (body, checksum) = (row.get_ref(0).ok()?.as_blob().ok()?, row.get(1).ok()?);
        if Option::is_some_and(checksum, |it: i32| {
            it != codec::checksum_of_bytes(problem.seed, body)
        }) {
            return None;
        }
        let (measurements, verdicts, rules, abridged) = codec::decode(body).ok()?;
        Some(Record { measurements, verdicts, rules, abridged, damaged: 0 })
    };
    Ok(query.query_row([problem.number], |row| Ok(decode(row))).optional()?.flatten())
}

/// Returns the rows of a problem that the file may lack.
pub(crate) fn rows_of(connection: &Connection, key: &str) -> Result<Rows> {
    problem_id(connection, key)?.map_or_else(|| Ok(Rows::default()), |id| rows(connection, id))
}

pub(crate) fn rows(connection: &Connection, problem: ProblemId) -> Result<Rows> {
    let mut rows = decisions(connection, problem)?;
    let mut query = by_format!(
        connection,
        "SELECT run.uid, seq, arch, units, toolchain, name, fingerprint, config.text, time_ms,
                samples, workspace, flags, imported, failure, note.text, measurement.date",
        "product, timing, terms, checksum" or "'', '', NULL, NULL",
        "FROM measurement
         JOIN run ON run.id = measurement.run
         JOIN target ON target.id = measurement.target
         JOIN solver ON solver.id = measurement.solver
         LEFT JOIN phrase AS config ON config.id = measurement.config
         LEFT JOIN phrase AS note ON note.id = measurement.note
         WHERE problem = ? AND run.visible"
    )?;
    let (mut found, mut target) = (query.query([problem.number])?, Arc::default());
    while let Some(row) = found.next()? {
        match measurement(row, &mut target).ok().and_then(|it| if_sound(it, problem, row, 19)) {
            Some(measurement) => rows.measurements.push(measurement.unpack_note()),
            None => rows.damaged += 1,
        }
    }
    Ok(rows)
}

/// Decodes one row. Consecutive rows mostly have the same target, so they share `target`.
fn measurement(row: &Row, target: &mut Arc<Target>) -> Result<Measurement> {
    let text = |column| Ok::<_, rusqlite::Error>(row.get_ref(column)?.as_str()?);
    let (texts, units) = ([text(2)?, text(4)?, text(16)?, text(17)?], row.get(3)?);
    let last = [&target.arch, &target.toolchain, &target.product, &target.timing];
    if last.map(String::as_str) != texts || target.units != units {
        let [arch, toolchain, product, timing] = texts.map(String::from);
        *target = Arc::new(Target { arch, units, toolchain, product, timing }.unpack_toolchain());
    }
    let flags: i64 = row.get(11)?;
    Ok(Measurement {
        id: row_id(row)?,
        target: target.clone(),
        solver: row.get(5)?,
        fingerprint: unsigned(row, 6)?,
        config: row.get(7)?,
        time_ms: row.get(8)?,
        samples: blob(row, 9)?.unwrap_or_default(),
        workspace: unsigned(row, 10)?,
        checked: flags & CHECKED != 0,
        deterministic: flags & DETERMINISTIC != 0,
        imported: row.get(12)?,
        failure: row.get::<_, Option<i64>>(13)?.map(failure_kind).transpose()?,
        note: row.get(14)?,
        date: row.get(15)?,
        terms: blob(row, 18)?,
    })
}

/// Returns a problem's decisions, and none of its measurements.
pub(crate) fn decisions(connection: &Connection, problem: ProblemId) -> Result<Rows> {
    let mut query = by_format!(
        connection,
        "SELECT run.uid, seq, decision.date, body",
        "terms, checksum" or "NULL, NULL",
        "FROM decision JOIN run ON run.id = decision.run AND run.visible WHERE problem = ?"
    )?;
    let decode = |row: &Row| -> Result<Decided> {
        let decision = codec::decode(row.get_ref(3)?.as_blob()?)?;
        Ok(Decided { id: row_id(row)?, date: row.get(2)?, decision, terms: blob(row, 4)? })
    };
    let (mut rows, mut found) = (Rows::default(), query.query([problem.number])?);
    while let Some(row) = found.next()? {
        match decode(row).ok().and_then(|it| if_sound(it, problem, row, 5)) {
            Some(decided) => rows.decisions.push(decided),
            None => rows.damaged += 1,
        }
    }
    Ok(rows)
}

/// Returns a decoded row unless it fails the checksum in `column`. Rows of format 1 have none.
fn if_sound<T: bincode::Encode>(
    value: T,
    problem: ProblemId,
    row: &Row,
    column: usize,
) -> Option<T> {
    match row.get::<_, Option<i32>>(column).ok()? {
        Some(checksum) if codec::checksum(problem.seed, &value).ok()? != checksum => None,
        _ => Some(value),
    }
}

fn blob<T: bincode::Decode<()>>(row: &Row, column: usize) -> Result<Option<T>> {
    Ok(row.get_ref(column)?.as_blob_or_null()?.map(codec::decode).transpose()?)
}

/// Returns the run id, the name and the date of each file whose import is whole.
pub(crate) fn imports(connection: &Connection) -> Result<Vec<(i64, String, Option<i64>)>> {
    let mut query = by_format!(
        connection,
        "SELECT uid, source",
        "date" or "NULL",
        "FROM run WHERE imported AND visible"
    )?;
    query.query_map([], |row| row.try_into())?.collect()
}

/// Up to `count` problems whose keys sort after `after`.
pub(crate) fn problems_after(
    connection: &Connection,
    after: &str,
    count: u32,
) -> Result<Vec<(String, ProblemId)>> {
    let mut query = connection
        .prepare_cached("SELECT key, id FROM problem WHERE key > ? ORDER BY key LIMIT ?")?;
    let problem = |row: &Row| {
        let key: String = row.get(0)?;
        let id = ProblemId::new(&key, row.get(1)?);
        Ok((key, id))
    };
    query.query_map((after, count), problem)?.collect()
}

pub(crate) fn targets(connection: &Connection) -> Result<Vec<Target>> {
    let mut query = by_format!(connection, "SELECT arch, units, toolchain", "product, timing" or "'', ''", "FROM target")?;
    let target = |row: &Row| {
        let (arch, units, toolchain, product, timing) = row.try_into()?;
        Ok(Target { arch, units, toolchain, product, timing }.unpack_toolchain())
    };
    query.query_map([], target)?.collect()
}

pub(crate) fn has_solver(connection: &Connection, name: &str) -> Result<bool> {
    connection.prepare_cached("SELECT 1 FROM solver WHERE name = ?")?.exists([name])
}

fn row_id(row: &Row) -> Result<RowId> {
    Ok(RowId { run: unsigned(row, 0)?, seq: unsigned(row, 1)? })
}

/// SQLite's integers are signed, so unsigned ones are stored as their bits.
fn unsigned(row: &Row, column: usize) -> Result<u64> {
    row.get(column).map(i64::cast_unsigned)
}

fn failure_kind(number: i64) -> Result<FailureKind> {
    let known = FailureKind::ALL.into_iter().find(|&kind| kind as i64 == number);
    known.ok_or(rusqlite::Error::IntegralValueOutOfRange(13, number))
}
