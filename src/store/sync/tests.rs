use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use tempfile::TempDir;

use super::{Intent, Replicator, SyncPaths, compact};
use crate::StoreErrorKind;
use crate::record::samples::Writer;
use crate::store::Store;

const KEYS: [&str; 3] = ["a:n=1", "a:n=2", ""];

struct Host {
    store: Store,
    replicator: Replicator,
    writer: Writer,
}

impl Host {
    fn new(root: &Path, number: u64) -> Self {
        let (file, directory) = (root.join(format!("{number}.db")), root.join("shared"));
        let paths = SyncPaths::of(Some(&file), Some(&directory), Intent::Write).unwrap().unwrap();
        let store = Store::user(&file).unwrap();
        Self { store, replicator: Replicator::new(&paths), writer: Writer::new(number, 5) }
    }

    fn measure(&mut self, count: usize) {
        self.store.append(KEYS[0], &self.writer.measurements(count)).unwrap();
    }

    fn publish(&mut self, count: usize) {
        self.measure(count);
        assert_eq!(self.replicator.publish().unwrap(), count);
    }

    fn segments(&self) -> Vec<PathBuf> {
        let directory = &self.replicator.directory;
        directory.segments().unwrap().into_iter().map(|id| directory.path_of(id)).collect()
    }

    fn compact(&self) {
        self.replicator.join().unwrap();
        compact::compact_all(&self.replicator.directory).unwrap();
    }
}

fn digest(store: &Store) -> u128 {
    store.digest(|_, _| {}).unwrap()
}

fn hosts<const N: usize>() -> (TempDir, [Host; N]) {
    let root = TempDir::new().unwrap();
    let hosts = std::array::from_fn(|number| Host::new(root.path(), number as u64));
    (root, hosts)
}

#[test]
fn any_history_ends_as_if_there_had_been_one_store() {
    for seed in 0..4 {
        let (root, mut hosts) = hosts::<3>();
        let (one, mut random) = (Store::in_memory().unwrap(), fastrand::Rng::with_seed(seed));
        for _ in 0..100 {
            let (host, key) = (&mut hosts[random.usize(..3)], KEYS[random.usize(..3)]);
            match random.u32(..11) {
                10 => host.segments().iter().take(1).for_each(|it| fs::remove_file(it).unwrap()),
                0 => _ = host.replicator.publish().unwrap(),
                1 => _ = host.replicator.receive().unwrap(),
                2 => _ = host.replicator.sync_all().unwrap(),
                3 => host.compact(),
                4 => _ = host.store.sweep(std::time::Duration::ZERO).unwrap(),
                kind => {
                    let rows = match kind < 8 && !key.is_empty() {
                        true => host.writer.measurements(3),
                        false => host.writer.decision(&host.store.rows(key).unwrap()),
                    };
                    [&host.store, &one].iter().for_each(|it| it.append(key, &rows).unwrap());
                }
            }
        }
        hosts.iter().for_each(|host| _ = host.replicator.sync_all().unwrap());
        hosts[0].compact();
        for host in hosts.iter().chain([&Host::new(root.path(), 9)]) {
            assert_eq!(host.replicator.sync_all().unwrap().published, 0);
            assert_eq!(digest(&host.store), digest(&one), "seed {seed}");
            assert_eq!(host.store.check().unwrap(), [""; 0]);
        }
    }
}

#[test]
fn a_reader_takes_only_what_is_new_from_a_compacted_segment() {
    let (_root, [mut writer, reader]) = hosts();
    writer.publish(50);
    assert_eq!(reader.replicator.receive().unwrap().received, 50);
    writer.publish(2);
    writer.compact();
    assert_eq!(writer.segments().len(), 1);
    assert_eq!(reader.replicator.receive().unwrap().received, 2);
    assert_eq!(reader.replicator.sync().unwrap(), Default::default());
}

#[test]
fn writers_keep_the_directory_small_and_leave_a_big_segment_alone() {
    let (_root, [mut host]) = hosts();
    host.publish(2000);
    let big = host.segments().remove(0);
    for _ in 0..100 {
        host.publish(1);
        host.replicator.compact_if_owed();
    }
    assert!(host.segments().len() < 80, "{}", host.segments().len());
    assert!(big.exists());
}

#[test]
fn a_damaged_segment_is_named_and_left_and_costs_no_other() {
    let (root, [mut writer]) = hosts();
    writer.publish(1);
    let victim = writer.segments().remove(0);
    let sound = fs::read(&victim).unwrap();
    writer.publish(2);
    writer.publish(3);
    for at in 0..sound.len() {
        let mut flipped = sound.clone();
        flipped[at] ^= 0x40;
        for bytes in [&flipped[..], &sound[..at]] {
            fs::write(&victim, bytes).unwrap();
            let read =
                super::segment::Segment::open(&victim).and_then(|it| it.part(&it.extents[0]));
            assert!(read.is_err(), "byte {at}");
        }
    }
    writer.compact();
    let reader = Host::new(root.path(), 1);
    let error = reader.replicator.sync_all().unwrap_err();
    assert_eq!(error.store_kind(), StoreErrorKind::Damaged);
    // The second sync remembers the failure and does not read the segment again.
    assert_eq!(reader.replicator.sync_all().unwrap_err(), error);
    assert!(error.to_string().contains(&format!("{}: it is damaged", victim.display())), "{error}");
    assert_eq!(reader.store.rows(KEYS[0]).unwrap().len(), 5);

    fs::write(&victim, [b"FDDBSEG\x03", &sound[8..]].concat()).unwrap();
    let error = Host::new(root.path(), 1).replicator.sync_all().unwrap_err();
    assert_eq!(error.store_kind(), StoreErrorKind::NewerFormat);
    assert!(error.to_string().contains("format 3: upgrade finddb"), "{error}");
    fs::write(&victim, sound).unwrap();
    assert_eq!(Host::new(root.path(), 1).replicator.sync_all().unwrap().received, 1);
}

