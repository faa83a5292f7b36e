//! Every format that is imported, with the names of its files and the notes that its rows keep.
#![cfg_attr(fuzzing, no_main)]

use finddb::admin::{ExportOptions, ImportOptions};
use finddb_fuzz::Files;

finddb_fuzz::target!(read);

fn read(bytes: &[u8]) {
    let files = Files::new(bytes);
    let store = files.store(".store");
    let options =
        ImportOptions { skip_bad_lines: bytes.len().is_multiple_of(2), ..Default::default() };
    if let Ok(imported) = store.import(&[&files.first], &options) {
        let format = imported[0].format.parse().unwrap();
        _ = store.export(format, files.path(".export/"), &ExportOptions::default());
    }
}
