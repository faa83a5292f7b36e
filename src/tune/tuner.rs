//! Runs a workload from its first call to the flush of its last result.

use std::cell::Cell;
use std::collections::{HashMap, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use super::gpus::{self, Participant};
use super::miopen_driver::Driver;
use super::session::{Listener, TuneSession};
use super::{Call, Event, Outcome, Workload, budget, rescue, schedule};
use crate::error::{Error, Result, require};
use crate::os::lock;
use crate::runner::program;
use crate::search::Turn;
use crate::{Answer, Builder, Device, FindDb, FindMode, ModelBased, Settings, Strategy};

/// Idle compilers work this many problems ahead, which is enough to keep a large node's cores busy.
const LOOKAHEAD: usize = 6;
/// A problem that is put aside while its candidates compile goes on after this many others.
const TURNS_ASIDE: usize = 4;

/// Tunes workloads with the stores, device, solvers and settings of a [`Builder`].
///
/// If the builder names no single GPU, all GPUs of the first one's kind share the work.
#[must_use]
pub struct Tuner<'a> {
    builder: Builder,
    budget: Option<Duration>,
    strategy: &'a dyn Strategy,
    cancel: Option<&'a AtomicBool>,
    listener: Listener<'a>,
    miopen_driver: Option<PathBuf>,
}

/// What came of a run.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Summary {
    /// The outcome of each [distinct](Workload::distinct) call, in order.
    pub outcomes: Vec<Outcome>,
    /// The kind of device that was used.
    pub device: Device,
    /// How many such devices took part.
    pub device_count: usize,
}

impl<'a> Tuner<'a> {
    /// A tuner with no time limit, which opens its handles from `builder`.
    pub fn new(builder: Builder) -> Self {
        Self {
            builder,
            budget: None,
            strategy: &ModelBased,
            cancel: None,
            listener: &|_| {},
            miopen_driver: None,
        }
    }

    /// Limits the time of a run. Every problem gets a turn, and the rest of the time goes where it
    /// can save the most. Running the same workload again continues where the run stopped.
    pub fn budget(self, budget: Duration) -> Self {
        Self { budget: Some(budget), ..self }
    }

    /// The strategy of each Search, in place of [`ModelBased`].
    pub fn strategy(self, strategy: &'a dyn Strategy) -> Self {
        Self { strategy, ..self }
    }

    /// Stops measuring once `flag` is set. The run itself sets it when an error ends the run.
    pub fn cancel_on(self, flag: &'a AtomicBool) -> Self {
        Self { cancel: Some(flag), ..self }
    }

