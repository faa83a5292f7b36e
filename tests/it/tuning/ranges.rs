//! One job tunes a range of sizes, and every size in it is then a hit.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};

use finddb::admin::{PackOptions, Store};
use finddb::{
    Answer, Builder, Config, Conv, ConvDescriptor, DeviceChoice, Failure, FailureKind, FindDb,
    FindMode, Gemm, Problem, Progress, Settings, Solver, Solvers, Source, Space,
};

use crate::kernels::Emulated;
use crate::support::Sandbox;

const LAST: u32 = 600;
const TILES: [u32; 4] = [1, 4, 16, 64];

fn sized(tokens: u32) -> Problem {
    Problem::new("scan", [("tokens", tokens), ("width", 8)]).unwrap()
}

fn parts(problem: &Problem, config: &Config) -> [u32; 2] {
    [problem.fields().unwrap().int("tokens").unwrap(), config.int("tile").unwrap()]
}

/// The best tile changes after 12 and 192 tokens.
fn time_ms([tokens, tile]: [u32; 2]) -> f64 {
    f64::from(tokens) / f64::from(tile) + (3.0 + 1.0 / 128.0) * f64::from(tile)
}

fn best_tile(tokens: u32, allowed: impl Fn(u32) -> bool) -> u32 {
    let tiles = TILES.into_iter().filter(|&it| allowed(it));
    tiles.min_by_key(|&tile| time_ms([tokens, tile]).to_bits()).unwrap()
}

fn space() -> Space {
    Space::new().param("tile", TILES)
}

/// A solver whose output is wrong where `is_wrong` says so.
fn tiled_unless(is_wrong: fn([u32; 2]) -> bool) -> Solver<'static> {
    let time = move |problem: &Problem, config: &Config| match parts(problem, config) {
        parts if is_wrong(parts) => Err(Failure::new(FailureKind::Wrong, "a remainder is left")),
        parts => Ok(time_ms(parts)),
    };
    Solver::timed("tiled", time).space(space())
}

fn tiled() -> Solver<'static> {
    tiled_unless(|_| false)
}

fn builder(sandbox: &Sandbox, solver: Solver<'static>) -> Builder {
    let builder = FindDb::builder().ignore_environment().device(DeviceChoice::Cpu);
    let builder = builder.store(sandbox.path("user.db")).solvers(Solvers::new().with(solver));
    builder.settings(Settings::new().range("tokens", 1..=LAST))
}

/// Tunes the range, and returns another handle on the same store.
fn tuned(sandbox: &Sandbox, solver: Solver<'static>) -> FindDb {
    let builder = builder(sandbox, solver);
    assert!(builder.clone().open().unwrap().request(&sized(100)).search().unwrap().measured() > 0);
    builder.open().unwrap()
}

fn tile(answer: &Answer) -> u32 {
    answer.config().int("tile").unwrap()
}

/// The tile of every size, each of which must be a hit.
#[track_caller]
fn tiles(db: &FindDb) -> Vec<(u32, u32)> {
    let mut tiles = Vec::new();
    for tokens in 1..=LAST {
        let answer = db.find(&sized(tokens)).unwrap();
        assert!(matches!(answer.source(), Source::User | Source::System), "{tokens}: {answer:?}");
        assert_eq!((tokens, answer.measured()), (tokens, 0));
        tiles.push((tokens, tile(&answer)));
    }
    tiles
}

