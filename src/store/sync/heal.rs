//! Publishes again the rows that a shared directory has lost.
//!
//! A store notes the parts of each segment that it has whole. A compaction keeps every part, so one
//! that is in no listed segment was deleted. Only then, or when a reader has reported damage, does
//! the store read the whole directory and compare it with its own rows.

use std::collections::HashSet;
use std::io::{self, ErrorKind};

use rusqlite::{Connection, OptionalExtension};

use super::compact::each_part;
use super::directory::Listing;
use super::inbox::{MAX_LISTINGS, note_seen};
use super::{Id, Replicator};
use crate::Result;
use crate::record::{RowId, UNDO_PERIOD};
use crate::store::sqlite::read::{self, ProblemId};
use crate::store::{Batches, pages};

/// Rows, each by the hash of its key and its id.
type RowSet = HashSet<(u64, RowId)>;

impl Replicator {
    /// Returns the segments whose rows are all in the store.
    pub(super) fn held_segments(&self) -> Result<HashSet<Id>> {
        self.local.read(|connection| {
            let mut query = connection.prepare_cached("SELECT id FROM segment")?;
            query.query_map([], |row| row.get(0).map(Id::from_le_bytes))?.collect()
        })
    }

    /// Mends the directory if `listing` shows a loss, or always with `is_thorough`, and counts the
    /// rows that it has published. `held` must have been read before the listing was made.
    pub(super) fn heal(
        &self,
        held: HashSet<Id>,
        listing: &Listing,
        is_thorough: bool,
    ) -> Result<usize> {
        let listed: HashSet<Id> = listing.segments.iter().copied().collect();
        let mut gone = Vec::from_iter(held.difference(&listed).copied());
        let reports = listing.reported.iter().filter(|id| listed.contains(id));
        let reports = self
            .unseen(reports.filter_map(|&id| self.directory.report_id(id)).collect::<Vec<_>>())?;
        if gone.is_empty() && reports.is_empty() && !is_thorough {
            return Ok(0);
        }
        let mut published = 0;
        let has_loss = self.local.read(|connection| has_lost_parts(connection, &gone, &listed))?;
        if is_thorough || !reports.is_empty() || has_loss {
            let (present, mut unreadable) = self.survey().map_err(|error| self.error(error))?;
            let is_sound = self.post_missing(&present)?;
            published = self.publish()?;
            // The directory now has all that such a segment had. Publishing the same rows again may
            // also have put a sound file in its place.
            let held = self.held_segments()?;
            unreadable.retain(|id| is_sound && self.is_damaged(*id));
            let unread = Vec::from_iter(unreadable.extract_if(.., |id| !held.contains(id)));
            self.settle_unread(&unread, has_loss, is_thorough)?;
            for &id in listing.reported.iter().filter(|&&id| !self.is_damaged(id)) {
                self.directory.withdraw_report(id);
            }
            gone.extend(unreadable.into_iter().filter(|&id| self.directory.remove(id).is_ok()));
        }
        self.local.write(|connection| {
            let mut forget = connection.prepare_cached("DELETE FROM segment WHERE id = ?")?;
            gone.iter().try_for_each(|id| forget.execute([id.to_le_bytes()]).map(drop))?;
            reports.iter().try_for_each(|&id| note_seen(connection, id).map(drop))
        })?;
        Ok(published)
    }

    /// Deals with damaged segments that this store never had whole. If its parts vanished as they
    /// appeared, they are a compaction's, and it has just published its share of them again. Other
    /// nodes may still owe theirs, so only a person's thorough sync sets the files aside.
    fn settle_unread(&self, unread: &[Id], has_loss: bool, is_thorough: bool) -> Result<()> {
        for &id in unread {
            // A segment may have the id of its one part, so the note needs another.
            let note = !id;
            if has_loss {
                self.local.write(|connection| note_seen(connection, note))?;
            }
            if is_thorough
                && self.unseen([note])?.is_empty()
                && let Ok(path) = self.directory.set_aside(id)
            {
                log::warn!(
                    "a damaged segment is now {}, and this node has published its rows again. Any \
                     that only other nodes have come back when those next sync.",
                    path.display()
                );
            }
        }
        Ok(())
    }

