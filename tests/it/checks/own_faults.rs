//! What the machine or the user did is never stored as a config's failure.

use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use super::*;

const TUNE: &[&str] = &["tune", "bench.toml", "--json"];

fn program(script: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("bench.sh", script);
    let spec = "name = 'bench'\ncommand = ['sh', 'bench.sh', '{X}']\nparameters.X = [2, 1]";
    sandbox.write("bench.toml", spec);
    sandbox
}

#[test]
fn a_program_is_tried_again_once_there_is_a_temporary_directory() {
    let sandbox = program("echo $1");
    let ended: Ended = sandbox.command(TUNE).env("TMPDIR", "missing").output().unwrap().into();
    assert!(ended.stderr.contains("cannot write to the temporary directory"), "{ended:?}");
    assert_eq!(outcome(sandbox.run(TUNE)).0["config"], "X=1");
}

#[test]
fn a_program_is_tried_again_once_its_header_is_there() {
    let sandbox = program(
        "if [ $1 = 1 ] && [ ! -f fast.h ]; then
            echo 'a.c:1: fatal error: fast.h: No such file or directory' >&2
            echo 'compilation terminated.' >&2; exit 1
        fi; echo $1",
    );
    let ended = sandbox.run(TUNE);
    assert!(ended.stderr.contains("fast.h"), "{ended:?}");
    assert_eq!(ended.lines()[0]["config"], "X=2");
    sandbox.write("fast.h", "");
    assert_eq!(outcome(sandbox.run(TUNE)).0["config"], "X=1");
}

#[test]
fn a_suspended_tuner_is_no_timeout() {
    let sandbox = program(
        "if [ $1 = 1 ] && mkdir started 2>/dev/null; then
            until [ -f resumed ]; do sleep 0.02; done
        fi; echo $1",
    );
    let mut command = sandbox.command(TUNE);
    command.arg("--timeout=2s").stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut tuner = command.spawn().unwrap();
    while !sandbox.path("started").exists() && tuner.try_wait().unwrap().is_none() {
        std::thread::sleep(Duration::from_millis(5));
    }
    kill_process(Pid::from_child(&tuner), Signal::STOP).unwrap();
    std::thread::sleep(Duration::from_millis(2200));
    kill_process(Pid::from_child(&tuner), Signal::CONT).unwrap();
    sandbox.write("resumed", "");
    assert_eq!(outcome(tuner.wait_with_output().unwrap().into()).0["config"], "X=1");
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn a_missing_header_is_an_error_and_no_failure_of_a_config() {
    emulated(|sandbox, run| {
        sandbox.write("fill.hip", "#include <absent.h>\n__global__ void fill(int* y) { *y = 3; }");
        let spec = "source = 'fill.hip'\nkernel = 'fill'\ngrid = 1\nblock = 1
            arguments = [{ name = 'y', type = 'int', size = 1, access = 'out' }]";
        sandbox.write("kernel.toml", spec);
        let ended = run(&["tune", "kernel.toml"]);
        assert!(ended.code != Some(0) && ended.stderr.contains("absent.h"), "{ended:?}");
        assert!(ended.stderr.contains("nothing is stored for it"), "{ended:?}");
        assert!(!ended.stderr.contains(": compile: "), "{ended:?}");
    });
}
