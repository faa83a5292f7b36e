//! A solver that the host compiles, checks and times by its own means.

use std::time::Duration;

use crate::{Check, Config, Fault, Problem};

/// The body of a [`Solver::measured_by`](crate::Solver::measured_by). Its methods are called on
/// the thread that made the request, and only one `check` or `sample` runs at a time.
pub trait Measurer: Send + Sync {
    /// How many configs to [`announce`](Self::announce) ahead, so that they can compile together.
    fn lanes(&self) -> usize {
        1
    }

    /// Whether another problem has compiled this config's code. finddb asks about the default config
    /// at a size near a searched one. If it is true, a short race stands for the Search.
    fn is_compiled(&self, _problem: &Problem, _config: &Config) -> bool {
        false
    }

    /// Announces that a config will be checked soon. Any work that this starts must not disturb the
    /// timing of other configs. The job of a range may measure other sizes first, and then announce
    /// the config again, so its compilation should go on meanwhile.
    fn announce(&self, _problem: &Problem, _config: &Config) {}

    /// Waits up to `timeout` until one of these announced configs has compiled, and returns its
    /// position. That config is checked next. With `None`, finddb asks again unless it is cancelled.
    fn wait(&self, _problem: &Problem, _configs: &[&Config], _timeout: Duration) -> Option<usize> {
        Some(0)
    }

    /// Runs a config for the first time, and says whether its output was compared with a
    /// reference. A wrong output is a [`Failure`](crate::Failure).
    fn check(&self, problem: &Problem, config: &Config) -> Result<bool, Fault>;

    /// Like [`check`](Self::check), but says all that the check showed. This is the method that
    /// finddb calls. A wrong output is a [`Failure::wrong`](crate::Failure::wrong).
    fn inspect(&self, problem: &Problem, config: &Config) -> Result<Check, Fault> {
        self.check(problem, config).map(Check::new)
    }

    /// Runs a config that passed its check `runs` more times from the same inputs, and checks each
    /// output, so that a data race shows. Only leading configs get this. It returns whether every
    /// run gave the bits of the first, or `None` if it cannot tell.
    fn recheck(&self, _: &Problem, _: &Config, _runs: usize) -> Result<Option<bool>, Fault> {
        Ok(None)
    }

    /// A number that changes with the reference that outputs are compared with. With `None`, the
    /// solvers and their spaces stand for it.
    fn reference(&self, _problem: &Problem) -> Option<u64> {
        None
    }

    /// Times a config that passed its check: `count` samples, in milliseconds a run.
    fn sample(&self, problem: &Problem, config: &Config, count: usize) -> Result<Vec<f32>, Fault>;
}
