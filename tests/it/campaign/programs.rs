//! Specs with a `command`.

use super::{lines_of, wait_for, write_script};
use crate::support::Sandbox;

fn write_spec(sandbox: &Sandbox, lines: &str) {
    sandbox.write("bench.toml", format!("name = \"bench\"\nproblems = [{{ n = 3 }}]\n{lines}"));
}

#[test]
fn arguments_are_text_and_the_fastest_config_wins_until_the_program_changes() {
    let sandbox = Sandbox::new();
    let script =
        r#"printf '%s\n' "$1" >> arguments; echo "took: 1"; echo "took: $(($2 * SCALE)) us""#;
    write_script(&sandbox, "bench", script);
    write_spec(
        &sandbox,
        r#"command = ["./bench", "a b; $(touch x) *", "{TILE}"]
           environment = { SCALE = "{100 * n}" }
           time_after = "took"
           time_unit = "us"
           parameters = { TILE = [8, 2, 4] }"#,
    );
    let tune = || sandbox.json(&["tune", "bench.toml"]).remove(0);
    let first = tune();
    assert_eq!((&first["config"], &first["checked"]), (&"TILE=2".into(), &false.into()));
    assert!((first["time_ms"].as_f64().unwrap() - 0.6).abs() < 1e-6, "{first}");
    let arguments = lines_of(&sandbox, "arguments");
    assert!(arguments.len() >= 3 && arguments.iter().all(|it| it == "a b; $(touch x) *"));

    assert_eq!(tune()["measured"], 0);
    assert_eq!(lines_of(&sandbox, "arguments"), arguments);
    write_script(&sandbox, "bench", "echo took $((100 / $2))");
    assert_eq!(tune()["config"], "TILE=8");
}

#[test]
fn a_config_that_fails_hangs_or_prints_no_time_costs_only_itself() {
    let sandbox = Sandbox::new();
    let script = "case $1 in
        1) echo 1; echo 'tile too small' >&2; exit 3;;
        2) sleep 60 & echo $! > grandchild; wait;;
        3) echo fine;;
        4) echo 1; kill -KILL $$;;
        5) mkdir signalled 2>/dev/null && kill -TERM $$; echo 5 ms;;
        6) echo 0;;
    esac";
    write_script(&sandbox, "bench", script);
    write_spec(
        &sandbox,
        "command = [\"./bench\", \"{X}\"]\nparameters = { X = [1, 2, 3, 4, 5, 6] }",
    );
    let ended = sandbox.run(&["tune", "bench.toml", "--timeout=2s", "--json"]).expect(0);
    assert_eq!(ended.lines()[0]["config"], "X=5");
    for (config, cause) in [
        (1, "exit status: 3: tile too small"),
        (2, "ran past 2s"),
        (3, "no time at the start of its last line, but `fine`"),
        (4, "crash"),
        (6, "no usable time"),
    ] {
        let says = |line: &str| line.contains(&format!("X={config}: ")) && line.contains(cause);
        assert!(ended.stderr.lines().any(says), "{cause}: {}", ended.stderr);
    }
    let status = format!("/proc/{}/stat", lines_of(&sandbox, "grandchild")[0]);
    wait_for(|| {
        std::fs::read_to_string(&status).map_or(true, |it| it.contains(") Z")).then_some(())
    });
}

#[test]
fn a_wrong_spec_is_refused_before_anything_runs() {
    let sandbox = Sandbox::new();
    write_script(&sandbox, "bench", "touch ran");
    for (lines, cause) in [
        ("command = []", "bench.toml:3: command: it names no program"),
        ("command = [\"./missing\"]", "`./missing` is no executable file"),
        ("command = \"./bench --tile 4\"", "no shell splits it"),
        ("command = [\"./bench\", \"{TYPO}\"]", "TYPO"),
        ("command = [\"./bench\"]\ntime_unit = \"h\"", "it must be s, ms, us or ns"),
        ("command = [\"./bench\"]\nsources = [\"gone.py\"]", "sources: No such file"),
        ("command = [\"./bench\"]\ngrid = [1]", "unknown key"),
    ] {
        write_spec(&sandbox, lines);
        let ended = sandbox.run(&["tune", "bench.toml"]).expect(2);
        assert!(ended.stderr.contains(cause), "{}", ended.stderr);
    }
    assert!(!sandbox.path("ran").exists());
}

#[test]
fn a_program_and_its_children_end_with_a_killed_tune() {
    let sandbox = Sandbox::new();
    write_script(&sandbox, "bench", "sleep 600 & printf '%s\\n' $$ $! > draft; mv draft ids; wait");
    write_spec(&sandbox, "command = [\"./bench\"]");
    let mut tune = sandbox.command(&["tune", "bench.toml"]).spawn().unwrap();
    let ids = wait_for(|| Some(lines_of(&sandbox, "ids")).filter(|it| it.len() == 2));
    tune.kill().and_then(|()| tune.wait()).unwrap();
    for id in ids {
        let status = || std::fs::read_to_string(format!("/proc/{id}/stat"));
        wait_for(|| status().map_or(true, |it| it.contains(") Z")).then_some(()));
    }
}

#[test]
fn a_check_that_fails_now_and_then_counts_and_so_does_an_edit_to_an_interpreters_script() {
    let sandbox = Sandbox::new();
    let racy = "if [ $1 = 1 ]; then mkdir odd && exit 1; rmdir odd; fi; echo $1";
    sandbox.write("bench.sh", racy);
    write_spec(
        &sandbox,
        "command = [\"sh\", \"bench.sh\", \"{X}\"]\nparameters = { X = [3, 2, 1] }",
    );
    let winner = || sandbox.json(&["tune", "bench.toml"]).remove(0)["config"].clone();
    assert_eq!(winner(), "X=2");
    sandbox.write("bench.sh", "echo $((9 - $1))");
    assert_eq!(winner(), "X=3");
}
