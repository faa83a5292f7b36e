//! `history`, `undo` and `restore`, and the guards of the commands that remove rows.

use std::fs;
use std::time::Duration;

use finddb::admin::{
    Action, Filter, HistoryEntry, ImportOptions, PruneOptions, Store, VacuumOptions,
};
use finddb::{Enforce, FindMode};

use super::*;

/// Returns a TunableOp file with one result for each size.
fn tunableop(version: &str, sizes: impl IntoIterator<Item = u32>) -> String {
    let line = |n| format!("GemmTunableOp_float_NN,nn_{n}_8_8_ld_{n}_8_{n},Default,0.5\n");
    let validators = format!("Validator,PT_VERSION,{version}\nValidator,GCN_ARCH_NAME,gfx90a\n");
    validators + &String::from_iter(sizes.into_iter().map(line))
}

/// A store with two rows of PyTorch 2.4, three of 2.5 and one of MIOpen's.
fn imported() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("old.csv", tunableop("2.4.0", [8, 16]));
    sandbox.write("new.csv", tunableop("2.5.1", [8, 16, 24]));
    let line = "8-8-8-3x3-8-8-8-1-1x1-1x1-1x1-0-NCHW-FP32-F=GemmFwdRest:0.5,0,miopenConvolutionFwdAlgoGEMM\n";
    sandbox.write("gfx90a68.HIP.3_5_2.ufdb.txt", line);
    sandbox.admin("import old.csv new.csv gfx90a68.HIP.3_5_2.ufdb.txt").expect(0);
    sandbox
}

fn measurements(sandbox: &Sandbox, flags: &str) -> String {
    column(&sandbox.admin_json(&format!("stats {flags}")), "measurements")
}

#[test]
fn each_undo_takes_back_one_more_prune_and_the_search_stays_finished() {
    let sandbox = tuned();
    let mut digests = Vec::new();
    for flags in ["--solver tiled", "--operation blur", "--all"] {
        digests.push(sandbox.digest(""));
        sandbox.admin(&format!("prune {flags}")).expect(0);
    }
    assert_eq!(column(&sandbox.admin_json("vacuum"), "deleted"), "0");
    assert_eq!(column(&sandbox.admin_json("history"), "problems"), "3 2 1");
    for digest in digests.iter().rev() {
        sandbox.admin("undo").expect(0);
        assert_eq!(&sandbox.digest(""), digest);
    }
    sandbox.admin_refuses("undo", "no prune, clean or restore to undo");
    sandbox.admin("check").expect(0);
    let answer = sandbox.host("user.db", solvers()).request(&problem(SMALL)).search().unwrap();
    assert_eq!((answer.config().to_string().as_str(), answer.measured()), ("TILE=8", 0));

    let history = sandbox.admin_json("history");
    assert_eq!(column(&history, "action"), "prune prune prune undo undo undo");
    let id = |at: usize| &history[at]["id"].as_str().unwrap()[..8];
    sandbox.admin_refuses(&format!("undo {}", id(0)), "undone already");
    sandbox.admin_refuses("undo xyz", "no change `xyz`");
    sandbox.admin(&format!("undo {}", id(5))).expect(0);
    assert_eq!(sandbox.digest(""), digests[1]);
}

#[test]
fn a_clean_is_undone_and_a_recorded_target_is_never_cleaned() {
    let sandbox = tuned();
    let clean = Settings::new().enforce(Enforce::DbClean);
    assert_eq!(sandbox.answer(SMALL, &clean).solver(), "racy");
    assert_eq!(sandbox.admin_json("undo")[0]["change"]["action"], "clean");
    assert_eq!(sandbox.winner(SMALL), "tiled TILE=8");

    let sandbox = imported();
    let key = column(&sandbox.admin_json("list --operation conv"), "problem");
    let mut find = sandbox.command(&["find", "--device", "gfx90a68", &key]);
    let found = Ended::from(find.env("MIOPEN_FIND_ENFORCE", "5").output().unwrap()).expect(0);
    assert!(found.stdout.contains("GemmFwdRest"), "{}", found.stdout);
    assert_eq!(measurements(&sandbox, ""), "6");
}