#[test]
fn every_size_is_then_a_hit_with_nearly_the_best_config() {
    let sandbox = Sandbox::new();
    let db = tuned(&sandbox, tiled());
    for (tokens, tile) in tiles(&db) {
        assert!(time_ms([tokens, tile]) <= 1.03 * time_ms([tokens, best_tile(tokens, |_| true)]));
    }
    let parts = db.request(&sized(7)).boundaries().unwrap();
    let parts = Vec::from_iter(parts.iter().map(|it| format!("{:?} {}", it.0, it.2)));
    assert_eq!(parts, ["1..=12 tile=1", "13..=192 tile=4", "193..=600 tile=16"]);

    let mut sizes = HashSet::new();
    db.each_row(|row| _ = sizes.insert(row.problem.to_owned())).unwrap();
    assert!(sizes.len() < 40, "{sizes:?}");
    assert_eq!([333, 512].map(|it| db.request(&sized(it)).search().unwrap().measured()), [0, 0]);
    assert!(db.find(&sized(LAST + 1)).unwrap().measured() > 0);
    let undeclared = Settings::new().set("range", "").unwrap();
    assert!(db.request(&sized(333)).with(&undeclared).find().unwrap().measured() > 0);
}

#[test]
fn boundaries_fall_on_the_steps_of_a_tile_and_a_slight_lead_makes_no_winner() {
    // Each twin is 1% faster than the other in turn.
    let time = |problem: &Problem, config: &Config| {
        let ([tokens, tile], twin) = (parts(problem, config), config.int::<u32>("twin")?);
        let luck = 1.0 + 0.01 * f64::from((tokens.ilog2() + twin) % 2);
        Ok(luck * f64::from(tokens.div_ceil(tile) * (tile + 8)))
    };
    let space = Space::new().param("tile", [64, 128]).param("twin", [0, 1]);
    let sandbox = Sandbox::new();
    let db = tuned(&sandbox, Solver::timed("tiled", time).space(space));
    for (tokens, tile) in tiles(&db).into_iter().take(512) {
        assert_eq!(tile, if tokens.div_ceil(64) % 2 == 1 { 64 } else { 128 }, "at {tokens}");
    }
    let parts = db.request(&sized(7)).boundaries().unwrap();
    assert_eq!(HashSet::<_>::from_iter(parts.iter().map(|it| &it.2)).len(), 2);
}

#[test]
fn a_tile_that_is_wrong_with_a_remainder_answers_only_where_it_was_right() {
    // The first is right only at multiples, and the second also while one tile is enough.
    let faults: [fn([u32; 2]) -> bool; 2] = [
        |[tokens, tile]| tile == 16 && tokens % 16 != 0,
        |[tokens, tile]| tile == 4 && tokens % 4 != 0 && tokens > 4,
    ];
    for is_wrong in faults {
        let sandbox = Sandbox::new();
        for (tokens, tile) in tiles(&tuned(&sandbox, tiled_unless(is_wrong))) {
            assert!(!is_wrong([tokens, tile]), "{tile} at {tokens}");
        }
    }
}

#[test]
fn an_interrupted_job_never_lends_a_wrong_config_and_then_resumes() {
    let is_wrong = |[tokens, tile]: [u32; 2]| tile == 16 && tokens % 16 != 0;
    let sandbox = Sandbox::new();
    let builder = builder(&sandbox, tiled_unless(is_wrong));
    let fast = Settings::new().mode(FindMode::Fast);
    for turn in 0.. {
        let db = builder.clone().open().unwrap();
        let (problem, stop) = (sized(100), AtomicBool::new(false));
        let listener = |it: Progress<'_>| stop.store(it.measured >= 7, Ordering::Relaxed);
        let answer = db.request(&problem).on_progress(&listener).cancel_on(&stop).search().unwrap();
        for tokens in (1..=LAST).step_by(37) {
            let answer = db.request(&sized(tokens)).with(&fast).find().unwrap();
            assert!(answer.source() != Source::User || !is_wrong([tokens, tile(&answer)]));
        }
        if !answer.is_provisional() {
            assert!(turn > 3);
            break;
        }
        assert!(turn < 100);
    }
    tiles(&builder.open().unwrap());
}

#[test]
fn a_failure_at_any_size_rules_a_config_out_at_once() {
    let sandbox = Sandbox::new();
    let db = tuned(&sandbox, tiled_unless(|it| it == [333, 16]));
    assert_eq!(tile(&db.find(&sized(400)).unwrap()), 16);
    let alone = Settings::new().set("range", "").unwrap();
    db.request(&sized(333)).with(&alone).search().unwrap();
    let borrowed = db.find(&sized(400)).unwrap();
    assert_eq!((tile(&borrowed), borrowed.measured()), (4, 0));
}

