//! Counts the look-ups that found no winner.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rusqlite::Connection;

use super::sqlite::codec;
use super::sqlite::connection::LazyConnection;
use super::{Store, StoreError};
use crate::os::fork::{self, lock};
use crate::os::thread::Worker;
use crate::record::{Miss, SolverVersions, Wanted, today};

/// Memory holds at most this many misses that the file has not taken. The rarer half then goes.
const MAX_UNSAVED: usize = 1 << 15;
/// The file is cut down to this many of the most frequent misses, whenever a handle has added
/// another quarter as many. A host may ask for any number of shapes.
const MAX_SAVED: usize = 1 << 17;
/// Look-ups share the connection, so a transaction takes only this many misses.
const BATCH: usize = 512;
/// A transaction that cuts the file down looks at this many misses.
const PAGE: usize = 2048;
/// The connection is left free this long between transactions. Its lock is not fair, so a look-up
/// that waits would otherwise wait for them all.
const GAP: Duration = Duration::from_micros(500);
/// The log is copied into the file whenever a handle has written this many misses.
const CHECKPOINT_INTERVAL: usize = 2048;
/// The thread, and a process that is exiting, wait at most this long for the write lock.
const TIMEOUT: Duration = Duration::from_millis(200);
/// A flush waits at most this long for a write that the thread has begun.
const MAX_WAIT_FOR_SAVER: Duration = Duration::from_secs(10);
/// Every write invalidates other processes' caches, so the thread pauses after one. The second
/// pause follows a failure.
const PAUSES: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(10)];
/// Repeats are saved only this often.
const REPEATS_INTERVAL: Duration = Duration::from_secs(60);

/// The number of look-ups of one miss that are not saved in the file yet.
#[derive(Debug, Clone, Default)]
pub(crate) struct Tally(Arc<AtomicU64>);

impl Tally {
    /// About this much memory stays in use for a miss while a cached answer has its counter.
    pub const BYTES: usize = 400;

    fn is_cached(&mut self) -> bool {
        Arc::get_mut(&mut self.0).is_none()
    }

    #[inline]
    pub fn add_one(&self) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }
}

pub(super) struct Misses {
    file: Arc<LazyConnection>,
    counts: Mutex<Counts>,
}

/// The keys are behind pointers, since most slots of a large map are empty.
type Counters = HashMap<Arc<Wanted>, (SolverVersions, Tally)>;

#[derive(Default)]
struct Counts {
    /// The misses that the thread saves next.
    unsaved: Counters,
    /// Saved misses whose repeats a cached answer may still count.
    saved: Counters,
    /// The size of `saved` after its repeats were last saved, and the time of that.
    swept: Option<(usize, Instant)>,
    /// The misses that were written since the file was last cut down.
    written: usize,
    /// How many threads have taken counts that they have not written yet.
    savers: usize,
}

impl Store {
    /// Counts a look-up that found no winner, and returns the counter for its repeats. Another
    /// thread writes it.
    pub fn note_miss(&self, wanted: Wanted, passed_over: SolverVersions) -> Tally {
        let tally = lock(&self.misses.counts).add(wanted, passed_over);
        let misses = self.misses.clone();
        let want_saving = |is_wanted: &mut bool| {
            *is_wanted = true;
            true
        };
        // Without a thread, the counts wait for a flush.
        _ = self.miss_thread.submit("finddb-misses", want_saving, move |it| misses.serve(it));
        tally
    }

    /// Every miss in the file, in the order of the keys.
    #[cfg(feature = "formats")]
    pub fn misses(&self) -> crate::Result<Vec<Miss>> {
        self.read(|connection| {
            let mut query = connection.prepare(
                "SELECT problem, arch, units, workspace, deterministic, passed_over, count, date
                 FROM miss",
            )?;
            let decoded = query.query_map([], |row| {
                let wanted = Wanted {
                    problem: row.get(0)?,
                    device: crate::Target::new(row.get::<_, String>(1)?, row.get(2)?, ""),
                    workspace_limit: u64::try_from(row.get::<_, i64>(3)?).ok(),
                    deterministic: row.get(4)?,
                };
                let passed_over = codec::decode(row.get_ref(5)?.as_blob()?)?;
                let count = row.get::<_, i64>(6)?.cast_unsigned();
                Ok(Miss { wanted, passed_over, count, date: row.get(7)? })
            })?;
            decoded.collect()
        })
    }

