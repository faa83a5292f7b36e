//! Ranks the rows for one request and asks the policy, just as a look-up does.

use itertools::join;

use super::range::InRange;
use super::{Explanation, Ranges, Standing, obstacle};
use crate::admin::archive::rows;
use crate::record::Record;
use crate::select::policy::{Done, Policy, Step, Task};
use crate::select::query::Query;
use crate::select::ranking::{RankedSolver, Ranking};
use crate::select::status::FindStatus;
use crate::{Answer, Backend, Device, FindDb, Problem, Result};

/// What is stored for one request, and what a look-up would make of it.
pub(crate) struct Assessment {
    /// All of the explanation but its settings and the nearest problem.
    pub explanation: Explanation,
    /// The solvers that the mode would time because they have no result.
    pub missing: Vec<String>,
    /// The winner's solver has nothing left to tune, or is another tool's.
    pub is_tuned: bool,
    /// The end of the next step, which says why a declared range gives no answer.
    remark: String,
}

impl Assessment {
    /// `records` holds whole records, the user's first. `db` gives the device, solvers and settings.
    pub fn new(
        db: &FindDb,
        ranges: &mut Ranges<'_>,
        problem: &Problem,
        records: &[Record],
    ) -> Result<Self> {
        let (request, settings) = (db.request(problem), db.settings());
        let query = request.query(settings)?;
        let is_at_hand = query.solvers.iter().any(|it| it.is_applicable(problem, query.device));
        if query.admits_unregistered() || problem.flops().is_some() || is_at_hand {
            return Self::of(&query, ranges, records, records);
        }
        // The solvers of this problem are in some other program, so their rows stand in for them.
        let device = Device { backend: Backend::Recorded, ..query.device.clone() };
        let current = ranges.archive.current(records);
        let mut found = Self::of(&Query { device: &device, ..query }, ranges, &current, records)?;
        found.explanation.next_step = match found.explanation.range {
            Some(_) => "use this answer, if the host's solver allows it at this size",
            None => "also time any of the host's solvers that have no result",
        }
        .to_owned()
            + &found.remark;
        Ok(found)
    }

    fn of(
        query: &Query<'_>,
        ranges: &mut Ranges<'_>,
        ranked: &[Record],
        records: &[Record],
    ) -> Result<Self> {
        let (query, Query { settings, problem, .. }) = (*query, query);
        let ranking = Ranking::new(&query, ranked);
        let policy = Policy::new(settings, problem, false);
        let status = FindStatus::new(&query, policy, records, &ranking, |_| false)?;
        let if_tuning = Policy { asked: true, ..policy };
        let if_tuning = FindStatus::new(&query, if_tuning, records, &ranking, |_| false)?;

        let can_measure = query.device.backend != Backend::Recorded;
        let missing =
            status.solvers.iter().filter(|it| can_measure && it.in_mode && it.is_missing());
        let mut missing: Vec<_> = missing.map(|it| it.solver.name().to_owned()).collect();
        let mut answer = ranking.answer();
        let is_unsearched = |answer: &Answer| {
            let mut solvers = if_tuning.solvers.iter();
            solvers.any(|it| it.is_unsearched && it.solver.name() == answer.solver())
        };
        let mut step = policy.next_step(status.facts, Done::default());
        let mut is_tuned = answer.as_ref().is_some_and(|it| !is_unsearched(it));
        let (mut range, mut remark) = (None, String::new());
        match ranges.of(&query, &ranking)? {
            Some(InRange { name, answer: hit @ Some(_), is_raced, .. }) => {
                let is_measured = hit.as_ref().is_some_and(|it| it.time_ms().is_some());
                // A size that a race has measured counts as tuned, unlike one that only had a Find.
                is_tuned |= !is_measured || is_raced;
                (answer, step, range) = (hit, Step::Use, (!is_measured).then_some(name));
                missing.clear();
            }
            Some(_) if answer.is_some() => {}
            Some(InRange { name, is_tuned: true, .. }) => {
                remark = format!(", since the range {name} has no config for this request");
            }
            Some(InRange { name, .. }) => remark = format!(", since the range {name} is not tuned"),
            None => {}
        }
        let explanation = Explanation {
            problem: problem.key().to_owned(),
            pinned: ranking.winner().is_some_and(|pick| pick.pin.is_some()),
            next_step: describe(step, can_measure, answer.is_some(), &missing) + &remark,
            solvers: match answer.as_ref().filter(|_| range.is_some()) {
                Some(lent) => lent_standings(lent),
                None => standings(&query, &ranking),
            },
            passed_over: obstacle::passed_over(&query, &ranking, records),
            has_rows: rows(records).any(|row| query.is_same_device(&row.target)),
            answer,
            range,
            nearest: None,
            settings: Vec::new(),
        };
        Ok(Self { explanation, missing, is_tuned, remark })
    }
}

fn describe(step: Step, can_measure: bool, has_answer: bool, missing: &[String]) -> String {
    match step {
        Step::Clean => "forget this problem's rows, then time default configs".to_owned(),
        Step::Predict => "guess, and measure nothing".to_owned(),
        Step::Measure(task) if can_measure => match task {
            Task::FindMissing => format!("time {}", join(missing, ", ")),
            Task::Verify => "re-time the winner, which was not measured here".to_owned(),
            task if task.is_search() => "run a Search".to_owned(),
            _ => "time every solver".to_owned(),
        },
        _ if has_answer => "use this answer, and measure nothing".to_owned(),
        _ => "have no answer".to_owned(),
    }
}

fn lent_standings(answer: &Answer) -> Vec<Standing> {
    let ranked = std::iter::successors(Some(answer.clone()), Answer::runner_up);
    ranked.map(|it| Standing::new(it.solver(), Some(it.config().to_string()), None, None)).collect()
}

fn standings(query: &Query<'_>, ranking: &Ranking<'_, '_>) -> Vec<Standing> {
    let admitted = ranking.entries.iter().map(|entry: &RankedSolver| {
        let choice = entry.best.as_ref().map(|pick| &pick.choice);
        let obstacle = choice.is_none().then(|| obstacle::of_entry(query, ranking, entry));
        let config = choice.map(|it| it.config.to_string());
        Standing::new(&entry.name, config, choice.and_then(|it| it.time_ms), obstacle)
    });
    let applicable =
        query.solvers.iter().filter(|it| it.is_applicable(query.problem, query.device));
    let excluded = applicable.filter_map(|solver| {
        let obstacle = obstacle::of_solver(query, ranking, solver.name())?;
        Some(Standing::new(solver.name(), None, None, Some(obstacle)))
    });
    admitted.chain(excluded).collect()
}
