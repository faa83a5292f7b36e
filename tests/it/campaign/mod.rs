//! Tuning through users' programs, on several GPUs, and on Slurm.

mod cluster;
mod gpus;
mod miopen_driver;
mod programs;
mod slurm;

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::support::{Ended, Sandbox, wait_for};

/// Another test's `fork` may hold a file that we wrote open, and then it cannot be executed.
fn write_script(sandbox: &Sandbox, name: &str, body: &str) {
    let draft = sandbox.write("draft", format!("#!/bin/sh\n{body}\n"));
    std::fs::set_permissions(&draft, std::fs::Permissions::from_mode(0o755)).unwrap();
    assert!(Command::new("cp").arg(draft).arg(sandbox.path(name)).status().unwrap().success());
}

fn lines_of(sandbox: &Sandbox, name: &str) -> Vec<String> {
    let text = std::fs::read_to_string(sandbox.path(name)).unwrap_or_default();
    text.lines().map(str::to_owned).collect()
}

fn run(command: &mut Command) -> Ended {
    command.output().unwrap().into()
}
