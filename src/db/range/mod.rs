//! Reads the rows of all sizes of a range, and keeps what follows from them until they change.

mod schedule;
mod searches;

use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex};

pub(super) use self::schedule::{Schedule, Work};
use super::Request;
use super::cache::{HotCache, Key, Stamp};
use super::handle::Shared;
use crate::error::require;
use crate::hash::stable_hash;
use crate::os::fork::lock;
use crate::problem::SizeRange;
use crate::record::Record;
use crate::select::query::Query;
use crate::select::range::sizes::Domain;
use crate::select::range::{RangeTable, SizeResults};
use crate::store::{Depth, Store};
use crate::{Config, Problem, Result, Settings};

/// A handle forgets its tables when it has this many.
const MAX_TABLES: usize = 512;
/// This size stands for all. A size of one would not, since a key leaves out a batch of one.
const REPRESENTATIVE: u32 = 2;

/// Reads a problem's whole record in each store, given its key.
type Read<'a> = &'a dyn Fn(&str) -> Result<Vec<Record>>;

/// The problems that differ only in the field of a range.
pub(crate) struct Family {
    pub range: SizeRange,
    representative: Problem,
    /// The size of the problem that was asked about.
    pub size: u32,
}

/// A table, with the state of the rows that it was read from.
pub(super) struct Known {
    pub table: RangeTable,
    pub stamp: Stamp,
    /// The schedule has nothing left to measure.
    pub is_tuned: bool,
}

#[derive(Default)]
pub(super) struct Ranges {
    /// The fields that requests have declared.
    fields: Mutex<Vec<String>>,
    tables: Mutex<HashMap<Key, Arc<Known>>>,
}

impl Ranges {
    /// Voids the tables and the answers that a problem's rows may bear on.
    pub fn note_written(&self, problem: &Problem, cache: &HotCache) {
        let fields = lock(&self.fields);
        let own = fields.iter().filter(|field| problem.size(field).is_some());
        own.filter_map(|field| problem.resized(field, REPRESENTATIVE))
            .for_each(|it| cache.invalidate(it.key_hash()));
    }
}

impl Family {
    /// Returns the first range that holds the problem, from the settings or else from a spec.
    pub fn of(query: &Query<'_>) -> Result<Option<Self>> {
        let solvers = || query.solvers.iter().filter(|it| query.exclusion(it).is_none());
        let specs = query.solvers.iter().filter(|it| it.name() == query.problem.primitive());
        let declared = query.settings.values.ranges.iter().flatten();
        for range in declared.chain(specs.flat_map(|it| &it.range)) {
            range.validate()?;
            if let Some(size) = range.size_of(query.problem)
                && let Some(representative) = query.problem.resized(&range.field, REPRESENTATIVE)
                // Bits that repeat at one size say nothing about another.
                && (!query.deterministic || solvers().any(|it| it.deterministic == Some(true)))
            {
                return Ok(Some(Self { range: range.clone(), representative, size }));
            }
        }
        Ok(None)
    }

    pub fn at(&self, size: u32) -> Option<Problem> {
        self.representative.resized(&self.range.field, size)
    }

    /// Tells this range of these problems from any other.
    pub fn name(&self) -> String {
        format!("{} of {}", self.range, self.representative)
    }

    /// Returns the [table](Self::table) for a request, from the handle's memory if it is current.
    pub(super) fn known(
        &self,
        shared: &Shared,
        query: &Query,
        key: Key,
        whole: bool,
    ) -> Result<Arc<Known>> {
        let stamp = self.stamp(shared);
        let known = lock(&shared.ranges.tables).get(&self.key(key)).cloned();
        if let Some(it) = known.filter(|it| it.stamp == stamp && (!whole || it.table.is_spanned()))
        {
            return Ok(it);
        }
        let read = |key: &str| shared.layers.records(key, Depth::Whole);
        let table = self.table(query, &Vec::from_iter(shared.layers.iter()), &read, whole)?;
        Ok(self.keep(shared, key, Known { table, stamp, is_tuned: false }))
    }

