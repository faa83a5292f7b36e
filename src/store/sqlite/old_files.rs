//! A file of every format must open whole, for ever.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::record::{
    Decided, Decision, Finalist, FinishedSearch, Measurement, Resources, Retraction,
    RetractionReason, RowId, Rows, Rule, RuleKind, Terms, Verdict, Wanted,
};
use crate::store::{ALL_PROBLEMS, Access, Depth, FORMAT, Intent, Replicator, Store, SyncPaths};
use crate::{FailureKind, Target};

const KEY: &str = "blur:size=1";
const REWRITE: &str = "FINDDB_TEST_REWRITE_FIXTURES";

fn id(seq: u64) -> RowId {
    RowId { run: u64::MAX - 7, seq }
}

fn some_terms() -> Terms {
    Terms {
        reference: Some(u64::MAX - 2),
        tolerance: Some((1e-3, 1e-4)),
        errors: Some((2e-5, 3e-6)),
        uncompared: Some(vec!["scratch".into()]),
        inconclusive: Some(true),
        same_bits: Some(false),
        time_limit: Some(2.5),
        version: Some("1.4".into()),
        program: Some(u64::MAX - 3),
        resources: Some(Resources { registers: 96, spill_bytes: 8, ..Resources::default() }),
        kernel_options: Some("maxVGPRs=128".into()),
        extras: Some("{}".into()),
        unknown: vec![(127, vec![1, 2])],
        ..Terms::default()
    }
}

/// Every kind of row that a format has, and every variant that is stored as a number.
fn content(format: usize) -> [(&'static str, Rows); 2] {
    let mut target = Target::new("gfx90a", 104, "6.3");
    if format > 1 {
        (target.product, target.timing) = ("MI210".into(), "icache-flush".into());
    }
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
        terms: some_terms().stored().filter(|_| format > 1 && seq == 2),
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
    let decided = |(decision, seq)| Decided::new(id(seq), Some(1_800_000_001), decision);
    let ban = vec![decided((rule(RuleKind::Ban, None, None), 30))];
    [
        (
            KEY,
            Rows {
                measurements,
                decisions: decisions.zip(20..).map(decided).collect(),
                damaged: 0,
            },
        ),
        (ALL_PROBLEMS, Rows { decisions: ban, ..Rows::default() }),
    ]
}

fn wanted() -> Wanted {
    let device = Target::new("gfx90a", 104, "");
    Wanted { problem: "blur:size=2".into(), device, workspace_limit: Some(9), deterministic: true }
}

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stores").join(name)
}

fn replicator(store: &Path, shared: &Path) -> Replicator {
    Replicator::new(&SyncPaths::of(Some(store), Some(shared), Intent::Write).unwrap().unwrap())
}

fn segments(shared: &Path) -> Vec<PathBuf> {
    let files = shared.read_dir().unwrap().map(|entry| entry.unwrap().path());
    files.filter(|path| path.extension().is_some_and(|it| it == "seg")).collect()
}

/// Writes the fixtures of today's format. Those of a released format must never change.
fn write_anew(directory: &Path) {
    let (path, shared) = (directory.join("new.db"), directory.join("new"));
    let store = Store::user(&path).unwrap();
    content(FORMAT).iter().for_each(|(key, rows)| store.append(key, rows).unwrap());
    store.note_miss(wanted(), [("tiled".to_owned(), 5)].into());
    drop(store);
    std::fs::copy(&path, fixture(&format!("format-{FORMAT}.db"))).unwrap();
    replicator(&path, &shared).publish().unwrap();
    std::fs::copy(&segments(&shared)[0], fixture(&format!("format-{FORMAT}.seg"))).unwrap();
}

/// Each table's columns and indexes.
fn layout(store: &Store) -> Vec<String> {
    let sql = "SELECT concat_ws(' ', s.name, c.name, c.type, c.\"notnull\", c.dflt_value, c.pk)
               FROM sqlite_schema AS s LEFT JOIN pragma_table_info(s.name) AS c
               ORDER BY s.name, c.cid";
    store.read(|it| it.prepare(sql)?.query_map([], |row| row.get(0))?.collect()).unwrap()
}

fn assert_whole(store: &Store, format: usize) {
    assert_eq!(store.check().unwrap(), [""; 0]);
    for (key, rows) in content(format) {
        let mut both = [store.rows(key).unwrap(), rows];
        both.iter_mut().for_each(|rows| rows.measurements.sort_by_key(|row| row.id));
        let [ours, theirs] = both.map(|rows| (rows.decisions.clone(), rows.into_record()));
        assert_eq!(ours, theirs);
    }
    assert!(store.record(KEY, Depth::Summary).unwrap().abridged, "the summary was not read");
}

