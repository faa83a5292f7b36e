//! The backward-weights direction of direct convolution. The threads of a block share each long
//! reduction.

use super::geometry::ConvGeometry;
use crate::builtin::gpu::code::{DIRECT_WEIGHTS, LaunchPlan, divisor, launch};
use crate::builtin::gpu::gemm::contraction::{Contraction, Digit, FastAxis};
use crate::builtin::gpu::gemm::epilogue::KernelEpilogue;
use crate::builtin::gpu::{at_most, choice, units, up_to};
use crate::{Arg, Config, Device, Result, Space};

const THREADS: [u64; 4] = [64, 128, 256, 512];
const PATCH: [u64; 4] = [1, 2, 3, 5];
const FILTERS: [u64; 4] = [1, 2, 4, 8];
const SLICES: [u64; 8] = [1, 2, 4, 8, 16, 32, 64, 128];
/// The most accumulators per thread, which bounds its registers.
const MAX_SUMS: u64 = 40;
/// The fewest output positions per split-K slice. A shorter slice does not pay for its reduction.
const MIN_SLICE: u64 = 256;

/// Returns how many pieces of `w` a block computes. With channels last, several pieces make the
/// loads coalesce.
fn pieces_per_block(conv: &ConvGeometry) -> u64 {
    if conv.channels_last[0] {
        (conv.channels * conv.groups).next_power_of_two().min(16)
    } else {
        1
    }
}

fn patches(conv: &ConvGeometry, patch: u64) -> [u64; 3] {
    let [depth, height, width] = conv.slides.map(|slide| slide.taps);
    [depth, height.div_ceil(patch), width.div_ceil(patch)]
}

fn pieces(conv: &ConvGeometry, patch: u64, filters: u64) -> u64 {
    let patches: u64 = patches(conv, patch).iter().product();
    patches * conv.channels * conv.filters.div_ceil(filters) * conv.groups
}

/// Returns the space. Only the specialised solver splits sums between blocks, so that the dynamic
/// one needs no workspace.
pub(crate) fn space(conv: &ConvGeometry, device: &Device, splits: bool) -> Space {
    let mut threads = up_to(&THREADS, conv.positions() * pieces_per_block(conv));
    threads.retain(|&threads| threads <= device.max_block_threads.into());
    let taps = conv.slides[1].taps.max(conv.slides[2].taps);
    let sides: Vec<_> = PATCH.into_iter().filter(|&side| side <= taps).collect();
    let filters = up_to(&FILTERS, conv.filters);
    let blocks = |patch, filters| pieces(conv, patch, filters).div_ceil(pieces_per_block(conv));
    let wanted = 4 * units(device);
    let max_slices = (conv.positions() / MIN_SLICE).min((4 * wanted).div_ceil(blocks(5, 8)));
    let slices = up_to(&SLICES, if splits { max_slices } else { 1 });

    // The default has the most reuse that still leaves enough blocks, and then the fewest slices
    // that fill the device.
    let fills = |&(patch, filters): &(u64, u64)| {
        blocks(patch, filters) * at_most(&slices, u64::MAX) >= units(device)
    };
    let (patch, many) = (at_most(&sides, 3), at_most(&filters, 4));
    let (patch, many) =
        [(patch, many), (1, many), (patch, 1)].into_iter().find(fills).unwrap_or((1, 1));
    let default = [
        ("THREADS", at_most(&threads, 256)),
        ("PATCH", patch),
        ("FILTERS", many),
        ("SLICES", at_most(&slices, 2 * wanted / blocks(patch, many))),
    ];
    let shared_memory = u64::from(device.shared_memory);
    Space::new()
        .param("THREADS", threads)
        .param("PATCH", sides)
        .param("FILTERS", filters)
        .param("SLICES", slices)
        .restrict_with(move |config| {
            let [threads, patch, filters]: [u64; 3] =
                config.ints(["THREADS", "PATCH", "FILTERS"])?;
            Ok(patch * patch * filters <= MAX_SUMS && patch * patch * threads * 4 <= shared_memory)
        })
        .with_default(Config::new(default))
}

pub(crate) fn plan(conv: &ConvGeometry, config: &Config, specialised: bool) -> Result<LaunchPlan> {
    let (threads, slices) =
        (choice(config, "THREADS", &THREADS)?, choice(config, "SLICES", &SLICES)?);
    let (patch, filters) = (choice(config, "PATCH", &PATCH)?, choice(config, "FILTERS", &FILTERS)?);
    let weights = conv.elements[1];
    let types = conv.types.counting(slices * weights);
    let blocks = pieces(conv, patch, filters).div_ceil(pieces_per_block(conv));
    let shape = shape(conv, patch, filters, blocks);
    let mut kernel = (types.kernel(&DIRECT_WEIGHTS))
        .define("OUT", if slices > 1 { types.sum() } else { types.element })
        .define("THREADS", threads)
        .define("PIECES", pieces_per_block(conv))
        .define("PATCH", patch)
        .define("FILTERS", filters);
    if specialised {
        kernel = types.specialise(kernel, &shape);
    }
    let sums = if slices > 1 { Arg::Workspace(0) } else { Arg::Buffer(1) };
    let mut args = vec![Arg::Buffer(0), sums, Arg::Buffer(2)];
    let length = conv.positions().div_ceil(slices);
    args.extend([&shape[..], &[slices], &[length]].map(|words| types.indices(words)));

    let mut plan = LaunchPlan::default();
    plan.launches.push(launch(kernel, blocks * slices, [threads, 1], args));
    if slices > 1 {
        plan.reserve((slices * weights).saturating_mul(types.sum().size()));
        let epilogue = KernelEpilogue::plain(Arg::Buffer(1), types.element, [1.0, 0.0]);
        plan.launches.push(epilogue.finish(&flat_weights(conv), slices, Arg::Workspace(0)));
    }
    Ok(plan)
}

/// The kernel's `Shape`.
fn shape(conv: &ConvGeometry, patch: u64, filters: u64, blocks: u64) -> Vec<u64> {
    let mut shape = Vec::new();
    for (axis, (slide, patches)) in conv.slides.iter().zip(patches(conv, patch)).enumerate() {
        shape.extend([slide.outputs, patches].map(divisor).concat());
        shape.extend([slide.inputs, slide.taps, slide.pad, slide.stride, slide.dilation]);
        shape.extend(conv.steps.map(|steps| steps[2 + axis]));
    }
    shape.extend(
        [conv.channels, conv.filters.div_ceil(filters), conv.groups, blocks].map(divisor).concat(),
    );
    shape.extend([conv.filters, pieces(conv, patch, filters), conv.positions(), conv.elements[1]]);
    shape.extend(conv.steps.iter().flat_map(|steps| &steps[..2]));
    shape
}

/// Describes `w` as a contraction's output of one column, for the kernel that adds up the slices.
fn flat_weights(conv: &ConvGeometry) -> Contraction {
    let m = Digit::new(conv.elements[1], [0, 0, 1]);
    Contraction::plain(conv.types, [m, Digit::ONE, Digit::ONE, Digit::ONE], FastAxis::M)
}
