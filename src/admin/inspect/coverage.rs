//! Which problems of a list have an answer.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use crate::admin::archive::{Archive, rows, without};
use crate::admin::explain::{Assessment, Ranges};
use crate::admin::{Explanation, Store, Tool, json};
use crate::formats::workload::Call;
use crate::record::Record;
use crate::{Answer, Backend, Device, Result, Solver, Source};

/// Only the devices with the most results for the gaps get a note.
const MAX_NOTES: usize = 3;

/// What else counts as a gap, besides having no answer.
#[derive(Debug, Clone, Default)]
pub struct CoverageOptions {
    /// An answer from another toolchain is a gap.
    pub fresh: bool,
    /// A winner is a gap unless a Search of at least this many candidates has finished.
    pub tuned: Option<u64>,
    /// Gives each gap the [line](ProblemCoverage::line) by which this tool tunes it.
    pub tool: Option<Tool>,
}

/// How well the stores cover a list of problems.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Coverage {
    /// The short name of the device that was asked about.
    pub device: String,
    /// Whether that device is known only from the stores, so that nothing can be tuned on it here.
    #[serde(skip)]
    pub is_recorded: bool,
    /// One entry for each problem, in order.
    pub problems: Vec<ProblemCoverage>,
    /// Why results that the stores have for the gaps do not count on this device, or else why finddb
    /// cannot fill the gaps by itself, in sentences.
    pub notes: Vec<String>,
}

impl Coverage {
    /// The gaps and then the covered problems, each with the most called first.
    pub fn gaps_first(&self) -> Vec<&ProblemCoverage> {
        let mut problems = Vec::from_iter(&self.problems);
        problems.sort_by_key(|it| (it.covered, Reverse(it.calls)));
        problems
    }
}

/// How well the stores cover one problem.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct ProblemCoverage {
    /// The problem's key.
    pub problem: String,
    /// How often the list calls it.
    pub calls: u64,
    /// Whether it has no gap.
    pub covered: bool,
    /// The kind of gap, if it has one.
    pub status: CoverageStatus,
    /// The stored answer, if there is one.
    #[serde(flatten, serialize_with = "json::answer")]
    pub answer: Option<Answer>,
    /// For a gap, the input of the chosen tool, unless that tool cannot run exactly this problem.
    pub line: Option<String>,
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
    /// The answer is from another toolchain, or only another toolchain has one.
    Stale,
    /// The winner's Search has not finished.
    Untuned,
}

impl Store {
    /// Judges each problem or call on the builder's device, under its settings. Only the rows of each
    /// solver's current version count: the one in the builder, or else the
    /// [named](Self::solver_version) one, or else the newest in the stores.
    pub fn coverage(
        &self,
        calls: &[impl Clone + Into<Call>],
        options: &CoverageOptions,
    ) -> Result<Coverage> {
        let stores = self.read_or_warn()?;
        let settings = self.builder.settings.clone().evals(options.tuned.unwrap_or(0)).patience(0);
        let db = self.handle(self.builder.clone().settings(settings), &stores.files())?;
        let (archive, shipping) = (self.archive()?, self.shipping(&stores.files())?);
        let (mut elsewhere, mut out_of_reach) = (BTreeMap::new(), 0);
        let mut ranges = Ranges::new(&stores, &archive);
        let judge = |Call { problem, count, .. }: Call| {
            let problem = &problem;
            let records = stores.records(problem.key())?;
            let current = shipping.current(problem.key(), &records);
            // On a recorded target any row may answer, even one of a solver that the host has dropped.
            let own = self.builder.solvers.as_ref();
            let applies = |solver: &Solver<'_>| solver.is_applicable(problem, db.device());
            let own = own.filter(|own| own.iter().any(applies));
            let current = without(&current, |row| {
                !row.imported && own.is_some_and(|own| own.get(&row.solver).is_none())
            });
            let Assessment { explanation: found, missing, is_tuned, .. } =
                Assessment::new(&db, &mut ranges, problem, &current)?;
            let has_rows = found.has_rows
                || rows(&records).any(|row| db.device().target.is_same_device(&row.target));
            let status = match &found.answer {
                None if found.passed_over.iter().any(|it| it.cause == Some("toolchain")) => {
                    CoverageStatus::Stale
                }
                None if has_rows => CoverageStatus::Unusable,
                None => CoverageStatus::Missing,
                Some(_) if !missing.is_empty() => CoverageStatus::Partial,
                Some(it) if options.fresh && it.source() == Source::Stale => CoverageStatus::Stale,
                Some(_) if options.tuned.is_some() && !is_tuned => CoverageStatus::Untuned,
                Some(_) => CoverageStatus::Covered,
            };
            if found.answer.is_none() {
                for place in unseen(&archive, db.device(), &records) {
                    *elsewhere.entry(place).or_insert(0) += 1;
                }
            }
            let covered = status == CoverageStatus::Covered;
            let is_hosts = problem.flops().is_none()
                || rows(&records)
                    .any(|row| !row.imported && archive.known.get(&row.solver).is_none());
            out_of_reach += usize::from(!covered && own.is_none() && is_hosts);
            let line = options.tool.filter(|_| !covered).and_then(|tool| tool.line(problem));
            let Explanation { problem, answer, .. } = found;
            Ok(ProblemCoverage { problem, calls: count, covered, status, answer, line })
        };
        let problems = calls.iter().cloned().map(Into::into).map(judge).collect::<Result<_>>()?;
        let device = db.device().target.device_name();
        let mut elsewhere = Vec::from_iter(elsewhere);
        elsewhere.sort_by_key(|&((is_here, _), count)| Reverse((is_here, count)));
        let notes = elsewhere.into_iter().take(MAX_NOTES).map(|((is_here, name), count)| {
            let gaps =
                if count == 1 { "1 gap has".to_owned() } else { format!("{count} gaps have") };
            match is_here {
                true => format!(
                    "{gaps} another tool's results for this device. finddb cannot run that tool's \
                     solvers, so they count only if you name the device: add --device {name}"
                ),
                false => format!(
                    "{gaps} results for {name}, and not for {device}: add --device \
                     {name} to count them"
                ),
            }
        });
        let mut notes: Vec<_> = notes.collect();
        if notes.is_empty() && out_of_reach > 0 {
            let gaps = if out_of_reach == 1 { "gap" } else { "gaps" };
            notes.push(format!(
                "finddb lacks the solvers for {out_of_reach} {gaps}: tune with the program or \
                 the spec that has them"
            ));
        }
        let is_recorded = db.device().backend == Backend::Recorded;
        Ok(Coverage { notes, device, is_recorded, problems })
    }
}

/// Returns the devices whose name would bring an answer, each with whether it is this one.
fn unseen(archive: &Archive, device: &Device, records: &[Record]) -> Vec<(bool, String)> {
    let places = archive.bests(records).into_iter().filter_map(|best| {
        let (answer, is_here) = (best.answer?, device.target.is_same_device(&best.device));
        let is_foreign = device.backend != Backend::Recorded
            && answer.build().is_some()
            && archive.known.get(answer.solver()).is_none();
        (!is_here || is_foreign).then(|| (is_here, best.device.device_name()))
    });
    places.collect()
}
