//! What a host chooses before it opens a handle.

use std::path::PathBuf;
use std::time::Duration;

use super::recorded::{recorded_target, require_toolchain};
use super::stores;
use crate::db::FindDb;
use crate::error::{Result, require};
use crate::os::paths;
use crate::runner::Opened;
use crate::runner::gpu::GpuOptions;
use crate::settings::TimingOptions;
use crate::settings::variables::Dialect;
use crate::store::Layers;
use crate::{DeviceChoice, KernelOptions, Settings, Solvers};

/// The choices behind a [`FindDb`]. What is not chosen here comes from the `FINDDB_*` variables.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Builder {
    pub(crate) store: Option<UserStore>,
    pub(crate) system_stores: Vec<PathBuf>,
    pub(crate) shared_dir: Option<PathBuf>,
    pub(crate) device: Option<DeviceChoice>,
    pub(crate) toolchain: Vec<String>,
    pub(crate) solvers: Option<Solvers<'static>>,
    pub(crate) settings: Settings,
    pub(crate) gpu: GpuOptions,
    pub(crate) timeout: Option<Duration>,
    pub(crate) kernel_options: Option<KernelOptions>,
    pub(crate) no_register_limits: Option<bool>,
    pub(crate) icache_flush: Option<bool>,
    pub(crate) rotating: Option<u64>,
    pub(crate) miopen_variables: bool,
    pub(crate) ignores_environment: bool,
    pub(crate) strict: Option<bool>,
}

#[derive(Debug, Clone)]
pub(crate) enum UserStore {
    File(PathBuf),
    Memory,
}

impl Builder {
    /// The user store's file, which is made when there is something to write.
    pub fn store(self, path: impl Into<PathBuf>) -> Self {
        Self { store: Some(UserStore::File(path.into())), ..self }
    }

    /// Keeps the user store in memory, so that nothing outlives the handle.
    pub fn in_memory(self) -> Self {
        Self { store: Some(UserStore::Memory), ..self }
    }

    /// Adds a store that is only read.
    pub fn system_store(mut self, path: impl Into<PathBuf>) -> Self {
        self.system_stores.push(path.into());
        self
    }

    /// A directory through which the user store exchanges results with other nodes' stores. A
    /// store on a network file system has one unasked: its name with `.shared` added.
    pub fn shared_dir(self, directory: impl Into<PathBuf>) -> Self {
        Self { shared_dir: Some(directory.into()), ..self }
    }

    /// The device.
    pub fn device(self, device: DeviceChoice) -> Self {
        Self { device: Some(device), ..self }
    }

    /// On a [recorded](DeviceChoice::Recorded) device, lets only the rows answer whose toolchain
    /// contains this text. Another tool's solution numbers hold for only one of its builds. If this
    /// is called several times, a toolchain must contain each text.
    pub fn toolchain(mut self, text: impl Into<String>) -> Self {
        self.toolchain.push(text.into());
        self
    }

    /// The handle's solvers, in place of [`Solvers::built_in`].
    pub fn solvers(self, solvers: Solvers<'static>) -> Self {
        Self { solvers: Some(solvers), ..self }
    }

    /// The handle's settings.
    pub fn settings(self, settings: Settings) -> Self {
        Self { settings, ..self }
    }

    /// A `finddb` executable of this version. Kernels are then compiled and tried in its
    /// processes, where a crash costs one candidate and cannot harm the host.
    pub fn worker(mut self, executable: impl Into<PathBuf>) -> Self {
        self.gpu.worker = Some(executable.into());
        self
    }

    /// Leaves starting the GPU's driver to the [worker](Self::worker). That saves time in a process
    /// that has no other use for the driver.
    pub fn driver_in_worker(mut self, on: bool) -> Self {
        self.gpu.driver_in_worker = on;
        self
    }

    /// How long one run of a kernel may take before it counts as hung. 10 seconds unless set.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// The kernel options of the handle's GPU solvers, but for those that have their own.
    pub fn kernel_options(self, options: KernelOptions) -> Self {
        Self { kernel_options: Some(options), ..self }
    }

    /// Empties a GPU's instruction cache before every timed run. Times that were taken otherwise
    /// then count as [stale](crate::Source::Stale).
    pub fn icache_flush(self, flush: bool) -> Self {
        Self { icache_flush: Some(flush), ..self }
    }

    /// Has timed runs on a GPU take turns on copies of the buffers that span this many bytes, so
    /// that none finds its data in a cache. Times that were taken otherwise then count as
    /// [stale](crate::Source::Stale).
    pub fn rotating_buffers(self, bytes: u64) -> Self {
        Self { rotating: Some(bytes), ..self }
    }

    /// Whether to time a GPU's problems as a model runs them: after another kernel, with weights
    /// that are not in the cache, and in a [worker](Self::worker) as a graph. Unless this is called,
    /// GEMMs on NVIDIA's GPUs are. The fastest configs of a long GEMM are then also ranked under an
    /// unbroken load. Times that were taken otherwise count as [stale](crate::Source::Stale).
    pub fn in_model(mut self, on: bool) -> Self {
        self.gpu.in_model = Some(on);
        self
    }

