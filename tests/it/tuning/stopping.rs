//! A Search with no count ends when the gain left is not worth the time.

use std::time::Duration;

use finddb::{Config, DeviceChoice, FindDb, Problem, Settings, Solver, Solvers, Space};
use serde_json::Value;

use crate::kernels::Emulated;

/// Its times fall by 1% from the worst `tile` to the best, which is 5. Each run takes `pause`.
fn flat(tiles: i32, pause: Duration) -> FindDb {
    let time = move |_: &Problem, config: &Config| {
        std::thread::sleep(pause);
        Ok(1.0 + 0.01 * f64::from((config.int::<i32>("tile")? - 5).abs()) / f64::from(tiles))
    };
    let solver = Solver::timed("flat", time).space(Space::new().param("tile", 1..=tiles));
    let builder = FindDb::builder().ignore_environment().in_memory().device(DeviceChoice::Cpu);
    builder.solvers(Solvers::new().with(solver)).open().unwrap()
}

fn measured(db: &FindDb, size: i32, settings: Settings) -> usize {
    let problem = Problem::new("blur", [("size", size)]).unwrap();
    let answer = db.request(&problem).with(&settings).search().unwrap();
    assert!(!answer.is_provisional());
    answer.measured()
}

const SLOW: Duration = Duration::from_millis(10);

#[test]
fn a_costly_search_with_little_to_gain_ends_early_and_a_count_continues_it() {
    let db = flat(200, SLOW);
    let first = measured(&db, 1000, Settings::new());
    assert!((20..40).contains(&first), "{first}");
    assert_eq!(measured(&db, 1000, Settings::new().seed(1)), 0);
    assert_eq!(measured(&db, 1000, Settings::new().evals(60)), 60 - first);
    assert_eq!(measured(&db, 1000, Settings::new().evals(60).seed(1)), 0);

    // A size near a searched one gets the default and a race.
    let raced = measured(&db, 1100, Settings::new());
    assert!((8..=13).contains(&raced), "{raced}");
    assert_eq!(measured(&db, 1100, Settings::new().seed(1)), 0);
}

#[test]
fn a_cheap_search_and_a_hand_picked_list_use_the_whole_count() {
    assert_eq!(measured(&flat(200, Duration::ZERO), 1000, Settings::new()), 60);
    let db = flat(64, SLOW);
    assert_eq!([1000, 1100].map(|size| measured(&db, size, Settings::new())), [60, 60]);
}

/// A spec whose kernel takes `milliseconds`, with a `WAY` from 1 to `ways` and a size `n`.
fn emulated(milliseconds: &str, ways: u32, sizes: &[u32], more: &str) -> Emulated {
    let gpu = Emulated::new();
    let source = format!(
        "__global__ void fill(int* y, int n) {{ *y = n; emulated_delay({milliseconds}); }}"
    );
    gpu.sandbox.write("fill.hip", source);
    let problems = itertools::join(sizes.iter().map(|n| format!("{{ n = {n} }}")), ", ");
    let spec = format!(
        "source = 'fill.hip'\nkernel = 'fill'\ngrid = [1]\nblock = [1]\nproblems = [{problems}]
        parameters = {{ WAY = {:?} }}\n{more}
        arguments = [
            {{ name = 'y', type = 'int', size = 1, access = 'out' }},
            {{ name = 'n', type = 'int', value = 'n' }},
        ]",
        Vec::from_iter(1..=ways)
    );
    gpu.sandbox.write("kernel.toml", spec);
    gpu
}

fn tune(gpu: &Emulated, arguments: &[&str]) -> (Vec<Value>, String) {
    gpu.device.forget_calls();
    let mut command = gpu.command(&[&["tune", "--json"], arguments].concat());
    let ended: crate::support::Ended = command.env("FINDDB_LOG", "debug").output().unwrap().into();
    let ended = ended.expect(0);
    (ended.lines(), ended.stderr)
}

