//! Every solver goes through the runner's check, on seeded random problems and configs.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::*;
use crate::problem::samples::{self, pick};
use crate::runner::Runner;
use crate::runner::cpu::{self, CpuRunner, tests::first_run};
use crate::solver::Body;
use crate::{Buffer, Gemm, Harness, Role};

/// Returns a config that ignores the restrictions, on any instruction set that this machine can
/// run. Tiles are often tiny, so that small problems have many.
fn random_config(random: &mut Rng, space: &Space, device: &Device) -> Config {
    let isas = [simd::Isa::names(device), &["portable", "portable16"]].concat();
    Config::new(space.params().map(|(name, values)| {
        let value = match name {
            "ISA" => pick(random, &isas).into(),
            "MICRO" if values.contains(&"1x8".into()) => {
                pick(random, &micro::SHAPES.map(|it| it.name)).into()
            }
            "PACK_A" | "PACK_B" => random.i32(0..2).into(),
            "MC" | "NC" | "KC" if random.bool() => random.i32(1..40).into(),
            "SLAB_MB" if random.bool() => 0.into(),
            _ => pick(random, values),
        };
        (name, value)
    }))
}

/// Checks each applicable solver's default and a few random configs, and returns the solvers'
/// names.
fn check(problem: &Problem, random: &mut Rng) -> Vec<String> {
    let (runner, solvers) = (CpuRunner::new(), solvers());
    let device = runner.device();
    let mut bench = runner.bench(problem, Harness::built_in(problem).unwrap()).unwrap();
    let (mut names, mut has_fallback) = (Vec::new(), false);
    for solver in solvers.iter().filter(|solver| solver.is_applicable(problem, device)) {
        let space = solver.space_for(problem, device);
        let default = space.default_config().unwrap();
        has_fallback |= solver.is_dynamic()
            && solver.is_deterministic()
            && solver.workspace_for(problem, &default) == Ok(0);
        for config in (0..3).map(|_| random_config(random, &space, device)).chain([default]) {
            let outcome = first_run(&mut *bench, problem, solver, config.clone());
            assert!(
                outcome.as_ref().is_ok_and(|run| run.checked),
                "{solver:?} {config} {problem}: {outcome:?}"
            );
        }
        names.push(solver.name().to_owned());
    }
    assert!(has_fallback || names == ["CpuGemmFused"], "{problem}");
    names
}

#[test]
fn every_solver_is_right_on_random_problems() {
    let (mut random, mut counts) = (Rng::with_seed(1), BTreeMap::new());
    for at in 0..700 {
        let problem =
            if at < 600 { samples::problem(&mut random) } else { samples::fused(&mut random) };
        for name in check(&problem, &mut random) {
            *counts.entry(name).or_insert(0) += 1;
        }
    }
    assert!(
        counts.len() == solvers().len() && counts.values().all(|&count| count >= 5),
        "{counts:?}"
    );
}

#[test]
fn whole_panels_are_right_in_place_and_straight_to_the_output() {
    let (runner, mut random) = (CpuRunner::new(), Rng::with_seed(5));
    let solver = solvers().into_iter().find(|it| it.name() == "CpuGemmPacked").unwrap();
    for at in 0..16 {
        let mut gemm = Gemm::new(random.u32(64..150), random.u32(24..40), random.u32(1..70));
        (gemm.transpose_a, gemm.transpose_b) = (at & 1 != 0, at & 2 != 0);
        (gemm.alpha, gemm.beta) = ([1.0, -0.5][at >> 2 & 1], [0.0, 2.0][at >> 3]);
        let problem: Problem = gemm.with_batch(2).try_into().unwrap();
        let mut bench = runner.bench(&problem, Harness::built_in(&problem).unwrap()).unwrap();
        for shape in &micro::SHAPES {
            let sizes = [("KC", 32), ("MC", 128), ("NC", 32), ("PARALLEL", 1)];
            let numbers = sizes.into_iter().chain([("PACK_A", 0), ("PACK_B", 0)]);
            let words = [("MICRO", shape.name.into()), ("ISA", "portable16".into())];
            let config =
                Config::new(numbers.map(|(name, it)| (name, Value::from(it))).chain(words));
            let outcome = first_run(&mut *bench, &problem, &solver, config.clone());
            assert!(
                outcome.as_ref().is_ok_and(|run| run.checked),
                "{config} {problem}: {outcome:?}"
            );
        }
    }
}

