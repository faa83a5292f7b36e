//! `db-admin coverage`.

use anyhow::Result;
use clap::Args;
use serde_json::json;

use super::lines::{Lines, counted};
use super::list::answer_json;
use super::stores::{self, Stores};
use crate::Source;
use crate::admin::explain::Explanation;
use crate::cli::flags::PolicyFlags;
use crate::cli::inputs::Inputs;
use crate::cli::output::{self, figure};
use crate::cli::{Globals, Status, progress};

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
    policy: PolicyFlags,
}

impl Coverage {
    pub fn run(self, globals: &Globals) -> Result<Status> {
        let problems = super::distinct(self.inputs.read()?);
        let stores = Stores::open_or_empty(globals)?;
        stores.note_if_empty(globals);
        let settings = self.policy.settings().evals(self.evals.unwrap_or(0)).patience(0);
        let db = stores::handle(globals, &stores.files(), settings)?;
        let headings = &["problem", "status", "winner", ">time (ms)"];
        let mut lines = Lines::new(globals, headings).keys_only(self.keys);
        let mut gaps = 0;
        for problem in &problems {
            let key = problem.key();
            let explanation = Explanation::new(&db, problem, &stores.records(key)?)?;
            let (gap, answer) = (self.gap(&explanation), explanation.answer.as_ref());
            gaps += usize::from(gap.is_some());
            if self.keys && gap.is_none() {
                continue;
            }
            let status = gap.unwrap_or("covered");
            let line = json!({ "problem": key, "covered": gap.is_none(), "status": status });
            lines.add(
                key,
                || output::joined([line, answer_json(answer)]),
                || {
                    let solver = answer.map_or("-", |it| it.solver());
                    let time = figure(answer.and_then(|it| it.time_ms()));
                    vec![key.to_owned(), status.to_owned(), solver.to_owned(), time]
                },
            )?;
        }
        lines.finish("")?;
        if !globals.quiet {
            let (all, device) = (problems.len(), db.device().target.device_name());
            let covered = all - gaps;
            progress::note(format_args!(
                "{covered} of {} covered on {device}",
                counted(all, "problem")
            ));
        }
        Ok(if gaps > 0 { Status::Gaps } else { Status::Done })
    }

    fn gap(&self, explanation: &Explanation) -> Option<&'static str> {
        match &explanation.answer {
            None if explanation.has_rows => Some("unusable"),
            None => Some("missing"),
            Some(_) if !explanation.missing.is_empty() => Some("partial"),
            Some(answer) if self.fresh && answer.source() == Source::Stale => Some("stale"),
            Some(_) => (self.tuned && !explanation.is_tuned).then_some("untuned"),
        }
    }
}
