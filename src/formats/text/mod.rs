//! The one way in for users' files. Compression and encoding are told from content.
//!
//! [`Input::open`] gives a file's decompressed bytes, [`Input::into_text`] turns them into UTF-8,
//! and [`Lines`] splits that.

pub(crate) mod cells;
mod compression;
pub(crate) mod json;
#[cfg(test)]
mod tests;
mod utf16;

use std::fmt::Display;
use std::io::{self, BufRead, Read};

use crate::error::{Error, Result, invalid};

/// The longest line, in bytes.
pub(crate) const MAX_LINE: usize = 1 << 20;
const BUFFER: usize = 64 << 10;
const BOM: &[u8] = "\u{feff}".as_bytes();

/// A buffered stream that can look ahead.
pub(crate) struct Input<'a> {
    source: Box<dyn Read + 'a>,
    buffer: Vec<u8>,
    /// The part of `buffer` that is filled but not consumed.
    start: usize,
    end: usize,
}

impl<'a> Input<'a> {
    /// The bytes of a plain, bz2, gz or xz file.
    pub fn open(source: impl Read + 'a) -> io::Result<Self> {
        compression::decompress(Self::new(source))
    }

    fn new(source: impl Read + 'a) -> Self {
        Self { source: Box::new(source), buffer: vec![0; BUFFER], start: 0, end: 0 }
    }

    /// The same as UTF-8 with no byte order mark. Line ends stay as they are.
    pub fn into_text(mut self) -> io::Result<Self> {
        if let Some(decode) = utf16::byte_order(self.peek(4)?) {
            self = Self::new(utf16::Reader::new(self, decode));
        }
        if self.peek(BOM.len())? == BOM {
            self.consume(BOM.len());
        }
        Ok(self)
    }

    /// The next `count` bytes, or all that are left, without consuming them.
    pub fn peek(&mut self, count: usize) -> io::Result<&[u8]> {
        while self.end - self.start < count && self.read_more()? {}
        Ok(&self.buffered()[..count.min(self.end - self.start)])
    }

    fn buffered(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    /// Adds to what is buffered. False at the end of the stream.
    fn read_more(&mut self) -> io::Result<bool> {
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        if self.end == self.buffer.len() {
            self.buffer.resize(2 * self.end, 0);
        }
        loop {
            match self.source.read(&mut self.buffer[self.end..]) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
                Ok(count) => {
                    self.end += count;
                    return Ok(count > 0);
                }
            }
        }
    }
}

impl Read for Input<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(into)?;
        self.consume(count);
        Ok(count)
    }
}

impl BufRead for Input<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.peek(1)?;
        Ok(self.buffered())
    }

    fn consume(&mut self, count: usize) {
        self.start = self.end.min(self.start + count);
    }
}

/// The lines of a text, whether they end in LF, CRLF or CR. Bytes that are not UTF-8 become U+FFFD.
pub(crate) struct Lines<'a> {
    name: String,
    input: Input<'a>,
    number: u64,
    /// The last line ended in CR, so an LF that follows belongs to it.
    after_return: bool,
    repaired: String,
}

/// One line, without its end.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Line<'a> {
    name: &'a str,
    /// Counted from 1.
    pub number: u64,
    pub text: &'a str,
    /// False for a last line with no end, as a writer that was killed leaves it.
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
        let text = Input::open(source).and_then(Input::into_text);
        Ok(Self::new(name, text.map_err(|error| invalid!("{name}: {error}"))?))
    }

    /// Splits what [`Input::into_text`] gave.
    pub fn new(name: &str, text: Input<'a>) -> Self {
        Self {
            name: name.into(),
            input: text,
            number: 0,
            after_return: false,
            repaired: String::new(),
        }
    }

    /// The next line, blank or not.
    pub fn next_line(&mut self) -> Result<Option<Line<'_>>> {
        self.number += 1;
        let length =
            self.buffer_line().map_err(|error| error_at(&self.name, self.number, error))?;
        let Some(length) = length else { return Ok(None) };
        let start = self.input.start;
        let end = self.input.buffered().get(length).copied();
        self.after_return = end == Some(b'\r');
        self.input.consume(length + 1);

        // Files that were joined keep their byte order marks.
        let bytes = &self.input.buffer[start..start + length];
        let bytes = bytes.strip_prefix(BOM).unwrap_or(bytes);
        let text = str::from_utf8(bytes).unwrap_or_else(|_| {
            self.repaired = String::from_utf8_lossy(bytes).into_owned();
            &self.repaired
        });
        Ok(Some(Line { name: &self.name, number: self.number, text, is_ended: end.is_some() }))
    }

    /// Reads until the buffer starts with a whole line, and gives its length.
    fn buffer_line(&mut self) -> io::Result<Option<usize>> {
        if std::mem::take(&mut self.after_return) && self.input.peek(1)? == b"\n" {
            self.input.consume(1);
        }
        let mut length = 0;
        loop {
            let unseen = &self.input.buffered()[length..];
            let end = memchr::memchr2(b'\n', b'\r', unseen);
            length += end.unwrap_or(unseen.len());
            if length > MAX_LINE {
                let limit = MAX_LINE >> 20;
                return Err(io::Error::other(format!(
                    "the line is longer than the limit of {limit} MiB"
                )));
            }
            if end.is_some() {
                return Ok(Some(length));
            }
            if !self.input.read_more()? {
                return Ok((length > 0).then_some(length));
            }
        }
    }
}
