//! Which problems of a list have an answer.

use serde::Serialize;

use crate::admin::explain::Assessment;
use crate::admin::{Store, json};
use crate::{Answer, Problem, Result, Solver, Source};

/// What else counts as a gap, besides having no answer.
#[derive(Debug, Clone, Default)]
pub struct CoverageOptions {
    /// An answer from another toolchain is a gap.
    pub fresh: bool,
    /// A winner is a gap unless a Search of at least this many candidates has finished.
    pub tuned: Option<u64>,
}

/// How well the stores cover a list of problems.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Coverage {
    /// The short name of the device that was asked about.
    pub device: String,
    /// One entry for each problem, in order.
    pub problems: Vec<ProblemCoverage>,
}

/// How well the stores cover one problem.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct ProblemCoverage {
    /// The problem's key.
    pub problem: String,
    /// Whether it has no gap.
    pub covered: bool,
    /// The kind of gap, if it has one.
    pub status: CoverageStatus,
    /// The stored answer, if there is one.
    #[serde(flatten, serialize_with = "json::answer")]
    pub answer: Option<Answer>,
}

/// Whether a problem is covered, or else why not.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum CoverageStatus {
    /// It has no gap.
    Covered,
    /// No row was made on this device.
    Missing,
    /// There are rows, but none of them can answer.
    Unusable,
    /// The find mode would still time some solver.
    Partial,
    /// The answer is from another toolchain.
    Stale,
    /// The winner's Search has not finished.
    Untuned,
}

impl Store {
    /// Judges each problem on the builder's device, under its settings. Only the rows of each
    /// solver's current version count: the one in the builder, or else the
    /// [named](Self::solver_version) one, or else the newest in the stores.
    pub fn coverage(&self, problems: &[Problem], options: &CoverageOptions) -> Result<Coverage> {
        let stores = self.read_or_warn()?;
        let settings = self.builder.settings.clone().evals(options.tuned.unwrap_or(0)).patience(0);
        let db = self.handle(self.builder.clone().settings(settings), &stores.files())?;
        let (archive, shipping) = (self.archive()?, self.shipping(&stores.files())?);
        let judge = |problem: &Problem| {
            let records = stores.records(problem.key())?;
            let mut current = shipping.current(problem.key(), &records);
            // On a recorded target any row may answer, even one of a solver that the host has dropped.
            let own = self.builder.solvers.as_ref();
            let applies = |solver: &Solver<'_>| solver.is_applicable(problem, db.device());
            if let Some(own) = own.filter(|own| own.iter().any(applies)) {
                for record in current.to_mut() {
                    record
                        .measurements
                        .retain(|row| row.imported || own.get(&row.solver).is_some());
                }
            }
            let found = Assessment::new(&db, &archive, problem, &current)?;
            let mut rows = records.iter().flat_map(|record| &record.measurements);
            let has_rows =
                found.has_rows || rows.any(|row| db.device().target.is_same_device(&row.target));
            let status = match &found.answer {
                None if has_rows => CoverageStatus::Unusable,
                None => CoverageStatus::Missing,
                Some(_) if !found.missing.is_empty() => CoverageStatus::Partial,
                Some(it) if options.fresh && it.source() == Source::Stale => CoverageStatus::Stale,
                Some(_) if options.tuned.is_some() && !found.is_tuned => CoverageStatus::Untuned,
                Some(_) => CoverageStatus::Covered,
            };
            let (problem, covered) = (problem.key().to_owned(), status == CoverageStatus::Covered);
            Ok(ProblemCoverage { problem, covered, status, answer: found.answer })
        };
        let problems = problems.iter().map(judge).collect::<Result<_>>()?;
        Ok(Coverage { device: db.device().target.device_name(), problems })
    }
}
