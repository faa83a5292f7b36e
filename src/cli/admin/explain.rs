//! `db-admin explain`.

use std::io;

use anyhow::Result;
use clap::Args;

use super::gaps::with_specs;
use crate::admin::{Explanation, Origin, Store};
use crate::cli::flags::{PolicyFlags, RangeFlag, ToolchainFlag};
use crate::cli::inputs::{self, Workloads};
use crate::cli::output::{self, line};
use crate::cli::{Globals, Status};
use crate::units::figure;

#[derive(Args)]
pub(in crate::cli) struct Explain {
    #[command(flatten)]
    inputs: Workloads,
    #[command(flatten)]
    toolchain: ToolchainFlag,
    #[command(flatten)]
    range: RangeFlag,
    #[command(flatten)]
    policy: PolicyFlags,
}

impl Explain {
    pub fn run(self, globals: &Globals) -> Result<Status> {
        let workload = self.inputs.read()?;
        let settings = self.range.settings().or(&self.policy.settings());
        workload.check_ranges(&settings, false)?;
        let builder = self.toolchain.apply(globals.builder()).settings(settings);
        let store = Store::open(with_specs(builder, &workload)?)?;
        let problems =
            Vec::from_iter(inputs::distinct_calls(workload).into_iter().map(|it| it.problem));
        let mut explanations = store.explain(&problems)?;
        for (at, explanation) in explanations.iter_mut().enumerate() {
            let flags = explanation.settings.iter_mut().filter(|(_, it)| it.from == Origin::CALLER);
            flags.for_each(|(_, it)| it.from = "command line".to_owned());
            if globals.json {
                output::json(explanation)?;
            } else {
                (at > 0).then(|| line("")).transpose()?;
                print(explanation)?;
            }
        }
        let has_miss = explanations.iter().any(|it| it.answer.is_none());
        Ok(if has_miss { Status::Gaps } else { Status::Done })
    }
}

fn print(explanation: &Explanation) -> io::Result<()> {
    line(&explanation.problem)?;
    line(verdict(explanation))?;
    line(format_args!("A look-up would {}.", explanation.next_step))?;
    if let Some(nearest) = &explanation.nearest {
        line(format_args!("The nearest record is {} on {}.", nearest.problem, nearest.device))?;
        let rows =
            nearest.differences.iter().cloned().map(|it| vec![it.field, it.asked, it.stored]);
        section(&["differs in", "asked", "stored"], rows)?;
    }
    let tables = [
        (["passed over", ">time (ms)", "why", "config"], &explanation.passed_over),
        (["solver", ">time (ms)", "standing", "config"], &explanation.solvers),
    ];
    for (headings, standings) in tables {
        let rows = standings.iter().cloned().enumerate().map(|(at, it)| {
            let standing = it.message.unwrap_or_else(|| format!("#{}", at + 1));
            vec![it.solver, figure(it.time_ms), standing, it.config.unwrap_or_default()]
        });
        section(&headings, rows)?;
    }
    let settings = explanation.settings.iter().cloned();
    let rows = settings.map(|(name, it)| vec![name.into(), it.value, it.from]);
    section(&["setting", "value", "from"], rows)
}

fn verdict(explanation: &Explanation) -> String {
    let Explanation { answer, pinned, has_rows, range, .. } = explanation;
    let answer = match (answer, has_rows) {
        (Some(answer), _) => answer,
        (None, true) => return "Miss: nothing that is recorded for this device can answer.".into(),
        (None, false) => return "Miss: nothing is recorded for this device.".into(),
    };
    let time = answer.time_ms().map_or("no time".into(), |ms| format!("{} ms", figure(Some(ms))));
    let why = match range {
        _ if *pinned => "is pinned".to_owned(),
        Some(range) => format!("leads near this size in the range {range}"),
        None => "ranks first".to_owned(),
    };
    let text = format!("Answer: {} {why} ({time}, source {}).", answer.solver(), answer.source());
    let imported = || format!("{text} It is imported, and its build is {}.", output::build(answer));
    if answer.build().is_some() { imported() } else { text }
}

/// Prints a table after a blank line, unless it has no rows.
fn section(headings: &[&str], rows: impl ExactSizeIterator<Item = Vec<String>>) -> io::Result<()> {
    if rows.len() == 0 {
        return Ok(());
    }
    line("")?;
    output::table(headings, rows)
}
