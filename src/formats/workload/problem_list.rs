//! Reads lists, logs and tables line by line. One file may mix keys, commands and rows.
//!
//! A mistake in a hand-written list of keys and driver commands is an error. In any other file it
//! costs its line, which is counted. Any line may show which kind the file is, so that is decided
//! at the end.

use std::rc::Rc;

use foldhash::HashMap;
use itertools::Itertools;

use super::calls::Calls;
use super::commands::{self, CUT, Tool, UsualFlags};
use super::table::{self, Table};
use super::{Call, Workload, has_content, log_line};
use crate::Problem;
use crate::error::{Result, invalid, require};
use crate::formats::text::{Lines, MAX_LINE, cells};
use crate::problem::excerpt;
use crate::space::is_identifier;

/// The line by which a list says that it is empty on purpose.
pub(crate) const EMPTY_LIST: &str = "# no problems";
const MAY_BE_CUT: &str = "the last line has no end, so its last number may be cut short";
/// A log repeats a few lines millions of times, so this many bytes of parsed lines are kept.
const CACHE_BYTES: usize = 64 << 20;
/// About what one problem takes in memory.
const PROBLEM_BYTES: usize = 1 << 10;

/// What one line holds.
#[derive(Default)]
struct Parsed {
    kind: LineKind,
    calls: Vec<Call>,
    /// Why the line, or one of the commands in it, gives no call.
    refusals: Vec<String>,
}

#[derive(Default, Clone, Copy, PartialEq, Eq)]
enum LineKind {
    /// The line holds keys, commands or a tool's own preamble.
    #[default]
    Plain,
    BenchCommand,
    Row,
    /// The line is text of no known kind.
    Stray,
}

impl Parsed {
    fn of(kind: LineKind, outcome: Result<Call>) -> Self {
        match outcome {
            Ok(call) => Self { kind, calls: vec![call], refusals: Vec::new() },
            Err(cause) => Self { kind, calls: Vec::new(), refusals: vec![cause.to_string()] },
        }
    }
}

/// What the lines so far have shown of the file.
#[derive(Default)]
struct Signs {
    /// A program wrote the file, or it is a table.
    is_log: bool,
    has_commands: bool,
    has_keys: bool,
    may_be_empty: bool,
}

pub(super) struct Reader<'a> {
    workload: &'a mut Workload,
    table: Table<'a>,
    /// Whether every line is a row of a table that has no header.
    is_bare: bool,
    /// The current table's header, as written.
    header: String,
    /// The sizes of a GEMM that has been listed, and that a benchmark is printing results for.
    running: Option<[u32; 3]>,
    after_winner: bool,
    usual_flags: UsualFlags,
    cache: HashMap<String, Rc<Parsed>>,
    cache_bytes: usize,
    calls: Calls,
    signs: Signs,
    strays: u64,
    first_stray: Option<(u64, String)>,
}

impl<'a> Reader<'a> {
    pub fn new(table: Table<'a>, is_bare: bool, workload: &'a mut Workload) -> Self {
        Self {
            workload,
            table,
            is_bare,
            header: String::new(),
            running: None,
            after_winner: false,
            usual_flags: UsualFlags::default(),
            cache: HashMap::default(),
            cache_bytes: 0,
            calls: Calls::default(),
            signs: Signs { is_log: is_bare, ..Signs::default() },
            strays: 0,
            first_stray: None,
        }
    }

    /// Gives the workload the file's calls in order. Errors read `name:line: cause`.
    pub fn read(mut self, name: &str, mut lines: Lines<'_>) -> Result<()> {
        // The first line's number and the text so far of a command that backslashes continue.
        let mut continued: Option<(u64, String)> = None;
        while let Some(line) = lines.next_line()? {
            let text = line.text.trim();
            self.signs.may_be_empty |= text == EMPTY_LIST;
            let start = text.strip_suffix('\\').filter(|_| has_content(text));
            if let Some((_, command)) = &mut continued {
                command.extend([" ", start.unwrap_or(text)]);
                if command.len() > MAX_LINE {
                    return Err(line.error("the command is longer than the limit of 1 MiB"));
                }
            } else if let Some(start) =
                start.filter(|it| it.starts_with("conv") || commands::names_a_tool(it))
            {
                continued = Some((line.number, start.to_owned()));
            } else if has_content(text) {
                self.take(line.number, line.text, line.is_ended).map_err(|it| line.error(it))?;
            }
            if let Some((number, command)) = continued.take_if(|_| start.is_none()) {
                self.take(number, &command, true).map_err(|it| line.error(it))?;
            }
        }
        if let Some((number, _)) = continued {
            self.workload.skipped.add(number, "the last command ends in a backslash");
        }
        self.finish(name)
    }

