//! What each task of the array runs.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Parser;

use super::RESULTS;
use super::ledger::Ledger;
use super::plan::Plan;
use crate::FindDb;
use crate::cli::tune::TuneFlags;
use crate::cli::{Globals, Status};
use crate::gemm::ProblemFactory;
use crate::tune::{Call, Outcome, Workload};

#[derive(Parser)]
#[command(name = "finddb campaign ... --", no_binary_name = true, args_override_self = true)]
pub(super) struct Flags {
    #[command(flatten)]
    globals: Globals,
    #[command(flatten)]
    tune: TuneFlags,
}

impl Flags {
    /// Fails for what every task would fail for.
    pub fn read(words: &[String]) -> Result<Self> {
        let flags = Self::try_parse_from(words).map_err(|error| {
            let text = error.to_string();
            anyhow!("after `--`: {}", text.lines().next().unwrap_or("").replace("error: ", ""))
        })?;
        let Globals { db, shared_dir, strict, .. } = &flags.globals;
        ensure!(
            db.is_none() && shared_dir.is_none() && !strict,
            "tasks write to the campaign's directory: the user store is named before `--`"
        );
        flags.tune.tuner(&flags.globals).map(drop)?;
        Ok(flags)
    }
}

/// Tunes the task's problems that are not finished.
pub(super) fn run(directory: &Path, plan: &Plan, task: usize) -> Result<Status> {
    let keys = plan.tasks.get(task).with_context(|| format!("there is no task {task}"))?;
    if let Err(error) = std::env::set_current_dir(&plan.folder) {
        log::warn!("cannot work in {}: {error}", plan.folder);
    }
    let Flags { mut globals, tune } = Flags::read(&plan.flags)?;
    globals.db = Some(directory.join(RESULTS));
    let mut workload = Workload::read(&plan.specs, &ProblemFactory::new())?;

    let ledger = Ledger::of(directory, task);
    let finished = ledger.read()?.finished;
    let open = keys.iter().filter(|(key, limit, _)| !finished.contains_key(&(key.clone(), *limit)));
    let calls = open.map(|&(ref key, workspace_limit, count)| {
        let mut call = Call::from(key.parse::<crate::Problem>()?);
        (call.count, call.workspace_limit) = (count, workspace_limit);
        Ok(call)
    });
    workload.calls = calls.collect::<Result<_>>()?;
    let note = |db: &FindDb, call: &Call, outcome: &Outcome, is_interrupted: bool| {
        // No problem counts as finished before its results have left the node.
        db.flush()?;
        let is_whole = outcome.answer.is_ok() && !outcome.is_unfinished();
        ledger.add(call, outcome, is_whole || !is_interrupted)
    };
    tune.run(&globals, &workload, &note)
}
