//! A recorded space: CSV with a column for each parameter, then `time_ms` and perhaps `status`.

use std::io::Read;

use foldhash::{HashMap, HashMapExt};

use super::field_names::plain_name;
use crate::error::{Result, invalid, require};
use crate::formats::text::{Lines, cells};
use crate::outcome::is_usable;
use crate::problem::excerpt;
use crate::{Config, FailureKind, Space, Value};

/// The most lines of title that may stand above the header.
const MAX_TITLE_LINES: u64 = 20;
/// The limits on a table. They keep it well within 2 GB of memory.
const MAX_PARAMETERS: usize = 256;
const MAX_ROWS: usize = 1_000_000;
const MAX_VALUES: usize = 10_000_000;

/// The recorded times of a whole space, on which a strategy can be tried without a device.
#[derive(Debug, Clone)]
pub struct ReplayTable {
    names: Vec<String>,
    /// Each data row's values, and its time or failure.
    rows: Vec<(Vec<Value>, Result<f64, FailureKind>)>,
}

impl ReplayTable {
    /// Reads CSV with a column for each parameter, then `time_ms` and perhaps `status`. Errors
    /// call the file `name`.
    pub fn read(name: &str, input: impl Read) -> Result<Self> {
        let mut lines = Lines::open(name, input)?;
        let no_header = || invalid!("{name}: no header with parameters before a `time_ms` column");
        let (separator, header, time_column) = loop {
            let line = lines.next_line()?.filter(|it| it.number <= MAX_TITLE_LINES);
            let text = line.ok_or_else(no_header)?.text;
            let separator = cells::separator_of(text);
            let header = cells::split(text, separator).unwrap_or_default();
            if let Some(at @ 1..) = header.iter().position(|it| plain_name(it) == "timems") {
                break (separator, header, at);
            }
        };
        require!(
            time_column <= MAX_PARAMETERS,
            "{name}: the table passes the limit of {MAX_PARAMETERS} parameters"
        );
        let status_column = header.iter().position(|it| it.eq_ignore_ascii_case("status"));

        let (mut rows, mut seen, mut first_status) = (Vec::new(), HashMap::new(), None);
        while let Some(line) = lines.next_line()? {
            if cells::is_empty_row(line.text) {
                continue;
            }
            if rows.len() >= MAX_ROWS.min(MAX_VALUES / time_column) {
                let limit = format!("{MAX_ROWS} rows or {MAX_VALUES} values");
                return Err(line.error(format!("the table passes the limit of {limit}")));
            }
            let row = cells::split(line.text, separator);
            let row = row.ok_or_else(|| line.error("a quote is left open"))?;
            let row: Vec<&str> = row.iter().map(|cell| cell.trim()).collect();
            if row.len() <= time_column || row[header.len().min(row.len())..].concat() != "" {
                let cause = format!("{} fields, but the header has {}", row.len(), header.len());
                return Err(line.error(cause));
            }
            let value = |cell: &&str| Value::decode(cell).unwrap_or_else(|| (*cell).into());
            let values: Vec<_> = row[..time_column].iter().map(value).collect();
            if let Some(earlier) = seen.insert(values.clone(), line.number) {
                return Err(line.error(format!(
                    "the config of line {earlier} is repeated: the parameters are the columns \
                     before `time_ms` ({})",
                    header[..time_column].join(", ")
                )));
            }
            let status = status_column.and_then(|at| row.get(at)).copied().unwrap_or("");
            first_status.get_or_insert_with(|| excerpt(status));
            let outcome = outcome(row[time_column], status, separator);
            rows.push((values, outcome.map_err(|it| line.error(it))?));
        }
        if let Some(status) = first_status.filter(|_| rows.iter().all(|(_, it)| it.is_err())) {
            log::warn!(
                "{name}: every row is a failure, since none has a time and a status that is `ok` \
                 or empty. The first one's is `{status}`"
            );
        }
        Ok(Self { names: header[..time_column].to_vec(), rows })
    }

    /// The space that holds exactly the configs of the table.
    pub fn space(&self) -> Result<Space> {
        let rows: Vec<_> = self.rows.iter().map(|(values, _)| values.clone()).collect();
        Space::from_rows(&self.names, &rows)
    }

    /// The data rows in order.
    pub fn results(&self) -> impl Iterator<Item = (Config, Result<f64, FailureKind>)> {
        self.rows.iter().map(|(values, outcome)| {
            (Config::new(self.names.iter().zip(values.iter().cloned())), *outcome)
        })
    }
}

fn outcome(time: &str, status: &str, separator: char) -> Result<Result<f64, FailureKind>> {
    let status = status.to_ascii_lowercase();
    if status.starts_with("compile") {
        return Ok(Err(FailureKind::Compile));
    }
    if time.is_empty() || !matches!(&*status, "" | "ok") {
        return Ok(Err(FailureKind::Launch));
    }
    let time_ms = cells::number("time", time, separator)?;
    Ok(if is_usable(time_ms) { Ok(time_ms) } else { Err(FailureKind::Launch) })
}
