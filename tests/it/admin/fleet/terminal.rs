//! What the commands print on a real terminal.

use std::fs::File;
use std::io::Read;
use std::os::fd::{FromRawFd, OwnedFd};
use std::ptr::{null, null_mut};

use super::*;

/// Runs the command with a pseudo-terminal of this width as its output, and gives what it printed.
fn on_terminal(sandbox: &Sandbox, columns: u16, line: &str) -> String {
    let size = libc::winsize { ws_row: 24, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
    let (mut ours, mut theirs) = (0, 0);
    // SAFETY: the pointers are valid for the call, and nothing else owns the descriptors it opens.
    let (mut screen, terminal) = unsafe {
        assert_eq!(libc::openpty(&mut ours, &mut theirs, null_mut(), null(), &size), 0);
        (File::from_raw_fd(ours), OwnedFd::from_raw_fd(theirs))
    };
    // Another test's child must not inherit the terminal, or it would stay open.
    rustix::io::fcntl_setfd(&terminal, rustix::io::FdFlags::CLOEXEC).unwrap();
    let mut command = sandbox.command(&Vec::from_iter(line.split_whitespace()));
    command.env("TERM", "xterm").env("NO_COLOR", "1");
    let mut child = command.stdout(terminal.try_clone().unwrap()).stderr(terminal).spawn().unwrap();
    drop(command);
    let mut bytes = Vec::new();
    // A terminal reports its end as an error.
    let _ = screen.read_to_end(&mut bytes);
    child.wait().unwrap();
    String::from_utf8(bytes).unwrap().replace("\r\n", "\n")
}

#[test]
fn every_table_fits_and_loses_no_cell() {
    let (sandbox, key) = (imported(), conv(2));
    let commands = [
        "stats".to_owned(),
        "list".to_owned(),
        format!("show {key}"),
        format!("explain {key} --device MI300X --toolchain 3_5"),
        format!("coverage {} --device MI300X", keys(&[1, 9])),
        format!("coverage {} --device MI300X --as miopen-driver", conv(9)),
        "diff --toolchains 3_4 3_5".to_owned(),
        "stale --device MI300X --toolchain 3_5".to_owned(),
        format!("ban {WINOGRAD} --dry-run"),
        "prune --imported --dry-run".to_owned(),
        "list --device gfx942304".to_owned(),
        "list --long".to_owned(),
        "import nodes".to_owned(),
    ];
    let find = format!("find {} --device MI300X --mode fast --workspace-limit 1000", conv(9));
    sandbox.run(&Vec::from_iter(find.split(' '))).expect(0);
    let misses = format!("{}\n    # 1 look-up on gfx942130 --workspace-limit 1000\n", conv(9));
    assert_eq!(on_terminal(&sandbox, 100, "db-admin misses"), misses);
    for command in commands {
        let Ended { stdout, stderr, .. } = sandbox.admin(&command);
        for columns in [60, 100] {
            let shown = on_terminal(&sandbox, columns, &format!("db-admin {command}"));
            assert!(shown.lines().all(|it| it.len() <= columns.into()), "{command}:\n{shown}");
            let joined: String = shown.split_whitespace().collect();
            // A column that is blank in every row loses its heading.
            let rows = stdout.lines().skip(if command.starts_with("show") { 2 } else { 1 });
            let mut words = rows.chain(stderr.lines()).flat_map(str::split_whitespace);
            let lost = words.find(|it| !joined.contains(it) && *it != "config");
            assert_eq!(lost, None, "{command}:\n{shown}");
        }
    }
}

#[test]
fn a_terminal_gets_the_first_rows_and_long_has_every_field() {
    let sandbox = Sandbox::new();
    let rows = (0..30).map(|n| format!("p:n={n},gfx942,s{n},1\n"));
    sandbox
        .write("rows.csv", format!("problem,device,solver,time_ms\n{}", String::from_iter(rows)));
    sandbox.admin("import rows.csv").expect(0);
    let shown = |flags| on_terminal(&sandbox, 100, &format!("db-admin list {flags}"));
    assert_eq!(shown("").matches("p:n=").count(), 20);
    assert!(shown("").ends_with("and 10 more: --top 30 shows them all\n"));
    assert_eq!(shown("--top 30").matches("p:n=").count(), 30);
    assert_eq!(sandbox.admin("list").expect(0).stdout.matches("p:n=").count(), 30);
    let solvers =
        |flags| sandbox.admin(&format!("stats {flags}")).expect(0).stdout.matches("\ns").count();
    assert_eq!(solvers("--top 30") - solvers(""), 10);

    let (json, long) = (sandbox.admin_json("list --top 1").remove(0), shown("--top 1 --long"));
    assert_eq!(long.trim().lines().count(), json.as_object().unwrap().len());
    assert!(long.contains("\ntime_ms: 1.0\n") && long.contains("\nfile: rows.csv\n"), "{long}");
}

#[test]
fn the_help_of_tune_opens_with_examples_and_the_common_flags() {
    let help = on_terminal(&Sandbox::new(), 100, "tune --help");
    assert!(
        help.starts_with("Examples:\n  finddb tune ") && help.lines().all(|it| it.len() <= 100)
    );
    let start = Vec::from_iter(help.lines().take(24)).join("\n");
    assert!(start.contains("--budget <TIME>") && start.contains("--evals <N>"), "{help}");
    assert!(!help.contains("--a-type"));
    assert!(Sandbox::new().run(&["problems", "--help"]).stdout.contains("--a-type"));
}

#[test]
fn progress_counts_each_problem_once_under_a_budget() {
    let sandbox = Sandbox::new();
    let tune = "tune gemm-NN-16x16x16-FP32 gemm-NN-8x8x8-FP32";
    let counts = |flags: &str| {
        let line = format!("{tune} {flags}");
        let log = sandbox.run(&Vec::from_iter(line.split(' '))).expect(0).stderr;
        Vec::from_iter(log.lines().filter_map(|it| it.split_once("] ")).map(|it| it.0.to_owned()))
    };
    assert_eq!(counts("--evals 4 --budget 10h"), ["[1/2", "[2/2"]);
    // How many turns fit into this budget depends on the machine's load.
    let later = counts("--evals 100000 --budget 2s");
    assert!(later.iter().all(|it| ["[1/2", "[2/2"].contains(&&**it)), "{later:?}");
    let shown = on_terminal(&sandbox, 100, &format!("{tune} --evals 1 --budget 10h"));
    assert!(shown.contains("0/2 10h left"), "{shown}");
}

#[test]
fn a_budget_that_ends_before_the_first_measurement_says_so() {
    let sandbox = Sandbox::new();
    let note = |budget| {
        let tune = ["tune", "gemm-NN-8x8x8-FP32", "--evals", "1", "--budget", budget];
        sandbox.run(&tune).expect(0).stderr.contains("the budget ended before any candidate")
    };
    assert_eq!(["1ms", "1h"].map(note), [true, false]);
}
