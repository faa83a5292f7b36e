//! Compiled code outlives its runner.

use std::fs;
use std::path::Path;

use super::*;
use crate::Config;
use crate::runner::gpu::GpuOptions;
use crate::runner::{Readiness, Runner};
use crate::solver::Candidate;

/// Counts the kernels that a new runner compiles to check one solver. With an empty cache there are
/// three: the solver, the checker and the reference.
fn compilations(mock: &MockHip, cache: &Path, solver: Solver<'_>) -> usize {
    let before = count(mock, "hiprtcCompileProgram");
    let options = GpuOptions { cache_dir: Some(cache.into()), ..options() };
    let runner = mock.open(&DeviceChoice::Hip(0), &options).unwrap();
    assert_eq!(check_with(&runner, harness(), &[solver]), [Ok(())]);
    drop(runner);
    mock.assert_clean();
    count(mock, "hiprtcCompileProgram") - before
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn code_is_reused_until_something_that_shapes_it_changes() {
    let mock = MockHip::default();
    let compilations = |solver| compilations(&mock, &mock.dir().join("cache"), solver);
    assert_eq!([(); 2].map(|()| compilations(taking(2.0))), [3, 0]);

    assert_eq!(compilations(taking(0.01)), 1);
    for kernel in [
        Kernel::new(format!("{DOUBLE}\n"), "twice"),
        Kernel::new(DOUBLE, "twice").option("-ffast-math"),
    ] {
        assert_eq!(compilations(solver_of(launch_of(kernel, Flaw::None))), 1);
    }
    for (setting, value) in [("arch", "gfx90a:sramecc+:xnack+"), ("compiler_version", "10")] {
        mock.set(setting, value);
        assert_eq!([(); 2].map(|()| compilations(taking(2.0))), [3, 0], "{setting}");
    }
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn a_damaged_entry_never_reaches_the_driver_and_is_replaced() {
    let mock = MockHip::default();
    let cache = mock.dir().join("cache");
    compilations(&mock, &cache, taking(2.0));
    let folder = cache.read_dir().unwrap().next().unwrap().unwrap().path();
    let files: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    let [flipped, cut, _] = &files[..] else { panic!("{files:?}") };

    let mut bytes = fs::read(flipped).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(flipped, bytes).unwrap();
    fs::write(cut, &fs::read(cut).unwrap()[..1000]).unwrap();
    assert_eq!([(); 2].map(|()| compilations(&mock, &cache, taking(2.0))), [2, 0]);
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn a_cache_that_cannot_be_written_costs_only_time() {
    let mock = MockHip::default();
    let file = mock.dir().join("file");
    fs::write(&file, "").unwrap();
    assert_eq!([(); 2].map(|()| compilations(&mock, &file, taking(2.0))), [3, 3]);
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn a_runner_knows_which_code_needs_no_compiler() {
    let (mock, problem) = (MockHip::default(), "op:n=1".parse().unwrap());
    let readiness = |cache: &str, solver: &Solver<'_>| {
        let options = GpuOptions { cache_dir: Some(mock.dir().join(cache)), ..options() };
        let runner = mock.open(&DeviceChoice::Hip(0), &options).unwrap();
        let candidate = Candidate { solver, config: Config::default(), workspace: 0 };
        runner.uncached(&problem, &candidate).map(|kernels| runner.readiness(&kernels))
    };
    compilations(&mock, &mock.dir().join("warm"), taking(2.0));
    assert_eq!(readiness("warm", &taking(2.0)), Some(Readiness::Ready));
    assert!(matches!(readiness("cold", &taking(2.0)), Some(Readiness::Missing(_))));
    // Code that may read files is never kept, so compiling it ahead would be in vain.
    let reading = solver_of(launch_of(Kernel::new(DOUBLE, "twice").option("-I."), Flaw::None));
    assert_eq!(readiness("warm", &reading), None);
}
