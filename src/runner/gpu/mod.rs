//! The GPU runner: one for HIP and CUDA, which compiles kernels at run time.

mod bench;
mod blas;
pub(super) mod compile;
mod device_lock;
pub(super) mod driver;
mod error;
mod loaded;
pub(super) mod measure;
pub(super) mod program;
mod reference;
mod session;
#[cfg(test)]
pub(crate) mod testing;
#[cfg(test)]
mod tests;
pub(crate) mod worker;

use std::ffi::c_void;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use itertools::join;

pub(crate) use blas::InstalledLibrary;
#[cfg(feature = "fuzzing")]
pub(crate) use compile::fuzz;
pub use device_lock::{with_device_lock, with_device_lock_unless};
pub(super) use error::{GpuError, GpuResult};
pub use loaded::LoadedProgram;

use self::bench::GpuBench;
use self::compile::{CompilePool, Compiler, DiskCache, Urgency};
use self::driver::{Handle, Locations, Vendor};
use self::program::{Compiling, check_shapes};
use self::session::GpuSession;
use super::gpu::worker::DeviceSpec;
use super::{BoxedBench, Readiness, Runner};
use crate::error::invalid;
use crate::os::{catch_panic, paths};
use crate::settings::{InModel, TimingOptions};
use crate::solver::{Body, Candidate};
use crate::{Device, DeviceChoice, Error, FailureKind, GpuProgram, Harness, Problem, Result};

/// A compilation may take this many times the time limit of a run.
const COMPILE_TIMEOUTS: u32 = 12;
/// A compilation always gets this long, since a short run limit says nothing about compile time.
const MIN_COMPILE_TIME: Duration = Duration::from_secs(30);
/// A problem's setup may take this many times the limit of a run, because a reference is simple
/// rather than fast. A limit below the default counts as the default.
const SETUP_TIMEOUTS: u32 = 60;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, Clone)]
pub(crate) struct GpuOptions {
    /// A `finddb` executable in which to compile and run candidates. Without one, they compile
    /// and run in this process.
    pub worker: Option<PathBuf>,
    /// Whether only the worker starts the driver, which saves this process the driver's start-up
    /// and shutdown time. A host that embeds finddb has most likely started it already.
    pub driver_in_worker: bool,
    /// Where to keep compiled code. Without one, it is kept only in memory.
    pub cache_dir: Option<PathBuf>,
    /// The time limit of one run.
    pub timeout: Duration,
    pub timing: TimingOptions,
    /// Whether to time every problem as a model runs it, or none. By default it depends.
    pub in_model: Option<bool>,
    /// How many handles compile at once in this process.
    pub handles: usize,
}

impl Default for GpuOptions {
    fn default() -> Self {
        Self {
            worker: None,
            driver_in_worker: false,
            cache_dir: paths::cache_dir(),
            timeout: DEFAULT_TIMEOUT,
            timing: TimingOptions::default(),
            in_model: None,
            handles: 1,
        }
    }
}

pub(crate) struct GpuRunner {
    device: Device,
    pub(super) timeout: Duration,
    timing: TimingOptions,
    pub(super) in_model: InModel,
    pool: CompilePool,
    session: Arc<GpuSession>,
    warming_up: OnceLock<Option<JoinHandle<()>>>,
}

impl GpuRunner {
    /// Finds the device. No context, thread or worker exists until something is compiled or run.
    pub fn open(choice: &DeviceChoice, options: GpuOptions) -> Result<Self> {
        Self::open_at(choice, &options, &Locations::from_env())
    }

    fn open_at(choice: &DeviceChoice, options: &GpuOptions, locations: &Locations) -> Result<Self> {
        let wanted = match *choice {
            DeviceChoice::Auto | DeviceChoice::Gpu => vec![(Vendor::Amd, 0), (Vendor::Nvidia, 0)],
            DeviceChoice::Hip(ordinal) => vec![(Vendor::Amd, ordinal)],
            DeviceChoice::Cuda(ordinal) => vec![(Vendor::Nvidia, ordinal)],
            _ => return Err(invalid!("the device {choice:?} is not a GPU")),
        };
        let mut causes = Vec::new();
        for (vendor, ordinal) in wanted {
            let spec = DeviceSpec { vendor, ordinal, locations: locations.clone() };
            match Self::open_one(spec, options) {
                Ok(runner) => return Ok(runner),
                Err(cause) => causes.push(format!("{}: {cause}", vendor.pick("HIP", "CUDA"))),
            }
        }
        Err(Error::NoDevice(join(causes, "; ")))
    }

