//! What was measured on other problems, or with an older solver, guides a Search and a Find.

use std::cell::RefCell;

use finddb::admin::{PackOptions, PruneOptions, Store};
use finddb::{
    Builder, Config, DeviceChoice, Enforce, Failure, FailureKind, FindDb, FindMode, Problem,
    Progress, Settings, Solver, Solvers, Space, Target,
};

use crate::support::Sandbox;

/// Fastest with a `tile` of a sixteenth of the size, and an `unroll` of 3.
fn tiled() -> Solver<'static> {
    let time = |problem: &Problem, config: &Config| {
        let size: i32 = problem.fields().unwrap().int("size")?;
        let [tile, unroll]: [i32; 2] = config.ints(["tile", "unroll"])?;
        Ok(1.0 + f64::from((size / 16 - tile).abs() + (unroll - 3).abs()) / 4.0)
    };
    let space = Space::new().param("tile", 1..=40).param("unroll", 1..=4);
    Solver::timed("tiled", time).space(space).workspace(|_, config| config.int("tile"))
}

fn builder(solver: Solver<'static>) -> Builder {
    let builder = FindDb::builder().ignore_environment().in_memory().device(DeviceChoice::Cpu);
    builder.solvers(Solvers::new().with(solver))
}

fn sized(size: i32) -> Problem {
    Problem::new("blur", [("size", size)]).unwrap()
}

fn search_all(db: &FindDb, size: i32) {
    db.request(&sized(size)).with(&Settings::new().evals(160)).search().unwrap();
}

/// The first two configs that a Search tries after the default.
fn openings(db: &FindDb, size: i32) -> Vec<String> {
    let tried = RefCell::new(Vec::new());
    let listener = |progress: Progress<'_>| tried.borrow_mut().push(progress.config.to_string());
    let (problem, settings) = (sized(size), Settings::new().evals(3));
    db.request(&problem).with(&settings).on_progress(&listener).search().unwrap();
    tried.into_inner()[1..3].to_vec()
}

#[test]
fn a_search_starts_with_the_winners_of_the_nearest_shapes() {
    let db = builder(tiled()).open().unwrap();
    let cold = openings(&builder(tiled()).open().unwrap(), 500);
    for size in [112, 608, 480] {
        search_all(&db, size);
    }
    assert_eq!(openings(&db, 500), ["tile=30,unroll=3", "tile=38,unroll=3"]);
    assert_ne!(cold[0], "tile=30,unroll=3");
    assert_eq!(openings(&db, 100)[0], "tile=7,unroll=3");
}

#[test]
fn a_system_store_and_an_older_version_guide_a_search() {
    let sandbox = Sandbox::new();
    search_all(&builder(tiled().version("old")).store(sandbox.path("old.db")).open().unwrap(), 480);
    for size in [480, 500] {
        let db = builder(tiled().version("new")).system_store(sandbox.path("old.db"));
        assert_eq!(openings(&db.open().unwrap(), size)[0], "tile=30,unroll=3");
    }
}

#[test]
fn many_near_problems_with_only_a_default_do_not_hide_a_searched_one() {
    let db = builder(tiled()).open().unwrap();
    for size in 490..510 {
        assert_eq!(db.find(&sized(size)).unwrap().measured(), 1);
    }
    search_all(&db, 320);
    assert_eq!(openings(&db, 511)[0], "tile=20,unroll=3");
}

#[test]
fn a_find_also_times_the_nearest_winner_that_the_request_allows() {
    let db = builder(tiled()).open().unwrap();
    search_all(&db, 480);
    search_all(&db, 112);
    let find = |size, settings: Settings| {
        let answer = db.request(&sized(size)).with(&settings).find().unwrap();
        (answer.config().to_string(), answer.measured())
    };
    assert_eq!(find(500, Settings::new()), ("tile=30,unroll=3".into(), 2));
    assert_eq!(find(501, Settings::new().workspace_limit(20)), ("tile=7,unroll=3".into(), 2));
    assert_eq!(find(502, Settings::new().enforce(Enforce::DbClean)), ("tile=1,unroll=1".into(), 1));
    // The default is the better one here.
    assert_eq!(find(16, Settings::new()), ("tile=1,unroll=1".into(), 2));
}

fn find(db: &FindDb, size: i32, mode: FindMode) -> String {
    let settings = Settings::new().mode(mode).await_training(true);
    let answer = db.request(&sized(size)).with(&settings).find().unwrap();
    format!("{} {} {}", answer.source(), answer.config(), answer.measured())
}

#[test]
fn a_store_without_losers_still_guides_new_shapes() {
    let sandbox = Sandbox::new();
    let solver = || tiled().workspace(|_, _| Ok(0));
    let developer = builder(solver()).store(sandbox.path("user.db"));
    search_all(&developer.clone().open().unwrap(), 480);
    let store = Store::open(developer.clone()).unwrap();
    let options = PackOptions { no_losers: true, ..Default::default() };
    assert!(store.pack(sandbox.path("pack.db"), &options).unwrap().measurements < 10);
    let shipped = |solver| builder(solver).system_store(sandbox.path("pack.db")).open().unwrap();
    assert_eq!(find(&shipped(solver()), 500, FindMode::Hybrid), "measured tile=30,unroll=3 2");

    // The winner does not suit this shape, so its best runner-up is timed.
    let space = Space::new().param("tile", 1..=40).param("unroll", 1..=4).restrict("tile != 30");
    let answer = find(&shipped(solver().space(space)), 480, FindMode::Hybrid);
    assert!(
        ["tile=29,unroll=3", "tile=31,unroll=3"].iter().any(|it| answer.contains(it)),
        "{answer}"
    );

    store.prune(&PruneOptions { losers: true, ..Default::default() }).unwrap();
    let pruned = developer.open().unwrap();
    assert_eq!(find(&pruned, 500, FindMode::Hybrid), "measured tile=30,unroll=3 2");
}

