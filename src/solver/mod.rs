//! Implementations that compete, and the sets they compete in.

pub mod check;
mod cpu;
mod gpu;
mod harness;
mod includes;
pub mod kernel_options;
mod measurer;
mod output;
mod set;
mod tensor_map;
mod vendor_gemm;

use std::fmt;
use std::hint::black_box;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

pub use check::tolerance::Tolerance;
pub(crate) use check::tolerance::epsilon;
pub use cpu::CpuBuffers;
pub use gpu::{Arg, GpuProgram, Kernel, Launch};
pub(crate) use gpu::{Constant, Schedule};
pub use harness::{Buffer, Compare, Harness, Reference, Role};
pub use includes::Includes;
pub(crate) use includes::named_file;
pub use kernel_options::KernelOptions;
pub use measurer::Measurer;
pub(crate) use output::Content;
pub use output::Output;
pub(crate) use set::CompareFn;
pub use set::Solvers;
pub(crate) use set::Witnesses;
pub(crate) use tensor_map::{Lines, TensorMap};
pub(crate) use vendor_gemm::{VendorActivation, VendorGemm, VendorLibrary, VendorMatrix};

use crate::hash::{stable_hash, unique_in_process};
use crate::problem::SizeRange;
use crate::record::Score;
use crate::{Config, Device, Failure, Problem, Result, Space};

pub(crate) type HostFn<'a> =
    dyn Fn(&Problem, &Config, u32) -> (Duration, Output) + Send + Sync + 'a;
