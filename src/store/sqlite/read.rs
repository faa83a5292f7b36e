//! Reads rows of any format. Callers hold a transaction, so that several queries see one state.

use std::collections::HashSet;
use std::sync::Arc;

use rusqlite::{Connection, OptionalExtension, Result, Row};

use super::live::Span;
use super::{codec, rule_copy};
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
    ($connection:expr, $start:literal, $columns:literal or $constants:literal, $end:expr) => {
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

/// A damaged key hides its problem and may hide its neighbours, so a miss asks the second copy.
pub(crate) fn problem_id(connection: &Connection, key: &str) -> Result<Option<ProblemId>> {
    let find = |sql| {
        let mut query = connection.prepare_cached(sql)?;
        query.query_row([key], |row| Ok(ProblemId::new(key, row.get(0)?))).optional()
    };
    match find("SELECT id FROM problem INDEXED BY sqlite_autoindex_problem_1 WHERE key = ?")? {
        None if format(connection)? > 1 => {
            find("SELECT id FROM problem INDEXED BY problem_copy WHERE key = ?")
        }
        found => Ok(found),
    }
}

/// Whether either copy of the keys has one from `first` to `last`. The file must have format 2.
#[cfg(feature = "formats")]
pub(crate) fn has_key_between(connection: &Connection, [first, last]: [&str; 2]) -> Result<bool> {
    let mut query = connection.prepare_cached(
        "SELECT EXISTS (SELECT 1 FROM problem INDEXED BY sqlite_autoindex_problem_1
                        WHERE key BETWEEN ?1 AND ?2)
             OR EXISTS (SELECT 1 FROM problem INDEXED BY problem_copy WHERE key BETWEEN ?1 AND ?2)",
    )?;
    query.query_row([first, last], |row| row.get(0))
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

/// The query for a problem's rows that also meet `$condition`. `CROSS JOIN` fixes the order of the
/// tables, so that a new process spends no time on choosing one.
macro_rules! measurements_where {
    ($connection:expr, $condition:literal) => {
        by_format!(
            $connection,
            "SELECT run.uid, seq, arch, units, toolchain, name, fingerprint, config.text, time_ms,
                    samples, workspace, flags, imported, failure, note.text, measurement.date",
            "product, timing, terms, checksum, run.id, visible IS 0"
                or "'', '', NULL, NULL, run.id, visible IS 0",
            concat!(
                "FROM measurement
                 CROSS JOIN run ON run.id = measurement.run
                 CROSS JOIN target ON target.id = measurement.target
                 CROSS JOIN solver ON solver.id = measurement.solver
                 LEFT JOIN phrase AS config ON config.id = measurement.config
                 LEFT JOIN phrase AS note ON note.id = measurement.note
                 WHERE problem = ? ",
                $condition
            )
        )
    };
}

macro_rules! decisions_where {
    ($connection:expr, $condition:literal) => {
        by_format!(
            $connection,
            "SELECT run.uid, seq, decision.date, body",
            "terms, checksum, run.id, visible IS 0" or "NULL, NULL, run.id, visible IS 0",
            concat!(
                "FROM decision CROSS JOIN run ON run.id = decision.run WHERE problem = ? ",
                $condition
            )
        )
    };
}

/// Returns only those rows of a problem that lie in the given spans.
pub(crate) fn rows_within(
    connection: &Connection,
    problem: ProblemId,
    measurements: &[Span],
    decisions: &[Span],
) -> Result<Rows> {
    let values = |Span { first, last_seq }: &Span| {
        [problem.number.cast_unsigned(), first.run, first.seq, *last_seq].map(u64::cast_signed)
    };
    let (mut rows, mut scan) = (Rows::default(), Scan::default());
    let mut query = measurements_where!(
        connection,
        "AND measurement.run = (SELECT id FROM run WHERE uid = ?) AND seq BETWEEN ? AND ?"
    )?;
    for span in measurements {
        rows.measurements.extend(scan.measurements(query.query(values(span))?, problem)?);
    }
    let mut query = decisions_where!(
        connection,
        "AND decision.run = (SELECT id FROM run WHERE uid = ?) AND seq BETWEEN ? AND ?"
    )?;
    for span in decisions {
        rows.decisions.extend(scan.decisions(query.query(values(span))?, problem)?);
    }
    Ok(Rows { damaged: scan.damaged, ..rows })
}

pub(crate) fn rows(connection: &Connection, problem: ProblemId) -> Result<Rows> {
    let (mut rows, mut scan) = (Rows::default(), Scan::default());
    rows.decisions = decisions(connection, problem, &mut scan)?;
    let mut query = measurements_where!(connection, "")?;
    rows.measurements = scan.measurements(query.query([problem.number])?, problem)?;
    rows.damaged = scan.damaged;
    if format(connection)? > 1 {
        let mut query =
            connection.prepare_cached("SELECT rows FROM row_count WHERE problem = ?")?;
        let count = query.query_row([problem.number], |row| Ok(row.get::<_, u32>(0).ok()));
        // A problem with neither rows nor a count has a damaged number.
        rows.damaged +=
            (count.optional()?.flatten().unwrap_or(1) as usize).saturating_sub(scan.found);
    }
    Ok(rows)
}

/// What the queries for one problem's rows have met.
#[derive(Default)]
struct Scan {
    found: usize,
    damaged: usize,
}

impl Scan {
    fn measurements(
        &mut self,
        rows: rusqlite::Rows<'_>,
        problem: ProblemId,
    ) -> Result<Vec<Measurement>> {
        let mut target = Arc::default();
        let sound = self.sound_rows(rows, problem, 19, |row| measurement(row, &mut target))?;
        Ok(sound.into_iter().map(Measurement::unpack_note).collect())
    }

    fn decisions(&mut self, rows: rusqlite::Rows<'_>, problem: ProblemId) -> Result<Vec<Decided>> {
        self.sound_rows(rows, problem, 5, |row| {
            let decision = codec::decode(row.get_ref(3)?.as_blob()?)?;
            Ok(Decided { id: row_id(row)?, date: row.get(2)?, decision, terms: blob(row, 4)? })
        })
    }

    /// Returns the visible rows that decode and match their checksums. From `column` on, a row has
    /// its checksum, which format 1 lacks, the number of its run, and whether that is invisible.
    fn sound_rows<T: bincode::Encode>(
        &mut self,
        mut rows: rusqlite::Rows<'_>,
        problem: ProblemId,
        column: usize,
        mut decode: impl FnMut(&Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut verified = |row: &Row| -> Option<(T, (i64, i64))> {
            let value = decode(row).ok()?;
            let expected: Option<i32> = row.get(column).ok()?;
            let place = (row.get(column + 1).ok()?, row.get(1).ok()?);
            let matches = |it| codec::checksum(problem.seed, &value).is_ok_and(|sum| sum == it);
            expected.is_none_or(matches).then_some((value, place))
        };
        let (mut sound, mut last) = (Vec::new(), None);
        while let Some(row) = rows.next()? {
            self.found += 1;
            if row.get(column + 2)? {
                continue;
            }
            let Some((value, place)) = verified(row) else {
                self.damaged += 1;
                continue;
            };
            // A damaged pointer in a page can show one row twice, in the place of another.
            self.damaged += usize::from(last.replace(place) >= Some(place));
            sound.push(value);
        }
        Ok(sound)
    }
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

/// Returns a problem's bans and pins that hold.
pub(super) fn rules(connection: &Connection, problem: ProblemId) -> Result<Vec<Decided>> {
    let decisions = decisions(connection, problem, &mut Scan::default())?;
    let mut rows = Rows { decisions, ..Rows::default() };
    rows.remove(&rows.retracted());
    Ok(rows.decisions.into_iter().filter(Decided::is_rule).collect())
}

/// A rule whose row is damaged or has vanished is taken from its second copy.
fn decisions(connection: &Connection, problem: ProblemId, scan: &mut Scan) -> Result<Vec<Decided>> {
    let mut query = decisions_where!(connection, "")?;
    let mut decisions = scan.decisions(query.query([problem.number])?, problem)?;
    let copies = copied_rules(connection, problem)?;
    if !copies.is_empty() {
        let known: HashSet<_> = decisions.iter().map(|row| row.id).collect();
        decisions.extend(copies.into_iter().filter(|row| !known.contains(&row.id)));
    }
    Ok(decisions)
}

pub(super) fn copied_rules(connection: &Connection, problem: ProblemId) -> Result<Vec<Decided>> {
    if format(connection)? == 1 {
        return Ok(Vec::new());
    }
    let mut query = connection.prepare_cached("SELECT body FROM rule_copy WHERE key_hash = ?")?;
    let decode = |row: &Row| {
        let (key, rules) = rule_copy::decode(row.get_ref(0).ok()?.as_blob().ok()?)?;
        (ProblemId::new(&key, problem.number) == problem).then_some(rules)
    };
    let rules = query.query_row([problem.seed.cast_signed()], |row| Ok(decode(row)));
    Ok(rules.optional()?.flatten().unwrap_or_default())
}

/// Returns the bans and pins of a problem whose key is missing. Any that there are show damage.
pub(crate) fn orphaned_rules(connection: &Connection, key: &str) -> Result<Rows> {
    let decisions = copied_rules(connection, ProblemId::new(key, 0))?;
    Ok(Rows { damaged: decisions.len(), decisions, ..Rows::default() })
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

fn row_id(row: &Row) -> Result<RowId> {
    Ok(RowId { run: unsigned(row, 0)?, seq: unsigned(row, 1)? })
}

/// SQLite's integers are signed, so unsigned ones are stored as their bits.
fn unsigned(row: &Row, column: usize) -> Result<u64> {
    row.get(column).map(i64::cast_unsigned)
}

fn failure_kind(number: i64) -> Result<FailureKind> {
    let known = FailureKind::NAMED.into_iter().find(|&(kind, _)| kind as i64 == number);
    known.map(|it| it.0).ok_or(rusqlite::Error::IntegralValueOutOfRange(13, number))
}
