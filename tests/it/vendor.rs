//! The vendors' GEMM libraries as solvers: rocBLAS and hipBLASLt emulated, and cuBLASLt on a real GPU.

use std::collections::BTreeSet;
use std::ffi::OsStr;

use serde_json::Value;

use crate::mock_hip::MockHip;
use crate::support::{Ended, Sandbox};

const GEMM: &str = "gemm-TN-24x16x32-FP32_batch2_lda40_alphaX_beta1";

const PLAIN: &str = "gemm-TN-24x16x32-FP32";
const BIASED: &str = "gemm-TN-24x16x32-FP32_biasFP32";

struct Machine {
    sandbox: Sandbox,
    mock: MockHip,
}

impl Machine {
    fn new() -> Self {
        Self { sandbox: Sandbox::new(), mock: MockHip::default() }
    }

    fn run_with(&self, library: &OsStr, solver: &str, arguments: &[&str]) -> Ended {
        let mut command = self.sandbox.command(arguments);
        command.envs(self.mock.env()).env("FINDDB_VENDOR_LIBRARY", library);
        command.env("FINDDB_DEVICE", "hip:0").args(["--only-solver", solver, "--json"]);
        command.output().unwrap().into()
    }

    fn answer(&self, solver: &str, arguments: &[&str]) -> Value {
        self.run_with(self.mock.library().as_ref(), solver, arguments).expect(0).lines().remove(0)
    }

    fn export(&self, format: &str) -> Vec<String> {
        _ = std::fs::remove_file(self.sandbox.path("out.txt"));
        self.sandbox.run(&["db-admin", "export", "--format", format, "-o", "out.txt"]).expect(0);
        let text = std::fs::read_to_string(self.sandbox.path("out.txt")).unwrap();
        text.lines().map(|line| line.trim().to_owned()).collect()
    }

