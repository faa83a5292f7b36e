//! Writes results to standard output: tables for people, JSON Lines for programs.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use serde::Serialize;
use serde_json::Value as Json;

use super::table;
pub(super) use crate::admin::printable;
use crate::{Answer, Config};

static AS_FIELDS: AtomicBool = AtomicBool::new(false);

/// Prints a line for people, which is wrapped on a terminal.
pub(super) fn line(text: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{}", table::wrap(&printable(text), table::width(io::stdout())))
}

/// Prints a key or a command, in a form that can still be copied from a terminal.
pub(super) fn input_line(text: impl Display) -> io::Result<()> {
    let (text, width) = (printable(text), table::width(io::stdout()));
    let text = match text.split_once("  # ") {
        None => table::wrap_command(&text, width),
        Some((key, comment)) if width.is_some_and(|it| text.len() > it) => {
            format!("{key}\n    # {comment}")
        }
        Some(_) => text,
    };
    writeln!(io::stdout(), "{text}")
}

/// Has [`json`] print each value as a list of its fields, for people.
pub(super) fn show_json_as_fields() {
    AS_FIELDS.store(true, Ordering::Relaxed);
}

fn fields(name: &str, value: &Json, indent: &str) -> io::Result<()> {
    let text = |value: &Json| match value {
        Json::Null => "-".to_owned(),
        Json::String(text) => text.clone(),
        other => other.to_string(),
    };
    let parts: Vec<_> = match value {
        Json::Object(parts) => parts.iter().map(|(name, it)| (name.clone(), it)).collect(),
        Json::Array(items) if items.iter().any(Json::is_object) => {
            (1..).map(|number: usize| number.to_string()).zip(items).collect()
        }
        Json::Array(items) => {
            let items = itertools::join(items.iter().map(text), ", ");
            return line(format_args!("{indent}{name}: {items}"));
        }
        _ => return line(format_args!("{indent}{name}: {}", text(value))),
    };
    if name.is_empty() && indent.is_empty() {
        parts.iter().try_for_each(|(name, it)| fields(name, it, ""))?;
        return line("");
    }
    line(format_args!("{indent}{name}:"))?;
    parts.iter().try_for_each(|(name, it)| fields(name, it, &format!("{indent}  ")))
}

pub(super) fn json(value: &impl Serialize) -> io::Result<()> {
    if AS_FIELDS.load(Ordering::Relaxed) {
        return fields("", &serde_json::to_value(value)?, "");
    }
    // JSON itself escapes only the controls below the space.
    let mut text = String::new();
    for c in serde_json::to_string(value)?.chars() {
        if !matches!(c, ' '..='~') && printable(c).len() != c.len_utf8() {
            text += &format!("\\u{:04x}", u32::from(c));
        } else {
            text.push(c);
        }
    }
    writeln!(io::stdout(), "{text}")
}

/// The word that a variant of an enum has in JSON.
pub(super) fn word(variant: impl Serialize) -> String {
    serde_json::json!(variant).as_str().unwrap_or_default().to_owned()
}

/// Prints a table. A heading that starts with `>` stands over figures, and one that starts with `?`
/// over a column that is left out if it is blank.
pub(super) fn table(
    headings: &[&str],
    rows: impl IntoIterator<Item: Into<table::Row>>,
) -> io::Result<()> {
    let rows: Vec<_> = rows.into_iter().map(Into::into).collect();
    let lines = table::lay_out(headings, &rows, table::width(io::stdout()));
    let mut output = io::BufWriter::new(io::stdout().lock());
    lines.iter().try_for_each(|line| writeln!(output, "{line}"))?;
    output.flush()
}

/// The cell that names the build of another tool, if the answer came from one.
pub(super) fn build(answer: &Answer) -> String {
    answer.build().map_or("", |it| if it.is_empty() { "not named" } else { it }).to_owned()
}

pub(super) fn bytes(count: u64) -> String {
    if count == 0 { "0".to_owned() } else { indicatif::HumanBytes(count).to_string() }
}

/// A config's named values as a JSON object.
pub(super) fn params(config: &Config) -> Json {
    config.iter().map(|(name, value)| (name, serde_json::json!(value))).collect()
}

pub(super) fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let mut causes = error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>());
    causes.any(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}

/// The cell that says whether an output was checked, and which buffers were left out.
pub(super) fn checked(is_checked: bool, uncompared: &[String]) -> String {
    match (is_checked, uncompared) {
        (false, _) => "no".to_owned(),
        (true, []) => "yes".to_owned(),
        (true, names) => format!("but for {}", names.join(", ")),
    }
}
