//! Hosts with stores of their own, and one directory.

mod kills;
mod network;

use std::path::Path;
use std::time::{Duration, Instant};

use finddb::{Builder, DeviceChoice, FindDb, FindMode, Problem, Settings, Solver, Solvers, Source};

use crate::support::Sandbox;

/// A host on which the solver `A` takes `a_ms`, and `B` 2 ms.
fn host(root: &Path, name: &str, a_ms: f64) -> Builder {
    let timed = |name, ms| Solver::timed(name, move |_, _| Ok(ms));
    let builder = FindDb::builder().ignore_environment().device(DeviceChoice::Cpu);
    let builder = builder.store(root.join(name)).shared_dir(root.join("shared"));
    builder.solvers(Solvers::new().with(timed("A", a_ms)).with(timed("B", 2.0)))
}

fn problem(number: u64) -> Problem {
    format!("blur:size={number}").parse().unwrap()
}

#[test]
fn a_host_does_not_measure_what_another_has() {
    let root = tempfile::tempdir().unwrap();
    let [first, second] = ["1.db", "2.db"].map(|it| host(root.path(), it, 1.0).open().unwrap());
    assert_eq!(first.find(&problem(1)).unwrap().measured(), 2);
    let answer = second.find(&problem(1)).unwrap();
    assert_eq!((answer.solver(), answer.measured(), answer.source()), ("A", 0, Source::User));
}

#[test]
fn a_host_that_only_looks_up_hears_of_results_unasked() {
    let root = tempfile::tempdir().unwrap();
    let reader = host(root.path(), "1.db", 3.0).settings(Settings::new().mode(FindMode::Fast));
    let reader = reader.open().unwrap();
    assert_eq!(reader.find(&problem(1)).unwrap().source(), Source::Default);
    host(root.path(), "2.db", 3.0).open().unwrap().find(&problem(1)).unwrap();
    let deadline = Instant::now() + Duration::from_secs(60);
    while reader.find(&problem(1)).unwrap().source() != Source::User {
        assert!(Instant::now() < deadline);
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[test]
fn ranks_that_measured_different_winners_agree_once_they_have_synced() {
    let root = tempfile::tempdir().unwrap();
    let problems: Vec<_> = (0..8).map(problem).collect();
    let winners = |db: &FindDb| -> Vec<_> {
        problems.iter().map(|it| db.find(it).unwrap().solver().to_owned()).collect()
    };
    let ranks = [("1.db", 1.0, "A"), ("2.db", 3.0, "B")].map(|(name, a_ms, own_winner)| {
        let apart = host(root.path(), name, a_ms).shared_dir(root.path().join(own_winner));
        assert_eq!(winners(&apart.open().unwrap()), [own_winner; 8]);
        let db = host(root.path(), name, a_ms).open().unwrap();
        winners(&db);
        db
    });
    ranks.iter().for_each(|db| db.sync().unwrap());
    assert_eq!(winners(&ranks[0]), winners(&ranks[1]));
    assert_eq!(winners(&host(root.path(), "3.db", 9.0).open().unwrap()), winners(&ranks[0]));
}

#[test]
fn a_directory_that_takes_nothing_fails_no_look_up_but_fails_tune() {
    let sandbox = Sandbox::new();
    sandbox.write("shared", "in the way");
    let db = host(&sandbox.path(""), "1.db", 1.0).open().unwrap();
    assert_eq!(db.find(&problem(1)).unwrap().solver(), "A");
    assert!(db.flush().is_err());

    let ended = sandbox.run(&["--shared-dir", "shared", "tune", "gemm-NN-8x8x8-FP32", "--evals=1"]);
    assert!(ended.expect(2).stderr.contains("They are only on this node, in "));
    for command in ["sync", "compact"] {
        assert!(sandbox.run(&["db-admin", command]).expect(2).stderr.contains("is not shared"));
    }
    let ended = sandbox.run(&["--shared-dir", "typo", "db-admin", "stats"]).expect(2);
    assert!(ended.stderr.contains("typo: there is no such directory"), "{}", ended.stderr);
}