    fn take(&mut self, number: u64, text: &str, is_ended: bool) -> Result<()> {
        let parsed = match self.cache.get(text).cloned() {
            Some(parsed) => parsed,
            None if self.takes_header(text) => return Ok(()),
            None if !is_ended && self.is_start_of_row(text) => {
                let cause =
                    invalid!("{CUT}: it has no line end, and an earlier row starts with it");
                Rc::new(Parsed::of(LineKind::Row, Err(cause)))
            }
            None => {
                let parsed = Rc::new(self.parse(text, is_ended, number == 1));
                let problems = parsed.calls.iter().map(|it| it.problem.gemms().len());
                let bytes = text.len() + PROBLEM_BYTES * (problems.sum::<usize>() + 1);
                if self.cache_bytes + bytes <= CACHE_BYTES {
                    self.cache_bytes += bytes;
                    self.cache.insert(text.to_owned(), parsed.clone());
                }
                parsed
            }
        };
        if parsed.kind == LineKind::Stray {
            self.strays += 1;
            self.first_stray.get_or_insert_with(|| (number, excerpt(text)));
            self.after_winner = text.trim_start().starts_with("Winner");
        }
        parsed.refusals.iter().for_each(|cause| self.workload.skipped.add(number, cause));
        for call in &parsed.calls {
            if parsed.kind == LineKind::BenchCommand {
                self.running = sizes(&call.problem);
            }
            let is_result = parsed.kind == LineKind::Row && self.running == sizes(&call.problem);
            if !is_result || self.running.is_none() {
                self.calls.push(call)?;
            }
        }
        Ok(())
    }

    /// Whether the text is an earlier row that stops in the middle of a number.
    fn is_start_of_row(&self, text: &str) -> bool {
        let is_digit = |c: char| c.is_ascii_digit();
        let goes_on = |row: &str| row.strip_prefix(text).is_some_and(|it| it.starts_with(is_digit));
        text.ends_with(is_digit)
            && self.cache.iter().any(|(row, parsed)| parsed.kind == LineKind::Row && goes_on(row))
    }

    /// Starts a table if the line is a header.
    fn takes_header(&mut self, text: &str) -> bool {
        let (solution, names) = table::numbered(text);
        if names != self.header {
            let may_be = names.contains(cells::SEPARATORS) && names.contains(['k', 'K']);
            let cells = may_be.then(|| table::split(names, names)).flatten();
            let Some(cells) = cells.filter(|it| table::is_header(it)) else { return false };
            self.table.set_header(&cells, self.workload);
            names.clone_into(&mut self.header);
            (self.signs.is_log, self.is_bare, self.cache_bytes) = (true, false, 0);
            self.cache = HashMap::default();
        }
        // hipblaslt-bench prints a problem again for each further solution, and for the winner.
        if solution > Some(0) || std::mem::take(&mut self.after_winner) {
            self.running = self.calls.all.last().and_then(|call| sizes(&call.problem));
        } else if !self.signs.has_commands {
            self.running = None;
        }
        true
    }

    fn parse(&mut self, line: &str, is_ended: bool, is_first: bool) -> Parsed {
        let (text, width) = (line.trim(), self.table.width());
        let cells = (self.is_bare || width > 0).then(|| table::split(line, &self.header));
        let has_numbers = |cells: &[String]| cells.iter().any(|it| it.parse::<f64>().is_ok());
        if let Some(Some(cells)) = &cells
            && (self.is_bare || cells.len() == width && has_numbers(cells))
        {
            let call = self.table.read_row(cells, self.workload);
            let ends_in_number = cells.last().is_some_and(|it| it.parse::<u64>().is_ok());
            if !is_ended && !is_first && ends_in_number && call.is_ok() {
                self.workload.remarks.insert(MAY_BE_CUT.to_owned());
            }
            return Parsed::of(LineKind::Row, call);
        }
        if let Some(parsed) = self.parse_commands(text, is_ended, is_first) {
            return parsed;
        }
        if let Some(outcome) = log_line::read(text, !is_ended && !is_first) {
            self.signs.is_log = true;
            return Parsed::of(LineKind::Plain, outcome);
        }
        let start = text.trim_start_matches('"').get(..9).unwrap_or_default();
        if ["validator", "git versi"].iter().any(|it| it.eq_ignore_ascii_case(start)) {
            return Parsed::default();
        }
        // A spec with no `problems` has a key with no fields. Among other lines that is a heading.
        let is_lone_key =
            is_first && !is_ended && text.strip_suffix(':').is_some_and(is_identifier);
        if let Some(key) = intended_key(text).or(is_lone_key.then_some(text)) {
            self.signs.has_keys = true;
            return Parsed::of(LineKind::Plain, key.parse::<Problem>().map(Call::from));
        }
        match cells {
            Some(None) => Parsed::of(LineKind::Row, Err(invalid!("a quote is not closed"))),
            Some(Some(cells)) if has_numbers(&cells) => {
                Parsed::of(LineKind::Row, self.table.read_row(&cells, self.workload))
            }
            _ => {
                let is_miopen =
                    ["MIOpen(", "MIOpen:", "MIOpen "].iter().any(|it| text.contains(it));
                self.signs.is_log |= is_miopen;
                Parsed { kind: LineKind::Stray, ..Parsed::default() }
            }
        }
    }

