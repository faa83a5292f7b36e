//! `db-admin backup` and `pack`.

use std::fs::{File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde_json::json;

use super::filter::FilterFlags;
use super::lines::{counted, outcome};
use super::stores;
use crate::cli::output::bytes;
use crate::cli::{Globals, Status};
use crate::store::{ALL_PROBLEMS, Store};

#[derive(Args)]
struct Destination {
    /// The file to write
    #[arg(value_name = "FILE", required_unless_present = "output")]
    file: Option<PathBuf>,
    /// The same as FILE
    #[arg(long, short, value_name = "FILE", conflicts_with = "file")]
    output: Option<PathBuf>,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
}

#[derive(Args)]
pub(in crate::cli) struct Backup {
    #[command(flatten)]
    destination: Destination,
}

impl Backup {
    pub fn run(self, globals: &Globals) -> Result<Status> {
        let store = stores::read_only(&stores::user_path(globals)?)?;
        // As private as the original, and writable, so that it can take its place.
        let mode = (store.path().metadata()?.mode() & 0o666) | 0o600;
        let ((), name, size) = self.destination.write(&store, mode, |to| store.backup(to))?;
        outcome(
            globals,
            json!({ "file": name, "bytes": size }),
            format!("{name}: {}", bytes(size)),
        )?;
        Ok(Status::Done)
    }
}

#[derive(Args)]
pub(in crate::cli) struct Pack {
    #[command(flatten)]
    destination: Destination,
    /// Leave out the measurements that cannot win under any workspace limit
    #[arg(long)]
    no_losers: bool,
    #[command(flatten)]
    filter: FilterFlags,
}

impl Pack {
    pub fn run(self, globals: &Globals) -> Result<Status> {
        let store = stores::read_only(&stores::user_path(globals)?)?;
        let filter = self.filter.resolve(globals, &[&store])?;
        let general = store.rows(ALL_PROBLEMS)?.into_record();
        let (packed, name, size) = self.destination.write(&store, 0o444, |to| {
            store.pack(to, |key, record| {
                filter.narrow(key, record);
                if self.no_losers {
                    let losers = super::prune::losers(record, &general);
                    record.measurements.retain(|row| !losers.contains(&row.id));
                }
            })
        })?;
        let (problems, measurements) = (packed.problems, packed.measurements);
        outcome(
            globals,
            json!({ "file": name, "problems": problems, "measurements": measurements, "bytes": size }),
            format!(
                "{name}: {}, {}, {}",
                counted(problems, "problem"),
                counted(measurements, "measurement"),
                bytes(size)
            ),
        )?;
        Ok(Status::Done)
    }
}

impl Destination {
    /// Has `fill` write a temporary file, which gets the name once it is whole and on the disk.
    /// Gives what `fill` returned, the name and the size.
    fn write<T>(
        &self,
        source: &Store,
        mode: u32,
        fill: impl FnOnce(&Path) -> crate::Result<T>,
    ) -> Result<(T, String, u64)> {
        let path = self.file.as_ref().or(self.output.as_ref()).context("name the file to write")?;
        let name = path.display().to_string();
        let attempt = || {
            self.require_free(path, source)?;
            let path = std::path::absolute(path)?;
            let directory = File::open(path.parent().unwrap_or(&path))?;
            let mut temporary = tempfile::Builder::new();
            temporary.prefix(".finddb-copy").permissions(Permissions::from_mode(0o666));
            let temporary = temporary.tempfile_in(path.parent().unwrap_or(&path))?;
            let allowed_by_umask = temporary.as_file().metadata()?.mode();
            temporary.as_file().set_permissions(Permissions::from_mode(0o600))?;
            let value = fill(temporary.path())?;
            temporary.as_file().set_permissions(Permissions::from_mode(mode & allowed_by_umask))?;
            temporary.as_file().sync_all()?;
            let file = match self.force {
                true => temporary.persist(&path),
                false => temporary.persist_noclobber(&path),
            };
            let size = file.map_err(|it| it.error)?.metadata()?.len();
            directory.sync_all()?;
            anyhow::Ok((value, size))
        };
        let (value, size) = attempt().with_context(|| format!("cannot write {name}"))?;
        Ok((value, name, size))
    }

    fn require_free(&self, path: &Path, source: &Store) -> Result<()> {
        if let Ok(existing) = path.metadata() {
            let own = source.path().metadata()?;
            let is_source = (existing.dev(), existing.ino()) == (own.dev(), own.ino());
            ensure!(!is_source, "it is the store itself");
            ensure!(existing.is_file(), "it is not a regular file");
            ensure!(self.force, "it exists: --force replaces it");
        }
        // SQLite would play that log over the new file.
        let mut log = path.as_os_str().to_owned();
        log.push("-wal");
        ensure!(!Path::new(&log).exists(), "{} shows that it is a store in use", log.display());
        Ok(())
    }
}
