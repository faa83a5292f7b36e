//! Reads whole stores in key order, a bounded page at a time.

use crate::Result;
use crate::record::Rows;
use crate::store::sqlite::read;
use crate::store::{ALL_PROBLEMS, Store};
#[cfg(feature = "formats")]
use crate::{record::Record, store::Depth};

const PAGE_KEYS: usize = 512;
/// A page ends with the problem that takes it past this many rows.
const PAGE_ROWS: usize = 4096;

/// Consecutive problems, each with its rows in every store.
pub(crate) type Page = Vec<(String, Vec<Rows>)>;

/// Every wanted key of any of the stores, [`ALL_PROBLEMS`] included. No snapshot outlives a page,
/// and one problem's rows come from one snapshot.
pub(crate) fn pages<'s>(
    stores: &'s [&'s Store],
    mut wanted: impl FnMut(&str) -> bool + 's,
) -> impl Iterator<Item = Result<Page>> + 's {
    let mut waiting = vec![ALL_PROBLEMS.to_owned()];
    waiting.retain(|key| wanted(key));
    let mut last = ALL_PROBLEMS.to_owned();
    let mut next = move || -> Result<Option<Page>> {
        while waiting.is_empty() {
            waiting = keys_after(stores, &last)?;
            let Some(end) = waiting.last() else { return Ok(None) };
            last.clone_from(end);
            waiting.retain(|key| wanted(key));
        }
        let (mut columns, mut count) = (Vec::new(), waiting.len());
        for store in stores {
            let column = store.some_rows(&waiting[..count])?;
            count = column.len();
            columns.push(column.into_iter());
        }
        let line = |key| (key, columns.iter_mut().flat_map(Iterator::next).collect());
        Ok(Some(waiting.drain(..count).map(line).collect()))
    };
    std::iter::from_fn(move || next().transpose())
}

/// Visits each wanted problem's record in every store, as a look-up would read them.
#[cfg(feature = "formats")]
pub(crate) fn each_problem<E: From<crate::Error>>(
    stores: &[&Store],
    mut wanted: impl FnMut(&str) -> bool,
    mut visit: impl FnMut(&str, Vec<Record>) -> Result<(), E>,
) -> Result<(), E> {
    let general = stores.iter().map(|store| store.record(ALL_PROBLEMS, Depth::Whole));
    let general = general.collect::<Result<Vec<_>>>()?;
    for page in pages(stores, |key| key != ALL_PROBLEMS && wanted(key)) {
        for (key, rows) in page? {
            let records = rows.into_iter().zip(&general).map(|(rows, general)| {
                let mut record = rows.into_record();
                record.rules.extend(general.rules.iter().cloned());
                record
            });
            visit(&key, records.collect())?;
        }
    }
    Ok(())
}

fn keys_after(stores: &[&Store], last: &str) -> Result<Vec<String>> {
    let mut keys = Vec::new();
    for store in stores {
        let found = store.read(|it| read::problems_after(it, last, PAGE_KEYS as u32))?;
        keys.extend(found.into_iter().map(|(key, _)| key));
    }
    keys.sort();
    keys.dedup();
    keys.truncate(PAGE_KEYS);
    Ok(keys)
}

impl Store {
    /// Returns the rows of the first keys, until a page is full. It covers at least one key.
    pub(crate) fn some_rows(&self, keys: &[impl AsRef<str>]) -> Result<Vec<Rows>> {
        let found = self.read(|connection| {
            let (mut found, mut size) = (Vec::new(), 0);
            for key in keys {
                let rows = read::rows_of(connection, key.as_ref())?;
                self.warn_of_damage(key.as_ref(), rows.damaged);
                size += rows.len();
                found.push(rows);
                if size > PAGE_ROWS {
                    break;
                }
            }
            Ok(Some(found))
        })?;
        Ok(found.unwrap_or_else(|| vec![Rows::default(); keys.len()]))
    }

    /// Returns the name of every solver that a row was ever stored for.
    #[cfg(feature = "formats")]
    pub fn solver_names(&self) -> Result<Vec<String>> {
        self.read(|connection| {
            let mut query = connection.prepare("SELECT DISTINCT name FROM solver")?;
            query.query_map([], |row| row.get(0))?.collect()
        })
    }

    /// Whether any problem has a row of this solver with this config. It may scan the store.
    #[cfg(feature = "formats")]
    pub fn has_candidate(&self, solver: &str, config: &str) -> Result<bool> {
        let sql = "SELECT 1 FROM measurement
                   WHERE solver IN (SELECT id FROM solver WHERE name = ?)
                     AND config = (SELECT id FROM phrase WHERE text = ?)";
        self.read(|connection| connection.prepare(sql)?.exists([solver, config]))
    }

    /// A problem's rows as they are stored.
    pub fn rows(&self, key: &str) -> Result<Rows> {
        Ok(self.some_rows(&[key])?.pop().unwrap_or_default())
    }
}
