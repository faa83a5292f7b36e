//! A command's result, line by line, as a table, JSON Lines or bare keys.

use std::io;

use anyhow::Result;
use clap::Args;
use serde::Serialize;

use crate::cli::table;
use crate::cli::{Globals, output, progress};

/// A table on a terminal has this many rows unless more are asked for.
pub(super) const SCREENFUL: usize = 20;

#[derive(Args, Clone, Copy)]
pub(super) struct Top {
    /// Print only the first N rows [default: 20 in a table on a terminal, else all]
    #[arg(long, value_name = "N")]
    pub top: Option<usize>,
}

/// A cell of a table, after its column's heading. The heading is marked as for [`output::table`].
pub(super) type Cell = (&'static str, String);

#[derive(Default)]
pub(super) struct Lines {
    form: Form,
    headings: Vec<&'static str>,
    rows: Vec<table::Row>,
    last_key: Option<String>,
    limit: Option<usize>,
    count: usize,
}

#[derive(Default, PartialEq)]
enum Form {
    #[default]
    Table,
    Json,
    Keys,
}

impl Lines {
    pub fn new(globals: &Globals) -> Self {
        Self { form: if globals.json { Form::Json } else { Form::Table }, ..Self::default() }
    }

    pub fn keys_only(self, on: bool) -> Self {
        if on { Self { form: Form::Keys, ..self } } else { self }
    }

    /// Limits the lines. This must follow [`keys_only`](Self::keys_only).
    pub fn top(self, Top { top }: Top) -> Self {
        let is_for_screen = self.form == Form::Table && table::width(io::stdout()).is_some();
        Self { limit: top.or(is_for_screen.then_some(SCREENFUL)), ..self }
    }

    /// Whether all lines go to a program, which may count on the order of the keys or the input.
    pub fn keeps_given_order(&self) -> bool {
        self.form == Form::Json && self.limit.is_none()
    }

    /// Adds a line about a problem. Only a table waits for the rest.
    pub fn add(
        &mut self,
        key: &str,
        json: &impl Serialize,
        cells: impl FnOnce() -> Vec<Cell>,
    ) -> Result<()> {
        if self.form == Form::Keys && self.last_key.as_deref() == Some(key) {
            return Ok(());
        }
        self.count += 1;
        match self.form {
            _ if self.limit.is_some_and(|limit| self.count > limit) => {}
            Form::Table => {
                let row: Vec<String>;
                (self.headings, row) = cells().into_iter().unzip();
                self.rows.push(row.into());
            }
            Form::Json => output::json(json)?,
            Form::Keys => output::input_line(self.last_key.insert(key.to_owned()))?,
        }
        Ok(())
    }

    /// Prints the table, or on standard error, why there is none.
    pub fn finish(self, if_empty: &str) -> Result<()> {
        if self.form != Form::Table {
            return Ok(());
        }
        if self.count == 0 {
            progress::note(if_empty);
            return Ok(());
        }
        let hidden = self.count - self.rows.len();
        output::table(&self.headings, self.rows)?;
        if hidden > 0 {
            progress::note(format_args!("and {hidden} more: --top {} shows them all", self.count));
        }
        Ok(())
    }
}

/// Prints the one line that a command ends with.
pub(super) fn outcome(globals: &Globals, json: &impl Serialize, text: String) -> Result<()> {
    Ok(if globals.json { output::json(json) } else { output::line(text) }?)
}

/// `1 problem`, `2 problems`.
pub(super) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
