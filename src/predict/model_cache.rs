//! Keeps what was derived from many problems' rows, and notices when it falls behind.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::os::fork::{self, lock};
use crate::predict::model::family;
use crate::select::query::Query;
use crate::store::{Layers, Store};
use crate::{Problem, Result};

/// A handle that has been asked with this many sets of solvers starts over.
const MAX_SLOTS: usize = 64;
/// Reading the stores anew waits until this many times its last cost has passed.
const REST: u32 = 20;

/// The primitive, the set of solvers, and the process: a child of `fork` may find a slot locked.
type Subject = (String, u64, u64);

/// One `T` for each primitive and set of solvers.
#[derive(Default)]
pub(crate) struct ModelCache<T>(Mutex<HashMap<Subject, Arc<Slot<T>>>>);

#[derive(Default)]
pub(crate) struct Slot<T> {
    pub content: Mutex<T>,
    /// Apart from the content, so that a writer never waits for it to be made.
    written: Mutex<BTreeMap<String, Problem>>,
}

impl<T: Default> ModelCache<T> {
    pub fn slot(&self, query: &Query<'_>) -> Arc<Slot<T>> {
        let subject =
            (family(query.problem.key()).to_owned(), query.solvers.identity(), fork::generation());
        let mut slots = lock(&self.0);
        if slots.len() >= MAX_SLOTS && !slots.contains_key(&subject) {
            slots.clear();
        }
        slots.entry(subject).or_default().clone()
    }

    /// Notes that this handle has changed a problem's rows. Returns whether any slot cares.
    pub fn note(&self, problem: &Problem) -> bool {
        let slots = lock(&self.0);
        let related = slots.iter().filter(|((known, ..), _)| known == family(problem.key()));
        related.fold(false, |_, (_, slot)| {
            lock(&slot.written).insert(problem.key().to_owned(), problem.clone());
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

/// One reading of the stores.
pub(crate) struct Reading {
    revisions: Vec<Option<i64>>,
    began: Instant,
    cost: Duration,
}

impl Reading {
    pub fn begin(layers: &Layers) -> Result<Self> {
        Ok(Self { revisions: revisions(layers)?, began: Instant::now(), cost: Duration::ZERO })
    }

    pub fn end(&mut self) {
        self.cost = self.began.elapsed();
    }

    /// Counts reading that was done after the end.
    pub fn add(&mut self, cost: Duration) {
        self.cost += cost;
    }

    /// Whether others have written since it began.
    pub fn is_behind(&self, layers: &Layers) -> Result<bool> {
        Ok(revisions(layers)? != self.revisions)
    }

    /// Whether another reading would keep the share of time spent on them small, with
    /// `work` done on what each has read.
    pub fn has_rested_from(&self, work: Duration) -> bool {
        self.began.elapsed() >= REST * (self.cost + work)
    }
}

fn revisions(layers: &Layers) -> Result<Vec<Option<i64>>> {
    layers.iter().map(Store::revision).collect()
}
