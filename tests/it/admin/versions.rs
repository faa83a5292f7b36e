//! `coverage` and `stale` judge by the version that will ship, though the command lacks the solver.

use std::os::unix::fs::PermissionsExt;

use finddb::admin::{CoverageOptions, Filter, Store};
use finddb::{DeviceChoice, FindDb, Solvers, Space};

use super::{LARGE, OTHER, SMALL, column, fixed, problem};
use crate::support::Sandbox;

const MEDIUM: &str = "blur:size=10";

fn release(version: &str) -> Solvers<'static> {
    Solvers::new().with(fixed("blur", 1.0).version(version))
}

fn gaps(sandbox: &Sandbox, flags: &str) -> String {
    let line = format!("coverage {SMALL} {MEDIUM} {LARGE} --keys {flags}");
    let ended = sandbox.admin(&line);
    let code = i32::from(!ended.stdout.is_empty());
    ended.expect(code).stdout.trim().replace('\n', " ")
}

fn stale(sandbox: &Sandbox, flags: &str) -> String {
    column(&sandbox.admin_json(&format!("stale {flags}")), "problem")
}

#[test]
fn shapes_that_only_the_old_version_has_are_gaps() {
    let sandbox = Sandbox::new();
    sandbox.search("user.db", release("1.0"), &[SMALL, MEDIUM, LARGE]);
    assert_eq!([gaps(&sandbox, ""), stale(&sandbox, "")], ["", ""]);
    let all = format!("{SMALL} {MEDIUM} {LARGE}");
    let next = "--solver-version blur=2.0";
    assert_eq!([gaps(&sandbox, next), stale(&sandbox, next)], [&*all; 2]);

    sandbox.search("user.db", release("2.0"), &[LARGE]);
    // Another operation's solver has only the name in common.
    sandbox.search("user.db", release("other"), &[OTHER]);
    let behind = format!("{SMALL} {MEDIUM}");
    assert_eq!([gaps(&sandbox, ""), stale(&sandbox, "")], [&*behind; 2]);
    let device = sandbox.host("user.db", release("")).device().target.device_name();
    assert_eq!(gaps(&sandbox, &format!("--device {device}")), behind);
    sandbox.admin("pack pack.db --no-losers").expect(0);
    assert_eq!(gaps(&sandbox, "--db new.db --system-db pack.db"), behind);
    assert_eq!(gaps(&sandbox, "--solver-version blur=1.0"), "");
    sandbox.admin_refuses("stale --solver-version blurr=2.0", "no versions of `blurr`");

    // An inferred version costs only the rows that it has replaced.
    let pruned =
        |flags| sandbox.admin_json(&format!("prune --stale --op blur -n {flags}")).remove(0);
    assert_eq!([&pruned("")["problems"], &pruned(next)["problems"]], [1, 3]);
    sandbox.search("user.db", release("2.0"), &[SMALL, MEDIUM]);
    assert_eq!([gaps(&sandbox, ""), stale(&sandbox, "")], ["", ""]);
}

#[test]
fn a_new_version_counts_though_it_was_tuned_only_on_a_new_shape() {
    let sandbox = Sandbox::new();
    sandbox.search("user.db", release("1.0"), &[MEDIUM, LARGE]);
    sandbox.search("user.db", release("2.0"), &[SMALL]);
    assert_eq!(gaps(&sandbox, ""), format!("{MEDIUM} {LARGE}"));
}

#[test]
fn a_solver_that_the_host_has_dropped_covers_nothing_on_a_recorded_target() {
    let sandbox = Sandbox::new();
    sandbox.search("user.db", release("1.0"), &[SMALL]);
    let device = sandbox.host("user.db", release("")).device().target.device_name();
    let is_covered = |solvers| {
        let builder = FindDb::builder().ignore_environment().store(sandbox.path("user.db"));
        let builder = builder.device(DeviceChoice::Recorded(device.clone())).solvers(solvers);
        let coverage =
            Store::open(builder).unwrap().coverage(&[problem(SMALL)], &CoverageOptions::default());
        coverage.unwrap().problems[0].covered
    };
    let renamed = Solvers::new().with(fixed("sharp", 1.0));
    assert_eq!([release("1.0"), renamed].map(is_covered), [true, false]);
}

#[test]
fn a_spec_is_judged_as_it_is_now() {
    let sandbox = Sandbox::new();
    let write = |ms: u32| {
        let script = sandbox.write("bench", format!("#!/bin/sh\necho {ms}\n"));
        std::fs::set_permissions(script, std::fs::Permissions::from_mode(0o755)).unwrap();
    };
    sandbox.write("bench.toml", "name = 'bench'\ncommand = ['./bench']\nproblems = [{ n = 3 }]");
    write(1);
    sandbox.json(&["tune", "bench.toml"]);
    sandbox.admin("coverage bench.toml").expect(0);
    assert_eq!(stale(&sandbox, "bench.toml"), "");
    write(2);
    sandbox.admin("coverage bench.toml").expect(1);
    assert_eq!(stale(&sandbox, "bench.toml"), "bench:n=3");
}

#[test]
fn a_parameter_that_is_added_under_the_same_version_makes_its_problems_stale() {
    let sandbox = Sandbox::new();
    let with = |space| Solvers::new().with(fixed("blur", 1.0).version("1").space(space));
    let tiles = || Space::new().param("tile", [1, 2]);
    let padded = || with(tiles().param("pad", [0, 1]));
    let judge = |solvers| {
        let builder = FindDb::builder().ignore_environment().store(sandbox.path("user.db"));
        let store = Store::open(builder.device(DeviceChoice::Cpu).solvers(solvers)).unwrap();
        let coverage = store.coverage(&[problem(SMALL)], &CoverageOptions::default()).unwrap();
        (coverage.problems[0].covered, store.stale(&Filter::default()).unwrap().problems.len())
    };
    sandbox.search("user.db", with(tiles()), &[SMALL]);
    assert_eq!([with(tiles()), padded()].map(judge), [(true, 0), (false, 1)]);
    sandbox.search("user.db", padded(), &[SMALL]);
    assert_eq!(judge(padded()), (true, 0));
}
