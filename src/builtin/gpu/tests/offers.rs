//! Tests the solvers' applicability, spaces and launches, which needs no device.

use super::*;
use crate::builtin::gpu::solvers;
use crate::solver::Body;
use crate::{Backend, Direction, GpuProgram, Target};

fn device() -> Device {
    Device::new(Backend::Recorded, Target::new("gfx90a", 104, ""))
}

fn applicable(problem: &Problem) -> Vec<Solver<'static>> {
    solvers().into_iter().filter(|solver| solver.is_applicable(problem, &device())).collect()
}

fn program(solver: &Solver, problem: &Problem, config: &Config) -> crate::Result<GpuProgram> {
    let Body::Gpu(program) = &solver.body else { panic!("{solver:?} has no kernels") };
    program(problem, config, &device())
}

fn default_program(name: &str, problem: &Problem) -> GpuProgram {
    let solver = applicable(problem).into_iter().find(|solver| solver.name() == name).unwrap();
    program(&solver, problem, &configs(&solver, problem, &device(), 0)[0]).unwrap()
}

fn extreme_problems() -> Vec<Problem> {
    let most = i32::MAX as u32;
    let mut problems = in_every_direction([
        conv(&[4096, 64, 128, 128], &[64, 64, 3, 3], [1, 1, 1]),
        conv(&[128, 3, 230, 230], &[64, 3, 7, 7], [0, 2, 1]),
        conv(&[1, 1 << 20, 64, 64], &[1 << 20, 1, 3, 3], [1, 1, 1]),
        conv(&[most, 2, 1, 1], &[3, 2, 1, 1], [0, 1, 1]),
        conv(&[1, 32, 4096, 4096], &[32, 32, 64, 64], [0, 64, 1]),
        conv(&[1, 32, 2, 2, 2], &[32, 32, 3, 3, 3], [1 << 28, 1 << 27, 1 << 26]),
        conv(&[1 << 14, 1 << 14, 1 << 12, 1 << 12], &[1 << 14, 1 << 14, 9, 9], [4, 1, 1]),
    ]);
    let gemms = [
        Gemm::new(most, 2, 1),
        Gemm::new(1, most, 3),
        Gemm::new(1, 1, most),
        Gemm::new(2, 1, 1).with_batch(most),
        Gemm::new(70_000, 70_000, 70_000).with_data_type(DataType::F64),
    ];
    problems.extend(gemms.map(|gemm| gemm.try_into().unwrap()));
    for (m, n, batch) in
        [(64 * 65535, 128, 1), (64 * 65535 + 8, 1, 1), (8, 1, 65535), (8, 1, 65536)]
    {
        let skinny = Gemm::new(m, n, 1 << 20).with_batch(batch).with_data_type(DataType::F16);
        problems.push(skinny.try_into().unwrap());
    }
    problems
}

#[test]
fn every_problem_has_a_solver_for_the_strictest_request() {
    for problem in
        [extreme_problems(), chosen_problems(), random_problems(1, 300), fused_problems(1, 50)]
            .concat()
    {
        let is_strict = |solver: &Solver| {
            let default = solver.space_for(&problem, &device()).default_config().unwrap();
            let needs_none = solver.workspace_for(&problem, &default) == Ok(0);
            solver.is_dynamic() && solver.is_deterministic() && needs_none
        };
        assert!(applicable(&problem).iter().any(is_strict), "{problem}");
    }
}

#[test]
fn a_solver_that_applies_has_a_config_on_every_kind_of_device() {
    // In fp64, only the smallest tile fits AMD's shared memory.
    let doubles = [1024, 1280, 1536, 2048, 3072]
        .map(|size| Gemm::new(size, size, 512).with_data_type(DataType::F64).try_into().unwrap());
    let problems =
        [doubles.to_vec(), extreme_problems(), fused_problems(3, 10), skinny_problems()].concat();
    for (arch, units) in [
        ("sm_90", 132),
        ("sm_86", 84),
        ("gfx942", 304),
        ("gfx1100", 48),
        ("gfx908", 120),
        ("gfx1201", 32),
    ] {
        let device = Device::new(Backend::Recorded, Target::new(arch, units, ""));
        for solver in solvers() {
            for problem in problems.iter().filter(|it| solver.is_applicable(it, &device)) {
                let default = solver.space_for(problem, &device).default_config();
                assert!(default.is_ok(), "{solver:?} on {arch}, {problem}: {default:?}");
            }
        }
    }
}

