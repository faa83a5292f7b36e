//! Answers already given. A hit takes no lock, and only a guess writes memory that threads share.

use std::cell::RefCell;
use std::hash::{Hash, Hasher};
use std::sync::atomic::{AtomicU64, Ordering};

use foldhash::HashMap;
use rustix::time::{ClockId, clock_gettime};
use thread_local::ThreadLocal;

use crate::store::Tally;
use crate::{Answer, Source};

/// Other processes' writes go unnoticed for at most this long.
const POLL_INTERVAL_MS: u64 = 100;
/// A write voids the answers of one stripe, so more stripes void fewer that it did not touch.
const STRIPES: usize = 1024;
/// A thread's cache is emptied when it holds this many answers.
const MAX_ANSWERS: usize = 50_000;

/// A thread keeps answers for this many keys that differ only in their callbacks. A host that builds
/// its solvers for each call would otherwise fill the cache.
const MAX_VARIANTS: usize = 4;

/// Everything that an answer depends on, apart from the stores.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Key {
    pub problem: u128,
    pub solvers: u64,
    /// See [`Solvers::callbacks`](crate::Solvers::callbacks).
    pub callbacks: u64,
    pub handle_settings: u64,
    pub call_settings: u64,
    pub deterministic: bool,
    pub asked: bool,
}

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        // Each part is a hash already.
        let settings = self.handle_settings.rotate_left(32) ^ self.call_settings;
        state.write_u64(self.problem as u64 ^ self.solvers ^ settings);
    }
}

/// The state of the rows when an answer was derived from them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Stamp {
    /// The problem's stripe or, for an answer from a range, the stripe of all its sizes.
    stripe: u16,
    problem: u64,
    /// Only a guess depends on other problems' rows.
    other_problems: u64,
}

impl Stamp {
    /// The stamp of what depends on one stripe alone.
    pub fn without_guesses(self) -> Self {
        Self { other_problems: 0, ..self }
    }
}

/// A cached guess keeps the counter of its miss, so that each hit on it is counted too.
struct Cached {
    callbacks: u64,
    stamp: Stamp,
    answer: Answer,
    tally: Option<Tally>,
    /// The answer before this one, for the same key with other callbacks.
    older: Option<Box<Cached>>,
}

impl Cached {
    /// Drops the answers for `callbacks` from a list, and all beyond the first `room` others.
    fn trimmed(mut self, callbacks: u64, room: usize) -> Option<Box<Self>> {
        if self.callbacks == callbacks {
            return self.older?.trimmed(callbacks, room);
        }
        let left = room.checked_sub(1)?;
        self.older = self.older.and_then(|older| older.trimmed(callbacks, left));
        Some(Box::new(self))
    }
}

pub(super) struct HotCache {
    answers: ThreadLocal<RefCell<HashMap<Key, Cached>>>,
    /// Counts changes, for the problems whose hashes share a stripe.
    changes: Box<[AtomicU64; STRIPES]>,
    other_problems: AtomicU64,
    next_poll_ms: AtomicU64,
}

impl HotCache {
    pub fn new() -> Self {
        Self {
            answers: ThreadLocal::new(),
            changes: Box::new([const { AtomicU64::new(0) }; STRIPES]),
            other_problems: AtomicU64::new(0),
            next_poll_ms: AtomicU64::new(coarse_ms() + POLL_INTERVAL_MS),
        }
    }

    #[inline]
    pub fn get(&self, key: &Key) -> Option<Answer> {
        let answers = self.answers.get()?.try_borrow().ok()?;
        let mut cached = answers.get(&Key { callbacks: 0, ..*key })?;
        while cached.callbacks != key.callbacks {
            cached = cached.older.as_deref()?;
        }
        let Cached { stamp, answer, tally, .. } = cached;
        let now = self.stamp_of(stamp.stripe);
        let is_guess = || matches!(answer.source(), Source::Predicted | Source::Default);
        (*stamp == now || (stamp.problem == now.problem && !is_guess())).then(|| {
            tally.iter().for_each(Tally::add_one);
            answer.clone()
        })
    }

    /// Take the stamp before reading the rows, so that a write in between voids the answer.
    #[inline]
    pub fn stamp(&self, problem: u128) -> Stamp {
        self.stamp_of(stripe_of(problem))
    }

    #[inline]
    fn stamp_of(&self, stripe: u16) -> Stamp {
        Stamp {
            stripe,
            problem: self.stripe(stripe).load(Ordering::Acquire),
            other_problems: self.other_problems.load(Ordering::Acquire),
        }
    }

    pub fn insert(&self, key: Key, stamp: Stamp, answer: Answer, tally: Option<Tally>) {
        if let Ok(mut answers) = self.answers.get_or_default().try_borrow_mut() {
            if answers.len() >= MAX_ANSWERS {
                answers.clear();
            }
            let (callbacks, key) = (key.callbacks, Key { callbacks: 0, ..key });
            let older = answers.remove(&key).and_then(|it| it.trimmed(callbacks, MAX_VARIANTS - 1));
            answers.insert(key, Cached { callbacks, stamp, answer, tally, older });
        }
    }

    pub fn invalidate(&self, problem: u128) {
        self.stripe(stripe_of(problem)).fetch_add(1, Ordering::AcqRel);
    }

    pub fn invalidate_guesses(&self) {
        self.other_problems.fetch_add(1, Ordering::AcqRel);
    }

    pub fn invalidate_all(&self) {
        for stripe in self.changes.iter() {
            stripe.fetch_add(1, Ordering::AcqRel);
        }
    }

    /// Returns true to one caller in each interval, which should then look for others' writes.
    #[inline]
    pub fn poll_is_due(&self) -> bool {
        let (now, next) = (coarse_ms(), self.next_poll_ms.load(Ordering::Relaxed));
        now >= next && self.next_poll_ms.swap(now + POLL_INTERVAL_MS, Ordering::Relaxed) == next
    }

    #[inline]
    fn stripe(&self, stripe: u16) -> &AtomicU64 {
        &self.changes[usize::from(stripe) % STRIPES]
    }
}

#[inline]
fn stripe_of(problem: u128) -> u16 {
    (problem >> 64) as u16
}

/// A clock that is a few milliseconds off, but several times cheaper to read than `Instant`.
#[inline]
fn coarse_ms() -> u64 {
    #[cfg(target_os = "linux")]
    let now = clock_gettime(ClockId::MonotonicCoarse);
    #[cfg(not(target_os = "linux"))]
    let now = clock_gettime(ClockId::Monotonic);
    now.tv_sec as u64 * 1000 + now.tv_nsec as u64 / 1_000_000
}
