//! The order in which files arrive changes nothing.

use std::collections::BTreeSet;

use super::admin;
use crate::support::{Sandbox, shared};

const FILES: [&str; 3] =
    ["pt2.3-gfx942-vllm-gpu1.csv", "pt2.3-gfx942-vllm-gpu2.csv", "pt2.4-gfx942-vllm-gpu0.csv"];

#[test]
#[ignore = "needs ../shared"]
fn three_tunableop_files_give_one_digest_and_one_set_of_winners_in_every_order() {
    let sandbox = Sandbox::new();
    let content = |store: &str| {
        let mut winners = sandbox.json(&["db-admin", "list", "--db", store]);
        // A row that two files hold is credited to the one that came first.
        for winner in &mut winners {
            winner["file"].take();
            winner["import_date"].take();
        }
        let winners = serde_json::to_string(&winners).unwrap();
        (admin(&sandbox, &format!("digest {store}"))["digest"].to_string(), winners)
    };
    let mut alone = BTreeSet::new();
    for file in FILES {
        std::fs::copy(shared(&format!("data/gemm/tunableop/{file}")), sandbox.path(file)).unwrap();
        admin(&sandbox, &format!("import {file} --db {file}.db"));
        alone.insert(content(&format!("{file}.db")));
    }
    assert_eq!(alone.len(), 3);

    let mut together = BTreeSet::new();
    for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        let [a, b, c] = order.map(|at| FILES[at]);
        let ways = [
            vec![format!("import {a} {b} {c}")],
            Vec::from([a, b, c].map(|file| format!("import {file}"))),
            vec![format!("merge {a}.db {b}.db {c}.db")],
        ];
        for (way, commands) in ways.iter().enumerate() {
            let store = format!("{}{}-{way}.db", order[0], order[1]);
            commands.iter().for_each(|it| drop(admin(&sandbox, &format!("{it} --db {store}"))));
            together.insert(content(&store));
        }
    }
    assert_eq!(together.len(), 1, "{:?}", Vec::from_iter(together.iter().map(|it| &it.0)));
    assert!(together.is_disjoint(&alone));
}
