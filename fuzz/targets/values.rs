//! Keys, commands, configs, expressions and settings, and the private parsers that need no file.
#![cfg_attr(fuzzing, no_main)]

use finddb::gemm::ProblemFactory;
use finddb::tune::Shard;
use finddb::{Config, DataType, Problem, Space};

finddb_fuzz::target!(read);

fn read(bytes: &[u8]) {
    finddb::fuzz_private_parsers(bytes);
    let text = &*String::from_utf8_lossy(bytes);
    for problem in Problem::from_command(text).into_iter().flatten().chain(text.parse()) {
        assert_eq!(problem.key().parse::<Problem>().unwrap().key(), problem.key());
    }
    assert_eq!(Config::from_text(text).to_string(), text);
    _ = Space::new().param("x", [0, 3]).constant("s", "ab").restrict(text).count();
    _ = ProblemFactory::from_ini(text);
    _ = (text.parse::<Shard>(), text.parse::<DataType>());
    if let Some((name, value)) = text.split_once(' ') {
        _ = finddb::FindDb::builder().set(name, value);
    }
}
