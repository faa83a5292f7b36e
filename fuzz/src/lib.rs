//! What the fuzz targets share.

use std::path::PathBuf;

use tempfile::TempDir;

/// Makes a function of bytes the body of a target.
#[macro_export]
macro_rules! target {
    ($body:path) => {
        #[cfg(fuzzing)]
        libfuzzer_sys::fuzz_target!(|bytes: &[u8]| $body(bytes));

        #[cfg(not(fuzzing))]
        fn main() {
            for path in std::env::args_os().skip(1) {
                $body(&std::fs::read(path).unwrap());
            }
        }
    };
}

/// One input as files in a temporary folder.
pub struct Files {
    folder: TempDir,
    /// The file to open. The others are there for it to refer to.
    pub first: PathBuf,
}

impl Files {
    /// Splits an input at the `==> name <==` lines that `tail -v -n +1` puts above each file. Any
    /// other input is one file.
    pub fn new(mut bytes: &[u8]) -> Self {
        let (folder, mut first) = (TempDir::new().unwrap(), None);
        loop {
            let (name, rest) = header(bytes).unwrap_or(("input", bytes));
            let end = rest.windows(5).position(|it| it == b"\n==> ");
            let path = folder.path().join(name);
            std::fs::write(&path, &rest[..end.unwrap_or(rest.len())]).unwrap();
            let first = first.get_or_insert(path);
            match end {
                Some(end) => bytes = &rest[end + 1..],
                None => return Self { first: first.clone(), folder },
            }
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The store of this name in the folder, with no variable heeded.
    pub fn store(&self, name: &str) -> finddb::admin::Store {
        finddb::admin::Store::open(builder().store(self.path(name))).unwrap()
    }
}

/// A builder that heeds no variable and looks for no GPU.
pub fn builder() -> finddb::Builder {
    let builder = finddb::FindDb::builder().device(finddb::DeviceChoice::Cpu);
    builder.set("ignore_environment", "1").unwrap()
}

/// Returns the last part of the name in a header, and what follows the header.
fn header(bytes: &[u8]) -> Option<(&str, &[u8])> {
    let (line, rest) = bytes.split_at(bytes.iter().position(|&byte| byte == b'\n')? + 1);
    let path = str::from_utf8(line).ok()?.strip_prefix("==> ")?.strip_suffix(" <==\n")?;
    let name = path.rsplit('/').next()?;
    let is_plain = name.starts_with(char::is_alphanumeric) && !name.contains('\0');
    (is_plain && name.len() < 200).then_some((name, rest))
}
