//! Keeps a handle's store and its shared directory in step, without holding up look-ups.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::{Replicator, SyncPaths, Traffic};
use crate::Result;
use crate::os::fork::{self, lock};

/// The least and the most time between two rounds.
const REST: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(30)];
/// Within those, a rest takes this many times as long as the round, which spares a busy server.
const REST_RATIO: u32 = 20;

pub(crate) struct SyncThread(Arc<Route>);

struct Route {
    replicator: Replicator,
    shift: Mutex<Shift>,
    is_closing: AtomicBool,
    has_warned: AtomicBool,
}

/// There is a thread only while rounds are wanted, so an idle host leaves the server alone.
#[derive(Default)]
struct Shift {
    is_wanted: bool,
    is_served: bool,
    thread: Option<JoinHandle<()>>,
    /// A child of `fork` has all this, but not the thread.
    generation: u64,
}

impl Shift {
    fn forget_the_parent(&mut self) {
        if self.generation != fork::generation() {
            std::mem::forget(self.thread.take());
            *self = Self { generation: fork::generation(), ..Self::default() };
        }
    }
}

impl SyncThread {
    /// Returns after a first round. Trouble is one warning, and the rows wait for a later round.
    pub fn start(place: &SyncPaths) -> Self {
        let (shift, is_closing, has_warned) = Default::default();
        let route = Route { replicator: Replicator::new(place), shift, is_closing, has_warned };
        route.report(route.replicator.sync());
        Self(Arc::new(route))
    }

    /// Asks for a round soon.
    pub fn nudge(&self) {
        self.call_for_a_round(&mut lock(&self.0.shift));
    }

    /// The same, unless it would have to wait.
    pub fn nudge_in_passing(&self) {
        fork::try_lock(&self.0.shift).iter_mut().for_each(|shift| self.call_for_a_round(shift));
    }

    fn call_for_a_round(&self, shift: &mut Shift) {
        shift.forget_the_parent();
        shift.is_wanted = true;
        if !shift.is_served {
            let route = self.0.clone();
            let thread = thread::Builder::new().name("finddb-courier".into());
            shift.thread = thread.spawn(move || route.serve()).ok();
            shift.is_served = shift.thread.is_some();
        }
    }

    pub fn publish_or_warn(&self) {
        self.0.report(self.0.replicator.publish().map(|_| Traffic::default()));
    }

    pub fn receive_or_warn(&self) {
        self.0.report(self.0.replicator.receive());
    }

    pub fn replicator(&self) -> &Replicator {
        &self.0.replicator
    }
}

impl Route {
    fn serve(&self) {
        while self.takes_a_round() {
            let start = Instant::now();
            self.report(self.replicator.sync());
            let until = Instant::now() + (start.elapsed() * REST_RATIO).clamp(REST[0], REST[1]);
            while Instant::now() < until && !self.is_closing.load(Ordering::Acquire) {
                thread::park_timeout(until.saturating_duration_since(Instant::now()));
            }
        }
    }

    fn takes_a_round(&self) -> bool {
        let mut shift = lock(&self.shift);
        shift.is_served =
            std::mem::take(&mut shift.is_wanted) && !self.is_closing.load(Ordering::Acquire);
        shift.is_served
    }

    fn report(&self, outcome: Result<Traffic>) {
        let trouble = match &outcome {
            Ok(traffic) => {
                traffic.unreadable.first().map(|it| format!("{it}; going on without it"))
            }
            Err(error) => Some(format!("{error}; results stay on this host for now")),
        };
        if let Some(trouble) = trouble
            && !self.has_warned.swap(true, Ordering::Relaxed)
        {
            log::warn!("{trouble}");
        }
    }
}

impl Drop for SyncThread {
    fn drop(&mut self) {
        self.0.is_closing.store(true, Ordering::Release);
        let mut shift = lock(&self.0.shift);
        shift.forget_the_parent();
        let running = shift.thread.take();
        drop(shift);
        if let Some(running) = running {
            running.thread().unpark();
            _ = running.join();
        }
        self.publish_or_warn();
        self.0.replicator.compact_if_owed();
    }
}
