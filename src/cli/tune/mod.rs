//! `finddb tune`.

mod budget;
mod lanes;
mod miopen_driver;

use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Args;
use itertools::join;

use self::lanes::{Lane, fan_out};
use self::miopen_driver::Driver;
use super::flags::{PolicyFlags, SearchFlags};
use super::inputs::Workloads;
use super::results::{Outcome, TuneSession, print_table};
use super::schedule::{self, Job, Shard};
use super::specs::Specs;
use super::{Globals, Status, output, progress, rescue};
use crate::FindDb;
use crate::os::lock;
use crate::runner::program;

/// How many problems ahead idle compilers work.
const LOOKAHEAD: usize = 6;

#[derive(Args)]
pub(super) struct Tune {
    #[command(flatten)]
    inputs: Workloads,
    /// Take only share I of N, counted from 0 and split evenly by cost
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
    #[command(flatten)]
    flags: TuneFlags,
}

/// The flags that a campaign passes on to its tasks.
#[derive(Args)]
pub(super) struct TuneFlags {
    /// Have this MIOpenDriver tune each convolution, and import what it finds
    #[arg(long, value_name = "PROGRAM", conflicts_with = "budget")]
    miopen_driver: Option<PathBuf>,
    #[command(flatten)]
    limits: SearchFlags,
    #[command(flatten)]
    policy: PolicyFlags,
}

/// Hears of each outcome as it comes, and of whether the run had been interrupted by then.
type Listener<'l> = &'l (dyn Fn(&FindDb, &Job, &Outcome, bool) -> Result<()> + Sync);

impl Tune {
    pub fn run(self, globals: &Globals) -> Result<Status> {
        let (calls, specs) = self.inputs.read_with_specs()?;
        let mut jobs = schedule::jobs(calls);
        if let Some(shard) = self.shard {
            jobs = shard.select(&jobs);
        }
        self.flags.run(globals, &specs, &jobs, &|_, _, _, _| Ok(()))
    }
}

impl TuneFlags {
    pub fn require_usable(&self) -> Result<()> {
        let driver = self.miopen_driver.as_ref().map(|it| program::locate(it, ".".as_ref()));
        driver.transpose().context("--miopen-driver").map(drop)
    }

    pub fn run(
        &self,
        globals: &Globals,
        specs: &Specs,
        jobs: &[Job],
        listener: Listener<'_>,
    ) -> Result<Status> {
        let start = *progress::START;
        let driver = self.miopen_driver.as_ref().map(|it| Driver::new(globals, it)).transpose()?;
        let lanes = lanes::open_all(
            globals.stage(self.limits.timeout)?,
            jobs.len(),
            |stage| specs.builder(globals, stage),
            |builder| self.limits.open(builder, &self.policy.settings()),
        )?;
        let db = &lanes[0].db;
        ensure!(
            !db.layers().is_frozen,
            "strict replay measures nothing: use `find`, or turn it off"
        );
        let session = TuneSession::new(globals, db, self.limits.strategy.strategy(), jobs.len())?;
        let sheet =
            Sheet { globals, jobs, listener, lines: Mutex::new((vec![None; jobs.len()], 0)) };

        match self.limits.budget.and_then(|budget| start.checked_add(budget)) {
            Some(deadline) => tune_shares(deadline, &lanes, &session, jobs, &sheet),
            None => tune_in_turn(driver.as_ref(), &lanes, &session, jobs, &sheet),
        }?;
        let outcomes = sheet.outcomes();
        let status = session.finish(&outcomes);
        if !globals.json {
            let gain = |outcome: &Outcome, _: &_| {
                outcome.gain().map_or_else(|| "-".to_owned(), |gain| format!("{gain:.2}x"))
            };
            print_table(&outcomes, ">gain", gain)?;
            output::line("")?;
            output::line(summary(&lanes, &outcomes, start.elapsed()))?;
        }
        let kept: Vec<_> = lanes.iter().map(|lane| rescue::require_kept(&lane.db)).collect();
        let causes: Vec<_> = kept.into_iter().filter_map(Result::err).collect();
        ensure!(causes.is_empty(), "{}", join(causes, "\n"));
        Ok(status)
    }
}

