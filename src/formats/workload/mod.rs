//! Files that name problems: lists, logs, tables of shapes and Tensile's configurations.

mod assumed;
pub(super) mod blas;
mod calls;
mod commands;
pub(super) mod field_names;
mod log_line;
#[cfg(test)]
mod log_tests;
pub(crate) mod problem_list;
pub(crate) mod replay_table;
mod sizes;
mod skipped;
pub(super) mod table;
mod tensile;
#[cfg(test)]
mod tests;
pub(crate) mod writing;

use std::collections::BTreeSet;
use std::io::Read;

use self::skipped::Skipped;
use super::text::{self, Lines, cells, yaml};
use crate::Problem;
use crate::error::{Result, invalid, require};
use crate::gemm::ProblemFactory;
use crate::gemm::factory::options;
use crate::settings::TimingOptions;

/// How many bytes of a file are searched for a sign of its format.
const HEAD: usize = 64 << 10;

/// One entry of a workload.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Call {
    /// What is asked for.
    pub problem: Problem,
    /// How often the call is made. A time budget favours frequent calls.
    pub count: u64,
    /// The most workspace that the caller has. A limit in the settings takes its place.
    pub workspace_limit: Option<u64>,
}

impl From<Problem> for Call {
    fn from(problem: Problem) -> Self {
        Self { problem, count: 1, workspace_limit: None }
    }
}

impl Call {
    /// Returns a key that is equal for calls that get the same answer.
    pub(crate) fn request(&self) -> (Problem, bool, Option<u64>) {
        (self.problem.clone(), self.problem.wants_determinism(), self.workspace_limit)
    }
}

#[derive(Debug, Default)]
pub(crate) struct Workload {
    /// The calls in order, repeats included.
    pub calls: Vec<Call>,
    /// Each way of timing that a factory asked for.
    pub timings: Vec<TimingOptions>,
    /// What had no effect, was assumed or was passed over.
    pub remarks: BTreeSet<String>,
    /// The lines that gave no call. [`read`] turns them into remarks.
    pub skipped: Skipped,
    /// Whether the options given to [`read`] were used, and whether their sizes were.
    pub took_options: bool,
    pub took_sizes: bool,
}

impl Workload {
    pub fn add_factory(&mut self, factory: &ProblemFactory) -> Result<()> {
        let mut remarks = Vec::new();
        let (problems, workspace_limit) =
            (factory.expand(&mut remarks)?, Some(factory.workspace_size()));
        self.remarks.extend(remarks);
        self.calls.extend(problems.into_iter().map(|it| Call { workspace_limit, ..it.into() }));
        let rotating = factory.rotating_buffers();
        let timings = factory.icache_flush().into_iter();
        self.timings.extend(timings.map(|icache_flush| TimingOptions { icache_flush, rotating }));
        self.took_options = true;
        Ok(())
    }
}

/// Reads a file of any format. `options` override a factory's, and fill in what a list of sizes
/// leaves out. Errors read `name:line: cause`.
pub(crate) fn read(name: &str, source: impl Read, options: &ProblemFactory) -> Result<Workload> {
    let unreadable = |error| invalid!("{name}: {error}");
    let mut input = text::open(source).and_then(text::decode).map_err(unreadable)?;
    let head = text::peek(&mut input, HEAD).map_err(unreadable)?;
    let head = String::from_utf8_lossy(&head);
    let head: Vec<_> =
        head.split(['\n', '\r']).map(str::trim).filter(|it| has_content(it)).collect();
    let (mut lines, mut workload) = (Lines::new(name, input), Workload::default());
    let first = head.first().copied().unwrap_or_default();

    if let Some(kind) = unread_kind(&head) {
        return Err(invalid!("{name}: {kind}"));
    } else if head.iter().any(|line| tensile::is_sign(line)) {
        tensile::read(name, &yaml::parse(name, lines)?, options, &mut workload)?;
    } else if is_ini(&head) {
        let mut factory = ProblemFactory::new();
        while let Some(line) = lines.next_line()? {
            factory.read_line(line.text).map_err(|cause| line.error(cause))?;
        }
        let added = workload.add_factory(&factory.overridden_by(options));
        added.map_err(|cause| invalid!("{name}: {cause}"))?;
        workload.took_sizes = true;
    } else if first.starts_with("- ") && !first.ends_with('}') && log_line::names_functions(&head) {
        log_line::read_document(name, &yaml::parse(name, lines)?, &mut workload)?;
    } else {
        let table = table::Table::new(name, options);
        let reader = problem_list::Reader::new(table, table::is_bare_row(first), &mut workload);
        reader.read(name, lines)?;
        workload.remarks.extend(workload.skipped.remarks());
        return Ok(workload);
    }
    if let Some((_, error)) = workload.skipped.first(name).filter(|_| workload.calls.is_empty()) {
        return Err(error);
    }
    require!(!workload.calls.is_empty(), "{name}: no GEMM found");
    workload.remarks.extend(workload.skipped.remarks());
    Ok(workload)
}

/// Names a kind of file that lies beside those that finddb reads, and says what to give it instead.
fn unread_kind(head: &[&str]) -> Option<&'static str> {
    let first = head.first()?.trim_start_matches(['-', ' ', '{']);
    if first.starts_with("MinimumRequiredVersion:") {
        return Some(
            "this is a Tensile logic file, which finddb does not read: give it the configuration \
             that the logic was tuned from",
        );
    }
    let starts_tests = |line: &&str| line.split('#').next().is_some_and(|it| it.trim() == "Tests:");
    let is_yaml = first.split_once(':').is_some_and(|(key, _)| !key.contains(' '));
    let has_function = head.iter().any(|line| line.starts_with("function:"));
    (is_yaml && head.iter().any(starts_tests) && (has_function || first.starts_with("include:")))
        .then_some(
            "this is a benchmark suite, which finddb does not read: run it with \
             HIPBLASLT_LOG_MASK=32 or ROCBLAS_LAYER=2, and give finddb the log",
        )
}

fn has_content(line: &str) -> bool {
    // A spreadsheet's error value, such as `#REF!`, is not a comment.
    let is_failure =
        |cell: &str| cell == "#N/A" || cell.ends_with(['!', '?']) && !cell.contains(' ');
    let is_comment =
        line.starts_with('#') && !line.split(cells::SEPARATORS).take(1).any(is_failure);
    !cells::is_empty_row(line) && !is_comment && line != "---" && !line.starts_with("%YAML")
}

/// Whether these lines are `name=value`, and some name is one that only a client's `.ini` has.
fn is_ini(lines: &[&str]) -> bool {
    let lines = lines.iter().filter(|line| !line.starts_with(';'));
    let mut names = lines.map(|line| line.split_once('=').map(|it| it.0.trim()));
    let is_name = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    names.clone().next().flatten().is_some_and(is_name)
        && names.any(|name| name.is_some_and(|it| it.contains('-') && options::named(it).is_some()))
}
