//! Counts what the stores hold.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;

use crate::Result;
use crate::admin::filter::{Selection, operation_of};
use crate::admin::{Filter, Store};
use crate::record::{Measurement, Rows, RuleKind};
use crate::store::pages;

/// The counts of the rows that a filter takes.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct Stats {
    /// The counts over all devices, operations and solvers.
    #[serde(flatten)]
    pub total: Counts,
    /// The measurements that came from other tools' files.
    pub imported: usize,
    /// The measurements that no longer count, and that a vacuum would delete.
    pub retracted: usize,
    /// The number of bans.
    pub bans: usize,
    /// The number of pins.
    pub pins: usize,
    /// The counts by the device's short name.
    pub devices: BTreeMap<String, Counts>,
    /// The other names that each of those devices has, such as `gfx942:304` and `MI300X`.
    pub device_names: BTreeMap<String, Vec<String>>,
    /// The counts by toolchain. Rows that name none count under the empty text.
    pub toolchains: BTreeMap<String, Counts>,
    /// The counts by operation.
    pub operations: BTreeMap<String, Counts>,
    /// The counts by solver.
    pub solvers: BTreeMap<String, Counts>,
    /// The files that the rows were imported from, the latest first.
    pub imports: Vec<ImportedFile>,
    /// The files that were read.
    pub stores: Vec<StoreFile>,
    /// The counts of the imported rows, by their run.
    #[serde(skip)]
    runs: HashMap<u64, Counts>,
}

/// How much was measured.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct Counts {
    /// The problems that have a measurement.
    pub problems: usize,
    /// The measurements, failures included.
    pub measurements: usize,
    /// The failures among them.
    pub failures: usize,
    /// The number of the problem that was counted last.
    #[serde(skip)]
    last_problem: usize,
}

/// What the stores hold of one imported file.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct ImportedFile {
    /// Its name, as it was given to the import.
    pub file: String,
    /// When it was imported, in seconds since 1970.
    pub date: Option<i64>,
    /// The counts of the rows that it added.
    #[serde(flatten)]
    pub counts: Counts,
}

/// The file of a store.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct StoreFile {
    /// Where it is.
    pub path: String,
    /// Its size, with that of its write-ahead log.
    pub bytes: u64,
    /// The version of its format.
    pub format: usize,
}

impl Store {
    /// Counts problems and measurements, by device, toolchain, operation, solver and imported file.
    pub fn stats(&self, filter: &Filter) -> Result<Stats> {
        let stores = self.read()?;
        let files = stores.files();
        let filter = self.select(filter, &files)?;
        let (mut stats, mut numbers) = (Stats::default(), 1..);
        for page in pages(&files, |key| filter.takes_key(key)) {
            for ((key, layers), number) in page?.into_iter().zip(&mut numbers) {
                stats.add(&key, number, layers, &filter);
            }
        }
        for (run, (file, date)) in stores.imports()? {
            let counts = stats.runs.remove(&run);
            stats.imports.extend(counts.map(|counts| ImportedFile { file, date, counts }));
        }
        stats.imports.sort_by(|a, b| (b.date, &a.file).cmp(&(a.date, &b.file)));
        for file in files {
            for target in file.targets()? {
                let device = target.device_name();
                if !stats.devices.contains_key(&device) {
                    continue;
                }
                let names =
                    stats.device_names.entry(device).or_insert_with(|| target.other_names());
                if !target.product.is_empty() && !names.contains(&target.product) {
                    names.push(target.product.clone());
                }
            }
            let (path, bytes) = (file.path().display().to_string(), file.bytes());
            stats.stores.push(StoreFile { path, bytes, format: file.format()? });
        }
        Ok(stats)
    }
}

impl Counts {
    fn add(&mut self, problem: usize, row: &Measurement) {
        self.problems += usize::from(std::mem::replace(&mut self.last_problem, problem) != problem);
        self.measurements += 1;
        self.failures += usize::from(row.failure.is_some());
    }
}

impl Stats {
    fn add(&mut self, key: &str, problem: usize, layers: Vec<Rows>, filter: &Selection<'_>) {
        for rows in layers {
            let stored = rows.measurements.iter().filter(|row| filter.takes_row(row)).count();
            let mut record = rows.into_record();
            filter.narrow(key, &mut record);
            self.retracted += stored - record.measurements.len();
            for (_, rule) in &record.rules {
                *if rule.kind == RuleKind::Ban { &mut self.bans } else { &mut self.pins } += 1;
            }
            for row in &record.measurements {
                self.total.add(problem, row);
                self.imported += usize::from(row.imported);
                self.devices.entry(row.target.device_name()).or_default().add(problem, row);
                self.toolchains.entry(row.target.toolchain.clone()).or_default().add(problem, row);
                if row.imported {
                    self.runs.entry(row.id.run).or_default().add(problem, row);
                }
                self.operations.entry(operation_of(key).into()).or_default().add(problem, row);
                self.solvers.entry(row.solver.to_string()).or_default().add(problem, row);
            }
        }
    }
}
