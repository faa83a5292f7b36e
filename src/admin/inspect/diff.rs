//! Compares the winners of two stores.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;

use crate::admin::store::read_only;
use crate::admin::{Filter, Store, json};
use crate::error::require;
use crate::record::stored_text;
use crate::store::each_problem;
use crate::{Answer, Error};

/// One problem's winners on one device, in an earlier and a later store.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Diff {
    /// The problem's key.
    pub problem: String,
    /// The device's short name.
    pub device: String,
    /// How the two differ.
    pub change: Change,
    /// Whether another candidate wins.
    pub winner_changed: bool,
    /// The new time over the old time.
    pub ratio: Option<f64>,
    /// The earlier store's answer.
    #[serde(serialize_with = "json::answer_or_null")]
    pub old: Option<Answer>,
    /// The later store's answer.
    #[serde(serialize_with = "json::answer_or_null")]
    pub new: Option<Answer>,
}

/// How a problem's winner differs between two stores.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Change {
    /// Only the later store has an answer.
    Added,
    /// Only the earlier store has an answer.
    Removed,
    /// The winner is slower by more than the threshold.
    Slower,
    /// The winner is faster by more than the threshold.
    Faster,
    /// Another candidate wins, with a time within the threshold.
    Changed,
    /// The same candidate wins, with a time within the threshold.
    Same,
}

impl Store {
    /// Compares the stored winners of `old` with those of `new`, or else of the user store, in the
    /// order of the keys. A time must change by more than `threshold` percent to count as slower or
    /// faster.
    pub fn diff<E: From<Error>>(
        &self,
        old: &Path,
        new: Option<&Path>,
        threshold: f64,
        filter: &Filter,
        mut visit: impl FnMut(Diff) -> Result<(), E>,
    ) -> Result<(), E> {
        require!(threshold >= 0.0, "--threshold is a percentage that is not negative");
        let (old, new) = (read_only(old)?, new.map_or_else(|| self.read_user(), read_only)?);
        let (filter, archive) = (self.select(filter, &[&old, &new])?, self.archive()?);
        let wanted = |key: &str| filter.takes_key(key);
        each_problem(&[&old, &new], wanted, |key, records| {
            let mut pairs: BTreeMap<String, [Option<Answer>; 2]> = BTreeMap::new();
            for (side, mut record) in records.into_iter().enumerate() {
                filter.narrow(key, &mut record);
                for best in archive.bests(&[record]) {
                    pairs.entry(best.device.device_name()).or_default()[side] = best.answer;
                }
            }
            pairs
                .into_iter()
                .try_for_each(|(device, pair)| visit(compare(key, device, pair, threshold)))
        })
    }
}

fn compare(key: &str, device: String, [old, new]: [Option<Answer>; 2], threshold: f64) -> Diff {
    let time = |answer: &Option<Answer>| answer.as_ref()?.time_ms();
    let candidate = |it: &Answer| (it.solver().to_owned(), stored_text(it.config()));
    let ratio = time(&old).zip(time(&new)).map(|(old, new)| new / old);
    let winner_changed = old.as_ref().map(candidate) != new.as_ref().map(candidate);
    let margin = 1.0 + threshold / 100.0;
    let change = match (&old, &new, ratio) {
        (None, Some(_), _) => Change::Added,
        (Some(_), None, _) => Change::Removed,
        (.., Some(ratio)) if ratio > margin => Change::Slower,
        (.., Some(ratio)) if ratio < 1.0 / margin => Change::Faster,
        _ if winner_changed => Change::Changed,
        _ => Change::Same,
    };
    Diff { problem: key.to_owned(), device, change, winner_changed, ratio, old, new }
}
