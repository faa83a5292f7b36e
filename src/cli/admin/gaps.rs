//! `db-admin misses`, `coverage` and `stale`, which find what needs tuning.

use std::iter::zip;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use itertools::join;

use super::filter::{FilterFlags, VersionFlags};
use crate::Builder;
use crate::admin::{self, CoverageOptions, Miss, ProblemCoverage, Tool};
use crate::cli::flags::{PolicyFlags, RangeFlag, ToolchainFlag};
use crate::cli::inputs::{self, Workloads};
use crate::cli::lines::{Cell, Lines, Top, counted};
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
    range: RangeFlag,
    #[command(flatten)]
    filter: FilterFlags,
}

impl Misses {
    pub fn run(self, globals: &Globals) -> Result<()> {
        let store = admin::Store::open(globals.builder().settings(self.range.settings()))?;
        let misses = store.misses(&self.filter.filter(globals))?;
        let shown: Vec<_> = misses.iter().filter(|miss| self.all || !miss.answered).collect();
        for miss in &shown {
            if globals.json { output::json(miss) } else { output::input_line(miss_line(miss)) }?;
        }
        if shown.is_empty() && !globals.json {
            output::line(Workload::EMPTY_LIST)?;
        }
        let hidden = misses.len() - shown.len();
        if self.clear {
            store.forget_misses(&misses)?;
        } else if hidden > 0 && !globals.quiet {
            progress::note(format_args!("{hidden} answered since: --all lists them too"));
        }
        Ok(())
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
    inputs: Workloads,
    /// An answer from another toolchain is a gap too
    #[arg(long)]
    fresh: bool,
    /// A winner whose Search has not finished is a gap too
    #[arg(long)]
    tuned: bool,
    /// The count that --tuned asks of a Search [default: any]
    #[arg(long, value_name = "N", requires = "tuned")]
    evals: Option<u64>,
    /// Print only the keys of the gaps, the most called first, which `tune` takes as input
    #[arg(long)]
    keys: bool,
    /// Print only the gaps, as input for miopen-driver, hipblaslt-bench or tunableop-untuned
    #[arg(long = "as", value_name = "TOOL", conflicts_with = "keys")]
    tool: Option<Tool>,
    #[command(flatten)]
    top: Top,
    #[command(flatten)]
    toolchain: ToolchainFlag,
    #[command(flatten)]
    versions: VersionFlags,
    #[command(flatten)]
    range: RangeFlag,
    #[command(flatten)]
    policy: PolicyFlags,
}

impl Coverage {
    pub fn run(self, globals: &Globals) -> Result<Status> {
        let workload = self.inputs.read()?;
        let settings = self.range.settings().or(&self.policy.settings());
        workload.check_ranges(&settings, false)?;
        let builder = self.toolchain.apply(globals.builder()).settings(settings);
        let store = self.versions.apply(admin::Store::open(with_specs(builder, &workload)?)?);
        let tuned = self.tuned.then_some(self.evals.unwrap_or(0));
        let options = CoverageOptions { fresh: self.fresh, tuned, tool: self.tool };
        let coverage = store.coverage(&inputs::distinct_calls(workload), &options)?;

        let is_bare = self.keys || self.tool.is_some() && !globals.json;
        let mut lines = Lines::new(globals).keys_only(is_bare).top(self.top);
        let problems = match lines.keeps_given_order() {
            true => coverage.problems.iter().collect(),
            false => coverage.gaps_first(),
        };
        let mut left_out = Vec::new();
        for it in problems.into_iter().filter(|it| !(is_bare && it.covered)) {
            match &it.line {
                None if self.tool.is_some() && is_bare => left_out.push(&it.problem),
                line => lines.add(line.as_ref().unwrap_or(&it.problem), it, || cells(it))?,
            }
        }
        lines.finish("the list has no problems")?;
        if let Some((tool, example)) = self.tool.zip(left_out.first()) {
            let (count, tool) = (counted(left_out.len(), "gap"), tool.name());
            progress::note(format_args!(
                "warning: left out {count} that {tool} cannot express, such as {example}"
            ));
        }
        let has_gaps = coverage.problems.iter().any(|it| !it.covered);
        if !globals.quiet {
            progress::note(totals(&coverage));
            coverage.notes.iter().for_each(|note| progress::note(format_args!("note: {note}")));
            if has_gaps && coverage.notes.is_empty() && !is_bare && !globals.json {
                let how = match coverage.is_recorded {
                    true => {
                        "list them with --keys or --as, and tune them on a machine that has this device"
                    }
                    false => {
                        "add --keys and pipe them to `finddb tune -`, or add --as for another tuner"
                    }
                };
                progress::note(format_args!("To fill the gaps, {how}."));
            }
        }
        Ok(if has_gaps { Status::Gaps } else { Status::Done })
    }
}

fn cells(it: &ProblemCoverage) -> Vec<Cell> {
    let answer = it.answer.as_ref();
    vec![
        ("problem", it.problem.clone()),
        ("status", word(it.status)),
        (">calls", it.calls.to_string()),
        ("?winner", answer.map_or("-", |answer| answer.solver()).to_owned()),
        ("?>time (ms)", figure(answer.and_then(|answer| answer.time_ms()))),
        ("?build", answer.map(output::build).unwrap_or_default()),
    ]
}

fn totals(admin::Coverage { problems, device, .. }: &admin::Coverage) -> String {
    let covered = || problems.iter().filter(|it| it.covered);
    let (count, all) = (covered().count(), counted(problems.len(), "problem"));
    let text = format!("{count} of {all} covered on {device}");
    if problems.iter().all(|it| it.calls == 1) {
        return text;
    }
    let answered: u128 = covered().map(|it| u128::from(it.calls)).sum();
    let all: u128 = problems.iter().map(|it| u128::from(it.calls)).sum();
    format!("{text}, which get {answered} of {all} calls ({}%)", answered * 100 / all.max(1))
}

#[derive(Args)]
pub(in crate::cli) struct Stale {
    /// Specs whose kernels or programs count as current
    #[arg(value_name = "SPEC")]
    specs: Vec<PathBuf>,
    /// Print only the problems' keys, which `tune` takes as input
    #[arg(long)]
    keys: bool,
    #[command(flatten)]
    top: Top,
    #[command(flatten)]
    versions: VersionFlags,
    #[command(flatten)]
    filter: FilterFlags,
}

impl Stale {
    pub fn run(self, globals: &Globals) -> Result<()> {
        let specs = Workload::read(&self.specs, &ProblemFactory::new())?;
        ensure!(specs.spec_paths().len() == self.specs.len(), "stale takes only specs as inputs");
        let store = admin::Store::open(with_specs(globals.builder(), &specs)?)?;
        let stale = self.versions.apply(store).stale(&self.filter.filter(globals))?;
        let mut lines = Lines::new(globals).keys_only(self.keys).top(self.top);
        let headings = ["problem", "solvers", "measured with"];
        for it in &stale.problems {
            let version = it.outdated.then_some("another solver version");
            let causes = it.toolchains.iter().map(String::as_str).chain(version);
            let cells = [it.problem.clone(), join(&it.solvers, ", "), join(causes, "; ")];
            lines.add(&it.problem, it, || zip(headings, cells).collect())?;
        }
        lines.finish(&format!("nothing is stale for {}", stale.target))
    }
}

/// Adds the solvers of the inputs' specs, so that rows are judged by the source as it is now.
pub(super) fn with_specs(builder: Builder, inputs: &Workload) -> Result<Builder> {
    Ok(if inputs.spec_paths().is_empty() { builder } else { inputs.configure(builder)? })
}
