//! The files that a kernel's source includes, which decide its code as much as the source does.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::error::{Result, invalid, require};
use crate::hash::stable_hash;

/// The folders in which `#include` looks, and what it found there when they were scanned.
///
/// Pass it to [`Kernel::includes`](super::Kernel::includes), so that editing a header invalidates
/// the cached code. Pass its [`digest`](Self::digest) to
/// [`Solver::version`](super::Solver::version), so that the edit invalidates stored times too.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, bincode::Encode, bincode::Decode)]
pub struct Includes {
    pub(crate) folders: Vec<PathBuf>,
    files: Arc<[(PathBuf, u128)]>,
    digest: u128,
}

impl Includes {
    /// Reads every file in `folders` that `source` includes, directly or not, ignoring any `#if`. A
    /// file name in a `#define` is followed too.
    pub fn scan(source: &str, folders: impl IntoIterator<Item: AsRef<Path>>) -> Result<Self> {
        let absolute = |folder: &Path| {
            let found = folder.canonicalize().ok().filter(|it| it.is_dir());
            let found = found.ok_or_else(|| invalid!("there is no folder {}", folder.display()))?;
            require!(found.to_str().is_some(), "the path {} is not UTF-8", found.display());
            Ok(found)
        };
        let folders: Vec<PathBuf> =
            folders.into_iter().map(|it| absolute(it.as_ref())).collect::<Result<_>>()?;

        let (mut files, mut seen) = (Vec::new(), HashSet::new());
        let mut unread: Vec<(Option<PathBuf>, String)> = vec![(None, source.to_owned())];
        while let Some((home, text)) = unread.pop() {
            for name in text.lines().filter_map(named_file) {
                // Every match counts, since `<>`, `""` and `#include_next` may each pick a
                // different file.
                let paths = home.iter().chain(&folders).map(|folder| folder.join(name));
                for path in paths.filter(|path| path.is_file()) {
                    let unreadable = |error| invalid!("cannot read {}: {error}", path.display());
                    if seen.insert(path.canonicalize().map_err(unreadable)?) {
                        let bytes = fs::read(&path).map_err(unreadable)?;
                        let home = path.parent().map(Path::to_owned);
                        unread.push((home, String::from_utf8_lossy(&bytes).into_owned()));
                        files.push((path, stable_hash([bytes])));
                    }
                }
            }
        }
        let digest = stable_hash(files.iter().map(|(_, hash)| hash.to_le_bytes()));
        Ok(Self { folders, files: files.into(), digest })
    }

    /// A hash of the files' contents. It stays the same when their folders move.
    pub fn digest(&self) -> [u8; 16] {
        self.digest.to_le_bytes()
    }

    /// The current text of each file.
    pub(crate) fn texts(&self) -> impl Iterator<Item = String> {
        let contents = self.files.iter().filter_map(|(path, _)| fs::read(path).ok());
        contents.map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Returns a file that has changed since the scan, if any has.
    pub(crate) fn changed_file(&self) -> Option<&Path> {
        let is_same = |path, hash| fs::read(path).is_ok_and(|bytes| stable_hash([bytes]) == hash);
        self.files.iter().find(|(path, hash)| !is_same(path, *hash)).map(|(path, _)| &**path)
    }
}

/// What stands between quotes or angle brackets in an `#include` or a `#define`.
pub(crate) fn named_file(line: &str) -> Option<&str> {
    let directive = line.split_once('#')?.1.trim_start();
    let rest = directive.strip_prefix("include").or_else(|| directive.strip_prefix("define"))?;
    let (name, _) = rest.split_once(['"', '<'])?.1.split_once(['"', '>'])?;
    Some(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SOURCE: &str = "#define NAME \"by_macro.h\"\n#include NAME\n # include <lib/a.h>\n\
                          #include <not_here.h>\n";
    const INCLUDED: [&str; 3] = ["by_macro.h", "lib/a.h", "lib/beside.h"];

    fn tree() -> tempfile::TempDir {
        let dir = tempfile::tempdir().unwrap();
        fs::create_dir(dir.path().join("lib")).unwrap();
        let texts = ["", "#include \"beside.h\"", "#include \"../lib/a.h\""];
        for (name, text) in INCLUDED.into_iter().zip(texts) {
            fs::write(dir.path().join(name), text).unwrap();
        }
        dir
    }

    #[test]
    fn the_digest_follows_included_files_and_nothing_else() {
        let scan = |dir: &Path| Includes::scan(SOURCE, [dir]).unwrap();
        let original = scan(tree().path()).digest();
        for name in INCLUDED.into_iter().chain(["unused.h"]) {
            let dir = tree();
            let before = scan(dir.path());
            fs::write(dir.path().join(name), "// edited").unwrap();
            let is_included = INCLUDED.contains(&name);
            assert_eq!(scan(dir.path()).digest() != original, is_included, "{name}");
            assert_eq!(before.changed_file().is_some_and(|it| it.ends_with(name)), is_included);
        }
    }
}
