//! Keeps a handle's store and its shared directory in step, without holding up look-ups.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::{Replicator, SyncPaths, Traffic};
use crate::Result;
use crate::os::thread::{OnDemandThread, Worker};
use crate::store::Store;

const THREAD_NAME: &str = "finddb-sync";
/// The pause after a sync is this many times as long as the sync took, within the two limits
/// below. A host thus backs off from a slow server, and keeps it busy for about 5% of the time.
const PAUSE_RATIO: u32 = 20;
const MIN_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(30);

pub(crate) struct SyncThread {
    syncer: Arc<Syncer>,
    /// The queue says whether a sync is wanted. An idle host has no thread and sends no requests.
    thread: OnDemandThread<bool>,
}

/// A replicator that logs its first failure and no later one.
struct Syncer {
    replicator: Replicator,
    has_warned: AtomicBool,
}

impl SyncThread {
    /// Returns after a first sync. If that fails, it warns, and the rows wait for a later one.
    pub fn start(store: &Store, paths: &SyncPaths) -> Self {
        let syncer =
            Syncer { replicator: Replicator::beside(store, paths), has_warned: false.into() };
        syncer.report(syncer.replicator.sync());
        Self { syncer: Arc::new(syncer), thread: OnDemandThread::default() }
    }

    /// Asks for a sync soon. If no thread can be started, the next request tries again.
    pub fn request_sync(&self) {
        let syncer = self.syncer.clone();
        _ = self.thread.submit(THREAD_NAME, want_sync, move |worker| syncer.serve(worker));
    }

    /// Like [`Self::request_sync`], but does nothing if it would have to wait for a lock.
    pub fn try_request_sync(&self) {
        let syncer = self.syncer.clone();
        _ = self.thread.try_submit(THREAD_NAME, want_sync, move |worker| syncer.serve(worker));
    }

    pub fn publish_or_warn(&self) {
        self.syncer.report(self.replicator().publish().map(|_| Traffic::default()));
    }

    pub fn receive_or_warn(&self) {
        self.syncer.report(self.replicator().receive());
    }

    pub fn replicator(&self) -> &Replicator {
        &self.syncer.replicator
    }
}

fn want_sync(is_wanted: &mut bool) -> bool {
    *is_wanted = true;
    true
}

impl Syncer {
    fn serve(&self, worker: &Worker<bool>) {
        while worker.next(|is_wanted| std::mem::take(is_wanted).then_some(())).is_some() {
            let start = Instant::now();
            self.report(self.replicator.sync());
            worker.sleep((start.elapsed() * PAUSE_RATIO).clamp(MIN_PAUSE, MAX_PAUSE));
        }
    }

    fn report(&self, outcome: Result<Traffic>) {
        let warning = match outcome.as_ref().map(|traffic| traffic.unreadable.first()) {
            Ok(None) => return,
            Ok(Some((_, cause))) => format!("{cause}; going on without it"),
            Err(error) => format!("{error}; results stay on this node for now"),
        };
        if !self.has_warned.swap(true, Ordering::Relaxed) {
            log::warn!("{warning}");
        }
    }
}

impl Drop for SyncThread {
    fn drop(&mut self) {
        self.thread.stop();
        self.publish_or_warn();
        self.replicator().compact_if_owed();
    }
}
