//! One flipped bit in a store, a pack or a segment changes no answer unnoticed, and lifts no ban.

use std::fs;
use std::path::{Path, PathBuf};

use finddb::admin::{Filter, PackOptions, PruneOptions, RuleScope, Store};
use finddb::{Builder, Error, FindMode, Settings, Solver, Solvers, Source, Space};

use super::{Problem, Sandbox, alone, builder, listen, warnings};

const PROBLEMS: usize = 24;
const PAGE: usize = 4096;

/// The long keys fill more than one page.
fn problem(size: usize) -> Problem {
    Problem::new("op", [("layout", "x".repeat(160)), ("size", size.to_string())]).unwrap()
}

/// A smaller `X` is faster. Only every fourth problem has enough rows to get a summary.
fn host() -> Builder {
    let solver = Solver::timed("tunable", |_, config| Ok(f64::from(config.int::<u32>("X")?)));
    let space = |problem: &Problem, _: &finddb::Device| {
        let is_large = (0..PROBLEMS).step_by(4).any(|size| *problem == self::problem(size));
        Space::new().param("X", (1..=if is_large { 12 } else { 4 }).rev())
    };
    builder().solvers(Solvers::new().with(solver.space_with(space)))
}

/// `X=1` is banned everywhere, and `X=2` for some problems.
fn is_banned(size: usize, config: &str) -> bool {
    config == "X=1" || (config == "X=2" && size.is_multiple_of(3))
}

/// Fills `user.db` with Searches, bans, a lifted ban, a pin and a prune.
fn filled() -> (Sandbox, Store) {
    let sandbox = Sandbox::new();
    let builder = host().store(sandbox.path("user.db"));
    let db = builder.clone().open().unwrap();
    (0..PROBLEMS).for_each(|size| drop(db.request(&problem(size)).search().unwrap()));
    drop(db);
    let store = Store::open(builder).unwrap();
    let scope = |config: &str, sizes: Option<Vec<usize>>| RuleScope {
        solver: "tunable".into(),
        config: Some(config.into()),
        problems: sizes.map(|it| it.into_iter().map(problem).collect()),
        ..RuleScope::default()
    };
    store.ban(&scope("X=1", None), "wrong on some inputs").unwrap();
    store.ban(&scope("X=2", Some((0..PROBLEMS).step_by(3).collect())), "hangs").unwrap();
    store.ban(&scope("X=2", Some(vec![1])), "a mistake").unwrap();
    store.unban(&scope("X=2", Some(vec![1])), false).unwrap();
    store.pin(&scope("X=4", Some(vec![2])), "").unwrap();
    let problems = Some(vec![problem(5)]);
    store.prune(&PruneOptions { problems, ..PruneOptions::default() }).unwrap();
    (sandbox, store)
}

/// The stored winner and time of each problem. It asserts that no answer, guess or not, is banned.
fn answers(builder: Builder) -> finddb::Result<Vec<Option<(String, f64)>>> {
    let db = builder.open()?.scoped(&Settings::new().mode(FindMode::Fast));
    let answer = |size| match db.find(&problem(size)) {
        Ok(answer) => {
            let config = answer.config().to_string();
            assert!(!is_banned(size, &config), "the ban of {config} for size {size} was lifted");
            let is_stored = matches!(answer.source(), Source::User | Source::System);
            Ok(answer.time_ms().filter(|_| is_stored).map(|ms| (config, ms)))
        }
        Err(Error::NoAnswer { .. }) => Ok(None),
        Err(error) => Err(error),
    };
    (0..PROBLEMS).map(answer).collect()
}

/// Calls `then` with each of many copies of `file` that have one flipped bit, in a new folder.
/// `then` says whether the damage was noticed.
fn flip(file: &Path, then: impl Fn(&Sandbox, Vec<u8>) -> bool) {
    let count = std::env::var("FINDDB_TEST_FLIPS").map_or(1000, |it| it.parse().unwrap());
    let (sound, mut random) = (fs::read(file).unwrap(), fastrand::Rng::with_seed(count));
    // Most of a small store is unused, so the flips go to bytes in use and to the pages' headers.
    let used = Vec::from_iter((0..sound.len()).filter(|&at| sound[at] != 0));
    let mut noticed = 0;
    for _ in 0..count {
        let at = match (random.u32(..5), used[random.usize(..used.len())]) {
            (0, at) => (at / PAGE * PAGE + random.usize(..24)).min(sound.len() - 1),
            (1, at) => at.saturating_sub(1),
            (_, at) => at,
        };
        let (mut bytes, bit) = (sound.clone(), random.u32(..8));
        bytes[at] ^= 1 << bit;
        let run = std::panic::AssertUnwindSafe(|| then(&Sandbox::new(), bytes));
        let outcome = std::panic::catch_unwind(run);
        noticed += u64::from(outcome.unwrap_or_else(|_| panic!("byte {at}, bit {bit}")));
    }
    assert!(noticed > count / 10, "only {noticed} flips did any harm");
}

