//! Writes a store out as one file: a backup, or a pack to ship.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use serde::Serialize;

use super::{Filter, Store, prune};
use crate::os::{paths, temporary};
use crate::store::{ALL_PROBLEMS, Store as File};
use crate::{Error, Result};

/// A pack without losers keeps this many of each solver's fastest configs, so that a new shape that
/// the winner does not suit still has good ones to start from. The number is a judgement.
const WARM_START_CONFIGS: usize = 4;

/// The copy that [`Store::backup`] has written.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Backup {
    /// The file's path.
    pub file: String,
    /// Its size.
    pub bytes: u64,
}

/// What goes into a pack.
#[derive(Debug, Clone, Default)]
pub struct PackOptions {
    /// The rows to take.
    pub filter: Filter,
    /// Leaves out the measurements that cannot win under any workspace limit, except for each
    /// solver's four fastest configs, which guide new shapes.
    pub no_losers: bool,
    /// Replaces the file if it exists.
    pub force: bool,
}

/// The read-only store that [`Store::pack`] has written.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Pack {
    /// The file's path.
    pub file: String,
    /// How many problems it holds.
    pub problems: usize,
    /// How many measurements it holds.
    pub measurements: usize,
    /// Its size.
    pub bytes: u64,
}

impl Store {
    /// Copies one snapshot of the user store, even while others write to it. An existing file is
    /// replaced only with `force`.
    pub fn backup(&self, to: impl AsRef<Path>, force: bool) -> Result<Backup> {
        let (to, store) = (to.as_ref(), self.read_user()?);
        // The copy is as private as the original, and writable, so that it can take its place.
        let mode = store.path().metadata().map_or(0, |it| it.mode() & 0o666) | 0o600;
        let ((), bytes) = write_whole(to, force, &store, mode, |draft| store.backup(draft))?;
        Ok(Backup { file: to.display().to_string(), bytes })
    }

    /// Writes the user store's live rows as a small read-only store, to ship as a system store.
    pub fn pack(&self, to: impl AsRef<Path>, options: &PackOptions) -> Result<Pack> {
        let (to, store) = (to.as_ref(), self.read_user()?);
        let filter = self.select(&options.filter, &[&store])?;
        let general = store.rows(ALL_PROBLEMS)?.into_record();
        let (packed, bytes) = write_whole(to, options.force, &store, 0o444, |draft| {
            store.pack(draft, |key, record| {
                filter.narrow(key, record);
                if options.no_losers {
                    let mut losers = prune::losers(record, &general);
                    for group in record.groups() {
                        let fastest = group.timed.iter().take(WARM_START_CONFIGS);
                        fastest.for_each(|it| _ = losers.remove(&it.row.id));
                    }
                    record.measurements.retain(|row| !losers.contains(&row.id));
                }
            })
        })?;
        let (problems, measurements) = (packed.problems, packed.measurements);
        Ok(Pack { file: to.display().to_string(), problems, measurements, bytes })
    }
}

/// Has `fill` write a temporary file, which gets the name `to` once it is whole and on the disk.
/// Returns what `fill` returned, and the file's size.
fn write_whole<T>(
    to: &Path,
    force: bool,
    source: &File,
    mode: u32,
    fill: impl FnOnce(&Path) -> Result<T>,
) -> Result<(T, u64)> {
    let attempt = || -> io::Result<Result<(T, u64)>> {
        require_free(to, force, source)?;
        let path = std::path::absolute(to)?;
        let folder = path.parent().unwrap_or(&path);
        let directory = fs::File::open(folder)?;
        let draft = temporary::draft(folder, ".finddb-copy", 0o666)?;
        let allowed_by_umask = draft.as_file().metadata()?.mode();
        draft.as_file().set_permissions(Permissions::from_mode(0o600))?;
        let value = match fill(draft.path()) {
            Ok(value) => value,
            Err(error) => return Ok(Err(error)),
        };
        draft.as_file().set_permissions(Permissions::from_mode(mode & allowed_by_umask))?;
        draft.as_file().sync_all()?;
        let file = if force { draft.persist(&path) } else { draft.persist_noclobber(&path) };
        let size = file.map_err(|it| it.error)?.metadata()?.len();
        directory.sync_all()?;
        Ok(Ok((value, size)))
    };
    attempt().map_err(|it| {
        Error::store(to, it.kind().into(), format!("cannot write {}: {it}", to.display()))
    })?
}

fn require_free(path: &Path, force: bool, source: &File) -> io::Result<()> {
    let refusal = |why: &str| Err(io::Error::other(why));
    if let Ok(existing) = path.metadata() {
        let own = source.path().metadata()?;
        if (existing.dev(), existing.ino()) == (own.dev(), own.ino()) {
            return refusal("it is the store itself");
        } else if !existing.is_file() {
            return refusal("it is not a regular file");
        } else if !force {
            return refusal("it exists: --force replaces it");
        }
    }
    // SQLite would replay a leftover write-ahead log over the new file.
    let log = paths::sibling(path, "-wal");
    if log.exists() {
        return refusal(&format!("{} shows that it is a store in use", log.display()));
    }
    Ok(())
}
