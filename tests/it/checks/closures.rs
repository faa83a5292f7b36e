//! Closures and CPU harnesses.

use std::cell::RefCell;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use finddb::check::{Difference, Rule, Summary};
use finddb::{
    Answer, Buffer, DataType, DeviceChoice, FindDb, Harness, Output, Problem, Reference, Result,
    Role, Settings, Solver, Solvers, Space, Tolerance,
};

/// Searches, and returns the answer and the values of `X` that failed.
fn search(solvers: &Solvers<'_>) -> Result<(Answer, Vec<i64>)> {
    let db = FindDb::builder().in_memory().ignore_environment().device(DeviceChoice::Cpu).open()?;
    let (problem, failed) = (Problem::new("op", [("n", 2)])?, RefCell::new(Vec::new()));
    let note = |it: finddb::Progress<'_>| {
        failed.borrow_mut().extend(it.outcome.is_err().then(|| it.config.int::<i64>("X").unwrap()));
    };
    let answer = db.request(&problem).among(solvers).on_progress(&note).search()?;
    failed.borrow_mut().sort_unstable();
    Ok((answer, failed.take()))
}

/// A closure with this many configs, of which only the last is quick.
fn closure<'a, T: Into<Output>>(
    count: i64,
    run: impl Fn(i64) -> T + Send + Sync + 'a,
) -> Solvers<'a> {
    let solver = Solver::new("op", move |_, config| {
        let x = config.int("X").unwrap();
        std::thread::sleep(Duration::from_millis(if x + 1 < count { 3 } else { 0 }));
        run(x)
    });
    Solvers::new().with(solver.space(Space::new().param("X", 0..count)))
}

#[test]
fn a_wrong_default_is_an_error_that_names_both_sides() {
    let error = search(&closure(3, |x| if x == 0 { 5 } else { 7 })).unwrap_err().to_string();
    assert!(
        error.contains("the default, `op X=0`, disagrees with `op X=2` and `op X=1`"),
        "{error}"
    );
    let nans = closure(2, |x| if x == 0 { f32::NAN } else { 7.0 });
    assert!(search(&nans).unwrap_err().to_string().contains("disagrees"));
}

#[test]
fn with_no_majority_the_default_answers_unchecked() {
    let (answer, failed) = search(&closure(3, |x| x + 1)).unwrap();
    assert_eq!(
        (answer.config().to_string(), answer.checked(), failed),
        ("X=0".into(), false, vec![1, 2])
    );
}

#[test]
fn a_check_that_could_not_fail_does_not_count() {
    assert!(!search(&closure(1, |_| 7.0)).unwrap().0.checked());
    assert!(search(&closure(2, |_| 7.0)).unwrap().0.checked());
    for value in [0.0, f64::NAN] {
        let (answer, _) = search(&closure(2, |_| vec![value; 4])).unwrap();
        assert_eq!((answer.config().to_string(), answer.checked()), ("X=0".into(), false));
    }
}

#[test]
fn a_race_that_the_first_runs_miss_does_not_answer() {
    let runs = AtomicU32::new(0);
    // Timed runs count too, so the first checks after the timing are right by chance at most.
    let is_hit = |run: u32| run > 8 && fastrand::Rng::with_seed(run.into()).u32(..3) == 0;
    let racy =
        closure(3, |x| 7 + u32::from(x == 2 && is_hit(runs.fetch_add(1, Ordering::Relaxed))));
    let (answer, failed) = search(&racy).unwrap();
    assert_eq!((answer.config().int::<i64>("X").unwrap() < 2, failed), (true, vec![2]));
}

#[test]
fn a_hook_compares_outputs_that_differ_by_config() {
    let orders =
        || closure(4, |x| [[1, 2, 3], [2, 1, 3], [3, 2, 1], [3, 3, 0]][x as usize].to_vec());
    assert_eq!(search(&orders()).unwrap().1, [1, 2, 3]);
    let any_order = orders().compare(|got, wanted| wanted.iter().all(|it| got.contains(it)));
    let (answer, failed) = search(&any_order).unwrap();
    assert_eq!((answer.checked(), failed), (true, vec![3]));
}

#[test]
fn bits_that_vary_overrule_the_author_and_bits_that_repeat_need_no_word() {
    let runs = AtomicU32::new(0);
    let varying = Solver::new("varying", |_, _| {
        1.0 + f64::from(runs.fetch_add(1, Ordering::Relaxed) % 7) * f64::EPSILON
    });
    let steady = || {
        std::thread::sleep(Duration::from_millis(3));
        1.0
    };
    let solvers = Solvers::new().with_fn("steady", steady).with(varying.deterministic(true));
    let builder = FindDb::builder().in_memory().ignore_environment().device(DeviceChoice::Cpu);
    let (db, problem) = (builder.open().unwrap(), Problem::new("op", [("n", 2)]).unwrap());
    assert_eq!(db.find_among(&problem, &solvers).unwrap().solver(), "varying");
    let strict = db.scoped(&Settings::new().deterministic(true));
    assert_eq!(strict.find_among(&problem, &solvers).unwrap().solver(), "steady");
}