#[test]
fn races_do_not_try_what_has_failed_at_another_size() {
    let sandbox = Sandbox::new();
    let db = tuned(&sandbox, tiled_unless(|[_, tile]| tile == 64));
    let mut failures = 0;
    db.each_row(|row| failures += usize::from(row.failure.is_some())).unwrap();
    // Only the Searches do.
    assert!((1..=5).contains(&failures), "{failures}");
}

#[test]
fn a_restricted_config_serves_the_sizes_that_it_suits() {
    let sandbox = Sandbox::new();
    let suits = |tokens: u32, tile| tile < 16 || tokens.is_multiple_of(16);
    let solver = tiled().space(space().restrict("tile < 16 or tokens % 16 == 0"));
    for (tokens, tile) in tiles(&tuned(&sandbox, solver)) {
        assert!(suits(tokens, tile), "{tile} at {tokens}");
        if (256..=512).contains(&tokens) {
            assert_eq!(tile, best_tile(tokens, |it| suits(tokens, it)), "at {tokens}");
        }
    }
}

#[test]
fn every_size_that_restrictions_allow_is_a_hit_with_nearly_the_best_config() {
    type Suits = fn(u32, u32) -> bool;
    let restrictions: [(_, Suits); 5] = [
        ("tokens % 7 == 0", |tokens, _| tokens % 7 == 0),
        ("100 <= tokens <= 550", |tokens, _| (100..=550).contains(&tokens)),
        ("3 * tile <= tokens - 20", |tokens, tile| 3 * tile + 20 <= tokens),
        ("tokens % tile == 0", |tokens, tile| tokens % tile == 0),
        ("tokens % tile == 0 and tile > 1", |tokens, tile| tokens % tile == 0 && tile > 1),
    ];
    for (restriction, suits) in restrictions {
        let sandbox = Sandbox::new();
        let builder = builder(&sandbox, tiled().space(space().restrict(restriction)));
        builder.clone().open().unwrap().request(&sized(448)).search().unwrap();
        let db = builder.open().unwrap();
        for tokens in (1..=LAST).filter(|&it| TILES.iter().any(|&tile| suits(it, tile))) {
            let answer = db.find(&sized(tokens)).unwrap();
            let [got, best] = [tile(&answer), best_tile(tokens, |it| suits(tokens, it))];
            let is_good = tokens > 512 || time_ms([tokens, got]) <= 1.25 * time_ms([tokens, best]);
            assert!(
                answer.measured() == 0 && suits(tokens, got) && is_good,
                "{restriction}: {got} for {best} at {tokens}, {}",
                answer.source()
            );
        }
    }
}

#[test]
fn a_workspace_limit_does_not_move_the_sizes_of_a_restricted_range() {
    let solver = tiled().space(space().restrict("tokens >= 40"));
    let solver = solver.workspace(|problem, config| Ok(parts(problem, config)[0].into()));
    let sandbox = Sandbox::new();
    let (db, limited) = (tuned(&sandbox, solver), Settings::new().workspace_limit(200));
    let answer = db.request(&sized(70)).with(&limited).find().unwrap();
    assert_eq!((tile(&answer), answer.measured()), (4, 0));
}

#[test]
fn a_size_that_no_config_suits_is_named() {
    let sandbox = Sandbox::new();
    let db = builder(&sandbox, tiled().space(space().restrict("tokens % 7 == 0"))).open().unwrap();
    let error = db.find(&sized(8)).unwrap_err().to_string();
    assert!(error.ends_with("leaves no config, for scan:tokens=8,width=8"), "{error}");
}

