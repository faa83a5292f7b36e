//! Whichever call fails, the error names it, nothing leaks, and no candidate is wrongly blamed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::*;
use crate::runner::Runner;
use crate::runner::gpu::driver::{Graph, Stream};
use crate::runner::gpu::{GpuError, GpuOptions};
use crate::{Error, FailureKind, Fault, Result};

const UNKNOWN_ERROR: u32 = 999;
/// The second device, so that the current one has to be switched.
const DEVICE: DeviceChoice = DeviceChoice::Hip(1);

/// Functions whose failure loses nothing: they clean up, or only add detail to another failure.
const NEEDLESS: [&str; 7] = [
    "hipEventDestroy",
    "hipFree",
    "hipModuleUnload",
    "hipStreamDestroy",
    "hiprtcDestroyProgram",
    "hiprtcGetProgramLog",
    "hiprtcGetProgramLogSize",
];

/// Prefixes of functions whose failure is sometimes harmless: they are also called in clean-up, or
/// called early and then retried.
const AT_TIMES_NEEDLESS: [&str; 5] = [
    "hiprtc",
    "hipGetDevice",
    "hipSetDevice",
    "hipStreamCreateWithFlags",
    "hipThreadExchangeStreamCaptureMode",
];

/// Only a worker calls these, so they have a test of their own. The last two only clean up.
const GRAPHS: [&str; 6] = [
    "hipStreamBeginCapture",
    "hipStreamEndCapture",
    "hipGraphInstantiateWithFlags",
    "hipGraphLaunch",
    "hipGraphDestroy",
    "hipGraphExecDestroy",
];

/// The other functions that the runner takes from HIP and hipRTC.
fn hip_table() -> BTreeSet<&'static str> {
    let entries = include_str!("../driver/table.rs").split(" = ");
    let names = entries.filter_map(|entry| entry.split([' ', '(']).next());
    names.filter(|name| name.starts_with("hip") && !GRAPHS.contains(name)).collect()
}

/// Finds a winner and launches it, then measures again. One rival does not compile, and the
/// workspace of another does not fit.
fn use_the_device(db: &FindDb, host: &Host, buffers: &[*mut std::ffi::c_void]) -> Result<()> {
    let broken = Solver::gpu("broken", |_, _, _| {
        Ok(GpuProgram::new([launch_of(Kernel::new("#error", "twice"), Flaw::None)]))
    });
    let greedy = Solver::gpu("greedy", |_, _, _| {
        Ok(GpuProgram::new([launch(Flaw::None).constant("table", 0, 4)]))
    });
    let rivals = [taking(2.0), broken, greedy.workspace(|_, _| Ok((1 << 30) - 1000))];
    let rivals = Solvers::from_iter(rivals).with_harness("twice", |_, _| {
        // Content has to be uploaded, where random values are made on the device.
        let mut harness = harness();
        let ones = vec![1_f32; ELEMENTS as usize];
        harness.buffers[0].content = Some(bytemuck::cast_slice(&ones).into());
        Ok(harness)
    });
    let (first, second) = (problem(), Problem::new("twice", [("round", 2)])?);
    let answer = db.find_among(&first, &rivals)?;
    assert_eq!((answer.solver(), answer.time_ms(), answer.checked()), ("twice", Some(2.0), true));
    let plan = db.plan(&first, &answer)?;
    // SAFETY: the sizes are the plan's, and measuring waits for the launch.
    unsafe { plan.launch(&buffers[..2], buffers[2], host.stream()) }?;
    db.find(&second).map(drop)
}

