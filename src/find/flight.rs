//! Lets one thread at a time measure a problem, so that threads which miss together share a Search.

use std::collections::HashMap;
use std::sync::{Condvar, Mutex, PoisonError};
use std::thread::{self, ThreadId};
use std::time::Duration;

use crate::search::Stop;
use crate::util::lock;

const HEARTBEAT: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct Flights {
    pilots: Mutex<HashMap<u128, ThreadId>>,
    landed: Condvar,
}

/// The right to measure one problem.
pub(super) struct Flight<'a> {
    flights: &'a Flights,
    problem: u128,
}

impl Flights {
    /// Waits for the right to measure. `None` if `stop` comes first, or if this thread holds the
    /// right already: a solver that looks its own problem up must not wait for itself.
    pub fn board(&self, problem: u128, stop: Stop<'_>) -> Option<Flight<'_>> {
        let me = thread::current().id();
        let mut pilots = lock(&self.pilots);
        while let Some(&pilot) = pilots.get(&problem) {
            if pilot == me || stop.is_due() {
                return None;
            }
            let woken = self.landed.wait_timeout(pilots, HEARTBEAT);
            pilots = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
        pilots.insert(problem, me);
        Some(Flight { flights: self, problem })
    }
}

impl Drop for Flight<'_> {
    fn drop(&mut self) {
        lock(&self.flights.pilots).remove(&self.problem);
        self.flights.landed.notify_all();
    }
}