#[test]
fn staleness_is_judged_within_one_tool_and_unknown_names_are_errors() {
    let sandbox = imported();
    let prune = "prune --device gfx90a68 --stale --toolchain";
    sandbox
        .admin_refuses(&format!("{prune} PT_VERSION=2.6"), "`MIOpen HIP.3_5_2`, `PT_VERSION=2.4");
    sandbox.admin_refuses("prune --all --device gfx942", "no device `gfx942`: it has `gfx90a");
    sandbox.admin_refuses("prune --solver Gemm", "no solver `Gemm`: it has");
    sandbox.admin_refuses("prune --all --toolchain 2.6", "PT_VERSION=2.4");
    assert_eq!(column(&sandbox.admin_json("prune --all --toolchain 2.5"), "measurements"), "3");
    assert_eq!(measurements(&sandbox, "--toolchain 2.4"), "2");
    sandbox.admin("undo").expect(0);
    let several = sandbox.admin("prune --all --toolchain PT_ --dry-run").expect(0).stderr;
    assert!(several.contains("2.4.0") && several.contains("2.5.1"), "{several}");
    let stale = sandbox.admin_json("stale --device gfx90a68 --toolchain PT_VERSION=2.6");
    assert_eq!(stale.len(), 3);

    let pruned = sandbox.admin_json(&format!("{prune} PT_VERSION=2.5"));
    assert_eq!(column(&pruned, "measurements"), "2");
    assert_eq!(measurements(&sandbox, "--operation conv"), "1");
    sandbox.admin("undo").expect(0);
    let again = &sandbox.admin_json("import old.csv")[0];
    assert_eq!([&again["added"], &again["known"], &again["retracted"]], [0, 2, 0]);
}

#[test]
fn a_prune_that_reaches_a_colleague_needs_yes_and_is_undone_for_both() {
    let sandbox = imported();
    let [mine, theirs] = ["--shared-dir team", "--shared-dir team --db theirs.db"];
    let sync = |flags: &str| sandbox.admin(&format!("sync {flags}")).expect(0).stderr;
    assert_eq!(sync(mine) + &sync(theirs), "");
    // The store has synced before, so the prune would travel even without the flag.
    sandbox.admin_refuses("prune --all", "every node would lose 6 measurements of 4 problems");
    sandbox.admin_refuses("restore theirs.db", "add --yes");
    let mut strict = sandbox.command(&["db-admin", "prune", "--all", "--yes"]);
    let refused = Ended::from(strict.env("FINDDB_STRICT", "1").output().unwrap()).expect(2);
    assert!(refused.stderr.contains("FINDDB_STRICT"), "{}", refused.stderr);

    sandbox.admin("prune --all --yes").expect(0);
    sandbox.admin("vacuum --keep 0s").expect(0);
    sandbox.admin_refuses("undo", "are not in this store");
    sync(mine);
    let (warning, id) = (sync(theirs), column(&sandbox.admin_json("history"), "id"));
    assert!(warning.contains("removed 6") && warning.contains(&format!("undo {id}")), "{warning}");

    // A compaction keeps the rows, so even a host that arrives later can undo the prune.
    sandbox.admin(&format!("compact {mine}")).expect(0);
    sandbox.admin("undo --shared-dir team --db late.db").expect(0);
    assert_eq!([mine, theirs].map(|it| measurements(&sandbox, it)), ["6", "6"]);
}

#[test]
fn a_restore_gives_the_backups_answers_to_a_live_host_and_can_be_undone() {
    let sandbox = tuned();
    sandbox.admin("ban racy").expect(0);
    sandbox.admin("backup backup.db").expect(0);
    let host = sandbox.host("user.db", solvers());
    host.request(&problem("blur:size=7")).search().unwrap();
    for line in ["prune --solver tiled", "unban racy", "vacuum --keep 0s"] {
        sandbox.admin(line).expect(0);
    }
    let before = sandbox.digest("");

    sandbox.admin("restore backup.db").expect(0);
    assert_eq!(sandbox.digest(""), sandbox.digest("backup.db"));
    let answer = host.scoped(&Settings::new().mode(FindMode::Fast)).find(&problem(SMALL)).unwrap();
    assert_eq!((answer.solver(), answer.time_ms()), ("tiled", Some(1.0)));
    assert_eq!(column(&sandbox.admin_json("restore backup.db"), "problems"), "0");
    sandbox.admin("undo").expect(0);
    assert_eq!(sandbox.digest(""), before);
    sandbox.admin("check").expect(0);
}

#[test]
fn undoing_the_restore_of_another_nodes_backup_costs_that_node_nothing() {
    let sandbox = imported();
    for line in ["ban Default", "backup backup.db"] {
        sandbox.admin(line).expect(0);
    }
    sandbox.write("b.csv", tunableop("2.6.0", [8, 16]));
    sandbox.admin("import b.csv --db b.db").expect(0);
    sandbox.admin("restore backup.db --db b.db").expect(0);
    let undone = &sandbox.admin_json("undo --db b.db")[0];
    assert_eq!([&undone["revived"], &undone["retracted"], &undone["kept"]], [2, 0, 7]);
    for store in ["b.db", "user.db"] {
        sandbox.admin(&format!("sync --shared-dir team --db {store}")).expect(0);
    }
    assert_eq!(measurements(&sandbox, ""), "8");
    assert_eq!(column(&sandbox.admin_json("rules"), "solver"), "Default");
}

