//! Decides which rows of an import are new to the store, and which earlier rows they supersede.
//!
//! No time can rank the rows of a file that has only configs, so such a row supersedes those of
//! earlier imports in its *slot*: the entry that it fills in its tool's file. It does so under a
//! run of its own. If it had its file's id, two stores that imported two files in opposite orders
//! would lose both rows when they merge.

use std::mem::take;

use foldhash::HashSet;
use itertools::Itertools;

use super::{Import, PendingProblem};
use crate::hash::stable_hash;
use crate::record::{Decided, Measurement, Retraction, RetractionReason, RowId, Rows};
use crate::store::sqlite::codec;

/// A retraction has the number of the row that it makes room for, plus this.
const FIRST_RETRACTION: u64 = 1 << 40;

/// A row of a file, and what the store knows of its content.
struct Incoming {
    file: usize,
    row: Measurement,
    content: u128,
    fate: Fate,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    New,
    Known,
    Retracted,
    Superseding,
}

impl Import<'_> {
    /// Keeps only the rows whose content is new, so that a file that has grown adds only what it
    /// gained.
    pub(super) fn keep_new_rows(
        &mut self,
        problem: &mut PendingProblem,
        stored: &Rows,
    ) -> rusqlite::Result<()> {
        if stored.is_empty() && problem.records == 1 {
            return Ok(());
        }
        let retracted = stored.retracted();
        let live = stored.measurements.iter().filter(|row| !retracted.contains(&row.id));
        let mut seen = live.map(content).collect::<rusqlite::Result<HashSet<_>>>()?;
        let former =
            stored.measurements.iter().filter(|row| self.former_runs.contains(&row.id.run));
        let former = former.map(content).collect::<rusqlite::Result<HashSet<_>>>()?;
        let mut incoming = Vec::with_capacity(problem.rows.len());
        for (file, row) in take(&mut problem.files).into_iter().zip(take(&mut problem.rows)) {
            let content = content(&row)?;
            // An earlier import of this file stored the row, or found it under another file's id.
            // If the content is missing now, it was retracted.
            let has_gone = retracted.contains(&row.id)
                || former.contains(&content)
                || (self.was_whole[file] && !retracted.is_empty());
            let fate = if seen.contains(&content) {
                Fate::Known
            } else if has_gone {
                Fate::Retracted
            } else {
                seen.insert(content);
                Fate::New
            };
            incoming.push(Incoming { file, row, content, fate });
        }
        if !stored.is_empty() {
            problem.superseding = self.supersede(&mut incoming, stored)?;
        }
        for Incoming { file, row, fate, .. } in incoming {
            match fate {
                Fate::Known => self.arrivals[file].known += 1,
                Fate::Retracted => self.arrivals[file].retracted += 1,
                Fate::Superseding => self.arrivals[file].added += 1,
                Fate::New => {
                    problem.files.push(file);
                    problem.rows.push(row);
                }
            }
        }
        Ok(())
    }

    /// Returns the rows that take their slots from earlier imports, with the retractions.
    fn supersede(
        &mut self,
        incoming: &mut [Incoming],
        stored: &Rows,
    ) -> rusqlite::Result<Vec<(usize, Rows)>> {
        let slot_of = self.slot_of;
        let slots =
            incoming.iter_mut().filter_map(|it| Some((slot_of(&it.row)?, it))).into_group_map();
        if slots.is_empty() {
            return Ok(Vec::new());
        }
        let (retracted, deleted) = (stored.retracted(), stored.revivable());
        let (mut spared, mut live) = (HashSet::default(), Vec::new());
        for row in stored.measurements.iter().filter(|row| !deleted.contains(&row.id)) {
            let Some(slot) = slot_of(row) else { continue };
            let content = content(row)?;
            spared.insert(content);
            live.extend((!retracted.contains(&row.id)).then_some((slot, (row.id, content))));
        }
        // A row that came back and was then pruned has left its superseded copy behind.
        for row in stored.measurements.iter().filter(|row| deleted.contains(&row.id)) {
            spared.remove(&content(row)?);
        }
        let (mut live, mut superseding) = (live.into_iter().into_group_map(), Vec::new());
        for (slot, mut winners) in slots {
            // A superseded row comes back with its file, but one that was pruned stays away.
            winners.retain(|it| {
                it.fate != Fate::Retracted || deleted.is_empty() || spared.contains(&it.content)
            });
            // If a folder has gained a file since its last import, that file is the newer one.
            let newer = winners.iter().filter(|it| it.fate == Fate::New).map(|it| it.file);
            let newer: HashSet<_> = newer.collect();
            winners.retain(|it| newer.is_empty() || newer.contains(&it.file));
            let mut contents = HashSet::default();
            winners.retain(|it| contents.insert(it.content));
            let Some(&&mut Incoming { file, .. }) = winners.first() else { continue };
            let held = live.remove(&slot).unwrap_or_default();
            let rivals = held.iter().filter(|(_, content)| !contents.contains(content)).count();
            if rivals == 0 && winners.iter().any(|it| it.fate != Fate::Retracted) {
                continue;
            }
            self.arrivals[file].superseded += rivals as u64;
            let held = held.into_iter().map(|(id, _)| id);
            let mut retraction = Retraction::of(RetractionReason::Supersede, held);
            for winner in winners {
                winner.fate = Fate::Superseding;
                let id = RowId { run: self.superseding_runs[winner.file], ..winner.row.id };
                let next = RowId { seq: id.seq + FIRST_RETRACTION, ..id };
                let rows = Rows {
                    measurements: vec![Measurement { id, ..winner.row.clone() }],
                    decisions: Vec::from_iter(retraction.take().map(|it| Decided::now(next, it))),
                    damaged: 0,
                };
                superseding.push((winner.file, rows));
            }
        }
        Ok(superseding)
    }
}

fn content(row: &Measurement) -> rusqlite::Result<u128> {
    let bare = Measurement { id: RowId::default(), date: None, imported: true, ..row.clone() };
    Ok(stable_hash([codec::encode(&bare)?]))
}
