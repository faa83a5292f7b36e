mod hopper;
mod offers;
mod revisions;
mod runs;

use fastrand::Rng;

use crate::gemm::{Activation, Bias, Storage, StreamK};
use crate::problem::samples::{self, DIRECTIONS};
use crate::{Config, Conv, ConvDescriptor, DataType, Device, Gemm, Layout, Problem, Solver};

/// A convolution with the same pad, stride and dilation along every axis.
fn conv(x: &[u32], w: &[u32], [pad, stride, dilation]: [u32; 3]) -> Conv {
    let [pads, strides, dilations] = [pad, stride, dilation].map(|n| vec![n; x.len() - 2]);
    Conv::new(x, w, ConvDescriptor::new(&pads, &strides, &dilations).groups(x[1] / w[1])).unwrap()
}

fn channels_last(conv: Conv) -> Conv {
    conv.with_layouts(Layout::Nhwc, Layout::Nhwc, Layout::Nhwc)
}

fn in_every_direction(convs: impl IntoIterator<Item = Conv>) -> Vec<Problem> {
    let turned = |conv: Conv| DIRECTIONS.map(|direction| conv.clone().with_direction(direction));
    convs.into_iter().flat_map(turned).map(|conv| conv.try_into().unwrap()).collect()
}

/// Returns small problems that cover cases which random ones seldom reach.
fn chosen_problems() -> Vec<Problem> {
    let mut problems = in_every_direction([
        // Every operand moves in packs, and sums are long enough to split.
        conv(&[2, 132, 8, 10], &[136, 132, 1, 1], [0, 1, 1]),
        channels_last(conv(&[3, 36, 13, 12], &[40, 36, 3, 3], [1, 2, 1]))
            .with_data_type(DataType::F16),
        // This one is depthwise, with enough positions to split.
        conv(&[3, 5, 20, 19], &[5, 1, 3, 3], [1, 1, 1]).with_data_type(DataType::Bf16),
        // Stride and dilation share a factor.
        conv(&[2, 20, 17, 15], &[6, 20, 4, 3], [3, 4, 2]),
        // The window's position needs 64 bits.
        conv(&[2, 3, 5, 4], &[4, 3, 3, 3], [2 << 16, (1 << 16) + 1, 1 << 16]),
        // Winograd's patches overhang the output, and a 1x1 filter's positions need gathering.
        conv(&[3, 20, 9, 7], &[18, 20, 3, 3], [1, 1, 1]),
        conv(&[8, 264, 5, 5], &[24, 264, 1, 1], [0, 2, 1]).with_data_type(DataType::Bf16),
        // The first needs its channels padded, and the second loads depthwise channels as vectors.
        conv(&[2, 3, 15, 14], &[20, 3, 5, 5], [2, 2, 1]).with_data_type(DataType::F16),
        channels_last(conv(&[2, 12, 9, 10], &[12, 1, 3, 5], [3, 1, 1])),
    ]);
    // These keys have a `y` that is larger or smaller than the other sizes imply.
    let odd_keys = [
        "3-6-7-3x3-4-9-2-2-1x1-2x1-1x1-0-NCHW-FP32-F",
        "4-9-2-3x3-3-6-7-2-1x1-2x1-1x1-0-NCHW-FP32-W",
    ];
    problems.extend(odd_keys.map(|key| key.parse().unwrap()));
    let gemms = [
        Gemm::new(136, 132, 200).with_scalars(0.5, -2.0),
        Gemm::new(68, 40, 260).with_transposes(true, true).with_data_type(DataType::F64),
        Gemm::new(8, 12, 300).with_batch(2).with_leading([9, 302, 12]).with_scalars(1.0, 1.0),
        Gemm::new(132, 72, 264).with_transposes(true, false).with_tf32(true),
        Gemm::new(132, 72, 264).with_transposes(false, true).with_tf32(true),
    ];
    problems.extend(gemms.map(|gemm| gemm.try_into().unwrap()));
    problems
}

/// Returns 16-bit GEMMs in every stream-K mode, whose operands allow full vector loads whether
/// transposed or not.
fn streamed_problems() -> Vec<Problem> {
    let modes = [StreamK::Static, StreamK::Dynamic, StreamK::Auto, StreamK::Dynamic];
    let gemms = modes.into_iter().enumerate().map(|(at, stream_k)| {
        let gemm = Gemm { stream_k, ..Gemm::new(200, 136, 712) };
        gemm.with_transposes(at % 2 == 1, at > 1).with_data_type(samples::TYPES[1 + at % 2])
    });
    gemms.map(|gemm| gemm.try_into().unwrap()).collect()
}

/// Returns GEMMs with few columns and partial tiles: with A transposed or not, fused, and grouped.
fn skinny_problems() -> Vec<Problem> {
    let gemm = |m, n, k, transpose_a, data_type| {
        Gemm::new(m, n, k).with_transposes(transpose_a, false).with_data_type(data_type)
    };
    let mut fused = gemm(136, 24, 520, true, DataType::F16).with_activation(Activation::Silu);
    (fused.d, fused.epilogue.amax) = (Some(Storage::of(DataType::F32)), Some(DataType::F32));
    fused.epilogue.bias = Some(Bias::new(DataType::F16));
    let gemms = [
        gemm(131, 1, 1096, true, DataType::Bf16),
        gemm(200, 11, 584, false, DataType::F16).with_batch(2).with_scalars(0.5, -2.0),
        gemm(72, 100, 264, true, DataType::Bf16).with_leading([272, 280, 74]),
        fused,
    ];
    let members = [gemm(70, 3, 72, true, DataType::Bf16), gemm(130, 40, 648, true, DataType::Bf16)];
    let group = Problem::grouped(members).unwrap();
    gemms.into_iter().map(|gemm| gemm.try_into().unwrap()).chain([group]).collect()
}

fn fused_problems(seed: u64, count: usize) -> Vec<Problem> {
    let mut random = Rng::with_seed(seed);
    (0..count).map(|_| samples::fused(&mut random)).collect()
}

fn random_problems(seed: u64, count: usize) -> Vec<Problem> {
    let mut random = Rng::with_seed(seed);
    (0..count).map(|_| samples::problem(&mut random)).collect()
}

/// A solver's default config, then up to `count` others.
fn configs(solver: &Solver, problem: &Problem, device: &Device, count: usize) -> Vec<Config> {
    let space = solver.space_for(problem, device);
    let default =
        space.default_config().unwrap_or_else(|error| panic!("{solver:?}, {problem}: {error}"));
    let mut points = space.list(usize::MAX).unwrap().unwrap();
    Rng::with_seed(problem.key_hash() as u64 ^ solver.name().len() as u64).shuffle(&mut points);
    let others = points.iter().map(|point| space.config_at(point));
    let others: Vec<_> = others.filter(|config| *config != default).take(count).collect();
    [vec![default], others].concat()
}
