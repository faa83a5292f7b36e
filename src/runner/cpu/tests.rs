//! The check must pass right solvers and catch each kind of wrong one.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use half::f16;

use super::*;
use crate::Check;
use crate::runner::Bench;
use crate::solver::Candidate;
use crate::{
    Conv, ConvDescriptor, DataType, Failure, FailureKind, Fault, Gemm, Reference, Solver, Tolerance,
};

/// Submits a candidate and gives it its first run.
pub(crate) fn first_run<'a>(
    bench: &mut dyn Bench<'a>,
    problem: &Problem,
    solver: &'a Solver<'a>,
    config: Config,
) -> Result<Check, Failure> {
    let workspace = solver.workspace_for(problem, &config).unwrap();
    bench.submit(0, Candidate { solver, config, workspace });
    bench.first_run(0).map_err(|fault| match fault {
        Fault::Candidate(failure) => failure,
        Fault::Fatal { error, .. } => panic!("{error}"),
    })
}

fn right() -> Solver<'static> {
    Solver::cpu("Right", |problem, _, buffers| reference::compute(problem, buffers))
}

/// Writes the right answer, then does `harm`.
fn spoiled(harm: fn(&mut CpuBuffers<'_>)) -> Solver<'static> {
    let solver = Solver::cpu("Spoiled", move |problem, _, mut buffers| {
        let inputs = CpuBuffers { inputs: buffers.inputs.clone(), ..CpuBuffers::new() };
        reference::compute(problem, inputs.with_output(&mut *buffers.outputs[0]))?;
        harm(&mut buffers);
        Ok(())
    });
    solver.workspace(|_, _| Ok(10))
}

/// Flips a bit `offset` bytes from the start of a buffer, as a kernel with a bad index would.
fn stray_write(buffer: &[u8], offset: isize) {
    let address = buffer.as_ptr().expose_provenance().wrapping_add_signed(offset);
    let byte = std::ptr::with_exposed_provenance_mut::<u8>(address);
    // SAFETY: callers stay within the runner's allocation, which includes the guard bands.
    unsafe { byte.write_volatile(byte.read_volatile() ^ 1) };
}

/// Returns the failure of `solver`. A correct solver must pass on the same bench before and after
/// it.
fn failure(problem: impl TryInto<Problem, Error = Error>, solver: Solver<'_>) -> Failure {
    let (runner, problem, right) = (CpuRunner::new(), problem.try_into().unwrap(), right());
    let mut bench = runner.bench(&problem, Harness::built_in(&problem).unwrap()).unwrap();
    let [before, tested, after] = [&right, &solver, &right]
        .map(|solver| first_run(&mut *bench, &problem, solver, Config::default()));
    assert!(before.unwrap().checked && after.unwrap().checked);
    tested.unwrap_err()
}

#[test]
fn each_kind_of_misbehaviour_is_caught_and_costs_only_its_solver() {
    let half_writing = Solver::cpu("Half", |_, _, buffers| {
        reference::compute(&Gemm::new(5, 2, 3).try_into()?, buffers)
    });
    let needs_zeros = spoiled(|buffers| buffers.outputs[0][3] ^= buffers.workspace[9]);
    for (solver, expected) in [
        (
            spoiled(|buffers| buffers.take_output::<f32>(0).unwrap()[19] += 1e-4),
            "wrong: element 19 of",
        ),
        (half_writing, "wrong: element 10 of output 0 is NaN"),
        (needs_zeros, "wrong: element 0 of"),
        (spoiled(|buffers| stray_write(buffers.inputs[1], 0)), "wrong: it changed buffer 1"),
        (
            spoiled(|buffers| stray_write(buffers.outputs[0], 80)),
            "wrong: it wrote past the end of buffer 2",
        ),
        (spoiled(|buffers| stray_write(buffers.inputs[0], -1)), "wrong: it wrote before buffer 0"),
        (
            spoiled(|buffers| stray_write(buffers.workspace, 10)),
            "wrong: it wrote past the end of the workspace",
        ),
        (spoiled(|_| panic!("oh no")), "crash: panicked: oh no"),
        (Solver::cpu("Refuses", |_, config, _| config.int("MC").map(|_: u8| ())), "launch: "),
        (right().workspace(|_, _| Ok(1 << 60)), "memory: its workspace is too big"),
    ] {
        let message = failure(Gemm::new(5, 4, 3), solver).to_string();
        assert!(message.starts_with(expected), "{message}");
    }
}

#[test]
fn old_contents_are_restored_and_gaps_are_watched() {
    let gemm = Gemm::new(5, 4, 3).with_scalars(1.0, 1.0).with_leading([5, 3, 6]);
    let fills_gap = spoiled(|buffers| buffers.take_output::<f32>(0).unwrap()[5] = 0.0);
    assert!(failure(gemm, fills_gap).message.starts_with("element 5 of"));
}

#[test]
fn a_dropped_k_tile_is_caught_in_fp16() {
    for k in [64, 4096, 65_536] {
        let gemm =
            |k| Gemm::new(8, 8, k).with_transposes(false, true).with_data_type(DataType::F16);
        let drops_tile = Solver::cpu("Drops", move |_, _, buffers| {
            reference::compute(&gemm(k - 8).try_into()?, buffers)
        });
        assert_eq!(failure(gemm(k), drops_tile).kind, FailureKind::Wrong);
    }
}

#[test]
fn a_problem_that_cannot_fit_is_too_big() {
    let problem: Problem = Gemm::new(1 << 27, 1 << 27, 1).try_into().unwrap();
    let error = CpuRunner::new().bench(&problem, Harness::built_in(&problem).unwrap()).err();
    assert!(matches!(error, Some(Error::TooBig { needed, .. }) if needed > 1 << 56));
    assert!(matches!(memory::filled(1 << 61, 0u8), Err(Error::TooBig { .. })));
}

#[test]
fn a_host_s_harness_gets_aligned_random_inputs_and_short_runs_repeat() {
    let runs = AtomicUsize::new(0);
    let copy = |mut buffers: CpuBuffers<'_>| {
        let input = buffers.input::<f16>(0)?;
        buffers.take_output(0).map(|output| output.copy_from_slice(input))
    };
    let solver = Solver::cpu("Copy", |_, _, buffers| {
        if runs.fetch_add(1, SeqCst) == 0 {
            let values = || buffers.input::<f16>(0).unwrap().iter().map(|value| value.to_f32());
            assert!(values().all(|value| value.abs() <= 1.0));
            assert!(values().any(|value| value < -0.9) && values().any(|value| value > 0.9));
            assert_eq!(
                (buffers.inputs[0].as_ptr().addr() | buffers.outputs[0].as_ptr().addr()) % 64,
                0
            );
        }
        copy(buffers)
    });
    let (runner, problem) = (CpuRunner::new(), Problem::new("copy", [("n", 99)]).unwrap());
    let buffers = [Role::Input, Role::Output].map(|role| Buffer::new(role, DataType::F16, 99));
    let bench = |reference| {
        runner.bench(&problem, Harness::new(buffers.to_vec(), reference, Tolerance::new(0.0, 0.0)))
    };
    for (reference, checked) in [(Reference::Cpu(Arc::new(copy)), true), (Reference::None, false)] {
        let mut bench = bench(reference).unwrap();
        assert_eq!(
            first_run(&mut *bench, &problem, &solver, Config::default()).unwrap().checked,
            checked
        );
        let samples = bench.sample(0, 5).unwrap();
        assert!(samples.len() == 5 && samples.iter().all(|&ms| ms > 0.0));
    }
    assert!(runs.load(SeqCst) > 12);
    let error = bench(Reference::Cpu(Arc::new(|_| panic!("oh no")))).err().unwrap();
    assert_eq!(error.to_string(), "the reference of `copy:n=99` panicked: oh no");
}

#[test]
fn a_host_s_buffers_are_checked_before_a_run() {
    let descriptor = ConvDescriptor::new(&[0, 1], &[1, 2], &[1, 1]);
    let problem: Problem =
        Conv::new(&[1, 1, 1, 3], &[1, 1, 1, 3], descriptor).unwrap().try_into().unwrap();
    let expected = Harness::built_in(&problem).unwrap().buffers;
    let run_with = |solver: &CpuFn<'_>, workspace, buffers: CpuBuffers<'_>| {
        run(solver, &problem, &Config::default(), &expected, workspace, buffers)
    };
    let right: &CpuFn<'_> = &|problem, _, buffers| reference::compute(problem, buffers);
    let (x, w, mut y) = ([1f32, 2.0, 3.0, 9.0], [1f32, 10.0, 100.0], [7f32; 3]);
    run_with(right, 0, CpuBuffers::new().with_input(&x).with_input(&w).with_output(&mut y))
        .unwrap();
    assert_eq!(y, [210.0, 32.0, 7.0]);

    let x: &[u8] = bytemuck::cast_slice(&x);
    for (solver, x, workspace, cause) in [
        (right, &x[..8], 0, "input 0 has 8 bytes, but 12 are needed"),
        (right, &x[1..], 0, "input 0 is not aligned"),
        (right, x, 4, "the workspace has 0 bytes, but 4 are needed"),
        (&|_, _, _| panic!("oh no"), x, 0, "the solver panicked: oh no"),
    ] {
        let buffers = CpuBuffers::new().with_input(x).with_input(&w).with_output(&mut y);
        assert!(run_with(solver, workspace, buffers).unwrap_err().to_string().contains(cause));
    }
    assert!(
        run_with(right, 0, CpuBuffers::new())
            .unwrap_err()
            .to_string()
            .contains("2 input buffers, not 0")
    );
}

#[test]
fn the_reference_gives_up_once_the_time_has_run_out() {
    let stop = crate::os::stop::Stop { deadline: Some(std::time::Instant::now()), cancel: None };
    for key in ["gemm-NN-8x8x8-FP32", "4-6-6-3x3-4-6-6-1-1x1-1x1-1x1-0-NCHW-FP32-F"] {
        let problem: Problem = key.parse().unwrap();
        let bench =
            || super::bench::CpuBench::new(&problem, Harness::built_in(&problem)?).map(drop);
        let error = stop.limit_waits(false, bench).0.unwrap_err();
        assert!(error.to_string().contains("no time left"), "{error}");
        assert_eq!(bench(), Ok(()));
    }
}
