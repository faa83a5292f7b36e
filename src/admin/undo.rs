//! Lists the changes that have removed rows, takes them back, and restores backups.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use serde::Serialize;

use super::Store;
use super::store::read_only;
use crate::StoreErrorKind;
use crate::error::{Error, Result, invalid, require};
use crate::record::{RetractionReason, Revision};
use crate::store::recovery::salvage::clear_if_damaged;
use crate::store::{Batches, Intent, Store as File, pages};

/// The command or the enforce action that has made a change.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Action {
    /// [`Store::prune`].
    Prune,
    /// The look-ups of one handle under [`Enforce::DbClean`](crate::Enforce::DbClean).
    Clean,
    /// [`Store::restore`].
    Restore,
    /// [`Store::undo`].
    Undo,
}

/// One change that [`Store::undo`] can take back.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct HistoryEntry {
    /// The change's name, which is the same in every store.
    pub id: String,
    /// What made the change.
    pub action: Action,
    /// When it was made, in seconds since 1970.
    pub date: Option<i64>,
    /// Who made it, as `user@node`. Version 0.1.0 did not say.
    pub author: Option<String>,
    /// How many problems it has changed.
    pub problems: usize,
    /// How many of the measurements that it has retracted are still in this store.
    pub measurements: usize,
    /// Whether it has been taken back.
    pub undone: bool,
    #[serde(skip)]
    run: u64,
    #[serde(skip)]
    micros: u64,
}

/// What [`Store::undo`] or [`Store::restore`] has changed.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct Reverted {
    /// How many problems have changed.
    pub problems: usize,
    /// How many measurements count again.
    pub revived: usize,
    /// How many measurements no longer count.
    pub retracted: usize,
    /// How many rows could not come back, because this store does not hold them.
    pub missing: usize,
    /// The change that an undo has taken back.
    pub change: Option<HistoryEntry>,
}

impl Reverted {
    fn count(&mut self, revision: &Revision) {
        self.problems += usize::from(!revision.rows.is_empty());
        self.revived += revision.revived;
        self.retracted += revision.retracted;
        self.missing += revision.missing;
    }
}

impl Store {
    /// Lists the prunes, cleans, restores and undos that have reached the user store, oldest first.
    pub fn history(&self) -> Result<Vec<HistoryEntry>> {
        history(&self.read_user()?)
    }

    /// Takes back the change whose id starts with `id`, or else the last prune, clean or restore
    /// that still holds. The rows come back in every store that later syncs or merges with this one.
    pub fn undo(&self, id: Option<&str>) -> Result<Reverted> {
        self.require_writable()?;
        let change = choose(self.history()?, id)?;
        let mut reverted = Reverted::default();
        self.write(|layers| {
            let mut batches = Batches::new(&layers.user);
            for page in pages(&[&layers.user], |_| true) {
                let mut revised = Vec::new();
                for (key, mut rows) in page? {
                    let rows = rows.pop().unwrap_or_default();
                    let revision = rows.undo(change.run, || layers.new_id());
                    reverted.count(&revision);
                    revised.extend((!revision.rows.is_empty()).then_some((key, revision.rows)));
                }
                batches.append(&revised)?;
            }
            Ok(())
        })?;
        let id = &change.id;
        require!(reverted.problems + reverted.missing > 0, "{id} has been undone already");
        require!(
            reverted.problems > 0,
            "the rows of {id} are not in this store: undo it in a store that has not vacuumed them, \
             or use `db-admin restore`"
        );
        Ok(Reverted { change: Some(HistoryEntry { undone: true, ..change }), ..reverted })
    }

    /// Makes the user store answer as `backup` does, even while hosts use it. Rows that the backup
    /// lacks are retracted, and [`Self::undo`] brings them back. A damaged user store is first set
    /// aside. A shared store needs `yes`, since the change reaches other nodes.
    pub fn restore(&self, backup: impl AsRef<Path>, yes: bool) -> Result<Reverted> {
        self.require_may_delete()?;
        let (path, backup) = (backup.as_ref(), read_only(backup.as_ref())?);
        if let Some(damage) = backup.check()?.first() {
            let why = format!("it is damaged ({damage}): `db-admin recover` reads what is left");
            return Err(Error::store(path, StoreErrorKind::Damaged, why));
        }
        require!(
            yes || !self.is_shared()?,
            "the store is shared, so every node would go back to {}: add --yes to do that",
            path.display()
        );
        let shared = self.sync_paths(Intent::Write)?;
        let user = shared.map_or_else(|| self.named_file(), |paths| Ok(paths.local))?;
        clear_if_damaged(&user)?;
        let mut reverted = Reverted::default();
        self.write(|layers| layers.restore(&backup, |revision| reverted.count(revision)))?;
        Ok(reverted)
    }
}

fn history(store: &File) -> Result<Vec<HistoryEntry>> {
    let (mut entries, mut undos) = (HashMap::new(), HashSet::new());
    // An undo that was cut short leaves problems to which it could still bring rows back.
    let mut pending = HashSet::new();
    for page in pages(&[store], |_| true) {
        for rows in page?.into_iter().flat_map(|(_, rows)| rows) {
            let stored: HashSet<_> = rows.measurements.iter().map(|row| row.id).collect();
            let undone: HashSet<_> =
                rows.decisions.iter().filter_map(|row| row.change()?.undoes).collect();
            let mut counted = HashSet::new();
            for row in &rows.decisions {
                let (Some(retraction), run) = (row.undoable(), row.id.run) else { continue };
                let entry = entries.entry(run).or_insert_with(|| HistoryEntry {
                    id: format!("{run:016x}"),
                    action: match retraction.reason {
                        RetractionReason::Clean => Action::Clean,
                        RetractionReason::Restore => Action::Restore,
                        RetractionReason::Undo => Action::Undo,
                        _ => Action::Prune,
                    },
                    date: None,
                    author: row.change().map(|it| it.author.clone()),
                    problems: 0,
                    measurements: 0,
                    undone: false,
                    run,
                    micros: 0,
                });
                entry.date = entry.date.max(row.date);
                entry.micros = entry.micros.max(row.change().map_or(0, |it| it.micros));
                entry.problems += usize::from(counted.insert(run));
                let kept = retraction.rows.iter().filter(|it| stored.contains(it)).count();
                entry.measurements += kept;
                pending.extend((kept > 0 && !undone.contains(&run)).then_some(run));
            }
            undos.extend(undone);
        }
    }
    let mut entries = Vec::from_iter(entries.into_values());
    entries
        .iter_mut()
        .for_each(|it| it.undone = undos.contains(&it.run) && !pending.contains(&it.run));
    entries.sort_by_key(|it| (it.date, it.micros, it.run));
    Ok(entries)
}

fn choose(mut history: Vec<HistoryEntry>, id: Option<&str>) -> Result<HistoryEntry> {
    let Some(id) = id else {
        let last = history.into_iter().rfind(|it| !it.undone && it.action != Action::Undo);
        return last.ok_or_else(|| invalid!("there is no prune, clean or restore to undo"));
    };
    history.retain(|it| !id.is_empty() && it.id.starts_with(id));
    require!(history.len() < 2, "several changes start with `{id}`: give more of the id");
    history
        .pop()
        .ok_or_else(|| invalid!("there is no change `{id}`: `db-admin history` lists them"))
}
