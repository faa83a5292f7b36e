//! The runner on an emulated GPU, and with `needs_gpu` on a real one.

mod cache;
mod calls;
mod checking;
mod cold;
mod compilers;
mod errors;
mod headers;
mod host;
#[path = "../../../../tests/it/own_process.rs"]
mod own_process;
mod plans;
mod references;
mod registers;
mod terms;
mod turns;
mod under_load;

use self::host::Host;
use super::GpuRunner;
use super::driver::Locations;
use super::testing::{MockHip, candidate, check_all, options, real_runner};
use crate::{
    Arg, Buffer, Builder, Config, DataType, DeviceChoice, Failure, FindDb, GpuProgram, Harness,
    Kernel, Launch, Problem, Reference, Role, Solver, Solvers, Tolerance,
};

const ELEMENTS: u32 = 1000;

/// Doubles a vector, unless `flaw` names a way not to.
const DOUBLE: &str = r#"
#include <hip/hip_runtime.h>
__constant__ float table[1];
extern "C" __global__ void twice(float* in, float* out, float* scratch, int n, int flaw, long long far) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n || (flaw == 1 && i >= n / 2)) return;
    out[i] = 2 * in[i];
    if (i != 7) return;
#ifdef DELAY
    emulated_delay(DELAY);
#endif
    if (flaw == 2) out[i] += 0.001f;
    if (flaw == 3) out[n] = 0;
    if (flaw == 4) out[-2] = 0;
    if (flaw == 5) in[i] = 5;
    if (flaw == 6) out[i] += 0 * in[n];
    if (flaw == 7) scratch[25] = 0;
    if (flaw == 8) out[i] += 0 * scratch[3];
    if (flaw == 9) out[n + 1] = in[n + 1];
    if (flaw == 10) out[far] = 0;
}"#;

#[derive(Debug, Clone, Copy)]
enum Flaw {
    None,
    WritesHalf,
    SlightlyOff,
    WritesAfter,
    WritesBefore,
    WritesInput,
    ReadsAfter,
    WritesAfterWorkspace,
    ReadsFreshWorkspace,
    CopiesGuard,
    WritesFarAway,
}

fn problem() -> Problem {
    Problem::new("twice", [("n", i64::from(ELEMENTS))]).unwrap()
}

fn launch_of(kernel: Kernel, flaw: Flaw) -> Launch {
    let pointers = [Arg::Buffer(0), Arg::Buffer(1), Arg::Workspace(0)];
    let values = [ELEMENTS.into(), (flaw as i32).into(), (1_i64 << 44).into()];
    Launch::new(kernel, [ELEMENTS.div_ceil(128), 1, 1], [128, 1, 1], [pointers, values].concat())
}

fn launch(flaw: Flaw) -> Launch {
    launch_of(Kernel::new(DOUBLE, "twice"), flaw)
}

fn solver_of(launch: Launch) -> Solver<'static> {
    Solver::gpu("twice", move |_, _, _| Ok(GpuProgram::new([launch.clone()])))
        .workspace(|_, _| Ok(100))
}

fn solver(flaw: Flaw) -> Solver<'static> {
    solver_of(launch(flaw))
}

/// A right solver whose runs take this long by the emulated device's events.
fn taking(milliseconds: f32) -> Solver<'static> {
    solver_of(launch_of(Kernel::new(DOUBLE, "twice").define("DELAY", milliseconds), Flaw::None))
}

fn with_harness(solvers: impl IntoIterator<Item = Solver<'static>>) -> Solvers<'static> {
    Solvers::from_iter(solvers).with_harness("twice", |_, _| Ok(harness()))
}

fn harness() -> Harness {
    let buffers =
        [Role::Input, Role::Output].map(|role| Buffer::new(role, DataType::F32, ELEMENTS.into()));
    let reference = Reference::Gpu(GpuProgram::new([launch(Flaw::None)]));
    Harness::new(buffers.into(), reference, Tolerance::new(1e-6, 0.0))
}

/// The first run of each solver, one after another on one bench.
fn check_with(
    runner: &GpuRunner,
    harness: Harness,
    solvers: &[Solver<'_>],
) -> Vec<Result<(), Failure>> {
    let problem = problem();
    let candidates = solvers.iter().map(|solver| candidate(solver, &problem, Config::default()));
    check_all(runner, &problem, harness, candidates)
}

/// Runs a test through each vendor's names, and checks that it left the device clean.
fn on_both_vendors(test: impl Fn(&GpuRunner, &MockHip)) {
    for choice in [DeviceChoice::Hip(0), DeviceChoice::Cuda(0)] {
        let mock = MockHip::default();
        test(&mock.open(&choice, &options()).unwrap(), &mock);
        mock.assert_clean();
    }
}

/// Runs a test beside a host on an emulated AMD GPU, and checks that it left the device clean.
fn emulated(test: impl FnOnce(GpuRunner, &Host, &MockHip)) {
    let mock = MockHip::default();
    let runner = mock.runner();
    let host = Host::beside(&runner, &mock.locations());
    test(runner, &host, &mock);
    drop(host);
    mock.assert_clean();
}

fn on_hardware(test: impl FnOnce(GpuRunner, &Host)) {
    let runner = real_runner();
    let host = Host::beside(&runner, &Locations::from_env());
    test(runner, &host);
}

/// The calls whose line starts in this way.
fn count(mock: &MockHip, start: &str) -> usize {
    mock.calls().iter().filter(|call| call.starts_with(start)).count()
}

/// A handle with one right solver, whose runs take 2 ms.
fn doubler(runner: GpuRunner) -> FindDb {
    handle(runner, FindDb::builder().solvers(with_harness([taking(2.0)])))
}

fn handle(runner: GpuRunner, builder: Builder) -> FindDb {
    builder.in_memory().ignore_environment().open_on_gpu(runner).unwrap()
}
