//! The real HIP runtime, on a machine with no AMD GPU.

use std::path::PathBuf;

use finddb::{Backend, DeviceChoice, Error, FindDb, Gemm};

use crate::own_process::in_own_process;
use crate::support::{Ended, Sandbox};

const GEMM: &str = "gemm-NN-24x16x32-FP32";
const NO_AMD_GPU: &str = "no device: HIP: no AMD GPU was found: hip";
/// So that an NVIDIA GPU in the machine changes nothing.
const NO_CUDA: (&str, &str) = ("FINDDB_CUDA_LIBRARY", "/nowhere/libcuda.so");

fn newer_runtime() -> String {
    let dir = std::env::var_os("FINDDB_TEST_HIP_DIR").expect("FINDDB_TEST_HIP_DIR is not set");
    PathBuf::from(dir).join("libamdhip64.so").display().to_string()
}

/// An empty `runtime` means the system's, which the `hip-sys` feature links.
fn find(sandbox: &Sandbox, runtime: &str, device: &str) -> Ended {
    let mut command = sandbox.command(&["find", GEMM, "--json"]);
    command.envs([NO_CUDA, ("FINDDB_HIP_LIBRARY", runtime), ("FINDDB_DEVICE", device)]);
    command.output().unwrap().into()
}

#[test]
#[ignore = "needs the system's HIP runtime, another in FINDDB_TEST_HIP_DIR, and no AMD GPU"]
fn the_command_says_that_there_is_no_device_or_uses_the_cpu() {
    // A process that links one release cannot load another.
    let newer = (!cfg!(feature = "hip-sys")).then(newer_runtime);
    for runtime in [""].into_iter().chain(newer.as_deref()) {
        let sandbox = Sandbox::new();
        for device in ["hip:0", "gpu"] {
            let Ended { stdout, stderr, .. } = find(&sandbox, runtime, device).expect(2);
            assert!(stderr.starts_with(&format!("error: {NO_AMD_GPU}")), "{stderr}");
            assert_eq!((&*stdout, stderr.lines().count()), ("", 1), "{stderr}");
        }
        assert!(!sandbox.path("user.db").exists());

        assert_eq!(find(&sandbox, runtime, "").expect(0).lines()[0]["source"], "measured");
        assert_eq!(find(&sandbox, runtime, "cpu").expect(0).lines()[0]["source"], "user");
    }
}

#[test]
fn a_library_that_is_missing_or_is_something_else_is_named() {
    let sandbox = Sandbox::new();
    let stderr = find(&sandbox, "/nowhere/hip.so", "gpu").expect(2).stderr;
    for words in ["HIP: cannot load /nowhere/hip.so", "CUDA: cannot load /nowhere/libcuda.so"] {
        assert!(stderr.contains(words), "{stderr}");
    }
    let stderr = find(&sandbox, "libm.so.6", "hip:0").expect(2).stderr;
    assert!(stderr.contains("libm.so.6 has no hip"), "{stderr}");
}

fn the_library_is_silent_with(runtime: &str) {
    let printed = in_own_process([NO_CUDA, ("FINDDB_HIP_LIBRARY", runtime)], || {
        let builder = FindDb::builder().in_memory().ignore_environment();
        let error = builder.clone().device(DeviceChoice::Hip(0)).open().unwrap_err();
        assert!(matches!(error, Error::NoDevice(_)), "{error}");
        assert!(error.to_string().starts_with(NO_AMD_GPU), "{error}");

        let db = builder.open().unwrap();
        assert_eq!(db.device().backend, Backend::Cpu);
        assert!(db.find(&Gemm::new(24, 16, 32).try_into().unwrap()).unwrap().checked());
    });
    if let Some([stdout, stderr]) = printed {
        let is_harness = |line: &str| line.starts_with("test ") || line == "running 1 test";
        assert!(stdout.lines().all(|line| line.is_empty() || is_harness(line)), "{stdout}");
        assert_eq!(stderr, "");
    }
}

#[test]
#[ignore = "needs the system's HIP runtime, and no AMD GPU"]
fn the_library_falls_back_to_the_cpu_and_prints_nothing() {
    the_library_is_silent_with("");
}

#[cfg(not(feature = "hip-sys"))]
#[test]
#[ignore = "needs a HIP runtime in FINDDB_TEST_HIP_DIR, and no AMD GPU"]
fn the_library_prints_nothing_with_a_newer_runtime_either() {
    the_library_is_silent_with(&newer_runtime());
}
