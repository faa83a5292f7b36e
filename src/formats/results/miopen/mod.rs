//! MIOpen's find-db and perf-db. Their text is one record a line: `KEY=ID:VALUE;ID:VALUE`.

pub(crate) mod find;
pub(super) mod name;
mod pairing;
pub(crate) mod perf;
mod solvers;
mod sqlite;
mod x_key;

use std::borrow::Cow;

use foldhash::{HashSet, HashSetExt};

use super::sink::Sink;
use crate::Problem;
use crate::error::{Result, invalid, require};
use crate::problem::excerpt;
use crate::record::Measurement;

/// The primitive of problems whose MIOpen key finddb cannot parse.
const OPAQUE: &str = "miopen";
const UNKNOWN_SOLVER: &str = "measurements of solvers that MIOpen does not know";
const NO_RESULT: &str = "failures, and rows that lack what the format holds";
const UNWRITABLE: &str = "entries with characters that the format cannot hold";

/// Whether a line starts as a record does.
fn is_record(line: &str) -> bool {
    line.split_once('=').is_some_and(|(key, entries)| is_key(key.trim()) && entries.contains(':'))
}

/// Whether a record is a find-db's: it names an algorithm, or has a time where a config would
/// start with a whole number or a word.
fn has_times(record: &str) -> bool {
    let is_timed = |entry: &str| {
        let fields: Vec<_> = entry.split_once(':').map_or("", |it| it.1).split(',').collect();
        fields.len() == 3 && fields[0].parse::<f64>().is_ok() && fields[0].parse::<i64>().is_err()
    };
    record.to_ascii_lowercase().contains("miopenconvolution") || record.split(';').any(is_timed)
}

/// Every operation's key joins at least five fields, which tells it from the tail of a cut line.
fn is_key(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.bytes().all(|byte| byte.is_ascii_graphic() && !matches!(byte, b'=' | b';' | b'"'))
        && text.bytes().filter(|byte| matches!(byte, b'-' | b'x' | b'X')).nth(3).is_some()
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

/// Drops the entries whose solver came before, as MIOpen does.
fn drop_repeats(rows: &mut Vec<Measurement>, line: u64, sink: &mut Sink<'_>) {
    let mut seen = HashSet::with_capacity(rows.len());
    rows.retain(|row| {
        let is_first = seen.insert(row.solver.clone());
        if !is_first {
            sink.repeated_entry(line);
        }
        is_first
    });
}

/// Returns the problem of a key whose fields are joined by dashes. MIOpen never parses its keys, so
/// its files hold malformed ones, and keys of other operations.
fn problem_of(key: &str, line: u64, sink: &mut Sink<'_>) -> Result<Problem> {
    if let Some(problem) = key.parse::<Problem>().ok().filter(|it| it.as_conv().is_some()) {
        return Ok(problem);
    }
    // Another operation's problem also names the database that its file's name states.
    sink.remark(line, "keys that are not of a well-formed convolution, kept as `miopen:key=...`");
    let is_convolution = key.matches('-').count() > 10 || x_key::has_shape(key);
    let database = name::database_of(sink.base_name()).filter(|_| !is_convolution);
    Problem::new(OPAQUE, database.map(|it| ("db", it)).into_iter().chain([("key", key.to_owned())]))
}

/// Returns the database that a problem belongs in, which is empty for the convolutions' own.
fn database_of(problem: &str) -> &str {
    let fields = problem.strip_prefix("miopen:db=");
    fields.and_then(|it| it.split(',').next()).unwrap_or_default()
}

/// Returns the algorithm family of a row that did not come from MIOpen, or why the row cannot be
/// exported to MIOpen.
fn family_of(problem: &str, row: &Measurement) -> Result<&'static str, &'static str> {
    let family = solvers::family_of(&row.solver).ok_or(UNKNOWN_SOLVER)?;
    match problem.starts_with(|c: char| c.is_ascii_digit()) {
        true if row.failure.is_some() => Err(NO_RESULT),
        true => Ok(family),
        false => Err("measurements of problems that MIOpen has no key for"),
    }
}

/// Returns a problem's key as MIOpen spells it.
fn written_key(problem: &str) -> Option<Cow<'_, str>> {
    if problem.starts_with(|c: char| c.is_ascii_digit()) {
        let tf32 = problem.strip_suffix("_tf32").map(|start| format!("{start}_cxTF32"));
        return Some(tf32.map_or(problem.into(), Cow::from));
    }
    let problem = problem.parse::<Problem>().ok().filter(|it| it.primitive() == OPAQUE)?;
    let key = problem.fields()?.get("key")?.as_text()?;
    is_key(key).then(|| key.to_owned().into())
}
