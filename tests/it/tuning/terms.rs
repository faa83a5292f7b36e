//! A stored verdict binds a request only under the terms that it was reached on.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use finddb::{
    Answer, Builder, Check, Config, DeviceChoice, Error, Failure, Fault, FindDb, FindMode,
    Measurer, Problem, Settings, Solver, Solvers, Space, Tolerance,
};

use crate::embedding::{builder, problem};
use crate::support::Sandbox;

/// Config `X` takes `20 - X` ms and errs by `X` millionths, so the fastest is the least exact.
#[derive(Default)]
struct Kernel {
    tolerance: Mutex<Option<f64>>,
    /// Reference 0 is faulty, and finds every config above 3 wrong.
    reference: AtomicU64,
    has_blank_inputs: AtomicBool,
    /// The configs from this one on give other bits in each run.
    first_racy: Option<i64>,
}

impl Kernel {
    fn sound() -> Self {
        Self { reference: 1.into(), ..Self::default() }
    }

    fn solver(&self) -> Solver<'_> {
        Solver::measured_by("kernel", self).space(Space::new().param("X", 0..12))
    }

    fn ask(&self, db: &FindDb, settings: Settings, searches: bool) -> String {
        let solvers = Solvers::new().with(self.solver());
        told(db, &solvers, &settings, searches)
    }

    fn search_within(&self, db: &FindDb, tolerance: Option<f64>) -> String {
        *self.tolerance.lock().unwrap() = tolerance;
        self.ask(db, tolerance.map_or_else(Settings::new, within), true)
    }
}

impl Measurer for &Kernel {
    fn check(&self, problem: &Problem, config: &Config) -> Result<bool, Fault> {
        Ok(self.inspect(problem, config)?.checked)
    }

    fn inspect(&self, _: &Problem, config: &Config) -> Result<Check, Fault> {
        let (x, mut check) = (config.int::<i64>("X")?, Check::new(true));
        if self.has_blank_inputs.load(Relaxed) {
            (check.checked, check.inconclusive) = (false, true);
            return Ok(check);
        }
        let error = if self.reference.load(Relaxed) == 0 && x > 3 { 1.0 } else { x as f64 * 1e-6 };
        check.add_errors((error, error));
        (check.uncompared, check.same_bits) =
            (vec!["tmp".into()], self.first_racy.map(|it| x < it));
        if error > self.tolerance.lock().unwrap().unwrap_or(1e-3) {
            return Err(Failure::wrong("it is off", check).into());
        }
        Ok(check)
    }

    fn reference(&self, _: &Problem) -> Option<u64> {
        Some(self.reference.load(Relaxed))
    }

    fn sample(&self, _: &Problem, config: &Config, count: usize) -> Result<Vec<f32>, Fault> {
        Ok(vec![20.0 - config.int::<i64>("X")? as f32; count])
    }
}

fn within(tolerance: f64) -> Settings {
    Settings::new().tolerance(Tolerance::new(tolerance, 0.0))
}

fn describe(answer: &Answer) -> String {
    let marks = [(answer.checked(), " checked"), (answer.is_provisional(), " provisional")];
    let marks: String = marks.iter().filter(|it| it.0).map(|it| it.1).collect();
    format!("{}{marks}, {} measured", answer.config(), answer.measured())
}

fn told(db: &FindDb, solvers: &Solvers<'_>, settings: &Settings, searches: bool) -> String {
    let problem = problem();
    let request = db.request(&problem).among(solvers).with(settings);
    match if searches { request.search() } else { request.find() } {
        Ok(answer) => describe(&answer),
        Err(Error::NoAnswer { .. }) => "no answer".to_owned(),
        Err(error) => panic!("{error}"),
    }
}

fn on_file(sandbox: &Sandbox, name: &str) -> Builder {
    builder().store(sandbox.path(name))
}

fn listed(sandbox: &Sandbox) -> serde_json::Value {
    sandbox.json(&["db-admin", "list"])[0]["config"].clone()
}

