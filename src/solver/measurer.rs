//! A solver that the host compiles, checks and times by its own means.

use crate::{Config, Fault, Problem};

/// The body of a [`Solver::measured_by`](crate::Solver::measured_by). Its methods are called on
/// the thread that made the request, and only one `check` or `sample` runs at a time.
pub trait Measurer: Send + Sync {
    /// How many configs to [`announce`](Self::announce) ahead, so that they can compile together.
    fn lanes(&self) -> usize {
        1
    }

    /// Announces that a config will be checked soon. Any work that this starts must not disturb the
    /// timing of other configs.
    fn announce(&self, _problem: &Problem, _config: &Config) {}

    /// Runs a config for the first time, and says whether its output was compared with a
    /// reference. A wrong output is a [`Failure`](crate::Failure).
    fn check(&self, problem: &Problem, config: &Config) -> Result<bool, Fault>;

    /// Times a config that passed its check: `count` samples, in milliseconds a run.
    fn sample(&self, problem: &Problem, config: &Config, count: usize) -> Result<Vec<f32>, Fault>;
}