    fn parse_commands(&mut self, text: &str, is_ended: bool, is_first: bool) -> Option<Parsed> {
        let pieces = commands::split(text, is_ended);
        let is_bench = pieces.last()?.tool != Tool::Driver;
        let kind = if is_bench { LineKind::BenchCommand } else { LineKind::Plain };
        self.signs.has_commands = true;
        self.signs.is_log |= pieces.len() > 1 || pieces[0].shows_log();
        // The last command has the line's end, so it shows which flags the others should have.
        let is_alone = is_first && pieces.len() == 1;
        let calls_of = |piece| self.usual_flags.check(piece, is_alone).and_then(|()| piece.calls());
        let outcomes: Vec<_> = pieces.iter().rev().map(calls_of).collect();
        let outcomes = outcomes.into_iter().rev().map(|it| it.map_err(|cause| cause.to_string()));
        let (calls, refusals) = outcomes.flatten_ok().partition_result();
        let parsed = Parsed { kind, calls, refusals };
        if !is_ended && !is_first && is_bench && text.ends_with(|c: char| c.is_ascii_digit()) {
            self.workload.remarks.extend(parsed.refusals.is_empty().then(|| MAY_BE_CUT.to_owned()));
        }
        Some(parsed)
    }

    fn finish(self, name: &str) -> Result<()> {
        let Self { workload, signs, mut strays, first_stray, calls, .. } = self;
        workload.calls = calls.all;
        // Other text among bare commands is the driver's own output, or the rest of a script.
        let is_log = signs.is_log || signs.has_commands && !signs.has_keys && strays > 0;
        let stray = first_stray.as_ref().filter(|_| !is_log).map(|(line, text)| {
            let cause = match text.contains(cells::SEPARATORS) {
                true => {
                    "is not a problem key, a command, a row of sizes or a header with M, N and K"
                }
                false => "is not a problem key or a MIOpenDriver command",
            };
            (*line, invalid!("{name}:{line}: `{text}` {cause}"))
        });
        let refusal = workload.skipped.first(name).filter(|_| !is_log || workload.calls.is_empty());
        if let Some((_, error)) = stray.into_iter().chain(refusal).min_by_key(|it| it.0) {
            return Err(error);
        }
        if signs.has_commands && strays > 0 {
            // A program's own message, such as `train:loss=0.5`, can look like a host's key.
            let before = workload.calls.len();
            let is_message = |it: &Problem| it.fields().is_some() && it.primitive() != "tunableop";
            workload.calls.retain(|call| !is_message(&call.problem));
            strays += (before - workload.calls.len()) as u64;
        }
        require!(
            signs.may_be_empty || !workload.calls.is_empty(),
            "{name}: no problem key, MIOpenDriver convolution or GEMM found"
        );
        workload.remarks.extend(first_stray.map(|(line, text)| {
            format!("lines with no call in them: {strays}, such as line {line}: `{text}`")
        }));
        Ok(())
    }
}

fn sizes(problem: &Problem) -> Option<[u32; 3]> {
    problem.as_gemm().map(|gemm| [gemm.m, gemm.n, gemm.k])
}

/// Returns the line without its comment if it looks like a key of any kind, even a mistyped one.
fn intended_key(line: &str) -> Option<&str> {
    let comment =
        line.match_indices('#').find(|(at, _)| line[..*at].ends_with(char::is_whitespace));
    let key = comment.map_or(line, |(at, _)| line[..at].trim_end());
    let word = key.split_whitespace().next()?;

    let is_sizes = |field: &str| {
        field.contains(['x', 'X'])
            && field.split(['x', 'X']).all(|size| size.parse::<u64>().is_ok())
    };
    let is_name = |field: &str| field.chars().all(|c| c.is_ascii_alphanumeric());
    let starts_plainly = word.split_once('-').is_some_and(|(first, _)| is_name(first));
    let has_sizes = key.split('-').any(is_sizes);
    let is_conv = starts_plainly && has_sizes && key.matches('-').count() >= 3;
    let is_gemm = word.to_ascii_lowercase().starts_with("gemm-");
    let first_field = key
        .split_once(':')
        .and_then(|(primitive, fields)| Some([primitive, fields.split_once('=')?.0]));
    let is_host =
        word == key && first_field.is_some_and(|names| names.into_iter().all(is_identifier));
    (is_conv || is_gemm || is_host).then_some(key)
}
