//! Talks to Slurm, through `sbatch` and `squeue`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use itertools::join;
use twox_hash::XxHash3_128;

const LOCK_NAME: &str = "finddb-submit.lock";
const SCRIPT_NAME: &str = "finddb-job.sh";
/// Paths come as arguments, so that no character in one means anything to the shell.
const SCRIPT: &str = r#"#!/bin/sh
exec "$1" campaign --dir "$2" --task "$SLURM_ARRAY_TASK_ID" \
    >>"$2/logs/$SLURM_ARRAY_TASK_ID.log" 2>&1
"#;

/// The reasons for which any job may wait. Slurm's others mean that it may never start.
const USUAL_REASONS: [&str; 8] =
    ["", "None", "Priority", "Resources", "JobArrayTaskLimit", "BeginTime", "Dependency", "Prolog"];

/// A task that is waiting, running or ending.
pub(super) struct Queued {
    pub state: String,
    /// Why a pending task waits, in Slurm's words.
    pub reason: Option<String>,
}

impl Queued {
    /// The reason, if waiting for its turn will not be enough.
    pub fn obstacle(&self) -> Option<&str> {
        self.reason.as_deref().filter(|reason| !USUAL_REASONS.contains(reason))
    }
}

/// The jobs of one campaign. They are known by their name, so whoever asks sees them all, and
/// none is lost if the command is killed just after submitting it.
pub(super) struct Jobs<'c> {
    directory: &'c Path,
    /// The user's options of `sbatch`.
    options: &'c [String],
    name: String,
}

impl<'c> Jobs<'c> {
    pub fn of(directory: &'c Path, options: &'c [String]) -> Self {
        let path = directory.as_os_str().as_encoded_bytes();
        let hash = XxHash3_128::oneshot(&[&(path.len() as u64).to_le_bytes(), path].concat());
        Self { directory, options, name: format!("finddb-{:012x}", hash >> 80) }
    }

    /// The options by which `squeue` and `scancel` find these jobs.
    pub fn selectors(&self) -> Vec<String> {
        let named = take_option(self.options, "--clusters", "-M").0;
        let clusters = named.or_else(|| std::env::var("SBATCH_CLUSTERS").ok());
        let clusters = clusters.map(|names| format!("--clusters={names}"));
        [format!("--name={}", self.name)].into_iter().chain(clusters).collect()
    }

    /// Keeps other commands from submitting, until the file is dropped. Some file systems have no
    /// locks, and there the command goes on without one.
    pub fn lock(&self) -> Option<File> {
        let path = self.directory.join(LOCK_NAME);
        let file = File::options().create(true).append(true).open(&path);
        let locked = file.and_then(|file| file.lock().map(|()| file));
        locked.inspect_err(|error| log::debug!("cannot lock {}: {error}", path.display())).ok()
    }

    /// Submits these tasks as one array, and gives its id.
    pub fn submit(&self, tasks: &[usize]) -> Result<String> {
        // The tasks are ours to name, but a limit on how many run at once is kept.
        let (array, options) = take_option(self.options, "--array", "-a");
        let throttle = array.as_ref().and_then(|it| it.find('%').map(|at| &it[at..])).unwrap_or("");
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
            .arg(format!("--array={}{throttle}", join(tasks, ",")));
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

    pub fn queued(&self) -> Result<BTreeMap<usize, Queued>> {
        let mut squeue = Command::new("squeue");
        squeue.args(["--noheader", "--array", "--all", "--format=%K %T %r"]).args(self.selectors());
        // A filter that hid a task would have it submitted twice.
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"SQUEUE_") {
                squeue.env_remove(name);
            }
        }
        let task = |line: &str| {
            let mut words = line.trim().splitn(3, ' ');
            let (task, state) = (words.next()?.parse().ok()?, words.next()?.to_ascii_lowercase());
            let reason = words.next().filter(|_| state == "pending").map(str::to_owned);
            Some((task, Queued { state, reason }))
        };
        Ok(output_of(squeue)?.lines().filter_map(task).collect())
    }
}

/// Returns the last value of an option, in any of its spellings, and the other words.
fn take_option<'o>(
    options: &'o [String],
    long: &str,
    short: &str,
) -> (Option<String>, Vec<&'o String>) {
    let (mut value, mut others, mut words) = (None, Vec::new(), options.iter());
    while let Some(word) = words.next() {
        let joined = word.strip_prefix(long).and_then(|it| it.strip_prefix('='));
        match joined.or_else(|| word.strip_prefix(short)) {
            _ if word == long || word == short => value = words.next().cloned(),
            Some(given) => value = Some(given.trim().to_owned()),
            None => others.push(word),
        }
    }
    (value, others)
}

fn output_of(mut command: Command) -> Result<String> {
    let name = command.get_program().display().to_string();
    let output = command.stdin(Stdio::null()).output();
    let output = output.with_context(|| format!("cannot run Slurm's {name}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{name} failed: {}", complaint.trim());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
