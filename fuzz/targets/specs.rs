//! Kernel specs, T1 files and command specs, with the sources and arrays that they name.
#![cfg_attr(fuzzing, no_main)]

use finddb::gemm::ProblemFactory;
use finddb::tune::Workload;
use finddb_fuzz::Files;

finddb_fuzz::target!(read);

fn read(bytes: &[u8]) {
    // Reading a command spec does not run its program.
    _ = Workload::read(&[&Files::new(bytes).first], &ProblemFactory::new());
}
