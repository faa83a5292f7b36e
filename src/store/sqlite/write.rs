//! Adds rows. Callers hold a write transaction.

use std::hash::Hash;
use std::sync::Arc;

use foldhash::HashMap;
use rusqlite::{CachedStatement, Connection, OptionalExtension, Params, Result};

use super::codec;
use super::read::{self, ProblemId};
use crate::Target;
use crate::record::{Decided, Measurement, Record, Rows};
use crate::store::{CHECKED, DETERMINISTIC};

/// A problem with at most this many rows gets no summary, since its rows are read about as fast.
pub(crate) const ROWS_WITHOUT_SUMMARY: usize = 8;

/// Adds the rows that the store lacks.
pub(crate) fn append(connection: &Connection, key: &str, rows: &Rows) -> Result<()> {
    Writer::with(connection, |writer| writer.append(key, rows).map(drop))
}

pub(crate) fn rebuild_summary(connection: &Connection, problem: ProblemId) -> Result<()> {
    let rows = read::rows(connection, problem)?;
    // A summary would hide the damage from look-ups.
    if rows.len() <= ROWS_WITHOUT_SUMMARY || rows.damaged > 0 {
        return drop_summary(connection, problem);
    }
    let Record { measurements, verdicts, rules, abridged, .. } = rows.into_record().abridge();
    let body = codec::encode(&(measurements, verdicts, rules, abridged))?;
    let checksum = codec::checksum_of_bytes(problem.seed, &body);
    let mut insert =
        connection.prepare_cached("INSERT OR REPLACE INTO summary VALUES (?, ?, ?)")?;
    insert.execute((problem.number, body, checksum)).map(drop)
}

fn drop_summary(connection: &Connection, problem: ProblemId) -> Result<()> {
    connection
        .prepare_cached("DELETE FROM summary WHERE problem = ?")?
        .execute([problem.number])
        .map(drop)
}

/// Inserts rows, and caches the ids of interned values. The cache is valid for one transaction
/// only, since a vacuum deletes phrases.
pub(crate) struct Writer<'c> {
    connection: &'c Connection,
    insert: CachedStatement<'c>,
    /// The last problem id given out, once there is a new one.
    last_problem: Option<i64>,
    runs: HashMap<u64, i64>,
    targets: HashMap<Arc<Target>, i64>,
    solvers: HashMap<(Arc<str>, u64), i64>,
    phrases: HashMap<Arc<str>, i64>,
}

impl<'c> Writer<'c> {
    pub fn with<T>(
        connection: &'c Connection,
        body: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let sql = "INSERT OR IGNORE INTO measurement VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
        let mut writer = Self {
            connection,
            insert: connection.prepare_cached(sql)?,
            last_problem: None,
            runs: HashMap::default(),
            targets: HashMap::default(),
            solvers: HashMap::default(),
            phrases: HashMap::default(),
        };
        let value = body(&mut writer)?;
        if let Some(last) = writer.last_problem {
            connection.prepare_cached("UPDATE problem_counter SET last = ?")?.execute([last])?;
        }
        Ok(value)
    }

    /// Adds one problem's rows. Measurements only delete the summary, and the decision that ends
    /// their Find or Search rebuilds it. The cost of storing a measurement thus does not grow with
    /// the rows.
    pub fn append(&mut self, key: &str, rows: &Rows) -> Result<ProblemId> {
        let problem = self.problem(key)?;
        for row in &rows.measurements {
            self.measurement(problem, row)?;
        }
        for row in &rows.decisions {
            self.decision(problem, row)?;
        }
        if rows.decisions.is_empty() {
            drop_summary(self.connection, problem)?;
        } else {
            rebuild_summary(self.connection, problem)?;
        }
        Ok(problem)
    }

    pub fn problem(&mut self, key: &str) -> Result<ProblemId> {
        let connection = self.connection;
        if let Some(id) = read::problem_id(connection, key)? {
            return Ok(id);
        }
        let id = 1 + match self.last_problem {
            Some(last) => last,
            None => connection
                .prepare_cached("SELECT last FROM problem_counter")?
                .query_row([], |row| row.get(0))?,
        };
        connection.prepare_cached("INSERT INTO problem VALUES (?, ?)")?.execute((key, id))?;
        self.last_problem = Some(id);
        Ok(ProblemId::new(key, id))
    }

