//! The parent's side of a worker.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use bincode::{Decode, Encode};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, kill_process_group};

use super::wire::{self, GREETING, MAX_REPLY};
use super::{DeviceSpec, WorkerRole};
use crate::runner::gpu::driver::GpuInfo;
use crate::runner::gpu::measure::{Reply, TaskRequest};
use crate::runner::gpu::{GpuError, GpuResult};
use crate::{Failure, FailureKind};

/// How often a wait checks its timeout and its cancel flag.
const TICK: Duration = Duration::from_millis(10);
/// A driver can be slow to start on a machine with many GPUs.
const START_TIMEOUT: Duration = Duration::from_secs(120);
/// A worker enforces the timeout itself. The parent waits this much longer, in case the worker is
/// stuck.
const GRACE: Duration = Duration::from_secs(2);
const EXIT_TIMEOUT: Duration = Duration::from_secs(30);
static NEVER: AtomicBool = AtomicBool::new(false);

/// A worker process. After any [`GpuError::Lost`] it has ended.
pub(crate) struct Worker {
    child: Option<Child>,
    socket: UnixStream,
    /// The worker's standard error, where a runtime explains why it aborts.
    errors: Option<File>,
}

impl Worker {
    pub fn for_compiling(program: &Path, spec: &DeviceSpec, arch: &str) -> GpuResult<Self> {
        let role = WorkerRole::Compile { architecture: arch.into() };
        Self::start(program, spec, &role).map(|(worker, ())| worker)
    }

    /// Returns when the worker has found the device. [`Self::make_context`] comes next.
    pub fn for_measuring(program: &Path, spec: &DeviceSpec) -> GpuResult<(Self, GpuInfo)> {
        Self::start(program, spec, &WorkerRole::Measure)
    }

    pub fn make_context(&mut self) -> GpuResult {
        let start = Instant::now();
        self.call::<()>(&(), START_TIMEOUT, &NEVER)?;
        log::debug!("made the context in {:.0?}", start.elapsed());
        Ok(())
    }

    fn start<A: Decode<()>>(
        executable: &Path,
        spec: &DeviceSpec,
        role: &WorkerRole,
    ) -> GpuResult<(Self, A)> {
        let start = Instant::now();
        let name = format!("the worker {}", executable.display());
        let mut worker = Self::spawn(executable)
            .map_err(|error| GpuError::Device(format!("cannot start {name}: {error}")))?;
        let blame = |error: GpuError| error.blaming(&format!("starting {name}"));
        let greeting: String = worker.exchange(&GREETING, START_TIMEOUT, &NEVER).map_err(blame)?;
        if greeting != GREETING {
            return Err(GpuError::Device(format!("{name} is {greeting}, and this is {GREETING}")));
        }
        let reply = worker.call(&(role, spec), START_TIMEOUT, &NEVER).map_err(blame)?;
        log::debug!("started a worker ({role:?}) in {:.0?}", start.elapsed());
        Ok((worker, reply))
    }