#[test]
fn large_whole_numbers_must_be_equal() {
    assert_eq!(search(&closure(3, |x| u64::MAX - u64::from(x == 2))).unwrap().1, [2]);
}

#[test]
fn a_restriction_names_a_field_of_the_problem() {
    let space = Space::new().param("X", [4, 2, 1]).restrict("X <= n");
    let solver = Solver::timed("op", |_, config| Ok(10.0 - config.int::<u32>("X")? as f64));
    let (answer, _) = search(&Solvers::new().with(solver.space(space))).unwrap();
    assert_eq!((answer.config().to_string(), answer.measured()), ("X=2".into(), 2));
}

/// Doubles 8 values into an output of 64, with this error in the last config.
fn doubling(input: Buffer, output: Buffer, factor: f32) -> Solvers<'static> {
    let solver = Solver::cpu("op", move |_, config, mut buffers| {
        let factor = if config.int::<u32>("X")? == 2 { factor } else { 2.0 };
        let x = buffers.input::<f32>(0)?;
        buffers.take_output::<f32>(0)?.iter_mut().zip(x).for_each(|(y, x)| *y = factor * x);
        Ok(())
    });
    let solvers = Solvers::new().with(solver.space(Space::new().param("X", 0..3)));
    solvers.with_harness("op", move |_, _| {
        let buffers = vec![input.clone(), output.clone()];
        let mut harness = Harness::new(buffers, Reference::Witnesses, Tolerance::new(0.0, 0.0));
        harness.tolerance_by_scale = true;
        Ok(harness)
    })
}

#[test]
fn neither_blank_inputs_nor_unwritten_junk_hide_an_error() {
    let input = Buffer::new(Role::Input, DataType::F32, 8);
    let output = Buffer::new(Role::InOut, DataType::F32, 64).holding(1e30_f32.to_ne_bytes());
    for first in [0.0, f32::NAN, 0.5] {
        let input = input.clone().holding(first.to_ne_bytes());
        let (answer, failed) = search(&doubling(input, output.clone(), -2000.0)).unwrap();
        assert_eq!((answer.checked(), failed), (true, vec![2]), "{first}");
    }
}

fn is_refused(got: &[f64], wanted: &[f64], epsilon: f64) -> bool {
    let rule = Rule::new(epsilon, None, &Summary::of(wanted.iter().copied()));
    let pairs = got.iter().zip(wanted).map(|(&got, &wanted)| (Some(got), Some(wanted)));
    rule.objection(&Difference::of(pairs, rule.tolerance())).is_some()
}

#[test]
fn bf16_tells_a_systematic_error_from_a_reordered_sum() {
    let round = |value: f64| half::bf16::from_f64(value).to_f64();
    let (mut random, epsilon) = (fastrand::Rng::with_seed(1), 2f64.powi(-7));
    for (rows, lowest) in [(16, -1.0), (300, -1.0), (4000, -1.0), (4000, 0.0)] {
        let mut term = || lowest + (1.0 - lowest) * random.f64();
        let parts: Vec<[f64; 16]> = (0..rows).map(|_| std::array::from_fn(|_| term())).collect();
        let exact: Vec<f64> = parts.iter().map(|it| it.iter().sum()).collect();
        let scaled = |factor: f64| Vec::from_iter(exact.iter().map(|it| round(factor * it)));
        // Split-K with atomic additions rounds after every part.
        let split =
            parts.iter().map(|it| it.iter().fold(0.0, |sum, part| round(sum + round(*part))));
        let (wanted, mut spoiled) = (scaled(1.0), scaled(1.0));
        spoiled[7] += 0.25 * spoiled[7].signum() * (1.0 + spoiled[7].abs());
        assert!(!is_refused(&Vec::from_iter(split), &wanted, epsilon), "{rows}");
        for wrong in [scaled(1.02), scaled(0.98), scaled(1.08), spoiled] {
            assert!(is_refused(&wrong, &wanted, epsilon), "{rows}");
        }
    }
}

#[test]
fn masked_scores_do_not_hide_errors_in_the_others() {
    for mask in [-1e4, -1e9, f64::from(f32::MIN)] {
        let scores = |error| [error, 1.0, mask, mask + 2.0];
        let differs = |error| is_refused(&scores(error), &scores(0.0), f32::EPSILON.into());
        assert_eq!([1e-6, 0.1].map(differs), [false, true], "{mask}");
    }
}
