//! vLLM's and SGLang's config files for mixture-of-experts layers.

use std::path::Path;
use std::process::Command;

use finddb::{Config, DeviceChoice, FindDb, Problem, Progress, Settings, Solver, Solvers, Space};
use serde_json::{Value, json};

use super::{admin, read, refusal, with_samples, words};
use crate::support::{Sandbox, shared};

const SAMPLE: &str = "E=6,N=640,device_name=Example_GPU.json";
const TILE: &str = r#""BLOCK_SIZE_M":16,"BLOCK_SIZE_N":64,"BLOCK_SIZE_K":128,"GROUP_SIZE_M":1"#;

fn compact(sandbox: &Sandbox, name: &str) -> String {
    read(sandbox, name).replace(['\n', ' '], "")
}

/// Returns the examples of the summary's detail whose text has `words`.
fn examples(summary: &Value, words: &str) -> Value {
    let mut details = summary["details"].as_array().unwrap().iter();
    let detail = details.find(|it| it["what"].as_str().unwrap().contains(words));
    detail.map_or(Value::Null, |it| it["examples"].clone())
}

#[test]
fn a_file_answers_and_comes_back_in_its_own_order() {
    let sandbox = with_samples();
    assert_eq!(admin(&sandbox, &format!("import {SAMPLE}"))["format"], "vllm-moe");
    let answer = &sandbox.json(&words("find moe:E=6,N=640,tokens=48 --device Example_GPU"))[0];
    assert!(answer["config"].to_string().contains("32"), "{answer}");
    admin(&sandbox, "export --format vllm-moe -o out/");
    assert_eq!(read(&sandbox, &format!("out/{SAMPLE}")), read(&sandbox, SAMPLE));

    sandbox.write("x.json", read(&sandbox, SAMPLE));
    assert!(refusal(&sandbox, "import x.json").contains("--problem moe:"));
    assert_eq!(admin(&sandbox, "import x.json --problem moe:E=2,N=8 --device gfx942")["added"], 3);
}

