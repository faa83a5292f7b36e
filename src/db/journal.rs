//! Stores each result of a call as it comes, and tells the caller.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::handle::Shared;
use crate::outcome::Estimate;
use crate::record::{Measurement, RowId, Rows, Terms, stored_text, today};
use crate::search::{CandidateTiming, Journal};
use crate::select::binding::{program_identity, terms_of};
use crate::select::query::Query;
use crate::solver::Candidate;
use crate::{Config, Failure, Result};

/// A failure's message is cut to this many bytes, since a compiler's log can be huge.
const MAX_NOTE_BYTES: usize = 2000;

/// A result that has just been stored.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Progress<'a> {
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
    query: Query<'a>,
    /// The terms that the request puts on each solver's rows.
    terms: HashMap<Arc<str>, Terms>,
    listener: Option<&'a dyn Fn(Progress<'_>)>,
    /// These candidates have been counted, so re-timing one does not count it again.
    tried: HashSet<(Arc<str>, Arc<str>)>,
    measured: usize,
    written: HashSet<RowId>,
    /// Some output was compared in a way that could not have failed.
    pub saw_inconclusive: bool,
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
        }
    }

    pub fn measured(&self) -> usize {
        self.measured
    }

    pub fn wrote(&self, row: &Measurement) -> bool {
        self.written.contains(&row.id)
    }
}

impl Journal for CallJournal<'_> {
    fn record(
        &mut self,
        candidate: &Candidate<'_>,
        outcome: Result<CandidateTiming, Failure>,
    ) -> Result<Measurement> {
        let Candidate { solver, config, workspace } = candidate;
        let failure = outcome.as_ref().err().cloned();
        let CandidateTiming { samples, check, resources } = outcome.unwrap_or_default();
        let check = failure.as_ref().and_then(|it| it.check.as_deref()).unwrap_or(&check);
        let query = &self.query;
        let (name, text): (Arc<str>, _) = (solver.name().into(), stored_text(config));
        let terms = self.terms.entry(name.clone()).or_insert_with(|| terms_of(query, solver));
        let program = program_identity(query, solver, config);
        let terms = Terms { program, resources, ..terms.clone() }.with_check(check);
        let row = Measurement {
            id: self.shared.layers.new_id(),
            target: Arc::new(query.target.clone()),
            solver: name.clone(),
            fingerprint: solver.fingerprint(),
            config: Some(text.clone()),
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
        };
        let rows = Rows { measurements: vec![row.clone()], ..Rows::default() };
        self.shared.layers.append(self.query.problem.key(), &rows)?;
        self.shared.cache.invalidate(self.query.problem.key_hash());
        self.written.insert(row.id);
        self.saw_inconclusive |= row.is_inconclusive();
        let is_new = self.tried.insert((name, text));
        self.measured += usize::from(is_new);
        self.shared.budget_usage.note_timed(self.query.problem, solver, is_new);

        if let Some(listener) = self.listener {
            let outcome = failure.as_ref().map_or(Ok(row.time_ms.unwrap_or_default()), Err);
            listener(Progress {
                solver: solver.name(),
                config,
                outcome,
                measured: self.measured(),
            });
        }
        Ok(row)
    }

    fn expect_again(&mut self, Candidate { solver, config, .. }: &Candidate<'_>) {
        self.tried.insert((solver.name().into(), stored_text(config)));
    }
}

fn shortened(message: &str) -> &str {
    (0..=MAX_NOTE_BYTES).rev().find_map(|end| message.get(..end.min(message.len()))).unwrap_or("")
}