#[test]
fn an_undo_that_takes_rows_from_others_needs_yes_and_never_outlasts_their_own_undo() {
    let sandbox = imported();
    let theirs = "--shared-dir team --db theirs.db";
    for line in ["backup backup.db", "prune --all", "sync --shared-dir team"] {
        sandbox.admin(line).expect(0);
    }
    sandbox.admin("restore backup.db --yes").expect(0);
    sandbox.admin_refuses("undo", "every node would lose 6 measurements: add --yes");
    sandbox.admin("undo --yes").expect(0);
    sandbox.admin(&format!("undo {theirs}")).expect(0);
    sandbox.admin("undo --shared-dir team").expect(0);
    assert_eq!(measurements(&sandbox, theirs), "6");
}

#[test]
fn a_restore_names_the_bans_that_it_lifts_and_undo_brings_them_back() {
    let sandbox = imported();
    let [mine, theirs] = ["--shared-dir team", "--shared-dir team --db theirs.db"];
    sandbox.admin("backup backup.db").expect(0);
    sandbox.admin("pin GemmFwdRest").expect(0);
    sandbox.admin_refuses("restore backup.db", "1 of its bans and pins (the pin on GemmFwdRest");
    sandbox.admin("unpin GemmFwdRest").expect(0);
    sandbox.admin(&format!("sync {mine}")).expect(0);
    sandbox.admin(&format!("sync {theirs}")).expect(0);
    let banned = sandbox.admin("ban Default --db theirs.db").expect(0).stderr;
    assert!(banned.contains("only when this store next syncs"), "{banned}");
    sandbox.admin(&format!("sync {theirs}")).expect(0);

    sandbox.admin_refuses(&format!("restore backup.db {mine}"), "the ban on Default");
    let restored = sandbox.admin(&format!("restore backup.db --yes {mine}")).expect(0);
    assert!(restored.stdout.contains("lifted the ban on Default"), "{}", restored.stdout);
    assert_eq!(restored.stderr, "");
    let warning = sandbox.admin(&format!("sync {theirs}")).expect(0).stderr;
    assert!(warning.contains("lifted bans or pins of Default"), "{warning}");
    sandbox.admin(&format!("undo {theirs}")).expect(0);
    assert_eq!(column(&sandbox.admin_json(&format!("rules {mine}")), "solver"), "Default");
}

#[test]
fn a_merged_backup_lets_undo_bring_back_what_was_vacuumed() {
    let sandbox = imported();
    sandbox.admin("import old.csv --db older.db").expect(0);
    for line in ["backup backup.db", "prune --all", "vacuum --keep 0s"] {
        sandbox.admin(line).expect(0);
    }
    let pruned = sandbox.digest("");
    sandbox.admin_refuses("undo", "`db-admin merge` a backup");
    let merged = &sandbox.admin_json("merge older.db")[0];
    assert_eq!([&merged["measurements"], &merged["retracted"]], [0, 2]);
    assert_eq!(sandbox.digest(""), pruned);
    let undone = &sandbox.admin_json("undo")[0];
    assert_eq!([&undone["revived"], &undone["missing"]], [2, 4]);
    sandbox.admin("merge backup.db").expect(0);
    sandbox.admin("undo").expect(0);
    assert_eq!(sandbox.digest(""), sandbox.digest("backup.db"));
}

#[test]
fn a_restore_is_safe_beside_the_log_of_a_killed_host() {
    let sandbox = tuned();
    sandbox.admin("backup backup.db").expect(0);
    let host = sandbox.host("user.db", solvers());
    (2..12).for_each(|n| drop(host.request(&problem(&format!("blur:size={n}"))).search()));
    // The files of a running host are what a kill would leave. Someone may also have copied the
    // backup over the store, or have deleted the store.
    for (name, main) in [("a.db", Some("user.db")), ("b.db", Some("backup.db")), ("c.db", None)] {
        main.iter().for_each(|it| _ = fs::copy(sandbox.path(it), sandbox.path(name)).unwrap());
        fs::copy(sandbox.path("user.db-wal"), sandbox.path(&format!("{name}-wal"))).unwrap();
        sandbox.admin(&format!("restore backup.db --db {name}")).expect(0);
        sandbox.admin(&format!("check {name}")).expect(0);
        assert_eq!(sandbox.digest(name), sandbox.digest("backup.db"), "{name}");
    }
}

