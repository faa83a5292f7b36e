//! A winner, ready to run on the host's own buffers and stream.

use std::ffi::c_void;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::device_lock::DeviceLock;
use super::driver::{Context, Handle};
use super::program::{Bound, Launchable, Part};
use crate::Result;

/// A GPU program that is compiled and loaded into the device's primary context.
pub struct LoadedProgram {
    pub(super) program: Launchable,
    pub(super) context: Arc<Context>,
    pub(super) device_lock: Arc<DeviceLock>,
    pub(super) was_captured: AtomicBool,
}

impl LoadedProgram {
    /// Puts the program's launches on `stream`, a `hipStream_t` or `CUstream`, and returns without
    /// waiting for them. The stream may be capturing. If another thread is measuring on this
    /// device, the call first waits for the candidate in hand.
    ///
    /// # Safety
    /// `buffers` must be the problem's buffers, in order, and `workspace` must have the size that
    /// the winner asked for. All must be on this device, and valid until the launches end.
    /// `stream` must be null or a live stream of this device. The program must outlive its
    /// launches, and any graph that has captured them.
    pub unsafe fn launch(
        &self,
        buffers: &[*mut c_void],
        workspace: *mut c_void,
        stream: *mut c_void,
    ) -> Result<()> {
        self.program.check_reach(buffers.len(), u64::MAX)?;
        let stream = Handle(stream);
        let entered = self.context.enter()?;
        let _shared = self.device_lock.shared();
        let runs_now = !entered.is_capturing(stream)?;
        self.was_captured.fetch_or(!runs_now, Ordering::Relaxed);
        // SAFETY: the caller vouches for the buffers and the stream.
        unsafe {
            let launch = |part| self.program.launch(part, Bound { buffers, workspace, stream });
            let launched = launch(Part::Constants).and_then(|()| launch(Part::Work));
            // Even after a failure, the earlier launches are running.
            let tracked = if runs_now { self.device_lock.track(&entered, stream) } else { Ok(()) };
            launched?;
            Ok(tracked?)
        }
    }

    /// Whether a launch has gone into a graph.
    pub fn was_captured(&self) -> bool {
        self.was_captured.load(Ordering::Relaxed)
    }
}

impl fmt::Debug for LoadedProgram {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "LoadedProgram(on {})", self.context.gpu.info.device.name)
    }
}
