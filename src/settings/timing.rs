//! Options that change what a time means.

use crate::{Backend, Device, Problem, Target};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct TimingOptions {
    /// The instruction cache is emptied before every run.
    pub icache_flush: bool,
    /// Runs take turns on copies of the buffers that span this many bytes.
    pub rotating: u64,
}

impl TimingOptions {
    /// Writes the options into the target, so that times that were taken in different ways are
    /// never ranked against each other.
    pub fn mark(self, target: &mut Target) {
        let options = [
            self.icache_flush.then(|| "icache-flush".to_owned()),
            (self.rotating > 0).then(|| format!("rotating={}", self.rotating)),
        ];
        target.timing = itertools::join(options.into_iter().flatten(), Target::SEPARATOR);
    }

    /// The options that a target is marked with.
    #[cfg(feature = "formats")]
    pub fn of(target: &Target) -> Self {
        let mut options = target.timing.split(Target::SEPARATOR);
        let icache_flush = options.clone().any(|it| it == "icache-flush");
        let rotating = options.find_map(|it| it.strip_prefix("rotating=")?.parse().ok());
        Self { icache_flush, rotating: rotating.unwrap_or(0) }
    }
}

/// Which of a GPU's problems are timed as a model runs them: after another kernel, and with weights
/// that are not in the cache.
#[derive(Debug, Clone)]
pub(crate) struct InModel {
    /// With `None`, only GEMMs are.
    choice: Option<bool>,
    /// Where their rows are filed.
    pub target: Target,
}

impl InModel {
    /// Without a `choice`, other timing options turn it off. So does an AMD GPU, where nobody has
    /// seen whether it picks better winners.
    pub fn new(device: &Device, choice: Option<bool>, as_graph: bool) -> Self {
        let is_default = device.backend == Backend::Cuda && device.target.timing.is_empty();
        let timing = if as_graph { Target::IN_MODEL } else { Target::IN_MODEL_QUEUED };
        let target = Target { timing: timing.to_owned(), ..device.target.clone() };
        Self { choice: choice.or((!is_default).then_some(false)), target }
    }

    /// Whether the problem is timed so although nobody has asked for that.
    pub fn covers_by_default(&self, problem: &Problem) -> bool {
        self.choice.is_none() && self.covers(problem)
    }

    pub fn covers(&self, problem: &Problem) -> bool {
        self.choice.unwrap_or_else(|| !problem.gemms().is_empty())
    }
}
