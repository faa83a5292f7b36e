//! MIOpen's find-db and perf-db. Their text is one record a line: `KEY=ID:VALUE;ID:VALUE`.

pub(super) mod find;
pub(super) mod name;
pub(super) mod perf;
mod x_key;

use std::borrow::Cow;

use super::import::Sink;
use crate::Problem;
use crate::error::{Result, invalid, require};
use crate::problem::excerpt;

/// The primitive of problems whose MIOpen key says nothing to finddb.
const OPAQUE: &str = "miopen";
const UNKNOWN_SOLVER: &str = "measurements of solvers that MIOpen does not know";
const UNWRITABLE: &str = "entries with characters that the format cannot hold";

/// Whether a line starts as a record does.
pub(super) fn is_record(line: &str) -> bool {
    line.split_once('=').is_some_and(|(key, entries)| {
        is_key(key.trim()) && key.matches(['-', 'x', 'X']).count() >= 4 && entries.contains(':')
    })
}

fn is_key(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic() && !b"=;\"".contains(&byte))
}

/// A line's key, and each entry's id and value.
fn split(line: &str) -> Result<(&str, Vec<(&str, &str)>)> {
    let parts = line.split_once('=').map(|(key, rest)| (key.trim(), rest));
    let (key, rest) = parts
        .filter(|(key, _)| is_key(key))
        .ok_or_else(|| invalid!("`{}` does not start with a key and `=`", excerpt(line)))?;
    let entries = rest.split(';').filter(|entry| !entry.trim().is_empty()).map(|entry| {
        let parts = entry.split_once(':').map(|(id, value)| (id.trim(), value.trim()));
        parts.filter(|(id, _)| !id.is_empty()).ok_or_else(|| {
            invalid!("entry `{}` does not start with a name and `:`", excerpt(entry))
        })
    });
    let entries = entries.collect::<Result<Vec<_>>>()?;
    require!(!entries.is_empty(), "key `{}` has no entry", excerpt(key));
    Ok((key, entries))
}

/// Drops the entries whose id came before, as MIOpen does.
fn drop_repeats<T>(entries: &mut Vec<T>, id: impl Fn(&T) -> &str, line: u64, sink: &mut Sink<'_>) {
    let mut seen = foldhash::HashSet::default();
    let is_first: Vec<bool> = entries.iter().map(|entry| seen.insert(id(entry))).collect();
    let mut is_first = is_first.into_iter();
    entries.retain(|_| {
        let keep = is_first.next().unwrap_or(true);
        if !keep {
            sink.repeated_entry(line);
        }
        keep
    });
}

/// The problem of a dash key. MIOpen only compares keys, so its files hold some that are
/// malformed, and some of other operations.
fn problem_of(key: &str, line: u64, sink: &mut Sink<'_>) -> Result<Problem> {
    match key.parse::<Problem>() {
        Ok(problem) if problem.as_conv().is_some() => Ok(problem),
        _ => opaque(key, line, sink),
    }
}

fn opaque(key: &str, line: u64, sink: &mut Sink<'_>) -> Result<Problem> {
    sink.remark(line, "keys that are not of a well-formed convolution, kept as `miopen:key=...`");
    Problem::new(OPAQUE, [("key", key)])
}

/// The key that [`problem_of`] was given.
fn written_key(problem: &str) -> Option<Cow<'_, str>> {
    if problem.starts_with(|c: char| c.is_ascii_digit()) {
        return Some(problem.into());
    }
    let problem = problem.parse::<Problem>().ok().filter(|it| it.primitive() == OPAQUE)?;
    let key = problem.fields()?.get("key")?.as_text()?;
    is_key(key).then(|| key.to_owned().into())
}
