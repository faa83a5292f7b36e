//! `db-admin history`, `undo` and `restore`.

use std::path::Path;
use std::time::UNIX_EPOCH;

use anyhow::Result;

use crate::admin::Reverted;
use crate::cli::lines::{Lines, counted, outcome};
use crate::cli::output::{self, word};
use crate::cli::{Globals, progress};

pub(super) fn history(globals: &Globals) -> Result<()> {
    let mut lines = Lines::new(globals);
    for it in globals.store()?.history()? {
        lines.add(&it.id, &it, || {
            vec![
                ("id", it.id.clone()),
                ("action", word(it.action)),
                (">age", it.date.map_or_else(|| "-".to_owned(), age)),
                ("by", it.author.clone().unwrap_or_else(|| "-".to_owned())),
                (">problems", it.problems.to_string()),
                (">measurements kept", it.measurements.to_string()),
                ("", if it.undone { "undone" } else { "" }.to_owned()),
            ]
        })?;
    }
    lines.finish("nothing has been pruned, cleaned or restored")
}

/// Returns the time since `date` in its largest whole unit, such as `3d`.
fn age(date: i64) -> String {
    let now = UNIX_EPOCH.elapsed().map_or(0, |it| it.as_secs().cast_signed());
    let seconds = now.saturating_sub(date).max(0);
    let larger = [(86_400, 'd'), (3600, 'h'), (60, 'm')].into_iter().find(|it| seconds >= it.0);
    let (length, unit) = larger.unwrap_or((1, 's'));
    format!("{}{unit}", seconds / length)
}

pub(super) fn undo(globals: &Globals, id: Option<&str>, yes: bool) -> Result<()> {
    let it = globals.store()?.undo(id, yes)?;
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

pub(super) fn restore(globals: &Globals, backup: &Path, yes: bool) -> Result<()> {
    let it = globals.store()?.restore(backup, yes)?;
    report(globals, &format!("restored {}", backup.display()), &it)
}

fn report(globals: &Globals, done: &str, it: &Reverted) -> Result<()> {
    let (revived, problems) = (counted(it.revived, "measurement"), counted(it.problems, "problem"));
    let text =
        format!("{done}: brought back {revived} and retracted {}, in {problems}", it.retracted);
    outcome(globals, it, text)?;
    for rule in it.lifted.iter().filter(|_| !globals.json) {
        output::line(format_args!("lifted the {} on {rule}", word(rule.kind)))?;
    }
    Ok(())
}
