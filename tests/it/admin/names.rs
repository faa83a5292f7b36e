//! Names stay text, whatever is in them.

use finddb::{FindMode, Value as Field};

use super::*;

/// It would act on a terminal, in HTML and in SQL.
pub const ODD: &str = "\u{1b}[2J\u{9b}1m\u{7}\r\u{202e}'\"></title></pre><img src=x>\
                       <script>document.title='ran'</script>');DROP TABLE run;--";

/// A sandbox with [`ODD`] in a problem, a solver's name, a config, a failure and a miss.
pub fn with_odd_names() -> (Sandbox, String) {
    let solver = Solver::timed(ODD, |_, config| match config.int::<u32>("N")? {
        3 => Err(Failure::new(FailureKind::Compile, ODD)),
        n => Ok(f64::from(4 - n)),
    });
    let space = Space::new().param("N", 1..=3).param("TEXT", [ODD, "plain"]);
    let sandbox = Sandbox::new();
    let db = sandbox.host("user.db", Solvers::new().with(solver.space(space)));
    let [known, unknown] =
        [1, 2].map(|n| Problem::new("odd", [("n", Field::from(n)), ("text", ODD.into())]).unwrap());
    assert_eq!(db.request(&known).search().unwrap().solver(), ODD);
    db.scoped(&Settings::new().mode(FindMode::Fast)).find(&unknown).unwrap();
    (sandbox, known.key().to_owned())
}

#[test]
fn no_command_lets_a_name_drive_the_terminal() {
    let (sandbox, key) = with_odd_names();
    sandbox.admin("backup before.db").expect(0);
    let commands: [(&[&str], i32); 13] = [
        (&["stats"], 0),
        (&["list"], 0),
        (&["show", &key], 0),
        (&["explain", &key], 0),
        (&["report"], 0),
        (&["pin", ODD, &key, "--reason", ODD], 0),
        (&["rules"], 0),
        (&["ban", ODD, "--reason", ODD], 0),
        (&["explain", &key], 1),
        (&["diff", "before.db"], 0),
        (&["backup", ODD.split('/').next().unwrap(), "--force"], 0),
        (&["merge", ODD], 2),
        (&["recover", ODD], 2),
    ];
    for (command, code) in commands {
        for form in [&[][..], &["--json"]] {
            let ended = sandbox.run(&[&["db-admin"], command, form].concat()).expect(code);
            let shown = ended.stdout + &ended.stderr;
            let drives = |c: char| (c.is_control() && c != '\n') || c == '\u{202e}';
            assert!(!shown.contains(drives), "{command:?}: {shown:?}");
            assert!(shown.contains("[2J"), "{command:?} shows no name: {shown:?}");
        }
    }
    assert_eq!(sandbox.admin_json("rules")[0]["solver"], ODD);
    sandbox.admin("check").expect(0);
}

#[test]
fn a_list_of_misses_keeps_an_odd_key_whole() {
    let (sandbox, known) = with_odd_names();
    sandbox.write("misses.txt", sandbox.admin("misses").expect(0).stdout);
    let keys = sandbox.run(&["problems", "misses.txt"]).expect(0).stdout;
    assert_eq!(keys.trim_end(), known.replace("n=1", "n=2"));
}