    /// Where to keep compiled kernels, in place of `~/.cache/finddb`.
    pub fn cache_dir(mut self, directory: impl Into<PathBuf>) -> Self {
        self.gpu.cache_dir = Some(directory.into());
        self
    }

    /// Also reads MIOpen's variables, such as `MIOPEN_FIND_MODE`. The `FINDDB_*` ones prevail.
    pub fn miopen_variables(self, honour: bool) -> Self {
        Self { miopen_variables: honour, ..self }
    }

    /// Strict replay: every request gets the stored winner, or else [`Error::NoAnswer`]. Nothing
    /// is measured, predicted or written, whatever the mode and the enforce action, and a store
    /// that cannot be read is an error. Unless this is called, `FINDDB_STRICT` decides.
    pub fn strict(self, strict: bool) -> Self {
        Self { strict: Some(strict), ..self }
    }

    /// Takes no setting, store or device from the environment.
    pub fn ignore_environment(self) -> Self {
        Self { ignores_environment: true, ..self }
    }

    /// Opens the stores and the device. It reads no rows.
    ///
    /// A store that is locked, damaged, full or unwritable is no error, now or later: the handle
    /// logs one warning and goes on from memory. See [`FindDb::flush`].
    pub fn open(self) -> Result<FindDb> {
        self.with_variables()?.open_as_chosen()
    }

    fn open_as_chosen(mut self) -> Result<FindDb> {
        let kernel_options = self.effective_kernel_options()?;
        let timing = TimingOptions {
            icache_flush: self.icache_flush.unwrap_or(false),
            rotating: self.rotating.unwrap_or(0),
        };
        (self.gpu.timing, self.gpu.timeout) = (timing, self.timeout.unwrap_or(self.gpu.timeout));
        require!(!self.gpu.timeout.is_zero(), "a timeout of zero would fail every kernel");
        require!(
            self.gpu.in_model != Some(true) || timing == TimingOptions::default(),
            "timing in a model cannot be combined with the instruction-cache flush or rotating buffers"
        );
        let settings = self.dialects().try_fold(self.settings.clone(), |settings, dialect| {
            Settings::from_environment(dialect).map(|lower| settings.or(&lower))
        })?;
        let layers = self.open_stores()?;
        let choice = self.device.unwrap_or_default();
        require!(
            self.toolchain.is_empty() || matches!(choice, DeviceChoice::Recorded(_)),
            "a device that is present has its own toolchain: with --toolchain, name a recorded \
             one, as in --device gfx942"
        );
        let device = Opened::new(&choice, self.gpu, |name| {
            let known: Vec<_> = layers.iter().map(|it| it.targets()).collect::<Result<_>>()?;
            let (known, texts) = (known.concat(), self.toolchain);
            let target = recorded_target(&known, name)?;
            let here = known.iter().filter(|it| target.is_same_device(it));
            if let Err(error) = require_toolchain(here, &texts) {
                log::warn!("{error}");
            }
            Ok((target, texts))
        })?;
        if timing != TimingOptions::default() && matches!(device, Opened::Cpu(_)) {
            log::warn!("the instruction-cache flush and rotating buffers apply only to GPUs");
        }
        let solvers = self.solvers.unwrap_or_else(Solvers::built_in);
        let solvers = solvers.with_kernel_options(kernel_options);
        solvers.validate()?;
        Ok(FindDb::new(layers, device, &choice, solvers, settings))
    }

    /// A handle on a device that is open already.
    #[cfg(test)]
    pub(crate) fn open_on_gpu(self, runner: crate::runner::gpu::GpuRunner) -> Result<FindDb> {
        let layers = self.open_stores()?;
        let solvers = self.solvers.unwrap_or_else(Solvers::built_in);
        Ok(FindDb::new(
            layers,
            Opened::gpu(runner),
            &self.device.unwrap_or_default(),
            solvers,
            self.settings,
        ))
    }

    /// The kernel options that the handle will have, from this builder or else from the variables.
    pub fn effective_kernel_options(&self) -> Result<KernelOptions> {
        let Self { kernel_options, no_register_limits, .. } = self.clone().with_variables()?;
        let mut options = kernel_options.unwrap_or_default();
        options.no_register_limits = no_register_limits.unwrap_or(options.no_register_limits);
        Ok(options)
    }

    /// The families of variables that settings are read from. The first one prevails.
    pub(crate) fn dialects(&self) -> impl Iterator<Item = Dialect> {
        let dialects = [Some(Dialect::Finddb), self.miopen_variables.then_some(Dialect::Miopen)];
        dialects.into_iter().flatten().filter(|_| !self.ignores_environment)
    }

    /// The user store's file. There is none for a store in memory, or without a home directory.
    pub(crate) fn user_file(&self) -> Option<PathBuf> {
        match &self.store {
            Some(UserStore::File(path)) => Some(path.clone()),
            Some(UserStore::Memory) => None,
            None => paths::default_store(),
        }
    }

    pub(in crate::db) fn open_stores(&self) -> Result<Layers> {
        let user = stores::User {
            file: self.user_file(),
            was_named: self.store.is_some(),
            directory: self.shared_dir.clone(),
        };
        let user = Some(user).filter(|_| !matches!(self.store, Some(UserStore::Memory)));
        stores::open(user, &self.system_stores, self.strict == Some(true))
    }
}