#[test]
fn after_a_version_bump_a_find_times_the_old_winner() {
    let sandbox = Sandbox::new();
    let open = |solver| builder(solver).store(sandbox.path("user.db")).open().unwrap();
    search_all(&open(tiled().version("1")), 480);
    // The new version's own result on another shape does not displace the old winner.
    let second = open(tiled().version("2"));
    search_all(&second, 400);
    assert_eq!(find(&second, 480, FindMode::Hybrid), "measured tile=30,unroll=3 2");

    let space = Space::new().param("tile", [1, 28, 40]).param("unroll", 1..=4).param("pad", [0, 1]);
    let third = open(tiled().version("3").space(space));
    assert_eq!(find(&third, 480, FindMode::Hybrid), "measured tile=28,unroll=3,pad=0 2");
}

#[test]
fn a_sibling_device_guides_find_and_fast_and_another_architecture_only_find() {
    let sandbox = Sandbox::new();
    let db = builder(tiled()).store(sandbox.path("tuned.db")).open().unwrap();
    [112, 480].into_iter().for_each(|size| search_all(&db, size));
    let rows = ["--db", "tuned.db", "db-admin", "export", "--format", "jsonl", "-o", "rows.jsonl"];
    sandbox.run(&rows).expect(0);
    let on = |arch: &str, units: u32| {
        let name = Target::new(arch, units, "").device_name();
        let rows = std::fs::read_to_string(sandbox.path("rows.jsonl")).unwrap();
        let moved = rows.lines().map(|line| {
            let mut row: serde_json::Value = serde_json::from_str(line).unwrap();
            (row["arch"], row["units"]) = (arch.into(), units.into());
            format!("{row}\n")
        });
        sandbox.write("moved.jsonl", moved.collect::<String>());
        sandbox.run(&["--db", &name, "db-admin", "import", "moved.jsonl"]).expect(0);
        builder(tiled()).system_store(sandbox.path(&name)).open().unwrap()
    };
    let sibling = on(&db.device().target.arch, db.device().target.units + 1);
    assert_eq!(find(&sibling, 480, FindMode::Fast), "predicted tile=30,unroll=3 0");
    assert_eq!(find(&sibling, 113, FindMode::Fast), "predicted tile=7,unroll=3 0");
    assert_eq!(find(&sibling, 480, FindMode::Hybrid), "measured tile=30,unroll=3 2");

    let stranger = on("gfx90a", 104);
    assert_eq!(find(&stranger, 480, FindMode::Fast), "default tile=1,unroll=1 0");
    assert_eq!(find(&stranger, 480, FindMode::Hybrid), "measured tile=30,unroll=3 2");
}

#[test]
fn an_opaque_solver_times_stored_winners_that_it_does_not_list() {
    for (texts, is_search) in [(1, false), (1, true), (2, false), (2, true)] {
        let sandbox = Sandbox::new();
        let open = |version, space| {
            let time = |_: &Problem, config: &Config| Ok(20.0 - config.to_string().len() as f64);
            let solver = Solver::timed("own", time).version(version).space(space);
            builder(solver).store(sandbox.path("user.db")).open().unwrap()
        };
        let winner = |db: FindDb, size| {
            let problem = sized(size);
            let answer = if is_search { db.request(&problem).search() } else { db.find(&problem) };
            answer.unwrap().config().to_string()
        };
        // One config is stored, as a host's own tuner would record it.
        open("1", Space::opaque(["64,16,4"])).find(&sized(64)).unwrap();
        let unjudged = || Space::opaque(&["1,1", "2"][..texts]);
        let judged = || unjudged().restrict_with(|_: &Config| Ok(true));
        assert_eq!(winner(open("1", unjudged()), 1 << 20), "1,1");
        assert_eq!(winner(open("1", judged()), 128), "64,16,4");
        assert_eq!(winner(open("2", unjudged()), 64), "64,16,4");
    }
}

#[test]
fn a_find_goes_on_to_a_few_other_configs_if_the_default_fails() {
    for kind in [FailureKind::Limit, FailureKind::Wrong, FailureKind::Memory] {
        let open = |largest: i32| {
            let time = move |_: &Problem, config: &Config| match config.int::<i32>("tile")? {
                tile if tile > largest => Err(Failure::new(kind, "the tile is too large")),
                _ => Ok(1.0),
            };
            let space = Space::new().param("tile", [256, 128, 64, 32]).param("unroll", 1..=9);
            builder(Solver::timed("tiled", time).space(space)).open().unwrap()
        };
        let db = open(32);
        assert_eq!(find(&db, 8, FindMode::Hybrid), "measured tile=32,unroll=9 3", "{kind:?}");
        assert_eq!(find(&db, 8, FindMode::Hybrid), "user tile=32,unroll=9 0");

        let (hopeless, problem, tried) = (open(0), sized(8), RefCell::new(0));
        let listener = |_: Progress<'_>| *tried.borrow_mut() += 1;
        for _ in 0..2 {
            hopeless.request(&problem).on_progress(&listener).find().unwrap_err();
            assert_eq!(*tried.borrow(), 5, "{kind:?}");
        }
    }
}
