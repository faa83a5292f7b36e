//! Calls a host's solver.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_void};
use std::sync::Arc;
use std::time::{Duration, Instant};

use finddb::{
    Config, Error, Failure, FailureKind, Fault, GpuProgram, Measurer, Problem, Result, Space,
};

use crate::boundary::{Shared, invalid};
use crate::kernels::{Source, finddb_program};
use crate::problem::finddb_problem;
use crate::solvers::finddb_solver;
use crate::space::finddb_config;
use crate::status::CALLBACK;

/// A run that is shorter than this is repeated and averaged, so that the cost of reading the clock
/// is a negligible part of a sample.
const SHORTEST_SAMPLE: Duration = Duration::from_micros(50);

/// The room for a default config. The longest of MIOpen's take a few hundred bytes.
const CONFIG_BYTES: usize = 4096;

/// What a callback returns. A failure is stored, and costs only that config.
#[repr(C)]
pub enum finddb_outcome {
    FINDDB_DONE = 0,
    /// The config could not run. Any number that is not listed here means the same.
    FINDDB_FAILED = 1,
    /// The config's output was wrong, which rules it out for good. These numbers start at 1001 so
    /// that another library's error code is not mistaken for one of them.
    FINDDB_FAILED_WRONG = 1001,
    FINDDB_FAILED_COMPILE = 1002,
    /// The config exceeds a limit of the device.
    FINDDB_FAILED_LIMIT = 1003,
    /// A config that ran out of memory or time may be tried again later.
    FINDDB_FAILED_MEMORY = 1004,
    FINDDB_FAILED_TIMEOUT = 1005,
    /// The config is not to blame. The call ends with FINDDB_ERROR_CALLBACK.
    FINDDB_ABORT = 1006,
}
use finddb_outcome::*;

thread_local! {
    static REASON: Cell<Option<String>> = const { Cell::new(None) };
}

/// Notes why a callback fails, and returns `outcome`: `return finddb_fail(FINDDB_FAILED, "why");`
#[unsafe(no_mangle)]
pub unsafe extern "C" fn finddb_fail(outcome: i32, reason: *const c_char) -> i32 {
    // SAFETY: the pointer is not null, so by the header's rules it is a C string.
    let reason = (!reason.is_null()).then(|| unsafe { CStr::from_ptr(reason) });
    _ = REASON.try_with(|it| it.set(reason.map(|text| text.to_string_lossy().into_owned())));
    outcome
}

#[derive(Clone)]
pub(crate) struct Callbacks(Arc<Described>);

/// A solver's name and its description. Only the description's callbacks and `user_data` may be
/// used, since the host may have freed what its other pointers lead to.
struct Described(String, Shared<finddb_solver>);

impl Drop for Described {
    fn drop(&mut self) {
        if let finddb_solver { release: Some(release), user_data, .. } = self.1.0 {
            // SAFETY: the host gave the function and its data together.
            unsafe { release(user_data) };
        }
    }
}

impl Callbacks {
    pub fn new(name: &str, solver: finddb_solver) -> Self {
        Self(Arc::new(Described(name.to_owned(), Shared(solver))))
    }

    /// Returns the space with the problem's default, and without the configs that are not valid. A
    /// space reports a failure only when it is used, so a failure here becomes a restriction.
    pub fn narrow(&self, space: Space, problem: &Problem) -> Space {
        let problem = finddb_problem::from(problem.clone());
        let space = match self.default_config(&space, &problem) {
            Ok(Some(config)) => space.with_default(config),
            Ok(None) => space,
            Err(error) => return space.restrict_with(move |_| Err(error.clone())),
        };
        let (Some(valid), this) = (self.solver().valid, self.clone()) else { return space };
        // SAFETY: the host gave the function and its data together.
        space.restrict_with(move |config| unsafe {
            Ok(valid(this.solver().user_data, &problem, &finddb_config::new(config)))
        })
    }

    fn default_config(&self, space: &Space, problem: &finddb_problem) -> Result<Option<Config>> {
        let Some(write) = self.solver().default_config else { return Ok(None) };
        let mut bytes = vec![0u8; CONFIG_BYTES];
        // SAFETY: the host gave the function and its data together, and the buffer has this size.
        let outcome = self.report(|data| unsafe {
            write(data, problem, bytes.as_mut_ptr().cast(), CONFIG_BYTES)
        });
        outcome.map_err(|(_, reason)| self.ended(&reason))?;
        // Text that fills the buffer has probably been cut short.
        let text = CStr::from_bytes_until_nul(&bytes[..CONFIG_BYTES - 1]).ok();
        let text = text.and_then(|it| it.to_str().ok());
        let text = text.ok_or_else(|| self.ended("its default config is too long or not UTF-8"))?;
        let config = Config::from_text(text);
        if !text.is_empty() && config.iter().next().is_none() && !space.contains(&config) {
            return Err(self.ended(&format!("its default `{text}` is not like TILE=64,UNROLL=2")));
        }
        Ok(Some(config).filter(|_| !text.is_empty()))
    }

    pub fn program(
        &self,
        source: Arc<Source>,
        problem: &Problem,
        config: &Config,
    ) -> Result<GpuProgram> {
        let mut program =
            finddb_program { source, config: config.clone(), launches: Vec::new(), error: None };
        // SAFETY: the host gave the function and its data together.
        let outcome = self.call(problem, config, |data, problem, config| unsafe {
            self.solver().launches.map_or(0, |add| add(data, problem, config, &mut program))
        });
        // Any other kind of error would be stored against the config.
        let blameless = |reason: &str| Error::Device(self.ended(reason).to_string());
        match (program.error, outcome) {
            (Some(error), _) => Err(blameless(&error.to_string())),
            (_, Err((code, reason))) if code == FINDDB_ABORT as i32 => Err(blameless(&reason)),
            (_, Err((_, reason))) => Err(self.ended(&reason)),
            _ if program.launches.is_empty() => Err(blameless("it added no launch")),
            _ => Ok(GpuProgram::new(program.launches)),
        }
    }

