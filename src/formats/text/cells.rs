//! Lines of cells, as tools write them and as spreadsheets save them.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::{Cursor, SeekFrom};

use itertools::Itertools;

use crate::error::{Result, invalid, require};
use crate::problem::excerpt;

pub(crate) const SEPARATORS: [char; 3] = [',', ';', '\t'];

/// Returns the first separator in the line, so the first cell must hold none.
pub(crate) fn separator_of(line: &str) -> char {
    line.trim_start().chars().find(|c| SEPARATORS.contains(c)).unwrap_or(',')
}

/// Whether a line is blank, or a spreadsheet's empty row.
pub(crate) fn is_empty_row(line: &str) -> bool {
    line.chars().all(|c| c.is_whitespace() || SEPARATORS.contains(&c) || c == '"')
}

thread_local! {
    /// A CSV reader for each separator. Building one compiles a DFA, too costly to do for each line.
    static READERS: RefCell<BTreeMap<char, csv::Reader<Cursor<String>>>> = RefCell::default();
}

/// Returns a line's cells without their quotes and the spaces around them, or `None` if a quote is
/// left open. Lines are split one by one, since titles and comments stand between the rows.
pub(crate) fn split(line: &str, separator: char) -> Option<Vec<String>> {
    // CSV allows no space before an opening quote, but people type one.
    let mut pieces = line.split('"').enumerate().map(|(at, piece)| {
        let tight = piece.trim_end_matches(|c: char| c.is_whitespace() && c != separator);
        let opens = at % 2 == 0 && (tight.ends_with(separator) || (at == 0 && tight.is_empty()));
        if opens { tight } else { piece }
    });
    // One more separator makes an empty last cell, unless an open quote swallows it.
    let row = format!("{}{separator}", pieces.join("\""));
    let record = READERS.with_borrow_mut(|readers| {
        let reader = readers.entry(separator).or_insert_with(|| {
            let mut builder = csv::ReaderBuilder::new();
            builder.delimiter(separator as u8).has_headers(false).flexible(true);
            builder.from_reader(Cursor::default())
        });
        *reader.get_mut() = Cursor::new(row);
        reader.seek_raw(SeekFrom::Start(0), csv::Position::new()).ok()?;
        reader.records().next()?.ok()
    })?;
    let has_quotes = line.contains('"');
    let is_quoted =
        |cell: &str| has_quotes && line.contains(&format!("\"{}\"", cell.replace('"', "\"\"")));
    let trimmed = |cell: &str| {
        if cell != cell.trim() && is_quoted(cell) { cell } else { cell.trim() }.to_owned()
    };
    let mut cells = record.iter();
    cells.next_back()?.is_empty().then(|| cells.map(trimmed).collect())
}

/// Parses a real number. A comma in it is the decimal mark, unless it could group thousands.
pub(crate) fn number(what: &str, cell: &str, separator: char) -> Result<f64> {
    let cell = cell.trim();
    if let Ok(number) = cell.parse() {
        return Ok(number);
    }
    let may_be_thousands = cell.split_once(',').is_some_and(|(whole, rest)| {
        separator == ',' && rest.len() == 3 && whole.len() <= 3 && whole != "0"
    });
    require!(!may_be_thousands, "{what} `{cell}` is ambiguous: write it with a decimal point");
    let number = cell.replacen(',', ".", 1).parse();
    number.map_err(|_| invalid!("{what} `{}` is not a number", excerpt(cell)))
}

/// Whether a spreadsheet would run this cell as a formula.
pub(crate) fn is_formula(cell: &str) -> bool {
    cell.starts_with(['\t', '\r', '\n']) || cell.trim_start().starts_with(['=', '+', '-', '@'])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_and_spaces_come_off() {
        let cells = split(r#" a , "b, ""c"" ",,d"e"#, ',').unwrap();
        assert_eq!(cells, ["a", r#"b, "c" "#, "", r#"d"e"#]);
        assert_eq!(split("a\t\tb", '\t').unwrap(), ["a", "", "b"]);
        assert_eq!(split(r#"a,"b"""#, ','), None);
        assert_eq!(split(r#" "a" ; the "b" one ;"#, ';').unwrap(), ["a", r#"the "b" one"#, ""]);
    }

    #[test]
    fn a_decimal_comma_is_read_unless_it_is_ambiguous() {
        assert_eq!(number("time", "1,234", ';'), Ok(1.234));
        assert_eq!(number("time", "0,234", ','), Ok(0.234));
        assert!(number("time", "1,234", ',').unwrap_err().to_string().contains("ambiguous"));
        assert!(number("time", "1.234,5", ';').is_err());
    }
}
