//! Takes the records that a format's reader finds, and accounts for the rest of the file.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;

use twox_hash::XxHash3_64;

use super::{Format, Tally};
use crate::error::{Error, Result, invalid};
use crate::formats::text::{Input, Line, Lines, cells};
use crate::outcome::is_usable;
use crate::record::{Measurement, Wanted};
use crate::store::{Arrivals, Spool, SpooledRecord};
use crate::{Problem, Target};

/// The architecture of rows whose file names no device.
pub(crate) const UNKNOWN_DEVICE: &str = "unknown";

/// The user's choices for an import.
#[derive(Debug, Clone, Default)]
pub(crate) struct Options {
    pub format: Option<Format>,
    /// This replaces the device that a file names.
    pub device: Option<Target>,
    /// In a tuner's file, this replaces the problem that the kernel's name and size give.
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
    /// The candidates in those records.
    pub entries: u64,
    pub arrivals: Arrivals,
    /// Entries that the original tool would not use, since another has their key.
    pub repeats: Tally,
    /// Problems that a host met, with no result.
    pub untuned: u64,
    /// Lines that held no record.
    pub skipped: Tally,
    /// Remarks on entries that were imported.
    pub remarks: Tally,
}

pub(super) struct File {
    pub(super) summary: Summary,
    pub(super) hash: u64,
    /// The target of all the file's rows, if it was known only at the end of the file.
    pub(super) target: Option<Arc<Target>>,
    pub(super) untuned: BTreeSet<String>,
}

