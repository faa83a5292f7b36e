//! Runs an external program, with a time limit and no shell.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};

use super::temporary_files::unless_temporary_files_fail;
use crate::error::{Result, invalid};
use crate::os::paths;
use crate::{DeviceChoice, Failure, FailureKind};

/// Only this many bytes at the end of each output stream are read.
const TAIL_BYTES: u64 = 1 << 20;
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// The device and time limit of every external program that one handle runs.
#[derive(Debug, Clone)]
pub(crate) struct ProgramRunner {
    /// If this names a GPU by number, a program sees only that GPU.
    pub device: DeviceChoice,
    pub timeout: Option<Duration>,
}

pub(crate) struct Printed {
    pub stdout: String,
    pub stderr: String,
}

/// The executable that `name` means in `folder`. A bare name is looked for in `PATH`.
pub(crate) fn locate(name: &Path, folder: &Path) -> Result<PathBuf> {
    let is_bare = !name.as_os_str().as_encoded_bytes().contains(&b'/');
    let list = std::env::var_os("PATH").unwrap_or_default();
    let folders =
        if is_bare { std::env::split_paths(&list).collect() } else { vec![folder.into()] };
    let can_run = |path: &PathBuf| {
        path.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
    };
    let found = folders.iter().map(|it| it.join(name)).find(can_run);
    let place = if is_bare { " in PATH" } else { "" };
    let missing = || invalid!("`{}` is no executable file{place}", name.display());
    found.and_then(|it| std::path::absolute(it).ok()).ok_or_else(missing)
}

impl ProgramRunner {
    /// Runs a command, and fails unless it exits successfully. `cancel` ends it as the time limit
    /// would.
    pub fn run(
        &self,
        command: &mut Command,
        default_timeout: Duration,
        cancel: &AtomicBool,
    ) -> Result<Printed, Failure> {
        command.envs(self.visible_gpu()).stdin(Stdio::null()).process_group(0);
        let timeout = self.timeout.unwrap_or(default_timeout);
        // A job scheduler's signal must not count against a config, so a crash is retried once. An
        // exit with an error is not, since the program's own check may have seen a data race.
        match run_once(command, timeout, cancel) {
            Err(failure) if failure.kind == FailureKind::Crash => {
                run_once(command, timeout, cancel)
            }
            ended => ended,
        }
        .map_err(|it| {
            if it.kind == FailureKind::Timeout { it } else { unless_temporary_files_fail(it) }
        })
    }

    /// Returns the variable that shows a program only our GPU. Our ordinal indexes the GPUs visible
    /// to this process, while the variable's values index the whole node's.
    fn visible_gpu(&self) -> Option<(&'static str, OsString)> {
        let (ordinal, names): (_, &[_]) = match self.device {
            DeviceChoice::Hip(at) => (at, &["HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"]),
            DeviceChoice::Cuda(at) => (at, &["CUDA_VISIBLE_DEVICES"]),
            _ => return None,
        };
        let given = names.iter().find_map(|name| paths::variable(name));
        let entry =
            given.and_then(|it| Some(it.to_str()?.split(',').nth(ordinal as usize)?.into()));
        Some((names[0], entry.unwrap_or_else(|| ordinal.to_string().into())))
    }
}

fn run_once(
    command: &mut Command,
    timeout: Duration,
    cancel: &AtomicBool,
) -> Result<Printed, Failure> {
    let name = Path::new(command.get_program()).display().to_string();
    let mut attempt = || -> io::Result<_> {
        // Unlike pipes, files never fill up, and nothing waits for a grandchild that holds one.
        let (stdout, stderr) = (tempfile::tempfile()?, tempfile::tempfile()?);
        let mut watchdog = Watchdog::start()?;
        let child = command.stdout(stdout.try_clone()?).stderr(stderr.try_clone()?).spawn()?;
        watchdog.watch(&child);
        let status = wait(child, timeout, cancel)?;
        Ok((status, Printed { stdout: tail(stdout)?, stderr: tail(stderr)? }))
    };
    let failed = |kind, cause: String| Failure::new(kind, format!("{name} {cause}"));
    match attempt().map_err(|error| failed(FailureKind::Launch, format!("cannot run: {error}")))? {
        (Some(status), printed) if status.success() => Ok(printed),
        (Some(status), printed) => {
            // A shell reports a child's signal as a status above 128.
            let is_signal = status.code().is_none_or(|code| (129..=192).contains(&code));
            let kind = if is_signal { FailureKind::Crash } else { FailureKind::Launch };
            // A compiler names a missing header some lines before it gives up.
            let is_cause = |line: &&str| {
                line.contains("error") && Failure::new(kind, *line).is_environmental()
            };
            let cause = printed.stderr.lines().find(is_cause);
            let words = cause.or(last_line(&printed.stderr)).or(last_line(&printed.stdout));
            Err(failed(kind, format!("ended with {status}: {}", words.unwrap_or("no output"))))
        }
        (None, _) if cancel.load(Ordering::Relaxed) => {
            Err(failed(FailureKind::Timeout, "was interrupted".into()))
        }
        (None, _) => {
            Err(failed(FailureKind::Timeout, format!("ran past {timeout:?}: see --timeout")))
        }
    }
}

/// A process that kills a program's process group if this process dies first. `PR_SET_PDEATHSIG`
/// would reach only the program, and not what it has started.
struct Watchdog(Child);

impl Watchdog {
    /// The second `read` returns once the pipe has closed, which even `SIGKILL` brings about.
    const SCRIPT: &str =
        "trap '' HUP INT TERM; read group || exit; read end; kill -s KILL -- -$group";

    fn start() -> io::Result<Self> {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", Self::SCRIPT, "finddb-watchdog"]).env_clear().process_group(0);
        let child = shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        child.map(Self).map_err(|error| io::Error::new(error.kind(), format!("/bin/sh: {error}")))
    }

    fn watch(&mut self, leader: &Child) {
        let line = format!("{}\n", leader.id());
        _ = self.0.stdin.as_mut().map(|pipe| pipe.write_all(line.as_bytes()));
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Waits for a program. On a timeout or cancellation, it kills the process group and returns
/// `None`.
fn wait(
    mut child: Child,
    timeout: Duration,
    cancel: &AtomicBool,
) -> io::Result<Option<ExitStatus>> {
    let mut waited = Duration::ZERO;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(Some(status));
        }
        if waited >= timeout || cancel.load(Ordering::Relaxed) {
            break;
        }
        // Only the pauses are counted, so that time spent suspended does not count.
        let pause = (waited / 8).clamp(MAX_POLL_INTERVAL / 40, MAX_POLL_INTERVAL);
        std::thread::sleep(pause);
        waited += pause;
    }
    // The child leads its own process group, whose id is not reused until the child is reaped.
    _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
    child.wait().map(|_| None)
}

fn tail(mut file: File) -> io::Result<String> {
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL_BYTES)))?;
    let mut bytes = Vec::new();
    file.take(TAIL_BYTES).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

pub(crate) fn last_line(text: &str) -> Option<&str> {
    text.lines().map(str::trim).rfind(|line| !line.is_empty())
}
