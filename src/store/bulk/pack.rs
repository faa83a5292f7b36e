//! Writes the rows that answers depend on to a file that can be shipped.

use std::path::Path;

use super::batch::Batches;
use crate::Result;
use crate::os::temporary;
use crate::record::{Decided, Decision, Measurement, Record, Rows};
use crate::store::{Store, StoreError, pages};

impl Store {
    /// Writes the live rows that `select` leaves into the empty file `to`. Retractions, the names
    /// of imported files and all else that no answer depends on stay behind.
    pub fn pack(&self, to: &Path, select: impl Fn(&str, &mut Record)) -> Result<Packed> {
        let beside = to.parent().unwrap_or(to);
        let scratch = temporary::listed(|| {
            tempfile::Builder::new().prefix(".finddb-pack").tempdir_in(beside)
        });
        let scratch = scratch.map_err(|error| StoreError::from(error).at(to))?;
        let staging = Self::user(&scratch.path().join("staging.db"))?;
        staging.write(|_| Ok(()))?;

        let mut packed = Packed::default();
        for page in pages(&[self], |_| true) {
            let mut kept = Vec::new();
            for (key, rows) in page? {
                let mut record = rows.into_iter().next().unwrap_or_default().into_record();
                // The pack would pass every check, and might still give another winner.
                if record.damaged > 0 {
                    return Err(self.damaged_rows(&key));
                }
                select(&key, &mut record);
                packed.problems += usize::from(!record.measurements.is_empty());
                packed.measurements += record.measurements.len();
                kept.extend(Some(rows_of(record)).filter(|it| !it.is_empty()).map(|it| (key, it)));
            }
            // The staging store has no other writer, so the batches need no pause between them.
            Batches::new(&staging).append(&kept)?;
        }
        staging.backup(to)?;
        Ok(packed)
    }
}

/// What went into a pack.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Packed {
    pub problems: usize,
    pub measurements: usize,
}

fn rows_of(record: Record) -> Rows {
    let verdicts = record.verdicts.into_iter().map(|(id, it)| (id, Decision::Verdict(it)));
    let rules = record.rules.into_iter().map(|(id, it)| (id, Decision::Rule(it)));
    let decisions = verdicts.chain(rules).map(|(id, decision)| Decided::new(id, None, decision));
    let measurements = record.measurements.into_iter().map(Measurement::without_private_text);
    Rows { measurements: measurements.collect(), decisions: decisions.collect(), damaged: 0 }
}
