//! Shows the progress and the answers of `find` and `tune`.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::Result;
use serde_json::json;

use super::output::{self, bytes};
use super::progress::{self, Bar};
use super::{Globals, Status, signals};
use crate::tune::{Event, Outcome, Summary};
use crate::units::figure;
use crate::{Answer, Error};

/// Follows the events of one run.
pub(super) struct Reporter {
    /// Ctrl-C sets this, and so does an error in reporting.
    pub interrupted: Arc<AtomicBool>,
    bar: Bar,
    json: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// JSON lines keep the order of the input, so an outcome waits here for those before it.
    waiting: BTreeMap<usize, Outcome>,
    printed: usize,
    error: Option<anyhow::Error>,
}

impl Reporter {
    pub fn new(globals: &Globals, problems: usize, budget: Option<Duration>) -> Result<Self> {
        let (interrupted, bar) =
            (signals::catch_interrupts()?, Bar::new(globals, problems, budget));
        Ok(Self { interrupted, bar, json: globals.json, state: Mutex::default() })
    }

    pub fn is_interrupted(&self) -> bool {
        self.interrupted.load(Ordering::Relaxed)
    }

    /// Shows an event, after the command has had its say through `own`. The first error stops the
    /// run, and [`Self::finish`] returns it.
    pub fn report(&self, event: Event<'_>, own: impl FnOnce() -> Result<()>) {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        if let Event::Ended(_) = event {
            self.bar.clear();
        }
        if state.error.is_none() {
            state.error = own().and_then(|()| Ok(self.show(event, &mut state)?)).err();
            self.interrupted.fetch_or(state.error.is_some(), Ordering::Relaxed);
        }
    }

    pub fn finish(&self, ending: crate::Result<Summary>) -> Result<Status> {
        let summary = ending?;
        if let Some(error) = self.state.lock().unwrap_or_else(PoisonError::into_inner).error.take()
        {
            Err(error)
        } else if self.is_interrupted() {
            Ok(Status::Interrupted)
        } else if summary.outcomes.iter().any(|outcome| outcome.answer.is_err()) {
            Ok(Status::Gaps)
        } else {
            Ok(Status::Done)
        }
    }

    fn show(&self, event: Event<'_>, state: &mut State) -> io::Result<()> {
        match event {
            Event::TurnStarted(problem) => self.bar.start(problem),
            Event::Measured(problem, progress) => self.bar.update(problem, progress),
            Event::TurnEnded(outcome) => {
                if outcome.is_unfinished() {
                    self.bar.expect_more_turns();
                }
                self.bar.advance(self.end_of_turn(outcome));
            }
            Event::LaterTurnEnded(outcome) => {
                self.bar.report(self.end_of_turn(outcome).map(|it| format!("{it} more")));
            }
            Event::Repeated => self.bar.advance(None),
            Event::Finished(at, outcome, _) if self.json => {
                state.waiting.insert(at, outcome.clone());
                while let Some(next) = state.waiting.remove(&state.printed) {
                    print_json(&next)?;
                    state.printed += 1;
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Says why a turn has brought no answer, or returns a line on what it has measured.
    fn end_of_turn(&self, Outcome { problem, answer, measured, .. }: &Outcome) -> Option<String> {
        match answer {
            Err(error @ Error::TooBig { .. }) => {
                progress::note(format_args!("skipped {problem}: {error}"))
            }
            Err(error) if !self.is_interrupted() => progress::note(error),
            _ => {}
        }
        let answer = answer.as_ref().ok().filter(|_| *measured > 0)?;
        let objective = answer.objective().map(|it| format!(", objective {}", figure(Some(it))));
        let time = answer.time_ms().map(|ms| format!(", {} ms", figure(Some(ms))));
        Some(format!(
            "{problem}: {}{}{}, best of {measured}",
            answer.solver(),
            time.unwrap_or_default(),
            objective.unwrap_or_default()
        ))
    }
}

fn tflops(outcome: &Outcome) -> Option<f64> {
    Some(outcome.problem.flops()? / outcome.time_ms()? / 1e9)
}

fn print_json(outcome: &Outcome) -> io::Result<()> {
    let answer = outcome.answer.as_ref().ok();
    let mut line = json!({
        "problem": outcome.problem.key(),
        "solver": answer.map(Answer::solver),
        "config": answer.map(|it| it.config().to_string()),
        "params": answer.map(|it| output::params(it.config())),
        "time_ms": outcome.time_ms(),
        "objective": answer.and_then(Answer::objective),
        "workspace": answer.map(Answer::workspace),
        "source": answer.map(|it| it.source().to_string()),
        "build": answer.and_then(Answer::build),
        "measured": outcome.measured,
        "ranking": answer.iter().flat_map(|it| it.ranking()).collect::<Vec<_>>(),
        "checked": answer.is_some_and(Answer::checked),
        "uncompared": answer.map(Answer::uncompared),
        "provisional": outcome.is_unfinished(),
        "tflops": tflops(outcome),
        "gain": outcome.gain,
        "error": outcome.answer.as_ref().err().map(Error::to_string),
    });
    if !outcome.boundaries.is_empty() {
        let parts = outcome.boundaries.iter().map(|(sizes, solver, config)| {
            json!({"from": sizes.start(), "to": sizes.end(), "solver": solver, "config": config.to_string()})
        });
        line["boundaries"] = parts.collect();
    }
    progress::beside_bar(|| output::json(&line))
}

/// `own_cell` fills the column in which `find` and `tune` differ.
fn cells(outcome: &Outcome, own_cell: impl Fn(&Outcome, &Answer) -> String) -> Vec<String> {
    let problem = outcome.problem.to_string();
    match &outcome.answer {
        Ok(answer) => vec![
            problem,
            answer.solver().to_owned(),
            figure(outcome.time_ms()),
            figure(tflops(outcome)),
            own_cell(outcome, answer),
            bytes(answer.workspace()),
            output::checked(answer.checked(), answer.uncompared()),
            answer.config().to_string(),
            output::build(answer),
        ],
        Err(Error::TooBig { .. }) => vec![problem, "(too big)".to_owned()],
        Err(_) => vec![problem, "(no answer)".to_owned()],
    }
}

/// Prints the closing table, with one column of the command's own.
pub(super) fn print_table(
    outcomes: &[Outcome],
    heading: &str,
    cell: impl Fn(&Outcome, &Answer) -> String,
) -> io::Result<()> {
    let headings = [
        "problem",
        "winner",
        ">time (ms)",
        ">TFLOP/s",
        heading,
        ">workspace",
        "checked",
        "config",
        "?build",
    ];
    output::table(&headings, outcomes.iter().map(|outcome| cells(outcome, &cell)))
}
