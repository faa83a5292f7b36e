//! Stores under concurrent writers, kills, forks and failing files.

mod crowds;
mod failures;
mod faults;
mod flips;
mod fork;
mod stalls;
mod strict;

use std::path::Path;
use std::sync::Mutex;

use finddb::{
    Builder, DeviceChoice, Error, FindDb, FindMode, Problem, Settings, Solver, Solvers, Source,
    Space, StoreErrorKind,
};

use crate::own_process::in_own_process;
use crate::support::Sandbox;

static WARNINGS: Mutex<Vec<String>> = Mutex::new(Vec::new());

struct Listener;

impl log::Log for Listener {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        WARNINGS.lock().unwrap().push(record.args().to_string());
    }

    fn flush(&self) {}
}

/// Runs `body` in a process that no other test shares.
fn alone(body: impl FnOnce()) {
    in_own_process([("", ""); 0], body);
}

/// Collects warnings from now on. Only for a test that has its process to itself.
fn listen() {
    log::set_logger(&Listener).unwrap();
    log::set_max_level(log::LevelFilter::Warn);
}

/// The warnings since the last call.
fn warnings() -> Vec<String> {
    std::mem::take(&mut WARNINGS.lock().unwrap())
}

/// A Search of its one solver times `X=1` to `X=4`, and `X=3` wins.
fn builder() -> Builder {
    let solver = Solver::timed("tunable", |_, config| {
        Ok(f64::from(1 + config.int::<i32>("X")?.abs_diff(3)))
    });
    let solvers = Solvers::new().with(solver.space(Space::new().param("X", 1..=4)));
    FindDb::builder().ignore_environment().device(DeviceChoice::Cpu).solvers(solvers)
}

fn host(path: &Path) -> FindDb {
    builder().store(path).open().unwrap()
}

#[track_caller]
fn kind_of<T>(result: finddb::Result<T>) -> StoreErrorKind {
    match result.err() {
        Some(Error::Store { kind, .. }) => kind,
        other => panic!("expected a store error, and got {other:?}"),
    }
}

fn problem(size: usize) -> Problem {
    Problem::new("op", [("size", size)]).unwrap()
}

/// Searches a new problem, and asserts that the handle remembers it.
#[track_caller]
fn search(db: &FindDb, size: usize) {
    let answer = db.request(&problem(size)).search().unwrap();
    assert_eq!((answer.config().to_string().as_str(), answer.measured()), ("X=3", 4));
    assert!(knows(db, size));
}

fn knows(db: &FindDb, size: usize) -> bool {
    let answer = db.scoped(&Settings::new().mode(FindMode::Fast)).find(&problem(size)).unwrap();
    answer.source() == Source::User && answer.time_ms() == Some(1.0)
}

/// A sandbox whose user store is closed, and has a Search of each size below `count`.
fn searched(count: usize) -> Sandbox {
    let sandbox = Sandbox::new();
    let db = host(&sandbox.path("user.db"));
    (0..count).for_each(|size| search(&db, size));
    sandbox
}

/// Takes the user store's write lock. SQLite's usual locks would end when this process closes any
/// descriptor of the file, so it uses finddb's own, which needs a store to have been opened.
fn lock_store(sandbox: &Sandbox) -> rusqlite::Connection {
    let (path, flags) = (sandbox.path("user.db"), rusqlite::OpenFlags::default());
    let rival = rusqlite::Connection::open_with_flags_and_vfs(path, flags, "finddb").unwrap();
    rival.execute_batch("BEGIN EXCLUSIVE").unwrap();
    rival
}

/// Checks the user store, and gives the number of its problems.
#[track_caller]
fn problems_in_sound_store(sandbox: &Sandbox) -> u64 {
    sandbox.run(&["db-admin", "check"]).expect(0);
    sandbox.json(&["db-admin", "stats"])[0]["problems"].as_u64().unwrap()
}
