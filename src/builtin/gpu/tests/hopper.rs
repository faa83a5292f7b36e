//! Tests the solvers that use Hopper's TMA.

use super::runs::check_among;
use super::*;
use crate::builtin::gpu::hopper::persistent;
use crate::runner::gpu::testing::{MockHip, options, real_runner};
use crate::runner::{Runner, gpu::GpuRunner};
use crate::{Backend, DeviceChoice, Space, Target};

fn halves(conv: Conv) -> Conv {
    channels_last(conv).with_data_type(DataType::F16)
}

fn h100() -> Device {
    Device::new(Backend::Recorded, Target::new("sm_90", 132, ""))
}

fn is_offered(problem: &Problem) -> bool {
    persistent::solvers().iter().any(|solver| solver.is_applicable(problem, &h100()))
}

/// Returns small problems with partial boxes, for each way in which an operand is mapped.
pub(super) fn mapped_problems() -> Vec<Problem> {
    let uneven = ConvDescriptor::new(&[2, 0], &[1, 3], &[2, 1]);
    let mut problems = in_every_direction([
        halves(conv(&[3, 72, 9, 7], &[40, 72, 3, 3], [1, 1, 1])),
        // Backward-data has three phases, and leaves a column of `x` out.
        halves(Conv::new(&[2, 32, 8, 14], &[72, 32, 2, 4], uneven).unwrap()),
        halves(conv(&[2, 32, 4, 5, 6], &[8, 32, 3, 2, 3], [1, 2, 1]))
            .with_data_type(DataType::Bf16),
        halves(conv(&[5, 136, 11, 11], &[72, 136, 1, 1], [0, 1, 1])),
        // Backward-data fills the gaps of the first itself, and has the second cleared.
        halves(conv(&[3, 128, 10, 12], &[40, 128, 1, 1], [0, 2, 1])),
        halves(conv(&[3, 40, 9, 12], &[40, 40, 1, 1], [1, 2, 1])),
    ]);
    let folded = in_every_direction([
        halves(conv(&[3, 3, 29, 26], &[24, 3, 7, 7], [3, 2, 1])),
        halves(conv(&[2, 5, 13, 14], &[8, 5, 4, 4], [0, 4, 1])),
    ]);
    problems.extend(folded.into_iter().filter(|it| !it.to_string().ends_with('B')));
    let gemm = |a, b| Gemm::new(136, 200, 584).with_transposes(a, b).with_data_type(DataType::F16);
    let mut widened = gemm(true, true).with_batch(2);
    widened.d = Some(Storage::of(DataType::F32));
    let mut repeated = gemm(false, true).with_batch(3);
    repeated.a.stride = Some(0);
    let gemms = [
        gemm(false, false).with_scalars(0.5, 0.0),
        gemm(true, false).with_leading([592, 600, 144]).with_data_type(DataType::Bf16),
        widened,
        repeated,
    ];
    problems.extend(gemms.map(|gemm| gemm.try_into().unwrap()));
    problems
}

/// Returns convolutions whose every axis has sizes of its own, if the TMA can address them.
fn random_convolutions(seed: u64, count: usize) -> Vec<Problem> {
    let mut random = Rng::with_seed(seed);
    let draw = || {
        let rank = random.usize(2..=3);
        let mut each = |range: std::ops::Range<u32>| -> Vec<_> {
            (0..rank).map(|_| random.u32(range.clone())).collect()
        };
        let descriptor = ConvDescriptor::new(&each(0..4), &each(1..4), &each(1..3));
        let (sizes, taps) = (each(1..if rank == 2 { 24 } else { 8 }), each(1..5));
        let channels = random.choice([3, 8, 20, 40, 64, 72])?;
        let x = [vec![random.u32(1..5), channels], sizes].concat();
        let w = [vec![8 * random.u32(1..12), channels], taps].concat();
        let conv = halves(Conv::new(&x, &w, descriptor).ok()?);
        conv.with_direction(random.choice(DIRECTIONS)?).try_into().ok().filter(is_offered)
    };
    std::iter::repeat_with(draw).flatten().take(count).collect()
}

/// Checks the problems with a config that need not be in their spaces.
fn check_with(runner: &GpuRunner, problems: &[Problem], config: [u64; 5]) {
    assert!(problems.iter().all(is_offered), "{problems:?}");
    let names = ["BM", "BN", "TEAMS", "MULTICAST", "SPLIT"];
    let values =
        names.into_iter().zip(config).chain([("BLOCKS", runner.device().target.units.into())]);
    let space = values.fold(Space::new(), |space, (name, value)| space.param(name, [value]));
    let solvers = persistent::solvers().map(|solver| solver.space(space.clone()));
    assert!(!check_among(&solvers, runner, &[(problems.to_vec(), 0)]).is_empty());
}

fn when_emulated(units: u32, test: impl FnOnce(&GpuRunner)) {
    let gpu = MockHip::default();
    gpu.set("arch", "sm_90").set("units", units).set("shared_memory", 227 << 10);
    test(&gpu.open(&DeviceChoice::Cuda(0), &options()).unwrap());
    gpu.assert_clean();
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn every_mapping_comes_out_right_when_emulated() {
    when_emulated(2, |runner| check_with(runner, &mapped_problems(), [64, 128, 2, 0, 0]));
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn random_convolutions_come_out_right_with_split_sums_when_emulated() {
    let problems = [random_convolutions(1, 40), mapped_problems().split_off(24)].concat();
    when_emulated(24, |runner| check_with(runner, &problems, [192, 64, 1, 0, 2]));
}

#[test]
fn what_the_tma_cannot_address_is_not_offered() {
    let mut problems = in_every_direction([
        conv(&[2, 64, 9, 9], &[64, 64, 3, 3], [1, 1, 1]).with_data_type(DataType::F16),
        channels_last(conv(&[2, 64, 9, 9], &[64, 64, 3, 3], [1, 1, 1])),
        halves(conv(&[2, 128, 9, 9], &[128, 64, 3, 3], [1, 1, 1])),
        halves(conv(&[2, 64, 9, 9], &[60, 64, 3, 3], [1, 1, 1])),
        halves(conv(&[2, 64, 60, 60], &[64, 64, 3, 3], [18, 1, 18])),
    ]);
    let gemm = || Gemm::new(256, 256, 256).with_data_type(DataType::F16);
    let gemms = [
        gemm().with_scalars(1.0, 1.0),
        gemm().with_leading([260, 256, 256]),
        gemm().with_activation(Activation::Relu),
    ];
    problems.extend(gemms.map(|gemm| gemm.try_into().unwrap()));
    assert_eq!(problems.into_iter().find(is_offered), None);
}

#[test]
#[ignore = "needs an NVIDIA Hopper GPU"]
fn the_persistent_kernel_comes_out_right_needs_gpu() {
    let runner = real_runner();
    let large =
        in_every_direction([halves(conv(&[33, 200, 27, 29], &[264, 200, 3, 3], [1, 1, 1]))]);
    let problems = [mapped_problems(), random_convolutions(2, 60), large].concat();
    for config in [[64, 128, 2, 1, 0], [192, 256, 1, 2, 1], [256, 64, 1, 0, 2]] {
        check_with(&runner, &problems, config);
    }
}
