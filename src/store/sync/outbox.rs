//! The rows of a local store that are in no segment yet.

use std::collections::HashSet;

use rusqlite::{Connection, Result};

use super::part::Part;
use super::{BATCH_ROWS, Id, inbox};
use crate::record::RowId;
use crate::store::sqlite::read::{self, ProblemId};

/// The rows of an import wait until it is whole.
const WAITING: &str = "
    SELECT outbox.problem, outbox.run, seq, uid, key, CASE WHEN imported THEN source END
    FROM outbox
    CROSS JOIN run ON run.id = outbox.run AND visible
    CROSS JOIN problem ON problem.id = outbox.problem
    ORDER BY outbox.problem";

/// The content of one segment, and the lines of the outbox that it settles.
#[derive(Default)]
pub(super) struct Parcel {
    pub part: Part,
    lines: Vec<(ProblemId, i64, i64)>,
}

/// The next rows to publish. A problem's go together, so no verdict comes without its finalists.
pub(super) fn next(connection: &Connection) -> Result<Option<Parcel>> {
    let mut parcel = Parcel::default();
    let mut problems: Vec<(ProblemId, String, HashSet<RowId>)> = Vec::new();
    let mut query = connection.prepare_cached(WAITING)?;
    let mut waiting = query.query([])?;
    while let Some(row) = waiting.next()? {
        let line @ (problem, _, seq): (_, _, i64) = (row.get(0)?, row.get(1)?, row.get(2)?);
        if problems.last().is_none_or(|(last, ..)| *last != problem) {
            if parcel.lines.len() >= BATCH_ROWS {
                break;
            }
            problems.push((problem, row.get(4)?, HashSet::new()));
        }
        let id = RowId { run: row.get::<_, i64>(3)?.cast_unsigned(), seq: seq.cast_unsigned() };
        if let Some((.., ids)) = problems.last_mut() {
            ids.insert(id);
        }
        parcel.part.sources.extend(row.get::<_, Option<_>>(5)?.map(|source| (id.run, source)));
        parcel.lines.push(line);
    }
    for (problem, key, ids) in problems {
        let mut rows = read::rows(connection, problem)?;
        rows.measurements.retain(|row| ids.contains(&row.id));
        rows.decisions.retain(|row| ids.contains(&row.id));
        parcel.part.problems.insert(key, rows);
    }
    Ok(Some(parcel).filter(|it| !it.lines.is_empty()))
}

impl Parcel {
    /// Notes that the rows are in the segment `id`.
    pub fn strike_out(&self, connection: &Connection, id: Id) -> Result<()> {
        let sql = "DELETE FROM outbox WHERE problem = ? AND run = ? AND seq = ?";
        let mut delete = connection.prepare_cached(sql)?;
        self.lines.iter().try_for_each(|&line| delete.execute(line).map(drop))?;
        inbox::note_seen(connection, id).map(drop)
    }
}
