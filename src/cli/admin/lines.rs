//! A command's result, line by line, as a table, JSON Lines or bare keys.

use std::io;

use serde::Serialize;

use crate::cli::{Globals, output, progress};

pub(super) struct Lines {
    form: Form,
    headings: &'static [&'static str],
    rows: Vec<Vec<String>>,
    last_key: Option<String>,
}

#[derive(PartialEq)]
enum Form {
    Table,
    Json,
    Keys,
}

impl Lines {
    pub fn new(globals: &Globals, headings: &'static [&'static str]) -> Self {
        let form = if globals.json { Form::Json } else { Form::Table };
        Self { form, headings, rows: Vec::new(), last_key: None }
    }

    pub fn keys_only(self, on: bool) -> Self {
        if on { Self { form: Form::Keys, ..self } } else { self }
    }

    /// Adds a line about a problem. Only a table waits for the rest.
    pub fn add(
        &mut self,
        key: &str,
        json: &impl Serialize,
        cells: impl FnOnce() -> Vec<String>,
    ) -> io::Result<()> {
        match self.form {
            Form::Table => self.rows.push(cells()),
            Form::Json => output::json(json)?,
            Form::Keys if self.last_key.as_deref() == Some(key) => {}
            Form::Keys => output::line(self.last_key.insert(key.to_owned()))?,
        }
        Ok(())
    }

    /// Prints the table, or on standard error, why there is none.
    pub fn finish(self, if_empty: &str) -> io::Result<()> {
        if self.form != Form::Table {
            return Ok(());
        }
        if self.rows.is_empty() {
            progress::note(if_empty);
            return Ok(());
        }
        output::table(self.headings, self.rows)
    }
}

/// Prints the one line that a command ends with.
pub(super) fn outcome(globals: &Globals, json: &impl Serialize, text: String) -> io::Result<()> {
    if globals.json { output::json(json) } else { output::line(text) }
}

/// `1 problem`, `2 problems`.
pub(super) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
