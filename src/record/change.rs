//! Changes that can be taken back: prunes, cleans, restores and undos.
//!
//! A retraction holds for ever, so a row comes back as a copy under the next *generation* of its
//! id. Stores thus still merge by set union, and the copy reaches even a node that has deleted the
//! original. Every node derives the same id, so two undos of one change add each row once.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use bincode::{Decode, Encode};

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

    /// Plans to take back this problem's part of a change. `new_id` is for the row that records
    /// the undo. The plan is empty if it was taken back already, or none of its rows is stored.
    #[cfg(feature = "formats")]
    pub fn undo(&self, change: u64, new_id: impl FnOnce() -> RowId) -> Revision {
        if self.decisions.iter().any(|it| it.change().is_some_and(|it| it.undoes == Some(change))) {
            return Revision::default();
        }
        let (mut named, mut added) = (HashSet::<RowId>::new(), HashSet::new());
        let own = || self.decisions.iter().filter(|row| row.id.run == change);
        for (row, retraction) in own().filter_map(|row| Some((row, row.undoable()?))) {
            named.extend(&retraction.rows);
            added.extend(row.change().iter().flat_map(|it| &it.added).map(|id| id.original()));
            if retraction.reason == RetractionReason::Prune {
                // These are the verdicts that the prune has put in place of the retracted ones.
                added.extend(own().map(|row| row.id.original()));
            }
        }
        if named.is_empty() && added.is_empty() {
            return Revision::default();
        }
        let wanted = self.only(|id| named.contains(&id));
        let missing = named.len() - wanted.len();
        if wanted.is_empty() && missing > 0 {
            return Revision { missing, ..Revision::default() };
        }
        let unwanted = self.live().only(|id| added.contains(&id.original()));
        let revision = self.revise(wanted, &unwanted);
        Revision { missing, ..revision }.noted(new_id(), &unwanted, Some(change))
    }

    /// Plans to make just those rows count that count in `backup`.
    #[cfg(feature = "formats")]
    pub fn restore(mut self, backup: &Self, new_id: impl FnOnce() -> RowId) -> Revision {
        let (wanted, was_empty) = (backup.live(), self.is_empty());
        let kept: HashSet<_> = wanted.ids().map(RowId::original).collect();
        let unwanted = self.live().only(|id| !kept.contains(&id.original()));
        // The backup's retractions come along, with the rows that an undo of them would need.
        let known: HashSet<_> = self.ids().chain(wanted.ids()).collect();
        let past = backup.only(|id| !known.contains(&id));
        self.extend(past.clone());
        let mut revision = self.revise(wanted, &unwanted);
        if !was_empty && !(revision.rows.is_empty() && unwanted.is_empty()) {
            revision = revision.noted(new_id(), &unwanted, None);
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
        let mut renew = |id: &mut RowId| {
            while retracted.contains(id) {
                *id = id.next_generation();
            }
            live.insert(id.original())
        };
        wanted.measurements.retain_mut(|row| renew(&mut row.id));
        wanted.decisions.retain_mut(|row| renew(&mut row.id));
        let (revived, retracted) = (wanted.measurements.len(), unwanted.measurements.len());
        Revision { rows: wanted, revived, retracted, missing: 0 }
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