    fn spawn(executable: &Path) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_read_timeout(Some(TICK))?;
        socket.set_write_timeout(Some(TICK))?;
        let errors = tempfile::tempfile().ok();
        let shared_errors = errors.as_ref().map(File::try_clone).transpose()?;
        let child = Command::new(executable)
            .arg("__worker")
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(shared_errors.map_or(Stdio::null(), Stdio::from))
            // Ctrl-C is for the parent, which may want to finish the candidate in hand.
            .process_group(0)
            .spawn()?;
        Ok(Self { child: Some(child), socket, errors })
    }

    /// Whether an idle worker is still running, so that its death is not blamed on the next
    /// request.
    pub fn is_alive(&self) -> bool {
        // An idle worker sends nothing, so its socket is readable only once it has closed.
        let mut closed = [PollFd::new(&self.socket, PollFlags::IN)];
        self.child.is_some() && poll(&mut closed, Some(&Timespec::default())) != Ok(1)
    }

    pub fn execute(&mut self, request: &TaskRequest) -> GpuResult<Reply> {
        match self.call(request, request.timeout.saturating_add(GRACE), &NEVER) {
            // The message names the user's limit, whichever side saw it pass.
            Err(GpuError::Lost(failure)) if failure.kind == FailureKind::Timeout => {
                Err(GpuError::timeout(request.timeout))
            }
            reply => reply,
        }
    }

    /// Sends a request and returns its reply, such as the code of a kernel. It gives up early once
    /// `cancel` is set.
    pub fn call<A: Decode<()>>(
        &mut self,
        request: &impl Encode,
        timeout: Duration,
        cancel: &AtomicBool,
    ) -> GpuResult<A> {
        let reply = self.exchange(request, timeout, cancel)?;
        if let Err(GpuError::Lost(_)) = reply {
            self.end();
        }
        reply
    }

    fn exchange<A: Decode<()>>(
        &mut self,
        request: &impl Encode,
        timeout: Duration,
        cancel: &AtomicBool,
    ) -> GpuResult<A> {
        // The wait is counted in ticks, so that time spent suspended does not count.
        let waited = Cell::new(Duration::ZERO);
        let keep_waiting = || {
            waited.set(waited.get() + TICK);
            let over = waited.get() >= timeout || cancel.load(Ordering::Relaxed);
            if over { Err(ErrorKind::TimedOut.into()) } else { Ok(()) }
        };
        let sent = wire::send(&self.socket, request, &keep_waiting);
        let reply = sent.and_then(|()| wire::receive::<A, MAX_REPLY>(&self.socket, &keep_waiting));
        reply.map_err(|error| match (self.end(), error.kind()) {
            (_, ErrorKind::TimedOut) => GpuError::timeout(timeout),
            (_, ErrorKind::InvalidData) => {
                GpuError::Device(format!("a worker is garbled: {error}"))
            }
            (status, _) => GpuError::Lost(self.death(status)),
        })
    }

    fn death(&self, status: Option<ExitStatus>) -> Failure {
        // Nothing that a kernel does raises SIGKILL: most likely the machine ran out of memory.
        let was_killed = status.and_then(|status| status.signal()) == Some(Signal::KILL.as_raw());
        let kind = if was_killed { FailureKind::Memory } else { FailureKind::Crash };
        let status = status.map_or("an unknown status".into(), |status| status.to_string());
        let words = self.stderr_tail().map(|words| format!(": {words}")).unwrap_or_default();
        Failure::new(kind, format!("the process ended with {status}{words}"))
    }

    fn stderr_tail(&self) -> Option<String> {
        let (file, mut tail) = (self.errors.as_ref()?, [0; 500]);
        let start = file.metadata().ok()?.len().saturating_sub(tail.len() as u64);
        let length = file.read_at(&mut tail, start).ok()?;
        Some(String::from_utf8_lossy(&tail[..length]).trim().to_owned()).filter(|s| !s.is_empty())
    }

    /// Kills the worker and waits for it, since its kernels hold the device until it is gone.
    fn end(&mut self) -> Option<ExitStatus> {
        let (mut child, start) = (self.kill()?, Instant::now());
        while start.elapsed() < EXIT_TIMEOUT {
            match child.try_wait().ok()? {
                Some(status) => return Some(status),
                None => thread::sleep(Duration::from_millis(1)),
            }
        }
        reap_later(child);
        None
    }

    fn kill(&mut self) -> Option<Child> {
        let mut child = self.child.take()?;
        if let Ok(None) = child.try_wait() {
            // The child leads its own process group, whose id is not reused until the child is reaped.
            _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
        }
        Some(child)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // A driver takes a while to clean up after a process, so the worker is reaped in the
        // background.
        if let Some(child) = self.kill() {
            reap_later(child);
        }
    }
}

fn reap_later(mut child: Child) {
    _ = thread::Builder::new().name("finddb-reap".into()).spawn(move || child.wait());
}
