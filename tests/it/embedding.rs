//! The library, as a host uses it.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Barrier, Mutex};

use finddb::{
    Builder, CpuBuffers, DeviceChoice, Enforce, Error, FindDb, FindMode, Gemm, Problem, Settings,
    Solver, Solvers, Source, Space,
};

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

// SAFETY: every call is passed on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises are the ones that `System` asks for.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the pointer came from `System`, with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

pub fn builder() -> Builder {
    FindDb::builder().ignore_environment().in_memory().device(DeviceChoice::Cpu)
}

pub fn problem() -> Problem {
    Problem::new("op", [("size", 1)]).unwrap()
}

fn fixed(name: &str, ms: f64) -> Solver<'static> {
    Solver::timed(name, move |_, _| Ok(ms)).deterministic(true)
}

/// Each filter takes out one more of the fastest.
fn ladder() -> FindDb {
    let solvers = [
        fixed("elsewhere", 0.5).applies(|_, _| false),
        fixed("roomy", 1.0).workspace(|_, _| Ok(1000)),
        fixed("racy", 2.0).deterministic(false),
        fixed("lean", 3.0).workspace(|_, _| Ok(10)),
        fixed("plain", 4.0),
        fixed("vast", 0.1).workspace(|_, _| Ok(u64::MAX)),
    ];
    builder().solvers(solvers.into_iter().collect()).open().unwrap()
}

#[test]
fn every_filter_applies_to_a_hit() {
    let (db, problem, all) = (ladder(), problem(), Settings::new);
    assert_eq!(db.find(&problem).unwrap().measured(), 4);
    let number = db.solvers().get("plain").unwrap().number();
    for (settings, ranking) in [
        (all(), "roomy racy lean plain"),
        (all().workspace_limit(1000), "roomy racy lean plain"),
        (all().workspace_limit(999), "racy lean plain"),
        (all().default_workspace(999).deterministic(true), "lean plain"),
        (all().default_workspace(999).workspace_limit(0).deterministic(true), "plain"),
        (all().only_solvers(["LEAN".to_owned(), number.to_string()]), "lean plain"),
    ] {
        let answer = db.request(&problem).with(&settings).find().unwrap();
        assert_eq!(answer.ranking().collect::<Vec<_>>().join(" "), ranking);
        assert_eq!((answer.solver(), answer.measured()), (answer.ranking().next().unwrap(), 0));
    }
    let nothing = db.scoped(&all().only_solvers(["roomy"]).workspace_limit(1)).find(&problem);
    assert!(matches!(nothing, Err(Error::NoAnswer { reason, .. }) if reason.contains("workspace")));
    let unknown = db.scoped(&all().only_solvers(["typo"])).find(&problem).unwrap_err();
    assert!(unknown.to_string().contains("unknown solver `typo`"), "{unknown}");
}

#[test]
fn the_default_workspace_is_the_largest_need_that_fits_the_device() {
    let (db, problem) = (ladder(), problem());
    assert_eq!(db.settings().selected_workspace(), 0);
    assert_eq!(db.settings_for(&problem).unwrap().selected_workspace(), 1000);
    let limited = db.scoped(&Settings::new().workspace_limit(7));
    assert_eq!(limited.settings_for(&problem).unwrap().selected_workspace(), 7);
}

#[test]
fn a_warm_hit_does_not_allocate() {
    let (db, problem) = (ladder(), problem());
    let settings = Settings::new().deterministic(true).only_solvers(["lean", "plain"]);
    let find = || db.request(&problem).with(&settings).find().unwrap();
    find();
    // The look for other processes' writes may fall into one round, but not into all.
    let round = |_| {
        let before = ALLOCATIONS.get();
        (0..100).for_each(|_| assert_eq!(find().solver(), "lean"));
        ALLOCATIONS.get() - before
    };
    assert_eq!((0..10).map(round).min(), Some(0));
}

fn tunable<'a>(runs: &'a Mutex<Vec<i64>>) -> Solvers<'a> {
    let solver = Solver::timed("tunable", |_, config| {
        let x: i64 = config.int("X")?;
        runs.lock().unwrap().push(x);
        Ok(10.0 * (x - 5).abs() as f64 + 1.0)
    });
    Solvers::new().with(solver.space(Space::new().param("X", 1..=8)))
}

#[test]
fn threads_that_miss_together_cause_one_search() {
    let runs_of = |threads| {
        let (db, runs, barrier) =
            (builder().open().unwrap(), Mutex::default(), Barrier::new(threads));
        let (solvers, measurers) = (tunable(&runs), AtomicUsize::new(0));
        std::thread::scope(|scope| {
            for _ in 0..threads {
                scope.spawn(|| {
                    barrier.wait();
                    let answer = db.request(&problem()).among(&solvers).search().unwrap();
                    assert_eq!(answer.config().to_string(), "X=5");
                    measurers.fetch_add((answer.measured() > 0).into(), Ordering::Relaxed);
                });
            }
        });
        assert_eq!(measurers.into_inner(), 1);
        runs.lock().unwrap().clone()
    };
    assert_eq!(runs_of(8), runs_of(1));
}

