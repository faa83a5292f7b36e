//! The file that an export writes, and its summary.

use std::fmt;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use tempfile::TempPath;

use super::Tally;
use crate::error::{Error, Result, invalid, require};
use crate::formats::text::cells;
use crate::os::temporary;
use crate::record::Measurement;

#[derive(Debug, Clone, Default)]
pub(crate) struct Options {
    /// Whether to leave out zero, negative and infinite times.
    pub usable_only: bool,
    /// The order of the parameters in a tuner's file.
    pub parameters: Vec<String>,
    /// The name of the one file to write. With none, the format writes as many as it needs.
    pub only_file: Option<String>,
}

#[derive(Debug, Default)]
pub(crate) struct Summary {
    /// Each finished draft, and the name under which the tool looks for it.
    pub files: Vec<(TempPath, String)>,
    /// Whether the tool looks under no other name.
    pub is_name_fixed: bool,
    pub records: u64,
    pub entries: u64,
    pub left_out: Tally,
    pub remarks: Tally,
}

impl Summary {
    pub(super) fn require_entries(&self, name: &str) -> Result<()> {
        let reasons = self.left_out.details("left out").into_iter().map(|it| format!("\n  {it}"));
        let reasons = String::from_iter(reasons);
        require!(self.entries > 0, "there is nothing to export as {name}{reasons}");
        Ok(())
    }
}

/// Creates an empty file in the folder of its destination, so that it can be renamed.
pub(crate) fn draft_in(folder: &Path) -> io::Result<TempPath> {
    Ok(temporary::draft(folder, ".finddb-export", 0o666)?.into_temp_path())
}

/// The draft of one file.
pub(crate) struct Output {
    pub path: TempPath,
    /// The file is opened by the first write, since an export may have hundreds of drafts.
    file: Option<BufWriter<File>>,
    pub summary: Summary,
    /// How many of the current problem's rows are pinned. They come first.
    pub pinned: usize,
}

impl Output {
    pub(super) fn create(folder: &Path) -> Result<Self> {
        let path = draft_in(folder);
        let path = path.map_err(|it| invalid!("cannot write in {}: {it}", folder.display()))?;
        Ok(Self { path, file: None, summary: Summary::default(), pinned: 0 })
    }

    /// This method lets `write!` and `writeln!` take an `Output`.
    pub fn write_fmt(&mut self, text: fmt::Arguments<'_>) -> Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            closed => closed.insert(BufWriter::new(File::create(&self.path).map_err(error)?)),
        };
        file.write_fmt(text).map_err(error)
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
                self.leave_out(RIVALS, row);
            }
            is_first
        });
    }

    /// Ends the file, and adds it to the summary of the whole export.
    pub(super) fn finish(mut self, name: String, whole: &mut Summary) -> Result<()> {
        self.file.iter_mut().try_for_each(Write::flush).map_err(error)?;
        let Summary { is_name_fixed, records, entries, left_out, remarks, .. } = self.summary;
        whole.is_name_fixed |= is_name_fixed;
        whole.records += records;
        whole.entries += entries;
        whole.left_out.merge(left_out);
        whole.remarks.merge(remarks);
        whole.files.extend((entries > 0).then_some((self.path, name)));
        Ok(())
    }
}

pub(crate) const RIVALS: &str = "rivals of an entry, where the format holds only one";

/// Whether text can stand as a field in a format that has no quoting.
pub(crate) fn is_plain(text: &str, separators: &[char]) -> bool {
    !cells::is_formula(text) && !text.contains(|c: char| c.is_control() || separators.contains(&c))
}

fn error(cause: io::Error) -> Error {
    invalid!("cannot write the export: {cause}")
}