#[test]
fn every_compiled_window_is_right() {
    let mut random = Rng::with_seed(2);
    for (filter, stride) in [1, 3, 5, 7].into_iter().flat_map(|filter| [(filter, 1), (filter, 2)]) {
        for flags in [
            "conv -c 5 -k 29",
            "convfp16 -c 6 -k 6 -g 6",
            "conv -c 4 -k 14 -g 2 -I NHWC -f NHWC -O NHWC",
        ] {
            let (pad, height, width) = (random.u32(0..4), random.u32(1..30), random.u32(1..30));
            let window = format!("-y {filter} -x {filter} -u {stride} -v {stride} -p {pad} -q 1");
            let command = format!("{flags} -F 1 -n 2 -H {height} -W {width} {window}");
            let names = check(&Problem::from_command(&command).unwrap()[0], &mut random);
            assert!(names.contains(&"CpuConvFixedWindow".into()), "{command}");
        }
    }
}

#[test]
fn an_output_of_another_size_than_the_formula_gives_is_right() {
    let mut random = Rng::with_seed(3);
    for (x, y) in [("4-10-10", "6-5-7"), ("4-10-10", "6-2-3"), ("4-1-2", "6-4-4")] {
        for (from, to, direction) in [(x, y, "F"), (y, x, "B"), (y, x, "W")] {
            let key = format!("{from}-3x3-{to}-2-0x0-2x2-1x1-0-NCHW-FP32-{direction}");
            check(&key.parse().unwrap(), &mut random);
        }
    }
}

#[test]
fn huge_problems_have_spaces_and_workspaces_without_overflow() {
    let runner = CpuRunner::new();
    for key in [
        "gemm-TN-2147483647x33554432x33554432-FP32",
        "1-200000000-200000000-3x3-1-200000000-200000000-1-1x1-1x1-1x1-0-NCHW-FP32-F",
        "1-200000000-200000000-9999x9999-1-200000000-200000000-1-1x1-1x1-1x1-0-NCHW-FP16-W",
        "1000000-1-1-1x1-1000000-200000-200000-1-0x0-900000000x900000000-1x1-0-NHWC-NHWC-NHWC-BF16-B",
    ] {
        let problem: Problem = key.parse().unwrap();
        for solver in
            solvers().iter().filter(|solver| solver.is_applicable(&problem, runner.device()))
        {
            let config = solver.space_for(&problem, runner.device()).default_config().unwrap();
            assert!(solver.workspace_for(&problem, &config).is_ok(), "{solver:?} {key}");
        }
    }
}

#[test]
fn deterministic_solvers_repeat_their_bits_on_a_host_s_unaligned_buffers() {
    let (runner, mut random) = (CpuRunner::new(), Rng::with_seed(4));
    for key in ["gemm-NT-70x90x999-FP32", "9-30-30-3x3-50-30-30-2-1x1-1x1-1x1-0-NCHW-FP32-F"] {
        let problem: Problem = key.parse().unwrap();
        let expected = Harness::built_in(&problem).unwrap().buffers;
        assert_eq!(expected[2].role, Role::Output);
        let mut values =
            |buffer: &Buffer| (0..=buffer.elements).map(|_| random.f32()).collect::<Vec<_>>();
        let (first, second) = (values(&expected[0]), values(&expected[1]));
        for solver in solvers().iter().filter(|solver| {
            solver.is_deterministic() && solver.is_applicable(&problem, runner.device())
        }) {
            let Body::Cpu(body) = &solver.body else { panic!("{solver:?} is not for the CPU") };
            let config = solver.space_for(&problem, runner.device()).default_config().unwrap();
            let needed = solver.workspace_for(&problem, &config).unwrap();
            let results = [0, 1, 2, 3].map(|shift| {
                let (mut output, mut workspace) =
                    (values(&expected[2]), vec![0xffu8; needed as usize + shift]);
                let buffers = CpuBuffers::new().with_input(&first[1..]).with_input(&second[1..]);
                let buffers =
                    buffers.with_output(&mut output[1..]).with_workspace(&mut workspace[shift..]);
                cpu::run(&**body, &problem, &config, &expected, needed, buffers).unwrap();
                output.split_off(1)
            });
            assert!(results.iter().all(|result| *result == results[0]), "{solver:?}");
        }
    }
}
