//! Files that name problems: lists, logs, tables of shapes and Tensile's configurations.

pub(super) mod blas;
mod log_line;
pub(crate) mod problem_list;
pub(crate) mod replay_table;
mod sizes;
mod table;
mod tensile;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap};
use std::io::Read;

use super::text::{self, Lines, cells, yaml};
use crate::error::{Result, invalid, require};
use crate::gemm::ProblemFactory;
use crate::gemm::factory::options;
use crate::settings::TimingOptions;
use crate::{DataType, Problem};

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
    /// What had no effect, or was assumed.
    pub remarks: BTreeSet<String>,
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

    if head.iter().any(|line| tensile::is_sign(line)) {
        tensile::read(name, &yaml::parse(name, lines)?, options, &mut workload)?;
    } else if is_ini(&head) {
        let mut factory = ProblemFactory::new();
        while let Some(line) = lines.next_line()? {
            factory.read_line(line.text).map_err(|cause| line.error(cause))?;
        }
        let added = workload.add_factory(&factory.overridden_by(options));
        added.map_err(|cause| invalid!("{name}: {cause}"))?;
        workload.took_sizes = true;
    } else if let Some(titles) = table::titles(&head) {
        table::read(name, lines, titles, options, &mut workload)?;
    } else if first.starts_with("- ") && !first.ends_with('}') && log_line::names_functions(&head) {
        log_line::read_document(&yaml::parse(name, lines)?, &mut workload)?;
    } else {
        let (mut reader, mut counts) = (log_line::Reader::default(), HashMap::new());
        let problems = problem_list::read_mixed(name, lines, |text, problems| {
            let is_log = reader.read(text, &mut workload)?;
            for Call { problem, count, .. } in workload.calls.drain(..) {
                counts.insert(problems.len(), count);
                problems.push(problem);
            }
            Ok(is_log)
        })?;
        require!(reader.is_finished(), "{name}: the last command ends in a backslash");
        let counted = problems.into_iter().enumerate().map(|(at, problem)| Call {
            count: counts.get(&at).copied().unwrap_or(1),
            ..problem.into()
        });
        workload.calls = counted.collect();
        return Ok(workload);
    }
    require!(!workload.calls.is_empty(), "{name}: no GEMM found");
    Ok(workload)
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

/// The type and transposes of a list of bare sizes. They come from the options, or else from the
/// words in the file's name.
struct Assumed {
    data_type: DataType,
    transposes: String,
}

impl Assumed {
    fn new(name: &str, options: &ProblemFactory) -> Self {
        let file = name.rsplit('/').next().unwrap_or_default().to_ascii_uppercase();
        let words: Vec<_> = file.split(|c: char| !c.is_ascii_alphanumeric()).collect();
        let hinted_type = words.iter().find_map(|word| word.parse().ok());
        let hinted = words.into_iter().find(|word| ["NN", "NT", "TN", "TT"].contains(word));
        let given =
            options.identifier().map(|it| it.transposes.map(|on| if on { "T" } else { "N" }));
        Self {
            data_type: options.data_type("type").or(hinted_type).unwrap_or(DataType::F32),
            transposes: given.map_or(hinted.unwrap_or("NN").to_owned(), |it| it.concat()),
        }
    }

    fn remark_on_type(&self, options: &ProblemFactory, workload: &mut Workload) {
        if options.data_type("type").is_some() {
            workload.took_options = true;
        } else {
            workload
                .remarks
                .insert(format!("it names no type: taking {}; see --type", self.data_type));
        }
    }

    fn remark_on_transposes(&self, options: &ProblemFactory, workload: &mut Workload) {
        if options.identifier().is_some() {
            workload.took_options = true;
        } else {
            let taken = &self.transposes;
            let remark =
                format!("it names no transposes: taking {taken}; see --problem-identifier");
            workload.remarks.insert(remark);
        }
    }
}
