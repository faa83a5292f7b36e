//! Compressed files, and the limit on what they may expand to.

use std::cell::Cell;
use std::io::{self, BufWriter, Read, Write};
use std::path::Path;
use std::rc::Rc;

use bzip2::bufread::MultiBzDecoder;
use flate2::bufread::MultiGzDecoder;
use lzma_rust2::XzReader;

use super::{Input, buffered, peek};

/// Any file may expand to this size. Beyond it, the ratio is checked.
const ALLOWANCE: u64 = 128 << 20;
/// Real databases expand some 20 times. A limit on the ratio stops a decompression bomb early.
const MAX_RATIO: u64 = 200;
const MAX_SIZE: u64 = 4 << 30;
/// Reading takes time for each line, so shorter lines count as this long.
const MIN_LINE_BYTES: usize = 16;
/// The file's header chooses the dictionary's size, so we allow twice what `xz -9` takes, in KiB.
const MAX_XZ_MEMORY: u32 = 130 << 10;

#[derive(Debug, Clone, Copy)]
pub(crate) enum Compression {
    Bz2,
    Gz,
    Xz,
}

impl Compression {
    pub fn of_name(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()? {
            "bz2" => Some(Self::Bz2),
            "gz" => Some(Self::Gz),
            "xz" => Some(Self::Xz),
            _ => None,
        }
    }

    pub fn pack(self, from: &mut impl Read, to: impl Write) -> io::Result<()> {
        let to = BufWriter::new(to);
        let mut to = match self {
            Self::Bz2 => fed(from, bzip2::write::BzEncoder::new(to, Default::default()))?.finish(),
            Self::Gz => fed(from, flate2::write::GzEncoder::new(to, Default::default()))?.finish(),
            Self::Xz => fed(from, lzma_rust2::XzWriter::new(to, Default::default())?)?.finish(),
        }?;
        to.flush()
    }
}

fn fed<W: Write>(from: &mut impl Read, mut encoder: W) -> io::Result<W> {
    io::copy(from, &mut encoder).map(|_| encoder)
}

/// Returns the bytes of a plain, bz2, gz or xz file. The content tells which it is.
pub(crate) fn open<'a>(source: impl Read + 'a) -> io::Result<Input<'a>> {
    let unsupported =
        |name| Err(io::Error::other(format!("{name} files are not read: unpack it first")));
    let packed = Rc::new(Cell::new(0));
    let mut input = buffered(Counted { source, count: packed.clone() });
    let (format, decoder): (_, Box<dyn Read>) = match &peek(&mut input, 6)?[..] {
        [b'B', b'Z', b'h', b'1'..=b'9', 0x31 | 0x17, ..] => {
            ("bz2", Box::new(MultiBzDecoder::new(input)))
        }
        [0x1f, 0x8b, ..] => ("gz", Box::new(MultiGzDecoder::new(input))),
        b"\xfd7zXZ\0" => ("xz", Box::new(XzReader::new_mem_limit(input, true, MAX_XZ_MEMORY))),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => return unsupported("zstd"),
        [b'P', b'K', 3, 4, ..] => return unsupported("zip"),
        _ => return Ok(input),
    };
    Ok(buffered(Limited { format, decoder, packed, unpacked: 0 }))
}

/// Counts the bytes of a file, and retries a read that a signal has interrupted.
struct Counted<R> {
    source: R,
    count: Rc<Cell<u64>>,
}

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.source.read(into) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                read => return read.inspect(|&n| self.count.set(self.count.get() + n as u64)),
            }
        }
    }
}

struct Limited<'a> {
    format: &'static str,
    decoder: Box<dyn Read + 'a>,
    packed: Rc<Cell<u64>>,
    unpacked: u64,
}

impl Read for Limited<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let count = self.decoder.read(into).map_err(|error| {
            io::Error::other(format!("the {} data is damaged or cut short: {error}", self.format))
        })?;
        let ends = |end| memchr::memchr_iter(end, &into[..count]).count();
        self.unpacked += count.max(MIN_LINE_BYTES * ends(b'\n').max(ends(b'\r'))) as u64;
        if self.unpacked > (MAX_RATIO * self.packed.get()).clamp(ALLOWANCE, MAX_SIZE) {
            return Err(io::Error::other(format!(
                "the decompressed size passes the limit ({} MiB, or {MAX_RATIO} times the \
                 compressed size up to {} GiB, with at least {MIN_LINE_BYTES} bytes for a line): \
                 if the file is sound, unpack it first",
                ALLOWANCE >> 20,
                MAX_SIZE >> 30
            )));
        }
        Ok(count)
    }
}
