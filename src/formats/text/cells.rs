//! Lines of cells, as tools write them and as spreadsheets save them.

use std::borrow::Cow;

use crate::error::{Result, invalid, require};
use crate::problem::excerpt;

pub(crate) const SEPARATORS: [char; 3] = [',', ';', '\t'];

/// The separator of a line whose first cell holds none.
pub(crate) fn separator_of(line: &str) -> char {
    line.trim_start().chars().find(|c| SEPARATORS.contains(c)).unwrap_or(',')
}

/// Whether a line is blank, or a spreadsheet's empty row.
pub(crate) fn is_empty_row(line: &str) -> bool {
    line.chars().all(|c| c.is_whitespace() || SEPARATORS.contains(&c) || c == '"')
}

/// The cells, less their quotes and the spaces around them. `None` if a quote is left open.
pub(crate) fn split(line: &str, separator: char) -> Option<Vec<Cow<'_, str>>> {
    let (mut cells, mut rest) = (Vec::new(), line);
    loop {
        rest = rest.trim_start_matches(|c: char| c.is_whitespace() && c != separator);
        let quoted = match rest.strip_prefix('"') {
            Some(inside) => {
                let mut end = inside.find('"')?;
                while inside[end + 1..].starts_with('"') {
                    end += 2 + inside[end + 2..].find('"')?;
                }
                rest = &inside[end + 1..];
                Some(inside[..end].replace("\"\"", "\""))
            }
            None => None,
        };
        let (bare, after) =
            rest.split_once(separator).map_or((rest, None), |it| (it.0, Some(it.1)));
        cells.push(quoted.map_or(bare.trim().into(), |text| (text + bare.trim()).into()));
        match after {
            Some(after) => rest = after,
            None => return Some(cells),
        }
    }
}

/// A real number. Beside `;` or tabs, a comma in it is the decimal mark.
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

/// Whether a spreadsheet would take a cell that starts so for a formula.
pub(crate) fn is_formula(cell: &str) -> bool {
    cell.starts_with(['\t', '\r', '\n']) || cell.trim_start().starts_with(['=', '+', '-', '@'])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_and_spaces_come_off() {
        let cells = split(r#" a , "b,""c"" " ,,d"e"#, ',').unwrap();
        assert_eq!(cells, ["a", r#"b,"c" "#, "", r#"d"e"#]);
        assert_eq!(split("a\t\tb", '\t').unwrap(), ["a", "", "b"]);
        assert_eq!(split(r#"a,"b"""#, ','), None);
    }

    #[test]
    fn a_decimal_comma_is_read_unless_it_is_ambiguous() {
        assert_eq!(number("time", "1,234", ';'), Ok(1.234));
        assert_eq!(number("time", "0,234", ','), Ok(0.234));
        assert!(number("time", "1,234", ',').unwrap_err().to_string().contains("ambiguous"));
        assert!(number("time", "1.234,5", ';').is_err());
    }
}
