use serde_json::{Value, json};

use super::{CONV, FIND_DB, admin, read, refusal, with_samples, words};
use crate::support::Sandbox;

#[test]
fn a_folder_gets_the_name_that_the_tool_expects() {
    for (name, format, expected) in [
        (FIND_DB, "miopen-find", FIND_DB),
        ("gfx803_36.OpenCL.fdb.txt", "miopen-find", "gfx803_36.OpenCL.fdb.txt"),
        ("gfx803_36.cd.pdb.txt", "miopen-perf", "gfx803_36.cd.pdb.txt"),
        ("gfx942130.HIP.3_5_2_0a1b.udb.txt", "miopen-perf", "gfx942130.HIP.3_5_2_0a1b.udb.txt"),
        ("gfx942130.HIP.3_5_2_0a1b.udb.txt", "miopen-perf-sqlite", "gfx942130.db"),
        ("tunableop_results0.csv", "tunableop", "tunableop_results0.csv"),
    ] {
        let sandbox = with_samples();
        admin(&sandbox, &format!("import {name}"));
        let export = format!("export --format {format} -o out/");
        assert_eq!(admin(&sandbox, &export)["file"], format!("out/{expected}"));
        assert!(refusal(&sandbox, &export).contains("--force replaces it"));
        assert_eq!(sandbox.path("out").read_dir().unwrap().count(), 1);
    }
}

#[test]
fn solvers_that_the_tool_does_not_know_are_left_out_and_named() {
    let sandbox = with_samples();
    sandbox.write("own.csv", format!("problem,device,solver,time_ms\n{CONV},gfx90a68,Ours,0.01"));
    admin(&sandbox, &format!("import {FIND_DB} own.csv"));
    let export = words("db-admin export --format miopen-find --usable-only --matching 56-56 -o -");
    let ended = sandbox.run(&export).expect(0);
    assert_eq!(
        ended.stdout,
        format!(
            "{CONV}=ConvBinWinogradRxSf2x3:0.25,0,miopenConvolutionFwdAlgoWinograd;\
             GemmFwdRest:1.5,7225344,miopenConvolutionFwdAlgoGEMM\n"
        )
    );
    for line in ["that MIOpen does not know: 1 (Ours)", "infinite times: 1", FIND_DB] {
        assert!(ended.stderr.contains(line), "{}", ended.stderr);
    }
}

#[test]
fn results_of_miopens_solvers_are_exported_wherever_they_were_measured() {
    let sandbox = Sandbox::new();
    let key = CONV.replace("FP32-F", "FP32-W_g2");
    let rows = [
        "ConvOclBwdWrW2<4>,\"1,2\",0.75,",
        "ConvOclBwdWrW2<4>,\"1,4\",0.5,",
        "GemmWrwUniversal,,2,",
        "ConvAsmBwdWrW3x3,tile=4,3,",
        "ConvBinWinogradRxS,,0.1,",
        "ConvBinWinogradRxS,,,wrong",
    ];
    let rows = rows.map(|row| format!("{key},gfx90a68,{row}\n")).concat();
    sandbox.write("own.csv", format!("problem,device,solver,config,time_ms,failure\n{rows}"));
    admin(&sandbox, "import own.csv");

    assert_eq!(admin(&sandbox, "export --format miopen-find -o find")["left_out"], 3);
    let algorithm = "miopenConvolutionBwdWeightsAlgo";
    assert_eq!(
        read(&sandbox, "find"),
        format!(
            "{key}=ConvOclBwdWrW2<4>:0.5,0,{algorithm}Direct;GemmWrwUniversal:2.0,0,{algorithm}GEMM;\
             ConvAsmBwdWrW3x3:3.0,0,{algorithm}Direct\n"
        )
    );
    assert_eq!(admin(&sandbox, "export --format miopen-perf -o perf")["left_out"], 5);
    assert_eq!(
        read(&sandbox, "perf"),
        "2x64x56x56x1x3x3x1x64x32x1x1x0x1x1x0x1x1x0x0x2xNCHWxFP32xW=ConvOclBwdWrW2<4>:1,4\n"
    );
}

