//! Lists, logs, tables of shapes, Tensile's files and replay tables, in any encoding and compression.
#![cfg_attr(fuzzing, no_main)]

use finddb::Problem;
use finddb::gemm::ProblemFactory;
use finddb::tune::{ReplayTable, Workload};
use finddb_fuzz::Files;

finddb_fuzz::target!(read);

fn read(bytes: &[u8]) {
    if let Ok(workload) = Workload::read(&[&Files::new(bytes).first], &ProblemFactory::new()) {
        for call in workload.calls.iter().take(16) {
            assert_eq!(call.problem.key().parse::<Problem>().unwrap().key(), call.problem.key());
        }
    }
    _ = ReplayTable::read("table", bytes).and_then(|table| table.space());
}
