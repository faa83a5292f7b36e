use std::io::Write;
use std::process::Stdio;
use std::time::Duration;

use rusqlite::Connection;

use super::{CONV, FIND_DB, admin, read, refusal, with_samples, words};
use crate::support::{Ended, Sandbox};

#[test]
fn imported_rows_answer_and_neither_a_zero_nor_a_repeat_wins() {
    let sandbox = with_samples();
    let shown = sandbox.run(&["db-admin", "import", FIND_DB]).expect(0).stdout;
    assert!(shown.contains("3 records, 5 entries: 4 added, 1 repeats"), "{shown}");
    assert!(shown.contains("with another result") && shown.contains("(line 3)"), "{shown}");

    let answer = &sandbox.json(&["find", CONV, "--device", "gfx90a68", "--mode", "fast"])[0];
    assert_eq!(answer["solver"], "ConvBinWinogradRxSf2x3");
    assert_eq!(answer["time_ms"], 0.25);
}

#[test]
fn a_file_that_has_grown_adds_only_what_it_gained() {
    let sandbox = with_samples();
    admin(&sandbox, "import tunableop_results0.csv");
    let more = "GemmTunableOp_float_NN,nn_8_8_8_ld_8_8_8,Default,0.5\n";
    sandbox.write("grown.csv", read(&sandbox, "tunableop_results0.csv") + more);
    let summary = admin(&sandbox, "import grown.csv");
    assert_eq!([&summary["added"], &summary["known"]], [1, 3]);
}

#[test]
fn a_file_that_names_no_device_gets_a_warning_or_the_one_given() {
    let sandbox = with_samples();
    let import = |more: &str| -> Ended {
        let mut command = sandbox.command(&words(&format!("db-admin import - --json{more}")));
        command.stdin(std::fs::File::open(sandbox.path(FIND_DB)).unwrap()).output().unwrap().into()
    };
    assert!(import("").expect(0).stderr.contains("names no device"));
    assert_eq!(import(" --device gfx906_60").expect(0).lines()[0]["devices"][0], "gfx906_60");
}

#[test]
fn one_bad_file_keeps_all_out() {
    let sandbox = with_samples();
    admin(&sandbox, "import finddb.csv");
    sandbox.write("bad.txt", read(&sandbox, FIND_DB) + "no record\n");
    sandbox.write("empty.txt", "");
    sandbox.write("short.csv", "problem,time_ms\n");
    sandbox.write("array.json", format!("[{}]", read(&sandbox, "finddb.jsonl").replace('\n', ",")));
    for (name, cause) in [
        ("bad.txt", "bad.txt:4: `no record`"),
        ("empty.txt", "it is empty"),
        ("short.csv", "no `solver` column"),
        ("array.json", "a JSON array"),
        ("missing.txt", "cannot read missing.txt"),
        ("user.db", "use `db-admin merge`"),
    ] {
        let message = refusal(&sandbox, &format!("import {FIND_DB} {name}"));
        assert!(message.contains(cause), "{message}");
    }
    assert_eq!(admin(&sandbox, "stats")["measurements"], 2);
}

#[test]
fn what_passes_a_limit_is_refused_by_name() {
    let sandbox = with_samples();
    sandbox.write("long.txt", read(&sandbox, FIND_DB) + &"7".repeat((1 << 20) + 1));
    sandbox.write("deep.json", format!("{{\"results\": {}", "[".repeat(100_000)));
    let mut member = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
    member.write_all(format!("#{}\n", "-".repeat(1 << 19)).as_bytes()).unwrap();
    let mut start = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
    start.write_all(read(&sandbox, FIND_DB).as_bytes()).unwrap();
    sandbox.write(
        "bomb.gz",
        [start.finish().unwrap(), member.finish().unwrap().repeat(4000)].concat(),
    );
    for (name, cause) in [
        ("long.txt", "long.txt:4: the line is longer than the limit of 1 MiB"),
        ("deep.json", "deep.json:1: the JSON nests deeper than the limit of 32 levels"),
        ("bomb.gz", "the decompressed size passes the limit (128 MiB"),
    ] {
        let message = refusal(&sandbox, &format!("import --skip-bad-lines {name}"));
        assert!(message.contains(cause), "{message}");
    }
    assert!(!sandbox.path("user.db").exists());
}

const LONG: u32 = 60_000;

