//! Every mode, under every enforce action, in every state of the stores.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::{Arc, Mutex};

use crate::FindDb;
use crate::record::Measurement;
use crate::runner::Opened;
use crate::runner::cpu::CpuRunner;
use crate::store::Depth;
use crate::{Answer, Config, Enforce, FindMode, Problem, Settings, Solver, Solvers, Space};

/// Milliseconds, by solver and config. `t` and `s` are tunable with 1 as their default, and `s`
/// is the one solver that is not dynamic. `n` exists only in the state `added`.
const TIMES: [(&str, f64); 7] =
    [("t1", 4.0), ("t2", 3.0), ("t3", 2.0), ("p", 5.0), ("s1", 3.5), ("s2", 1.0), ("n", 0.5)];

/// The states:
/// - `miss`: nothing is stored.
/// - `partial`: only `p` was timed.
/// - `user`, `system`: a finished Search is in that store.
/// - `added`: as `user`, and the host has since added `n`.
/// - `stale`: as `user`, under another toolchain.
/// - `slow`: as `system`, and `s2` takes 6 ms here.
///
/// A row names modes, which hold with no enforce action, or actions, which hold in every mode.
/// With `+`, the caller asks for a Search. `then` is what Fast answers in the next process.
/// `*` marks an old winner that runs only in the finals, and so is not counted.
const TABLE: &str = "
state   | modes or actions                   | measured           | answer      | then
miss    | fast                               |                    | t1 default  | t1 default
miss    | normal hybrid db-update db-clean   | t1 p s1            | s1 measured | s1 user
miss    | dynamic-hybrid                     | t1 p               | t1 measured | t1 user
miss    | trust-verify trust-verify-full     | t1 t2 t3 p         | t3 measured | t3 user
miss    | search search-db-update db-update+ | t1 t2 t3 p s1 s2   | s2 measured | s2 user

partial | fast                               |                    | p user      | p user
partial | normal db-update db-clean          | t1 p s1            | s1 measured | s1 user
partial | hybrid                             | t1 s1              | s1 measured | s1 user
partial | dynamic-hybrid                     | t1                 | t1 measured | t1 user
partial | trust-verify trust-verify-full     | t1                 | t1 measured | t1 user
partial | search search-db-update db-update+ | t1 t2 t3 p s1 s2   | s2 measured | s2 user

added   | fast                               |                    | s2 user     | s2 user
added   | normal db-update                   | t3 p s2 n          | n measured  | n user
added   | search                             | t3 p s2* n         | n measured  | n user
added   | hybrid dynamic-hybrid              | n                  | n measured  | n user
added   | trust-verify trust-verify-full     | n                  | n measured  | n user
added   | search-db-update db-update+        | t1 t2 t3 p s1 s2 n | n measured  | n user
added   | db-clean                           | t1 p s1 n          | n measured  | n user

user    | fast hybrid dynamic-hybrid         |                    | s2 user     | s2 user
user    | trust-verify trust-verify-full     |                    | s2 user     | s2 user
user    | normal db-update search            | t3 p s2            | s2 measured | s2 user
user    | search-db-update db-update+        | t1 t2 t3 p s1 s2   | s2 measured | s2 user
user    | db-clean                           | t1 p s1            | s1 measured | s1 user

system  | fast hybrid dynamic-hybrid         |                    | s2 system   | s2 system
system  | trust-verify trust-verify-full     | s2                 | s2 measured | s2 user
system  | normal db-update search            | t3 p s2            | s2 measured | s2 user
system  | search-db-update db-update+        | t1 t2 t3 p s1 s2   | s2 measured | s2 user
system  | db-clean                           | t1 p s1            | s1 measured | s2 system

stale   | fast hybrid dynamic-hybrid         |                    | s2 stale    | s2 stale
stale   | trust-verify trust-verify-full     | s2                 | s2 measured | s2 user
stale   | normal db-update                   | t3 p s2            | s2 measured | s2 user
stale   | search search-db-update db-update+ | t1 t2 t3 p s1 s2   | s2 measured | s2 user
stale   | db-clean                           | t1 p s1            | s1 measured | s1 user

slow    | fast hybrid dynamic-hybrid         |                    | s2 system   | s2 system
slow    | trust-verify trust-verify-full     | s2 t1 t2 t3 p      | t3 measured | t3 user
slow    | normal db-update search            | t3 p s2            | t3 measured | t3 user
slow    | search-db-update db-update+        | t1 t2 t3 p s1 s2   | t3 measured | t3 user
slow    | db-clean                           | t1 p s1            | s1 measured | s2 system
";

const MODES: [&str; 6] =
    ["normal", "fast", "hybrid", "dynamic-hybrid", "trust-verify", "trust-verify-full"];

type Names = BTreeSet<String>;

fn name(solver: &str, config: &Config) -> String {
    format!("{solver}{}", config.get("X").map(ToString::to_string).unwrap_or_default())
}

fn told(answer: &Answer) -> String {
    format!("{} {}", name(answer.solver(), answer.config()), answer.source())
}

