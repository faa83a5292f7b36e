//! Rows that judge measurements: verdicts, retractions, bans and pins.

use std::sync::Arc;

use bincode::{Decode, Encode};

#[cfg(feature = "formats")]
use super::Measurement;
use super::{RowId, Terms};
use crate::Target;

/// A decision with its row id and date.
#[derive(Debug, Clone, PartialEq, Encode, Decode)]
pub(crate) struct Decided {
    pub id: RowId,
    pub date: Option<i64>,
    pub decision: Decision,
    pub terms: Option<Arc<Terms>>,
}

impl Decided {
    pub fn new(id: RowId, date: Option<i64>, decision: Decision) -> Self {
        Self { id, date, decision, terms: None }
    }
}

#[derive(Debug, Clone, PartialEq, Encode, Decode)]
pub(crate) enum Decision {
    Verdict(Verdict),
    Retraction(Retraction),
    Rule(Rule),
}

/// The outcome of a Find or Search. It includes what still holds from the earlier verdicts that the
/// run saw, and is stored together with a retraction of those.
#[derive(Debug, Clone, PartialEq, Encode, Decode)]
pub(crate) struct Verdict {
    pub target: Target,
    /// The candidates that were re-timed side by side, best first.
    pub finalists: Vec<Finalist>,
    pub searches: Vec<FinishedSearch>,
}

#[derive(Debug, Clone, Copy, PartialEq, Encode, Decode)]
pub(crate) struct Finalist {
    pub row: RowId,
    /// The time by which the row is ranked. An incumbent that was not beaten beyond noise takes its
    /// challenger's time, so that it stays ahead.
    pub rank_ms: f64,
}

/// The terms on which one solver's Search ran to its end.
#[derive(Debug, Clone, PartialEq, Encode, Decode)]
pub(crate) struct FinishedSearch {
    pub solver: String,
    pub fingerprint: u64,
    /// A hash of the parameters and their values.
    pub space: u64,
    /// The workspace limit. This and the next two limits are `u64::MAX` if they excluded nothing.
    pub workspace: u64,
    pub evals: u64,
    pub patience: u64,
    /// The number of the solver's configs that had a result when the Search ended.
    pub results: u64,
}

impl FinishedSearch {
    /// The patience of a Search that ends when the gain left is not worth the time. It satisfies a
    /// request that sets no count, but not one that asks for a full count.
    pub const THRIFTY: u64 = u64::MAX - 1;

    pub fn is_of_same_space(&self, other: &Self) -> bool {
        (&self.solver, self.fingerprint, self.space)
            == (&other.solver, other.fingerprint, other.space)
    }

    /// Whether a Search on the terms of `wanted` has nothing left to do.
    pub fn covers(&self, wanted: &Self) -> bool {
        self.is_of_same_space(wanted)
            && self.workspace >= wanted.workspace
            && self.evals >= wanted.evals
            && self.patience >= wanted.patience
    }
}

/// Names rows of its problem that no longer count. Rows that were written concurrently are not
/// named, so they survive.
#[derive(Debug, Clone, PartialEq, Encode, Decode)]
pub(crate) struct Retraction {
    pub reason: RetractionReason,
    pub rows: Vec<RowId>,
}

impl Retraction {
    /// The decision that retracts these rows, unless there are none.
    pub fn of(reason: RetractionReason, rows: impl IntoIterator<Item = RowId>) -> Option<Decision> {
        let mut rows: Vec<_> = rows.into_iter().collect();
        rows.sort();
        (!rows.is_empty()).then_some(Decision::Retraction(Self { reason, rows }))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode)]
pub(crate) enum RetractionReason {
    /// A later verdict replaced the retracted verdicts.
    Replace,
    Supersede,
    Clean,
    Prune,
    /// A ban or pin was lifted.
    Lift,
    /// An undo took back the change that had added the rows.
    Undo,
    /// A backup that lacks the rows was restored.
    Restore,
}

/// A user's ban or pin of a candidate, or of all configs of a solver.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub(crate) struct Rule {
    pub kind: RuleKind,
    /// The device's architecture and compute units. `None` means every device.
    pub device: Option<Target>,
    pub solver: String,
    /// The config as `stored_text` writes it. `None` means every config.
    pub config: Option<String>,
    pub reason: String,
}

impl Rule {
    /// Whether the rule holds on this device, under any toolchain.
    pub fn holds_on(&self, target: &Target) -> bool {
        self.device.as_ref().is_none_or(|device| device.is_same_device(target))
    }

    /// Whether the rule is about this candidate. With no `config`, it must be about the whole
    /// solver.
    pub fn covers(&self, solver: &str, config: Option<&str>) -> bool {
        self.solver == solver && (self.config.is_none() || self.config.as_deref() == config)
    }

    /// Whether the rule is about the row's candidate, on the row's device.
    #[cfg(feature = "formats")]
    pub fn covers_row(&self, row: &Measurement) -> bool {
        self.holds_on(&row.target) && self.covers(&row.solver, row.config.as_deref())
    }

    /// Whether both rules are about the same candidates on the same devices.
    #[cfg(feature = "formats")]
    pub fn has_scope_of(&self, other: &Self) -> bool {
        (&self.device, &self.solver, &self.config) == (&other.device, &other.solver, &other.config)
    }

    /// Returns a sort key that puts narrower rules first. Ties go by content, so that stores with
    /// the same rules agree.
    pub fn order(&self) -> impl Ord {
        let breadth = (self.device.is_none(), self.config.is_none());
        (breadth, &self.solver, &self.config, &self.device)
    }
}

/// Whether a rule is a ban or a pin.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode)]
#[cfg_attr(feature = "formats", derive(serde::Serialize), serde(rename_all = "lowercase"))]
pub enum RuleKind {
    /// The candidate never answers.
    Ban,
    /// The candidate answers whatever its time, unless a ban or the request's filters rule it out.
    Pin,
}
