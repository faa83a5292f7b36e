//! Finds the commands of MIOpenDriver and of the BLAS benchmarks in a line, and tells whether they
//! are whole.

use std::collections::BTreeSet;

use super::Call;
use super::blas::{Dialect, Fields};
use crate::error::{Result, invalid, require};
use crate::problem::command::Command;
use crate::problem::excerpt;

const TOOLS: [(&str, Tool); 3] = [
    ("miopendriver", Tool::Driver),
    ("hipblaslt-bench", Tool::HipBlasLt),
    ("rocblas-bench", Tool::RocBlas),
];
/// The libraries log at least this many flags in each command, and people seldom type as many.
const MIN_LOGGED_FLAGS: usize = 10;
pub(super) const CUT: &str = "it is cut short";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Tool {
    Driver,
    HipBlasLt,
    RocBlas,
}

/// The part of a line that holds one command.
pub(super) struct Piece<'a> {
    pub tool: Tool,
    /// The command, with whatever a log has put before it.
    text: &'a str,
    /// The offset in `text` at which the tool's name ends.
    name_end: usize,
    /// Whether a line end or the shell's punctuation follows the command.
    is_ended: bool,
}

pub(super) fn names_a_tool(line: &str) -> bool {
    let lower = line.to_ascii_lowercase();
    TOOLS.iter().any(|(name, _)| lower.contains(name))
}

/// Returns the commands in a line. There are several where two processes wrote to one log at once.
pub(super) fn split(line: &str, is_ended: bool) -> Vec<Piece<'_>> {
    let lower = line.to_ascii_lowercase();
    let named = TOOLS.iter().flat_map(|&(name, tool)| {
        lower.match_indices(name).map(move |(at, _)| (at, at + name.len(), tool))
    });
    let mut named: Vec<_> = named.filter(|&(_, end, tool)| takes(tool, &line[end..])).collect();
    named.sort_by_key(|it| it.0);
    if named.is_empty() && Command::find(line).is_some() {
        return vec![Piece { tool: Tool::Driver, text: line, name_end: 0, is_ended }];
    }
    let mut start = 0;
    let pieces = named.iter().enumerate().map(|(at, &(_, name_end, tool))| {
        let next = named.get(at + 1).map(|it| name_end + length(&line[name_end..it.0]));
        let (from, end) = (start, next.unwrap_or(line.len()));
        start = end;
        let flags = line[name_end..end].trim_end();
        let bare = flags.trim_end_matches([';', '&']);
        let is_ended = bare.len() < flags.len() || next.is_none() && is_ended;
        let text = &line[from..name_end + bare.len()];
        Piece { tool, text, name_end: name_end - from, is_ended }
    });
    pieces.collect()
}

/// Whether the text after a tool's name makes it a command, and not a mention or a folder.
fn takes(tool: Tool, rest: &str) -> bool {
    let rest = rest.trim_start_matches(".exe").trim_start_matches(['"', '\'', ':']);
    let mut words = rest.split_whitespace();
    let is_flag = |word: &str| word.starts_with('-');
    rest.starts_with(char::is_whitespace)
        && words.next().is_some_and(|first| match tool {
            Tool::Driver => first.starts_with("conv") || words.next().is_some_and(is_flag),
            _ => is_flag(first),
        })
}

/// Returns how much of the text between two tools' names belongs to the first command. The rest is
/// the second command's log prefix and path, which may follow with no space.
fn length(between: &str) -> usize {
    let last_word = between.trim_end_matches(|c: char| !c.is_whitespace()).len();
    let path = between[last_word..].find('/').map(|slash| {
        let before = &between[..last_word + slash];
        before.trim_end_matches(['.', '~']).len()
    });
    let prefixes = ["MIOpen(", "MIOpen:", " ["].into_iter().filter_map(|it| between.find(it));
    prefixes.chain(path).min().unwrap_or(between.len())
}

