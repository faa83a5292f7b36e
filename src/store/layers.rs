//! A writable user store over read-only system stores.

use std::sync::Mutex;

use super::{Depth, Store, SyncThread};
use crate::Result;
use crate::os::fork::{self, lock};
use crate::record::{Decided, Decision, Record, RowId, Rows};

/// The stores behind one handle, and the run that its rows belong to.
pub(crate) struct Layers {
    pub user: Store,
    pub system: Vec<Store>,
    /// The thread exists if the user store has a shared directory. This field is dropped after
    /// `user`, so the thread publishes the store's last rows.
    pub sync_thread: Option<SyncThread>,
    /// The handle is in strict replay.
    pub is_frozen: bool,
    /// The last id that was given out, and the generation of the process that gave it.
    last_id: Mutex<Option<(RowId, u64)>>,
}

impl Layers {
    pub fn new(user: Store, system: Vec<Store>) -> Self {
        Self { user, system, sync_thread: None, is_frozen: false, last_id: Mutex::default() }
    }

    /// The user store, then the system stores.
    pub fn iter(&self) -> impl Iterator<Item = &Store> {
        std::iter::once(&self.user).chain(&self.system)
    }

    /// A problem's record in each store, the user's first.
    pub fn records(&self, key: &str, depth: Depth) -> Result<Vec<Record>> {
        let record = |store: &Store| match store.record(key, depth)? {
            // Without the damaged rows, strict replay could give another winner.
            record if self.is_frozen && record.damaged > 0 => Err(store.damaged_rows(key)),
            record => Ok(record),
        };
        self.iter().map(record).collect()
    }

    /// Returns an id that no other row in any store has. A child of `fork` starts a new run.
    pub fn new_id(&self) -> RowId {
        let mut last = lock(&self.last_id);
        let id = match *last {
            Some((id, generation)) if generation == fork::generation() => {
                RowId { seq: id.seq + 1, ..id }
            }
            _ => RowId { run: crate::os::unique_id() as u64, seq: 0 },
        };
        last.insert((id, fork::generation())).0
    }

    /// Adds rows with ids from [`Self::new_id`] to the user store, all or none.
    pub fn append(&self, key: &str, rows: &Rows) -> Result<()> {
        self.user.append_new(key, rows)?;
        if let Some(sync_thread) = &self.sync_thread {
            // A host may exit without dropping its handle, so a decision is published at once.
            if !rows.decisions.is_empty() {
                sync_thread.publish_or_warn();
            }
            sync_thread.request_sync();
        }
        Ok(())
    }

    /// Adds decisions to the user store, all or none.
    pub fn decide(&self, key: &str, decisions: impl IntoIterator<Item = Decision>) -> Result<()> {
        let row = |decision| Decided::now(self.new_id(), decision);
        let decisions = decisions.into_iter().map(row).collect();
        self.append(key, &Rows { decisions, ..Rows::default() })
    }

    /// Whether another handle or process has written to any store since the last call.
    pub fn have_changed(&self) -> bool {
        self.sync_thread.iter().for_each(SyncThread::try_request_sync);
        self.iter().filter(|store| store.has_changed()).count() > 0
    }
}
