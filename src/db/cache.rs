//! Answers already given.
//!
//! All threads share one cache, and each keeps its own copies of the answers that it asks for again.
//! A hit on a copy takes no lock, and only a guess then writes memory that threads share.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::RwLock;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use foldhash::{HashMap, HashSet};
use rustix::time::{ClockId, clock_gettime};
use thread_local::ThreadLocal;

use crate::Answer;
use crate::os::fork::{self, unpoisoned};
use crate::store::Tally;

/// Other processes' writes go unnoticed for at most this long.
const POLL_INTERVAL_MS: u64 = 100;
/// A write voids the answers of one stripe, so more stripes void fewer that it did not touch.
const STRIPES: usize = 1024;
/// The answers that all threads share take at most this much memory.
const SHARED_BYTES: usize = 24 << 20;
/// They are split among this many locks.
const SHARDS: usize = 16;
/// A shard remembers at most this many keys that it has turned away.
const MAX_REFUSED: usize = 7000;
/// The copies of all threads together take at most this much memory.
const COPIED_BYTES: usize = 32 << 20;
/// A thread may keep this much beyond that, so that a latecomer has room for a few answers.
const MIN_THREAD_BYTES: usize = 16 << 10;
/// Until all copies take this much, a thread keeps an answer without waiting for a repeat.
const EAGER_BYTES: usize = 4 << 20;
/// A thread with no room copies one shared hit in this many, since a copy costs more than the hit.
/// The number is prime, so that a host's loop seldom keeps step with it.
const COPY_INTERVAL: u64 = 31;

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
        state.write_u64(self.problem as u64 ^ self.solvers ^ self.callbacks ^ settings);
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
    stamp: Stamp,
    answer: Answer,
    tally: Option<Tally>,
    /// The table's clock at the insertion or, in a shared table, at the last hit.
    used: AtomicU64,
}

impl Cached {
    fn new(stamp: Stamp, answer: Answer, tally: Option<Tally>) -> Self {
        Self { stamp, answer, tally, used: AtomicU64::new(0) }
    }

    /// Estimates the memory that the entry keeps alive. A hash table is about half empty.
    fn bytes(&self) -> usize {
        let tally = self.tally.as_ref().map_or(0, |_| Tally::BYTES);
        2 * size_of::<(Key, Self)>() + self.answer.bytes() + tally
    }
}

/// Answers within a limit on their memory.
#[derive(Default)]
struct Table {
    answers: HashMap<Key, Cached>,
    bytes: usize,
    /// Counts the answers that were offered to the table.
    clock: u64,
}

impl Table {
    /// Adds an answer. If that would exceed `limit`, the least recently used quarter goes first.
    fn insert(&mut self, key: Key, mut cached: Cached, limit: usize) {
        self.bytes -= self.answers.remove(&key).map_or(0, |old| old.bytes());
        let bytes = cached.bytes();
        if self.bytes + bytes > limit {
            // A new map has neither tombstones nor the capacity of an earlier, larger limit.
            let mut all = Vec::from_iter(std::mem::take(&mut self.answers));
            all.sort_unstable_by_key(|(_, it)| Reverse(it.used.load(Ordering::Relaxed)));
            while self.bytes + bytes > limit / 4 * 3
                && let Some((_, oldest)) = all.pop()
            {
                self.bytes -= oldest.bytes();
            }
            self.answers.extend(all);
        }
        (self.bytes, self.clock) = (self.bytes + bytes, self.clock + 1);
        *cached.used.get_mut() = self.clock;
        self.answers.insert(key, cached);
    }
}

/// A part of the answers that all threads share.
#[derive(Default)]
struct Shard {
    table: Table,
    /// The hashes of keys that were turned away.
    refused: HashSet<u64>,
}

