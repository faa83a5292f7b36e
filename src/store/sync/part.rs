//! The rows of one publication, and their bytes.

use std::collections::BTreeMap;
use std::io;

use bincode::{Decode, Encode};

use crate::record::{Decided, Decision, Measurement, RetractionReason, RowId, Rows};
use crate::store::sqlite::{codec, rule_copy};

#[derive(Debug, Default, PartialEq)]
pub(super) struct Part {
    pub problems: BTreeMap<String, Rows>,
    /// The file and the date of each imported run among the rows.
    pub sources: BTreeMap<u64, (String, Option<i64>)>,
}

/// A part is a sequence of these. Each is a separate blob after its length, so the size limit of a
/// blob does not apply to a part.
#[derive(Encode, Decode)]
enum Entry {
    /// Only format 1 has this.
    UndatedSource(u64, String),
    /// The key of the rows that follow.
    Problem(String),
    Measurement(Measurement),
    /// Only format 1 has this.
    DecisionWithoutTerms(RowId, Option<i64>, Decision),
    Source(u64, (String, Option<i64>)),
    Decision(Decided),
    /// This is read only from a segment that is damaged.
    RuleCopy(Vec<u8>),
}

impl Part {
    pub fn len(&self) -> usize {
        self.problems.values().map(Rows::len).sum()
    }

    pub fn absorb(&mut self, other: Self) {
        self.sources.extend(other.sources);
        for (key, rows) in other.problems {
            self.problems.entry(key).or_default().extend(rows);
        }
    }

    pub fn encode(&self) -> io::Result<Vec<u8>> {
        let sources = self.sources.iter().map(|(run, it)| Entry::Source(*run, it.clone()));
        let rows = self.problems.iter().flat_map(|(key, rows)| {
            std::iter::once(Entry::Problem(key.clone()))
                .chain(rows.measurements.iter().cloned().map(Entry::Measurement))
                .chain(rows.decisions.iter().cloned().map(Entry::Decision))
        });
        let copies = self.rule_copies()?;
        let copies = || copies.iter().cloned().map(Entry::RuleCopy);
        let mut bytes = Vec::new();
        // Damage to one copy makes the whole part unreadable, so there is one at each end.
        for entry in copies().chain(sources).chain(rows).chain(copies()) {
            let blob = codec::encode(&entry).map_err(io::Error::other)?;
            bytes.extend(u32::try_from(blob.len()).map_err(io::Error::other)?.to_le_bytes());
            bytes.extend(blob);
        }
        Ok(bytes)
    }

    /// Encodes each problem's bans and pins, with the retractions that lift or replace others.
    fn rule_copies(&self) -> io::Result<Vec<Vec<u8>>> {
        let copies = self.problems.iter().filter_map(|(key, rows)| {
            let has_rule = rows.decisions.iter().any(Decided::is_rule);
            let is_lift = |row: &Decided| {
                row.retraction().is_some_and(|it| has_rule || it.reason == RetractionReason::Lift)
            };
            let wanted =
                Vec::from_iter(rows.decisions.iter().filter(|it| it.is_rule() || is_lift(it)));
            (!wanted.is_empty()).then(|| rule_copy::encode(key, &wanted).map_err(io::Error::other))
        });
        copies.collect()
    }

    pub fn decode(mut bytes: &[u8]) -> io::Result<Self> {
        let (mut part, mut key) = (Self::default(), String::new());
        while !bytes.is_empty() {
            let framed = bytes.split_first_chunk().and_then(|(length, rest)| {
                rest.split_at_checked(u32::from_le_bytes(*length) as usize)
            });
            let blob;
            (blob, bytes) = framed.ok_or_else(|| unreadable("a row is cut short"))?;
            match codec::decode(blob).map_err(unreadable)? {
                Entry::Source(run, source) => _ = part.sources.insert(run, source),
                Entry::UndatedSource(run, name) => _ = part.sources.insert(run, (name, None)),
                Entry::Problem(next) => key = next,
                Entry::RuleCopy(_) => {}
                Entry::Measurement(row) => part.rows_of(&key).measurements.push(row),
                Entry::Decision(row) => part.rows_of(&key).decisions.push(row),
                Entry::DecisionWithoutTerms(id, date, decision) => {
                    part.rows_of(&key).decisions.push(Decided::new(id, date, decision));
                }
            }
        }
        Ok(part)
    }

    fn rows_of(&mut self, key: &str) -> &mut Rows {
        self.problems.entry(key.to_owned()).or_default()
    }
}

/// Returns the error for damaged bytes, which no retry can fix.
pub(super) fn unreadable(cause: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.to_string())
}
