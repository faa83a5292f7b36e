//! Runners for unit tests: on an emulated GPU, or on a real one.

#[path = "../../../tests/mock_hip/mod.rs"]
mod mock_hip;

pub(crate) use mock_hip::MockHip;

use super::driver::Locations;
use super::{GpuOptions, GpuRunner};
use crate::runner::Runner;
use crate::solver::Candidate;
use crate::{Config, DeviceChoice, Failure, Fault, Harness, Problem, Result, Solver};

impl MockHip {
    pub(super) fn locations(&self) -> Locations {
        let env = self.env();
        Locations::from_variables(|name| Some(env.iter().find(|(key, _)| *key == name)?.1.clone()))
    }

    pub(crate) fn open(&self, choice: &DeviceChoice, options: &GpuOptions) -> Result<GpuRunner> {
        GpuRunner::open_at(choice, options, &self.locations())
    }

    /// A runner on this device, through HIP.
    pub(crate) fn runner(&self) -> GpuRunner {
        self.open(&DeviceChoice::Hip(0), &options()).unwrap()
    }
}

/// Options that run in this process, with no cache on disk.
pub(crate) fn options() -> GpuOptions {
    GpuOptions { cache_dir: None, ..GpuOptions::default() }
}

/// The machine's first GPU.
pub(crate) fn real_runner() -> GpuRunner {
    GpuRunner::open(&DeviceChoice::Gpu, options()).unwrap()
}

pub(crate) fn candidate<'a>(
    solver: &'a Solver<'a>,
    problem: &Problem,
    config: Config,
) -> Candidate<'a> {
    Candidate { solver, workspace: solver.workspace_for(problem, &config).unwrap(), config }
}

/// Checks each candidate against the harness's reference, on one bench.
pub(crate) fn check_all<'a>(
    runner: &'a GpuRunner,
    problem: &'a Problem,
    harness: Harness,
    candidates: impl IntoIterator<Item = Candidate<'a>>,
) -> Vec<Result<(), Failure>> {
    let mut bench = runner.bench(problem, harness).unwrap();
    let submit = |(id, candidate)| bench.submit(id, candidate);
    let count = candidates.into_iter().enumerate().map(submit).count();
    let check = |id| match bench.first_run(id) {
        Ok(run) => {
            assert!(run.checked);
            Ok(())
        }
        Err(Fault::Candidate(failure)) => Err(failure),
        Err(fatal) => panic!("{problem}, candidate {id}: {fatal:?}"),
    };
    (0..count).map(check).collect()
}
