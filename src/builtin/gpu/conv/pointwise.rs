//! Convolution with a 1x1 filter, which is a plain GEMM once its positions are contiguous.

use super::geometry::ConvGeometry;
use super::im2col::Matrices;
use crate::builtin::gpu::code::LaunchPlan;
use crate::builtin::gpu::gemm::contraction::A;
use crate::builtin::gpu::gemm::jobs::{GemmJob, GemmJobs, WIDEST};
use crate::builtin::gpu::gemm::pipelined;
use crate::builtin::gpu::gemm::staging::{self, KSharing};
use crate::builtin::gpu::{choice, planned};
use crate::{Arg, Config, Device, Problem, Result, Solver, Space};

/// Change this whenever a config's result or speed changes. See `Solver::revision`.
const REVISION: u64 = 0x5bae_5562_e70f_a06a;

/// The parameter that first copies the input tensor into aligned matrices. The copy pays off when a
/// stride or an odd size would keep loads narrow, and each element is loaded many times.
const GATHER: &str = "GATHER";
const MAX_GATHERED_BYTES: u64 = 1 << 30;

pub(crate) fn solver() -> Solver<'static> {
    planned("Conv1x1", REVISION, GemmJobs::of, space, plan).applies(|problem, _| applies(problem))
}

fn space(jobs: GemmJobs, device: &Device) -> Space {
    let gatherings = gatherings(&jobs.all[0]).iter().copied();
    staging::space(&jobs.all, device, KSharing::Either).param(GATHER, gatherings)
}

fn plan(jobs: GemmJobs, config: &Config) -> Result<LaunchPlan> {
    let gathers = choice(config, GATHER, gatherings(&jobs.all[0]))? == 1;
    pipelined::plan(if gathers { gathered(jobs) } else { jobs }, config)
}

pub(crate) fn applies(problem: &Problem) -> bool {
    ConvGeometry::of(problem).is_some_and(|conv| conv.taps() == 1)
        && GemmJobs::of(problem).is_some()
}

fn gatherings(GemmJob { part, accesses, .. }: &GemmJob) -> &'static [u64] {
    let size = part.types.element.size();
    let sizes = [part.m.len(), part.k.len(), part.batch.count, size];
    let is_small = sizes.into_iter().fold(1, u64::saturating_mul) <= MAX_GATHERED_BYTES;
    if is_small && accesses[A].pack * size < WIDEST { &[0, 1] } else { &[0] }
}

/// Adds the copy to the jobs. A 1x1 filter has one stride phase, so there is one job.
fn gathered(GemmJobs { mut start, mut all }: GemmJobs) -> GemmJobs {
    let GemmJob { part, inputs: [a, b], epilogue, .. } = all.swap_remove(0);
    let matrices = Matrices::of(&part);
    start.reserve(matrices.elements() * part.types.element.size());
    start.launches.push(matrices.fill(a, Arg::Workspace(0)));
    GemmJobs {
        start,
        all: vec![GemmJob::new(matrices.as_operand(), [Arg::Workspace(0), b], epilogue)],
    }
}