    pub fn measurement(&mut self, problem: ProblemId, row: &Measurement) -> Result<()> {
        // The checksum is of what will be read back. SQLite has no NaN and no negative zero.
        if let Some(ms) =
            row.time_ms.filter(|ms| ms.is_nan() || (*ms == 0.0 && ms.is_sign_negative()))
        {
            let time_ms = Some(if ms.is_nan() { f64::INFINITY } else { 0.0 });
            return self.measurement(problem, &Measurement { time_ms, ..row.clone() });
        }
        let connection = self.connection;
        let target = remember(&mut self.targets, &row.target, || {
            let Target { arch, units, toolchain, product, timing } = &*row.target;
            intern(
                connection,
                "SELECT id FROM target WHERE (arch, units, toolchain, product, timing) = (?, ?, ?, ?, ?)",
                "INSERT INTO target VALUES (NULL, ?, ?, ?, ?, ?)",
                (arch, units, toolchain, product, timing),
            )
        })?;
        let solver = remember(&mut self.solvers, &(row.solver.clone(), row.fingerprint), || {
            intern(
                connection,
                "SELECT id FROM solver WHERE name = ? AND fingerprint = ?",
                "INSERT INTO solver (name, fingerprint) VALUES (?, ?)",
                (&*row.solver, row.fingerprint.cast_signed()),
            )
        })?;
        let samples = (!row.samples.is_empty()).then(|| codec::encode(&row.samples)).transpose()?;
        let values = (
            problem.number,
            self.run(row.id.run, row.imported)?,
            row.id.seq.cast_signed(),
            target,
            solver,
            self.phrase(row.config.as_ref())?,
            row.time_ms,
            row.workspace.cast_signed(),
            CHECKED * i64::from(row.checked) + DETERMINISTIC * i64::from(row.deterministic),
            row.failure.map(|kind| kind as i64),
            self.phrase(row.note.as_ref())?,
            row.date,
            samples,
            row.terms.as_ref().map(codec::encode).transpose()?,
            codec::checksum(problem.seed, row)?,
        );
        self.insert.execute(values).map(drop)
    }

    fn decision(&mut self, problem: ProblemId, row: &Decided) -> Result<()> {
        let run = self.run(row.id.run, false)?;
        let body = codec::encode(&row.decision)?;
        let sql = "INSERT OR IGNORE INTO decision VALUES (?, ?, ?, ?, ?, ?, ?)";
        let terms = row.terms.as_ref().map(codec::encode).transpose()?;
        let checksum = codec::checksum(problem.seed, row)?;
        let values =
            (problem.number, run, row.id.seq.cast_signed(), row.date, body, terms, checksum);
        self.connection.prepare_cached(sql)?.execute(values).map(drop)
    }

    fn run(&mut self, uid: u64, imported: bool) -> Result<i64> {
        remember(&mut self.runs, &uid, || {
            intern(
                self.connection,
                "SELECT id FROM run WHERE uid = ?1 AND ?2 IS NOT NULL",
                "INSERT INTO run (uid, imported) VALUES (?, ?)",
                (uid.cast_signed(), imported),
            )
        })
    }

    fn phrase(&mut self, text: Option<&Arc<str>>) -> Result<Option<i64>> {
        let Some(text) = text else { return Ok(None) };
        let select = "SELECT id FROM phrase WHERE text = ?";
        let insert = "INSERT INTO phrase (text) VALUES (?)";
        remember(&mut self.phrases, text, || intern(self.connection, select, insert, [text]))
            .map(Some)
    }
}

fn remember<K: Hash + Eq + Clone>(
    ids: &mut HashMap<K, i64>,
    key: &K,
    find: impl FnOnce() -> Result<i64>,
) -> Result<i64> {
    match ids.get(key) {
        Some(&id) => Ok(id),
        None => find().inspect(|&id| _ = ids.insert(key.clone(), id)),
    }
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
