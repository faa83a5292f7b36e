//! Depthwise convolution, with each filter in registers.

use super::plane::Plane;
use crate::builtin::gpu::code::{DEPTHWISE, LaunchPlan, THREADS, divisor, launch};
use crate::builtin::gpu::{at_most, choice, planned, up_to};
use crate::{Arg, Config, Device, Problem, Result, Solver, Space};

/// Change this whenever a config's result or speed changes. See `Solver::revision`.
const REVISION: u64 = 0x2527_981a_83b6_6893;

const ROWS: [u64; 4] = [1, 2, 4, 8];
const COLUMNS: [u64; 3] = [1, 2, 4];
const PACKS: [u64; 4] = [1, 2, 4, 8];
const MAX_TAPS: u64 = 7;
const MAX_STRIDE: u64 = 3;
/// The most weights that a thread holds. With `MAX_SUMS`, it bounds a thread's registers.
const MAX_WEIGHTS: u64 = 100;
const MAX_SUMS: u64 = 32;

pub(crate) fn solver() -> Solver<'static> {
    planned("ConvDepthwise", REVISION, depthwise, space, plan)
        .applies(|problem, _| depthwise(problem).is_some())
}

fn depthwise(problem: &Problem) -> Option<Plane> {
    Plane::of(problem).filter(|Plane { conv, slides }| {
        let is_small = slides.iter().all(|it| it.taps <= MAX_TAPS && it.stride <= MAX_STRIDE);
        conv.groups > 1 && conv.channels == 1 && conv.filters == 1 && is_small
    })
}

/// Returns the vector widths, in channels, that loads and stores can use.
fn packs(Plane { conv, .. }: &Plane) -> Vec<u64> {
    let fits = |pack: u64| {
        let is_aligned = conv.groups.is_multiple_of(pack) && pack * conv.types.element.size() <= 16;
        let are_neighbours = conv.channels_last[0] && conv.channels_last[2];
        are_neighbours && is_aligned && pack * conv.taps() <= MAX_WEIGHTS
    };
    PACKS.into_iter().filter(|&pack| pack == 1 || fits(pack)).collect()
}

fn space(plane: Plane, _: &Device) -> Space {
    let ([down, across], packs) = (plane.slides, packs(&plane));
    let (rows, columns) = (up_to(&ROWS, down.outputs), up_to(&COLUMNS, across.outputs));
    let default = [("ROWS", at_most(&rows, 4)), ("COLUMNS", 1), ("PACK", at_most(&packs, 4))];
    Space::new()
        .param("ROWS", rows)
        .param("COLUMNS", columns)
        .param("PACK", packs)
        .restrict(&format!("ROWS * COLUMNS * PACK <= {MAX_SUMS}"))
        .with_default(Config::new(default))
}

fn plan(plane: Plane, config: &Config) -> Result<LaunchPlan> {
    let Plane { conv, slides: [down, across] } = &plane;
    let (rows, columns) = (choice(config, "ROWS", &ROWS)?, choice(config, "COLUMNS", &COLUMNS)?);
    let pack = choice(config, "PACK", &packs(&plane))?;
    let counts =
        [conv.groups / pack, across.outputs.div_ceil(columns), down.outputs.div_ceil(rows)];
    let threads = conv.images * counts.iter().product::<u64>();
    let kernel = (conv.types.kernel(&DEPTHWISE))
        .define("ROWS", rows)
        .define("COLUMNS", columns)
        .define("PACK", pack)
        .define("TAPS_DOWN", down.taps)
        .define("TAPS_ACROSS", across.taps)
        .define("STRIDE_DOWN", down.stride)
        .define("STRIDE_ACROSS", across.stride)
        .define("CHANNELS_LAST", u8::from(conv.channels_last[conv.roles()[0]]));
    let patches = [counts.map(divisor).concat(), vec![threads]].concat();
    let mut args = conv.roles().map(Arg::Buffer).to_vec();
    args.extend([plane.words(), patches].map(|words| conv.types.indices(&words)));
    let launches = vec![launch(kernel, threads.div_ceil(THREADS), [THREADS, 1], args)];
    Ok(LaunchPlan { launches, workspace: 0 })
}