    /// Calls `listener` with each event.
    pub fn on_event(self, listener: &'a (dyn Fn(Event<'_>) + Sync)) -> Self {
        Self { listener, ..self }
    }

    /// Has this MIOpenDriver tune each convolution, and imports what it finds. A bare name is looked
    /// for in `PATH`. The driver cannot keep to a budget.
    pub fn miopen_driver(self, program: &Path) -> Result<Self> {
        Ok(Self { miopen_driver: Some(program::locate(program, ".".as_ref())?), ..self })
    }

    /// Searches each [distinct](Workload::distinct) call that has no finished Search.
    ///
    /// If the store does not take the results, they are saved to a file that the error names.
    pub fn tune(&self, workload: &Workload) -> Result<Summary> {
        let deadline = self.budget.and_then(|budget| Instant::now().checked_add(budget));
        let program = self.miopen_driver.as_deref();
        require!(
            program.is_none() || self.budget.is_none(),
            "MIOpenDriver cannot keep to a budget"
        );
        let driver = program.map(|it| Driver::new(&self.builder, it)).transpose()?;
        let workload = workload.distinct();
        let (calls, all) = (&workload.calls, gpus::open_all(&self.builder, &workload)?);
        require!(
            !all[0].db.layers().is_frozen,
            "strict replay measures nothing: use `find`, or turn it off"
        );

        let (own_flag, next) = (AtomicBool::new(false), AtomicUsize::new(0));
        let cancel = self.cancel.unwrap_or(&own_flag);
        let outcomes = Mutex::new(vec![None; calls.len()]);
        let shares = schedule::split(calls, all.len());
        gpus::run_on_all(&all, cancel, |gpu| {
            let session = self.session(&gpu.db, cancel);
            let finish = |at: usize, outcome: Outcome| {
                (self.listener)(Event::Finished(at, &outcome, &gpu.db));
                lock(&outcomes)[at] = Some(outcome);
            };
            let Some(deadline) = deadline else {
                let queue = Queue { calls, next: &next, takers: all.len() };
                return queue.drain(gpu, &session, driver.as_ref(), finish);
            };
            // Under a budget, each GPU spends all of it on a share of its own.
            let Some(share) = shares.get(gpu.number) else { return Ok(()) };
            let own: Vec<_> = share.iter().map(|&at| calls[at].clone()).collect();
            let outcomes = budget::tune_until(deadline, &session, &own)?;
            share.iter().zip(outcomes).for_each(|(&at, outcome)| finish(at, outcome));
            Ok(())
        })?;

        let summary =
            self.end(lock(&outcomes).drain(..).flatten().collect(), &all[0].db, all.len());
        // Every handle must get its chance to save its rows, and each error names its own file.
        let errors = all.iter().filter_map(|gpu| rescue::require_kept(&gpu.db).err());
        let joined = errors.reduce(|mut first, next| {
            if let Error::Store { message, .. } = &mut first {
                *message += &format!("\n{next}");
            }
            first
        });
        joined.map_or(Ok(summary), Err)
    }

    /// Looks up every call on one device, repeats included, and measures as the find mode says.
    /// With `search`, each look-up asks for a Search. The budget is spent in the order of the calls.
    /// Each repeat has an [`Event::Finished`] of its own.
    pub fn find(&self, workload: &Workload, search: bool) -> Result<Summary> {
        let mut builder = workload.configure(self.builder.clone())?;
        builder.settings =
            self.budget.into_iter().fold(builder.settings, Settings::total_time_limit);
        let (db, own_flag) = (builder.open()?, AtomicBool::new(false));
        let session = self.session(&db, self.cancel.unwrap_or(&own_flag));

        // A log repeats its problems thousands of times, and each must be enforced only once.
        let look_only = Settings::new().enforcement(false).mode(FindMode::Fast);
        // A repeat is looked up only if its answer would read differently, or to count a miss.
        let may_differ = |it: &Answer| it.measured() > 0 || it.source().is_guess();
        let (mut outcomes, mut first_seen) = (Vec::<Outcome>::new(), HashMap::new());
        for (at, call) in workload.calls.iter().enumerate() {
            let settings = session.settings_for(call);
            let first = *first_seen.entry(call.request()).or_insert(outcomes.len());
            let outcome = match outcomes.get(first) {
                None => session.turn(&call.problem, &settings, search)?,
                Some(first) if first.answer.as_ref().is_ok_and(may_differ) => {
                    session.turn(&call.problem, &look_only.or(&settings), false)?
                }
                Some(first) => {
                    (self.listener)(Event::Repeated);
                    Outcome { measured: 0, ..first.clone() }
                }
            };
            (self.listener)(Event::Finished(at, &outcome, &db));
            outcomes.extend((first == outcomes.len()).then_some(outcome));
        }
        Ok(self.end(outcomes, &db, 1))
    }

    fn session<'s>(&'s self, db: &'s FindDb, cancel: &'s AtomicBool) -> TuneSession<'s> {
        TuneSession { db, strategy: self.strategy, cancel, listener: self.listener }
    }

    fn end(&self, outcomes: Vec<Outcome>, db: &FindDb, device_count: usize) -> Summary {
        let summary = Summary { outcomes, device: db.device().clone(), device_count };
        (self.listener)(Event::Ended(&summary));
        summary
    }
}

/// Calls that go to whichever GPU is free.
struct Queue<'q> {
    calls: &'q [Call],
    next: &'q AtomicUsize,
    takers: usize,
}

impl Queue<'_> {
    fn drain(
        &self,
        gpu: &Participant,
        session: &TuneSession<'_>,
        driver: Option<&Driver<'_>>,
        finish: impl Fn(usize, Outcome),
    ) -> Result<()> {
        // The GPUs share their compiled code, so it matters little which handle prepares it.
        let prefetch = |at: usize| {
            let call = self.calls.get(at).filter(|_| driver.is_none() && !session.is_cancelled());
            call.iter().for_each(|call| gpu.db.request(&call.problem).prefetch());
        };
        (gpu.number..LOOKAHEAD).step_by(self.takers).for_each(prefetch);
        let attend = |at: usize, turn: &Cell<Turn>| {
            let call = &self.calls[at];
            session.attend(&call.problem, &session.settings_for(call), true, turn)
        };
        let end = |at: usize, outcome: Outcome| {
            (session.listener)(Event::TurnEnded(&outcome));
            finish(at, outcome);
        };
        // Each entry has the round in which it is due, its call, and how much it has measured.
        let mut aside = VecDeque::<(usize, usize, usize)>::new();
        for round in 0.. {
            let at = self.next.fetch_add(1, Ordering::Relaxed);
            if let Some(call) = self.calls.get(at) {
                prefetch(at + LOOKAHEAD);
                if let Some(driver) = driver {
                    finish(at, driver.tune(gpu, session, &call.problem)?);
                    continue;
                }
                let is_alone = aside.is_empty() && at + 1 == self.calls.len();
                let turn = Cell::new(if is_alone { Turn::Only } else { Turn::First });
                match (attend(at, &turn)?, turn.get()) {
                    (first, Turn::Last) => {
                        aside.push_back((round + TURNS_ASIDE, at, first.measured))
                    }
                    (outcome, _) => end(at, outcome),
                }
            } else if aside.is_empty() {
                break;
            }
            if let Some(&(_, at, measured)) = aside.front().filter(|it| it.0 <= round) {
                aside.pop_front();
                let last = attend(at, &Cell::new(Turn::Last))?;
                end(at, Outcome { measured: measured + last.measured, ..last });
            }
        }
        Ok(())
    }
}
