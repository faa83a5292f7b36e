//! The instruction-cache flush, rotating buffers, and timing as a model runs.

use super::*;
use crate::runner::Runner;
use crate::runner::gpu::GpuOptions;
use crate::runner::gpu::measure::Rotating;
use crate::settings::{InModel, TimingOptions};
use crate::{Backend, Device, FindMode, Settings, Space, Target};

const CONVOLUTION: &str = "4-6-7-3x3-8-6-7-2-1x1-1x1-1x1-0-NCHW-FP32-F";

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

/// Takes `WARM` ms if its input is among the last eight that were read, and else `COLD`.
const LAYER: &str = r#"
extern "C" __global__ void twice(float* in, float* out, float*, int n, int, long long) {
    static float* recent[8];
    static int runs;
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = 2 * in[i];
    if (i != 0) return;
    bool is_warm = false;
    for (float* earlier : recent) is_warm |= in == earlier;
    emulated_delay((is_warm ? WARM : COLD) / 1024.0);
    recent[runs++ % 8] = in;
}"#;

/// A solver whose config `X` has the warm and the cold time at that index, in 1/1024 ms.
fn layer(name: &str, times: &'static [[u32; 2]]) -> Solver<'static> {
    let solver = Solver::gpu(name, move |_, config, _| {
        let [warm, cold] = times[config.int::<usize>("X")?];
        let kernel = Kernel::new(LAYER, "twice").define("WARM", warm).define("COLD", cold);
        Ok(GpuProgram::new([launch_of(kernel, Flaw::None)]))
    });
    solver.workspace(|_, _| Ok(100)).space(Space::new().param("X", 0..times.len() as u64))
}

/// Opens a device whose cache is such that this many copies of the input are made.
fn in_model(mock: &MockHip, is_on: bool, copies: u64) -> GpuRunner {
    let options = GpuOptions { in_model: Some(is_on), ..options() };
    mock.set("cache", copies * 1024).open(&DeviceChoice::Cuda(0), &options).unwrap()
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn in_a_model_each_run_follows_a_spacer_that_is_not_timed_and_has_cold_weights() {
    let (mock, problem, solver) = (MockHip::default(), problem(), layer("twice", &[[4, 8]]));
    // A sample has 26 runs. That is twice 10 copies and a rest, or too few to go through 40.
    for (copies, runs, evictions) in [(10, 20, 0), (40, 26, 3)] {
        let runner = in_model(&mock, true, copies);
        let mut bench = runner.bench(&problem, harness()).unwrap();
        bench.submit(0, candidate(&solver, &problem, Config::new([("X", 0)])));
        assert!(bench.first_run(0).unwrap().checked);
        mock.forget_calls();
        assert_eq!(bench.sample(0, 3).unwrap(), [8.0 / 1024.0; 3]);

        let launches = Vec::from_iter(mock.calls().into_iter().filter(|it| it.contains("Kernel ")));
        let is_spaced = |it: &&[String]| {
            it[0].contains("checker grid=2,1,1 block=256") && it[1].contains("Kernel twice")
        };
        assert_eq!(launches.windows(2).filter(is_spaced).count(), 3 * runs);
        assert_eq!(
            count(&mock, "hipModuleLaunchKernel finddb_checker grid=16,1,1 block=256"),
            evictions
        );
        // A capture would make the host's waits for the device fail.
        assert_eq!(count(&mock, "hipStreamBeginCapture"), 0);
    }
    mock.assert_clean();
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn old_times_answer_until_there_are_new_ones_and_never_compete_with_them() {
    let mock = MockHip::default();
    let tuned = layer("tuned", &[[12, 18], [4, 10], [6, 14]]).dynamic(false);
    let (general, added) = (layer("general", &[[5, 16]]), layer("added", &[[2, 12]]));
    let ask = |store: &str, is_in_model, solvers: &[&Solver<'static>], mode: Option<FindMode>| {
        let builder = FindDb::builder().store(mock.dir().join(store)).ignore_environment();
        let builder = builder.solvers(with_harness(solvers.iter().copied().cloned()));
        let (db, problem) =
            (builder.open_on_gpu(in_model(&mock, is_in_model, 10)).unwrap(), problem());
        let answer = match mode {
            Some(mode) => db.request(&problem).with(&Settings::new().mode(mode)).find(),
            None => db.request(&problem).search(),
        };
        let it = answer.unwrap();
        format!(
            "{} {} {} {}",
            it.solver(),
            it.config(),
            it.time_ms().unwrap() * 1024.0,
            it.source()
        )
    };
    let (before, after, mode) =
        ([&tuned, &general], [&tuned, &general, &added], Some(FindMode::DynamicHybrid));
    assert_eq!(ask("a", false, &before, None), "tuned X=1 4 measured");
    assert_eq!(ask("a", true, &before, mode), "tuned X=1 4 stale");
    // The new solver has to be timed, so the former winners are timed again in the same way.
    assert_eq!(ask("a", true, &after, mode), "tuned X=1 10 measured");
    assert_eq!(ask("a", true, &after, mode), "tuned X=1 10 user");
    assert_eq!(ask("a", false, &before, mode), "tuned X=1 4 user");

    // A verification does not let the winner keep the rank of its old time.
    let rival = layer("rival", &[[5, 6]]);
    assert_eq!(ask("b", false, &[&tuned, &rival], None), "tuned X=1 4 measured");
    assert_eq!(
        ask("b", true, &[&tuned, &rival], Some(FindMode::TrustVerify)),
        "rival X=0 6 measured"
    );
}

#[test]
fn a_host_that_queues_its_runs_takes_a_graphs_times_but_not_the_reverse() {
    let device = Device::new(Backend::Cuda, Target::new("sm_90", 132, "CUDA 13.0"));
    let [graph, queued] =
        [true, false].map(|as_graph| InModel::new(&device, None, as_graph).target);
    assert!(!queued.finds_stale(&graph) && graph.finds_stale(&queued));
    assert!(queued.finds_stale(&device.target) && device.target.finds_stale(&graph));
}

#[test]
fn by_default_only_gemms_on_nvidia_are_timed_in_a_model() {
    let keys = ["gemm-TN-5120x64x640-BF16", "gemm-TN-8192x8192x8192-BF16", CONVOLUTION, "op:n=1"];
    let covered = |backend, timing: &str, choice| {
        let target = Target { timing: timing.into(), ..Target::new("any", 1, "any") };
        let in_model = InModel::new(&Device::new(backend, target), choice, true);
        keys.map(|key| in_model.covers(&key.parse().unwrap()))
    };
    assert_eq!(covered(Backend::Cuda, "", None), [true, true, false, false]);
    assert_eq!(covered(Backend::Cuda, "", Some(false)), [false; 4]);
    assert_eq!(covered(Backend::Cuda, "icache-flush", None), [false; 4]);
    assert_eq!(covered(Backend::Hip, "", None), [false; 4]);
    assert_eq!(covered(Backend::Hip, "", Some(true)), [true; 4]);
}

#[test]
fn the_weights_are_a_gemms_first_and_larger_input_or_a_filter() {
    let weights = |key: &str| {
        let problem = key.parse().unwrap();
        Rotating::weights(&problem, &Harness::built_in(&problem).unwrap().buffers, 0).buffers
    };
    assert_eq!(weights("gemm-TN-64x8x32-BF16_biasBF16"), [0]);
    assert_eq!(weights("gemm-NN-8x64x32-FP32_beta1"), [0, 1]);
    assert_eq!(weights(CONVOLUTION), [1]);
    assert_eq!(weights(&CONVOLUTION.replace("FP32-F", "FP32-W")), [0; 0]);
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
    let warm = time(FindDb::builder().in_model(false));
    let in_model = time(FindDb::builder().in_model(true));
    let rotated = time(FindDb::builder().rotating_buffers(512 << 20));
    let flushed = time(FindDb::builder().icache_flush(true));
    assert!(
        in_model > warm && rotated > warm && flushed > warm,
        "{warm} ms warm, {in_model} in a model, {rotated} rotated, {flushed} flushed"
    );
}