/// Starts a long import into a store of two rows, and waits until some of it is in the file.
fn start_long_import(sandbox: &Sandbox) -> (std::process::Child, Connection) {
    admin(sandbox, "import finddb.csv");
    let line = |batch| {
        let key = format!("8-8-8-1x1-8-8-8-{batch}-0x0-1x1-1x1-0-NCHW-FP32-F");
        format!("{key}=Gemm:1.5,0,miopenConvolutionFwdAlgoGEMM\n")
    };
    sandbox.write("gfx906_60.txt", (1..=LONG).map(line).collect::<String>());
    let mut command = sandbox.command(&words("db-admin import gfx906_60.txt"));
    let mut child = command.stdout(Stdio::null()).spawn().unwrap();
    let file = Connection::open(sandbox.path("user.db")).unwrap();
    while count(&file, "measurement") == 2 {
        assert_eq!(child.try_wait().unwrap(), None);
        std::thread::sleep(Duration::from_millis(1));
    }
    (child, file)
}

fn count(file: &Connection, rows: &str) -> u32 {
    file.query_row(&format!("SELECT count(*) FROM {rows}"), [], |row| row.get(0)).unwrap()
}

#[test]
fn another_writer_gets_in_while_an_import_is_under_way() {
    let sandbox = with_samples();
    let (mut child, file) = start_long_import(&sandbox);
    file.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert!(count(&file, "measurement") < LONG);
    file.execute_batch("COMMIT").unwrap();
    assert_eq!(admin(&sandbox, "import finddb.jsonl")["added"], 2);
    assert!(child.wait().unwrap().success());
    assert_eq!(admin(&sandbox, "stats")["measurements"], LONG + 4);
}

#[test]
fn a_killed_import_shows_nothing_and_a_rerun_completes_it() {
    let sandbox = with_samples();
    let seen = || ["digest", "list"].map(|it| sandbox.json(&["db-admin", it]));
    admin(&sandbox, "import finddb.csv");
    let before = seen();
    let (mut child, file) = start_long_import(&sandbox);
    child.kill().and_then(|()| child.wait()).unwrap();
    assert!(count(&file, "measurement") > 2);
    let stats = admin(&sandbox, "stats");
    assert_eq!([&stats["problems"], &stats["measurements"]], [1, 2]);
    assert_eq!(seen(), before);

    assert_eq!(admin(&sandbox, "import gfx906_60.txt")["added"], LONG);
    assert_eq!(admin(&sandbox, "stats")["measurements"], LONG + 2);
}

#[test]
fn a_pruned_row_stays_away_though_it_was_stored_under_another_files_id() {
    let sandbox = with_samples();
    let more = "GemmTunableOp_float_NN,nn_8_8_8_ld_8_8_8,Default,0.5\n";
    sandbox.write("grown.csv", read(&sandbox, "tunableop_results0.csv") + more);
    admin(&sandbox, "import tunableop_results0.csv grown.csv");
    assert_eq!(admin(&sandbox, "prune --matching FP16")["measurements"], 1);
    admin(&sandbox, "vacuum --keep 0s");
    let summary = admin(&sandbox, "import grown.csv");
    assert_eq!([&summary["added"], &summary["known"], &summary["retracted"]], [0, 3, 1]);
}

#[test]
fn a_line_that_was_cut_or_is_of_another_format_gives_no_config() {
    let sandbox = with_samples();
    let results = read(&sandbox, "tunableop_results0.csv");
    sandbox.write("cut.csv", results.split("7,0.5").next().unwrap());
    let perf = read(&sandbox, "gfx803_36.cd.pdb.txt");
    sandbox.write("both.txt", perf.clone() + &read(&sandbox, FIND_DB));
    for (name, cause) in
        [("cut.csv", "5: the last line has no time"), ("both.txt", "3: this is a find-db's")]
    {
        let message = refusal(&sandbox, &format!("import {name}"));
        assert!(message.contains(&format!("{name}:{cause}")), "{message}");
    }

    sandbox.write("cut.txt", perf.strip_suffix(",1\n").unwrap());
    let shown = sandbox.run(&words("db-admin import cut.txt")).expect(0).stdout;
    assert!(shown.contains("may be cut short: 1 (line 2)"), "{shown}");
    let export = words("db-admin export --format miopen-perf -o -");
    assert!(!sandbox.run(&export).expect(0).stdout.contains("3,2"));

    for (name, lost) in [("hipblaslt_tuning.txt", 2), ("tunableop_untuned0.csv", 2)] {
        let text = read(&sandbox, name);
        sandbox.write("cut.txt", &text[..text.len() - lost]);
        let records =
            |name| admin(&sandbox, &format!("import {name}"))["records"].as_u64().unwrap();
        assert_eq!(records("cut.txt") + 1, records(name), "{name}");
    }
}

