//! Follows a campaign, and submits the tasks that are neither finished nor in the queue.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use itertools::join;

use super::ledger::{Entries, Ledger};
use super::plan::Plan;
use super::slurm::{Jobs, Queued};
use crate::cli::Globals;
use crate::cli::progress::{self, Bar};

/// A controller may be away for a while, but after this many failed rounds in a row it is an error.
const MAX_FAILED_ROUNDS: usize = 30;
const SLEEP_STEP: Duration = Duration::from_millis(50);

/// A campaign at one moment.
pub(super) struct CampaignState {
    pub queued: BTreeMap<usize, Queued>,
    pub entries: Vec<Entries>,
    pub unfinished: Vec<usize>,
}

impl CampaignState {
    pub fn take(directory: &Path, plan: &Plan) -> Result<Self> {
        // In this order, so that a task that ends in between is not taken for a lost one.
        let queued = Jobs::of(directory, &plan.sbatch).queued()?;
        let entries = (0..plan.tasks.len()).map(|task| Ledger::of(directory, task).read());
        let entries = entries.collect::<Result<Vec<_>>>()?;
        let is_open = |&task: &usize| entries[task].finished.len() < plan.tasks[task].len();
        Ok(Self { unfinished: (0..plan.tasks.len()).filter(is_open).collect(), queued, entries })
    }

    pub fn finished(&self) -> usize {
        self.entries.iter().map(|it| it.finished.len()).sum()
    }

    pub fn failures(&self) -> impl Iterator<Item = &String> {
        self.entries.iter().flat_map(Entries::failures)
    }

    fn work_done(&self, task: usize) -> u64 {
        self.entries[task].finished.len() as u64 + self.entries[task].measured
    }
}

pub(super) struct Watch<'c> {
    pub globals: &'c Globals,
    pub directory: &'c Path,
    pub plan: &'c Plan,
    pub retries: u32,
    /// For each task that was submitted: the work done by then, and how often it was submitted
    /// with just that much done.
    pub submitted: BTreeMap<usize, (u64, u32)>,
    /// Slurm's reasons for holding a task back that have been reported.
    pub obstacles: BTreeSet<String>,
}

impl Watch<'_> {
    /// Gives the state, and whether there is anything to wait for. The caller must pass the lock,
    /// since two commands that both saw a task missing from the queue would both submit it.
    pub fn round(&mut self, _lock: Option<File>) -> Result<(CampaignState, bool)> {
        let jobs = Jobs::of(self.directory, &self.plan.sbatch);
        let state = CampaignState::take(self.directory, self.plan)?;
        for (task, queued) in &state.queued {
            if let Some(reason) = queued.obstacle().filter(|it| self.obstacles.insert((*it).into()))
            {
                log::warn!("task {task} may never start: Slurm's reason is {reason}");
            }
        }
        let tries = |task: usize| match self.submitted.get(&task) {
            Some(&(done, tries)) if done == state.work_done(task) => tries,
            _ => 0,
        };
        let (queued, lost): (Vec<usize>, Vec<usize>) =
            state.unfinished.iter().partition(|task| state.queued.contains_key(task));
        let due = lost.into_iter().map(|task| (task, (state.work_done(task), tries(task) + 1)));
        let due: BTreeMap<_, _> = due.filter(|(_, (_, tries))| tries - 1 <= self.retries).collect();
        let goes_on = !(queued.is_empty() && due.is_empty());
        if !due.is_empty() {
            let tasks: Vec<_> = due.keys().copied().collect();
            let id = jobs.submit(&tasks)?;
            if !self.globals.quiet {
                let which = match tasks.len() {
                    all if all == self.plan.tasks.len() && all > 1 => format!("all {all} tasks"),
                    _ => format!("task {}", join(&tasks, ", ")),
                };
                progress::note(format_args!("submitted {which} as job {id}"));
            }
            self.submitted.extend(due);
        }
        Ok((state, goes_on))
    }

    /// Goes on until every task has finished or been given up, or `stop` is set.
    pub fn follow(
        &mut self,
        first: (CampaignState, bool),
        interval: Duration,
        stop: &AtomicBool,
    ) -> Result<CampaignState> {
        let (mut state, mut goes_on) = first;
        let (bar, mut failed_rounds) = (Bar::new(self.globals, self.plan.problems(), None), 0);
        while goes_on {
            let running = state.queued.values().filter(|it| it.state == "running").count();
            let tasks = format!("{running} of {} unfinished tasks run", state.unfinished.len());
            bar.show(state.finished(), tasks);
            let start = Instant::now();
            while start.elapsed() < interval && !stop.load(Ordering::Relaxed) {
                std::thread::sleep(SLEEP_STEP);
            }
            if stop.load(Ordering::Relaxed) {
                break;
            }
            match self.round(Jobs::of(self.directory, &self.plan.sbatch).lock()) {
                Ok(next) => ((state, goes_on), failed_rounds) = (next, 0),
                Err(error) if failed_rounds == MAX_FAILED_ROUNDS => return Err(error),
                Err(error) => {
                    log::warn!("{error:#}");
                    failed_rounds += 1;
                }
            }
        }
        Ok(state)
    }
}
