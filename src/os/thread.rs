//! A thread that runs only while it has work, and that a child of `fork` starts anew.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::fork::{self, Locked};

/// Owns a queue of type `Q` and the thread that serves it. Dropping it joins the thread.
#[derive(Default)]
pub(crate) struct OnDemandThread<Q: Default>(Arc<Worker<Q>>);

/// The thread's own view of its [`OnDemandThread`].
#[derive(Default)]
pub(crate) struct Worker<Q> {
    state: Mutex<State<Q>>,
    /// The owner sets this when the thread must end.
    pub stopping: AtomicBool,
}

#[derive(Default)]
struct State<Q> {
    queue: Q,
    /// A thread will look at the queue again. It clears this under the lock with which it finds
    /// the queue empty, so no work is left without a thread.
    is_running: bool,
    thread: Option<JoinHandle<()>>,
    /// The [`fork::generation`] that the other fields belong to.
    generation: u64,
}

impl<Q: Default + Send + 'static> OnDemandThread<Q> {
    /// Lets `add` change the queue and say whether it holds work. If it does and no thread runs,
    /// a new one runs `serve`, which must call [`Worker::next`] until that returns `None`.
    pub fn submit(
        &self,
        name: &str,
        add: impl FnOnce(&mut Q) -> bool,
        serve: impl FnOnce(&Worker<Q>) + Send + 'static,
    ) -> io::Result<()> {
        self.submit_locked(fork::lock(&self.0.state), name, add, serve)
    }

    /// Like [`Self::submit`], but does nothing if it would have to wait for a lock.
    pub fn try_submit(
        &self,
        name: &str,
        add: impl FnOnce(&mut Q) -> bool,
        serve: impl FnOnce(&Worker<Q>) + Send + 'static,
    ) -> io::Result<()> {
        fork::try_lock(&self.0.state).map_or(Ok(()), |it| self.submit_locked(it, name, add, serve))
    }

    fn submit_locked(
        &self,
        mut state: Locked<'_, State<Q>>,
        name: &str,
        add: impl FnOnce(&mut Q) -> bool,
        serve: impl FnOnce(&Worker<Q>) + Send + 'static,
    ) -> io::Result<()> {
        state.reset_after_fork();
        if add(&mut state.queue) && !state.is_running {
            let (worker, builder) = (self.0.clone(), thread::Builder::new().name(name.into()));
            state.thread = Some(builder.spawn(move || serve(&worker))?);
            state.is_running = true;
        }
        Ok(())
    }
}

impl<Q: Default> OnDemandThread<Q> {
    /// Tells the thread to end and waits for it, unless the caller is that thread.
    pub fn stop(&self) {
        self.0.stopping.store(true, Ordering::Release);
        let mut state = fork::lock(&self.0.state);
        state.reset_after_fork();
        let running = state.thread.take().filter(|it| it.thread().id() != thread::current().id());
        drop(state);
        if let Some(running) = running {
            running.thread().unpark();
            _ = running.join();
        }
    }
}

impl<Q: Default> Drop for OnDemandThread<Q> {
    fn drop(&mut self) {
        self.stop();
    }
}

impl<Q> Worker<Q> {
    /// Takes the next piece of work from the queue. After `None`, the thread must end.
    pub fn next<T>(&self, take: impl FnOnce(&mut Q) -> Option<T>) -> Option<T> {
        let mut state = fork::lock(&self.state);
        let work = take(&mut state.queue).filter(|_| !self.stopping.load(Ordering::Acquire));
        state.is_running = work.is_some();
        work
    }

    pub fn update(&self, change: impl FnOnce(&mut Q)) {
        change(&mut fork::lock(&self.state).queue);
    }

    /// Sleeps for `time`, or until the owner stops the thread.
    pub fn sleep(&self, time: Duration) {
        let until = Instant::now() + time;
        while Instant::now() < until && !self.stopping.load(Ordering::Acquire) {
            thread::park_timeout(until.saturating_duration_since(Instant::now()));
        }
    }
}

impl<Q: Default> State<Q> {
    /// A child inherits the queue and the handle, but not the thread. The work stays the parent's.
    fn reset_after_fork(&mut self) {
        if self.generation != fork::generation() {
            std::mem::forget(self.thread.take());
            *self = Self { generation: fork::generation(), ..Self::default() };
        }
    }
}
