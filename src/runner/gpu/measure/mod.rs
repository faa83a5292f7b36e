//! The work on the device: setting problems up, checking candidates and timing them.
//!
//! All work arrives as serialisable requests, so that it runs the same in the host and in a worker.

mod checker;
mod cold;
mod fixture;
mod inspect;
mod region;
mod timer;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

pub(super) use checker::{kernel as checker_kernel, type_number};
pub(super) use cold::{Rotating, flush_program};
pub(super) use fixture::bytes_needed;
pub(super) use timer::Rounds;

use self::fixture::GpuFixture;
use self::timer::Timer;
use super::compile::Code;
use super::driver::{Entered, Stream};
use super::program::{Compiled, Loader};
use super::{GpuError, GpuResult};
use crate::runner::Observed;
use crate::{Buffer, Tolerance};

/// Everything needed to build a problem's fixture.
#[derive(Debug, Clone, bincode::Encode, bincode::Decode)]
pub(crate) struct Setup {
    pub buffers: Vec<Buffer>,
    /// With `None`, each output gets the default tolerance for its scale.
    pub tolerance: Option<Tolerance>,
    pub reference: Option<ReferenceSource>,
    /// A hook compares the outputs, and needs them in full.
    pub has_hook: bool,
    pub checker: Arc<Code>,
    /// Whether a run's time may depend on what earlier runs left in the buffers.
    pub restore_every_run: bool,
    /// The instruction-cache flush that precedes every timed run.
    pub flush: Option<Compiled>,
    pub rotating: Rotating,
    /// Each timed run follows another kernel.
    pub is_spaced: bool,
    /// Spaced runs are replayed as a graph.
    pub as_graph: bool,
}

/// Where the right output comes from.
#[derive(Debug, Clone, bincode::Encode, bincode::Decode)]
pub(crate) enum ReferenceSource {
    Kernels(Runnable),
    Values(Vec<Arc<[u8]>>),
    /// The witness that has been adopted, if one has.
    Witness(Option<Runnable>),
}

/// A compiled candidate or reference, with the bytes of workspace that it needs.
#[derive(Debug, Clone, bincode::Encode, bincode::Decode)]
pub(crate) struct Runnable {
    pub compiled: Compiled,
    pub workspace: u64,
}

#[derive(Debug, Clone, bincode::Encode, bincode::Decode)]
pub(crate) enum DeviceTask {
    SetUp(Setup),
    /// Runs a candidate once, and returns its outputs and the time of that cold run.
    Check(Runnable),
    /// Runs a witness once, and compares later outputs with its own.
    Adopt(Runnable),
    /// Returns `count` samples. `expected_ms` decides how many runs go into each.
    Sample {
        runnable: Runnable,
        count: usize,
        expected_ms: f32,
    },
    /// Returns rounds of samples, in which the candidates take turns with no rest for the device.
    SampleUnderLoad(Vec<Runnable>, Rounds),
    TearDown,
}

#[derive(Debug, Clone, bincode::Encode, bincode::Decode)]
pub(crate) struct TaskRequest {
    pub bench: u64,
    pub task: DeviceTask,
    /// How long to wait for the device.
    pub timeout: Duration,
}

/// The result of a task.
#[derive(Debug, Default, bincode::Encode, bincode::Decode)]
pub(crate) struct Reply {
    /// The times in milliseconds.
    pub times: Vec<f32>,
    pub outputs: Vec<Observed>,
}

/// Carries out requests on one stream. Its caller keeps everything else off the device.
pub(crate) struct Executor {
    fixtures: HashMap<u64, GpuFixture>,
    timer: Timer,
    stream: Stream,
    loader: Arc<Loader>,
}

impl Executor {
    pub fn new(loader: Arc<Loader>) -> GpuResult<Self> {
        let stream = Stream::new(&loader.context.enter()?)?;
        Ok(Self { fixtures: HashMap::new(), timer: Timer::default(), stream, loader })
    }

    pub fn execute(&mut self, request: &TaskRequest) -> GpuResult<Reply> {
        let Self { fixtures, timer, stream, loader } = self;
        if let DeviceTask::TearDown = request.task {
            fixtures.remove(&request.bench);
            return Ok(Reply::default());
        }
        if loader.context.is_hung() {
            return Err(GpuError::Device("an earlier kernel has never ended".into()));
        }
        // An earlier fault, perhaps the host's, must not be blamed on this candidate.
        let earlier = |error| GpuError::from(error).blaming("earlier work on the device");
        let entered = loader.context.enter().map_err(earlier)?;
        stream.wait(request.timeout).map_err(earlier)?;

        let cx = Scope { entered: &entered, stream, loader, timeout: request.timeout };
        let result = match (&request.task, fixtures.get_mut(&request.bench)) {
            (DeviceTask::SetUp(setup), _) => GpuFixture::new(&cx, setup).map(|fixture| {
                fixtures.insert(request.bench, fixture);
                Reply::default()
            }),
            (DeviceTask::Check(runnable), Some(fixture)) => fixture.check(&cx, timer, runnable),
            (DeviceTask::Sample { runnable, count, expected_ms }, Some(fixture)) => {
                let times = fixture.sample(&cx, timer, runnable, *count, *expected_ms);
                times.map(|times| Reply { times, outputs: Vec::new() })
            }
            (DeviceTask::SampleUnderLoad(runnables, rounds), Some(fixture)) => {
                let times = fixture.sample_under_load(&cx, timer, runnables, *rounds);
                times.map(|times| Reply { times, outputs: Vec::new() })
            }
            (DeviceTask::Adopt(runnable), Some(fixture)) => {
                fixture.adopt(&cx, runnable).map(|()| Reply::default())
            }
            _ => Err(GpuError::Device("the problem is not set up".into())),
        };
        // A failure can leave work on the stream, which must end while the caller holds the device
        // lock.
        if matches!(result, Err(GpuError::Candidate(_) | GpuError::Device(_))) {
            cx.finish()?;
        }
        result
    }
}

/// The context, stream, loader and timeout of one request.
struct Scope<'a> {
    entered: &'a Entered<'a>,
    stream: &'a Stream,
    loader: &'a Loader,
    timeout: Duration,
}

impl Scope<'_> {
    /// Waits for all that is on the stream.
    fn finish(&self) -> GpuResult {
        if self.stream.wait(self.timeout)? {
            return Ok(());
        }
        self.loader.context.mark_hung();
        Err(GpuError::timeout(self.timeout))
    }
}
