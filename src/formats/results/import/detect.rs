//! Recognises a text's format from its start, or else from its name.

use crate::formats::results::Format;
use crate::formats::results::traits::Probe;
use crate::problem::excerpt;

/// How many bytes are looked at.
pub(super) const WINDOW: usize = 256 << 10;
/// How many lines that are not blank are searched for a sign of the format.
const MAX_LINES: usize = 50;

/// The format, and the number of the line that shows it.
pub(super) fn detect(path: &str, start: &str) -> Option<(Format, u64)> {
    let start = start.replace("\r\n", "\n");
    let lines = (1..).zip(start.split(['\n', '\r'])).filter(|(_, line)| !line.trim().is_empty());
    let mut lines = lines.take(MAX_LINES).filter(|(_, line)| !line.trim_start().starts_with('#'));
    let shown = lines.find_map(|(number, line)| {
        let probe = Probe::new(line, &start);
        let claims =
            Format::ALL.iter().filter_map(|&it| Some((it, it.reader().recognise(&probe)?)));
        claims.min_by_key(|(_, rank)| *rank).map(|(format, _)| (format, number))
    });
    let name = path.rsplit('/').next().filter(|_| !start.trim().is_empty());
    shown.or_else(|| {
        let mut formats = Format::ALL.iter();
        Some((*formats.find(|it| name.is_some_and(|name| it.reader().recognise_name(name)))?, 0))
    })
}

/// Why a text is of no known format.
pub(super) fn explain(start: &str) -> String {
    let Some(line) = start.split(['\n', '\r']).find(|line| !line.trim().is_empty()) else {
        return "it is empty".to_owned();
    };
    if start.contains("\"ConfigurationSpace\"") || start.contains("MIOpenDriver ") {
        return "it lists things to tune, not results: give it to `finddb tune`".to_owned();
    }
    if line.contains('\0') {
        return "it is neither text nor an SQLite file".to_owned();
    }
    if line.trim_start().starts_with('[') && start.contains("\"problem\"") {
        return "it is a JSON array, and JSON Lines has one object a line".to_owned();
    }
    let probe = Probe::new(line, start);
    for (there, missing) in [("problem", "solver"), ("solver", "problem")] {
        if probe.has_cell(there) {
            return format!("the header has no `{missing}` column");
        }
    }
    let names = Format::ALL.iter().map(|it| it.name()).collect::<Vec<_>>().join(", ");
    format!("unknown format: it starts with `{}`, and finddb reads {names}", excerpt(line))
}
