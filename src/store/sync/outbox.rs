//! The rows of a local store that are in no segment yet.

use std::cmp::{max_by_key, min_by_key};
use std::collections::{BTreeMap, HashSet};

use rusqlite::{Connection, Result};

use super::part::Part;
use super::{BATCH_ROWS, Id, heal, inbox};
use crate::record::RowId;
use crate::store::sqlite::live::Span;
use crate::store::sqlite::read::{self, ProblemId};

/// The rows of an import wait until it is whole.
const WAITING: &str = "
    SELECT outbox.problem, outbox.run, seq, uid, key, CASE WHEN imported THEN source END, run.date
    FROM outbox
    CROSS JOIN run ON run.id = outbox.run AND visible
    CROSS JOIN problem ON problem.id = outbox.problem
    ORDER BY outbox.problem";

/// The content of one segment, and the outbox entries that publishing it removes.
#[derive(Default)]
pub(super) struct Publication {
    pub part: Part,
    entries: Vec<(i64, i64, i64)>,
}

/// Returns the next rows to publish. One problem's rows stay together, so that no verdict arrives
/// without its finalists.
pub(super) fn next(connection: &Connection) -> Result<Option<Publication>> {
    let mut publication = Publication::default();
    let mut problems: Vec<(ProblemId, String, HashSet<RowId>)> = Vec::new();
    let mut query = connection.prepare_cached(WAITING)?;
    let mut waiting = query.query([])?;
    while let Some(row) = waiting.next()? {
        let entry @ (problem, _, seq): (_, _, i64) = (row.get(0)?, row.get(1)?, row.get(2)?);
        if problems.last().is_none_or(|(last, ..)| last.number != problem) {
            if publication.entries.len() >= BATCH_ROWS {
                break;
            }
            let key: String = row.get(4)?;
            problems.push((ProblemId::new(&key, problem), key, HashSet::new()));
        }
        let id = RowId { run: row.get::<_, i64>(3)?.cast_unsigned(), seq: seq.cast_unsigned() };
        if let Some((.., ids)) = problems.last_mut() {
            ids.insert(id);
        }
        if let Some(source) = row.get(5)? {
            publication.part.sources.insert(id.run, (source, row.get(6)?));
        }
        publication.entries.push(entry);
    }
    for (problem, key, ids) in problems {
        let mut spans: BTreeMap<u64, Span> = BTreeMap::new();
        for &id in &ids {
            let span = spans.entry(id.run).or_insert(Span { first: id, last_seq: id.seq });
            // SQLite compares the numbers as signed.
            span.first.seq = min_by_key(span.first.seq, id.seq, |it| it.cast_signed());
            span.last_seq = max_by_key(span.last_seq, id.seq, |it| it.cast_signed());
        }
        let spans = Vec::from_iter(spans.into_values());
        let mut rows = read::rows_within(connection, problem, &spans, &spans)?;
        if rows.len() < ids.len() || rows.damaged > 0 {
            // This finds the second copy of a damaged ban.
            rows = read::rows(connection, problem)?;
        }
        rows.measurements.retain(|row| ids.contains(&row.id));
        rows.decisions.retain(|row| ids.contains(&row.id));
        publication.part.problems.insert(key, rows);
    }
    Ok(Some(publication).filter(|it| !it.entries.is_empty()))
}

impl Publication {
    /// Removes the rows from the outbox, and marks their segment `id` as seen.
    pub fn mark_published(&self, connection: &Connection, id: Id) -> Result<()> {
        let sql = "DELETE FROM outbox WHERE problem = ? AND run = ? AND seq = ?";
        let mut delete = connection.prepare_cached(sql)?;
        self.entries.iter().try_for_each(|&entry| delete.execute(entry).map(drop))?;
        inbox::note_seen(connection, id)?;
        heal::note_held(connection, id, &[id])
    }
}
