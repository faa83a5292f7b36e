//! `db-admin prune`.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use serde_json::json;

use super::filter::{Filter, FilterFlags};
use super::lines::{counted, outcome};
use super::stale::{DeviceFlags, Staleness};
use super::stores::{self, Author};
use crate::FailureKind;
use crate::cli::{Globals, Status, output};
use crate::record::{Decision, Measurement, Record, Retraction, RetractionReason, RowId, today};
use crate::store::{ALL_PROBLEMS, Batches, pages};
use crate::units::parse_duration;

#[derive(Args)]
pub(in crate::cli) struct Prune {
    /// Only these problems: files, `-`, keys or driver commands
    #[arg(value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    /// Say what would go, and change nothing
    #[arg(long, short = 'n')]
    dry_run: bool,
    #[command(flatten)]
    kinds: Kinds,
    #[command(flatten)]
    device: DeviceFlags,
    #[command(flatten)]
    filter: FilterFlags,
}

/// A measurement goes if it meets all that are given.
#[derive(Args)]
struct Kinds {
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
    /// Every measurement, or with --device, every one of that device
    #[arg(long)]
    all: bool,
}

impl Prune {
    pub fn run(self, globals: &Globals) -> Result<Status> {
        let Self { inputs, dry_run, kinds, device, filter } = self;
        let keys = super::keys_of(&inputs)?;
        let reader = stores::read_only(&stores::user_path(globals)?)?;
        let filter = filter.resolve(globals, &[&reader])?;
        ensure!(
            kinds.all || kinds.are_narrow() || filter.goes_beyond_device() || keys.is_some(),
            "say what to prune: problems, --operation, --solver, --matching, --stale, --failures, \
             --losers, --imported, --older-than or --all"
        );
        let staleness = kinds.stale.then(|| device.resolve(globals, &[&reader])).transpose()?;
        let general = reader.rows(ALL_PROBLEMS)?.into_record();
        let writer = (!dry_run).then(|| stores::writable(globals)).transpose()?;
        let mut batches = writer.as_ref().map(Batches::new);

        let (mut author, mut problems, mut measurements) = (Author::new(), 0, 0);
        let wanted =
            |key: &str| filter.takes_key(key) && keys.iter().all(|keys| keys.contains(key));
        let mut preview = Vec::new();
        for page in pages(&[&reader], wanted) {
            let mut retractions = Vec::new();
            for (key, layers) in page? {
                let record = layers.into_iter().next().unwrap_or_default().into_record();
                let doomed = kinds.choose(&record, &general, &filter, staleness.as_ref());
                if doomed.is_empty() {
                    continue;
                }
                (problems, measurements) = (problems + 1, measurements + doomed.len());
                if dry_run && !globals.json {
                    let kept = record.measurements.len() - doomed.len();
                    preview.push(vec![key.clone(), doomed.len().to_string(), kept.to_string()]);
                }
                retractions.push((key, author.rows(decisions(record, doomed))));
            }
            batches.iter_mut().try_for_each(|batches| batches.append(&retractions))?;
        }

        if !preview.is_empty() {
            output::table(&["problem", ">would go", ">would stay"], preview)?;
        }
        outcome(
            globals,
            json!({ "problems": problems, "measurements": measurements, "dry_run": dry_run }),
            format!(
                "{} {} of {}",
                if dry_run { "would prune" } else { "pruned" },
                counted(measurements, "measurement"),
                counted(problems, "problem")
            ),
        )?;
        Ok(Status::Done)
    }
}

impl Kinds {
    fn are_narrow(&self) -> bool {
        self.stale || self.failures || self.losers || self.imported || self.older_than.is_some()
    }

    fn choose(
        &self,
        record: &Record,
        general: &Record,
        filter: &Filter,
        staleness: Option<&Staleness>,
    ) -> HashSet<RowId> {
        let losers = self.losers.then(|| losers(record, general));
        let stale = staleness.map(|it| it.rows(std::slice::from_ref(record)));
        let is_old = |row: &Measurement, age: Duration| {
            let seconds = today().zip(row.date).map(|(now, then)| now.saturating_sub(then));
            seconds.is_some_and(|seconds| seconds as f64 > age.as_secs_f64())
        };
        // Neither age nor a new toolchain makes a wrong output right.
        let spares_wrong = !self.failures && (self.stale || self.older_than.is_some());
        let doomed = record.measurements.iter().filter(|row| {
            filter.takes_row(row)
                && (!self.failures || row.failure.is_some())
                && (!self.imported || row.imported)
                && self.older_than.is_none_or(|age| is_old(row, age))
                && losers.iter().chain(&stale).all(|ids| ids.contains(&row.id))
                && !(spares_wrong && row.failure == Some(FailureKind::Wrong))
        });
        doomed.map(|row| row.id).collect()
    }
}

/// The times whose loss changes no answer from this store. `general` holds the rules for all
/// problems. A solver keeps all its rows if a rule, or its rows from elsewhere, may call on any.
pub(super) fn losers(record: &Record, general: &Record) -> HashSet<RowId> {
    let kept: HashSet<_> = record.clone().abridge().measurements.iter().map(|row| row.id).collect();
    let groups = record.groups();
    let is_plain = |row: &Measurement| {
        let mut rules = record.rules.iter().chain(&general.rules);
        let rivals = groups.iter().map(|group| group.shared);
        let rivals =
            rivals.filter(|it| it.solver == row.solver && it.target.arch == row.target.arch);
        rivals.count() == 1 && !rules.any(|(_, rule)| *rule.solver == *row.solver)
    };
    let times = record.measurements.iter().filter(|row| row.failure.is_none());
    times.filter(|row| !kept.contains(&row.id) && is_plain(row)).map(|row| row.id).collect()
}

/// Retracts the rows. A verdict that loses a finalist is replaced by one that no longer calls
/// that solver's Search finished, so that `tune` takes it up again.
fn decisions(record: Record, mut doomed: HashSet<RowId>) -> Vec<Decision> {
    let mut replacements = Vec::new();
    for (id, mut verdict) in record.verdicts {
        let is_lost = |row: &&Measurement| {
            doomed.contains(&row.id) && verdict.finalists.iter().any(|it| it.row == row.id)
        };
        let lost: Vec<_> = record.measurements.iter().filter(is_lost).collect();
        if lost.is_empty() {
            continue;
        }
        verdict.finalists.retain(|it| !doomed.contains(&it.row));
        verdict.searches.retain(|search| lost.iter().all(|row| *row.solver != *search.solver));
        doomed.insert(id);
        replacements.extend((!verdict.finalists.is_empty()).then_some(Decision::Verdict(verdict)));
    }
    Retraction::of(RetractionReason::Prune, doomed).into_iter().chain(replacements).collect()
}
