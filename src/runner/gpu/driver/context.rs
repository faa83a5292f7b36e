//! A device's primary context, which we share with the host and never reset.

use std::ffi::{c_int, c_uint};
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::gpu::Extension;
use super::{Called, Gpu, Handle, status, written};

/// In this capture mode, the thread's calls leave other threads' stream captures intact.
pub(super) const RELAXED_CAPTURE: c_uint = 2;

pub(crate) struct Context {
    pub gpu: Arc<Gpu>,
    /// This is null for HIP, which has no context to retain.
    primary: Handle,
    hung: AtomicBool,
}

impl Context {
    pub fn retain(gpu: Arc<Gpu>) -> Called<Arc<Self>> {
        let primary = match &gpu.extension {
            Extension::Hip(_) => Handle::default(),
            Extension::Cuda(cuda, ..) => {
                // SAFETY: the out-parameter is valid.
                written(|context| unsafe { cuda.retain_context(context, gpu.handle) })?
            }
        };
        Ok(Arc::new(Self { gpu, primary, hung: AtomicBool::new(false) }))
    }

    /// Makes this the thread's context until the guard is dropped.
    pub fn enter(self: &Arc<Self>) -> Called<Entered<'_>> {
        let mut earlier_device = self.gpu.handle;
        // SAFETY: the out-parameter is valid, and the context is retained.
        unsafe {
            match &self.gpu.extension {
                Extension::Hip(hip) => {
                    hip.current_device(&raw mut earlier_device)?;
                    if earlier_device != self.gpu.handle {
                        hip.set_device(self.gpu.handle)?;
                    }
                }
                Extension::Cuda(cuda, ..) => cuda.push_context(self.primary)?,
            }
        }
        let mut entered =
            Entered { context: self, earlier_device, earlier_mode: None, thread: PhantomData };
        let mut mode = RELAXED_CAPTURE;
        // SAFETY: the pointer is to a valid mode.
        unsafe { self.gpu.driver.swap_capture_mode(&raw mut mode) }?;
        entered.earlier_mode = Some(mode);
        Ok(entered)
    }

    /// Records that a kernel has hung. Freeing anything would wait for it, so nothing is freed
    /// afterwards.
    pub fn mark_hung(&self) {
        self.hung.store(true, Ordering::Relaxed);
    }

    pub fn is_hung(&self) -> bool {
        self.hung.load(Ordering::Relaxed)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if let (Extension::Cuda(cuda, ..), false) = (&self.gpu.extension, self.is_hung()) {
            // SAFETY: this undoes our own retain, and all that we made in the context is gone.
            log_failure(unsafe { cuda.release_context(self.gpu.handle) });
        }
    }
}

/// Proof that a context is current. Dropping it gives the thread back its earlier state.
pub(crate) struct Entered<'a> {
    pub context: &'a Arc<Context>,
    earlier_device: c_int,
    earlier_mode: Option<c_uint>,
    thread: PhantomData<*const ()>,
}

impl Entered<'_> {
    pub fn free_memory(&self) -> Called<u64> {
        let driver = &self.context.gpu.driver;
        // SAFETY: the out-parameters are valid.
        written(|free| unsafe { driver.memory_info(free, &mut 0) }).map(|free| free as u64)
    }

    /// Whether work on this stream goes into a graph, or would break one that is being captured.
    pub fn is_capturing(&self, stream: Handle) -> Called<bool> {
        let driver = &self.context.gpu.driver;
        // SAFETY: the out-parameter is valid, and the stream is the host's to vouch for.
        match written(|capture| unsafe { driver.capture_status(stream, capture) }) {
            Err(error) if error.status == status::CAPTURE_IMPLICIT => Ok(true),
            capture => Ok(capture? != 0),
        }
    }
}

impl Drop for Entered<'_> {
    fn drop(&mut self) {
        let gpu = &self.context.gpu;
        // SAFETY: these undo what `enter` did on this thread.
        unsafe {
            if let Some(mode) = &mut self.earlier_mode {
                log_failure(gpu.driver.swap_capture_mode(mode));
            }
            log_failure(match &gpu.extension {
                Extension::Hip(_) if self.earlier_device == gpu.handle => Ok(()),
                Extension::Hip(hip) => hip.set_device(self.earlier_device),
                Extension::Cuda(cuda, ..) => cuda.pop_context(&mut Handle::default()),
            });
        }
    }
}

/// Logs a failure of clean-up, which is expected after a fault.
pub(super) fn log_failure(result: Called) {
    if let Err(error) = result {
        log::debug!("{error}");
    }
}
