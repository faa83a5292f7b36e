//! Budgets, signals and the background mode.

use std::collections::HashSet;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, RwLock};
use std::time::{Duration, Instant};

use finddb::{
    Answer, Buffer, DataType, Error, Failure, FailureKind, Harness, Reference, Role, Settings,
    Solver, Solvers, Source, Space, Tolerance,
};

use crate::embedding::{builder, problem};
use crate::support::{Ended, Sandbox};

const TUNE: [&str; 6] =
    ["tune", "gemm-NN-96x96x96-FP32", "--evals", "40", "--only-solver", "CpuGemmPacked"];

/// Starts a Search, and returns once it has reported five results.
fn start_tuning(sandbox: &Sandbox) -> Child {
    let mut command = sandbox.command(&TUNE);
    command.arg("--json").env("FINDDB_LOG", "debug").stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let lines = BufReader::new(child.stderr.as_mut().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.filter(|line| line.contains("CpuGemmPacked ")).take(5).count(), 5);
    child
}

#[test]
fn a_search_that_was_killed_repeats_nothing_that_it_had_finished() {
    let sandbox = Sandbox::new();
    let mut child = start_tuning(&sandbox);
    child.kill().unwrap();
    child.wait().unwrap();
    let kept = sandbox.json(&["db-admin", "stats"])[0]["measurements"].as_u64().unwrap();
    assert!(kept >= 5);
    assert_eq!(sandbox.json(&TUNE)[0]["measured"], 40u64.saturating_sub(kept));
}

#[test]
fn ctrl_c_prints_the_best_so_far() {
    let sandbox = Sandbox::new();
    let child = start_tuning(&sandbox);
    assert!(
        Command::new("sh")
            .args(["-c", &format!("kill -INT {}", child.id())])
            .status()
            .unwrap()
            .success()
    );
    let cut = Ended::from(child.wait_with_output().unwrap()).expect(130).lines().remove(0);
    assert!(cut["time_ms"].is_number() && cut["checked"] == true, "{cut}");
    let measured = cut["measured"].as_u64().unwrap();
    assert_eq!(sandbox.json(&TUNE)[0]["measured"], 40 - measured);
}

#[test]
fn a_spent_budget_still_answers_every_problem() {
    let sandbox = Sandbox::new();
    let keys: Vec<_> = (1..=16).map(|size| format!("gemm-NN-{size}00x512x512-FP32")).collect();
    sandbox.write("list.txt", keys.join("\n"));
    let answers = sandbox.json(&["tune", "list.txt", "--budget", "1ms"]);
    assert_eq!(answers.len(), 16);
    assert!(answers.iter().all(|it| it["solver"].is_string() && it["provisional"] == true));
}

#[test]
fn a_short_budget_on_a_long_list_measures_other_problems_in_each_run() {
    let sandbox = Sandbox::new();
    let solver = Solver::timed("slow", |_, _| {
        std::thread::sleep(Duration::from_millis(2));
        Ok(1.0)
    });
    let solvers = Solvers::new().with(solver.space(Space::new().param("X", 0..100)));
    let builder = finddb::FindDb::builder().ignore_environment().device(finddb::DeviceChoice::Cpu);
    let tuner = finddb::tune::Tuner::new(builder.store(sandbox.path("user.db")).solvers(solvers));
    let tuner = tuner.budget(Duration::from_secs(2));
    let list =
        (0..2000).map(|size| finddb::Problem::new("op", [("size", size)]).unwrap()).collect();
    let run = || {
        let outcomes = tuner.tune(&list).unwrap().outcomes;
        assert!(outcomes.len() == 2000 && outcomes.iter().all(|it| it.answer.is_ok()));
        Vec::from_iter((0..2000).filter(|&at| outcomes[at].measured > 0))
    };
    let [first, second] = [run(), run()];
    assert!(!first.is_empty() && !second.is_empty(), "{first:?} {second:?}");
    assert!(second.iter().all(|at| !first.contains(at)), "{first:?} {second:?}");
}

#[test]
fn a_device_error_after_the_stop_is_still_an_error() {
    static CANCEL: AtomicBool = AtomicBool::new(false);
    let lost = || Error::Device("it is lost".into());
    let reference = Reference::Cpu(Arc::new(move |_| {
        CANCEL.store(true, Ordering::Relaxed);
        Err(lost())
    }));
    let buffers = vec![Buffer::new(Role::Output, DataType::F32, 1)];
    let harness = Harness::new(buffers, reference, Tolerance::new(0.0, 0.0));
    let solvers = Solvers::new()
        .with(Solver::cpu("any", |_, _, _| Ok(())))
        .with_harness("op", move |_, _| Ok(harness.clone()));
    let db = builder().solvers(solvers).open().unwrap();
    assert_eq!(db.request(&problem()).cancel_on(&CANCEL).search().unwrap_err(), lost());
}

