//! `db-admin export`.

use std::fs::{File, Permissions};
use std::io::{self, Seek};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde_json::json;
use tempfile::NamedTempFile;

use super::filter::FilterFlags;
use super::import::{detail_lines, details};
use super::stores::Stores;
use crate::cli::{Globals, Status, output, progress};
use crate::formats::results::Format;
use crate::formats::results::export::{self, Compression, Options, Summary};
use crate::record::Record;
use crate::store::is_store;

#[derive(Args)]
pub(in crate::cli) struct Export {
    #[arg(long, ignore_case = true)]
    format: Format,
    /// A file (.gz, .bz2 and .xz compress it), `-`, or a folder, in which the file gets the name
    /// that its tool expects
    #[arg(long, short, value_name = "FILE", default_value = ".")]
    output: PathBuf,
    /// Replace a file of that name in the folder
    #[arg(long)]
    force: bool,
    /// Leave out zero, negative and infinite times
    #[arg(long)]
    usable_only: bool,
    /// The parameters of a tuner's file, in its order
    #[arg(long, value_delimiter = ',', value_name = "NAME,...")]
    parameters: Vec<String>,
    #[command(flatten)]
    filter: FilterFlags,
    /// Only rows whose toolchain contains this text; may be repeated
    #[arg(long, value_name = "TEXT")]
    toolchain: Vec<String>,
}

impl Export {
    pub fn run(self, globals: &Globals) -> Result<Status> {
        let Self { format, output, force, usable_only, parameters, filter, toolchain } = self;
        let stores = Stores::open(globals)?;
        let files = stores.files();
        let mut filter = filter.resolve(globals, &files)?;
        let destination = Destination::of(output)?;
        let named = destination.file_name().and_then(|it| export::device_of_name(format, &it));
        let named = named.filter(|_| filter.device.is_none());
        filter.device = filter.device.or(named.clone());

        let draft = destination.temporary()?;
        let options = Options { toolchain, usable_only, parameters };
        let wanted = |key: &str| filter.takes_key(key);
        let summary = if format == Format::TunableOpUntuned {
            let mut misses = Vec::new();
            files.iter().try_for_each(|store| store.misses().map(|it| misses.extend(it)))?;
            misses
                .retain(|it| wanted(&it.wanted.problem) && filter.takes_target(&it.wanted.device));
            export::untuned(&files, &misses, draft.path())
        } else {
            let narrow = |key: &str, record: &mut Record| filter.narrow(key, record);
            export::export(&files, wanted, narrow, format, &options, draft.path())
        };
        let summary = match named {
            Some(it) => summary.with_context(|| format!("the name is for {}", it.device_name()))?,
            None => summary?,
        };
        let path = destination.fill(draft, &summary.file_name, force)?;
        report(globals, path.as_deref(), format, &summary)?;
        Ok(Status::Done)
    }
}

enum Destination {
    Stdout,
    /// A pipe or a device, which cannot be replaced.
    Stream(PathBuf),
    File(PathBuf),
    Folder(PathBuf),
}

impl Destination {
    fn of(path: PathBuf) -> Result<Self> {
        Ok(match path.metadata() {
            _ if path == Path::new("-") => Self::Stdout,
            Ok(found) if found.is_dir() => Self::Folder(path),
            Ok(found) if !found.is_file() => Self::Stream(path),
            Ok(_) => {
                ensure!(
                    !is_store(&path),
                    "{} is a finddb store: it stays as it is",
                    path.display()
                );
                Self::File(if path.is_symlink() { path.canonicalize()? } else { path })
            }
            Err(_) if path.as_os_str().as_encoded_bytes().ends_with(b"/") => {
                std::fs::create_dir_all(&path).with_context(|| cannot_write(&path))?;
                Self::Folder(path)
            }
            Err(_) => Self::File(path),
        })
    }

    fn file_name(&self) -> Option<String> {
        let Self::File(path) = self else { return None };
        Some(path.file_name()?.to_string_lossy().into_owned())
    }

    /// On the destination's file system, so that it can be renamed.
    fn temporary(&self) -> Result<NamedTempFile> {
        let folder = match self {
            Self::Stdout | Self::Stream(_) => return Ok(NamedTempFile::new()?),
            Self::File(path) => path.parent().unwrap_or(path),
            Self::Folder(path) => path,
        };
        let mut builder = tempfile::Builder::new();
        builder.prefix(".finddb-export").permissions(Permissions::from_mode(0o666));
        builder.tempfile_in(folder).with_context(|| format!("cannot write in {}", folder.display()))
    }

    /// Puts the finished file in place, and gives its path if it has one.
    fn fill(&self, mut draft: NamedTempFile, name: &str, force: bool) -> Result<Option<PathBuf>> {
        let path = match self {
            Self::Stdout => return Ok(io::copy(&mut draft, &mut io::stdout()).map(|_| None)?),
            Self::Stream(path) => {
                return Ok(io::copy(&mut draft, &mut File::create(path)?).map(|_| None)?);
            }
            Self::File(path) => path.clone(),
            Self::Folder(folder) => {
                // The name holds a device's, which came from a file.
                let path = folder.join(name.replace(|c: char| c == '/' || c.is_control(), "_"));
                let name = path.display();
                ensure!(!is_store(&path), "{name} is a finddb store: it stays as it is");
                ensure!(force || !path.exists(), "{name} exists: --force replaces it");
                path
            }
        };
        let place = || {
            if let Some(compression) = Compression::of_name(&path) {
                let packed = self.temporary()?;
                draft.rewind()?;
                compression.pack(&mut draft, packed.as_file())?;
                draft = packed;
            }
            if let Ok(old) = path.metadata() {
                draft.as_file().set_permissions(old.permissions())?;
            }
            draft.as_file().sync_all()?;
            anyhow::Ok(draft.persist(&path).map_err(|it| it.error)?)
        };
        place().with_context(|| cannot_write(&path))?;
        Ok(Some(path))
    }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// With no `path`, the export itself has gone to standard output.
fn report(globals: &Globals, path: Option<&Path>, format: Format, summary: &Summary) -> Result<()> {
    let Summary { file_name, records, entries, .. } = summary;
    let tallies = [("left out", &summary.left_out), ("note", &summary.remarks)];
    let name = path.map_or("-".into(), Path::to_string_lossy);
    if globals.json && path.is_some() {
        return Ok(output::json(&json!({
            "file": name,
            "format": format.name(),
            "expected_name": file_name,
            "records": records,
            "entries": entries,
            "left_out": summary.left_out.total(),
            "details": details(&tallies),
        }))?);
    }
    let mut lines = vec![format!("{name}: {records} records, {entries} entries")];
    lines.extend(detail_lines(&tallies));
    if summary.is_name_fixed && !name.contains(&**file_name) {
        lines.push(format!("  note: its tool looks for it under the name {file_name}"));
    }
    match path {
        Some(_) => lines.into_iter().try_for_each(output::line)?,
        None => lines.into_iter().map(output::printable).for_each(progress::note),
    }
    Ok(())
}
