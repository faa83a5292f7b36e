//! One call, with whatever is special to it.

use std::cell::Cell;
use std::ffi::c_void;
use std::fmt;
use std::sync::atomic::AtomicBool;

use itertools::join;

use super::background::Background;
use super::cache::Key;
use super::{FindDb, Progress, resolve};
use crate::error::{Result, invalid, require};
use crate::os::catch_panic;
use crate::runner::Opened;
use crate::search::Turn;
use crate::select::query::{Query, room, some_configs};
use crate::{Answer, Plan, Problem, Settings, Solver, Solvers, Strategy};

/// A look-up with options, from [`FindDb::request`]. Making one allocates nothing.
#[derive(Clone, Copy)]
#[must_use]
pub struct Request<'a> {
    pub(crate) db: &'a FindDb,
    pub(crate) problem: &'a Problem,
    solvers: &'a Solvers<'a>,
    pub(super) settings: Option<&'a Settings>,
    pub(super) strategy: Option<&'a dyn Strategy>,
    pub(super) listener: Option<&'a dyn Fn(Progress<'_>)>,
    pub(super) cancel: Option<&'a AtomicBool>,
    /// A first turn that leaves work for a later one changes this to [`Turn::Last`].
    pub(crate) turn: Option<&'a Cell<Turn>>,
    stream: Option<*mut c_void>,
}

impl<'a> Request<'a> {
    #[inline]
    pub(super) fn new(db: &'a FindDb, problem: &'a Problem) -> Self {
        let solvers = &db.shared.solvers;
        Self {
            db,
            problem,
            solvers,
            settings: None,
            strategy: None,
            listener: None,
            cancel: None,
            turn: None,
            stream: None,
        }
    }

    /// Lets these solvers compete, in place of the handle's.
    #[inline]
    pub fn among(self, solvers: &'a Solvers<'a>) -> Self {
        Self { solvers, ..self }
    }

    /// Settings for this call, which override the handle's.
    #[inline]
    pub fn with(self, settings: &'a Settings) -> Self {
        Self { settings: Some(settings), ..self }
    }

    /// The strategy of a Search, in place of [`ModelBased`](crate::ModelBased).
    pub fn strategy(self, strategy: &'a dyn Strategy) -> Self {
        Self { strategy: Some(strategy), ..self }
    }

