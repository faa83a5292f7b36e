//! vLLM's and SGLang's config files for mixture-of-experts layers.

use std::path::Path;
use std::process::Command;

use finddb::{Config, DeviceChoice, FindDb, Problem, Progress, Settings, Solver, Solvers, Space};
use serde_json::Value;

use super::{admin, read, refusal, with_samples, words};
use crate::support::{Sandbox, shared};

const SAMPLE: &str = "E=6,N=640,device_name=Example_GPU.json";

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
    let entries = r#""1": {"num_warps": 4, "SPLIT_K": 1}, "2": {"SPLIT_K": 2}, "4": null"#;
    sandbox.write(&name("[128,64]"), format!(r#"{{"triton_version": "3.5.1", {entries}}}"#));
    assert_eq!(admin(&sandbox, "import .")["skipped"], 1);
    assert_eq!(admin(&sandbox, "export --format sglang-moe -o out/")["left_out"], 1);
    let written = read(&sandbox, &format!("out/configs/triton_3_5_1/{}", name("[128, 64]")));
    assert_eq!(written, "{\n    \"1\": {\n        \"num_warps\": 4\n    }\n}\n");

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
    admin(&sandbox, "export --format vllm-moe -o out/");
    let written = read(&sandbox, "out/E=8,N=64,device_name=NVIDIA_H200.json");
    assert_eq!(written.replace(['\n', ' '], ""), r#"{"2":{"num_warps":2},"16":{"num_warps":4}}"#);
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