/// Configs whose time does not depend on `X`.
fn flat(count: i64) -> Solvers<'static> {
    let solver = Solver::timed("flat", |_, _| Ok(1.0));
    Solvers::new().with(solver.space(Space::new().param("X", 0..count)))
}

#[test]
fn patience_and_the_handles_count_end_a_search() {
    let db = builder().solvers(flat(100)).open().unwrap();
    let search = |size, settings: &Settings| {
        let problem = finddb::Problem::new("op", [("size", size)]).unwrap();
        let answer = db.request(&problem).with(settings).search().unwrap();
        (answer.measured(), answer.is_provisional())
    };
    assert_eq!(search(1, &Settings::new().patience(4)), (5, false));
    assert_eq!(search(1, &Settings::new().patience(4)), (0, false));
    assert_eq!(search(2, &Settings::new().total_evals(12)), (7, true));
    assert_eq!(search(3, &Settings::new().total_evals(12)), (0, true));
}

#[test]
fn an_earlier_calls_finalists_do_not_count_again() {
    let db = builder().solvers(flat(100)).open().unwrap();
    let search = |evals| db.request(&problem()).with(&Settings::new().evals(evals)).search();
    let cut = db.request(&problem()).with(&Settings::new().total_evals(1)).search();
    assert_eq!([cut, search(10), search(15)].map(|it| it.unwrap().measured()), [1, 9, 5]);
}

#[test]
fn a_problems_count_goes_to_the_solver_with_the_most_to_gain() {
    let tried = Mutex::new(HashSet::new());
    let solver = |name: &'static str, time_ms: fn(f64) -> f64| {
        let tried = &tried;
        let measure = move |_: &_, config: &finddb::Config| {
            let [x, y]: [i32; 2] = config.ints(["X", "Y"])?;
            tried.lock().unwrap().insert((name, x, y));
            Ok(time_ms(f64::from(x - 20).hypot(f64::from(y - 11))))
        };
        Solver::timed(name, measure).space(Space::new().param("X", 0..30).param("Y", 0..30))
    };
    // The eventual winner has the worst default but one.
    let solvers = Solvers::new()
        .with(solver("flat", |_| 2.0))
        .with(solver("hopeless", |distance| 20.0 + distance))
        .with(solver("steep", |distance| 1.0 + distance / 10.0));
    let db = builder().settings(Settings::new().evals(60)).open().unwrap();
    let winner = db.request(&problem()).among(&solvers).search().unwrap();
    assert_eq!((winner.solver(), winner.measured()), ("steep", 60));
    let count = |name| tried.lock().unwrap().iter().filter(|it| it.0 == name).count();
    let counts = ["hopeless", "flat", "steep"].map(count);
    assert!(counts[0] <= 3 && counts[2] > 3 * counts[1], "{counts:?}");
}

fn eventually(find: impl Fn() -> Result<Answer, Error>) -> Result<Answer, Error> {
    let start = Instant::now();
    while find().is_ok_and(|answer| answer.is_provisional()) {
        assert!(start.elapsed() < Duration::from_secs(120), "the background never finished");
        std::thread::sleep(Duration::from_millis(1));
    }
    find()
}

#[test]
fn the_background_mode_answers_at_once_and_swaps_the_winner_in() {
    let gate = Arc::new(RwLock::new(()));
    let solver = Solver::timed("gated", {
        let gate = gate.clone();
        move |_, config| {
            let _open = gate.read().unwrap();
            Ok(10.0 - config.int::<i64>("X")? as f64)
        }
    });
    let solvers = Solvers::new().with(solver.space(Space::new().param("X", 1..=4)));
    let settings = Settings::new().background(true).benchmarking(true);
    let db = builder().solvers(solvers).settings(settings).open().unwrap();

    let closed = gate.write().unwrap();
    for _ in 0..2 {
        let guess = db.find(&problem()).unwrap();
        assert_eq!((guess.source(), guess.is_provisional()), (Source::Default, true));
    }
    drop(closed);
    let winner = eventually(|| db.find(&problem())).unwrap();
    assert_eq!((winner.config().to_string().as_str(), winner.time_ms()), ("X=4", Some(6.0)));
    assert_eq!((winner.source(), winner.measured()), (Source::User, 0));
}

#[test]
fn a_guess_that_fails_in_the_background_is_withdrawn() {
    let solver = Solver::timed("broken", |_, _| Err(Failure::new(FailureKind::Wrong, "it is")));
    let db =
        builder().solvers(Solvers::new().with(solver)).settings(Settings::new().background(true));
    let db = db.open().unwrap();
    assert!(matches!(eventually(|| db.find(&problem())), Err(Error::NoAnswer { .. })));
}
