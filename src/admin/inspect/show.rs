//! Every candidate of a problem, with its time or its failure.

use std::collections::HashSet;

use serde::Serialize;

use crate::admin::archive::Archive;
use crate::admin::store::Imports;
use crate::admin::{Filter, Store};
use crate::record::{Measurement, Record, RowId, RuleKind};
use crate::settings::TimingOptions;
use crate::{Problem, Result};

/// One measurement, with what the other rows say about it.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct ShownRow {
    /// The problem's key.
    pub problem: String,
    /// The device's short name.
    pub device: String,
    /// The driver and the compiler, or an empty string if they are unknown.
    pub toolchain: String,
    /// The product's name, or an empty string if it is unknown.
    pub product: String,
    /// The options that the time was taken with, as text.
    pub timing: String,
    /// The solver's name.
    pub solver: String,
    /// The solver's [version](crate::Solver::version_text).
    pub version: Option<String>,
    /// `NAME=VALUE` for each kernel option that was not at its default.
    pub kernel_options: Option<String>,
    /// The config's text. An imported row may have none.
    pub config: Option<String>,
    /// The time, unless the candidate failed or was imported without one.
    pub time_ms: Option<f64>,
    /// The standard deviation of the samples that were kept.
    pub spread_ms: Option<f64>,
    /// How many samples were taken.
    pub samples: usize,
    /// The bytes of workspace.
    pub workspace: u64,
    /// A thread's VGPRs, or its registers on NVIDIA.
    pub registers: Option<u32>,
    /// A thread's accumulator registers.
    pub agprs: Option<u32>,
    /// A wavefront's scalar registers.
    pub sgprs: Option<u32>,
    /// A block's bytes of shared memory.
    pub shared_memory: Option<u32>,
    /// A thread's bytes of scratch memory.
    pub spill_bytes: Option<u32>,
    /// Whether the instruction cache was emptied before each run.
    pub icache_flush: bool,
    /// The bytes of rotating buffers.
    pub rotating: u64,
    /// Whether the output was compared with a reference.
    pub checked: bool,
    /// Whether the comparison could not have failed.
    pub inconclusive: bool,
    /// The written buffers that were not compared element by element.
    pub uncompared: Vec<String>,
    /// A hash of the reference, in hexadecimal. It is zero for finddb's own.
    pub reference: Option<String>,
    /// The absolute and the relative tolerance, if the request set them.
    pub tolerance: Option<(f64, f64)>,
    /// The largest absolute and the largest relative error that the check saw.
    pub errors: Option<(f64, f64)>,
    /// Whether repeated runs gave the same bits, if that was tried.
    pub same_bits: Option<bool>,
    /// How long one run could take, in seconds.
    pub time_limit_s: Option<f64>,
    /// The [name](crate::FailureKind::name) of the way that it failed.
    pub failure: Option<&'static str>,
    /// Why it failed, or what else an imported row said.
    pub note: Option<String>,
    /// `user` or `system`.
    pub store: &'static str,
    /// Whether it came from another tool's file.
    pub imported: bool,
    /// That file's name, unless the store was packed.
    pub file: Option<String>,
    /// When the file was imported, in seconds since 1970.
    pub import_date: Option<i64>,
    /// When it was made, in seconds since 1970.
    pub date: Option<i64>,
    /// Which of `winner`, `pinned`, `banned`, `outdated`, `inconclusive` and `own-tolerance` hold
    /// for it. The last means that its verdict rests on a tolerance that a request set.
    pub status: Vec<&'static str>,
    /// The kind of failure and the start of its cause, short enough for a table.
    #[serde(skip)]
    pub failure_line: Option<String>,
}

struct Shown<'r> {
    row: &'r Measurement,
    store: &'static str,
    marks: Vec<&'static str>,
}

impl Store {
    /// Visits the candidates of each problem whose key the filter takes. For each device the winner
    /// comes first, then the others by time, then the failures. A candidate has one row unless `all`
    /// asks for every measurement of it.
    pub fn show<E: From<crate::Error>>(
        &self,
        problems: &[Problem],
        filter: &Filter,
        all: bool,
        mut visit: impl FnMut(&Problem, &mut dyn ExactSizeIterator<Item = ShownRow>) -> Result<(), E>,
    ) -> Result<(), E> {
        let (stores, archive) = (self.read()?, self.archive()?);
        let filter = self.select(filter, &stores.files())?;
        let imports = stores.imports()?;
        for problem in problems.iter().filter(|it| filter.takes_key(it.key())) {
            let records = stores.records(problem.key())?;
            let mut shown = candidates(&archive, &records, all);
            shown.retain(|it| filter.takes_row(it.row));
            visit(problem, &mut shown.into_iter().map(|it| it.describe(problem.key(), &imports)))?;
        }
        Ok(())
    }
}

