//! When a call must stop measuring, and how its waits for a device learn of that.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::abort::OnDrop;
use crate::{Error, Result};

/// A wait lasts this long even after the stop, so that a call on a device that is shared in turns
/// can still finish what it has begun.
const MIN_WAIT: Duration = Duration::from_millis(100);
/// A look-up that has not asked for a Search answers with a guess after waiting this long.
const MAX_LOOKUP_WAIT: Duration = Duration::from_secs(30);

/// The deadline and the cancel flag, either of which ends all measuring at once.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Stop<'a> {
    pub deadline: Option<Instant>,
    pub cancel: Option<&'a AtomicBool>,
}

/// The limits of the call that a thread is measuring for.
#[derive(Clone, Copy)]
struct Limits {
    deadline: Option<Instant>,
    cancel: *const AtomicBool,
    may_guess: bool,
    has_given_up: bool,
}

// The limits belong to the thread, because a host's measurer takes the device lock from its own code.
thread_local!(static LIMITS: Cell<Option<Limits>> = const { Cell::new(None) });

impl Stop<'_> {
    pub fn is_due(&self) -> bool {
        self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
            || self.cancel.is_some_and(|flag| flag.load(Ordering::Relaxed))
    }

    /// Fails with [`out_of_time`] once the stop is due, to end a long preparation.
    pub fn require_time(&self) -> Result<()> {
        if self.is_due() { Err(out_of_time()) } else { Ok(()) }
    }

    /// Runs `body`, in which [`gives_up`] follows this stop. A call that `may_guess` has its waits
    /// limited even without one. Also returns whether a wait gave up.
    pub fn limit_waits<T>(self, may_guess: bool, body: impl FnOnce() -> T) -> (T, bool) {
        let cancel = self.cancel.map_or(std::ptr::null(), std::ptr::from_ref);
        let limits = Limits { deadline: self.deadline, cancel, may_guess, has_given_up: false };
        let outer = LIMITS.replace(Some(limits));
        let _restore = OnDrop(|| LIMITS.set(outer));
        (body(), has_given_up())
    }
}

/// The error of a preparation that the stop has ended. It is no fault, so no host gets to see it.
pub(crate) fn out_of_time() -> Error {
    Error::Device("there was no time left to prepare the problem".into())
}

/// Gives `body` the stop of the call that this thread is measuring for, to pass to other threads.
pub(crate) fn with_current<T>(body: impl FnOnce(Stop<'_>) -> T) -> T {
    let stop = LIMITS.get().map(|limits| {
        // SAFETY: the pointer is null or borrowed by `limit_waits`, which removes it before it
        // returns, and so after `body` has.
        Stop { deadline: limits.deadline, cancel: unsafe { limits.cancel.as_ref() } }
    });
    body(stop.unwrap_or_default())
}

/// Whether this thread must abandon a wait that has lasted so long. Once it has abandoned one, it
/// abandons every later wait of the same call. `is_stuck` says that a long wait has failed before.
pub(crate) fn gives_up(waited: Duration, is_stuck: bool) -> bool {
    let Some(mut limits) = LIMITS.get() else { return false };
    let would_rather_guess = limits.may_guess && (is_stuck || waited >= MAX_LOOKUP_WAIT);
    limits.has_given_up |=
        waited >= MIN_WAIT && (would_rather_guess || with_current(|stop| stop.is_due()));
    LIMITS.set(Some(limits));
    limits.has_given_up
}

/// Whether a wait of this call was abandoned, so that what fails now is no candidate's fault.
pub(crate) fn has_given_up() -> bool {
    LIMITS.get().is_some_and(|limits| limits.has_given_up)
}
