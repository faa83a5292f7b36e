//! The lock that lets only one CPU measurement run at a time in this process.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::{Condvar, Mutex};
use std::time::{Duration, Instant};

use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::os::{catch_panic, fork, lock};
use crate::{Error, Result};

/// How long a rayon worker waits for a holder that may in turn be waiting for that worker.
const TIMEOUT: Duration = Duration::from_secs(2);

/// The current holder of the lock.
#[derive(Clone, Copy, PartialEq)]
struct Holder {
    since: Instant,
    thread: std::thread::ThreadId,
    /// A child of `fork` inherits the lock but not the thread that would release it.
    process: u32,
    /// The holder needs no thread of the host's in order to finish.
    is_isolated: bool,
}

static HOLDER: Mutex<Option<Holder>> = Mutex::new(None);
static RELEASED: Condvar = Condvar::new();

thread_local! {
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
}

/// Releases the lock when dropped, unless it is nested in another guard. It must stay on its
/// thread.
struct Guard(Option<Holder>, PhantomData<*const ()>);

/// Keeps finddb's other CPU work waiting until the result is dropped. It may be nested.
///
/// The holder may run code that needs the host's rayon workers, so a worker that waited for ever
/// could deadlock. After [`TIMEOUT`] it takes the lock over, at the price of one noisy sample.
pub(crate) fn exclusive() -> impl Drop {
    acquire(false)
}

fn acquire(is_isolated: bool) -> Guard {
    if IS_INSIDE.replace(true) {
        return Guard(None, PhantomData);
    }
    let (process, is_worker) = (std::process::id(), rayon::current_thread_index().is_some());
    let must_wait = |holder: Holder| {
        let may_be_stuck = is_worker && !holder.is_isolated && holder.since.elapsed() >= TIMEOUT;
        holder.process == process && !may_be_stuck
    };
    let thread = std::thread::current().id();
    loop {
        let _unforked = fork::delay();
        let mut holder = lock(&HOLDER);
        if !holder.is_some_and(must_wait) {
            *holder = Some(Holder { since: Instant::now(), thread, process, is_isolated });
            return Guard(*holder, PhantomData);
        }
        drop(RELEASED.wait_timeout(holder, TIMEOUT / 40));
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        if self.0.is_some() {
            IS_INSIDE.set(false);
            fork::lock(&HOLDER).take_if(|holder| Some(*holder) == self.0);
            RELEASED.notify_one();
        }
    }
}

/// Runs `work` under the lock and on finddb's own rayon pool, where no job of the host's can run
/// between a solver's tasks.
pub(super) fn isolated<T: Send>(work: impl FnOnce() -> T + Send) -> Result<T> {
    let _guard = acquire(true);
    let pool = pool()?;
    let run = || catch_panic(|| pool.install(work));
    let is_hosts_worker =
        rayon::current_thread_index().is_some() && pool.current_thread_index().is_none();
    let result = if is_hosts_worker {
        // A worker that waits in `install` runs its own pool's jobs meanwhile.
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().spawn_scoped(scope, run);
            let thread = thread.map_err(|error| format!("could not start a thread: {error}"))?;
            thread.join().unwrap_or_else(|_| Err("lost a thread".into()))
        })
    } else {
        run()
    };
    result.map_err(|cause| Error::Device(format!("the CPU runner {cause}")))
}

/// Runs `work` on the caller's rayon pool. A child of `fork` may have inherited the global pool
/// without its threads, so there `work` runs on finddb's own pool.
pub(super) fn with_threads<T: Send>(work: impl FnOnce() -> T + Send) -> Result<T> {
    let is_safe = fork::generation() == 0 || rayon::current_thread_index().is_some();
    Ok(if is_safe { work() } else { pool()?.install(work) })
}

/// Returns finddb's pool. It starts on first use, and again in a child of `fork`, which inherits no
/// threads.
fn pool() -> Result<&'static ThreadPool> {
    static POOL: Mutex<Option<(u32, &'static ThreadPool)>> = Mutex::new(None);
    let mut current = fork::lock(&POOL);
    if let Some((_, pool)) = current.filter(|(process, _)| *process == std::process::id()) {
        return Ok(pool);
    }
    let pool = ThreadPoolBuilder::new()
        .num_threads(super::machine::threads())
        .thread_name(|index| format!("finddb-cpu-{index}"))
        // These threads only ever work for the lock's holder.
        .start_handler(|_| IS_INSIDE.set(true))
        .build()
        .map_err(|error| {
            Error::Device(format!("the CPU runner could not start its threads: {error}"))
        })?;
    Ok(current.insert((std::process::id(), Box::leak(Box::new(pool)))).1)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
    use std::sync::mpsc;

    use rayon::prelude::*;

    use super::*;

    #[test]
    fn it_nests_on_one_thread_and_into_the_pool() {
        let _outer = exclusive();
        drop(exclusive());
        let nested = || (0..8).into_par_iter().map(|at| isolated(|| at).unwrap()).sum::<u32>();
        assert_eq!(isolated(nested), Ok(28));
    }

    #[test]
    fn a_host_s_workers_take_turns() {
        let inside = AtomicUsize::new(0);
        let work = || {
            let others = inside.fetch_add(1, SeqCst);
            (0..4).into_par_iter().for_each(|_| std::thread::sleep(Duration::from_micros(200)));
            inside.fetch_sub(1, SeqCst);
            others
        };
        let host = ThreadPoolBuilder::new().num_threads(4).build().unwrap();
        let overlaps = || (0..32).into_par_iter().map(|_| isolated(work).unwrap()).sum::<usize>();
        assert_eq!(host.install(overlaps), 0);
    }

    #[test]
    fn a_holder_that_needs_a_waiting_worker_is_not_stuck() {
        let host = ThreadPoolBuilder::new().num_threads(1).build().unwrap();
        let (started, has_started) = mpsc::channel();
        let _guard = exclusive();
        host.spawn(move || {
            started.send(()).unwrap();
            drop(exclusive());
        });
        has_started.recv().unwrap();
        assert_eq!(host.install(|| 7), 7);
    }
}
