//! hipBLASLt's tuning files: the build, then a header line and a line of values for each result.
//!
//! A row's note holds all its columns, since each version of the library reads others.

mod columns;
mod measured;

use foldhash::HashMap;
use itertools::{Itertools, join};

use columns::Columns;

use super::Format;
use super::output::{Output, is_plain};
use super::sink::{Key, Sink};
use super::traits::{Probe, Reader, Writer};
use crate::Target;
use crate::error::{Result, invalid, require};
use crate::formats::text::{Input, cells};
use crate::record::{Measurement, RowId};

const VERSION: &str = "Git Version:";
const TOOLCHAIN: &str = "hipBLASLt ";

pub(crate) struct TuningReader;

impl Reader for TuningReader {
    fn recognise(&self, line: &Probe<'_>) -> Option<usize> {
        (line.cells.first()?.starts_with("git version:") || line.has_cell("transa")).then_some(1)
    }

    fn slot(&self, row: &Measurement) -> Option<String> {
        Some(row.target.toolchain.clone())
    }

    fn read(&self, input: Input<'_>, sink: &mut Sink<'_>) -> Result<()> {
        let (mut header, mut toolchain) = (Vec::<String>::new(), String::new());
        let mut previous_end = String::new();
        sink.each_line(input, |sink, line, text| {
            let separator = cells::separator_of(text);
            let mut cells = cells::split(text.trim_start(), separator)
                .ok_or_else(|| invalid!("a quote is not closed"))?;
            if let Some((label, version)) = cells[0].trim().split_at_checked(VERSION.len())
                && label.eq_ignore_ascii_case(VERSION)
            {
                toolchain = format!("{TOOLCHAIN}{}", version.trim().to_ascii_lowercase());
                sink.skip(line, "versions, kept as the toolchain");
                return Ok(());
            }
            let is_header = cells.iter().any(|cell| cell.trim().eq_ignore_ascii_case("transA"));
            let width = if is_header { 0 } else { header.len() };
            while cells.len() > width && cells.pop_if(|cell| cell.is_empty()).is_some() {}
            if is_header {
                header.clear();
                let names: Vec<_> =
                    cells.iter().map(|cell| columns::respell(cell.trim())).collect();
                columns::check_header(&names)?;
                header = names;
                sink.skip(line, "headers");
                return Ok(());
            }
            require!(!header.is_empty(), "there is no header above these values");
            let counts = (cells.len(), header.len());
            require!(counts.0 == counts.1, "{} values, but the header has {}", counts.0, counts.1);
            // An index or a count of compute units that has lost a digit is another one.
            let end = cells.last().map_or("", |cell| cell.trim());
            let is_usual = header.last().is_some_and(|it| it == "CUs") && end == previous_end;
            if sink.is_cut_after_records() && !is_usual {
                sink.skip_cut(line);
                return Ok(());
            }
            end.clone_into(&mut previous_end);
            let values =
                header.iter().zip(&cells).map(|(name, cell)| tidy(name, cell.trim(), separator));
            let values = values.collect::<Result<Vec<_>>>()?;
            let pairs = header.iter().zip(&values).map(|(name, value)| (&**name, &**value));
            result(&Columns(pairs.collect()), &toolchain, line, sink)
        })
    }
}

/// A value as the library writes it.
fn tidy(name: &str, value: &str, separator: char) -> Result<String> {
    require!(!name.contains([',', '=']), "the column name `{name}` holds `,` or `=`");
    Ok(match name {
        _ if value.contains(',') => cells::number(name, value, separator)?.to_string(),
        "transA" | "transB" => value.to_ascii_uppercase(),
        _ if name.ends_with("_type") || name == "gcnArchName" => value.to_ascii_lowercase(),
        _ => value.to_owned(),
    })
}

