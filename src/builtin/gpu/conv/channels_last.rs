//! Runs a convolution on the matrix cores, after copying its inputs to a channels-last layout.
//!
//! Only that layout allows 16-byte loads at every position of the filter.

use super::geometry::ConvGeometry;
use crate::builtin::gpu::code::{LaunchPlan, REPACK, THREADS, aligned, divisor, launch};
use crate::builtin::gpu::gemm::engine::favours_cores;
use crate::builtin::gpu::gemm::jobs::{GemmJobs, WIDEST};
use crate::builtin::gpu::gemm::lowering::Lowered;
use crate::builtin::gpu::gemm::pipelined;
use crate::builtin::gpu::gemm::staging::{self, KSharing};
use crate::builtin::gpu::gemm::tiled::worth_tiling;
use crate::builtin::gpu::planned;
use crate::{Arg, Device, Direction, Launch, Problem, Solver};

/// Change this whenever a config's result or speed changes. See `Solver::revision`.
const REVISION: u64 = 0x6e0e_b0ea_8144_dcd9;

/// Each thread of the copy writes a whole 32-byte memory sector, if the channel count allows.
const RUN_BYTES: u64 = 32;

pub(crate) fn solver() -> Solver<'static> {
    let space =
        |jobs: GemmJobs, device: &Device| staging::space(&jobs.all, device, KSharing::Either);
    planned("ConvChannelsLast", REVISION, jobs, space, pipelined::plan).applies(
        |problem, device| {
            jobs(problem).is_some_and(|jobs| favours_cores(jobs.all[0].part.types, device))
        },
    )
}

/// Returns the jobs with their copies, or `None` if there is nothing to copy.
fn jobs(problem: &Problem) -> Option<GemmJobs> {
    let given = worth_tiling(problem).and(ConvGeometry::of(problem))?;
    let [a, b, _] = given.roles();
    let (mut conv, mut copies) = (given.clone(), LaunchPlan::default());
    conv.channels = padded_channels(&given);
    let [a, b] = [a, b].map(|tensor| {
        let is_last = given.steps[tensor][1] == 1 || given.channels_last[tensor];
        conv.put_channels_last(tensor);
        if is_last && conv.elements[tensor] == given.elements[tensor] {
            return Arg::Buffer(tensor);
        }
        let offset = aligned(copies.workspace);
        copies.reserve(offset + conv.elements[tensor] * conv.types.element.size());
        copies.launches.push(repack(&given, &conv, tensor, offset));
        Arg::Workspace(offset)
    });
    (copies.workspace > 0).then_some(())?;
    let mut jobs = GemmJobs::of_lowered(&Lowered::of_conv(&conv)?);
    jobs.start.launches.extend(copies.launches);
    jobs.start.reserve(copies.workspace);
    jobs.all.iter_mut().for_each(|job| job.inputs = [a.clone(), b.clone()]);
    Some(jobs)
}

/// Returns the channel count after padding. A forward, ungrouped convolution can pad the channels
/// of `x` and `w` with zeros to a whole vector load.
fn padded_channels(conv: &ConvGeometry) -> u64 {
    let pack = (WIDEST / conv.types.element.size()).min(conv.channels.next_power_of_two());
    let can_pad = conv.direction == Direction::Forward && conv.groups == 1;
    if can_pad { conv.channels.next_multiple_of(pack) } else { conv.channels }
}

fn repack(from: &ConvGeometry, to: &ConvGeometry, tensor: usize, offset: u64) -> Launch {
    let [_, channels, sizes @ ..] = from.sizes(tensor);
    let (padded, steps) = (to.sizes(tensor)[1], from.steps[tensor]);
    let run = (RUN_BYTES / to.types.element.size()).min(1 << padded.trailing_zeros());
    let threads = to.elements[tensor] / run;
    let mut shape = [sizes.iter().product(), padded / run].map(divisor).concat();
    shape.extend([threads, channels, steps[0], steps[1], steps[4]]);
    let args = vec![Arg::Buffer(tensor), Arg::Workspace(offset), to.types.indices(&shape)];
    let kernel = to.types.kernel(&REPACK).define("RUN", run);
    launch(kernel, threads.div_ceil(THREADS), [THREADS, 1], args)
}