type TimedFn<'a> = dyn Fn(&Problem, &Config) -> Result<f64, Failure> + Send + Sync + 'a;
pub(crate) type CpuFn<'a> =
    dyn Fn(&Problem, &Config, CpuBuffers<'_>) -> Result<()> + Send + Sync + 'a;
type GpuFn<'a> = dyn Fn(&Problem, &Config, &Device) -> Result<GpuProgram> + Send + Sync + 'a;
type OnDevice<'a, T> = Arc<dyn Fn(&Problem, &Device) -> T + Send + Sync + 'a>;
type WorkspaceFn<'a> = dyn Fn(&Problem, &Config) -> Result<u64> + Send + Sync + 'a;
type ObjectiveFn<'a> = dyn Fn(&Problem, &Config, &Device, f64) -> Result<Score> + Send + Sync + 'a;

/// How a solver runs, which decides who times and checks it.
#[derive(Clone)]
pub(crate) enum Body<'a> {
    /// Runs the host's closure the given number of times, and returns the time taken and the last
    /// result.
    Host(Arc<HostFn<'a>>),
    Timed(Arc<TimedFn<'a>>),
    Measured(Arc<dyn Measurer + 'a>),
    Cpu(Arc<CpuFn<'a>>),
    Gpu(Arc<GpuFn<'a>>),
}

/// One implementation of an operation.
///
/// Unless told otherwise it applies to every problem, needs no workspace, has one config, and is
/// dynamic. It counts as deterministic once repeated runs have given the same bits.
#[derive(Clone)]
pub struct Solver<'a> {
    name: Arc<str>,
    fingerprint: u64,
    /// The identity of a space that is the same for every problem.
    fixed_space: u64,
    /// See [`Solvers::callbacks`].
    callbacks: u64,
    /// The fingerprint is known to cover the source of the solver's kernels.
    pub(crate) is_fully_versioned: bool,
    dynamic: bool,
    pub(crate) deterministic: Option<bool>,
    version_text: Option<Arc<str>>,
    /// How long the solver's external program may run.
    pub(crate) time_limit: Option<Duration>,
    pub(crate) has_own_process: bool,
    pub(crate) is_built_in: bool,
    pub(crate) has_fixed_inputs: bool,
    /// The range that the solver's spec declares.
    pub(crate) range: Option<SizeRange>,
    applies: Option<OnDevice<'a, bool>>,
    space: Option<OnDevice<'a, Space>>,
    workspace: Option<Arc<WorkspaceFn<'a>>>,
    /// Ranks a config by something other than its time in milliseconds.
    pub(crate) objective: Option<Arc<ObjectiveFn<'a>>>,
    /// Only configs that agree in these parameters compute the same output.
    pub(crate) output_params: Arc<[String]>,
    pub(crate) body: Body<'a>,
    /// A GPU solver's programs, before `options` are applied to them.
    bare_programs: Option<Arc<GpuFn<'a>>>,
    pub(crate) options: KernelOptions,
    options_digest: u32,
}

impl<'a> Solver<'a> {
    /// A closure that finddb times by the wall clock. Its result must agree with that of the first
    /// such solver in its set, unless most configs contradict that one, which is an error. A closure
    /// that returns `()` goes unchecked.
    pub fn new<T: Into<Output>>(
        name: &str,
        run: impl Fn(&Problem, &Config) -> T + Send + Sync + 'a,
    ) -> Self {
        let run = move |problem: &Problem, config: &Config, runs: u32| {
            let start = Instant::now();
            for _ in 1..runs {
                black_box(run(problem, config));
            }
            let result = black_box(run(problem, config));
            (start.elapsed(), result.into())
        };
        Self::with_body(name, Body::Host(Arc::new(run)))
    }

    /// A closure that times one run by its own means and returns the milliseconds.
    /// finddb cannot check its output.
    pub fn timed(
        name: &str,
        measure: impl Fn(&Problem, &Config) -> Result<f64, Failure> + Send + Sync + 'a,
    ) -> Self {
        Self::with_body(name, Body::Timed(Arc::new(measure)))
    }

    /// Code that the host checks as well as times, and may compile ahead.
    pub fn measured_by(name: &str, measurer: impl Measurer + 'a) -> Self {
        Self::with_body(name, Body::Measured(Arc::new(measurer)))
    }

    /// A function over buffers in main memory, which the CPU runner supplies and checks.
    pub fn cpu(
        name: &str,
        run: impl Fn(&Problem, &Config, CpuBuffers<'_>) -> Result<()> + Send + Sync + 'a,
    ) -> Self {
        Self::with_body(name, Body::Cpu(Arc::new(run)))
    }

    /// HIP kernels, which the GPU runner compiles, checks and times. An error from `program` fails
    /// that config, except for [`Error::Device`](crate::Error::Device), which ends the request.
    pub fn gpu(
        name: &str,
        program: impl Fn(&Problem, &Config, &Device) -> Result<GpuProgram> + Send + Sync + 'a,
    ) -> Self {
        let program: Arc<GpuFn<'a>> = Arc::new(program);
        Self {
            bare_programs: Some(program.clone()),
            callbacks: unique_in_process(),
            ..Self::with_body(name, Body::Gpu(program))
        }
        .kernel_options(KernelOptions::default())
    }

    fn with_body(name: &str, body: Body<'a>) -> Self {
        Self {
            name: name.into(),
            fingerprint: 1,
            fixed_space: 0,
            callbacks: 0,
            is_fully_versioned: false,
            dynamic: true,
            deterministic: None,
            version_text: None,
            time_limit: None,
            has_own_process: false,
            is_built_in: false,
            has_fixed_inputs: false,
            range: None,
            applies: None,
            space: None,
            workspace: None,
            objective: None,
            output_params: Arc::default(),
            body,
            bare_programs: None,
            options: KernelOptions::default(),
            options_digest: 0,
        }
    }

    /// Adds to the fingerprint something that changes when the solver does: its source, options
    /// or version. Times measured under another fingerprint never answer a look-up.
    #[must_use]
    pub fn version(mut self, content: impl AsRef<[u8]>) -> Self {
        let hash = stable_hash([&self.fingerprint.to_le_bytes(), content.as_ref()]);
        // Zero is how a row says that it has no fingerprint.
        self.fingerprint = (hash as u64).max(1);
        let is_label = |it: &&str| (1..=64).contains(&it.len()) && !it.contains(char::is_control);
        if let Some(text) = str::from_utf8(content.as_ref()).ok().filter(is_label) {
            let parts = self.version_text.as_deref().into_iter().chain([text]);
            self.version_text = Some(itertools::join(parts, " ").into());
        }
        self
    }

    /// What was given to [`version`](Self::version) as short lines of text, such as `1.4.2`.
    pub fn version_text(&self) -> Option<&str> {
        self.version_text.as_deref()
    }

    /// Sets a built-in solver's fingerprint outright, so that rewording or moving its code keeps
    /// users' results.
    ///
    /// Choose a new random number whenever a change can alter what a config computes or how long
    /// it takes. That includes a change to code that several solvers share.
    #[must_use]
    pub(crate) fn revision(self, revision: u64) -> Self {
        // A built-in solver is deterministic unless it says otherwise.
        Self {
            fingerprint: revision,
            is_built_in: true,
            is_fully_versioned: true,
            deterministic: self.deterministic.or(Some(true)),
            ..self
        }
    }

    /// Replaces the options of a GPU solver's kernels. Other solvers have none.
    #[must_use]
    pub fn kernel_options(self, options: KernelOptions) -> Self {
        let Some(bare) = self.bare_programs.clone() else { return self };
        // Most processes only look up, and never need the macros.
        let (macros, limits) = (OnceLock::new(), options.register_limits());
        let body = Body::Gpu(Arc::new(move |problem, config, device| {
            Ok(bare(problem, config, device)?
                .under(macros.get_or_init(|| options.macros()), limits))
        }));
        Self { body, options, options_digest: options.digest(), ..self }
    }

    /// Says whether one compiled form serves every shape. The dynamic modes time only such solvers.
    #[must_use]
    pub fn dynamic(self, dynamic: bool) -> Self {
        Self { dynamic, ..self }
    }

    /// Says whether every run gives the same bits.
    #[must_use]
    pub fn deterministic(self, deterministic: bool) -> Self {
        Self { deterministic: Some(deterministic), ..self }
    }

    /// Says whether the solver runs on data that the host has bound to it, whatever problem it is
    /// given. It can then answer from a tuned [range](crate::Settings::range), but not tune one.
    #[must_use]
    pub fn fixed_inputs(self, has_fixed_inputs: bool) -> Self {
        Self { has_fixed_inputs, ..self }
    }

    /// Marks a solver that only waits for an external program, so that solvers on other GPUs may
    /// run meanwhile.
    #[cfg(feature = "formats")]
    pub(crate) fn in_own_process(self, time_limit: Duration) -> Self {
        Self { has_own_process: true, time_limit: Some(time_limit), ..self }
    }

    /// Limits the problems that the solver takes.
    #[must_use]
    pub fn applies(self, test: impl Fn(&Problem, &Device) -> bool + Send + Sync + 'a) -> Self {
        Self { applies: Some(Arc::new(test)), callbacks: unique_in_process(), ..self }
    }

    /// Gives the solver the same configs for every problem.
    #[must_use]
    pub fn space(self, space: Space) -> Self {
        let fixed_space = space.identity() ^ space.identity_of_rules();
        let callbacks = self.callbacks ^ space.callbacks;
        Self { fixed_space, callbacks, ..self.space_with(move |_, _| space.clone()) }
    }

    /// Gives the solver configs that depend on the problem or the device.
    #[must_use]
    pub fn space_with(self, space: impl Fn(&Problem, &Device) -> Space + Send + Sync + 'a) -> Self {
        Self { space: Some(Arc::new(space)), callbacks: unique_in_process(), ..self }
    }

    /// Says how many bytes of scratch memory a config needs.
    #[must_use]
    pub fn workspace(
        self,
        bytes: impl Fn(&Problem, &Config) -> Result<u64> + Send + Sync + 'a,
    ) -> Self {
        Self { workspace: Some(Arc::new(bytes)), callbacks: unique_in_process(), ..self }
    }

    /// The solver's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// A number that stands for the name, and is the same in every release.
    pub fn number(&self) -> u32 {
        number_of(&self.name)
    }

    /// Whether `label` is the name `name` in any letter case, or its number.
    pub(crate) fn is_called(name: &str, label: &str) -> bool {
        label.eq_ignore_ascii_case(name) || label.parse() == Ok(number_of(name))
    }

    /// Whether one compiled form serves every shape.
    pub fn is_dynamic(&self) -> bool {
        self.dynamic
    }

    /// Whether every run may give the same bits: the solver has not declared otherwise.
    pub fn is_deterministic(&self) -> bool {
        self.deterministic != Some(false)
    }

    /// What was given to [`deterministic`](Self::deterministic), if anything.
    pub fn declared_deterministic(&self) -> Option<bool> {
        self.deterministic
    }

    /// Whether the solver is made of GPU kernels, as those from [`Solver::gpu`] are.
    pub fn needs_gpu(&self) -> bool {
        matches!(self.body, Body::Gpu(_))
    }

    /// Whether the solver can run this problem on this device.
    pub fn is_applicable(&self, problem: &Problem, device: &Device) -> bool {
        let runs_there = match self.body {
            Body::Host(_) | Body::Timed(_) | Body::Measured(_) => true,
            Body::Cpu(_) => !device.is_gpu(),
            Body::Gpu(_) => device.is_gpu(),
        };
        runs_there && self.applies.as_ref().is_none_or(|test| test(problem, device))
    }

    /// The solver's configs for a problem that it takes.
    pub fn space_for(&self, problem: &Problem, device: &Device) -> Space {
        let space = self.space.as_ref().map(|space| space(problem, device)).unwrap_or_default();
        match (problem.fields(), problem.gemms()) {
            (Some(fields), _) => {
                space.with_fields(fields.iter().map(|(name, it)| (name, it.clone())))
            }
            (None, [gemm]) => {
                let sizes = [("m", gemm.m), ("n", gemm.n), ("k", gemm.k), ("batch", gemm.batch)];
                space.with_fields(sizes.into_iter().map(|(name, size)| (name, size.into())))
            }
            _ => space,
        }
    }

    /// The bytes of scratch memory that a config needs.
    pub fn workspace_for(&self, problem: &Problem, config: &Config) -> Result<u64> {
        self.workspace.as_ref().map_or(Ok(0), |bytes| bytes(problem, config))
    }

    /// Kernel options change only the fingerprint's low 32 bits, so that a row still shows which
    /// version made it.
    pub(crate) fn fingerprint(&self) -> u64 {
        (self.fingerprint ^ u64::from(self.options_digest)).max(1)
    }

    /// Whether a fingerprint is that of this version, with any kernel options.
    #[cfg(feature = "formats")]
    pub(crate) fn differs_only_in_options(&self, fingerprint: u64) -> bool {
        fingerprint >> 32 == self.fingerprint >> 32
    }
}

fn number_of(name: &str) -> u32 {
    (stable_hash([name]) % 1_000_000_000) as u32
}

impl fmt::Debug for Solver<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Solver({})", self.name)
    }
}

/// A solver with one config.
#[derive(Debug, Clone)]
pub(crate) struct Candidate<'a> {
    pub solver: &'a Solver<'a>,
    pub config: Config,
    pub workspace: u64,
}

impl Candidate<'_> {
    /// What the solver's objective, if it has one, makes of a time.
    pub fn score(&self, problem: &Problem, device: &Device, time_ms: f64) -> Result<Option<Score>> {
        let objective = self.solver.objective.as_ref();
        objective.map(|it| it(problem, &self.config, device, time_ms)).transpose()
    }

    /// The part of the config that decides what is computed. It is empty for most solvers.
    pub fn variant(&self) -> Config {
        let decides = |name: &str| self.solver.output_params.iter().any(|it| it == name);
        Config::new(self.config.iter().filter(|it| decides(it.0)).map(|it| (it.0, it.1.clone())))
    }

    pub fn is(&self, other: &Candidate<'_>) -> bool {
        self.solver.name() == other.solver.name() && self.config == other.config
    }
}

impl fmt::Display for Candidate<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`", format!("{} {}", self.solver.name(), self.config).trim_end())
    }
}
