//! The file that an export writes, and its summary.

use std::fmt;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use super::Tally;
use crate::error::{Error, Result, invalid, require};
use crate::formats::text::cells;
use crate::record::Measurement;

#[derive(Debug, Clone, Default)]
pub(crate) struct Options {
    /// A row is exported only if its toolchain contains each of these.
    pub toolchain: Vec<String>,
    /// Whether to leave out zero, negative and infinite times.
    pub usable_only: bool,
    /// The order of the parameters in a tuner's file.
    pub parameters: Vec<String>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Summary {
    /// The name under which the tool looks for the file.
    pub file_name: String,
    /// Whether the tool looks under no other name.
    pub is_name_fixed: bool,
    pub records: u64,
    pub entries: u64,
    pub left_out: Tally,
    pub remarks: Tally,
}

pub(crate) struct Output {
    pub path: PathBuf,
    file: BufWriter<File>,
    pub summary: Summary,
}

impl Output {
    pub(super) fn create(path: &Path) -> Result<Self> {
        let file = BufWriter::new(File::create(path).map_err(error)?);
        Ok(Self { path: path.to_owned(), file, summary: Summary::default() })
    }

    /// This method lets `write!` and `writeln!` take an `Output`.
    pub fn write_fmt(&mut self, text: fmt::Arguments<'_>) -> Result<()> {
        self.file.write_fmt(text).map_err(error)
    }

    /// Counts one record that has been written.
    pub fn count(&mut self, entries: usize) {
        self.summary.records += 1;
        self.summary.entries += entries as u64;
    }

    pub fn leave_out(&mut self, why: &'static str, row: &Measurement) {
        self.summary.left_out.add(why, 1).such_as(&row.solver);
    }

    pub fn remark(&mut self, what: &'static str) {
        self.summary.remarks.add(what, 1);
    }

    /// Keeps the first row of each `key`.
    pub fn keep_first<'r, K: std::hash::Hash + Eq>(
        &mut self,
        rows: &mut Vec<&'r Measurement>,
        key: impl Fn(&'r Measurement) -> K,
    ) {
        let mut seen = foldhash::HashSet::default();
        rows.retain(|&row| {
            let is_first = seen.insert(key(row));
            if !is_first {
                self.leave_out("rivals of an entry, where the format holds only one", row);
            }
            is_first
        });
    }

    pub(super) fn require_entries(&self, name: &str) -> Result<()> {
        let reasons = self.summary.left_out.items().map(|item| format!("\n  left out: {item}"));
        let reasons = String::from_iter(reasons);
        require!(self.summary.entries > 0, "there is nothing to export as {name}{reasons}");
        Ok(())
    }

    pub(super) fn finish(mut self) -> Result<Summary> {
        self.file.flush().map_err(error)?;
        Ok(self.summary)
    }
}

/// Whether text can stand as a field in a format that has no quoting.
pub(crate) fn is_plain(text: &str, separators: &[char]) -> bool {
    !cells::is_formula(text) && !text.contains(|c: char| c.is_control() || separators.contains(&c))
}

fn error(cause: io::Error) -> Error {
    invalid!("cannot write the export: {cause}")
}
