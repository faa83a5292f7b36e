//! Splits a long write into short transactions, between which other writers can take the lock.

use std::time::Instant;

use rusqlite::Connection;

use crate::Result;
use crate::record::Rows;
use crate::store::Store;
use crate::store::sqlite::{read, write};

/// The largest share of the time for which a long write holds the lock. Waiting writers poll for
/// the lock, so they would starve if it were taken again at once.
const LOCKED_SHARE: f64 = 0.8;

/// One long write.
pub(crate) struct Batches<'s> {
    store: &'s Store,
    free_until: Instant,
}

impl<'s> Batches<'s> {
    pub fn new(store: &'s Store) -> Self {
        Self { store, free_until: Instant::now() }
    }

    /// Adds rows of several problems, all or none, and leaves their summaries up to date.
    pub fn append(&mut self, problems: &[(String, Rows)]) -> Result<()> {
        if problems.is_empty() {
            return Ok(());
        }
        self.write(|connection| append(connection, problems.iter().map(|(key, rows)| (key, rows))))
    }

    pub(crate) fn write<T>(
        &mut self,
        body: impl FnOnce(&Connection) -> rusqlite::Result<T>,
    ) -> Result<T> {
        std::thread::sleep(self.free_until.saturating_duration_since(Instant::now()));
        let mut start = Instant::now();
        let value = self.store.write(|connection| {
            start = Instant::now();
            body(connection)
        })?;
        self.free_until = start + start.elapsed().div_f64(LOCKED_SHARE);
        Ok(value)
    }
}

/// Does the work of [`Batches::append`] within the caller's transaction.
pub(crate) fn append<'r>(
    connection: &Connection,
    problems: impl Iterator<Item = (&'r String, &'r Rows)>,
) -> rusqlite::Result<()> {
    let mut writer = write::Writer::new(connection);
    for (key, rows) in problems {
        let problem = writer.append(key, rows)?;
        if rows.decisions.is_empty() && may_need_summary(connection, problem)? {
            write::rebuild_summary(connection, problem)?;
        }
    }
    Ok(())
}

/// Counting is much cheaper than reading the rows, and most imported problems have few.
fn may_need_summary(connection: &Connection, problem: read::ProblemId) -> rusqlite::Result<bool> {
    let mut query = connection.prepare_cached(
        "SELECT (SELECT count(*) FROM measurement WHERE problem = ?1)
              + (SELECT count(*) FROM decision WHERE problem = ?1) > ?2",
    )?;
    query.query_row((problem.number, write::ROWS_WITHOUT_SUMMARY as i64), |row| row.get(0))
}
