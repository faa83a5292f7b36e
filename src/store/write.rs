//! Adds rows. Callers hold a write transaction.

use rusqlite::{Connection, OptionalExtension, Params, Result, params};

use super::read::{self, ProblemId};
use super::{CHECKED, DETERMINISTIC, codec};
use crate::record::{Decided, Measurement, Rows};

/// Up to this many rows are read about as fast as a summary, so they get none.
pub(super) const ROWS_WITHOUT_SUMMARY: usize = 8;

/// Adds the rows that the store lacks.
///
/// Measurements alone drop the summary, and the decision that ends their Find or Search rebuilds
/// it. So storing a measurement costs the same however many there are.
pub(super) fn append(connection: &Connection, key: &str, rows: &Rows) -> Result<()> {
    let problem = intern_problem(connection, key)?;
    for row in &rows.measurements {
        insert_measurement(connection, problem, row)?;
    }
    for row in &rows.decisions {
        insert_decision(connection, problem, row)?;
    }
    if rows.decisions.is_empty() {
        drop_summary(connection, problem)
    } else {
        rebuild_summary(connection, problem)
    }
}

pub(super) fn rebuild_summary(connection: &Connection, problem: ProblemId) -> Result<()> {
    let rows = read::rows(connection, problem)?;
    if rows.measurements.len() + rows.decisions.len() <= ROWS_WITHOUT_SUMMARY {
        return drop_summary(connection, problem);
    }
    let body = codec::encode(&rows.into_record().abridge())?;
    let mut insert = connection.prepare_cached("INSERT OR REPLACE INTO summary VALUES (?, ?)")?;
    insert.execute((problem, body)).map(drop)
}

fn drop_summary(connection: &Connection, problem: ProblemId) -> Result<()> {
    connection.prepare_cached("DELETE FROM summary WHERE problem = ?")?.execute([problem]).map(drop)
}

fn insert_measurement(
    connection: &Connection,
    problem: ProblemId,
    row: &Measurement,
) -> Result<()> {
    let target = intern(
        connection,
        "SELECT id FROM target WHERE arch = ? AND units = ? AND toolchain = ?",
        "INSERT INTO target (arch, units, toolchain) VALUES (?, ?, ?)",
        (&row.target.arch, row.target.units, &row.target.toolchain),
    )?;
    let solver = intern(
        connection,
        "SELECT id FROM solver WHERE name = ? AND fingerprint = ?",
        "INSERT INTO solver (name, fingerprint) VALUES (?, ?)",
        (&*row.solver, row.fingerprint.cast_signed()),
    )?;
    let phrase = |text: Option<&str>| text.map(|text| intern_phrase(connection, text)).transpose();
    let samples = (!row.samples.is_empty()).then(|| codec::encode(&row.samples)).transpose()?;
    let values = params![
        problem,
        intern_run(connection, row.id.run, row.imported)?,
        row.id.seq.cast_signed(),
        target,
        solver,
        phrase(row.config.as_deref())?,
        row.time_ms,
        row.workspace.cast_signed(),
        CHECKED * i64::from(row.checked) + DETERMINISTIC * i64::from(row.deterministic),
        row.failure.map(|kind| kind as i64),
        phrase(row.note.as_deref())?,
        row.date,
        samples,
    ];
    let sql = "INSERT OR IGNORE INTO measurement VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
    connection.prepare_cached(sql)?.execute(values).map(drop)
}

fn insert_decision(connection: &Connection, problem: ProblemId, row: &Decided) -> Result<()> {
    let run = intern_run(connection, row.id.run, false)?;
    let values = (problem, run, row.id.seq.cast_signed(), row.date, codec::encode(&row.decision)?);
    let sql = "INSERT OR IGNORE INTO decision VALUES (?, ?, ?, ?, ?)";
    connection.prepare_cached(sql)?.execute(values).map(drop)
}

fn intern_problem(connection: &Connection, key: &str) -> Result<ProblemId> {
    if let Some(id) = read::problem_id(connection, key)? {
        return Ok(id);
    }
    let mut count =
        connection.prepare_cached("UPDATE problem_counter SET last = last + 1 RETURNING last")?;
    let id = count.query_row([], |row| row.get(0))?;
    connection.prepare_cached("INSERT INTO problem VALUES (?, ?)")?.execute((key, id))?;
    Ok(id)
}

fn intern_run(connection: &Connection, uid: u64, imported: bool) -> Result<i64> {
    intern(
        connection,
        "SELECT id FROM run WHERE uid = ?1 AND ?2 IS NOT NULL",
        "INSERT INTO run (uid, imported) VALUES (?, ?)",
        (uid.cast_signed(), imported),
    )
}

fn intern_phrase(connection: &Connection, text: &str) -> Result<i64> {
    let select = "SELECT id FROM phrase WHERE text = ?";
    intern(connection, select, "INSERT INTO phrase (text) VALUES (?)", [text])
}

/// The id of the row with these values, which is inserted if it is new.
fn intern(
    connection: &Connection,
    select: &str,
    insert: &str,
    values: impl Params + Copy,
) -> Result<i64> {
    match connection.prepare_cached(select)?.query_row(values, |row| row.get(0)).optional()? {
        Some(id) => Ok(id),
        None => connection.prepare_cached(insert)?.insert(values),
    }
}
