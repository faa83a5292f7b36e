//! Fast mode answers a problem it has never seen from the results of others.

use std::time::{Duration, Instant};

use finddb::{
    Answer, Builder, Config, DeviceChoice, Exhaustive, Failure, FailureKind, FindDb, FindMode,
    Problem, Settings, Solver, Solvers, Source, Space,
};

use crate::support::Sandbox;

fn size_of(problem: &Problem) -> i32 {
    problem.fields().unwrap().int("size").unwrap()
}

/// Fastest with a `tile` of a sixteenth of the size.
fn tiled_ms(problem: &Problem, config: &Config) -> Result<f64, Failure> {
    let best = f64::from(size_of(problem)) / 16.0;
    Ok(1.0 + (best / f64::from(config.int::<i32>("tile")?)).log2().abs())
}

fn tiles() -> Space {
    Space::new().param("tile", [1, 2, 4, 8, 16, 32, 64])
}

fn tiled() -> Solver<'static> {
    Solver::timed("tiled", tiled_ms).space(tiles()).workspace(|_, config| config.int("tile"))
}

fn builder(solver: Solver<'static>) -> Builder {
    let plain = Solver::timed("plain", |_, _| Ok(9.0)).deterministic(true);
    let builder = FindDb::builder().ignore_environment().in_memory().device(DeviceChoice::Cpu);
    builder.solvers(Solvers::new().with(plain).with(solver))
}

fn sized(size: i32) -> Problem {
    Problem::new("blur", [("size", size)]).unwrap()
}

fn tuned(builder: Builder, sizes: impl IntoIterator<Item = i32>) -> FindDb {
    let db = builder.open().unwrap();
    for size in sizes {
        db.request(&sized(size)).strategy(&Exhaustive).search().unwrap();
    }
    db
}

fn guess_with(db: &FindDb, size: i32, settings: Settings) -> Answer {
    let settings = settings.mode(FindMode::Fast).await_training(true);
    db.request(&sized(size)).with(&settings).find().unwrap()
}

fn guess(db: &FindDb, size: i32) -> String {
    name(&guess_with(db, size, Settings::new()))
}

fn name(answer: &Answer) -> String {
    format!("{} {} {}", answer.source(), answer.solver(), answer.config())
}

#[test]
fn a_prediction_is_marked_and_measures_nothing() {
    let db = tuned(builder(tiled()), [32, 128, 512]);
    let answer = guess_with(&db, 500, Settings::new());
    assert_eq!(name(&answer), "predicted tiled tile=32");
    assert_eq!((answer.measured(), answer.time_ms(), answer.checked()), (0, None, false));
    assert_eq!((answer.workspace(), answer.ranking().collect()), (32, vec!["tiled", "plain"]));
    assert_eq!(guess(&db, 30), "predicted tiled tile=2");
    // Nothing was stored, so a Find still has its work to do.
    assert_eq!(db.find(&sized(500)).unwrap().source(), Source::Measured);
}

#[test]
fn a_prediction_obeys_the_request() {
    let db = tuned(builder(tiled().deterministic(false)), [32, 128, 256, 512]);
    let guess = |settings| name(&guess_with(&db, 500, settings));
    assert_eq!(guess(Settings::new().workspace_limit(20)), "predicted tiled tile=16");
    assert_eq!(guess(Settings::new().workspace_limit(0)), "predicted plain ");
    assert_eq!(guess(Settings::new().deterministic(true)), "predicted plain ");
    assert_eq!(guess(Settings::new().only_solvers(["plain"])), "predicted plain ");
}

#[test]
fn a_prediction_is_checked_against_the_new_problem() {
    let choosy = tiled()
        .applies(|problem, _| size_of(problem) % 2 == 0)
        .space_with(|problem, _| tiles().restrict(&format!("{} % tile == 0", size_of(problem))));
    let db = tuned(builder(choosy), [128, 256, 512]);
    assert_eq!(guess(&db, 544), "predicted tiled tile=32");
    assert_eq!(guess(&db, 528), "predicted tiled tile=16");
    assert_eq!(guess(&db, 513), "predicted plain ");
}

#[test]
fn a_config_that_was_wrong_anywhere_is_never_predicted() {
    let flawed = |problem: &Problem, config: &Config| match (size_of(problem), config.int("tile")?)
    {
        (32, 32) => Err(Failure::new(FailureKind::Wrong, "an edge is left out")),
        _ => tiled_ms(problem, config),
    };
    let db = tuned(builder(Solver::timed("tiled", flawed).space(tiles())), [32, 256, 512]);
    assert_eq!(guess(&db, 500), "predicted tiled tile=16");
}

#[test]
fn a_prediction_follows_what_is_tuned_later_here_and_elsewhere() {
    let sandbox = Sandbox::new();
    let on_disk = || builder(tiled()).store(sandbox.path("user.db"));
    let db = on_disk().open().unwrap();
    assert_eq!(guess(&db, 500), "default plain ");
    db.request(&sized(32)).strategy(&Exhaustive).search().unwrap();
    assert_eq!(guess(&db, 500), "predicted tiled tile=2");
    tuned(on_disk(), [512]);
    eventually(|| guess(&db, 500) == "predicted tiled tile=32");
}

#[test]
fn a_system_store_teaches_but_an_older_version_does_not() {
    let sandbox = Sandbox::new();
    tuned(builder(tiled().version("old")).store(sandbox.path("old.db")), [512]);
    let open = |version| builder(tiled().version(version)).system_store(sandbox.path("old.db"));
    assert_eq!(guess(&open("old").open().unwrap(), 500), "predicted tiled tile=32");
    assert_eq!(guess(&open("new").open().unwrap(), 500), "predicted plain ");
}

