//! Sorts the records of parsed files by problem in a temporary file, before they are imported.
//!
//! A file is thus known to be valid before the store is touched, duplicates are found without
//! holding the file in memory, and the store's B-trees are written in key order.

use std::hash::Hash;
use std::sync::Arc;

use foldhash::HashSet;
use rusqlite::Connection;
use twox_hash::XxHash3_64;

use crate::record::Measurement;
use crate::store::StoreError;
use crate::store::sqlite::codec;
use crate::{Error, Result};

/// Files have few solvers, but may have another note in every row.
const MAX_SHARED: usize = 256;

/// The rows of one record of a file.
pub(crate) struct SpooledRecord {
    pub file: u32,
    pub line: u64,
    /// A hash of the record's key in the file's own format. Records of one file that share it are
    /// duplicates.
    pub identity: Option<u64>,
    /// The records of one problem and file are read back in this order.
    pub rank: i64,
    pub rows: Vec<Measurement>,
}

pub(crate) struct Spool(Connection);

impl Spool {
    pub fn new() -> Result<Self> {
        // Given no name, SQLite uses a temporary file, which it creates only when its cache
        // overflows.
        let connection = Connection::open("").map_err(error)?;
        let setup =
            "PRAGMA page_size = 32768; PRAGMA journal_mode = OFF; PRAGMA cache_size = -8192;
                     CREATE TABLE record (key, file, rank, line, identity, body); BEGIN";
        connection.execute_batch(setup).map_err(error)?;
        Ok(Self(connection))
    }

    /// Adds a record, and returns `hash` with the record's content mixed in.
    pub fn push(&self, key: &str, record: &SpooledRecord, hash: u64) -> Result<u64> {
        let push =
            || {
                let body = codec::encode(&record.rows)?;
                let SpooledRecord { file, line, identity, rank, .. } = *record;
                let identity = identity.map(u64::cast_signed);
                self.0
                    .prepare_cached("INSERT INTO record VALUES (?, ?, ?, ?, ?, ?)")?
                    .execute((key, file, rank, line.cast_signed(), identity, &body))?;
                Ok([key.as_bytes(), &body].into_iter().fold(hash, XxHash3_64::oneshot_with_seed))
            };
        push().map_err(error)
    }

    /// Visits the records by key, then by file, then by rank.
    pub fn drain(self, mut visit: impl FnMut(&str, SpooledRecord) -> Result<()>) -> Result<()> {
        let sql = "SELECT * FROM record ORDER BY key, file, rank";
        let mut query = self.0.prepare(sql).map_err(error)?;
        let mut rows = query.query([]).map_err(error)?;
        let (mut targets, mut texts) = (HashSet::default(), HashSet::default());
        while let Some(row) = rows.next().map_err(error)? {
            let (key, mut record) = decode(row).map_err(error)?;
            for row in &mut record.rows {
                share(&mut targets, &mut row.target);
                share(&mut texts, &mut row.solver);
                row.note.iter_mut().for_each(|note| share(&mut texts, note));
            }
            visit(key, record)?;
        }
        Ok(())
    }
}

/// Replaces a value with an equal one that earlier rows hold. Freeing the copy at once is much
/// cheaper than freeing it with its batch, when it has left the processor's cache.
fn share<T: Hash + Eq + ?Sized>(seen: &mut HashSet<Arc<T>>, value: &mut Arc<T>) {
    match seen.get(value) {
        Some(earlier) => *value = earlier.clone(),
        None if seen.len() < MAX_SHARED => _ = seen.insert(value.clone()),
        None => {}
    }
}

fn decode<'r>(row: &'r rusqlite::Row<'_>) -> rusqlite::Result<(&'r str, SpooledRecord)> {
    let record = SpooledRecord {
        file: row.get(1)?,
        rank: row.get(2)?,
        line: row.get(3).map(i64::cast_unsigned)?,
        identity: row.get::<_, Option<i64>>(4)?.map(i64::cast_unsigned),
        rows: codec::decode(row.get_ref(5)?.as_blob()?)?,
    };
    Ok((row.get_ref(0)?.as_str()?, record))
}

fn error(cause: rusqlite::Error) -> Error {
    let cause = StoreError::from(cause);
    Error::store("for sorting", cause.kind(), format!("{cause}: set TMPDIR to a folder with room"))
}