/// Asserts that strict replay gives the `expected` answers or fails, and that a host gives them or
/// warns. Returns whether either has noticed something.
fn holds(builder: &Builder, expected: &[Option<(String, f64)>]) -> bool {
    let strict = answers(builder.clone().strict(true));
    match &strict {
        Ok(answers) => assert_eq!(answers, expected),
        Err(error) => assert!(matches!(error, Error::Store { .. }), "{error}"),
    }
    warnings();
    let found = answers(builder.clone());
    let has_warned = !warnings().is_empty();
    match found {
        Ok(answers) => assert!(has_warned || answers == expected, "{answers:?}"),
        // A flip in the format's number looks like a newer release's work.
        Err(error) => assert!(error.to_string().contains("upgrade finddb"), "{error}"),
    }
    has_warned || strict.is_err()
}

fn expected(sandbox: &Sandbox) -> Vec<Option<(String, f64)>> {
    let all = answers(host().store(sandbox.path("user.db")).strict(true)).unwrap();
    let times = Vec::from_iter(all[..6].iter().map(|it| it.as_ref().map(|it| it.1)));
    assert_eq!(times, [Some(3.0), Some(2.0), Some(4.0), Some(3.0), Some(2.0), None]);
    all
}

#[test]
fn in_a_store() {
    alone(|| {
        listen();
        let (sound, _) = filled();
        let expected = expected(&sound);
        let turn = std::cell::Cell::new(0);
        flip(&sound.path("user.db"), |sandbox, bytes| {
            let builder = host().store(sandbox.write("user.db", bytes));
            let is_noticed = holds(&builder, &expected);
            // Recovering is slow, so only some of the damaged stores get it.
            if is_noticed && turn.replace(turn.get() + 1) % 8 == 0 {
                let store = Store::open(builder.clone()).unwrap();
                if let Err(error) = store.recover(&[""; 0]) {
                    assert!(error.to_string().contains("upgrade finddb"), "{error}");
                    return true;
                }
                assert_eq!(store.check(&[""; 0]).unwrap()[0].findings, [""; 0]);
                let recovered = answers(builder.strict(true)).unwrap();
                let changed = recovered.iter().zip(&expected).filter(|(a, b)| a != b).count();
                assert!(changed <= PROBLEMS / 2, "{changed} answers are lost");
            }
            is_noticed
        });
    });
}

#[test]
fn in_a_pack() {
    alone(|| {
        listen();
        let (sound, store) = filled();
        let expected = expected(&sound);
        store.pack(sound.path("pack.db"), &PackOptions::default()).unwrap();
        flip(&sound.path("pack.db"), |sandbox, bytes| {
            holds(&host().in_memory().system_store(sandbox.write("pack.db", bytes)), &expected)
        });
    });
}

#[test]
fn in_a_segment() {
    let mirrors = Sandbox::new();
    crate::own_process::in_own_process([("FINDDB_LOCAL_DIR", mirrors.path(""))], || {
        listen();
        let (sound, _) = filled();
        let expected = expected(&sound);
        let writer = host().store(sound.path("user.db")).shared_dir(sound.path("team"));
        let writer = Store::open(writer).unwrap();
        writer.sync().unwrap();
        let files = sound.path("team").read_dir().unwrap().map(|it| it.unwrap().path());
        let segments: Vec<PathBuf> = files.filter(|it| !it.ends_with("finddb.id")).collect();
        let [segment] = &segments[..] else { panic!("{segments:?}") };
        let digest = writer.digest(&[sound.path("team")], &Filter::default()).unwrap();
        assert_eq!(digest, writer.digest(&[""; 0], &Filter::default()).unwrap());

        // Each flip meets a new host, which has no copy of the directory yet.
        let local = PathBuf::from(std::env::var_os("FINDDB_LOCAL_DIR").unwrap());
        flip(segment, |_, bytes| {
            local.read_dir().unwrap().for_each(|it| fs::remove_file(it.unwrap().path()).unwrap());
            fs::write(segment, bytes).unwrap();
            holds(&host().in_memory().system_store(sound.path("team")), &expected)
        });
    });
}
