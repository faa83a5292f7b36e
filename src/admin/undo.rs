//! Lists the changes that have removed rows, takes them back, and restores backups.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use serde::Serialize;

use super::rules::describe;
use super::store::read_only;
use super::{Rule, Store};
use crate::StoreErrorKind;
use crate::error::{Error, Result, invalid, require};
use crate::record::{RetractionReason, Revision, RowId, Rows, RuleKind};
use crate::store::recovery::salvage::clear_if_damaged;
use crate::store::{Batches, Intent, Store as File, pages};

/// How many of the bans and pins that a change would lift are named in its refusal.
const MAX_NAMED: usize = 10;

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
    /// How many rows an undone restore has left in place, since the backup's own store may use them.
    pub kept: usize,
    /// The bans and pins that no longer hold.
    pub lifted: Vec<Rule>,
    /// The change that an undo has taken back.
    pub change: Option<HistoryEntry>,
}

impl Reverted {
    fn count(&mut self, key: &str, revision: &Revision) {
        self.problems += usize::from(!revision.rows.is_empty());
        self.revived += revision.revived;
        self.retracted += revision.retracted;
        self.missing += revision.missing;
        self.kept += revision.kept;
        self.lifted.extend(revision.lifted.iter().map(|rule| describe(key, rule, 0)));
    }

    /// Says what the change takes away, naming the first few bans and pins.
    fn losses(&self) -> String {
        let name = |rule: &Rule| match rule.kind {
            RuleKind::Ban => format!("the ban on {rule}"),
            RuleKind::Pin => format!("the pin on {rule}"),
        };
        let names = itertools::join(self.lifted.iter().take(MAX_NAMED).map(name), "; ");
        let more = if self.lifted.len() > MAX_NAMED { "; ..." } else { "" };
        match (self.retracted, self.lifted.len()) {
            (rows, 0) => format!("{rows} measurements"),
            (rows, rules) => {
                format!("{rows} measurements and {rules} of its bans and pins ({names}{more})")
            }
        }
    }
}

impl Store {
    /// Lists the prunes, cleans, restores and undos that have reached the user store, oldest first.
    pub fn history(&self) -> Result<Vec<HistoryEntry>> {
        history(&self.read_user()?)
    }

    /// Takes back the change whose id starts with `id`, or else the last prune, clean or restore
    /// that still holds. The rows come back in every store that later syncs or merges with this one.
    ///
    /// Undoing a restore or an undo may take measurements, bans or pins away. On a shared store
    /// that needs `yes`. The rows that only the backup had always stay.
    pub fn undo(&self, id: Option<&str>, yes: bool) -> Result<Reverted> {
        self.require_writable()?;
        let reader = self.read_user()?;
        let change = choose(history(&reader)?, id)?;
        if matches!(change.action, Action::Restore | Action::Undo) {
            let plan = plan(&[&reader], |rows| rows[0].undo(change.run, RowId::default))?;
            if plan.retracted > 0 || !plan.lifted.is_empty() {
                self.require_may_delete()?;
                require!(
                    yes || !self.is_shared()?,
                    "the store is shared, so every node would lose {}: add --yes to do that",
                    plan.losses()
                );
            }
        }
        let mut reverted = Reverted::default();
        self.decide(|layers| {
            let mut batches = Batches::new(&layers.user);
            for page in pages(&[&layers.user], |_| true) {
                let mut revised = Vec::new();
                for (key, mut rows) in page? {
                    let rows = rows.pop().unwrap_or_default();
                    let revision = rows.undo(change.run, || layers.new_id());
                    reverted.count(&key, &revision);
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
            "the rows of {id} are not in this store: `db-admin merge` a backup or another store \
             that has them, and undo again"
        );
        Ok(Reverted { change: Some(HistoryEntry { undone: true, ..change }), ..reverted })
    }

    /// Makes the user store answer as `backup` does, even while hosts use it. Rows that the backup
    /// lacks are retracted, and [`Self::undo`] brings them back. A damaged user store is first set
    /// aside. A restore needs `yes` if it would lift a ban or a pin, or if the store is shared.
    pub fn restore(&self, backup: impl AsRef<Path>, yes: bool) -> Result<Reverted> {
        self.require_may_delete()?;
        let (path, backup) = (backup.as_ref(), read_only(backup.as_ref())?);
        if let Some(damage) = backup.check()?.first() {
            let why = format!("it is damaged ({damage}): `db-admin recover` reads what is left");
            return Err(Error::store(path, StoreErrorKind::Damaged, why));
        }
        if !yes {
            let restore = |mut rows: Vec<Rows>| rows.remove(0).restore(&rows[0], || None);
            // A store that is missing or damaged is just what a backup is for.
            let plan = self.read_user().and_then(|user| plan(&[&user, &backup], restore));
            let (plan, path) = (plan.unwrap_or_default(), path.display());
            require!(
                !self.is_shared()?,
                "the store is shared, so every node would go back to {path}, and lose {}: add \
                 --yes to do that",
                plan.losses()
            );
            require!(
                plan.lifted.is_empty(),
                "by going back to {path}, the store would lose {}: add --yes to do that",
                plan.losses()
            );
        }
        let shared = self.sync_paths(Intent::Write)?;
        let user = shared.map_or_else(|| self.named_file(), |paths| Ok(paths.local))?;
        clear_if_damaged(&user)?;
        let mut reverted = Reverted::default();
        self.decide(|layers| layers.restore(&backup, |key, it| reverted.count(key, it)))?;
        Ok(reverted)
    }
}

/// Counts what `revise` would do to each problem, given its rows in each of the stores.
fn plan(stores: &[&File], revise: impl Fn(Vec<Rows>) -> Revision) -> Result<Reverted> {
    let mut plan = Reverted::default();
    for page in pages(stores, |_| true) {
        page?.into_iter().for_each(|(key, rows)| plan.count(&key, &revise(rows)));
    }
    Ok(plan)
}

fn history(store: &File) -> Result<Vec<HistoryEntry>> {
    let (mut entries, mut undos) = (HashMap::new(), HashSet::new());
    // An undo that was cut short leaves problems to which it could still bring rows back.
    let mut pending = HashSet::new();
    for page in pages(&[store], |_| true) {
        for rows in page?.into_iter().flat_map(|(_, rows)| rows) {
            let stored: HashSet<_> = rows.measurements.iter().map(|row| row.id).collect();
            let undone = rows.undone();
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
                let has_rule = || {
                    let mut rules = rows.decisions.iter().filter(|it| it.is_rule());
                    rules.any(|it| retraction.rows.binary_search(&it.id).is_ok())
                };
                pending.extend(((kept > 0 || has_rule()) && !undone.contains(&run)).then_some(run));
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
