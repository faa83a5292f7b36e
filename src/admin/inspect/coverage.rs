//! Which problems of a list have an answer.

use serde::Serialize;

use crate::admin::explain::Assessment;
use crate::admin::{Store, json};
use crate::{Answer, Problem, Result, Source};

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
    /// Judges each problem on the builder's device, under its settings.
    pub fn coverage(&self, problems: &[Problem], options: &CoverageOptions) -> Result<Coverage> {
        let stores = self.read_or_warn()?;
        let settings = self.builder.settings.clone().evals(options.tuned.unwrap_or(0)).patience(0);
        let db = self.handle(self.builder.clone().settings(settings), &stores.files())?;
        let archive = self.archive()?;
        let judge = |problem: &Problem| {
            let found = Assessment::new(&db, &archive, problem, &stores.records(problem.key())?)?;
            let status = match &found.answer {
                None if found.has_rows => CoverageStatus::Unusable,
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
