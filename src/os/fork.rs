//! Keeps a host's `fork` from copying a held lock or an open store into its child.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{
    Arc, Mutex, MutexGuard, Once, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard,
    TryLockError, Weak,
};

/// State that must be reset around a fork. No other thread is in a [`delay`] when these are called.
pub(crate) trait Watcher: Send + Sync {
    fn before_fork(&self) {}
    fn in_child(&self) {}
    /// Writes what is held in memory. Unlike the others, this runs beside other threads.
    fn flush(&self) {}
}

/// Each [`delay`] holds this for reading, and a fork holds it for writing.
static FORK_LOCK: RwLock<()> = RwLock::new(());
static WATCHERS: Mutex<Vec<Weak<dyn Watcher>>> = Mutex::new(Vec::new());
static GENERATION: AtomicU64 = AtomicU64::new(0);

// Neither value has a destructor, so both still work while a thread ends.
thread_local! {
    static IS_DELAYING: Cell<bool> = const { Cell::new(false) };
    static FORK_GUARD: Cell<Option<ManuallyDrop<RwLockWriteGuard<'static, ()>>>> =
        const { Cell::new(None) };
}

/// A guard that makes forks wait. A nested guard holds nothing, because taking a read lock twice
/// can deadlock behind a waiting fork.
#[must_use]
pub(crate) struct Delay(Option<RwLockReadGuard<'static, ()>>);

/// Makes forks wait until the result is dropped. Take it before a lock that a child may need,
/// and run none of the host's code meanwhile, its logger included.
pub(crate) fn delay() -> Delay {
    let is_nested = IS_DELAYING.replace(true);
    Delay((!is_nested).then(|| FORK_LOCK.read().unwrap_or_else(PoisonError::into_inner)))
}

fn try_delay() -> Option<Delay> {
    if IS_DELAYING.get() {
        return Some(Delay(None));
    }
    let guard = unpoisoned(FORK_LOCK.try_read())?;
    IS_DELAYING.set(true);
    Some(Delay(Some(guard)))
}

impl Drop for Delay {
    fn drop(&mut self) {
        if self.0.is_some() {
            IS_DELAYING.set(false);
        }
    }
}

/// A mutex guard that also makes forks wait, so no child inherits the mutex locked. The fields are
/// dropped in this order.
pub(crate) struct Locked<'m, T>(MutexGuard<'m, T>, #[expect(dead_code)] Delay);

/// Locks a mutex under a [`delay`].
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> Locked<'_, T> {
    let delay = delay();
    Locked(crate::os::lock(mutex), delay)
}

/// Like [`lock`], but returns `None` if it would have to wait.
pub(crate) fn try_lock<T>(mutex: &Mutex<T>) -> Option<Locked<'_, T>> {
    let delay = try_delay()?;
    Some(Locked(unpoisoned(mutex.try_lock())?, delay))
}

/// Returns the guard of a lock that was free, even if a panic has poisoned it.
pub(crate) fn unpoisoned<G>(tried: Result<G, TryLockError<G>>) -> Option<G> {
    match tried {
        Ok(guard) => Some(guard),
        Err(TryLockError::Poisoned(error)) => Some(error.into_inner()),
        Err(TryLockError::WouldBlock) => None,
    }
}

impl<T> Deref for Locked<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for Locked<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

/// A value that owns threads, processes or a driver. A child of `fork` can neither use it nor shut
/// it down, so the child leaks it.
pub(crate) struct Uninherited<T> {
    value: ManuallyDrop<T>,
    generation: u64,
}

impl<T> Uninherited<T> {
    pub fn new(value: T) -> Self {
        Self { value: ManuallyDrop::new(value), generation: generation() }
    }

    pub fn is_ours(&self) -> bool {
        self.generation == generation()
    }
}

impl<T> Deref for Uninherited<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> Drop for Uninherited<T> {
    fn drop(&mut self) {
        if self.is_ours() {
            // SAFETY: this is the only place that drops the value, and nothing uses it afterwards.
            unsafe { ManuallyDrop::drop(&mut self.value) };
        }
    }
}

/// Returns the number of forks between this process and the one that first opened a store.
pub(crate) fn generation() -> u64 {
    GENERATION.load(Ordering::Relaxed)
}

/// Tells `watcher` of every fork for as long as it lives.
pub(crate) fn watch<W: Watcher + 'static>(watcher: W) -> Arc<W> {
    static HANDLERS: Once = Once::new();
    HANDLERS.call_once(|| {
        // SAFETY: the handlers are plain functions that last as long as this library.
        unsafe {
            libc::pthread_atfork(Some(prepare), Some(resume), Some(resume_in_child));
            libc::atexit(exiting);
        }
    });
    let watcher = Arc::new(watcher);
    let mut watchers = lock(&WATCHERS);
    watchers.retain(|it| it.strong_count() > 0);
    watchers.push(Arc::<W>::downgrade(&watcher));
    watcher
}

fn each_watcher(tell: impl Fn(&dyn Watcher)) {
    lock(&WATCHERS).iter().filter_map(Weak::upgrade).for_each(|it| tell(&*it));
}

/// Flushes every watcher of this process, as its exit does.
pub(crate) fn flush_watchers() {
    let watchers = Vec::from_iter(lock(&WATCHERS).iter().filter_map(Weak::upgrade));
    watchers.iter().for_each(|it| it.flush());
}

/// Many hosts keep their handle in a global, and never drop it.
extern "C" fn exiting() {
    // A signal handler may exit on a thread that holds the locks which a watcher needs.
    if !IS_DELAYING.get() {
        flush_watchers();
    }
}

extern "C" fn prepare() {
    // A thread that forks inside a delay would deadlock on its own read lock.
    if !IS_DELAYING.replace(true) {
        let guard = FORK_LOCK.write().unwrap_or_else(PoisonError::into_inner);
        FORK_GUARD.set(Some(ManuallyDrop::new(guard)));
        each_watcher(|it| it.before_fork());
    }
}

extern "C" fn resume() {
    if let Some(guard) = FORK_GUARD.take() {
        IS_DELAYING.set(false);
        drop(ManuallyDrop::into_inner(guard));
    }
}

extern "C" fn resume_in_child() {
    GENERATION.fetch_add(1, Ordering::Relaxed);
    if let Some(guard) = FORK_GUARD.take() {
        each_watcher(|it| it.in_child());
        FORK_GUARD.set(Some(guard));
    }
    resume();
}
