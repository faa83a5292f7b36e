//! `db-admin check`, `digest`, `merge`, `recover`, `sync` and `compact`, which work on whole stores.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use serde_json::json;

use super::filter::FilterFlags;
use super::lines::{counted, outcome};
use crate::cli::{Globals, Status, output, progress};

#[derive(Args)]
pub(in crate::cli) struct Check {
    /// The stores to check [default: the user store and the system stores]
    #[arg(value_name = "STORE")]
    stores: Vec<PathBuf>,
}

impl Check {
    pub fn run(self, globals: &Globals) -> Result<Status> {
        let mut unsound = Vec::new();
        for it in globals.store()?.check(&self.stores)? {
            let text = format!("{}: {}", it.store, if it.ok { "ok" } else { "failed" });
            outcome(globals, &it, text)?;
            for finding in it.findings.iter().filter(|_| !globals.json) {
                output::line(format_args!("  {finding}"))?;
            }
            unsound.extend(it.findings.first().map(|first| match first.starts_with("store ") {
                true => first.clone(),
                false => format!("store {} is damaged: {first}", it.store),
            }));
        }
        ensure!(unsound.is_empty(), "{}", unsound.join("\n"));
        Ok(Status::Done)
    }
}

#[derive(Args)]
pub(in crate::cli) struct Digest {
    /// The stores to hash, each on its own [default: the user store]
    #[arg(value_name = "STORE")]
    stores: Vec<PathBuf>,
    #[command(flatten)]
    filter: FilterFlags,
}

impl Digest {
    pub fn run(self, globals: &Globals) -> Result<Status> {
        let digests = globals.store()?.digest(&self.stores, &self.filter.filter(globals))?;
        for (at, digest) in digests.into_iter().enumerate() {
            let mut text = format!("{digest:032x}");
            let mut line = json!({ "digest": text });
            // The user store goes unnamed, so that two equal stores give the same output.
            if let Some(path) = self.stores.get(at) {
                line["store"] = path.to_string_lossy().into();
                text += &format!("  {}", path.display());
            }
            outcome(globals, &line, text)?;
        }
        Ok(Status::Done)
    }
}

#[derive(Args)]
pub(in crate::cli) struct Merge {
    /// The stores whose rows the user store gains. They are only read
    #[arg(required = true, value_name = "STORE")]
    stores: Vec<PathBuf>,
}

impl Merge {
    pub fn run(self, globals: &Globals) -> Result<Status> {
        for it in globals.store()?.merge(&self.stores)? {
            let mut text = format!("{}: added {}", it.store, rows(it.measurements, it.decisions));
            if it.retracted > 0 {
                let rows = counted(it.retracted, "removed row");
                text += &format!(", and {rows} that `db-admin undo` can now bring back");
            }
            outcome(globals, &it, text)?;
        }
        Ok(Status::Done)
    }
}

#[derive(Args)]
pub(in crate::cli) struct Recover {
    /// Damaged stores, which are only read [default: the user store if it is damaged, and the
    /// files that were set aside in its place]
    #[arg(value_name = "STORE")]
    stores: Vec<PathBuf>,
}

impl Recover {
    pub fn run(self, globals: &Globals) -> Result<Status> {
        let recovered = globals.store()?.recover(&self.stores)?;
        if recovered.is_empty() {
            progress::note("the user store is sound: there is nothing to recover");
        }
        for it in recovered {
            let (read, lost) =
                (rows(it.measurements, it.decisions), counted(it.incomplete, "incomplete row"));
            let text = format!(
                "{}: read {read}, of which the user store lacked {}; left out {lost}",
                it.store, it.added
            );
            outcome(globals, &it, text)?;
        }
        Ok(Status::Done)
    }
}

pub(super) fn sync(globals: &Globals) -> Result<Status> {
    let it = globals.store()?.sync()?;
    let text = format!("published {}, received {}", counted(it.published, "row"), it.received);
    outcome(globals, &it, text)?;
    Ok(Status::Done)
}

pub(super) fn compact(globals: &Globals) -> Result<Status> {
    let it = globals.store()?.compact()?;
    let text = format!("{}, now {}", counted(it.segments_before, "segment"), it.segments);
    outcome(globals, &it, text)?;
    Ok(Status::Done)
}

fn rows(measurements: usize, decisions: usize) -> String {
    format!("{} and {}", counted(measurements, "measurement"), counted(decisions, "decision"))
}
