//! `finddb tune`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use itertools::Itertools;

use super::flags::{PolicyFlags, SearchFlags};
use super::inputs::Workloads;
use super::progress::{self, START};
use super::results::{Reporter, print_table};
use super::{Globals, Status, output};
use crate::FindDb;
use crate::tune::{Call, Event, Outcome, Shard, Summary, Tuner, Workload};

#[derive(Args)]
pub(super) struct Tune {
    #[command(flatten)]
    inputs: Workloads,
    #[command(flatten)]
    flags: TuneFlags,
    /// Take only share I of N, counted from 0 and split evenly by cost
    #[arg(long, value_name = "I/N", help_heading = "Search")]
    shard: Option<Shard>,
}

/// The flags that a campaign passes on to its tasks.
#[derive(Args)]
pub(super) struct TuneFlags {
    /// Have this MIOpenDriver tune each convolution, and import what it finds
    #[arg(long, value_name = "PROGRAM", conflicts_with = "budget")]
    #[arg(help_heading = "Search")]
    miopen_driver: Option<PathBuf>,
    #[command(flatten)]
    limits: SearchFlags,
    #[command(flatten)]
    policy: PolicyFlags,
}

/// Hears of each outcome as it comes, and of whether the run had been interrupted by then.
type Listener<'l> = &'l (dyn Fn(&FindDb, &Call, &Outcome, bool) -> Result<()> + Sync);

impl Tune {
    pub fn run(self, globals: &Globals) -> Result<Status> {
        let workload = self.inputs.read()?;
        workload.check_ranges(&self.flags.limits.settings(), true)?;
        let shard = self.shard.map(|shard| workload.shard(shard));
        self.flags.run(globals, &shard.unwrap_or(workload), &|_, _, _, _| Ok(()))
    }
}

impl TuneFlags {
    pub fn tuner(&self, globals: &Globals) -> Result<Tuner<'static>> {
        let builder = self.limits.configure(globals.builder(), &self.policy.settings())?;
        let tuner = Tuner::new(builder).strategy(self.limits.strategy.strategy());
        // The budget is for the whole command, so the time spent reading the inputs counts.
        let left = self.limits.budget.map(|budget| budget.saturating_sub(START.elapsed()));
        let tuner = left.into_iter().fold(tuner, Tuner::budget);
        let mut driver = self.miopen_driver.as_deref().into_iter();
        driver.try_fold(tuner, Tuner::miopen_driver).context("--miopen-driver")
    }

    pub fn run(
        &self,
        globals: &Globals,
        workload: &Workload,
        on_outcome: Listener<'_>,
    ) -> Result<Status> {
        let workload = workload.distinct();
        let reporter = Reporter::new(globals, workload.calls.len(), self.limits.budget)?;
        let listener = |event: Event<'_>| {
            reporter.report(event, || match event {
                Event::Finished(at, outcome, db) => {
                    on_outcome(db, &workload.calls[at], outcome, reporter.is_interrupted())
                }
                Event::Ended(summary) if !globals.json => {
                    print_summary(summary)?;
                    let is_budgeted = self.limits.budget.is_some() && !reporter.is_interrupted();
                    if is_budgeted && !globals.quiet {
                        explain_empty_budget(summary);
                    }
                    Ok(())
                }
                _ => Ok(()),
            });
        };
        let tuner = self.tuner(globals)?.on_event(&listener).cancel_on(&reporter.interrupted);
        reporter.finish(tuner.tune(&workload))
    }
}

fn print_summary(summary: &Summary) -> Result<()> {
    print_table(&summary.outcomes, ">gain", |outcome, _| {
        outcome.gain.map_or_else(|| "-".to_owned(), |gain| format!("{gain:.2}x"))
    })?;
    // The sizes of one range have the same boundaries.
    let ranges = summary.outcomes.iter().filter(|it| !it.boundaries.is_empty());
    for Outcome { problem, boundaries, .. } in ranges.unique_by(|it| &it.boundaries) {
        output::line("")?;
        output::line(format_args!("The range of {problem}:"))?;
        let rows = boundaries.iter().map(|(sizes, solver, config)| {
            vec![
                sizes.start().to_string(),
                sizes.end().to_string(),
                solver.clone(),
                config.to_string(),
            ]
        });
        output::table(&[">from", ">to", "winner", "config"], rows)?;
    }
    output::line("")?;
    Ok(output::line(totals(summary))?)
}

fn explain_empty_budget(Summary { outcomes, device, .. }: &Summary) {
    if outcomes.iter().all(|it| it.measured == 0) && outcomes.iter().any(Outcome::is_unfinished) {
        progress::note(format_args!(
            "note: the budget ended before any candidate had been checked and timed on {}. Its \
             code must compile and the reference output must be computed first, all within the \
             budget. Give a larger --budget, or tune these problems on a faster device.",
            device.name
        ));
    }
}

fn totals(Summary { outcomes, device, device_count, .. }: &Summary) -> String {
    let count = |test: fn(&Outcome) -> bool| outcomes.iter().filter(|it| test(it)).count();
    let times = if *device_count > 1 { format!("{device_count} x ") } else { String::new() };
    let mut text = format!(
        "{} of {} problems answered on {times}{}; {} candidates measured in {:.1} s",
        count(|it| it.answer.is_ok()),
        outcomes.len(),
        device.name,
        outcomes.iter().map(|it| it.measured).sum::<usize>(),
        START.elapsed().as_secs_f64(),
    );
    let gains: Vec<_> = outcomes.iter().filter_map(|it| it.gain).map(f64::ln).collect();
    if !gains.is_empty() {
        let mean = (gains.iter().sum::<f64>() / gains.len() as f64).exp();
        text += &format!("; {mean:.2}x over default configs (geometric mean)");
    }
    let is_guess = |it: &Outcome| it.answer.as_ref().is_ok_and(|it| it.source().is_guess());
    if let guesses @ 1.. = count(is_guess) {
        text += &format!("; {guesses} only guessed");
    }
    match count(Outcome::is_unfinished) {
        0 => text,
        unfinished => format!("{text}; {unfinished} unfinished: run again to continue"),
    }
}
