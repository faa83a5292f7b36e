//! Convolution with a 1x1 filter, which is a plain GEMM once its positions lie together.

use super::geometry::Geometry;
use super::im2col::Matrices;
use crate::builtin::gpu::gemm::contraction::A;
use crate::builtin::gpu::gemm::jobs::{Job, Jobs, WIDEST};
use crate::builtin::gpu::gemm::pipelined;
use crate::builtin::gpu::gemm::staging::{self, Sharing};
use crate::builtin::gpu::{choice, planned, unfit};
use crate::{Arg, Problem, Solver};

/// This must change with what a config computes or how long it takes: see `Solver::revision`.
const REVISION: u64 = 0x5bae_5562_e70f_a06a;

/// The parameter that first copies the windowed tensor into aligned matrices. That pays when a
/// stride or an odd size would keep loads narrow, and each element is loaded many times.
const GATHER: &str = "GATHER";
const MAX_GATHERED_BYTES: u64 = 1 << 30;

pub(crate) fn solver() -> Solver<'static> {
    planned("Conv1x1", REVISION, |problem, config| {
        let jobs = Jobs::of(problem).ok_or_else(|| unfit(problem))?;
        let gathers = choice(config, GATHER, gatherings(&jobs.all[0]))? == 1;
        pipelined::plan(if gathers { gathered(jobs) } else { jobs }, config)
    })
    .applies(|problem, _| applies(problem))
    .space_with(|problem, device| {
        let space = |jobs: Jobs| {
            let gatherings = gatherings(&jobs.all[0]).iter().copied();
            staging::space(&jobs.all, device, Sharing::Either).param(GATHER, gatherings)
        };
        Jobs::of(problem).map(space).unwrap_or_default()
    })
}

pub(crate) fn applies(problem: &Problem) -> bool {
    Geometry::of(problem).is_some_and(|conv| conv.taps() == 1) && Jobs::of(problem).is_some()
}

fn gatherings(Job { part, accesses, .. }: &Job) -> &'static [u64] {
    let size = part.types.element.size();
    let sizes = [part.m.len(), part.k.len(), part.batch.count, size];
    let is_small = sizes.into_iter().fold(1, u64::saturating_mul) <= MAX_GATHERED_BYTES;
    if is_small && accesses[A].pack * size < WIDEST { &[0, 1] } else { &[0] }
}

/// A 1x1 filter has one phase, so there is one job.
fn gathered(Jobs { mut start, mut all }: Jobs) -> Jobs {
    let Job { part, inputs: [a, b], epilogue, .. } = all.swap_remove(0);
    let matrices = Matrices::of(&part);
    start.reserve(matrices.elements() * part.types.element.size());
    start.launches.push(matrices.fill(a, Arg::Workspace(0)));
    Jobs { start, all: vec![Job::new(matrices.as_operand(), [Arg::Workspace(0), b], epilogue)] }
}
