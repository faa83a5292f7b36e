//! `db-admin stats`, `list` and `show`.

use std::cmp::Reverse;

use anyhow::Result;
use clap::Args;
use itertools::join;

use super::filter::FilterFlags;
use super::lines::{Lines, SCREENFUL, Top};
use crate::Target;
use crate::admin::{Counts, ShownRow, Winner};
use crate::cli::inputs::Workloads;
use crate::cli::output::{self, bytes};
use crate::cli::{Globals, Status, progress};
use crate::units::{day, figure};

#[derive(Args)]
pub(in crate::cli) struct Stats {
    /// The most rows of each table, those with the most problems [default: 20]
    #[arg(long, value_name = "N")]
    top: Option<usize>,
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
        let top = Top { top: self.top.or(Some(SCREENFUL)) };
        let other_names = |device: &str| stats.device_names.get(device).map(|it| it.join(", "));
        let tables: [(&[&str], _); 4] = [
            (
                &["device", ">problems", ">measurements", ">failures", "?also called"],
                &stats.devices,
            ),
            (&["toolchain", ">problems", ">measurements", ">failures"], &stats.toolchains),
            (&["operation", ">problems", ">measurements", ">failures"], &stats.operations),
            (&["solver", ">problems", ">measurements", ">failures"], &stats.solvers),
        ];
        for (headings, counts) in tables {
            let mut counts = Vec::from_iter(counts);
            counts.sort_by_key(|(_, it)| Reverse(it.problems));
            let rows = counts.into_iter().map(|(name, it)| (&**name, it, other_names(name)));
            counts_table(globals, headings, top, rows)?;
        }
        let files = stats.imports.iter().map(|it| (&*it.file, &it.counts, Some(day(it.date))));
        let headings = &["imported file", ">problems", ">measurements", ">failures", ">date"];
        counts_table(globals, headings, top, files)?;
        Ok(Status::Done)
    }
}

/// Prints a table after a blank line, unless it has no rows. A row may end with a remark.
fn counts_table<'r>(
    globals: &Globals,
    headings: &'static [&'static str],
    top: Top,
    rows: impl ExactSizeIterator<Item = (&'r str, &'r Counts, Option<String>)>,
) -> Result<()> {
    if rows.len() == 0 {
        return Ok(());
    }
    let mut lines = Lines::new(globals, headings).top(top);
    for (name, it, remark) in rows {
        let name = if name.is_empty() { "(not named)" } else { name };
        let counts = [it.problems, it.measurements, it.failures].map(|it| it.to_string());
        lines.add(name, it, || {
            [name.to_owned()].into_iter().chain(counts).chain(remark).collect()
        })?;
    }
    output::line("")?;
    Ok(lines.finish("")?)
}

#[derive(Args)]
pub(in crate::cli) struct List {
    /// Print only the problems' keys, which `tune` and `find` take as input
    #[arg(long)]
    keys: bool,
    #[command(flatten)]
    top: Top,
    #[command(flatten)]
    filter: FilterFlags,
}

impl List {
    pub fn run(self, globals: &Globals) -> Result<Status> {
        let headings = &[
            "problem",
            "device",
            "winner",
            ">time (ms)",
            ">workspace",
            "source",
            "config",
            "?build",
            "?file",
            "?imported",
        ];
        let mut lines = Lines::new(globals, headings).keys_only(self.keys).top(self.top);
        globals.store()?.list(&self.filter.filter(globals), |it| {
            anyhow::Ok(lines.add(&it.problem, &it, || winner_cells(&it))?)
        })?;
        lines.finish("no problem matches: `db-admin stats` shows what the stores hold")?;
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
        output::build(answer),
        best.file.clone().unwrap_or_default(),
        day(best.import_date),
    ]);
    cells
}

#[derive(Args)]
pub(in crate::cli) struct Show {
    #[command(flatten)]
    inputs: Workloads,
    /// Every measurement, and not only the one that ranks each candidate
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    filter: FilterFlags,
}

const SHOW_HEADINGS: &[&str] = &[
    "solver",
    "target",
    ">time (ms)",
    ">spread",
    ">samples",
    ">workspace",
    ">registers",
    ">shared",
    ">spills",
    "checked",
    "origin",
    "date",
    "status",
    "config",
    "?file",
    "?imported",
];

impl Show {
    pub fn run(self, globals: &Globals) -> Result<Status> {
        let (problems, mut status) = (self.inputs.problems()?, Status::Done);
        globals.store()?.show(
            &problems,
            &self.filter.filter(globals),
            self.all,
            |problem, rows| {
                if rows.len() == 0 {
                    progress::note(format_args!(
                        "{problem}: nothing is recorded; `db-admin explain` finds what is near"
                    ));
                    status = Status::Gaps;
                    return Ok(());
                }
                if !globals.json {
                    output::line(problem)?;
                }
                let mut lines = Lines::new(globals, SHOW_HEADINGS);
                for row in rows {
                    lines.add(&row.problem, &row, || row_cells(&row))?;
                }
                anyhow::Ok(lines.finish("")?)
            },
        )?;
        Ok(status)
    }
}

fn row_cells(row: &ShownRow) -> Vec<String> {
    let registers =
        row.registers.map(|count| match (row.agprs.unwrap_or(0), row.sgprs.unwrap_or(0)) {
            (0, 0) => count.to_string(),
            (agprs, sgprs) => format!("{count}v {agprs}a {sgprs}s"),
        });
    let mut target = Target::new(&row.device, 0, &row.toolchain);
    (target.product, target.timing) = (row.product.clone(), row.timing.clone());
    let or_dash = |cell: Option<String>| cell.unwrap_or_else(|| "-".to_owned());
    vec![
        row.solver.clone(),
        target.to_string(),
        figure(row.time_ms),
        figure(row.spread_ms),
        row.samples.to_string(),
        bytes(row.workspace),
        or_dash(registers),
        or_dash(row.shared_memory.map(|it| bytes(it.into()))),
        or_dash(row.spill_bytes.map(|it| bytes(it.into()))),
        output::checked(row.checked, &row.uncompared),
        format!("{}{}", row.store, if row.imported { ", imported" } else { "" }),
        day(row.date),
        join(row.status.iter().copied().chain(row.failure_line.as_deref()), ", "),
        or_dash(row.config.clone()),
        or_dash(row.file.clone()),
        day(row.import_date),
    ]
}
