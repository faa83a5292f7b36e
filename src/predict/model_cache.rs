//! Caches models that are built from many problems' rows, and detects when they are out of date.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::os::fork::{self, lock};
use crate::predict::model::family;
use crate::select::query::Query;
use crate::store::{Layers, Store};
use crate::{Problem, Result};

/// The cache is cleared when it reaches this many slots, which bounds its memory.
const MAX_SLOTS: usize = 64;
/// A slot that is seldom read notes only this many changed problems. The others wait for a rescan.
const MAX_WRITTEN: usize = 4096;
/// A rescan of the stores waits this many times the cost of the last scan. Scanning therefore takes
/// at most about 5% of the time, however often others write.
const BACKOFF_FACTOR: u32 = 20;

/// The primitive, the set of solvers, the tolerance and the fork generation. A child of `fork` gets new slots,
/// because it may have inherited locked ones.
type SlotKey = (String, u64, Option<[u64; 2]>, u64);

/// One `T` for each primitive and set of solvers.
#[derive(Default)]
pub(crate) struct ModelCache<T>(Mutex<HashMap<SlotKey, Arc<Slot<T>>>>);

#[derive(Default)]
pub(crate) struct Slot<T> {
    pub content: Mutex<T>,
    /// The changed problems have their own lock, so that a writer never waits for a model to be
    /// built.
    written: Mutex<BTreeMap<String, Problem>>,
}

impl<T: Default> ModelCache<T> {
    pub fn slot(&self, query: &Query<'_>) -> Arc<Slot<T>> {
        let tolerance = query.settings.values.tolerance;
        let tolerance = tolerance.map(|it| [it.absolute, it.relative].map(f64::to_bits));
        let slot_key = (
            family(query.problem.key()).to_owned(),
            query.solvers.identity(),
            tolerance,
            fork::generation(),
        );
        let mut slots = lock(&self.0);
        if slots.len() >= MAX_SLOTS && !slots.contains_key(&slot_key) {
            slots.clear();
        }
        slots.entry(slot_key).or_default().clone()
    }

    /// Notes that this handle has changed a problem's rows. Returns whether any slot is affected.
    pub fn note(&self, problem: &Problem) -> bool {
        let slots = lock(&self.0);
        let related = slots.iter().filter(|((known, ..), _)| known == family(problem.key()));
        related.fold(false, |_, (_, slot)| {
            let mut written = lock(&slot.written);
            if written.len() < MAX_WRITTEN {
                written.insert(problem.key().to_owned(), problem.clone());
            }
            true
        })
    }
}

impl<T> Slot<T> {
    /// The problems that this handle has changed since the last call.
    pub fn take_written(&self) -> Vec<Problem> {
        std::mem::take(&mut *lock(&self.written)).into_values().collect()
    }
}

/// The stores' revisions at one scan, and what the scan cost.
pub(crate) struct StoreScan {
    revisions: Vec<Option<i64>>,
    began: Instant,
    cost: Duration,
}

impl StoreScan {
    pub fn begin(layers: &Layers) -> Result<Self> {
        Ok(Self { revisions: revisions(layers)?, began: Instant::now(), cost: Duration::ZERO })
    }

    pub fn end(&mut self) {
        self.cost = self.began.elapsed();
    }

    /// Adds the cost of rows that were read after the scan ended.
    pub fn add(&mut self, cost: Duration) {
        self.cost += cost;
    }

    /// Whether another handle has written since the scan began.
    pub fn is_behind(&self, layers: &Layers) -> Result<bool> {
        Ok(revisions(layers)? != self.revisions)
    }

    /// Whether enough time has passed to scan again. `work` is the further cost that a scan causes,
    /// such as training.
    pub fn backoff_elapsed(&self, work: Duration) -> bool {
        self.began.elapsed() >= BACKOFF_FACTOR * (self.cost + work)
    }
}

fn revisions(layers: &Layers) -> Result<Vec<Option<i64>>> {
    layers.iter().map(Store::revision).collect()
}
