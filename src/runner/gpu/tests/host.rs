//! An application with buffers and a stream of its own.

use std::ffi::{c_uint, c_void};
use std::sync::Arc;
use std::time::Duration;

use crate::runner::gpu::GpuRunner;
use crate::runner::gpu::driver::{Context, Handle, Library, Locations, Memory, Stream};

/// Calls a function that finddb itself has no use for, named `amd | nvidia`. It must succeed.
macro_rules! call {
    ($host:expr, $amd:ident | $nvidia:ident ($($arg:expr => $type:ty),*)) => {{
        let _entered = $host.context.enter().unwrap();
        let name = $host.context.gpu.info.vendor.pick(stringify!($amd), stringify!($nvidia));
        // SAFETY: the signature is that of the vendors' headers, and the arguments are alive.
        let status = unsafe {
            let function: unsafe extern "C" fn($($type),*) -> c_uint =
                $host.library.function(name).unwrap();
            function($($arg),*)
        };
        assert_eq!(status, 0, "{name}");
    }};
}

pub(super) struct Host {
    context: Arc<Context>,
    library: Library,
    stream: Stream,
}

/// Device memory, and how many bytes of it count.
pub(super) struct Uploaded(Vec<(Memory, usize)>);

impl Uploaded {
    pub fn pointers(&self) -> Vec<*mut c_void> {
        self.0.iter().map(|(memory, _)| memory.at(0)).collect()
    }
}

impl Host {
    /// On the runner's device, whose libraries are at `locations`.
    pub fn beside(runner: &GpuRunner, locations: &Locations) -> Self {
        let context = Context::retain(runner.session.gpu().unwrap()).unwrap();
        let stream = Stream::new(&context.enter().unwrap()).unwrap();
        Self { library: locations.driver(context.gpu.info.vendor).unwrap(), context, stream }
    }

    pub fn stream(&self) -> *mut c_void {
        self.stream.handle().0
    }

    /// Fails if HIP holds an error for this thread, which the host would take for its own.
    pub fn assert_no_last_error(&self) {
        // SAFETY: the signature is that of HIP's header.
        let status = unsafe {
            self.library.function::<unsafe extern "C" fn() -> c_uint>("hipGetLastError").unwrap()()
        };
        assert_eq!(status, 0);
    }

    pub fn upload(&self, buffers: &[Vec<u8>]) -> Uploaded {
        let entered = self.context.enter().unwrap();
        let upload = |bytes: &Vec<u8>| {
            let memory = Memory::new(&entered, bytes.len().next_multiple_of(8) as u64).unwrap();
            call!(self, hipMemcpyHtoDAsync | cuMemcpyHtoDAsync_v2(
                memory.at(0) => *mut c_void, bytes.as_ptr() => *const u8, bytes.len() => usize,
                self.stream.handle() => Handle));
            assert!(self.stream.wait(Duration::from_secs(60)).unwrap());
            (memory, bytes.len())
        };
        Uploaded(buffers.iter().map(upload).collect())
    }

    /// Waits for the host's stream, and for nothing else.
    pub fn download(&self, buffers: &Uploaded) -> Vec<Vec<u8>> {
        let _entered = self.context.enter().unwrap();
        let download = |(memory, length): &(Memory, usize)| {
            let words = self.stream.download(memory, length.div_ceil(8)).unwrap();
            bytemuck::cast_slice(&words)[..*length].to_vec()
        };
        buffers.0.iter().map(download).collect()
    }

    /// Captures what `work` puts on the stream into a graph, in the mode that is easiest to break.
    pub fn capture<T>(&self, work: impl FnOnce() -> T) -> (Graph<'_>, T) {
        const GLOBAL: c_uint = 0;
        let (stream, mut graph, mut ready) =
            (self.stream.handle(), Handle::default(), Handle::default());
        call!(self, hipStreamBeginCapture | cuStreamBeginCapture_v2(
            stream => Handle, GLOBAL => c_uint));
        let result = work();
        call!(self, hipStreamEndCapture | cuStreamEndCapture(
            stream => Handle, &raw mut graph => *mut Handle));
        call!(self, hipGraphInstantiateWithFlags | cuGraphInstantiateWithFlags(
            &raw mut ready => *mut Handle, graph => Handle, 0 => u64));
        call!(self, hipGraphDestroy | cuGraphDestroy(graph => Handle));
        (Graph { host: self, ready }, result)
    }
}

pub(super) struct Graph<'a> {
    host: &'a Host,
    ready: Handle,
}

impl Graph<'_> {
    pub fn launch(&self) {
        call!(self.host, hipGraphLaunch | cuGraphLaunch(
            self.ready => Handle, self.host.stream.handle() => Handle));
    }
}

impl Drop for Graph<'_> {
    fn drop(&mut self) {
        call!(self.host, hipGraphExecDestroy | cuGraphExecDestroy(self.ready => Handle));
    }
}
