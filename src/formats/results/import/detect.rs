//! Tells a text's format from its start.

use crate::formats::results::{Format, miopen};
use crate::formats::text::cells;
use crate::problem::excerpt;

/// How many bytes are looked at.
pub(super) const WINDOW: usize = 256 << 10;
/// How many lines that are not blank may stand above the first that tells.
const MAX_LINES: usize = 50;

/// The format, and the number of the line that shows it.
pub(super) fn detect(start: &str) -> Option<(Format, u64)> {
    let start = start.replace("\r\n", "\n");
    let lines = (1..).zip(start.split(['\n', '\r'])).filter(|(_, line)| !line.trim().is_empty());
    lines.take(MAX_LINES).find_map(|(number, line)| {
        let format = match line.trim_start() {
            line if line.starts_with('#') => None,
            line if line.starts_with('{') => of_json(line, &start),
            line => of_line(line),
        };
        Some((format?, number))
    })
}

fn of_json(line: &str, whole: &str) -> Option<Format> {
    let position = |text: &str, name: &str| {
        let quoted = format!("\"{name}\"");
        let is_member = |at: &usize| text[at + quoted.len()..].trim_start().starts_with(':');
        text.match_indices(&quoted).map(|(at, _)| at).find(is_member)
    };
    let names = [
        ("cache", Format::KernelTuner),
        ("tune_params_keys", Format::KernelTuner),
        ("results", Format::T4),
    ];
    let found =
        names.into_iter().filter_map(|(name, format)| Some((position(whole, name)?, format)));
    let is_row = || position(&line.to_ascii_lowercase(), "problem").is_some();
    let document = found.min_by_key(|(at, _)| *at).map(|(_, format)| format);
    document.or_else(|| is_row().then_some(Format::JsonLines))
}

fn of_line(line: &str) -> Option<Format> {
    let lower = line.to_ascii_lowercase();
    let cells = cells::split(&lower, cells::separator_of(&lower)).unwrap_or_default();
    let has = |name: &str| cells.iter().any(|cell| cell == name);
    let first = cells.first().filter(|_| cells.len() > 1).map_or("", |cell| cell);
    if has("problem") && has("solver") {
        Some(Format::Csv)
    } else if first == "validator" || (first.contains("tunableop_") && !first.contains([' ', '.']))
    {
        Some(Format::TunableOp)
    } else if lower.trim_start_matches('"').starts_with("git version:") || has("transa") {
        Some(Format::HipBlasLt)
    } else if !miopen::is_record(line) {
        None
    } else if miopen::has_times(line) {
        Some(Format::MiopenFind)
    } else {
        Some(Format::MiopenPerf)
    }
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
    let lower = line.to_ascii_lowercase();
    let cells = cells::split(&lower, cells::separator_of(&lower)).unwrap_or_default();
    for (there, missing) in [("problem", "solver"), ("solver", "problem")] {
        if cells.iter().any(|cell| cell == there) {
            return format!("the header has no `{missing}` column");
        }
    }
    let names = Format::ALL.iter().map(|it| it.name()).collect::<Vec<_>>().join(", ");
    format!("unknown format: it starts with `{}`, and finddb reads {names}", excerpt(line))
}
