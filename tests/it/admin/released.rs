//! What a released finddb has tuned must keep answering.

use crate::support::{Sandbox, project_file};

/// Version 0.1.0 timed every CPU solver into this store.
#[test]
fn a_store_from_the_last_release_answers_with_nothing_measured() {
    let sandbox = Sandbox::new();
    std::fs::copy(project_file("tests/stores/tuned-0.1.0.db"), sandbox.path("user.db")).unwrap();
    let mut solvers = std::collections::BTreeSet::new();
    for winner in sandbox.json(&["db-admin", "list"]) {
        let [problem, device] = ["problem", "device"].map(|it| winner[it].as_str().unwrap());
        let found = &sandbox.json(&["--device", device, "find", problem])[0];
        assert_eq!((&found["source"], &found["solver"]), (&"user".into(), &winner["solver"]));
        for row in sandbox.json(&["db-admin", "show", problem]) {
            assert!(!row["status"].to_string().contains("outdated"), "{row}");
            solvers.insert(row["solver"].to_string());
        }
    }
    assert_eq!(solvers.len(), 9, "{solvers:?}");
}

/// Version 0.1.0 imported these lines, and then pruned the solver `Fast`.
#[test]
fn a_file_that_the_last_release_imported_adds_nothing_again() {
    let sandbox = Sandbox::new();
    std::fs::copy(project_file("tests/stores/imported-0.1.0.db"), sandbox.path("user.db")).unwrap();
    let row = |solver, ms| format!("gemm-NN-8x8x8-FP16,gfx942:304,{solver},{ms}\n");
    let rows = row("Fast", 1) + &row("Slow", 2);
    sandbox.write("a.csv", format!("problem,device,solver,time_ms\n{rows}"));
    let again = &sandbox.admin_json("import a.csv")[0];
    assert_eq!([&again["added"], &again["known"], &again["retracted"]], [0, 1, 1]);
    assert_eq!(sandbox.admin_json("list --device MI300X")[0]["solver"], "Slow");
    sandbox.admin("check").expect(0);

    sandbox.write("list.txt", "gemm-NN-9x9x9-FP16\n");
    let hint = sandbox.admin("coverage list.txt --device MI300X").expect(1).stderr;
    assert!(hint.contains("on a machine that has this device"), "{hint}");
}
