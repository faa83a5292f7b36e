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
