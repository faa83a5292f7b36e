//! Code objects on disk, one file each. Any of them may be deleted at any time.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Once;

use bincode::config::standard;

use super::Code;
use crate::hash::stable_hash;
use crate::os::temporary;

/// Change this name whenever the layout of [`Code`] changes.
const DIRECTORY: &str = "code-1";
const MAX_BYTES: u64 = 2 << 30;
/// Listing the directory is slow, so on average only one write in this many trims the cache.
const TRIM_EVERY: u128 = 512;

pub(crate) struct DiskCache {
    dir: PathBuf,
    warning: Once,
}

impl DiskCache {
    pub fn new(root: &Path) -> Self {
        Self { dir: root.join(DIRECTORY), warning: Once::new() }
    }

    fn path(&self, key: u128) -> PathBuf {
        self.dir.join(format!("{key:032x}"))
    }

    pub fn has(&self, key: u128) -> bool {
        self.path(key).exists()
    }

    /// Reads an entry. A damaged entry counts as missing, since a driver would crash on it.
    pub fn read(&self, key: u128) -> Option<Code> {
        let bytes = fs::read(self.path(key)).ok()?;
        let (checksum, content) = bytes.split_first_chunk()?;
        (u128::from_le_bytes(*checksum) == stable_hash([content])).then_some(())?;
        let limited = standard().with_limit::<{ 1 << 30 }>();
        let (code, _): (Code, _) = bincode::decode_from_slice(content, limited).ok()?;
        (code.key == key).then_some(code)
    }

    pub fn write(&self, code: &Code) {
        if let Err(error) = self.try_write(code) {
            let dir = self.dir.display();
            self.warning.call_once(|| log::warn!("cannot keep compiled code in {dir}: {error}"));
        }
    }

    fn try_write(&self, code: &Code) -> io::Result<()> {
        let content = bincode::encode_to_vec(code, standard()).map_err(io::Error::other)?;
        fs::create_dir_all(&self.dir)?;
        let mut file = temporary::listed(|| tempfile::NamedTempFile::new_in(&self.dir))?;
        file.write_all(&stable_hash([&content]).to_le_bytes())?;
        file.write_all(&content)?;
        file.persist(self.path(code.key))?;
        if code.key.is_multiple_of(TRIM_EVERY) { self.trim(MAX_BYTES) } else { Ok(()) }
    }

    /// Deletes the oldest entries until the rest fit.
    fn trim(&self, max_bytes: u64) -> io::Result<()> {
        let describe = |entry: fs::DirEntry| {
            let metadata = entry.metadata().ok()?;
            Some((metadata.modified().ok()?, metadata.len(), entry.path()))
        };
        let mut entries: Vec<_> = fs::read_dir(&self.dir)?.flatten().filter_map(describe).collect();
        entries.sort_unstable();
        let mut total = 0;
        for (_, size, path) in entries.into_iter().rev() {
            total += size;
            if total > max_bytes {
                // Another process may have removed the file already.
                _ = fs::remove_file(path);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, UNIX_EPOCH};

    use super::*;

    fn code(key: u128) -> Code {
        Code { key, name: "f".into(), symbol: c"f".into(), image: vec![7; 1000] }
    }

    #[test]
    fn damaged_and_misplaced_entries_are_missing() {
        let dir = tempfile::tempdir().unwrap();
        let cache = DiskCache::new(dir.path());
        cache.write(&code(1));
        assert_eq!(cache.read(1), Some(code(1)));

        let whole = fs::read(cache.path(1)).unwrap();
        fs::write(cache.path(2), &whole).unwrap();
        assert_eq!(cache.read(2), None);
        let mut flipped = whole.clone();
        flipped[500] ^= 1;
        for damaged in [&flipped, &whole[..500], &whole[..3], &[]] {
            fs::write(cache.path(1), damaged).unwrap();
            assert_eq!(cache.read(1), None);
        }
    }

    #[test]
    fn trimming_keeps_the_newest() {
        let dir = tempfile::tempdir().unwrap();
        let cache = DiskCache::new(dir.path());
        for (key, second) in [(1, 30), (2, 10), (3, 20)] {
            cache.write(&code(key));
            let file = fs::File::open(cache.path(key)).unwrap();
            file.set_modified(UNIX_EPOCH + Duration::from_secs(second)).unwrap();
        }
        cache.trim(2500).unwrap();
        assert_eq!([1, 2, 3].map(|key| cache.read(key).is_some()), [true, false, true]);
    }
}
