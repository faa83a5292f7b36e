//! Adds rows. Callers hold a write transaction.

use std::hash::Hash;
use std::sync::Arc;

use foldhash::HashMap;
use itertools::Itertools;
use rusqlite::types::Value;
use rusqlite::{Connection, OptionalExtension, Params, Result, params_from_iter};

use super::live::LiveIndex;
use super::read::{self, ProblemId};
use super::{codec, rule_copy};
use crate::Target;
use crate::record::{Decided, Measurement, Record, Rows};
use crate::store::{CHECKED, DETERMINISTIC};

/// A problem with at most this many rows gets no summary, since its rows are read about as fast.
pub(crate) const ROWS_WITHOUT_SUMMARY: usize = 8;
/// One statement that inserts many rows spares SQLite a descent of the B-tree for each.
const ROWS_PER_INSERT: usize = 32;

/// Adds the rows that the store lacks.
pub(crate) fn append(connection: &Connection, key: &str, rows: &Rows) -> Result<()> {
    Writer::new(connection).append(key, rows).map(drop)
}

/// Adds rows whose ids were just given out. Unlike [`append`], it reads none of the problem's
/// history.
pub(crate) fn append_new(connection: &Connection, key: &str, rows: &Rows) -> Result<()> {
    let mut writer = Writer::new(connection);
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
    runs: HashMap<u64, i64>,
    targets: HashMap<Arc<Target>, i64>,
    solvers: HashMap<(Arc<str>, u64), i64>,
    phrases: HashMap<Arc<str>, i64>,
}

impl<'c> Writer<'c> {
    pub fn new(connection: &'c Connection) -> Self {
        let (runs, targets, solvers, phrases) = Default::default();
        Self { connection, runs, targets, solvers, phrases }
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
        let mut added = self.measurements(problem, &rows.measurements)?;
        for row in &rows.decisions {
            added += self.decision(problem, row)?;
        }
        count_rows(self.connection, problem.number, added as i64)?;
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

    /// Adds one problem's measurements, and leaves its summary as it is.
    #[cfg(feature = "formats")]
    pub fn import(&mut self, key: &str, rows: &[Measurement]) -> Result<ProblemId> {
        let problem = self.problem(key)?;
        let added = self.measurements(problem, rows)?;
        count_rows(self.connection, problem.number, added as i64).map(|()| problem)
    }

    /// Does the work of [`Self::import`] in fewer statements, for problems that the file lacks.
    #[cfg(feature = "formats")]
    pub fn import_new(&mut self, problems: &[(&str, &[Measurement])]) -> Result<Vec<ProblemId>> {
        let ids = self.new_problems(problems.iter().map(|(key, _)| *key))?;
        let rows = ids.iter().copied().zip(problems.iter().map(|(_, rows)| *rows));
        let counts =
            rows.clone().map(|(id, rows)| Ok([id.number, rows.len() as i64].map(Value::from)));
        insert(self.connection, "OR FAIL INTO row_count", counts)?;
        let rows = rows.flat_map(|(id, rows)| rows.iter().map(move |row| (id, row)));
        insert(
            self.connection,
            "OR FAIL INTO measurement",
            rows.map(|(id, row)| self.values(id, row)),
        )?;
        Ok(ids)
    }

    fn problem(&mut self, key: &str) -> Result<ProblemId> {
        match read::problem_id(self.connection, key)? {
            Some(problem) => Ok(problem),
            None => Ok(self.new_problems([key].into_iter())?[0]),
        }
    }

    fn new_problems<'k>(&mut self, keys: impl Iterator<Item = &'k str>) -> Result<Vec<ProblemId>> {
        let mut query = self.connection.prepare_cached("SELECT last FROM problem_counter")?;
        let mut last: i64 = query.query_row([], |row| row.get(0))?;
        let mut ids = Vec::new();
        let rows = keys.map(|key| {
            last += 1;
            ids.push(ProblemId::new(key, last));
            Ok([key.to_owned().into(), last.into()])
        });
        insert(self.connection, "OR FAIL INTO problem", rows)?;
        self.connection.prepare_cached("UPDATE problem_counter SET last = ?")?.execute([last])?;
        Ok(ids)
    }

    /// Returns how many of the rows were new.
    fn measurements(&mut self, problem: ProblemId, rows: &[Measurement]) -> Result<usize> {
        insert(
            self.connection,
            "OR IGNORE INTO measurement",
            rows.iter().map(|row| self.values(problem, row)),
        )
    }

    fn values(&mut self, problem: ProblemId, row: &Measurement) -> Result<[Value; 15]> {
        // The checksum is of what will be read back. SQLite has no NaN and no negative zero.
        if let Some(ms) =
            row.time_ms.filter(|ms| ms.is_nan() || (*ms == 0.0 && ms.is_sign_negative()))
        {
            let time_ms = Some(if ms.is_nan() { f64::INFINITY } else { 0.0 });
            return self.values(problem, &Measurement { time_ms, ..row.clone() });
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
        Ok([
            problem.number.into(),
            self.run(row.id.run, row.imported)?.into(),
            row.id.seq.cast_signed().into(),
            target.into(),
            solver.into(),
            self.phrase(row.config.as_ref())?.into(),
            row.time_ms.into(),
            row.workspace.cast_signed().into(),
            (CHECKED * i64::from(row.checked) + DETERMINISTIC * i64::from(row.deterministic))
                .into(),
            row.failure.map(|kind| kind as i64).into(),
            self.phrase(row.note.as_ref())?.into(),
            row.date.into(),
            samples.into(),
            row.terms.as_ref().map(codec::encode).transpose()?.into(),
            codec::checksum(problem.seed, row)?.into(),
        ])
    }

    fn decision(&mut self, problem: ProblemId, row: &Decided) -> Result<usize> {
        let run = self.run(row.id.run, false)?;
        let body = codec::encode(&row.decision)?;
        let sql = "INSERT OR IGNORE INTO decision VALUES (?, ?, ?, ?, ?, ?, ?)";
        let terms = row.terms.as_ref().map(codec::encode).transpose()?;
        let checksum = codec::checksum(problem.seed, row)?;
        let values =
            (problem.number, run, row.id.seq.cast_signed(), row.date, body, terms, checksum);
        self.connection.prepare_cached(sql)?.execute(values)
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

/// Runs `INSERT {into} VALUES` for the rows, and returns how many went in. `into` must say
/// `OR FAIL` or `OR IGNORE`, or else SQLite keeps a journal for each statement.
fn insert<const COLUMNS: usize>(
    connection: &Connection,
    into: &str,
    rows: impl Iterator<Item = Result<[Value; COLUMNS]>>,
) -> Result<usize> {
    let (marks, mut count) = (format!("({})", ["?"; COLUMNS].join(",")), 0);
    for chunk in &rows.chunks(ROWS_PER_INSERT) {
        let mut rows = Vec::with_capacity(ROWS_PER_INSERT);
        for row in chunk {
            rows.push(row?);
        }
        // Only two sizes of statement are used, so that both stay cached.
        let size = if rows.len() == ROWS_PER_INSERT { ROWS_PER_INSERT } else { 1 };
        let sql = format!("INSERT {into} VALUES {}", vec![&*marks; size].join(","));
        let mut statement = connection.prepare_cached(&sql)?;
        for rows in rows.chunks(size) {
            count += statement.execute(params_from_iter(rows.as_flattened()))?;
        }
    }
    Ok(count)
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
