//! Opens stores for `db-admin`. Unlike a look-up, it never goes on from memory.

use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::cli::Globals;
use crate::os::paths;
use crate::record::{Decided, Decision, Record, RowId, Rows, today};
use crate::store::{Depth, Store, SyncPaths};
use crate::{FindDb, Settings};

/// The user store and the system stores, all opened for reading only.
pub(super) struct Stores {
    /// The user's comes first. It is empty if only system stores exist.
    layers: Vec<Store>,
    has_user: bool,
}

impl Stores {
    /// The stores that a look-up would read. The user's may be missing if there is another.
    pub fn open(globals: &Globals) -> Result<Self> {
        Self::new(globals, system_paths(globals).is_empty())
    }

    /// For a command that may be the first to write, or to which no store is just a miss.
    pub fn open_or_empty(globals: &Globals) -> Result<Self> {
        Self::new(globals, false)
    }

    fn new(globals: &Globals, needs_user: bool) -> Result<Self> {
        let user = existing_user_path(globals, needs_user)?;
        let mut layers = vec![user.as_deref().map_or_else(|| Ok(Store::in_memory()?), read_only)?];
        for path in system_paths(globals) {
            layers.push(read_only(&path)?);
        }
        Ok(Self { layers, has_user: user.is_some() })
    }

    /// A mistyped path would otherwise look like a store that lacks everything.
    pub fn note_if_empty(&self, globals: &Globals) {
        if let (true, Ok(path)) = (self.files().is_empty(), user_path(globals)) {
            log::warn!("store {}: there is no such file", path.display());
        }
    }

    /// A problem's whole record in each layer.
    pub fn records(&self, key: &str) -> Result<Vec<Record>> {
        self.layers.iter().map(|store| Ok(store.record(key, Depth::Whole)?)).collect()
    }

    /// Every layer, in the order that ranking expects.
    pub fn layers(&self) -> Vec<&Store> {
        self.layers.iter().collect()
    }

    /// The layers that are files.
    pub fn files(&self) -> Vec<&Store> {
        self.layers.iter().skip(usize::from(!self.has_user)).collect()
    }
}

/// A handle for its device, solvers and settings. It opens the device that `--device` names, or
/// the present one, and cannot write to `stores`, in which it looks for recorded targets.
pub(super) fn handle(globals: &Globals, stores: &[&Store], settings: Settings) -> Result<FindDb> {
    let files = stores.iter().map(|store| store.path()).filter(|path| path.exists());
    let builder = files.fold(globals.builder().in_memory(), |it, path| it.system_store(path));
    Ok(builder.settings(settings).open()?)
}

/// Where the user store is, or would be. For one that is shared, that is on this host.
pub(super) fn user_path(globals: &Globals) -> Result<PathBuf> {
    globals.store_to_read()
}

/// The files that [`Stores::open`] would open.
pub(super) fn paths(globals: &Globals) -> Result<Vec<PathBuf>> {
    let system = system_paths(globals);
    Ok(existing_user_path(globals, system.is_empty())?.into_iter().chain(system).collect())
}

fn existing_user_path(globals: &Globals, is_needed: bool) -> Result<Option<PathBuf>> {
    if !is_needed && globals.named_store().is_err() {
        return Ok(None);
    }
    // A path that cannot be looked at is kept, so that opening it says why.
    let may_exist = |path: &PathBuf| path.try_exists().unwrap_or(true);
    Ok(Some(user_path(globals)?).filter(|path| is_needed || may_exist(path)))
}

pub(super) fn system_paths(globals: &Globals) -> Vec<PathBuf> {
    match paths::variable("FINDDB_SYSTEM_DB").filter(|_| globals.system_db.is_empty()) {
        Some(list) => {
            std::env::split_paths(&list).filter(|path| !path.as_os_str().is_empty()).collect()
        }
        None => globals.system_db.clone(),
    }
}

/// A store that must exist, and that stays as it is.
pub(super) fn read_only(path: &Path) -> Result<Store> {
    let path = SyncPaths::readable(path)?;
    require_file(&path)?;
    Ok(Store::system(&path)?)
}

fn require_file(path: &Path) -> Result<()> {
    let name = path.display();
    let exists = path.try_exists().with_context(|| format!("store {name}"))?;
    ensure!(exists, "store {name}: there is no such file");
    ensure!(!path.is_dir(), "store {name}: it is a directory");
    Ok(())
}

/// The user store, for a command that adds rows. Its file is made with the first of them.
pub(super) fn writable(globals: &Globals) -> Result<Store> {
    globals.forbid_strict()?;
    Ok(Store::user(&globals.store_to_write()?)?)
}

/// Gives the decisions of one command their ids.
pub(super) struct Author(RowId);

impl Author {
    pub fn new() -> Self {
        let run = RandomState::new().hash_one((std::process::id(), std::time::SystemTime::now()));
        Self(RowId { run, seq: 0 })
    }

    pub fn rows(&mut self, decisions: impl IntoIterator<Item = Decision>) -> Rows {
        let row = |decision| {
            self.0.seq += 1;
            Decided { id: self.0, date: today(), decision }
        };
        Rows { decisions: decisions.into_iter().map(row).collect(), ..Rows::default() }
    }
}
