//! Calls that take a line each: the BLAS benchmarks' commands and YAML, and TunableOp's rows.

use super::{Call, Workload};
use crate::error::{Result, invalid, require};
use crate::formats::results::tunableop;
use crate::formats::text::cells;
use crate::formats::text::node::Node;
use crate::formats::workload::blas::{Dialect, Fields};
use crate::problem::excerpt;

const TOOLS: [(&str, Dialect); 2] =
    [("hipblaslt-bench", Dialect::HipBlasLt), ("rocblas-bench", Dialect::RocBlasCommand)];

#[derive(Default)]
pub(super) struct Reader {
    /// A command whose last line ended in a backslash.
    unfinished: Option<(Dialect, String)>,
}

impl Reader {
    /// Returns `None` if the line is of no kind that this reader knows. Otherwise, returns whether
    /// the line shows that the file is a log, in which unrelated lines are allowed.
    pub fn read(&mut self, line: &str, workload: &mut Workload) -> Result<Option<bool>> {
        let lower = line.to_ascii_lowercase();
        let continued =
            self.unfinished.take().map(|(dialect, start)| (dialect, start + " " + line));
        if let Some((dialect, flags)) = continued.or_else(|| command(line, &lower)) {
            match flags.strip_suffix('\\') {
                Some(start) => self.unfinished = Some((dialect, start.to_owned())),
                None => add(&Fields::new(flag_pairs(&flags)?), dialect, workload)?,
            }
            return Ok(Some(true));
        }
        let first_cell =
            lower.split(cells::SEPARATORS).next().unwrap_or_default().trim_matches('"');
        if first_cell == "validator" || cells::is_empty_row(line) {
            return Ok(Some(false));
        }
        if first_cell.contains("tunableop_")
            && !first_cell.contains(['=', ' ', '/'])
            && line.contains(cells::SEPARATORS)
        {
            let cells = cells::split(line, cells::separator_of(line));
            let cells =
                cells.filter(|it| it.len() > 1).ok_or_else(|| invalid!("a quote is not closed"))?;
            workload.calls.push(tunableop::problem(&cells[0], &cells[1])?.into());
            return Ok(Some(false));
        }
        if let Some(start) = line.find("- {").filter(|&at| names_functions(&[&lower[at..]])) {
            add_logged(&Fields::new(map_pairs(&line[start + 3..])?), workload)?;
            return Ok(Some(true));
        }
        Ok(None)
    }

    pub fn is_finished(&self) -> bool {
        self.unfinished.is_none()
    }
}

pub(super) fn names_functions(lines: &[&str]) -> bool {
    lines.iter().any(|line| line.to_ascii_lowercase().contains("function:"))
}

/// Reads a log that a YAML tool has reformatted, so that a call takes several lines.
pub(super) fn read_document(document: &Node, workload: &mut Workload) -> Result<()> {
    document.as_list()?.iter().try_for_each(|call| {
        let pairs = call.entries()?.iter().map(|(name, value)| Ok((&**name, value.text()?)));
        let fields = Fields::new(pairs.collect::<Result<Vec<_>>>()?);
        add_logged(&fields, workload).map_err(|cause| call.error(cause))
    })
}

/// The tool's dialect, and all that follows its name.
fn command(line: &str, lower: &str) -> Option<(Dialect, String)> {
    TOOLS.into_iter().find_map(|(tool, dialect)| {
        let rest = &line[lower.rfind(tool)? + tool.len()..];
        let has_flags =
            rest.starts_with(char::is_whitespace) && rest.trim().starts_with(['-', '\\']);
        has_flags.then(|| (dialect, rest.to_owned()))
    })
}

fn flag_pairs(flags: &str) -> Result<Vec<(&str, &str)>> {
    let is_flag = |word: &str| {
        word.starts_with('-') && word.trim_start_matches('-').starts_with(char::is_alphabetic)
    };
    // A comment, pipe or redirection ends the command.
    let is_ours =
        |word: &&str| !word.starts_with(['#', '|', '>', '&', ';']) && !word.starts_with("2>");
    let mut words = flags.split_whitespace().take_while(is_ours).peekable();
    let mut pairs = Vec::new();
    while let Some(flag) = words.next() {
        require!(is_flag(flag), "`{}` is not a flag", excerpt(flag));
        let pair = flag.split_once('=');
        let (name, value) =
            pair.unwrap_or_else(|| (flag, words.next_if(|it| !is_flag(it)).unwrap_or("true")));
        pairs.push((name, value.trim_matches(['"', '\'', ';'])));
    }
    Ok(pairs)
}

/// The libraries write flat maps, whose values hold no commas.
fn map_pairs(inside: &str) -> Result<Vec<(&str, &str)>> {
    let (inside, _) =
        inside.rsplit_once('}').ok_or_else(|| invalid!("the call is cut short: it has no `}}`"))?;
    let items = inside.split(',').filter(|item| !item.trim().is_empty());
    let pairs = items.map(|item| {
        let pair = item
            .split_once(':')
            .ok_or_else(|| invalid!("`{}` is not name: value", excerpt(item)))?;
        Ok([pair.0, pair.1].map(|it| it.trim().trim_matches(['"', '\''])).into())
    });
    pairs.collect()
}

fn add_logged(fields: &Fields<'_>, workload: &mut Workload) -> Result<()> {
    let is_lt = fields.get("function").is_some_and(|it| it.eq_ignore_ascii_case("matmul"));
    add(fields, if is_lt { Dialect::HipBlasLt } else { Dialect::Recorded }, workload)
}

pub(super) fn add(fields: &Fields<'_>, dialect: Dialect, workload: &mut Workload) -> Result<()> {
    if !fields.is_gemm() {
        let function = excerpt(fields.get("function").unwrap_or_default());
        workload.remarks.insert(format!("passed over the calls of {function}, which is no GEMM"));
    } else if fields.is_empty() {
        workload.remarks.insert("passed over calls with a size of zero".to_owned());
    } else {
        let remark = |name| format!("passed over the unknown field `{}`", excerpt(name));
        workload.remarks.extend(fields.unknown().map(remark));
        let count = fields.number("callcount")?.unwrap_or(1);
        workload.calls.push(Call { count, ..fields.problem(dialect)?.into() });
    }
    Ok(())
}