    /// Unless it is wanted `whole`, the table of a range that was never tuned has only the grid.
    pub fn table(
        &self,
        query: &Query<'_>,
        stores: &[&Store],
        read: Read<'_>,
        whole: bool,
    ) -> Result<RangeTable> {
        let on_grid = |it: Domain| {
            self.extended(query, read, RangeTable::new(it, BTreeMap::new()), it.grid())
        };
        let declared = Domain::declared(&self.range);
        let mut table = on_grid(declared)?;
        if table.grid != declared.grid() {
            // The request's filters must not move the sizes at which the range was measured.
            let unfiltered = Settings::new().workspace_limit(u64::MAX);
            let results = |size| {
                let problem = self.at(size)?;
                SizeResults::new(
                    &Query::new(&problem, query.device, query.solvers, &unfiltered),
                    &[],
                )
            };
            table = on_grid(declared.narrowed(|size| results(size).is_some()))?;
        }
        if !(whole || table.is_spanned()) {
            return Ok(table);
        }
        let mut others = self.stored_sizes(stores)?;
        others.retain(|size| !table.sizes.contains_key(size));
        self.extended(query, read, table, others)
    }

    pub(super) fn keep(&self, shared: &Shared, key: Key, known: Known) -> Arc<Known> {
        let mut tables = lock(&shared.ranges.tables);
        if tables.len() >= MAX_TABLES {
            tables.clear();
        }
        tables.entry(self.key(key)).insert_entry(Arc::new(known)).get().clone()
    }

    /// Adds the rows of the `wanted` sizes to those that were read before.
    pub(super) fn extended(
        &self,
        query: &Query<'_>,
        read: Read<'_>,
        RangeTable { domain, mut sizes, .. }: RangeTable,
        wanted: impl IntoIterator<Item = u32>,
    ) -> Result<RangeTable> {
        for (size, problem) in wanted.into_iter().filter_map(|it| Some((it, self.at(it)?))) {
            let records = read(problem.key())?;
            sizes.extend(SizeResults::new(&query.about(&problem), &records).map(|it| (size, it)));
        }
        Ok(RangeTable::new(domain, sizes))
    }

    /// The field is noted first, so that every later write of any size changes the stamp.
    fn stamp(&self, shared: &Shared) -> Stamp {
        let mut fields = lock(&shared.ranges.fields);
        if !fields.contains(&self.range.field) {
            fields.push(self.range.field.clone());
        }
        shared.cache.stamp(self.representative.key_hash()).without_guesses()
    }

    pub(super) fn key(&self, key: Key) -> Key {
        Key { problem: stable_hash([self.name()]), asked: false, ..key }
    }

    /// Finds the sizes that any store has rows for. Their keys differ in one number only.
    fn stored_sizes(&self, stores: &[&Store]) -> Result<Vec<u32>> {
        let (key, next) = (self.representative.key(), self.at(REPRESENTATIVE + 1));
        let differs = |next: Problem| key.bytes().zip(next.key().bytes()).position(|(a, b)| a != b);
        let Some(at) = next.and_then(differs) else { return Ok(Vec::new()) };
        let (before, after) = (&key[..at], &key[at + 1..]);
        let mut sizes = Vec::new();
        for store in stores {
            store.each_key_with_prefix(before, |key| {
                let size = key.get(at..).and_then(|it| it.strip_suffix(after)?.parse::<u32>().ok());
                sizes.extend(size.filter(|it| (self.range.first..=self.range.last).contains(it)));
            })?;
        }
        Ok(sizes)
    }
}

impl Request<'_> {
    pub(super) fn family(&self, query: &Query<'_>) -> Result<Option<Family>> {
        // A handle's ranges may be meant for other operations, but a call's are for its problem.
        let ranges = self.settings.and_then(|it| it.values.ranges.as_deref()).unwrap_or_default();
        if let Some(range) = ranges.first() {
            let has_field = ranges.iter().any(|it| self.problem.size(&it.field).is_some());
            require!(has_field, "{} has no size `{}` that can vary", self.problem, range.field);
        }
        Family::of(query)
    }

    /// The solver and config that lead each part of the problem's [range](crate::Settings::range).
    /// The list is empty unless that range has been tuned. A single size may get another answer,
    /// from its own measurements, from a rule, or because a restriction makes it special.
    pub fn boundaries(self) -> Result<Vec<(RangeInclusive<u32>, String, Config)>> {
        self.guarded(|| {
            let settings = self.effective_settings();
            let query = self.query(&settings)?;
            let Some(family) = self.family(&query)? else { return Ok(Vec::new()) };
            let known = family.known(&self.db.shared, &query, self.key(false), false)?;
            let parts = known.table.boundaries().into_iter().filter(|_| known.table.is_spanned());
            let parts = parts.map(|(sizes, (solver, text))| {
                let config = Config::from_text(text);
                let space = query.solvers.get(solver).zip(family.at(*sizes.end()));
                let space = space.map(|(it, problem)| it.space_for(&problem, query.device));
                (
                    sizes,
                    solver.to_string(),
                    space.and_then(|it| it.admit(&config)).unwrap_or(config),
                )
            });
            Ok(parts.collect())
        })
    }
}