    fn open_one(mut spec: DeviceSpec, options: &GpuOptions) -> Result<Self, String> {
        let (vendor, locations) = (spec.vendor, &spec.locations.clone());
        // Workers get this process's files, which the host may have loaded from anywhere.
        if vendor == Vendor::Amd && options.worker.is_some() && !cfg!(feature = "hip-sys") {
            spec.locations.hip = spec.locations.hip.take().or_else(|| locations.runtime_file());
        }
        let session = Arc::new(GpuSession::open(spec.clone(), options)?);
        let gpu = &session.info;
        log::debug!("the driver has found {}", gpu.device.name);
        let compiler = Compiler::open(vendor, &gpu.architecture, locations)
            .map_err(|cause| format!("{} has no compiler: {cause}", gpu.device.name))?;
        log::debug!("loaded {}", compiler.name());
        *vendor.pick(&mut spec.locations.hiprtc, &mut spec.locations.nvrtc) =
            Some(compiler.file.clone()).filter(|file| file.is_file());
        blas::register(&spec, gpu);
        let mut device = gpu.device.clone();
        device.target.toolchain += &format!(", {}", compiler.name());
        device.target.product = device.name.trim().to_owned();
        let GpuOptions { timeout, timing, .. } = *options;
        timing.mark(&mut device.target);
        let in_model = InModel::new(&device, options.in_model, options.worker.is_some());

        let workers = options.worker.clone().map(|executable| (executable, spec));
        let cache = options.cache_dir.as_deref().map(DiskCache::new);
        let compile_timeout = timeout.saturating_mul(COMPILE_TIMEOUTS).max(MIN_COMPILE_TIME);
        let pool = CompilePool::new(compiler, cache, workers, compile_timeout, options.handles);
        Ok(Self { device, timeout, timing, in_model, pool, session, warming_up: OnceLock::new() })
    }

    pub fn has_worker(&self) -> bool {
        self.session.executable.is_some()
    }

    #[cfg(feature = "formats")]
    pub fn gpu_count(&self) -> u32 {
        self.session.info.count
    }

    /// Compiles a program and loads it into this process.
    pub fn load(&self, program: &GpuProgram) -> Result<LoadedProgram> {
        let compiling = self.compile(program, Urgency::Needed)?;
        let loader = self.session.loader()?;
        let compiled = compiling.compiled()?;
        let device_lock = Arc::clone(&self.session.device_lock);
        let program = {
            let _shared = device_lock.shared();
            loader.load(&loader.context.enter()?, &compiled)?
        };
        let context = Arc::clone(&loader.context);
        Ok(LoadedProgram { program, context, device_lock, was_captured: false.into() })
    }

    /// Whether a stream of the host's is being captured into a graph. It must be null or alive.
    pub fn is_capturing(&self, stream: *mut c_void) -> Result<bool> {
        Ok(self.session.loader()?.context.enter()?.is_capturing(Handle(stream))?)
    }

    /// Starts to create the context in the background, while the first kernels compile.
    fn warm_up(&self) {
        self.warming_up.get_or_init(|| {
            let (session, builder) = (Arc::clone(&self.session), thread::Builder::new());
            builder.name("finddb-warm-up".into()).spawn(move || session.warm_up()).ok()
        });
    }

    fn compile(&self, program: &GpuProgram, urgency: Urgency) -> GpuResult<Compiling> {
        check_shapes(program, &self.session.info)?;
        Ok(Compiling::new(program, &self.pool, urgency))
    }

    fn compile_candidate(
        &self,
        problem: &Problem,
        candidate: &Candidate<'_>,
        urgency: Urgency,
    ) -> GpuResult<Compiling> {
        self.compile(&self.program(problem, candidate)?, urgency)
    }

    fn program(&self, problem: &Problem, candidate: &Candidate<'_>) -> GpuResult<GpuProgram> {
        let Body::Gpu(build) = &candidate.solver.body else {
            return Err(GpuError::failed(FailureKind::Launch, "it is not a GPU solver"));
        };
        let program = catch_panic(|| build(problem, &candidate.config, &self.device))
            .map_err(|message| GpuError::failed(FailureKind::Crash, message))?;
        program.map_err(|error| match error {
            Error::Device(message) => GpuError::Device(message),
            other => GpuError::Candidate(other.into()),
        })
    }
}

impl Runner for GpuRunner {
    fn device(&self) -> &Device {
        &self.device
    }

    /// Returns at once, so that candidates compile while the context is made. Buffers that would
    /// fit the device, but not its free memory, give [`Error::TooBig`] from the first run.
    fn bench<'a>(&'a self, problem: &'a Problem, harness: Harness) -> Result<BoxedBench<'a>> {
        Ok(Box::new(GpuBench::new(self, problem, harness)?))
    }

    fn prefetch(&self, problem: &Problem, candidate: &Candidate<'_>) {
        self.warm_up();
        _ = self.compile_candidate(problem, candidate, Urgency::Hint);
    }

    fn uncached(&self, problem: &Problem, candidate: &Candidate<'_>) -> Option<Vec<u128>> {
        let launches = self.program(problem, candidate).into_iter().flat_map(|it| it.launches);
        self.pool.uncached(launches.map(|launch| launch.kernel))
    }

    fn readiness(&self, kernels: &[u128]) -> Readiness {
        self.pool.readiness(kernels)
    }
}

impl Drop for GpuRunner {
    fn drop(&mut self) {
        // A driver that is still starting when the process exits may crash it.
        if let Some(thread) = self.warming_up.take().flatten() {
            _ = thread.join();
        }
    }
}
