//! `recover`.

use std::fs;

use super::*;

#[test]
fn a_user_store_without_its_header_is_set_aside_and_comes_back_whole() {
    let sandbox = tuned();
    sandbox.admin("ban tiled --config TILE=8").expect(0);
    let digest = sandbox.digest("user.db");
    let mut bytes = fs::read(sandbox.path("user.db")).unwrap();
    bytes[..4096].fill(0);
    sandbox.write("user.db", &bytes);

    let first = sandbox.admin_json("recover");
    assert!(fs::read(column(&first, "store")).unwrap() == bytes);
    sandbox.admin("check").expect(0);
    assert_eq!(sandbox.digest("user.db"), digest);
    assert_eq!(sandbox.winner(SMALL), "tiled TILE=2");
    assert_eq!(column(&sandbox.admin_json("recover"), "added"), "0");
}

#[test]
fn a_named_store_is_only_read_and_its_rows_join_the_newer_ones() {
    let sandbox = Sandbox::new();
    sandbox.search("old.db", solvers(), &[SMALL, LARGE]);
    sandbox.search("user.db", solvers(), &[OTHER]);
    sandbox.admin("merge old.db user.db --db both.db").expect(0);
    let mut bytes = fs::read(sandbox.path("old.db")).unwrap();
    // The number of pages, so that the file seems cut short.
    bytes[30] += 1;
    sandbox.write("old.db", &bytes);
    sandbox.admin("merge old.db").expect(2);

    assert_eq!(column(&sandbox.admin_json("recover old.db"), "incomplete"), "0");
    assert_eq!(sandbox.digest("user.db"), sandbox.digest("both.db"));
    assert!(fs::read(sandbox.path("old.db")).unwrap() == bytes);
}

#[test]
fn a_sound_store_stays_as_it_is_and_a_wrong_path_is_named() {
    Sandbox::new().admin_refuses("recover", "no such file");
    let sandbox = tuned();
    sandbox.write("notes.txt", "not a store\n".repeat(512));
    let bytes = fs::read(sandbox.path("user.db")).unwrap();
    for line in ["recover", "recover user.db"] {
        assert!(sandbox.admin(line).expect(0).stderr.contains("nothing to recover"));
    }
    sandbox.admin_refuses("recover absent.db", "absent.db");
    sandbox.admin_refuses("recover .", "not a regular file");
    sandbox.admin_refuses("recover notes.txt", "not a finddb store");
    assert!(fs::read(sandbox.path("user.db")).unwrap() == bytes);
}

#[test]
fn a_damaged_row_is_never_packed_and_a_merge_of_a_backup_mends_it() {
    let sandbox = tuned();
    sandbox.admin("backup backup.db").expect(0);
    let damage = "UPDATE measurement SET time_ms = 0.5 WHERE time_ms = 1";
    let store = rusqlite::Connection::open(sandbox.path("user.db")).unwrap();
    let damaged = store.execute(damage, []).unwrap();
    drop(store);
    sandbox.admin_refuses("pack pack.db", "are changed or missing");
    assert!(!sandbox.path("pack.db").exists());

    assert_eq!(sandbox.admin_json("merge backup.db")[0]["measurements"], damaged);
    sandbox.admin("check").expect(0);
    assert_eq!(sandbox.digest("user.db"), sandbox.digest("backup.db"));
}

#[test]
fn check_finds_a_damaged_segment_that_this_host_has_read_and_sync_mends_it() {
    let sandbox = tuned();
    let admin = |line: &str| {
        let mut command = sandbox.command(&["db-admin"]);
        command.args(line.split(' ')).env("FINDDB_LOCAL_DIR", sandbox.path("mirrors"));
        Ended::from(command.output().unwrap())
    };
    let checks = ["check team", "check --shared-dir team"];
    admin("sync --shared-dir team").expect(0);
    admin(checks[0]).expect(0);
    let mut files = sandbox.path("team").read_dir().unwrap().map(|it| it.unwrap().path());
    let segment = files.find(|it| !it.ends_with("finddb.id")).unwrap();
    let mut bytes = fs::read(&segment).unwrap();
    bytes[50] ^= 1;
    fs::write(&segment, bytes).unwrap();

    for line in checks {
        let message = admin(line).expect(2).stderr;
        assert!(message.contains("`db-admin sync` on a node that has its rows"), "{message}");
    }
    admin("sync --shared-dir team").expect(0);
    checks.into_iter().for_each(|line| _ = admin(line).expect(0));
    admin("sync --shared-dir team --db late.db").expect(0);
    assert_eq!(sandbox.digest("late.db"), sandbox.digest("user.db"));
}

#[test]
fn strict_moves_no_file() {
    let sandbox = tuned();
    let cut = &fs::read(sandbox.path("user.db")).unwrap()[..5000];
    sandbox.write("user.db", cut);
    sandbox.admin_refuses("recover --strict", "--strict writes nothing");
    assert!(fs::read(sandbox.path("user.db")).unwrap() == cut);
}
