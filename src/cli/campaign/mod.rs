//! `finddb campaign`: a list, tuned by a job array on Slurm.

mod ledger;
mod plan;
mod slurm;
mod task;
mod watch;

use std::collections::BTreeMap;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use serde_json::json;

use self::plan::Plan;
use self::slurm::Jobs;
use self::watch::{Survey, Watch};
use super::schedule::Job;
use super::{Globals, Status, inputs, output, progress, schedule};
use crate::DeviceChoice;
use crate::gemm::ProblemFactory;
use crate::store::{ALL_PROBLEMS, Batches, Intent, Replicator, Store, SyncPaths};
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
        let is_same = wanted.is_none_or(|wanted| wanted.is_same_work(&plan));
        ensure!(is_same, "{name} holds another campaign: leave INPUT out to go on with that");
        std::fs::create_dir_all(&self.dir).with_context(|| format!("cannot make {name}"))?;
        let directory = self.dir.canonicalize().with_context(|| name.to_string())?;
        if let Some(task) = self.task {
            return task::run(&directory, &plan, task);
        }
        if self.status {
            return print_tasks(globals, &plan, &Survey::take(&directory, &plan)?);
        }

        globals.forbid_strict()?;
        let user = Store::user(&globals.store_to_write()?)?;
        if known.is_none() {
            // Without Slurm, nothing is left behind that a second try would have to match.
            Jobs::of(&directory).queued()?;
            seed(&directory.join(RESULTS), &plan, &user)?;
        }
        if !self.sbatch.is_empty() {
            plan.sbatch.clone_from(&self.sbatch);
        }
        if known.as_ref() != Some(&plan) {
            plan.write(&directory)?;
        }
        self.carry_out(globals, &directory, &plan, &user)
    }

    fn plan(&self, globals: &Globals) -> Result<Plan> {
        let text = |path: &Path| {
            let path = std::path::absolute(path)?;
            let text = path.to_str().with_context(|| format!("{} is not UTF-8", path.display()));
            text.map(str::to_owned)
        };
        let (calls, specs) = inputs::read_with_specs(&self.inputs, &ProblemFactory::new())?;
        let mut flags = Vec::from_iter(globals.device.as_ref().map(device_flag));
        for path in &globals.system_db {
            flags.push(format!("--system-db={}", text(path)?));
        }
        if let Some(timing) = specs.timing {
            flags.push(format!("--icache-flush={}", timing.icache_flush));
            flags.push(format!("--rotating={}", timing.rotating));
        }
        flags.extend_from_slice(&self.flags);
        task::Flags::read(&flags)?;

        let jobs = schedule::jobs(calls);
        let shares = schedule::split(&jobs, self.tasks.map_or(DEFAULT_TASKS, NonZero::get));
        let entry = |&at: &usize| {
            let Job { problem, calls, workspace_limit } = &jobs[at];
            (problem.key().to_owned(), *workspace_limit, *calls)
        };
        Ok(Plan {
            folder: text(".".as_ref())?,
            flags,
            specs: specs.paths.iter().map(|path| text(path)).collect::<Result<_>>()?,
            sbatch: Vec::new(),
            tasks: shares.iter().map(|share| share.iter().map(entry).collect()).collect(),
        })
    }

    fn carry_out(
        &self,
        globals: &Globals,
        directory: &Path,
        plan: &Plan,
        user: &Store,
    ) -> Result<Status> {
        let stop = progress::catch_interrupts()?;
        let (retries, submitted) = (self.retries, BTreeMap::new());
        let mut watch = Watch { globals, directory, plan, retries, submitted };
        let survey = if self.detach { watch.round()?.0 } else { watch.follow(self.poll, &stop)? };
        let merged =
            user.merge(&Store::system(&SyncPaths::readable(&directory.join(RESULTS))?)?)?;

        survey.failures().for_each(progress::note);
        let (problems, failed) = (plan.problems(), survey.failures().count());
        let (tuned, merged) = (survey.finished() - failed, merged.measurements);
        if globals.json {
            let line =
                json!({ "problems": problems, "tuned": tuned, "failed": failed, "merged": merged });
            output::json(&line)?;
        } else {
            output::line(format_args!(
                "{tuned} of {problems} problems tuned, {failed} failed; {merged} measurements merged"
            ))?;
        }
        let is_interrupted = stop.load(Ordering::Relaxed);
        let Some(task) = survey.unfinished.first() else {
            return Ok(if failed > 0 { Status::Gaps } else { Status::Done });
        };
        ensure!(
            self.detach || is_interrupted,
            "task {task} keeps ending with nothing done: see {}",
            directory.join(format!("logs/{task}.log")).display()
        );
        progress::note(format_args!(
            "The tasks go on. The same command follows them, and `scancel --name={}` ends them.",
            Jobs::of(directory).name
        ));
        Ok(if is_interrupted { Status::Interrupted } else { Status::Done })
    }
}

fn device_flag(device: &DeviceChoice) -> String {
    match device {
        DeviceChoice::Auto => "--device=auto".to_owned(),
        DeviceChoice::Cpu => "--device=cpu".to_owned(),
        DeviceChoice::Gpu => "--device=gpu".to_owned(),
        DeviceChoice::Hip(ordinal) => format!("--device=hip:{ordinal}"),
        DeviceChoice::Cuda(ordinal) => format!("--device=cuda:{ordinal}"),
        DeviceChoice::Recorded(name) => format!("--device={name}"),
    }
}

/// Gives the tasks what the user store knows of their problems, and its bans and pins.
fn seed(results: &Path, plan: &Plan, user: &Store) -> Result<()> {
    let place = SyncPaths::mirror(results, Intent::Write)?;
    let mirror = Store::user(&place.local)?;
    let keys: Vec<_> = plan.tasks.iter().flatten().map(|it| &*it.0).chain([ALL_PROBLEMS]).collect();
    let mut batches = Batches::new(&mirror);
    for keys in keys.chunks(64) {
        let known = keys.iter().map(|&key| Ok((key.to_owned(), user.rows(key)?)));
        let mut known = known.collect::<Result<Vec<_>>>()?;
        known.retain(|(_, rows)| !rows.is_empty());
        batches.append(&known)?;
    }
    Replicator::new(&place).publish()?;
    Ok(())
}

fn print_tasks(globals: &Globals, plan: &Plan, survey: &Survey) -> Result<Status> {
    let lines = survey.entries.iter().enumerate().map(|(task, entries)| {
        let idle = if survey.unfinished.contains(&task) { "stopped" } else { "done" };
        let (state, failed) = (survey.queued.get(&task), entries.failures().count());
        json!({
            "task": task, "state": state.map_or(idle, String::as_str),
            "problems": plan.tasks[task].len(), "tuned": entries.finished.len() - failed,
            "failed": failed,
        })
    });
    if globals.json {
        lines.into_iter().try_for_each(|line| output::json(&line))?;
    } else {
        let headings = [">task", "state", ">problems", ">tuned", ">failed"];
        let cells = |line: serde_json::Value| {
            headings
                .map(|it| line[it.trim_start_matches('>')].to_string().replace('"', ""))
                .to_vec()
        };
        output::table(&headings, lines.map(cells))?;
    }
    Ok(Status::Done)
}
