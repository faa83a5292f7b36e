//! `db-admin stats`, `list`, `show` and `diff`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use clap::Args;
use indicatif::HumanDuration;
use itertools::join;

use super::filter::FilterFlags;
use super::lines::Lines;
use crate::Target;
use crate::admin::{self, Change, Counts, ShownRow, Winner};
use crate::cli::inputs::Inputs;
use crate::cli::output::{self, bytes, word};
use crate::cli::{Globals, Status, progress};
use crate::units::figure;

#[derive(Args)]
pub(in crate::cli) struct Stats {
    #[command(flatten)]
    filter: FilterFlags,
}

impl Stats {
    pub fn run(self, globals: &Globals) -> Result<Status> {
        let stats = globals.store()?.stats(&self.filter.filter(globals))?;
        if globals.json {
            output::json(&stats)?;
            return Ok(Status::Done);
        }
        for file in &stats.stores {
            output::line(format_args!("{} ({})", file.path, bytes(file.bytes)))?;
        }
        let totals = [
            ("problems", stats.total.problems),
            ("measurements", stats.total.measurements),
            ("failures", stats.total.failures),
            ("imported", stats.imported),
            ("retracted", stats.retracted),
            ("bans", stats.bans),
            ("pins", stats.pins),
        ];
        for (name, count) in totals {
            output::line(format_args!("{name:<14}{count}"))?;
        }
        let tables =
            [("device", stats.devices), ("operation", stats.operations), ("solver", stats.solvers)];
        for (what, counts) in tables.into_iter().filter(|(_, it)| !it.is_empty()) {
            let row = |(name, it): (String, Counts)| {
                let counts = [it.problems, it.measurements, it.failures];
                [name].into_iter().chain(counts.map(|it| it.to_string())).collect()
            };
            output::line("")?;
            output::table(
                &[what, ">problems", ">measurements", ">failures"],
                counts.into_iter().map(row),
            )?;
        }
        Ok(Status::Done)
    }
}

#[derive(Args)]
pub(in crate::cli) struct List {
    /// Print only the problems' keys, which `tune` and `find` take as input
    #[arg(long)]
    keys: bool,
    #[command(flatten)]
    filter: FilterFlags,
}

impl List {
    pub fn run(self, globals: &Globals) -> Result<Status> {
        let headings =
            &["problem", "device", "winner", ">time (ms)", ">workspace", "source", "config"];
        let mut lines = Lines::new(globals, headings).keys_only(self.keys);
        globals.store()?.list(&self.filter.filter(globals), |it| {
            anyhow::Ok(lines.add(&it.problem, &it, || winner_cells(&it))?)
        })?;
        lines.finish("no problem matches")?;
        Ok(Status::Done)
    }
}

fn winner_cells(best: &Winner) -> Vec<String> {
    let mut cells = vec![best.problem.clone(), best.device.clone()];
    let Some(answer) = &best.answer else {
        return [cells, vec!["(none)".to_owned()]].concat();
    };
    let marks = [(best.pinned, ", pinned"), (best.outdated, ", outdated")];
    let marks: String = marks.into_iter().filter_map(|(on, mark)| on.then_some(mark)).collect();
    cells.extend([
        answer.solver().to_owned(),
        figure(answer.time_ms()),
        bytes(answer.workspace()),
        format!("{}{marks}", answer.source()),
        answer.config().to_string(),
    ]);
    cells
}

#[derive(Args)]
pub(in crate::cli) struct Show {
    #[command(flatten)]
    inputs: Inputs,
    /// Every measurement, and not only the one that ranks each candidate
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    filter: FilterFlags,
}

const SHOW_HEADINGS: &[&str] = &[
    "target",
    "solver",
    ">time (ms)",
    ">spread",
    ">samples",
    ">workspace",
    ">registers",
    ">shared",
    ">spills",
    "checked",
    "origin",
    "age",
    "status",
    "config",
];

impl Show {
    pub fn run(self, globals: &Globals) -> Result<Status> {
        let (problems, mut status) = (self.inputs.read()?, Status::Done);
        for (problem, rows) in
            globals.store()?.show(&problems, &self.filter.filter(globals), self.all)?
        {
            if rows.is_empty() {
                progress::note(format_args!(
                    "{problem}: nothing is recorded; `explain` finds what is near"
                ));
                status = Status::Gaps;
                continue;
            }
            if !globals.json {
                output::line(problem)?;
            }
            let mut lines = Lines::new(globals, SHOW_HEADINGS);
            rows.iter().try_for_each(|row| lines.add(&row.problem, row, || row_cells(row)))?;
            lines.finish("")?;
        }
        Ok(status)
    }
}

fn row_cells(row: &ShownRow) -> Vec<String> {
    let made = row
        .date
        .and_then(|date| UNIX_EPOCH.checked_add(Duration::from_secs(date.try_into().ok()?)));
    let age = made.and_then(|made| made.elapsed().ok());
    let registers =
        row.registers.map(|count| match (row.agprs.unwrap_or(0), row.sgprs.unwrap_or(0)) {
            (0, 0) => count.to_string(),
            (agprs, sgprs) => format!("{count}v {agprs}a {sgprs}s"),
        });
    let mut target = Target::new(&row.device, 0, &row.toolchain);
    (target.product, target.timing) = (row.product.clone(), row.timing.clone());
    let or_dash = |cell: Option<String>| cell.unwrap_or_else(|| "-".to_owned());
    vec![
        target.to_string(),
        row.solver.clone(),
        figure(row.time_ms),
        figure(row.spread_ms),
        row.samples.to_string(),
        bytes(row.workspace),
        or_dash(registers),
        or_dash(row.shared_memory.map(|it| bytes(it.into()))),
        or_dash(row.spill_bytes.map(|it| bytes(it.into()))),
        output::checked(row.checked, &row.uncompared),
        format!("{}{}", row.store, if row.imported { ", imported" } else { "" }),
        or_dash(age.map(|it| format!("{:#}", HumanDuration(it)))),
        join(row.status.iter().copied().chain(row.failure_line.as_deref()), ", "),
        or_dash(row.config.clone()),
    ]
}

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

const DIFF_HEADINGS: &[&str] = &[
    "problem",
    "device",
    "change",
    ">old (ms)",
    ">new (ms)",
    ">ratio",
    "old winner",
    "new winner",
];

impl Diff {
    pub fn run(self, globals: &Globals) -> Result<Status> {
        let new = self.new.as_deref();
        let (mut lines, mut counts) = (Lines::new(globals, DIFF_HEADINGS), BTreeMap::new());
        let mut has_regression = false;
        globals.store()?.diff(
            &self.old,
            new,
            self.threshold,
            &self.filter.filter(globals),
            |it| {
                *counts.entry(word(it.change)).or_insert(0) += 1;
                has_regression |= matches!(it.change, Change::Slower | Change::Removed);
                if it.change != Change::Same {
                    lines.add(&it.problem, &it, || diff_cells(&it))?;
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
        Ok(if self.fail_on_regression && has_regression { Status::Gaps } else { Status::Done })
    }
}

fn diff_cells(diff: &admin::Diff) -> Vec<String> {
    let names = [diff.problem.clone(), diff.device.clone(), word(diff.change)];
    let answers = [&diff.old, &diff.new];
    let times = answers.map(|answer| answer.as_ref()?.time_ms());
    let winners = answers.map(|answer| match answer {
        Some(answer) => format!("{} {}", answer.solver(), answer.config()),
        None => "-".to_owned(),
    });
    let figures = times.into_iter().chain([diff.ratio]).map(figure);
    names.into_iter().chain(figures).chain(winners).collect()
}