    #[cfg(feature = "formats")]
    pub fn forget_misses(&self, misses: &[Miss]) -> crate::Result<()> {
        self.write(|connection| {
            let mut delete = connection.prepare(
                "DELETE FROM miss
                 WHERE (problem, arch, units, workspace, deterministic) = (?, ?, ?, ?, ?)",
            )?;
            misses.iter().try_for_each(|miss| delete.execute(columns(&miss.wanted)).map(drop))
        })
    }
}

impl Misses {
    pub fn new(file: Arc<LazyConnection>) -> Self {
        Self { file, counts: Mutex::default() }
    }

    fn serve(&self, worker: &Worker<bool>) {
        while worker.next(|is_wanted| std::mem::take(is_wanted).then_some(())).is_some() {
            let has_failed = !self.save(false, TIMEOUT);
            worker.sleep(PAUSES[usize::from(has_failed)]);
        }
    }

    /// Writes every count, and waits for those that another thread is writing.
    pub fn flush_within(&self, timeout: Duration) {
        if self.save(true, timeout) {
            let start = Instant::now();
            while lock(&self.counts).savers > 0 && start.elapsed() < MAX_WAIT_FOR_SAVER {
                std::thread::sleep(Duration::from_millis(1));
            }
            // The other thread hands back what it could not write.
            self.save(false, timeout);
        }
    }

    /// Returns whether the file took the counts. If not, they stay in memory, with no warning.
    fn save(&self, with_repeats: bool, timeout: Duration) -> bool {
        let mut taken = lock(&self.counts).take(with_repeats);
        while !taken.is_empty() {
            let batch = &taken[taken.len().saturating_sub(BATCH)..];
            let add_all = |it: &Connection| batch.iter().try_for_each(|miss| add(it, miss));
            if self.write(timeout, add_all).is_err() {
                break;
            }
            let mut counts = lock(&self.counts);
            counts.written += batch.len();
            let is_checkpoint_due = counts.written % CHECKPOINT_INTERVAL < batch.len();
            drop(counts);
            taken.truncate(taken.len() - batch.len());
            if is_checkpoint_due {
                self.file.checkpoint();
            }
        }
        let (mut counts, is_done) = (lock(&self.counts), taken.is_empty());
        counts.savers = counts.savers.saturating_sub(1);
        for Miss { wanted, passed_over, count, .. } in taken {
            counts.unsaved_tally(wanted, passed_over).0.fetch_add(count, Ordering::Relaxed);
        }
        let is_trim_due = is_done && counts.written >= MAX_SAVED / 4;
        drop(counts);
        if is_trim_due && self.trim(MAX_SAVED, timeout).is_ok() {
            lock(&self.counts).written = 0;
            self.file.checkpoint();
        }
        is_done
    }

    /// Deletes all but the most frequent misses, a page at a time. Among equals, the latest stay.
    fn trim(&self, kept: usize, timeout: Duration) -> Result<(), StoreError> {
        // Each page holds the problems after one bound, up to the next.
        let (mut bounds, mut ranks) = (vec![String::new()], Vec::new());
        loop {
            let page = bounds.len() - 1;
            let read = |it: &Connection| read_page(it, &bounds[page]);
            let Some((last, found)) = self.write(timeout, read)? else { break };
            ranks.extend(found.into_iter().map(|(count, date)| (count, date, page)));
            bounds.push(last);
        }
        if ranks.len() <= kept {
            return Ok(());
        }
        let (staying, &mut (max_count, ..), _) =
            ranks.select_nth_unstable_by_key(kept, |&it| Reverse(it));
        let mut shares = vec![0; bounds.len() - 1];
        staying.iter().for_each(|&(.., page)| shares[page] += 1);
        // A page is cut down to its share, so hosts that trim together do not delete twice as many.
        let sql = "DELETE FROM miss WHERE count <= ?4
            AND (problem, arch, units, workspace, deterministic) IN (
                SELECT problem, arch, units, workspace, deterministic FROM miss
                WHERE problem > ?1 AND problem <= ?2 ORDER BY count DESC, date DESC
                LIMIT -1 OFFSET ?3)";
        for (page, share) in bounds.windows(2).zip(shares) {
            let values = (&page[0], &page[1], share, max_count);
            self.write(timeout, |it| it.prepare_cached(sql)?.execute(values))?;
        }
        Ok(())
    }

