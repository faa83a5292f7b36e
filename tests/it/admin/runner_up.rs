//! Who answers once the winner is out of the way, and when it is back.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use finddb::{Config, Exhaustive, FindMode};

use super::*;

/// The default takes 4 ms. The rest take `X` ms and, coming after the winner, get one sample.
fn steep(values: &[i64]) -> Solvers<'static> {
    steep_with(values, |x| Ok(x as f64))
}

fn steep_with(
    values: &[i64],
    time_ms: impl Fn(u32) -> Result<f64, Failure> + Send + Sync + 'static,
) -> Solvers<'static> {
    let solver = Solver::timed("steep", move |_, config| time_ms(config.int("X")?));
    Solvers::new().with(solver.space(Space::new().param("X", values.to_vec())))
}

const ALL: [i64; 4] = [4, 1, 2, 3];

fn told(answer: finddb::Result<Answer>) -> String {
    let answer = answer.unwrap();
    format!("{}, {} measured", answer.config(), answer.measured())
}

fn search(db: &FindDb) -> String {
    told(db.request(&problem(SMALL)).strategy(&Exhaustive).search())
}

fn find(db: &FindDb, mode: FindMode) -> String {
    told(db.scoped(&Settings::new().mode(mode)).find(&problem(SMALL)))
}

fn searched() -> Sandbox {
    let sandbox = Sandbox::new();
    assert_eq!(search(&sandbox.host("user.db", steep(&ALL))), "X=1, 4 measured");
    sandbox
}

#[test]
fn after_a_ban_the_next_fastest_answers_and_a_search_confirms_it() {
    let sandbox = searched();
    let host = || sandbox.host("user.db", steep(&ALL));
    sandbox.admin("ban steep --config X=1").expect(0);
    assert_eq!(find(&host(), FindMode::Fast), "X=2, 0 measured");
    assert_eq!(find(&host(), FindMode::Hybrid), "X=2, 0 measured");
    assert_eq!([search(&host()), search(&host())], ["X=2, 1 measured", "X=2, 0 measured"]);
    sandbox.admin("unban steep --all").expect(0);
    assert_eq!(find(&host(), FindMode::Fast), "X=1, 0 measured");
}

#[test]
fn a_search_unmasks_a_runner_up_whose_one_sample_was_luck() {
    let sandbox = searched();
    sandbox.admin("ban steep --config X=1").expect(0);
    let slower = steep_with(&ALL, |x| Ok(if x == 2 { 9.0 } else { x.into() }));
    assert_eq!(search(&sandbox.host("user.db", slower)), "X=3, 2 measured");
}

#[test]
fn a_runner_up_that_hangs_is_tried_once() {
    let sandbox = searched();
    sandbox.admin("ban steep --config X=1").expect(0);
    let runs = Arc::new(AtomicU64::new(0));
    let counter = runs.clone();
    let hanging = steep_with(&ALL, move |_| {
        counter.fetch_add(1, Ordering::Relaxed);
        Err(Failure::new(FailureKind::Timeout, "it hangs"))
    });
    let db = sandbox.host("user.db", hanging);
    search(&db);
    search(&db);
    assert_eq!(runs.load(Ordering::Relaxed), 1);
}

#[test]
fn a_narrowed_space_gives_its_fastest_and_a_widened_one_the_old_winner() {
    let sandbox = searched();
    let narrow = sandbox.host("user.db", steep(&[4, 2, 3]));
    assert_eq!(find(&narrow, FindMode::Fast), "X=2, 0 measured");
    assert_eq!(search(&narrow), "X=2, 1 measured");
    assert_eq!(search(&sandbox.host("user.db", steep(&ALL))), "X=1, 0 measured");
}

#[test]
fn a_winner_that_turns_out_wrong_leaves_the_next_fastest() {
    let sandbox = searched();
    let faulty = steep_with(&ALL, |x| match x {
        1 => Err(Failure::new(FailureKind::Wrong, "a race")),
        _ => Ok(x.into()),
    });
    find(&sandbox.host("user.db", faulty), FindMode::Normal);
    assert_eq!(find(&sandbox.host("user.db", steep(&ALL)), FindMode::Fast), "X=2, 0 measured");
}

#[test]
fn a_find_under_a_pin_does_not_unseat_the_winner() {
    let sandbox = searched();
    let host = || sandbox.host("user.db", steep(&ALL));
    sandbox.admin("pin steep --config X=3").expect(0);
    assert_eq!(find(&host(), FindMode::Normal), "X=3, 1 measured");
    sandbox.admin("unpin steep --all").expect(0);
    assert_eq!(find(&host(), FindMode::Fast), "X=1, 0 measured");
}

#[test]
fn one_lucky_sample_does_not_beat_the_winner() {
    let sandbox = searched();
    let db = sandbox.host("user.db", steep(&[4, 1, 2, 3, 5]));
    db.request(&problem(SMALL)).record("steep", &Config::new([("X", 5)]), &[0.1], true).unwrap();
    assert_eq!(find(&db, FindMode::Fast), "X=1, 0 measured");
}
