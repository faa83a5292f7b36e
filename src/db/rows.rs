//! Rows as a host reads them, and timings that a host made itself.

use itertools::Itertools;

use super::journal::CallJournal;
use super::{FindDb, Request};
use crate::error::{Result, invalid, require};
use crate::outcome::is_usable;
use crate::search::{CandidateTiming, Journal};
use crate::select::binding::tolerance_of;
use crate::select::ranking::Ranking;
use crate::select::verdict::{self, Findings};
use crate::store::{ALL_PROBLEMS, Depth, pages};
use crate::{Backend, Config, FailureKind, Target, Tolerance};

/// A stored measurement that still counts.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Row<'a> {
    /// The problem's key.
    pub problem: &'a str,
    /// What it was measured on.
    pub target: &'a Target,
    /// The solver's name.
    pub solver: &'a str,
    /// The config's text. An imported row may have none.
    pub config: Option<&'a str>,
    /// The time in milliseconds, unless it failed or was imported without one.
    pub time_ms: Option<f64>,
    /// The samples behind the time, outliers included.
    pub samples: &'a [f32],
    /// The bytes of workspace.
    pub workspace: u64,
    /// Whether the output was compared with a reference.
    pub checked: bool,
    /// The largest absolute and the largest relative error that the check saw.
    pub errors: Option<(f64, f64)>,
    /// The tolerance that the output was judged by, if the request set one.
    pub tolerance: Option<Tolerance>,
    /// The written buffers that were not compared element by element.
    pub uncompared: &'a [String],
    /// The solver's [version](crate::Solver::version_text).
    pub version: Option<&'a str>,
    /// How it failed.
    pub failure: Option<FailureKind>,
    /// Why it failed, or what else an imported row said.
    pub note: Option<&'a str>,
    /// Seconds since 1970.
    pub date: Option<i64>,
    /// Whether it is in a system store.
    pub is_system: bool,
}

impl FindDb {
    /// Visits the measurements of every target, store by store and in the order of the keys.
    pub fn each_row(&self, mut visit: impl FnMut(Row<'_>)) -> Result<()> {
        for (layer, store) in self.layers().iter().enumerate() {
            for problem in pages(&[store], |key| key != ALL_PROBLEMS).flatten_ok() {
                let (problem, rows) = problem?;
                for row in rows.into_iter().flat_map(|it| it.into_record().measurements) {
                    visit(Row {
                        problem: &problem,
                        target: &row.target,
                        solver: &row.solver,
                        config: row.config.as_deref(),
                        time_ms: row.time_ms,
                        samples: &row.samples,
                        workspace: row.workspace,
                        checked: row.checked,
                        errors: row.terms().errors,
                        tolerance: tolerance_of(&row),
                        uncompared: row.terms().uncompared.as_deref().unwrap_or_default(),
                        version: row.terms().version.as_deref(),
                        failure: row.failure,
                        note: row.note.as_deref(),
                        date: row.date,
                        is_system: layer > 0,
                    });
                }
            }
        }
        Ok(())
    }
}

impl Request<'_> {
    /// Stores times, in milliseconds, that the host took of one of the request's solvers.
    /// `checked` says that the host found the output right.
    ///
    /// Two or more samples compete with the winner at once. A lone one may be luck, so it
    /// displaces no config of its solver that was timed more often.
    pub fn record(self, solver: &str, config: &Config, ms: &[f32], checked: bool) -> Result<()> {
        self.guarded(|| {
            let (shared, problem) = (&*self.db.shared, self.problem);
            let settings = self.effective_settings();
            let query = self.query(&settings)?;
            let (name, device) = (solver, query.device);
            require!(device.backend != Backend::Recorded, "{} is a recorded target", device.name);
            let solver =
                query.solvers.get(name).ok_or_else(|| invalid!("unknown solver `{name}`"))?;
            require!(solver.is_applicable(problem, device), "{name} does not apply to {problem}");
            let admitted = solver.space_for(problem, device).admit(config);
            let config = admitted.ok_or_else(|| invalid!("`{config}` is no config of {name}"))?;
            require!(
                !ms.is_empty() && ms.iter().all(|&ms| is_usable(ms.into())),
                "a timing needs samples, all finite and above zero"
            );

            require!(!shared.layers.is_frozen, "strict replay stores nothing");

            let records = shared.layers.records(problem.key(), Depth::Whole)?;
            let row = CallJournal::new(shared, query, None).record(
                &query.candidate(solver, config)?,
                Ok(CandidateTiming {
                    samples: ms.into(),
                    check: crate::Check::new(checked),
                    ..CandidateTiming::default()
                }),
            )?;
            if !row.is_confirmed() {
                return Ok(());
            }
            let findings = Findings {
                default: None,
                finalists: vec![row],
                searches: Vec::new(),
                incumbent: Ranking::new(&query, &records).winner().and_then(|pick| pick.row),
                was_barred: &|_| false,
                is_verified: false,
                superseded: Vec::new(),
                // One timing says nothing about the solver's other configs, so they keep their ranks.
                is_cut: true,
            };
            shared.decide(problem, verdict::conclude(&query, &records[0], &findings))
        })
    }
}