#[test]
fn solvers_that_apply_to_parts_of_the_range_meet_exactly() {
    let sandbox = Sandbox::new();
    let part = |name, is_small| {
        let tokens = |problem: &Problem| problem.fields().unwrap().int::<u32>("tokens").unwrap();
        Solver::timed(name, |_, _| Ok(1.0)).applies(move |it, _| (tokens(it) <= 300) == is_small)
    };
    let solvers = Solvers::new().with(part("small", true)).with(part("large", false));
    let db = builder(&sandbox, tiled()).solvers(solvers).open().unwrap();
    db.request(&sized(1)).search().unwrap();
    for tokens in 1..=LAST {
        let answer = db.find(&sized(tokens)).unwrap();
        let solver = if tokens <= 300 { "small" } else { "large" };
        assert_eq!((tokens, answer.solver(), answer.measured()), (tokens, solver, 0));
    }
}

#[test]
fn filters_rules_and_versions_are_applied_to_the_size_itself() {
    let sandbox = Sandbox::new();
    let solver = || {
        tiled().workspace(|problem, config| {
            Ok(parts(problem, config).into_iter().product::<u32>().into())
        })
    };
    let db = tuned(&sandbox, solver());
    let find = |settings: Settings| db.request(&sized(400)).with(&settings).find().unwrap();
    let answer = find(Settings::new());
    assert_eq!((tile(&answer), answer.workspace(), answer.time_ms()), (16, 6400, None));
    for (limit, expected) in [(6399, 4), (400, 1)] {
        let answer = find(Settings::new().workspace_limit(limit));
        assert_eq!((tile(&answer), answer.measured()), (expected, 0));
    }
    let deterministic = Settings::new().deterministic(true);
    assert!(db.request(&sized(401)).with(&deterministic).find().is_err());

    let after = |arguments: &str| {
        let arguments = format!("db-admin {arguments}");
        sandbox.run(&arguments.split(' ').collect::<Vec<_>>()).expect(0);
        let db = builder(&sandbox, solver()).open().unwrap();
        [400, 402].map(|it| db.find(&sized(it)).unwrap()).map(|it| (tile(&it), it.measured()))
    };
    let on_400 = "scan:tokens=400,width=8";
    assert_eq!(after(&format!("ban tiled --config tile=16 {on_400}")), [(4, 0), (16, 0)]);
    assert_eq!(after(&format!("pin tiled --config tile=64 {on_400}")), [(64, 0), (16, 0)]);
    assert_eq!(after("ban tiled --config tile=16"), [(64, 0), (4, 0)]);

    let edited = builder(&sandbox, solver().version("2")).open().unwrap();
    assert!(edited.find(&sized(403)).unwrap().measured() > 0);
}

#[test]
fn only_a_size_that_was_checked_says_so() {
    let sandbox = Sandbox::new();
    let sum = |problem: &Problem, config: &Config| {
        let [tokens, tile] = parts(problem, config);
        // The largest tile drops the remainder.
        vec![f64::from(if tile == 64 { tokens / 64 * 64 } else { tokens })]
    };
    let db = tuned(&sandbox, Solver::new("sum", sum).space(space()));
    assert_eq!([500, 512].map(|it| db.find(&sized(it)).unwrap().checked()), [false, true]);
    assert!(tiles(&db).iter().all(|&(tokens, tile)| tile != 64 || tokens % 64 == 0));
}

#[test]
fn a_range_stops_where_its_configs_have_no_majority() {
    // Every tile but 1 drops its own remainder, and one of those is the default.
    let sum = |problem: &Problem, config: &Config| {
        let [tokens, tile] = parts(problem, config);
        vec![f64::from(tokens / tile * tile)]
    };
    let solver = Solver::new("sum", sum).space(Space::new().param("tile", [4, 1, 16, 64]));
    let sandbox = Sandbox::new();
    let db = builder(&sandbox, solver).settings(Settings::new().range("tokens", 64..=127));
    let error = db.open().unwrap().request(&sized(64)).search().unwrap_err().to_string();
    assert!(error.contains("tokens=127") && error.contains("Give a reference"), "{error}");
}

