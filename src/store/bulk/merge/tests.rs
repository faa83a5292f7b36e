use std::collections::BTreeMap;

use super::*;
use crate::record::Record;
use crate::record::samples::Writer;
use crate::store::{ALL_PROBLEMS, Depth};

const KEYS: [&str; 3] = [ALL_PROBLEMS, "p:n=1", "p:n=2"];

/// Three stores that have written, retracted, merged from one another and been swept.
fn entangled(seed: u64) -> [Store; 3] {
    let stores = [(); 3].map(|()| Store::in_memory().unwrap());
    for step in 0..24 {
        let mut writer = Writer::new(seed * 100 + step, 4);
        let [here, other] = [(); 2].map(|()| &stores[writer.random.usize(..3)]);
        let key = KEYS[writer.random.usize(..KEYS.len())];
        match writer.random.u32(..8) {
            0 => _ = here.merge(other).unwrap(),
            1 => _ = here.sweep(std::time::Duration::ZERO).unwrap(),
            2..5 if key != ALL_PROBLEMS => here.append(key, &writer.measurements(6)).unwrap(),
            _ => here.append(key, &writer.decision(&here.rows(key).unwrap())).unwrap(),
        }
    }
    stores
}

fn union(stores: &[&Store]) -> Store {
    let union = Store::in_memory().unwrap();
    for store in stores {
        union.merge(store).unwrap();
    }
    union
}

fn sorted(mut record: Record) -> Record {
    record.measurements.sort_by_key(|row| row.id);
    record.verdicts.sort_by_key(|(id, _)| *id);
    record
}

/// Every live row with its id, what look-ups read, and the digest.
fn content(store: &Store) -> (Vec<Record>, Vec<Record>, u128) {
    assert_eq!(store.check().unwrap(), [""; 0]);
    let whole = KEYS.map(|key| sorted(store.rows(key).unwrap().into_record()));
    let read = KEYS.map(|key| Record {
        abridged: false,
        ..store.record(key, Depth::Summary).unwrap().abridge()
    });
    (whole.into(), read.into(), store.digest(|_, _| {}).unwrap())
}

#[test]
fn merging_is_commutative_associative_and_idempotent() {
    let mut digests = HashSet::new();
    for seed in 0..25 {
        let [a, b, c] = &entangled(seed);
        assert_eq!(content(&union(&[a, b])), content(&union(&[b, a])), "seed {seed}");
        let (left, right) = (union(&[&union(&[a, b]), c]), union(&[a, &union(&[b, c])]));
        let expected = content(&left);
        assert_eq!(content(&right), expected, "seed {seed}");

        for again in [a, b, c, &right] {
            assert_eq!(left.merge(again).unwrap(), Added::default(), "seed {seed}");
        }
        // The same holds for a merge into a store that may still contain retracted rows.
        c.merge(b).unwrap();
        c.merge(a).unwrap();
        assert_eq!(content(c), expected, "seed {seed}");
        digests.insert(expected.2);
    }
    assert_eq!(digests.len(), 25);
}

#[test]
fn a_union_holds_just_the_rows_that_nobody_retracted_even_after_a_sweep() {
    let (mut rules, mut revivable, mut swept) = (0, 0, 0);
    for seed in 100..150 {
        let stores = entangled(seed);
        let [a, b, c] = &stores;
        let expected = KEYS.map(|key| {
            let (mut measurements, mut decisions) = (BTreeMap::new(), BTreeMap::new());
            for rows in stores.iter().map(|store| store.rows(key).unwrap()) {
                measurements.extend(rows.measurements.into_iter().map(|row| (row.id, row)));
                decisions.extend(rows.decisions.into_iter().map(|row| (row.id, row)));
            }
            let all = Rows {
                measurements: measurements.into_values().collect(),
                decisions: decisions.into_values().collect(),
                damaged: 0,
            };
            revivable += all.ids().filter(|id| all.retracted().contains(id)).count();
            all.into_record()
        });
        rules += expected.iter().map(|record| record.rules.len()).sum::<usize>();

        for _ in 0..2 {
            a.merge(b).unwrap();
            a.merge(c).unwrap();
            assert_eq!(content(a).0, expected, "seed {seed}");
            swept += a.sweep(std::time::Duration::ZERO).unwrap();
            assert_eq!(content(a).0, expected, "seed {seed}");
        }
    }
    assert!(rules > 20 && revivable > 20 && swept > 20, "{rules} {revivable} {swept}");
}

#[test]
fn an_import_that_was_cut_short_hides_no_merged_row() {
    let [ours, theirs] = [(); 2].map(|()| Store::in_memory().unwrap());
    let mut rows = Writer::new(0, 1).measurements(20);
    theirs.append(KEYS[1], &rows).unwrap();
    rows.measurements.truncate(5);
    ours.append(KEYS[1], &rows).unwrap();
    ours.write(|connection| connection.execute("UPDATE run SET visible = 0", [])).unwrap();
    assert!(ours.rows(KEYS[1]).unwrap().is_empty());

    ours.merge(&theirs).unwrap();
    assert_eq!(content(&ours), content(&theirs));
}

#[test]
fn pages_of_several_stores_give_each_key_once_and_in_order() {
    let stores = [(); 2].map(|()| Store::in_memory().unwrap());
    let mut writer = Writer::new(0, 9);
    let mut expected = BTreeMap::from([(ALL_PROBLEMS.to_owned(), vec![0, 0])]);
    for (at, step) in [2, 3].into_iter().enumerate() {
        let problems = (0..1500).step_by(step).map(|n| {
            let (key, count) = (format!("p:n={n}"), if n == 600 { 4200 } else { 1 });
            expected.entry(key.clone()).or_insert(vec![0, 0])[at] = count;
            (key, writer.measurements(count))
        });
        Batches::new(&stores[at]).append(&problems.collect::<Vec<_>>()).unwrap();
    }
    let stores = stores.each_ref();
    let found = pages(&stores, |_| true).flat_map(Result::unwrap);
    let found: Vec<_> =
        found.map(|(key, rows)| (key, Vec::from_iter(rows.iter().map(Rows::len)))).collect();
    assert_eq!(found, Vec::from_iter(expected));
}
