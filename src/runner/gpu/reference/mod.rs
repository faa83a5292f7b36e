//! The reference output of a convolution or a GEMM, computed on the device.
//!
//! It shares no indexing code with the solvers that it checks.

use super::measure::type_number;
use crate::error::{Result, invalid};
use crate::gemm::{Activation, Operand};
use crate::{
    Arg, Conv, DataType, Device, Direction, Gemm, GpuProgram, Harness, Kernel, Launch, Layout,
    Matrix, Problem,
};

const CONV_SOURCE: &str =
    concat!(include_str!("../portable.hip"), include_str!("sums.hip"), include_str!("conv.hip"));
const GEMM_SOURCE: &str = concat!(
    include_str!("../portable.hip"),
    include_str!("../element.hip"),
    include_str!("sums.hip"),
    include_str!("gemm.hip")
);
/// The most threads in a block, as the kernels' shared memory assumes.
const THREADS: u32 = 256;
/// The kernels use grid-stride loops, so this many blocks are enough for any problem.
const MAX_BLOCKS: u64 = 1 << 22;
/// A GEMM with fewer outputs cannot fill a device with one thread for each.
const FEW_OUTPUTS: u64 = 1 << 16;
/// The side of a tile in `gemm.hip`.
const TILE: u64 = 64;

/// Launches that write the problem's outputs from its inputs, with no workspace.
pub(crate) fn program(problem: &Problem, device: &Device) -> Result<GpuProgram> {
    let threads = THREADS.min(device.max_block_threads);
    let conv = problem.as_conv().and_then(|conv| of_conv(conv, threads));
    let launches = conv.map(|launch| vec![launch]).or_else(|| of_gemms(problem, threads));
    launches
        .map(GpuProgram::new)
        .ok_or_else(|| invalid!("there is no GPU reference for `{problem}`"))
}

fn of_conv(conv: &Conv, threads: u32) -> Option<Launch> {
    let [x, w, y] = conv.tensors();
    let mut shape = Vec::new();
    for tensor in [x, w, y] {
        shape.extend(tensor.shape.map(u64::from));
        shape.extend(tensor.strides()?);
    }
    shape.extend(
        [conv.pads(), conv.strides(), conv.dilations()].concat().into_iter().map(u64::from),
    );
    shape.push(conv.descriptor().groups.into());

    let (name, outputs, block) = match conv.direction() {
        Direction::Forward => ("reference_forward", y.elements(), [threads, 1]),
        Direction::BackwardData => ("reference_backward_data", x.elements(), [threads, 1]),
        Direction::BackwardWeights => {
            // Outputs are few and sums long, so threads share a sum. With channels last,
            // neighbouring outputs read neighbouring elements.
            let columns = if x.layout == Layout::Nhwc { 16 } else { 1 };
            let positions = y.spatial().map(u64::from).iter().product::<u64>();
            let rows = positions.min((threads / columns).into()) as u32;
            ("reference_backward_weights", w.elements(), [columns, rows])
        }
    };
    use DataType::{Bf16, F16, F32, F64};
    let data_type = conv.plain_type().filter(|it| matches!(it, F32 | F16 | Bf16 | F64))?;
    let args = (0..3).map(Arg::Buffer).chain([words(&shape)]).collect();
    Some(launch(Kernel::new(CONV_SOURCE, name).define("T", data_type), outputs, block, args))
}

/// Builds the launches for a group of GEMMs. The buffers are each member's operands in turn.
fn of_gemms(problem: &Problem, threads: u32) -> Option<Vec<Launch>> {
    if problem.gemms().is_empty()
        || problem.unsupported_feature(Harness::CHECKED_FEATURES).is_some()
    {
        return None;
    }
    let (mut launches, mut first_buffer) = (Vec::new(), 0);
    for gemm in problem.gemms() {
        if let Some(amax) = gemm.epilogue.amax {
            // Only these types have an atomic maximum.
            matches!(amax, DataType::F32 | DataType::F64).then_some(())?;
            launches.push(of_gemm(gemm, 0, first_buffer, threads)?);
        }
        launches.push(of_gemm(gemm, gemm.m, first_buffer, threads)?);
        first_buffer += gemm.operands().count();
    }
    Some(launches)
}

/// Computes the first `rows` rows of the result.
fn of_gemm(gemm: &Gemm, rows: u32, first_buffer: usize, threads: u32) -> Option<Launch> {
    use Activation::{Abs, Gelu, Relu, Sigmoid, Silu};
    use Operand::{A, Amax, B, Bias, C, E, ScaleA, ScaleAlpha, ScaleB, ScaleC, ScaleD};
    let activations = [Activation::None, Relu, Gelu, Silu, Sigmoid, Abs];
    let activation = activations.iter().position(|it| *it == gemm.epilogue.activation)?;
    let mut shape = [rows, gemm.n, gemm.k, gemm.batch, activation as u32].map(u64::from).to_vec();
    let mut args = Vec::new();
    for operand in
        [A, B, C, gemm.result(), Bias, ScaleA, ScaleB, ScaleC, ScaleD, ScaleAlpha, E, Amax]
    {
        let layout = |Matrix { data_type, step, leading, stride, .. }| {
            let is_turned = operand == A && gemm.transpose_a || operand == B && gemm.transpose_b;
            let (row, column) = if is_turned { (leading, step) } else { (step, leading) };
            [type_number(data_type).into(), data_type.size(), row, column, stride]
        };
        shape.extend(gemm.matrix(operand).map(layout).unwrap_or_default());
        args.push(Arg::Buffer(first_buffer + gemm.buffer_of(operand).unwrap_or(0)));
    }
    args.extend([words(&shape), gemm.alpha.into(), gemm.beta.into()]);
    let outputs = shape[0] * shape[1] * shape[3];
    // Tiles would be nearly empty in a large batch of tiny matrices.
    let is_tiled = outputs >= FEW_OUTPUTS && shape[0] * shape[1] >= 1024 && threads == THREADS;
    let kernel = Kernel::new(GEMM_SOURCE, "reference_gemm").define("TILED", u8::from(is_tiled));
    if is_tiled {
        let tiles = shape[0].div_ceil(TILE) * shape[1].div_ceil(TILE) * shape[3];
        return Some(launch(kernel, tiles * u64::from(threads), [threads, 1], args));
    }
    let sharers = if outputs < FEW_OUTPUTS { gemm.k.div_ceil(256).min(32) } else { 1 };
    Some(launch(kernel, outputs, [threads / sharers, sharers], args))
}

/// A launch with a column of `rows` threads for each output.
fn launch(kernel: Kernel, outputs: u64, [columns, rows]: [u32; 2], args: Vec<Arg>) -> Launch {
    let blocks = outputs.div_ceil(columns.into()).clamp(1, MAX_BLOCKS) as u32;
    Launch::new(kernel, [blocks, 1, 1], [columns, rows, 1], args)
}

/// A struct of 64-bit integers.
fn words(values: &[u64]) -> Arg {
    Arg::Bytes(values.iter().flat_map(|value| value.to_ne_bytes()).collect())
}