#[test]
fn configs_that_were_wrong_at_another_size_do_not_outvote_the_default() {
    // Two are wrong in ways of their own at the top of the range, and in the same way at size 1.
    // The top includes the odd size that gets a Search, since a race meets only the fastest.
    let sum = |problem: &Problem, config: &Config| match parts(problem, config) {
        [1, 3..=5] => vec![5.0],
        [tokens, tile @ 4..=5] if tokens >= LAST - 1 => vec![f64::from(tile)],
        [tokens, _] => vec![f64::from(tokens)],
    };
    let space = Space::new().param("tile", 1..=5);
    let sandbox = Sandbox::new();
    let db = tuned(&sandbox, Solver::new("sum", sum).space(space));
    let [first, last] = [1, LAST].map(|it| tile(&db.find(&sized(it)).unwrap()));
    assert!(first <= 2 && last <= 3, "{first} {last}");
}

#[test]
fn configs_that_cannot_run_the_largest_size_still_vote_at_the_others() {
    let sum = |problem: &Problem, config: &Config| match parts(problem, config) {
        [LAST, 1..=3] => panic!("it is too large"),
        [1, 4..=5] => vec![5.0],
        [tokens, _] => vec![f64::from(tokens)],
    };
    let sandbox = Sandbox::new();
    let db = tuned(&sandbox, Solver::new("sum", sum).space(Space::new().param("tile", 1..=5)));
    assert!(tile(&db.find(&sized(1)).unwrap()) <= 3);
}

#[test]
fn a_size_with_only_a_find_yields_to_the_range_and_catches_up_in_a_search() {
    let sandbox = Sandbox::new();
    let db = builder(&sandbox, tiled()).open().unwrap();
    assert_eq!(tile(&db.find(&sized(400)).unwrap()), 1);
    db.request(&sized(9)).search().unwrap();
    let lent = db.find(&sized(400)).unwrap();
    assert_eq!((tile(&lent), lent.time_ms()), (16, None));
    let answer = db.request(&sized(400)).search().unwrap();
    assert_eq!((tile(&answer), answer.time_ms()), (16, Some(73.125)));
}

#[test]
fn a_pack_without_losers_replays_the_same_answers() {
    let sandbox = Sandbox::new();
    let db = tuned(&sandbox, tiled_unless(|[tokens, tile]| tile == 64 && tokens % 64 != 0));
    let options = PackOptions { no_losers: true, ..PackOptions::default() };
    Store::open(builder(&sandbox, tiled()))
        .unwrap()
        .pack(sandbox.path("pack.db"), &options)
        .unwrap();
    let shipped = builder(&sandbox, tiled()).in_memory().system_store(sandbox.path("pack.db"));
    assert_eq!(tiles(&shipped.strict(true).open().unwrap()), tiles(&db));
}

#[test]
fn the_sizes_of_gemms_and_convolutions_can_vary() {
    let conv = |batch| {
        Conv::new(&[batch, 2, 5, 5], &[2, 2, 3, 3], ConvDescriptor::new(&[0, 0], &[1, 1], &[1, 1]))
    };
    let makers: [(&str, &dyn Fn(u32) -> Problem); 3] = [
        ("n", &|n| Gemm::new(8, n, 8).with_transposes(true, true).try_into().unwrap()),
        ("batch", &|batch| Gemm::new(8, 8, 8).with_batch(batch).try_into().unwrap()),
        ("batch", &|batch| conv(batch).unwrap().try_into().unwrap()),
    ];
    for (field, make) in makers {
        let sandbox = Sandbox::new();
        let last = make(22);
        let time = move |problem: &Problem, config: &Config| match config.int::<u32>("tile")? {
            64 if *problem == last => Err(Failure::new(FailureKind::Launch, "it is too large")),
            tile => Ok(100.0 / f64::from(tile)),
        };
        let builder = builder(&sandbox, Solver::timed("tiled", time).space(space()));
        let db = builder.settings(Settings::new().range(field, 1..=40)).open().unwrap();
        db.request(&make(1)).search().unwrap();
        let find = || db.find(&make(27)).map(|it| (tile(&it), it.measured())).unwrap();
        assert_eq!(find(), (64, 0));
        db.request(&make(22)).with(&Settings::new().set("range", "").unwrap()).search().unwrap();
        assert_eq!(find(), (16, 0));
    }
}

