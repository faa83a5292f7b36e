//! Real databases go in and out, and a reader written here compares them as their tool would.

use std::collections::{BTreeMap, HashMap};
use std::io::Read;
use std::path::Path;

use serde_json::Value;

use super::admin;
use crate::support::{Sandbox, shared};

/// The lines of a folder's `SOURCES.tsv`, by column name.
fn sources(folder: &str) -> Vec<HashMap<String, String>> {
    let text = std::fs::read_to_string(shared(&format!("data/{folder}/SOURCES.tsv"))).unwrap();
    let mut lines = text.lines().map(|line| line.split('\t').map(String::from));
    let names = lines.next().unwrap();
    lines.map(|cells| names.clone().zip(cells).collect()).collect()
}

pub fn unpacked(path: &Path) -> Vec<u8> {
    let (mut file, mut bytes) = (std::fs::File::open(path).unwrap(), Vec::new());
    match path.extension().and_then(|it| it.to_str()) {
        Some("bz2") => bzip2::read::MultiBzDecoder::new(file).read_to_end(&mut bytes),
        Some("gz") => flate2::read::MultiGzDecoder::new(file).read_to_end(&mut bytes),
        _ => file.read_to_end(&mut bytes),
    }
    .unwrap();
    bytes
}

/// Imports a file into a new store and exports it. Gives the summary, and the file before and after.
fn round_trip(name: &str) -> (Value, [Vec<u8>; 2]) {
    let (sandbox, path) = (Sandbox::new(), shared(name));
    let summary =
        sandbox.json(&["db-admin".as_ref(), "import".as_ref(), path.as_os_str()]).remove(0);
    let count = |name: &str| summary[name].as_u64().unwrap();
    assert_eq!(count("added") + count("repeats"), count("entries"), "{name}");
    let format = summary["format"].as_str().unwrap();
    let exported = admin(&sandbox, &format!("export --format {format} -o out/"));
    assert_eq!([&exported["entries"], &exported["left_out"]], [count("added"), 0], "{name}");
    let written = exported["file"].as_str().unwrap();
    if format.starts_with("miopen") {
        assert!(name.trim_end_matches(".bz2").ends_with(&written[3..]), "{name} became {written}");
    }
    (summary, [unpacked(&path), unpacked(&sandbox.path(written))])
}

/// Each key's entries. The first line of a key counts, and the first entry of a solver.
fn miopen_records(text: &str) -> HashMap<&str, BTreeMap<&str, (u32, &str, &str)>> {
    let mut records = HashMap::new();
    for (key, entries) in text.lines().rev().map(|line| line.split_once('=').unwrap()) {
        let entries = entries.rsplit(';').map(|entry| {
            let (id, value) = entry.split_once(':').unwrap();
            let bits = |time: &str| time.parse::<f32>().unwrap().to_bits();
            match value.split(',').collect::<Vec<_>>()[..] {
                [solver, time, bytes, ..] if id.starts_with("miopen") => {
                    (solver, (bits(time), bytes, id))
                }
                [time, bytes, family] if family.starts_with("miopen") => {
                    (id, (bits(time), bytes, family))
                }
                _ => (id, (0, value, "")),
            }
        });
        records.insert(key, entries.collect());
    }
    records
}

fn sqlite_as_text(bytes: &[u8]) -> String {
    let sandbox = Sandbox::new();
    let file = rusqlite::Connection::open(sandbox.write("perf.db", bytes)).unwrap();
    let sql = "SELECT group_concat(name, '||''x''||') FROM
        (SELECT name FROM pragma_table_info('config') WHERE name != 'id' ORDER BY name)";
    let key: String = file.query_row(sql, [], |row| row.get(0)).unwrap();
    let sql = format!(
        "SELECT group_concat(line, char(10)) FROM (
             SELECT {key} || '=' || group_concat(solver || ':' || params, ';') AS line
             FROM perf_db JOIN config ON config.id = perf_db.config GROUP BY config.id)"
    );
    file.query_row(&sql, [], |row| row.get(0)).unwrap()
}

/// Checks the databases whose entries number in `sizes`, so that the big ones run side by side.
fn check_miopen(sizes: impl std::ops::RangeBounds<u32>) {
    let mut sources = sources("miopen");
    sources.retain(|it| it["entries"].parse().is_ok_and(|entries| sizes.contains(&entries)));
    assert!(!sources.is_empty());
    for source in sources {
        let name = &source["file"];
        let (summary, files) = round_trip(&format!("data/miopen/{name}"));
        for count in ["records", "entries"] {
            assert_eq!(summary[count].to_string(), source[count], "{name}");
        }
        let texts = files.map(|bytes| match bytes.starts_with(b"SQLite") {
            true => sqlite_as_text(&bytes),
            false => String::from_utf8(bytes).unwrap(),
        });
        let [before, after] = texts.each_ref().map(|text| miopen_records(text));
        assert_eq!(before.len(), after.len(), "{name}");
        for (key, entries) in before {
            assert_eq!(after.get(key), Some(&entries), "{name}: {key}");
        }
    }
}

#[test]
#[ignore = "needs ../shared"]
fn the_biggest_miopen_database_comes_back_whole() {
    check_miopen(500_000..);
}

#[test]
#[ignore = "needs ../shared"]
fn big_miopen_databases_come_back_whole() {
    check_miopen(150_000..500_000);
}

#[test]
#[ignore = "needs ../shared"]
fn small_miopen_databases_come_back_whole() {
    check_miopen(..150_000);
}

/// Validators and results. The first line of a key counts.
fn tunableop_records(text: &str) -> Vec<String> {
    let records = text.lines().rev().map(|line| {
        let cells: Vec<_> = line.split(',').collect();
        ((cells[0], cells[1]), (cells[2], cells.get(3).map(|it| it.parse::<f64>().unwrap())))
    });
    BTreeMap::from_iter(records).iter().map(|record| format!("{record:?}")).collect()
}

#[test]
#[ignore = "needs ../shared"]
fn tunableop_and_hipblaslt_files_come_back_whole() {
    let mut checked = 0;
    for source in sources("gemm") {
        let name = &source["file"];
        let records: fn(&str) -> Vec<String> = match name.split('/').next() {
            Some("tunableop") => tunableop_records,
            Some("hipblaslt-tuning") => |text| text.lines().map(|it| it.trim().into()).collect(),
            _ => continue,
        };
        let (summary, files) = round_trip(&format!("data/gemm/{name}"));
        assert_eq!(summary["records"].to_string(), source["rows"], "{name}");
        let [before, after] = files.map(|bytes| String::from_utf8(bytes).unwrap());
        let accounted = ["records", "skipped"].map(|count| summary[count].as_u64().unwrap());
        assert_eq!(accounted.iter().sum::<u64>(), before.lines().count() as u64, "{name}");
        assert!(records(&before) == records(&after), "{name}");
        checked += 1;
    }
    assert_eq!(checked, 11);
}
