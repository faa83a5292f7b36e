//! `db-admin misses`, `coverage` and `stale`, which find what needs tuning.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use itertools::join;

use super::filter::{FilterFlags, VersionFlags};
use super::lines::{Lines, counted, outcome};
use crate::Builder;
use crate::admin::{self, CoverageOptions, Miss};
use crate::cli::flags::PolicyFlags;
use crate::cli::inputs::{self, Inputs};
use crate::cli::output::{self, word};
use crate::cli::{Globals, Status, progress};
use crate::gemm::ProblemFactory;
use crate::tune::Workload;
use crate::units::figure;

#[derive(Args)]
pub(in crate::cli) struct Misses {
    /// Include those that have an answer by now, as after a host's own Find
    #[arg(long)]
    all: bool,
    /// Forget the misses that the filters take, answered or not, once they are printed
    #[arg(long)]
    clear: bool,
    #[command(flatten)]
    filter: FilterFlags,
}

impl Misses {
    pub fn run(self, globals: &Globals) -> Result<Status> {
        let store = globals.store()?;
        let misses = store.misses(&self.filter.filter(globals))?;
        let shown: Vec<_> = misses.iter().filter(|miss| self.all || !miss.answered).collect();
        shown.iter().try_for_each(|miss| outcome(globals, miss, miss_line(miss)))?;
        if shown.is_empty() && !globals.json {
            output::line(Workload::EMPTY_LIST)?;
        }
        let hidden = misses.len() - shown.len();
        if self.clear {
            store.forget_misses(&misses)?;
        } else if hidden > 0 && !globals.quiet {
            progress::note(format_args!("{hidden} answered since: --all lists them too"));
        }
        Ok(Status::Done)
    }
}

/// All but the key is in a comment, so that `tune` takes the lines as they are.
fn miss_line(miss: &Miss) -> String {
    let times = counted(miss.count as usize, "look-up");
    let mut line = format!("{}  # {times} on {}", miss.problem, miss.device);
    line.extend(miss.workspace_limit.map(|limit| format!(" --workspace-limit {limit}")));
    line.extend(miss.deterministic.then_some(" --deterministic"));
    line.extend(miss.answered.then_some(", answered since"));
    line
}

#[derive(Args)]
pub(in crate::cli) struct Coverage {
    #[command(flatten)]
    inputs: Inputs,
    /// An answer from another toolchain is a gap too
    #[arg(long)]
    fresh: bool,
    /// A winner whose Search has not finished is a gap too
    #[arg(long)]
    tuned: bool,
    /// The count that --tuned asks of a Search [default: any]
    #[arg(long, value_name = "N", requires = "tuned")]
    evals: Option<u64>,
    /// Print only the keys of the gaps, which `tune` takes as input
    #[arg(long)]
    keys: bool,
    #[command(flatten)]
    versions: VersionFlags,
    #[command(flatten)]
    policy: PolicyFlags,
}

impl Coverage {
    pub fn run(self, globals: &Globals) -> Result<Status> {
        let workload = self.inputs.workload()?;
        let builder = with_specs(globals.builder().settings(self.policy.settings()), &workload)?;
        let store = self.versions.apply(admin::Store::open(builder)?);
        let problems = inputs::distinct_problems(workload);
        let tuned = self.tuned.then_some(self.evals.unwrap_or(0));
        let coverage = store.coverage(&problems, &CoverageOptions { fresh: self.fresh, tuned })?;
        let headings = &["problem", "status", "winner", ">time (ms)"];
        let mut lines = Lines::new(globals, headings).keys_only(self.keys);
        for it in coverage.problems.iter().filter(|it| !(self.keys && it.covered)) {
            lines.add(&it.problem, it, || {
                let solver = it.answer.as_ref().map_or("-", |answer| answer.solver());
                let time = figure(it.answer.as_ref().and_then(|answer| answer.time_ms()));
                vec![it.problem.clone(), word(it.status), solver.to_owned(), time]
            })?;
        }
        lines.finish("")?;
        let covered = coverage.problems.iter().filter(|it| it.covered).count();
        if !globals.quiet {
            let all = counted(problems.len(), "problem");
            progress::note(format_args!("{covered} of {all} covered on {}", coverage.device));
        }
        Ok(if covered < problems.len() { Status::Gaps } else { Status::Done })
    }
}

#[derive(Args)]
pub(in crate::cli) struct Stale {
    /// Specs whose kernels or programs count as current
    #[arg(value_name = "SPEC")]
    specs: Vec<PathBuf>,
    /// Print only the problems' keys, which `tune` takes as input
    #[arg(long)]
    keys: bool,
    /// The toolchains that contain this text count as current [default: the device's]
    #[arg(long, value_name = "TEXT")]
    toolchain: Option<String>,
    #[command(flatten)]
    versions: VersionFlags,
    #[command(flatten)]
    filter: FilterFlags,
}

impl Stale {
    pub fn run(self, globals: &Globals) -> Result<Status> {
        let specs = Workload::read(&self.specs, &ProblemFactory::new())?;
        ensure!(specs.spec_paths().len() == self.specs.len(), "stale takes only specs as inputs");
        let store = admin::Store::open(with_specs(globals.builder(), &specs)?)?;
        let stale = self
            .versions
            .apply(store)
            .stale(&self.filter.filter(globals), self.toolchain.as_deref())?;
        let mut lines =
            Lines::new(globals, &["problem", "solvers", "measured with"]).keys_only(self.keys);
        for it in &stale.problems {
            let version = it.outdated.then_some("another solver version");
            let causes = it.toolchains.iter().map(String::as_str).chain(version);
            let cells = || vec![it.problem.clone(), join(&it.solvers, ", "), join(causes, "; ")];
            lines.add(&it.problem, it, cells)?;
        }
        lines.finish(&format!("nothing is stale for {}", stale.target))?;
        Ok(Status::Done)
    }
}

/// Adds the solvers of the inputs' specs, so that rows are judged by the source as it is now.
fn with_specs(builder: Builder, inputs: &Workload) -> Result<Builder> {
    Ok(if inputs.spec_paths().is_empty() { builder } else { inputs.configure(builder)? })
}
