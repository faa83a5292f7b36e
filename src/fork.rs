//! Keeps a host's `fork` from copying a held lock or an open store into its child.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{
    Arc, Mutex, Once, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard, TryLockError, Weak,
};

use crate::util::lock;

/// State that must not cross a fork as it is. No thread is in a [`delay`] when these are called.
pub(crate) trait Watcher: Send + Sync {
    fn before_fork(&self) {}
    fn in_child(&self) {}
}

static GATE: RwLock<()> = RwLock::new(());
static WATCHERS: Mutex<Vec<Weak<dyn Watcher>>> = Mutex::new(Vec::new());
static GENERATION: AtomicU64 = AtomicU64::new(0);

// Neither has a destructor, so both still work while a thread ends.
thread_local! {
    static IS_DELAYING: Cell<bool> = const { Cell::new(false) };
    static CLOSED_GATE: Cell<Option<ManuallyDrop<RwLockWriteGuard<'static, ()>>>> =
        const { Cell::new(None) };
}

/// Holds nothing when it is nested in another.
#[must_use]
pub(crate) struct Delay(Option<RwLockReadGuard<'static, ()>>);

/// Makes forks wait until the result is dropped. Take it before a lock that a child may need,
/// and run none of the host's code meanwhile, its logger included.
pub(crate) fn delay() -> Delay {
    let is_nested = IS_DELAYING.replace(true);
    Delay((!is_nested).then(|| GATE.read().unwrap_or_else(PoisonError::into_inner)))
}

/// As [`delay`], but `None` if a fork is under way.
pub(crate) fn try_delay() -> Option<Delay> {
    if IS_DELAYING.get() {
        return Some(Delay(None));
    }
    let guard = match GATE.try_read() {
        Ok(guard) => guard,
        Err(TryLockError::Poisoned(error)) => error.into_inner(),
        Err(TryLockError::WouldBlock) => return None,
    };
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

/// How many forks lie between this process and the one that first opened a store.
pub(crate) fn generation() -> u64 {
    GENERATION.load(Ordering::Relaxed)
}

/// Tells `watcher` of every fork for as long as it lives.
pub(crate) fn watch<W: Watcher + 'static>(watcher: W) -> Arc<W> {
    static HANDLERS: Once = Once::new();
    HANDLERS.call_once(|| {
        // SAFETY: the handlers are plain functions that last as long as this library.
        unsafe { libc::pthread_atfork(Some(prepare), Some(resume), Some(resume_in_child)) };
    });
    let watcher = Arc::new(watcher);
    let _unforked = delay();
    let mut watchers = lock(&WATCHERS);
    watchers.retain(|it| it.strong_count() > 0);
    watchers.push(Arc::<W>::downgrade(&watcher));
    watcher
}

fn each_watcher(tell: impl Fn(&dyn Watcher)) {
    lock(&WATCHERS).iter().filter_map(Weak::upgrade).for_each(|it| tell(&*it));
}

extern "C" fn prepare() {
    // A fork from inside a delay could only wait for itself.
    if !IS_DELAYING.replace(true) {
        let gate = GATE.write().unwrap_or_else(PoisonError::into_inner);
        CLOSED_GATE.set(Some(ManuallyDrop::new(gate)));
        each_watcher(|it| it.before_fork());
    }
}

extern "C" fn resume() {
    if let Some(gate) = CLOSED_GATE.take() {
        IS_DELAYING.set(false);
        drop(ManuallyDrop::into_inner(gate));
    }
}

extern "C" fn resume_in_child() {
    GENERATION.fetch_add(1, Ordering::Relaxed);
    if let Some(gate) = CLOSED_GATE.take() {
        each_watcher(|it| it.in_child());
        CLOSED_GATE.set(Some(gate));
    }
    resume();
}
