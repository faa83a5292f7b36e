//! `db-admin import` and `export`.

mod aiter;
mod exports;
mod imports;
mod miopen;
mod moe;
mod orders;
mod real_files;
mod tuner;

use std::path::Path;

use serde_json::Value;

use crate::support::Sandbox;

const CONV: &str = "64-56-56-3x3-64-56-56-32-1x1-1x1-1x1-0-NCHW-FP32-F";
const FIND_DB: &str = "gfx90a68.HIP.fdb.txt";

/// A sandbox that holds a copy of every sample.
pub fn with_samples() -> Sandbox {
    let sandbox = Sandbox::new();
    for file in Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/samples").read_dir().unwrap() {
        let file = file.unwrap();
        std::fs::copy(file.path(), sandbox.path(file.file_name().to_str().unwrap())).unwrap();
    }
    sandbox
}

fn words(command: &str) -> Vec<&str> {
    command.split(' ').collect()
}

/// The first line of a `db-admin` command that must succeed.
#[track_caller]
fn admin(sandbox: &Sandbox, command: &str) -> Value {
    sandbox.json(&words(&format!("db-admin {command}"))).remove(0)
}

/// The message of a `db-admin` command that must fail.
#[track_caller]
fn refusal(sandbox: &Sandbox, command: &str) -> String {
    sandbox.run(&words(&format!("db-admin {command}"))).expect(2).stderr
}

fn read(sandbox: &Sandbox, name: &str) -> String {
    std::fs::read_to_string(sandbox.path(name)).unwrap()
}
