//! Gives problems their turns on one handle, and reports what happens.

use std::cell::Cell;
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, Ordering};

use super::{Call, Summary};
use crate::search::Turn;
use crate::{Answer, Config, Error, FindDb, Problem, Progress, Result, Settings, Strategy};

/// What came of one problem.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Outcome {
    /// The problem.
    pub problem: Problem,
    /// Its answer, or [`Error::NoAnswer`] or [`Error::TooBig`].
    pub answer: Result<Answer>,
    /// How many candidates were tried, failures included.
    pub measured: usize,
    /// After a Search, how many times as fast the winner is as its solver's default config.
    pub gain: Option<f64>,
    /// After a Search, the [boundaries](crate::Request::boundaries) of the problem's range.
    pub boundaries: Vec<(RangeInclusive<u32>, String, Config)>,
}

impl Outcome {
    /// The winner's time in milliseconds.
    pub fn time_ms(&self) -> Option<f64> {
        self.answer.as_ref().ok()?.time_ms()
    }

    /// Whether the budget or a cancellation has left work that the next run will continue.
    pub fn is_unfinished(&self) -> bool {
        self.answer.as_ref().is_ok_and(Answer::is_provisional)
    }
}

/// Something that has happened in a run. With several GPUs, events come from several threads.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum Event<'a> {
    /// A problem's turn begins. A problem may get several turns.
    TurnStarted(&'a Problem),
    /// A candidate's result has been stored.
    Measured(&'a Problem, Progress<'a>),
    /// A call's first turn has ended, or the turn that went on after it was put aside.
    TurnEnded(&'a Outcome),
    /// A further turn has ended, which the rest of the budget gave to an unfinished call.
    LaterTurnEnded(&'a Outcome),
    /// A call needs no turn, since it repeats an earlier one.
    Repeated,
    /// The call at this position is done with for this run. The handle holds its results.
    Finished(usize, &'a Outcome, &'a FindDb),
    /// All calls are done with, and only the last results remain to be flushed.
    Ended(&'a Summary),
}

pub(super) type Listener<'a> = &'a (dyn Fn(Event<'_>) + Sync);

#[derive(Clone, Copy)]
pub(super) struct TuneSession<'a> {
    pub db: &'a FindDb,
    pub strategy: &'a dyn Strategy,
    pub cancel: &'a AtomicBool,
    pub listener: Listener<'a>,
}

impl TuneSession<'_> {
    /// Settings with the call's workspace limit, unless the user has set one.
    pub fn settings_for(&self, call: &Call) -> Settings {
        let limit =
            call.workspace_limit.filter(|_| self.db.settings().values.workspace_limit.is_none());
        limit.into_iter().fold(Settings::new(), Settings::workspace_limit)
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancel.load(Ordering::Relaxed)
    }

    /// A problem that has no answer or does not fit costs only its turn. Other errors end the run.
    pub fn turn(&self, problem: &Problem, settings: &Settings, search: bool) -> Result<Outcome> {
        let outcome = self.attend(problem, settings, search, &Cell::default())?;
        (self.listener)(Event::TurnEnded(&outcome));
        Ok(outcome)
    }

    /// A turn whose end is not reported. If it is put aside, `turn` becomes [`Turn::Last`].
    pub fn attend(
        &self,
        problem: &Problem,
        settings: &Settings,
        search: bool,
        turn: &Cell<Turn>,
    ) -> Result<Outcome> {
        (self.listener)(Event::TurnStarted(problem));
        let measured = Cell::new(0);
        let listener = |progress: Progress<'_>| {
            measured.set(progress.measured);
            (self.listener)(Event::Measured(progress.problem, progress));
        };
        let request = self.db.request(problem).with(settings).strategy(self.strategy);
        let mut request = request.on_progress(&listener).cancel_on(self.cancel);
        request.turn = Some(turn);
        let answer = if search { request.search() } else { request.find() };
        let gain = match &answer {
            Ok(_) if search => request.gain()?,
            Ok(_) | Err(Error::NoAnswer { .. } | Error::TooBig { .. }) => None,
            Err(error) => return Err(error.clone()),
        };
        let boundaries = if search { request.boundaries()? } else { Vec::new() };
        let (problem, measured) = (problem.clone(), measured.get());
        Ok(Outcome { problem, answer, measured, gain, boundaries })
    }
}
