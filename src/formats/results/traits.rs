//! What each format implements.

use super::output::Output;
use super::sink::Sink;
use crate::error::Result;
use crate::formats::text::{Input, cells};
use crate::record::Measurement;

/// One format's reader.
pub(crate) trait Reader {
    /// The first bytes of a binary format. A format that has none is given decoded text.
    fn magic(&self) -> Option<&'static [u8]> {
        None
    }

    /// If the line shows this format, returns a rank. Where several formats claim one line, the
    /// lowest rank wins.
    fn recognise(&self, _line: &Probe<'_>) -> Option<usize> {
        None
    }

    /// Whether a file of this name is of this format, even if its content does not show that.
    fn recognise_name(&self, _name: &str) -> bool {
        false
    }

    /// Names the entry that a row of this format fills in its tool's file, among those of one
    /// problem and device. Of two rows with one slot and no time, the one imported later wins.
    fn slot(&self, _row: &Measurement) -> Option<String> {
        None
    }

    /// Gives every record of the file to `sink`, and accounts there for every other line.
    fn read(&self, input: Input<'_>, sink: &mut Sink<'_>) -> Result<()>;
}

/// A line near the start of a text whose format is not known yet.
pub(crate) struct Probe<'a> {
    pub text: &'a str,
    /// The line's cells, in lower case. A line that opens a JSON object has none.
    pub cells: Vec<String>,
    /// The start of the file, this line included.
    pub head: &'a str,
}

impl<'a> Probe<'a> {
    pub fn new(line: &'a str, head: &'a str) -> Self {
        let (text, separator) = (line.trim_start(), cells::separator_of(line));
        let cells = cells::split(&text.to_ascii_lowercase(), separator);
        Self { text, cells: cells.filter(|_| !text.starts_with('{')).unwrap_or_default(), head }
    }

    pub fn has_cell(&self, name: &str) -> bool {
        self.cells.iter().any(|cell| cell == name)
    }

    /// If the line opens a JSON object, returns where `text` first has a member of this name.
    pub fn find_member(&self, text: &str, name: &str) -> Option<usize> {
        let quoted = self.text.starts_with('{').then(|| format!("\"{name}\""))?;
        let is_member = |at: &usize| text[at + quoted.len()..].trim_start().starts_with(':');
        text.match_indices(&quoted).map(|(at, _)| at).find(is_member)
    }
}

/// What a format can express, which decides the rows that its writer is given.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Holds {
    /// The tool uses the first entry, so a pinned row is put first.
    Choices,
    /// The tool compares the times itself, so a pin is lost.
    Times,
    /// The file holds failures as well as times.
    Trials,
    /// The file holds every row, banned ones included.
    Everything,
}

/// All rows of the problem that is being exported.
pub(crate) struct Others<'r> {
    /// The rows that are banned or have failed.
    pub excluded: Vec<&'r Measurement>,
    pub allowed: Vec<&'r Measurement>,
}

/// One format's writer.
pub(crate) trait Writer {
    fn holds(&self) -> Holds {
        Holds::Choices
    }

    /// Rewrites a row that finddb has measured as the tool would have written it, if it can.
    fn translate(&self, _key: &str, _row: &mut Measurement) {}

    /// Why the format cannot hold the row.
    fn refusal(&self, _key: &str, _row: &Measurement) -> Option<&'static str> {
        None
    }

    /// Why a row must not be exported beside the problem's other rows, in any format.
    fn conflict(&self, _row: &Measurement, _others: &Others<'_>) -> Option<&'static str> {
        None
    }

    /// Tells apart the files of a format that spreads its rows over several. Each file has a writer
    /// of its own, and the empty text stands for the format's main file.
    fn file_of(&self, _key: &str, _row: &Measurement) -> String {
        String::new()
    }

    /// Describes what all rows of one file must share, such as the device. An export whose rows
    /// differ in this is refused. A row with an empty scope goes with any other.
    fn scope(&self, _key: &str, _row: &Measurement) -> String {
        String::new()
    }

    /// Reorders the rows, which come fastest first, if the tool ranks them otherwise.
    fn rank(&self, _rows: &mut [&Measurement]) {}

    /// Writes one problem. There is at least one row, and the best come first.
    fn write(&mut self, key: &str, rows: Vec<&Measurement>, out: &mut Output) -> Result<()>;

    /// Ends the file, and returns its usual name.
    fn finish(self: Box<Self>, out: &mut Output) -> Result<String>;
}
