//! The worker's side.

use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::parent_id;
use std::process::ExitCode;
use std::sync::Arc;
use std::{io, thread};

use bincode::{Decode, Encode};

use super::wire::{self, GREETING};
use super::{Recipe, Role};
use crate::runner::gpu::GpuError;
use crate::runner::gpu::compile::Compiler;
use crate::runner::gpu::measure::Executor;
use crate::runner::gpu::program::Loader;

/// With a compiler on every core, measuring and choosing the next candidate must still go first.
const COMPILER_NICENESS: libc::c_int = 5;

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
    let (role, recipe): (Role, Recipe) = receive(&socket)?;
    match role {
        Role::Compile { architecture } => {
            // SAFETY: it changes only this thread's priority.
            unsafe { libc::nice(COMPILER_NICENESS) };
            let compiler = Compiler::open(recipe.vendor, &architecture, &recipe.locations);
            let compiler = compiler.map_err(GpuError::Device);
            answer(&socket, compiler, |compiler, kernel| compiler.compile(kernel))
        }
        Role::Measure => {
            let gpu = recipe.open_gpu().map_err(GpuError::Device);
            send(&socket, &gpu.as_ref().map(|gpu| &gpu.facts))?;
            receive::<()>(&socket)?;
            let loader = gpu.and_then(|gpu| Loader::new(gpu, &recipe.locations));
            let executor = loader.and_then(|loader| Executor::new(Arc::new(loader)));
            answer(&socket, executor, Executor::execute)
        }
    }
}

/// Says whether the tool is ready, then answers requests with it.
fn answer<T, Q: Decode<()>, A: Encode>(
    socket: &UnixStream,
    tool: Result<T, GpuError>,
    reply: impl Fn(&mut T, &Q) -> Result<A, GpuError>,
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
    wire::receive(socket, &|| Ok(()))
}

/// Makes this process end when its parent does, even in the middle of a request, and not before.
fn depend_on_parent(socket: UnixStream) -> io::Result<()> {
    // SAFETY: these change only settings of this process, from valid values.
    unsafe {
        // A scheduler signals every process of a job. Dying of that would blame a candidate.
        libc::signal(libc::SIGINT, libc::SIG_IGN);
        libc::signal(libc::SIGTERM, libc::SIG_IGN);
        // Crashes are expected here, and a core file of a GPU process is huge.
        libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
    }
    // The kernel's parent-death signal would come when the thread that started us ends.
    let parent = parent_id();
    let watch = move || {
        let mut hang_up =
            libc::pollfd { fd: socket.as_raw_fd(), events: libc::POLLRDHUP, revents: 0 };
        // A fork of the parent can keep the socket open, hence the second test.
        // SAFETY: the pointer is to one valid entry.
        while unsafe { libc::poll(&raw mut hang_up, 1, 200) } <= 0 && parent_id() == parent {}
        // SAFETY: it ends the process without the exit handlers, which could wait for a kernel.
        unsafe { libc::_exit(0) }
    };
    thread::Builder::new().spawn::<_, ()>(watch).map(drop)
}
