//! `db-admin diff`, and the comparison that `ban` and `pin` show too.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use itertools::join;

use super::filter::FilterFlags;
use crate::admin::{self, Comparison, DiffOptions, Side};
use crate::cli::lines::{Cell, Lines, Top, counted};
use crate::cli::output::{self, word};
use crate::cli::{Globals, Status, progress};
use crate::units::figure;
use crate::{Answer, DeviceChoice};

#[derive(Args)]
pub(in crate::cli) struct Diff {
    /// The earlier store
    #[arg(required_unless_present_any = ["devices", "toolchains"])]
    old: Option<PathBuf>,
    /// The later store [default: the user store]
    new: Option<PathBuf>,
    /// Compare two devices, such as MI250 MI300X
    #[arg(long, num_args = 2, value_names = ["OLD", "NEW"], action = clap::ArgAction::Set)]
    devices: Vec<DeviceChoice>,
    /// Compare two toolchains or releases, each named as for --toolchain
    #[arg(long, num_args = 2, value_names = ["OLD", "NEW"], action = clap::ArgAction::Set)]
    toolchains: Vec<String>,
    /// The change in a winner's time that counts as slower or faster
    #[arg(long, default_value_t = DiffOptions::default().threshold, value_name = "PERCENT")]
    threshold: f64,
    /// Exit with 1 if a problem got slower or lost its answer
    #[arg(long)]
    fail_on_regression: bool,
    #[command(flatten)]
    top: Top,
    #[command(flatten)]
    filter: FilterFlags,
}

impl Diff {
    pub fn run(self, globals: &Globals) -> Result<Status> {
        let side = |at: usize, store| Side {
            store,
            device: self.devices.get(at).cloned(),
            toolchain: self.toolchains.get(at).cloned(),
        };
        let (old, new) = (side(0, self.old), side(1, self.new));
        let (threshold, filter) = (self.threshold, self.filter.filter(globals));
        let comparison = globals.store()?.diff(&DiffOptions { old, new, threshold, filter })?;
        print(globals, &comparison, self.top, "no winner differs")?;
        if !globals.quiet && !comparison.counts.is_empty() {
            progress::note(summary(&comparison));
        }
        let has_failed = self.fail_on_regression && comparison.has_regression();
        Ok(if has_failed { Status::Gaps } else { Status::Done })
    }
}

pub(super) fn print(globals: &Globals, it: &Comparison, top: Top, if_empty: &str) -> Result<()> {
    let mut lines = Lines::new(globals).top(top);
    let diffs =
        if lines.keeps_given_order() { it.diffs.iter().collect() } else { it.worst_first() };
    diffs.into_iter().try_for_each(|diff| lines.add(&diff.problem, diff, || cells(diff)))?;
    lines.finish(if_empty)
}

pub(super) fn summary(it: &Comparison) -> String {
    let counts =
        join(it.counts.iter().map(|(change, count)| format!("{count} {}", word(change))), ", ");
    let Some(mean) = it.mean_ratio else { return counts };
    let [old, new] = [it.old_ms, it.new_ms].map(|ms| figure(Some(ms)));
    format!(
        "{counts}\nnew over old: {mean:.3}x, the geometric mean of {}; in all, {old} ms become {new} ms",
        counted(it.timed, "problem")
    )
}

fn cells(diff: &admin::Diff) -> Vec<Cell> {
    let (old, new) = (diff.old.as_ref(), diff.new.as_ref());
    let winner = |it: &Answer| format!("{} {}", it.solver(), it.config()).trim_end().to_owned();
    vec![
        ("problem", diff.problem.clone()),
        ("device", diff.device.clone()),
        ("change", word(diff.change)),
        (">old (ms)", figure(old.and_then(Answer::time_ms))),
        (">new (ms)", figure(new.and_then(Answer::time_ms))),
        (">ratio", figure(diff.ratio)),
        ("old winner", old.map_or("-".to_owned(), winner)),
        ("new winner", new.map_or("-".to_owned(), winner)),
        ("?old build", old.map(output::build).unwrap_or_default()),
        ("?new build", new.map(output::build).unwrap_or_default()),
    ]
}
