//! Users' GEMM workloads and the factory's flags, through the command.

use crate::support::{Sandbox, shared};

const INI: &str = "library-file=a.dat\nproblem-identifier=Contraction_l_Alik_Bljk_Cijk_Dijk\n\
    type=Half\nhigh-precision-accumulate=True\nuse-scaleAB=\nproblem-size=24,16,2,32\n\
    a-strides=-1,40,-1\nuse-bias=1\nbias-type-args=Float\nactivation-type=Relu\n";

fn words(text: &str) -> Vec<&str> {
    text.split(' ').collect()
}

#[test]
fn flags_make_problems_or_override_an_ini() {
    let sandbox = Sandbox::new();
    sandbox.write("client.ini", INI);
    let keys = |arguments| sandbox.run(&words(arguments)).expect(0).stdout;
    let expected = "gemm-TN-24x16x32-FP16_batch2_d_lda40_alphaX_betaX_biasFP32_relu\n";
    assert_eq!(keys("problems client.ini"), expected);
    let flags = "problems --problem-identifier TN --type Half --high-precision-accumulate \
        --problem-size 24,16,2,32 --a-strides -1,40 --use-bias 1 --activation-type Relu";
    assert_eq!(keys(flags), expected);
    assert_eq!(
        keys("problems client.ini --problem-size 8,8,1,8 --init-beta Zero --use-bias 0"),
        "gemm-TN-8x8x8-FP16_lda40_alphaX_relu\n"
    );
    for (arguments, cause) in [
        ("problems gemm-NN-4x4x4-FP32 --use-e", "no input takes the factory's flags"),
        ("problems --problem-size 4,4", "--problem-size: `4,4` is not"),
    ] {
        let stderr = sandbox.run(&words(arguments)).expect(2).stderr;
        assert!(stderr.contains(cause), "{stderr}");
    }
}

#[test]
fn a_factory_s_problem_is_tuned_within_its_workspace() {
    let sandbox = Sandbox::new();
    sandbox.write("client.ini", INI);
    let line = sandbox.json(&words("tune client.ini --evals 2")).remove(0);
    assert_eq!((&line["solver"], &line["checked"]), (&"CpuGemmFused".into(), &true.into()));

    let stderr = sandbox.run(&words("find client.ini --max-workspace-size 8")).expect(1).stderr;
    assert!(stderr.contains("within 8 bytes of workspace"), "{stderr}");
    sandbox.run(&words("find client.ini --max-workspace-size 8 --workspace-limit 1M")).expect(0);
    for arguments in ["find client.ini --sparse 1", "find client.ini --sparse 1 --device gfx942130"]
    {
        let stderr = sandbox.run(&words(arguments)).expect(1).stderr;
        assert!(stderr.contains("it has a sparse input"), "{stderr}");
    }
}

#[test]
fn kernel_options_come_from_flags_over_variables() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.command(&words("kernel-options --json --kernel-option maxVGPRs=64"));
    command.env("FINDDB_KERNEL_OPTIONS", "maxVGPRs=8,loadLocalWidth=2");
    let output = command.env("FINDDB_NO_REGISTER_LIMITS", "1").output().unwrap();
    let line = crate::support::Ended::from(output).expect(0).lines().remove(0);
    assert_eq!([&line["maxVGPRs"], &line["maxSGPRs"], &line["loadLocalWidth"]], [640, 1020, 2]);
}

#[test]
#[ignore = "needs ../shared"]
fn every_real_file_gives_its_count() {
    // The list counts Tensile's items before they are expanded.
    let expanded = [
        ("lite_fp16_use_e.yaml", 2 * 3 * 3),
        ("lite_grouped_gemm.yaml", 4),
        ("lite_spmm_fp16.yaml", 15 * (4 * 2 * 2 + 2)),
        ("rocblas_sgemm_example.yaml", 5 * 5 * 3 + 1),
    ];
    let (sandbox, root) = (Sandbox::new(), shared("data/gemm"));
    let sources = std::fs::read_to_string(root.join("SOURCES.tsv")).unwrap();
    let rows: Vec<Vec<_>> = sources.lines().skip(1).map(|row| row.split('\t').collect()).collect();
    assert_eq!(rows.len(), 45);
    for row in rows {
        let special = expanded.iter().find(|(name, _)| row[0].ends_with(name));
        let count = special.map_or(row[5].parse().unwrap(), |it| it.1);
        let ended = sandbox.run(&["problems", root.join(row[0]).to_str().unwrap()]).expect(0);
        assert_eq!(ended.stdout.lines().count(), count, "{}", row[0]);
        assert!(!ended.stderr.contains("passed over"), "{}", ended.stderr);
    }
    let profile = root.join("rocblas-bench/onnx_bert_profile.log");
    let lines = sandbox.json(&["problems", profile.to_str().unwrap()]);
    let call = serde_json::json!({ "problem": "gemm-TN-1024x4096x1024-FP32", "primitive": "gemm", "calls": 970 });
    assert!(lines.contains(&call));
}

#[test]
#[ignore = "needs a GPU"]
fn show_gives_the_registers_that_a_limit_refuses_needs_gpu() {
    let sandbox = Sandbox::new();
    let tune = |flags: &str| {
        let arguments = format!(
            "tune gemm-NN-256x256x256-FP32 --device gpu --only-solver GemmTiled --evals 1 {flags}"
        );
        // The vendor's libraries may need the real environment.
        let mut command = sandbox.command(&words(arguments.trim()));
        command.envs(std::env::vars_os().filter(|(name, _)| name != "FINDDB_DB"));
        crate::support::Ended::from(command.output().unwrap())
    };
    tune("").expect(0);
    let row = sandbox.json(&words("db-admin show gemm-NN-256x256x256-FP32")).remove(0);
    let registers = row["registers"].as_u64().unwrap();
    assert!(registers > 8 && row["shared_memory"].as_u64() > Some(0), "{row}");

    let low = format!("--kernel-option maxVGPRs={}", registers - 1);
    let stderr = tune(&low).expect(1).stderr;
    assert!(stderr.contains(&format!("uses {registers} vector registers")), "{stderr}");
    tune(&format!("{low} --no-register-limits")).expect(0);
}
