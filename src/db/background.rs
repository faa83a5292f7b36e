//! Measures on a background thread, while look-ups answer with what is known.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use super::FindDb;
use super::cache::Key;
use super::handle::Shared;
use crate::os::thread::{OnDemandThread, Worker};
use crate::{Problem, Settings};

/// At most this many jobs wait, and this many that failed are remembered.
const MAX_JOBS: usize = 4096;

/// A request whose measuring was deferred.
pub(super) struct Job {
    pub key: Key,
    pub problem: Problem,
    pub settings: Settings,
}

/// The clones of a handle share this. The last one to be dropped joins the thread, because a GPU
/// driver that is still at work when the process exits may crash it.
#[derive(Default)]
pub(super) struct Background(OnDemandThread<Queue>);

#[derive(Default)]
struct Queue {
    waiting: VecDeque<Job>,
    /// The jobs that wait or run, and those that failed or measured nothing and would do so again.
    known: HashSet<Key>,
}

impl Background {
    /// Returns false if there is no room for the job, which a later look-up must then offer again.
    pub fn add(&self, shared: &Arc<Shared>, job: Job) -> bool {
        let mut has_room = true;
        let add = |queue: &mut Queue| {
            if queue.known.len() >= 2 * MAX_JOBS {
                queue.known = queue.waiting.iter().map(|it| it.key).collect();
            }
            has_room = queue.waiting.len() < MAX_JOBS || queue.known.contains(&job.key);
            if has_room && queue.known.insert(job.key) {
                queue.waiting.push_back(job);
            }
            !queue.waiting.is_empty()
        };
        let db = FindDb::without_background(shared.clone());
        if let Err(error) = self.0.submit("finddb-background", add, move |it| serve(it, &db)) {
            log::warn!("cannot start a thread to measure in the background: {error}");
        }
        has_room
    }
}

fn serve(worker: &Worker<Queue>, db: &FindDb) {
    while let Some(Job { key, problem, settings }) = worker.next(|it| it.waiting.pop_front()) {
        let request = db.request(&problem).with(&settings).cancel_on(&worker.stopping);
        match if key.asked { request.search() } else { request.find() } {
            Ok(answer) if answer.is_provisional() && answer.measured() == 0 => {}
            Ok(_) => worker.update(|queue| _ = queue.known.remove(&key)),
            Err(error) => log::warn!("{problem} was not tuned in the background: {error}"),
        }
        // The provisional answers in the cache were valid only until this job ended.
        db.shared.cache.invalidate(key.problem);
    }
}
