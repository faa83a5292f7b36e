//! Ranking a long GEMM's finalists under an unbroken load.

use super::*;
use crate::Space;
use crate::runner::gpu::GpuOptions;

/// Doubles a vector in `RESTED` / 1024 ms. After 100 runs with no check between them, which it
/// counts in the workspace, it takes `LOADED` / 1024 ms, at a clock that falls by steps.
const THROTTLED: &str = r#"
extern "C" __global__ void twice(float* in, float* out, float* runs, int n, int, long long) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = 2 * in[i];
    if (i != 0) return;
    *runs = *runs >= 0 ? *runs + 1 : 0;
    emulated_delay((*runs < 100 ? RESTED : LOADED * (1 + (int)*runs / 64 / 16.0)) / 1024.0);
}"#;

const LONG: &str = "gemm-TN-8192x8192x8192-BF16";

/// The winner among configs with these times at rest and under load, and its time in 1/1024 ms.
fn winner(key: &str, in_model: Option<bool>, times: &'static [[u32; 2]]) -> (usize, f64) {
    let solver = Solver::gpu("twice", move |_, config, _| {
        let [rested, loaded] = times[config.int::<usize>("X")?];
        let kernel = Kernel::new(THROTTLED, "twice").define("RESTED", rested);
        Ok(GpuProgram::new([launch_of(kernel.define("LOADED", loaded), Flaw::None)]))
    });
    // Each config needs a larger workspace than the last.
    let solver = solver.workspace(|_, config| Ok(100 + 4096 * config.int::<u64>("X")?));
    let solver = solver.space(Space::new().param("X", 0..times.len() as u64));
    let solvers = Solvers::from_iter([solver]).with_harness(Problem::GEMM, |_, _| Ok(harness()));

    let mock = MockHip::default();
    let runner = mock.open(&DeviceChoice::Cuda(0), &GpuOptions { in_model, ..options() }).unwrap();
    let builder = FindDb::builder().store(mock.dir().join("user.db")).ignore_environment();
    let (db, problem) =
        (builder.solvers(solvers).open_on_gpu(runner).unwrap(), key.parse().unwrap());
    let answer = db.request(&problem).search().unwrap();
    assert_eq!(db.request(&problem).find().unwrap().config(), answer.config());
    let found = (answer.config().int("X").unwrap(), (answer.time_ms().unwrap() * 1024.0).round());
    drop(db);
    mock.assert_clean();
    found
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn a_long_gemm_is_won_by_the_fastest_under_load_at_its_time_at_rest() {
    let times = &[[1070, 1200], [1000, 1180], [1020, 1130], [1200, 900]];
    assert_eq!(winner(LONG, None, times), (2, 1020.0));
    assert_eq!(winner(LONG, Some(false), times), (1, 1000.0));
    assert_eq!(winner("gemm-TN-512x512x512-BF16", None, times), (1, 1000.0));
}
