//! Finds the user store's file for commands that have no handle, and keeps a shared one in step.

use std::path::PathBuf;
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};

use super::Globals;
use crate::os::paths;
use crate::store::{Intent, Replicator, SyncPaths};

#[derive(Default)]
pub(super) struct Sharing {
    read: OnceLock<PathBuf>,
    /// Set once a shared store may have gained rows.
    written: OnceLock<SyncPaths>,
}

impl Globals {
    pub(super) fn named_store(&self) -> Result<PathBuf> {
        let path = self.db.clone().or_else(|| paths::variable("FINDDB_DB"));
        let path = path.or_else(paths::default_store);
        path.context("there is no home directory: name a store with --db")
    }

    /// `None` if the user store is not shared.
    pub(super) fn place(&self, intent: Intent) -> Result<Option<SyncPaths>> {
        let directory = self.shared_dir.clone().or_else(|| paths::variable("FINDDB_SHARED_DIR"));
        Ok(SyncPaths::of(self.named_store().ok().as_deref(), directory.as_deref(), intent)?)
    }

    pub(super) fn store_to_read(&self) -> Result<PathBuf> {
        if let Some(path) = self.sharing.read.get() {
            return Ok(path.clone());
        }
        let Some(place) = self.place(if self.strict { Intent::Replay } else { Intent::Read })?
        else {
            return self.named_store();
        };
        let path = place.refreshed()?;
        Ok(self.sharing.read.get_or_init(|| path).clone())
    }

    pub(super) fn forbid_strict(&self) -> Result<()> {
        ensure!(!self.strict, "--strict writes nothing, and this command would");
        Ok(())
    }

    /// The command must end with [`Self::publish_after`].
    pub(super) fn store_to_write(&self) -> Result<PathBuf> {
        if let Some(place) = self.sharing.written.get() {
            return Ok(place.local.clone());
        }
        match self.place(Intent::Write)? {
            Some(place) => Ok(self.sharing.written.get_or_init(|| place).clone().refreshed()?),
            None => self.named_store(),
        }
    }

    /// Publishes what a command has written, however it ended.
    pub(super) fn publish_after<T>(&self, ending: Result<T>) -> Result<T> {
        if let Some(place) = self.sharing.written.get() {
            let (replicator, local) = (Replicator::new(place), place.local.display());
            replicator
                .publish()
                .with_context(|| format!("the rows are only on this host, in {local}"))?;
            replicator.compact_if_owed();
        }
        ending
    }
}
