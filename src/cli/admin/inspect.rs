//! `db-admin stats`, `list` and `show`.

use std::cmp::Reverse;
use std::iter::zip;

use anyhow::Result;
use clap::Args;
use itertools::{Itertools, join};

use super::filter::FilterFlags;
use crate::admin::{Counts, ShownRow, Winner};
use crate::cli::inputs::Workloads;
use crate::cli::lines::{Cell, Lines, SCREENFUL, Top};
use crate::cli::output::{self, bytes};
use crate::cli::{Globals, Status, progress};
use crate::units::{day, figure};
use crate::{Answer, Target};

#[derive(Args)]
pub(in crate::cli) struct Stats {
    /// The most rows of each table, those with the most problems [default: 20]
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    #[command(flatten)]
    filter: FilterFlags,
}

impl Stats {
    pub fn run(self, globals: &Globals) -> Result<()> {
        let stats = globals.store()?.stats(&self.filter.filter(globals))?;
        if globals.json {
            return Ok(output::json(&stats)?);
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
        let tables = [
            ("device", &stats.devices),
            ("toolchain", &stats.toolchains),
            ("operation", &stats.operations),
            ("solver", &stats.solvers),
        ];
        for (subject, counts) in tables {
            let counts = counts.iter().sorted_by_key(|(_, it)| Reverse(it.problems));
            let remark = |name| other_names(name).filter(|_| subject == "device");
            let rows = counts.map(|(name, it)| (&**name, it, remark(name).unwrap_or_default()));
            counts_table(globals, [subject, "?also called"], top, rows)?;
        }
        let files = stats.imports.iter().map(|it| (&*it.file, &it.counts, day(it.date)));
        counts_table(globals, ["imported file", ">date"], top, files)
    }
}

/// Prints a table after a blank line, unless it has no rows. Each row has a name, its counts and a
/// remark, and `first` and `last` are the headings of the name and the remark.
fn counts_table<'r>(
    globals: &Globals,
    [first, last]: [&'static str; 2],
    top: Top,
    rows: impl ExactSizeIterator<Item = (&'r str, &'r Counts, String)>,
) -> Result<()> {
    if rows.len() == 0 {
        return Ok(());
    }
    let mut lines = Lines::new(globals).top(top);
    let headings = [first, ">problems", ">measurements", ">failures", last];
    for (name, it, remark) in rows {
        let name = if name.is_empty() { "(not named)" } else { name };
        let counts = [it.problems, it.measurements, it.failures].map(|it| it.to_string());
        let cells = [name.to_owned()].into_iter().chain(counts).chain([remark]);
        lines.add(name, it, || zip(headings, cells).collect())?;
    }
    output::line("")?;
    lines.finish("")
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
    pub fn run(self, globals: &Globals) -> Result<()> {
        let mut lines = Lines::new(globals).keys_only(self.keys).top(self.top);
        let add = |it: Winner| lines.add(&it.problem, &it, || winner_cells(&it));
        globals.store()?.list(&self.filter.filter(globals), add)?;
        lines.finish("no problem matches: `db-admin stats` shows what the stores hold")
    }
}

fn winner_cells(best: &Winner) -> Vec<Cell> {
    let answer = best.answer.as_ref();
    let if_answered = |cell: &dyn Fn(&Answer) -> String| answer.map(cell).unwrap_or_default();
    let marks = [(best.pinned, ", pinned"), (best.outdated, ", outdated")];
    let marks: String = marks.into_iter().filter_map(|(on, mark)| on.then_some(mark)).collect();
    vec![
        ("problem", best.problem.clone()),
        ("device", best.device.clone()),
        ("winner", answer.map_or("(none)", Answer::solver).to_owned()),
        (">time (ms)", if_answered(&|it| figure(it.time_ms()))),
        (">workspace", if_answered(&|it| bytes(it.workspace()))),
        ("source", if_answered(&|it| format!("{}{marks}", it.source()))),
        ("config", if_answered(&|it| it.config().to_string())),
        ("?build", if_answered(&output::build)),
        ("?file", best.file.clone().unwrap_or_default()),
        ("?imported", if_answered(&|_| day(best.import_date))),
    ]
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

impl Show {
    pub fn run(self, globals: &Globals) -> Result<Status> {
        let (problems, mut status) = (self.inputs.problems()?, Status::Done);
        let filter = self.filter.filter(globals);
        globals.store()?.show(&problems, &filter, self.all, |problem, rows| {
            if rows.len() == 0 {
                let hint = "`db-admin explain` finds what is near";
                progress::note(format_args!("{problem}: nothing is recorded; {hint}"));
                status = Status::Gaps;
                return Ok(());
            }
            if !globals.json {
                output::line(problem)?;
            }
            let mut lines = Lines::new(globals);
            for row in rows {
                lines.add(&row.problem, &row, || row_cells(&row))?;
            }
            lines.finish("")
        })?;
        Ok(status)
    }
}

fn row_cells(row: &ShownRow) -> Vec<Cell> {
    let registers =
        row.registers.map(|count| match (row.agprs.unwrap_or(0), row.sgprs.unwrap_or(0)) {
            (0, 0) => count.to_string(),
            (agprs, sgprs) => format!("{count}v {agprs}a {sgprs}s"),
        });
    let mut target = Target::new(&row.device, 0, &row.toolchain);
    (target.product, target.timing) = (row.product.clone(), row.timing.clone());
    let or_dash = |cell: Option<String>| cell.unwrap_or_else(|| "-".to_owned());
    vec![
        ("solver", row.solver.clone()),
        ("target", target.to_string()),
        (">time (ms)", figure(row.time_ms)),
        (">spread", figure(row.spread_ms)),
        (">samples", row.samples.to_string()),
        (">workspace", bytes(row.workspace)),
        (">registers", or_dash(registers)),
        (">shared", or_dash(row.shared_memory.map(|it| bytes(it.into())))),
        (">spills", or_dash(row.spill_bytes.map(|it| bytes(it.into())))),
        ("checked", output::checked(row.checked, &row.uncompared)),
        ("origin", format!("{}{}", row.store, if row.imported { ", imported" } else { "" })),
        ("date", day(row.date)),
        ("status", join(row.status.iter().copied().chain(row.failure_line.as_deref()), ", ")),
        ("config", or_dash(row.config.clone())),
        ("?file", or_dash(row.file.clone())),
        ("?imported", day(row.import_date)),
    ]
}