#[test]
fn one_file_holds_one_device_and_one_build() {
    let sandbox = with_samples();
    sandbox.write("newer.csv", read(&sandbox, "tunableop_results0.csv").replace("2.9.1", "2.11.0"));
    admin(&sandbox, &format!("import {FIND_DB} gfx803_36.OpenCL.fdb.txt"));
    admin(&sandbox, "import tunableop_results0.csv newer.csv");

    assert!(
        refusal(&sandbox, "export --format miopen-find -o x").contains("gfx803_36\n  gfx90a68")
    );
    assert_eq!(admin(&sandbox, "export --format miopen-find -o gfx803_36.txt")["entries"], 3);
    assert_eq!(admin(&sandbox, "export --format miopen-find -o x --device gfx90a68")["entries"], 4);
    assert!(refusal(&sandbox, "export --format tunableop -o x").contains("--toolchain"));
    admin(&sandbox, "export --format tunableop -o x --toolchain 2.11");
    assert!(read(&sandbox, "x").starts_with("Validator,PT_VERSION,2.11.0\n"));
}

#[test]
fn of_several_files_the_fastest_usable_result_is_exported() {
    let sandbox = with_samples();
    let text = read(&sandbox, "tunableop_results0.csv");
    sandbox.write("other.csv", text.replace("411,0.0125", "5,0.01").replace("-77,0.5", "6,0"));
    admin(&sandbox, "import tunableop_results0.csv other.csv");
    assert_eq!(admin(&sandbox, "export --format tunableop -o x")["left_out"], 2);
    let merged = read(&sandbox, "x");
    assert!(merged.contains(",Gemm_Hipblaslt_5,0.01\n") && merged.contains(",Gemm_Rocblas_-77,"));
}

#[test]
fn untuned_problems_are_exported_until_they_have_a_result() {
    let sandbox = with_samples();
    assert_eq!(admin(&sandbox, "import tunableop_untuned0.csv --device gfx942")["untuned"], 2);
    assert_eq!(admin(&sandbox, "export --format tunableop-untuned -o x")["entries"], 2);
    admin(&sandbox, "import tunableop_results0.csv");
    admin(&sandbox, "export --format tunableop-untuned -o x");
    assert_eq!(
        read(&sandbox, "x"),
        "GemmStridedBatchedTunableOp_tf32_NT,nt_16_8_4_B_3_ld_20_8_16\n"
    );
}

#[test]
fn tunableop_s_dynamic_sizes_come_back_and_its_offline_tuner_gets_only_what_it_runs() {
    let sandbox = Sandbox::new();
    let results = "Validator,PT_VERSION,2.15.0\n\
        GemmTunableOp_Half_TN,tn_64_*_32_ld_32_32_64,Gemm_Hipblaslt_7,0.012\n";
    sandbox.write("results.csv", results);
    let biased = "GemmAndBiasTunableOp_Half_TN,tn_4_5_6_ld_6_6_4\n";
    sandbox
        .write("untuned.csv", format!("{biased}GemmAndBiasTunableOp_Half_NN,nn_4_5_6_ld_4_6_4\n"));
    admin(&sandbox, "import results.csv untuned.csv");
    admin(&sandbox, "export --format tunableop -o x");
    assert_eq!(read(&sandbox, "x"), results);
    assert_eq!(admin(&sandbox, "export --format tunableop-untuned -o x")["left_out"], 1);
    assert_eq!(read(&sandbox, "x"), biased);
}

#[test]
fn hipblaslt_gets_a_pinned_row_first_and_a_note_on_problems_that_its_key_merges() {
    let sandbox = with_samples();
    let text = read(&sandbox, "hipblaslt_tuning.txt");
    let row = text.lines().nth(2).unwrap();
    let rival = row.replace("12.5,3011", "20,3012");
    let biased = row.replace("none,0,f32_r,12.5,3011", "none,1,f32_r,13,3013");
    let start: Vec<_> = text.lines().take(3).collect();
    sandbox.write("in.txt", format!("{}\n{rival}\n{biased}\n", start.join("\n")));
    admin(&sandbox, "import in.txt");
    let pin = "pin hipBLASLt gemm-TN-96x48x32-BF16 --config solution_index=3012";
    admin(&sandbox, &format!("{pin} --device gfx950100"));
    let summary = admin(&sandbox, "export --format hipblaslt -o x");
    assert!(summary["details"][0]["what"].as_str().unwrap().contains("cannot tell from another"));
    let written = read(&sandbox, "x");
    assert_eq!(written.lines().skip(2).step_by(2).collect::<Vec<_>>(), [&rival, row, &biased]);
}

