//! `stats`, `list`, `show`, `coverage`, `stale`, `diff` and `completions`.

use serde_json::json;

use super::*;

#[test]
fn stats_counts_the_rows_that_show_lists() {
    let sandbox = tuned();
    let rows = sandbox.admin_json(&format!("show --all {SMALL} {LARGE} {OTHER}"));
    let stats = &sandbox.admin_json("stats")[0];
    assert_eq!([&stats["problems"], &stats["failures"]], [3, 3]);
    assert_eq!(stats["measurements"], rows.len());
    assert_eq!(stats["operations"]["blur"]["problems"], 2);
    assert_eq!(stats["solvers"]["plain"]["failures"], 0);

    let narrow = &sandbox.admin_json("stats --operation sum --solver TILED")[0];
    let is_taken = |row: &&Value| row["problem"] == OTHER && row["solver"] == "tiled";
    assert_eq!(narrow["measurements"], rows.iter().filter(is_taken).count());
    assert_eq!(sandbox.admin_json("stats --device gfx90a68")[0]["problems"], 0);
    assert!(squeezed(&sandbox.admin("stats").expect(0).stdout).contains(&"problems 3".into()));
}

#[test]
fn list_gives_the_winners_among_what_the_filters_take() {
    let sandbox = tuned();
    let lines = sandbox.admin_json("list");
    assert_eq!(column(&lines, "problem"), format!("{SMALL} {LARGE} {OTHER}"));
    assert_eq!(column(&lines, "config"), "TILE=8 TILE=8 TILE=8");
    assert_eq!(lines[0]["ranking"], json!(["tiled", "racy", "plain"]));

    let keys = |flags| sandbox.admin(&format!("list --keys {flags}")).expect(0).stdout;
    assert_eq!(keys("--operation sum"), format!("{OTHER}\n"));
    assert_eq!(keys("--matching 100 --device cpu"), format!("{LARGE}\n"));
    assert_eq!(keys("--device gfx90a68"), "");
    let table = squeezed(&sandbox.admin("list --op sum --solver plain").expect(0).stdout);
    let device = lines[0]["device"].as_str().unwrap();
    assert_eq!(table[1..], [format!("{OTHER} {device} plain 5.000 0 user")]);
}

#[test]
fn show_gives_every_candidate_with_its_spread_or_failure() {
    let sandbox = tuned();
    let lines = sandbox.admin_json(&format!("show {SMALL}"));
    assert_eq!(column(&lines, "solver"), "tiled tiled racy tiled plain tiled");
    assert_eq!(column(&lines, "time_ms"), "1.0 2.0 3.0 4.0 5.0 null");
    assert_eq!(column(&lines, "workspace"), "800 200 0 100 0 400");
    assert_eq!((&lines[0]["status"], &lines[0]["spread_ms"]), (&json!(["winner"]), &json!(0.0)));
    assert_eq!(column(&lines[5..], "failure"), "limit");
    let table = sandbox.admin(&format!("show {SMALL}")).expect(0).stdout;
    assert!(table.contains("limit: too many registers"), "{table}");
    let stderr = sandbox.admin("show blur:size=7").expect(1).stderr;
    assert!(stderr.contains("blur:size=7: nothing is recorded"), "{stderr}");
}

#[test]
fn coverage_fails_on_gaps_until_tune_has_filled_them() {
    let sandbox = Sandbox::new();
    let absent = "gemm-NN-8x8x8-FP32";
    sandbox.write("list.txt", format!("{GEMM}\n{absent}\n{GEMM}\n"));
    let status = |flags, code| {
        let ended = sandbox.admin(&format!("coverage list.txt --json {flags}")).expect(code);
        column(&ended.lines(), "status")
    };
    assert_eq!(status("", 1), "missing missing");
    sandbox.json(&["find", GEMM, "--only-solver", "CpuGemmPacked"]);
    assert_eq!(status("", 1), "partial missing");
    assert_eq!(status("--mode fast", 1), "covered missing");
    assert_eq!(status("--only-solver CpuGemmPacked --tuned", 1), "untuned missing");
    assert_eq!(status("--only-solver CpuGemmDirect", 1), "unusable missing");

    let gaps = sandbox.admin("coverage list.txt --keys").expect(1).stdout;
    assert_eq!(gaps, format!("{GEMM}\n{absent}\n"));
    sandbox.write("gaps.txt", gaps);
    sandbox.json(&["tune", "gaps.txt", "--evals", "6"]);
    assert_eq!(status("--tuned --fresh", 0), "covered covered");
    assert_eq!(status("--device gfx90a68", 1), "missing missing");
}

