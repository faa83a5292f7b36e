//! Strict replay.

use std::fs;

use finddb::{Enforce, Error, FindMode, Settings, Solver, Solvers, StoreErrorKind};

use super::{builder, kind_of, problem, searched};
use crate::support::{Ended, Sandbox};

#[test]
fn a_miss_is_an_error_that_names_the_problem_and_nothing_is_measured_or_written() {
    let sandbox = searched(2);
    let bytes = fs::read(sandbox.path("user.db")).unwrap();
    let db = builder().store(sandbox.path("user.db")).strict(true).open().unwrap();
    let all = Settings::new;
    for settings in [
        all(),
        all().mode(FindMode::Normal),
        all().enforce(Enforce::SearchDbUpdate),
        all().enforce(Enforce::DbClean),
        all().background(true),
    ] {
        let db = db.scoped(&settings);
        for hit in [db.find(&problem(1)), db.request(&problem(1)).search()].map(Result::unwrap) {
            assert_eq!((hit.config().to_string().as_str(), hit.measured()), ("X=3", 0));
        }
        let miss = db.find(&problem(2)).unwrap_err();
        assert!(matches!(&miss, Error::NoAnswer { problem, .. } if problem == "op:size=2"));
        assert!(miss.to_string().contains("op:size=2: strict replay"), "{miss}");
    }
    let edited = Solvers::new().with(Solver::timed("tunable", |_, _| Ok(1.0)).version("2"));
    assert!(matches!(db.find_among(&problem(1), &edited), Err(Error::NoAnswer { .. })));
    drop(db);
    assert!(fs::read(sandbox.path("user.db")).unwrap() == bytes);
}

#[test]
fn a_damaged_store_is_an_error_and_stays_in_place() {
    let sandbox = searched(2);
    let cut = &fs::read(sandbox.path("user.db")).unwrap()[..5000];
    let path = sandbox.write("user.db", cut);
    for builder in [builder().store(&path), builder().in_memory().system_store(&path)] {
        assert_eq!(kind_of(builder.strict(true).open()), StoreErrorKind::Damaged);
    }
    assert!(fs::read(path).unwrap() == cut);
}

#[test]
fn a_variable_makes_any_host_strict() {
    let (sandbox, key) = (Sandbox::new(), "gemm-NN-24x16x32-FP32");
    let run = |command| {
        Ended::from(sandbox.command(&[command, key]).env("FINDDB_STRICT", "1").output().unwrap())
    };
    assert!(run("find").expect(1).stderr.contains(key));
    assert!(run("tune").expect(2).stderr.contains("strict replay"));
    assert!(!sandbox.path("user.db").exists());
}
