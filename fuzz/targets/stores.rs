//! Damaged stores with their logs, and segments.
#![cfg_attr(fuzzing, no_main)]

use finddb::admin::{Filter, Store};
use finddb_fuzz::Files;

finddb_fuzz::target!(read);

fn read(bytes: &[u8]) {
    let files = Files::new(bytes);
    if files.first.extension().is_some_and(|it| it == "seg") {
        let shared = files.path(".shared");
        std::fs::create_dir(&shared).unwrap();
        std::fs::rename(&files.first, shared.join(format!("{:032x}.seg", 1))).unwrap();
        let builder = finddb_fuzz::builder().store(files.path(".store")).shared_dir(shared);
        _ = Store::open(builder).unwrap().sync();
    } else {
        let store = files.store(".store");
        _ = store.digest(&[&files.first], &Filter::default());
        _ = store.recover(&[&files.first]);
    }
}