    /// The arguments of each call of a function since the last time of asking.
    fn take_calls(&self, function: &str) -> BTreeSet<String> {
        let calls = self.mock.calls();
        self.mock.forget_calls();
        let start = format!("{function} ");
        calls.iter().filter_map(|it| it.strip_prefix(&start)).map(String::from).collect()
    }
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn the_fastest_solution_of_rocblas_wins_in_every_process_until_the_library_changes() {
    let machine = Machine::new();
    machine.mock.set("solutions", 12);
    let answer = |arguments: &[&str]| machine.answer("GemmRocblas", arguments);
    let tuned = answer(&["tune", GEMM, "--evals", "256"]);
    assert_eq!(tuned["config"], "VERSION=4.3.0,SOLUTION=600,WORKSPACE=32", "{tuned}");
    assert_eq!(tuned["checked"], true);
    assert_eq!(machine.take_calls("rocblas_gemm_strided_batched_ex").len(), 1 + 12);
    assert_eq!(answer(&["find", GEMM])["source"], "user");

    // Normal mode times the stored winner again, in a process whose list has another order.
    let again = answer(&["find", GEMM, "--mode", "normal"]);
    assert_eq!(again["config"], tuned["config"]);
    assert_eq!(machine.take_calls("rocblas_gemm_strided_batched_ex"), ["600".into()].into());

    machine.mock.set("rocblas_version", "4.4.1");
    let found = answer(&["find", GEMM]);
    assert_eq!(
        (&found["source"], &found["params"]["VERSION"]),
        (&"measured".into(), &"4.4.1".into())
    );
    assert_eq!(machine.mock.complaints(), [""; 0]);
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn rocblas_gets_tf32_only_where_the_problem_allows_it() {
    let machine = Machine::new();
    for (key, expected) in [("gemm-TN-24x16x32-FP32_tf32", true), (PLAIN, false)] {
        machine.answer("GemmRocblas", &["find", key]);
        let calls = machine.take_calls("rocblas_gemm_strided_batched_ex");
        assert!(!calls.is_empty() && calls.iter().all(|it| it.ends_with("xf32") == expected));
    }
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn a_library_that_is_off_or_missing_or_has_no_kernels_for_the_gpu_is_no_solver() {
    let machine = Machine::new();
    machine.mock.set("arch", "gfx1100");
    for library in ["none".into(), "no-such-library.so".into(), machine.mock.library()] {
        for solver in ["GemmRocblas", "GemmHipblasLt"] {
            let ended = machine.run_with(library.as_ref(), solver, &["find", GEMM]);
            let line = ended.expect(1).lines().remove(0);
            assert!(line["solver"].is_null() && line["measured"] == 0, "{line}");
        }
    }
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn hipblaslt_starts_from_its_heuristic_and_runs_epilogues() {
    let machine = Machine::new();
    let found = machine.answer("GemmHipblasLt", &["find", GEMM]);
    assert_eq!(found["params"]["SOLUTION"], 17, "{found}");
    for key in [GEMM, "gemm-NT-24x16x32-FP32_biasFP32_relu"] {
        let tuned = machine.answer("GemmHipblasLt", &["tune", key]);
        assert_eq!(tuned["config"], "VERSION=100201-0a1b2c3d,SOLUTION=600,WORKSPACE=32");
        assert_eq!(tuned["checked"], true);
    }
    assert_eq!(machine.mock.complaints(), [""; 0]);
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn tuning_fills_the_gaps_in_a_tunableop_file_of_the_same_build() {
    let machine = Machine::new();
    machine.answer("GemmHipblasLt", &["tune", BIASED]);
    machine.answer("GemmRocblas", &["tune", PLAIN]);
    let ours = [
        "GemmTunableOp_float_TN,tn_24_16_32_ld_32_32_24,Gemm_Rocblas_600,1",
        "GemmAndBiasTunableOp_float_TN,tn_24_16_32_ld_32_32_24,Gemm_Hipblaslt_600,1",
    ];
    let known = [
        "Validator,GCN_ARCH_NAME,gfx90a",
        "Validator,HIPBLASLT_VERSION,100201-0a1b2c3d",
        "Validator,ROCBLAS_VERSION,4.3.0",
    ];
    assert_eq!(machine.export("tunableop"), [&known[..], &ours].concat());

    let theirs = [
        "Validator,PT_VERSION,2.9.1",
        "Validator,GCN_ARCH_NAME,gfx90a:sramecc+:xnack-",
        "Validator,HIPBLASLT_VERSION,100201-0a1b2c3d",
        "Validator,HIP_VERSION,702",
        "Validator,ROCBLAS_VERSION,5.2.0",
        "GemmTunableOp_Half_NN,nn_8_8_8_ld_8_8_8,Gemm_Hipblaslt_5,0.5",
    ];
    machine.sandbox.write("theirs.csv", theirs.join("\n") + "\n");
    machine.sandbox.run(&["db-admin", "import", "theirs.csv"]).expect(0);
    // This PyTorch has another rocBLAS, whose index 600 may be another kernel.
    assert_eq!(machine.export("tunableop"), [&theirs[..], &ours[1..]].concat());
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn winners_of_hipblaslt_export_to_its_tuning_file() {
    let machine = Machine::new();
    let keys = [BIASED, "gemm-NT-24x16x32-FP32_batch2_lda40_beta1_tf32"];
    for key in keys {
        machine.answer("GemmHipblasLt", &["tune", key]);
    }
    let lines = machine.export("hipblaslt");
    assert_eq!((&*lines[0], lines.len()), ("Git Version: 0a1b2c3d", 1 + 2 * keys.len()));
    let biased = "T,N,0,1,24,16,32,1,32,768,0,32,512,24,384,24,384,f32_r,f32_r,f32_r,f32_r,f32_r,\
                  0,0,0,0,0,none,1,f32_r,0,0.0,0.0,1000,600,gfx90a,2";
    assert!(lines.iter().any(|line| line == biased), "{lines:#?}");

    // The reader, which real files have tested, takes the rows for the same problems.
    machine.sandbox.run(&["db-admin", "import", "out.txt", "--db", "other.db"]).expect(0);
    let listed = machine.sandbox.run(&["db-admin", "list", "--db", "other.db"]).expect(0).stdout;
    assert!(keys.iter().all(|key| listed.contains(key)), "{listed}");
}

#[test]
#[ignore = "needs an NVIDIA GPU and cuBLASLt"]
fn cublas_lt_runs_every_kind_of_gemm_that_it_takes_needs_gpu() {
    let sandbox = Sandbox::new();
    let keys = [
        GEMM,
        "gemm-NN-512x256x1024-FP32_tf32",
        "gemm-NT-136x72x264-FP64",
        "gemm-TN-1280x16x8192-BF16",
        "gemm-TN-256x128x512-FP16_biasFP16_gelu",
    ];
    let mut command = sandbox.command(&["tune", "--evals", "20", "--only-solver", "GemmCublasLt"]);
    command.args(keys).arg("--json").env("FINDDB_DEVICE", "cuda:0");
    command.envs(std::env::vars().filter(|(name, _)| name == "LD_LIBRARY_PATH"));
    let lines = Ended::from(command.output().unwrap()).expect(0).lines();
    assert_eq!(lines.len(), keys.len());
    assert!(lines.iter().all(|line| line["checked"] == true), "{lines:?}");
}
