//! Stores each result of a call as it comes, and tells the caller.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::handle::Shared;
use crate::outcome::Estimate;
use crate::record::{Measurement, RowId, Rows, Terms, stored_text, today};
use crate::search::{CandidateTiming, Journal};
use crate::select::binding::{program_identity, terms_of};
use crate::select::query::Query;
use crate::solver::check::attempt::Attempts;
use crate::solver::{Body, Candidate};
use crate::store::recovery::aborts::abort_note;
use crate::{Config, Failure, FailureKind, Problem, Result};

/// A failure's message is cut to this many bytes, since a compiler's log can be huge.
const MAX_NOTE_BYTES: usize = 2000;

/// A result that has just been stored.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Progress<'a> {
    /// The problem that was measured, which in a range may be another size than was asked for.
    pub problem: &'a Problem,
    /// The candidate's solver.
    pub solver: &'a str,
    /// The candidate's config.
    pub config: &'a Config,
    /// Its time in milliseconds, or how it failed.
    pub outcome: Result<f64, &'a Failure>,
    /// How many candidates this call has tried. Re-timing a finalist adds none.
    pub measured: usize,
}

pub(super) struct CallJournal<'a> {
    shared: &'a Shared,
    pub query: Query<'a>,
    /// The terms that the request puts on each solver's rows.
    terms: HashMap<Arc<str>, Terms>,
    listener: Option<&'a dyn Fn(Progress<'_>)>,
    /// These candidates have been counted, so re-timing one does not count it again.
    tried: HashSet<(Arc<str>, Arc<str>)>,
    /// The count covers all sizes of a range.
    pub measured: usize,
    written: HashSet<RowId>,
    /// Some output was compared in a way that could not have failed.
    pub saw_inconclusive: bool,
    /// The solvers and configs whose crashes are on record.
    pub crashed: Vec<(Arc<str>, Arc<str>)>,
}

impl<'a> CallJournal<'a> {
    pub fn new(
        shared: &'a Shared,
        query: Query<'a>,
        listener: Option<&'a dyn Fn(Progress<'_>)>,
    ) -> Self {
        Self {
            shared,
            query,
            terms: HashMap::new(),
            listener,
            tried: HashSet::new(),
            measured: 0,
            written: HashSet::new(),
            saw_inconclusive: false,
            crashed: Vec::new(),
        }
    }

    pub fn wrote(&self, row: &Measurement) -> bool {
        self.written.contains(&row.id)
    }

    fn row(
        &mut self,
        candidate: &Candidate<'_>,
        outcome: Result<CandidateTiming, Failure>,
    ) -> Measurement {
        let Candidate { solver, config, workspace } = candidate;
        let failure = outcome.as_ref().err().cloned();
        let CandidateTiming { samples, check, resources, score } = outcome.unwrap_or_default();
        let check = failure.as_ref().and_then(|it| it.check.as_deref()).unwrap_or(&check);
        let query = &self.query;
        let (name, text): (Arc<str>, _) = (solver.name().into(), stored_text(config));
        let terms = self.terms.entry(name.clone()).or_insert_with(|| terms_of(query, solver));
        let program = program_identity(query, solver, config);
        let terms = Terms { program, resources, score, ..terms.clone() }.with_check(check);
        let terms =
            Terms { inconclusive: terms.inconclusive.filter(|_| failure.is_none()), ..terms };
        Measurement {
            id: self.shared.layers.new_id(),
            target: Arc::new(query.target.clone()),
            solver: name,
            fingerprint: solver.fingerprint(),
            config: Some(text),
            time_ms: Estimate::of(&samples).map(|estimate| estimate.time_ms),
            samples,
            workspace: *workspace,
            checked: check.checked && failure.is_none(),
            deterministic: solver.is_deterministic()
                && check.same_bits.or(solver.declared_deterministic()) == Some(true),
            imported: false,
            failure: failure.as_ref().map(|failure| failure.kind),
            note: failure.as_ref().map(|failure| shortened(&failure.message).into()),
            terms: terms.stored(),
            date: today(),
        }
    }
}

impl Journal for CallJournal<'_> {
    fn record(
        &mut self,
        candidate: &Candidate<'_>,
        outcome: Result<CandidateTiming, Failure>,
    ) -> Result<Measurement> {
        let (Candidate { solver, config, .. }, failure) =
            (candidate, outcome.as_ref().err().cloned());
        let row = self.row(candidate, outcome);
        let rows = Rows { measurements: vec![row.clone()], ..Rows::default() };
        self.shared.layers.append(self.query.problem.key(), &rows)?;
        self.shared.invalidate(self.query.problem);
        self.written.insert(row.id);
        self.saw_inconclusive |= row.is_inconclusive();
        let is_new = self.tried.insert((row.solver.clone(), stored_text(config)));
        self.measured += usize::from(is_new);
        self.shared.budget_usage.note_timed(self.query.problem, solver, is_new);

        if let Some(listener) = self.listener {
            let outcome = failure.as_ref().map_or(Ok(row.time_ms.unwrap_or_default()), Err);
            listener(Progress {
                problem: self.query.problem,
                solver: solver.name(),
                config,
                outcome,
                measured: self.measured,
            });
        }
        Ok(row)
    }

    fn attempts(&mut self, candidate: &Candidate<'_>) -> Option<Attempts> {
        let solver = candidate.solver;
        // The CPU runner may also run its reference, whose faults are not the candidate's.
        let may_abort_here = match solver.body {
            Body::Cpu(_) => false,
            Body::Gpu(_) => !self.shared.device.has_worker(),
            _ => !solver.has_own_process,
        };
        let path = self.shared.layers.user.aborts_path().filter(|_| may_abort_here)?;
        let failure = Failure::new(FailureKind::Crash, "the process aborted while it ran");
        let (key, row) = (self.query.problem.key().to_owned(), self.row(candidate, Err(failure)));
        let note_for = move |config: &Config| {
            abort_note(
                &path,
                &key,
                &Measurement { config: Some(stored_text(config)), ..row.clone() },
            )
        };
        let crashed = self.crashed.iter().filter(|(name, _)| **name == *solver.name());
        Some(Attempts {
            note_for: Box::new(note_for),
            crashed: crashed.map(|it| it.1.clone()).collect(),
        })
    }

    fn expect_again(&mut self, Candidate { solver, config, .. }: &Candidate<'_>) {
        self.tried.insert((solver.name().into(), stored_text(config)));
    }
}

fn shortened(message: &str) -> &str {
    (0..=MAX_NOTE_BYTES).rev().find_map(|end| message.get(..end.min(message.len()))).unwrap_or("")
}
