//! `finddb tune`.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Args;

use super::flags::{PolicyFlags, SearchFlags};
use super::inputs::Workloads;
use super::results::{Asker, Outcome, print_table};
use super::schedule::{self, Job, Round, Shard};
use super::{Globals, Status, output, rescue};
use crate::{Enforce, FindDb};

/// The gain expected of a problem whose last turn brought none.
const LEAST_EXPECTED_GAIN: f64 = 0.03;
/// The gain expected of one that has yet to show a time.
const UNKNOWN_GAIN: f64 = 0.5;
const MOST_ROUNDS: usize = 4;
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
    limits: SearchFlags,
    #[command(flatten)]
    policy: PolicyFlags,
}

impl Tune {
    pub fn run(self, globals: &Globals) -> Result<Status> {
        let start = Instant::now();
        let (problems, builder) = self.inputs.read_with_builder(globals)?;
        let mut jobs = schedule::jobs(problems);
        if let Some(shard) = self.shard {
            jobs = shard.select(jobs);
        }
        let db = self.limits.open(builder, &self.policy.settings())?;
        ensure!(
            !db.layers().is_frozen,
            "strict replay measures nothing: use `find`, or turn it off"
        );
        let asker = Asker::new(globals, &db, self.limits.strategy.strategy(), jobs.len())?;

        let mut outcomes = Vec::new();
        if let Some(deadline) = self.limits.budget.and_then(|budget| start.checked_add(budget)) {
            // A fresh Search would start over in every round.
            let resumes =
                matches!(db.settings().effective_enforce(), Enforce::None | Enforce::Search);
            let rounds = if resumes && jobs.len() > 1 { MOST_ROUNDS } else { 1 };
            outcomes = tune_until(deadline, rounds, &asker, &jobs)?;
            outcomes.iter().filter(|_| globals.json).try_for_each(Outcome::print_json)?;
        } else {
            let mut upcoming = jobs.iter();
            upcoming.by_ref().take(LOOKAHEAD).for_each(|job| db.request(&job.problem).prefetch());
            for job in &jobs {
                if let Some(job) = upcoming.next().filter(|_| !asker.is_interrupted()) {
                    db.request(&job.problem).prefetch();
                }
                let outcome = asker.ask(&job.problem, &asker.within(job.workspace_limit), true)?;
                if globals.json {
                    outcome.print_json()?;
                }
                outcomes.push(outcome);
            }
        }
        let status = asker.finish(&outcomes);
        if !globals.json {
            let gain = |outcome: &Outcome, _: &_| {
                outcome.gain().map_or_else(|| "-".to_owned(), |gain| format!("{gain:.2}x"))
            };
            print_table(&outcomes, ">gain", gain)?;
            output::line("")?;
            output::line(summary(&db, &outcomes, start.elapsed()))?;
        }
        rescue::require_kept(&db)?;
        Ok(status)
    }
}

/// Gives every problem an equal turn in the first half of the time. The rest goes to those still
/// unfinished, by the time that they can be expected to save: their time, times their calls,
/// times the gain of their last turn.
fn tune_until(
    deadline: Instant,
    rounds: usize,
    asker: &Asker<'_>,
    jobs: &[Job],
) -> Result<Vec<Outcome>> {
    let now = Instant::now();
    let half = deadline.saturating_duration_since(now) / if rounds > 1 { 2 } else { 1 };
    let mut round = Round::new(now + half, jobs.iter().map(|_| 1.0));
    let ask = |job: &Job| {
        asker.ask(
            &job.problem,
            &asker.within(job.workspace_limit).time_limit(round.take(1.0)),
            true,
        )
    };
    let mut outcomes = jobs.iter().map(ask).collect::<Result<Vec<_>>>()?;
    let mut gains: Vec<_> =
        outcomes.iter().map(|it| it.gain().map(|gain| 1.0 - 1.0 / gain)).collect();

    for _ in 1..rounds {
        let open: Vec<_> = (0..jobs.len()).filter(|&at| outcomes[at].is_unfinished()).collect();
        if open.is_empty() || asker.is_interrupted() || Instant::now() >= deadline {
            break;
        }
        let slowest = outcomes.iter().filter_map(Outcome::time_ms).reduce(f64::max).unwrap_or(1.0);
        let saving = |&at: &usize| {
            let gain = gains[at].unwrap_or(UNKNOWN_GAIN).max(LEAST_EXPECTED_GAIN);
            jobs[at].calls as f64 * outcomes[at].time_ms().unwrap_or(slowest) * gain
        };
        let savings: Vec<_> = open.iter().map(saving).collect();
        let mut round = Round::new(deadline, savings.iter().copied());
        asker.bar.extend(open.len());
        for (at, saving) in open.into_iter().zip(savings) {
            let settings = asker.within(jobs[at].workspace_limit).time_limit(round.take(saving));
            let mut later = asker.ask(&jobs[at].problem, &settings, true)?;
            let times = outcomes[at].time_ms().zip(later.time_ms());
            gains[at] = times.map(|(before, after)| 1.0 - after / before);
            if later.measured == 0 && later.is_unfinished() && outcomes[at].time_ms().is_some() {
                continue;
            }
            later.measured += outcomes[at].measured;
            outcomes[at] = later;
        }
    }
    Ok(outcomes)
}

fn summary(db: &FindDb, outcomes: &[Outcome], elapsed: Duration) -> String {
    let count = |test: fn(&Outcome) -> bool| outcomes.iter().filter(|it| test(it)).count();
    let mut text = format!(
        "{} of {} problems answered on {}; {} candidates measured in {:.1} s",
        count(|it| it.answer.is_ok()),
        outcomes.len(),
        db.device().name,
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
