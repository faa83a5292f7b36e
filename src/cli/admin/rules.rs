//! `db-admin ban`, `pin`, `unban`, `unpin` and `rules`.

use std::iter::zip;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::diff;
use super::filter::FilterFlags;
use crate::admin::{RuleKind, RuleScope};
use crate::cli::lines::{Lines, Top, counted, outcome};
use crate::cli::output::word;
use crate::cli::{Globals, inputs, progress};

/// What a rule is about. `--device` limits it to one device.
#[derive(Args)]
struct Subject {
    /// The solver, by name or number
    solver: String,
    /// The problems: files, `-`, keys or driver commands [default: every problem]
    #[arg(value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    /// One config, as `show` prints it [default: the whole solver]
    #[arg(long)]
    config: Option<String>,
}

#[derive(Args)]
pub(in crate::cli) struct Impose {
    #[command(flatten)]
    subject: Subject,
    /// Why, for `explain` and `rules` to show
    #[arg(long, default_value = "", hide_default_value = true, value_name = "TEXT")]
    reason: String,
    /// Accept a solver or config that no store has seen
    #[arg(long)]
    force: bool,
    /// List the winners that would change, the worst first, and change nothing
    #[arg(long, short = 'n')]
    dry_run: bool,
    #[command(flatten)]
    top: Top,
}

#[derive(Args)]
pub(in crate::cli) struct Lift {
    #[command(flatten)]
    subject: Subject,
    /// Also the narrower rules: for single problems, configs or devices
    #[arg(long)]
    all: bool,
}

impl Subject {
    fn scope(self, globals: &Globals, force: bool) -> Result<RuleScope> {
        let Self { solver, inputs, config } = self;
        let (problems, device) = (inputs::read_if_any(&inputs)?, globals.device.clone());
        Ok(RuleScope { solver, config, problems, device, force })
    }
}

impl Impose {
    pub fn run(self, globals: &Globals, kind: RuleKind) -> Result<()> {
        let (scope, store) = (self.subject.scope(globals, self.force)?, globals.store()?);
        let change = (self.dry_run || !globals.quiet).then(|| store.preview(kind, &scope));
        let change = change.transpose()?.unwrap_or_default();
        let winners = counted(change.diffs.len(), "winner");
        if self.dry_run {
            diff::print(globals, &change, self.top, "no stored winner would change")?;
            if !change.diffs.is_empty() && !globals.quiet {
                progress::note(format_args!("would change {winners}: {}", diff::summary(&change)));
            }
            return Ok(());
        }
        let (done, rules) = match kind {
            RuleKind::Ban => ("banned", store.ban(&scope, &self.reason)?),
            RuleKind::Pin => ("pinned", store.pin(&scope, &self.reason)?),
        };
        rules.iter().try_for_each(|rule| outcome(globals, rule, format!("{done} {rule}")))?;
        if !change.diffs.is_empty() {
            let remedy = format!("`db-admin un{}` takes this back.", word(kind));
            progress::note(format_args!("changed {winners}: {}\n{remedy}", diff::summary(&change)));
        }
        Ok(())
    }
}

impl Lift {
    pub fn run(self, globals: &Globals, kind: RuleKind) -> Result<()> {
        let (scope, store) = (self.subject.scope(globals, false)?, globals.store()?);
        let lifted = match kind {
            RuleKind::Ban => store.unban(&scope, self.all)?,
            RuleKind::Pin => store.unpin(&scope, self.all)?,
        };
        let done = format!("lifted the {} on", word(kind));
        lifted.iter().try_for_each(|rule| outcome(globals, rule, format!("{done} {rule}")))
    }
}

pub(super) fn list(globals: &Globals, filter: FilterFlags) -> Result<()> {
    let headings = ["rule", "solver", "problem", "device", "config", "store", "reason"];
    let mut lines = Lines::new(globals);
    for it in globals.store()?.rules(&filter.filter(globals))? {
        let [problem, device, config] =
            [&it.problem, &it.device, &it.config].map(|it| it.as_deref().unwrap_or("(all)"));
        let cells = [&word(it.kind), &it.solver, problem, device, config, it.store, &it.reason];
        lines.add(problem, &it, || zip(headings, cells.map(str::to_owned)).collect())?;
    }
    lines.finish("no ban or pin matches")
}
