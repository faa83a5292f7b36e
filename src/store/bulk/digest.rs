//! A hash of a store's live rows.

use std::collections::{BTreeSet, HashMap};

use crate::hash::stable_hash;
use crate::record::{Measurement, Record, RowId};
use crate::store::sqlite::codec::{self, BadBlob};
use crate::store::{Store, pages};
use crate::{Error, Result, StoreErrorKind};

impl Store {
    /// Hashes the content of the live rows that `select` keeps for each problem. Ids, dates,
    /// duplicates, retracted rows and the order of arrival do not affect the hash, nor does the
    /// part of a failure's message that a pack leaves out.
    pub fn digest(&self, select: impl Fn(&str, &mut Record)) -> Result<u128> {
        let mut digest = stable_hash(["finddb digest 1"]);
        for page in pages(&[self], |_| true) {
            for (key, rows) in page? {
                let mut record = rows.into_iter().next().unwrap_or_default().into_record();
                select(&key, &mut record);
                let hashes = content_hashes(record)
                    .map_err(|error| Error::store(self.path(), StoreErrorKind::Other, error))?;
                if !hashes.is_empty() {
                    let parts = [digest, stable_hash([key])].into_iter().chain(hashes);
                    digest = stable_hash(parts.map(u128::to_le_bytes));
                }
            }
        }
        Ok(digest)
    }
}

fn content_hashes(record: Record) -> Result<BTreeSet<u128>, BadBlob> {
    let mut measurements = HashMap::new();
    for row in record.measurements {
        let id = row.id;
        let content =
            Measurement { id: RowId::default(), date: None, ..row.without_private_text() };
        measurements.insert(id, hash("measurement", &content)?);
    }
    let mut hashes: BTreeSet<u128> = measurements.values().copied().collect();
    for (_, verdict) in record.verdicts {
        let finalists = verdict.finalists.iter();
        let finalists: Vec<_> =
            finalists.filter_map(|it| Some((*measurements.get(&it.row)?, it.rank_ms))).collect();
        hashes.insert(hash("verdict", &(verdict.target, finalists, verdict.searches))?);
    }
    for (_, rule) in record.rules {
        hashes.insert(hash("rule", &rule)?);
    }
    Ok(hashes)
}

fn hash(kind: &str, content: &impl bincode::Encode) -> Result<u128, BadBlob> {
    Ok(stable_hash([kind.as_bytes(), &codec::encode(content)?]))
}
