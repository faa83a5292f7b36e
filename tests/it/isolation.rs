//! A faulty candidate costs only itself, and workers end with their parent.

use std::fs;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::kernels::Emulated;
use crate::support::{Ended, Sandbox, project_file};

const FAULTS: &str = "tests/fixtures/faults/kernel.toml";

/// `command` gives the `finddb` command on some GPU.
fn survives_every_fault(command: impl Fn(&[&str]) -> Command, timeout: &str) {
    let spec = project_file(FAULTS);
    let hang = format!("it did not end in {}", timeout.replace('s', ".0s"));
    let tune = |more: &[&str]| {
        let mut tune = command(&["tune", &spec, "--json", "--timeout", timeout]);
        Ended::from(tune.args(more).output().unwrap()).expect(0)
    };
    let first = tune(&[]);
    let answer = &first.lines()[0];
    assert_eq!((&answer["config"], &answer["checked"]), (&"VARIANT=quick".into(), &true.into()));
    assert_eq!(answer["measured"], 9);
    for (variant, kind, detail) in [
        ("crashes", "crash", ""),
        ("hangs", "timeout", &hang),
        ("overruns", "wrong", "it wrote element 1000 of `y`, which has 1000"),
        ("writes_half", "wrong", "element 500 of `y` is NaN"),
        ("wrong", "wrong", "element 999 of `y` is 11.0"),
        ("not_a_number", "wrong", "element 7 of `y` is NaN"),
        ("no_compile", "compile", "this variant does not compile"),
    ] {
        let label = format!("VARIANT={variant}: {kind}: ");
        let mut lines = first.stderr.lines().filter(|line| line.contains(&label));
        assert!(lines.next().is_some_and(|it| it.contains(detail)), "{label}\n{}", first.stderr);
        assert_eq!(lines.next(), None);
    }
    let spec_again = command(&["tune", &spec, "--json", "--timeout", "2500ms"]).output().unwrap();
    assert_eq!(Ended::from(spec_again).expect(0).lines()[0]["measured"], 1, "the hang is retried");
    for more in [&[][..], &["--evals", "500"]] {
        let again = &tune(more).lines()[0];
        assert_eq!((&again["config"], &again["measured"]), (&answer["config"], &0.into()));
    }
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn each_fault_is_named_and_costs_one_candidate() {
    let gpu = Emulated::new();
    survives_every_fault(|arguments| gpu.command(arguments), "2s");
}

#[test]
#[ignore = "needs a GPU"]
fn each_fault_is_named_and_costs_one_candidate_needs_gpu() {
    let sandbox = Sandbox::new();
    let command = |arguments: &[&str]| {
        let mut command = sandbox.command(arguments);
        let is_for_driver = |name: &str| {
            ["LD_", "CUDA", "HIP", "ROC"].iter().any(|it| name.starts_with(it))
                || name.ends_with("_LIBRARY")
        };
        command.envs(std::env::vars().filter(|(name, _)| is_for_driver(name)));
        command.env("FINDDB_DEVICE", "gpu");
        command
    };
    survives_every_fault(command, "1s");
}

/// The spec of the faults with other variants, and more keys.
fn write_spec(gpu: &Emulated, variants: &str, more: &str) {
    let spec = fs::read_to_string(project_file(FAULTS)).unwrap();
    let (start, _) = spec.split_once("VARIANT = ").unwrap();
    let start = start.replace("faults.hip", &project_file("tests/fixtures/faults/faults.hip"));
    gpu.sandbox.write("kernel.toml", format!("{more}\n{start}VARIANT = {variants}"));
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn a_compiler_or_a_runtime_that_aborts_costs_one_candidate() {
    let gpu = Emulated::new();
    gpu.device.set("abort_on_fault", 1);
    let option = r#"options = ["-D{'EMULATED_COMPILER_CRASH' if VARIANT == 'wrong' else 'X'}"]"#;
    write_spec(&gpu, r#"["slow", "crashes", "wrong", "quick"]"#, option);
    let ended = gpu.run(&["tune", "kernel.toml", "--json"]).expect(0);
    assert_eq!(ended.lines()[0]["config"], "VARIANT=quick");
    for sign in [
        "VARIANT=wrong: compile: while compiling, the process ended with signal: 6",
        "VARIANT=crashes: crash: the process ended with signal: 6",
        "Memory access fault",
    ] {
        assert!(ended.stderr.contains(sign), "{sign}\n{}", ended.stderr);
    }
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn a_tight_limit_on_runs_leaves_the_compiler_its_time() {
    let gpu = Emulated::new();
    write_spec(&gpu, r#"["quick"]"#, "");
    let ended = gpu.run(&["tune", "kernel.toml", "--timeout", "1ms"]);
    assert!(!ended.stderr.contains("while compiling"), "{}", ended.stderr);
    assert!(gpu.device.calls().iter().any(|call| call.contains("line grid=")), "{ended:?}");
}

/// A living process's parent.
fn parent_of(process: u32) -> Option<u32> {
    let status = fs::read_to_string(format!("/proc/{process}/stat")).ok()?;
    let mut fields = status.rsplit_once(')')?.1.split_whitespace();
    fields.next().filter(|state| *state != "Z")?;
    fields.next()?.parse().ok()
}

#[track_caller]
fn wait_until(condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(60), "it never happened");
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn workers_are_started_by_exec_and_end_with_a_killed_parent() {
    let gpu = Emulated::new();
    let more = r#"reference = "none"
        options = ["-D{'EMULATED_COMPILER_HANG' if VARIANT == 'wrong' else 'X'}"]"#;
    write_spec(&gpu, r#"["hangs", "wrong"]"#, more);
    let mut command = gpu.command(&["tune", "kernel.toml", "--timeout", "100s"]);
    let mut parent = command.stderr(Stdio::null()).spawn().unwrap();
    // One worker is now stuck in a kernel, and another in the compiler.
    let was_called = |sign| gpu.device.calls().iter().any(|call| call.contains(sign));
    wait_until(|| was_called("line grid=") && was_called("EMULATED_COMPILER_HANG"));

    let names = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.file_name());
    let processes = names.filter_map(|name| name.to_str()?.parse().ok());
    let workers: Vec<u32> = processes.filter(|&it| parent_of(it) == Some(parent.id())).collect();
    let command_line = |worker| fs::read_to_string(format!("/proc/{worker}/cmdline")).unwrap();
    let command_lines: Vec<_> = workers.iter().map(command_line).collect();
    parent.kill().unwrap();
    parent.wait().unwrap();
    assert!(workers.len() >= 2, "{workers:?}");
    assert!(command_lines.iter().all(|it| it.ends_with("\0__worker\0")), "{command_lines:?}");
    wait_until(|| workers.iter().all(|&worker| parent_of(worker).is_none()));
}
