//! `merge`, `digest`, `backup`, `pack` and `check`.

use std::fs;

use finddb::Source;

use super::*;

#[test]
fn stores_merge_to_one_digest_in_any_order_and_keep_their_bans() {
    let sandbox = Sandbox::new();
    sandbox.search("a.db", solvers(), &[SMALL, OTHER]);
    sandbox.search("b.db", solvers(), &[SMALL, LARGE]);
    sandbox.admin("ban tiled --db b.db").expect(0);
    sandbox.admin("merge a.db b.db").expect(0);
    sandbox.admin("merge b.db a.db b.db --db reverse.db").expect(0);
    assert_eq!(sandbox.digest("reverse.db"), sandbox.digest("user.db"));
    assert_ne!(sandbox.digest("a.db"), sandbox.digest("user.db"));
    assert_eq!(
        sandbox.digest("a.db --op sum --solver racy"),
        sandbox.digest("--op sum --solver racy")
    );
    assert_eq!(column(&sandbox.admin_json("list"), "solver"), "racy racy racy");

    sandbox.admin("unban tiled").expect(0);
    let again = sandbox.admin_json("merge a.db b.db user.db");
    assert_eq!([column(&again, "measurements"), column(&again, "decisions")], ["0 0 0", "0 0 0"]);
    assert_eq!(sandbox.winner(SMALL), "tiled TILE=8");
}

#[test]
fn one_bad_store_stops_a_merge_before_it_starts() {
    let sandbox = tuned();
    sandbox.write("notes.txt", "not a store\n".repeat(512));
    for (store, cause) in
        [("absent.db", "no such file"), ("notes.txt", "notes.txt"), (".", "directory")]
    {
        sandbox.admin_refuses(&format!("merge user.db {store} --db new.db"), cause);
    }
    assert!(!sandbox.path("new.db").exists());
}

#[test]
fn a_backup_holds_what_a_running_host_has_written() {
    let sandbox = Sandbox::new();
    let host = sandbox.host("user.db", solvers());
    host.request(&problem(SMALL)).search().unwrap();
    sandbox.admin("backup copy.db").expect(0);
    assert_eq!(sandbox.digest("copy.db"), sandbox.digest("user.db"));
    assert_eq!(column(&sandbox.admin_json("list --db copy.db"), "config"), "TILE=8");

    host.request(&problem(LARGE)).search().unwrap();
    sandbox.admin_refuses("backup copy.db", "--force replaces it");
    sandbox.admin_refuses("backup user.db --force", "it is the store itself");
    sandbox.admin_refuses("backup user.db --force --db copy.db", "a store in use");
    sandbox.admin_refuses("backup absent/copy.db", "cannot write absent/copy.db");
    sandbox.admin("backup -o copy.db --force").expect(0);
    assert_eq!(sandbox.digest("copy.db"), sandbox.digest("user.db"));
}

#[test]
fn a_pack_is_one_read_only_file_that_answers_as_the_store_did() {
    let sandbox = tuned();
    fs::create_dir(sandbox.path("out")).unwrap();
    sandbox.admin(&format!("prune {LARGE}")).expect(0);
    assert_eq!(sandbox.admin_json("pack out/all.db")[0]["problems"], 2);
    assert_eq!(sandbox.digest("out/all.db"), sandbox.digest("user.db"));
    assert_eq!(
        sandbox.admin_json("pack out/blur.db --operation blur --no-losers")[0]["problems"],
        1
    );
    let packed = sandbox.path("out/blur.db");
    assert!(packed.metadata().unwrap().permissions().readonly());

    let builder = FindDb::builder().ignore_environment().in_memory().device(DeviceChoice::Cpu);
    let db = builder.system_store(packed).solvers(solvers()).open().unwrap();
    for (limit, time_ms) in [(800, 1.0), (200, 2.0), (0, 3.0)] {
        let answer =
            db.scoped(&Settings::new().workspace_limit(limit)).find(&problem(SMALL)).unwrap();
        assert_eq!((answer.time_ms(), answer.source()), (Some(time_ms), Source::System));
        assert_eq!(answer.measured(), 0);
    }
    assert_eq!(fs::read_dir(sandbox.path("out")).unwrap().count(), 2);
}

#[test]
fn check_finds_a_cut_file_and_any_spoiled_page() {
    let sandbox = tuned();
    sandbox.admin("backup sound.db").expect(0);
    assert_eq!(column(&sandbox.admin_json("check sound.db user.db"), "ok"), "true true");
    let sound = fs::read(sandbox.path("sound.db")).unwrap();
    let spoiled = (0..sound.len()).step_by(4096).map(|page| {
        let mut bytes = sound.clone();
        bytes[page..page + 16].fill(0xff);
        bytes
    });
    for bytes in spoiled.chain([sound[..sound.len() / 2].to_vec()]) {
        sandbox.write("bad.db", &bytes);
        let ended = sandbox.admin("check sound.db bad.db --json").expect(2);
        assert_eq!(column(&ended.lines(), "ok"), "true false");
        sandbox.admin_refuses("merge bad.db", "bad.db");
        assert_eq!(fs::read(sandbox.path("bad.db")).unwrap(), bytes);
    }
    assert_eq!(sandbox.digest("user.db"), sandbox.digest("sound.db"));
}

#[test]
fn check_finds_a_wrong_summary_and_vacuum_mends_it() {
    let sandbox = Sandbox::new();
    let many = fixed("many", 1.0).space(Space::new().param("N", 0..50));
    sandbox.search("user.db", Solvers::new().with(many), &[SMALL]);
    sandbox.admin("check").expect(0);
    let by_hand = rusqlite::Connection::open(sandbox.path("user.db")).unwrap();
    by_hand.execute("UPDATE measurement SET time_ms = 2, checksum = NULL", []).unwrap();
    sandbox.admin_refuses("check", "blur:size=1: the summary does not match the rows");
    sandbox.admin("vacuum").expect(0);
    sandbox.admin("check").expect(0);
    by_hand.execute("DELETE FROM solver", []).unwrap();
    sandbox.admin_refuses("check", "rows name a missing solver");
}
