//! Says which config is running, so that an abort is held against the right one.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use crate::Config;
use crate::os::abort::{AbortNote, OnDrop, armed};
use crate::record::stored_text;

type NoteFn = dyn Fn(&Config) -> Option<AbortNote>;

/// What it takes to run configs of one solver on one problem.
pub(crate) struct Attempts {
    /// Returns the note that stores a config's crash.
    pub note_for: Box<NoteFn>,
    /// The configs that have crashed before.
    pub crashed: Vec<Arc<str>>,
}

thread_local!(static CURRENT: RefCell<Option<Rc<Attempts>>> = const { RefCell::new(None) });

impl Attempts {
    /// Runs `body`, which runs `config` unless it calls [`attempt`] to say otherwise.
    pub fn run<T>(self, config: &Config, body: impl FnOnce() -> T) -> T {
        let note = (self.note_for)(config);
        let outer = CURRENT.replace(Some(Rc::new(self)));
        let _restore = OnDrop(|| _ = CURRENT.replace(outer.clone()));
        armed(note, body)
    }
}

/// Runs a witness from within a [`Measurer`](crate::Measurer)'s method, or with `None` a reference.
///
/// If the process aborts meanwhile, as it does when a kernel faults on AMD, that is held against
/// `config` and not against the config being checked. If `config` has crashed before, nothing runs
/// and the result is `None`.
pub fn attempt<T>(config: Option<&Config>, run: impl FnOnce() -> T) -> Option<T> {
    let current = CURRENT.with_borrow(Option::clone);
    match current.zip(config) {
        Some((attempts, config)) if attempts.crashed.contains(&stored_text(config)) => None,
        known => Some(armed(known.and_then(|(it, config)| (it.note_for)(config)), run)),
    }
}
