//! Counts what an import or export skipped or had to decide, for its summary.

use std::fmt;

use itertools::join;

/// How many line numbers are kept of each kind.
const MAX_LINES: usize = 10;

#[derive(Debug, Clone, Default)]
pub(crate) struct Tally(Vec<Item>);

#[derive(Debug, Clone)]
pub(crate) struct Item {
    pub what: &'static str,
    pub count: u64,
    /// The first few lines.
    pub lines: Vec<u64>,
    /// The first few distinct names or causes.
    pub examples: Vec<String>,
}

impl Tally {
    pub(crate) fn add(&mut self, what: &'static str, count: u64) -> &mut Item {
        let at = self.0.iter().position(|item| item.what == what).unwrap_or_else(|| {
            self.0.push(Item { what, count: 0, lines: Vec::new(), examples: Vec::new() });
            self.0.len() - 1
        });
        self.0[at].count += count;
        &mut self.0[at]
    }

    /// Adds the counts and examples of another tally. Lines are of one file, and are left behind.
    pub(crate) fn merge(&mut self, other: Self) {
        for Item { what, count, examples, .. } in other.0 {
            let item = self.add(what, count);
            examples.iter().for_each(|example| item.such_as(example));
        }
    }

    pub fn items(&self) -> impl Iterator<Item = &Item> {
        self.0.iter().filter(|item| item.count > 0)
    }

    pub fn total(&self) -> u64 {
        self.0.iter().map(|item| item.count).sum()
    }
}

impl Item {
    pub(crate) fn at(&mut self, line: u64) -> &mut Self {
        if let Err(place @ ..MAX_LINES) = self.lines.binary_search(&line) {
            self.lines.insert(place, line);
            self.lines.truncate(MAX_LINES);
        }
        self
    }

    pub(crate) fn such_as(&mut self, example: &str) {
        if self.examples.len() < MAX_LINES && !self.examples.iter().any(|it| it == example) {
            self.examples.push(example.to_owned());
        }
    }
}

impl fmt::Display for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.what, self.count)?;
        let more = |shown: usize| {
            if shown == MAX_LINES && self.count > shown as u64 { ", ..." } else { "" }
        };
        match (&self.examples[..], &self.lines[..]) {
            ([], []) => Ok(()),
            ([], [line]) => write!(f, " (line {line})"),
            ([], lines) => write!(f, " (lines {}{})", join(lines, ", "), more(lines.len())),
            (examples, _) => write!(f, " ({}{})", examples.join("; "), more(examples.len())),
        }
    }
}
