//! Talks to Slurm, through `sbatch` and `squeue`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use itertools::join;
use twox_hash::XxHash3_128;

const SCRIPT_NAME: &str = "finddb-job.sh";
/// Paths come as arguments, so that no character in one means anything to the shell.
const SCRIPT: &str = r#"#!/bin/sh
exec "$1" campaign --dir "$2" --task "$SLURM_ARRAY_TASK_ID" \
    >>"$2/logs/$SLURM_ARRAY_TASK_ID.log" 2>&1
"#;

/// The jobs of one campaign. They are known by their name, so whoever asks sees them all, and
/// none is lost if the command is killed just after submitting it.
pub(super) struct Jobs<'c> {
    directory: &'c Path,
    pub name: String,
}

impl<'c> Jobs<'c> {
    pub fn of(directory: &'c Path) -> Self {
        let path = directory.as_os_str().as_encoded_bytes();
        let hash = XxHash3_128::oneshot(&[&(path.len() as u64).to_le_bytes(), path].concat());
        Self { directory, name: format!("finddb-{:012x}", hash >> 80) }
    }

    /// Submits these tasks as one array, and gives its id.
    pub fn submit(&self, tasks: &[usize], options: &[String]) -> Result<String> {
        let script = self.directory.join(SCRIPT_NAME);
        std::fs::create_dir_all(self.directory.join("logs"))
            .and_then(|()| std::fs::write(&script, SCRIPT))
            .with_context(|| format!("cannot write to {}", self.directory.display()))?;
        let mut chdir = OsString::from("--chdir=");
        chdir.push(self.directory);
        let mut sbatch = Command::new("sbatch");
        // Of an option that is given twice, the last counts.
        sbatch.args(options).args(["--parsable", "--open-mode=append"]).arg(self.output_option());
        sbatch
            .arg(format!("--job-name={}", self.name))
            .arg(format!("--array={}", join(tasks, ",")));
        sbatch.arg(chdir).arg(script).arg(crate::cli::executable()?).arg(self.directory);
        Ok(output_of(sbatch)?.trim().split(';').next().unwrap_or_default().to_owned())
    }

    /// Sends Slurm's own messages to a task's log. In this option `%` starts a pattern, and there
    /// is no way to write a backslash.
    fn output_option(&self) -> String {
        match self.directory.to_str().filter(|path| !path.contains('\\')) {
            Some(path) => format!("--output={}/logs/%a.log", path.replace('%', "%%")),
            None => "--output=/dev/null".to_owned(),
        }
    }

    /// The state of each task that is waiting, running or ending.
    pub fn queued(&self) -> Result<BTreeMap<usize, String>> {
        let mut squeue = Command::new("squeue");
        squeue.args(["--noheader", "--array", "--all", "--format=%K %T"]);
        squeue.arg(format!("--name={}", self.name));
        // A filter that hid a task would have it submitted twice.
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"SQUEUE_") {
                squeue.env_remove(name);
            }
        }
        let task = |line: &str| {
            let (task, state) = line.trim().split_once(' ')?;
            Some((task.parse().ok()?, state.to_ascii_lowercase()))
        };
        Ok(output_of(squeue)?.lines().filter_map(task).collect())
    }
}

fn output_of(mut command: Command) -> Result<String> {
    let name = command.get_program().display().to_string();
    let output = command.stdin(Stdio::null()).output();
    let output = output.with_context(|| format!("cannot run Slurm's {name}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{name} failed: {}", complaint.trim());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
