//! A pool of threads that compile kernels, each in this process or in its own worker process.

use std::collections::{HashMap, VecDeque};
use std::num::NonZero;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError, Weak};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::headers::reads_files;
use super::{Code, Compiler, DiskCache, image};
use crate::os::lock;
use crate::runner::Readiness;
use crate::runner::gpu::driver::Vendor;
use crate::runner::gpu::worker::{DeviceSpec, Worker};
use crate::runner::gpu::{GpuError, GpuResult};
use crate::runner::temporary_files::unless_temporary_files_fail;
use crate::{FailureKind, Kernel};

/// The pool is capped because each compiler may take several hundred megabytes.
const MAX_THREADS: usize = 32;
/// An idle thread ends after this long, and its worker with it.
const IDLE_TIMEOUT: Duration = Duration::from_secs(20);
/// The most finished jobs that are kept, and the most prefetch hints that are queued.
const MAX_KEPT: usize = 1024;
/// A compilation is expected to take this long until one has been timed.
const TYPICAL_TIME: Duration = Duration::from_millis(500);
/// The usual time of a compilation is a moving average of about this many.
const AVERAGED: u32 = 16;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Urgency {
    /// A caller will wait for the job. It is cancelled if the caller drops it before it starts.
    Needed,
    /// The job is a prefetch, and runs only when no needed job is queued.
    Hint,
}

/// The compilation of one kernel.
pub(crate) struct Job {
    key: u128,
    kernel: Kernel,
    started: AtomicBool,
    result: OnceLock<GpuResult<Arc<Code>>>,
}

impl Job {
    pub fn is_done(&self) -> bool {
        self.result.get().is_some()
    }

    /// Whether it has failed for a reason that may pass, such as a full disk.
    fn needs_repeating(&self) -> bool {
        match self.result.get() {
            None | Some(Ok(_)) => false,
            Some(Err(GpuError::Candidate(it))) => it.kind.may_pass() || it.is_environmental(),
            Some(Err(_)) => true,
        }
    }

    /// Waits for the compiler.
    pub fn code(&self) -> GpuResult<Arc<Code>> {
        self.result.wait().clone()
    }
}

#[derive(Default)]
struct Queues {
    by_key: HashMap<u128, Weak<Job>>,
    needed: VecDeque<Weak<Job>>,
    hints: VecDeque<Arc<Job>>,
    finished: VecDeque<Arc<Job>>,
    threads: Vec<JoinHandle<()>>,
    alive: usize,
    busy: usize,
    usual_time: Option<Duration>,
}

impl Queues {
    fn next(&mut self) -> Option<Arc<Job>> {
        let claim = |job: &Arc<Job>| !job.started.swap(true, Ordering::Relaxed);
        let needed = std::iter::from_fn(|| self.needed.pop_front()).filter_map(|job| job.upgrade());
        needed.chain(std::iter::from_fn(|| self.hints.pop_front())).find(claim)
    }

    fn finish(&mut self, job: Arc<Job>, result: GpuResult<Arc<Code>>) {
        _ = job.result.set(result);
        if reads_files(&job.kernel) {
            self.by_key.remove(&job.key);
        } else {
            self.finished.push_back(job);
        }
        if self.finished.len() > MAX_KEPT {
            self.finished.drain(..MAX_KEPT / 4);
            self.by_key.retain(|_, job| job.strong_count() > 0);
        }
    }
}

struct PoolState {
    compiler: Compiler,
    cache: Option<DiskCache>,
    workers: Option<(PathBuf, DeviceSpec)>,
    timeout: Duration,
    queues: Mutex<Queues>,
    job_added: Condvar,
    job_done: Condvar,
    closed: AtomicBool,
}

pub(crate) struct CompilePool {
    shared: Arc<PoolState>,
    /// The most jobs that run at once.
    pub width: usize,
}

