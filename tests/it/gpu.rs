//! The command on an emulated GPU, which it uses through worker processes.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use crate::mock_hip::MockHip;
use crate::support::{Ended, Sandbox, project_file};

const GEMM: &str = "gemm-NN-24x16x32-FP32";

/// With one solver, and no config but its default, so that there is little to compile.
fn command(sandbox: &Sandbox, mock: &MockHip, arguments: &[&str]) -> Command {
    let mut command = sandbox.command(arguments);
    command.args(["--only-solver", "GemmTiled", "--evals", "1"]);
    command.envs(mock.env()).env_remove("FINDDB_DEVICE");
    command
}

fn run(command: &mut Command) -> Ended {
    command.output().unwrap().into()
}

fn count(mock: &MockHip, function: &str) -> usize {
    mock.calls().iter().filter(|call| call.starts_with(function)).count()
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn a_second_run_leaves_the_device_alone_and_a_new_store_compiles_nothing() {
    let (sandbox, mock) = (Sandbox::new(), MockHip::default());
    let tune = |store| {
        mock.forget_calls();
        let arguments = ["--db", store, "tune", GEMM, "--json"];
        let line = run(&mut command(&sandbox, &mock, &arguments)).expect(0).lines().remove(0);
        assert_eq!((&line["solver"], &line["checked"]), (&"GemmTiled".into(), &true.into()));
        let [compiled, launched] =
            ["hiprtcCompileProgram", "hipModuleLaunchKernel"].map(|name| count(&mock, name));
        (line["source"].as_str().unwrap().to_owned(), compiled, launched > 0)
    };
    assert_eq!(tune("first.db"), ("measured".into(), 3, true));
    assert_eq!(tune("first.db"), ("user".into(), 0, false));
    assert_eq!(tune("second.db"), ("measured".into(), 0, true));
    assert_eq!(mock.complaints(), [""; 0]);
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn a_problem_too_big_for_the_device_is_reported_and_skipped() {
    let (sandbox, mock) = (Sandbox::new(), MockHip::default());
    mock.set("memory", 16 << 20);
    let big = "gemm-NN-2048x2048x32-FP32";
    let ended = run(&mut command(&sandbox, &mock, &["tune", big, GEMM, "--json"])).expect(1);
    assert!(ended.stderr.contains(&format!("skipped {big}: too big")), "{}", ended.stderr);
    let [skipped, tuned] = &ended.lines()[..] else { panic!("{}", ended.stdout) };
    assert!(skipped["solver"].is_null() && skipped["measured"] == 0, "{skipped}");
    assert!(skipped["error"].as_str().unwrap().contains("16777216 are free"), "{skipped}");
    assert_eq!(tuned["checked"], true);

    // This one fits the device, but not the memory that the worker finds free.
    mock.fail("hipMalloc", 2, 2);
    let crowded = "gemm-NN-24x16x64-FP32";
    let table = run(&mut command(&sandbox, &mock, &["tune", big, crowded, GEMM])).expect(1).stdout;
    assert_eq!(table.matches("(too big)").count(), 2, "{table}");
    assert!(table.contains("1 of 3 problems answered"), "{table}");

    mock.fail("nothing", 0, 1);
    run(&mut command(&sandbox, &mock, &["tune", crowded])).expect(0);
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn times_under_other_options_are_recorded_apart() {
    let (sandbox, mock) = (Sandbox::new(), MockHip::default());
    let measures = |flags: &[&str]| {
        let mut command = command(&sandbox, &mock, &["tune", GEMM, "--json"]);
        run(command.args(flags)).expect(0).lines()[0]["measured"] != 0
    };
    let cold = ["--icache-flush", "--rotating", "1MiB"];
    let narrow = ["--kernel-option", "loadGlobalWidth=1"];
    assert_eq!(
        [&[][..], &cold, &narrow, &[], &cold].map(measures),
        [true, true, true, false, false]
    );

    let rows = sandbox.json(&["db-admin", "show", GEMM]);
    let count = |name, value: serde_json::Value| rows.iter().filter(|it| it[name] == value).count();
    assert_eq!((rows.len(), count("icache_flush", true.into())), (3, 1));
    assert_eq!(count("rotating", (1 << 20).into()), 1);
    assert_eq!(count("kernel_options", "loadGlobalWidth=1".into()), 1);
    assert!(rows.iter().all(|it| !it["status"].to_string().contains("outdated")));
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn timing_in_a_model_replays_graphs_and_picks_the_winner_for_cold_weights() {
    let (sandbox, mock) = (Sandbox::new(), MockHip::default());
    let spec = project_file("tests/fixtures/layer/kernel.toml");
    let answer = |device: &str, words: &[&str]| {
        mock.forget_calls();
        let mut command =
            sandbox.command(&[&["--json", "--device", device], words, &[&spec]].concat());
        let line = run(command.envs(mock.env())).expect(0).lines().remove(0);
        let how = if count(&mock, "hipGraphLaunch") > 0 { " in graphs" } else { "" };
        format!("{} {} {}{how}", line["config"], line["time_ms"], line["source"]).replace('"', "")
    };
    assert_eq!(answer("cuda:0", &["tune"]), "HOARDS=1 0.015625 measured");
    assert_eq!(answer("cuda:0", &["find", "--in-model"]), "HOARDS=1 0.015625 stale");
    assert_eq!(answer("cuda:0", &["tune", "--in-model"]), "HOARDS=0 0.03125 measured in graphs");
    assert_eq!(answer("cuda:0", &["tune", "--in-model"]), "HOARDS=0 0.03125 user");
    assert_eq!(answer("cuda:0", &["tune"]), "HOARDS=1 0.015625 user");
    // A device that is only recorded has no way of its own, and must not go by the shorter time.
    assert_eq!(answer("sm_90", &["find"]), "HOARDS=0 0.03125 user");
    assert_eq!(mock.complaints(), [""; 0]);

    let both = sandbox.run(&["tune", GEMM, "--in-model", "--icache-flush"]).expect(2).stderr;
    assert!(both.contains("cannot be combined with the instruction-cache flush"), "{both}");
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn a_gemm_with_no_room_for_copies_of_its_weights_is_timed_plainly() {
    let (sandbox, mock) = (Sandbox::new(), MockHip::default());
    let tune = |memory: u64, more: &[&str]| {
        mock.set("cache", 1 << 20).set("memory", memory);
        let words =
            ["--json", "--device", "cuda:0", "tune", GEMM, "--only-solver", "GemmPipelined"];
        let mut command = sandbox.command(&[&words[..], &["--evals", "1"], more].concat());
        run(command.envs(mock.env()))
    };
    let measured = |memory| tune(memory, &[]).expect(0).lines()[0]["measured"].clone();
    let timings = || {
        let rows = sandbox.json(&["db-admin", "show", GEMM, "--all"]);
        BTreeSet::from_iter(rows.iter().map(|it| it["timing"].as_str().unwrap_or("").to_owned()))
    };
    assert!(tune(3 << 20, &["--in-model"]).expect(1).stderr.contains("too big"));
    assert_eq!([3 << 20; 2].map(measured), [1, 0]);
    assert_eq!(Vec::from_iter(timings()), [""]);
    assert_eq!(measured(1 << 30), 1);
    assert!(timings().contains("in-model"));
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn processes_that_share_a_device_take_turns() {
    let (sandbox, mock) = (Sandbox::new(), MockHip::default());
    sandbox.write(
        "list",
        (1..=12).map(|k| format!("gemm-NN-24x16x{}-FP32\n", 32 * k)).collect::<String>(),
    );
    let children = ["first.db", "second.db"].map(|store| {
        let mut command = command(&sandbox, &mock, &["--db", store, "tune", "list"]);
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    });
    for child in children {
        Ended::from(child.wait_with_output().unwrap()).expect(0);
    }
    assert_eq!(mock.complaints(), [""; 0]);
}

#[test]
#[ignore = "needs hipRTC in FINDDB_TEST_HIP_DIR"]
fn an_architecture_that_hiprtc_does_not_know_is_an_error() {
    let (sandbox, mock) = (Sandbox::new(), MockHip::default());
    mock.set("arch", "gfx950:sramecc+:xnack-");
    let dir = std::env::var_os("FINDDB_TEST_HIP_DIR").expect("FINDDB_TEST_HIP_DIR is not set");
    let mut command = command(&sandbox, &mock, &["tune", GEMM]);
    command.env("FINDDB_HIPRTC_LIBRARY", PathBuf::from(dir).join("libhiprtc.so"));
    let stderr = run(&mut command).expect(2).stderr;
    assert!(stderr.contains("cannot compile for gfx950: it knows "), "{stderr}");
    assert!(!sandbox.path("user.db").exists(), "a candidate was blamed");
}

#[cfg(feature = "hip-sys")]
#[test]
#[ignore = "needs g++ and the HIP headers"]
fn the_functions_that_hip_sys_links_tune_a_problem() {
    let (sandbox, mock) = (Sandbox::new(), MockHip::default());
    let mut command = command(&sandbox, &mock, &["--device", "hip:0", "tune", GEMM, "--json"]);
    // Preloading replaces linked functions. A library opened by name would be the real one.
    command.env_remove("FINDDB_HIP_LIBRARY").env("LD_PRELOAD", &mock.env()[0].1);
    assert_eq!(run(&mut command).expect(0).lines()[0]["checked"], true);
    assert!(count(&mock, "hipModuleLaunchKernel tile") > 0);
    assert_eq!(mock.complaints(), [""; 0]);
}