#[test]
fn a_strict_tolerance_harms_neither_its_store_nor_one_that_merges_it() {
    let (sandbox, kernel) = (Sandbox::new(), Kernel::sound());
    let open = |name| on_file(&sandbox, name).open().unwrap();
    assert_eq!(kernel.search_within(&open("strict.db"), Some(1e-12)), "X=0 checked, 12 measured");
    assert_eq!(kernel.search_within(&open("user.db"), None), "X=11 checked, 12 measured");
    sandbox.run(&["db-admin", "merge", "strict.db"]).expect(0);
    assert_eq!(kernel.search_within(&open("user.db"), None), "X=11 checked, 0 measured");
    assert_eq!(kernel.search_within(&open("user.db"), Some(1e-12)), "X=0 checked, 0 measured");
    assert_eq!(listed(&sandbox), "X=11");

    // An export carries the terms too.
    sandbox
        .run(&["--db", "strict.db", "db-admin", "export", "-o", "strict.csv", "--format", "csv"])
        .expect(0);
    sandbox.run(&["db-admin", "import", "strict.csv"]).expect(0);
    assert_eq!(kernel.search_within(&open("user.db"), None), "X=11 checked, 0 measured");

    assert_eq!(kernel.search_within(&open("strict.db"), None), "X=11 checked, 11 measured");
}

#[test]
fn a_hit_is_checked_only_under_a_tolerance_that_its_error_passes() {
    let (db, kernel) = (builder().open().unwrap(), Kernel::sound());
    kernel.search_within(&db, None);
    let fast = |tolerance| kernel.ask(&db, within(tolerance).mode(FindMode::Fast), false);
    assert_eq!(fast(1.0), "X=11 checked, 0 measured");
    assert_eq!(fast(4.5e-6), "X=4 checked, 0 measured");

    // A fresh Search under another tolerance supersedes none of the default's rows.
    *kernel.tolerance.lock().unwrap() = Some(4.5e-6);
    let afresh = within(4.5e-6).enforce(finddb::Enforce::SearchDbUpdate);
    assert_eq!(kernel.ask(&db, afresh, true), "X=4 checked, 12 measured");
    assert_eq!(kernel.search_within(&db, None), "X=11 checked, 0 measured");

    let solvers = Solvers::new().with(kernel.solver());
    assert_eq!(db.find_among(&problem(), &solvers).unwrap().uncompared(), ["tmp"]);
    let mut errors = Vec::new();
    db.each_row(|row| errors.extend(row.errors.filter(|_| row.config == Some("X=2")))).unwrap();
    assert_eq!(errors[0], (2e-6, 2e-6));
}

#[test]
fn a_mended_reference_reopens_a_finished_search() {
    let (sandbox, kernel) = (Sandbox::new(), Kernel::default());
    let search = || kernel.search_within(&on_file(&sandbox, "user.db").open().unwrap(), None);
    assert_eq!(search(), "X=3 checked, 12 measured");
    assert_eq!(search(), "X=3 checked, 0 measured");
    kernel.reference.store(1, Relaxed);
    assert_eq!(search(), "X=11 checked, 12 measured");
    assert_eq!(search(), "X=11 checked, 0 measured");
    assert_eq!(listed(&sandbox), "X=11");
}

#[test]
fn the_default_answers_until_a_call_can_tell_the_configs_apart() {
    for (searches, settled) in
        [(true, "X=11 checked, 12 measured"), (false, "X=0 checked, 1 measured")]
    {
        let (db, kernel) = (builder().open().unwrap(), Kernel::sound());
        kernel.has_blank_inputs.store(true, Relaxed);
        let answers = Vec::from_iter((0..100).map(|_| kernel.ask(&db, Settings::new(), searches)));
        let count = |text: &str| answers.iter().filter(|it| *it == text).count();
        assert_eq!(
            [count("X=0 provisional, 1 measured"), count("X=0 provisional, 0 measured")],
            [19, 81]
        );

        let (db, kernel) = (builder().open().unwrap(), Kernel::sound());
        kernel.has_blank_inputs.store(true, Relaxed);
        kernel.ask(&db, Settings::new(), searches);
        kernel.has_blank_inputs.store(false, Relaxed);
        assert_eq!(kernel.ask(&db, Settings::new(), searches), settled);
    }
}