#[test]
fn enforcement_can_be_off_for_a_request_or_a_scope() {
    let (runs, problem) = (Mutex::default(), problem());
    let solvers = tunable(&runs);
    for enforcing in [Settings::new().enforce(Enforce::Search), Settings::new().benchmarking(true)]
    {
        let db = builder().settings(enforcing.mode(FindMode::Fast)).open().unwrap();
        let off = Settings::new().enforcement(false);
        let in_request = db.request(&problem).among(&solvers).with(&off).find().unwrap();
        let in_scope = db.scoped(&off).find_among(&problem, &solvers).unwrap();
        assert_eq!((in_request.source(), in_scope.source()), (Source::Default, Source::Default));
        assert_eq!(db.find_among(&problem, &solvers).unwrap().measured(), 8);
    }
}

#[test]
fn a_cancelled_search_answers_with_the_best_so_far_and_the_next_call_continues_it() {
    let (db, runs, problem) = (builder().open().unwrap(), Mutex::default(), problem());
    let (solvers, stop) = (tunable(&runs), AtomicBool::new(false));
    let listener =
        |progress: finddb::Progress| stop.store(progress.measured == 3, Ordering::Relaxed);
    let request = db.request(&problem).among(&solvers);
    let cut = request.on_progress(&listener).cancel_on(&stop).search().unwrap();
    let best = runs.lock().unwrap().iter().copied().min_by_key(|x| (x - 5).abs()).unwrap();
    assert_eq!((cut.measured(), cut.is_provisional()), (3, true));
    assert_eq!(cut.time_ms(), Some(10.0 * (best - 5).abs() as f64 + 1.0));
    let rest = request.search().unwrap();
    assert_eq!((rest.measured(), rest.is_provisional(), rest.time_ms()), (5, false, Some(1.0)));
}

#[test]
fn a_candidate_that_is_wrong_or_panics_never_wins() {
    let data: Vec<u64> = (0..20_000).collect();
    let solvers = Solvers::new()
        .with_fn("right", || data.iter().sum::<u64>())
        .with_fn("wrong", || 7u64)
        .with_fn("panics", || -> u64 { panic!("on purpose") });
    let answer = builder().open().unwrap().find_among(&problem(), &solvers).unwrap();
    assert_eq!(answer.ranking().collect::<Vec<_>>(), ["right"]);
    // Nothing agrees with the winner, so it has only been compared with itself.
    assert_eq!((answer.checked(), answer.measured()), (false, 3));
}

#[test]
fn a_fast_hit_makes_no_space_for_a_solver_without_results() {
    static SPACES: AtomicUsize = AtomicUsize::new(0);
    let untried = fixed("untried", 1.0).space_with(|_, _| {
        SPACES.fetch_add(1, Ordering::Relaxed);
        Space::new()
    });
    let (db, known) = (builder().open().unwrap(), Solvers::new().with(fixed("known", 2.0)));
    db.find_among(&problem(), &known).unwrap();

    let both = known.with(untried);
    let fast = db.scoped(&Settings::new().mode(FindMode::Fast));
    assert_eq!(fast.find_among(&problem(), &both).unwrap().solver(), "known");
    assert_eq!(SPACES.load(Ordering::Relaxed), 0);
    assert_eq!(db.find_among(&problem(), &both).unwrap().solver(), "untried");
    assert_ne!(SPACES.load(Ordering::Relaxed), 0);
}

#[test]
fn an_edited_solver_is_measured_again() {
    let (db, problem) = (builder().open().unwrap(), problem());
    let with = |edited: Solver<'static>| Solvers::new().with(fixed("other", 2.0)).with(edited);
    let before = db.find_among(&problem, &with(fixed("edited", 1.0).version("1"))).unwrap();
    let after = db.find_among(&problem, &with(fixed("edited", 3.0).version("2"))).unwrap();
    assert_eq!((before.solver(), after.solver(), after.measured()), ("edited", "other", 1));
}

#[test]
fn a_host_runs_the_winner_on_its_own_buffers() {
    let (db, problem) = (builder().open().unwrap(), Gemm::new(2, 2, 2).try_into().unwrap());
    let plan = db.plan(&problem, &db.find(&problem).unwrap()).unwrap();
    let (a, b, mut c) = ([1f32, 2., 3., 4.], [5f32, 6., 7., 8.], [0f32; 4]);
    let mut workspace = vec![0u8; plan.workspace() as usize];
    let inputs = || CpuBuffers::new().with_input(&a).with_input(&b);
    plan.run(inputs().with_output(&mut c).with_workspace(&mut workspace)).unwrap();
    assert_eq!(c, [23., 34., 31., 46.]);
    let error = plan.run(inputs().with_output(&mut c[1..])).unwrap_err();
    assert_eq!(error.to_string(), "output 0 has 12 bytes, but 16 are needed");
}