fn result(columns: &Columns<'_>, toolchain: &str, line: u64, sink: &mut Sink<'_>) -> Result<()> {
    let problem = columns.problem()?;
    let index: Option<i64> =
        columns.number("solution_index")?.or(columns.number("soulution_index")?);
    let config = format!("solution_index={}", index.unwrap_or_default());
    let time_ms = columns.number::<f64>("us")?.map(|microseconds| microseconds / 1000.0);
    let arch = columns.get("gcnArchName").and_then(|name| name.split(':').next().map(String::from));
    // Files that name no architecture name their kernels, as in `..._ISA950_...`.
    let arch = arch.or_else(|| {
        let name = columns.get("kernel_name").or(columns.get("solution_name"))?;
        Some(format!("gfx{}", name.split('_').find_map(|word| word.strip_prefix("ISA"))?))
    });
    let units = columns.number("CUs")?.unwrap_or(0);
    let target = sink.target(Target::new(arch.unwrap_or_default(), units, toolchain));
    if problem.gemms().is_empty() {
        sink.remark(line, "results that no GEMM key expresses, kept as `hipblaslt:...`");
    }
    // The library keeps every index of a problem, and tries them in the file's order.
    let key = format!("{target} {config}");
    let pairs = columns.0.iter().map(|(name, value)| format!("{name}={value}"));
    let row = Measurement {
        target,
        solver: "hipBLASLt".into(),
        config: Some(config.into()),
        time_ms,
        note: Format::HipBlasLt.note(&join(pairs, ",")),
        ..Measurement::default()
    };
    sink.record(line, problem.key(), Key::FirstWins(&key), vec![row])
}

fn columns_of(row: &Measurement) -> Option<Vec<(&str, &str)>> {
    Format::HipBlasLt.read_note(row)?.split(',').map(|pair| pair.split_once('=')).collect()
}

/// The columns by which the library looks a problem up. They are fewer than those of a key.
const LIBRARY_KEY: &str = "transA transB m n k batch_count a_type b_type c_type compute_type";

/// Holds the results until the end. The library takes the first row of its key, so pinned rows are
/// written first, and then the others in their original order.
#[derive(Default)]
pub(crate) struct TuningWriter {
    version: Option<String>,
    /// Each result's lines, after whether it is unpinned and its id.
    results: Vec<(bool, RowId, String)>,
    /// The first problem that was written for each of the library's keys.
    problems: HashMap<String, String>,
}

impl Writer for TuningWriter {
    fn translate(&self, key: &str, row: &mut Measurement) {
        _ = measured::translate(key, row);
    }

    fn refusal(&self, _: &str, row: &Measurement) -> Option<&'static str> {
        let Some(columns) = columns_of(row) else {
            return Some("measurements of solvers that hipBLASLt does not know");
        };
        let fields = columns.into_iter().flat_map(<[&str; 2]>::from);
        let fits = fields
            .chain([&*row.target.toolchain])
            .all(|field| field.parse::<f64>().is_ok() || is_plain(field, &[',', ';', '"']));
        (!fits)
            .then_some("results with a name that is no kernel's, or that a spreadsheet would run")
    }

    fn scope(&self, _: &str, row: &Measurement) -> String {
        format!("{} ({})", row.target.arch, row.target.toolchain)
    }

    fn write(&mut self, key: &str, rows: Vec<&Measurement>, out: &mut Output) -> Result<()> {
        let (best, pinned) = (rows[0], rows[..out.pinned].iter().map(|row| row.id).collect_vec());
        let columns = columns_of(best).unwrap_or_default();
        let value = |name| columns.iter().find(|it| it.0 == name).map_or("", |it| it.1);
        let library_key = join(LIBRARY_KEY.split(' ').map(value), ",");
        let first = self.problems.entry(library_key).or_insert_with(|| key.to_owned());
        if first != key {
            let what = "problems that hipBLASLt cannot tell from another, so that the first of \
                their rows serves both";
            out.summary.remarks.add(what, 1).such_as(&format!("{first} and {key}"));
        }
        self.version = best.target.toolchain.strip_prefix(TOOLCHAIN).map(String::from);
        // The library takes a problem's first usable row, so only rows from the best row's file
        // stay.
        for row in rows {
            if row.id != best.id && !(row.id.run == best.id.run && best.imported) {
                out.leave_out("results that one from another file beats", row);
                continue;
            }
            let (names, values): (Vec<_>, Vec<_>) = columns_of(row).into_iter().flatten().unzip();
            let lines = format!("    {}\n    {}", names.join(","), values.join(","));
            self.results.push((!pinned.contains(&row.id), row.id, lines));
            out.count(1);
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>, out: &mut Output) -> Result<String> {
        match &self.version {
            Some(version) => writeln!(out, "{VERSION} {version}")?,
            None => {
                out.remark("file with no Git Version: hipBLASLt takes only rows that name a kernel")
            }
        }
        self.results.sort();
        self.results.iter().try_for_each(|(.., lines)| writeln!(out, "{lines}"))?;
        Ok("hipblaslt_tuning.txt".to_owned())
    }
}
