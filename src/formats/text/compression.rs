//! Compressed files, and the limit on what they may expand to.

use std::io;

use super::Input;

#[derive(Debug, Clone, Copy)]
enum Format {
    Bz2,
    Gz,
    Xz,
}

pub(super) fn decompress(mut input: Input<'_>) -> io::Result<Input<'_>> {
    let unsupported =
        |name| Err(io::Error::other(format!("{name} files are not read: unpack it first")));
    let format = match input.peek(6)? {
        [b'B', b'Z', b'h', b'1'..=b'9', 0x31 | 0x17, ..] => Format::Bz2,
        [0x1f, 0x8b, ..] => Format::Gz,
        b"\xfd7zXZ\0" => Format::Xz,
        [0x28, 0xb5, 0x2f, 0xfd, ..] => return unsupported("zstd"),
        [b'P', b'K', 3, 4, ..] => return unsupported("zip"),
        _ => return Ok(input),
    };
    decoder::open(format, input)
}

#[cfg(not(feature = "formats"))]
mod decoder {
    use super::{Format, Input, io};

    pub fn open(format: Format, _: Input<'_>) -> io::Result<Input<'_>> {
        Err(io::Error::other(format!("reading {format:?} files needs finddb's `formats` feature")))
    }
}

#[cfg(feature = "formats")]
mod decoder {
    use std::cell::Cell;
    use std::io::Read;
    use std::rc::Rc;

    use super::{Format, Input, io};

    /// Any file may expand to this much. Beyond it, the ratio counts.
    const ALLOWANCE: u64 = 128 << 20;
    /// Real databases expand some 20 times. Judging by the ratio stops a bomb at its start.
    const MAX_RATIO: u64 = 200;
    const MAX_SIZE: u64 = 4 << 30;
    /// Twice what `xz -9` takes, in KiB. The file's header chooses the size of the dictionary.
    const MAX_XZ_MEMORY: u32 = 130 << 10;

    pub fn open(format: Format, input: Input<'_>) -> io::Result<Input<'_>> {
        let packed = Rc::new(Cell::new(0));
        let input = Input::new(Counted { input, count: packed.clone() });
        let decoder: Box<dyn Read> = match format {
            Format::Bz2 => Box::new(bzip2::bufread::MultiBzDecoder::new(input)),
            Format::Gz => Box::new(flate2::bufread::MultiGzDecoder::new(input)),
            Format::Xz => Box::new(lzma_rust2::XzReader::new_mem_limit(input, true, MAX_XZ_MEMORY)),
        };
        Ok(Input::new(Limited { format, decoder, packed, unpacked: 0 }))
    }

    struct Counted<'a> {
        input: Input<'a>,
        count: Rc<Cell<u64>>,
    }

    impl Read for Counted<'_> {
        fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
            let count = self.input.read(into)?;
            self.count.set(self.count.get() + count as u64);
            Ok(count)
        }
    }

    struct Limited<'a> {
        format: Format,
        decoder: Box<dyn Read + 'a>,
        packed: Rc<Cell<u64>>,
        unpacked: u64,
    }

    impl Read for Limited<'_> {
        fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
            let count = self.decoder.read(into).map_err(|error| {
                let format = format!("{:?}", self.format).to_lowercase();
                io::Error::other(format!("the {format} data is damaged or cut short: {error}"))
            })?;
            self.unpacked += count as u64;
            if self.unpacked > (MAX_RATIO * self.packed.get()).clamp(ALLOWANCE, MAX_SIZE) {
                return Err(io::Error::other(format!(
                    "the decompressed size passes the limit ({} MiB, or {MAX_RATIO} times the \
                     compressed size up to {} GiB): if the file is sound, unpack it first",
                    ALLOWANCE >> 20,
                    MAX_SIZE >> 30
                )));
            }
            Ok(count)
        }
    }
}