/// Uses the device while the `nth` call of `function` fails, and again afterwards. Gives the
/// first result, and the calls that led to it.
fn while_failing(mock: &MockHip, function: &str, nth: usize) -> (Result<()>, Vec<String>) {
    let open = || {
        let runner = mock.open(&DEVICE, &options())?;
        Ok(doubler(runner))
    };
    let host = Host::beside(&mock.open(&DEVICE, &options()).unwrap(), &mock.locations());
    let buffers = host.upload(&[vec![0; 4000], vec![0; 4000], vec![0; 100]]);
    mock.forget_calls();
    mock.fail(function, UNKNOWN_ERROR, nth);
    let db = open();
    let result = db.clone().and_then(|db| use_the_device(&db, &host, &buffers.pointers()));
    host.assert_no_last_error();
    if let (Ok(db), Err(_)) = (&db, &result) {
        let again = use_the_device(db, &host, &buffers.pointers());
        assert_eq!(again, Ok(()), "after call {nth} of {function}");
    }
    drop(db);
    let calls = mock.calls();
    mock.fail("nothing", 0, 1);
    (result, calls)
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn a_graph_that_fails_leaks_nothing_and_leaves_its_stream_usable() {
    on_both_vendors(|runner, mock| {
        let loader = runner.session.loader().unwrap();
        let entered = loader.context.enter().unwrap();
        let stream = Stream::new(&entered).unwrap();
        let replay = |work: Result<(), GpuError>| {
            let graph = Graph::capture(&entered, &stream, || work);
            // SAFETY: the graph is empty.
            let launched = graph.and_then(|it| Ok(unsafe { it.launch(&stream) }?));
            assert!(!entered.is_capturing(stream.handle()).unwrap());
            launched.err().map(|error| Error::from(error).to_string())
        };
        assert!(replay(Err(GpuError::Device("no launch".into()))).unwrap().contains("no launch"));
        for (at, function) in GRAPHS.into_iter().enumerate() {
            mock.fail(function, UNKNOWN_ERROR, 1);
            let is_named = replay(Ok(())).map(|it| it.contains(&function["hip".len()..]));
            assert_eq!(is_named, (at < 4).then_some(true), "{function}");
        }
    });
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn an_error_from_each_function_is_reported_and_leaks_nothing() {
    let mock = MockHip::default();
    mock.set("devices", 2).set("expected_device", 1);
    let (result, calls) = while_failing(&mock, "nothing", 1);
    assert_eq!(result, Ok(()));
    let mut counts = BTreeMap::new();
    for call in &calls {
        *counts.entry(call.split(' ').next().unwrap()).or_insert(0_usize) += 1;
    }
    assert_eq!(counts.keys().copied().collect::<BTreeSet<_>>(), hip_table());

    for (function, count) in counts {
        let is_needless = NEEDLESS.contains(&function);
        let may_pass = AT_TIMES_NEEDLESS.iter().any(|start| function.starts_with(start));
        for nth in (1..count).step_by(count.div_ceil(6)).chain([count]) {
            // Each attempt has its own thread, since a failed call may leave the thread's device
            // switched.
            let attempt = || while_failing(&mock, function, nth);
            let (result, calls) = std::thread::scope(|scope| scope.spawn(attempt).join().unwrap());
            let case = format!("call {nth} of {function}: {result:?}");
            assert!(calls.iter().any(|call| call.ends_with(" injected")), "{case}");
            mock.assert_clean();
            let is_right = match result {
                Ok(()) => is_needless || may_pass,
                Err(Error::Device(message) | Error::NoDevice(message)) => {
                    !is_needless && message.contains(&format!("{function} returned "))
                }
                Err(_) => false,
            };
            assert!(is_right, "{case}");
        }
    }
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn a_compiler_that_fails_by_itself_is_asked_again() {
    let (mock, program) = (MockHip::default(), GpuProgram::new([launch(Flaw::None)]));
    let is_needed = |name: &&str| name.starts_with("hiprtc") && !NEEDLESS.contains(name);
    for function in hip_table().into_iter().filter(is_needed) {
        mock.fail(function, UNKNOWN_ERROR, 1);
        let runner = mock.open(&DeviceChoice::Hip(0), &options());
        let load = || runner.as_ref().map_err(Error::clone)?.load(&program);
        let error = load().unwrap_err().to_string();
        assert!(error.contains(&format!("{function} returned ")), "{error}");
        assert_eq!(load().is_ok(), runner.is_ok(), "{function}");
    }
    mock.assert_clean();
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn a_status_that_is_the_kernels_doing_costs_only_that_candidate() {
    // Calls count from the first candidate's end. The next one's workspace is larger, and filling
    // its guards takes two launches.
    let cases = [
        ("hipModuleLoadData", 1, 200, FailureKind::Launch),
        ("hipModuleLoadData", 1, 2, FailureKind::Memory),
        ("hipModuleGetFunction", 1, 500, FailureKind::Launch),
        ("hipMalloc", 1, 2, FailureKind::Memory),
        ("hipModuleLaunchKernel", 3, 701, FailureKind::Limit),
        ("hipModuleLaunchKernel", 3, 9, FailureKind::Limit),
        ("hipModuleLaunchKernel", 3, 1, FailureKind::Launch),
    ];
    let problem = problem();
    let solvers = [solver(Flaw::None), taking(2.0).workspace(|_, _| Ok(200))];
    for (function, nth, status, kind) in cases {
        on_both_vendors(|runner, mock| {
            let candidates = [0, 1, 1].into_iter().enumerate();
            let mut bench = runner.bench(&problem, harness()).unwrap();
            for (id, at) in candidates {
                bench.submit(id, candidate(&solvers[at], &problem, Config::default()));
            }
            bench.first_run(0).unwrap();
            mock.fail(function, status, nth);
            let fault = bench.first_run(1).unwrap_err();
            let Fault::Candidate(failure) = fault else { panic!("{fault:?}") };
            assert_eq!(failure.kind, kind, "{function}: {failure}");
            assert!(bench.first_run(2).unwrap().checked);
        });
    }
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn a_launch_beyond_the_limits_never_reaches_the_driver() {
    let shaped = |grid, block| Launch { grid, block, ..launch(Flaw::None) };
    let with_args = |change: fn(&mut Vec<Arg>)| {
        let mut launch = launch(Flaw::None);
        change(&mut launch.args);
        launch
    };
    let (limit, bad) = (FailureKind::Limit, FailureKind::Launch);
    let cases = [
        (shaped([1, 1, 1], [64, 32, 1]), limit, "the device allows 1024"),
        (shaped([2, 1, 1], [512, 1, 1]), limit, "launch bounds allow 256"),
        (shaped([1 << 31, 1, 1], [128, 1, 1]), limit, "too long on one axis"),
        (shaped([8, 0, 1], [128, 1, 1]), bad, "which is no threads"),
        (launch(Flaw::None).shared_memory(65537), limit, "65537 bytes of shared memory"),
        (with_args(|args| args[1] = Arg::Buffer(2)), bad, "buffer 2, and there are 2"),
        (with_args(|args| args[2] = Arg::Workspace(101)), bad, "byte 101 of a workspace of 100"),
    ];
    on_both_vendors(|runner, mock| {
        mock.set("function_threads", 256);
        let mut solvers: Vec<_> = cases.iter().map(|case| solver_of(case.0.clone())).collect();
        solvers.push(solver_of(launch(Flaw::None).shared_memory(65536)));
        let mut results = check_with(runner, harness(), &solvers);
        assert_eq!(results.pop(), Some(Ok(())));
        for ((_, kind, words), result) in cases.iter().zip(results) {
            let failure = result.unwrap_err();
            assert!(failure.kind == *kind && failure.message.contains(words), "{failure}");
        }
    });
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn a_fault_in_the_hosts_process_is_an_error_and_blames_one_candidate() {
    let mock = MockHip::default();
    let wild = with_harness([solver(Flaw::WritesFarAway)]);
    let db = doubler(mock.runner());
    let error = db.find_among(&problem(), &wild).unwrap_err().to_string();
    assert!(error.contains("can no longer use the GPU (crash: "), "{error}");
    assert!(error.contains("hipErrorIllegalAddress"), "{error}");

    let error = db.find_among(&problem(), &wild).unwrap_err();
    assert!(matches!(error, Error::NoAnswer { .. }), "{error}");
    let other = Problem::new("twice", [("round", 2)]).unwrap();
    for _ in 0..2 {
        let error = db.find(&other).unwrap_err().to_string();
        assert!(error.starts_with("device error: earlier work on the device failed"), "{error}");
    }
    drop(db);
    mock.assert_clean();
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn a_hang_in_the_hosts_process_is_an_error_and_nothing_waits_for_it() {
    let mock = MockHip::default();
    let options = GpuOptions { timeout: Duration::from_millis(50), ..options() };
    let runner = mock.open(&DeviceChoice::Hip(0), &options).unwrap();
    let kernel = Kernel::new(DOUBLE, "twice").define("DELAY", "1 / 0.0");
    let endless = with_harness([solver_of(launch_of(kernel, Flaw::None))]);
    let db = handle(runner, FindDb::builder().solvers(endless));
    let error = db.find(&problem()).unwrap_err().to_string();
    assert!(error.contains("timeout: it did not end in 50.0ms"), "{error}");
    drop(db);
    // Freeing anything would block, which the emulator would complain of.
    assert_eq!(mock.complaints(), [""; 0]);
}