#[test]
fn closures_that_cannot_see_the_problem_measure_no_other_size() {
    let sandbox = Sandbox::new();
    let db =
        builder(&sandbox, tiled()).solvers(Solvers::new().with_fn("sum", || ())).open().unwrap();
    db.request(&sized(100)).search().unwrap();
    db.each_row(|row| assert_eq!(row.problem, sized(100).key())).unwrap();
}

#[test]
fn a_mistaken_range_is_named() {
    let sandbox = Sandbox::new();
    let db = builder(&sandbox, tiled()).open().unwrap();
    let error = |settings| db.request(&sized(5)).with(&settings).find().unwrap_err().to_string();
    assert!(error(Settings::new().range("token", 1..=9)).contains("no size `token`"));
    let parts = db.request(&sized(5)).with(&Settings::new().range("token", 1..=9)).boundaries();
    assert!(parts.unwrap_err().to_string().contains("no size `token`"));
    assert!(error(Settings::new().range("tokens", 0..=9)).contains("`tokens=0..9` must start"));
    for (range, cause) in [
        ("m=1-9", "not a range"),
        ("m=9..1", "must start"),
        ("m=1..9999999999", "at most 4294967295"),
        ("M=1..9", "names `M`, but the problems have only these sizes: m, n, k, batch"),
    ] {
        for command in ["tune", "find", "db-admin explain", "db-admin coverage"] {
            let words = command.split(' ').chain(["gemm-NN-8x8x8-FP32", "--range", range]);
            let ended = sandbox.run(&Vec::from_iter(words)).expect(2);
            assert!(ended.stderr.contains(cause), "{command}: {}", ended.stderr);
        }
    }
    // A size beyond the range is an ordinary miss, but nothing to tune the range from.
    let beyond = |command| sandbox.run(&[command, "gemm-NN-8x8x8-FP32", "--range", "m=1..7"]);
    assert!(beyond("tune").expect(2).stderr.contains("no problem's `m` lies in the range"));
    assert!(beyond("find").expect(0).stdout.contains("gemm-NN-8x8x8-FP32"));
}

#[test]
fn the_admin_commands_see_what_a_host_s_range_answers() {
    let sandbox = Sandbox::new();
    let solver = || tiled().workspace(|_, config| config.int("tile"));
    let miss = |solver, tokens| {
        let (db, fast) =
            (builder(&sandbox, solver).open().unwrap(), Settings::new().mode(FindMode::Fast));
        db.request(&sized(tokens)).with(&fast).find().unwrap();
        db.flush().unwrap();
    };
    let admin = |words: &str, status| {
        let words = format!("db-admin {words}");
        sandbox.run(&Vec::from_iter(words.split(' '))).expect(status).stdout
    };
    let (range, key) = ("--range tokens=1..600", sized(401).key().to_owned());
    miss(solver(), 401);
    assert!(admin(&format!("misses {range}"), 0).contains(&key));
    assert!(admin(&format!("explain {key} {range}"), 1).contains("tokens=1..600 is not tuned"));

    let db = tuned(&sandbox, solver());
    assert!(admin("misses", 0).contains(&key));
    assert!(!admin(&format!("misses {range}"), 0).contains(&key));
    assert!(admin(&format!("explain {key} {range}"), 0).contains("in the range tokens=1..600"));
    admin(&format!("explain {key}"), 1);
    sandbox.write("sizes.txt", String::from_iter((1..=LAST).map(|it| format!("{}\n", sized(it)))));
    let covered =
        sandbox.json(&["db-admin", "coverage", "sizes.txt", "--tuned", "--range", "tokens=1..600"]);
    for (line, (_, tile)) in covered.iter().zip(tiles(&db)) {
        assert_eq!(line["config"], format!("tile={tile}"), "{line}");
    }
    let limited = admin(&format!("explain {key} {range} --workspace-limit 15"), 0);
    assert!(limited.contains("tile=4") && !limited.contains("tile=16"), "{limited}");
    admin(&format!("coverage {key} --range tokens=1..700"), 1);

    // An edited solver misses, although the range has rows.
    std::thread::sleep(std::time::Duration::from_millis(1100));
    miss(solver().version("2"), 403);
    assert!(admin(&format!("misses {range}"), 0).contains(sized(403).key()));
}