#[test]
fn problems_that_were_only_found_do_not_outvote_a_searched_one() {
    let db = builder(tiled()).open().unwrap();
    (490..500).for_each(|size| _ = db.find(&sized(size)).unwrap());
    db.request(&sized(600)).strategy(&Exhaustive).search().unwrap();
    assert_eq!(guess(&db, 500), "predicted tiled tile=32");
}

/// The nearest problems all have the other winner, so only a trained model gets it right.
#[test]
fn the_model_takes_over_from_the_nearest_problems_once_it_is_trained() {
    let vector = |problem: &Problem, _: &Config| Ok([1.0, 30.0][size_of(problem) as usize % 2]);
    let sizes = (1..=40).map(|it| 2 * it).chain((500..540).map(|it| 2 * it + 1));
    let sizes = sizes.chain((1..=40).map(|it| 2 * it + 1)).chain((5000..5040).map(|it| 2 * it));
    let db = tuned(builder(Solver::timed("vector", vector)), sizes);
    let fast = db.scoped(&Settings::new().mode(FindMode::Fast));
    assert_eq!(fast.find(&sized(1030)).unwrap().source(), Source::Predicted);
    eventually(|| fast.find(&sized(1030)).unwrap().solver() == "vector");
    assert_eq!(guess(&db, 1099), "predicted plain ");
}

#[test]
fn the_background_mode_answers_with_the_prediction() {
    let db = tuned(builder(tiled()), [512]).scoped(&Settings::new().background(true));
    let answer = db.find(&sized(500)).unwrap();
    assert_eq!((&*name(&answer), answer.is_provisional()), ("predicted tiled tile=32", true));
}

fn predicted(sandbox: &Sandbox, key: &str, flags: &[&str]) -> serde_json::Value {
    let answer = sandbox.json(&[&["find", key, "--mode", "fast"], flags].concat()).remove(0);
    assert!(answer["source"] == "predicted" && answer["measured"] == 0, "{answer}");
    assert!(answer["time_ms"].is_null() && answer["checked"] == false, "{answer}");
    answer
}

#[test]
fn an_imported_find_db_predicts_among_the_solvers_that_took_such_problems() {
    let key = |batch: u32, filter: &str, pad: &str| {
        format!("64-56-56-{filter}-64-56-56-{batch}-{pad}-1x1-1x1-0-NCHW-FP32-F")
    };
    let entry = |solver: &str, ms: f64, workspace: u32| {
        format!("{solver}:{ms},{workspace},miopenConvolutionFwdAlgoDirect")
    };
    let (naive, mut text) = (entry("Naive", 9.0, 0), String::new());
    for batch in [1, 2, 4, 64, 128, 256] {
        let winograd = entry("Winograd", if batch < 64 { 2.0 } else { 0.5 }, 0);
        let gemm = entry("Gemm", 1.0, 1000 * batch);
        text += &format!("{}={winograd};{gemm};{naive}\n", key(batch, "3x3", "1x1"));
        text += &format!("{}={naive}\n", key(batch, "5x5", "2x2"));
    }
    let sandbox = Sandbox::new();
    sandbox.write("gfx90a68.HIP.fdb.txt", text);
    sandbox.json(&["db-admin", "import", "gfx90a68.HIP.fdb.txt"]);

    let winner = |key: String, flags: &[&str]| {
        predicted(&sandbox, &key, &[&["--device", "gfx90a68"], flags].concat())["solver"].take()
    };
    assert_eq!(winner(key(3, "3x3", "1x1"), &[]), "Gemm");
    assert_eq!(winner(key(200, "3x3", "1x1"), &[]), "Winograd");
    assert_eq!(winner(key(3, "3x3", "1x1"), &["--workspace-limit", "0"]), "Winograd");
    assert_eq!(winner(key(3, "3x3", "1x1"), &["--only-solver", "Naive"]), "Naive");
    assert_eq!(winner(key(200, "5x5", "2x2"), &[]), "Naive");
    // No record shows that any of them takes this type.
    let half = key(3, "3x3", "1x1").replace("FP32", "FP16");
    let answers = sandbox.json(&["find", &half, "--mode", "fast", "--device", "gfx90a68"]);
    assert_eq!(answers[0]["source"], "default");
}

#[test]
fn imported_configs_are_predicted_for_a_size_that_no_file_has() {
    let mut text = "problem,solver,config,time_ms\n".to_owned();
    for (size, tile) in [32, 128, 512].into_iter().flat_map(|it| [(it, 2), (it, 8), (it, 32)]) {
        let time_ms = tiled_ms(&sized(size), &Config::new([("tile", tile)])).unwrap();
        text += &format!("{},tiled,tile={tile},{time_ms}\n", sized(size));
    }
    let sandbox = Sandbox::new();
    sandbox.write("times.csv", text);
    sandbox.json(&["--device", "gfx90a68", "db-admin", "import", "times.csv"]);
    for (size, config) in [(40, "tile=2"), (500, "tile=32")] {
        let answer = predicted(&sandbox, sized(size).key(), &["--device", "gfx90a68"]);
        assert_eq!(answer["config"], config);
    }
}

#[track_caller]
fn eventually(holds: impl Fn() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(30), "it never came to hold");
        std::thread::sleep(Duration::from_millis(10));
    }
}
