//! Decides what a range measures next. It goes by the rows, so a job resumes where it stopped.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};

use itertools::Itertools;

use super::{Family, searches};
use crate::Source;
use crate::select::query::Query;
use crate::select::range::sizes::is_aligned;
use crate::select::range::{Name, RangeTable, borrow};
use crate::select::ranking::Ranking;

/// A size times this many of the best candidates of each of its two neighbours.
const CONTENDERS: usize = 2;
/// It also times the best of the range's few winners at each size within this factor, which reaches
/// two round sizes on either side.
const REACH: f64 = 4.5;
/// A gap is halved if no candidate is within this factor of the best at both of its ends.
const MAX_LAG: f64 = 1.03;
/// A gap whose ends are within this factor is too narrow to be worth that.
const MIN_GAP: f64 = 1.1;
/// So is one of at most this many sizes, if the range is at least this many times as wide.
const NARROW_GAP: (u32, u32) = (32, 128);
/// From this size on, a gap whose ends are further apart than this factor is halved in any case.
/// Times rise in steps of tiles and of waves, so another config may well lead inside it.
const MAX_GAP: (u32, f64) = (64, 1.25);
/// A restricted config is tried on a size that it suits at most this far below its own.
const MAX_STEP: u32 = 256;
/// A size that is this many times below the last one takes too little time to be worth many tries.
const SMALL: u32 = 64;

/// What is to be measured at one size.
pub(in crate::db) struct Work {
    /// The candidates of a race. With none, the size gets a Search.
    pub contenders: Vec<Name>,
    /// The size is small or stands for few others, so a race there tries fewer new configs.
    pub is_minor: bool,
    /// These have failed at another size, so they could serve no size but this one.
    pub barred: HashSet<Name>,
    /// Those of them that gave a wrong output. The others are still good witnesses.
    pub wrong: HashSet<Name>,
    /// These were timed at a size that probably shares this one's code.
    pub compiled: HashSet<Name>,
    /// The size's last turn left these compiling.
    pub compiling: Vec<Name>,
    /// This turn notes here what it leaves compiling.
    pub left: RefCell<Vec<Name>>,
    /// How many sizes share the compilers.
    pub sizes: usize,
}

impl Work {
    fn new(table: &RangeTable, size: u32, contenders: Vec<Name>) -> Self {
        let wrong = table.sizes.values().flat_map(|it| &it.wrong).cloned().collect();
        // Triton also builds other code for a size of one.
        let kind = |size: u32| (size == 1, is_aligned(size));
        let alike = table.sizes.iter().filter(|it| kind(*it.0) == kind(size));
        let compiled = alike.flat_map(|it| &it.1.timed).map(|it| it.name.clone()).collect();
        let (barred, (compiling, left)) = (table.failed.clone(), Default::default());
        let is_small = table.grid.last().is_some_and(|last| size < last / SMALL);
        let is_round = (size / table.domain.unit).is_multiple_of(2);
        let is_minor = is_small || (is_round && !table.favours_aligned);
        Self { contenders, is_minor, barred, wrong, compiled, compiling, left, sizes: 1 }
    }
}

pub(in crate::db) struct Schedule<'a> {
    family: &'a Family,
    query: &'a Query<'a>,
    is_afresh: bool,
    /// Nothing is handed out twice, even if it left no result. `None` stands for a Search.
    handed_out: HashSet<(u32, Option<Name>)>,
    suits: HashMap<(u32, Name), bool>,
    /// A job that starts afresh times these again, since an old time could beat all the new ones.
    outdated: BTreeMap<u32, Vec<Name>>,
    /// These sizes get a Search in any case.
    planned: Vec<u32>,
    /// The sizes that wait for their next turn, with the candidates that compile meanwhile.
    searches: VecDeque<(u32, Vec<Name>)>,
    races: VecDeque<(u32, Vec<Name>)>,
}

impl<'a> Schedule<'a> {
    pub fn new(
        family: &'a Family,
        query: &'a Query<'a>,
        table: &RangeTable,
        is_afresh: bool,
    ) -> Self {
        let planned = searches::planned(family, query, table);
        let old = table.sizes.iter().filter(|it| is_afresh && !planned.contains(it.0));
        let outdated =
            old.map(|(&size, it)| (size, it.timed.iter().map(|it| it.name.clone()).collect()));
        let outdated = outdated.collect();
        let (handed_out, suits, searches, races) = Default::default();
        Self { family, query, is_afresh, handed_out, suits, outdated, planned, searches, races }
    }

