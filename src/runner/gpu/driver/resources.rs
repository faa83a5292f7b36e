//! Memory, streams, events and kernels that free themselves.
//!
//! Their methods fail unless their context is entered.

use std::ffi::{CStr, c_int, c_uint, c_void};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{ptr, thread};

use super::context::log_failure;
use super::gpu::Extension;
use super::table::{Driver, LaunchAttribute, LaunchConfig};
use super::{CallError, Called, Context, Entered, Gpu, Handle, Vendor, status, written};
use crate::solver::Schedule;

type Destroy = unsafe fn(&Driver, Handle) -> Called;

pub(super) struct Owned {
    context: Arc<Context>,
    pub handle: Handle,
    destroy: Destroy,
}

impl Owned {
    pub fn new(
        entered: &Entered<'_>,
        create: impl FnOnce(&Driver, *mut Handle) -> Called,
        destroy: Destroy,
    ) -> Called<Self> {
        let handle = written(|handle| create(&entered.context.gpu.driver, handle))?;
        Ok(Self { context: Arc::clone(entered.context), handle, destroy })
    }

    pub fn driver(&self) -> &Driver {
        &self.context.gpu.driver
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        if !self.context.is_hung() {
            let _entered = self.context.enter();
            // SAFETY: the handle is ours, of the kind that `destroy` takes, and not used again.
            log_failure(unsafe { (self.destroy)(self.driver(), self.handle) });
        }
    }
}

/// An allocation on the device.
pub(crate) struct Memory(Owned);

impl Memory {
    pub fn new(entered: &Entered<'_>, bytes: u64) -> Called<Self> {
        let bytes = usize::try_from(bytes).unwrap_or(usize::MAX).max(1);
        // SAFETY: the out-parameter is valid, and a handle is a pointer.
        let allocate =
            |driver: &Driver, at: *mut Handle| unsafe { driver.allocate(at.cast(), bytes) };
        // SAFETY: the caller of a `Destroy` owns the handle.
        Owned::new(entered, allocate, |driver, at| unsafe { driver.free(at.0) }).map(Self)
    }

    /// The device's address of a byte.
    pub fn at(&self, offset: u64) -> *mut c_void {
        self.0.handle.0.wrapping_byte_add(offset as usize)
    }
}

/// A stream that does not wait for the host's default stream.
pub(crate) struct Stream(Owned);

impl Stream {
    pub fn new(entered: &Entered<'_>) -> Called<Self> {
        const NON_BLOCKING: c_uint = 1;
        // SAFETY: the out-parameter is valid.
        let create =
            |driver: &Driver, stream| unsafe { driver.create_stream(stream, NON_BLOCKING) };
        Owned::new(entered, create, Driver::destroy_stream).map(Self)
    }

    pub fn handle(&self) -> Handle {
        self.0.handle
    }

    /// # Safety
    /// The range must be device memory of ours.
    pub unsafe fn fill(&self, to: *mut c_void, byte: u8, bytes: u64) -> Called {
        if bytes == 0 {
            return Ok(());
        }
        // SAFETY: the caller vouches for the range.
        unsafe { self.0.driver().fill(to, byte, bytes as usize, self.handle()) }
    }

    /// # Safety
    /// Both ranges must be device memory of ours.
    pub unsafe fn copy(&self, to: *mut c_void, from: *mut c_void, bytes: u64) -> Called {
        if bytes == 0 {
            return Ok(());
        }
        // SAFETY: the caller vouches for the ranges.
        unsafe { self.0.driver().copy(to, from, bytes as usize, self.handle()) }
    }

    /// Sets the first bytes of an allocation. It waits for the stream, without a time limit.
    pub fn upload(&self, to: &Memory, bytes: &[u8]) -> Called {
        if bytes.is_empty() {
            return Ok(());
        }
        let (driver, from) = (self.0.driver(), bytes.as_ptr().cast_mut().cast());
        // SAFETY: the bytes are only read, and outlive the copy. The driver checks its own range.
        unsafe {
            driver.upload(to.at(0), from, bytes.len(), self.handle())?;
            driver.synchronize(self.handle())
        }
    }

    /// The first words of an allocation. It waits for the stream, without a time limit.
    pub fn download(&self, from: &Memory, words: usize) -> Called<Vec<u64>> {
        let (driver, mut to) = (self.0.driver(), vec![0; words]);
        // SAFETY: `to` has room, and outlives the copy. The driver checks the device's range.
        unsafe {
            driver.download(to.as_mut_ptr().cast(), from.at(0), words * 8, self.handle())?;
            driver.synchronize(self.handle())?;
        }
        Ok(to)
    }