#[test]
fn stale_names_the_problems_of_another_toolchain() {
    let sandbox = tuned();
    assert_eq!(sandbox.admin_json("stale"), Vec::<serde_json::Value>::new());
    let lines = sandbox.admin_json("stale --toolchain next --operation blur");
    assert_eq!(column(&lines, "problem"), format!("{SMALL} {LARGE}"));
    assert_eq!(lines[0]["solvers"], json!(["plain", "racy", "tiled"]));
    let measured_with = &sandbox.admin_json(&format!("show {SMALL}"))[0]["toolchain"];
    assert_eq!(lines[0]["toolchains"], json!([measured_with]));
}

#[test]
fn stale_names_the_problems_of_an_earlier_solver_version() {
    let sandbox = Sandbox::new();
    let earlier = Solvers::new().with(fixed("CpuGemmDirect", 1.0).version("earlier"));
    sandbox.search("user.db", earlier, &[GEMM]);
    assert_eq!(column(&sandbox.admin_json("stale"), "outdated"), "true");
    assert_eq!(column(&sandbox.admin_json("list"), "outdated"), "true");
    sandbox.json(&["find", GEMM]);
    assert_eq!(sandbox.admin("stale --keys").expect(0).stdout, "");
}

#[test]
fn diff_tells_regressions_from_gains_and_from_noise() {
    let sandbox = Sandbox::new();
    let winners = |store, winners: &[(u32, &str, f64)]| {
        for (n, name, ms) in winners {
            sandbox.search(store, Solvers::new().with(fixed(name, *ms)), &[&format!("p:n={n}")]);
        }
    };
    winners("old.db", &[(1, "a", 2.0), (2, "a", 2.0), (3, "a", 2.0), (4, "a", 2.0), (5, "a", 2.0)]);
    winners(
        "user.db",
        &[(1, "a", 3.0), (2, "b", 1.0), (3, "b", 2.0), (4, "a", 2.06), (6, "a", 1.0)],
    );
    let lines = sandbox.admin_json("diff old.db");
    assert_eq!(column(&lines, "problem"), "p:n=1 p:n=2 p:n=3 p:n=5 p:n=6");
    assert_eq!(column(&lines, "change"), "slower faster changed removed added");
    assert_eq!(column(&lines, "ratio"), "1.5 0.5 1.0 null null");
    assert_eq!(column(&lines[..3], "winner_changed"), "false true true");

    let gate = |flags| sandbox.admin(&format!("diff old.db user.db --fail-on-regression {flags}"));
    gate("--matching n=4").expect(0);
    gate("--matching n=4 --threshold 2").expect(1);
    gate("--matching n=5").expect(1);
    assert_eq!(sandbox.admin("diff old.db old.db").expect(0).stdout, "");
}

#[test]
fn looking_changes_no_store_and_makes_none() {
    let (sandbox, empty) = (tuned(), Sandbox::new());
    let before = std::fs::read(sandbox.path("user.db")).unwrap();
    let (show, explain) = (format!("show {SMALL}"), format!("explain {SMALL}"));
    let with_problems = [&*show, &*explain];
    let plain = ["stats", "list", "stale", "rules", "digest", "check", "prune --all --dry-run"];
    for line in plain.into_iter().chain(with_problems) {
        sandbox.admin(line).expect(0);
        assert_ne!(empty.admin(line).code, Some(0), "{line}");
    }
    empty.admin_refuses("list", "store user.db: there is no such file");
    assert_eq!(std::fs::read(sandbox.path("user.db")).unwrap(), before);
    assert_eq!(std::fs::read_dir(empty.path("")).unwrap().count(), 0);
}

#[test]
fn bash_completes_commands_and_flags() {
    let sandbox = Sandbox::new();
    let script = sandbox.write("finddb.bash", sandbox.admin("completions bash").expect(0).stdout);
    let complete = |words: &str| {
        let ask = r#"source "$0"; COMP_WORDS=(finddb "$@"); COMP_CWORD=$#
            _finddb finddb "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}""#;
        let mut bash = std::process::Command::new("bash");
        let output = bash.args(["-c", ask]).arg(&script).args(words.split(' ')).output();
        Ended::from(output.unwrap()).expect(0).stdout
    };
    assert_eq!(complete("db-admin cov"), "coverage\n");
    assert_eq!(complete("db-admin prune --dr"), "--dry-run\n");
    for shell in ["zsh", "fish"] {
        assert!(
            sandbox.admin(&format!("completions {shell}")).expect(0).stdout.contains("dry-run")
        );
    }
}
