//! The handle that a host keeps.

use std::fmt;
use std::sync::{Arc, OnceLock};

use super::background::Background;
use super::budget_usage::BudgetUsage;
use super::cache::HotCache;
use super::range::Ranges;
use super::single_flight::SingleFlight;
use super::{Builder, Request};
use crate::predict::Models;
use crate::record::Decision;
use crate::runner::cpu::CpuRunner;
use crate::runner::{Opened, Runner};
use crate::solver::Body;
use crate::store::Layers;
use crate::{Answer, Device, DeviceChoice, Plan, Problem, Result, Settings, Solvers, Target};

/// A store, a device and a set of solvers. Share one among threads, or clone it cheaply.
#[derive(Clone)]
pub struct FindDb {
    /// This is `None` in the handle that the background thread itself uses.
    pub(super) background: Option<Arc<Background>>,
    pub(super) shared: Arc<Shared>,
    pub(super) settings: Settings,
}

/// What the clones of a handle have in common.
pub(super) struct Shared {
    pub layers: Layers,
    pub device: Opened,
    pub solvers: Solvers<'static>,
    pub cache: HotCache,
    pub single_flight: SingleFlight,
    pub budget_usage: BudgetUsage,
    pub models: Models,
    pub ranges: Ranges,
    /// The target of closures, if the device is a GPU that the host did not ask for.
    cpu_target: Option<OnceLock<Target>>,
}

impl Shared {
    /// Returns where the rows of these solvers are filed. Plain closures are taken to run on the
    /// CPU, unless the host named a GPU. They might still use the GPU, so the product names it.
    pub fn target_for(&self, solvers: &Solvers<'_>) -> &Target {
        let device = self.device.device();
        let are_closures = || solvers.iter().all(|it| matches!(it.body, Body::Host(_)));
        match self.cpu_target.as_ref().filter(|_| solvers.iter().next().is_some() && are_closures())
        {
            Some(target) => target.get_or_init(|| {
                let product = format!("a host with {}", device.name);
                Target { product, ..CpuRunner::new().device().target.clone() }
            }),
            None => &device.target,
        }
    }

    /// Voids the answers that follow from a problem's rows, apart from guesses.
    pub fn invalidate(&self, problem: &Problem) {
        self.cache.invalidate(problem.key_hash());
        self.ranges.note_written(problem, &self.cache);
    }

    pub fn decide(&self, problem: &Problem, decisions: Vec<Decision>) -> Result<()> {
        if !decisions.is_empty() {
            self.layers.decide(problem.key(), decisions)?;
        }
        self.invalidate(problem);
        if self.models.note_written(problem) {
            self.cache.invalidate_guesses();
        }
        Ok(())
    }
}

impl FindDb {
    /// The default store and device, with the built-in solvers.
    pub fn open() -> Result<Self> {
        Self::builder().open()
    }

    /// A way to choose the stores, the device, the solvers or the settings.
    pub fn builder() -> Builder {
        Builder::default()
    }

    pub(super) fn new(
        layers: Layers,
        device: Opened,
        choice: &DeviceChoice,
        solvers: Solvers<'static>,
        settings: Settings,
    ) -> Self {
        let (cache, single_flight, budget_usage) =
            (HotCache::new(), SingleFlight::default(), BudgetUsage::default());
        let models = Models::default();
        let is_unasked = *choice == DeviceChoice::Auto && device.device().is_gpu();
        Self {
            background: Some(Arc::default()),
            shared: Arc::new(Shared {
                layers,
                device,
                solvers,
                cache,
                single_flight,
                budget_usage,
                models,
                ranges: Ranges::default(),
                cpu_target: is_unasked.then(OnceLock::new),
            }),
            settings,
        }
    }

    pub(super) fn without_background(shared: Arc<Shared>) -> Self {
        Self { background: None, shared, settings: Settings::new() }
    }

    /// The winner among the handle's solvers.
    #[inline]
    pub fn find(&self, problem: &Problem) -> Result<Answer> {
        self.request(problem).find()
    }

    /// The winner among the given solvers.
    #[inline]
    pub fn find_among(&self, problem: &Problem, solvers: &Solvers<'_>) -> Result<Answer> {
        self.request(problem).among(solvers).find()
    }

    /// Starts a look-up or a Search with options of its own.
    #[inline]
    pub fn request<'a>(&'a self, problem: &'a Problem) -> Request<'a> {
        Request::new(self, problem)
    }

    /// Compiles an answer from the handle's solvers, so that it can run on the host's buffers.
    pub fn plan(&self, problem: &Problem, answer: &Answer) -> Result<Plan<'static>> {
        self.request(problem).plan_from(&self.shared.solvers, answer)
    }

    /// A handle on the same stores whose settings are these over this handle's.
    ///
    /// It gives a scope its own settings with no global switch: a warm-up that must not trigger
    /// the enforce action uses `db.scoped(&Settings::new().enforcement(false))`.
    #[must_use]
    pub fn scoped(&self, settings: &Settings) -> Self {
        Self { settings: settings.or(&self.settings), ..self.clone() }
    }

    /// Writes whatever a failing store has left in memory, and the counts of misses. An error
    /// means that some results would be lost if the process ended now. Dropping the last clone of
    /// a handle tries the same, but cannot report. With a shared directory, it also publishes.
    pub fn flush(&self) -> Result<()> {
        self.layers().user.flush()?;
        self.layers().sync_thread.iter().try_for_each(|it| it.replicator().publish().map(drop))
    }

    /// Publishes this node's results in the [shared directory](Builder::shared_dir), and takes in
    /// the other nodes'. Every later answer follows from all that was published before the call.
    pub fn sync(&self) -> Result<()> {
        self.layers().user.flush()?;
        let synced = self
            .layers()
            .sync_thread
            .iter()
            .try_for_each(|it| it.replicator().sync_all().map(drop));
        self.shared.cache.invalidate_all();
        synced
    }

    /// The handle's settings, with those from the environment.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// The handle's settings, with the problem's default workspace filled in if none is cached.
    /// Their [`selected_workspace`](Settings::selected_workspace) is what to allocate.
    pub fn settings_for(&self, problem: &Problem) -> Result<Settings> {
        let default = match self.settings.values.default_workspace {
            Some(cached) => cached,
            None => self.request(problem).default_workspace()?,
        };
        Ok(self.settings.clone().default_workspace(default))
    }

    /// The device that answers are for.
    #[inline]
    pub fn device(&self) -> &Device {
        self.shared.device.device()
    }

    /// The solvers that compete unless a request names others.
    pub fn solvers(&self) -> &Solvers<'static> {
        &self.shared.solvers
    }

    /// How many GPUs the device's driver sees.
    #[cfg(feature = "formats")]
    pub(crate) fn gpu_count(&self) -> u32 {
        match &self.shared.device {
            Opened::Gpu(runner) => runner.gpu_count(),
            _ => 0,
        }
    }

    pub(crate) fn layers(&self) -> &Layers {
        &self.shared.layers
    }
}

impl fmt::Debug for FindDb {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "FindDb({}, {})", self.layers().user.path().display(), self.device().target)
    }
}
