//! `db-admin history`, `undo` and `restore`.

use std::path::PathBuf;
use std::time::UNIX_EPOCH;

use anyhow::Result;
use clap::Args;

use super::lines::{Lines, counted, outcome};
use crate::admin::Reverted;
use crate::cli::output::{self, word};
use crate::cli::{Globals, Status, progress};

pub(super) fn history(globals: &Globals) -> Result<Status> {
    let headings = &["id", "action", ">age", "by", ">problems", ">measurements kept", ""];
    let mut lines = Lines::new(globals, headings);
    for it in globals.store()?.history()? {
        lines.add(&it.id, &it, || {
            vec![
                it.id.clone(),
                word(it.action),
                it.date.map_or_else(|| "-".to_owned(), age),
                it.author.clone().unwrap_or_else(|| "-".to_owned()),
                it.problems.to_string(),
                it.measurements.to_string(),
                if it.undone { "undone" } else { "" }.to_owned(),
            ]
        })?;
    }
    lines.finish("nothing has been pruned, cleaned or restored")?;
    Ok(Status::Done)
}

/// Returns the time since `date` in its largest whole unit, such as `3d`.
fn age(date: i64) -> String {
    let now = UNIX_EPOCH.elapsed().map_or(0, |it| it.as_secs().cast_signed());
    let seconds = now.saturating_sub(date).max(0);
    let larger = [(86_400, 'd'), (3600, 'h'), (60, 'm')].into_iter().find(|it| seconds >= it.0);
    let (length, unit) = larger.unwrap_or((1, 's'));
    format!("{}{unit}", seconds / length)
}

#[derive(Args)]
pub(in crate::cli) struct Undo {
    /// The change's id from `history`, or its start [default: the last prune, clean or restore]
    id: Option<String>,
    /// Go ahead although other nodes lose what a restore or an undo had brought back
    #[arg(long, short)]
    yes: bool,
}

impl Undo {
    pub fn run(self, globals: &Globals) -> Result<Status> {
        let it = globals.store()?.undo(self.id.as_deref(), self.yes)?;
        if it.missing > 0 {
            let rows = counted(it.missing, "row");
            progress::note(format_args!(
                "warning: {rows} had been vacuumed: `db-admin merge` a backup, and undo again"
            ));
        }
        if it.kept > 0 {
            let rows = counted(it.kept, "row");
            progress::note(format_args!(
                "note: kept {rows} from the backup, since removing them would reach the store that \
                 they came from. `db-admin rules` lists any bans and pins among them."
            ));
        }
        let change = it.change.iter().map(|it| format!("undid the {} {}", word(it.action), it.id));
        report(globals, &String::from_iter(change), &it)
    }
}

#[derive(Args)]
pub(in crate::cli) struct Restore {
    /// The file that `backup` wrote, or any other store. It is only read
    backup: PathBuf,
    /// Go ahead although bans or pins are lifted, or other nodes of a shared store go back too
    #[arg(long, short)]
    yes: bool,
}

impl Restore {
    pub fn run(self, globals: &Globals) -> Result<Status> {
        let it = globals.store()?.restore(&self.backup, self.yes)?;
        report(globals, &format!("restored {}", self.backup.display()), &it)
    }
}

fn report(globals: &Globals, done: &str, it: &Reverted) -> Result<Status> {
    let (revived, problems) = (counted(it.revived, "measurement"), counted(it.problems, "problem"));
    let text =
        format!("{done}: brought back {revived} and retracted {}, in {problems}", it.retracted);
    outcome(globals, it, text)?;
    for rule in it.lifted.iter().filter(|_| !globals.json) {
        output::line(format_args!("lifted the {} on {rule}", word(rule.kind)))?;
    }
    Ok(Status::Done)
}
