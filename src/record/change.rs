//! Changes that can be taken back: prunes, cleans, restores and undos.
//!
//! A retraction holds for ever, so a row comes back as a copy under the next *generation* of its
//! id. Stores thus still merge by set union, and the copy reaches even a node that has deleted the
//! original. Every node derives the same id, so two undos of one change add each row once.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use bincode::{Decode, Encode};

#[cfg(feature = "formats")]
use super::Rule;
use super::{Decided, Decision, Record, Retraction, RetractionReason, RowId, Rows, Terms, today};

/// Retracted rows are kept for this long by default, so that their retraction can be undone.
pub(crate) const UNDO_PERIOD: Duration = Duration::from_secs(30 * 24 * 3600);
/// The bits of a `seq` above these count how often the row was brought back.
pub(super) const POSITION_BITS: u32 = 48;

/// One problem's part of a change, in the terms of its retraction. The run of that row identifies
/// the change.
#[derive(Debug, Clone, Default, PartialEq, Encode, Decode)]
#[cfg_attr(feature = "formats", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Change {
    /// The user and the node, as `user@node`.
    pub author: String,
    /// Microseconds since 1970, which order the changes of one second.
    pub micros: u64,
    /// The rows that the change has brought back.
    pub added: Vec<RowId>,
    /// The change that this one takes back.
    pub undoes: Option<u64>,
}

impl RowId {
    /// Returns the id that the row had when it was first stored.
    pub fn original(self) -> Self {
        Self { seq: self.seq % (1 << POSITION_BITS), ..self }
    }

    #[cfg(feature = "formats")]
    fn next_generation(self) -> Self {
        Self { seq: self.seq.wrapping_add(1 << POSITION_BITS), ..self }
    }
}

impl Decided {
    /// Returns a decision of today. A retraction that can be undone names its author.
    pub fn now(id: RowId, decision: Decision) -> Self {
        let row = Self::new(id, today(), decision);
        if row.undoable().is_some() { row.with_change(Vec::new(), None) } else { row }
    }

    fn with_change(self, added: Vec<RowId>, undoes: Option<u64>) -> Self {
        let micros = std::time::UNIX_EPOCH.elapsed().map_or(0, |it| it.as_micros() as u64);
        let change = Change { author: crate::os::user_at_host(), micros, added, undoes };
        Self { terms: Terms { change: Some(change.into()), ..Terms::default() }.stored(), ..self }
    }

    pub fn retraction(&self) -> Option<&Retraction> {
        if let Decision::Retraction(it) = &self.decision { Some(it) } else { None }
    }

    pub fn is_rule(&self) -> bool {
        matches!(self.decision, Decision::Rule(_))
    }

    /// Returns the retraction, if the row is part of a change that can be undone.
    pub fn undoable(&self) -> Option<&Retraction> {
        use RetractionReason::{Clean, Prune, Restore, Undo};
        self.retraction().filter(|it| matches!(it.reason, Clean | Prune | Restore | Undo))
    }

    /// A prune or a clean of format 1 has none.
    pub fn change(&self) -> Option<&Change> {
        Terms::of(&self.terms).change.as_deref()
    }
}

/// What a change does to one problem.
#[derive(Debug, Default)]
#[cfg(feature = "formats")]
pub(crate) struct Revision {
    /// The rows to append.
    pub rows: Rows,
    /// How many measurements count again.
    pub revived: usize,
    /// How many measurements no longer count.
    pub retracted: usize,
    /// How many rows should come back, but are not in the store.
    pub missing: usize,
    /// How many rows stay although the restore that added them is undone.
    pub kept: usize,
    /// The bans and pins that no longer hold.
    pub lifted: Vec<Rule>,
}

impl Rows {
    /// Returns the retracted ids whose rows may be deleted: those that no retraction younger than
    /// `keep` names. A replaced verdict is never kept, since its successor holds what it said.
    pub fn expendable(&self, keep: Duration) -> HashSet<RowId> {
        let is_recent = |row: &&Decided| {
            let age = today().zip(row.date).map(|(now, then)| now.saturating_sub(then).max(0));
            age.is_some_and(|seconds| seconds.cast_unsigned() < keep.as_secs())
        };
        let mut ids = self.retracted();
        for retraction in self.decisions.iter().filter(is_recent).filter_map(Decided::retraction) {
            if retraction.reason != RetractionReason::Replace {
                retraction.rows.iter().for_each(|id| _ = ids.remove(id));
            }
        }
        ids
    }