#[test]
fn only_repeated_bits_or_an_unrefuted_author_make_a_config_deterministic() {
    for (declared, first_racy, expected) in [
        (None, None, "no answer"),
        (None, Some(7), "X=6 checked, 0 measured"),
        (Some(true), None, "X=11 checked, 0 measured"),
        (Some(true), Some(7), "X=6 checked, 0 measured"),
        (Some(false), Some(7), "no answer"),
    ] {
        let (db, kernel) = (builder().open().unwrap(), Kernel { first_racy, ..Kernel::sound() });
        let solver = declared.into_iter().fold(kernel.solver(), Solver::deterministic);
        let solvers = Solvers::new().with(solver);
        assert_eq!(told(&db, &solvers, &Settings::new(), true), "X=11 checked, 12 measured");
        for mode in [FindMode::Fast, FindMode::Hybrid] {
            let settings = Settings::new().deterministic(true).mode(mode);
            assert_eq!(told(&db, &solvers, &settings, false), expected, "{declared:?} {mode:?}");
        }
    }
}

#[test]
fn sets_with_equal_names_do_not_share_an_answer_that_one_of_them_rules_out() {
    let tiled = || Solver::timed("tiled", |_, config| Ok(9.0 - config.int::<i64>("X")? as f64));
    let space = || Space::new().param("X", 0..4);
    let set = |tiled: Solver<'static>| {
        Solvers::new().with(tiled).with(Solver::timed("plain", |_, _| Ok(50.0)))
    };
    let whole = || tiled().space(space());
    let sets = [
        (set(whole()), "X=3"),
        (set(whole().applies(|_, _| false)), ""),
        (set(whole().applies(|_, _| true)), "X=3"),
        (set(whole().workspace(|_, config| config.int("X"))), "X=1"),
        (set(tiled().space(space().restrict("X < 3"))), "X=2"),
        (set(tiled().space(space().restrict_with(|it| Ok(it.int::<i64>("X")? < 1)))), "X=0"),
        (set(tiled().space_with(move |_, _| space().restrict("X < 2"))), "X=1"),
    ];
    let (db, problem) =
        (builder().settings(Settings::new().workspace_limit(1)).open().unwrap(), problem());
    db.request(&problem).among(&sets[0].0).search().unwrap();
    for (solvers, config) in sets.iter().chain(&sets) {
        assert_eq!(db.find_among(&problem, solvers).unwrap().config().to_string(), *config);
    }
    let is_cached = |solvers: &Solvers<'_>| db.request(&problem).among(solvers).cached().is_some();
    assert!(
        is_cached(&sets[6].0.clone()) && is_cached(&set(tiled().space(space().restrict("X < 3"))))
    );
    assert!(sets.iter().all(|(solvers, _)| is_cached(solvers)));
}

#[test]
fn a_config_of_unknown_workspace_does_not_pass_a_limit() {
    let sandbox = Sandbox::new();
    let [timed, untimed] =
        ["32", "16"].map(|n| format!("64-56-56-3x3-64-56-56-{n}-1x1-1x1-1x1-0-NCHW-FP32-F"));
    let algorithm = "miopenConvolutionFwdAlgoImplicitGEMM";
    sandbox.write("gfx90a68.HIP.fdb.txt", format!("{timed}=Roomy:0.5,4096,{algorithm}\n"));
    sandbox.write("gfx90a68.db.txt", format!("{timed}=Roomy:4,8\n{untimed}=Roomy:4,8\n"));
    sandbox.run(&["db-admin", "import", "gfx90a68.HIP.fdb.txt", "gfx90a68.db.txt"]).expect(0);
    let device = DeviceChoice::Recorded("gfx90a68".into());
    let db = on_file(&sandbox, "user.db").device(device).solvers(Solvers::new()).open().unwrap();
    let find = |key: &str, settings| db.scoped(&settings).find(&key.parse().unwrap()).ok();
    let limit = |bytes| Settings::new().workspace_limit(bytes);
    assert_eq!(find(&timed, limit(0)), None);
    assert_eq!(find(&timed, limit(4096)).unwrap().workspace(), 4096);
    assert_eq!(find(&untimed, limit(0)), None);
    assert_eq!(find(&untimed, Settings::new()).unwrap().solver(), "Roomy");
    let flags = ["--device", "gfx90a68", "db-admin", "explain", &untimed, "--workspace-limit", "0"];
    assert!(sandbox.run(&flags).stdout.contains("needs an unknown workspace"));
}