    /// Calls `listener` on this thread with each result, once it is stored.
    pub fn on_progress(self, listener: &'a dyn Fn(Progress<'_>)) -> Self {
        Self { listener: Some(listener), ..self }
    }

    /// Stops measuring once `flag` is set, and answers with the best so far.
    pub fn cancel_on(self, flag: &'a AtomicBool) -> Self {
        Self { cancel: Some(flag), ..self }
    }

    /// Names the stream that the host is working on. While it is being captured into a graph,
    /// nothing is measured and the answer is [provisional](Answer::is_provisional).
    ///
    /// # Safety
    /// `stream` must be null, or a `hipStream_t` or `CUstream` of the handle's device that
    /// outlives the request.
    pub unsafe fn on_stream(self, stream: *mut c_void) -> Self {
        Self { stream: Some(stream), ..self }
    }

    /// The winner. The mode and the enforce action decide what is measured first.
    #[inline]
    pub fn find(self) -> Result<Answer> {
        self.answer(false)
    }

    /// The winner, after a Search of every tunable solver that has no finished one.
    #[inline]
    pub fn search(self) -> Result<Answer> {
        self.answer(true)
    }

    /// What [`find`](Self::find) would give, if the handle has it in memory. It never waits.
    #[inline]
    pub fn cached(self) -> Option<Answer> {
        self.db.shared.cache.get(&self.key(false))
    }

    #[inline]
    fn answer(&self, asked: bool) -> Result<Answer> {
        let key = self.key(asked);
        match self.db.shared.cache.get(&key) {
            Some(answer) => Ok(answer),
            None => self.guarded(|| resolve::resolve(self, key)),
        }
    }

    /// Makes the request's key in the cache. It first voids the cache if others have written.
    #[inline]
    pub(super) fn key(&self, asked: bool) -> Key {
        let shared = &*self.db.shared;
        if shared.cache.poll_is_due() && shared.layers.have_changed() {
            shared.cache.invalidate_all();
        }
        Key {
            problem: self.problem.key_hash(),
            solvers: self.solvers.identity(),
            callbacks: self.solvers.callbacks(),
            handle_settings: self.db.settings.identity(),
            call_settings: self.settings.map_or(0, Settings::identity),
            deterministic: self.problem.wants_determinism(),
            asked,
        }
    }

    /// The most workspace that any solver of the request can use, as far as the device has room.
    pub fn default_workspace(self) -> Result<u64> {
        self.guarded(|| {
            let settings = self.effective_settings();
            let query = self.query(&settings)?;
            let room = room(self.problem, query.device);
            let mut largest = 0;
            for solver in self.solvers.iter().filter(|solver| query.exclusion(solver).is_none()) {
                let space = solver.space_for(self.problem, query.device);
                for config in some_configs(&space)?.into_iter().chain([space.default_config()?]) {
                    let need = solver.workspace_for(self.problem, &config)?;
                    largest = if need <= room { largest.max(need) } else { largest };
                }
            }
            Ok(largest)
        })
    }

    /// Compiles an answer to this request, so that it can run on the host's own buffers.
    pub fn plan(self, answer: &Answer) -> Result<Plan<'a>> {
        self.plan_from(self.solvers, answer)
    }

    pub(super) fn plan_from<'s>(self, solvers: &Solvers<'s>, answer: &Answer) -> Result<Plan<'s>> {
        self.guarded(|| {
            let (problem, device) = (self.problem, self.db.device());
            let (name, config) = (answer.solver(), answer.config());
            let solver = solvers.get(name).ok_or_else(|| invalid!("unknown solver `{name}`"))?;
            require!(
                solver.is_applicable(problem, device)
                    && solver.space_for(problem, device).contains(config),
                "{name} with `{config}` is no answer for {problem}"
            );
            let buffers = solvers.harness(problem, device)?.buffers;
            Plan::new(&self.db.shared.device, problem, solver, config, buffers)
        })
    }

    /// The handle's background thread, if the settings ask for it. A request that borrows its solvers,
    /// strategy or listener cannot use the thread, which would outlive them.
    pub(super) fn background(&self, settings: &Settings) -> Option<&Background> {
        let lends = self.solvers.identity() != self.db.solvers().identity()
            || self.solvers.callbacks() != self.db.solvers().callbacks()
            || self.strategy.is_some()
            || self.listener.is_some();
        self.db.background.as_deref().filter(|_| settings.values.background == Some(true) && !lends)
    }

    pub(super) fn is_capturing(&self) -> Result<bool> {
        match (&self.db.shared.device, self.stream) {
            (Opened::Gpu(runner), Some(stream)) => runner.is_capturing(stream),
            _ => Ok(false),
        }
    }

    pub(crate) fn effective_settings(&self) -> Settings {
        self.settings.map_or_else(|| self.db.settings.clone(), |own| own.or(&self.db.settings))
    }

    pub(crate) fn query<'q>(&'q self, settings: &'q Settings) -> Result<Query<'q>> {
        self.solvers.validate()?;
        let shared = &*self.db.shared;
        let query = Query {
            target: shared.target_for(self.solvers),
            in_model: shared.device.in_model().filter(|_| !self.solvers.has_closures()),
            toolchain: shared.device.wanted_toolchain(),
            kernel_time_limit: shared.device.kernel_time_limit(),
            ..Query::new(self.problem, self.db.device(), self.solvers, settings)
        };
        for label in query.settings.listed_solvers() {
            let mut known = self.solvers.iter().chain(self.db.solvers().iter()).map(Solver::name);
            let mut is_known = known.any(|name| Solver::is_called(name, label));
            for store in self.db.shared.layers.iter() {
                is_known = is_known || store.has_solver(label)?;
            }
            let ours = || join(self.solvers.iter().map(Solver::name), ", ");
            require!(is_known, "unknown solver `{label}`: the solvers are {}", ours());
        }
        Ok(query.filed())
    }

    /// Runs code that calls back into the host, whose panic must not come out of a look-up.
    #[cold]
    pub(super) fn guarded<T>(&self, body: impl FnOnce() -> Result<T>) -> Result<T> {
        catch_panic(body)
            .map_err(|message| invalid!("a callback for {} {message}", self.problem))?
    }
}

impl fmt::Debug for Request<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Request({})", self.problem)
    }
}
