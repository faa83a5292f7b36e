//! Ranking a long GEMM's finalists under an unbroken load.

use super::*;
use crate::runner::gpu::GpuOptions;
use crate::{Answer, FindMode, Settings, Space};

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

/// A solver whose config `X` has the two times at that index, and more workspace than the last.
fn throttled(name: &str, times: &'static [[u32; 2]]) -> Solver<'static> {
    let solver = Solver::gpu(name, move |_, config, _| {
        let [rested, loaded] = times[config.int::<usize>("X")?];
        let kernel = Kernel::new(THROTTLED, "twice").define("RESTED", rested);
        Ok(GpuProgram::new([launch_of(kernel.define("LOADED", loaded), Flaw::None)]))
    });
    let solver = solver.workspace(|_, config| Ok(100 + 4096 * config.int::<u64>("X")?));
    solver.space(Space::new().param("X", 0..times.len() as u64))
}

fn open(mock: &MockHip, in_model: Option<bool>, solvers: &[Solver<'static>]) -> FindDb {
    let solvers = Solvers::from_iter(solvers.to_vec());
    let solvers = solvers.with_harness(Problem::GEMM, |_, _| Ok(harness()));
    let runner = mock.open(&DeviceChoice::Cuda(0), &GpuOptions { in_model, ..options() }).unwrap();
    let builder = FindDb::builder().store(mock.dir().join("user.db")).ignore_environment();
    builder.solvers(solvers).open_on_gpu(runner).unwrap()
}

/// The solver, the config and the time in 1/1024 ms.
fn shown(answer: crate::Result<Answer>) -> String {
    let it = answer.unwrap();
    format!("{} {} {:.0}", it.solver(), it.config(), it.time_ms().unwrap() * 1024.0)
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn only_a_long_gemm_in_a_model_is_won_by_the_fastest_under_load() {
    let solvers = [throttled("a", &[[1070, 1200], [1000, 1180], [1020, 1130], [1200, 900]])];
    let winner = |mock, key: &str, in_model| {
        shown(open(mock, in_model, &solvers).request(&key.parse().unwrap()).search())
    };
    let mock = MockHip::default();
    assert_eq!(winner(&mock, "gemm-TN-512x512x512-BF16", None), "a X=1 1000");
    assert_eq!(winner(&mock, LONG, Some(false)), "a X=1 1000");
    // The plain times are stale here, so the Search runs again.
    assert_eq!(winner(&mock, LONG, None), "a X=2 1000");
    mock.assert_clean();
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn a_rival_that_is_timed_alone_does_not_displace_the_winner() {
    let (mock, problem) = (MockHip::default(), LONG.parse().unwrap());
    let solvers = [throttled("a", &[[1000, 1180]]), throttled("b", &[[1030, 1130]])];
    assert_eq!(shown(open(&mock, None, &solvers).request(&problem).search()), "b X=0 1000");

    let db = open(&mock, None, &solvers);
    let alone = Settings::new().mode(FindMode::Normal).only_solvers(["a"]);
    assert_eq!(shown(db.request(&problem).with(&alone).find()), "a X=0 1000");
    assert_eq!(shown(db.request(&problem).find()), "b X=0 1000");
}