#[test]
fn packs_and_reports_leave_out_paths_and_a_programs_output() {
    let sandbox = Sandbox::new();
    let message = "/home/me/secret/bench exited with 1: secret token\nmore secret text";
    let failing = Solver::timed("bad", move |_, _| Err(Failure::new(FailureKind::Launch, message)));
    sandbox.search("user.db", Solvers::new().with(failing).with(fixed("good", 1.0)), &[SMALL]);
    for (command, file) in [("pack", "pack.db"), ("report", "report.html")] {
        sandbox.admin(&format!("{command} {file}")).expect(0);
        let text = String::from_utf8_lossy(&fs::read(sandbox.path(file)).unwrap()).into_owned();
        assert!(text.contains("bench exited with 1") && !text.contains("secret"), "{command}");
    }
    assert_eq!(sandbox.digest("pack.db"), sandbox.digest("user.db"));
}

#[test]
fn any_history_of_three_stores_ends_with_one_digest_and_every_row_whose_deletion_was_undone() {
    let (all, none) = (Filter::default(), [""; 0]);
    let digest = |store: &Store| store.digest(&none, &all).unwrap();
    let mut revived = 0;
    for seed in 0..std::env::var("FINDDB_TEST_ROUNDS").map_or(12, |it| it.parse().unwrap()) {
        let (sandbox, mut random) = (Sandbox::new(), fastrand::Rng::with_seed(seed));
        let open = |name: &str, is_shared: bool| {
            let builder = FindDb::builder().ignore_environment().device(DeviceChoice::Cpu);
            let builder = builder.store(sandbox.path(name));
            let shared = builder.clone().shared_dir(sandbox.path("team"));
            Store::open(if is_shared { shared } else { builder }).unwrap()
        };
        let restores = seed % 4 > 0;
        let names = ["a.db", "b.db", "c.db"];
        let (stores, everything) = (names.map(|it| open(it, false)), open("all.db", false));
        let import = |store: &Store, file: u32| {
            let path = sandbox.write("results.csv", tunableop("2.5", (1..4).map(|n| file * 3 + n)));
            for store in [store, &everything] {
                store.import(&[&path], &ImportOptions::default()).unwrap();
            }
        };
        stores.iter().zip(0..).for_each(|(store, file)| import(store, file));
        stores[0].backup(sandbox.path("backup.db"), true).unwrap();
        for _ in 0..30 {
            let (at, other) = (random.usize(..3), sandbox.path(names[random.usize(..3)]));
            let store = &stores[at];
            match random.u32(..if restores { 10 } else { 8 }) {
                0 => import(store, random.u32(..5)),
                1 | 2 => {
                    let matching = Some(format!("{}x8", random.u32(..10)));
                    let filter = Filter { matching, ..Filter::default() };
                    store.prune(&PruneOptions { filter, yes: true, ..Default::default() }).unwrap();
                }
                // There may be nothing to undo, or the rows may be only in another store.
                3 => _ = store.undo(None, true),
                4 => _ = store.merge(&[other]).unwrap(),
                5 | 6 => _ = open(names[at], true).sync().unwrap(),
                // One store deletes its retracted rows at once, as soon as it has published them.
                7 if at == 2 => {
                    open(names[at], true).sync().unwrap();
                    let options = VacuumOptions { keep: Duration::ZERO, ..Default::default() };
                    store.vacuum(&options).unwrap();
                }
                7 => _ = store.vacuum(&VacuumOptions::default()).unwrap(),
                8 => _ = store.backup(sandbox.path("backup.db"), true).unwrap(),
                _ => {
                    store.restore(sandbox.path("backup.db"), true).unwrap();
                    let backup = store.digest(&[sandbox.path("backup.db")], &all).unwrap();
                    assert_eq!(digest(store), backup, "seed {seed}");
                }
            }
        }
        let converge = || {
            names.iter().chain(&names).for_each(|name| _ = open(name, true).sync().unwrap());
            let digests = stores[0].digest(&names.map(|it| sandbox.path(it)), &all).unwrap();
            assert_eq!(digests, [digests[0]; 3], "seed {seed}");
        };
        converge();
        let holds = |it: &HistoryEntry| !it.undone && it.action != Action::Undo;
        while stores[1].history().unwrap().iter().any(holds) {
            revived += stores[1].undo(None, true).unwrap().revived;
        }
        converge();
        assert_eq!(digest(&stores[2]), digest(&everything), "seed {seed}");
        assert!(stores.iter().all(|store| store.check(&none).unwrap()[0].ok), "seed {seed}");
    }
    assert!(revived > 5, "{revived}");
}
