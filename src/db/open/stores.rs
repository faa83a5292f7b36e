//! Opens a handle's stores, wherever they lie.

use std::path::{Path, PathBuf};

use crate::Result;
use crate::store::{Access, Intent, Layers, Store, SyncPaths, SyncThread};

/// Where the builder puts a user store that is not in memory.
pub(super) struct User {
    /// This is `None` if no file was named and there is no home directory.
    pub file: Option<PathBuf>,
    pub was_named: bool,
    pub directory: Option<PathBuf>,
}

pub(super) fn open(user: Option<User>, system: &[PathBuf], is_strict: bool) -> Result<Layers> {
    let system = system.iter().filter_map(|path| open_system(path, is_strict).transpose());
    let system = system.collect::<Result<_>>()?;
    let (user, sync_thread) = match user {
        None => (Store::in_memory()?, None),
        Some(user) if is_strict => (user.frozen()?, None),
        Some(user) => user.writable()?,
    };
    let mut layers = Layers::new(user, system);
    (layers.sync_thread, layers.is_frozen) = (sync_thread, is_strict);
    Ok(layers)
}

fn open_system(path: &Path, is_strict: bool) -> Result<Option<Store>> {
    match SyncPaths::readable(path, if is_strict { Intent::Replay } else { Intent::Read }) {
        file if is_strict => Store::system(&file?).map(Some),
        Ok(file) => Store::for_host(&file, Access::System, true).map(Some),
        Err(error) => {
            log::warn!("{error}; going on without it");
            Ok(None)
        }
    }
}

impl User {
    fn place(&self, intent: Intent) -> Result<Option<SyncPaths>> {
        SyncPaths::of(self.file.as_deref(), self.directory.as_deref(), intent)
    }

    fn frozen(self) -> Result<Store> {
        match self.place(Intent::Replay)?.map(SyncPaths::refreshed).transpose()?.or(self.file) {
            Some(file) => Store::open(&file, Access::Frozen),
            None => Store::in_memory(),
        }
    }

    fn writable(self) -> Result<(Store, Option<SyncThread>)> {
        let open = |file| Store::for_host(file, Access::User, self.was_named);
        Ok(match (&self.place(Intent::Write), &self.file) {
            (Ok(Some(place)), _) => {
                let store = open(&place.local)?;
                let sync_thread = SyncThread::start(&store, place);
                (store, Some(sync_thread))
            }
            (Ok(None), Some(file)) => (open(file)?, None),
            (Ok(None), None) => (Store::without_path("there is no home directory"), None),
            (Err(error), _) => (Store::without_path(error), None),
        })
    }
}