    /// First come a few Searches, then races at the other sizes of the grid, and then races where
    /// the leader changes. Only then does a size meet what was found after its race, so that it
    /// seldom needs a third. Last come the races that show which sizes a leader is safe at.
    pub fn next(&mut self, table: &RangeTable) -> Option<(u32, Work)> {
        for size in self.planned.iter().copied().chain(searches::unlike_odd_sizes(table)) {
            let is_due = self.is_afresh || table.sizes[&size].is_unsearched;
            if is_due && self.handed_out.insert((size, None)) {
                self.searches.push_back((size, Vec::new()));
            }
        }
        let sizes = self.searches.len();
        if let Some((size, compiling)) = self.searches.pop_front() {
            return Some((size, Work { compiling, sizes, ..Work::new(table, size, Vec::new()) }));
        }

        let grid = table.grid.iter().rev().copied();
        let new = Vec::from_iter(grid.clone().filter(|&it| !table.is_led(it)));
        if let Some(work) = new.iter().find_map(|&size| self.work_at(table, size)) {
            return Some(work);
        }
        // The middles would fall on other sizes if a size of the grid were missing.
        if self.races.iter().any(|it| new.contains(&it.0)) {
            return self.resume_race(table);
        }
        let gaps = table.scale.iter().rev().copied().tuple_windows();
        let middles = gaps.filter_map(|(high, low)| middle_to_measure(table, low, high));
        // The middles go by their neighbours' times, so those are brought up to date first.
        let outdated = Vec::from_iter(self.outdated.keys().rev().copied());
        let sizes = outdated.into_iter().chain(middles);
        let mut sizes = sizes.chain(grid).chain(table.scale.iter().copied());
        let work = sizes.find_map(|size| self.work_at(table, size));
        if let Some(work) = work.or_else(|| self.resume_race(table)) {
            return Some(work);
        }
        // Passing at a large size shows that a config is safe at the smaller ones too.
        table.scale.iter().rev().find_map(|&size| {
            let leader = &table.sound(size).next()?.name;
            let mut smaller = (size.saturating_sub(MAX_STEP).max(table.scale[0])..size).rev();
            let nearest = smaller.find(|&it| self.suits(it, leader)).map(|it| (it, leader));
            let specialists = self.specialists(table, size);
            nearest.into_iter().chain(specialists).find_map(|(size, name)| {
                (!table.vouched(size).contains(name)).then(|| self.work_at(table, size))?
            })
        })
    }

    /// Gives a size another turn if it has left candidates compiling.
    pub fn end_turn(&mut self, table: &RangeTable, size: u32, work: Work) {
        if work.contenders.is_empty() {
            // A Search lists only its own finalists, so earlier contenders have to race again.
            self.handed_out.retain(|it| it.0 != size || it.1.is_none());
        }
        let is_open = table.sizes.get(&size).is_some_and(|it| it.is_unsearched);
        let is_search = work.contenders.is_empty() && is_open;
        let turns = if is_search { &mut self.searches } else { &mut self.races };
        turns.extend(Some((size, work.left.into_inner())).filter(|it| !it.1.is_empty()));
    }

    fn resume_race(&mut self, table: &RangeTable) -> Option<(u32, Work)> {
        let (size, compiling) = self.races.pop_front()?;
        let newer = self.hand_out_contenders(table, size);
        let contenders = compiling.iter().cloned().chain(newer).unique().collect();
        Some((size, Work { compiling, ..Work::new(table, size, contenders) }))
    }

