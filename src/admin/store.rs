//! Finds and opens the files behind an admin call. Unlike a look-up, a call never goes on from
//! memory when a file fails.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::archive::Archive;
use crate::db::UserStore;
use crate::error::{Error, Result, invalid, require};
use crate::record::{Decided, Decision, Record, Rows};
use crate::store::{Depth, Intent, Layers, Replicator, Store as File, SyncPaths};
use crate::{Builder, DeviceChoice, FindDb, Solvers, StoreErrorKind, Target};

/// A user store over any system stores, to inspect and maintain.
///
/// Calls that only look read all the stores together, as a look-up does. Calls that change
/// something change only the user store, and may run while hosts use it. No file stays open
/// between calls. A handle's rows are visible here once they are stored, and its counts of misses
/// after [`FindDb::flush`].
#[derive(Debug, Clone)]
pub struct Store {
    /// The builder as the caller made it, which tells where each choice came from.
    pub(super) given: Builder,
    /// The builder with the variables filled in.
    pub(super) builder: Builder,
    /// The solvers whose version the caller has named, each with that version.
    pub(super) versions: Vec<(String, String)>,
}

/// The name of each imported file and the date of its import, by the run of its rows.
pub(super) type Imports = HashMap<u64, (String, Option<i64>)>;

/// Open stores that are only read. The user's comes first, and is empty if it has no file.
pub(super) struct Readers {
    layers: Vec<File>,
    has_user: bool,
}

impl Store {
    /// The stores, device, settings and solvers that `builder` would give a handle.
    ///
    /// With the host's own [solvers](Builder::solvers) at hand, calls judge rows by the solvers as
    /// they are today. After `strict(true)` every call that writes fails, and `FINDDB_STRICT`
    /// stops those that remove rows.
    pub fn open(builder: Builder) -> Result<Self> {
        let resolved = Builder { strict: Some(false), ..builder.clone() }.with_variables()?;
        Ok(Self { given: builder, builder: resolved, versions: Vec::new() })
    }

    /// Opens the stores that a look-up would read. The user's may be missing if there is another.
    pub(super) fn read(&self) -> Result<Readers> {
        self.readers(self.builder.system_stores.is_empty())
    }

    /// As [`Self::read`], for a call that may be the first to write.
    pub(super) fn read_or_empty(&self) -> Result<Readers> {
        self.readers(false)
    }

    /// As [`Self::read_or_empty`], with a warning if there is no store at all. A mistyped path
    /// would otherwise look like a store that lacks everything.
    pub(super) fn read_or_warn(&self) -> Result<Readers> {
        let readers = self.read_or_empty()?;
        if let (true, Some(path)) = (readers.files().is_empty(), self.builder.user_file()) {
            log::warn!("store {}: there is no such file", path.display());
        }
        Ok(readers)
    }

    fn readers(&self, needs_user: bool) -> Result<Readers> {
        let user = self.existing_user_path(needs_user)?;
        let mut layers = vec![user.as_deref().map_or_else(File::in_memory, read_only)?];
        for path in &self.builder.system_stores {
            layers.push(read_only(path)?);
        }
        Ok(Readers { layers, has_user: user.is_some() })
    }

    pub(super) fn existing_user_path(&self, is_needed: bool) -> Result<Option<PathBuf>> {
        if !is_needed && self.builder.user_file().is_none() {
            return Ok(None);
        }
        // A path that cannot be looked at is kept, so that opening it says why.
        let may_exist = |path: &PathBuf| path.try_exists().unwrap_or(true);
        Ok(Some(self.user_path()?).filter(|path| is_needed || may_exist(path)))
    }

    /// The user store's file. For a shared store, that is this node's copy, brought up to date.
    pub(super) fn user_path(&self) -> Result<PathBuf> {
        let intent = if self.given.strict == Some(true) { Intent::Replay } else { Intent::Read };
        self.sync_paths(intent)?.map_or_else(|| self.named_file(), SyncPaths::refreshed)
    }

    /// The user store alone, which must exist, opened for reading.
    pub(super) fn read_user(&self) -> Result<File> {
        read_only(&self.user_path()?)
    }

    pub(super) fn named_file(&self) -> Result<PathBuf> {
        self.builder.user_file().ok_or_else(|| match self.builder.store {
            Some(_) => invalid!("a store in memory cannot be maintained: name a file"),
            None => invalid!("there is no home directory: name a store with --db"),
        })
    }

    /// Returns `None` if the user store is not shared.
    pub(super) fn sync_paths(&self, intent: Intent) -> Result<Option<SyncPaths>> {
        if let Some(UserStore::Memory) = self.builder.store {
            return Ok(None);
        }
        let (file, directory) = (self.builder.user_file(), self.builder.shared_dir.as_deref());
        SyncPaths::of(file.as_deref(), directory, intent)
    }

    pub(super) fn require_writable(&self) -> Result<()> {
        let is_strict = self.given.strict == Some(true);
        require!(!is_strict, "--strict writes nothing, and this command would");
        Ok(())
    }

    pub(super) fn require_may_delete(&self) -> Result<()> {
        self.require_writable()?;
        let is_strict = self.given.clone().with_variables()?.strict == Some(true);
        require!(!is_strict, "FINDDB_STRICT is set, and this command would remove rows");
        Ok(())
    }