#[test]
fn gfx950_is_offered_tiles_that_need_its_larger_shared_memory() {
    let problem = Gemm::new(8192, 8192, 8192).with_data_type(DataType::F16).try_into().unwrap();
    let solver = solvers().into_iter().find(|it| it.name() == "GemmPipelined").unwrap();
    let most = |arch| {
        let device = Device::new(Backend::Recorded, Target::new(arch, 256, ""));
        let configs = configs(&solver, &problem, &device, 40).into_iter();
        let launches = configs.flat_map(|it| program(&solver, &problem, &it).unwrap().launches);
        launches.map(|launch| launch.shared_memory >> 10).max().unwrap()
    };
    assert!(most("gfx942") <= 64 && (65..=160).contains(&most("gfx950")));
}

#[test]
fn launches_stay_within_the_limits() {
    for problem in [extreme_problems(), random_problems(2, 40)].concat() {
        for solver in applicable(&problem) {
            for config in configs(&solver, &problem, &device(), 4) {
                for launch in program(&solver, &problem, &config).unwrap().launches {
                    let [x, y, z] = launch.grid.map(u64::from);
                    let threads = u64::from(launch.block.iter().product::<u32>());
                    let fits = (1..1 << 32).contains(&(x * threads)) && threads <= 1024;
                    let fits = fits && [y, z].iter().all(|count| (1..=65535).contains(count));
                    assert!(fits, "{solver:?} with {config} on {problem}: {:?}", launch.grid);
                }
            }
        }
    }
}

#[test]
fn only_specialised_solvers_compile_again_for_another_shape() {
    let problems = |images, size| {
        let mut problems =
            in_every_direction([conv(&[images, 16, size, size], &[64, 16, 3, 3], [1, 1, 1])]);
        problems.push(Gemm::new(size, 64, 256 * images).try_into().unwrap());
        problems
    };
    for (first, second) in problems(2, 20).iter().zip(&problems(1, 28)) {
        for solver in applicable(first) {
            let config = &configs(&solver, first, &device(), 0)[0];
            let [first, second] = [first, second].map(|problem| {
                let launches = program(&solver, problem, config).unwrap().launches;
                launches.into_iter().map(|launch| launch.kernel).collect::<Vec<_>>()
            });
            assert_eq!(first == second, solver.is_dynamic(), "{solver:?}");
        }
    }
}

#[test]
fn strided_backward_data_multiplies_no_zeros_from_between_the_strides() {
    for taps in [1, 3] {
        let strided = conv(&[8, 32, 16, 16], &[32, 32, taps, taps], [taps / 2, 2, 1]);
        let problem: Problem = strided.with_direction(Direction::BackwardData).try_into().unwrap();
        let parts = crate::builtin::gpu::gemm::lowering::Lowered::of(&problem).unwrap().parts;
        let products: u64 = parts.iter().map(|part| part.outputs() * part.k.len()).sum();
        assert_eq!(Some(2.0 * products as f64), problem.flops());
    }
}

#[test]
fn a_long_sum_with_few_outputs_is_split_over_the_device() {
    let stem = conv(&[128, 3, 230, 230], &[64, 3, 7, 7], [0, 2, 1]);
    let problem = stem.with_direction(Direction::BackwardWeights).try_into().unwrap();
    assert!(applicable(&problem).iter().all(|solver| solver.name() != "ConvImplicitGemm"));
    let blocks = default_program("ConvImplicitGemmSplitK", &problem).launches[0].grid[0];
    assert!(blocks >= device().target.units, "{blocks}");
}

#[test]
fn a_config_from_outside_the_space_is_an_error() {
    let problem = conv(&[2, 8, 9, 9], &[8, 8, 3, 3], [1, 1, 1]).try_into().unwrap();
    for solver in applicable(&problem) {
        let default = &configs(&solver, &problem, &device(), 0)[0];
        let zeros = Config::new(default.iter().map(|(name, _)| (name, 0)));
        let error = program(&solver, &problem, &zeros).unwrap_err().to_string();
        assert!(error.contains("= 0 is not one of"), "{solver:?}: {error}");
    }
}
