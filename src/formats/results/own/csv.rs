//! A header, then a row a measurement.
//!
//! Text that a spreadsheet would run as a formula, or turn into a number, is written behind an
//! apostrophe, and read without it.

use csv::{QuoteStyle, WriterBuilder};
use serde_json::Value as Json;

use super::{FIELDS, RowWriter};
use crate::error::{Result, invalid, require};
use crate::formats::results::output::Output;
use crate::formats::results::sink::Sink;
use crate::formats::results::traits::{Probe, Reader};
use crate::formats::text::{Input, Lines, MAX_LINE, cells};

pub(crate) struct CsvReader;

impl Reader for CsvReader {
    fn recognise(&self, line: &Probe<'_>) -> Option<usize> {
        (line.has_cell("problem") && line.has_cell("solver")).then_some(0)
    }

    fn read(&self, input: Input<'_>, sink: &mut Sink<'_>) -> Result<()> {
        let mut lines = Lines::new(sink.name(), input);
        let mut header: Option<(char, Vec<String>)> = None;
        while let Some(line) = lines.next_line()? {
            if sink.skips(line) {
                continue;
            }
            let (number, mut text) = (line.number, line.text.to_owned());
            let separator = header.as_ref().map_or_else(|| cells::separator_of(&text), |it| it.0);
            let row = loop {
                if let Some(row) = cells::split(&text, separator) {
                    break row;
                }
                // A quoted cell spans several lines. Only a line with an odd number of quotes can
                // end it.
                loop {
                    let more = lines.next_line()?.filter(|_| text.len() <= MAX_LINE);
                    let more =
                        more.ok_or_else(|| sink.error(number, "a quote is not closed"))?.text;
                    text.extend(["\n", more]);
                    if more.matches('"').count() % 2 == 1 {
                        break;
                    }
                }
            };
            let has = |name: &str| row.iter().any(|cell| cell.trim().eq_ignore_ascii_case(name));
            if has("problem") && has("solver") {
                let names =
                    row.iter().map(|cell| cell.trim().to_ascii_lowercase().replace(' ', "_"));
                let names: Vec<_> = names.collect();
                for (at, name) in names.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
                    if !super::is_field(name) {
                        log::warn!("{}:{number}: the column `{name}` is not read", sink.name());
                    } else if names[..at].contains(name) {
                        return Err(sink.error(number, format!("there are two `{name}` columns")));
                    }
                }
                header = Some((separator, names));
                sink.skip(number, "headers");
                continue;
            }
            let Some((_, names)) = &header else {
                return Err(sink.error(number, "expected a header with `problem` and `solver`"));
            };
            let outcome = record(names, &row, separator, number, sink);
            sink.fail_or_skip(number, outcome)?;
        }
        Ok(())
    }
}

fn record(
    names: &[String],
    row: &[String],
    separator: char,
    line: u64,
    sink: &mut Sink<'_>,
) -> Result<()> {
    let filled = row.iter().rposition(|cell| !cell.is_empty()).map_or(0, |at| at + 1);
    let named = names.iter().rposition(|name| !name.is_empty()).map_or(0, |at| at + 1);
    let count = row.len();
    require!(filled <= named && named <= count, "{count} cells, but the header has {named}");
    let field = |name: &str| {
        let cell = row.get(names.iter().position(|known| known == name)?)?;
        (!cell.is_empty()).then(|| cell.strip_prefix('\'').unwrap_or(cell).to_owned())
    };
    super::record(field, separator, line, sink)
}

fn cell(value: &Json) -> String {
    let text = super::text_of(value).unwrap_or_default();
    let is_numeric = || text.chars().all(|c| c.is_ascii_digit() || " .,:/%eE+-".contains(c));
    let is_at_risk = match value {
        Json::String(_) => cells::is_formula(&text) || text.starts_with('\'') || is_numeric(),
        Json::Array(_) => cells::is_formula(&text),
        _ => false,
    };
    if is_at_risk { format!("'{text}") } else { text }
}

fn write_row(row: &[String], out: &mut Output) -> Result<()> {
    // A spreadsheet may also split at `;` or tabs, and the reader trims cells that have no quotes.
    let needs_quotes = row.iter().any(|cell| cell.contains([';', '\t']) || cell.trim() != cell);
    let style = if needs_quotes { QuoteStyle::NonNumeric } else { QuoteStyle::Necessary };
    let mut line = Vec::new();
    let written = WriterBuilder::new().quote_style(style).from_writer(&mut line).write_record(row);
    written.map_err(|cause| invalid!("cannot write the export: {cause}"))?;
    write!(out, "{}", String::from_utf8_lossy(&line))
}

/// Writes the header, and returns the writer of the rows.
pub(crate) fn writer(out: &mut Output) -> Result<RowWriter> {
    write_row(&FIELDS.map(String::from), out)?;
    let write = |fields: super::Fields, out: &mut _| write_row(&fields.map(|it| cell(&it.1)), out);
    Ok(RowWriter { write, file_name: "finddb.csv" })
}
