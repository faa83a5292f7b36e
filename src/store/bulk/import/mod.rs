//! Writes imported rows in short transactions, and makes them all visible at once at the end.

mod sifting;

use std::mem::take;

use foldhash::HashSet;
use itertools::{Itertools, join};
use rusqlite::Connection;

use super::batch::Batches;
use crate::Result;
use crate::record::{Measurement, Rows, Wanted, today};
use crate::store::sqlite::read::{self, ProblemId};
use crate::store::sqlite::write::{self, Writer};
use crate::store::{Store, misses};

/// A batch ends at about this many bytes of rows, which take tens of milliseconds to write.
const BATCH_BYTES: usize = 2 << 20;
/// This many problems with retractions take about as long.
const SUPERSEDED_PER_BATCH: usize = 256;
const ENTER_RUN: &str =
    "INSERT OR IGNORE INTO run (uid, imported, visible, source, date) VALUES (?, 1, 0, ?, ?)";

/// Returns a row's slot, if it has one.
type SlotOf = fn(&Measurement) -> Option<String>;

/// One imported file.
pub(crate) struct Origin {
    /// A hash of the file's content, which serves as the run id of its rows.
    pub run: u64,
    pub name: String,
}

/// What became of one file's rows.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Arrivals {
    pub added: u64,
    /// Rows whose content the store has already.
    pub known: u64,
    /// Rows that were imported before and have been retracted since.
    pub retracted: u64,
    /// Rows of earlier imports that this file's have superseded.
    pub superseded: u64,
}

/// An import under way. If it is dropped or killed, its rows stay invisible, and the next import
/// of the same files takes them over.
pub(crate) struct Import<'s> {
    store: &'s Store,
    batches: Batches<'s>,
    origins: Vec<Origin>,
    /// For each file, the run of those of its rows that supersede others.
    superseding_runs: Vec<u64>,
    slot_of: SlotOf,
    /// For each file, whether it has been imported to its end before.
    was_whole: Vec<bool>,
    /// The imports of format 1, which may have read the same file to another hash.
    former_runs: HashSet<u64>,
    arrivals: Vec<Arrivals>,
    waiting: Vec<PendingProblem>,
    waiting_bytes: usize,
    needing_summaries: Vec<ProblemId>,
}

#[derive(Default)]
struct PendingProblem {
    key: String,
    rows: Vec<Measurement>,
    /// The number of each row's file.
    files: Vec<usize>,
    records: usize,
    needs_summary: bool,
    /// The rows that supersede others, with their retractions, after the number of their file.
    superseding: Vec<(usize, Rows)>,
}

impl<'s> Import<'s> {
    pub fn begin(store: &'s Store, origins: Vec<Origin>, slot_of: SlotOf) -> Result<Self> {
        let mut batches = Batches::new(store);
        let was_whole = batches.write(|connection| {
            let mut insert = connection.prepare(ENTER_RUN)?;
            let mut visible = connection.prepare("SELECT visible FROM run WHERE uid = ?")?;
            let enter = |Origin { run, name }: &Origin| {
                insert.execute((run.cast_signed(), name, today()))?;
                visible.query_row([run.cast_signed()], |row| row.get(0))
            };
            origins.iter().map(enter).collect()
        })?;
        let undated = store.read(read::imports)?.into_iter().filter(|(.., date)| date.is_none());
        Ok(Self {
            former_runs: undated.map(|(run, ..)| run.cast_unsigned()).collect(),
            store,
            batches,
            superseding_runs: origins.iter().map(|_| crate::os::unique_id() as u64).collect(),
            slot_of,
            was_whole,
            arrivals: vec![Arrivals::default(); origins.len()],
            origins,
            waiting: Vec::new(),
            waiting_bytes: 0,
            needing_summaries: Vec::new(),
        })
    }

    /// Adds rows from the `file`th origin. Calls for one key must follow one another.
    pub fn add(&mut self, key: &str, file: usize, mut rows: Vec<Measurement>) -> Result<()> {
        if self.waiting.last().is_none_or(|last| last.key != key) {
            if self.waiting_bytes >= BATCH_BYTES {
                self.flush()?;
            }
            self.waiting.push(PendingProblem { key: key.to_owned(), ..PendingProblem::default() });
        }
        self.waiting_bytes += key.len() + rows.iter().map(estimated_bytes).sum::<usize>();
        let run = self.origins[file].run;
        if let Some(last) = self.waiting.last_mut() {
            rows.iter_mut().for_each(|row| (row.id.run, row.imported) = (run, true));
            last.files.resize(last.files.len() + rows.len(), file);
            last.rows.append(&mut rows);
            last.records += 1;
        }
        Ok(())
    }

