//! Direct convolution. It runs every plain problem, and is at its best with few channels a group.

use super::direct_weights;
use super::geometry::ConvGeometry;
use crate::builtin::gpu::code::{DIRECT, LaunchPlan, divisor, launch};
use crate::builtin::gpu::gemm::tiled;
use crate::builtin::gpu::{at_most, choice, planned, units, up_to};
use crate::{Arg, Config, Device, Direction, Problem, Result, Solver, Space};

/// Change this whenever a config's result or speed changes. See `Solver::revision`.
const REVISION: u64 = 0xcdc9_964e_7fbc_a650;

const THREADS: [u64; 3] = [64, 128, 256];
const ROWS: [u64; 4] = [1, 2, 4, 8];
const FILTERS: [u64; 5] = [1, 2, 4, 8, 16];
/// The most multiply-adds that a specialised kernel unrolls, which bounds its compile time.
const MAX_UNROLLED: u64 = 1024;
/// Below this many operations, launch overhead matters more than the algorithm.
const SMALL_FLOPS: f64 = 1e8;
/// With at most this many input or output channels, a tiled kernel has little data to reuse.
const FEW_CHANNELS: u64 = 16;

pub(crate) fn solvers() -> [Solver<'static>; 2] {
    [("ConvDirect", false), ("ConvDirectSpecialised", true)].map(|(name, specialised)| {
        let space = move |conv: ConvGeometry, device: &Device| match conv.direction {
            Direction::BackwardWeights => direct_weights::space(&conv, device, specialised),
            _ => space(&conv, device),
        };
        let plan = move |conv: ConvGeometry, config: &Config| match conv.direction {
            Direction::BackwardWeights => direct_weights::plan(&conv, config, specialised),
            _ => plan(&conv, config, specialised),
        };
        planned(name, REVISION, ConvGeometry::of, space, plan).dynamic(!specialised).applies(
            move |problem, device| {
                ConvGeometry::of(problem).is_some_and(|conv| {
                    competes(problem, &conv) || !specialised && !tiled::covers(problem, device)
                })
            },
        )
    })
}

fn competes(problem: &Problem, conv: &ConvGeometry) -> bool {
    conv.channels.min(conv.filters) <= FEW_CHANNELS || problem.flops() < Some(SMALL_FLOPS)
}

/// Returns the number of output rows that use the same taps, and so can share a thread.
fn rows_in_phase(conv: &ConvGeometry) -> u64 {
    let height = conv.slides[1];
    match conv.direction {
        Direction::BackwardData => height.inputs.div_ceil(height.stride),
        _ => height.outputs,
    }
}

fn space(conv: &ConvGeometry, device: &Device) -> Space {
    let (rows, filters) =
        (up_to(&ROWS, rows_in_phase(conv)), up_to(&FILTERS, conv.channels_from_to()[1]));
    // A thread takes more outputs only while enough threads remain to fill the device.
    let spare = conv.elements[conv.roles()[2]] / (units(device) * 1024);
    let default_filters = at_most(&filters, spare.min(8));
    let default_rows = at_most(&rows, (spare / default_filters).min(4));
    let default = [("THREADS", 128), ("ROWS", default_rows), ("FILTERS", default_filters)];
    Space::new()
        .param("THREADS", THREADS)
        .param("ROWS", rows)
        .param("FILTERS", filters)
        .restrict_with(
            |config| Ok(config.int::<u64>("ROWS")? * config.int::<u64>("FILTERS")? <= 64),
        )
        .with_default(Config::new(default))
}

fn plan(conv: &ConvGeometry, config: &Config, specialised: bool) -> Result<LaunchPlan> {
    let block = choice(config, "THREADS", &THREADS)?;
    let (rows, filters) = (choice(config, "ROWS", &ROWS)?, choice(config, "FILTERS", &FILTERS)?);
    let DirectWork { shape, threads, products } = DirectWork::of(conv, rows, filters);
    let types = conv.types.counting(threads);
    let unrolls = specialised && products.saturating_mul(rows * filters) <= MAX_UNROLLED;
    let mut kernel = (types.kernel(&DIRECT))
        .define("ROWS", rows)
        .define("FILTERS", filters)
        .define("BACKWARD", u8::from(conv.direction == Direction::BackwardData))
        .define("CHANNELS_LAST", u8::from(conv.channels_last[conv.roles()[2]]))
        .define("UNROLL", u8::from(unrolls));
    if specialised {
        kernel = types.specialise(kernel, &shape);
    }
    let args = conv.roles().map(Arg::Buffer).into_iter().chain([types.indices(&shape)]).collect();
    let launches = vec![launch(kernel, threads.div_ceil(block), [block, 1], args)];
    Ok(LaunchPlan { launches, workspace: 0 })
}

/// The division of a forward or backward-data convolution among threads.
struct DirectWork {
    /// The kernel's `Shape`.
    shape: Vec<u64>,
    threads: u64,
    /// The most products in one output.
    products: u64,
}

impl DirectWork {
    fn of(conv: &ConvGeometry, rows: u64, filters_each: u64) -> Self {
        let backward = conv.direction == Direction::BackwardData;
        let [source, w, output] = conv.roles().map(|tensor| conv.steps[tensor]);
        let [channels, filters] = conv.channels_from_to();
        let phases = if backward { conv.slides[1].stride.min(conv.slides[1].inputs) } else { 1 };
        let runs = filters.div_ceil(filters_each);
        let (mut threads, mut products) = (conv.images * conv.groups * runs * phases, channels);

        let mut shape = Vec::new();
        for (axis, slide) in conv.slides.iter().enumerate() {
            let [outputs, sources, tap_skip, source_skip] = match backward {
                true => [
                    slide.inputs,
                    slide.outputs,
                    slide.tap_skip(),
                    slide.output_skip().wrapping_neg(),
                ],
                false => [slide.outputs, slide.inputs, 1, slide.dilation],
            };
            let along = if axis == 1 { rows_in_phase(conv).div_ceil(rows) } else { outputs };
            let visits = slide.taps.div_ceil(tap_skip);
            (threads, products) = (threads * along, products * visits);
            shape.extend([along, slide.stride].map(divisor).concat());
            shape.extend([outputs, sources, slide.taps, slide.pad, slide.dilation]);
            shape.extend([output, source, w].map(|steps| steps[2 + axis]));
            shape.extend([visits, tap_skip, source_skip]);
        }
        shape.extend([phases, runs, conv.groups].map(divisor).concat());
        shape.extend([threads, channels, filters, source[0], source[1], output[0], output[1]]);
        shape.push(w[0] * conv.filters);
        shape.extend(if backward { [w[1], w[0]] } else { [w[0], w[1]] });
        Self { shape, threads, products }
    }
}
