//! Lets one thread at a time measure a problem, so that threads which miss together share a Search.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::{Condvar, Mutex};
use std::thread::{self, ThreadId};
use std::time::Duration;

use crate::os::{fork, lock};
use crate::search::Stop;

const HEARTBEAT: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct SingleFlight {
    /// By problem and process: a child of `fork` lacks the pilots that it inherits.
    pilots: Mutex<HashMap<(u128, u64), ThreadId>>,
    landed: Condvar,
}

/// The right to measure one problem.
pub(super) struct FlightGuard<'a> {
    single_flight: &'a SingleFlight,
    problem: u128,
}

impl SingleFlight {
    /// Waits for the right to measure. `None` if `stop` comes first, or if this thread holds the
    /// right already: a solver that looks its own problem up must not wait for itself.
    pub fn board(&self, problem: u128, stop: Stop<'_>) -> Option<FlightGuard<'_>> {
        let me = thread::current().id();
        loop {
            let _unforked = fork::delay();
            let mut pilots = lock(&self.pilots);
            match pilots.entry((problem, fork::generation())) {
                Entry::Vacant(seat) => {
                    seat.insert(me);
                    return Some(FlightGuard { single_flight: self, problem });
                }
                Entry::Occupied(pilot) if *pilot.get() == me || stop.is_due() => return None,
                Entry::Occupied(_) => drop(self.landed.wait_timeout(pilots, HEARTBEAT)),
            }
        }
    }
}

impl Drop for FlightGuard<'_> {
    fn drop(&mut self) {
        fork::lock(&self.single_flight.pilots).remove(&(self.problem, fork::generation()));
        self.single_flight.landed.notify_all();
    }
}