fn count(gpu: &Emulated, sign: &str) -> usize {
    gpu.device.calls().iter().filter(|call| call.contains(sign)).count()
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn a_size_near_a_searched_one_races_compiled_configs() {
    let gpu = emulated("WAY == 1 ? 2 : 1 + 0.001 * WAY", 100, &[1000], "");
    let (searched, _) = tune(&gpu, &["kernel.toml", "--evals", "14"]);
    let spec = std::fs::read_to_string(gpu.sandbox.path("kernel.toml")).unwrap();
    gpu.sandbox.write("kernel.toml", spec.replace("n = 1000", "n = 1100"));
    let (raced, _) = tune(&gpu, &["kernel.toml"]);
    assert_eq!(count(&gpu, "hiprtcCompileProgram"), 0);
    assert_eq!([&raced[0]["config"], &raced[0]["checked"]], [&searched[0]["config"], &true.into()]);
    assert!((4..=16).contains(&raced[0]["measured"].as_u64().unwrap()), "{raced:?}");
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn a_race_compiles_the_neighbours_winner_if_only_witnesses_have_code() {
    let gpu = emulated("WAY == 3 ? 1 : 2", 14, &[1000], "defines = { SIZE = 'n' }");
    tune(&gpu, &["kernel.toml", "--evals", "14"]);
    let spec = std::fs::read_to_string(gpu.sandbox.path("kernel.toml")).unwrap();
    gpu.sandbox.write("kernel.toml", spec.replace("n = 1000", "n = 1100"));
    assert_eq!(tune(&gpu, &["kernel.toml"]).0[0]["config"], "WAY=3");
}

#[test]
fn a_size_that_rules_its_neighbours_winner_out_gets_more_than_a_race() {
    // The best of what is left lies at the far end, where the first Search had no reason to look.
    let time = |_: &Problem, config: &Config| {
        std::thread::sleep(SLOW);
        let tile = f64::from(config.int::<i32>("tile")?);
        Ok((1.0 + tile / 10.0).min(2.0 + (200.0 - tile) / 10.0))
    };
    let space = Space::new().param("tile", 1..=200).restrict("tile > 50 or size == 1000");
    let builder = FindDb::builder().ignore_environment().in_memory().device(DeviceChoice::Cpu);
    let solvers = Solvers::new().with(Solver::timed("valleys", time).space(space));
    let db = builder.solvers(solvers).open().unwrap();
    measured(&db, 1000, Settings::new().evals(20));
    assert!(measured(&db, 1100, Settings::new()) >= 20);
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn a_list_puts_a_problem_aside_while_its_candidates_compile() {
    // Each size has code of its own, and the first three make the others warm.
    let sizes = [1, 4, 16, 100, 10_000];
    let gpu = emulated("1 + 0.5 * (WAY != 2)", 4, &sizes, "defines = { SIZE = 'n' }");
    let (lines, log) = tune(&gpu, &["kernel.toml"]);
    assert!(log.contains("fill:n=100: put aside"), "{log}");
    assert_eq!(lines.len(), 5);
    for (line, size) in lines.iter().zip(sizes) {
        assert_eq!(line["problem"], format!("fill:n={size}"));
        assert_eq!([&line["config"], &line["measured"]], [&Value::from("WAY=2"), &4.into()]);
    }
    let (again, _) = tune(&gpu, &["kernel.toml"]);
    assert_eq!(Vec::from_iter(again.iter().map(|it| &it["measured"])), [0; 5]);
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn a_problem_whose_compilations_meet_a_full_disk_while_it_is_aside_stays_unfinished() {
    let gpu =
        emulated("1 + 0.5 * (WAY != 2)", 4, &[1, 4, 16, 100, 400], "defines = { SIZE = 'n' }");
    let source = std::fs::read_to_string(gpu.sandbox.path("fill.hip")).unwrap();
    let full = "#if SIZE == 100 && WAY > 2\n#error No space left on device\n#endif\n";
    gpu.sandbox.write("fill.hip", format!("{full}{source}"));
    let (lines, log) = tune(&gpu, &["kernel.toml"]);
    assert!(log.contains("fill:n=100: put aside") && log.contains("cannot be tried here"), "{log}");
    let unfinished = lines.iter().filter(|it| it["provisional"] == true).map(|it| &it["problem"]);
    assert_eq!(Vec::from_iter(unfinished), ["fill:n=100"]);
}

#[test]
#[ignore = "needs g++, the HIP headers and two cores"]
fn a_witness_that_never_compiles_holds_nothing_up() {
    // The second witness is the config that is least like the default.
    let gpu = emulated("1", 9, &[1], "");
    let spec = std::fs::read_to_string(gpu.sandbox.path("kernel.toml")).unwrap();
    gpu.sandbox.write("kernel.toml", spec.replace(", 9]", ", 'EMULATED_COMPILER_HANG']"));
    let (lines, log) = tune(&gpu, &["kernel.toml", "--evals", "1", "--timeout", "10m"]);
    assert!(lines[0]["checked"] == true && !log.contains("while compiling"), "{log}");
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn a_long_kernel_that_loses_runs_only_once() {
    let gpu = emulated("30 + WAY", 6, &[1], "");
    let launches = |evals| {
        let flags = ["kernel.toml", "--db", evals, "--evals", evals, "--strategy", "exhaustive"];
        let (lines, _) = tune(&gpu, &flags);
        assert!((lines[0]["time_ms"].as_f64().unwrap() - 31.0).abs() < 0.01, "{lines:?}");
        let calls = gpu.device.calls();
        calls.iter().filter(|it| it.contains("LaunchKernel") && it.contains(" fill")).count()
    };
    assert_eq!(launches("6") - launches("2"), 4);
}
