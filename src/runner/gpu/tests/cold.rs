//! The instruction-cache flush and rotating buffers.

use super::*;
use crate::runner::Runner;
use crate::runner::gpu::GpuOptions;
use crate::settings::TimingOptions;

/// Doubles a vector in 2 ms if it ran on the same input in its last three runs, and else in 5.
const CACHED: &str = r#"
extern "C" __global__ void twice(float* in, float* out, float*, int n, int, long long) {
    static float* recent[3];
    static int runs;
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = 2 * in[i];
    if (i != 0) return;
    bool is_warm = in == recent[0] || in == recent[1] || in == recent[2];
    bool is_filled = in[n - 1] != 0 && in[n - 1] >= -1 && in[n - 1] <= 1;
    emulated_delay(!is_filled ? 99 : is_warm ? 2 : 5);
    recent[runs++ % 3] = in;
}"#;

fn with_timing(timing: TimingOptions, test: impl FnOnce(Vec<f32>, &GpuRunner, &MockHip)) {
    let mock = MockHip::default();
    let runner = mock.open(&DeviceChoice::Hip(0), &GpuOptions { timing, ..options() }).unwrap();
    let (problem, solver) =
        (problem(), solver_of(launch_of(Kernel::new(CACHED, "twice"), Flaw::None)));
    let mut bench = runner.bench(&problem, harness()).unwrap();
    bench.submit(0, candidate(&solver, &problem, Config::default()));
    assert!(bench.first_run(0).unwrap().checked);
    mock.forget_calls();
    let samples = [4, 3].map(|count| bench.sample(0, count).unwrap()).concat();
    drop(bench);
    test(samples, &runner, &mock);
    drop(runner);
    mock.assert_clean();
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn runs_take_turns_on_as_many_copies_as_span_the_bytes() {
    // A set of the two buffers has 8 KiB.
    for (rotating, expected) in [
        (8192, [2.0; 7]),
        (3 * 8192, [5.0, 5.0, 5.0, 2.0, 2.0, 2.0, 2.0]),
        (4 * 8192 + 1, [5.0; 7]),
    ] {
        with_timing(TimingOptions { rotating, icache_flush: false }, |samples, runner, _| {
            assert_eq!(samples, expected);
            assert_eq!(runner.device().target.timing, format!("rotating={rotating}"));
        });
    }
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn a_flush_precedes_every_timed_run_and_is_not_timed() {
    with_timing(TimingOptions { rotating: 0, icache_flush: true }, |samples, runner, mock| {
        assert_eq!(samples, [2.0; 7]);
        assert_eq!(runner.device().target.timing, "icache-flush");
        let steps = ["finddb_flush", "hipEventRecord", "Kernel twice", "hipEventRecord"];
        let step = |call: &String| steps.into_iter().find(|step| call.contains(step));
        assert_eq!(mock.calls().iter().filter_map(step).collect::<Vec<_>>(), steps.repeat(7));
    });
}

#[test]
#[ignore = "needs a GPU"]
fn cold_timing_is_slower_than_warm_needs_gpu() {
    // Its 16 MiB of weights fit the last cache of any data-centre GPU, and reading them is all it does.
    let problem = "gemm-TN-2048x1x2048-FP32".parse().unwrap();
    let time = |builder: Builder| {
        let db = builder.in_memory().device(DeviceChoice::Gpu).open().unwrap();
        let answer = db.find(&problem).unwrap();
        assert!(answer.checked());
        answer.time_ms().unwrap()
    };
    let warm = time(FindDb::builder());
    let rotated = time(FindDb::builder().rotating_buffers(512 << 20));
    let flushed = time(FindDb::builder().icache_flush(true));
    assert!(
        rotated > warm && flushed > warm,
        "{warm} ms warm, {rotated} rotated, {flushed} flushed"
    );
}
