//! `db-admin list`.

use anyhow::Result;
use clap::Args;
use serde_json::{Value as Json, json};

use super::filter::FilterFlags;
use super::lines::Lines;
use super::stores::Stores;
use crate::Answer;
use crate::admin::archive::{Archive, Best};
use crate::cli::output::{self, bytes, figure};
use crate::cli::{Globals, Status};
use crate::store::each_problem;

#[derive(Args)]
pub(in crate::cli) struct List {
    /// Print only the problems' keys, which `tune` and `find` take as input
    #[arg(long)]
    keys: bool,
    #[command(flatten)]
    filter: FilterFlags,
}

impl List {
    pub fn run(self, globals: &Globals) -> Result<Status> {
        let stores = Stores::open(globals)?;
        let filter = self.filter.resolve(globals, &stores.files())?;
        let archive = Archive::new()?;
        let headings =
            &["problem", "device", "winner", ">time (ms)", ">workspace", "source", "config"];
        let mut lines = Lines::new(globals, headings).keys_only(self.keys);
        each_problem(
            &stores.layers(),
            |key| filter.takes_key(key),
            |key, mut records| {
                records.iter_mut().for_each(|record| filter.narrow(key, record));
                for best in archive.bests(&records) {
                    lines.add(key, || json(key, &best), || cells(key, &best))?;
                }
                anyhow::Ok(())
            },
        )?;
        lines.finish("no problem matches")?;
        Ok(Status::Done)
    }
}

/// The fields that `find --json` gives an answer. All are null if there is none.
pub(super) fn answer_json(answer: Option<&Answer>) -> Json {
    json!({
        "solver": answer.map(Answer::solver),
        "config": answer.map(|it| it.config().to_string()),
        "time_ms": answer.and_then(Answer::time_ms),
        "workspace": answer.map(Answer::workspace),
        "source": answer.map(|it| it.source().to_string()),
        "checked": answer.map(Answer::checked),
    })
}

fn json(key: &str, best: &Best) -> Json {
    output::joined([
        json!({ "problem": key, "device": best.device.device_name() }),
        answer_json(best.answer.as_ref()),
        json!({
            "ranking": best.answer.iter().flat_map(Answer::ranking).collect::<Vec<_>>(),
            "pinned": best.is_pinned,
            "outdated": best.is_outdated,
        }),
    ])
}

fn cells(key: &str, best: &Best) -> Vec<String> {
    let mut cells = vec![key.to_owned(), best.device.device_name()];
    let Some(answer) = &best.answer else {
        return [cells, vec!["(none)".to_owned()]].concat();
    };
    let marks = [(best.is_pinned, ", pinned"), (best.is_outdated, ", outdated")];
    let marks: String = marks.into_iter().filter_map(|(on, mark)| on.then_some(mark)).collect();
    cells.extend([
        answer.solver().to_owned(),
        figure(answer.time_ms()),
        bytes(answer.workspace()),
        format!("{}{marks}", answer.source()),
        answer.config().to_string(),
    ]);
    cells
}
