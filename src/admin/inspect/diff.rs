//! Compares the winners of two stores, two devices or two toolchains.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Serialize;

use crate::admin::store::read_only;
use crate::admin::{Filter, Store, json};
use crate::error::{invalid, require};
use crate::record::stored_text;
use crate::store::each_problem;
use crate::{Answer, DeviceChoice, Result};

/// By default, a time counts as slower or faster once it has changed by this many percent.
pub(in crate::admin) const USUAL_THRESHOLD: f64 = 5.0;

/// What to compare.
#[derive(Debug, Clone)]
pub struct DiffOptions {
    /// The side that the other is measured against.
    pub old: Side,
    /// The side whose gains and losses are reported.
    pub new: Side,
    /// A time must change by more than this many percent to count as slower or faster.
    pub threshold: f64,
    /// The rows to take on both sides.
    pub filter: Filter,
}

impl Default for DiffOptions {
    fn default() -> Self {
        let (old, new, filter) = Default::default();
        Self { old, new, threshold: USUAL_THRESHOLD, filter }
    }
}

/// One side of a comparison.
#[derive(Debug, Clone, Default)]
pub struct Side {
    /// A store. With none on either side, both are the stores that a look-up reads. With none on one
    /// side, that side is the user store.
    pub store: Option<PathBuf>,
    /// A device, in place of the filter's.
    pub device: Option<DeviceChoice>,
    /// A part of a toolchain's name, besides those in the filter.
    pub toolchain: Option<String>,
}

/// How the winners of two sides differ.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct Comparison {
    /// The winners that are not the same, in the order of their keys.
    pub diffs: Vec<Diff>,
    /// How many winners there are of each kind.
    pub counts: BTreeMap<Change, usize>,
    /// How many problems have a time on both sides. The other figures are about those.
    pub timed: usize,
    /// The geometric mean of their [ratios](Diff::ratio).
    pub mean_ratio: Option<f64>,
    /// The sum of the old times.
    pub old_ms: f64,
    /// The sum of the new times.
    pub new_ms: f64,
}

/// One problem's winners on the old and the new side.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Diff {
    /// The problem's key.
    pub problem: String,
    /// The device's short name. If two devices are compared, it is the new side's.
    pub device: String,
    /// How the two differ.
    pub change: Change,
    /// Whether another candidate wins.
    pub winner_changed: bool,
    /// The new time over the old time, or how many times worse a spec's objective has become.
    pub ratio: Option<f64>,
    /// The old side's answer.
    #[serde(serialize_with = "json::answer_or_null")]
    pub old: Option<Answer>,
    /// The new side's answer.
    #[serde(serialize_with = "json::answer_or_null")]
    pub new: Option<Answer>,
}

/// How a problem's winner differs between two sides. The worst kind comes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Change {
    /// The winner is slower by more than the threshold.
    Slower,
    /// Only the old side has an answer.
    Removed,
    /// Another candidate wins, with a time within the threshold.
    Changed,
    /// The winner is faster by more than the threshold.
    Faster,
    /// Only the new side has an answer.
    Added,
    /// The same candidate wins, with a time within the threshold.
    Same,
}

