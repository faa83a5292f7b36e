//! `db-admin explain`.

use std::io;

use anyhow::Result;
use clap::Args;
use itertools::join;
use serde_json::{Map, Value as Json, json};

use super::list::answer_json;
use super::stores::{self, Stores};
use crate::admin::explain::{Explanation, Nearest, Origin, PassedOver, nearest, origins};
use crate::cli::flags::PolicyFlags;
use crate::cli::inputs::Inputs;
use crate::cli::output::{self, figure, line};
use crate::cli::{Globals, Status};
use crate::os::paths;
use crate::{FindDb, Problem};

#[derive(Args)]
pub(in crate::cli) struct Explain {
    #[command(flatten)]
    inputs: Inputs,
    #[command(flatten)]
    policy: PolicyFlags,
}

/// All that is said about one problem.
struct Account<'p> {
    problem: &'p Problem,
    explanation: Explanation,
    nearest: Option<Nearest>,
    origins: Vec<Origin>,
}

impl Explain {
    pub fn run(self, globals: &Globals) -> Result<Status> {
        let problems = super::distinct(self.inputs.read()?);
        let stores = Stores::open_or_empty(globals)?;
        stores.note_if_empty(globals);
        let flags = self.policy.settings();
        let db = stores::handle(globals, &stores.files(), flags.clone())?;
        let mut accounts = Vec::new();
        for problem in &problems {
            let explanation = Explanation::new(&db, problem, &stores.records(problem.key())?)?;
            let mut origins = origins(&flags, db.settings(), problem)?;
            origins.extend(places(globals, &db));
            accounts.push(Account { problem, explanation, nearest: None, origins });
        }

        let unknown: Vec<_> = accounts.iter_mut().filter(|it| !it.explanation.has_rows).collect();
        let asked: Vec<_> = unknown.iter().map(|it| it.problem).collect();
        let found = nearest(&asked, &db.device().target, &stores.files())?;
        unknown.into_iter().zip(found).for_each(|(account, nearest)| account.nearest = nearest);

        for (at, account) in accounts.iter().enumerate() {
            if globals.json {
                output::json(&account.json())?;
            } else {
                (at > 0).then(|| line("")).transpose()?;
                account.print()?;
            }
        }
        let has_miss = accounts.iter().any(|it| it.explanation.answer.is_none());
        Ok(if has_miss { Status::Gaps } else { Status::Done })
    }
}

/// Where the choice of device and stores came from.
fn places(globals: &Globals, db: &FindDb) -> [Origin; 3] {
    let origin = |setting, value, is_flag, variable| {
        let from = match (is_flag, paths::variable(variable)) {
            (true, _) => "command line",
            (false, Some(_)) => variable,
            (false, None) => "default",
        };
        Origin { setting, value, from: from.to_owned() }
    };
    let user = stores::user_path(globals).map_or("none".into(), |it| it.display().to_string());
    let system = join(stores::system_paths(globals).iter().map(|it| it.display()), ":");
    let system = if system.is_empty() { "none".to_owned() } else { system };
    [
        origin("device", db.device().target.to_string(), globals.device.is_some(), "FINDDB_DEVICE"),
        origin("db", user, globals.db.is_some(), "FINDDB_DB"),
        origin("system-db", system, !globals.system_db.is_empty(), "FINDDB_SYSTEM_DB"),
    ]
}

impl Account<'_> {
    fn json(&self) -> Json {
        let explanation = &self.explanation;
        let solvers = explanation.solvers.iter().map(|it| {
            json!({
                "solver": it.solver,
                "config": it.config,
                "time_ms": it.time_ms,
                "cause": it.obstacle.as_ref().map(|it| it.cause),
                "message": it.obstacle.as_ref().map(|it| &it.message),
            })
        });
        let passed_over = explanation.passed_over.iter().map(|PassedOver { row, obstacle }| {
            json!({
                "solver": &*row.solver,
                "config": row.config.as_deref(),
                "time_ms": row.time_ms,
                "cause": obstacle.cause,
                "message": obstacle.message,
            })
        });
        let nearest = self.nearest.as_ref().map(|nearest| {
            let differences = nearest.differences.iter();
            let differences = differences
                .map(|it| json!({ "field": it.field, "asked": it.asked, "stored": it.stored }));
            json!({
                "problem": nearest.key,
                "device": nearest.device,
                "differences": differences.collect::<Json>(),
            })
        });
        let settings = self.origins.iter();
        let settings = settings
            .map(|it| (it.setting.to_owned(), json!({ "value": it.value, "from": it.from })));
        output::joined([
            json!({ "problem": self.problem.key() }),
            answer_json(explanation.answer.as_ref()),
            json!({
                "pinned": explanation.is_pinned,
                "next_step": explanation.next_step,
                "solvers": solvers.collect::<Json>(),
                "passed_over": passed_over.collect::<Json>(),
                "nearest": nearest,
                "settings": settings.collect::<Map<_, _>>(),
            }),
        ])
    }

    fn print(&self) -> io::Result<()> {
        let explanation = &self.explanation;
        line(self.problem)?;
        line(self.verdict())?;
        line(format_args!("A look-up would {}.", explanation.next_step))?;
        if let Some(nearest) = &self.nearest {
            line(format_args!("The nearest record is {} on {}.", nearest.key, nearest.device))?;
            let differences = nearest.differences.iter();
            let rows =
                differences.map(|it| vec![it.field.clone(), it.asked.clone(), it.stored.clone()]);
            section(&["differs in", "asked", "stored"], rows)?;
        }
        let passed_over = explanation.passed_over.iter().map(|PassedOver { row, obstacle }| {
            let config = row.config.as_deref().unwrap_or("").to_owned();
            vec![row.solver.to_string(), figure(row.time_ms), obstacle.message.clone(), config]
        });
        section(&["passed over", ">time (ms)", "why", "config"], passed_over)?;
        let solvers = explanation.solvers.iter().enumerate().map(|(at, it)| {
            let standing =
                it.obstacle.as_ref().map_or(format!("#{}", at + 1), |it| it.message.clone());
            vec![
                it.solver.clone(),
                figure(it.time_ms),
                standing,
                it.config.clone().unwrap_or_default(),
            ]
        });
        section(&["solver", ">time (ms)", "standing", "config"], solvers)?;
        let origins = self.origins.iter();
        let origins =
            origins.map(|it| vec![it.setting.to_owned(), it.value.clone(), it.from.clone()]);
        section(&["setting", "value", "from"], origins)
    }

    fn verdict(&self) -> String {
        let Explanation { answer, is_pinned, has_rows, .. } = &self.explanation;
        let Some(answer) = answer else {
            return match has_rows {
                true => "Miss: nothing that is recorded for this device can answer.",
                false => "Miss: nothing is recorded for this device.",
            }
            .to_owned();
        };
        let time =
            answer.time_ms().map_or("no time".into(), |ms| format!("{} ms", figure(Some(ms))));
        let why = if *is_pinned { "is pinned" } else { "ranks first" };
        format!("Answer: {} {why} ({time}, source {}).", answer.solver(), answer.source())
    }
}

/// A table after a blank line, unless it has no rows.
fn section(headings: &[&str], rows: impl ExactSizeIterator<Item = Vec<String>>) -> io::Result<()> {
    if rows.len() == 0 {
        return Ok(());
    }
    line("")?;
    output::table(headings, rows)
}
