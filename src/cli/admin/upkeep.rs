//! `db-admin check`, `digest`, `merge`, `recover`, `sync` and `compact`, which work on whole stores.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde_json::json;

use super::filter::FilterFlags;
use crate::cli::lines::{counted, outcome};
use crate::cli::{Globals, output, progress};

pub(super) fn check(globals: &Globals, stores: &[PathBuf]) -> Result<()> {
    let mut unsound = Vec::new();
    for it in globals.store()?.check(stores)? {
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
    Ok(())
}

pub(super) fn digest(globals: &Globals, stores: &[PathBuf], filter: FilterFlags) -> Result<()> {
    let digests = globals.store()?.digest(stores, &filter.filter(globals))?;
    for (at, digest) in digests.into_iter().enumerate() {
        let mut text = format!("{digest:032x}");
        let mut line = json!({ "digest": text });
        // The user store goes unnamed, so that two equal stores give the same output.
        if let Some(path) = stores.get(at) {
            line["store"] = path.to_string_lossy().into();
            text += &format!("  {}", path.display());
        }
        outcome(globals, &line, text)?;
    }
    Ok(())
}

pub(super) fn merge(globals: &Globals, stores: &[PathBuf]) -> Result<()> {
    for it in globals.store()?.merge(stores)? {
        let mut text = format!("{}: added {}", it.store, rows(it.measurements, it.decisions));
        if it.retracted > 0 {
            let rows = counted(it.retracted, "removed row");
            text += &format!(", and {rows} that `db-admin undo` can now bring back");
        }
        outcome(globals, &it, text)?;
    }
    Ok(())
}

pub(super) fn recover(globals: &Globals, stores: &[PathBuf]) -> Result<()> {
    let recovered = globals.store()?.recover(stores)?;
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
    Ok(())
}

pub(super) fn sync(globals: &Globals) -> Result<()> {
    let it = globals.store()?.sync()?;
    let text = format!("published {}, received {}", counted(it.published, "row"), it.received);
    outcome(globals, &it, text)
}

pub(super) fn compact(globals: &Globals) -> Result<()> {
    let it = globals.store()?.compact()?;
    let text = format!("{}, now {}", counted(it.segments_before, "segment"), it.segments);
    outcome(globals, &it, text)
}

fn rows(measurements: usize, decisions: usize) -> String {
    format!("{} and {}", counted(measurements, "measurement"), counted(decisions, "decision"))
}
