//! Runners check and time candidates on a device.

pub(crate) mod cpu;
pub(crate) mod gpu;
mod host;
mod observed;
mod opened;
mod plan;
#[cfg(feature = "formats")]
pub(crate) mod program;
mod router;
mod temporary_files;

use std::time::Duration;

pub(crate) use observed::{Observed, verdict};
pub(crate) use opened::Opened;
pub use plan::Plan;
pub(crate) use router::BenchRouter;

use crate::record::Resources;
use crate::solver::Candidate;
use crate::{Check, Device, Fault, Harness, Problem, Result};

/// The caller's id for a candidate on a bench. Each id is submitted only once.
pub(crate) type CandidateId = usize;

pub(crate) type BoxedBench<'a> = Box<dyn Bench<'a> + 'a>;

/// How far a candidate's code is from being able to run.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Readiness {
    Ready,
    /// A compiler has it, or will take it up anyway.
    Underway,
    /// It has yet to be compiled, which usually takes this long.
    Missing(Duration),
    /// A host compiles it, or its code is never kept.
    Unknown,
}

/// A device that can measure.
pub(crate) trait Runner: Send + Sync {
    fn device(&self) -> &Device;

    /// Sets a problem up for measuring. Fails with [`Error::TooBig`](crate::Error::TooBig) if its
    /// buffers do not fit.
    fn bench<'a>(&'a self, problem: &'a Problem, harness: Harness) -> Result<BoxedBench<'a>>;

    /// A hint that a later bench will want this candidate, so idle compilers may start on it.
    fn prefetch(&self, _problem: &Problem, _candidate: &Candidate<'_>) {}

    /// The keys of a candidate's kernels, other than those that the disk cache holds. It is `None`
    /// if their code would not be kept.
    fn uncached(&self, _problem: &Problem, _candidate: &Candidate<'_>) -> Option<Vec<u128>> {
        Some(Vec::new())
    }

    fn readiness(&self, _kernels: &[u128]) -> Readiness {
        Readiness::Ready
    }
}

/// One problem's buffers and reference output on a device, and the candidates under test.
///
/// Nothing else of finddb's runs on the device while a candidate runs.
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

    /// Runs a candidate on poisoned outputs, checks the guard bands and inputs, and reports each
    /// output. It also serves as the warm-up. Waits for the compiler if need be.
    fn observe(&mut self, id: CandidateId) -> Result<Vec<Observed>, Fault>;

    /// The milliseconds that the last [`observe`](Self::observe) took to run this candidate, if only
    /// cold caches set that apart from a sample.
    fn observed_ms(&self, _id: CandidateId) -> Option<f32> {
        None
    }

    /// Runs a candidate once, and judges it by the bench's own reference or by its measurer.
    fn first_run(&mut self, id: CandidateId) -> Result<Check, Fault> {
        Ok(verdict(&self.observe(id)?, None)?)
    }

    /// Passes [`Measurer::recheck`](crate::Measurer::recheck) on to a candidate's measurer.
    fn recheck(&mut self, _id: CandidateId, _runs: usize) -> Result<Option<bool>, Fault> {
        Ok(None)
    }

    /// Whether outputs are to be compared with those of an adopted witness.
    fn lacks_reference(&self) -> bool {
        false
    }

    /// Runs a candidate, and compares later outputs with its own. Returns whether it has any.
    fn adopt(&mut self, _id: CandidateId) -> Result<bool, Fault> {
        Ok(false)
    }

    /// Applies [`Harness::randomise`] to the buffers, and forgets an adopted witness.
    /// Returns whether anything changed.
    fn randomise(&mut self, _and_outputs: bool) -> Result<bool> {
        Ok(false)
    }

    /// Times a candidate that passed its first run: `count` samples, in milliseconds a run.
    fn sample(&mut self, id: CandidateId, count: usize) -> Result<Vec<f32>, Fault>;

    /// Runs timed candidates in turns, with no rest for the device, and returns one round of times
    /// after another. Returns none if the problem is not timed in that way.
    fn sample_under_load(&mut self, _ids: &[CandidateId]) -> Result<Vec<f32>, Fault> {
        Ok(Vec::new())
    }

    /// The registers and memory that a candidate's kernels use. The candidate must have run.
    fn resources(&mut self, _id: CandidateId) -> Option<Resources> {
        None
    }

    /// Frees what a candidate holds. Its id is not used again.
    fn release(&mut self, id: CandidateId);
}
