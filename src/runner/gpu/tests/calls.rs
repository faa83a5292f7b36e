//! What the runner asks of the driver, and in which order.

use std::collections::HashSet;

use super::*;
use crate::runner::Runner;
use crate::{Backend, Error, Settings};

/// The calls that begin in one of these ways, from the `skipped`th call on.
fn calls_like(mock: &MockHip, skipped: usize, starts: &[&str]) -> Vec<String> {
    let calls = mock.calls().into_iter().skip(skipped);
    calls.filter(|call| starts.iter().any(|start| call.starts_with(start))).collect()
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn opening_only_asks_what_the_device_is() {
    let mock = MockHip::default();
    mock.set("units", 104).set("memory", 1 << 26).set("shared_memory", 1 << 15);
    let device = mock.runner().device().clone();
    assert_eq!((device.backend, &*device.name), (Backend::Hip, "Emulated GPU"));
    let mut target = crate::Target::new("gfx90a", 104, "HIP 6.3.42134, hipRTC 9.0");
    target.product = "Emulated GPU".into();
    assert_eq!(device.target, target);
    assert_eq!((device.memory, device.shared_memory), (1 << 26, 1 << 15));
    assert_eq!((device.warp_size, device.max_block_threads), (64, 1024));
    assert_eq!(
        mock.calls().join(" "),
        "hipInit hipGetDeviceCount hipDeviceGet hipDeviceGetPCIBusId hipRuntimeGetVersion \
         hipGetDeviceProperties hiprtcVersion"
    );
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn a_kernel_is_compiled_for_the_devices_own_features() {
    let mock = MockHip::default();
    let kernel = Kernel::new(DOUBLE, "twice").define("DELAY", 2).option("-O2");
    mock.runner().load(&GpuProgram::new([launch_of(kernel, Flaw::None)])).unwrap();
    assert_eq!(
        calls_like(&mock, 0, &["hiprtc", "hipModule"]),
        [
            "hiprtcVersion",
            "hiprtcCreateProgram",
            "hiprtcAddNameExpression",
            "hiprtcCompileProgram twice --gpu-architecture=gfx90a:sramecc+:xnack- -std=c++17 -O2",
            "hiprtcGetLoweredName",
            "hiprtcGetCodeSize",
            "hiprtcGetCode",
            "hiprtcDestroyProgram",
            "hipModuleLoadData",
            "hipModuleGetFunction lowered_twice",
            "hipModuleUnload",
        ]
    );
    mock.assert_clean();
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn a_candidate_is_poisoned_run_checked_and_then_timed_by_events() {
    const RUN: &str = "hipModuleLaunchKernel twice grid=8,1,1 block=128,1,1 shared=64 stream=1";
    const MARK: &str = "hipEventRecord stream=1";
    const WAIT: &str = "hipStreamQuery stream=1";
    const FILL: &str = "hipMemsetD8Async stream=1";
    const READ: &str = "hipMemcpyDtoHAsync stream=1";
    const TIME: &str = "hipEventElapsedTime";
    let kernel = Kernel::new(DOUBLE, "twice").define("DELAY", 2);
    let (problem, solver) = (problem(), solver_of(launch_of(kernel, Flaw::None).shared_memory(64)));
    on_both_vendors(|runner, mock| {
        let mut bench = runner.bench(&problem, harness()).unwrap();
        bench.submit(0, candidate(&solver, &problem, Config::default()));
        let steps = [RUN, MARK, WAIT, FILL, READ, TIME];
        assert!(bench.first_run(0).unwrap().checked);
        // The first two fills are of the workspace and the output, the third of the verdicts.
        let check = [FILL, FILL, MARK, RUN, MARK, WAIT, TIME, FILL, WAIT, READ];
        let calls = calls_like(mock, 0, &steps);
        assert_eq!(calls[calls.len() - check.len()..], check);

        let skipped = mock.calls().len();
        assert_eq!(bench.sample(0, 2).unwrap(), [2.0; 2]);
        let others = ["hipModule", "hipMalloc", "hipFree"];
        assert_eq!(
            calls_like(mock, skipped, &[&steps[..], &others].concat()),
            [WAIT, MARK, RUN, MARK, MARK, RUN, MARK, WAIT, TIME, TIME]
        );
    });
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn a_short_kernel_is_repeated_between_events_and_timed_as_one_run() {
    emulated(|runner, _, mock| {
        let (problem, solver) = (problem(), taking(0.01));
        let mut bench = runner.bench(&problem, harness()).unwrap();
        bench.submit(0, candidate(&solver, &problem, Config::default()));
        bench.first_run(0).unwrap();
        mock.forget_calls();
        let samples = bench.sample(0, 3).unwrap();
        let first = mock.calls().into_iter().find(|call| call.starts_with("hipModuleLaunchKernel"));
        assert!(first.unwrap().contains("finddb_checker"), "the runs queue up behind a stall");
        let is_mark = |call: &String| call.starts_with("hipEventRecord");
        let calls = mock.calls();
        let reshuffles: HashSet<_> = (calls.split(is_mark).step_by(2))
            .filter_map(|untimed| untimed.iter().rfind(|call| call.contains("finddb_checker")))
            .collect();
        assert_eq!(reshuffles.len(), 3, "each sample follows another idle grid");
        assert!(samples.len() == 3 && samples.iter().all(|ms| (ms - 0.01).abs() < 1e-6));
        assert!(count(mock, "hipModuleLaunchKernel twice") > 3 * 10);
    });
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn the_stall_outlasts_a_clock_of_twenty_bits() {
    emulated(|runner, _, mock| {
        let (problem, solver) = (problem(), taking(0.01));
        let mut bench = runner.bench(&problem, harness()).unwrap();
        bench.submit(0, candidate(&solver, &problem, Config::default()));
        bench.first_run(0).unwrap();
        mock.set("log_cycles", 1).forget_calls();
        bench.sample(0, 3).unwrap();
        let waited = mock.calls().iter().find_map(|it| it.strip_prefix("cycles ")?.parse().ok());
        let launches = count(mock, "hipModuleLaunchKernel twice");
        assert!(launches * 30_000 > 1 << 20 && waited >= Some(launches * 30_000), "{waited:?}");
    });
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn events_leave_amds_caches_alone_where_the_runtime_allows_it() {
    let cases = [
        (DeviceChoice::Hip(0), 60342134, false),
        (DeviceChoice::Hip(0), 50221153, true),
        (DeviceChoice::Cuda(0), 60342134, true),
    ];
    for (choice, version, is_fenced) in cases {
        let mock = MockHip::default();
        mock.set("version", version);
        doubler(mock.open(&choice, &options()).unwrap()).find(&problem()).unwrap();
        assert_eq!(count(&mock, "hipEventCreateWithFlags fenced") > 0, is_fenced, "{choice:?}");
        assert!(count(&mock, "hipEventRecord") > 0);
    }
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn a_code_object_that_rocm_6_0_cannot_load_fails_only_its_candidate() {
    emulated(|runner, _, mock| {
        let (problem, solvers) = (problem(), [taking(1.0), taking(2.0), taking(3.0)]);
        let mut bench = runner.bench(&problem, harness()).unwrap();
        for (id, solver) in solvers.iter().enumerate() {
            bench.submit(id, candidate(solver, &problem, Config::default()));
        }
        bench.first_run(0).unwrap();
        mock.fail("hipModuleLoadData", 303, 1);
        assert!(matches!(bench.first_run(1), Err(crate::Fault::Candidate(_))));
        bench.first_run(2).unwrap();
    });
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn another_device_is_current_only_during_our_calls() {
    let mock = MockHip::default();
    mock.set("devices", 2).set("expected_device", 1);
    let runner = mock.open(&DeviceChoice::Hip(1), &options()).unwrap();
    assert_eq!(check_with(&runner, harness(), &[solver(Flaw::None)]), [Ok(())]);
    drop(runner);
    mock.assert_clean();
    let [away, back] = ["hipSetDevice 1", "hipSetDevice 0"].map(|call| count(&mock, call));
    assert!(away > 0 && away == back, "{away}, {back}");
    let modes = calls_like(&mock, 0, &["hipThreadExchangeStreamCaptureMode"]);
    assert_eq!(modes.last().unwrap(), "hipThreadExchangeStreamCaptureMode 0");

    let error = mock.open(&DeviceChoice::Hip(2), &options()).err().unwrap();
    assert_eq!(
        error.to_string(),
        "no device: HIP: there is no AMD GPU number 2: the driver sees 2"
    );
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn a_stored_answer_does_not_touch_the_device() {
    emulated(|runner, _, mock| {
        let db = doubler(runner);
        assert_eq!(db.find(&problem()).unwrap().time_ms(), Some(2.0));
        assert_eq!(count(mock, "hipMalloc"), count(mock, "hipFree"));
        let calls = mock.calls().len();
        // New settings make the answer come from the store and not from the answer cache.
        let answer = db.scoped(&Settings::new().seed(1)).find(&problem()).unwrap();
        assert_eq!((answer.time_ms(), mock.calls().len()), (Some(2.0), calls));
    });
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn a_problem_fits_again_once_the_host_frees_its_memory() {
    emulated(|runner, host, mock| {
        mock.set("memory", 1 << 20);
        let db = doubler(runner);
        let taken = host.upload(&[vec![0; 800 << 10]]);
        let error = db.find(&problem()).unwrap_err();
        let Error::TooBig { needed, available } = error else { panic!("{error}") };
        assert!(available <= 224 << 10 && available < needed, "{error}");
        drop(taken);
        assert!(db.find(&problem()).unwrap().checked());
    });
}
