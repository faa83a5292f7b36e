//! `problems`, `find` and `tune`, on the CPU.

use crate::support::{Sandbox, shared};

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
