//! No wrong config wins, and no right one is condemned.

mod closures;
mod matrix;
mod objective;
mod own_faults;
mod specs;

use serde_json::Value;

use crate::kernels::Emulated;
use crate::support::{Ended, Sandbox};

/// Runs the command with these arguments on a GPU, in a sandbox.
type Run<'a> = &'a dyn Fn(&[&str]) -> Ended;

fn emulated(test: impl FnOnce(&Sandbox, Run<'_>)) {
    let gpu = Emulated::new();
    test(&gpu.sandbox, &|arguments| gpu.run(arguments));
    assert_eq!(gpu.device.complaints(), [""; 0]);
}

fn on_hardware(test: impl FnOnce(&Sandbox, Run<'_>)) {
    let sandbox = Sandbox::new();
    test(&sandbox, &|arguments| {
        let mut command = sandbox.command(arguments);
        // The driver and the compiler may need this process's variables to be found.
        let is_ours = |name: &str| ["HOME", "FINDDB_DB"].contains(&name);
        command.envs(std::env::vars().filter(|(name, _)| !is_ours(name)));
        command.env("FINDDB_DEVICE", "gpu").output().unwrap().into()
    });
}

/// The first answer of a command that succeeded, and the configs that it reported as wrong.
#[track_caller]
fn outcome(ended: Ended) -> (Value, Vec<String>) {
    let ended = ended.expect(0);
    let refusals = ended.stderr.lines().filter_map(|line| line.split_once(": wrong: "));
    let mut wrong: Vec<_> =
        refusals.map(|it| it.0.rsplit(' ').next().unwrap().to_owned()).collect();
    wrong.sort();
    (ended.lines().remove(0), wrong)
}
