//! How far a task is: a file with a line for each problem that it has worked on.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::{Value as Json, json};

use crate::tune::{Call, Outcome};

/// Only the task's own process adds to it.
pub(super) struct Ledger(PathBuf);

#[derive(Default)]
pub(super) struct Entries {
    /// The keys and workspace limits that need no more work, each with why it has no answer, if
    /// it has none.
    pub finished: BTreeMap<(String, Option<u64>), Option<String>>,
    /// Candidates, over all attempts.
    pub measured: u64,
}

impl Ledger {
    pub fn of(directory: &Path, task: usize) -> Self {
        Self(directory.join(format!("progress/{task}.jsonl")))
    }

    /// Whether any task of the campaign has noted anything.
    pub fn any_in(directory: &Path) -> bool {
        directory.join("progress").exists()
    }

    /// A line that a kill has cut short is passed over.
    pub fn read(&self) -> Result<Entries> {
        let bytes = match fs::read(&self.0) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            bytes => bytes.with_context(|| format!("cannot read {}", self.0.display()))?,
        };
        let mut entries = Entries::default();
        for line in bytes.split(|&byte| byte == b'\n').flat_map(serde_json::from_slice::<Json>) {
            entries.measured += line["measured"].as_u64().unwrap_or(0);
            if let Some(key) = line["problem"].as_str().filter(|_| line["finished"] == true) {
                let job = (key.to_owned(), line["workspace_limit"].as_u64());
                entries.finished.insert(job, line["error"].as_str().map(str::to_owned));
            }
        }
        Ok(entries)
    }

    pub fn add(&self, call: &Call, outcome: &Outcome, is_finished: bool) -> Result<()> {
        let (error, measured) =
            (outcome.answer.as_ref().err().map(ToString::to_string), outcome.measured);
        let line = json!({
            "problem": call.problem.key(), "workspace_limit": call.workspace_limit,
            "finished": is_finished, "measured": measured, "error": error,
        });
        let append = || {
            self.0.parent().map_or(Ok(()), fs::create_dir_all)?;
            // The break comes first, so that it also ends a line that was cut short.
            let mut file = File::options().create(true).append(true).open(&self.0)?;
            file.write_all(format!("\n{line}").as_bytes())
        };
        append().with_context(|| format!("cannot write to {}", self.0.display()))
    }
}

impl Entries {
    pub fn failures(&self) -> impl Iterator<Item = &String> {
        self.finished.values().flatten()
    }
}
