//! Keeps a list of the named temporary files, since a signal ends a process without destructors.

use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use super::fork;

static PATHS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// Makes a temporary file or folder with `create`, and lists it among those that
/// `remove_temporary_files` deletes.
pub fn listed<T: AsRef<Path>>(create: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let mut paths = fork::lock(&PATHS);
    if paths.len() == paths.capacity() {
        paths.retain(|path| path.exists());
        let room = paths.len();
        paths.reserve(room);
    }
    create().inspect(|made| paths.push(made.as_ref().to_owned()))
}

/// Makes a listed file in the folder of its destination, so that it can be renamed once it is whole.
/// The umask narrows `mode`.
pub(crate) fn draft(folder: &Path, prefix: &str, mode: u32) -> io::Result<tempfile::NamedTempFile> {
    let permissions = std::fs::Permissions::from_mode(mode);
    listed(|| tempfile::Builder::new().prefix(prefix).permissions(permissions).tempfile_in(folder))
}

/// Deletes finddb's temporary files and then calls `end`, for a process that a signal is about to
/// end. No new ones are made meanwhile. Call it from a thread, and not from a signal handler.
#[cfg(feature = "formats")]
pub fn remove_temporary_files<T>(end: impl FnOnce() -> T) -> T {
    let paths = fork::lock(&PATHS);
    for path in paths.iter().filter(|path| std::fs::remove_file(path).is_err()) {
        // Another thread may still be adding files to a folder.
        _ = (0..10).any(|_| std::fs::remove_dir_all(path).is_ok() || !path.exists());
    }
    // SQLite makes its journals beside a file.
    for (path, suffix) in itertools::iproduct!(paths.iter(), ["-journal", "-wal", "-shm"]) {
        _ = std::fs::remove_file(super::paths::sibling(path, suffix));
    }
    end()
}
