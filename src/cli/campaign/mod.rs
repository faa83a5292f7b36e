//! `finddb campaign`: a list, tuned by a job array on Slurm.

mod ledger;
mod plan;
mod slurm;
mod task;
mod watch;

use std::fs::File;
use std::iter::zip;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use serde_json::json;

use self::ledger::Ledger;
use self::plan::Plan;
use self::slurm::Jobs;
use self::watch::{CampaignState, Watch};
use super::lines::{Lines, outcome};
use super::{Globals, Status, progress, signals};
use crate::admin::Store;
use crate::gemm::ProblemFactory;
use crate::tune::{Call, Workload};
use crate::units::parse_duration;

/// The shared directory within a campaign's.
const RESULTS: &str = "results";
const DEFAULT_TASKS: usize = 8;

#[derive(Args)]
pub(super) struct Campaign {
    /// What to tune, as for `tune`. With none, the campaign in DIR goes on
    #[arg(value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    /// A directory that all nodes see, for the campaign's plan, logs and results
    #[arg(long, value_name = "DIR")]
    dir: PathBuf,
    /// How many tasks the array has [default: 8]
    #[arg(long, value_name = "N", requires = "inputs")]
    tasks: Option<NonZero<usize>>,
    /// An option of sbatch, as in --sbatch=--time=30; may be repeated
    #[arg(long, value_name = "OPTION", allow_hyphen_values = true)]
    sbatch: Vec<String>,
    /// How often a task that gets nothing done is submitted again
    #[arg(long, default_value_t = 2, value_name = "N")]
    retries: u32,
    /// How often to ask Slurm
    #[arg(long, value_parser = parse_duration, default_value = "10s", value_name = "TIME")]
    poll: Duration,
    /// Submit what is unfinished, merge what there is, and do not wait
    #[arg(long)]
    detach: bool,
    /// Only show how far each task is
    #[arg(long, conflicts_with_all = ["inputs", "detach", "sbatch"])]
    status: bool,
    #[arg(long, hide = true)]
    task: Option<usize>,
    /// Flags of `tune`, for every task
    #[arg(last = true, value_name = "FLAG", requires = "inputs")]
    flags: Vec<String>,
}

impl Campaign {
    pub fn run(self, globals: &Globals) -> Result<Status> {
        if let Some(word) = self.sbatch.first().filter(|word| !word.starts_with('-')) {
            bail!("`{word}` is no option of sbatch: write it as in --sbatch=--time=30");
        }
        let (name, known) = (self.dir.display(), Plan::read(&self.dir)?);
        let wanted = (!self.inputs.is_empty()).then(|| self.plan(globals)).transpose()?;
        let Some(mut plan) = known.clone().or(wanted.clone()) else {
            bail!("there is no campaign in {name}: name an INPUT to start one");
        };
        std::fs::create_dir_all(&self.dir).with_context(|| format!("cannot make {name}"))?;
        let directory = self.dir.canonicalize().with_context(|| name.to_string())?;
        if let Some(task) = self.task {
            return task::run(&directory, &plan, task);
        }
        if self.status {
            return print_tasks(globals, &plan, &CampaignState::take(&directory, &plan)?);
        }

        ensure!(!globals.strict, "--strict writes nothing, and this command would");
        let user = globals.store()?;
        let jobs = Jobs::of(&directory, &self.sbatch);
        if known.is_none() {
            // Without Slurm, nothing is left behind that a second try would have to match.
            jobs.queued()?;
        }
        let lock = jobs.lock();
        // Another command may have written a plan before this one got the lock.
        let known = Plan::read(&directory)?;
        plan = known.clone().unwrap_or(plan);
        let other = wanted.filter(|wanted| known.is_none() || !wanted.is_same_work(&plan));
        if let Some(wanted) = other {
            // A plan that Slurm has refused, as for MaxArraySize, holds no work to protect.
            let is_unused = known.is_none()
                || !Ledger::any_in(&directory)
                    && Jobs::of(&directory, &plan.sbatch).queued()?.is_empty();
            ensure!(is_unused, "{name} holds another campaign: leave INPUT out to go on with that");
            plan = Plan { sbatch: plan.sbatch, ..wanted };
            let problems = plan.tasks.iter().flatten().map(|(key, ..)| key.parse());
            user.share(&directory.join(RESULTS), &problems.collect::<Result<Vec<_>, _>>()?)?;
        }
        if !self.sbatch.is_empty() {
            plan.sbatch.clone_from(&self.sbatch);
        }
        if known.as_ref() != Some(&plan) {
            plan.write(&directory)?;
        }
        let (retries, (submitted, obstacles)) = (self.retries, Default::default());
        let watch =
            Watch { globals, directory: &directory, plan: &plan, retries, submitted, obstacles };
        self.carry_out(watch, &user, lock)
    }

