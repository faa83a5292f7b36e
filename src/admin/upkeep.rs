//! Work on whole stores: checking, hashing, merging, shrinking, recovering and sharing them.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;

use super::store::{read_only, with_context};
use super::{Filter, Store};
use crate::error::{Error, Result, invalid};
use crate::record::UNDO_PERIOD;
use crate::store::recovery::salvage::{Salvage, Saved, files_set_aside, if_damaged, rebuild};
use crate::store::{ALL_PROBLEMS, Batches, Intent, Replicator, Store as File, SyncPaths};
use crate::{Problem, StoreErrorKind};

/// What [`Store::check`] has found in one store.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Checked {
    /// The store's path.
    pub store: String,
    /// Whether nothing is wrong with it.
    pub ok: bool,
    /// What is wrong with it.
    pub findings: Vec<String>,
}

/// What the user store has gained from one other store.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Merged {
    /// The other store's path.
    pub store: String,
    /// The measurements that were added.
    pub measurements: usize,
    /// The verdicts, retractions, bans and pins that were added.
    pub decisions: usize,
    /// The further rows that had been pruned or otherwise removed. They count only after a
    /// [`Store::undo`].
    pub retracted: usize,
}

/// The limits of [`Store::vacuum`].
#[derive(Debug, Clone)]
pub struct VacuumOptions {
    /// Spares the rows that were retracted within this time, so that [`Store::undo`] can bring them
    /// back. The default is 30 days.
    pub keep: Duration,
    /// Gives up shrinking the file after this time, since other writers wait meanwhile. The default
    /// is 5 seconds.
    pub lock_for: Duration,
}

impl Default for VacuumOptions {
    fn default() -> Self {
        Self { keep: UNDO_PERIOD, lock_for: Duration::from_secs(5) }
    }
}

/// What [`Store::vacuum`] has done.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Vacuumed {
    /// The rows that were deleted.
    pub deleted: usize,
    /// Whether the file was shrunk within the time allowed.
    pub shrunk: bool,
    /// The file's size before.
    pub bytes_before: u64,
    /// Its size now.
    pub bytes: u64,
}

/// What could be read of one damaged store.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Recovered {
    /// The damaged store's path.
    pub store: String,
    /// The measurements that were read.
    pub measurements: usize,
    /// The verdicts, retractions, bans and pins that were read.
    pub decisions: usize,
    /// The rows that were found but could not be used.
    pub incomplete: usize,
    /// The rows that the user store has gained.
    pub added: usize,
}

/// The rows that [`Store::sync`] has moved.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Synced {
    /// The rows that went to the shared directory.
    pub published: usize,
    /// The rows that came from it.
    pub received: usize,
}

/// The files of a shared directory, before and after [`Store::compact`].
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Compacted {
    /// How many segments there were.
    pub segments_before: usize,
    /// How many there are now.
    pub segments: usize,
}

impl Store {
    /// Looks for damage in the given stores and shared directories. With none, it checks the user
    /// store and the system stores.
    pub fn check(&self, stores: &[impl AsRef<Path>]) -> Result<Vec<Checked>> {
        let mut paths: Vec<PathBuf> = stores.iter().map(|path| path.as_ref().into()).collect();
        let mut user = None;
        if paths.is_empty() {
            user = self.existing_user_path(self.builder.system_stores.is_empty())?;
            paths.extend(user.clone());
            paths.extend_from_slice(&self.builder.system_stores);
        }
        let findings = |path: &PathBuf| -> Result<Vec<String>> {
            let mut findings = read_only(path)?.check()?;
            let shared = match &user {
                Some(user) if user == path => self.sync_paths(Intent::Read)?,
                _ => SyncPaths::behind(path, Intent::Read)?,
            };
            findings.extend(shared.map_or(Ok(Vec::new()), |it| it.check_segments())?);
            Ok(findings)
        };
        let check = |path: &PathBuf| {
            let findings = findings(path).unwrap_or_else(|error| vec![error.to_string()]);
            Checked { store: path.display().to_string(), ok: findings.is_empty(), findings }
        };
        Ok(paths.iter().map(check).collect())
    }

    /// Hashes the rows that count in each given store, or with none, in the user store. Ids, dates
    /// and the order of arrival play no part, so stores with the same content have the same hash.
    pub fn digest(&self, stores: &[impl AsRef<Path>], filter: &Filter) -> Result<Vec<u128>> {
        let stores = match stores {
            [] => vec![self.read_user()?],
            named => named.iter().map(|path| read_only(path.as_ref())).collect::<Result<_>>()?,
        };
        let filter = self.select(filter, &Vec::from_iter(&stores))?;
        stores.iter().map(|store| store.digest(|key, record| filter.narrow(key, record))).collect()
    }

