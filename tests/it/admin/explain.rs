//! `explain`.

use serde_json::json;

use super::*;

fn explained(sandbox: &Sandbox, line: &str, code: i32) -> Value {
    sandbox.admin(&format!("explain {line} --json")).expect(code).lines().remove(0)
}

/// Each candidate that would have won, as `solver:cause`.
fn passed_over(line: &Value) -> String {
    let text = |it: &Value| format!("{}:{}", it["solver"], it["cause"]).replace('"', "");
    line["passed_over"].as_array().unwrap().iter().map(text).collect::<Vec<_>>().join(" ")
}

#[test]
fn it_names_the_filter_that_removed_each_faster_candidate() {
    let (sandbox, all) = (tuned(), Settings::new);
    for (flags, settings, removed) in [
        ("", all(), ""),
        ("--workspace-limit 799", all().workspace_limit(799), "tiled:workspace"),
        (
            "--workspace-limit 0 --deterministic",
            all().workspace_limit(0).deterministic(true),
            "tiled:workspace racy:deterministic",
        ),
        ("--only-solver racy", all().only_solvers(["racy"]), "tiled:only-solver"),
    ] {
        let line = explained(&sandbox, &format!("{SMALL} {flags}"), 0);
        assert_eq!(passed_over(&line), removed, "{flags}");
        let answer = sandbox.answer(SMALL, &settings);
        assert_eq!(line["solver"], answer.solver(), "{flags}");
        assert_eq!(line["config"], answer.config().to_string(), "{flags}");
    }
    let text = sandbox.admin(&format!("explain {SMALL} --workspace-limit 799")).expect(0).stdout;
    assert!(text.contains("needs 800 bytes of workspace, and the limit is 799"), "{text}");
    let miss = explained(&sandbox, &format!("{SMALL} --only-solver tiled --workspace-limit 9"), 1);
    assert!(passed_over(&miss).starts_with("tiled:workspace"), "{miss}");
}

#[test]
fn it_names_a_ban_with_its_reason_and_a_pin() {
    let sandbox = tuned();
    sandbox.admin("ban tiled --reason hangs").expect(0);
    sandbox.admin(&format!("pin plain {SMALL}")).expect(0);
    let line = explained(&sandbox, SMALL, 0);
    assert_eq!((&line["solver"], &line["pinned"]), (&json!("plain"), &json!(true)));
    assert_eq!(passed_over(&line), "tiled:ban racy:pin");
    assert_eq!(line["passed_over"][0]["message"], "is banned: hangs");
}

#[test]
fn a_miss_gets_the_nearest_record_and_the_field_that_differs() {
    let sandbox = tuned();
    let conv = |flags| format!("conv -c 4 -H 8 -W 8 -k 4 -y 3 -x 3 -F 1 {flags}");
    sandbox.json(&["find", GEMM, "gemm-NN-8x8x8-FP32", &conv("-n 1"), &conv("-n 3 -p 1")]);
    let device = &sandbox.admin_json("list")[0]["device"];
    for (arguments, field, asked, stored) in [
        (vec!["blur:size=60"], "size", "60", &json!("100")),
        (vec!["blur:size=2"], "size", "2", &json!("1")),
        (vec!["gemm-NN-24x16x32-FP16"], "type", "FP16", &json!("FP32")),
        (vec![&conv("-n 2")], "batch", "2", &json!("1")),
        (vec![GEMM, "--device", "gfx90a68"], "device", "gfx90a68", device),
    ] {
        let ended = sandbox.run(&[vec!["db-admin", "explain", "--json"], arguments].concat());
        let differences = &ended.expect(1).lines()[0]["nearest"]["differences"];
        assert_eq!(*differences, json!([{ "field": field, "asked": asked, "stored": stored }]));
    }
    let text = squeezed(&sandbox.admin("explain blur:size=60").expect(1).stdout);
    assert!(text.contains(&"size 60 100".to_owned()), "{text:?}");
}

#[test]
fn it_says_where_each_setting_came_from_and_what_a_look_up_would_do() {
    let sandbox = Sandbox::new();
    let found = sandbox.json(&["find", GEMM]).remove(0);
    let explain = |flags: &[&str], variables: &[(&str, &str)]| {
        let mut command = sandbox.command(&["db-admin", "explain", GEMM, "--json"]);
        let output = command.args(flags).envs(variables.to_vec()).output().unwrap();
        Ended::from(output).expect(0).lines().remove(0)
    };
    let plain = explain(&[], &[]);
    assert_eq!((&plain["solver"], &plain["config"]), (&found["solver"], &found["config"]));
    assert_eq!(plain["next_step"], "use this answer, and measure nothing");
    assert_eq!(plain["settings"]["mode"]["from"], "default");
    assert_eq!(plain["settings"]["db"], json!({ "value": "user.db", "from": "FINDDB_DB" }));

    let (miopen, ours) = (("MIOPEN_FIND_MODE", "1"), ("FINDDB_FIND_MODE", "hybrid"));
    let from = |line: Value| line["settings"]["mode"]["from"].clone();
    assert_eq!(explain(&[], &[miopen])["next_step"], "time every solver");
    assert_eq!(from(explain(&[], &[miopen])), "MIOPEN_FIND_MODE");
    assert_eq!(from(explain(&[], &[miopen, ours])), "FINDDB_FIND_MODE");
    assert_eq!(from(explain(&["--mode", "fast"], &[miopen, ours])), "command line");

    let enforced = explain(&["--mode", "fast"], &[("MIOPEN_FIND_ENFORCE", "search")]);
    assert_eq!(enforced["settings"]["enforce"]["from"], "MIOPEN_FIND_ENFORCE");
    assert_eq!(enforced["next_step"], "run a Search");
    assert_eq!(from(enforced), "the enforce action");
}