impl CompilePool {
    /// Creates a pool with no threads yet. `timeout` limits each compilation in a worker, and the
    /// cores are shared among as many `pools`.
    pub fn new(
        compiler: Compiler,
        cache: Option<DiskCache>,
        workers: Option<(PathBuf, DeviceSpec)>,
        timeout: Duration,
        pools: usize,
    ) -> Self {
        let width = match (compiler.vendor, &workers) {
            // hipRTC takes one kernel at a time in each process.
            (Vendor::Amd, None) => 1,
            _ => thread::available_parallelism()
                .map_or(1, NonZero::get)
                .div_ceil(pools)
                .min(MAX_THREADS),
        };
        let (queues, job_added, job_done, closed) = Default::default();
        let shared =
            PoolState { compiler, cache, workers, timeout, queues, job_added, job_done, closed };
        Self { shared: Arc::new(shared), width }
    }

    pub fn request(&self, kernel: &Kernel, urgency: Urgency) -> Arc<Job> {
        let key = self.shared.compiler.key(kernel);
        let mut queues = lock(&self.shared.queues);
        let known = queues.by_key.get(&key).and_then(Weak::upgrade);
        let known = known.filter(|job| !job.needs_repeating());
        let job = known.clone().unwrap_or_else(|| {
            let (started, result) = Default::default();
            Arc::new(Job { key, kernel: kernel.clone(), started, result })
        });
        match urgency {
            _ if job.started.load(Ordering::Relaxed) => return job,
            Urgency::Hint if known.is_some() || queues.hints.len() >= MAX_KEPT => return job,
            Urgency::Hint => queues.hints.push_back(Arc::clone(&job)),
            Urgency::Needed => queues.needed.push_back(Arc::downgrade(&job)),
        }
        queues.by_key.insert(key, Arc::downgrade(&job));
        if queues.alive < self.width.min(queues.busy + queues.needed.len() + queues.hints.len()) {
            self.add_thread(&mut queues);
        }
        self.shared.job_added.notify_one();
        job
    }

    /// The keys of the kernels that the disk cache lacks, or `None` if one of them is never kept.
    pub fn uncached(&self, kernels: impl Iterator<Item = Kernel>) -> Option<Vec<u128>> {
        let mut keys = Vec::new();
        for kernel in kernels.filter(|it| it.image.is_none()) {
            let key = (!reads_files(&kernel)).then(|| self.shared.compiler.key(&kernel))?;
            if !keys.contains(&key) && !self.shared.cache.as_ref().is_some_and(|it| it.has(key)) {
                keys.push(key);
            }
        }
        Some(keys)
    }

    /// A job that needs repeating counts as under way, so that a Search which was put aside for it
    /// still asks for it.
    pub fn readiness(&self, keys: &[u128]) -> Readiness {
        let queues = lock(&self.shared.queues);
        let jobs: Vec<_> =
            keys.iter().filter_map(|key| queues.by_key.get(key)?.upgrade()).collect();
        match (keys.len() - jobs.len()) as u32 {
            0 if jobs.iter().all(|job| job.is_done() && !job.needs_repeating()) => Readiness::Ready,
            0 => Readiness::Underway,
            missing => Readiness::Missing(missing * queues.usual_time.unwrap_or(TYPICAL_TIME)),
        }
    }

    fn add_thread(&self, queues: &mut Queues) {
        let shared = Arc::clone(&self.shared);
        // The compilers recurse deeply.
        let builder = thread::Builder::new().name("finddb-compile".into()).stack_size(16 << 20);
        queues.threads.retain(|thread| !thread.is_finished());
        match builder.spawn(move || shared.work()) {
            Ok(thread) => {
                queues.threads.push(thread);
                queues.alive += 1;
            }
            Err(error) if queues.alive == 0 => {
                while let Some(job) = queues.next() {
                    let message = format!("cannot start a thread to compile: {error}");
                    queues.finish(job, Err(GpuError::Device(message)));
                }
            }
            Err(_) => {}
        }
    }

