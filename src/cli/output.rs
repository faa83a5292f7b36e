//! Writes results to standard output: tables for people, JSON Lines for programs.

use std::fmt::Display;
use std::io::{self, Write};

use comfy_table::{CellAlignment, presets};
use serde::Serialize;
use serde_json::{Map, Value as Json};

pub(super) use crate::admin::printable;
use crate::{Config, Value};

pub(super) fn line(text: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{}", printable(text))
}

pub(super) fn json(value: &impl Serialize) -> io::Result<()> {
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

/// Prints a table. A heading that starts with `>` stands over a right-aligned column.
pub(super) fn table(
    headings: &[&str],
    rows: impl IntoIterator<Item = Vec<String>>,
) -> io::Result<()> {
    let mut table = comfy_table::Table::new();
    table.load_style(presets::NOTHING);
    table.set_header(headings.iter().map(|heading| heading.trim_start_matches('>')));
    table.add_rows(rows.into_iter().map(|row| row.into_iter().map(printable)));
    for (column, heading) in table.column_iter_mut().zip(headings) {
        column.set_padding((0, 2));
        if heading.starts_with('>') {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    writeln!(io::stdout(), "{}", table.trim_fmt())
}

pub(super) fn bytes(count: u64) -> String {
    if count == 0 { "0".to_owned() } else { indicatif::HumanBytes(count).to_string() }
}

/// A config's named values as a JSON object.
pub(super) fn params(config: &Config) -> Json {
    let json = |value: &Value| match value {
        Value::Int(number) => Json::from(*number),
        Value::Float(number) => Json::from(*number),
        Value::Bool(on) => Json::from(*on),
        Value::Text(text) => Json::from(&**text),
    };
    config.iter().map(|(name, value)| (name.to_owned(), json(value))).collect::<Map<_, _>>().into()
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