#[test]
fn the_command_tunes_a_range_that_a_spec_or_a_flag_declares() {
    let sandbox = Sandbox::new();
    let spec = "name = 'echo'\ncommand = ['echo', '{n / T + 3 * T}']\nproblems = [{ n = 20 }]\n\
        parameters = { T = [1, 4] }\n";
    sandbox.write("plain.toml", spec);
    sandbox.write("ranged.toml", format!("{spec}range = 'n=5..30'"));
    let parts = &sandbox.json(&["tune", "ranged.toml"])[0]["boundaries"];
    assert_eq!([&parts[0]["config"], &parts[1]["config"]], ["T=1", "T=4"]);
    assert_eq!([&parts[0]["from"], &parts[1]["to"]], [5, 30]);
    for inputs in [&["ranged.toml"][..], &["plain.toml", "--range", "n=5..30"]] {
        let found = &sandbox.json(&[&["find", "echo:n=25"], inputs].concat())[0];
        assert_eq!([&found["config"], &found["source"]], ["T=4", "user"]);
    }
    for inputs in [&["ranged.toml"][..], &["plain.toml", "--range", "n=5..30"]] {
        let told = &sandbox.json(&[&["db-admin", "explain", "echo:n=25"], inputs].concat())[0];
        assert_eq!([&told["config"], &told["source"], &told["range"]], ["T=4", "user", "n=5..30"]);
    }
    let again = sandbox.run(&["tune", "ranged.toml"]).expect(0).stdout;
    assert!(
        again.contains("The range of echo:n=20:") && again.contains(" 0 candidates"),
        "{again}"
    );
    sandbox.write("apart.toml", format!("{spec}range = 'n=1..9'"));
    let refusal = sandbox.run(&["tune", "apart.toml"]).expect(2).stderr;
    assert!(refusal.contains("apart.toml:5") && refusal.contains("`n=1..9`: give"), "{refusal}");
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn a_kernel_that_drops_its_remainder_is_caught_on_the_emulated_gpu() {
    let gpu = Emulated::new();
    let source = "__global__ void twice(float *y, const float *x, int n) {
        int at = blockIdx.x * BLOCK + threadIdx.x;
        if (at < n) y[at] = 2 * x[at];
    }";
    let spec = "source = 'twice.hip'\nkernel = 'twice'\nblock = ['BLOCK']\nrange = 'n=64..128'
        grid = ['n // BLOCK if BLOCK == 64 else ceil(n / BLOCK)']\nproblems = [{ n = 128 }]
        parameters = { BLOCK = [8, 16, 64] }
        arguments = [
            { name = 'y', type = 'float', size = 'n', access = 'out' },
            { name = 'x', type = 'float', size = 'n' },
            { name = 'n', type = 'int', value = 'n' },
        ]";
    gpu.sandbox.write("twice.hip", source);
    gpu.sandbox.write("kernel.toml", spec);
    gpu.run(&["tune", "kernel.toml"]).expect(0);
    gpu.sandbox.write("sizes.txt", String::from_iter((65..128).map(|n| format!("twice:n={n}\n"))));
    for found in gpu.run(&["find", "sizes.txt", "kernel.toml", "--json"]).expect(0).lines() {
        assert_eq!([&found["source"], &found["measured"]], [&serde_json::json!("user"), &0.into()]);
        assert!(found["config"] != "BLOCK=64" || found["problem"] == "twice:n=128", "{found}");
    }
}
