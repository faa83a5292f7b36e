//! Lists the problems whose results a predictor can learn from.

use itertools::join;
use rusqlite::{Connection, Row};

use super::Store;
use super::sqlite::{live, read};
use crate::record::Record;
use crate::{Result, Target};

/// A problem that has rows of the wanted solvers and targets.
pub(crate) struct Counted {
    pub key: Box<str>,
    /// The number of those rows, including retracted rows and those of unfinished imports.
    pub rows: u32,
    /// Some of them are another tool's winners, with no time.
    pub has_untimed: bool,
    /// Some of them were imported.
    pub has_imported: bool,
    id: read::ProblemId,
}

#[cfg(test)]
impl Counted {
    pub fn example(key: &str, rows: u32, has_imported: bool) -> Self {
        let id = read::ProblemId::new(key, 0);
        Self { key: key.into(), rows, has_untimed: false, has_imported, id }
    }
}

impl Store {
    /// Visits the problems with a row of a wanted solver on a wanted target, in the order of their
    /// keys. It scans the store, unless that has no such solver or no such target.
    pub fn census(
        &self,
        wants_target: impl Fn(&Target) -> bool,
        wants_solver: impl Fn(&str) -> bool,
        wants_key: impl Fn(&str) -> bool,
        mut visit: impl FnMut(Counted),
    ) -> Result<()> {
        self.read(|connection| {
            let targets = ids(connection, "SELECT id, arch, units FROM target", |row| {
                Ok(wants_target(&Target::new(row.get_ref(1)?.as_str()?, row.get(2)?, "")))
            })?;
            let solvers = ids(connection, "SELECT id, name FROM solver", |row| {
                Ok(wants_solver(row.get_ref(1)?.as_str()?))
            })?;
            if targets.is_empty() || solvers.is_empty() {
                return Ok(());
            }
            let mut count = connection.prepare(&format!(
                "SELECT problem, count(*), max(time_ms IS NULL AND failure IS NULL),
                     max(run IN (SELECT id FROM run WHERE imported))
                 FROM measurement WHERE solver IN ({solvers}) AND target IN ({targets})
                 GROUP BY problem ORDER BY problem"
            ))?;
            let counts = count.query_map([], |row| row.try_into())?;
            let counts: Vec<(i64, u32, bool, bool)> = counts.collect::<rusqlite::Result<_>>()?;

            let mut problems = connection.prepare("SELECT key, id FROM problem ORDER BY key")?;
            let visits = problems.query_map([], |row| {
                let (key, id) = (row.get_ref(0)?.as_str()?, row.get(1)?);
                if wants_key(key)
                    && let Ok(at) = counts.binary_search_by_key(&id, |it| it.0)
                {
                    let (_, rows, has_untimed, has_imported) = counts[at];
                    let id = read::ProblemId::new(key, id);
                    visit(Counted { key: key.into(), rows, has_untimed, has_imported, id });
                }
                Ok(())
            })?;
            visits.collect()
        })
    }

    /// Visits the keys that start with `prefix` and go on with a digit, in the file and in memory.
    pub fn each_key_with_prefix(&self, prefix: &str, mut visit: impl FnMut(&str)) -> Result<()> {
        let unwritten = self.unwritten();
        unwritten.iter().filter(|it| it.0.starts_with(prefix)).for_each(|it| visit(&it.0));
        self.read(|connection| {
            let sql = "SELECT key FROM problem WHERE key >= ?1 || '0' AND key < ?1 || ':'";
            let mut query = connection.prepare_cached(sql)?;
            query
                .query_map([prefix], |row| Ok(row.get_ref(0)?.as_str().map(&mut visit)?))?
                .collect()
        })
    }

    /// The records of problems from this store's census, without the rules for all problems.
    pub fn records_of<'c>(&self, all: impl Iterator<Item = &'c Counted>) -> Result<Vec<Record>> {
        let ids: Vec<_> = all.map(|it| it.id).collect();
        self.read(|it| {
            ids.iter().map(|&id| Ok(live::current_rows(it, id)?.into_record())).collect()
        })
    }

    /// The name and fingerprint of each solver that has one, in the order of their arrival.
    #[cfg(feature = "formats")]
    pub fn fingerprints(&self) -> Result<Vec<(String, u64)>> {
        self.read(|connection| {
            let select = "SELECT name, fingerprint FROM solver WHERE fingerprint != 0 ORDER BY id";
            let mut solvers = connection.prepare(select)?;
            let pair = |row: &Row<'_>| Ok((row.get(0)?, row.get::<_, i64>(1)?.cast_unsigned()));
            solvers.query_map([], pair)?.collect()
        })
    }

    /// A value that changes when another handle or process writes.
    pub fn revision(&self) -> Result<Option<i64>> {
        self.file.revision().or_else(|error| self.warn_or_fail(error).map(|()| None))
    }
}

/// The first column of the wanted rows, as a list in SQL.
fn ids(
    connection: &Connection,
    select: &str,
    wanted: impl Fn(&Row<'_>) -> rusqlite::Result<bool>,
) -> rusqlite::Result<String> {
    let mut query = connection.prepare_cached(select)?;
    let ids = query.query_map([], |row| Ok(wanted(row)?.then_some(row.get::<_, i64>(0)?)))?;
    Ok(join(ids.collect::<rusqlite::Result<Vec<_>>>()?.into_iter().flatten(), ","))
}
