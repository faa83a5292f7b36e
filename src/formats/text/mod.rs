//! Opens users' files. [`open`] gives a file's decompressed bytes, [`decode`] turns them into
//! UTF-8, and [`Lines`] splits that.

pub(crate) mod cells;
mod compression;
pub(crate) mod json;
pub(crate) mod node;
#[cfg(test)]
mod tests;
pub(crate) mod yaml;

use std::fmt::Display;
use std::io::{self, BufRead, BufReader, Read};

pub(crate) use compression::{Compression, open};
use encoding_rs_io::DecodeReaderBytes;

use crate::error::{Error, Result, invalid};

/// The longest line, in bytes.
pub(crate) const MAX_LINE: usize = 1 << 20;
const BUFFER: usize = 64 << 10;

pub(crate) type Input<'a> = BufReader<Box<dyn Read + 'a>>;

fn buffered<'a>(source: impl Read + 'a) -> Input<'a> {
    BufReader::with_capacity(BUFFER, Box::new(source))
}

/// Returns the next `count` bytes, or all that are left, and puts them back into the stream.
pub(crate) fn peek(input: &mut Input<'_>, count: usize) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    input.take(count as u64).read_to_end(&mut head)?;
    let rest = std::mem::replace(input, buffered(io::empty()));
    *input = buffered(io::Cursor::new(head.clone()).chain(rest));
    Ok(head)
}

/// Turns bytes into UTF-8 with no byte order mark. Line ends stay as they are.
pub(crate) fn decode(bytes: Input<'_>) -> io::Result<Input<'_>> {
    let mut text = buffered(DecodeReaderBytes::new(bytes));
    if peek(&mut text, 4)?.contains(&0) {
        let cause = "it is not text in UTF-8, or in UTF-16 with a byte order mark";
        return Err(io::Error::other(cause));
    }
    Ok(text)
}

/// The lines of a text, whether they end in LF, CRLF or CR. Bytes that are not UTF-8 become U+FFFD.
///
/// A line is lent straight from the input's buffer, and is copied only if it spans a refill.
pub(crate) struct Lines<'a> {
    name: String,
    input: Input<'a>,
    number: u64,
    /// How many buffered bytes belong to the line that was lent last.
    lent: usize,
    /// The last line ended in CR, so an LF that follows belongs to that line.
    after_return: bool,
    /// The part of the current line that earlier buffers held.
    copied: Vec<u8>,
    repaired: String,
}

/// One line, without its end.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Line<'a> {
    name: &'a str,
    /// Counted from 1.
    pub number: u64,
    pub text: &'a str,
    /// This is false for a last line with no line end, as a killed writer leaves it.
    pub is_ended: bool,
}

impl Line<'_> {
    /// An error that reads `name:line: cause`.
    pub fn error(&self, cause: impl Display) -> Error {
        error_at(self.name, self.number, cause)
    }
}

fn error_at(name: &str, line: u64, cause: impl Display) -> Error {
    invalid!("{name}:{line}: {cause}")
}

impl<'a> Lines<'a> {
    /// Decompresses, decodes and splits a file. `name` is for messages.
    pub fn open(name: &str, source: impl Read + 'a) -> Result<Self> {
        let text = open(source).and_then(decode);
        Ok(Self::new(name, text.map_err(|error| invalid!("{name}: {error}"))?))
    }

    /// Splits what [`decode`] gave.
    pub fn new(name: &str, input: Input<'a>) -> Self {
        let (name, copied, repaired) = (name.into(), Vec::new(), String::new());
        Self { name, input, number: 0, lent: 0, after_return: false, copied, repaired }
    }

    /// The next line, blank or not.
    pub fn next_line(&mut self) -> Result<Option<Line<'_>>> {
        self.number += 1;
        let end = self.find_end().map_err(|error| error_at(&self.name, self.number, error))?;
        let mut bytes = &self.input.buffer()[..end.unwrap_or(0)];
        if let Some(end) = end {
            (self.lent, self.after_return) = (end + 1, self.input.buffer()[end] == b'\r');
        }
        if !self.copied.is_empty() {
            self.copied.extend(bytes);
            bytes = &self.copied;
        } else if end.is_none() {
            return Ok(None);
        }
        let text = str::from_utf8(bytes).unwrap_or_else(|_| {
            self.repaired = String::from_utf8_lossy(bytes).into_owned();
            &self.repaired
        });
        // Files that were concatenated keep their byte order marks.
        let text = text.trim_start_matches('\u{feff}');
        Ok(Some(Line { name: &self.name, number: self.number, text, is_ended: end.is_some() }))
    }

    /// Reads on until the buffer holds a line end, and returns its offset, or `None` at the end of
    /// the file. Whatever had to leave the buffer meanwhile is in `copied`.
    fn find_end(&mut self) -> io::Result<Option<usize>> {
        self.input.consume(std::mem::take(&mut self.lent));
        self.copied.clear();
        if std::mem::take(&mut self.after_return) && self.input.fill_buf()?.starts_with(b"\n") {
            self.input.consume(1);
        }
        loop {
            let chunk = self.input.fill_buf()?;
            let end = memchr::memchr2(b'\n', b'\r', chunk);
            let length = end.unwrap_or(chunk.len());
            if self.copied.len() + length > MAX_LINE {
                let cause = format!("the line is longer than the limit of {} MiB", MAX_LINE >> 20);
                return Err(io::Error::other(cause));
            }
            if end.is_some() || chunk.is_empty() {
                return Ok(end);
            }
            self.copied.extend(chunk);
            self.input.consume(length);
        }
    }
}
