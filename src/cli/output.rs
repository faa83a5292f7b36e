//! Writes results to standard output: tables for people, JSON Lines for programs.

use std::fmt::Display;
use std::io::{self, Write};

use comfy_table::{CellAlignment, presets};
use serde_json::{Map, Value as Json};

use crate::{Config, Value};

/// Text with its control characters escaped, so that a name from a file cannot drive the terminal.
pub(super) fn printable(text: impl Display) -> String {
    let mut shown = String::new();
    for c in text.to_string().chars() {
        if drives_terminal(c) {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

fn drives_terminal(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub(super) fn line(text: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{}", printable(text))
}

pub(super) fn json(value: &Json) -> io::Result<()> {
    // JSON itself escapes only the controls below the space.
    let mut text = String::new();
    for c in value.to_string().chars() {
        if drives_terminal(c) {
            text += &format!("\\u{:04x}", u32::from(c));
        } else {
            text.push(c);
        }
    }
    writeln!(io::stdout(), "{text}")
}

/// One object with the fields of several, in order.
pub(super) fn joined(objects: impl IntoIterator<Item = Json>) -> Json {
    let fields = objects.into_iter().flat_map(|object| match object {
        Json::Object(fields) => fields,
        _ => Map::new(),
    });
    fields.collect::<Map<_, _>>().into()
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

/// A number to four significant digits, or `-`.
pub(super) fn figure(number: Option<f64>) -> String {
    match number {
        Some(number) if number.is_normal() => {
            let decimals = (3.0 - number.abs().log10().floor()).clamp(0.0, 9.0) as usize;
            format!("{number:.decimals$}")
        }
        Some(number) => number.to_string(),
        None => "-".to_owned(),
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_sequences_become_text() {
        assert_eq!(printable("a\u{1b}[2J\nü\u{202e}"), r"a\u{1b}[2J\nü\u{202e}");
    }

    #[test]
    fn figures_keep_four_digits() {
        let shown = [0.0123456, 1.5, 12345.6].map(|number| figure(Some(number)));
        assert_eq!(shown, ["0.01235", "1.500", "12346"]);
    }
}
