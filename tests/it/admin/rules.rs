//! `ban`, `pin`, their undoing, and `rules`.

use super::*;

#[test]
fn a_ban_gives_the_runner_up_without_measuring_until_it_is_lifted() {
    let sandbox = tuned();
    sandbox.admin(&format!("ban tiled {SMALL} --config TILE=8")).expect(0);
    assert_eq!(sandbox.answer(SMALL, &Settings::new()).measured(), 0);
    assert_eq!([sandbox.winner(SMALL), sandbox.winner(LARGE)], ["tiled TILE=2", "tiled TILE=8"]);

    sandbox.admin("ban TILED").expect(0);
    sandbox.admin("ban racy --device gfx90a68").expect(0);
    assert_eq!([sandbox.winner(SMALL), sandbox.winner(LARGE)], ["racy", "racy"]);
    assert_eq!(column(&sandbox.admin_json("list"), "solver"), "racy racy racy");
    assert_eq!(column(&sandbox.admin_json("rules --device cpu"), "config"), "null TILE=8");

    sandbox.admin("unban tiled").expect(0);
    assert_eq!([sandbox.winner(SMALL), sandbox.winner(LARGE)], ["tiled TILE=2", "tiled TILE=8"]);
    sandbox.admin_refuses("unban tiled", "but one on tiled with TILE=8");
    sandbox.admin("unban tiled --all").expect(0);
    assert_eq!(sandbox.winner(SMALL), "tiled TILE=8");
    assert_eq!(column(&sandbox.admin_json("rules"), "solver"), "racy");
}

#[test]
fn a_pin_wins_unless_it_is_banned_or_filtered_out() {
    let sandbox = tuned();
    sandbox.admin(&format!("pin plain {SMALL}")).expect(0);
    assert_eq!([sandbox.winner(SMALL), sandbox.winner(LARGE)], ["plain", "tiled TILE=8"]);
    sandbox.admin(&format!("pin tiled {SMALL} --config TILE=1")).expect(0);
    assert_eq!(sandbox.winner(SMALL), "tiled TILE=1");
    assert_eq!(column(&sandbox.admin_json("rules"), "solver"), "tiled");
    assert_eq!(sandbox.answer(SMALL, &Settings::new().workspace_limit(0)).solver(), "racy");

    sandbox.admin("ban tiled").expect(0);
    assert_eq!(sandbox.winner(SMALL), "racy");
    let stderr = sandbox.admin(&format!("pin tiled {LARGE}")).expect(0).stderr;
    assert!(stderr.contains("a ban beats a pin"), "{stderr}");
    sandbox.admin("unban tiled").expect(0);
    sandbox.admin(&format!("unpin tiled {SMALL} --config TILE=1")).expect(0);
    assert_eq!(sandbox.winner(SMALL), "tiled TILE=8");
}

#[test]
fn a_mistyped_rule_is_refused() {
    let sandbox = tuned();
    let before = sandbox.digest("");
    sandbox.admin_refuses("ban tield", "unknown solver `tield`");
    sandbox.admin_refuses("pin tiled --config TILE=3", "no row with the config `TILE=3`");
    sandbox.admin_refuses("ban tiled absent.txt", "cannot read absent.txt");
    sandbox.admin_refuses("unpin tiled", "there is no pin on `tiled`");
    sandbox.admin_refuses("ban tiled --strict", "--strict writes nothing");
    assert_eq!(sandbox.digest(""), before);
    sandbox.admin("ban tield --force").expect(0);
    assert_ne!(sandbox.digest(""), before);
}

#[test]
fn a_users_ban_reaches_a_system_store_whose_own_ban_stays() {
    let sandbox = tuned();
    sandbox.admin("ban tiled").expect(0);
    sandbox.admin("pack system.db").expect(0);
    let layers = "--db mine.db --system-db system.db";
    sandbox.admin(&format!("ban racy {layers}")).expect(0);
    assert_eq!(column(&sandbox.admin_json(&format!("list {layers} --op sum")), "solver"), "plain");
    sandbox.admin_refuses(&format!("unban tiled {layers}"), "is in a system store");
}
