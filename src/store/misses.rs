//! Counts the look-ups that found no winner.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rusqlite::Connection;

use super::Store;
use super::sqlite::codec;
use super::sqlite::connection::LazyConnection;
use crate::os::fork::{self, lock};
use crate::record::{Miss, SolverVersions, Wanted, today};

/// A handle counts at most this many distinct misses, since a host may ask for any number of
/// shapes.
const MAX_MISSES: usize = 1 << 16;
/// A look-up waits at most this long for the write lock to save a miss.
const TIMEOUT: Duration = Duration::from_millis(50);
/// After a failed write, look-ups do not try again for this long.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(10);
/// Every write invalidates other processes' caches, so repeats of a miss are saved in batches.
const SAVING_INTERVAL: Duration = Duration::from_secs(60);

/// The number of look-ups of one miss that are not saved in the file yet.
#[derive(Debug, Clone, Default)]
pub(crate) struct Tally(Arc<AtomicU64>);

impl Tally {
    #[inline]
    pub fn add_one(&self) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }
}

#[derive(Default)]
pub(super) struct Misses(Mutex<Counts>);

#[derive(Default)]
struct Counts {
    misses: HashMap<Wanted, (SolverVersions, Tally)>,
    next_saving: Option<Instant>,
    paused_until: Option<Instant>,
}

impl Store {
    /// Counts a look-up that found no winner, and returns the counter for its repeats.
    pub fn note_miss(&self, wanted: Wanted, passed_over: SolverVersions) -> Option<Tally> {
        let mut counts = lock(&self.misses.0);
        let is_new = !counts.misses.contains_key(&wanted);
        if is_new && counts.misses.len() >= MAX_MISSES {
            return None;
        }
        let entry = counts.misses.entry(wanted.clone()).or_default();
        entry.0 = passed_over;
        entry.1.add_one();
        let tally = entry.1.clone();

        let now = Instant::now();
        let is_due = *counts.next_saving.get_or_insert(now + SAVING_INTERVAL) <= now;
        if (is_new || is_due) && counts.paused_until.is_none_or(|until| until <= now) {
            let only = Some(&wanted).filter(|_| !is_due && counts.paused_until.is_none());
            counts.save(&self.file, only, TIMEOUT);
        }
        Some(tally)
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
    pub fn save(&self, file: &LazyConnection, timeout: Duration) {
        lock(&self.0).save(file, None, timeout);
    }
}

impl Counts {
    /// A failed write logs no warning. The counts stay in memory for the next attempt.
    fn save(&mut self, file: &LazyConnection, only: Option<&Wanted>, timeout: Duration) {
        let chosen: Vec<_> = match only {
            Some(wanted) => self.misses.get_key_value(wanted).into_iter().collect(),
            None => self.misses.iter().collect(),
        };
        let unsaved = chosen.into_iter().filter_map(|(wanted, (passed_over, tally))| {
            let count = Some(tally.0.load(Ordering::Relaxed)).filter(|&count| count > 0)?;
            let (wanted, passed_over) = (wanted.clone(), passed_over.clone());
            Some((Miss { wanted, passed_over, count, date: today() }, tally))
        });
        let unsaved: Vec<_> = unsaved.collect();
        let add_all = |it: &Connection| unsaved.iter().try_for_each(|(miss, _)| add(it, miss));
        if !unsaved.is_empty() && file.write_best_effort(timeout, add_all).is_err() {
            self.paused_until = Some(Instant::now() + PAUSE_AFTER_FAILURE);
            return;
        }
        for (miss, tally) in unsaved {
            tally.0.fetch_sub(miss.count, Ordering::Relaxed);
        }
        if only.is_none() {
            (self.next_saving, self.paused_until) = (None, None);
        }
    }
}

impl fork::Watcher for Misses {
    /// The child starts from zero, because the parent saves what was counted before the fork.
    fn in_child(&self) {
        lock(&self.0).misses.values().for_each(|(_, tally)| tally.0.store(0, Ordering::Relaxed));
    }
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
