//! Decides which rows bind a request. A result holds only under the terms that it was reached on.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::fmt;
use std::time::Duration;

use super::query::Query;
use crate::os::catch_panic;
use crate::record::{Measurement, Record, Terms};
use crate::solver::{Body, Witnesses};
use crate::{Config, FailureKind, Solver, Tolerance};

/// Rows of format 1 do not give their time limit. This was the default for a kernel then.
pub(super) const FORMER_TIME_LIMIT: Duration = Duration::from_secs(10);

/// Why a row does not bind a request. Its candidate then counts as untried.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lapse {
    Product,
    /// Other rows of the problem were timed in a way that suits the request better.
    Timing,
    Program,
    Reference,
    Tolerance,
    TimeLimit,
    Inconclusive,
    /// The request wants determinism, and nobody looked for it when the row was made.
    Unrepeated,
    UnknownTerms,
}

impl fmt::Display for Lapse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Product => "was measured on another product",
            Self::Timing => "was timed in another way than the results that count",
            Self::Program => "was measured before its kernel's source changed",
            Self::Reference => "was checked against another reference",
            Self::Tolerance => "was checked under another tolerance",
            Self::TimeLimit => "timed out under a shorter limit",
            Self::Inconclusive => "was checked on inputs that could not show a fault",
            Self::Unrepeated => "has not been seen to give the same bits twice",
            Self::UnknownTerms => "has terms that only a newer finddb knows",
        })
    }
}

/// Judges one solver's rows on the request's device.
pub(super) struct Judge<'a, 'r> {
    pub query: &'a Query<'a>,
    /// This is `None` for a solver that is known only from rows.
    pub solver: Option<&'a Solver<'a>>,
    pub records: &'r [Record],
    pub rows: &'a [&'r Measurement],
    /// The problem has rows of this very product, so another product's rows only guide a Search.
    pub has_own_rows: bool,
    pub memo: Memo<'r>,
}

/// What a [`Judge`] works out once, and only if a row needs it.
#[derive(Default)]
pub(super) struct Memo<'r> {
    reference: OnceCell<u64>,
    witnesses: OnceCell<u64>,
    default_tolerance: OnceCell<Option<Tolerance>>,
    finalists: OnceCell<Vec<&'r Measurement>>,
    programs: RefCell<HashMap<&'r str, Option<u64>>>,
}

impl<'a, 'r> Judge<'a, 'r> {
    pub fn lapse(&self, row: &'r Measurement) -> Option<Lapse> {
        let terms = row.terms();
        Some(match () {
            () if terms.inconclusive.is_some() => Lapse::Inconclusive,
            // A reference or a program that differs at every look must not make a call loop.
            () if self.query.has_measured(row) => return None,
            () if !terms.are_understood() => Lapse::UnknownTerms,
            () if self.has_own_rows && self.query.is_other_product(row) => Lapse::Product,
            () if self.has_other_program(row) => Lapse::Program,
            () if self.has_other_reference(row) => Lapse::Reference,
            () if !self.holds_under_tolerance(row) => Lapse::Tolerance,
            () if self.had_less_time(row) => Lapse::TimeLimit,
            () if self.needs_repeating(row) => Lapse::Unrepeated,
            () => return None,
        })
    }

    /// The solver, if the request's device could run it. Its reference and its programs may depend
    /// on properties that a recorded target lacks.
    fn runnable(&self) -> Option<&'a Solver<'a>> {
        self.solver.filter(|_| !self.query.admits_unregistered())
    }

    /// The solver's rows that verdicts list. They give the latest terms of a solver that is absent.
    fn finalists(&self) -> &[&'r Measurement] {
        self.memo.finalists.get_or_init(|| {
            let verdicts = self.records.iter().flat_map(|record| &record.verdicts);
            let listed = verdicts.flat_map(|(_, verdict)| &verdict.finalists);
            let rows = listed.filter_map(|it| self.rows.iter().find(|row| row.id == it.row));
            rows.copied().filter(|row| row.terms().reference.is_some()).collect()
        })
    }

    /// Whether a finalist with the row's config differs from the row in one term.
    fn was_retried(&self, row: &Measurement, term: fn(&Terms) -> Option<u64>) -> bool {
        let mut same = self.finalists().iter().filter(|it| it.config == row.config);
        row.failure.is_some() && same.any(|it| term(it.terms()) != term(row.terms()))
    }

    fn has_other_program(&self, row: &'r Measurement) -> bool {
        let (Some(program), Some(text)) = (row.terms().program, row.config.as_deref()) else {
            return false;
        };
        let Some(solver) = self.runnable() else { return self.was_retried(row, |it| it.program) };
        let current = || {
            let space = solver.space_for(self.query.problem, self.query.device);
            program_identity(self.query, solver, &space.admit(&Config::from_text(text))?)
        };
        let current = *self.memo.programs.borrow_mut().entry(text).or_insert_with(current);
        current.is_some_and(|current| current != program)
    }

