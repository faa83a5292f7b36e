//! Receives other nodes' rows into a local store.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rusqlite::Connection;

use super::directory::{Listing, has_vanished};
use super::part::Part;
use super::segment::{self, Segment};
use super::{BATCH_ROWS, Id, Intent, Replicator, Traffic, error_at, heal};
use crate::hash::stable_hash;
use crate::os::fork::lock;
use crate::os::temporary;
use crate::store::bulk::batch;
use crate::store::recovery::damage::Identity;
use crate::store::recovery::fallback::add_decisions;
use crate::store::sqlite::{open, read, rule_copy};
use crate::store::{Batches, Store, pages};
use crate::{Error, Result};

/// One sync lists the directory at most this many times while compactions keep replacing its
/// segments.
pub(super) const MAX_LISTINGS: usize = 16;

/// Parts that were read and are not committed to the store yet.
struct Inbox<'s> {
    batches: Batches<'s>,
    parts: Vec<(Id, Part)>,
    rows: usize,
    /// The segments whose parts are all either in `parts` or already seen, with those parts.
    segments: Vec<(Id, Vec<Id>)>,
    received: usize,
}

impl Replicator {
    /// Takes in every part that was published before the call, and that the store has not seen.
    pub fn receive(&self) -> Result<Traffic> {
        self.join()?;
        Ok(self.take_all()?.0)
    }

    /// Does the work of [`Self::receive`], and also returns the last listing.
    pub(super) fn take_all(&self) -> Result<(Traffic, Listing)> {
        let batches = Batches::new(&self.local);
        let mut inbox = Inbox { batches, parts: vec![], rows: 0, segments: vec![], received: 0 };
        let (mut traffic, mut last) = (Traffic::default(), None);
        for listing in 0..MAX_LISTINGS {
            let listed = self.directory.list().map_err(|error| self.error(error))?;
            if last.as_ref() == Some(&listed) {
                break;
            }
            let mut is_settled = true;
            traffic = Traffic::default();
            let held = self.held_segments()?;
            for &id in last.insert(listed).segments.iter().filter(|id| !held.contains(id)) {
                let file = || Identity::of(&self.directory.path_of(id));
                let known = lock(&self.unreadable).get(&id).cloned();
                let failure = match known.filter(|(then, _)| *then == file()) {
                    Some((_, known)) => known,
                    None => match self.take(id, &mut inbox)? {
                        Ok(()) => continue,
                        Err(error) if has_vanished(&error) => {
                            is_settled = false;
                            continue;
                        }
                        Err(error) => {
                            let failure =
                                (segment::kind_of(&error), self.directory.describe(id, &error));
                            if error.kind() == ErrorKind::InvalidData {
                                self.salvage(id, &error, &mut inbox)?;
                                inbox.commit()?;
                                lock(&self.unreadable).insert(id, (file(), failure.clone()));
                            }
                            failure
                        }
                    },
                };
                traffic.unreadable.push(failure);
            }
            inbox.commit()?;
            // A listing that a compaction overlaps may show neither its inputs nor its output.
            if is_settled && listing > 0 {
                break;
            }
        }
        if let Some(file) = &self.remote_file
            && let Err(error) = self.take_file(file, &mut inbox)
        {
            traffic.unreadable.push((error.store_kind(), error.to_string()));
        }
        Ok((Traffic { received: inbox.received, ..traffic }, last.unwrap_or_default()))
    }

    /// Adds a segment's unseen parts to the inbox. The outer error is the local store's, and the
    /// inner one is the segment's, whose undamaged parts are still added.
    fn take(&self, id: Id, inbox: &mut Inbox<'_>) -> Result<io::Result<()>> {
        let segment = match Segment::open(&self.directory.path_of(id)) {
            Ok(segment) => segment,
            Err(error) => return Ok(Err(error)),
        };
        let parts = Vec::from_iter(segment.extents.iter().map(|extent| extent.id));
        let (unseen, mut outcome) = (self.unseen(parts.clone())?, Ok(()));
        for extent in segment.extents.iter().filter(|extent| unseen.contains(&extent.id)) {
            match segment.part(extent) {
                Ok(part) => inbox.add(extent.id, part)?,
                Err(error) => outcome = Err(error),
            }
        }
        inbox.segments.extend(outcome.is_ok().then_some((id, parts)));
        Ok(outcome)
    }

    /// Takes the bans and pins out of a segment that cannot be read, and asks the nodes that have
    /// its other rows to publish them again.
    fn salvage(&self, id: Id, error: &io::Error, inbox: &mut Inbox<'_>) -> Result<()> {
        if self.directory.intent == Intent::Write {
            self.directory.report_if_damaged(id, error);
        }
        let Ok(bytes) = std::fs::read(self.directory.path_of(id)) else { return Ok(()) };
        let mut part = Part::default();
        for (key, decisions) in rule_copy::find_all(&bytes) {
            add_decisions(part.problems.entry(key).or_default(), decisions);
        }
        let id = stable_hash([part.encode().map_err(|error| self.error(error))?]);
        if self.unseen([id])?.is_empty() { Ok(()) } else { inbox.add(id, part) }
    }

