//! A host uses the admin and tune APIs with solvers of its own.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use finddb::admin::{CoverageOptions, CoverageStatus, Filter, RuleScope, Store};
use finddb::tune::{Event, Tuner, Workload};
use finddb::{
    Builder, DeviceChoice, Error, FindDb, Problem, Solver, Solvers, Space, StoreErrorKind,
};

use crate::support::Sandbox;

fn builder(sandbox: &Sandbox, version: &str) -> Builder {
    let fast = Solver::timed("fast", |_, config| Ok(config.int::<u32>("X")?.into()));
    let fast = fast.space(Space::new().param("X", [3, 2, 1])).version(version);
    let solvers = Solvers::new().with(fast).with(Solver::timed("slow", |_, _| Ok(9.0)));
    let builder = FindDb::builder().ignore_environment().device(DeviceChoice::Cpu);
    builder.store(sandbox.path("user.db")).solvers(solvers)
}

fn problems() -> Vec<Problem> {
    (1..=3).map(|n| Problem::new("op", [("n", n)]).unwrap()).collect()
}

#[test]
fn a_host_tunes_a_list_within_a_budget_and_hears_of_each_outcome() {
    let (sandbox, finished) = (Sandbox::new(), AtomicUsize::new(0));
    let listener = |event: Event<'_>| {
        finished.fetch_add(matches!(event, Event::Finished(..)).into(), Ordering::Relaxed);
    };
    let tuner = Tuner::new(builder(&sandbox, "1")).budget(Duration::from_secs(600));
    let workload: Workload = [problems(), problems()].concat().into_iter().collect();
    let summary = tuner.on_event(&listener).tune(&workload).unwrap();
    let results: Vec<_> = summary.outcomes.iter().map(|it| (it.time_ms(), it.gain)).collect();
    assert_eq!((results, finished.into_inner()), (vec![(Some(1.0), Some(3.0)); 3], 3));
}

#[test]
fn admin_calls_judge_rows_by_the_solvers_at_hand() {
    let (sandbox, problems) = (Sandbox::new(), problems());
    let (old, new) = (builder(&sandbox, "1"), builder(&sandbox, "2"));
    let slow = RuleScope { solver: "SLOW".into(), ..Default::default() };
    // No store has seen the solver yet, but the host has it.
    assert_eq!(Store::open(old.clone()).unwrap().ban(&slow, "why").unwrap()[0].solver, "slow");
    Tuner::new(old.clone()).tune(&problems.iter().cloned().collect()).unwrap();

    let [old, new] = [old, new].map(|it| Store::open(it).unwrap());
    let status = |store: &Store| {
        store.coverage(&problems, &CoverageOptions::default()).unwrap().problems[0].status
    };
    assert_eq!([&old, &new].map(status), [CoverageStatus::Covered, CoverageStatus::Unusable]);
    let stale = |store: &Store| store.stale(&Filter::default()).unwrap().problems.len();
    assert_eq!([&old, &new].map(stale), [0, 3]);
    assert_eq!(new.explain(&problems).unwrap()[0].passed_over[0].cause, Some("version"));
}

#[test]
fn a_caller_can_tell_why_a_store_failed() {
    let sandbox = Sandbox::new();
    let store = Store::open(builder(&sandbox, "1")).unwrap();
    let kind = |name| match store.merge(&[sandbox.path(name)]) {
        Err(Error::Store { kind, .. }) => kind,
        other => panic!("{other:?}"),
    };
    let whole = std::fs::read(crate::support::project_file("tests/stores/format-1.db")).unwrap();
    sandbox.write("cut.db", &whole[..5000]);
    assert_eq!(
        ["missing.db", "cut.db"].map(kind),
        [StoreErrorKind::NotFound, StoreErrorKind::Damaged]
    );
}