    /// Whether the stream's work finished in time.
    pub fn wait(&self, timeout: Duration) -> Called<bool> {
        // SAFETY: the stream is alive.
        poll(timeout, || unsafe { self.0.driver().query_stream(self.handle()) })
    }
}

/// A point in a stream's work.
pub(crate) struct Event(Owned);

impl Event {
    pub fn new(entered: &Entered<'_>, timed: bool) -> Called<Self> {
        const DISABLE_TIMING: c_uint = 2;
        /// Without this flag, HIP writes back and invalidates the caches at each event.
        const DISABLE_SYSTEM_FENCE: c_uint = 0x2000_0000;
        let flags = if timed { 0 } else { DISABLE_TIMING };
        let create = |flags| {
            // SAFETY: the out-parameter is valid.
            let create = |driver: &Driver, event| unsafe { driver.create_event(event, flags) };
            Owned::new(entered, create, Driver::destroy_event).map(Self)
        };
        if entered.context.gpu.info.vendor == Vendor::Nvidia {
            return create(flags);
        }
        match create(flags | DISABLE_SYSTEM_FENCE) {
            // Early releases of ROCm 5 do not know the flag.
            Err(error) if error.status == status::INVALID_VALUE => create(flags),
            result => result,
        }
    }

    /// # Safety
    /// The stream must be alive.
    pub unsafe fn record(&self, stream: Handle) -> Called {
        // SAFETY: the event is alive, and the caller vouches for the stream.
        unsafe { self.0.driver().record(self.0.handle, stream) }
    }

    pub fn milliseconds_since(&self, start: &Self) -> Called<f32> {
        // SAFETY: the events are alive, and the out-parameter is valid.
        written(|ms| unsafe { self.0.driver().elapsed(ms, start.0.handle, self.0.handle) })
    }

    /// Whether the point was reached in time. This enters the event's context by itself.
    pub fn wait(&self, timeout: Duration) -> Called<bool> {
        let _entered = self.0.context.enter()?;
        // SAFETY: the event is alive.
        poll(timeout, || unsafe { self.0.driver().query_event(self.0.handle) })
    }
}

/// Polls with backoff until `query` succeeds, because the drivers' own waits have no timeout.
fn poll(timeout: Duration, query: impl Fn() -> Called) -> Called<bool> {
    const SPIN: Duration = Duration::from_millis(2);
    let start = Instant::now();
    loop {
        // The clock is read before the query, so that a suspended process sees no false timeout.
        let waited = start.elapsed();
        match query() {
            Err(error) if error.status == status::NOT_READY => {}
            result => return result.map(|()| true),
        }
        if waited >= timeout {
            return Ok(false);
        }
        if waited > SPIN {
            thread::sleep((waited / 20).min(SPIN));
        }
    }
}

/// A launch's grid, block, dynamic shared memory and scheduling attributes.
#[derive(Debug, Clone, Copy, bincode::Encode, bincode::Decode)]
pub(crate) struct LaunchShape {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_memory: u32,
    pub schedule: Schedule,
}

/// A variable on the device, which lives as long as the module that declares it.
pub(crate) struct Global {
    context: Arc<Context>,
    start: Handle,
    pub bytes: u64,
}

impl Global {
    /// Copies device memory to the start of the variable.
    ///
    /// # Safety
    /// The module and the stream must be alive, and both sides must have this many bytes.
    pub unsafe fn fill(&self, from: *mut c_void, bytes: u64, stream: Handle) -> Called {
        if bytes == 0 {
            return Ok(());
        }
        // SAFETY: the caller vouches for the ranges and the stream.
        unsafe { self.context.gpu.driver.copy(self.start.0, from, bytes as usize, stream) }
    }
}

/// A kernel, and the module that it was loaded from.
pub(crate) struct Function {
    module: Owned,
    handle: Handle,
    /// The largest block that the kernel's registers and launch bounds allow.
    pub max_block_threads: u32,
    pub static_shared_memory: u32,
    /// The size of each parameter, if the driver can report it.
    pub parameter_sizes: Option<Vec<usize>>,
}

