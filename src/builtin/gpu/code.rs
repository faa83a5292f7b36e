//! Kernel sources, and the Rust side of `kernels/common.hip`.

use crate::{Arg, DataType, Kernel, Launch};

/// An entry point with its whole source.
pub(super) struct KernelSource {
    name: &'static str,
    text: &'static str,
}

macro_rules! source {
    ($name:literal in $($file:literal)+) => {
        KernelSource {
            name: $name,
            text: concat!(
                include_str!("../../runner/gpu/portable.hip"),
                include_str!("kernels/common.hip"),
                $(include_str!(concat!("kernels/", $file, ".hip")),)+
            ),
        }
    };
}

pub(super) const CLEAR: KernelSource = source!("clear" in "clear");
pub(super) const DEPTHWISE: KernelSource = source!("depthwise" in "conv/plane" "conv/depthwise");
pub(super) const DIRECT: KernelSource = source!("direct" in "conv/direct");
pub(super) const DIRECT_WEIGHTS: KernelSource = source!("direct_weights" in "conv/direct_weights");
pub(super) const FINISH: KernelSource =
    source!("finish" in "gemm/contraction" "gemm/epilogue" "hopper/cluster" "gemm/finish");
pub(super) const FOLD: KernelSource = source!("fold" in "hopper/cluster" "hopper/fold");
pub(super) const IM2COL: KernelSource = source!("im2col" in "gemm/contraction" "conv/im2col");
pub(super) const PERSISTENT: KernelSource = source!(
    "persistent" in "gemm/contraction" "gemm/stages" "hopper/warpgroups" "hopper/cluster"
    "hopper/async" "hopper/persistent"
);
pub(super) const PIPELINE: KernelSource = source!(
    "pipeline" in "gemm/contraction" "gemm/epilogue" "gemm/stages" "gemm/lanes" "gemm/cores"
    "gemm/warps" "hopper/warpgroups" "gemm/pipeline"
);
pub(super) const REPACK: KernelSource = source!("repack" in "conv/repack");
pub(super) const SKINNY: KernelSource = source!(
    "skinny" in "gemm/contraction" "gemm/epilogue" "gemm/stages" "gemm/cores"
    "gemm/warps" "hopper/warpgroups" "hopper/cluster" "gemm/skinny"
);
pub(super) const TILE: KernelSource = source!("tile" in "gemm/contraction" "gemm/tile");
pub(super) const WINOGRAD_SOURCE: KernelSource =
    source!("winograd_source" in "conv/plane" "conv/winograd");
pub(super) const WINOGRAD_WEIGHTS: KernelSource =
    KernelSource { name: "winograd_weights", ..WINOGRAD_SOURCE };
pub(super) const WINOGRAD_OUTPUT: KernelSource =
    KernelSource { name: "winograd_output", ..WINOGRAD_SOURCE };

/// The threads in a block of the kernels that only move data.
pub(super) const THREADS: u64 = 256;

/// The types that a kernel is compiled for.
#[derive(Debug, Clone, Copy)]
pub(super) struct Types {
    pub element: DataType,
    /// Indices have 64 bits.
    pub wide: bool,
    /// The kernel may round fp32 inputs to TF32.
    pub tf32: bool,
}

impl Types {
    /// Starts with 32-bit indices, which [`counting`](Self::counting) widens if needed.
    pub fn new(element: DataType) -> Self {
        Self { element, wide: false, tf32: false }
    }

    pub fn allowing_tf32(self, tf32: bool) -> Self {
        Self { tf32: tf32 && self.element == DataType::F32, ..self }
    }

    /// Widens the indices to 64 bits if 32 cannot hold `count`.
    pub fn counting(self, count: u64) -> Self {
        // The margin covers the surplus blocks of a grid that is folded into several dimensions.
        Self { wide: self.wide || count >= (1 << 31) - (1 << 16), ..self }
    }

    /// Returns the accumulator type.
    pub fn sum(self) -> DataType {
        if self.element == DataType::F64 { DataType::F64 } else { DataType::F32 }
    }

    pub fn kernel(self, source: &KernelSource) -> Kernel {
        let kernel = Kernel::new(source.text, source.name);
        kernel.define("T", self.element).define("WIDE", u8::from(self.wide))
    }

