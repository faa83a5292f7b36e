//! A writable user store over read-only system stores.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering};

use super::{Depth, Store};
use crate::Result;
use crate::record::{Decided, Decision, Record, RowId, Rows, today};

/// The stores behind one handle, and the run that its rows belong to.
pub(crate) struct Layers {
    pub user: Store,
    pub system: Vec<Store>,
    run: u64,
    next_seq: AtomicU64,
}

impl Layers {
    pub fn new(user: Store, system: Vec<Store>) -> Self {
        let run = RandomState::new().hash_one((std::process::id(), std::time::SystemTime::now()));
        Self { user, system, run, next_seq: AtomicU64::new(0) }
    }

    /// The user store, then the system stores.
    pub fn iter(&self) -> impl Iterator<Item = &Store> {
        std::iter::once(&self.user).chain(&self.system)
    }

    /// A problem's record in each store, the user's first.
    pub fn records(&self, key: &str, depth: Depth) -> Result<Vec<Record>> {
        self.iter().map(|store| store.record(key, depth)).collect()
    }

    /// An id that no other row has, here or anywhere.
    pub fn new_id(&self) -> RowId {
        RowId { run: self.run, seq: self.next_seq.fetch_add(1, Ordering::Relaxed) }
    }

    /// Adds rows to the user store, all or none.
    pub fn append(&self, key: &str, rows: &Rows) -> Result<()> {
        self.user.append(key, rows)
    }

    /// Adds decisions to the user store, all or none.
    pub fn decide(&self, key: &str, decisions: impl IntoIterator<Item = Decision>) -> Result<()> {
        let row = |decision| Decided { id: self.new_id(), date: today(), decision };
        let decisions = decisions.into_iter().map(row).collect();
        self.append(key, &Rows { decisions, ..Rows::default() })
    }

    /// Whether another handle or process has written to any store since the last call.
    pub fn have_changed(&self) -> bool {
        self.iter().filter(|store| store.has_changed()).count() > 0
    }
}
