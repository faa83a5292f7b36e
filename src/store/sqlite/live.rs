//! An index of a problem's rows that still count, so that its history need not be read.
//!
//! Each retune retracts the rows of the one before, and the retractions stay for ever. The index
//! lives beside the summary and is deleted with it. Only rows that no retraction can name yet are
//! added to it. Any other write builds it again from all rows.

use bincode::{Decode, Encode};
use rusqlite::{Connection, OptionalExtension, Result};

use super::codec;
use super::read::{self, ProblemId};
use crate::record::{RowId, Rows};

/// A problem gets an index once this many of its rows no longer count.
const MIN_HISTORY: usize = 32;

/// Consecutive rows of one run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode)]
pub(crate) struct Span {
    pub first: RowId,
    pub last_seq: u64,
}

#[derive(Debug, Default, PartialEq, Eq, Encode, Decode)]
pub(crate) struct LiveIndex {
    measurements: Vec<Span>,
    decisions: Vec<Span>,
    count: usize,
}

impl LiveIndex {
    /// Removes the retractions and the rows that they name, and indexes the rest. `None` if there
    /// is too little history, and the problem has no index already.
    pub fn prune(rows: &mut Rows, is_indexed: bool) -> Option<Self> {
        let (mut index, before) = (Self::default(), rows.len());
        rows.remove(&rows.retracted());
        rows.decisions.retain(|row| row.retraction().is_none());
        index.add(rows);
        (is_indexed || before - rows.len() >= MIN_HISTORY).then_some(index)
    }

    pub fn add(&mut self, rows: &Rows) {
        let add = |spans: &mut Vec<Span>, id: RowId| match spans.last_mut() {
            Some(it) if it.first.run == id.run && it.last_seq.checked_add(1) == Some(id.seq) => {
                it.last_seq = id.seq;
            }
            _ => spans.push(Span { first: id, last_seq: id.seq }),
        };
        rows.measurements.iter().for_each(|row| add(&mut self.measurements, row.id));
        rows.decisions.iter().for_each(|row| add(&mut self.decisions, row.id));
        self.count += rows.len();
    }

    /// The stored index. One that is damaged counts as missing, since it is derived.
    pub fn read(connection: &Connection, problem: ProblemId) -> Result<Option<Self>> {
        if read::format(connection)? == 1 {
            return Ok(None);
        }
        let mut query = connection.prepare_cached("SELECT live FROM summary WHERE problem = ?")?;
        let decode = |row: &rusqlite::Row| {
            let (index, checksum): (Self, i32) =
                codec::decode(row.get_ref(0).ok()?.as_blob().ok()?).ok()?;
            (codec::checksum(problem.seed, &index).ok()? == checksum).then_some(index)
        };
        Ok(query.query_row([problem.number], |row| Ok(decode(row))).optional()?.flatten())
    }

    pub fn encode(&self, problem: ProblemId) -> Result<Vec<u8>> {
        Ok(codec::encode(&(self, codec::checksum(problem.seed, self)?))?)
    }

    /// Reads the indexed rows. `None` if one of them is missing or damaged.
    pub fn rows(&self, connection: &Connection, problem: ProblemId) -> Result<Option<Rows>> {
        let rows = read::rows_within(connection, problem, &self.measurements, &self.decisions)?;
        Ok((rows.len() == self.count && rows.damaged == 0).then_some(rows))
    }
}

/// Reads enough of a problem's rows to make its record.
pub(crate) fn current_rows(connection: &Connection, problem: ProblemId) -> Result<Rows> {
    let indexed = LiveIndex::read(connection, problem)?.map(|it| it.rows(connection, problem));
    indexed.transpose()?.flatten().map_or_else(|| read::rows(connection, problem), Ok)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::{Depth, Store};
    use crate::{Config, DeviceChoice, Enforce, FindDb, Problem, Settings, Solver, Solvers, Space};

    /// Retunes a problem, on which `X=best` wins, and returns the winner.
    fn retune(path: &std::path::Path, times: usize, best: i32) -> String {
        let time = move |_: &_, it: &Config| Ok(f64::from(1 + it.int::<i32>("X")?.abs_diff(best)));
        let solver = Solver::timed("tunable", time).space(Space::new().param("X", 0..6));
        let builder = FindDb::builder().ignore_environment().device(DeviceChoice::Cpu).store(path);
        let builder = builder.settings(Settings::new().enforce(Enforce::SearchDbUpdate));
        let db = builder.solvers(Solvers::new().with(solver)).open().unwrap();
        let problem: Problem = "op:n=1".parse().unwrap();
        let answers: Vec<_> = (0..times).map(|_| db.find(&problem).unwrap()).collect();
        answers[answers.len() - 1].config().to_string()
    }

    /// Returns how many rows a record is made from, and checks it against that of all rows.
    fn rows_read(store: &Store) -> usize {
        let ids = |it: crate::record::Record| {
            (
                itertools::sorted(it.measurements.iter().map(|row| row.id)).collect::<Vec<_>>(),
                it.verdicts,
            )
        };
        let whole = store.rows("op:n=1").unwrap().into_record();
        assert_eq!(ids(store.record("op:n=1", Depth::Whole).unwrap()), ids(whole));
        let read = |it: &Connection| current_rows(it, read::problem_id(it, "op:n=1")?.unwrap());
        store.read(read).unwrap().len()
    }

    #[test]
    fn a_retune_reads_no_history_and_a_merge_or_damage_cannot_mislead_it() {
        let folder = tempfile::tempdir().unwrap();
        let [ours, theirs] = ["a.db", "b.db"].map(|it| folder.path().join(it));
        assert_eq!(retune(&ours, 10, 2), "X=2");
        let (store, other) = (Store::user(&ours).unwrap(), Store::user(&theirs).unwrap());
        // These are six times and a verdict.
        assert_eq!(rows_read(&store), 7);
        assert_eq!(retune(&ours, 50, 4), "X=4");
        assert_eq!(rows_read(&store), 7);

        other.merge(&store).unwrap();
        assert_eq!(retune(&theirs, 1, 1), "X=1");
        store.merge(&other).unwrap();
        assert_eq!(rows_read(&store), 7);
        assert_eq!(store.check().unwrap(), [""; 0]);

        store.write(|it| it.execute("UPDATE summary SET live = x'0100000000'", [])).unwrap();
        assert!(rows_read(&store) > 60 * 7);
        assert_eq!(retune(&ours, 1, 3), "X=3");
        assert_eq!(rows_read(&store), 7);
    }
}