    /// Compiles `shape` into the kernel as constants, which replace its argument.
    pub fn specialise(self, kernel: Kernel, shape: &[u64]) -> Kernel {
        let constant = |&word: &u64| {
            if self.wide { format!("{word}ull") } else { format!("{}u", word as u32) }
        };
        kernel.define("SHAPE", shape.iter().map(constant).collect::<Vec<_>>().join(","))
    }

    /// Encodes the kernel's `Index`, or a struct of them. Offsets wrap around, so truncating is
    /// safe.
    pub fn indices(self, words: &[u64]) -> Arg {
        Arg::Bytes(match self.wide {
            true => words.iter().flat_map(|word| word.to_ne_bytes()).collect(),
            false => words.iter().flat_map(|&word| (word as u32).to_ne_bytes()).collect(),
        })
    }

    /// Encodes a value as the kernel's accumulator type, `Sum`.
    pub fn scalar(self, value: f64) -> Arg {
        if self.sum() == DataType::F64 { value.into() } else { (value as f32).into() }
    }
}

/// Encodes the kernel's `Divisor`, which divides by a multiply and a shift. That is exact below
/// 2^31. Kernels with 64-bit indices use real division.
pub(super) fn divisor(size: u64) -> [u64; 3] {
    let shift = size.next_power_of_two().ilog2();
    [size, (1u128 << (31 + shift)).div_ceil(size.into()) as u64, shift.into()]
}

/// Rounds a workspace offset up, so that any access there is aligned.
pub(super) fn aligned(bytes: u64) -> u64 {
    bytes.next_multiple_of(256)
}

/// A launch of at least `blocks` blocks, numbered by `block_index`.
pub(super) fn launch(kernel: Kernel, blocks: u64, [x, y]: [u64; 2], args: Vec<Arg>) -> Launch {
    Launch::new(kernel, grid(blocks), [x as u32, y as u32, 1], args)
}

fn grid(blocks: u64) -> [u32; 3] {
    // HIP counts the threads along an axis in 32 bits.
    let rows = blocks.div_ceil(1 << 21);
    let layers = rows.div_ceil(65535);
    [blocks.div_ceil(rows), rows.div_ceil(layers), layers].map(|count| count as u32)
}

/// Zeroes the first `count` elements of a buffer.
pub(super) fn clear(buffer: Arg, element: DataType, count: u64) -> Launch {
    let types = Types::new(element).counting(count);
    let blocks = count.div_ceil(THREADS * 16 / element.size());
    launch(types.kernel(&CLEAR), blocks, [THREADS, 1], vec![buffer, types.indices(&[count])])
}

/// A candidate's launches, and the bytes of workspace that they use.
#[derive(Default)]
pub(super) struct LaunchPlan {
    pub launches: Vec<Launch>,
    pub workspace: u64,
}

impl LaunchPlan {
    /// Makes the workspace at least this large.
    pub fn reserve(&mut self, bytes: u64) {
        self.workspace = self.workspace.max(bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn multipliers_divide_exactly() {
        let mut random = fastrand::Rng::with_seed(1);
        let top = (1 << 31) - 1;
        let drawn = (0..2000).map(|at| random.u64(1..=top >> (at % 31)));
        for size in drawn.chain([1, 2, 3, 7, 1 << 30, (1 << 30) + 1, top]) {
            let [_, multiplier, shift] = divisor(size);
            let multiplier = u64::from(u32::try_from(multiplier).unwrap());
            for index in [0, size - 1, size, top / size * size - 1, top / size * size, top] {
                assert_eq!((2 * index * multiplier) >> 32 >> shift, index / size, "{index}/{size}");
            }
        }
    }

    #[test]
    fn grids_hold_every_block_within_the_limits() {
        for blocks in [1, 1 << 21, (1 << 21) + 1, (1 << 31) - 1, 1 << 37, (1 << 45) + 12345] {
            let [x, y, z] = grid(blocks).map(u64::from);
            assert!((blocks..=blocks + blocks / 1000).contains(&(x * y * z)), "{blocks}");
            assert!(x * 1024 < 1 << 32 && y <= 65535 && z <= 65535, "{blocks}");
        }
    }
}
