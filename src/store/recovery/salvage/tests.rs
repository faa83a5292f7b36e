use std::collections::BTreeMap;
use std::fs;

use super::*;
use crate::record::samples::Writer;
use crate::record::{Measurement, RowId, Rows};
use crate::store::sqlite::open::sibling;

const PAGE: usize = 4096;

type Measurements = BTreeMap<(String, RowId), Measurement>;

/// Returns a store whose B-trees have interior pages, and some of whose rows overflow a page.
fn filled(path: &Path) -> Store {
    let store = Store::user(path).unwrap();
    for n in 0..150 {
        let mut writer = Writer::new(n, 8);
        let mut rows = writer.measurements(6);
        rows.decisions = writer.decision(&rows).decisions;
        rows.measurements[0].samples = vec![1.5; (n as usize % 10).pow(4) / 4];
        rows.measurements[1].note = Some("ä".repeat(3000 * usize::from(n == 7) + 1).into());
        let key = format!("an_operation_with_a_long_name:size={n}");
        store.append(if n == 0 { ALL_PROBLEMS } else { &key }, &rows).unwrap();
    }
    store
}

fn content(store: &Store) -> Vec<(String, Rows)> {
    let stores = [store];
    let problems = crate::store::pages(&stores, |_| true).flat_map(Result::unwrap);
    problems.map(|(key, mut rows)| (key, rows.remove(0))).collect()
}

fn measurements(store: &Store) -> Measurements {
    let keyed = |(key, rows): (String, Rows)| {
        rows.measurements.into_iter().map(move |row| ((key.clone(), row.id), row))
    };
    content(store).into_iter().flat_map(keyed).collect()
}

struct Fixture {
    directory: TempDir,
    bytes: Vec<u8>,
    measurements: Measurements,
}

impl Fixture {
    fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let measurements = measurements(&filled(&directory.path().join("sound.db")));
        let bytes = fs::read(directory.path().join("sound.db")).unwrap();
        Self { directory, bytes, measurements }
    }

    fn salvage(&self, damage: impl FnOnce(&mut Vec<u8>)) -> Salvage {
        let (path, mut bytes) = (self.directory.path().join("damaged.db"), self.bytes.clone());
        damage(&mut bytes);
        fs::write(&path, &bytes).unwrap();
        let salvage = Salvage::of(&path, &path).unwrap();
        assert!(fs::read(&path).unwrap() == bytes, "the damaged file was changed");
        salvage
    }

    /// The share of the measurements that came back. None may have changed.
    fn share_saved(&self, damage: impl FnOnce(&mut Vec<u8>)) -> f64 {
        let salvage = self.salvage(damage);
        let saved = measurements(&salvage.store);
        assert_eq!(saved.len(), salvage.saved.measurements);
        for (id, row) in &saved {
            let original = &self.measurements[id];
            assert!(row.note.is_none() || row.note == original.note);
            assert_eq!(&Measurement { note: original.note.clone(), ..row.clone() }, original);
        }
        saved.len() as f64 / self.measurements.len() as f64
    }
}

#[test]
fn every_row_of_a_sound_store_is_read_from_its_file_and_its_log() {
    let directory = tempfile::tempdir().unwrap();
    let (path, copy) = (directory.path().join("user.db"), directory.path().join("copy.db"));
    let store = filled(&path);
    store.sweep(std::time::Duration::ZERO).unwrap();
    fs::copy(&path, &copy).unwrap();
    assert!(fs::copy(sibling(&path, "-wal"), sibling(&copy, "-wal")).unwrap() > 0);
    let rows = content(&store);
    drop(store);
    for file in [&path, &copy] {
        let salvage = Salvage::of(file, file).unwrap();
        assert!(content(&salvage.store) == rows);
        assert_eq!(salvage.saved.incomplete, 0);
    }
}

#[test]
fn a_cut_costs_the_rows_and_the_keys_that_were_cut_off() {
    let fixture = Fixture::new();
    for kept in [0.99, 0.8] {
        let saved = fixture.share_saved(|it| it.truncate((it.len() as f64 * kept) as usize));
        assert!(saved > kept - 0.25, "{saved} of the rows in {kept} of the file");
    }
    // The keys moved to the second half when they outgrew a page, so the first has only orphans.
    let half = fixture.salvage(|bytes| bytes.truncate(bytes.len() / 2));
    assert!(half.saved.incomplete > fixture.measurements.len() / 4, "{:?}", half.saved);
    assert_eq!(fixture.share_saved(|bytes| bytes.truncate(50)), 0.0);
}

#[test]
fn the_header_the_roots_and_the_small_tables_can_be_lost() {
    let fixture = Fixture::new();
    // Each table and index has its root here, in the order of the schema.
    for page in 0..15 {
        let saved = fixture.share_saved(|bytes| bytes[page * PAGE..][..PAGE].fill(0));
        assert!(saved > 0.9, "{saved} of the rows without page {page}");
    }
}

#[test]
fn garbled_bytes_leave_a_store_that_merges() {
    let (fixture, mut random) = (Fixture::new(), fastrand::Rng::with_seed(5));
    let mut merged = 0;
    for garbled in [5, 25, 100, 400].repeat(3) {
        let salvage = fixture.salvage(|bytes| {
            for _ in 0..garbled {
                let at = random.usize(100..bytes.len());
                // Half of them hit a page's header and pointers.
                bytes[if random.bool() { at } else { (at / PAGE * PAGE + at % 24).max(100) }] ^=
                    random.u8(1..);
            }
        });
        let user = Store::in_memory().unwrap();
        merged += user.merge(&salvage.store).unwrap().measurements;
        assert_eq!(user.check().unwrap(), [""; 0]);
    }
    assert!(merged > 3 * fixture.measurements.len(), "{merged}");
}
