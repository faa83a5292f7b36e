//! Measures on a thread of the handle's own, while look-ups answer with what is known.

use std::collections::{HashSet, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use super::FindDb;
use super::cache::Key;
use super::handle::Shared;
use crate::os::fork::lock;
use crate::{Problem, Settings};

/// A request whose measuring was put off.
pub(super) struct Job {
    pub key: Key,
    pub problem: Problem,
    pub settings: Settings,
}

/// Shared by the host's handles. The last of them to go stops the thread.
#[derive(Default)]
pub(super) struct Background(Arc<Worker>);

#[derive(Default)]
struct Worker {
    queue: Mutex<Queue>,
    closing: AtomicBool,
}

#[derive(Default)]
struct Queue {
    waiting: VecDeque<Job>,
    /// The jobs that wait or run, and those that got nowhere and would not again.
    known: HashSet<Key>,
    is_served: bool,
    thread: Option<JoinHandle<()>>,
    /// A forked child has the queue, but not the thread.
    process: u32,
}

impl Queue {
    fn forget_the_parent(&mut self) {
        if self.process != std::process::id() {
            std::mem::forget(self.thread.take());
            *self = Self { process: std::process::id(), ..Self::default() };
        }
    }
}

impl Background {
    pub fn add(&self, shared: &Arc<Shared>, job: Job) {
        let mut queue = lock(&self.0.queue);
        queue.forget_the_parent();
        if queue.known.insert(job.key) {
            queue.waiting.push_back(job);
        }
        if queue.is_served || queue.waiting.is_empty() {
            return;
        }
        let (worker, db) = (self.0.clone(), FindDb::without_background(shared.clone()));
        let thread = thread::Builder::new().name("finddb-background".into());
        match thread.spawn(move || worker.serve(&db)) {
            Ok(thread) => (queue.thread, queue.is_served) = (Some(thread), true),
            Err(error) => log::warn!("cannot start a thread to measure in the background: {error}"),
        }
    }
}

impl Worker {
    fn serve(&self, db: &FindDb) {
        while let Some(Job { key, problem, settings }) = self.next() {
            let request = db.request(&problem).with(&settings).cancel_on(&self.closing);
            match if key.asked { request.search() } else { request.find() } {
                Ok(answer) if answer.is_provisional() && answer.measured() == 0 => {}
                Ok(_) => _ = lock(&self.queue).known.remove(&key),
                Err(error) => log::warn!("{problem} was not tuned in the background: {error}"),
            }
            // Provisional answers were cached on the promise of this job.
            db.shared.cache.invalidate(key.problem);
        }
    }

    fn next(&self) -> Option<Job> {
        let mut queue = lock(&self.queue);
        let job = queue.waiting.pop_front().filter(|_| !self.closing.load(Ordering::Relaxed));
        queue.is_served = job.is_some();
        job
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.0.closing.store(true, Ordering::Relaxed);
        let mut queue = lock(&self.0.queue);
        queue.forget_the_parent();
        let running = queue.thread.take().filter(|it| it.thread().id() != thread::current().id());
        drop(queue);
        // A driver that is still at work when the process exits may crash it.
        _ = running.map(JoinHandle::join);
    }
}
