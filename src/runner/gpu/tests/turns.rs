//! Nothing else of ours runs on a device while it is timing. The emulator complains if it does.

use std::thread;

use super::*;

/// Launches a winner, and with that still on the host's stream, has another runner measure.
fn measure_after_a_launch(mock: &MockHip, measurer: &GpuRunner) {
    let launcher = mock.runner();
    let host = Host::beside(&launcher, &mock.locations());
    let program = launcher.load(&GpuProgram::new([launch(Flaw::None)])).unwrap();
    let buffers = host.upload(&[vec![0; 4000], vec![0; 4000]]);
    // SAFETY: the buffers are the problem's, the kernel uses no workspace, and we wait for it.
    unsafe { program.launch(&buffers.pointers(), std::ptr::null_mut(), host.stream()) }.unwrap();
    assert_eq!(check_with(measurer, harness(), &[solver(Flaw::None)]), [Ok(())]);
    host.download(&buffers);
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn measuring_waits_for_a_winner_that_another_handle_launched() {
    let mock = MockHip::default();
    measure_after_a_launch(&mock, &mock.runner());
    mock.assert_clean();

    // A runner with another lock file does not wait, and the emulator notices the overlap.
    let lock_dir = tempfile::tempdir().unwrap();
    let elsewhere = Locations { lock_dir: Some(lock_dir.path().into()), ..mock.locations() };
    let stranger = GpuRunner::open_at(&DeviceChoice::Hip(0), &options(), &elsewhere).unwrap();
    measure_after_a_launch(&mock, &stranger);
    assert!(mock.complaints()[0].ends_with("timed work overlaps that of another stream"));
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn handles_that_measure_and_launch_at_once_take_turns() {
    let mock = MockHip::default();
    let work = || {
        let runner = mock.runner();
        let host = Host::beside(&runner, &mock.locations());
        let db = doubler(runner);
        let buffers = host.upload(&[vec![0; 4000], vec![0; 4000], vec![0; 100]]);
        let pointers = buffers.pointers();
        for round in 0..10 {
            let problem = Problem::new("twice", [("round", round)]).unwrap();
            let answer = db.find(&problem).unwrap();
            assert_eq!((answer.measured(), answer.time_ms()), (1, Some(2.0)));
            let plan = db.plan(&problem, &answer).unwrap();
            // SAFETY: the sizes are the plan's, and the handle keeps its kernel loaded.
            unsafe { plan.launch(&pointers[..2], pointers[2], host.stream()) }.unwrap();
        }
        host.download(&buffers);
    };
    thread::scope(|scope| _ = [(); 3].map(|()| scope.spawn(work)));
    mock.assert_clean();
}
