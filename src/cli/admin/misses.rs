//! `db-admin misses`. It prints a problem list, with all but the keys in comments.

use std::cmp::Reverse;

use anyhow::Result;
use clap::Args;
use serde_json::{Value as Json, json};

use super::filter::FilterFlags;
use super::lines::{counted, outcome};
use super::stores::{self, Stores};
use crate::cli::{Globals, Status, output, progress};
use crate::formats::workload::problem_list::EMPTY_LIST;
use crate::record::Miss;

#[derive(Args)]
pub(in crate::cli) struct Misses {
    /// Include those that have an answer by now, as after a host's own Find
    #[arg(long)]
    all: bool,
    /// Forget the misses that the filters take, answered or not, once they are printed
    #[arg(long)]
    clear: bool,
    #[command(flatten)]
    filter: FilterFlags,
}

impl Misses {
    pub fn run(self, globals: &Globals) -> Result<Status> {
        let stores = Stores::open(globals)?;
        let filter = self.filter.resolve(globals, &stores.files())?;
        let mut misses = stores.layers()[0].misses()?;
        misses.retain(|Miss { wanted, .. }| {
            filter.takes_key(&wanted.problem) && filter.takes_target(&wanted.device)
        });
        misses.sort_by_key(|miss| Reverse(miss.count));

        let mut hidden = 0;
        for miss in &misses {
            let mut records = stores.records(&miss.wanted.problem)?;
            records.iter_mut().for_each(|record| filter.narrow(&miss.wanted.problem, record));
            let is_answered = !miss.wanted.offers(&records).is_subset(&miss.passed_over);
            if is_answered && !self.all {
                hidden += 1;
            } else {
                outcome(globals, json(miss, is_answered), line(miss, is_answered))?;
            }
        }
        if hidden == misses.len() && !globals.json {
            output::line(EMPTY_LIST)?;
        }
        if hidden > 0 && !self.clear && !globals.quiet {
            progress::note(format_args!("{hidden} answered since: --all lists them too"));
        }
        if self.clear && !misses.is_empty() {
            stores::writable(globals)?.forget_misses(&misses)?;
        }
        Ok(Status::Done)
    }
}

fn json(Miss { wanted, count, date, .. }: &Miss, is_answered: bool) -> Json {
    json!({
        "problem": wanted.problem,
        "device": wanted.device.device_name(),
        "count": count,
        "workspace_limit": wanted.workspace_limit,
        "deterministic": wanted.deterministic,
        "date": date,
        "answered": is_answered,
    })
}

fn line(Miss { wanted, count, .. }: &Miss, is_answered: bool) -> String {
    let times = counted(*count as usize, "look-up");
    let mut line = format!("{}  # {times} on {}", wanted.problem, wanted.device.device_name());
    line.extend(wanted.workspace_limit.map(|limit| format!(" --workspace-limit {limit}")));
    line.extend(wanted.deterministic.then_some(" --deterministic"));
    line.extend(is_answered.then_some(", answered since"));
    line
}
