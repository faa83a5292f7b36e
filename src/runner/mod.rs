//! Runners check and time candidates on a device.

pub(crate) mod cpu;
pub(crate) mod gpu;
mod host;
mod opened;
mod plan;
pub(crate) mod program;
mod router;

use std::time::Duration;

pub(crate) use opened::Opened;
pub use plan::Plan;
pub(crate) use router::BenchRouter;

use crate::record::Resources;
use crate::solver::Candidate;
use crate::{Device, Fault, Harness, Problem, Result};

/// What a candidate's first run showed.
#[derive(Debug, Clone, Copy)]
pub(crate) struct FirstRun {
    /// Its output was compared with a reference.
    pub checked: bool,
}

/// The caller's id for a candidate on a bench. Each id is submitted only once.
pub(crate) type CandidateId = usize;

/// A device that can measure.
pub(crate) trait Runner: Send + Sync {
    fn device(&self) -> &Device;

    /// Sets a problem up for measuring. Fails with [`Error::TooBig`](crate::Error::TooBig) if its
    /// buffers do not fit.
    fn bench<'a>(
        &'a self,
        problem: &'a Problem,
        harness: Harness,
    ) -> Result<Box<dyn Bench<'a> + 'a>>;

    /// A hint that a later bench will want this candidate, so idle compilers may start on it.
    fn prefetch(&self, _problem: &Problem, _candidate: &Candidate<'_>) {}
}

/// One problem's buffers and reference output on a device, and the candidates under test.
///
/// Nothing else of finddb's runs on the device during `first_run` and `sample`.
pub(crate) trait Bench<'a> {
    /// How many submitted candidates it takes to keep the compilers busy.
    fn lanes(&self) -> usize {
        1
    }

    /// Starts to compile a candidate, and returns at once.
    fn submit(&mut self, id: CandidateId, candidate: Candidate<'a>);

    /// Returns one of `ids` whose compilation has succeeded or failed, or `None` after `timeout`.
    fn wait(&mut self, ids: &[CandidateId], _timeout: Duration) -> Option<CandidateId> {
        ids.first().copied()
    }

    /// Runs a candidate on poisoned outputs and checks outputs and guard bands. It also serves
    /// as the warm-up. Waits for the compiler if need be.
    fn first_run(&mut self, id: CandidateId) -> Result<FirstRun, Fault>;

    /// Times a candidate that passed its first run: `count` samples, in milliseconds a run.
    fn sample(&mut self, id: CandidateId, count: usize) -> Result<Vec<f32>, Fault>;

    /// The registers and memory that a candidate's kernels use. The candidate must have run.
    fn resources(&mut self, _id: CandidateId) -> Option<Resources> {
        None
    }

    /// Frees what a candidate holds. Its id is not used again.
    fn release(&mut self, id: CandidateId);
}
