//! `finddb find`.

use std::collections::HashMap;

use anyhow::Result;
use clap::Args;

use super::flags::{PolicyFlags, SearchFlags};
use super::inputs::Workloads;
use super::results::{Outcome, TuneSession, print_table};
use super::{Globals, Status};
use crate::{Answer, FindMode, Settings, Source};

#[derive(Args)]
pub(super) struct Find {
    #[command(flatten)]
    inputs: Workloads,
    /// Ask for a Search, as `tune` does
    #[arg(long)]
    search: bool,
    #[command(flatten)]
    policy: PolicyFlags,
    #[command(flatten)]
    limits: SearchFlags,
}

impl Find {
    pub fn run(self, globals: &Globals) -> Result<Status> {
        let (calls, specs) = self.inputs.read_with_specs()?;
        let builder = specs.builder(globals, &globals.stage(self.limits.timeout)?);
        let mut settings = self.policy.settings().await_training(true);
        settings = self.limits.budget.into_iter().fold(settings, Settings::total_time_limit);
        let db = self.limits.open(builder, &settings)?;
        let session = TuneSession::new(globals, &db, self.limits.strategy.strategy(), calls.len())?;

        // A log repeats its problems thousands of times, and each must be enforced only once.
        let look_only = Settings::new().enforcement(false).mode(FindMode::Fast);
        let mut first_seen = HashMap::new();
        let mut outcomes: Vec<Outcome> = Vec::new();
        for call in &calls {
            let (problem, settings) = (&call.problem, session.within(call.workspace_limit));
            let outcome =
                match outcomes.get(*first_seen.entry(call.request()).or_insert(outcomes.len())) {
                    None => session.ask(problem, &settings, self.search)?,
                    Some(first) if first.answer.as_ref().is_ok_and(is_new_or_a_miss) => {
                        session.ask(problem, &look_only.or(&settings), false)?
                    }
                    Some(first) => {
                        session.bar.advance(None);
                        first.repeated()
                    }
                };
            if globals.json {
                outcome.print_json()?;
            }
            outcomes.push(outcome);
        }
        let status = session.finish(&outcomes);
        if !globals.json {
            print_table(&outcomes, "source", |_, answer| answer.source().to_string())?;
        }
        Ok(status)
    }
}

/// Whether a repeat is looked up: it would read differently, or must be counted.
fn is_new_or_a_miss(answer: &Answer) -> bool {
    answer.measured() > 0 || matches!(answer.source(), Source::Predicted | Source::Default)
}
