//! The worker's side.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::parent_id;
use std::process::ExitCode;
use std::sync::Arc;
use std::{io, thread};

use bincode::{Decode, Encode};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Resource, Rlimit, nice, setrlimit};

use super::wire::{self, GREETING, MAX_REQUEST};
use super::{DeviceSpec, WorkerRole};
use crate::runner::gpu::compile::Compiler;
use crate::runner::gpu::measure::Executor;
use crate::runner::gpu::program::Loader;
use crate::runner::gpu::{GpuError, GpuResult};

/// Compilers run at a lower priority, so that measuring and proposing go first when every core is
/// busy.
const COMPILER_NICENESS: i32 = 5;
/// How often a worker checks that its parent is alive.
const PARENT_CHECK: Timespec = Timespec { tv_sec: 0, tv_nsec: 200_000_000 };

/// Compiles and runs kernels for the parent process, until that goes away.
///
/// A [worker executable](crate::Builder::worker) calls this when its only argument is `__worker`.
pub fn serve() -> ExitCode {
    match converse() {
        Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => {
            log::error!("a worker takes its orders from another finddb process: {error}");
            ExitCode::from(2)
        }
        _ => ExitCode::SUCCESS,
    }
}

fn converse() -> io::Result<()> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    send(&socket, &GREETING)?;
    if receive::<String>(&socket)? != GREETING {
        return Err(io::Error::other("the two are of different versions"));
    }
    depend_on_parent(socket.try_clone()?)?;
    let (role, spec): (WorkerRole, DeviceSpec) = receive(&socket)?;
    match role {
        WorkerRole::Compile { architecture } => {
            _ = nice(COMPILER_NICENESS);
            let compiler = Compiler::open(spec.vendor, &architecture, &spec.locations);
            let compiler = compiler.map_err(GpuError::Device);
            answer(&socket, compiler, |compiler, kernel| compiler.compile(kernel))
        }
        WorkerRole::Measure => {
            let gpu = spec.open_gpu().map_err(GpuError::Device);
            send(&socket, &gpu.as_ref().map(|gpu| &gpu.info))?;
            receive::<()>(&socket)?;
            let loader = gpu.and_then(Loader::new);
            let executor = loader.and_then(|loader| Executor::new(Arc::new(loader)));
            answer(&socket, executor, Executor::execute)
        }
    }
}

/// Reports whether `tool` was created, then answers each request with it.
fn answer<T, Q: Decode<()>, A: Encode>(
    socket: &UnixStream,
    tool: GpuResult<T>,
    reply: impl Fn(&mut T, &Q) -> GpuResult<A>,
) -> io::Result<()> {
    send(socket, &tool.as_ref().map(drop))?;
    let Ok(mut tool) = tool else { return Ok(()) };
    loop {
        send(socket, &reply(&mut tool, &receive(socket)?))?;
    }
}

fn send(socket: &UnixStream, message: &impl Encode) -> io::Result<()> {
    wire::send(socket, message, &|| Ok(()))
}

fn receive<T: Decode<()>>(socket: &UnixStream) -> io::Result<T> {
    wire::receive::<T, MAX_REQUEST>(socket, &|| Ok(()))
}

/// Makes this process end when its parent does, even in the middle of a request, and not before.
fn depend_on_parent(socket: UnixStream) -> io::Result<()> {
    // A job scheduler signals every process of a job, and a candidate would be blamed for the death.
    // SAFETY: ignoring a signal installs no handler.
    unsafe {
        libc::signal(libc::SIGINT, libc::SIG_IGN);
        libc::signal(libc::SIGTERM, libc::SIG_IGN);
    }
    // Crashes are expected here, and a core file of a GPU process is huge.
    _ = setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    // `PR_SET_PDEATHSIG` is no use: it fires when the parent's spawning thread ends.
    let parent = parent_id();
    let watch = move || {
        let mut hang_up = [PollFd::new(&socket, PollFlags::RDHUP)];
        // A fork of the parent can keep the socket open, so the parent's id is checked too.
        while poll(&mut hang_up, Some(&PARENT_CHECK)) != Ok(1) && parent_id() == parent {}
        // SAFETY: `_exit` is always sound. It skips the exit handlers, which could wait for a kernel.
        unsafe { libc::_exit(0) }
    };
    thread::Builder::new().spawn::<_, ()>(watch).map(drop)
}
