//! `db-admin diff`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use itertools::join;
use serde_json::{Value as Json, json};

use super::filter::FilterFlags;
use super::lines::Lines;
use super::list::answer_json;
use super::stores;
use crate::Answer;
use crate::admin::archive::Archive;
use crate::cli::output::figure;
use crate::cli::{Globals, Status, progress};
use crate::record::stored_text;
use crate::store::each_problem;

#[derive(Args)]
pub(in crate::cli) struct Diff {
    /// The earlier store
    old: PathBuf,
    /// The later store [default: the user store]
    new: Option<PathBuf>,
    /// The change in a winner's time that counts as slower or faster
    #[arg(long, default_value_t = 5.0, value_name = "PERCENT")]
    threshold: f64,
    /// Exit with 1 if a problem got slower or lost its answer
    #[arg(long)]
    fail_on_regression: bool,
    #[command(flatten)]
    filter: FilterFlags,
}

const HEADINGS: &[&str] = &[
    "problem",
    "device",
    "change",
    ">old (ms)",
    ">new (ms)",
    ">ratio",
    "old winner",
    "new winner",
];

/// One problem's winners on one device.
#[derive(Default)]
struct Pair([Option<Answer>; 2]);

impl Diff {
    pub fn run(self, globals: &Globals) -> Result<Status> {
        ensure!(self.threshold >= 0.0, "--threshold is a percentage that is not negative");
        let old = stores::read_only(&self.old)?;
        let new = stores::read_only(&self.new.map_or_else(|| stores::user_path(globals), Ok)?)?;
        let filter = self.filter.resolve(globals, &[&old, &new])?;
        let archive = Archive::new()?;
        let mut lines = Lines::new(globals, HEADINGS);
        let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
        each_problem(
            &[&old, &new],
            |key| filter.takes_key(key),
            |key, records| {
                let mut pairs: BTreeMap<String, Pair> = BTreeMap::new();
                for (side, mut record) in records.into_iter().enumerate() {
                    filter.narrow(key, &mut record);
                    for best in archive.bests(&[record]) {
                        pairs.entry(best.device.device_name()).or_default().0[side] = best.answer;
                    }
                }
                for (device, pair) in pairs {
                    let change = pair.change(self.threshold);
                    *counts.entry(change.unwrap_or("same")).or_default() += 1;
                    if let Some(change) = change {
                        lines.add(
                            key,
                            || pair.json([key, &device, change]),
                            || pair.cells([key, &device, change]),
                        )?;
                    }
                }
                anyhow::Ok(())
            },
        )?;
        lines.finish("no winner differs")?;
        if !globals.quiet && !counts.is_empty() {
            progress::note(join(
                counts.iter().map(|(change, count)| format!("{count} {change}")),
                ", ",
            ));
        }
        let has_regression = counts.contains_key("slower") || counts.contains_key("removed");
        Ok(if self.fail_on_regression && has_regression { Status::Gaps } else { Status::Done })
    }
}

impl Pair {
    fn times(&self) -> [Option<f64>; 2] {
        self.0.each_ref().map(|answer| answer.as_ref()?.time_ms())
    }

    /// New time over old.
    fn ratio(&self) -> Option<f64> {
        let [old, new] = self.times();
        Some(new? / old?)
    }

    fn has_other_winner(&self) -> bool {
        let [old, new] = self.0.each_ref().map(|answer| {
            answer.as_ref().map(|answer| (answer.solver(), stored_text(answer.config())))
        });
        old != new
    }

    fn change(&self, threshold_percent: f64) -> Option<&'static str> {
        let margin = 1.0 + threshold_percent / 100.0;
        match (&self.0, self.ratio()) {
            ([None, Some(_)], _) => Some("added"),
            ([Some(_), None], _) => Some("removed"),
            (_, Some(ratio)) if ratio > margin => Some("slower"),
            (_, Some(ratio)) if ratio < 1.0 / margin => Some("faster"),
            _ => self.has_other_winner().then_some("changed"),
        }
    }

    fn json(&self, [key, device, change]: [&str; 3]) -> Json {
        let [old, new] = self.0.each_ref().map(|it| it.as_ref().map(|it| answer_json(Some(it))));
        json!({
            "problem": key,
            "device": device,
            "change": change,
            "winner_changed": self.has_other_winner(),
            "ratio": self.ratio(),
            "old": old,
            "new": new,
        })
    }

    fn cells(&self, names: [&str; 3]) -> Vec<String> {
        let figures = self.times().into_iter().chain([self.ratio()]).map(figure);
        let winners = self.0.iter().map(|answer| match answer {
            Some(answer) => format!("{} {}", answer.solver(), answer.config()),
            None => "-".to_owned(),
        });
        names.map(str::to_owned).into_iter().chain(figures).chain(winners).collect()
    }
}