    /// Returns the ids that a prune, a clean, a restore or an undo names.
    pub fn revivable(&self) -> HashSet<RowId> {
        self.decisions
            .iter()
            .filter_map(Decided::undoable)
            .flat_map(|it| &it.rows)
            .copied()
            .collect()
    }

    /// Plans to take back this problem's part of a change. `new_id` is for the row that records
    /// the undo. The plan is empty if it was taken back already, or none of its rows is stored.
    #[cfg(feature = "formats")]
    pub fn undo(&self, change: u64, new_id: impl FnOnce() -> RowId) -> Revision {
        if self.undone().contains(&change) {
            return Revision::default();
        }
        let (mut named, mut added) = (HashSet::<RowId>::new(), HashSet::new());
        let mut kept = HashSet::new();
        let own = || self.decisions.iter().filter(|row| row.id.run == change);
        for (row, retraction) in own().filter_map(|row| Some((row, row.undoable()?))) {
            named.extend(&retraction.rows);
            let ids = row.change().into_iter().flat_map(|it| &it.added);
            if retraction.reason == RetractionReason::Restore {
                let owed = self.revived_only_by(change);
                let (own, others): (Vec<_>, Vec<_>) = ids.partition(|id| owed.contains(id));
                added.extend(own.into_iter().map(RowId::original));
                kept.extend(others.into_iter().map(RowId::original));
            } else {
                added.extend(ids.map(|id| id.original()));
            }
            if retraction.reason == RetractionReason::Prune {
                // These are the verdicts that the prune has put in place of the retracted ones.
                added.extend(own().map(|row| row.id.original()));
            }
        }
        if named.is_empty() && added.is_empty() && kept.is_empty() {
            return Revision::default();
        }
        let wanted = self.only(|id| named.contains(&id));
        let missing = named.len() - wanted.len();
        if wanted.is_empty() && missing > 0 {
            return Revision { missing, ..Revision::default() };
        }
        let live = self.live();
        let unwanted = live.only(|id| added.contains(&id.original()));
        let kept = live.ids().filter(|id| kept.contains(&id.original())).count();
        let revision = self.revise(wanted, &unwanted);
        Revision { missing, kept, ..revision }.noted(new_id(), &unwanted, Some(change))
    }

    /// Returns the ids that would not count without a restore: a retraction that still stands names
    /// the generation before, and no other change has brought them back. Any other row of a backup
    /// may count in the store that it came from, which a retraction would reach.
    #[cfg(feature = "formats")]
    fn revived_only_by(&self, restore: u64) -> HashSet<RowId> {
        let undone = self.undone();
        let standing = self.decisions.iter().filter(|it| it.id.run != restore);
        let standing =
            standing.filter(|it| it.undoable().is_none() || !undone.contains(&it.id.run));
        let named = standing.clone().filter_map(Decided::retraction).flat_map(|it| &it.rows);
        let mut ids: HashSet<_> = named.map(|id| id.next_generation()).collect();
        for id in standing.filter_map(Decided::change).flat_map(|it| &it.added) {
            ids.remove(id);
        }
        ids
    }

    /// Returns the changes that have been taken back in this problem, and owe it no row.
    ///
    /// A change owes the rows that arrived only after its undo, as from a merged backup. It also owes
    /// those that the undo of a restore has retracted again on its behalf.
    #[cfg(feature = "formats")]
    pub fn undone(&self) -> HashSet<u64> {
        let undoes = |row: &Decided| row.change()?.undoes;
        let mut undone: HashSet<_> = self.decisions.iter().filter_map(undoes).collect();
        if undone.is_empty() {
            return undone;
        }
        let changes = || self.decisions.iter().filter_map(|row| Some((row, row.undoable()?)));
        let restores = changes().filter(|(_, it)| it.reason == RetractionReason::Restore);
        let restores: HashSet<_> = restores.map(|(row, _)| row.id.run).collect();
        let (stored, retracted) = (HashSet::from_iter(self.ids()), self.retracted());
        let live: HashSet<_> = stored.difference(&retracted).map(|id| id.original()).collect();
        let is_gone = |id: &RowId| {
            !live.contains(&id.original()) && !retracted.contains(&id.next_generation())
        };
        let again =
            changes().filter(|(row, _)| undoes(row).is_some_and(|it| restores.contains(&it)));
        let again = again.flat_map(|(_, it)| &it.rows).filter(|id| is_gone(id));
        let again: HashSet<_> = again.map(|id| id.original()).collect();
        for (row, retraction) in changes() {
            let is_owed = |id: &RowId| {
                (stored.contains(id) && is_gone(id))
                    || (undoes(row).is_none() && again.contains(&id.original()))
            };
            if retraction.rows.iter().any(is_owed) {
                undone.remove(&row.id.run);
            }
        }
        undone
    }

