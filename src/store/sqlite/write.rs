//! Adds rows. Callers hold a write transaction.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::sync::Arc;

use foldhash::HashMap;
use rusqlite::{CachedStatement, Connection, OptionalExtension, Params, Result};

use super::live::LiveIndex;
use super::read::{self, ProblemId};
use super::{codec, rule_copy};
use crate::Target;
use crate::record::{Decided, Measurement, Record, Rows};
use crate::store::{CHECKED, DETERMINISTIC};

/// A problem with at most this many rows gets no summary, since its rows are read about as fast.
pub(crate) const ROWS_WITHOUT_SUMMARY: usize = 8;

/// Adds the rows that the store lacks.
pub(crate) fn append(connection: &Connection, key: &str, rows: &Rows) -> Result<()> {
    Writer::with(connection, |writer| writer.append(key, rows).map(drop))
}

/// Adds rows whose ids were just given out. Unlike [`append`], it reads none of the problem's
/// history.
pub(crate) fn append_new(connection: &Connection, key: &str, rows: &Rows) -> Result<()> {
    Writer::with(connection, |writer| {
        let problem = writer.problem(key)?;
        writer.rows(key, problem, rows)?;
        let Some(mut index) = LiveIndex::read(connection, problem)? else {
            return writer.follow(problem, rows);
        };
        index.add(rows);
        if rows.decisions.is_empty() {
            let sql = "UPDATE summary SET body = x'', live = ? WHERE problem = ?";
            let values = (index.encode(problem)?, problem.number);
            return connection.prepare_cached(sql)?.execute(values).map(drop);
        }
        match index.rows(connection, problem)? {
            Some(rows) => summarise(connection, problem, rows, true),
            None => rebuild_summary(connection, problem),
        }
    })
}

pub(crate) fn rebuild_summary(connection: &Connection, problem: ProblemId) -> Result<()> {
    let rows = read::rows(connection, problem)?;
    // A summary would hide the damage from look-ups.
    if rows.len() <= ROWS_WITHOUT_SUMMARY || rows.damaged > 0 {
        return drop_summary(connection, problem);
    }
    summarise(connection, problem, rows, false)
}

fn summarise(
    connection: &Connection,
    problem: ProblemId,
    mut rows: Rows,
    is_indexed: bool,
) -> Result<()> {
    let index = LiveIndex::prune(&mut rows, is_indexed).map(|it| it.encode(problem)).transpose()?;
    let Record { measurements, verdicts, rules, abridged, .. } = rows.into_record().abridge();
    let body = codec::encode(&(measurements, verdicts, rules, abridged))?;
    let checksum = codec::checksum_of_bytes(problem.seed, &body);
    let mut insert =
        connection.prepare_cached("INSERT OR REPLACE INTO summary VALUES (?, ?, ?, ?)")?;
    insert.execute((problem.number, body, checksum, index)).map(drop)
}

/// Brings the second copy of a problem's bans and pins up to date.
pub(super) fn copy_rules(connection: &Connection, key: &str, problem: ProblemId) -> Result<()> {
    let (rules, hash) = (read::rules(connection, problem)?, problem.seed.cast_signed());
    connection.prepare_cached("DELETE FROM rule_copy WHERE key_hash = ?")?.execute([hash])?;
    if !rules.is_empty() {
        let body = rule_copy::encode(key, &Vec::from_iter(&rules))?;
        connection.prepare_cached("INSERT INTO rule_copy VALUES (?, ?)")?.execute((hash, body))?;
    }
    Ok(())
}

/// Notes how many rows a problem has gained or lost. Readers take a shortfall for damage.
pub(crate) fn count_rows(connection: &Connection, problem: i64, change: i64) -> Result<()> {
    let sql = "INSERT INTO row_count VALUES (?1, max(?2, 0))
               ON CONFLICT DO UPDATE SET rows = max(rows + ?2, 0)";
    connection.prepare_cached(sql)?.execute([problem, change]).map(drop)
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
    /// How many rows each problem has gained.
    added: BTreeMap<i64, i64>,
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
            added: BTreeMap::new(),
            runs: HashMap::default(),
            targets: HashMap::default(),
            solvers: HashMap::default(),
            phrases: HashMap::default(),
        };
        let value = body(&mut writer)?;
        for (&problem, &count) in &writer.added {
            count_rows(connection, problem, count)?;
        }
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
        self.rows(key, problem, rows)?;
        self.follow(problem, rows).map(|()| problem)
    }

    fn rows(&mut self, key: &str, problem: ProblemId, rows: &Rows) -> Result<()> {
        rows.measurements.iter().try_for_each(|row| self.measurement(problem, row))?;
        rows.decisions.iter().try_for_each(|row| self.decision(problem, row))?;
        let retracted = rows.retracted();
        let is_lifted = |rule: &Decided| retracted.contains(&rule.id);
        if rows.decisions.iter().any(Decided::is_rule)
            || (!retracted.is_empty()
                && read::copied_rules(self.connection, problem)?.iter().any(is_lifted))
        {
            copy_rules(self.connection, key, problem)?;
        }
        Ok(())
    }

    /// Makes the summary follow rows that were added.
    fn follow(&self, problem: ProblemId, rows: &Rows) -> Result<()> {
        let update = if rows.decisions.is_empty() { drop_summary } else { rebuild_summary };
        update(self.connection, problem)
    }

    pub fn problem(&mut self, key: &str) -> Result<ProblemId> {
        read::problem_id(self.connection, key)?.map_or_else(|| self.new_problem(key), Ok)
    }

    /// Adds a problem that the file is known to lack.
    pub fn new_problem(&mut self, key: &str) -> Result<ProblemId> {
        let connection = self.connection;
        let id = 1 + match self.last_problem {
            Some(last) => last,
            None => connection
                .prepare_cached("SELECT last FROM problem_counter")?
                .query_row([], |row| row.get(0))?,
        };
        connection.prepare_cached("INSERT INTO problem VALUES (?, ?)")?.execute((key, id))?;
        self.last_problem = Some(id);
        self.added.insert(id, 0);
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
        *self.added.entry(problem.number).or_default() += self.insert.execute(values)? as i64;
        Ok(())
    }

    fn decision(&mut self, problem: ProblemId, row: &Decided) -> Result<()> {
        let run = self.run(row.id.run, false)?;
        let body = codec::encode(&row.decision)?;
        let sql = "INSERT OR IGNORE INTO decision VALUES (?, ?, ?, ?, ?, ?, ?)";
        let terms = row.terms.as_ref().map(codec::encode).transpose()?;
        let checksum = codec::checksum(problem.seed, row)?;
        let values =
            (problem.number, run, row.id.seq.cast_signed(), row.date, body, terms, checksum);
        let count = self.connection.prepare_cached(sql)?.execute(values)?;
        *self.added.entry(problem.number).or_default() += count as i64;
        Ok(())
    }

    fn run(&mut self, uid: u64, imported: bool) -> Result<i64> {
        remember(&mut self.runs, &uid, || {
            intern(
                self.connection,
                "SELECT id FROM run WHERE uid = ?1 AND ?2 IS NOT NULL",
                "INSERT INTO run (uid, imported, visible) VALUES (?, ?, 3)",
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
