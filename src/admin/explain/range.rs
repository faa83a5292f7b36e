//! What a declared range gives a size that has no winner of its own.

use std::cell::Cell;
use std::collections::hash_map::{Entry, HashMap};

use crate::admin::archive::{Archive, rows};
use crate::admin::store::Readers;
use crate::db::Family;
use crate::select::policy::Policy;
use crate::select::query::Query;
use crate::select::range::RangeTable;
use crate::select::ranking::Ranking;
use crate::{Answer, Result};

/// The range's name, the target and the workspace limit.
type Key = (String, String, Option<u64>);

/// Reads each range once, for all the requests of an admin call.
pub(crate) struct Ranges<'a> {
    stores: &'a Readers,
    pub archive: &'a Archive,
    /// Each table comes with the date of its latest row.
    tables: HashMap<Key, (RangeTable, Option<i64>)>,
}

/// The range that holds a problem.
pub(crate) struct InRange {
    /// It is written as it is declared.
    pub name: String,
    pub answer: Option<Answer>,
    pub is_tuned: bool,
    /// Tuning the range has measured this very size.
    pub is_raced: bool,
    /// When it was last measured.
    pub date: Option<i64>,
}

impl<'a> Ranges<'a> {
    pub fn new(stores: &'a Readers, archive: &'a Archive) -> Self {
        Self { stores, archive, tables: HashMap::new() }
    }

    /// `ranking` is that of the problem's own rows. Returns `None` if the request takes no range.
    pub fn of(&mut self, query: &Query<'_>, ranking: &Ranking<'_, '_>) -> Result<Option<InRange>> {
        let policy = Policy::new(query.settings, query.problem, false);
        let Some(family) = Family::of(query)?.filter(|_| policy.takes_ranges()) else {
            return Ok(None);
        };
        let limit = query.settings.values.workspace_bound();
        let (table, date) =
            match self.tables.entry((family.name(), query.target.to_string(), limit)) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => {
                    let date = Cell::new(None);
                    let current = |key: &str| {
                        let records = self.stores.records(key)?;
                        let own = rows(&records).filter(|row| query.takes(&row.target));
                        date.set(own.map(|row| row.date).fold(date.get(), Ord::max));
                        Ok(self.archive.current(&records).into_owned())
                    };
                    new.insert((
                        family.table(query, &self.stores.layers(), &current, false)?,
                        date.get(),
                    ))
                }
            };
        Ok(Some(InRange {
            name: family.range.to_string(),
            answer: table.hit(query, policy, ranking, family.size),
            is_tuned: table.is_spanned(),
            is_raced: table.scale.contains(&family.size),
            date: *date,
        }))
    }
}