    /// Makes every file's rows visible, and lists the `untuned` as misses, in one transaction.
    pub fn publish(mut self, untuned: &[Wanted]) -> Result<Vec<Arrivals>> {
        self.flush()?;
        self.batches.write(|connection| {
            let mut show = connection.prepare("UPDATE run SET visible = 3 WHERE uid = ?")?;
            let runs = self.origins.iter().zip(&self.superseding_runs);
            let runs = runs.map(|(origin, &superseding)| [origin.run, superseding]);
            for run in runs.clone().flatten() {
                show.execute([run.cast_signed()])?;
            }
            untuned.iter().try_for_each(|wanted| misses::add_once(connection, wanted))?;
            // Summaries made while the rows were invisible leave them out.
            let runs = runs.zip(&self.arrivals).filter(|(_, it)| it.added > 0);
            let runs = join(runs.flat_map(|(runs, _)| runs.map(u64::cast_signed)), ",");
            connection.execute_batch(&format!(
                "DELETE FROM summary WHERE EXISTS (
                     SELECT 1 FROM measurement WHERE problem = summary.problem
                     AND run IN (SELECT id FROM run WHERE uid IN ({runs})))"
            ))
        })?;
        if let Err(error) = self.summarise() {
            log::warn!("the import is whole, but `db-admin vacuum` must finish its index: {error}");
        }
        Ok(self.arrivals)
    }

    fn summarise(&mut self) -> Result<()> {
        self.needing_summaries.dedup();
        let mut left = &self.needing_summaries[..];
        while !left.is_empty() {
            let done = self.batches.write(|connection| {
                let start = std::time::Instant::now();
                let mut done = 0;
                while done < left.len() && (done == 0 || start.elapsed().as_millis() < 50) {
                    write::rebuild_summary(connection, left[done])?;
                    done += 1;
                }
                Ok(done)
            })?;
            left = &left[done..];
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        let mut waiting = take(&mut self.waiting);
        self.waiting_bytes = 0;
        let store = self.store;
        store.read(|connection| {
            let are_new = are_all_new(connection, waiting.iter())?;
            for problem in &mut waiting {
                let stored = if are_new {
                    Rows::default()
                } else {
                    read::rows_of(connection, &problem.key)?
                };
                self.keep_new_rows(problem, &stored)?;
                problem.needs_summary =
                    stored.len() + problem.rows.len() > write::ROWS_WITHOUT_SUMMARY;
            }
            Ok(())
        })?;

        // One problem may have more rows than a transaction should take.
        let (mut batch, mut bytes) = (Vec::new(), 0);
        for problem in &waiting {
            problem.files.iter().for_each(|&file| self.arrivals[file].added += 1);
            let mut first = 0;
            for (at, row) in problem.rows.iter().enumerate() {
                if bytes > 2 * BATCH_BYTES {
                    batch.extend((first < at).then(|| (problem, &problem.rows[first..at])));
                    self.write(&take(&mut batch))?;
                    (first, bytes) = (at, 0);
                }
                bytes += estimated_bytes(row);
            }
            batch.extend((!problem.rows.is_empty()).then(|| (problem, &problem.rows[first..])));
        }
        self.write(&batch)?;
        waiting.retain(|problem| !problem.superseding.is_empty());
        waiting.chunks(SUPERSEDED_PER_BATCH).try_for_each(|it| self.write_superseding(it))
    }

    fn write_superseding(&mut self, problems: &[PendingProblem]) -> Result<()> {
        let ids = self.batches.write(|connection| {
            let (mut writer, mut ids) = (Writer::new(connection), Vec::new());
            let mut enter = connection.prepare_cached(ENTER_RUN)?;
            for problem in problems {
                for (file, rows) in &problem.superseding {
                    let run = self.superseding_runs[*file].cast_signed();
                    enter.execute((run, &self.origins[*file].name, today()))?;
                    ids.push(writer.append(&problem.key, rows)?);
                }
            }
            Ok(ids)
        })?;
        self.needing_summaries.extend(ids);
        Ok(())
    }

    /// Writes rows of distinct problems in one transaction.
    fn write(&mut self, batch: &[(&PendingProblem, &[Measurement])]) -> Result<()> {
        if batch.is_empty() {
            return Ok(());
        }
        let keyed = Vec::from_iter(batch.iter().map(|&(problem, rows)| (&*problem.key, rows)));
        let ids = self.batches.write(|connection| {
            let mut writer = Writer::new(connection);
            if are_all_new(connection, batch.iter().map(|it| it.0))? {
                return writer.import_new(&keyed);
            }
            keyed.iter().map(|(key, rows)| writer.import(key, rows)).collect()
        })?;
        let large = ids.into_iter().zip(batch).filter(|(_, (problem, _))| problem.needs_summary);
        self.needing_summaries.extend(large.map(|(id, _)| id));
        Ok(())
    }
}

/// Problems come in the order of their keys, so in a first import one query spares one for each.
fn are_all_new<'p>(
    connection: &Connection,
    problems: impl Iterator<Item = &'p PendingProblem>,
) -> rusqlite::Result<bool> {
    let range = problems.map(|it| it.key.as_str()).minmax().into_option();
    range.map_or(Ok(true), |range| Ok(!read::has_key_between(connection, range.into())?))
}

fn estimated_bytes(row: &Measurement) -> usize {
    let texts = [Some(&row.solver), row.config.as_ref(), row.note.as_ref()];
    let text_bytes: usize = texts.into_iter().flatten().map(|text| text.len()).sum();
    let extra_bytes = row.terms().extras.as_ref().map_or(0, String::len);
    size_of::<Measurement>() + extra_bytes + text_bytes + size_of_val(&*row.samples)
}
