//! The right output of a convolution or a GEMM, computed on the device.
//!
//! It shares no index code with the solvers that it judges.

use crate::error::{Result, invalid};
use crate::gemm::Feature;
use crate::{
    Arg, Conv, DataType, Device, Direction, Gemm, GpuProgram, Kernel, Launch, Layout, Matrix,
    Problem,
};

const SOURCE: &str = concat!(include_str!("portable.hip"), include_str!("reference.hip"));
/// The most threads in a block, as the kernels' shared memory assumes.
const THREADS: u32 = 256;
/// Blocks go on to further outputs, so this many are enough for any problem.
const MAX_BLOCKS: u64 = 1 << 22;
/// A GEMM with fewer outputs cannot fill a device with one thread for each.
const FEW_OUTPUTS: u64 = 1 << 16;

/// Launches that write the problem's output buffer from its inputs, with no workspace.
pub(crate) fn program(problem: &Problem, device: &Device) -> Result<GpuProgram> {
    let threads = THREADS.min(device.max_block_threads);
    let conv = problem.as_conv().and_then(|conv| of_conv(conv, threads));
    let gemm =
        problem.as_gemm().filter(|_| problem.unsupported_feature(&[Feature::Fp64]).is_none());
    let launch = conv.or_else(|| of_gemm(gemm?, threads));
    let launch = launch.ok_or_else(|| invalid!("there is no GPU reference for `{problem}`"))?;
    Ok(GpuProgram::new([launch]))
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
    launch(name, conv.plain_type()?, outputs, block, [words(&shape)])
}

fn of_gemm(gemm: &Gemm, threads: u32) -> Option<Launch> {
    let mut shape = [gemm.m, gemm.n, gemm.k, gemm.batch].map(u64::from).to_vec();
    let transposes = [gemm.transpose_a, gemm.transpose_b, false];
    for (Matrix { leading, stride, .. }, transposed) in gemm.matrices().into_iter().zip(transposes)
    {
        shape.extend(if transposed { [leading, 1, stride] } else { [1, leading, stride] });
    }
    let outputs = shape[0] * shape[1] * shape[3];
    let rows = if outputs < FEW_OUTPUTS { gemm.k.div_ceil(256).min(32) } else { 1 };
    let args = [words(&shape), gemm.alpha.into(), gemm.beta.into()];
    launch("reference_gemm", gemm.data_type, outputs, [threads / rows, rows], args)
}

/// A launch with a column of `rows` threads for each output. `None` if the type has no kernel.
fn launch(
    name: &str,
    data_type: DataType,
    outputs: u64,
    [columns, rows]: [u32; 2],
    shape: impl IntoIterator<Item = Arg>,
) -> Option<Launch> {
    use DataType::{Bf16, F16, F32, F64};
    matches!(data_type, F32 | F16 | Bf16 | F64).then(|| {
        let kernel = Kernel::new(SOURCE, name).define("T", data_type);
        let blocks = outputs.div_ceil(columns.into()).min(MAX_BLOCKS) as u32;
        let args = (0..3).map(Arg::Buffer).chain(shape).collect();
        Launch::new(kernel, [blocks, 1, 1], [columns, rows, 1], args)
    })
}

/// A struct of 64-bit integers.
fn words(values: &[u64]) -> Arg {
    Arg::Bytes(values.iter().flat_map(|value| value.to_ne_bytes()).collect())
}
