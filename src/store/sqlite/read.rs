//! Reads rows. Callers hold a transaction, so that several queries see one state.

use std::sync::Arc;

use rusqlite::{Connection, OptionalExtension, Result, Row};

use super::codec;
use crate::record::{Decided, Measurement, Record, RowId, Rows};
use crate::store::{CHECKED, DETERMINISTIC};
use crate::{FailureKind, Target};

/// A problem's id, which is private to one file.
pub(crate) type ProblemId = i64;

pub(crate) fn problem_id(connection: &Connection, key: &str) -> Result<Option<ProblemId>> {
    let mut query = connection.prepare_cached("SELECT id FROM problem WHERE key = ?")?;
    query.query_row([key], |row| row.get(0)).optional()
}

/// The stored summary. One that cannot be decoded counts as missing, since it is derived.
pub(crate) fn summary(connection: &Connection, problem: ProblemId) -> Result<Option<Record>> {
    let mut query = connection.prepare_cached("SELECT body FROM summary WHERE problem = ?")?;
    let decoded = |row: &Row| Ok(row.get_ref(0)?.as_blob().ok().map(codec::decode));
    Ok(query.query_row([problem], decoded).optional()?.flatten().and_then(Result::ok))
}

pub(crate) fn rows(connection: &Connection, problem: ProblemId) -> Result<Rows> {
    Ok(Rows {
        measurements: measurements(connection, problem)?,
        decisions: decisions(connection, problem)?,
    })
}

fn measurements(connection: &Connection, problem: ProblemId) -> Result<Vec<Measurement>> {
    let mut query = connection.prepare_cached(
        "SELECT run.uid, seq, arch, units, toolchain, name, fingerprint, config.text, time_ms,
                samples, workspace, flags, imported, failure, note.text, date
         FROM measurement
         JOIN run ON run.id = measurement.run AND run.visible
         JOIN target ON target.id = measurement.target
         JOIN solver ON solver.id = measurement.solver
         LEFT JOIN phrase AS config ON config.id = measurement.config
         LEFT JOIN phrase AS note ON note.id = measurement.note
         WHERE problem = ?",
    )?;
    let mut target = Arc::new(Target::default());
    let decoded = query.query_map([problem], |row| {
        let (arch, units) = (row.get_ref(2)?.as_str()?, row.get(3)?);
        let toolchain = row.get_ref(4)?.as_str()?;
        if (&*target.arch, target.units, &*target.toolchain) != (arch, units, toolchain) {
            target = Arc::new(Target::new(arch, units, toolchain));
        }
        let samples = row.get_ref(9)?.as_blob_or_null()?.map(codec::decode).transpose()?;
        let flags: i64 = row.get(11)?;
        Ok(Measurement {
            id: row_id(row)?,
            target: target.clone(),
            solver: row.get(5)?,
            fingerprint: unsigned(row, 6)?,
            config: row.get(7)?,
            time_ms: row.get(8)?,
            samples: samples.unwrap_or_default(),
            workspace: unsigned(row, 10)?,
            checked: flags & CHECKED != 0,
            deterministic: flags & DETERMINISTIC != 0,
            imported: row.get(12)?,
            failure: row.get::<_, Option<i64>>(13)?.map(failure_kind).transpose()?,
            note: row.get(14)?,
            date: row.get(15)?,
        })
    })?;
    decoded.collect()
}

pub(crate) fn decisions(connection: &Connection, problem: ProblemId) -> Result<Vec<Decided>> {
    let mut query = connection.prepare_cached(
        "SELECT run.uid, seq, date, body
         FROM decision JOIN run ON run.id = decision.run AND run.visible
         WHERE problem = ?",
    )?;
    let decoded = query.query_map([problem], |row| {
        let decision = codec::decode(row.get_ref(3)?.as_blob()?)?;
        Ok(Decided { id: row_id(row)?, date: row.get(2)?, decision })
    })?;
    decoded.collect()
}

/// Up to `count` problems whose keys sort after `after`.
pub(crate) fn problems_after(
    connection: &Connection,
    after: &str,
    count: u32,
) -> Result<Vec<(String, ProblemId)>> {
    let mut query = connection
        .prepare_cached("SELECT key, id FROM problem WHERE key > ? ORDER BY key LIMIT ?")?;
    query.query_map((after, count), |row| row.try_into())?.collect()
}

pub(crate) fn targets(connection: &Connection) -> Result<Vec<Target>> {
    let mut query = connection.prepare_cached("SELECT arch, units, toolchain FROM target")?;
    let target =
        |row: &Row| Ok(Target { arch: row.get(0)?, units: row.get(1)?, toolchain: row.get(2)? });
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
