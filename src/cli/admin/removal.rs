//! `db-admin prune` and `vacuum`.

use std::iter::zip;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::Args;

use super::filter::{FilterFlags, VersionFlags};
use crate::admin::{PruneOptions, VacuumOptions};
use crate::cli::lines::{Lines, Top, counted, outcome};
use crate::cli::output::bytes;
use crate::cli::{Globals, inputs, progress};
use crate::units::parse_duration;

#[derive(Args)]
pub(in crate::cli) struct Prune {
    /// Only these problems: files, `-`, keys or driver commands
    #[arg(value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    /// Say what would go, and change nothing
    #[arg(long, short = 'n')]
    dry_run: bool,
    /// Only the device's rows from another toolchain or solver version
    #[arg(long)]
    stale: bool,
    /// Only failures, so that they are tried again
    #[arg(long)]
    failures: bool,
    /// Only times that cannot win under any workspace limit
    #[arg(long)]
    losers: bool,
    /// Only imported rows
    #[arg(long)]
    imported: bool,
    /// Only rows older than this, such as 90d
    #[arg(long, value_parser = parse_duration, value_name = "TIME")]
    older_than: Option<Duration>,
    /// Every measurement, or every one that --device and --toolchain take
    #[arg(long)]
    all: bool,
    /// Go ahead although the store is shared, so that other nodes lose the rows too
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    top: Top,
    #[command(flatten)]
    versions: VersionFlags,
    #[command(flatten)]
    filter: FilterFlags,
}

impl Prune {
    pub fn run(self, globals: &Globals) -> Result<()> {
        let pruned = self.versions.apply(globals.store()?).prune(&PruneOptions {
            filter: self.filter.filter(globals),
            problems: inputs::read_if_any(&self.inputs)?,
            stale: self.stale,
            failures: self.failures,
            losers: self.losers,
            imported: self.imported,
            older_than: self.older_than,
            all: self.all,
            dry_run: self.dry_run,
            yes: self.yes,
        })?;
        if !(globals.json || pruned.preview.is_empty()) {
            let mut lines = Lines::new(globals).top(self.top);
            let headings = ["problem", ">would go", ">would stay"];
            for (key, going, staying) in &pruned.preview {
                let cells = [key.clone(), going.to_string(), staying.to_string()];
                lines.add(key, &(), || zip(headings, cells).collect())?;
            }
            lines.finish("")?;
        }
        let done = if self.dry_run { "would prune" } else { "pruned" };
        let rows = counted(pruned.measurements, "measurement");
        let text = format!("{done} {rows} of {}", counted(pruned.problems, "problem"));
        outcome(globals, &pruned, text)
    }
}

#[derive(Args)]
pub(in crate::cli) struct Vacuum {
    /// Spare the rows that were retracted within this time, so that `undo` can bring them back
    #[arg(long, value_parser = parse_duration, default_value = "30d", value_name = "TIME")]
    keep: Duration,
    /// How long other writers may be kept waiting while the file shrinks
    #[arg(long, value_parser = parse_duration, default_value = "5s", value_name = "TIME")]
    lock_for: Duration,
}

impl Vacuum {
    pub fn run(self, globals: &Globals) -> Result<()> {
        let it =
            globals.store()?.vacuum(&VacuumOptions { keep: self.keep, lock_for: self.lock_for })?;
        if !it.shrunk {
            progress::note("warning: the file was not shrunk in time: raise --lock-for");
        }
        let (rows, before, after) =
            (counted(it.deleted, "row"), bytes(it.bytes_before), bytes(it.bytes));
        outcome(globals, &it, format!("deleted {rows}; {before} is now {after}"))
    }
}
