//! The backward-weights direction of direct convolution, where a block shares each long sum.

use super::geometry::Geometry;
use crate::builtin::gpu::code::{DIRECT_WEIGHTS, Plan, divisor, launch};
use crate::builtin::gpu::gemm::contraction::{Along, Axis, Contraction, Digit, Window};
use crate::builtin::gpu::gemm::epilogue::Epilogue;
use crate::builtin::gpu::{at_most, choice, units, up_to};
use crate::{Arg, Config, Device, Result, Space};

const THREADS: [u64; 4] = [64, 128, 256, 512];
const PATCH: [u64; 4] = [1, 2, 3, 5];
const FILTERS: [u64; 4] = [1, 2, 4, 8];
const SLICES: [u64; 8] = [1, 2, 4, 8, 16, 32, 64, 128];
/// The most sums that a thread keeps.
const MAX_SUMS: u64 = 40;
/// The fewest positions that are worth a slice of their own.
const MIN_SLICE: u64 = 256;

/// The pieces of `w` that a block takes. With channels last, their loads are neighbours.
fn pieces_a_block(conv: &Geometry) -> u64 {
    if conv.channels_last[0] {
        (conv.channels * conv.groups).next_power_of_two().min(16)
    } else {
        1
    }
}

fn patches(conv: &Geometry, patch: u64) -> [u64; 3] {
    let [depth, height, width] = conv.slides.map(|slide| slide.taps);
    [depth, height.div_ceil(patch), width.div_ceil(patch)]
}

fn pieces(conv: &Geometry, patch: u64, filters: u64) -> u64 {
    let patches: u64 = patches(conv, patch).iter().product();
    patches * conv.channels * conv.filters.div_ceil(filters) * conv.groups
}

/// Only the specialised solver splits sums between blocks: the dynamic one uses no workspace.
pub(crate) fn space(conv: &Geometry, device: &Device, splits: bool) -> Space {
    let mut threads = up_to(&THREADS, conv.positions() * pieces_a_block(conv));
    threads.retain(|&threads| threads <= device.max_block_threads.into());
    let taps = conv.slides[1].taps.max(conv.slides[2].taps);
    let sides: Vec<_> = PATCH.into_iter().filter(|&side| side <= taps).collect();
    let filters = up_to(&FILTERS, conv.filters);
    let blocks = |patch, filters| pieces(conv, patch, filters).div_ceil(pieces_a_block(conv));
    let wanted = 4 * units(device);
    let most_slices = (conv.positions() / MIN_SLICE).min((4 * wanted).div_ceil(blocks(5, 8)));
    let slices = up_to(&SLICES, if splits { most_slices } else { 1 });

    // The most reuse that leaves blocks enough, then the fewest slices that supply them.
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

pub(crate) fn plan(conv: &Geometry, config: &Config, specialised: bool) -> Result<Plan> {
    let (threads, slices) =
        (choice(config, "THREADS", &THREADS)?, choice(config, "SLICES", &SLICES)?);
    let (patch, filters) = (choice(config, "PATCH", &PATCH)?, choice(config, "FILTERS", &FILTERS)?);
    let weights = conv.elements[1];
    let types = conv.types.counting(slices * weights);
    let blocks = pieces(conv, patch, filters).div_ceil(pieces_a_block(conv));
    let shape = shape(conv, patch, filters, blocks);
    let mut kernel = (types.kernel(&DIRECT_WEIGHTS))
        .define("OUT", if slices > 1 { types.sum() } else { types.element })
        .define("THREADS", threads)
        .define("PIECES", pieces_a_block(conv))
        .define("PATCH", patch)
        .define("FILTERS", filters);
    if specialised {
        kernel = types.specialise(kernel, &shape);
    }
    let sums = if slices > 1 { Arg::Workspace(0) } else { Arg::Buffer(1) };
    let mut args = vec![Arg::Buffer(0), sums, Arg::Buffer(2)];
    let length = conv.positions().div_ceil(slices);
    args.extend([&shape[..], &[slices], &[length]].map(|words| types.indices(words)));

    let mut plan = Plan::default();
    plan.launches.push(launch(kernel, blocks * slices, [threads, 1], args));
    if slices > 1 {
        plan.reserve((slices * weights).saturating_mul(types.sum().size()));
        let epilogue = Epilogue::plain(Arg::Buffer(1), types.element, [1.0, 0.0]);
        plan.launches.push(epilogue.finish(&flat_weights(conv), slices, Arg::Workspace(0)));
    }
    Ok(plan)
}

/// The kernel's `Shape`.
fn shape(conv: &Geometry, patch: u64, filters: u64, blocks: u64) -> Vec<u64> {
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

/// `w` as the one column of a contraction's output.
fn flat_weights(conv: &Geometry) -> Contraction {
    Contraction {
        types: conv.types,
        m: Axis::new([Digit::new(conv.elements[1], [0, 0, 1])]),
        n: Digit::ONE,
        k: Axis::new([]),
        batch: Digit::ONE,
        origin: [0; 4],
        window: Window::default(),
        a_along: Along::M,
    }
}