#[test]
fn rows_wait_while_the_directory_is_unusable_and_fill_one_that_was_deleted() {
    let (root, [mut host, other]) = hosts();
    let directory = root.path().join("shared");
    host.publish(4);
    fs::remove_dir_all(&directory).unwrap();
    fs::write(&directory, "in the way").unwrap();
    host.measure(1);
    assert!(host.replicator.publish().is_err());
    fs::remove_file(&directory).unwrap();
    assert_eq!(host.replicator.publish().unwrap(), 5);
    assert_eq!(other.replicator.receive().unwrap().received, 5);
}

#[test]
fn only_old_drafts_are_swept() {
    let (root, [mut host]) = hosts();
    host.publish(1);
    let drafts = [0, 2].map(|hours| {
        let path = root.path().join(format!("shared/.draft-{hours}"));
        let modified = SystemTime::now() - Duration::from_secs(hours * 3600);
        File::create(&path).unwrap().set_modified(modified).unwrap();
        path
    });
    host.compact();
    assert_eq!(drafts.map(|it| it.exists()), [true, false]);
}

/// Returns a host that has published 50 problems, which are now in one segment.
fn compacted(root: &Path) -> Host {
    let mut host = Host::new(root, 0);
    for n in 0..50 {
        host.store.append(&format!("a:n={n}"), &host.writer.measurements(2)).unwrap();
        host.replicator.publish().unwrap();
    }
    host.compact();
    host
}

#[test]
fn a_deleted_segment_is_published_again_by_one_host_that_has_its_rows() {
    for has_seen_the_union in [false, true] {
        let root = TempDir::new().unwrap();
        let (mut writer, reader) = (compacted(root.path()), Host::new(root.path(), 1));
        if has_seen_the_union {
            assert_eq!(writer.replicator.sync_all().unwrap(), Default::default());
        }
        let union = writer.segments().remove(0);
        writer.publish(1);
        reader.replicator.sync_all().unwrap();
        fs::remove_file(union).unwrap();

        let [first, second] =
            if has_seen_the_union { [&reader, &writer] } else { [&writer, &reader] };
        let published =
            [first, second, first].map(|it| it.replicator.sync_all().unwrap().published);
        assert_eq!(published, [100, 0, 0]);
        let late = Host::new(root.path(), 2);
        assert_eq!(late.replicator.sync_all().unwrap().received, 101);
        assert_eq!(digest(&late.store), digest(&writer.store));
    }
}

#[test]
fn a_damaged_segment_is_replaced_once_a_reader_reports_it_or_a_thorough_sync_finds_it() {
    for is_reported in [false, true] {
        let root = TempDir::new().unwrap();
        let (writer, late) = (compacted(root.path()), Host::new(root.path(), 1));
        let victim = writer.segments().remove(0);
        let mut bytes = fs::read(&victim).unwrap();
        let middle = bytes.len() / 2;
        bytes[middle] ^= 1;
        fs::write(&victim, bytes).unwrap();
        assert_eq!(writer.replicator.sync().unwrap().published, 0);

        let healed = if is_reported {
            assert_eq!(late.replicator.sync().unwrap().unreadable.len(), 1);
            writer.replicator.sync_all()
        } else {
            writer.replicator.sync_thoroughly()
        };
        // The reader has already published the parts that were sound.
        assert_eq!(healed.unwrap().published, if is_reported { 2 } else { 100 });
        for host in [late, Host::new(root.path(), 2)] {
            host.replicator.sync_all().unwrap();
            assert_eq!(digest(&host.store), digest(&writer.store));
        }
        assert!(!victim.exists());
        assert_eq!(writer.replicator.directory.list().unwrap().reported, [0; 0]);
    }
}

#[test]
fn a_union_that_is_damaged_before_anyone_reads_it_is_set_aside_by_a_host_that_had_its_inputs() {
    let (root, [mut first, mut second, late]) = hosts();
    first.publish(5);
    second.publish(3);
    first.compact();
    let victim = first.segments().remove(0);
    fs::write(&victim, &fs::read(&victim).unwrap()[..100]).unwrap();
    assert!(late.replicator.sync_thoroughly().is_err());
    assert_eq!(first.replicator.sync().unwrap().published, 5);
    assert!(victim.exists());

    first.replicator.sync_thoroughly().unwrap();
    assert!(victim.with_extension("set-aside").exists());
    assert_eq!(second.replicator.sync_all().unwrap().published, 3);
    assert_eq!(Host::new(root.path(), 9).replicator.sync_all().unwrap().received, 8);
}
