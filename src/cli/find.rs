//! `finddb find`.

use anyhow::Result;
use clap::Args;

use super::flags::{PolicyFlags, SearchFlags, ToolchainFlag};
use super::inputs::Workloads;
use super::results::{Reporter, print_table};
use super::{Globals, Status};
use crate::tune::{Event, Tuner};

#[derive(Args)]
pub(super) struct Find {
    #[command(flatten)]
    inputs: Workloads,
    /// Ask for a Search, as `tune` does
    #[arg(long, help_heading = None)]
    search: bool,
    #[command(flatten)]
    toolchain: ToolchainFlag,
    #[command(flatten)]
    policy: PolicyFlags,
    #[command(flatten)]
    limits: SearchFlags,
}

impl Find {
    pub fn run(self, globals: &Globals) -> Result<Status> {
        let workload = self.inputs.read()?;
        workload.check_ranges(&self.limits.settings(), false)?;
        let settings = self.policy.settings().await_training(true);
        let tuner =
            Tuner::new(self.limits.configure(self.toolchain.apply(globals.builder()), &settings)?);
        let tuner = self.limits.budget.into_iter().fold(tuner, Tuner::budget);
        let reporter = Reporter::new(globals, workload.calls.len(), self.limits.budget)?;
        let listener = |event: Event<'_>| {
            reporter.report(event, || match event {
                Event::Ended(summary) if !globals.json => {
                    Ok(print_table(&summary.outcomes, "source", |_, it| it.source().to_string())?)
                }
                _ => Ok(()),
            });
        };
        let tuner = tuner.strategy(self.limits.strategy.strategy()).on_event(&listener);
        reporter.finish(tuner.cancel_on(&reporter.interrupted).find(&workload, self.search))
    }
}
