//! Opens stores for `db-admin`. Unlike a look-up, it never goes on from memory.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::cli::Globals;
use crate::store::Store;
use crate::{FindDb, Settings, paths};

/// The user store and the system stores, all opened for reading only.
pub(super) struct Stores {
    /// The user's comes first. It is empty if only system stores exist.
    layers: Vec<Store>,
    has_user: bool,
}

impl Stores {
    /// The stores that a look-up would read. The user's may be missing if there is another.
    pub fn open(globals: &Globals) -> Result<Self> {
        let system = system_paths(globals);
        let user = match user_path(globals) {
            Ok(path) if system.is_empty() || path.exists() => Some(read_only(&path)?),
            Err(error) if system.is_empty() => return Err(error),
            _ => None,
        };
        let has_user = user.is_some();
        let mut layers = vec![user.map_or_else(Store::in_memory, Ok)?];
        for path in &system {
            layers.push(read_only(path)?);
        }
        Ok(Self { layers, has_user })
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

/// Where the user store is, or would be.
pub(super) fn user_path(globals: &Globals) -> Result<PathBuf> {
    let path = globals.db.clone().or_else(|| paths::variable("FINDDB_DB"));
    path.or_else(paths::default_store).context("there is no home directory: name a store with --db")
}

fn system_paths(globals: &Globals) -> Vec<PathBuf> {
    match paths::variable("FINDDB_SYSTEM_DB").filter(|_| globals.system_db.is_empty()) {
        Some(list) => {
            std::env::split_paths(&list).filter(|path| !path.as_os_str().is_empty()).collect()
        }
        None => globals.system_db.clone(),
    }
}

/// A store that must exist, and that stays as it is.
pub(super) fn read_only(path: &Path) -> Result<Store> {
    require_file(path)?;
    Ok(Store::system(path)?)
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
    Ok(Store::user(&user_path(globals)?)?)
}
