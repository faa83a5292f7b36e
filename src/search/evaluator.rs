//! Checks and times candidates on a bench, and has each result stored as it comes.

use std::time::Duration;

use crate::outcome::Estimate;
use crate::record::{Measurement, Resources};
use crate::runner::{Bench, Ticket};
use crate::solver::Candidate;
use crate::{Failure, FailureKind, Fault, Result};

/// How often a wait for the compilers looks up to see whether it should stop.
const HEARTBEAT: Duration = Duration::from_millis(20);
/// A run longer than this gets fewer samples: it is steadier, and they cost more.
pub(super) const LONG_RUN_MS: f64 = 20.0;
/// An interruption can stretch a short run this much, so a nearer miss gets a second chance.
const HICCUP: f64 = 1.5;

/// The samples of a candidate that ran.
#[derive(Debug, Clone, Default)]
pub(crate) struct Timing {
    pub samples: Vec<f32>,
    pub checked: bool,
    pub resources: Option<Resources>,
}

impl Timing {
    fn least_ms(&self) -> f64 {
        self.samples.iter().copied().fold(f32::INFINITY, f32::min).into()
    }
}

/// Where results go.
pub(crate) trait Journal {
    /// Stores a result durably, and returns it as a row.
    fn record(
        &mut self,
        candidate: &Candidate<'_>,
        outcome: Result<Timing, Failure>,
    ) -> Result<Measurement>;

    /// Notes that a candidate's next result re-times it, whichever call tried it first.
    fn expect_again(&mut self, candidate: &Candidate<'_>);
}

/// A candidate on the bench.
#[derive(Debug, Clone)]
pub(super) struct Loaded<'a> {
    pub ticket: Ticket,
    pub candidate: Candidate<'a>,
}

pub(crate) struct Evaluator<'a, 'j> {
    bench: Box<dyn Bench<'a> + 'a>,
    journal: &'j mut dyn Journal,
    tickets: std::ops::RangeFrom<Ticket>,
}

impl<'a, 'j> Evaluator<'a, 'j> {
    pub fn new(bench: Box<dyn Bench<'a> + 'a>, journal: &'j mut dyn Journal) -> Self {
        Self { bench, journal, tickets: 0.. }
    }

    pub(super) fn lanes(&self) -> usize {
        self.bench.lanes().max(1)
    }

    pub(super) fn submit(&mut self, candidate: Candidate<'a>) -> Loaded<'a> {
        let ticket = self.tickets.next().unwrap_or_default();
        self.bench.submit(ticket, candidate.clone());
        Loaded { ticket, candidate }
    }

    pub(super) fn wait(&mut self, tickets: &[Ticket]) -> Option<Ticket> {
        self.bench.wait(tickets, HEARTBEAT)
    }

    pub(super) fn is_compiled(&mut self, ticket: Ticket) -> bool {
        self.bench.wait(&[ticket], Duration::ZERO).is_some()
    }

    pub(super) fn expect_again(&mut self, candidate: &Candidate<'_>) {
        self.journal.expect_again(candidate);
    }

    pub(super) fn release(&mut self, ticket: Ticket) {
        self.bench.release(ticket);
    }

    /// Checks, times and stores a candidate. One far slower than `bar_ms` gets one sample.
    pub(super) fn measure(&mut self, loaded: &Loaded<'_>, bar_ms: f64) -> Result<Measurement> {
        let timing = self.check(loaded).and_then(|mut timing| {
            self.sample(loaded, &mut timing, 1)?;
            let first_ms = timing.least_ms();
            if first_ms > bar_ms && first_ms <= HICCUP * bar_ms && first_ms <= LONG_RUN_MS {
                self.sample(loaded, &mut timing, 1)?;
            }
            if timing.least_ms() <= bar_ms {
                self.sample(loaded, &mut timing, if first_ms > LONG_RUN_MS { 2 } else { 4 })?;
            }
            Ok(timing)
        });
        let timing = self.unless_fatal(loaded, timing)?;
        self.record(loaded, timing)
    }

    /// The first run, which leaves a timing with no samples yet.
    pub(super) fn check(&mut self, loaded: &Loaded<'_>) -> Result<Timing, Fault> {
        let checked = self.bench.first_run(loaded.ticket)?.checked;
        Ok(Timing { checked, ..Timing::default() })
    }

    pub(super) fn sample(
        &mut self,
        loaded: &Loaded<'_>,
        timing: &mut Timing,
        count: usize,
    ) -> Result<(), Fault> {
        timing.samples.extend(self.bench.sample(loaded.ticket, count)?);
        Ok(())
    }

    /// Separates the candidate's own failure from a fault that ends all measuring.
    pub(super) fn unless_fatal<T>(
        &mut self,
        loaded: &Loaded<'_>,
        result: Result<T, Fault>,
    ) -> Result<Result<T, Failure>> {
        match result {
            Ok(value) => Ok(Ok(value)),
            Err(Fault::Candidate(failure)) => Ok(Err(failure)),
            Err(Fault::Fatal { error, culprit }) => {
                if let Some(failure) = culprit {
                    self.record(loaded, Err(failure))?;
                }
                Err(error)
            }
        }
    }

    pub(super) fn record(
        &mut self,
        loaded: &Loaded<'_>,
        timing: Result<Timing, Failure>,
    ) -> Result<Measurement> {
        let outcome = timing.and_then(|timing| match Estimate::of(&timing.samples) {
            Some(_) => Ok(Timing { resources: self.bench.resources(loaded.ticket), ..timing }),
            None => {
                let message = format!("no usable time among {:?}", timing.samples);
                Err(Failure::new(FailureKind::Launch, message))
            }
        });
        self.journal.record(&loaded.candidate, outcome)
    }
}
