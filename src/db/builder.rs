//! Opens a handle.

use std::path::PathBuf;
use std::time::Duration;

use itertools::join;

use super::{FindDb, stores};
use crate::error::{Error, Result, invalid, require};
use crate::os::paths;
use crate::runner::Opened;
use crate::runner::gpu::GpuOptions;
use crate::settings::TimingOptions;
use crate::settings::variables::Dialect;
use crate::store::Layers;
use crate::units::{parse_bytes, parse_switch};
use crate::{DeviceChoice, KernelOptions, Settings, Solvers, Target};

/// The choices behind a [`FindDb`]. What is not chosen here comes from the `FINDDB_*` variables.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Builder {
    store: UserStore,
    system_stores: Vec<PathBuf>,
    shared_dir: Option<PathBuf>,
    device: Option<DeviceChoice>,
    solvers: Option<Solvers<'static>>,
    settings: Settings,
    gpu: GpuOptions,
    kernel_options: Option<KernelOptions>,
    icache_flush: Option<bool>,
    rotating: Option<u64>,
    miopen_variables: bool,
    ignores_environment: bool,
    strict: Option<bool>,
}

#[derive(Debug, Clone, Default)]
enum UserStore {
    #[default]
    Usual,
    File(PathBuf),
    Memory,
}

impl Builder {
    /// The user store's file, which is made when there is something to write.
    pub fn store(self, path: impl Into<PathBuf>) -> Self {
        Self { store: UserStore::File(path.into()), ..self }
    }

    /// Keeps the user store in memory, so that nothing outlives the handle.
    pub fn in_memory(self) -> Self {
        Self { store: UserStore::Memory, ..self }
    }

    /// Adds a store that is only read.
    pub fn system_store(mut self, path: impl Into<PathBuf>) -> Self {
        self.system_stores.push(path.into());
        self
    }

    /// A directory through which the user store exchanges results with other hosts' stores. A
    /// store on a network file system has one unasked: its name with `.shared` added.
    pub fn shared_dir(self, directory: impl Into<PathBuf>) -> Self {
        Self { shared_dir: Some(directory.into()), ..self }
    }