impl File {
    pub(super) fn wanted(&self) -> impl Iterator<Item = Wanted> {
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

/// A record's key in its own file, and which record the file's tool uses if the key is repeated.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Key<'k> {
    FirstWins(&'k str),
    LastWins(&'k str),
    /// Every record counts.
    None,
}

pub(crate) struct Sink<'s> {
    pub options: &'s Options,
    /// Where the file lies, unless it is a stream.
    pub path: Option<PathBuf>,
    spool: &'s Spool,
    number: u32,
    /// The line by which the format was recognised. Titles can only stand above it.
    first_line: u64,
    last_target: Option<(Target, Arc<Target>)>,
    /// Whether the current line is the last, and has no line end.
    pub may_be_cut: bool,
    file: File,
}

impl<'s> Sink<'s> {
    pub(super) fn new(
        name: &str,
        format: Format,
        first_line: u64,
        options: &'s Options,
        spool: &'s Spool,
        number: usize,
    ) -> Self {
        let summary = Summary {
            name: name.to_owned(),
            format,
            targets: BTreeSet::new(),
            records: 0,
            entries: 0,
            arrivals: Arrivals::default(),
            repeats: Tally::default(),
            untuned: 0,
            skipped: Tally::default(),
            remarks: Tally::default(),
        };
        let file = File { summary, hash: 0, target: None, untuned: BTreeSet::new() };
        Self {
            options,
            path: None,
            spool,
            number: number as u32,
            first_line,
            last_target: None,
            may_be_cut: false,
            file,
        }
    }

    pub(super) fn finish(self) -> File {
        self.file
    }

    pub fn name(&self) -> &str {
        &self.file.summary.name
    }

    /// The file's name without its folder.
    pub fn base_name(&self) -> &str {
        self.name().rsplit('/').next().unwrap_or_default()
    }

    /// Returns the target under which to store rows, given the target that their file states. An
    /// empty architecture means that the file states none.
    pub fn target(&mut self, mut stated: Target) -> Arc<Target> {
        Target::respell(&mut stated.arch);
        let stated = stated.unpack_toolchain();
        if let Some((_, target)) = self.last_target.as_ref().filter(|(last, _)| *last == stated) {
            return target.clone();
        }
        let mut target = stated.clone();
        let is_new = |target: &Target| !self.file.summary.targets.contains(target);
        match &self.options.device {
            Some(device) => {
                let is_same = device.arch == stated.arch;
                target.arch.clone_from(&device.arch);
                if !device.is_same_device(&stated) {
                    target.product.clear();
                }
                target.units =
                    if is_same && device.units == 0 { stated.units } else { device.units };
                if !is_same && !stated.arch.is_empty() && is_new(&target) {
                    let (from, to) = (stated.device_name(), target.device_name());
                    log::warn!("{}: the results of {from} are filed under {to}", self.name());
                }
            }
            None if stated.arch.is_empty() => UNKNOWN_DEVICE.clone_into(&mut target.arch),
            None => {}
        }
        self.file.summary.targets.insert(target.clone());
        self.last_target.insert((stated, target.into())).1.clone()
    }

    /// Corrects the format, for a reader that serves two.
    pub fn set_format(&mut self, format: Format) {
        self.file.summary.format = format;
    }

    /// Whether the current line follows whole records and has no line end, as when its writer was
    /// killed.
    pub fn is_cut_after_records(&self) -> bool {
        self.may_be_cut && self.file.summary.records > 0
    }

    /// Counts a last line whose end cannot be trusted, and gives no result.
    pub fn skip_cut(&mut self, line: u64) {
        self.skip(line, "last results, which may be cut (if they are whole, end their line)");
    }

    /// Gives every row of the file this target.
    pub fn set_target(&mut self, stated: Target) {
        let target = self.target(stated);
        self.file.hash =
            XxHash3_64::oneshot_with_seed(self.file.hash, target.to_string().as_bytes());
        self.file.target = Some(target);
    }

    /// Takes the rows of one record, for the problem that has the key `problem` in the store.
    pub fn record(
        &mut self,
        line: u64,
        problem: &str,
        key: Key<'_>,
        mut rows: Vec<Measurement>,
    ) -> Result<()> {
        let summary = &mut self.file.summary;
        for row in &mut rows {
            row.id.seq = summary.entries;
            summary.entries += 1;
            // SQLite would store NaN as no time at all, and such a row may answer.
            row.time_ms = row.time_ms.map(|ms| if ms.is_nan() { f64::INFINITY } else { ms });
            if row.time_ms.is_some_and(|ms| !is_usable(ms)) {
                summary
                    .remarks
                    .add("zero, negative or infinite times, which never win", 1)
                    .at(line);
            }
        }
        summary.records += 1;
        let position = summary.records.cast_signed();
        let (identity, rank) = match key {
            Key::FirstWins(key) => (Some(key), position),
            Key::LastWins(key) => (Some(key), -position),
            Key::None => (None, position),
        };
        let identity = identity.map(|key| XxHash3_64::oneshot(key.as_bytes()));
        let spooled = SpooledRecord { file: self.number, line, identity, rank, rows };
        self.file.hash = self.spool.push(problem, &spooled, self.file.hash)?;
        Ok(())
    }

    /// Takes a record that names a problem, but no result.
    pub fn untuned(&mut self, line: u64, problem: &Problem, format: Format) {
        let summary = &mut self.file.summary;
        summary.records += 1;
        summary.entries += 1;
        summary.format = format;
        if self.file.untuned.insert(problem.key().to_owned()) {
            summary.untuned += 1;
        } else {
            summary.repeats.add("untuned problems that were listed before", 1).at(line);
        }
    }

    /// Counts an entry whose solver has already appeared in the same record.
    pub fn repeated_entry(&mut self, line: u64) {
        let summary = &mut self.file.summary;
        summary.entries += 1;
        summary
            .repeats
            .add("entries that repeat a solver on their line (the first counts)", 1)
            .at(line);
    }

    pub fn skip(&mut self, line: u64, what: &'static str) {
        self.file.summary.skipped.add(what, 1).at(line);
    }

    pub fn remark(&mut self, line: u64, what: &'static str) {
        self.file.summary.remarks.add(what, 1).at(line);
    }

    /// Remarks on the whole file.
    pub fn remark_on(&mut self, what: &'static str, example: &str) {
        self.file.summary.remarks.add(what, 1).such_as(example);
    }

    /// Takes the outcome of reading one record. A bad record ends the import, unless the user has
    /// asked to skip bad lines.
    pub fn fail_or_skip(&mut self, line: u64, outcome: Result<()>) -> Result<()> {
        match outcome {
            Err(Error::Invalid(cause)) if self.options.skip_bad_lines => {
                let item = self.file.summary.skipped.add("bad lines", 1).at(line);
                item.such_as(&format!("line {line}: {cause}"));
                Ok(())
            }
            Err(Error::Invalid(cause)) => {
                Err(self.error(line, format!("{cause} (--skip-bad-lines imports the rest)")))
            }
            outcome => outcome,
        }
    }

    pub fn error(&self, line: u64, cause: impl Display) -> Error {
        invalid!("{}:{line}: {cause}", self.name())
    }

    /// Whether the line is blank, a comment or a title, and has been counted as that.
    pub fn skips(&mut self, line: Line<'_>) -> bool {
        let text = line.text.trim().trim_end_matches(cells::SEPARATORS);
        // Records have long runs with no space, so a damaged first record is not taken for a title.
        let is_prose = || text.split_whitespace().all(|word| word.len() < 32);
        let what = match text {
            _ if cells::is_empty_row(text) => "blank lines",
            _ if text.starts_with('#') => "comments",
            _ if line.number < self.first_line && is_prose() => "title lines",
            _ => return false,
        };
        self.skip(line.number, what);
        true
    }

    /// Gives `read` the number and text of each line that should hold a record.
    pub fn each_line(
        &mut self,
        input: Input<'_>,
        mut read: impl FnMut(&mut Self, u64, &str) -> Result<()>,
    ) -> Result<()> {
        let mut lines = Lines::new(self.name(), input);
        while let Some(line) = lines.next_line()? {
            if !self.skips(line) {
                self.may_be_cut = !line.is_ended;
                if self.may_be_cut {
                    self.remark(line.number, "last line with no end, which may be cut short");
                }
                let outcome = read(self, line.number, line.text);
                self.fail_or_skip(line.number, outcome)?;
            }
        }
        Ok(())
    }
}
