//! For tests that need variables, libraries or output streams of their own.

use std::ffi::OsStr;
use std::process::Command;

const MARK: &str = "FINDDB_TEST_OWN_PROCESS";

/// Starts the test executable again with these variables, to run only the calling test, and there
/// runs `body`. Gives that process's stdout and stderr, or `None` within it.
pub fn in_own_process(
    variables: impl IntoIterator<Item = (&'static str, impl AsRef<OsStr>)>,
    body: impl FnOnce(),
) -> Option<[String; 2]> {
    if std::env::var_os(MARK).is_some() {
        body();
        return None;
    }
    let output = this_test().envs(variables).env(MARK, "1").output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert!(stdout.contains("ok. 1 passed"), "{}\n{stdout}{stderr}", output.status);
    Some([stdout, stderr])
}

/// The test executable, set to run only the calling test.
pub fn this_test() -> Command {
    let (thread, mut command) =
        (std::thread::current(), Command::new(std::env::current_exe().unwrap()));
    command.args([thread.name().unwrap(), "--exact", "--include-ignored", "--nocapture"]);
    command
}
