//! Rows that a process could not store because it aborted. They wait in a file beside the store.

use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::Result;
use crate::os::abort::AbortNote;
use crate::record::{Measurement, Rows};
use crate::store::sqlite::{codec, open};
use crate::store::{Access, Store};

/// Prepares the note that stores `row` if the process aborts. `path` is [`Store::aborts_path`].
pub(crate) fn abort_note(path: &Path, key: &str, row: &Measurement) -> Option<AbortNote> {
    // The first candidate runs before the store's file and its folder exist.
    std::fs::create_dir_all(path.parent()?).ok()?;
    let bytes = codec::frame(&(key, row)).ok()?;
    Some(AbortNote { path: CString::new(path.as_os_str().as_bytes()).ok()?, bytes })
}

impl Store {
    /// The file that aborting processes write to. A store in memory has none.
    pub fn aborts_path(&self) -> Option<PathBuf> {
        (self.file.access == Access::User).then(|| open::sibling(self.path(), "-aborted"))
    }

    /// Stores the rows that aborted processes have left.
    pub fn adopt_aborts(&self) -> Result<()> {
        let Some(path) = self.aborts_path() else { return Ok(()) };
        let Ok(bytes) = std::fs::read(&path) else { return Ok(()) };
        let mut rest = &bytes[..];
        while let Some((key, row)) = next_note(&mut rest) {
            let config = row.config.as_deref().unwrap_or_default();
            let solver = &row.solver;
            log::warn!("{key}: {solver} {config} aborted an earlier process, and is ruled out");
            self.append(&key, &Rows { measurements: vec![row], ..Rows::default() })?;
        }
        // The file stays while the rows are only in memory. Storing them twice does no harm.
        if self.unwritten().is_empty() {
            _ = std::fs::remove_file(path);
        }
        Ok(())
    }
}

pub(crate) fn next_note(bytes: &mut &[u8]) -> Option<(String, Measurement)> {
    codec::take_frame(bytes)
}