    fn write<T>(
        &self,
        timeout: Duration,
        body: impl FnOnce(&Connection) -> rusqlite::Result<T>,
    ) -> Result<T, StoreError> {
        self.file.write_best_effort(timeout, body).inspect(|_| std::thread::sleep(GAP))
    }
}

impl Counts {
    fn add(&mut self, wanted: Wanted, passed_over: SolverVersions) -> Tally {
        let tally = match self.saved.get_mut(&wanted) {
            Some(known) => {
                known.0 = passed_over;
                known.1.clone()
            }
            None => self.unsaved_tally(wanted, passed_over),
        };
        tally.add_one();
        tally
    }

    fn unsaved_tally(&mut self, wanted: Wanted, passed_over: SolverVersions) -> Tally {
        if self.unsaved.len() >= MAX_UNSAVED {
            let mut all = Vec::from_iter(self.unsaved.drain());
            all.extend(self.saved.extract_if(|_, (_, tally)| !tally.is_cached()));
            all.sort_by_cached_key(|(_, (_, tally))| Reverse(tally.0.load(Ordering::Relaxed)));
            self.unsaved.extend(all.drain(..MAX_UNSAVED / 2));
            // A rare miss whose answer is cached may yet become frequent, and is not noted again.
            all.retain_mut(|(_, (_, tally))| tally.is_cached());
            self.saved.extend(all);
        }
        let tally = self.saved.remove(&wanted).map(|it| it.1).unwrap_or_default();
        let known = self.unsaved.entry(wanted.into()).or_insert((SolverVersions::new(), tally));
        known.0 = passed_over;
        known.1.clone()
    }

    /// Takes the counts that are due out of their counters, in the order of the file's rows.
    fn take(&mut self, with_repeats: bool) -> Vec<Miss> {
        let mut taken = Vec::new();
        // This returns whether the counter can still rise. It asks first, so that no count is lost.
        let mut take = |wanted: &Arc<Wanted>,
                        (passed_over, tally): &mut (SolverVersions, Tally)| {
            let is_cached = tally.is_cached();
            if let count @ 1.. = tally.0.swap(0, Ordering::Relaxed) {
                let (wanted, passed_over) = (Wanted::clone(wanted), passed_over.clone());
                taken.push(Miss { wanted, passed_over, count, date: today() });
            }
            is_cached
        };
        let (size, time) = *self.swept.get_or_insert((0, Instant::now()));
        if with_repeats
            || self.saved.len() > size + MAX_UNSAVED / 4
            || time.elapsed() >= REPEATS_INTERVAL
        {
            self.saved.retain(&mut take);
            self.swept = Some((self.saved.len(), Instant::now()));
        }
        self.unsaved.retain(&mut take);
        self.saved.extend(self.unsaved.drain());
        self.savers += 1;
        taken.sort_by(|a, b| a.wanted.cmp(&b.wanted));
        taken
    }
}

impl fork::Watcher for Misses {
    /// The child starts from zero, because the parent saves what was counted before the fork.
    fn in_child(&self) {
        let mut counts = lock(&self.counts);
        counts.savers = 0;
        let counters = counts.unsaved.values().chain(counts.saved.values());
        counters.for_each(|(_, tally)| tally.0.store(0, Ordering::Relaxed));
    }

    fn flush(&self) {
        self.flush_within(TIMEOUT);
    }
}

/// The last problem of a page of misses, and the count and the date of each.
type Page = (String, Vec<(i64, i64)>);

/// Reads the next page, if there is one. A page holds all misses of each of its problems.
fn read_page(connection: &Connection, after: &str) -> rusqlite::Result<Option<Page>> {
    let mut bound = connection.prepare_cached(
        "SELECT max(problem) FROM (
             SELECT problem FROM miss WHERE problem > ? ORDER BY problem LIMIT ?)",
    )?;
    let last: Option<String> = bound.query_row((after, PAGE as i64), |row| row.get(0))?;
    let Some(last) = last else { return Ok(None) };
    let mut query = connection.prepare_cached(
        "SELECT count, ifnull(date, 0) FROM miss WHERE problem > ? AND problem <= ?",
    )?;
    let ranks = query.query_map([after, &last], |row| row.try_into())?;
    let ranks = ranks.collect::<rusqlite::Result<_>>()?;
    Ok(Some((last, ranks)))
}

