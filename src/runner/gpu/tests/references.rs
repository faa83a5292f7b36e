//! The reference on the device agrees with the CPU's, and its tolerance hides no lost products.

use fastrand::Rng;

use super::*;
use crate::problem::samples;
use crate::runner::Runner;
use crate::runner::cpu::oracle::Oracle;
use crate::runner::gpu::reference;
use crate::solver::Body;
use crate::{Conv, ConvDescriptor, Direction, FailureKind, Gemm};

fn agrees_with_the_cpu(runner: GpuRunner, host: &Host, rounds: usize) {
    let mut random = Rng::with_seed(5);
    let mut problems: Vec<_> =
        (0..rounds).flat_map(|_| samples::of_every_kind(&mut random)).collect();
    problems.push(Gemm::new(70, 9, 900).with_data_type(DataType::F64).try_into().unwrap());
    problems.extend((0..20 * rounds).map(|_| samples::fused(&mut random)));
    let others = [
        "NT-9x7x600-FP64_d_beta1_biasFP64_gelu_amaxFP64",
        "TN-9x7x33-FP8_typebBF8_typecBF16_scalea_scaleb",
        "NN-9x7x33-FP16_typecFP8_scaled",
        "NN-9x7x33-INT8_typecINT32_beta1",
        "TT-9x7x33-FP32_stepa2_stepc3_beta1",
        // These have outputs enough to be tiled.
        "TN-300x260x37-BF16_lda40_beta1_biasFP32_relu_e_amaxFP32",
        "NT-70x130x19-FP32_batch8_strideb0_ldc71",
    ];
    problems.extend(others.map(|key| format!("gemm-{key}").parse::<Problem>().unwrap()));
    for problem in problems {
        let program = runner.load(&reference::program(&problem, runner.device()).unwrap()).unwrap();
        let oracle = Oracle::new(&problem, &mut random);
        let buffers = host.upload(&oracle.buffers);
        // SAFETY: the buffers are the problem's, and the download waits for the launch.
        unsafe { program.launch(&buffers.pointers(), std::ptr::null_mut(), host.stream()) }
            .unwrap();
        oracle.assert_right(&host.download(&buffers));
    }
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn the_reference_agrees_with_the_cpu() {
    emulated(|runner, host, _| agrees_with_the_cpu(runner, host, 3));
}

#[test]
#[ignore = "needs a GPU"]
fn the_reference_agrees_with_the_cpu_needs_gpu() {
    on_hardware(|runner, host| agrees_with_the_cpu(runner, host, 20));
}

/// A problem, and one on the same buffers whose sums lack their last 16 products.
fn whole_and_cut(length: u32) -> [[Problem; 2]; 2] {
    let gemm = |k| {
        let gemm = Gemm::new(32, 32, k).with_transposes(false, true);
        gemm.with_data_type(DataType::F16).try_into().unwrap()
    };
    let weights = |k: u32| {
        let descriptor = ConvDescriptor::new(&[0, 0], &[1, 1], &[1, 1]);
        let conv = Conv::new(&[k / 16, 32, 4, 4], &[32, 32, 1, 1], descriptor).unwrap();
        let conv = conv.with_direction(Direction::BackwardWeights).with_data_type(DataType::F16);
        conv.try_into().unwrap()
    };
    [[length, length - 16].map(gemm), [length, length - 16].map(weights)]
}

fn a_dropped_tile_fails(runner: &GpuRunner, lengths: &[u32]) {
    let (solvers, device) = (Solvers::built_in(), runner.device());
    for [whole, cut] in lengths.iter().flat_map(|&length| whole_and_cut(length)) {
        let mut tiled = ["GemmTiled", "ConvImplicitGemmSplitK"].into_iter();
        let solver =
            tiled.find_map(|name| solvers.get(name).filter(|it| it.is_applicable(&whole, device)));
        let solver = solver.unwrap();
        let Body::Gpu(program) = &solver.body else { panic!("{solver:?} has no kernels") };
        let config = solver.space_for(&whole, device).default_config().unwrap();
        let (program, workspace) =
            (program(&cut, &config, device).unwrap(), solver.workspace_for(&cut, &config).unwrap());
        let dropping = Solver::gpu("Dropping", move |_, _, _| Ok(program.clone()))
            .workspace(move |_, _| Ok(workspace));

        let candidates = [solver, &dropping].map(|it| candidate(it, &whole, config.clone()));
        let results = check_all(runner, &whole, Harness::built_in(&whole).unwrap(), candidates);
        assert_eq!(results[0], Ok(()), "{whole}");
        let failure = results[1].as_ref().expect_err(whole.key());
        assert_eq!(failure.kind, FailureKind::Wrong, "{whole}: {failure}");
        assert!(failure.message.contains("the reference has") && !failure.message.contains("NaN"));
    }
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn a_dropped_k_tile_fails_in_fp16() {
    emulated(|runner, _, _| a_dropped_tile_fails(&runner, &[8192]));
}

#[test]
#[ignore = "needs a GPU"]
fn a_dropped_k_tile_fails_in_fp16_needs_gpu() {
    // The longest is that of ResNet-50's first layer, with 128 images.
    on_hardware(|runner, _| a_dropped_tile_fails(&runner, &[8192, 100_000, 128 * 112 * 112]));
}
