//! `db-admin import`.

use std::fs::File;
use std::io;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::builder::PossibleValue;
use clap::{Args, ValueEnum};
use serde_json::{Value as Json, json};

use super::stores;
use crate::cli::{Globals, Status, output};
use crate::formats::results::import::{Importer, Options, Summary, UNKNOWN_DEVICE};
use crate::formats::results::{Format, Tally};
use crate::{DeviceChoice, Problem, Settings, Target};

#[derive(Args)]
#[command(after_help = "--device files the rows under that device, whatever the files say.")]
pub(in crate::cli) struct Import {
    /// Plain, bz2, gz or xz, or `-`. Either all are imported or none
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The format [default: told from each file's content]
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    /// List the lines that cannot be read, and import the rest
    #[arg(long)]
    skip_bad_lines: bool,
    /// The problem of a tuner's results [default: KERNEL:size=SIZE]
    #[arg(long, value_name = "KEY")]
    problem: Option<Problem>,
    /// The solver of a tuner's results [default: the kernel's name]
    #[arg(long, value_name = "NAME")]
    solver: Option<String>,
}

impl ValueEnum for Format {
    fn value_variants<'a>() -> &'a [Self] {
        Self::ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(self.name()))
    }
}

impl Import {
    pub fn run(self, globals: &Globals) -> Result<Status> {
        let Self { files, format, skip_bad_lines, problem, solver } = self;
        let store = stores::writable(globals)?;
        let device = match &globals.device {
            None => None,
            Some(DeviceChoice::Recorded(name)) => Some(Target::from_device_name(name)),
            Some(_) => Some(stores::handle(globals, &[], Settings::new())?.device().target.clone()),
        };
        let mut importer =
            Importer::new(Options { format, device, problem, solver, skip_bad_lines })?;
        for path in &files {
            let name = path.to_string_lossy();
            importer = if name == "-" {
                importer.read("<stdin>", io::stdin().lock())?
            } else {
                let file = File::open(path).with_context(|| format!("cannot read {name}"))?;
                importer.read(&name, file)?
            };
        }
        for summary in importer.store(&store)? {
            if summary.targets.iter().any(|target| target.arch == UNKNOWN_DEVICE) {
                log::warn!(
                    "{} names no device, so it is filed under `{UNKNOWN_DEVICE}`: --device names one",
                    summary.name
                );
            }
            if globals.json { output::json(&json_of(&summary)) } else { print(&summary) }?;
        }
        Ok(Status::Done)
    }
}

fn devices(summary: &Summary) -> Vec<String> {
    let mut names: Vec<_> = summary.targets.iter().map(Target::device_name).collect();
    names.dedup();
    names
}

fn tallies(summary: &Summary) -> [(&'static str, &Tally); 3] {
    [("repeats", &summary.repeats), ("skipped", &summary.skipped), ("note", &summary.remarks)]
}

fn json_of(summary: &Summary) -> Json {
    json!({
        "file": summary.name,
        "format": summary.format.name(),
        "devices": devices(summary),
        "records": summary.records,
        "entries": summary.entries,
        "added": summary.arrivals.added,
        "known": summary.arrivals.known,
        "retracted": summary.arrivals.retracted,
        "untuned": summary.untuned,
        "repeats": summary.repeats.total(),
        "skipped": summary.skipped.total(),
        "details": details(&tallies(summary)),
    })
}

fn print(summary: &Summary) -> io::Result<()> {
    let Summary { name, format, records, entries, arrivals, untuned, repeats, .. } = summary;
    let (format, devices) = (format.name(), devices(summary).join(", "));
    let others = [
        (arrivals.known, "already there"),
        (arrivals.retracted, "deleted since an earlier import"),
        (*untuned, "untuned (`db-admin misses` lists them)"),
        (repeats.total(), "repeats"),
    ];
    let others = others.into_iter().filter(|(count, _)| *count > 0);
    let others: String = others.map(|(count, what)| format!(", {count} {what}")).collect();
    let joint = if devices.is_empty() { "" } else { " for " };
    output::line(format_args!("{name}: {format}{joint}{devices}"))?;
    output::line(format_args!(
        "  {records} records, {entries} entries: {} added{others}",
        arrivals.added
    ))?;
    detail_lines(&tallies(summary)).into_iter().try_for_each(output::line)
}

pub(super) fn details(tallies: &[(&str, &Tally)]) -> Json {
    let items = tallies.iter().flat_map(|(kind, tally)| tally.items().map(move |it| (kind, it)));
    let detail = items.map(|(kind, item)| {
        json!({
            "kind": kind,
            "what": item.what,
            "count": item.count,
            "lines": item.lines,
            "examples": item.examples,
        })
    });
    detail.collect()
}

pub(super) fn detail_lines(tallies: &[(&str, &Tally)]) -> Vec<String> {
    let lines =
        tallies.iter().map(|(kind, it)| it.items().map(move |it| format!("  {kind}: {it}")));
    lines.flatten().collect()
}
