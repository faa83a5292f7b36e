//! Calls that take a line each, but are no commands: the BLAS libraries' YAML and TunableOp's rows.

use super::blas::{Dialect, Fields};
use super::commands::CUT;
use super::{Call, Workload};
use crate::error::{Result, invalid, require};
use crate::formats::results::tunableop;
use crate::formats::text::cells;
use crate::formats::text::node::Node;
use crate::problem::excerpt;

/// Returns the call of a line of one of these kinds, or `None` for any other line.
pub(super) fn read(line: &str, may_be_cut: bool) -> Option<Result<Call>> {
    let lower = line.to_ascii_lowercase();
    let first_cell = lower.split(cells::SEPARATORS).next().unwrap_or_default().trim_matches('"');
    if first_cell.contains("tunableop_")
        && !first_cell.trim().contains(['=', ' ', '/'])
        && line.contains(cells::SEPARATORS)
    {
        return Some(tunableop_row(line, may_be_cut));
    }
    let start = line.find("- {").filter(|&at| names_functions(&[&lower[at..]]))?;
    Some(map_pairs(&line[start + 3..]).and_then(|pairs| logged(&Fields::new(pairs))))
}

fn tunableop_row(line: &str, may_be_cut: bool) -> Result<Call> {
    let cells = cells::split(line, cells::separator_of(line));
    let cells = cells.filter(|it| it.len() > 1).ok_or_else(|| invalid!("a quote is not closed"))?;
    let problem = tunableop::problem(&cells[0], &cells[1])?;
    require!(!may_be_cut || cells.len() > 2 || tunableop::is_whole(&cells[1], &problem), "{CUT}");
    Ok(problem.into())
}

pub(super) fn names_functions(lines: &[&str]) -> bool {
    lines.iter().any(|line| line.to_ascii_lowercase().contains("function:"))
}

/// Reads a log that a YAML tool has reformatted, so that a call takes several lines.
pub(super) fn read_document(name: &str, document: &Node, workload: &mut Workload) -> Result<()> {
    let call = |node: &Node| {
        let pairs = node.entries()?.iter().map(|(name, value)| Ok((&**name, value.text()?)));
        let fields = Fields::new(pairs.collect::<Result<Vec<_>>>()?);
        logged(&fields).map_err(|cause| node.error(cause))
    };
    let mut calls = super::calls::Calls::default();
    for node in document.as_list()? {
        match call(node) {
            Ok(call) => calls.push(&call).map_err(|cause| node.error(cause))?,
            Err(error) => workload.skipped.add_located(name, &error),
        }
    }
    workload.calls = calls.all;
    Ok(())
}

/// The libraries write flat maps, whose values hold no commas.
fn map_pairs(inside: &str) -> Result<Vec<(&str, &str)>> {
    let (inside, _) = inside.rsplit_once('}').ok_or_else(|| invalid!("{CUT}: it has no `}}`"))?;
    require!(!inside.contains(['{', '[']), "it holds a list, a nested map or a second call");
    let items = inside.split(',').filter(|item| !item.trim().is_empty());
    let pairs = items.map(|item| {
        let pair = item
            .split_once(':')
            .ok_or_else(|| invalid!("`{}` is not name: value", excerpt(item)))?;
        Ok([pair.0, pair.1].map(|it| it.trim().trim_matches(['"', '\''])).into())
    });
    pairs.collect()
}

fn logged(fields: &Fields<'_>) -> Result<Call> {
    let is_lt = fields.get("function").is_some_and(|it| it.eq_ignore_ascii_case("matmul"));
    // A log always gives the sizes, so the benchmark's default of 128 must not stand in for one.
    let missing = ["m", "n", "k"].into_iter().find(|size| fields.get(size).is_none());
    if let Some(size) = missing.filter(|_| is_lt) {
        return Err(invalid!("the size {size} is missing"));
    }
    fields.call(if is_lt { Dialect::HipBlasLt } else { Dialect::Recorded })
}
