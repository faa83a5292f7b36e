//! Writes a file that another tool loads, whole or not at all.

use std::fs::{self, File};
use std::io;
use std::path::{Component, Path, PathBuf};

use itertools::Itertools;
use serde::Serialize;
use tempfile::TempPath;

use super::store::with_context;
use super::{Detail, Filter, Format, Store};
use crate::error::{Result, invalid, require};
use crate::formats::results::export::{self, Compression, Options, draft_in};
use crate::record::Record;
use crate::store::is_store;

/// What goes into an export.
#[derive(Debug, Clone, Default)]
pub struct ExportOptions {
    /// The rows to take.
    pub filter: Filter,
    /// Leaves out zero, negative and infinite times.
    pub usable_only: bool,
    /// The order of the parameters in a tuner's file.
    pub parameters: Vec<String>,
    /// In a folder, replaces a file of the same name.
    pub force: bool,
}

/// What [`Store::export`] has written. The counts are those of all its files together.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Exported {
    /// The file's path.
    pub file: String,
    /// The paths of the further files, where the rows make several and go into a folder.
    pub more_files: Vec<String>,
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
    /// a folder or ends in a slash, the file goes there under the name that its tool expects,
    /// and a format that spreads its rows over several files writes them all.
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
        let named = file_name.and_then(|it| format.device_of_name(&it.to_string_lossy()));
        filter.device = filter.device.or(named.clone());

        let wanted = |key: &str| filter.takes_key(key);
        let summary = if format == Format::TunableOpUntuned {
            let misses = files.iter().map(|it| it.misses()).flatten_ok();
            let misses: Vec<_> = misses.filter_ok(|it| filter.takes_miss(it)).try_collect()?;
            export::untuned(&files, &misses, &folder)
        } else {
            let ExportOptions { usable_only, parameters, .. } = options.clone();
            let narrow = |key: &str, record: &mut Record| filter.narrow(key, record);
            let only_file = file.as_deref().and_then(Path::file_name);
            let only_file = only_file.map(|it| it.to_string_lossy().into_owned());
            let options = Options { usable_only, parameters, only_file };
            export::export(&files, wanted, narrow, format, &options, &folder)
        };
        let summary = summary.map_err(|error| match named {
            Some(it) => with_context(error, &format!("the name is for {}", it.device_name())),
            None => error,
        })?;

        let expected_name = summary.files.first().map(|it| it.1.clone()).unwrap_or_default();
        let place = |name: &str| file.clone().unwrap_or_else(|| folder.join(safe_path(name)));
        let drafts: Vec<_> = summary.files.into_iter().map(|it| (it.0, place(&it.1))).collect();
        for (_, path) in &drafts {
            let name = path.display();
            require!(!is_store(path), "{name} is a finddb store: it stays as it is");
            let may_replace = file.is_some() || options.force;
            require!(may_replace || !path.exists(), "{name} exists: --force replaces it");
        }
        let mut names = Vec::new();
        for (draft, path) in drafts {
            let name = path.display().to_string();
            let placed = put_in_place(draft, &folder, &path);
            placed.map_err(|it| invalid!("cannot write {name}: {it}"))?;
            names.push(name);
        }
        let mut names = names.into_iter();
        Ok(Exported {
            file: names.next().unwrap_or_default(),
            more_files: names.collect(),
            format: format.name(),
            records: summary.records,
            entries: summary.entries,
            left_out: summary.left_out.total(),
            details: [summary.left_out.details("left out"), summary.remarks.details("note")]
                .concat(),
            expected_name,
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

/// An expected name holds a device's name, which came from a file and may hold anything. Only
/// SGLang's names have folders, and none of them leads out of the export's.
fn safe_path(name: &str) -> PathBuf {
    let name = name.replace(char::is_control, "_");
    let is_plain = Path::new(&name).components().all(|it| matches!(it, Component::Normal(_)));
    if is_plain && name.starts_with("configs/triton_") { name } else { name.replace('/', "_") }
        .into()
}

fn put_in_place(mut draft: TempPath, folder: &Path, path: &Path) -> io::Result<()> {
    if let Some(compression) = Compression::of_name(path) {
        let packed = draft_in(folder)?;
        compression.pack(&mut File::open(&draft)?, File::create(&packed)?)?;
        draft = packed;
    }
    File::open(&draft)?.sync_all()?;
    if let Ok(old) = path.metadata() {
        fs::set_permissions(&draft, old.permissions())?;
    }
    path.parent().filter(|it| *it != folder).map_or(Ok(()), fs::create_dir_all)?;
    draft.persist(path).map_err(|it| it.error)
}
