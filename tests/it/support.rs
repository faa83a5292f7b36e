//! Runs the `finddb` command in a folder of its own.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::{Command, Output};
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

/// A home and working directory that is removed with the value.
pub struct Sandbox(TempDir);

/// How a command ended.
#[derive(Debug)]
pub struct Ended {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Sandbox {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        std::fs::write(self.path(name), content).unwrap();
        self.path(name)
    }

    /// The command, with `user.db` as its store, the CPU as its device, and no other variable.
    pub fn command(&self, arguments: &[impl AsRef<OsStr>]) -> Command {
        let mut command = Command::new(moved("FINDDB_TEST_BINARY", env!("CARGO_BIN_EXE_finddb")));
        command.args(arguments).current_dir(self.0.path()).env_clear();
        command.env("PATH", std::env::var_os("PATH").unwrap_or_default());
        command.env("HOME", self.0.path()).env("FINDDB_DB", "user.db").env("FINDDB_DEVICE", "cpu");
        command
    }

    pub fn run(&self, arguments: &[impl AsRef<OsStr>]) -> Ended {
        self.command(arguments).output().unwrap().into()
    }

    /// Runs a command that must succeed with `--json`, and gives its lines.
    #[track_caller]
    pub fn json(&self, arguments: &[impl AsRef<OsStr>]) -> Vec<Value> {
        Ended::from(self.command(arguments).arg("--json").output().unwrap()).expect(0).lines()
    }
}

impl Ended {
    #[track_caller]
    pub fn expect(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}{}", self.stdout, self.stderr);
        self
    }

    pub fn lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

impl From<Output> for Ended {
    fn from(output: Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self {
            code: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}

/// The tests that need a GPU may run on another machine than they were built on.
fn moved(variable: &str, built_at: &str) -> PathBuf {
    std::env::var_os(variable).map_or_else(|| built_at.into(), PathBuf::from)
}

/// A path in the checkout.
pub fn project_file(name: &str) -> String {
    moved("FINDDB_TEST_ROOT", env!("CARGO_MANIFEST_DIR")).join(name).display().to_string()
}

/// A path in the folder of real files beside the checkout. It must exist.
#[track_caller]
pub fn shared(name: &str) -> PathBuf {
    let beside = || PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../shared");
    let path = std::env::var_os("FINDDB_TEST_SHARED").map_or_else(beside, PathBuf::from).join(name);
    assert!(path.exists(), "{} is missing", path.display());
    path
}

/// Repeats `probe` until it has a result.
#[track_caller]
pub fn wait_for<T>(mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(120);
    loop {
        match probe() {
            Some(value) => return value,
            None => assert!(Instant::now() < deadline, "it never happened"),
        }
        std::thread::sleep(Duration::from_millis(50));
    }
}
