//! `db-admin show`.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use indicatif::HumanDuration;
use itertools::join;
use serde_json::{Value as Json, json};

use super::filter::FilterFlags;
use super::lines::Lines;
use super::stores::Stores;
use crate::admin::archive::Archive;
use crate::cli::inputs::Inputs;
use crate::cli::output::{self, bytes, figure};
use crate::cli::{Globals, Status, progress};
use crate::record::{Measurement, Record, Resources, RowId, RuleKind, today};
use crate::settings::TimingOptions;

#[derive(Args)]
pub(in crate::cli) struct Show {
    #[command(flatten)]
    inputs: Inputs,
    /// Every measurement, and not only the one that speaks for each candidate
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    filter: FilterFlags,
}

const HEADINGS: &[&str] = &[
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

/// One measurement, with what the other rows say about it.
struct Shown<'r> {
    row: &'r Measurement,
    store: &'static str,
    marks: Vec<&'static str>,
}

impl Show {
    pub fn run(self, globals: &Globals) -> Result<Status> {
        let problems = super::distinct(self.inputs.read()?);
        let stores = Stores::open(globals)?;
        let filter = self.filter.resolve(globals, &stores.files())?;
        let archive = Archive::new()?;
        let mut status = Status::Done;
        for key in problems.iter().map(|it| it.key()).filter(|key| filter.takes_key(key)) {
            let records = stores.records(key)?;
            let mut shown = candidates(&archive, &records, self.all);
            shown.retain(|it| filter.takes_row(it.row));
            if shown.is_empty() {
                progress::note(format_args!(
                    "{key}: nothing is recorded; `explain` finds what is near"
                ));
                status = Status::Gaps;
                continue;
            }
            if !globals.json {
                output::line(key)?;
            }
            let mut lines = Lines::new(globals, HEADINGS);
            for it in &shown {
                lines.add(key, || it.json(key), || it.cells())?;
            }
            lines.finish("")?;
        }
        Ok(status)
    }
}

/// By device: the winner, the rest by time, then the failures.
fn candidates<'r>(archive: &Archive, records: &'r [Record], all: bool) -> Vec<Shown<'r>> {
    let winners: Vec<_> = archive.bests(records).into_iter().filter_map(|it| it.row).collect();
    let outdated = archive.outdated(records);
    let mut shown = Vec::new();
    for (layer, record) in records.iter().enumerate() {
        let speakers = speakers(record);
        for row in record.measurements.iter().filter(|row| all || speakers.contains(&row.id)) {
            let is_ruled = |kind| {
                let mut rules = records.iter().flat_map(|it| &it.rules).map(|(_, rule)| rule);
                rules.any(|rule| {
                    (rule.kind, &*rule.solver) == (kind, &*row.solver)
                        && rule.device.iter().all(|it| it.is_same_device(&row.target))
                        && rule.config.iter().all(|it| Some(&**it) == row.config.as_deref())
                })
            };
            let marks = [
                (winners.contains(&row.id), "winner"),
                (is_ruled(RuleKind::Pin), "pinned"),
                (is_ruled(RuleKind::Ban), "banned"),
                (outdated.contains(&row.id), "outdated"),
            ];
            let marks = marks.into_iter().filter_map(|(on, mark)| on.then_some(mark)).collect();
            shown.push(Shown { row, marks, store: if layer == 0 { "user" } else { "system" } });
        }
    }
    shown.sort_by_key(|Shown { row, .. }| {
        // Positive floats sort as their bits do.
        let time = row.usable_time().map_or(u64::MAX, f64::to_bits);
        let device = (&row.target.arch, row.target.units);
        (device, !winners.contains(&row.id), row.failure, time, &row.solver, &row.config, row.id)
    });
    shown
}

/// Every failure, and for each other candidate the row that ranks it, or else its first.
fn speakers(record: &Record) -> HashSet<RowId> {
    let groups = record.groups();
    let ranked = groups.iter().flat_map(|group| {
        let timed = group.timed.iter().map(|standing| &standing.row);
        timed.chain(&group.untimed).chain(&group.failed).copied()
    });
    let mut candidates = HashSet::new();
    let speakers = ranked.chain(&record.measurements).filter(|it| {
        let candidate = (&it.target, &it.solver, it.fingerprint, it.imported, &it.config);
        candidates.insert(candidate) || it.failure.is_some()
    });
    speakers.map(|row| row.id).collect()
}

impl Shown<'_> {
    fn resources(&self) -> Option<Resources> {
        Resources::from_note(self.row.note.as_deref()?)
    }

    fn json(&self, key: &str) -> Json {
        let (row, used) = (self.row, self.resources());
        let (timing, _) = TimingOptions::of(&row.target);
        json!({
            "problem": key,
            "device": row.target.device_name(),
            "toolchain": row.target.toolchain,
            "solver": &*row.solver,
            "config": row.config.as_deref(),
            "time_ms": row.time_ms,
            "spread_ms": row.spread_ms(),
            "samples": row.samples.len(),
            "workspace": row.workspace,
            "registers": used.map(|it| it.registers),
            "agprs": used.map(|it| it.accumulators),
            "sgprs": used.map(|it| it.scalars),
            "shared_memory": used.map(|it| it.shared_memory),
            "spill_bytes": used.map(|it| it.spill_bytes),
            "icache_flush": timing.icache_flush,
            "rotating": timing.rotating,
            "checked": row.checked,
            "failure": row.failure.map(|kind| kind.name()),
            "note": row.note.as_deref(),
            "store": self.store,
            "imported": row.imported,
            "date": row.date,
            "status": self.marks,
        })
    }

    fn cells(&self) -> Vec<String> {
        let row = self.row;
        let age =
            today().zip(row.date).and_then(|(now, then)| now.checked_sub(then)?.try_into().ok());
        let failure = row.failure_line().map(|line| crate::problem::excerpt(&line));
        let used = |cell: fn(Resources) -> String| self.resources().map_or("-".to_owned(), cell);
        vec![
            row.target.to_string(),
            row.solver.to_string(),
            figure(row.time_ms),
            figure(row.spread_ms()),
            row.samples.len().to_string(),
            bytes(row.workspace),
            used(|it| match (it.accumulators, it.scalars) {
                (0, 0) => it.registers.to_string(),
                (agprs, sgprs) => format!("{}v {agprs}a {sgprs}s", it.registers),
            }),
            used(|it| bytes(it.shared_memory.into())),
            used(|it| bytes(it.spill_bytes.into())),
            if row.checked { "yes" } else { "no" }.to_owned(),
            format!("{}{}", self.store, if row.imported { ", imported" } else { "" }),
            age.map_or("-".to_owned(), |it| {
                format!("{:#}", HumanDuration(Duration::from_secs(it)))
            }),
            join(self.marks.iter().copied().chain(failure.as_deref()), ", "),
            row.config.as_deref().unwrap_or("-").to_owned(),
        ]
    }
}
