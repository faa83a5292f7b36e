//! The store's parsers that lie behind a checksum or read the system's files.

use super::part::Part;
use crate::store::recovery::aborts::next_note;
use crate::store::sqlite::rule_copy;
use crate::store::{Depth, Store};

pub(crate) fn fuzz(bytes: &[u8]) {
    next_note(&mut { bytes });
    rule_copy::find_all(bytes).for_each(drop);
    super::mount::is_local_fuse(&String::from_utf8_lossy(bytes), 0);
    for (key, rows) in Part::decode(bytes).into_iter().flat_map(|part| part.problems) {
        let store = Store::in_memory().unwrap();
        _ = store.append(&key, &rows).and_then(|()| store.record(&key, Depth::Summary));
    }
}