impl Function {
    /// # Safety
    /// `image` must be a whole code object: the driver takes no length.
    pub unsafe fn load(entered: &Entered<'_>, image: &[u8], name: &CStr) -> Called<Self> {
        const MAX_BLOCK_THREADS: c_uint = 0;
        const STATIC_SHARED_BYTES: c_uint = 1;
        // SAFETY: the out-parameter is valid, and the caller vouches for the image.
        let load = |driver: &Driver, at| unsafe { driver.load_module(at, image.as_ptr().cast()) };
        let module = Owned::new(entered, load, Driver::unload_module)?;
        let driver = module.driver();
        // SAFETY: the module is alive, and the out-parameter is valid.
        let handle = written(|at| unsafe { driver.function(at, module.handle, name.as_ptr()) })?;
        // SAFETY: as above.
        let attribute =
            |which| written(|at| unsafe { driver.function_attribute(at, which, handle) });
        Ok(Self {
            max_block_threads: attribute(MAX_BLOCK_THREADS)? as u32,
            static_shared_memory: attribute(STATIC_SHARED_BYTES)? as u32,
            parameter_sizes: parameter_sizes(&module.context.gpu.extension, handle),
            module,
            handle,
        })
    }

    pub(super) fn gpu(&self) -> &Gpu {
        &self.module.context.gpu
    }

    /// Finds a variable in the kernel's module.
    pub fn global(&self, name: &CStr) -> Called<Global> {
        let (module, mut start, mut bytes) = (&self.module, ptr::null_mut(), 0);
        // SAFETY: the module is alive, and the out-parameters are valid.
        unsafe {
            module.driver().global(&raw mut start, &raw mut bytes, module.handle, name.as_ptr())
        }?;
        Ok(Global { context: module.context.clone(), start: Handle(start), bytes: bytes as u64 })
    }

    /// Lets launches have all the dynamic shared memory that fits, which CUDA gives only on request.
    pub fn allow_all_shared_memory(&self) -> Called {
        const MAX_DYNAMIC_SHARED_BYTES: c_uint = 8;
        let gpu = &self.module.context.gpu;
        let Extension::Cuda(cuda, ..) = &gpu.extension else { return Ok(()) };
        let bytes = gpu.info.shared_memory_limit.saturating_sub(self.static_shared_memory) as c_int;
        // SAFETY: the function is alive.
        unsafe { cuda.set_function_attribute(self.handle, MAX_DYNAMIC_SHARED_BYTES, bytes) }
    }

    /// # Safety
    /// `arguments` must point to a value for each parameter, the kernel must be sound to run with
    /// them, and the stream must be alive.
    pub unsafe fn launch(
        &self,
        shape: LaunchShape,
        arguments: &[*const c_void],
        on: Handle,
    ) -> Called {
        let LaunchShape { grid, block, shared_memory, schedule } = shape;
        let (gpu, arguments) = (&self.module.context.gpu, arguments.as_ptr().cast_mut().cast());
        let (kernel, no_extra) = (self.handle, ptr::null_mut());
        if schedule == Schedule::PLAIN {
            let ([gx, gy, gz], [bx, by, bz], shared) = (grid, block, shared_memory);
            // SAFETY: the caller vouches for everything, and the driver only reads the arguments.
            return unsafe {
                gpu.driver.launch(kernel, gx, gy, gz, bx, by, bz, shared, on, arguments, no_extra)
            };
        }
        let Extension::Cuda(_, Some(cuda), ..) = &gpu.extension else {
            return Err(CallError::missing("cuLaunchKernelEx"));
        };
        let attributes = [
            LaunchAttribute::starts_early(schedule.starts_early),
            LaunchAttribute::cluster(schedule.cluster),
        ];
        let (attributes, attribute_count) =
            (attributes.as_ptr(), 1 + u32::from(schedule.cluster > 1));
        let config =
            LaunchConfig { grid, block, shared_memory, stream: on, attributes, attribute_count };
        // SAFETY: as above, and the attributes outlive the call.
        unsafe { cuda.launch(&raw const config, kernel, arguments, no_extra) }
    }
}

fn parameter_sizes(extension: &Extension, function: Handle) -> Option<Vec<usize>> {
    let Extension::Cuda(_, _, Some(reflection), _) = extension else {
        return None;
    };
    let mut sizes = Vec::new();
    loop {
        // SAFETY: the function is alive, and the out-parameters are valid.
        match written(|size| unsafe { reflection.parameter(function, sizes.len(), &mut 0, size) }) {
            Ok(size) => sizes.push(size),
            Err(error) => return (error.status == status::INVALID_VALUE).then_some(sizes),
        }
    }
}