fn problem() -> Problem {
    Problem::new("op", [("size", 1)]).unwrap()
}

/// A handle in the given state of the world, and the candidates that it has run.
fn open(state: &str, user: &Path, system: Option<&Path>) -> (FindDb, Arc<Mutex<Names>>) {
    let ran = Arc::new(Mutex::new(Names::new()));
    let solver = |solver: &'static str| {
        let (ran, is_slow) = (ran.clone(), state == "slow");
        Solver::timed(solver, move |_, config| {
            let name = name(solver, config);
            let ms = TIMES.iter().find(|it| it.0 == name).unwrap().1;
            ran.lock().unwrap().insert(name.clone());
            Ok(if is_slow && name == "s2" { 6.0 } else { ms })
        })
    };
    let solvers = [
        solver("t").space(Space::new().param("X", [1, 2, 3])),
        solver("p"),
        solver("s").space(Space::new().param("X", [1, 2])).dynamic(false),
    ];
    let solvers: Solvers =
        solvers.into_iter().chain((state == "added").then(|| solver("n"))).collect();
    let builder = FindDb::builder().ignore_environment().store(user);
    let layers = system.into_iter().fold(builder, |it, path| it.system_store(path)).open_stores();
    let device = Opened::Cpu(CpuRunner::with_toolchain(if state == "stale" { "2" } else { "1" }));
    (FindDb::new(layers.unwrap(), device, &crate::DeviceChoice::Cpu, solvers, Settings::new()), ran)
}

fn stored(db: &FindDb) -> Vec<Measurement> {
    db.layers().records(problem().key(), Depth::Whole).unwrap().remove(0).measurements
}

fn check(row: &[&str], mode: FindMode, enforce: Enforce, asked: bool) {
    let [state, _, measured, answer, then] = row[..] else { panic!("{row:?}") };
    let case = format!("{state}, {mode}, {enforce}, asked: {asked}");
    let (folder, problem) = (tempfile::tempdir().unwrap(), problem());
    let user = folder.path().join("user.db");
    let system = matches!(state, "system" | "slow").then(|| folder.path().join("system.db"));
    let (earlier, _) = open("earlier", system.as_ref().unwrap_or(&user), None);
    match state {
        "miss" => {}
        "partial" => {
            _ = earlier.scoped(&Settings::new().only_solvers(["p"])).find(&problem).unwrap()
        }
        _ => _ = earlier.request(&problem).search().unwrap(),
    }
    drop(earlier);
    let shipped = system.as_ref().map(|path| std::fs::read(path).unwrap());

    let (db, ran) = open(state, &user, system.as_deref());
    let before = stored(&db);
    let settings = Settings::new().mode(mode).enforce(enforce);
    let request = db.request(&problem).with(&settings);
    let got = if asked { request.search() } else { request.find() }.unwrap();
    let count = measured.split_whitespace().filter(|name| !name.ends_with('*')).count();
    let measured: Names = measured.replace('*', "").split_whitespace().map(Into::into).collect();
    assert_eq!(*ran.lock().unwrap(), measured, "{case}");
    assert_eq!((told(&got).as_str(), got.measured()), (answer, count), "{case}");

    let (kept, added): (Vec<_>, Vec<_>) =
        stored(&db).into_iter().partition(|it| before.contains(it));
    let row_name =
        |it: &Measurement| name(&it.solver, &Config::from_text(it.config.as_ref().unwrap()));
    assert_eq!(added.iter().map(row_name).collect::<Names>(), measured, "{case}");
    let forgets = asked || matches!(enforce, Enforce::SearchDbUpdate | Enforce::DbClean);
    assert_eq!(kept.len(), if forgets { 0 } else { before.len() }, "{case}");
    assert_eq!(system.as_ref().map(|path| std::fs::read(path).unwrap()), shipped, "{case}");

    if !forgets {
        let again = request.find().unwrap();
        assert_eq!((again.solver(), again.measured()), (got.solver(), 0), "{case}, again");
    }
    let fast = Settings::new().mode(FindMode::Fast);
    let later = open(state, &user, system.as_deref()).0.scoped(&fast).find(&problem).unwrap();
    assert_eq!(told(&later), then, "{case}, then");
}

#[test]
fn each_policy_measures_returns_and_stores_what_the_table_says() {
    let mut cases = BTreeSet::new();
    for line in TABLE.lines().filter(|line| !line.is_empty()).skip(1) {
        let row: Vec<_> = line.split('|').map(str::trim).collect();
        for word in row[1].split_whitespace() {
            let (modes, enforce) = match MODES.contains(&word) {
                true => (&[word][..], Enforce::None),
                false => (&MODES[..], word.trim_end_matches('+').parse().unwrap()),
            };
            for mode in modes {
                check(&row, mode.parse().unwrap(), enforce, word.ends_with('+'));
                assert!(cases.insert((row[0], *mode, word)), "{word} is twice in {}", row[0]);
            }
        }
    }
    // Five actions, and DbUpdate once more with a Search asked for.
    assert_eq!(cases.len(), 7 * MODES.len() * 6);
}
