//! `misses`.

use finddb::FindMode;

use super::*;

fn ask(sandbox: &Sandbox, key: &str, times: usize, settings: Settings) {
    let db = sandbox.host("user.db", solvers()).scoped(&settings.mode(FindMode::Fast));
    (0..times).for_each(|_| drop(db.find(&problem(key))));
}

#[test]
fn misses_add_up_over_hosts_and_the_most_frequent_comes_first() {
    let sandbox = Sandbox::new();
    sandbox.search("user.db", solvers(), &[OTHER]);
    for (key, times) in [(SMALL, 2), (LARGE, 1000), (OTHER, 7), (SMALL, 3)] {
        ask(&sandbox, key, times, Settings::new());
    }
    let lines = sandbox.admin_json("misses");
    assert_eq!(column(&lines, "problem"), format!("{LARGE} {SMALL}"));
    assert_eq!(column(&lines, "count"), "1000 5");
    assert_eq!(column(&sandbox.admin_json("misses --matching 100"), "count"), "1000");
    assert!(sandbox.admin_json("misses --device gfx90a68").is_empty());

    sandbox.search("user.db", solvers(), &[LARGE]);
    assert_eq!(column(&sandbox.admin_json("misses"), "problem"), SMALL);
    assert_eq!(column(&sandbox.admin_json("misses --all"), "answered"), "true false");
    sandbox.admin("misses --clear --matching 100").expect(0);
    assert_eq!(column(&sandbox.admin_json("misses --all"), "problem"), SMALL);
}

#[test]
fn a_miss_stays_until_a_result_fits_its_request() {
    let sandbox = Sandbox::new();
    let only = |name| solvers().iter().filter(|it| it.name() == name).cloned().collect();
    ask(&sandbox, SMALL, 1, Settings::new().workspace_limit(0).deterministic(true));
    for unfit in ["tiled", "racy"] {
        sandbox.search("user.db", only(unfit), &[SMALL]);
        let list = sandbox.admin("misses").expect(0).stdout;
        assert!(list.ends_with("--workspace-limit 0 --deterministic\n"), "{list}");
    }
    sandbox.search("user.db", only("plain"), &[SMALL]);
    assert!(sandbox.admin_json("misses").is_empty());
}

#[test]
fn tune_takes_the_list_as_it_is_even_when_it_is_empty() {
    let sandbox = Sandbox::new();
    sandbox.run(&["find", GEMM, "--mode", "fast"]).expect(0);
    for expected in [GEMM, ""] {
        sandbox.write("misses.txt", sandbox.admin("misses").expect(0).stdout);
        let tuned = sandbox.json(&["tune", "misses.txt", "--evals", "3"]);
        assert_eq!(column(&tuned, "problem"), expected);
    }
}
