//! Reads records straight from the pages of an SQLite file, which SQLite itself gives up on at
//! the first damaged one. It follows no tree, so a lost page costs only its own records. It
//! verifies nothing: a garbled row fails its checksum, and a deleted one is still retracted.
//!
//! The layouts are those of SQLite's "Database File Format".

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::io::{Read, Seek};
use std::path::Path;

use rusqlite::types::Value;

use super::damage::resolved;
use crate::store::sqlite::open::sibling;

/// SQLite's default page size, which finddb never changes.
const PAGE: usize = 4096;
const LOG_HEADER: usize = 32;
const FRAME_HEADER: usize = 24;
/// No row that finddb writes is longer than this.
const LONGEST_RECORD: usize = 64 << 20;

const INDEX_BRANCH: u8 = 2;
const INDEX_LEAF: u8 = 10;
const TABLE_LEAF: u8 = 13;

/// What a page's records belong to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tree {
    /// A table with row ids. The id takes the place of a record's first value.
    Table,
    /// An index, or a table without row ids.
    Index,
}

/// A file as of the last transaction in its log.
pub(crate) struct Pages {
    file: File,
    log: Option<File>,
    count: u32,
    /// Where in the log a page's newest version starts.
    logged: BTreeMap<u32, u64>,
}

impl Pages {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let count = file.metadata()?.len().div_ceil(PAGE as u64).try_into().unwrap_or(u32::MAX);
        let log = match File::open(sibling(&resolved(path), "-wal")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            log => Some(log?),
        };
        let mut pages = Self { file, log, count, logged: BTreeMap::new() };
        pages.replay_wal();
        Ok(pages)
    }

    /// The records of each page of this kind.
    pub fn records(&self, tree: Tree) -> impl Iterator<Item = Vec<Vec<Value>>> {
        let appended = self.logged.keys().copied().filter(|&number| number > self.count);
        (1..=self.count).chain(appended).filter_map(move |number| self.records_on(number, tree))
    }

    /// Replays the WAL up to its last commit. A frame with another salt is from an earlier WAL.
    fn replay_wal(&mut self) -> Option<()> {
        let log = self.log.as_ref()?;
        let (salt, mut uncommitted) = (read_at(log, 16, 8), Vec::new());
        for at in (LOG_HEADER as u64..).step_by(FRAME_HEADER + PAGE) {
            let frame = read_at(log, at, FRAME_HEADER);
            if frame.get(8..16)? == salt {
                uncommitted.push((word(&frame, 0)?, at + FRAME_HEADER as u64));
                if word(&frame, 4)? > 0 {
                    self.logged.extend(uncommitted.drain(..));
                }
            }
        }
        None
    }

    /// Returns the page, which is short or empty if the file is truncated.
    fn page(&self, number: u32) -> Vec<u8> {
        match (&self.log, self.logged.get(&number), u64::from(number).checked_sub(1)) {
            (Some(log), Some(&at), _) => read_at(log, at, PAGE),
            (.., Some(before)) => read_at(&self.file, before * PAGE as u64, PAGE),
            (.., None) => Vec::new(),
        }
    }

    fn records_on(&self, number: u32, tree: Tree) -> Option<Vec<Vec<Value>>> {
        let page = self.page(number);
        // An interior page has a child pointer of four bytes in its header, and one before each
        // record.
        let pointer = match (tree, *page.first()?) {
            (Tree::Table, TABLE_LEAF) | (Tree::Index, INDEX_LEAF) => 0,
            (Tree::Index, INDEX_BRANCH) => 4,
            _ => return None,
        };
        let starts =
            (0..half_word(&page, 3)?).map_while(|at| half_word(&page, 8 + pointer + 2 * at));
        Some(starts.filter_map(|start| self.cell(page.get(start + pointer..)?, tree)).collect())
    }

    fn cell(&self, mut cell: &[u8], tree: Tree) -> Option<Vec<Value>> {
        let length = usize::try_from(varint(&mut cell)?).ok().filter(|it| *it <= LONGEST_RECORD)?;
        let id = if tree == Tree::Table { Some(varint(&mut cell)?) } else { None };
        let local = local_bytes(length, tree);
        let mut payload = cell.get(..local)?.to_vec();
        let mut next = word(cell, local);
        while payload.len() < length {
            let page = self.page(next?);
            payload.extend(page.get(4..PAGE.min(4 + length - payload.len()))?);
            next = word(&page, 0);
        }
        let mut values = values(&payload)?;
        if let (Some(id), Some(first @ Value::Null)) = (id, values.first_mut()) {
            *first = Value::Integer(id.cast_signed());
        }
        Some(values)
    }
}

/// How much of a record lies on its own page, and not on overflow pages.
fn local_bytes(length: usize, tree: Tree) -> usize {
    let share = |of_255: usize| (PAGE - 12) * of_255 / 255 - 23;
    let (least, most) = (share(32), if tree == Tree::Table { PAGE - 35 } else { share(64) });
    if length <= most {
        return length;
    }
    Some(least + (length - least) % (PAGE - 4)).filter(|it| *it <= most).unwrap_or(least)
}

/// Decodes a record. Returns `None` unless its header accounts for every byte.
fn values(record: &[u8]) -> Option<Vec<Value>> {
    let (mut types, mut body) = record.split_at_checked(varint(&mut &*record)? as usize)?;
    varint(&mut types)?;
    let mut values = Vec::new();
    while !types.is_empty() {
        let mut take = |length: u64| body.split_off(..length as usize);
        values.push(match varint(&mut types)? {
            0 => Value::Null,
            kind @ 1..=6 => {
                let (first, rest) = take([1, 2, 3, 4, 6, 8][kind as usize - 1])?.split_first()?;
                let signed = i64::from(first.cast_signed());
                Value::Integer(rest.iter().fold(signed, |sum, &byte| sum << 8 | i64::from(byte)))
            }
            7 => Value::Real(f64::from_be_bytes(take(8)?.try_into().ok()?)),
            kind @ (8 | 9) => Value::Integer(i64::from(kind == 9)),
            10 | 11 => return None,
            kind if kind % 2 == 0 => Value::Blob(take((kind - 12) / 2)?.to_vec()),
            kind => Value::Text(str::from_utf8(take((kind - 13) / 2)?).ok()?.to_owned()),
        });
    }
    body.is_empty().then_some(values)
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    for _ in 0..8 {
        let byte = *bytes.split_off_first()?;
        number = number << 7 | u64::from(byte & 0x7f);
        if byte < 0x80 {
            return Some(number);
        }
    }
    Some(number << 8 | u64::from(*bytes.split_off_first()?))
}

fn word(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn half_word(bytes: &[u8], at: usize) -> Option<usize> {
    Some(u16::from_be_bytes(*bytes.get(at..)?.first_chunk()?).into())
}

/// Reads up to `length` bytes. It stops early at the end of the file or at a read error.
fn read_at(mut file: &File, at: u64, length: usize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(length);
    _ = file
        .seek(io::SeekFrom::Start(at))
        .and_then(|_| file.take(length as u64).read_to_end(&mut bytes));
    bytes
}
