//! `prune` and `vacuum`.

use finddb::FindMode;

use super::*;

fn count(sandbox: &Sandbox, line: &str, field: &str) -> u64 {
    sandbox.admin_json(line)[0][field].as_u64().unwrap()
}

#[test]
fn a_dry_run_counts_what_the_real_one_takes() {
    for (flags, problems_left) in
        [("--failures", 3), ("--solver racy", 3), ("--operation blur", 1), (SMALL, 2), ("--all", 0)]
    {
        let sandbox = tuned();
        let (digest, before) = (sandbox.digest(""), count(&sandbox, "stats", "measurements"));
        let foreseen = count(&sandbox, &format!("prune {flags} --dry-run"), "measurements");
        assert_eq!(sandbox.digest(""), digest, "{flags}");
        assert_eq!(count(&sandbox, &format!("prune {flags}"), "measurements"), foreseen);
        assert!(foreseen > 0, "{flags}");
        let stats = &sandbox.admin_json("stats")[0];
        assert_eq!(stats["measurements"], before - foreseen, "{flags}");
        assert_eq!(stats["retracted"], foreseen, "{flags}");
        assert_eq!(stats["problems"], problems_left, "{flags}");
    }
}

#[test]
fn nothing_goes_that_was_not_named() {
    let sandbox = tuned();
    sandbox.admin_refuses("prune", "say what to prune");
    // A device is often given out of habit, and the store may hold no other.
    sandbox.admin_refuses("prune --device cpu", "say what to prune");
    for flags in ["--stale", "--imported", "--older-than 1d"] {
        assert_eq!(count(&sandbox, &format!("prune {flags}"), "measurements"), 0, "{flags}");
    }
}

#[test]
fn pruning_losers_changes_no_answer_under_any_limit() {
    let sandbox = Sandbox::new();
    let wide = || {
        let time = |n: u32| f64::from(1 + n * 7 % 40);
        let solver = Solver::timed("wide", move |_, config| Ok(time(config.int("N")?)))
            .space(Space::new().param("N", 0..40))
            .workspace(|_, config| Ok(40 - config.int::<u64>("N")?));
        Solvers::new().with(solver)
    };
    sandbox.search("user.db", wide(), &[SMALL]);
    let answers = || {
        let db = sandbox.host("user.db", wide());
        Vec::from_iter((1..=40).map(|limit| {
            let settings = Settings::new().mode(FindMode::Fast).workspace_limit(limit);
            let answer = db.scoped(&settings).find(&problem(SMALL)).unwrap();
            (answer.config().to_string(), answer.time_ms().unwrap())
        }))
    };
    let before = answers();
    assert!(count(&sandbox, "prune --losers", "measurements") > 20);
    assert_eq!(answers(), before);
    assert_eq!(
        sandbox.host("user.db", wide()).request(&problem(SMALL)).search().unwrap().measured(),
        0
    );
}

#[test]
fn a_search_takes_a_pruned_solver_up_again() {
    let sandbox = tuned();
    sandbox.admin(&format!("prune {SMALL} --solver tiled")).expect(0);
    assert_eq!(column(&sandbox.admin_json("list"), "solver"), "racy tiled tiled");
    let answer = sandbox.host("user.db", solvers()).request(&problem(SMALL)).search().unwrap();
    assert_eq!(answer.config().to_string(), "TILE=8");
}

#[test]
fn vacuum_shrinks_the_file_and_no_merge_brings_the_rows_back() {
    let sandbox = tuned();
    let many = fixed("many", 9.0).space(Space::new().param("N", 0..50));
    let keys = Vec::from_iter((0..20).map(|n| format!("bulk:n={n}")));
    sandbox.search(
        "user.db",
        Solvers::new().with(many),
        &Vec::from_iter(keys.iter().map(|it| &**it)),
    );
    sandbox.admin("backup before.db").expect(0);
    let pruned = count(&sandbox, "prune --operation bulk", "measurements");
    let digest = sandbox.digest("");

    let line = &sandbox.admin_json("vacuum --keep 0s")[0];
    assert!(line["deleted"].as_u64().unwrap() >= pruned, "{line}");
    assert!(line["bytes"].as_u64() < line["bytes_before"].as_u64(), "{line}");
    assert_eq!(count(&sandbox, "stats", "retracted"), 0);
    assert_eq!(count(&sandbox, "merge before.db", "measurements"), 0);
    sandbox.admin("merge user.db --db before.db").expect(0);
    assert_eq!(sandbox.digest("user.db before.db"), format!("{digest} {digest}"));
    sandbox.admin("check user.db before.db").expect(0);
}
