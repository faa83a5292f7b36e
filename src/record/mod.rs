//! The immutable rows that a store holds, and what follows from one problem's rows.
//!
//! The types that derive `Encode` are part of the store's format: a change to one needs a new blob
//! version in `store::sqlite::codec`.

mod change;
mod decision;
mod group;
mod measurement;
mod miss;
mod resources;
#[cfg(test)]
pub(crate) mod samples;
mod terms;

use std::collections::HashSet;
use std::hash::Hash;

use bincode::{Decode, Encode};

use crate::FailureKind;

#[cfg(feature = "formats")]
pub(crate) use change::Revision;
pub(crate) use change::UNDO_PERIOD;
pub use decision::RuleKind;
pub(crate) use decision::{
    Decided, Decision, Finalist, FinishedSearch, Retraction, RetractionReason, Rule, Verdict,
};
pub(crate) use group::{Group, Rank, Standing};
pub(crate) use measurement::{Measurement, stored_text};
pub(crate) use miss::{Miss, SolverVersions, Wanted};
pub(crate) use resources::Resources;
pub(crate) use terms::{Score, Terms, finite};

/// A row's identity in every store that holds it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Encode, Decode)]
#[cfg_attr(feature = "formats", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct RowId {
    pub run: u64,
    pub seq: u64,
}

/// A row that was brought back keeps its place among the rows of its run.
impl Ord for RowId {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        let key = |id: &Self| (id.run, id.seq.rotate_right(change::POSITION_BITS));
        key(self).cmp(&key(other))
    }
}

impl PartialOrd for RowId {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

/// Rows of one problem as they are stored, retracted ones included.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Rows {
    pub measurements: Vec<Measurement>,
    pub decisions: Vec<Decided>,
    /// How many more rows failed their checksum or could not be decoded.
    pub damaged: usize,
}

/// One problem's rows from one store, without the retracted ones.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Record {
    pub measurements: Vec<Measurement>,
    pub verdicts: Vec<(RowId, Verdict)>,
    pub rules: Vec<(RowId, Rule)>,
    /// Measurements that cannot win were left out.
    pub abridged: bool,
    /// How many rows were left out as damaged.
    pub damaged: usize,
}

impl Rows {
    pub fn len(&self) -> usize {
        self.measurements.len() + self.decisions.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn ids(&self) -> impl Iterator<Item = RowId> {
        self.measurements.iter().map(|row| row.id).chain(self.decisions.iter().map(|row| row.id))
    }

    pub fn remove(&mut self, ids: &HashSet<RowId>) {
        self.measurements.retain(|row| !ids.contains(&row.id));
        self.decisions.retain(|row| !ids.contains(&row.id));
    }

    pub fn extend(&mut self, more: Self) {
        self.measurements.extend(more.measurements);
        self.decisions.extend(more.decisions);
    }

    /// The ids that a retraction names.
    pub fn retracted(&self) -> HashSet<RowId> {
        let retractions = self.decisions.iter().filter_map(Decided::retraction);
        retractions.flat_map(|it| &it.rows).copied().collect()
    }

    /// Applies the retractions.
    pub fn into_record(mut self) -> Record {
        self.remove(&self.retracted());
        let mut record =
            Record { measurements: self.measurements, damaged: self.damaged, ..Record::default() };
        for row in self.decisions {
            match row.decision {
                Decision::Verdict(verdict) => record.verdicts.push((row.id, verdict)),
                Decision::Rule(rule) => record.rules.push((row.id, rule)),
                Decision::Retraction(_) => {}
            }
        }
        record.follow_revived_rows();
        // The first matching pin wins, so the narrower rules come first.
        record.rules.sort_by(|(a_id, a), (b_id, b)| (a.order(), a_id).cmp(&(b.order(), b_id)));
        record
    }
}

impl Record {
    /// Leaves out the measurements that cannot win under any workspace limit, so that the size
    /// no longer depends on how much was measured.
    pub fn abridge(mut self) -> Self {
        let mut kept: HashSet<RowId> = self.groups().iter().flat_map(Group::shortlist).collect();
        self.measurements.sort_by_key(|row| row.id);
        self.keep_examples_of_terms(&mut kept);
        self.abridged |= kept.len() < self.measurements.len();
        self.measurements.retain(|row| kept.contains(&row.id));
        self.verdicts.sort_by_key(|(id, _)| *id);
        self
    }

    /// Adds to `kept` until it has a row for each distinct set of terms that decide whether rows
    /// bind a request. If these examples are on the request's own terms, then so are all rows.
    fn keep_examples_of_terms(&self, kept: &mut HashSet<RowId>) {
        // Rows of format 1 need no example, so their summaries stay valid.
        let with_terms = self.measurements.iter().filter(|row| {
            let terms = row.terms();
            terms.reference.is_some() || !terms.are_understood() || !row.target.product.is_empty()
        });
        let present = with_terms.clone().filter(|row| kept.contains(&row.id));
        let mut classes: HashSet<_> = present.map(class_of).collect();
        for example in with_terms.filter(|&row| classes.insert(class_of(row))) {
            // A row could rank wrongly without the other rows of its candidate.
            let same = self.measurements.iter().filter(|it| it.has_same_config(example));
            kept.extend(same.map(|row| row.id));
        }
    }
}

/// Returns all that decides whether a row binds a request, apart from its errors and its program.
fn class_of(row: &Measurement) -> impl Eq + Hash {
    let (terms, is_timeout) = (row.terms(), row.failure == Some(FailureKind::Timeout));
    let tolerance = terms.tolerance.map(|(a, r)| (a.to_bits(), r.to_bits()));
    let verdict = (row.failure, terms.reference, terms.witnesses, tolerance);
    (
        (&row.solver, row.fingerprint, &row.target, row.imported),
        row.has_verdict().then_some(verdict),
        terms.time_limit.filter(|_| is_timeout).map(f64::to_bits),
        [row.is_inconclusive(), terms.same_bits == Some(false), terms.are_understood()],
    )
}

/// Returns the date for a new row, in seconds since 1970.
pub(crate) fn today() -> Option<i64> {
    std::time::UNIX_EPOCH.elapsed().ok()?.as_secs().try_into().ok()
}
