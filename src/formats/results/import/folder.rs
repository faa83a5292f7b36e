//! Lists the files below a folder.

use std::io;
use std::path::{Path, PathBuf};

/// Returns every file below `folder`, sorted. Hidden files are left out, and so are links to
/// folders, which could form a loop.
pub(super) fn files_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let (mut files, mut folders) = (Vec::new(), vec![folder.to_owned()]);
    while let Some(folder) = folders.pop() {
        for entry in folder.read_dir()? {
            let entry = entry?;
            if !entry.file_name().as_encoded_bytes().starts_with(b".") {
                let list = if entry.file_type()?.is_dir() { &mut folders } else { &mut files };
                list.push(entry.path());
            }
        }
    }
    files.sort();
    Ok(files)
}