#[test]
fn a_folder_gives_its_files_of_results_and_names_the_others() {
    let sandbox = with_samples();
    admin(&sandbox, "import finddb.csv");
    admin(&sandbox, "backup copy.db");
    std::fs::create_dir_all(sandbox.path("nodes/a/.git")).unwrap();
    std::fs::create_dir_all(sandbox.path("nodes/a/.config/miopen")).unwrap();
    for (from, to) in [
        (FIND_DB, &*format!("a/.config/miopen/{FIND_DB}")),
        ("tunableop_results0.csv", "results.csv"),
        ("cache.json", "a/.git/cache.json"),
        ("copy.db", "store.db"),
    ] {
        std::fs::copy(sandbox.path(from), sandbox.path(&format!("nodes/{to}"))).unwrap();
    }
    sandbox.write("nodes/a/x.ufdb.txt.time", "1234");
    sandbox.write("nodes/kernel.o", b"\x7f\0\0\0");
    let ended = sandbox.run(&words("db-admin import nodes --json")).expect(0);
    let files: Vec<_> = ended.lines().iter().map(|it| it["file"].clone()).collect();
    assert_eq!(files, [&*format!("nodes/a/.config/miopen/{FIND_DB}"), "nodes/results.csv"]);
    let others = "4 (a/.git, a/x.ufdb.txt.time, kernel.o, store.db)";
    assert!(ended.stderr.contains(others), "{}", ended.stderr);
    assert_eq!(sandbox.json(&words("db-admin import nodes --format tunableop")).len(), 1);
    assert!(refusal(&sandbox, "import nodes --format t4").contains("none of its files"));
}

#[test]
fn results_tuned_for_another_objective_say_that_time_ranks_them() {
    let sandbox = with_samples();
    for name in ["cache.json", "scale_T4.json"] {
        let shown = |name: &str| sandbox.run(&["db-admin", "import", name]).expect(0).stdout;
        assert!(!shown(name).contains("objective"));
        let text = read(&sandbox, name).replace("\"objective\": \"time", "\"objective\": \"energy");
        let text = text.replace("\"invalidity\"", "\"objectives\": [\"energy\"], \"invalidity\"");
        sandbox.write("other.json", text.replace("[\"time\"]", "[\"energy\"]"));
        assert!(shown("other.json").contains("ranks by time instead: 1 (energy)"), "{name}");
    }
}

#[test]
fn a_device_in_capitals_is_the_same_and_a_member_that_is_not_read_is_named() {
    let sandbox = Sandbox::new();
    let targets = [r#""device": "GFX90A68""#, r#""arch": "Gfx90A", "units": 104"#];
    let row = |it| format!("{{\"problem\": \"{CONV}\", \"solver\": \"A\", \"time\": 1, {it}}}\n");
    sandbox.write("rows.jsonl", targets.map(row).concat());
    let ended = sandbox.run(&words("db-admin import rows.jsonl --json")).expect(0);
    assert_eq!(ended.lines()[0]["devices"], serde_json::json!(["gfx90a68"]));
    assert_eq!(ended.stderr, "warning: rows.jsonl:1: the member `time` is not read\n");
}

#[test]
fn a_remark_on_an_untuned_gemm_is_no_solution() {
    let sandbox = Sandbox::new();
    let gemm = "GemmTunableOp_Half_TN,tn_4_5_6_ld_6_6_4";
    sandbox.write("x.csv", format!("{gemm},checked\n"));
    assert!(refusal(&sandbox, "import x.csv").contains("`checked` is not the name of a solution"));
    sandbox.write("x.csv", format!("{gemm},Gemm_Rocblas_7\n"));
    admin(&sandbox, "import x.csv");
    assert_eq!(admin(&sandbox, "list")["solver"], "Gemm_Rocblas_7");
}
