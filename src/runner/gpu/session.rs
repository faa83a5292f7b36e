//! Runs candidates in this process, or in a worker that is replaced after a crash or a hang.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::device_lock::DeviceLock;
use super::driver::{Gpu, GpuInfo};
use super::measure::{DeviceTask, Executor, Reply, Setup, TaskRequest};
use super::program::Loader;
use super::{DEFAULT_TIMEOUT, GpuError, GpuOptions, GpuResult, SETUP_TIMEOUTS};
use crate::os::{abort, lock};
use crate::runner::gpu::worker::{DeviceSpec, Worker};

enum Process {
    Here(Executor),
    Worker(Worker),
}

struct ActiveProcess {
    process: Process,
    /// The benches that are set up there.
    benches: HashSet<u64>,
}

impl ActiveProcess {
    fn execute(&mut self, request: TaskRequest) -> GpuResult<Reply> {
        match &mut self.process {
            Process::Here(executor) => executor.execute(&request),
            Process::Worker(worker) => worker.execute(&request),
        }
    }

    fn is_usable(&self) -> bool {
        match &self.process {
            Process::Here(_) => true,
            Process::Worker(worker) => worker.is_alive(),
        }
    }
}

pub(super) struct GpuSession {
    pub info: GpuInfo,
    pub device_lock: Arc<DeviceLock>,
    spec: DeviceSpec,
    pub executable: Option<PathBuf>,
    /// The driver, if it has been started in this process.
    gpu: Mutex<Option<Arc<Gpu>>>,
    /// The worker that reported the GPU's properties, kept for the first task.
    probe: Mutex<Option<Worker>>,
    /// How long a problem's set-up may take, its reference included.
    setup_timeout: Duration,
    session: Mutex<Option<ActiveProcess>>,
    loader: Mutex<Option<Arc<Loader>>>,
}

impl GpuSession {
    /// Starts the driver, but makes no context. The error says why there is no such GPU.
    pub fn open(spec: DeviceSpec, options: &GpuOptions) -> Result<Self, String> {
        let setup_timeout = options.timeout.max(DEFAULT_TIMEOUT).saturating_mul(SETUP_TIMEOUTS);
        let executable = options.worker.clone();
        let (info, gpu, probe) = match executable.as_ref().filter(|_| options.driver_in_worker) {
            Some(executable) => match Worker::for_measuring(executable, &spec) {
                Ok((worker, info)) => (info, None, Some(worker)),
                Err(GpuError::Device(cause)) => return Err(cause),
                Err(other) => return Err(crate::Error::from(other).to_string()),
            },
            None => spec.open_gpu().map(|gpu| (gpu.info.clone(), Some(gpu), None))?,
        };
        let device_lock = DeviceLock::of(&info.pci_id, spec.locations.lock_dir.as_deref());
        let (gpu, probe, (session, loader)) = (gpu.into(), probe.into(), Default::default());
        Ok(Self { info, device_lock, spec, executable, gpu, probe, setup_timeout, session, loader })
    }

    pub fn gpu(&self) -> GpuResult<Arc<Gpu>> {
        let mut slot = lock(&self.gpu);
        let gpu = slot.clone().map_or_else(|| self.spec.open_gpu(), Ok);
        Ok(Arc::clone(slot.insert(gpu.map_err(GpuError::Device)?)))
    }

    /// This process's context, which is made on first use.
    pub fn loader(&self) -> GpuResult<Arc<Loader>> {
        let mut slot = lock(&self.loader);
        let make = || Loader::new(self.gpu()?).map(Arc::new);
        let loader = slot.clone().map_or_else(make, Ok)?;
        Ok(Arc::clone(slot.insert(loader)))
    }

    /// Makes the context ahead of time. If that fails, the first task will try again and say why.
    pub fn warm_up(&self) {
        _ = self.start(&mut lock(&self.session));
    }

    fn start<'a>(&self, slot: &'a mut Option<ActiveProcess>) -> GpuResult<&'a mut ActiveProcess> {
        if let Some(session) = slot.take().filter(ActiveProcess::is_usable) {
            return Ok(slot.insert(session));
        }
        let process = match &self.executable {
            Some(executable) => self.start_worker(executable).map(Process::Worker),
            None => self.loader().and_then(Executor::new).map(Process::Here),
        };
        let process = process.map_err(|error| error.blaming("opening the device"))?;
        Ok(slot.insert(ActiveProcess { process, benches: HashSet::new() }))
    }

    fn start_worker(&self, executable: &Path) -> GpuResult<Worker> {
        let mut worker = match lock(&self.probe).take().filter(Worker::is_alive) {
            Some(probe) => probe,
            None => {
                let (worker, found) = Worker::for_measuring(executable, &self.spec)?;
                // Its times are stored under this process's device and toolchain.
                let [ours, theirs] =
                    [&self.info, &found].map(|it| format!("{} at {}", it.device.target, it.pci_id));
                if ours != theirs {
                    let message =
                        format!("a worker has found {theirs}, and this process has {ours}");
                    return Err(GpuError::Device(message));
                }
                worker
            }
        };
        worker.make_context()?;
        Ok(worker)
    }

    /// Runs a task under the device lock, after setting up its bench if need be.
    pub fn run(&self, setup: &Setup, request: TaskRequest) -> GpuResult<Reply> {
        let (bench, timeout) = (request.bench, self.setup_timeout);
        // The context is made outside the turn. The session is not held during the wait, since
        // other threads may have less time to wait.
        self.start(&mut lock(&self.session))?;
        let _exclusive = self.device_lock.exclusive()?;
        let mut slot = lock(&self.session);
        let session = self.start(&mut slot)?;
        if !session.benches.contains(&bench) {
            // An abort in the reference is not the candidate's fault.
            let task = DeviceTask::SetUp(setup.clone());
            let set_up =
                abort::armed(None, || session.execute(TaskRequest { bench, task, timeout }));
            set_up.map_err(|error| error.blaming("the reference"))?;
            log::debug!("the buffers and the reference are ready");
            session.benches.insert(bench);
        }
        match (session.execute(request), &session.process) {
            // The worker is gone, and its kernels with it. The next task starts another.
            (Err(GpuError::Lost(failure)), Process::Worker(_)) => Err(GpuError::Candidate(failure)),
            (result, _) => result,
        }
    }

    pub fn tear_down(&self, bench: u64) {
        let has_bench = |it: &mut ActiveProcess| it.is_usable() && it.benches.remove(&bench);
        if lock(&self.session).as_mut().is_some_and(has_bench) {
            // Freeing memory can stall a device, so this takes the device lock too if it can.
            let _exclusive = self.device_lock.exclusive();
            if let Some(session) = lock(&self.session).as_mut().filter(|it| it.is_usable()) {
                let timeout = self.setup_timeout;
                _ = session.execute(TaskRequest { bench, task: DeviceTask::TearDown, timeout });
            }
        }
    }
}
