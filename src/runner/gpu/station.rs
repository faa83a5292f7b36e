//! Where candidates run: in this process, or in a worker that is replaced when one wrecks it.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::Trouble;
use super::api::Gpu;
use super::gate::Gate;
use super::measure::{Executor, Request, Setup, Task};
use super::program::Loader;
use crate::runner::worker::{Recipe, Worker};
use crate::util::lock;

enum Place {
    Here(Executor),
    Worker(Worker),
}

struct Session {
    place: Place,
    /// The benches that are set up there.
    benches: HashSet<u64>,
}

impl Session {
    fn execute(&mut self, bench: u64, task: Task, patience: Duration) -> Result<Vec<f32>, Trouble> {
        let request = Request { bench, task, patience };
        match &mut self.place {
            Place::Here(executor) => executor.execute(&request),
            Place::Worker(worker) => worker.execute(&request),
        }
    }

    fn is_usable(&self) -> bool {
        match &self.place {
            Place::Here(_) => true,
            Place::Worker(worker) => worker.is_alive(),
        }
    }
}

pub(super) struct Station {
    pub gpu: Arc<Gpu>,
    pub gate: Arc<Gate>,
    recipe: Option<Recipe>,
    /// How long a problem's set-up may take, its reference included.
    setup_patience: Duration,
    session: Mutex<Option<Session>>,
    loader: Mutex<Option<Arc<Loader>>>,
}

impl Station {
    pub fn new(
        gpu: Gpu,
        gate: Arc<Gate>,
        recipe: Option<Recipe>,
        setup_patience: Duration,
    ) -> Self {
        let (session, loader) = Default::default();
        Self { gpu: Arc::new(gpu), gate, recipe, setup_patience, session, loader }
    }

    /// This process's context, which is made on first use.
    pub fn loader(&self) -> Result<Arc<Loader>, Trouble> {
        let mut slot = lock(&self.loader);
        let make = || Loader::new(Arc::clone(&self.gpu)).map(Arc::new);
        let loader = slot.clone().map_or_else(make, Ok)?;
        Ok(Arc::clone(slot.insert(loader)))
    }

    /// Makes the context ahead of time. If that fails, the first task will try again and say why.
    pub fn warm_up(&self) {
        _ = self.start(&mut lock(&self.session));
    }

    fn start<'a>(&self, slot: &'a mut Option<Session>) -> Result<&'a mut Session, Trouble> {
        if let Some(session) = slot.take().filter(Session::is_usable) {
            return Ok(slot.insert(session));
        }
        let place = match &self.recipe {
            Some(recipe) => Worker::for_measuring(recipe).map(Place::Worker),
            None => self.loader().and_then(Executor::new).map(Place::Here),
        };
        let place = place.map_err(|trouble| trouble.blaming("opening the device"))?;
        Ok(slot.insert(Session { place, benches: HashSet::new() }))
    }

    /// Carries out a task with the device to itself, after setting its bench up if need be.
    pub fn run(
        &self,
        bench: u64,
        setup: &Setup,
        task: Task,
        patience: Duration,
    ) -> Result<Vec<f32>, Trouble> {
        let mut slot = lock(&self.session);
        let session = self.start(&mut slot)?;
        let _turn = self.gate.turn()?;
        if !session.benches.contains(&bench) {
            let set_up = session.execute(bench, Task::SetUp(setup.clone()), self.setup_patience);
            set_up.map_err(|trouble| trouble.blaming("the reference"))?;
            log::debug!("the buffers and the reference are ready");
            session.benches.insert(bench);
        }
        match (session.execute(bench, task, patience), &session.place) {
            // The worker is gone, and its kernels with it. The next task starts another.
            (Err(Trouble::Lost(failure)), Place::Worker(_)) => Err(Trouble::Candidate(failure)),
            (result, _) => result,
        }
    }

    pub fn tear_down(&self, bench: u64) {
        if let Some(session) = lock(&self.session).as_mut().filter(|session| session.is_usable())
            && session.benches.remove(&bench)
        {
            // Freeing memory can stall a device, so it takes a turn too if it can get one.
            let _turn = self.gate.turn();
            _ = session.execute(bench, Task::TearDown, self.setup_patience);
        }
    }
}