impl Piece<'_> {
    /// Whether a program wrote the command, so that its file is a log and not a hand-written list.
    pub fn shows_log(&self) -> bool {
        let is_logged = |command: Command<'_>| {
            command.is_embedded || command.is_other_operation() || self.has_flags(&["-m", "-t"])
        };
        self.tool != Tool::Driver || Command::find(self.text).is_some_and(is_logged)
    }

    fn flags(&self) -> impl Iterator<Item = &str> {
        self.text[self.name_end..].split_whitespace().filter(|word| is_flag(word))
    }

    fn has_flags(&self, names: &[&str]) -> bool {
        names.iter().all(|name| self.flags().any(|flag| flag == *name))
    }

    pub fn calls(&self) -> Result<Vec<Call>> {
        let dialect = match self.tool {
            Tool::HipBlasLt => Dialect::HipBlasLt,
            Tool::RocBlas => Dialect::RocBlasCommand,
            Tool::Driver => {
                let command = Command::find(self.text).ok_or_else(|| invalid!("{CUT}"))?;
                let operation = excerpt(command.operation);
                require!(!command.is_other_operation(), "`{operation}` is no convolution");
                return Ok(command.problems()?.into_iter().map(Call::from).collect());
            }
        };
        let flags = self.text[self.name_end..].trim_start_matches(|c: char| !c.is_whitespace());
        let fields = Fields::new(flag_pairs(flags)?);
        if let Some(file) = fields.get("yaml").or(fields.get("data")) {
            let file = excerpt(file);
            return Err(invalid!("its problems are in `{file}`: give that file to finddb instead"));
        }
        Ok(vec![fields.call(dialect)?])
    }
}

fn is_flag(word: &str) -> bool {
    word.starts_with('-') && word.trim_start_matches('-').starts_with(char::is_alphabetic)
}

fn flag_pairs(flags: &str) -> Result<Vec<(&str, &str)>> {
    // A comment, pipe, redirection or colour code ends the command.
    let flags = flags.split('\x1b').next().unwrap_or_default();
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

/// For each tool, the flags that all its whole commands in a file have had so far.
///
/// A tool fills in whatever its command leaves out, so half a command would name a problem that
/// nobody ran. A library logs the same flags every time, which is how the loss shows.
#[derive(Default)]
pub(super) struct UsualFlags([Option<BTreeSet<String>>; 3]);

impl UsualFlags {
    /// Fails if the command was cut short. A command that is all of its input, as one on the
    /// command line is, needs no line end.
    pub fn check(&mut self, piece: &Piece<'_>, is_alone: bool) -> Result<()> {
        let is_other = |command: Command<'_>| command.is_other_operation();
        if piece.tool == Tool::Driver && Command::find(piece.text).is_some_and(is_other) {
            return Ok(());
        }
        // MIOpen logs the direction and `-t` after the sizes, and hipBLASLt the types.
        let is_logged = piece.text.contains("[LogCmd");
        require!(!is_logged || piece.has_flags(&["-F"]) || piece.has_flags(&["-t"]), "{CUT}");
        let usual = &mut self.0[piece.tool as usize];
        if piece.is_ended || is_alone {
            let flags: BTreeSet<_> = piece.flags().collect();
            let usual = usual.get_or_insert_with(|| flags.iter().map(|&it| it.into()).collect());
            usual.retain(|flag| flags.contains(&**flag));
            return Ok(());
        }
        let expected = match usual.as_ref().filter(|it| it.len() >= MIN_LOGGED_FLAGS) {
            Some(usual) => usual.iter().map(|flag| &**flag).collect(),
            None if piece.flags().next() == Some("--api_method") => vec!["--d_type"],
            None => Vec::new(),
        };
        match expected.into_iter().find(|flag| !piece.has_flags(&[flag])) {
            Some(flag) => Err(invalid!("{CUT}: it has no line end, and lacks the usual `{flag}`")),
            None => Ok(()),
        }
    }
}
