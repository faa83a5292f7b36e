//! Writes a file that another tool loads, whole or not at all.

use std::fs::{self, Permissions};
use std::io::{self, Seek};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde::Serialize;
use tempfile::NamedTempFile;

use super::import::details;
use super::store::with_context;
use super::{Detail, Filter, Format, Store};
use crate::error::{Result, invalid, require};
use crate::formats::results::export::{self, Compression, Options};
use crate::record::Record;
use crate::store::is_store;

/// What goes into an export.
#[derive(Debug, Clone, Default)]
pub struct ExportOptions {
    /// The rows to take.
    pub filter: Filter,
    /// Takes only the rows whose toolchain contains each of these texts.
    pub toolchain: Vec<String>,
    /// Leaves out zero, negative and infinite times.
    pub usable_only: bool,
    /// The order of the parameters in a tuner's file.
    pub parameters: Vec<String>,
    /// In a folder, replaces a file of the same name.
    pub force: bool,
}

/// The file that [`Store::export`] has written.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Exported {
    /// The file's path.
    pub file: String,
    /// The [name](Format::name) of its format.
    pub format: &'static str,
    /// The name that its tool gives such a file.
    pub expected_name: String,
    /// Its lines of data, rows of a table or configs of a tuner.
    pub records: u64,
    /// The candidates in those records.
    pub entries: u64,
    /// The rows that the format cannot hold.
    pub left_out: u64,
    /// Those rows by cause, and whatever else is worth knowing.
    pub details: Vec<Detail>,
    /// Whether the tool looks for the file under no other name than the expected one.
    #[serde(skip)]
    pub is_name_fixed: bool,
}

impl Store {
    /// Writes the stores' rows to the file `to`, which `.gz`, `.bz2` and `.xz` compress. If `to` is
    /// a folder or ends in a slash, the file goes there under the name that its tool expects.
    pub fn export(
        &self,
        format: Format,
        to: impl AsRef<Path>,
        options: &ExportOptions,
    ) -> Result<Exported> {
        let stores = self.read()?;
        let files = stores.files();
        let mut filter = self.select(&options.filter, &files)?;
        let (folder, file) = destination(to.as_ref())?;
        let file_name =
            file.as_deref().and_then(Path::file_name).filter(|_| filter.device.is_none());
        let named = file_name.and_then(|it| export::device_of_name(format, &it.to_string_lossy()));
        filter.device = filter.device.or(named.clone());

        let draft = draft_in(&folder)
            .map_err(|it| invalid!("cannot write in {}: {it}", folder.display()))?;
        let wanted = |key: &str| filter.takes_key(key);
        let summary = if format == Format::TunableOpUntuned {
            let mut misses = Vec::new();
            files.iter().try_for_each(|store| store.misses().map(|it| misses.extend(it)))?;
            misses
                .retain(|it| wanted(&it.wanted.problem) && filter.takes_target(&it.wanted.device));
            export::untuned(&files, &misses, draft.path())
        } else {
            let ExportOptions { toolchain, usable_only, parameters, .. } = options.clone();
            let narrow = |key: &str, record: &mut Record| filter.narrow(key, record);
            let options = Options { toolchain, usable_only, parameters };
            export::export(&files, wanted, narrow, format, &options, draft.path())
        };
        let summary = summary.map_err(|error| match named {
            Some(it) => with_context(error, &format!("the name is for {}", it.device_name())),
            None => error,
        })?;

        // The expected name holds a device's name, which came from a file and may hold anything.
        let safe_name = summary.file_name.replace(|c: char| c == '/' || c.is_control(), "_");
        let path = file.clone().unwrap_or_else(|| folder.join(safe_name));
        let name = path.display().to_string();
        require!(!is_store(&path), "{name} is a finddb store: it stays as it is");
        require!(
            file.is_some() || options.force || !path.exists(),
            "{name} exists: --force replaces it"
        );
        put_in_place(draft, &folder, &path).map_err(|it| invalid!("cannot write {name}: {it}"))?;
        Ok(Exported {
            file: name,
            format: format.name(),
            records: summary.records,
            entries: summary.entries,
            left_out: summary.left_out.total(),
            details: details(&[("left out", &summary.left_out), ("note", &summary.remarks)]),
            expected_name: summary.file_name,
            is_name_fixed: summary.is_name_fixed,
        })
    }
}

/// The folder to write in, and the file, unless its name is left to the format.
fn destination(path: &Path) -> Result<(PathBuf, Option<PathBuf>)> {
    let failed = |error| invalid!("cannot write {}: {error}", path.display());
    if !path.exists() && path.as_os_str().as_encoded_bytes().ends_with(b"/") {
        fs::create_dir_all(path).map_err(failed)?;
    }
    if path.is_dir() {
        return Ok((path.to_owned(), None));
    }
    require!(path.is_file() || !path.exists(), "{} is not a regular file", path.display());
    let is_link = path.is_symlink() && path.exists();
    let file = if is_link { path.canonicalize().map_err(failed)? } else { path.to_owned() };
    Ok((file.parent().unwrap_or(&file).to_owned(), Some(file)))
}

/// A draft lies in the destination's folder, so that it can be renamed.
fn draft_in(folder: &Path) -> io::Result<NamedTempFile> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(".finddb-export").permissions(Permissions::from_mode(0o666)).tempfile_in(folder)
}

fn put_in_place(mut draft: NamedTempFile, folder: &Path, path: &Path) -> io::Result<()> {
    if let Some(compression) = Compression::of_name(path) {
        let packed = draft_in(folder)?;
        draft.rewind()?;
        compression.pack(&mut draft, packed.as_file())?;
        draft = packed;
    }
    if let Ok(old) = path.metadata() {
        draft.as_file().set_permissions(old.permissions())?;
    }
    draft.as_file().sync_all()?;
    draft.persist(path).map(drop).map_err(|it| it.error)
}
