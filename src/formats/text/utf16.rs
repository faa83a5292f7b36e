//! UTF-16, as Windows tools save it.

use std::io::{self, BufRead, Read};

use super::{BUFFER, Input};

type Decode = fn([u8; 2]) -> u16;

/// How to read the units, if a text that starts so is UTF-16. Without a byte order mark, two
/// ASCII characters give it away.
pub(super) fn byte_order(start: &[u8]) -> Option<Decode> {
    match start {
        [0xff, 0xfe, ..] | [1..0x80, 0, 1..0x80, 0] => Some(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..0x80, 0, 1..0x80] => Some(u16::from_be_bytes),
        _ => None,
    }
}

/// Gives UTF-16 input as UTF-8.
pub(super) struct Reader<'a> {
    input: Input<'a>,
    decode: Decode,
    decoded: io::Cursor<String>,
}

impl<'a> Reader<'a> {
    pub fn new(input: Input<'a>, decode: Decode) -> Self {
        Self { input, decode, decoded: io::Cursor::default() }
    }

    fn decode_more(&mut self) -> io::Result<()> {
        let bytes = self.input.peek(BUFFER)?;
        let (pairs, odd) = bytes.as_chunks();
        if pairs.is_empty() && !odd.is_empty() {
            return Err(io::Error::other("the UTF-16 text ends in the middle of a character"));
        }
        let mut units: Vec<u16> = pairs.iter().copied().map(self.decode).collect();
        // The first half of a surrogate pair waits for its second.
        if bytes.len() == BUFFER && matches!(units.last(), Some(0xd800..0xdc00)) {
            units.pop();
        }
        self.input.consume(2 * units.len());
        self.decoded = io::Cursor::new(String::from_utf16_lossy(&units));
        Ok(())
    }
}

impl Read for Reader<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.decoded.fill_buf()?.is_empty() {
            self.decode_more()?;
        }
        self.decoded.read(into)
    }
}