impl Store {
    /// Compares the stored winners of two sides.
    pub fn diff(&self, options: &DiffOptions) -> Result<Comparison> {
        let DiffOptions { old, new, threshold, filter } = options;
        require!(*threshold >= 0.0, "--threshold is a percentage that is not negative");
        let (own, named);
        let is_one_set = old.store.is_none() && new.store.is_none();
        let files = if is_one_set {
            require!(
                (&old.device, &old.toolchain) != (&new.device, &new.toolchain),
                "say what to compare: two stores, two --devices or two --toolchains"
            );
            own = self.read()?;
            own.files()
        } else {
            let open = |it: &Side| it.store.as_deref().map_or_else(|| self.read_user(), read_only);
            named = [open(old)?, open(new)?];
            Vec::from_iter(&named)
        };
        let filters = [old, new].map(|side| Filter {
            device: side.device.clone().or(filter.device.clone()),
            toolchain: filter.toolchain.iter().chain(&side.toolchain).cloned().collect(),
            ..filter.clone()
        });
        let sides = [self.select(&filters[0], &files)?, self.select(&filters[1], &files)?];
        let devices = match sides.each_ref().map(|it| it.device.as_ref()) {
            [Some(old), Some(new)] if old != new => Some([old, new]),
            [Some(_), Some(_)] | [None, None] => None,
            _ => return Err(invalid!("name a device for both sides, or for neither")),
        };

        let (archive, mut comparison) = (self.archive()?, Comparison::default());
        let wanted = |key: &str| sides[0].takes_key(key);
        each_problem(&files, wanted, |key, mut records| -> Result<()> {
            let later = if is_one_set { records.clone() } else { records.split_off(1) };
            let mut pairs: BTreeMap<String, [Option<Answer>; 2]> = BTreeMap::new();
            for (side, mut records) in [records, later].into_iter().enumerate() {
                records.iter_mut().for_each(|record| sides[side].narrow(key, record));
                let bests = match devices {
                    Some(devices) => vec![archive.best(devices[side], &records)],
                    None => archive.bests(&records),
                };
                for best in bests {
                    let device = devices.map_or(&best.device, |it| it[1]);
                    pairs.entry(device.device_name()).or_default()[side] = best.answer;
                }
            }
            for (device, pair) in pairs.into_iter().filter(|(_, pair)| *pair != [None, None]) {
                comparison.add(Diff::new(key, device, pair, *threshold));
            }
            Ok(())
        })?;
        Ok(comparison)
    }
}

impl Comparison {
    /// The differences by their [kind](Change), and within a kind the largest ratio first.
    pub fn worst_first(&self) -> Vec<&Diff> {
        let mut diffs = Vec::from_iter(&self.diffs);
        let ratio = |diff: &Diff| diff.ratio.unwrap_or(1.0);
        diffs.sort_by(|a, b| a.change.cmp(&b.change).then(ratio(b).total_cmp(&ratio(a))));
        diffs
    }

    /// Whether a problem got slower or lost its answer.
    pub fn has_regression(&self) -> bool {
        [Change::Slower, Change::Removed].iter().any(|it| self.counts.contains_key(it))
    }

    pub(in crate::admin) fn add(&mut self, diff: Diff) {
        self.count(&diff);
        self.diffs.extend((diff.change != Change::Same).then_some(diff));
    }

    /// Adds to the figures, and keeps nothing else.
    pub(in crate::admin) fn count(&mut self, diff: &Diff) {
        *self.counts.entry(diff.change).or_default() += 1;
        let time = |answer: &Option<Answer>| answer.as_ref()?.time_ms();
        if let (Some(old), Some(new), Some(ratio)) = (time(&diff.old), time(&diff.new), diff.ratio)
        {
            let logarithms = self.mean_ratio.map_or(0.0, f64::ln) * self.timed as f64;
            self.timed += 1;
            self.mean_ratio = Some(((logarithms + ratio.ln()) / self.timed as f64).exp());
            (self.old_ms, self.new_ms) = (self.old_ms + old, self.new_ms + new);
        }
    }
}

impl Diff {
    pub(in crate::admin) fn new(
        key: &str,
        device: String,
        [old, new]: [Option<Answer>; 2],
        threshold: f64,
    ) -> Self {
        let candidate = |it: &Answer| (it.solver().to_owned(), stored_text(it.config()));
        let cost = |answer: &Option<Answer>| answer.as_ref()?.cost();
        let ratio = cost(&old).zip(cost(&new)).map(|(old, new)| new / old);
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
        Self { problem: key.to_owned(), device, change, winner_changed, ratio, old, new }
    }
}
