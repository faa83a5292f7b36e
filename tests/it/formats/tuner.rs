//! Kernel Tuner's caches and T4, real ones and against Kernel Tuner itself.

use std::process::Command;

use serde_json::{Value, json};

use super::real_files::unpacked;
use super::{admin, read, with_samples};
use crate::support::{Ended, Sandbox, shared};

/// Imports a real file and exports it. Gives its text, and what came out.
fn round_trip(name: &str, format: &str) -> (String, Value) {
    let (sandbox, path) = (Sandbox::new(), shared(&format!("data/spaces/originals/{name}")));
    sandbox.json(&["db-admin".as_ref(), "import".as_ref(), path.as_os_str()]);
    assert_eq!(admin(&sandbox, &format!("export --format {format} -o out"))["left_out"], 0);
    let after = serde_json::from_str(&read(&sandbox, "out")).unwrap();
    (String::from_utf8(unpacked(&path)).unwrap(), after)
}

#[test]
#[ignore = "needs ../shared"]
fn real_caches_come_back_whole() {
    for (name, ending) in [("convolution_a100_cache", ""), ("hotspot_unclosed_cache", "}}")] {
        let (text, after) = round_trip(&format!("{name}.json.gz"), "kernel-tuner");
        let closed = text.trim_end().trim_end_matches(',').to_owned() + ending;
        let before: Value = serde_json::from_str(&closed).unwrap();
        let entries = before["cache"].as_object().unwrap();
        assert!(entries.len() == 4362 || name.starts_with("hotspot"));
        entries.iter().for_each(|(key, entry)| assert_eq!(&after["cache"][key], entry));
        before
            .as_object()
            .unwrap()
            .iter()
            .for_each(|(key, it)| assert!(after[key] == *it, "{key}"));
    }
}

#[test]
#[ignore = "needs ../shared"]
fn a_real_t4_file_comes_back_with_its_results() {
    let (text, after) = round_trip("convolution_a100_T4.json.gz", "t4");
    let before: Value = serde_json::from_str(&text).unwrap();
    let [before, after] = [&before, &after].map(|it| it["results"].as_array().unwrap());
    assert_eq!([before.len(), after.len()], [4362; 2]);
    let outcome = |result: &Value| {
        let time =
            result["measurements"].as_array().unwrap().iter().find(|it| it["name"] == "time");
        let fields = ["configuration", "invalidity", "times"].map(|name| &result[name]);
        json!([fields, time.map(|it| &it["value"])])
    };
    before
        .iter()
        .zip(after)
        .for_each(|(before, after)| assert_eq!(outcome(before), outcome(after)));
}

#[test]
#[ignore = "needs Kernel Tuner"]
fn kernel_tuner_resumes_from_an_export() {
    let sandbox = with_samples();
    let python = std::env::var_os("FINDDB_TEST_TUNER_PYTHON").expect("FINDDB_TEST_TUNER_PYTHON");
    let tune = |cache: &str, sizes: &str| {
        let mut command = Command::new(&python);
        command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/kernel_tuner/resume.py"));
        command.args([cache, sizes]).current_dir(sandbox.path(""));
        Ended::from(command.output().unwrap()).expect(0).lines().remove(0)
    };
    let first = tune("first.json", "1,2");
    assert_eq!(first["compiled"], 4);
    assert_eq!(admin(&sandbox, "import first.json")["added"], 4);
    admin(&sandbox, "export --format kernel-tuner -o exported.json");

    let second = tune("exported.json", "1,2,3");
    assert_eq!(second["compiled"], 2);
    for (key, time) in first["times"].as_object().unwrap() {
        assert_eq!(&second["times"][key], time);
    }
    let summary = admin(&sandbox, "import exported.json");
    assert_eq!(summary["entries"], 6);
    assert_eq!([&summary["added"], &summary["known"]], [2, 4]);
}

#[test]
fn times_in_json_keep_their_last_digit() {
    const TIME: &str = "3.8753279224038124";
    for (name, format, old) in [
        ("cache.json", "kernel-tuner", "0.375"),
        ("scale_T4.json", "t4", "1.5"),
        ("finddb.jsonl", "jsonl", "0.25"),
    ] {
        let sandbox = with_samples();
        sandbox.write(name, read(&sandbox, name).replacen(old, TIME, 1));
        admin(&sandbox, &format!("import {name}"));
        admin(&sandbox, &format!("export --format {format} -o out"));
        assert!(read(&sandbox, "out").contains(TIME), "{name}");
    }
}

#[test]
fn a_cache_made_from_t4_has_a_time_for_every_step() {
    let sandbox = with_samples();
    admin(&sandbox, "import scale_T4.json");
    admin(&sandbox, "export --format kernel-tuner -o out");
    let cache: Value = serde_json::from_str(&read(&sandbox, "out")).unwrap();
    let times = ["time", "compile_time", "benchmark_time"].map(|name| &cache["cache"]["4"][name]);
    assert_eq!(json!(times), json!([1.5, 9.5, 0]));
}

#[test]
fn a_cache_keeps_what_resuming_checks_when_its_first_config_is_pruned() {
    let sandbox = with_samples();
    admin(&sandbox, "import cache.json --problem other:n=1 --solver Other");
    assert_eq!(admin(&sandbox, "prune --losers")["measurements"], 1);
    admin(&sandbox, "export --format kernel-tuner -o out.json");
    let cache: Value = serde_json::from_str(&read(&sandbox, "out.json")).unwrap();
    assert_eq!(cache["cache"].get("64,1"), None);
    assert_eq!([&cache["kernel_name"], &cache["problem_size"]], [&json!("scale"), &json!([4096])]);
}

#[test]
fn people_see_an_imported_failures_kind_and_not_its_entry() {
    let sandbox = with_samples();
    admin(&sandbox, "import cache.json");
    for command in [&["db-admin", "report"][..], &["db-admin", "show", "scale:size=4096"]] {
        let shown = sandbox.run(command).expect(0).stdout;
        assert!(shown.contains("compile") && !shown.contains("kernel-tuner:"), "{shown}");
    }
}

#[test]
fn a_size_gives_one_problem_however_python_spelt_it() {
    let sandbox = with_samples();
    let text = read(&sandbox, "cache.json");
    for (written, size) in [("4096.0", "4096"), (r#"["4096"]"#, "4096"), ("[1e6, 2]", "1000000x2")]
    {
        sandbox.write("x.json", text.replace("[4096]", written));
        admin(&sandbox, &format!("import x.json --db {size}.db"));
        assert_eq!(
            admin(&sandbox, &format!("list --db {size}.db"))["problem"],
            format!("scale:size={size}")
        );
    }
}
