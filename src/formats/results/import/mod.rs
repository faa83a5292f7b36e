//! Reads files of any format into a store: all of them, or nothing.

mod detect;
mod sink;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::io::Read;

use foldhash::HashMap;

pub(crate) use sink::{Key, Sink};

use super::{Format, Tally, hipblaslt, miopen, own, tunableop, tuner};
use crate::error::{Result, invalid};
use crate::formats::text::{self, Lines, peek};
use crate::record::{Measurement, Wanted};
use crate::store::{Arrivals, Import, Origin, Spool, Store};
use crate::{Problem, Target};

/// The architecture of rows whose file names no device.
pub(crate) const UNKNOWN_DEVICE: &str = "unknown";
const SQLITE_MAGIC: &[u8] = b"SQLite format 3\0";

/// What the user says of the files.
#[derive(Debug, Clone, Default)]
pub(crate) struct Options {
    pub format: Option<Format>,
    /// In place of the device that a file names.
    pub device: Option<Target>,
    /// For tuners' files, in place of what their kernel's name and size give.
    pub problem: Option<Problem>,
    pub solver: Option<String>,
    pub skip_bad_lines: bool,
}

/// What became of one file. Each entry was added, known, retracted, a repeat, or untuned.
#[derive(Debug, Clone)]
pub(crate) struct Summary {
    pub name: String,
    pub format: Format,
    pub targets: BTreeSet<Target>,
    /// Lines of data, rows of a table or configs of a tuner, repeats included.
    pub records: u64,
    /// The candidates in them.
    pub entries: u64,
    pub arrivals: Arrivals,
    /// Entries that the original tool would not use, since another has their key.
    pub repeats: Tally,
    /// Problems that a host met, with no result.
    pub untuned: u64,
    /// Lines that held no record.
    pub skipped: Tally,
    /// What was kept, but is worth knowing.
    pub remarks: Tally,
}

/// Files that have been read, and wait to be stored.
pub(crate) struct Importer {
    options: Options,
    spool: Spool,
    files: Vec<File>,
}

struct File {
    summary: Summary,
    hash: u64,
    /// The target of all its rows, if only its end could tell.
    target: Option<std::sync::Arc<Target>>,
    untuned: BTreeSet<String>,
}

impl File {
    fn wanted(&self) -> impl Iterator<Item = Wanted> {
        self.target.iter().flat_map(|target| {
            self.untuned.iter().map(|problem| Wanted {
                problem: problem.clone(),
                device: Target::new(&target.arch, target.units, ""),
                workspace_limit: None,
                deterministic: false,
            })
        })
    }
}

impl Importer {
    pub fn new(options: Options) -> Result<Self> {
        Ok(Self { options, spool: Spool::new()?, files: Vec::new() })
    }

    /// Reads one more file. `name` is for messages, and tells the device of MIOpen's files.
    pub fn read(mut self, name: &str, source: impl Read) -> Result<Self> {
        let unreadable = |error| invalid!("{name}: {error}");
        let mut input = text::open(source).map_err(unreadable)?;
        let sink = |format, first_line| {
            Sink::new(name, format, first_line, &self.options, &self.spool, self.files.len())
        };
        if peek(&mut input, SQLITE_MAGIC.len()).map_err(unreadable)? == SQLITE_MAGIC {
            let mut sink = sink(Format::MiopenPerfSqlite, 0);
            miopen::perf::read_sqlite(input, &mut sink)?;
            self.files.push(sink.finish());
            return Ok(self);
        }

        let mut text = text::decode(input).map_err(unreadable)?;
        let start = peek(&mut text, detect::WINDOW).map_err(unreadable)?;
        let start = String::from_utf8_lossy(&start);
        let found = detect::detect(&start);
        let (format, first_line) = match (self.options.format, found) {
            (Some(wanted), Some((format, line))) if wanted == format => (format, line),
            (Some(wanted), _) => (wanted, 0),
            (None, Some(found)) => found,
            (None, None) => {
                let cause = detect::explain(&start);
                // A line beyond the limit is the better cause.
                Lines::new(name, text).next_line()?;
                return Err(invalid!("{name}: {cause}"));
            }
        };
        let mut sink = sink(format, first_line);
        match format {
            Format::MiopenFind => miopen::find::read(text, &mut sink),
            Format::MiopenPerf => miopen::perf::read(text, &mut sink),
            Format::MiopenPerfSqlite => Err(invalid!("{name}: it is not an SQLite file")),
            Format::TunableOp | Format::TunableOpUntuned => tunableop::read(text, &mut sink),
            Format::HipBlasLt => hipblaslt::read(text, &mut sink),
            Format::KernelTuner => tuner::cache::read(text, &mut sink),
            Format::T4 => tuner::t4::read(text, &mut sink),
            Format::Csv => own::csv::read(text, &mut sink),
            Format::JsonLines => own::jsonl::read(text, &mut sink),
        }?;
        self.files.push(sink.finish());
        Ok(self)
    }

    /// Writes what was read. Other users of the store see none of it until all is there.
    pub fn store(mut self, store: &Store) -> Result<Vec<Summary>> {
        let origin = |file: &File| Origin { run: file.hash, name: file.summary.name.clone() };
        let mut import = Import::begin(store, &self.files.iter().map(origin).collect::<Vec<_>>())?;
        let (mut last_key, mut kept) = (String::new(), HashMap::default());
        self.spool.drain(|key, mut parcel| {
            if key != last_key {
                key.clone_into(&mut last_key);
                kept.clear();
            }
            let file = &mut self.files[parcel.file as usize];
            if let Some(identity) = parcel.identity {
                let content = content_hash(&parcel.rows);
                if let Some(&first) = kept.get(&(parcel.file, identity)) {
                    let what = repeat_name(file.summary.format, first == content);
                    file.summary.repeats.add(what, parcel.rows.len() as u64).at(parcel.line);
                    return Ok(());
                }
                kept.insert((parcel.file, identity), content);
            }
            if let Some(target) = &file.target {
                parcel.rows.iter_mut().for_each(|row| row.target = target.clone());
            }
            import.add(key, parcel.file as usize, parcel.rows)
        })?;
        let arrivals =
            import.publish(&self.files.iter().flat_map(File::wanted).collect::<Vec<_>>())?;
        let summary = |(file, arrivals): (File, _)| Summary { arrivals, ..file.summary };
        Ok(self.files.into_iter().zip(arrivals).map(summary).collect())
    }
}

fn content_hash(rows: &[Measurement]) -> u64 {
    use std::hash::{BuildHasher, Hash, Hasher};
    let mut hasher = foldhash::quality::FixedState::default().build_hasher();
    for row in rows {
        (&row.solver, &row.config, row.time_ms.map(f64::to_bits), row.failure).hash(&mut hasher);
    }
    hasher.finish()
}

fn repeat_name(format: Format, is_same: bool) -> &'static str {
    match (is_same, format) {
        (true, _) => "entries that repeat a key, with the same result",
        (false, Format::KernelTuner) => {
            "entries that repeat a key, with another result (the last counts, as in Kernel Tuner)"
        }
        (false, _) => {
            "entries that repeat a key, with another result (the first counts, as in its own tool)"
        }
    }
}
