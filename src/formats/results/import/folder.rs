//! Lists the files below a folder.

use std::io;
use std::path::{Path, PathBuf};

/// These folders hold a version control system's own files, or a file server's old copies.
const NOT_ENTERED: [&str; 6] = [".git", ".hg", ".svn", ".snapshot", ".snapshots", ".zfs"];

/// Returns every file below `folder`, hidden or not, sorted. A folder that is not entered is listed
/// as a file is, and so is a link to a folder, which could form a loop.
pub(super) fn files_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let (mut files, mut folders) = (Vec::new(), vec![folder.to_owned()]);
    while let Some(folder) = folders.pop() {
        for entry in folder.read_dir()? {
            let entry = entry?;
            let is_entered = entry.file_type()?.is_dir()
                && NOT_ENTERED.iter().all(|it| entry.file_name() != *it);
            let list = if is_entered { &mut folders } else { &mut files };
            list.push(entry.path());
        }
    }
    files.sort();
    Ok(files)
}
