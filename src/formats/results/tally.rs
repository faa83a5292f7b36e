//! Counts what an import or export skipped or had to decide, for its summary.

use std::fmt;

use itertools::join;
use serde::Serialize;

/// How many line numbers are kept of each kind.
const MAX_LINES: usize = 10;

#[derive(Debug, Clone, Default)]
pub(crate) struct Tally(Vec<Detail>);

/// One kind of thing that an import or an export has passed over or decided.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct Detail {
    /// `repeats`, `skipped`, `left out` or `note`.
    pub kind: &'static str,
    /// What was counted.
    pub what: &'static str,
    /// How often it occurred.
    pub count: u64,
    /// The first few lines on which it did.
    pub lines: Vec<u64>,
    /// The first few names or causes.
    pub examples: Vec<String>,
}

impl Tally {
    pub(crate) fn add(&mut self, what: &'static str, count: u64) -> &mut Detail {
        let at = self.0.iter().position(|item| item.what == what).unwrap_or_else(|| {
            self.0.push(Detail { what, ..Detail::default() });
            self.0.len() - 1
        });
        self.0[at].count += count;
        &mut self.0[at]
    }

    /// Adds the counts and examples of another tally. Lines are of one file, and are left behind.
    pub(crate) fn merge(&mut self, other: Self) {
        for Detail { what, count, examples, .. } in other.0 {
            let item = self.add(what, count);
            examples.iter().for_each(|example| item.such_as(example));
        }
    }

    /// Returns what was counted, as details of this kind.
    pub fn details(&self, kind: &'static str) -> Vec<Detail> {
        self.0.iter().filter(|it| it.count > 0).map(|it| Detail { kind, ..it.clone() }).collect()
    }

    pub fn total(&self) -> u64 {
        self.0.iter().map(|item| item.count).sum()
    }
}

impl Detail {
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

impl fmt::Display for Detail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}: {}", self.kind, self.what, self.count)?;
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