    pub fn applies(&self, problem: &Problem) -> bool {
        let solver = self.solver();
        // SAFETY: the host gave the function and its data together.
        solver.applies.is_none_or(|it| unsafe { it(solver.user_data, &problem.clone().into()) })
    }

    pub fn workspace(&self, problem: &Problem, config: &Config) -> Result<u64> {
        let (Some(workspace), mut bytes) = (self.solver().workspace, 0) else { return Ok(0) };
        // SAFETY: the host gave the function and its data together.
        let outcome = self.call(problem, config, |data, problem, config| unsafe {
            workspace(data, problem, config, &mut bytes)
        });
        outcome.map(|()| bytes).map_err(|(_, reason)| self.ended(&reason))
    }

    fn solver(&self) -> &finddb_solver {
        &self.0.1.0
    }

    fn call(
        &self,
        problem: &Problem,
        config: &Config,
        body: impl FnOnce(*mut c_void, &finddb_problem, &finddb_config) -> i32,
    ) -> Result<(), (i32, String)> {
        self.report(|data| body(data, &problem.clone().into(), &finddb_config::new(config)))
    }

    /// Turns what a callback returns, and the reason that it noted, into a result.
    fn report(&self, body: impl FnOnce(*mut c_void) -> i32) -> Result<(), (i32, String)> {
        REASON.take();
        match body(self.solver().user_data) {
            0 => Ok(()),
            code => Err((code, REASON.take().unwrap_or_else(|| format!("it returned {code}")))),
        }
    }

    fn ended(&self, reason: &str) -> Error {
        invalid(format!("{CALLBACK}{} failed: {reason}", self.0.0))
    }

    fn fault(&self, (code, reason): (i32, String)) -> Fault {
        if code == FINDDB_ABORT as i32 {
            return Fault::Fatal { error: self.ended(&reason), culprit: None };
        }
        let kinds = [
            (FINDDB_FAILED_WRONG as i32, FailureKind::Wrong),
            (FINDDB_FAILED_COMPILE as i32, FailureKind::Compile),
            (FINDDB_FAILED_LIMIT as i32, FailureKind::Limit),
            (FINDDB_FAILED_MEMORY as i32, FailureKind::Memory),
            (FINDDB_FAILED_TIMEOUT as i32, FailureKind::Timeout),
        ];
        let kind = kinds.iter().find(|it| it.0 == code).map_or(FailureKind::Launch, |it| it.1);
        Failure::new(kind, reason).into()
    }

    fn time_ms(
        &self,
        problem: &Problem,
        config: &Config,
        at_least: Duration,
    ) -> Result<f64, Fault> {
        let mut ms = 0.0;
        let outcome = match (self.solver().run, self.solver().time) {
            // SAFETY: the host gave the function and its data together.
            (_, Some(time)) => self.call(problem, config, |data, problem, config| unsafe {
                time(data, problem, config, &mut ms)
            }),
            (Some(run), _) => self.call(problem, config, |data, problem, config| {
                let (start, mut runs) = (Instant::now(), 0u32);
                loop {
                    // The number of runs doubles in each pass, so that the clock is seldom read.
                    let more = runs.max(1);
                    // SAFETY: the host gave the function and its data together.
                    let mut codes = (0..more).map(|_| unsafe { run(data, problem, config) });
                    let failure = codes.find(|&code| code != 0);
                    let elapsed = start.elapsed();
                    runs += more;
                    if failure.is_some() || elapsed >= at_least {
                        ms = elapsed.as_secs_f64() * 1e3 / f64::from(runs);
                        return failure.unwrap_or(0);
                    }
                }
            }),
            (None, None) => {
                let advice = "give it one, record its times, or set find_mode to fast";
                let error = invalid(format!("{} has no `run` or `time`: {advice}", self.0.0));
                return Err(Fault::Fatal { error, culprit: None });
            }
        };
        outcome.map(|()| ms).map_err(|failed| self.fault(failed))
    }
}

impl Measurer for Callbacks {
    fn check(&self, problem: &Problem, config: &Config) -> Result<bool, Fault> {
        let Some(check) = self.solver().check else {
            // The first run may compile or fill caches, so it is never a sample.
            return self.time_ms(problem, config, Duration::ZERO).map(|_| false);
        };
        // SAFETY: the host gave the function and its data together.
        self.call(problem, config, |data, problem, config| unsafe { check(data, problem, config) })
            .map(|()| true)
            .map_err(|failed| self.fault(failed))
    }

    fn recheck(
        &self,
        problem: &Problem,
        config: &Config,
        runs: usize,
    ) -> Result<Option<bool>, Fault> {
        let runs = if self.solver().check.is_some() { runs } else { 0 };
        (0..runs).try_for_each(|_| self.check(problem, config).map(drop)).map(|()| None)
    }

    fn sample(&self, problem: &Problem, config: &Config, count: usize) -> Result<Vec<f32>, Fault> {
        (0..count).map(|_| Ok(self.time_ms(problem, config, SHORTEST_SAMPLE)? as f32)).collect()
    }
}