/// Takes outcomes in any order, and prints them in that of the input.
struct Sheet<'s> {
    globals: &'s Globals,
    jobs: &'s [Job],
    listener: Listener<'s>,
    /// With how many have been printed.
    lines: Mutex<(Vec<Option<Outcome>>, usize)>,
}

impl Sheet<'_> {
    fn add(
        &self,
        at: usize,
        outcome: Outcome,
        lane: &Lane,
        session: &TuneSession<'_>,
    ) -> Result<()> {
        let (outcomes, printed) = &mut *lock(&self.lines);
        (self.listener)(&lane.db, &self.jobs[at], &outcome, session.is_interrupted())?;
        outcomes[at] = Some(outcome);
        while let Some(Some(next)) = outcomes.get(*printed).filter(|_| self.globals.json) {
            next.print_json()?;
            *printed += 1;
        }
        Ok(())
    }

    fn outcomes(&self) -> Vec<Outcome> {
        lock(&self.lines).0.drain(..).flatten().collect()
    }
}

/// Whichever lane is free takes the next problem.
fn tune_in_turn(
    driver: Option<&Driver<'_>>,
    lanes: &[Lane],
    session: &TuneSession<'_>,
    jobs: &[Job],
    sheet: &Sheet<'_>,
) -> Result<()> {
    let next = AtomicUsize::new(0);
    fan_out(lanes, session, |lane, session| {
        // Lanes have their compiled code in common, so it matters little which one prepares it.
        let prefetch = |at: usize| {
            let job = jobs.get(at).filter(|_| driver.is_none() && !session.is_interrupted());
            job.iter().for_each(|job| lane.db.request(&job.problem).prefetch());
        };
        (lane.number..LOOKAHEAD).step_by(lanes.len()).for_each(prefetch);
        loop {
            let at = next.fetch_add(1, Ordering::Relaxed);
            let Some(Job { problem, workspace_limit, .. }) = jobs.get(at) else { return Ok(()) };
            prefetch(at + LOOKAHEAD);
            let outcome = match driver {
                Some(driver) => driver.tune(lane, session, problem)?,
                None => session.ask(problem, &session.within(*workspace_limit), true)?,
            };
            sheet.add(at, outcome, lane, session)?;
        }
    })
}

/// Each lane spends the whole budget on a share of its own.
fn tune_shares(
    deadline: Instant,
    lanes: &[Lane],
    session: &TuneSession<'_>,
    jobs: &[Job],
    sheet: &Sheet<'_>,
) -> Result<()> {
    let shares = schedule::split(jobs, lanes.len());
    fan_out(lanes, session, |lane, session| {
        let Some(share) = shares.get(lane.number) else { return Ok(()) };
        let own: Vec<_> = share.iter().map(|&at| jobs[at].clone()).collect();
        let outcomes = budget::tune_until(deadline, &lane.db, session, &own)?;
        share.iter().zip(outcomes).try_for_each(|(&at, it)| sheet.add(at, it, lane, session))
    })
}

fn summary(lanes: &[Lane], outcomes: &[Outcome], elapsed: Duration) -> String {
    let count = |test: fn(&Outcome) -> bool| outcomes.iter().filter(|it| test(it)).count();
    let times = if lanes.len() > 1 { format!("{} x ", lanes.len()) } else { String::new() };
    let mut text = format!(
        "{} of {} problems answered on {times}{}; {} candidates measured in {:.1} s",
        count(|it| it.answer.is_ok()),
        outcomes.len(),
        lanes[0].db.device().name,
        outcomes.iter().map(|it| it.measured).sum::<usize>(),
        elapsed.as_secs_f64(),
    );
    let gains: Vec<_> = outcomes.iter().filter_map(Outcome::gain).map(f64::ln).collect();
    if !gains.is_empty() {
        let mean = (gains.iter().sum::<f64>() / gains.len() as f64).exp();
        text += &format!("; {mean:.2}x over default configs (geometric mean)");
    }
    match count(Outcome::is_unfinished) {
        0 => text,
        unfinished => format!("{text}; {unfinished} unfinished: run again to continue"),
    }
}
