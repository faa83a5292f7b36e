//! `db-admin stale`.

use std::collections::{BTreeSet, HashSet};

use anyhow::Result;
use clap::Args;
use itertools::join;
use serde_json::json;

use super::filter::FilterFlags;
use super::lines::Lines;
use super::stores::{self, Stores};
use crate::admin::archive::Archive;
use crate::cli::{Globals, Status};
use crate::record::{Measurement, Record, RowId};
use crate::settings::TimingOptions;
use crate::store::{Store, each_problem};
use crate::{Settings, Source, Target};

#[derive(Args)]
pub(in crate::cli) struct Stale {
    /// Print only the problems' keys, which `tune` takes as input
    #[arg(long)]
    keys: bool,
    #[command(flatten)]
    device: DeviceFlags,
    #[command(flatten)]
    filter: FilterFlags,
}

#[derive(Args)]
pub(super) struct DeviceFlags {
    /// The toolchain that counts as current, as `show` prints it [default: the device's]
    #[arg(long, value_name = "TEXT")]
    toolchain: Option<String>,
}

/// Tells which of one device's rows are out of date.
pub(super) struct Staleness {
    target: Target,
    archive: Archive,
}

impl DeviceFlags {
    pub fn resolve(self, globals: &Globals, stores: &[&Store]) -> Result<Staleness> {
        let mut target = stores::handle(globals, stores, Settings::new())?.device().target.clone();
        target.toolchain = self.toolchain.unwrap_or(target.toolchain);
        if target.toolchain.is_empty() {
            log::warn!("{target} is not here, so only solver versions count without --toolchain");
        }
        Ok(Staleness { target, archive: Archive::new()? })
    }
}

impl Staleness {
    pub fn rows(&self, records: &[Record]) -> HashSet<RowId> {
        let outdated = self.archive.outdated(records);
        let is_stale =
            |row: &&Measurement| outdated.contains(&row.id) || self.has_other_toolchain(row);
        self.on_device(records).filter(is_stale).map(|row| row.id).collect()
    }

    fn on_device<'r>(&self, records: &'r [Record]) -> impl Iterator<Item = &'r Measurement> {
        let rows = records.iter().flat_map(|record| &record.measurements);
        rows.filter(|row| self.target.is_same_device(&row.target))
    }

    fn has_other_toolchain(&self, row: &Measurement) -> bool {
        // Another way of timing does not make a row out of date.
        let [ours, theirs] = [&self.target, &row.target].map(|it| TimingOptions::of(it).1);
        ours.has_other_toolchain(&theirs)
    }

    /// The stale rows that matter: the winner, and those of solvers that have no other.
    fn unreplaced<'r>(&self, records: &'r [Record]) -> Vec<&'r Measurement> {
        let stale = self.rows(records);
        if stale.is_empty() {
            return Vec::new();
        }
        let (mut rows, fresh): (Vec<_>, Vec<_>) =
            self.on_device(records).partition(|row| stale.contains(&row.id));
        let fresh: HashSet<_> = fresh.iter().map(|row| &row.solver).collect();
        let best = self.archive.best(&self.target, records);
        let winner =
            best.row.filter(|_| best.answer.is_some_and(|it| it.source() == Source::Stale));
        rows.retain(|row| !fresh.contains(&row.solver) || Some(row.id) == winner);
        rows
    }
}

impl Stale {
    pub fn run(self, globals: &Globals) -> Result<Status> {
        let stores = Stores::open(globals)?;
        let filter = self.filter.resolve(globals, &stores.files())?;
        let staleness = self.device.resolve(globals, &stores.files())?;
        let headings = &["problem", "solvers", "measured with"];
        let mut lines = Lines::new(globals, headings).keys_only(self.keys);
        each_problem(
            &stores.layers(),
            |key| filter.takes_key(key),
            |key, records| {
                let mut rows = staleness.unreplaced(&records);
                rows.retain(|row| filter.takes_row(row));
                if rows.is_empty() {
                    return anyhow::Ok(());
                }
                let solvers: BTreeSet<_> = rows.iter().map(|row| &*row.solver).collect();
                let others = rows.iter().filter(|row| staleness.has_other_toolchain(row));
                let toolchains: BTreeSet<_> = others.map(|row| &*row.target.toolchain).collect();
                let outdated = staleness.archive.outdated(&records);
                let is_outdated = rows.iter().any(|row| outdated.contains(&row.id));
                let causes = toolchains
                    .iter()
                    .copied()
                    .chain(is_outdated.then_some("another solver version"));
                let line = json!({
                    "problem": key,
                    "device": staleness.target.device_name(),
                    "solvers": solvers,
                    "toolchains": toolchains,
                    "outdated": is_outdated,
                });
                Ok(lines.add(
                    key,
                    || line,
                    || vec![key.into(), join(&solvers, ", "), join(causes, "; ")],
                )?)
            },
        )?;
        lines.finish(&format!("nothing is stale for {}", staleness.target))?;
        Ok(Status::Done)
    }
}
