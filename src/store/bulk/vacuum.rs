//! Deletes retracted rows for good. The retractions stay, so that no merge brings them back.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use rusqlite::{Connection, ErrorCode};

use super::batch::Batches;
use crate::Result;
use crate::record::{RowId, Rows};
use crate::store::sqlite::{open, read, write};
use crate::store::{Store, StoreError, pages};

/// The rows of an unfinished import keep their phrases too, so an import may run at the same time.
const SHRINK: &str = "
    DELETE FROM phrase WHERE id NOT IN (
        SELECT config FROM measurement WHERE config IS NOT NULL
        UNION SELECT note FROM measurement WHERE note IS NOT NULL
    );
    VACUUM;";

const TABLES: [&str; 2] = ["measurement", "decision"];

impl Store {
    /// The size of the file and its write-ahead log.
    pub fn bytes(&self) -> u64 {
        let size = |suffix| std::fs::metadata(open::sibling(self.path(), suffix));
        ["", "-wal"].into_iter().flat_map(size).map(|it| it.len()).sum()
    }

    /// Deletes the rows that were retracted more than `keep` ago, and rebuilds wrong summaries.
    /// Returns the number of deleted rows.
    pub fn sweep(&self, keep: Duration) -> Result<usize> {
        let mut batches = Batches::new(self);
        let mut deleted = 0;
        for page in pages(&[self], |_| true) {
            let page = page?;
            let cleanups = self.read(|connection| {
                let problems = page.into_iter().filter_map(|(key, mut it)| Some((key, it.pop()?)));
                let cleanups = problems.map(|(key, rows)| cleanup(connection, &key, rows, keep));
                cleanups.filter_map(Result::transpose).collect::<rusqlite::Result<Vec<_>>>()
            })?;
            if !cleanups.is_empty() {
                deleted += batches.write(|connection| {
                    cleanups.iter().map(|it| it.apply(connection)).sum::<Result<usize, _>>()
                })?;
            }
        }
        Ok(deleted)
    }

    /// Returns free pages to the file system. SQLite blocks other writers meanwhile, so this gives
    /// up after `timeout`. The result says whether it finished.
    pub fn shrink(&self, timeout: Duration) -> Result<bool> {
        let attempt = || -> Result<bool, StoreError> {
            // `VACUUM` cannot run inside a transaction, so it gets its own connection.
            let connection = open::writable(self.path())?;
            match within(timeout, &connection, SHRINK) {
                Err(it) if it.sqlite_error_code() == Some(ErrorCode::OperationInterrupted) => {
                    return Ok(false);
                }
                result => result?,
            }
            // The checkpoint holds the write lock while it waits for readers, so it must not wait
            // long.
            connection.busy_timeout(Duration::from_millis(200))?;
            connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()))?;
            Ok(true)
        };
        attempt().map_err(|error| self.error(error))
    }
}

/// One problem that has retracted rows, or a summary that is missing or wrong.
struct Cleanup {
    problem: read::ProblemId,
    /// The ids to delete from each of [`TABLES`]. An id is looked up only in its own table, since
    /// each look-up among the decisions may read a long retraction whole.
    dead: [Vec<RowId>; 2],
}

fn cleanup(
    connection: &Connection,
    key: &str,
    rows: Rows,
    keep: Duration,
) -> rusqlite::Result<Option<Cleanup>> {
    let Some(problem) = read::problem_id(connection, key)? else { return Ok(None) };
    let expendable = rows.expendable(keep);
    let mut dead: [Vec<_>; 2] = [
        rows.measurements.iter().map(|row| row.id).collect(),
        rows.decisions.iter().map(|row| row.id).collect(),
    ];
    dead.iter_mut().for_each(|ids| ids.retain(|id| expendable.contains(id)));
    let needs_summary = rows.len() > write::ROWS_WITHOUT_SUMMARY && rows.damaged == 0;
    let summary = needs_summary.then(|| rows.into_record().abridge());
    let is_tidy = dead.iter().all(Vec::is_empty) && summary == read::summary(connection, problem)?;
    Ok((!is_tidy).then_some(Cleanup { problem, dead }))
}

impl Cleanup {
    fn apply(&self, connection: &Connection) -> rusqlite::Result<usize> {
        let mut deleted = 0;
        for (table, dead) in TABLES.iter().zip(&self.dead) {
            let mut delete = connection.prepare_cached(&format!(
                "DELETE FROM {table}
                 WHERE problem = ? AND run = (SELECT id FROM run WHERE uid = ?) AND seq = ?"
            ))?;
            for RowId { run, seq } in dead {
                deleted +=
                    delete.execute((self.problem.number, run.cast_signed(), seq.cast_signed()))?;
            }
        }
        write::count_rows(connection, self.problem.number, -(deleted as i64))?;
        write::rebuild_summary(connection, self.problem)?;
        Ok(deleted)
    }
}

/// Runs statements, and interrupts them once the time is up.
fn within(time: Duration, connection: &Connection, sql: &str) -> rusqlite::Result<()> {
    let handle = connection.get_interrupt_handle();
    let (done, wait) = channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let mut pause = time;
            // The interrupt is repeated, because SQLite ignores one that falls between two
            // statements.
            while wait.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                handle.interrupt();
                pause = Duration::from_millis(1);
            }
        });
        let result = connection.execute_batch(sql);
        drop(done);
        result
    })
}