    /// Calls `find` whenever a job finishes, until it returns a value or `timeout` passes.
    pub fn wait_for<T>(&self, timeout: Duration, find: impl Fn() -> Option<T>) -> Option<T> {
        let start = Instant::now();
        let mut queues = lock(&self.shared.queues);
        loop {
            let (found, left) = (find(), timeout.saturating_sub(start.elapsed()));
            if found.is_some() || left.is_zero() {
                return found;
            }
            let woken = self.shared.job_done.wait_timeout(queues, left);
            queues = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
    }
}

impl Drop for CompilePool {
    fn drop(&mut self) {
        self.shared.closed.store(true, Ordering::Relaxed);
        // Once the lock is taken, each thread has either seen the flag or is waiting to be
        // notified.
        let threads = std::mem::take(&mut lock(&self.shared.queues).threads);
        self.shared.job_added.notify_all();
        // A compiler that is still running when the process exits would crash it. Threads that only
        // wait for a worker give up at once.
        for thread in threads {
            _ = thread.join();
        }
    }
}

impl PoolState {
    fn work(&self) {
        let mut worker = None;
        let mut queues = lock(&self.queues);
        let mut idle_too_long = false;
        while !self.closed.load(Ordering::Relaxed) {
            if let Some(job) = queues.next() {
                queues.busy += 1;
                drop(queues);
                let result = self.obtain(&job, &mut worker).map(Arc::new);
                queues = lock(&self.queues);
                queues.busy -= 1;
                queues.finish(job, result);
                self.job_done.notify_all();
                idle_too_long = false;
            } else if idle_too_long {
                break;
            } else {
                let woken = self.job_added.wait_timeout(queues, IDLE_TIMEOUT);
                let (guard, wait) = woken.unwrap_or_else(PoisonError::into_inner);
                (queues, idle_too_long) = (guard, wait.timed_out());
            }
        }
        queues.alive -= 1;
    }

    fn obtain(&self, job: &Job, worker: &mut Option<Worker>) -> GpuResult<Code> {
        if let Some(compiled) = &job.kernel.image {
            return image::adopt(&job.kernel, compiled, job.key);
        }
        let cache = self.cache.as_ref().filter(|_| !reads_files(&job.kernel));
        if let Some(code) = cache.and_then(|cache| cache.read(job.key)) {
            return Ok(code);
        }
        let start = Instant::now();
        let compiled = match &self.workers {
            Some(workers) => self.compile_in_worker(&job.kernel, workers, worker),
            None => self.compiler.compile(&job.kernel),
        };
        let code = compiled.map_err(|error| match error {
            // hipRTC works in temporary files, and does not say so when it cannot.
            GpuError::Candidate(failure) if self.compiler.vendor == Vendor::Amd => {
                GpuError::Candidate(unless_temporary_files_fail(failure))
            }
            other => other,
        })?;
        if code.key != job.key {
            let name = self.compiler.name();
            return Err(GpuError::Device(format!(
                "a worker's compiler or headers are not those of this process's {name}"
            )));
        }
        let time = start.elapsed();
        log::debug!("compiled {} in {} ms", code.name, time.as_millis());
        self.note_time(time);
        if let Some(cache) = cache {
            cache.write(&code);
        }
        Ok(code)
    }

    fn note_time(&self, time: Duration) {
        let usual = &mut lock(&self.queues).usual_time;
        *usual = Some((usual.unwrap_or(time) * (AVERAGED - 1) + time) / AVERAGED);
    }

    fn compile_in_worker(
        &self,
        kernel: &Kernel,
        (executable, spec): &(PathBuf, DeviceSpec),
        slot: &mut Option<Worker>,
    ) -> GpuResult<Code> {
        let mut worker = match slot.take().filter(Worker::is_alive) {
            Some(worker) => worker,
            None => Worker::for_compiling(executable, spec, &self.compiler.architecture)?,
        };
        match worker.call(kernel, self.timeout, &self.closed) {
            Err(GpuError::Lost(failure)) => {
                let crashed = failure.kind == FailureKind::Crash;
                let kind = if crashed { FailureKind::Compile } else { failure.kind };
                Err(GpuError::failed(kind, format!("while compiling, {}", failure.message)))
            }
            result => {
                *slot = Some(worker);
                result
            }
        }
    }
}
