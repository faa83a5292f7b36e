//! The answers of `find` and `tune`: how they are obtained and shown.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use serde_json::json;

use super::output::{self, bytes, figure};
use super::progress::{self, Bar};
use super::{Globals, Status};
use crate::{Answer, Error, FindDb, Problem, Settings, Strategy};

/// What came of one problem.
#[derive(Clone)]
pub(super) struct Outcome {
    pub problem: Problem,
    pub answer: Result<Answer, Error>,
    pub measured: usize,
    /// Over the winning solver's default config.
    gain: Option<f64>,
}

/// Asks a handle about problems, one at a time, while a bar shows how far it is.
pub(super) struct TuneSession<'a> {
    db: &'a FindDb,
    strategy: &'a dyn Strategy,
    interrupted: Arc<AtomicBool>,
    pub bar: Arc<Bar>,
}

impl<'a> TuneSession<'a> {
    pub fn new(
        globals: &Globals,
        db: &'a FindDb,
        strategy: &'a dyn Strategy,
        problems: usize,
    ) -> Result<Self> {
        let interrupted = progress::catch_interrupts()?;
        Ok(Self { db, strategy, interrupted, bar: Arc::new(Bar::new(globals, problems)) })
    }

    /// One for another handle, with the same bar.
    pub fn on<'b>(&'b self, db: &'b FindDb) -> TuneSession<'b> {
        let (interrupted, bar) = (self.interrupted.clone(), self.bar.clone());
        TuneSession { db, strategy: self.strategy, interrupted, bar }
    }

    pub fn interrupt(&self) {
        self.interrupted.store(true, Ordering::Relaxed);
    }

    pub fn interruption(&self) -> &AtomicBool {
        &self.interrupted
    }

    /// Settings with an input's workspace limit, unless the user has set one.
    pub fn within(&self, workspace_limit: Option<u64>) -> Settings {
        let limit = workspace_limit.filter(|_| self.db.settings().values.workspace_limit.is_none());
        limit.into_iter().fold(Settings::new(), Settings::workspace_limit)
    }

    pub fn is_interrupted(&self) -> bool {
        self.interrupted.load(Ordering::Relaxed)
    }

    /// A problem that has no answer is reported and passed over. Any other error ends the run.
    pub fn ask(&self, problem: &Problem, settings: &Settings, search: bool) -> Result<Outcome> {
        self.bar.start(problem);
        let measured = std::cell::Cell::new(0);
        let listener = |progress: crate::Progress<'_>| {
            measured.set(progress.measured);
            self.bar.update(problem, progress);
        };
        let request = self.db.request(problem).with(settings).strategy(self.strategy);
        let request = request.on_progress(&listener).cancel_on(&self.interrupted);
        let answer = if search { request.search() } else { request.find() };
        let mut gain = None;
        match &answer {
            Ok(_) if search => gain = request.gain()?,
            Ok(_) => {}
            Err(error @ Error::NoAnswer { .. }) => progress::note(error),
            Err(error @ Error::TooBig { .. }) => {
                progress::note(format_args!("skipped {problem}: {error}"));
            }
            Err(error) => return Err(error.clone().into()),
        }
        let summary = answer.as_ref().ok().filter(|it| it.measured() > 0).map(|answer| {
            let (solver, time) = (answer.solver(), figure(answer.time_ms()));
            format!("{problem}: {solver}, {time} ms, best of {}", answer.measured())
        });
        self.bar.advance(summary);
        Ok(Outcome { problem: problem.clone(), answer, measured: measured.get(), gain })
    }

    pub fn finish(self, outcomes: &[Outcome]) -> Status {
        if self.is_interrupted() {
            Status::Interrupted
        } else if outcomes.iter().any(|outcome| outcome.answer.is_err()) {
            Status::Gaps
        } else {
            Status::Done
        }
    }
}

impl Outcome {
    pub fn new(problem: &Problem, answer: Result<Answer, Error>, measured: usize) -> Self {
        Self { problem: problem.clone(), answer, measured, gain: None }
    }

    /// The outcome of asking again about a problem that nothing more can be done for.
    pub fn repeated(&self) -> Self {
        Self { measured: 0, ..self.clone() }
    }

    pub fn time_ms(&self) -> Option<f64> {
        self.answer.as_ref().ok()?.time_ms()
    }

    pub fn is_unfinished(&self) -> bool {
        self.answer.as_ref().is_ok_and(Answer::is_provisional)
    }

    pub fn gain(&self) -> Option<f64> {
        self.gain
    }

    fn tflops(&self) -> Option<f64> {
        Some(self.problem.flops()? / self.time_ms()? / 1e9)
    }

    pub fn print_json(&self) -> io::Result<()> {
        let answer = self.answer.as_ref().ok();
        let line = json!({
            "problem": self.problem.key(),
            "solver": answer.map(Answer::solver),
            "config": answer.map(|it| it.config().to_string()),
            "params": answer.map(|it| output::params(it.config())),
            "time_ms": self.time_ms(),
            "workspace": answer.map(Answer::workspace),
            "source": answer.map(|it| it.source().to_string()),
            "measured": self.measured,
            "ranking": answer.iter().flat_map(|it| it.ranking()).collect::<Vec<_>>(),
            "checked": answer.is_some_and(Answer::checked),
            "provisional": self.is_unfinished(),
            "tflops": self.tflops(),
            "gain": self.gain(),
            "error": self.answer.as_ref().err().map(Error::to_string),
        });
        progress::beside_bar(|| output::json(&line))
    }

    /// `own_cell` fills the column in which `find` and `tune` differ.
    fn cells(&self, own_cell: impl Fn(&Self, &Answer) -> String) -> Vec<String> {
        let problem = self.problem.to_string();
        match &self.answer {
            Ok(answer) => vec![
                problem,
                answer.solver().to_owned(),
                figure(self.time_ms()),
                figure(self.tflops()),
                own_cell(self, answer),
                bytes(answer.workspace()),
                if answer.checked() { "yes" } else { "no" }.to_owned(),
                answer.config().to_string(),
            ],
            Err(Error::TooBig { .. }) => vec![problem, "(too big)".to_owned()],
            Err(_) => vec![problem, "(no answer)".to_owned()],
        }
    }
}

/// Prints the closing table, with one column of the command's own.
pub(super) fn print_table(
    outcomes: &[Outcome],
    heading: &str,
    cell: impl Fn(&Outcome, &Answer) -> String,
) -> io::Result<()> {
    let headings =
        ["problem", "winner", ">time (ms)", ">TFLOP/s", heading, ">workspace", "checked", "config"];
    output::table(&headings, outcomes.iter().map(|outcome| outcome.cells(&cell)))
}