    fn plan(&self, globals: &Globals) -> Result<Plan> {
        let text = |path: &Path| {
            let path = std::path::absolute(path)?;
            let text = path.to_str().with_context(|| format!("{} is not UTF-8", path.display()));
            text.map(str::to_owned)
        };
        let workload = Workload::read(&self.inputs, &ProblemFactory::new())?;
        let mut flags = Vec::from_iter(globals.device.as_ref().map(|it| format!("--device={it}")));
        for path in &globals.system_db {
            flags.push(format!("--system-db={}", text(path)?));
        }
        if let Some((icache_flush, rotating)) = workload.timing() {
            flags.push(format!("--icache-flush={icache_flush}"));
            flags.push(format!("--rotating={rotating}"));
        }
        flags.extend_from_slice(&self.flags);
        task::Flags::read(&flags)?;

        let shares = workload.split(self.tasks.map_or(DEFAULT_TASKS, NonZero::get));
        let entry = |it: &Call| (it.problem.key().to_owned(), it.workspace_limit, it.count);
        Ok(Plan {
            format: plan::FORMAT,
            folder: text(".".as_ref())?,
            flags,
            specs: workload.spec_paths().iter().map(|path| text(path)).collect::<Result<_>>()?,
            sbatch: Vec::new(),
            tasks: shares.iter().map(|share| share.calls.iter().map(entry).collect()).collect(),
        })
    }

    fn carry_out(&self, mut watch: Watch<'_>, user: &Store, lock: Option<File>) -> Result<Status> {
        let Watch { globals, directory, plan, .. } = watch;
        let stop = signals::catch_interrupts()?;
        // The plan could be replaced if the lock were let go before its tasks are in the queue.
        let first = watch.round(lock)?;
        let state = if self.detach { first.0 } else { watch.follow(first, self.poll, &stop)? };
        let merged = user.merge(&[directory.join(RESULTS)])?;

        state.failures().for_each(progress::note);
        let (problems, failed) = (plan.problems(), state.failures().count());
        let (tuned, merged) = (state.finished() - failed, merged[0].measurements);
        let json =
            json!({ "problems": problems, "tuned": tuned, "failed": failed, "merged": merged });
        let text = format!("{tuned} of {problems} problems tuned, {failed} failed");
        outcome(globals, &json, format!("{text}; {merged} measurements merged"))?;
        let is_interrupted = stop.load(Ordering::Relaxed);
        let Some(task) = state.unfinished.first() else {
            return Ok(if failed > 0 { Status::Gaps } else { Status::Done });
        };
        ensure!(
            self.detach || is_interrupted,
            "task {task} keeps ending with nothing done: see {}",
            directory.join(format!("logs/{task}.log")).display()
        );
        progress::note(format_args!(
            "The tasks go on. The same command follows them, and `scancel {}` ends them.",
            Jobs::of(directory, &plan.sbatch).selectors().join(" ")
        ));
        Ok(if is_interrupted { Status::Interrupted } else { Status::Done })
    }
}

fn print_tasks(globals: &Globals, plan: &Plan, state: &CampaignState) -> Result<Status> {
    let mut lines = Lines::new(globals);
    for (task, entries) in state.entries.iter().enumerate() {
        let idle = if state.unfinished.contains(&task) { "stopped" } else { "done" };
        let (queued, failed) = (state.queued.get(&task), entries.failures().count());
        let mut line = json!({
            "task": task, "state": queued.map_or(idle, |it| &it.state),
            "problems": plan.tasks[task].len(), "tuned": entries.finished.len() - failed,
            "failed": failed,
        });
        if let Some(reason) = queued.and_then(|it| it.reason.as_deref()) {
            line["reason"] = reason.into();
        }
        let headings = [">task", "state", ">problems", ">tuned", ">failed", "reason"];
        let cells =
            headings.map(|it| line.get(it.trim_start_matches('>')).map(ToString::to_string));
        let cells = cells.map(|cell| cell.unwrap_or_default().replace('"', ""));
        lines.add("", &line, || zip(headings, cells).collect())?;
    }
    lines.finish("").map(|()| Status::Done)
}
