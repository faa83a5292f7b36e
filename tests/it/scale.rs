//! Large and hostile inputs, under a cap on memory.

use std::io::Write;
use std::process::Command;

use crate::support::{Ended, Sandbox};

/// Runs the command with this many megabytes for its data.
fn capped(sandbox: &Sandbox, megabytes: u64, arguments: &[&str]) -> Ended {
    let (plain, mut shell) = (sandbox.command(arguments), Command::new("/bin/sh"));
    shell.args(["-c", &format!("ulimit -d {} && exec \"$@\"", megabytes << 10), "sh"]);
    shell.arg(plain.get_program()).args(plain.get_args()).current_dir(sandbox.path(""));
    shell.env_clear().envs(plain.get_envs().filter_map(|(name, value)| Some((name, value?))));
    shell.output().unwrap().into()
}

/// Packs `start`, and then `count` copies of `piece`, as members of one gzip file.
fn packed(start: &str, piece: &str, count: usize) -> Vec<u8> {
    let [start, piece] = [start, piece].map(|text| {
        let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
        packer.write_all(text.as_bytes()).and_then(|()| packer.finish()).unwrap()
    });
    [start, piece.repeat(count)].concat()
}

#[test]
fn small_files_that_expand_without_end_are_refused_by_name_of_the_limit() {
    let sandbox = Sandbox::new();
    let yaml = "BenchmarkProblems:\n";
    let keys = String::from_iter((0..9000).map(|at| format!("k{at}: 1, ")));
    let merges = format!("{yaml}- &b {{{keys}}}\n{}", "- {<<: *b}\n".repeat(16_000));
    let ranges = (0..100).map(|at| format!("P{at} = 'range(999999)'\n"));
    let spec = "name = 'x'\ncommand = ['true']\nproblems = [{ n = 1 }]\n[parameters]\n";
    let line = "gemm-NN-8x8x8-FP32\n";
    for (name, content, limit) in [
        ("list.txt.gz", packed(line, &"x".repeat(1 << 20), 200), "limit of 1 MiB"),
        ("blank.txt.gz", packed(line, &"\n".repeat(1 << 20), 9), "16 bytes for a line"),
        ("sizes.yaml.gz", packed(yaml, &"- 1\n".repeat(1 << 18), 58), "limit of 2000000 values"),
        ("merges.yaml", merges.into(), "limit of 2000000 values"),
        (
            "spec.toml",
            [spec.to_owned(), ranges.collect()].concat().into(),
            "limit of 1000000 values",
        ),
    ] {
        sandbox.write(name, content);
        let ended = capped(&sandbox, 2000, &["problems", name]).expect(2);
        assert!(ended.stderr.contains(limit), "{name}: {}", ended.stderr);
    }
}

#[test]
fn find_prints_each_distinct_call_of_a_long_log_once() {
    let sandbox = Sandbox::new();
    let keys = [8, 16, 24].map(|size| format!("gemm-NN-{size}x8x8-FP32"));
    sandbox.write("model.log", format!("{}\n", keys.join("\n")).repeat(30_000));
    let table = capped(&sandbox, 150, &["find", "model.log"]).expect(0).stdout;
    let shown = table.lines().skip(1).map(|line| line.split(' ').next().unwrap());
    assert_eq!(Vec::from_iter(shown), keys);
}

#[test]
fn a_problem_with_many_rows_is_shown_and_vacuumed() {
    let sandbox = Sandbox::new();
    let rows = (1..=30_000).map(|at| format!("op:n=1,gfx90a68,Tiled,X={at},{at},0\n"));
    let heading = "problem,device,solver,config,time_ms,workspace\n".to_owned();
    sandbox.write("rows.csv", heading + &String::from_iter(rows));
    sandbox.run(&["db-admin", "import", "rows.csv"]).expect(0);
    let table = capped(&sandbox, 80, &["db-admin", "show", "op:n=1"]).expect(0).stdout;
    let configs = table.lines().filter_map(|line| line.split_once("X=")?.1.split(' ').next());
    assert!(configs.map(|it| it.parse::<u32>().unwrap()).eq(1..=30_000));

    sandbox.run(&["db-admin", "prune", "--all"]).expect(0);
    assert_eq!(sandbox.json(&["db-admin", "stats"])[0]["retracted"], 30_000);
    sandbox.run(&["db-admin", "vacuum", "--keep", "0s"]).expect(0);
    assert_eq!(sandbox.json(&["db-admin", "stats"])[0]["retracted"], 0);
}