#[test]
fn kernel_tuner_gets_the_product_s_name() {
    let sandbox = Sandbox::new();
    let header = "problem,device,product,solver,config,time_ms";
    sandbox.write("own.csv", format!("{header}\nblur:r=1,sm_90-132,NVIDIA H200,blur,tile=4,0.5\n"));
    admin(&sandbox, "import own.csv");
    admin(&sandbox, "export --format kernel-tuner -o x");
    assert!(read(&sandbox, "x").contains(r#""device_name": "NVIDIA H200""#));
}

#[test]
fn a_name_chooses_the_compression() {
    let sandbox = with_samples();
    admin(&sandbox, "import finddb.jsonl");
    for (name, magic) in [("x.gz", &b"\x1f\x8b"[..]), ("x.bz2", b"BZh"), ("x.xz", b"\xfd7zXZ")] {
        admin(&sandbox, &format!("export --format csv -o {name}"));
        assert!(std::fs::read(sandbox.path(name)).unwrap().starts_with(magic));
        assert_eq!(admin(&sandbox, &format!("import {name}"))["known"], 2);
    }
}

#[test]
fn an_export_that_fails_replaces_nothing() {
    let sandbox = with_samples();
    admin(&sandbox, "import finddb.csv");
    let before = read(&sandbox, FIND_DB);
    let message = refusal(&sandbox, &format!("export --format miopen-find -o {FIND_DB}"));
    assert!(message.contains("nothing to export") && message.contains("Split"), "{message}");
    assert_eq!(read(&sandbox, FIND_DB), before);
    assert!(refusal(&sandbox, "export --format csv -o user.db").contains("is a finddb store"));
    assert_eq!(admin(&sandbox, "stats")["measurements"], 2);
}

#[test]
fn names_stay_text_in_sql_in_a_spreadsheet_and_on_the_terminal() {
    let sandbox = Sandbox::new();
    let mut names =
        ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1", "a,=1", "a;=1", "a\n=1", "1e5"].to_vec();
    names.extend(["'quoted", "a\"b", "x'); DROP TABLE measurement; --", "\u{1b}[2J"]);
    let row = |name| json!({ "problem": CONV, "arch": name, "solver": name, "note": name });
    sandbox.write("in.jsonl", names.iter().map(|it| format!("{}\n", row(it))).collect::<String>());
    let shown = sandbox.run(&words("db-admin import in.jsonl")).expect(0).stdout;
    assert!(shown.contains(r"\u{1b}[2J") && !shown.contains('\u{1b}'), "{shown}");

    admin(&sandbox, "export --format csv -o out.csv");
    let mut is_quoted = false;
    let csv = read(&sandbox, "out.csv");
    for cell in csv.split(|c| {
        is_quoted ^= c == '"';
        !is_quoted && ",;\t\n".contains(c)
    }) {
        let text = cell.trim_start_matches('"').trim_start();
        assert!(!text.starts_with(['=', '+', '-', '@']) && text != "1e5", "{cell}");
    }

    admin(&sandbox, "import out.csv --db copy.db");
    let export = words("db-admin export --format jsonl -o - --db copy.db");
    let rows = sandbox.run(&export).expect(0).lines();
    let solver = |row: &Value| row["solver"].as_str().unwrap().to_owned();
    names.iter_mut().for_each(|name| *name = name.trim());
    names.sort_unstable();
    assert_eq!(rows.iter().map(solver).collect::<Vec<_>>(), names);
}

#[test]
fn a_formula_stays_out_of_a_format_that_cannot_quote_it() {
    let sandbox = with_samples();
    sandbox.write("in.csv", read(&sandbox, "tunableop_results0.csv").replace("Default", "=1+1"));
    admin(&sandbox, "import in.csv");
    let summary = admin(&sandbox, "export --format tunableop -o out.csv");
    assert_eq!(summary["details"][0]["examples"], json!(["=1+1"]));
    assert!(!read(&sandbox, "out.csv").contains("=1+1"));
}
