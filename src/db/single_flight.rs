//! Lets one thread at a time measure a problem, so that threads which miss together share a Search.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::{Condvar, Mutex};
use std::thread::{self, ThreadId};
use std::time::Duration;

use crate::os::{fork, lock};
use crate::search::Stop;

/// A waiting thread looks this often at its deadline and its cancel flag.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct SingleFlight {
    /// The thread that measures each problem. The key includes the process, since a child of `fork`
    /// inherits the map but not the threads.
    owners: Mutex<HashMap<(u128, u64), ThreadId>>,
    released: Condvar,
}

/// The right to measure one problem.
pub(super) struct FlightGuard<'a> {
    single_flight: &'a SingleFlight,
    problem: u128,
}

impl SingleFlight {
    /// Waits for the right to measure. Returns `None` if `stop` comes first, or if this thread holds the
    /// right already: a solver that looks its own problem up must not wait for itself.
    pub fn acquire(&self, problem: u128, stop: Stop<'_>) -> Option<FlightGuard<'_>> {
        let me = thread::current().id();
        loop {
            let _unforked = fork::delay();
            let mut owners = lock(&self.owners);
            match owners.entry((problem, fork::generation())) {
                Entry::Vacant(entry) => {
                    entry.insert(me);
                    return Some(FlightGuard { single_flight: self, problem });
                }
                Entry::Occupied(owner) if *owner.get() == me || stop.is_due() => return None,
                Entry::Occupied(_) => drop(self.released.wait_timeout(owners, POLL_INTERVAL)),
            }
        }
    }
}

impl Drop for FlightGuard<'_> {
    fn drop(&mut self) {
        fork::lock(&self.single_flight.owners).remove(&(self.problem, fork::generation()));
        self.single_flight.released.notify_all();
    }
}