#[test]
fn each_host_gets_the_other_s_configs_under_its_own_names() {
    let sandbox = Sandbox::new();
    let name =
        |shape| format!("E=8,N=64,device_name=GPU,dtype=fp8_w8a8,block_shape={shape}_down.json");
    let entries = format!(r#""1": {{{TILE}, "SPLIT_K": 1}}, "4": null"#);
    sandbox.write(&name("[128,64]"), format!(r#"{{"triton_version": "3.5.1", {entries}}}"#));
    assert_eq!(admin(&sandbox, "import .")["skipped"], 1);
    assert_eq!(admin(&sandbox, "export --format sglang-moe -o out/")["left_out"], 0);
    let written = compact(&sandbox, &format!("out/configs/triton_3_5_1/{}", name("[128, 64]")));
    assert_eq!(written, format!(r#"{{"1":{{{TILE}}}}}"#));

    assert_eq!(admin(&sandbox, "import out --db other.db")["format"], "sglang-moe");
    let back = admin(&sandbox, "export --format vllm-moe -o back/ --db other.db");
    assert_eq!(back["expected_name"], name("[128,64]"));
    assert!(
        read(&sandbox, back["file"].as_str().unwrap()).contains(r#""triton_version": "3.5.1""#)
    );
}

#[test]
fn measured_winners_are_exported_in_order_of_their_token_counts() {
    let sandbox = Sandbox::new();
    let rows = [(16, 8, 0.2), (16, 4, 0.1), (2, 2, 0.1)].map(|(tokens, warps, ms)| {
        let problem = format!("moe:E=8,N=64,hidden=512,tokens={tokens}");
        format!("\"{problem}\",sm_90-132,NVIDIA H200 NVL,mine,num_warps={warps},{ms}\n")
    });
    sandbox.write(
        "own.csv",
        format!("problem,device,product,solver,config,time_ms\n{}", rows.concat()),
    );
    admin(&sandbox, "import own.csv");
    let summary = admin(&sandbox, "export --format vllm-moe -o out/");
    let name = "E=8,N=64,device_name=NVIDIA_H200.json";
    let written = compact(&sandbox, &format!("out/{name}"));
    assert_eq!(written, r#"{"2":{"num_warps":2},"16":{"num_warps":4}}"#);
    assert_eq!(examples(&summary, "kernel may fail"), json!([name]));
    assert_eq!(examples(&summary, "far-off"), json!([name]));
}

#[test]
fn a_file_that_joins_both_hosts_entries_is_named() {
    let (sandbox, name) = (Sandbox::new(), "E=8,N=64,device_name=GPU.json");
    let joined = |format, tokens| {
        sandbox.write(name, format!(r#"{{"{tokens}": {{{TILE}}}}}"#));
        admin(&sandbox, &format!("import {name} --format {format}"));
        examples(&admin(&sandbox, &format!("export --format vllm-moe -o {tokens}/")), "join")
    };
    assert_eq!(joined("vllm-moe", 16), Value::Null);
    assert_eq!(joined("sglang-moe", 64), json!([name]));
}

#[test]
fn the_other_host_gets_all_of_a_file_or_none() {
    let name = |size| format!("E=8,N={size},device_name=GPU.json");
    for unfit in [r#""USE_TMA": false"#, r#""num_warps": 4"#, &format!(r#"{TILE}, "SPLIT_K": 2"#)] {
        let sandbox = Sandbox::new();
        let whole = [16, 128, 1024].map(|tokens| format!(r#""{tokens}": {{{TILE}}}"#)).join(",");
        sandbox.write(&name(1), format!("{{{whole}}}"));
        sandbox.write(&name(2), format!(r#"{{{whole}, "512": {{{unfit}}}}}"#));
        admin(&sandbox, "import . --format vllm-moe");
        let summary = admin(&sandbox, "export --format sglang-moe -o out/");
        assert_eq!([&summary["entries"], &summary["left_out"]], [3, 4]);
        assert_eq!(examples(&summary, "import --format"), json!([name(2)]));
        assert_eq!(examples(&summary, "far-off"), Value::Null);
        assert!(!sandbox.path(&format!("out/{}", name(2))).exists());
    }
}

#[test]
fn sglang_s_files_are_known_outside_its_folders_and_keep_their_nulls() {
    for (name, entries) in [
        ("N=8,K=64,device_name=GPU,dtype=fp8_w8a8_channelwise.json", r#""1":null,"64":{@}"#),
        ("N=8,K=64,device_name=GPU,dtype=bf16_fp32.json", r#""1":{@,"SPLIT_K":4}"#),
        ("E=8,N=64,device_name=GPU_down.json", r#""1":{@,"USE_TMA":true}"#),
    ] {
        let (sandbox, text) = (Sandbox::new(), format!("{{{}}}", entries.replace('@', TILE)));
        sandbox.write(name, &text);
        assert_eq!(admin(&sandbox, "import .")["format"], "sglang-moe");
        admin(&sandbox, "export --format sglang-moe -o out/");
        assert_eq!(compact(&sandbox, &format!("out/{name}")), text);
        assert!(refusal(&sandbox, "export --format vllm-moe -o out/").contains("other tool"));
    }
}

#[test]
fn sglang_s_folders_are_named_by_numbers_alone() {
    for (version, folder) in [
        ("3.6.0+git1234", "configs/triton_3_6_0/"),
        ("3.7.0rc1", "configs/triton_3_7_0/"),
        ("3.7.1.dev2", "configs/triton_3_7_1/"),
        ("main", ""),
    ] {
        let sandbox = with_samples();
        sandbox.write(SAMPLE, read(&sandbox, SAMPLE).replace("3.6.0", version));
        admin(&sandbox, &format!("import {SAMPLE}"));
        let summary = admin(&sandbox, "export --format sglang-moe -o out/");
        assert_eq!(summary["expected_name"], format!("{folder}{SAMPLE}"));
    }
}

#[test]
fn an_export_has_the_name_that_the_host_loads() {
    for (end, device, expected) in [
        ("A_GPU (1)", None, "A_GPU"),
        ("A GPU - Copy (2)", None, "A_GPU"),
        ("A(R)_GPU_down copy 2", None, "A(R)_GPU_down"),
        ("A,block_shape=[8,8](1)", None, "A,block_shape=[8,8]"),
        ("A,dtype=fp8,tp=2", Some("NVIDIA H100 80GB"), "NVIDIA_H100_80GB,dtype=fp8,tp=2"),
        ("A", Some("NVIDIA_H20-3e"), "NVIDIA_H20-3e"),
        ("A", Some("gfx942"), "A"),
        ("", None, ""),
    ] {
        let (sandbox, name) = (Sandbox::new(), |end| format!("E=8,N=64,device_name={end}.json"));
        sandbox.write(&name(end), format!(r#"{{"1": {{{TILE}}}}}"#));
        let mut import = words("db-admin import .");
        import.extend(device.into_iter().flat_map(|it| ["--device", it]));
        sandbox.json(&import);
        let summary = admin(&sandbox, "export --format vllm-moe -o out/");
        assert_eq!(summary["expected_name"], name(expected));
    }
}

#[test]
fn an_untidy_file_reads_as_the_clean_one_or_its_fault_is_named() {
    let sandbox = with_samples();
    let (clean, import) = (read(&sandbox, SAMPLE), format!("import {SAMPLE}"));
    admin(&sandbox, &import);
    for value in [r#""32""#, "32.0", r#"" 32.0 ""#] {
        sandbox.write(SAMPLE, clean.replace("32", value));
        assert_eq!(admin(&sandbox, &import)["known"], 3, "{value}");
    }
    for value in ["null", "NaN", r#""n/a""#, "0", "-32", "32.5", "true", "[32]", "{}"] {
        sandbox.write(SAMPLE, clean.replace("32", value));
        let message = refusal(&sandbox, &import);
        assert!(message.contains(":19: entry `48`: BLOCK_SIZE_M is "), "{message}");
    }
    let (fenced, python) = (format!("```json\n{clean}```\n"), "{1: {'num_warps': 4}}".to_owned());
    for text in [format!("// Tuned today\n{clean}"), format!("# Tuned\n{clean}"), fenced, python] {
        sandbox.write(SAMPLE, text);
        let message = refusal(&sandbox, &import);
        assert!(message.contains(".json:1: ") && message.contains("plain JSON"), "{message}");
    }
}

fn tuning(sandbox: &Sandbox) -> FindDb {
    let time =
        |_: &Problem, config: &Config| config.int::<u32>("tile").map(f64::from).map_err(Into::into);
    let solver = Solver::timed("moe", time).space(Space::new().param("tile", 1..=500));
    let builder = FindDb::builder().ignore_environment().device(DeviceChoice::Cpu);
    builder.store(sandbox.path("user.db")).solvers(Solvers::new().with(solver)).open().unwrap()
}

#[test]
fn the_files_of_similar_layers_vote_on_what_a_search_tries_first() {
    let sandbox = Sandbox::new();
    let own = tuning(&sandbox).device().target.arch.clone();
    let others = (60..70).map(|size| (size, "Other", if size == 64 { 100 } else { 300 }, size));
    for (size, device, few, many) in others.chain([(48, &*own, 101, 400)]) {
        let entries =
            format!(r#"{{"1": {{"tile": {few}}}, "512": {{"tile": {many}, "kpack": 2}}}}"#);
        sandbox.write(&format!("E=8,N={size},device_name={device}.json"), entries);
    }
    admin(&sandbox, "import .");
    let db = tuning(&sandbox);
    let tried = |tokens, evals| {
        let problem = format!("moe:E=8,N=64,hidden=512,tokens={tokens}").parse().unwrap();
        let tiles = std::cell::RefCell::new(Vec::new());
        let listener = |it: Progress<'_>| tiles.borrow_mut().push(it.config.int("tile").unwrap());
        let settings = Settings::new().evals(evals);
        db.request(&problem).with(&settings).on_progress(&listener).search().unwrap();
        tiles.into_inner()
    };
    // This device's file outweighs a nearer one, whatever has been measured meanwhile.
    assert_eq!(tried(400, 2)[..2], [1, 400]);
    (500..512).for_each(|tokens| _ = tried(tokens, 4));
    assert!(tried(512, 4).contains(&400u32));
    // Files that agree outweigh any one that is nearer.
    assert!(tried(1, 3).contains(&300));
}

#[test]
fn the_winner_is_exported_and_not_the_luckiest_sample() {
    let sandbox = Sandbox::new();
    let (db, problem) = (tuning(&sandbox), "moe:E=8,N=64,tokens=1".parse().unwrap());
    for (tile, ms) in [(2, &[2.0, 2.0, 2.0][..]), (3, &[1.0])] {
        db.request(&problem).record("moe", &Config::new([("tile", tile)]), ms, true).unwrap();
    }
    assert_eq!(db.find(&problem).unwrap().config().to_string(), "tile=2");
    let file = admin(&sandbox, "export --format vllm-moe -o out/")["file"].take();
    assert!(read(&sandbox, file.as_str().unwrap()).contains(r#""tile": 2"#));
}

/// Returns a document as compact text, with its token counts in their order.
fn document(path: &Path) -> (Option<Value>, String) {
    let text = std::fs::read_to_string(path).unwrap_or_else(|_| panic!("{}", path.display()));
    let mut document: Value = serde_json::from_str(&text).unwrap();
    (document.as_object_mut().unwrap().shift_remove("triton_version"), document.to_string())
}

#[test]
#[ignore = "needs ../shared"]
fn every_real_file_comes_back_equal() {
    for (archive, format, below, count) in
        [("vllm-0.36.0", "vllm-moe", "in/configs", 383), ("sglang-1.0.1", "sglang-moe", "in", 149)]
    {
        let sandbox = Sandbox::new();
        std::fs::create_dir(sandbox.path("in")).unwrap();
        let archive = shared(&format!("data/moe/{archive}.tar.xz"));
        let mut tar = Command::new("tar");
        assert!(
            tar.arg("-xf").arg(archive).current_dir(sandbox.path("in")).status().unwrap().success()
        );
        let files = sandbox.json(&words("db-admin import in"));
        assert_eq!(files.len(), count);
        assert_eq!(admin(&sandbox, &format!("export --format {format} -o out/"))["left_out"], 0);
        for file in files {
            assert_eq!(file["format"], format);
            let name = file["file"].as_str().unwrap();
            let written = name.replacen(below, "out", 1);
            assert_eq!(document(&sandbox.path(name)), document(&sandbox.path(&written)), "{name}");
        }
    }
}