#[test]
fn a_store_of_each_format_opens_whole_and_is_upgraded_only_by_a_write() {
    let directory = tempfile::tempdir().unwrap();
    if std::env::var_os(REWRITE).is_some() {
        write_anew(directory.path());
    }
    for format in 1..=FORMAT {
        let bytes = std::fs::read(fixture(&format!("format-{format}.db"))).unwrap();
        let path = directory.path().join(format!("{format}.db"));
        std::fs::write(&path, &bytes).unwrap();
        for access in [Access::System, Access::Frozen, Access::User] {
            assert_whole(&Store::open(&path, access).unwrap(), format);
            assert!(std::fs::read(&path).unwrap() == bytes, "{access:?} changed the file");
        }

        let (reader, store) = (Store::system(&path).unwrap(), Store::user(&path).unwrap());
        assert_whole(&reader, format);
        let [(_, rows), _] = content(FORMAT);
        store.append("blur:size=3", &rows).unwrap();
        let fresh = layout(&Store::in_memory().unwrap());
        assert_eq!(layout(&store), fresh, "see \"Format\" in docs/store.md");
        for store in [reader, store] {
            assert_whole(&store, format);
            assert_eq!(store.rows("blur:size=3").unwrap(), rows);
            let [miss] = &store.misses().unwrap()[..] else { panic!("there is one miss") };
            assert_eq!((&miss.wanted, miss.count, miss.passed_over.len()), (&wanted(), 1, 1));
        }
    }
}

#[test]
fn a_segment_of_each_format_is_read_whole_and_keeps_its_format_through_compaction() {
    for format in 1..=FORMAT {
        let directory = tempfile::tempdir().unwrap();
        let [writer, reader, shared] =
            ["a.db", "b.db", "shared"].map(|it| directory.path().join(it));
        let [(_, rows), _] = content(FORMAT);
        Store::user(&writer).unwrap().append("blur:size=3", &rows).unwrap();
        replicator(&writer, &shared).publish().unwrap();
        for name in [1, 2].map(|id| format!("{id:032x}.seg")) {
            std::fs::copy(fixture(&format!("format-{format}.seg")), shared.join(name)).unwrap();
        }
        replicator(&reader, &shared).sync_all().unwrap();
        assert_whole(&Store::user(&reader).unwrap(), format);

        replicator(&writer, &shared).compact().unwrap();
        let versions =
            segments(&shared).into_iter().map(|it| std::fs::read(it).unwrap()[7] as usize);
        let mut expected = vec![format, FORMAT];
        expected.dedup();
        assert_eq!(itertools::sorted(versions).collect::<Vec<_>>(), expected);
        let late = directory.path().join("c.db");
        replicator(&late, &shared).sync_all().unwrap();
        let digest = |path| Store::user(path).unwrap().digest(|_, _| {}).unwrap();
        assert_eq!(digest(&late), digest(&reader));
    }
}

#[test]
fn what_format_1_packed_into_notes_and_toolchains_gets_fields() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("old.db");
    std::fs::copy(fixture("format-1.db"), &path).unwrap();
    let packing = "
        UPDATE target SET toolchain = '6.3; icache-flush; rotating=64' WHERE toolchain = '6.3';
        INSERT INTO phrase VALUES (90, 'kernel-tuner: {}'),
            (91, 'registers=96 agprs=0 sgprs=0 shared_memory=0 spill_bytes=8 maxVGPRs=128');
        UPDATE measurement SET note = 90 + seq WHERE seq < 2";
    rusqlite::Connection::open(&path).unwrap().execute_batch(packing).unwrap();
    let rows = Store::system(&path).unwrap().rows(KEY).unwrap().measurements;
    let [imported, timed] = [0, 1].map(|seq| rows.iter().find(|it| it.id.seq == seq).unwrap());
    let Terms { resources, kernel_options, extras, .. } = some_terms();
    assert_eq!(imported.terms(), &Terms { extras, ..Terms::default() });
    assert_eq!(timed.terms(), &Terms { resources, kernel_options, ..Terms::default() });
    assert_eq!([&imported.note, &timed.note], [&None; 2]);
    assert_eq!(
        [&timed.target.toolchain, &timed.target.timing],
        ["6.3", "icache-flush; rotating=64"]
    );
}

#[test]
fn a_changed_value_costs_only_its_row() {
    let [(_, sound), _] = content(FORMAT);
    let changes = [
        "time_ms = 0.001",
        "workspace = 0",
        "flags = 3",
        "config = config - 1",
        "failure = 9",
        "samples = x'07'",
        "terms = NULL",
        "checksum = checksum + 1",
    ];
    for change in changes {
        let store = Store::in_memory().unwrap();
        store.append(KEY, &sound).unwrap();
        let sql = format!(
            "UPDATE measurement SET {change} WHERE seq = 2; UPDATE summary SET checksum = 1"
        );
        store.write(|connection| connection.execute_batch(&sql)).unwrap();
        let mut expected = Rows { damaged: 1, ..sound.clone() };
        expected.remove(&[id(2)].into());
        assert_eq!(store.record(KEY, Depth::Summary).unwrap(), expected.into_record(), "{change}");
        assert_eq!(store.check().unwrap(), [format!("{KEY}: 1 rows are damaged")]);

        let mut strict = crate::store::Layers::new(store, Vec::new());
        strict.is_frozen = true;
        let error = strict.records(KEY, Depth::Summary).unwrap_err();
        assert_eq!(error.store_kind(), crate::StoreErrorKind::Damaged);
    }
}
