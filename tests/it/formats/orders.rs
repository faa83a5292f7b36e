//! The order in which files arrive changes nothing, unless they hold no times.

use std::collections::BTreeSet;

use super::{CONV, admin, words};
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

const MOE: &str = "E=8,N=64,device_name=Example_GPU.json";
const MOE_TEXT: &str = r#"{"1": {"BLOCK_SIZE_M": @}}"#;

/// Writes a file into a folder for each of three tunings, whose number takes the place of `@`.
fn with_tunings(name: &str, text: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    for number in ["512", "1024", "2048"] {
        std::fs::create_dir(sandbox.path(number)).unwrap();
        sandbox.write(&format!("{number}/{name}"), text.replace('@', number));
    }
    sandbox
}

/// Returns the tunings that an export holds.
fn exported(sandbox: &Sandbox, format: &str) -> Vec<&'static str> {
    let text = sandbox.run(&["db-admin", "export", "--format", format, "-o", "-"]).stdout;
    ["512", "1024", "2048"].into_iter().filter(|it| text.contains(it)).collect()
}

#[test]
fn of_entries_with_no_time_the_last_import_wins() {
    let gemm = "Validator,PT_VERSION,2.9\nGemmTunableOp_Half_TN,tn_4_5_6_ld_6_6_4,Gemm_Rocblas_@\n";
    for (format, name, text) in [
        ("vllm-moe", MOE, MOE_TEXT),
        ("vllm-moe", MOE, r#"{"triton_version": "3.@", "1": {"BLOCK_SIZE_M": @}}"#),
        ("miopen-perf", "gfx906_60.cd.pdb.txt", &format!("{CONV}=ConvAsm3x3U:@\n")),
        ("tunableop", "results.csv", gemm),
    ] {
        let sandbox = with_tunings(name, text);
        for number in ["1024", "512", "2048", "512", "1024"] {
            assert_eq!(admin(&sandbox, &format!("import {number}"))["added"], 1);
            assert_eq!(exported(&sandbox, format), [number], "{format}");
            admin(&sandbox, "vacuum --keep 0s");
        }
        assert_eq!(admin(&sandbox, "import 1024")["known"], 1);
        assert_eq!(admin(&sandbox, "stats")["measurements"], 1);
        admin(&sandbox, "check");
        admin(&sandbox, "import 1024 --db fresh.db");
        let digest = |store| admin(&sandbox, &format!("digest {store}"))["digest"].take();
        assert_eq!(digest("user.db"), digest("fresh.db"));
    }
}

#[test]
fn a_folder_s_new_file_wins_and_a_pruned_one_stays_away() {
    let sandbox = with_tunings(MOE, MOE_TEXT);
    admin(&sandbox, "import 1024");
    for _ in 0..2 {
        admin(&sandbox, "import 1024 512");
        let answer = &sandbox.json(&words("find moe:E=8,N=64,tokens=1 --device Example_GPU"))[0];
        assert!(answer["config"].to_string().contains("512"), "{answer}");
    }
    admin(&sandbox, "prune --imported");
    assert_eq!(admin(&sandbox, "import 1024")["added"], 1);
    assert_eq!(admin(&sandbox, "import 512")["retracted"], 1);
    assert_eq!(exported(&sandbox, "vllm-moe"), ["1024"]);
    admin(&sandbox, "prune --imported");
    assert_eq!(admin(&sandbox, "import 1024")["retracted"], 1);
}

#[test]
fn superseding_reaches_other_stores_and_opposite_orders_lose_nothing() {
    let sandbox = with_tunings(MOE, MOE_TEXT);
    let run = |commands: &[&str]| {
        for command in commands {
            sandbox.run(&words(&format!("db-admin {command}"))).expect(0);
        }
        admin(&sandbox, "stats")["measurements"].take()
    };
    run(&["import 1024", "import 1024 --db a.db", "import 512 --db a.db"]);
    assert_eq!(run(&["sync --shared-dir all --db a.db", "sync --shared-dir all"]), 1);
    assert_eq!(exported(&sandbox, "vllm-moe"), ["512"]);
    assert_eq!(run(&["import 512 --db b.db", "import 1024 --db b.db", "merge b.db"]), 2);
    assert_eq!(run(&["import 512", "merge b.db", "check"]), 1);
    assert_eq!(exported(&sandbox, "vllm-moe"), ["512"]);
}
