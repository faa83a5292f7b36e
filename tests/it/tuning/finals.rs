//! Who wins when times are noisy or drift.

use std::collections::HashSet;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use finddb::{Enforce, Settings, Solver, Solvers, Space};

use crate::embedding::{builder, problem};

#[test]
fn twenty_retunes_of_noisy_near_ties_keep_one_winner_until_a_rival_is_really_faster() {
    for seed in 0..8 {
        let (random, boosted) = (Mutex::new(fastrand::Rng::with_seed(seed)), Mutex::new(None));
        let solver = Solver::timed("noisy", |_, config| {
            let (x, mut random) = (config.int::<i64>("X")?, random.lock().unwrap());
            // Within 0.7% of each other, under 5% of noise and a hiccup now and then.
            let hiccup = if random.usize(..20) == 0 { 1.5 } else { 1.0 };
            let boost = if *boosted.lock().unwrap() == Some(x) { 0.8 } else { 1.0 };
            Ok((1.0 + 0.001 * x as f64) * (0.95 + 0.1 * random.f64()) * hiccup * boost)
        });
        let solvers = Solvers::new().with(solver.space(Space::new().param("X", 0..8)));
        let db =
            builder().settings(Settings::new().enforce(Enforce::SearchDbUpdate)).open().unwrap();
        let retune =
            |_| db.find_among(&problem(), &solvers).unwrap().config().int::<i64>("X").unwrap();
        let winners: HashSet<_> = (0..21).map(retune).collect();
        assert_eq!(winners.len(), 1, "seed {seed}: {winners:?}");

        let rival = (winners.iter().sum::<i64>() + 1) % 8;
        *boosted.lock().unwrap() = Some(rival);
        assert_eq!(retune(0), rival, "seed {seed}");
    }
}

#[test]
fn a_default_is_not_lost_to_slower_configs_when_the_device_speeds_up() {
    let has_warmed_up = Mutex::new(false);
    let solver = Solver::timed("warming", |_, config| {
        let (is_default, mut is_warm) =
            (config.int::<i64>("X")? == 0, has_warmed_up.lock().unwrap());
        *is_warm |= !is_default;
        Ok(if is_default { 1.0 } else { 1.05 } * if *is_warm { 1.0 } else { 1.2 })
    });
    let solvers = Solvers::new().with(solver.space(Space::new().param("X", 0..8)));
    let db = builder().settings(Settings::new().enforce(Enforce::Search)).open().unwrap();
    assert_eq!(db.find_among(&problem(), &solvers).unwrap().config().to_string(), "X=0");
}

#[test]
fn a_slower_solver_does_not_win_when_the_device_slows_down_in_the_finals() {
    // The device is throttled from the moment that a config runs again after another.
    let order = Mutex::new(Vec::new());
    let timed = |name: &'static str, ms: f64| {
        let order = &order;
        Solver::timed(name, move |_, _| {
            let mut order = order.lock().unwrap();
            if order.last() != Some(&name) {
                order.push(name);
            }
            Ok(ms * if order.len() > 3 { 1.5 } else { 1.0 })
        })
    };
    let solvers = Solvers::new().with(timed("a", 1.0)).with(timed("b", 1.05)).with(timed("c", 1.3));
    let answer = builder().open().unwrap().request(&problem()).among(&solvers).search().unwrap();
    assert_eq!((answer.solver(), answer.time_ms()), ("a", Some(1.5)));
}

#[test]
fn a_default_in_the_finals_does_not_hide_its_solvers_faster_config() {
    let roomy = Solver::timed("roomy", |_, _| Ok(1.0)).workspace(|_, _| Ok(1000));
    let lean = Solver::timed("lean", |_, config| Ok([1.24, 1.11][config.int::<usize>("X")?]));
    let solvers = Solvers::new().with(roomy).with(lean.space(Space::new().param("X", 0..2)));
    let db = builder().solvers(solvers).open().unwrap();
    assert_eq!(db.request(&problem()).search().unwrap().solver(), "roomy");
    let answer = db.scoped(&Settings::new().workspace_limit(0)).find(&problem()).unwrap();
    assert_eq!((answer.config().to_string(), answer.measured()), ("X=1".into(), 0));
}

#[test]
fn a_default_keeps_a_tie_but_not_a_sure_or_a_large_lead() {
    for (rival_ms, noise, winner) in [(0.995, 0.02, 0), (0.995, 0.0, 1), (0.9, 0.2, 1)] {
        let samples = Mutex::new([0; 2]);
        let solver = Solver::timed("noisy", |_, config| {
            let (x, mut samples) = (config.int::<usize>("X")?, samples.lock().unwrap());
            samples[x] += 1;
            Ok([1.0, rival_ms][x] * (1.0 + noise * [-1.0, 0.0, 1.0][samples[x] % 3]))
        });
        let solvers = Solvers::new().with(solver.space(Space::new().param("X", 0..2)));
        let answer =
            builder().open().unwrap().request(&problem()).among(&solvers).search().unwrap();
        assert_eq!(answer.config().int::<u32>("X").unwrap(), winner, "{rival_ms}, {noise}");
    }
}

#[test]
fn a_search_that_was_stopped_before_its_finals_holds_them_when_it_resumes() {
    let (stop, has_resumed) = (AtomicBool::new(false), AtomicBool::new(false));
    let solver = Solver::timed("lucky", |_, config| {
        let rival_ms = if has_resumed.load(Relaxed) { 1.1 } else { 0.95 };
        Ok([1.0, rival_ms][config.int::<usize>("X")?])
    });
    let solvers = Solvers::new().with(solver.space(Space::new().param("X", 0..2)));
    let (db, problem) = (builder().open().unwrap(), problem());
    let request = db.request(&problem).among(&solvers);
    let listener = |progress: finddb::Progress| stop.store(progress.measured == 2, Relaxed);
    let cut = request.on_progress(&listener).cancel_on(&stop).search().unwrap();
    assert_eq!((cut.time_ms().unwrap() as f32, cut.is_provisional()), (0.95, true));

    has_resumed.store(true, Relaxed);
    let rest = request.search().unwrap();
    assert_eq!((rest.time_ms(), rest.is_provisional()), (Some(1.0), false));
}

#[test]
fn a_search_finishes_although_its_finals_outlast_every_time_limit() {
    let solver = Solver::timed("slow", |_, _| {
        std::thread::sleep(Duration::from_millis(10));
        Ok(1.0)
    });
    let solvers = Solvers::new().with(solver.space(Space::new().param("X", 0..2)));
    let limit = Settings::new().time_limit(Duration::from_millis(50));
    let (db, problem) = (builder().open().unwrap(), problem());
    let request = db.request(&problem).among(&solvers).with(&limit);
    assert!((0..20).any(|_| !request.search().unwrap().is_provisional()));
}
