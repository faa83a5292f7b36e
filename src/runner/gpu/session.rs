//! Where candidates run: in this process, or in a worker that is replaced when one wrecks it.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::device_lock::DeviceLock;
use super::driver::{Facts, Gpu};
use super::measure::{Executor, Request, Setup, Task};
use super::program::Loader;
use super::{GpuError, GpuOptions};
use crate::os::lock;
use crate::runner::gpu::worker::{Recipe, Worker};

enum Process {
    Here(Executor),
    Worker(Worker),
}

struct Session {
    process: Process,
    /// The benches that are set up there.
    benches: HashSet<u64>,
}

impl Session {
    fn execute(&mut self, bench: u64, task: Task, timeout: Duration) -> Result<Vec<f32>, GpuError> {
        let request = Request { bench, task, timeout };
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
    pub facts: Facts,
    pub device_lock: Arc<DeviceLock>,
    recipe: Recipe,
    executable: Option<PathBuf>,
    /// The driver, if it has been started in this process.
    gpu: Mutex<Option<Arc<Gpu>>>,
    /// The worker that told the facts, until it is needed.
    scout: Mutex<Option<Worker>>,
    /// How long a problem's set-up may take, its reference included.
    setup_patience: Duration,
    session: Mutex<Option<Session>>,
    loader: Mutex<Option<Arc<Loader>>>,
}

impl GpuSession {
    /// Starts the driver, but makes no context. The error says why there is no such GPU.
    pub fn open(
        recipe: Recipe,
        options: &GpuOptions,
        setup_patience: Duration,
    ) -> Result<Self, String> {
        let executable = options.worker.clone();
        let (facts, gpu, scout) = match executable.as_ref().filter(|_| options.driver_in_worker) {
            Some(executable) => match Worker::for_measuring(executable, &recipe) {
                Ok((worker, facts)) => (facts, None, Some(worker)),
                Err(GpuError::Device(cause)) => return Err(cause),
                Err(other) => return Err(crate::Error::from(other).to_string()),
            },
            None => recipe.open_gpu().map(|gpu| (gpu.facts.clone(), Some(gpu), None))?,
        };
        let device_lock = DeviceLock::of(&facts.pci_id, recipe.locations.lock_dir.as_deref());
        let (gpu, scout, (session, loader)) = (gpu.into(), scout.into(), Default::default());
        Ok(Self {
            facts,
            device_lock,
            recipe,
            executable,
            gpu,
            scout,
            setup_patience,
            session,
            loader,
        })
    }

    pub fn gpu(&self) -> Result<Arc<Gpu>, GpuError> {
        let mut slot = lock(&self.gpu);
        let gpu = slot.clone().map_or_else(|| self.recipe.open_gpu(), Ok);
        Ok(Arc::clone(slot.insert(gpu.map_err(GpuError::Device)?)))
    }

    /// This process's context, which is made on first use.
    pub fn loader(&self) -> Result<Arc<Loader>, GpuError> {
        let mut slot = lock(&self.loader);
        let make = || Loader::new(self.gpu()?, &self.recipe.locations).map(Arc::new);
        let loader = slot.clone().map_or_else(make, Ok)?;
        Ok(Arc::clone(slot.insert(loader)))
    }

    /// Makes the context ahead of time. If that fails, the first task will try again and say why.
    pub fn warm_up(&self) {
        _ = self.start(&mut lock(&self.session));
    }

    fn start<'a>(&self, slot: &'a mut Option<Session>) -> Result<&'a mut Session, GpuError> {
        if let Some(session) = slot.take().filter(Session::is_usable) {
            return Ok(slot.insert(session));
        }
        let process = match &self.executable {
            Some(executable) => self.start_worker(executable).map(Process::Worker),
            None => self.loader().and_then(Executor::new).map(Process::Here),
        };
        let process = process.map_err(|error| error.blaming("opening the device"))?;
        Ok(slot.insert(Session { process, benches: HashSet::new() }))
    }

    fn start_worker(&self, executable: &Path) -> Result<Worker, GpuError> {
        let mut worker = match lock(&self.scout).take().filter(Worker::is_alive) {
            Some(scout) => scout,
            None => Worker::for_measuring(executable, &self.recipe)?.0,
        };
        worker.make_context()?;
        Ok(worker)
    }

    /// Carries out a task with the device to itself, after setting its bench up if need be.
    pub fn run(
        &self,
        bench: u64,
        setup: &Setup,
        task: Task,
        timeout: Duration,
    ) -> Result<Vec<f32>, GpuError> {
        let mut slot = lock(&self.session);
        let session = self.start(&mut slot)?;
        let _turn = self.device_lock.turn()?;
        if !session.benches.contains(&bench) {
            let set_up = session.execute(bench, Task::SetUp(setup.clone()), self.setup_patience);
            set_up.map_err(|error| error.blaming("the reference"))?;
            log::debug!("the buffers and the reference are ready");
            session.benches.insert(bench);
        }
        match (session.execute(bench, task, timeout), &session.process) {
            // The worker is gone, and its kernels with it. The next task starts another.
            (Err(GpuError::Lost(failure)), Process::Worker(_)) => Err(GpuError::Candidate(failure)),
            (result, _) => result,
        }
    }

    pub fn tear_down(&self, bench: u64) {
        if let Some(session) = lock(&self.session).as_mut().filter(|session| session.is_usable())
            && session.benches.remove(&bench)
        {
            // Freeing memory can stall a device, so it takes a turn too if it can get one.
            let _turn = self.device_lock.turn();
            _ = session.execute(bench, Task::TearDown, self.setup_patience);
        }
    }
}