    /// Whether what is written to the user store reaches other nodes, now or with its next sync.
    pub(super) fn is_shared(&self) -> Result<bool> {
        Ok(self.builder.shared_dir.is_some()
            || self.sync_paths(Intent::Read)?.is_some()
            || self.has_joined()?)
    }

    fn has_joined(&self) -> Result<bool> {
        // A store that cannot be read publishes nothing, and the caller's own work reports it.
        Ok(File::system(&self.named_file()?).and_then(|it| it.has_joined()).unwrap_or(false))
    }

    /// As [`Self::write`], for a change that other nodes should obey. It says so if they must wait.
    pub(super) fn decide<T>(&self, body: impl FnOnce(&Layers) -> Result<T>) -> Result<T> {
        let value = self.write(body)?;
        if self.sync_paths(Intent::Write)?.is_none() && self.has_joined()? {
            log::warn!(
                "other nodes get this change only when this store next syncs: \
                 `db-admin sync --shared-dir DIR` does that now"
            );
        }
        Ok(value)
    }

    /// Lets `body` write to the user store, whose file is made with its first row. A shared store
    /// publishes the new rows afterwards, even if `body` fails half way.
    pub(super) fn write<T>(&self, body: impl FnOnce(&Layers) -> Result<T>) -> Result<T> {
        self.require_writable()?;
        let shared = self.sync_paths(Intent::Write)?;
        let path = shared.clone().map_or_else(|| self.named_file(), SyncPaths::refreshed)?;
        let result = body(&Layers::new(File::user(&path)?, Vec::new()));
        if let Some(paths) = shared {
            let replicator = Replicator::new(&paths);
            let remedy = format!("the rows are only on this node, in {}", path.display());
            replicator.publish().map_err(|error| with_context(error, &remedy))?;
            replicator.compact_if_owed();
        }
        result
    }

    /// A handle that serves only for its device, solvers and settings. It looks for recorded
    /// targets in `files`, and cannot write to them.
    pub(super) fn handle(&self, builder: Builder, files: &[&File]) -> Result<FindDb> {
        let paths = files.iter().map(|file| file.path()).filter(|path| path.exists());
        paths.fold(builder.in_memory(), Builder::system_store).open()
    }

    /// Such a handle on the given device, or else on the builder's, under the device's own toolchain.
    pub(super) fn handle_on(&self, on: Option<&DeviceChoice>, files: &[&File]) -> Result<FindDb> {
        let own = Builder { toolchain: Vec::new(), ..self.builder.clone() };
        self.handle(on.cloned().into_iter().fold(own, Builder::device), files)
    }

    /// The target of the given device, or else of the builder's.
    pub(super) fn target(&self, device: Option<&DeviceChoice>, files: &[&File]) -> Result<Target> {
        Ok(self.handle_on(device, files)?.device().target.clone())
    }

    /// The host's solvers, and the built-in ones whose names they do not take.
    pub(super) fn known_solvers(&self) -> Solvers<'static> {
        let own = self.builder.solvers.clone().unwrap_or_default();
        let built_in = Solvers::built_in();
        let others = built_in.iter().filter(|solver| own.get(solver.name()).is_none());
        own.iter().chain(others).cloned().collect()
    }

    pub(super) fn archive(&self) -> Result<Archive> {
        Archive::new(self.known_solvers())
    }
}

impl Readers {
    /// A problem's whole record in each layer.
    pub fn records(&self, key: &str) -> Result<Vec<Record>> {
        self.layers.iter().map(|store| store.record(key, Depth::Whole)).collect()
    }

    pub fn imports(&self) -> Result<Imports> {
        let mut imports = Imports::new();
        for store in self.layers.iter().rev() {
            let named = store.imports()?.into_iter().filter(|it| !it.1.is_empty());
            imports.extend(named.map(|(run, name, date)| (run.cast_unsigned(), (name, date))));
        }
        Ok(imports)
    }

    /// Every layer, in the order that ranking expects.
    pub fn layers(&self) -> Vec<&File> {
        self.layers.iter().collect()
    }

    /// The layers that are files.
    pub fn files(&self) -> Vec<&File> {
        self.layers.iter().skip(usize::from(!self.has_user)).collect()
    }
}

/// Gives decisions their ids and today's date.
pub(super) fn decided(layers: &Layers, decisions: impl IntoIterator<Item = Decision>) -> Rows {
    let row = |decision| Decided::now(layers.new_id(), decision);
    Rows { decisions: decisions.into_iter().map(row).collect(), ..Rows::default() }
}

/// Opens a store that must exist, and that stays as it is.
pub(super) fn read_only(path: &Path) -> Result<File> {
    let path = SyncPaths::readable(path, Intent::Replay)?;
    if !path.try_exists().map_err(|error| Error::store(&path, error.kind().into(), error))? {
        return Err(Error::store(path, StoreErrorKind::NotFound, "there is no such file"));
    }
    if path.is_dir() {
        return Err(Error::store(path, StoreErrorKind::Other, "it is a directory"));
    }
    File::system(&path)
}

/// Adds to an error's message, and keeps the kind of a store's error.
pub(crate) fn with_context(error: Error, context: &str) -> Error {
    match error {
        Error::Store { path, kind, message } => {
            Error::store(path, kind, format_args!("{message}; {context}"))
        }
        other => invalid!("{context}: {other}"),
    }
}