impl Shard {
    /// Once the shard is half full, it takes a key only at the second offer. Shapes that come once
    /// would displace the others, and `malloc` would keep their memory in each thread's arena.
    fn offer(&mut self, key: Key, cached: Cached) {
        let Self { table, refused } = self;
        let (limit, hash) = (SHARED_BYTES / SHARDS, refused.hasher().hash_one(key));
        if table.bytes < limit / 2 || table.answers.contains_key(&key) || refused.remove(&hash) {
            return table.insert(key, cached, limit);
        }
        if refused.len() >= MAX_REFUSED {
            refused.clear();
        }
        refused.insert(hash);
    }
}

pub(super) struct HotCache {
    copies: ThreadLocal<RefCell<Table>>,
    /// The memory of all threads' copies.
    copied_bytes: AtomicUsize,
    /// Nothing waits for these locks, so one that a child of `fork` inherits cannot hang it.
    shards: Box<[RwLock<Shard>; SHARDS]>,
    /// Counts changes, for the problems whose hashes share a stripe.
    changes: Box<[AtomicU64; STRIPES]>,
    other_problems: AtomicU64,
    next_poll_ms: AtomicU64,
}

impl HotCache {
    pub fn new() -> Self {
        Self {
            copies: ThreadLocal::new(),
            copied_bytes: AtomicUsize::new(0),
            shards: Box::default(),
            changes: Box::new([const { AtomicU64::new(0) }; STRIPES]),
            other_problems: AtomicU64::new(0),
            next_poll_ms: AtomicU64::new(coarse_ms() + POLL_INTERVAL_MS),
        }
    }

    #[inline]
    pub fn get(&self, key: &Key) -> Option<Answer> {
        self.get_copy(key).or_else(|| self.get_shared(key))
    }

    #[inline]
    fn get_copy(&self, key: &Key) -> Option<Answer> {
        self.hit(self.copies.get()?.try_borrow().ok()?.answers.get(key)?)
    }

    #[cold]
    fn get_shared(&self, key: &Key) -> Option<Answer> {
        let shard = unpoisoned(self.shard(key).try_read())?;
        let cached = shard.table.answers.get(key)?;
        let answer = self.hit(cached)?;
        cached.used.store(shard.table.clock, Ordering::Relaxed);
        // Threads that shared an answer would contend for its reference count.
        let copy = || Cached::new(cached.stamp, answer.unshared(), cached.tally.clone());
        self.keep_copy(*key, cached.bytes(), copy);
        Some(answer)
    }

    #[inline]
    fn hit(&self, Cached { stamp, answer, tally, .. }: &Cached) -> Option<Answer> {
        let now = self.stamp_of(stamp.stripe);
        (*stamp == now || (stamp.problem == now.problem && !answer.source().is_guess())).then(
            || {
                tally.iter().for_each(Tally::add_one);
                answer.clone()
            },
        )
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
        let cached = Cached::new(stamp, answer, tally);
        let copy = || Cached::new(stamp, cached.answer.clone(), cached.tally.clone());
        // A child of `fork` must not inherit a table that is half changed.
        let _unforked = fork::delay();
        let was_offered = unpoisoned(self.shard(&key).try_write())
            .map(|mut shard| shard.offer(key, copy()))
            .is_some();
        // Shapes that come only once must neither fill the threads' tables nor displace a copy.
        if !was_offered || self.copied_bytes.load(Ordering::Relaxed) < EAGER_BYTES {
            self.keep_copy(key, cached.bytes(), || cached);
        }
    }

    /// Offers an answer to this thread's table, which may hold as much as all threads leave free.
    /// Busy threads thus end up with equal shares, however many there are.
    fn keep_copy(&self, key: Key, bytes: usize, copy: impl FnOnce() -> Cached) {
        let Ok(mut own) = self.copies.get_or_default().try_borrow_mut() else { return };
        let before = own.bytes;
        let others = self.copied_bytes.load(Ordering::Relaxed).saturating_sub(before);
        let limit = (COPIED_BYTES.saturating_sub(others) / 2).max(MIN_THREAD_BYTES);
        own.clock += 1;
        if before + bytes <= limit || own.clock.is_multiple_of(COPY_INTERVAL) {
            own.insert(key, copy(), limit);
            self.copied_bytes.fetch_add(own.bytes.wrapping_sub(before), Ordering::Relaxed);
        }
    }