    fn has_other_reference(&self, row: &Measurement) -> bool {
        let Terms { reference, witnesses, .. } = *row.terms();
        let Some(reference) = reference.filter(|_| row.has_verdict()) else { return false };
        let Some(solver) = self.runnable() else {
            let mut latest = self.finalists().iter().map(|it| it.terms().reference).peekable();
            return (latest.peek().is_some() && latest.all(|it| it != Some(reference)))
                || self.was_retried(row, |it| it.witnesses);
        };
        let Query { solvers, problem, device, .. } = *self.query;
        let identity = |count| solvers.reference_identity(solver, problem, device, count);
        // A right output agreed with the default config, whichever other witnesses there were. A
        // wrong one may be vindicated by a new witness.
        reference != *self.memo.reference.get_or_init(|| identity(Witnesses::Default))
            || (!row.checked
                && witnesses.is_some_and(|it| {
                    it != *self.memo.witnesses.get_or_init(|| identity(Witnesses::All))
                }))
    }

    fn holds_under_tolerance(&self, row: &Measurement) -> bool {
        if !self.query.has_other_tolerance(row) {
            return true;
        }
        let (theirs, ours) = (tolerance_of(row), self.query.settings.values.tolerance);
        let is_within = |inner: Tolerance, outer: Tolerance| {
            inner.absolute <= outer.absolute && inner.relative <= outer.relative
        };
        if !row.checked {
            return theirs.zip(ours).is_some_and(|(theirs, ours)| is_within(ours, theirs));
        }
        // One good run says nothing of a config that was later caught in a data race.
        let was_caught = self.rows.iter().any(|it| {
            it.failure == Some(FailureKind::Wrong)
                && (&it.config, it.terms().tolerance) == (&row.config, row.terms().tolerance)
        });
        let errors = row.terms().errors;
        let admits = |ours: Tolerance| {
            theirs.is_some_and(|theirs| is_within(theirs, ours))
                || errors.is_some_and(|(a, r)| a <= ours.absolute || r <= ours.relative)
        };
        // The default tolerance of an absent solver is unknown, so its author's choice stands.
        let is_authors = ours.is_none() && self.solver.is_none();
        let ours = || ours.or_else(|| self.default_tolerance()).unwrap_or(Tolerance::new(0.0, 0.0));
        !was_caught && (is_authors || admits(ours()))
    }

    /// The tolerance of a request that sets none, unless it depends on the output's values.
    fn default_tolerance(&self) -> Option<Tolerance> {
        *self.memo.default_tolerance.get_or_init(|| {
            self.solver.filter(|it| matches!(it.body, Body::Cpu(_) | Body::Gpu(_)))?;
            let harness = self.query.solvers.harness(self.query.problem, self.query.device).ok()?;
            (!harness.tolerance_by_scale).then_some(harness.tolerance)
        })
    }

    fn had_less_time(&self, row: &Measurement) -> bool {
        let is_timeout = row.failure == Some(FailureKind::Timeout);
        let Some(solver) = self.runnable().filter(|_| is_timeout) else { return false };
        let former = solver.needs_gpu().then_some(FORMER_TIME_LIMIT.as_secs_f64());
        let limits = row.terms().time_limit.or(former).zip(self.query.time_limit(solver));
        limits.is_some_and(|(theirs, ours)| ours.as_secs_f64() > theirs)
    }

    fn needs_repeating(&self, row: &Measurement) -> bool {
        let was_tried = |it: &&Measurement| {
            it.config == row.config
                && (it.terms().same_bits.is_some() || it.terms().wanted_same_bits.is_some())
        };
        self.query.deterministic
            && self.runnable().is_some_and(|it| it.declared_deterministic().is_none())
            && row.failure.is_none()
            && !self.rows.iter().any(was_tried)
    }
}

/// Returns the tolerance that a row was judged by, unless that was the default.
pub(crate) fn tolerance_of(row: &Measurement) -> Option<Tolerance> {
    row.terms().tolerance.map(|(absolute, relative)| Tolerance::new(absolute, relative))
}

/// Returns the terms that a request puts on a solver's new rows.
pub(crate) fn terms_of(query: &Query<'_>, solver: &Solver<'_>) -> Terms {
    let Query { solvers, problem, device, .. } = *query;
    let [reference, witnesses] = [Witnesses::Default, Witnesses::All]
        .map(|count| solvers.reference_identity(solver, problem, device, count));
    let options = solver.options.changes();
    Terms {
        reference: Some(reference),
        witnesses: (witnesses != reference).then_some(witnesses),
        tolerance: query.stored_tolerance(),
        wanted_same_bits: query.deterministic.then_some(true),
        time_limit: query.time_limit(solver).map(|limit| limit.as_secs_f64()),
        version: solver.version_text().map(Into::into),
        kernel_options: (!options.is_empty()).then(|| options.join(" ")),
        ..Terms::default()
    }
}

/// Returns a hash of a candidate's kernels and launch shapes, if its solver's version may not cover
/// them. Arguments are left out, since problems with one key may differ in their scalars.
pub(crate) fn program_identity(
    query: &Query<'_>,
    solver: &Solver<'_>,
    config: &Config,
) -> Option<u64> {
    let Body::Gpu(build) = &solver.body else { return None };
    if solver.is_fully_versioned {
        return None;
    }
    let mut program = catch_panic(|| build(query.problem, config, query.device)).ok()?.ok()?;
    program.launches.iter_mut().for_each(|launch| launch.args.clear());
    Some(program.identity() as u64)
}