    /// Returns the rows of the directory's sound segments, and the segments that cannot be read.
    fn survey(&self) -> io::Result<(RowSet, Vec<Id>)> {
        let (mut present, mut unreadable, mut visited) = (HashSet::new(), vec![], HashSet::new());
        // A compaction may move rows into a segment that an earlier listing lacks.
        for _ in 0..MAX_LISTINGS {
            let mut segments = self.directory.segments()?;
            segments.retain(|&id| visited.insert(id));
            if segments.is_empty() {
                break;
            }
            for id in segments {
                let mut found = Vec::new();
                let read = each_part(&self.directory, id, |_, part, _| {
                    for (key, rows) in &part.problems {
                        let problem = hash_of(key);
                        found.extend(rows.ids().map(|row| (problem, row)));
                    }
                    Ok(())
                })?;
                // The sound parts of a damaged segment do not count, since it will be deleted.
                match read {
                    Some(_) => present.extend(found),
                    None => unreadable.push(id),
                }
            }
        }
        Ok((present, unreadable))
    }

    /// Puts the rows that are not `present` into the outbox, except those that a compaction would
    /// drop. Returns whether all rows of the store could be read.
    fn post_missing(&self, present: &HashSet<(u64, RowId)>) -> Result<bool> {
        let (mut batches, mut is_sound) = (Batches::new(&self.local), true);
        for page in pages(&[&self.local], |_| true) {
            let mut missing = Vec::new();
            for (key, mut rows) in page? {
                let (mut rows, problem) = (rows.pop().unwrap_or_default(), hash_of(&key));
                is_sound &= rows.damaged == 0;
                rows.remove(&rows.expendable(UNDO_PERIOD));
                let ids =
                    Vec::from_iter(rows.ids().filter(|&id| !present.contains(&(problem, id))));
                missing.extend((!ids.is_empty()).then_some((key, ids)));
            }
            if !missing.is_empty() {
                batches.write(|it| missing.iter().try_for_each(|(key, ids)| post(it, key, ids)))?;
            }
        }
        Ok(is_sound)
    }

    fn is_damaged(&self, id: Id) -> bool {
        self.directory.verify(id).is_err_and(|error| error.kind() == ErrorKind::InvalidData)
    }
}

fn hash_of(key: &str) -> u64 {
    ProblemId::new(key, 0).seed
}

fn post(connection: &Connection, key: &str, rows: &[RowId]) -> rusqlite::Result<()> {
    let Some(problem) = read::problem_id(connection, key)? else { return Ok(()) };
    let sql = "INSERT OR IGNORE INTO outbox SELECT ?, id, ? FROM run WHERE uid = ?";
    let mut insert = connection.prepare_cached(sql)?;
    rows.iter().try_for_each(|RowId { run, seq }| {
        insert.execute((problem.number, seq.cast_signed(), run.cast_signed())).map(drop)
    })
}

/// Notes that the store has all the `parts` of a segment.
pub(super) fn note_held(connection: &Connection, id: Id, parts: &[Id]) -> rusqlite::Result<()> {
    let parts = Vec::from_iter(parts.iter().flat_map(|part| part.to_le_bytes()));
    let mut insert = connection.prepare_cached("INSERT OR IGNORE INTO segment VALUES (?, ?)")?;
    insert.execute((id.to_le_bytes(), parts)).map(drop)
}

/// Whether a part of the segments that are `gone` is in none of the `listed` ones.
fn has_lost_parts(
    connection: &Connection,
    gone: &[Id],
    listed: &HashSet<Id>,
) -> rusqlite::Result<bool> {
    let mut query = connection.prepare_cached("SELECT parts FROM segment WHERE id = ?")?;
    let mut parts_of = |id: &Id| -> rusqlite::Result<Vec<[u8; 16]>> {
        let blob =
            query.query_row([id.to_le_bytes()], |row| row.get::<_, Vec<u8>>(0)).optional()?;
        Ok(blob.unwrap_or_default().as_chunks().0.to_vec())
    };
    let mut lost = HashSet::new();
    for id in gone {
        lost.extend(parts_of(id)?);
    }
    for id in listed {
        parts_of(id)?.iter().for_each(|part| _ = lost.remove(part));
    }
    Ok(!lost.is_empty())
}
