//! Reads other tools' tuning files into the user store.

use std::path::Path;

use itertools::Itertools;
use serde::Serialize;

use super::{Detail, Format, Store};
use crate::db::recorded::named_target;
use crate::error::Result;
use crate::formats::results::import::{Importer, Options, Summary, UNKNOWN_DEVICE};
use crate::{DeviceChoice, Problem, Target};

/// What is known of the files beyond what they say.
#[derive(Debug, Clone, Default)]
pub struct ImportOptions {
    /// The format of all the files. Without it, each file's content tells.
    pub format: Option<Format>,
    /// Files the rows under this device, whatever the files say.
    pub device: Option<DeviceChoice>,
    /// The problem of a tuner's results, in place of what the kernel's name and size give.
    pub problem: Option<Problem>,
    /// The solver of a tuner's results, in place of the kernel's name.
    pub solver: Option<String>,
    /// Counts the lines that cannot be read and imports the rest, in place of failing.
    pub skip_bad_lines: bool,
}

/// What became of one file. Each entry was added, known, retracted, untuned or a repeat.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Imported {
    /// The file's path.
    pub file: String,
    /// The [name](Format::name) of its format.
    pub format: &'static str,
    /// The short names of the devices that its rows are filed under.
    pub devices: Vec<String>,
    /// Its lines of data, rows of a table or configs of a tuner.
    pub records: u64,
    /// The candidates in those records.
    pub entries: u64,
    /// The entries that the store has gained.
    pub added: u64,
    /// The entries that the store had already.
    pub known: u64,
    /// The entries that were imported before, and have been deleted since.
    pub retracted: u64,
    /// The problems that came with no result. They are listed as misses.
    pub untuned: u64,
    /// The entries that the file's own tool would not use, since another has their key.
    pub repeats: u64,
    /// The lines that held no record.
    pub skipped: u64,
    /// The repeats and the skipped lines by cause, and whatever else is worth knowing.
    pub details: Vec<Detail>,
}

impl Store {
    /// Imports all of the files or none. They may be plain or compressed, and `-` stands for
    /// standard input. A folder stands for the files below it that hold results, and a warning
    /// names the others.
    pub fn import(
        &self,
        files: &[impl AsRef<Path>],
        options: &ImportOptions,
    ) -> Result<Vec<Imported>> {
        let ImportOptions { format, device, problem, solver, skip_bad_lines } = options.clone();
        let device = match device {
            Some(DeviceChoice::Recorded(name)) => {
                // A store that cannot be read fails the import below, with a better message.
                let known = self.read_or_empty().and_then(|it| it.layers()[0].targets());
                Some(named_target(&known.unwrap_or_default(), &name)?)
            }
            present => present.map(|it| self.target(Some(&it), &[])).transpose()?,
        };
        let summaries = self.write(|layers| {
            let options = Options { format, device, problem, solver, skip_bad_lines };
            let mut importer = Importer::new(options)?;
            for path in files {
                importer = match path.as_ref() {
                    path if path == Path::new("-") => {
                        importer.read("<stdin>", std::io::stdin().lock())?
                    }
                    path => importer.read_path(path)?,
                };
            }
            importer.store(&layers.user)
        })?;
        Ok(summaries.into_iter().map(describe).collect())
    }
}

fn describe(summary: Summary) -> Imported {
    let Summary { name, targets, arrivals, repeats, skipped, remarks, .. } = summary;
    if targets.iter().any(|target| target.arch == UNKNOWN_DEVICE) {
        log::warn!(
            "{name} names no device, so it is filed under `{UNKNOWN_DEVICE}`: --device names one"
        );
    }
    Imported {
        file: name,
        format: summary.format.name(),
        devices: targets.iter().map(Target::device_name).dedup().collect(),
        records: summary.records,
        entries: summary.entries,
        added: arrivals.added,
        known: arrivals.known,
        retracted: arrivals.retracted,
        untuned: summary.untuned,
        repeats: repeats.total(),
        skipped: skipped.total(),
        details: [repeats.details("repeats"), skipped.details("skipped"), remarks.details("note")]
            .concat(),
    }
}