    /// The device.
    pub fn device(self, device: DeviceChoice) -> Self {
        Self { device: Some(device), ..self }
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

    /// A worker that also starts the driver, for a process with no other use for it.
    pub(crate) fn driver_in_worker(mut self, executable: PathBuf) -> Self {
        self.gpu.driver_in_worker = true;
        self.worker(executable)
    }

    /// Leaves cores for the compilers of the other handles.
    pub(crate) fn sharing_cores_among(mut self, handles: usize) -> Self {
        self.gpu.handles = handles;
        self
    }

    /// How long one run of a kernel may take before it counts as hung. 10 seconds unless set.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.gpu.timeout = timeout;
        self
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

    /// Sets a choice or a [setting](Settings::set) from text. A choice is named as its method is:
    /// `set("store", "tuning.db")`, `set("timeout", "30s")`.
    pub fn set(self, name: &str, value: &str) -> Result<Self> {
        let named = |error| invalid!("{name}: {error}");
        let switch = || parse_switch(value.trim()).map_err(named);
        let path = || (!value.is_empty()).then_some(value).ok_or(invalid!("{name}: it is empty"));
        Ok(match &*name.to_ascii_lowercase() {
            "store" => self.store(path()?),
            "system_store" => self.system_store(path()?),
            "shared_dir" => self.shared_dir(path()?),
            "worker" => self.worker(path()?),
            "cache_dir" => self.cache_dir(path()?),
            "device" => self.device(value.parse()?),
            "timeout" => self.timeout(crate::units::parse_duration(value.trim()).map_err(named)?),
            "kernel_options" => self.kernel_options(value.parse().map_err(named)?),
            "icache_flush" => self.icache_flush(switch()?),
            "rotating_buffers" => {
                self.rotating_buffers(crate::units::parse_bytes(value.trim()).map_err(named)?)
            }
            "strict" => self.strict(switch()?),
            "miopen_variables" => self.miopen_variables(switch()?),
            "ignore_environment" => Self { ignores_environment: switch()?, ..self },
            "in_memory" if switch()? => self.in_memory(),
            "in_memory" => self,
            _ => Self { settings: self.settings.set(name, value)?, ..self },
        })
    }

    /// Opens the stores and the device. It reads no rows.
    ///
    /// A store that is locked, damaged, full or unwritable is no error, now or later: the handle
    /// logs one warning and goes on from memory. See [`FindDb::flush`].
    pub fn open(mut self) -> Result<FindDb> {
        let (timing, kernel_options) = (self.resolved_timing()?, self.resolved_kernel_options()?);
        require!(!self.gpu.timeout.is_zero(), "a timeout of zero would fail every kernel");
        self.gpu.timing = timing;
        let settings = self.resolved_settings()?;
        let choice = self.resolved_device()?;
        let layers = self.open_stores()?;
        let device = Opened::new(&choice, self.gpu, |name| recorded_target(&layers, name))?;
        if timing != TimingOptions::default() && matches!(device, Opened::Cpu(_)) {
            log::warn!("the instruction-cache flush and rotating buffers apply only to GPUs");
        }
        let solvers = self.solvers.unwrap_or_else(Solvers::built_in);
        let solvers = solvers.with_kernel_options(kernel_options);
        solvers.validate()?;
        Ok(FindDb::new(layers, device, solvers, settings))
    }

    /// A handle on a device that is open already.
    #[cfg(test)]
    pub(crate) fn open_on_gpu(self, runner: crate::runner::gpu::GpuRunner) -> Result<FindDb> {
        let layers = self.open_stores()?;
        let solvers = self.solvers.unwrap_or_else(Solvers::built_in);
        Ok(FindDb::new(layers, Opened::gpu(runner), solvers, self.settings))
    }

    pub(crate) fn resolved_device(&self) -> Result<DeviceChoice> {
        match &self.device {
            Some(choice) => Ok(choice.clone()),
            None => Ok(self.parsed("FINDDB_DEVICE", str::parse)?.unwrap_or_default()),
        }
    }

    pub(crate) fn resolved_kernel_options(&self) -> Result<KernelOptions> {
        if let Some(options) = self.kernel_options {
            return Ok(options);
        }
        let mut options =
            self.parsed("FINDDB_KERNEL_OPTIONS", str::parse::<KernelOptions>)?.unwrap_or_default();
        let lifted = self.parsed("FINDDB_NO_REGISTER_LIMITS", parse_switch)?;
        options.no_register_limits = lifted.unwrap_or(options.no_register_limits);
        Ok(options)
    }

    fn resolved_timing(&self) -> Result<TimingOptions> {
        let flush = self.icache_flush.or(self.parsed("FINDDB_ICACHE_FLUSH", parse_switch)?);
        let rotating = self.rotating.or(self.parsed("FINDDB_ROTATING", parse_bytes)?);
        Ok(TimingOptions { icache_flush: flush.unwrap_or(false), rotating: rotating.unwrap_or(0) })
    }

    fn parsed<T>(&self, name: &str, parse: impl Fn(&str) -> Result<T>) -> Result<Option<T>> {
        let value = self.variable(name).map(|text| parse(&text.to_string_lossy()));
        value.transpose().map_err(|error| invalid!("{name}: {error}"))
    }

    fn resolved_settings(&self) -> Result<Settings> {
        let dialects = [(Dialect::Finddb, true), (Dialect::Miopen, self.miopen_variables)];
        let mut read = dialects.into_iter().filter(|(_, read)| *read && !self.ignores_environment);
        read.try_fold(self.settings.clone(), |settings, (dialect, _)| {
            Ok(settings.or(&Settings::from_environment(dialect)?))
        })
    }

    pub(super) fn open_stores(&self) -> Result<Layers> {
        let is_strict = match self.strict {
            Some(choice) => choice,
            None => self.parsed("FINDDB_STRICT", |it| parse_switch(it.trim()))?.unwrap_or(false),
        };
        let mut system = self.system_stores.clone();
        if let (true, Some(list)) = (system.is_empty(), self.variable("FINDDB_SYSTEM_DB")) {
            system.extend(std::env::split_paths(&list).filter(|it| !it.as_os_str().is_empty()));
        }
        let directory = self.shared_dir.clone().or_else(|| self.variable("FINDDB_SHARED_DIR"));
        let named = match &self.store {
            UserStore::File(path) => Some(path.clone()),
            UserStore::Memory => return stores::open(None, &system, is_strict),
            UserStore::Usual => self.variable("FINDDB_DB"),
        };
        let was_named = named.is_some();
        let user = stores::User { file: named.or_else(paths::default_store), was_named, directory };
        stores::open(Some(user), &system, is_strict)
    }

    fn variable(&self, name: &str) -> Option<PathBuf> {
        paths::variable(name).filter(|_| !self.ignores_environment)
    }
}

/// The device of this name in the stores, under any toolchain. A bare architecture matches
/// every number of units.
fn recorded_target(layers: &Layers, name: &str) -> Result<Target> {
    let mut known = Vec::new();
    for store in layers.iter() {
        known.extend(store.targets()?);
    }
    let wanted = match known.iter().find(|it| it.device_name().eq_ignore_ascii_case(name)) {
        Some(target) => Target::new(&target.arch, target.units, ""),
        None if known.iter().any(|it| it.arch == name) => Target::new(name, 0, ""),
        None => Target::from_device_name(&name.to_ascii_lowercase()),
    };
    let is_gpu_name = ["gfx", "sm_"].iter().any(|family| wanted.arch.starts_with(family));
    if is_gpu_name || known.iter().any(|it| it.arch == wanted.arch) {
        return Ok(wanted);
    }
    let mut names: Vec<_> = known.iter().map(Target::device_name).collect();
    names.sort();
    names.dedup();
    let recorded = if names.is_empty() { "none".to_owned() } else { join(names, ", ") };
    Err(Error::NoDevice(format!(
        "`{name}` is not cpu, gpu, hip:N, cuda:N or a recorded target (the stores have: {recorded})"
    )))
}