    /// Restrictions may keep a round size's best configs to the multiples of 2, of 4 and so on.
    /// Returns each of those with a smaller size at which no better one is allowed.
    fn specialists<'t>(&mut self, table: &'t RangeTable, size: u32) -> Vec<(u32, &'t Name)> {
        let unit = table.domain.unit;
        let smaller = (1..(size / unit).trailing_zeros()).map(|power| size - (unit << power));
        let best = smaller.filter(|it| *it >= table.grid[0]).filter_map(|smaller| {
            let best = &table.sound(size).find(|it| self.suits(smaller, &it.name))?.name;
            (!self.suits(size - unit, best)).then_some((smaller, best))
        });
        best.unique_by(|it| it.1).collect()
    }

    /// A size races its neighbours' best. It gets a Search only if none of them works there, or if
    /// it is the first that a solver applies to.
    pub fn work_at(&mut self, table: &RangeTable, size: u32) -> Option<(u32, Work)> {
        if self.races.iter().any(|it| it.0 == size) {
            return None;
        }
        let names = self.hand_out_contenders(table, size);
        let wants_search = table.sizes.get(&size).is_some_and(|it| {
            let has_new_solver = it.defaults.iter().any(|it| !table.has_searched(&it.0));
            it.is_unsearched
                && table.grid.contains(&size)
                && (!table.is_led(size) || has_new_solver)
        });
        (!names.is_empty() || (wants_search && self.handed_out.insert((size, None))))
            .then(|| (size, Work::new(table, size, names)))
    }

    fn hand_out_contenders(&mut self, table: &RangeTable, size: u32) -> Vec<Name> {
        let mut names = self.contenders(table, size);
        names.retain(|name| table.sizes.get(&size).is_none_or(|it| it.finalist(name).is_none()));
        names.extend(self.outdated.remove(&size).into_iter().flatten());
        names.retain(|name| self.handed_out.insert((size, Some(name.clone()))));
        names
    }

    fn contenders(&mut self, table: &RangeTable, size: u32) -> Vec<Name> {
        // A searched size whose finalists have all failed elsewhere still has its runners-up.
        let sources = table.grid.iter().merge(&table.scale).dedup().copied();
        let sources = sources.filter(|&it| it != size && table.sound(it).next().is_some());
        let (below, above): (Vec<_>, Vec<_>) = sources.partition(|&it| it < size);
        let mut names = Vec::new();
        for (place, &other) in below.iter().rev().enumerate().chain(above.iter().enumerate()) {
            let is_near = f64::from(other.max(size)) <= REACH * f64::from(other.min(size));
            let count = if place == 0 { CONTENDERS } else { usize::from(is_near) };
            let best = table.sound(other).map(|it| &it.name);
            let best = best.filter(|it| place == 0 || table.is_among_few(it));
            names.extend(best.filter(|it| self.suits(size, it)).take(count));
            let specialists = if is_near { self.specialists(table, other) } else { Vec::new() };
            names.extend(specialists.into_iter().map(|it| it.1).filter(|it| self.suits(size, it)));
        }
        // Defaults that pass at the ends can stand in for whatever a later request rules out.
        if table.grid.iter().take(1).chain(table.grid.iter().rev().take(2)).contains(&size) {
            let defaults = table.sizes[&size].defaults.iter().filter(|it| !table.has_failed(it));
            names.extend(defaults.filter(|it| self.suits(size, it)));
        }
        names.into_iter().cloned().collect()
    }

    fn suits(&mut self, size: u32, name: &Name) -> bool {
        let choice = || {
            let problem = self.family.at(size)?;
            let query = self.query.about(&problem);
            let ranking = Ranking::new(&query, &[]);
            let entry = ranking.entries.iter().find(|it| it.name == name.0)?;
            borrow(&query, &ranking, entry, &name.1, 0, Source::User)
        };
        *self.suits.entry((size, name.clone())).or_insert_with(|| choice().is_some())
    }
}

/// Returns the middle of a gap, if the leader may change within it or no candidate spans it.
fn middle_to_measure(table: &RangeTable, low: u32, high: u32) -> Option<u32> {
    let middle = table.domain.between(low, high)?;
    let [below, above] = table.around(middle, middle).map(|it| &table.sizes[&it[0]]);
    let finalists = below.finalists().filter(|it| !table.has_failed(&it.name));
    let costs = finalists.filter_map(|it| Some([it.cost, above.finalist(&it.name)?.cost]));
    let costs = costs.collect_vec();
    let best = [0, 1].map(|end| costs.iter().map(|it| it[end]).fold(f64::INFINITY, f64::min));
    let is_good = |it: &[f64; 2]| it[0] <= MAX_LAG * best[0] && it[1] <= MAX_LAG * best[1];
    let changes = !costs.is_empty() && !costs.iter().any(is_good);
    let gap = f64::from(high) / f64::from(low);
    let is_wide = high - low > NARROW_GAP.0.min(table.grid.last()? / NARROW_GAP.1);
    let is_due = is_wide && ((changes && gap > MIN_GAP) || (low >= MAX_GAP.0 && gap > MAX_GAP.1));
    (is_due || table.vouched(middle).next().is_none()).then_some(middle)
}