fn candidates<'r>(archive: &Archive, records: &'r [Record], all: bool) -> Vec<Shown<'r>> {
    let winners: Vec<_> = archive.bests(records).into_iter().filter_map(|it| it.row).collect();
    let outdated = archive.outdated(records);
    let mut shown = Vec::new();
    for (layer, record) in records.iter().enumerate() {
        let representatives = representatives(record, &winners);
        for row in record.measurements.iter().filter(|row| all || representatives.contains(&row.id))
        {
            let is_ruled = |kind| {
                let mut rules = records.iter().flat_map(|it| &it.rules).map(|(_, rule)| rule);
                rules.any(|rule| rule.kind == kind && rule.covers_row(row))
            };
            let marks = [
                (winners.contains(&row.id), "winner"),
                (is_ruled(RuleKind::Pin), "pinned"),
                (is_ruled(RuleKind::Ban), "banned"),
                (outdated.contains(&row.id), "outdated"),
                (row.is_inconclusive(), "inconclusive"),
                (row.has_verdict() && row.terms().tolerance.is_some(), "own-tolerance"),
            ];
            let marks = marks.into_iter().filter_map(|(on, mark)| on.then_some(mark)).collect();
            shown.push(Shown { row, marks, store: if layer == 0 { "user" } else { "system" } });
        }
    }
    shown.sort_by_key(|Shown { row, .. }| {
        // Positive floats sort as their bits do.
        let time = row.cost().map_or(u64::MAX, f64::to_bits);
        let device = (&row.target.arch, row.target.units);
        (device, !winners.contains(&row.id), row.failure, time, &row.solver, &row.config, row.id)
    });
    shown
}

/// Chooses every failure, and for each other candidate the row that ranks it, or else its first.
fn representatives(record: &Record, winners: &[RowId]) -> HashSet<RowId> {
    let groups = record.groups();
    let ranked = groups.iter().flat_map(|group| {
        let timed = group.timed.iter().map(|standing| &standing.row);
        timed.chain(&group.untimed).chain(&group.failed).copied()
    });
    let mut candidates = HashSet::new();
    let winners = record.measurements.iter().filter(|row| winners.contains(&row.id));
    let representatives = winners.chain(ranked).chain(&record.measurements).filter(|it| {
        let candidate = (&it.target, &it.solver, it.fingerprint, it.imported, &it.config);
        candidates.insert(candidate) || it.failure.is_some()
    });
    representatives.map(|row| row.id).collect()
}

impl Shown<'_> {
    fn describe(self, key: &str, imports: &Imports) -> ShownRow {
        let row = self.row;
        let terms = row.terms().clone();
        let import = imports.get(&row.id.run);
        let used = terms.resources;
        let timing = TimingOptions::of(&row.target);
        ShownRow {
            problem: key.to_owned(),
            device: row.target.device_name(),
            toolchain: row.target.toolchain.clone(),
            product: row.target.product.clone(),
            timing: row.target.timing.clone(),
            solver: row.solver.to_string(),
            version: terms.version,
            kernel_options: terms.kernel_options,
            config: row.config.as_deref().map(Into::into),
            time_ms: row.time_ms,
            spread_ms: row.spread_ms(),
            samples: row.samples.len(),
            workspace: row.workspace,
            registers: used.map(|it| it.registers),
            agprs: used.map(|it| it.accumulators),
            sgprs: used.map(|it| it.scalars),
            shared_memory: used.map(|it| it.shared_memory),
            spill_bytes: used.map(|it| it.spill_bytes),
            icache_flush: timing.icache_flush,
            rotating: timing.rotating,
            checked: row.checked,
            inconclusive: row.is_inconclusive(),
            uncompared: terms.uncompared.unwrap_or_default(),
            reference: terms.reference.map(|hash| format!("{hash:#x}")),
            tolerance: terms.tolerance,
            errors: terms.errors,
            same_bits: terms.same_bits,
            time_limit_s: terms.time_limit,
            failure: row.failure.map(|kind| kind.name()),
            note: row.note.as_deref().map(Into::into),
            store: self.store,
            imported: row.imported,
            file: import.map(|it| it.0.clone()),
            import_date: import.and_then(|it| it.1),
            date: row.date,
            status: self.marks,
            failure_line: row.failure_line().map(|line| crate::problem::excerpt(&line)),
        }
    }
}