    fn shard(&self, key: &Key) -> &RwLock<Shard> {
        &self.shards[(key.problem >> 96) as usize % SHARDS]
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hash::stable_hash;
    use crate::select::answer::Choice;
    use crate::{Config, Source};

    fn key(shape: usize) -> Key {
        Key {
            problem: stable_hash([shape.to_le_bytes()]),
            solvers: 0,
            callbacks: 0,
            handle_settings: 0,
            call_settings: 0,
            deterministic: false,
            asked: false,
        }
    }

    /// Asks for a shape as a look-up does, and returns whether the cache had it.
    fn ask(cache: &HotCache, shape: usize, text: &str) -> bool {
        let key = key(shape);
        let found = cache.get(&key).inspect(|it| assert_eq!(it.workspace(), shape as u64));
        if found.is_none() {
            let config = Config::new([("X", text)]);
            let choice = Choice::unmeasured("Tiled".into(), config, shape as u64, Source::Default);
            cache.insert(key, cache.stamp(key.problem), Answer::new([choice]).unwrap(), None);
        }
        found.is_some()
    }

    /// Runs `work` on threads that take turns. Each stays alive, so none inherits another's table.
    fn in_turns(threads: usize, work: &(impl Fn(usize) + Sync)) {
        if let Some(others) = threads.checked_sub(1) {
            work(others);
            std::thread::scope(|scope| _ = scope.spawn(|| in_turns(others, work)));
        }
    }

    /// The bytes of the shared answers, and those of the copies.
    fn bytes(cache: &mut HotCache) -> [usize; 2] {
        let of = |table: &mut Table| table.answers.values().map(Cached::bytes).sum::<usize>();
        let copied = cache.copies.iter_mut().map(|it| of(it.get_mut())).sum();
        assert_eq!(copied, *cache.copied_bytes.get_mut());
        [cache.shards.iter_mut().map(|it| of(&mut it.get_mut().unwrap().table)).sum(), copied]
    }

    #[test]
    fn many_threads_share_a_working_set_within_one_limit() {
        let (mut cache, text) = (HotCache::new(), "x".repeat(4000));
        (0..6000).for_each(|at| _ = ask(&cache, at % 3000, &text));
        in_turns(32, &|_| assert!((0..6000).all(|at| ask(&cache, at % 3000, &text))));
        assert!(bytes(&mut cache)[1] <= COPIED_BYTES + 32 * MIN_THREAD_BYTES);

        cache.invalidate(key(7).problem);
        assert!(!ask(&cache, 7, &text) && ask(&cache, 7, &text));
    }

    #[test]
    fn shapes_that_come_once_fill_no_thread_and_displace_no_working_set() {
        let (mut cache, text) = (HotCache::new(), "x".repeat(4000));
        let once = |thread| (0..2000).map(move |at| 10_000 * (thread + 1) + at);
        in_turns(8, &|thread| once(thread).for_each(|shape| _ = ask(&cache, shape, &text)));
        let [shared, copied] = bytes(&mut cache);
        assert!(shared < SHARED_BYTES / 2 + SHARDS * 5000 && copied < EAGER_BYTES + 5000);

        (0..6000).for_each(|at| _ = ask(&cache, at % 2000, &text));
        (8..16).flat_map(once).for_each(|shape| _ = ask(&cache, shape, &text));
        assert!((0..2000).all(|shape| cache.get_copy(&key(shape)).is_some()));

        let twice = (16..20).flat_map(once).flat_map(|shape| [shape; 2]);
        twice.for_each(|shape| _ = ask(&cache, shape, &text));
        assert!(bytes(&mut cache)[0] <= SHARED_BYTES);
    }

    #[test]
    fn a_lock_that_is_never_released_leaves_a_thread_its_copies() {
        let cache = HotCache::new();
        cache.copied_bytes.store(COPIED_BYTES, Ordering::Relaxed);
        let _inherited = cache.shard(&key(1)).read();
        assert!(!ask(&cache, 1, "x") && ask(&cache, 1, "x"));
    }
}
