//! The work on the device: setting problems up, checking candidates and timing them.
//!
//! It takes plain requests, so that it runs the same in the host and in a worker.

mod checker;
mod cold;
mod fixture;
mod region;
mod timer;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

pub(super) use checker::{kernel as checker_kernel, type_number};
pub(super) use cold::flush_program;
pub(super) use fixture::bytes_needed;

use self::fixture::GpuFixture;
use self::timer::Timer;
use super::GpuError;
use super::compile::Code;
use super::driver::{Entered, Stream};
use super::program::{Loader, Plan};
use crate::{Buffer, Tolerance};

/// What a problem's candidates are tried on.
#[derive(Debug, Clone, bincode::Encode, bincode::Decode)]
pub(crate) struct Setup {
    pub buffers: Vec<Buffer>,
    /// `None` goes by the scale of each output.
    pub tolerance: Option<Tolerance>,
    pub reference: Option<Authority>,
    pub checker: Arc<Code>,
    /// Whether a run's time may depend on what earlier runs left in the buffers.
    pub restore_every_run: bool,
    /// Runs before every timed run.
    pub flush: Option<Plan>,
    /// Timed runs take turns on copies of the buffers that span this many bytes.
    pub rotating: u64,
}

/// Where the right output comes from.
#[derive(Debug, Clone, bincode::Encode, bincode::Decode)]
pub(crate) enum Authority {
    Kernels(Trial),
    Values(Vec<Arc<[u8]>>),
}

/// A compiled candidate.
#[derive(Debug, Clone, bincode::Encode, bincode::Decode)]
pub(crate) struct Trial {
    pub plan: Plan,
    pub workspace: u64,
}

#[derive(Debug, Clone, bincode::Encode, bincode::Decode)]
pub(crate) enum Task {
    SetUp(Setup),
    /// Gives the time of one cold run.
    Check(Trial),
    /// Gives `count` times. `expected_ms` decides how many runs go into each.
    Sample {
        trial: Trial,
        count: usize,
        expected_ms: f32,
    },
    TearDown,
}

#[derive(Debug, Clone, bincode::Encode, bincode::Decode)]
pub(crate) struct Request {
    pub bench: u64,
    pub task: Task,
    /// How long to wait for the device.
    pub timeout: Duration,
}

/// Carries out requests on one stream. Its caller keeps everything else off the device.
pub(crate) struct Executor {
    rigs: HashMap<u64, GpuFixture>,
    timer: Timer,
    stream: Stream,
    loader: Arc<Loader>,
}

impl Executor {
    pub fn new(loader: Arc<Loader>) -> Result<Self, GpuError> {
        let stream = Stream::new(&loader.context.enter()?)?;
        Ok(Self { rigs: HashMap::new(), timer: Timer::default(), stream, loader })
    }

    /// Gives the task's times, in milliseconds.
    pub fn execute(&mut self, request: &Request) -> Result<Vec<f32>, GpuError> {
        let Self { rigs, timer, stream, loader } = self;
        if let Task::TearDown = request.task {
            rigs.remove(&request.bench);
            return Ok(Vec::new());
        }
        if loader.context.is_hung() {
            return Err(GpuError::Device("an earlier kernel has never ended".into()));
        }
        // A fault from before, perhaps the host's, must not be put down to this candidate.
        let earlier = |error| GpuError::from(error).blaming("earlier work on the device");
        let entered = loader.context.enter().map_err(earlier)?;
        stream.wait(request.timeout).map_err(earlier)?;

        let lane = Lane { entered: &entered, stream, loader, timeout: request.timeout };
        let result = match (&request.task, rigs.get_mut(&request.bench)) {
            (Task::SetUp(setup), _) => GpuFixture::new(&lane, setup).map(|fixture| {
                rigs.insert(request.bench, fixture);
                Vec::new()
            }),
            (Task::Check(trial), Some(fixture)) => fixture.check(&lane, timer, trial),
            (Task::Sample { trial, count, expected_ms }, Some(fixture)) => {
                fixture.sample(&lane, timer, trial, *count, *expected_ms)
            }
            _ => Err(GpuError::Device("the problem is not set up".into())),
        };
        // A failure can leave work on the stream, which must end within the caller's turn.
        if matches!(result, Err(GpuError::Candidate(_) | GpuError::Device(_))) {
            lane.finish()?;
        }
        result
    }
}

/// What every step of one request needs.
struct Lane<'a> {
    entered: &'a Entered<'a>,
    stream: &'a Stream,
    loader: &'a Loader,
    timeout: Duration,
}

impl Lane<'_> {
    /// Waits for all that is on the stream.
    fn finish(&self) -> Result<(), GpuError> {
        if self.stream.wait(self.timeout)? {
            return Ok(());
        }
        self.loader.context.mark_hung();
        Err(GpuError::timeout(self.timeout))
    }
}
