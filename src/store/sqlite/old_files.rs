//! A file of every format must open whole, for ever.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::record::{
    Decided, Decision, Finalist, FinishedSearch, Measurement, Retraction, RetractionReason, RowId,
    Rows, Rule, RuleKind, Verdict, Wanted,
};
use crate::store::{ALL_PROBLEMS, Depth, Store};
use crate::{FailureKind, Target};

const KEY: &str = "blur:size=1";
const REWRITE: &str = "FINDDB_TEST_REWRITE_FORMAT_1";

fn id(seq: u64) -> RowId {
    RowId { run: u64::MAX - 7, seq }
}

/// Every kind of row, and every variant that is stored as a number.
fn content() -> [(&'static str, Rows); 2] {
    let target = Target::new("gfx90a", 104, "6.3");
    let timed = |seq: u64| Measurement {
        id: id(seq),
        target: Arc::new(target.clone()),
        solver: "tiled".into(),
        fingerprint: u64::MAX - 1,
        config: Some(format!("TILE={seq}").into()),
        time_ms: Some(1.5 * seq as f64),
        samples: vec![1.5 * seq as f32; 3],
        workspace: 100 * seq,
        checked: seq == 1,
        deterministic: seq == 2,
        date: Some(1_800_000_000),
        ..Measurement::default()
    };
    use FailureKind::{Compile, Crash, Launch, Limit, Memory, Timeout, Wrong};
    let failures = [Compile, Limit, Launch, Wrong, Crash, Timeout, Memory].into_iter().zip(10..);
    let failures = failures.map(|(kind, seq)| Measurement {
        failure: Some(kind),
        note: Some(format!("failure {seq}").into()),
        time_ms: None,
        samples: Vec::new(),
        ..timed(seq)
    });
    let imported = Measurement {
        id: RowId { run: 3, seq: 0 },
        target: Arc::new(Target::new("gfx942", 0, "")),
        solver: "Foreign".into(),
        imported: true,
        ..Measurement::default()
    };
    let measurements = (1..=3).map(timed).chain(failures).chain([imported]).collect();

    let search = FinishedSearch {
        solver: "tiled".into(),
        fingerprint: u64::MAX - 1,
        space: 77,
        workspace: u64::MAX,
        evals: 60,
        patience: 20,
        results: 10,
    };
    let finalists = vec![Finalist { row: id(1), rank_ms: 1.25 }];
    let verdict = Verdict { target: target.clone(), finalists, searches: vec![search] };
    let rule = |kind, device, config: Option<&str>| {
        let (solver, config) = ("tiled".into(), config.map(String::from));
        Decision::Rule(Rule { kind, device, solver, config, reason: "why".into() })
    };
    use RetractionReason::{Clean, Lift, Prune, Replace, Supersede};
    let retractions = [Replace, Supersede, Clean, Prune, Lift]
        .map(|reason| Decision::Retraction(Retraction { reason, rows: vec![id(3)] }));
    let pin = rule(RuleKind::Pin, Some(target.clone()), Some("TILE=1"));
    let decisions = [Decision::Verdict(verdict), pin].into_iter().chain(retractions);
    let decided = |(decision, seq)| Decided { id: id(seq), date: Some(1_800_000_001), decision };
    let ban = vec![decided((rule(RuleKind::Ban, None, None), 30))];
    [
        (KEY, Rows { measurements, decisions: decisions.zip(20..).map(decided).collect() }),
        (ALL_PROBLEMS, Rows { decisions: ban, ..Rows::default() }),
    ]
}

fn wanted() -> Wanted {
    let device = Target::new("gfx90a", 104, "");
    Wanted { problem: "blur:size=2".into(), device, workspace_limit: Some(9), deterministic: true }
}

fn write_anew(fixture: &Path, scratch: &Path) {
    assert_eq!(crate::store::FORMAT, 1, "only format 1 itself can write this file");
    let store = Store::user(scratch).unwrap();
    content().iter().for_each(|(key, rows)| store.append(key, rows).unwrap());
    store.note_miss(wanted(), [("tiled".to_owned(), 5)].into());
    drop(store);
    std::fs::copy(scratch, fixture).unwrap();
}

/// Each table's columns and indexes.
fn layout(store: &Store) -> Vec<String> {
    let sql = "SELECT concat_ws(' ', s.name, c.name, c.type, c.\"notnull\", c.dflt_value, c.pk)
               FROM sqlite_schema AS s LEFT JOIN pragma_table_info(s.name) AS c
               ORDER BY s.name, c.cid";
    store.read(|it| it.prepare(sql)?.query_map([], |row| row.get(0))?.collect()).unwrap()
}

#[test]
fn a_store_of_format_1_opens_whole() {
    let fixture = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/stores/format-1.db");
    let directory = tempfile::tempdir().unwrap();
    if std::env::var_os(REWRITE).is_some() {
        write_anew(&fixture, &directory.path().join("new.db"));
    }
    let path = directory.path().join("user.db");
    std::fs::copy(fixture, &path).unwrap();
    let store = Store::user(&path).unwrap();
    let fresh = layout(&Store::in_memory().unwrap());
    assert_eq!(layout(&store), fresh, "see \"Format\" in docs/store.md");

    assert_eq!(store.check().unwrap(), [""; 0]);
    for (key, rows) in content() {
        assert_eq!(store.rows(key).unwrap(), rows);
    }
    let summary = store.record(KEY, Depth::Summary).unwrap();
    assert!(summary.abridged, "the summary was not read");
    {
        let [miss] = &store.misses().unwrap()[..] else { panic!("there is one miss") };
        assert_eq!((&miss.wanted, miss.count, miss.passed_over.len()), (&wanted(), 1, 1));
    }
}