fn add(connection: &Connection, miss: &Miss) -> rusqlite::Result<()> {
    let mut insert = connection.prepare_cached(
        "INSERT INTO miss VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE
         SET passed_over = excluded.passed_over, count = count + excluded.count,
             date = excluded.date",
    )?;
    let (problem, arch, units, workspace, deterministic) = columns(&miss.wanted);
    let (passed_over, count) = (codec::encode(&miss.passed_over)?, miss.count.cast_signed());
    let values = (problem, arch, units, workspace, deterministic, passed_over, count, miss.date);
    insert.execute(values).map(drop)
}

/// Adds a miss that an imported file lists, unless the store has it already.
#[cfg(feature = "formats")]
pub(super) fn add_once(connection: &Connection, wanted: &Wanted) -> rusqlite::Result<()> {
    let (problem, arch, units, workspace, deterministic) = columns(wanted);
    let passed_over = codec::encode(&SolverVersions::new())?;
    let values = (problem, arch, units, workspace, deterministic, passed_over, today());
    let sql = "INSERT OR IGNORE INTO miss VALUES (?, ?, ?, ?, ?, ?, 1, ?)";
    connection.prepare_cached(sql)?.execute(values).map(drop)
}

fn columns(wanted: &Wanted) -> (&str, &str, u32, i64, bool) {
    let workspace = wanted.workspace_limit.and_then(|limit| limit.try_into().ok()).unwrap_or(-1);
    (&wanted.problem, &wanted.device.arch, wanted.device.units, workspace, wanted.deterministic)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn note(store: &Store, size: usize) -> Tally {
        let (problem, device) = (format!("op:size={size}"), crate::Target::new("gfx942", 304, ""));
        let wanted = Wanted { problem, device, workspace_limit: None, deterministic: false };
        store.note_miss(wanted, SolverVersions::new())
    }

    fn repeated(store: &Store) -> Vec<(String, u64)> {
        store.flush().unwrap();
        let misses = store.misses().unwrap().into_iter().filter(|it| it.count > 1);
        misses.map(|it| (it.wanted.problem, it.count)).collect()
    }

    #[test]
    fn a_frequent_miss_is_counted_however_many_came_before_and_after() {
        let store = Store::in_memory().unwrap();
        (0..70_000).for_each(|size| drop(note(&store, size)));
        let cached = note(&store, 70_000);
        (0..4).for_each(|_| cached.add_one());
        (70_001..110_000).for_each(|size| drop(note(&store, size)));
        (0..2).for_each(|_| cached.add_one());
        assert_eq!(repeated(&store), [("op:size=70000".to_owned(), 7)]);
        assert_eq!(lock(&store.misses.counts).saved.len(), 1);

        store.misses.trim(10, TIMEOUT).unwrap();
        assert_eq!((store.misses().unwrap().len(), repeated(&store).len()), (10, 1));
    }

    #[test]
    fn a_file_that_takes_no_miss_leaves_the_most_frequent_in_memory() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("user.db");
        let rival = crate::store::open::writable(&path).unwrap();
        rival.execute_batch("BEGIN EXCLUSIVE").unwrap();
        let store = Store::user(&path).unwrap();
        (0..3).for_each(|_| drop(note(&store, 0)));
        let cached = note(&store, 1);
        let twice = |size| (0..2).for_each(|_| drop(note(&store, size)));
        (2..2 * MAX_UNSAVED).for_each(twice);
        (0..3).for_each(|_| cached.add_one());
        assert!(lock(&store.misses.counts).unsaved.len() <= MAX_UNSAVED);
        drop(rival);
        let frequent = Vec::from_iter(repeated(&store).into_iter().filter(|it| it.1 > 2));
        assert_eq!(frequent, [("op:size=0".to_owned(), 3), ("op:size=1".to_owned(), 4)]);
    }

    #[test]
    fn trimming_keeps_the_most_frequent_of_all_pages_and_voids_no_answer() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("user.db");
        let store = Store::user(&path).unwrap();
        let frequent = |size| if size % 1000 == 7 || (2000..2020).contains(&size) { 2 } else { 1 };
        for size in 0..3 * PAGE {
            (0..frequent(size)).for_each(|_| drop(note(&store, size)));
        }
        let before = repeated(&store);
        assert_eq!(before.len(), 26);
        store.misses.trim(30, TIMEOUT).unwrap();
        assert_eq!((store.misses().unwrap().len(), repeated(&store)), (30, before));
        assert!(!store.has_changed());

        // The misses have reached the file itself, although no commit has run a checkpoint.
        assert!(path.metadata().unwrap().len() > 2 * PAGE as u64 * 40);
    }
}
