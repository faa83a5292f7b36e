//! `db-admin check`, `digest`, `merge` and `vacuum`: commands on whole stores.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use itertools::join;
use serde_json::json;

use super::filter::FilterFlags;
use super::lines::{counted, outcome};
use super::stores;
use crate::cli::output::{self, bytes};
use crate::cli::{Globals, Status, progress};
use crate::units::parse_duration;

#[derive(Args)]
pub(in crate::cli) struct Check {
    /// The stores to check [default: the user store and the system stores]
    #[arg(value_name = "STORE")]
    stores: Vec<PathBuf>,
}

impl Check {
    pub fn run(self, globals: &Globals) -> Result<Status> {
        let paths = if self.stores.is_empty() { stores::paths(globals)? } else { self.stores };
        let mut unsound = Vec::new();
        for path in &paths {
            let findings = stores::read_only(path).and_then(|store| Ok(store.check()?));
            let findings = findings.unwrap_or_else(|error| vec![format!("{error:#}")]);
            let name = path.display().to_string();
            if globals.json {
                output::json(
                    &json!({ "store": name, "ok": findings.is_empty(), "findings": findings }),
                )?;
            } else {
                output::line(format_args!(
                    "{name}: {}",
                    if findings.is_empty() { "ok" } else { "failed" }
                ))?;
                findings
                    .iter()
                    .try_for_each(|finding| output::line(format_args!("  {finding}")))?;
            }
            unsound.extend(findings.first().map(|first| match first.starts_with("store ") {
                true => first.clone(),
                false => format!("store {name} is damaged: {first}"),
            }));
        }
        ensure!(unsound.is_empty(), "{}", join(unsound, "\n"));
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
        let are_named = !self.stores.is_empty();
        let paths = if are_named { self.stores } else { vec![stores::user_path(globals)?] };
        let stores =
            paths.iter().map(|path| stores::read_only(path)).collect::<Result<Vec<_>>>()?;
        let filter = self.filter.resolve(globals, &Vec::from_iter(&stores))?;
        for (store, path) in stores.iter().zip(&paths) {
            let digest =
                format!("{:032x}", store.digest(|key, record| filter.narrow(key, record))?);
            // Unnamed, so that the whole output of two equal stores is equal.
            let (mut line, mut text) = (json!({ "digest": digest }), digest);
            if are_named {
                line["store"] = path.to_string_lossy().into();
                text += &format!("  {}", path.display());
            }
            outcome(globals, line, text)?;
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
        // Checked first, so that a bad last name changes nothing, but not held open: there may
        // be more stores than file descriptors.
        for path in &self.stores {
            let damage = stores::read_only(path)?.check_pages()?;
            ensure!(damage.is_empty(), "store {} is damaged: {}", path.display(), damage[0]);
        }
        let user = stores::writable(globals)?;
        for path in &self.stores {
            let name = path.display().to_string();
            let added = user.merge(&stores::read_only(path)?);
            let added = added.with_context(|| format!("merging {name} stopped part way"))?;
            let (measurements, decisions) = (added.measurements, added.decisions);
            outcome(
                globals,
                json!({ "store": name, "measurements": measurements, "decisions": decisions }),
                format!(
                    "{name}: added {} and {}",
                    counted(measurements, "measurement"),
                    counted(decisions, "decision")
                ),
            )?;
        }
        Ok(Status::Done)
    }
}

#[derive(Args)]
pub(in crate::cli) struct Vacuum {
    /// How long other writers may be kept waiting while the file shrinks
    #[arg(long, value_parser = parse_duration, default_value = "5s", value_name = "TIME")]
    lock_for: Duration,
}

impl Vacuum {
    pub fn run(self, globals: &Globals) -> Result<Status> {
        let before = stores::read_only(&stores::user_path(globals)?)?.bytes();
        let store = stores::writable(globals)?;
        let deleted = store.sweep()?;
        let is_shrunk = store.shrink(self.lock_for)?;
        if !is_shrunk {
            progress::note("warning: the file was not shrunk in time: raise --lock-for");
        }
        let after = store.bytes();
        outcome(
            globals,
            json!({ "deleted": deleted, "shrunk": is_shrunk, "bytes_before": before, "bytes": after }),
            format!(
                "deleted {}; {} is now {}",
                counted(deleted, "row"),
                bytes(before),
                bytes(after)
            ),
        )?;
        Ok(Status::Done)
    }
}