    /// Adds the rows of other stores or shared directories to the user store. They are only read.
    pub fn merge(&self, stores: &[impl AsRef<Path>]) -> Result<Vec<Merged>> {
        // All are checked first, so that a bad last name changes nothing. None is held open, since
        // there may be more stores than file descriptors.
        for path in stores.iter().map(AsRef::as_ref) {
            if let Some(damage) = read_only(path)?.check_pages()?.first() {
                let why = format!("it is damaged: {damage}");
                return Err(Error::store(path, StoreErrorKind::Damaged, why));
            }
        }
        self.write(|layers| {
            let merge = |path: &Path| {
                let store = path.display().to_string();
                let added = layers.user.merge(&read_only(path)?);
                let added = added
                    .map_err(|it| with_context(it, &format!("merging {store} stopped part way")))?;
                let (measurements, decisions) = (added.measurements, added.decisions);
                Ok(Merged { store, measurements, decisions, retracted: added.retracted })
            };
            stores.iter().map(AsRef::as_ref).map(merge).collect()
        })
    }

    /// Deletes the user store's retracted rows for good, and shrinks its file.
    pub fn vacuum(&self, options: &VacuumOptions) -> Result<Vacuumed> {
        self.require_may_delete()?;
        let VacuumOptions { keep, lock_for } = *options;
        let bytes_before = self.read_user()?.bytes();
        self.write(|layers| {
            let (deleted, shrunk) = (layers.user.sweep(keep)?, layers.user.shrink(lock_for)?);
            Ok(Vacuumed { deleted, shrunk, bytes_before, bytes: layers.user.bytes() })
        })
    }

    /// Merges what can still be read of damaged stores into the user store, and never changes them.
    ///
    /// A damaged user store is first set aside and rebuilt. With no store given, the call reads every
    /// file that was set aside in the user store's place.
    pub fn recover(&self, stores: &[impl AsRef<Path>]) -> Result<Vec<Recovered>> {
        self.require_writable()?;
        let (user, mut files) = (self.user_path()?, Vec::new());
        let failed = |path: &Path, it: std::io::Error| Error::store(path, it.kind().into(), it);
        for path in stores.iter().map(AsRef::as_ref) {
            let real = path.canonicalize().map_err(|it| failed(path, it))?;
            if !real.is_file() {
                return Err(Error::store(path, StoreErrorKind::Other, "it is not a regular file"));
            } else if user.canonicalize().ok() != Some(real) {
                files.push(path.to_owned());
            }
        }
        let rebuilt = if_damaged(&user)?.map_or(Ok(None), |damaged| rebuild(&user, damaged))?;
        if let Some((moved, _)) = &rebuilt {
            log::warn!("{} is damaged, and is now {}", user.display(), moved.display());
            files.push(moved.clone());
        }
        if stores.is_empty() {
            files = files_set_aside(&user).map_err(|it| failed(&user, it))?;
        }
        if files.is_empty() && !user.exists() {
            return Err(Error::store(user, StoreErrorKind::NotFound, "there is no such file"));
        }
        let recover = |path: &PathBuf| {
            let (saved, added) = match &rebuilt {
                Some((moved, saved)) if moved.file_name() == path.file_name() => {
                    (*saved, saved.measurements + saved.decisions)
                }
                _ => {
                    let salvage = Salvage::of(path, &user)?;
                    let added = self.write(|layers| layers.user.merge(&salvage.store))?;
                    (salvage.saved, added.measurements + added.decisions)
                }
            };
            let (store, Saved { measurements, decisions, incomplete }) =
                (path.display().to_string(), saved);
            Ok(Recovered { store, measurements, decisions, incomplete, added })
        };
        files.iter().map(recover).collect()
    }

    /// Publishes the user store's new rows in its shared directory, and takes in other nodes' rows.
    /// It reads the whole directory, and publishes again whatever that has lost.
    pub fn sync(&self) -> Result<Synced> {
        let traffic = self.replicator(Intent::Write)?.sync_thoroughly()?;
        Ok(Synced { published: traffic.published, received: traffic.received })
    }

    /// Joins the segments of the shared directory into one, even while hosts use it.
    pub fn compact(&self) -> Result<Compacted> {
        let [segments_before, segments] = self.replicator(Intent::Read)?.compact()?;
        Ok(Compacted { segments_before, segments })
    }

    /// Publishes what the user store knows of some problems, with its bans and pins, in another
    /// shared directory. Nodes that tune there then start from it.
    pub fn share(&self, directory: &Path, problems: &[Problem]) -> Result<()> {
        let (stores, paths) = (self.read_or_empty()?, SyncPaths::mirror(directory, Intent::Write)?);
        let (user, mirror) = (stores.layers()[0], File::user(&paths.local)?);
        let keys: Vec<_> = problems.iter().map(Problem::key).chain([ALL_PROBLEMS]).collect();
        let mut batches = Batches::new(&mirror);
        for keys in keys.chunks(64) {
            let known = keys.iter().map(|&key| Ok((key.to_owned(), user.rows(key)?)));
            let mut known = known.collect::<Result<Vec<_>>>()?;
            known.retain(|(_, rows)| !rows.is_empty());
            batches.append(&known)?;
        }
        Replicator::new(&paths).publish().map(drop)
    }

    fn replicator(&self, intent: Intent) -> Result<Replicator> {
        self.require_writable()?;
        let unshared = || invalid!("the store is not shared: name a directory with --shared-dir");
        Ok(Replicator::new(&self.sync_paths(intent)?.ok_or_else(unshared)?))
    }
}
