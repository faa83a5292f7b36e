//! Counts the lines of a log or a workload that give no problem, by cause.

use crate::error::{Error, invalid};

/// A damaged file can have another cause on every line, so only this many are told apart.
const MAX_CAUSES: usize = 20;

#[derive(Debug, Default)]
pub(crate) struct Skipped {
    causes: Vec<Cause>,
    /// The lines whose cause is not among `causes`.
    others: u64,
}

#[derive(Debug)]
struct Cause {
    text: String,
    first_line: u64,
    count: u64,
}

impl Skipped {
    pub fn add(&mut self, line: u64, cause: &str) {
        if let Some(known) = self.causes.iter_mut().find(|it| it.text == cause) {
            known.count += 1;
        } else if self.causes.len() < MAX_CAUSES {
            self.causes.push(Cause { text: cause.to_owned(), first_line: line, count: 1 });
        } else {
            self.others += 1;
        }
    }

    /// Counts an error that reads `name:line: cause`, as those of a document's nodes do.
    pub fn add_located(&mut self, name: &str, error: &Error) {
        let message = error.to_string();
        let parts = message.strip_prefix(name).and_then(|it| it.get(1..)?.split_once(": "));
        let located = parts.and_then(|(line, cause)| Some((line.parse().ok()?, cause)));
        let (line, cause) = located.unwrap_or((1, &message));
        self.add(line, cause);
    }

    /// Returns the first line that was skipped, and its cause as an error.
    pub fn first(&self, name: &str) -> Option<(u64, Error)> {
        let Cause { text, first_line, .. } = self.causes.first()?;
        Some((*first_line, invalid!("{name}:{first_line}: {text}")))
    }

    pub fn remarks(&self) -> impl Iterator<Item = String> {
        let causes = self.causes.iter().map(|Cause { text, first_line, count }| match count {
            1 => format!("passed over line {first_line}: {text}"),
            _ => format!("passed over {count} lines, the first being line {first_line}: {text}"),
        });
        let others = format!("passed over {} more lines, for other causes", self.others);
        causes.chain((self.others > 0).then_some(others))
    }
}