    /// Receives the rows of a store on a network file system. SQLite is not safe there, so this
    /// reads a local copy.
    fn take_file(&self, file: &Path, inbox: &mut Inbox<'_>) -> Result<()> {
        let suffixes = ["", "-wal"].into_iter().filter(|it| open::sibling(file, it).exists());
        let suffixes: Vec<_> = suffixes.collect();
        let stamps = suffixes.iter().flat_map(|suffix| open::sibling(file, suffix).metadata());
        let stamps = stamps.flat_map(|it| [it.size().cast_signed(), it.mtime(), it.mtime_nsec()]);
        let version = stable_hash(stamps.map(i64::to_le_bytes));
        if !file.is_file() || self.unseen([version])?.is_empty() {
            return Ok(());
        }
        let beside = self.local.path().parent().unwrap_or(file);
        let scratch = temporary::listed(|| tempfile::tempdir_in(beside))
            .map_err(|error| error_at(beside, error))?;
        let copy = scratch.path().join("copy.db");
        for suffix in suffixes {
            std::fs::copy(open::sibling(file, suffix), open::sibling(&copy, suffix))
                .map_err(|error| error_at(file, error))?;
        }
        let in_file = |error: Error| Error::store(file, error.store_kind(), error);
        let copy = Store::user(&copy).map_err(in_file)?;
        for (number, page) in (0u128..).zip(pages(&[&copy], |_| true)) {
            let page = page.map_err(in_file)?.into_iter();
            let problems = page.filter_map(|(key, mut rows)| Some((key, rows.pop()?)));
            let problems = problems.filter(|(_, rows)| !rows.is_empty()).collect();
            let id = stable_hash([version, number].map(u128::to_le_bytes));
            inbox.add(id, Part { problems, ..Part::default() })?;
        }
        inbox.add(version, Part::default())?;
        inbox.commit()
    }

    /// Returns those of the ids that the store has not seen.
    pub(super) fn unseen(&self, ids: impl IntoIterator<Item = Id>) -> Result<HashSet<Id>> {
        self.local.read(|connection| {
            let mut seen = connection.prepare_cached("SELECT 1 FROM seen WHERE id = ?")?;
            let unless_seen = |id: Id| Ok((!seen.exists([id.to_le_bytes()])?).then_some(id));
            ids.into_iter().map(unless_seen).filter_map(Result::transpose).collect()
        })
    }
}

impl Inbox<'_> {
    fn add(&mut self, id: Id, part: Part) -> Result<()> {
        self.rows += part.len();
        self.parts.push((id, part));
        if self.rows >= BATCH_ROWS { self.commit() } else { Ok(()) }
    }

    /// Rows and the note that their part was seen arrive in one transaction.
    fn commit(&mut self) -> Result<()> {
        if self.parts.is_empty() && self.segments.is_empty() {
            return Ok(());
        }
        self.rows = 0;
        let mut losses = Losses::new();
        self.received += self.batches.write(|connection| {
            let mut new_rows = Part::default();
            for (id, part) in self.parts.drain(..) {
                // Another process on this node may have received the part already.
                if note_seen(connection, id)? {
                    new_rows.absorb(part);
                }
            }
            for (id, parts) in self.segments.drain(..) {
                heal::note_held(connection, id, &parts)?;
            }
            count_losses(connection, &new_rows, &mut losses)?;
            insert(connection, &new_rows)?;
            Ok(new_rows.len())
        })?;
        for ((change, author), (count, solvers)) in losses {
            let rules = match itertools::join(solvers, ", ") {
                names if names.is_empty() => names,
                names => format!(", and lifted bans or pins of {names},"),
            };
            log::warn!(
                "{author} has removed {count} of this store's measurements{rules} through the \
                 shared directory: `finddb db-admin undo {change:016x}` brings them back"
            );
        }
        Ok(())
    }
}

/// The number of measurements that each change takes away, and the solvers whose bans or pins it
/// lifts, by the change's id and author.
type Losses = BTreeMap<(u64, String), (usize, BTreeSet<String>)>;

fn count_losses(connection: &Connection, part: &Part, losses: &mut Losses) -> rusqlite::Result<()> {
    for (key, rows) in &part.problems {
        for (row, retraction) in rows.decisions.iter().filter_map(|it| Some((it, it.undoable()?))) {
            let ours = read::rows_of(connection, key)?.into_record();
            let named: HashSet<_> = retraction.rows.iter().collect();
            let count = ours.measurements.iter().filter(|it| named.contains(&it.id)).count();
            let rules = Vec::from_iter(ours.rules.iter().filter(|(id, _)| named.contains(id)));
            if count > 0 || !rules.is_empty() {
                let author = row.change().map_or("another node", |it| &it.author);
                let loss = losses.entry((row.id.run, author.escape_debug().to_string()));
                let (total, solvers) = loss.or_default();
                *total += count;
                solvers.extend(rules.iter().map(|(_, it)| it.solver.escape_debug().to_string()));
            }
        }
    }
    Ok(())
}

fn insert(connection: &Connection, part: &Part) -> rusqlite::Result<()> {
    connection.execute("UPDATE sharing SET receiving = 1", [])?;
    for (run, (source, date)) in &part.sources {
        // An import of the same file that was cut short here would hide the rows.
        let sql = "INSERT INTO run (uid, imported, visible, source, date) VALUES (?, 1, 3, ?, ?)
                   ON CONFLICT (uid) DO UPDATE SET visible = 3";
        connection.execute(sql, (run.cast_signed(), source, date))?;
    }
    batch::append(connection, part.problems.iter())?;
    connection.execute("UPDATE sharing SET receiving = 0", []).map(drop)
}

/// Returns whether the id was new.
pub(super) fn note_seen(connection: &Connection, id: Id) -> rusqlite::Result<bool> {
    let mut insert = connection.prepare_cached("INSERT OR IGNORE INTO seen VALUES (?)")?;
    Ok(insert.execute([id.to_le_bytes()])? > 0)
}
