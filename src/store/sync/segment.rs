//! A segment's file: a header, its parts, an index of them, then the index's length and hash.
//!
//! A part keeps its id through every compaction, so a reader skips those that it has seen.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use twox_hash::XxHash3_64;

use super::Id;
use super::part::{Part, unreadable};
use crate::StoreErrorKind;

const MAGIC: &[u8; 7] = b"FDDBSEG";
pub(super) const VERSION: u8 = 2;
const HEADER_BYTES: u64 = 8;
const TRAILER_BYTES: u64 = 16;
/// An index entry holds the two words of a part's id, then its length and its hash.
type IndexLine = [[u8; 8]; 4];

/// The position and checksum of one part in its segment.
#[derive(Debug, Clone, Copy)]
pub(super) struct Extent {
    pub id: Id,
    offset: u64,
    length: u64,
    hash: u64,
}

pub(super) struct Segment {
    file: File,
    pub version: u8,
    pub extents: Vec<Extent>,
}

impl Segment {
    /// Reads the index and none of the parts.
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let size = file.metadata()?.len();
        let room = size.checked_sub(HEADER_BYTES + TRAILER_BYTES).ok_or_else(damaged)?;
        let version = match read_at(&file, 0, HEADER_BYTES)?.strip_prefix(MAGIC) {
            Some(&[known @ 1..=VERSION]) => known,
            Some([newer]) if *newer > VERSION => {
                return Err(io::Error::new(io::ErrorKind::InvalidData, NewerFormat(*newer)));
            }
            _ => return Err(damaged()),
        };
        let trailer = read_at(&file, size - TRAILER_BYTES, TRAILER_BYTES)?;
        let [length, hash] = [0, 1].map(|at| u64::from_le_bytes(trailer.as_chunks().0[at]));
        let end_of_parts = HEADER_BYTES + room.checked_sub(length).ok_or_else(damaged)?;
        let index = read_checked(&file, end_of_parts, length, hash)?;

        let (mut extents, mut offset) = (Vec::new(), HEADER_BYTES);
        let lines: &[IndexLine] = index.as_chunks().0.as_chunks().0;
        for [low, high, length, hash] in lines.iter().map(|line| line.map(u64::from_le_bytes)) {
            extents.push(Extent { id: Id::from(high) << 64 | Id::from(low), offset, length, hash });
            offset = offset.saturating_add(length);
        }
        if offset != end_of_parts {
            return Err(damaged());
        }
        Ok(Self { file, version, extents })
    }

    pub fn part(&self, extent: &Extent) -> io::Result<Part> {
        Part::decode(&self.bytes(extent)?)
    }

    pub fn bytes(&self, extent: &Extent) -> io::Result<Vec<u8>> {
        read_checked(&self.file, extent.offset, extent.length, extent.hash)
    }
}

fn read_at(file: &File, offset: u64, length: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length as usize];
    file.read_exact_at(&mut bytes, offset)?;
    Ok(bytes)
}

fn read_checked(file: &File, offset: u64, length: u64, hash: u64) -> io::Result<Vec<u8>> {
    let bytes = read_at(file, offset, length)?;
    if XxHash3_64::oneshot(&bytes) == hash { Ok(bytes) } else { Err(damaged()) }
}

#[derive(Debug, thiserror::Error)]
#[error("it has format {0}: upgrade finddb")]
struct NewerFormat(u8);

/// Classifies an error of a shared directory or of a segment in it.
pub(super) fn kind_of(error: &io::Error) -> StoreErrorKind {
    match error.kind() {
        _ if error.get_ref().is_some_and(|it| it.is::<NewerFormat>()) => {
            StoreErrorKind::NewerFormat
        }
        io::ErrorKind::InvalidData => StoreErrorKind::Damaged,
        kind => kind.into(),
    }
}

fn damaged() -> io::Error {
    unreadable("it is damaged")
}

pub(super) struct Writer<W> {
    out: W,
    index: Vec<u8>,
}

impl<W: Write> Writer<W> {
    pub fn new(mut out: W, version: u8) -> io::Result<Self> {
        out.write_all(MAGIC)?;
        out.write_all(&[version])?;
        Ok(Self { out, index: Vec::new() })
    }

    pub fn add(&mut self, id: Id, part: &[u8]) -> io::Result<()> {
        self.index.extend(id.to_le_bytes());
        self.index.extend(length_and_hash(part));
        self.out.write_all(part)
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.out.write_all(&self.index)?;
        self.out.write_all(&length_and_hash(&self.index))?;
        self.out.flush()
    }
}

fn length_and_hash(bytes: &[u8]) -> Vec<u8> {
    [bytes.len() as u64, XxHash3_64::oneshot(bytes)].map(u64::to_le_bytes).concat()
}
