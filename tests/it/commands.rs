//! `problems`, `find` and `tune`, on the CPU.

use crate::support::{Ended, Sandbox, shared};

const SMALL_CONV: &str = "conv -n 1 -c 4 -H 8 -W 8 -k 4 -y 3 -x 3 -p 1 -q 1 -F 1";
const SMALL_GEMM: &str = "gemm-NN-24x16x32-FP32";

#[test]
fn tune_checks_every_winner_and_a_second_run_measures_nothing() {
    let sandbox = Sandbox::new();
    sandbox.write("list.txt", format!("MIOpenDriver {SMALL_CONV}\n{SMALL_GEMM}\n"));
    let first = sandbox.json(&["tune", "list.txt", "--evals", "8"]);
    let second = sandbox.json(&["tune", "list.txt", "--evals", "8"]);
    assert_eq!((first.len(), second.len()), (2, 2));
    for (first, second) in first.iter().zip(&second) {
        assert_eq!((&first["source"], &first["checked"]), (&"measured".into(), &true.into()));
        assert_eq!(first["measured"], 8);
        assert_eq!((&second["source"], &second["measured"]), (&"user".into(), &0.into()));
        for field in ["problem", "solver", "config", "time_ms", "ranking"] {
            assert_eq!(first[field], second[field], "{field}");
        }
    }
}

#[test]
#[ignore = "needs ../shared"]
fn every_recorded_command_gives_its_key() {
    let table = std::fs::read_to_string(shared("data/miopen/command_keys.tsv")).unwrap();
    let mut rows = table.lines().map(|line| line.split('\t').collect::<Vec<_>>());
    let header = rows.next().unwrap();
    let column = |name| header.iter().position(|it| *it == name).unwrap();
    let (commands, keys): (Vec<_>, Vec<_>) =
        rows.map(|row| (row[column("command")], row[column("find_db_key")])).unzip();
    assert_eq!(keys.len(), 884);

    let sandbox = Sandbox::new();
    sandbox.write("commands.txt", commands.join("\n"));
    let printed = sandbox.run(&["problems", "commands.txt"]).expect(0).stdout;
    assert_eq!(printed.lines().collect::<Vec<_>>(), keys);
}

#[test]
fn bad_input_names_its_place_and_cause_and_leaves_the_store_alone() {
    let sandbox = Sandbox::new();
    let fails = |arguments: &[&str], message: &str| {
        let stderr = sandbox.run(arguments).expect(2).stderr;
        assert!(stderr.contains(message), "{stderr}");
    };
    let all_fail = || {
        for (flags, cause) in [
            ("--bogus 1", "unknown flag `--bogus`"),
            ("-m sideways", "unknown mode `sideways`"),
            ("-n 0", "--batchsize is zero"),
            ("-n 99999999999", "--batchsize 99999999999 overflows"),
            ("-c 5 -g 2", "2 groups do not divide the 5 input channels"),
        ] {
            sandbox.write("list.txt", format!("{SMALL_CONV}\n\nMIOpenDriver conv {flags}\n"));
            fails(&["tune", "list.txt"], &format!("list.txt:3: {cause}"));
        }
        fails(&["tune", "missing.txt"], "missing.txt");
        fails(&["find", SMALL_CONV, "--mode", "9"], "unknown find mode `9`");
        fails(&["find", SMALL_CONV, "--enforce", "all"], "unknown enforce action `all`");
        fails(&["find", SMALL_CONV, "--only-solver", "Typo"], "unknown solver `Typo`");
        fails(&["find", SMALL_CONV, "--bogus"], "--bogus");
        fails(&["tune", SMALL_CONV, "--timeout", "0s"], "a timeout of zero");
    };
    all_fail();
    assert!(!sandbox.path("user.db").exists());
    sandbox.json(&["find", SMALL_GEMM]);
    let before = std::fs::read(sandbox.path("user.db")).unwrap();
    all_fail();
    assert_eq!(std::fs::read(sandbox.path("user.db")).unwrap(), before);
}

#[test]
fn a_flag_beats_our_variable_which_beats_miopens() {
    let measures = |flags: &[&str], variables: &[(&str, &str)]| {
        let sandbox = Sandbox::new();
        let mut command = sandbox.command(&["--json", "find", SMALL_GEMM, "--evals", "6"]);
        let ended = Ended::from(command.args(flags).envs(variables.to_vec()).output().unwrap());
        ended.expect(0).lines()[0]["measured"].as_u64().unwrap()
    };
    let find = measures(&[], &[]);
    assert!((1..6).contains(&find));
    assert_eq!(measures(&[], &[("MIOPEN_FIND_MODE", "FAST")]), 0);
    assert_eq!(measures(&[], &[("MIOPEN_FIND_MODE", "2"), ("FINDDB_FIND_MODE", "5")]), find);
    assert_eq!(measures(&["--mode", "2"], &[("FINDDB_FIND_MODE", "hybrid")]), 0);
    assert_eq!(measures(&["--mode", "conv=fast"], &[]), find);
    assert_eq!(measures(&[], &[("FINDDB_FIND_MODE_GEMM", "fast")]), 0);
    assert_eq!(measures(&["--mode", "fast"], &[("MIOPEN_FIND_ENFORCE", "3")]), 6);
    assert_eq!(measures(&["--mode", "fast", "--no-enforce"], &[("FINDDB_BENCHMARKING", "1")]), 0);
    assert_eq!(measures(&[], &[("FINDDB_FIND_ONLY_SOLVER", "CpuGemmDirect")]), 1);
    // A command that ends must not leave its measuring to a thread.
    assert_eq!(measures(&[], &[("FINDDB_BACKGROUND", "1")]), find);
}

#[test]
fn the_retired_mode_draws_a_warning() {
    let stderr = Sandbox::new().run(&["find", SMALL_GEMM, "--mode", "4"]).expect(0).stderr;
    assert_eq!(stderr.matches("mode 4 (FAST_HYBRID) is retired").count(), 1, "{stderr}");
}

#[test]
fn the_default_store_needs_no_set_up() {
    let sandbox = Sandbox::new();
    for source in ["measured", "user"] {
        let mut command = sandbox.command(&["--json", "find", SMALL_GEMM]);
        let ended = Ended::from(command.env_remove("FINDDB_DB").output().unwrap());
        assert_eq!(ended.expect(0).lines()[0]["source"], source);
    }
    assert!(sandbox.path(".local/share/finddb/user.db").exists());
}

#[test]
fn a_problem_with_no_answer_is_reported_and_the_rest_go_on() {
    let huge = "gemm-NN-4000000x4000000x16-FP32";
    let ended = Sandbox::new().run(&["--json", "tune", huge, SMALL_GEMM, "--evals", "1"]).expect(1);
    assert!(ended.stderr.contains(&format!("skipped {huge}: too big")), "{}", ended.stderr);
    let solved: Vec<_> = ended.lines().iter().map(|line| line["solver"].is_string()).collect();
    assert_eq!(solved, [false, true]);
}