    /// Plans to make just those rows count that count in `backup`. With no `new_id`, the change is
    /// not recorded, and cannot be undone.
    #[cfg(feature = "formats")]
    pub fn restore(mut self, backup: &Self, new_id: impl FnOnce() -> Option<RowId>) -> Revision {
        let wanted = backup.live();
        let kept: HashSet<_> = wanted.ids().map(RowId::original).collect();
        let unwanted = self.live().only(|id| !kept.contains(&id.original()));
        // The backup's retractions come along, with the rows that an undo of them would need.
        let known: HashSet<_> = self.ids().chain(wanted.ids()).collect();
        let past = backup.only(|id| !known.contains(&id));
        self.extend(past.clone());
        let mut revision = self.revise(wanted, &unwanted);
        if !(revision.rows.is_empty() && unwanted.is_empty())
            && let Some(id) = new_id()
        {
            revision = revision.noted(id, &unwanted, None);
        }
        revision.rows.extend(past);
        revision
    }

    /// Gives each of `wanted` that does not count yet the first generation that is not retracted.
    #[cfg(feature = "formats")]
    fn revise(&self, mut wanted: Self, unwanted: &Self) -> Revision {
        let retracted = self.retracted();
        let live = self.ids().filter(|id| !retracted.contains(id));
        let mut live: HashSet<_> = live.map(RowId::original).collect();
        let rules = |rows: &Self| {
            let rule = |row: &Decided| match &row.decision {
                Decision::Rule(rule) => Some(rule.clone()),
                _ => None,
            };
            Vec::from_iter(rows.decisions.iter().filter_map(rule))
        };
        let (mut lifted, holding) = (rules(unwanted), rules(&wanted));
        lifted.retain(|old| !holding.iter().any(|it| it.kind == old.kind && it.has_scope_of(old)));
        let mut renew = |id: &mut RowId| {
            while retracted.contains(id) {
                *id = id.next_generation();
            }
            live.insert(id.original())
        };
        wanted.measurements.retain_mut(|row| renew(&mut row.id));
        wanted.decisions.retain_mut(|row| renew(&mut row.id));
        let (revived, retracted) = (wanted.measurements.len(), unwanted.measurements.len());
        Revision { rows: wanted, revived, retracted, lifted, ..Revision::default() }
    }

    /// Returns the measurements, verdicts and rules that count.
    #[cfg(feature = "formats")]
    fn live(&self) -> Self {
        let retracted = self.retracted();
        let mut live = self.only(|id| !retracted.contains(&id));
        live.decisions.retain(|row| row.retraction().is_none());
        live
    }

    #[cfg(feature = "formats")]
    fn only(&self, is_wanted: impl Fn(RowId) -> bool) -> Self {
        Self {
            measurements: self.measurements.iter().filter(|it| is_wanted(it.id)).cloned().collect(),
            decisions: self.decisions.iter().filter(|it| is_wanted(it.id)).cloned().collect(),
            damaged: 0,
        }
    }
}

#[cfg(feature = "formats")]
impl Revision {
    /// Adds the retraction of `unwanted`, which also lists the rows so far.
    fn noted(mut self, id: RowId, unwanted: &Rows, undoes: Option<u64>) -> Self {
        let reason = undoes.map_or(RetractionReason::Restore, |_| RetractionReason::Undo);
        let retraction = Retraction { reason, rows: itertools::sorted(unwanted.ids()).collect() };
        let row = Decided::new(id, today(), Decision::Retraction(retraction));
        let row = row.with_change(self.rows.ids().collect(), undoes);
        self.rows.decisions.push(row);
        self
    }
}

impl Record {
    /// Points each finalist at the generation of its row that counts.
    pub(super) fn follow_revived_rows(&mut self) {
        let mut revived: HashMap<RowId, RowId> = HashMap::new();
        for id in self.measurements.iter().map(|row| row.id).filter(|id| *id != id.original()) {
            revived.entry(id.original()).and_modify(|it| *it = id.max(*it)).or_insert(id);
        }
        if !revived.is_empty() {
            for finalist in self.verdicts.iter_mut().flat_map(|(_, it)| &mut it.finalists) {
                finalist.row = *revived.get(&finalist.row.original()).unwrap_or(&finalist.row);
            }
        }
    }
}
