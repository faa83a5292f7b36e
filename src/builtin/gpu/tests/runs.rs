//! Tests the solvers' outputs with the runner's own check.

use std::collections::BTreeSet;

use super::*;
use crate::builtin::gpu::gemm::skinny;
use crate::builtin::gpu::solvers;
use crate::os::catch_panic;
use crate::runner::Runner;
use crate::runner::gpu::GpuRunner;
use crate::runner::gpu::testing::{MockHip, candidate, check_all, real_runner};
use crate::{Harness, Space};

/// The solvers that every device has. `hopper.rs` tests the others.
fn portable_solvers() -> Vec<Solver<'static>> {
    solvers().into_iter().filter(|solver| !solver.name().ends_with("Persistent")).collect()
}

/// Checks every portable solver that applies, at its default and at up to the given number of other
/// configs. Returns the solvers that ran, or fails with every wrong case.
fn check(runner: &GpuRunner, sets: &[(Vec<Problem>, usize)]) -> BTreeSet<String> {
    check_among(&portable_solvers(), runner, sets)
}

pub(super) fn check_among(
    solvers: &[Solver<'_>],
    runner: &GpuRunner,
    sets: &[(Vec<Problem>, usize)],
) -> BTreeSet<String> {
    let device = runner.device();
    let mut cases = Vec::new();
    for (problem, others) in
        sets.iter().flat_map(|(set, others)| set.iter().map(|one| (one, *others)))
    {
        let mut candidates = Vec::new();
        for solver in solvers.iter().filter(|solver| solver.is_applicable(problem, device)) {
            let configs = configs(solver, problem, device, others).into_iter();
            candidates.extend(configs.map(|config| candidate(solver, problem, config)));
        }
        candidates.iter().for_each(|candidate| runner.prefetch(problem, candidate));
        cases.push((problem, candidates));
    }

    let (mut ran, mut failures) = (BTreeSet::new(), Vec::new());
    for (problem, candidates) in &cases {
        let names = candidates.iter().map(|one| format!("{} {}", one.solver.name(), one.config));
        let harness = Harness::built_in(problem).unwrap();
        match catch_panic(|| check_all(runner, problem, harness, candidates.clone())) {
            Ok(results) => failures.extend(names.zip(results).filter_map(|(name, result)| {
                result.err().map(|failure| format!("{problem}: {name}: {failure:?}"))
            })),
            Err(fault) => {
                // The device is lost, so later problems would say nothing.
                failures.push(format!("{fault}, of {:#?}", names.collect::<Vec<_>>()));
                break;
            }
        }
        ran.extend(candidates.iter().map(|one| one.solver.name().to_owned()));
    }
    assert!(failures.is_empty(), "{} failures:\n{}", failures.len(), failures.join("\n"));
    ran
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn chosen_problems_come_out_right_when_emulated() {
    let gpu = MockHip::default();
    gpu.set("units", 8);
    let share =
        chosen_problems().into_iter().step_by(2).chain(skinny_problems().drain(..1)).collect();
    assert_eq!(check(&gpu.runner(), &[(share, 0)]).len(), portable_solvers().len());
    gpu.assert_clean();
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn random_problems_come_out_right_when_emulated() {
    let gpu = MockHip::default();
    gpu.set("arch", "gfx1100");
    let share = every_kind(3).into_iter().step_by(5).collect();
    assert!(check(&gpu.runner(), &[(share, 1)]).len() >= 6);
    gpu.assert_clean();
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn epilogues_groups_and_streams_come_out_right_when_emulated() {
    let gpu = MockHip::default();
    gpu.set("units", 4);
    let ran =
        check(&gpu.runner(), &[(fused_problems(5, 4), 0), (streamed_problems()[..2].to_vec(), 0)]);
    assert!(ran.contains("GemmStreamK") && ran.contains("GemmPipelinedSplitK"), "{ran:?}");
    gpu.assert_clean();
}

fn check_skinny(runner: &GpuRunner, problems: Vec<Problem>, others: usize) {
    let solver = skinny::solver();
    assert!(problems.iter().all(|problem| solver.is_applicable(problem, runner.device())));
    check_among(&[solver], runner, &[(problems, others)]);
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn skinny_gemms_come_out_right_when_emulated() {
    for (arch, others) in [("gfx942", 1), ("gfx1100", 0)] {
        let gpu = MockHip::default();
        gpu.set("arch", arch);
        check_skinny(&gpu.runner(), skinny_problems(), others);
        gpu.assert_clean();
    }
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn the_matrix_cores_of_gfx908_and_rdna_4_come_out_right_when_emulated() {
    for (arch, engine) in [("gfx908", "mfma_gfx908"), ("gfx1201", "wmma_gfx12")] {
        let gpu = MockHip::default();
        gpu.set("arch", arch);
        let runner = gpu.runner();
        let problems =
            [(DataType::Bf16, true), (DataType::F16, false)].map(|(data_type, along_k)| {
                let gemm = Gemm::new(72, 80, 136).with_transposes(along_k, !along_k);
                Problem::try_from(gemm.with_data_type(data_type)).unwrap()
            });
        let solver = solvers().into_iter().find(|it| it.name() == "GemmPipelined").unwrap();
        for problem in &problems {
            let default = solver.space_for(problem, runner.device()).default_config().unwrap();
            assert_eq!(default.get("ENGINE"), Some(&engine.into()), "{problem}");
        }
        check_among(&[solver], &runner, &[(problems.into(), 0)]);
        check_skinny(&runner, skinny_problems()[..1].into(), 0);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn skinny_gemms_come_out_right_needs_gpu() {
    let large = [(5000, 50, 4104, true), (3000, 128, 9000, false), (600_000, 2, 4096, true)];
    let large = large.map(|(m, n, k, transpose_a)| {
        let gemm = Gemm::new(m, n, k).with_transposes(transpose_a, false);
        gemm.with_data_type(DataType::Bf16).try_into().unwrap()
    });
    check_skinny(&real_runner(), [skinny_problems(), large.to_vec()].concat(), 8);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn skinny_gemms_come_out_right_on_the_engine_of_older_gpus_needs_gpu() {
    let space = Space::new().param("ENGINE", ["mma"]).param("BM", [64, 128]).param("PAIRS", [1, 2]);
    let space = space.param("STAGES", [3]).param("SLICES", [1]).param("EARLY", [0]);
    let ran =
        check_among(&[skinny::solver().space(space)], &real_runner(), &[(skinny_problems(), 3)]);
    assert_eq!(ran.len(), 1);
}

fn every_kind(seed: u64) -> Vec<Problem> {
    samples::of_every_kind(&mut Rng::with_seed(seed))
}

/// Returns problems with enough blocks to expose data races.
fn layers() -> Vec<Problem> {
    let mut problems = in_every_direction([
        conv(&[32, 128, 28, 28], &[128, 128, 3, 3], [1, 1, 1]),
        conv(&[64, 512, 7, 7], &[520, 512, 1, 1], [0, 1, 1]).with_data_type(DataType::F16),
        channels_last(conv(&[16, 88, 56, 56], &[88, 1, 3, 3], [1, 2, 1])),
    ]);
    problems.push(Gemm::new(1500, 1000, 2000).with_transposes(true, false).try_into().unwrap());
    problems
}

fn beyond_32_bits() -> Vec<Problem> {
    let huge = conv(&[33, 4, 4096, 4096], &[3, 4, 3, 3], [1, 2, 1]);
    let mut problems = in_every_direction([huge.with_data_type(DataType::F16)]);
    let spread = Gemm::new(64, 40, 300).with_leading([1 << 23, 300, 64]);
    problems.push(spread.with_data_type(DataType::Bf16).try_into().unwrap());
    problems
}

#[test]
#[ignore = "needs a GPU"]
fn chosen_and_random_problems_come_out_right_needs_gpu() {
    let ran = check(
        &real_runner(),
        &[
            (chosen_problems(), 1),
            (every_kind(4), 1),
            (streamed_problems(), 4),
            (skinny_problems(), 0),
            (fused_problems(6, 12), 1),
        ],
    );
    assert_eq!(ran.len(), portable_solvers().len());
}

#[test]
#[ignore = "needs a GPU with 32 GB"]
fn large_problems_come_out_right_needs_gpu() {
    let ran = check(&real_runner(), &[(layers(), 1), (beyond_32_bits(), 0)]);
    assert!(ran.len() >= 10, "{ran:?}");
}
