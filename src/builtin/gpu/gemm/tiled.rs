//! Tiled GEMM and implicit-GEMM convolution, which share one kernel, with or without split-K.

use super::contraction::{A, B, C, Contraction, FastAxis, PACK};
use super::engine::favours_cores;
use super::epilogue::KernelEpilogue;
use super::lowering::Lowered;
use super::tiling::{self, Splitting, Tiling};
use crate::builtin::gpu::code::{LaunchPlan, TILE, clear, launch};
use crate::builtin::gpu::planned;
use crate::builtin::gpu::shortlist::TypedConfig;
use crate::{Arg, Config, Device, Launch, Problem, Result, Solver};

/// Change this whenever a config's result or speed changes. See `Solver::revision`.
const REVISION: u64 = 0x2602_fdcf_7c62_5d5c;

/// The most parts that a specialised solver accepts, since each part is a kernel to compile.
const MAX_SPECIALISED_PARTS: usize = 4;
/// Above this many operations, arithmetic throughput matters more than launch overhead.
const LARGE_FLOPS: f64 = 1e9;

#[derive(Debug, Clone, Copy, PartialEq)]
enum TiledVariant {
    /// One block computes each whole sum.
    Whole,
    /// Sizes are compiled in as constants. Split-K through the workspace is optional.
    Specialised,
    /// Split-K: slices of each sum go to the workspace, and are then added in order.
    Split,
    /// Split-K with atomic adds, which is not deterministic.
    Atomic,
}

pub(crate) fn solvers() -> impl Iterator<Item = Solver<'static>> {
    [
        (Problem::CONV, "ConvImplicitGemm", TiledVariant::Whole),
        (Problem::CONV, "ConvImplicitGemmSpecialised", TiledVariant::Specialised),
        (Problem::CONV, "ConvImplicitGemmSplitK", TiledVariant::Split),
        (Problem::CONV, "ConvImplicitGemmAtomic", TiledVariant::Atomic),
        (Problem::GEMM, "GemmTiled", TiledVariant::Whole),
        (Problem::GEMM, "GemmTiledSpecialised", TiledVariant::Specialised),
        (Problem::GEMM, "GemmSplitK", TiledVariant::Split),
        (Problem::GEMM, "GemmSplitKAtomic", TiledVariant::Atomic),
    ]
    .into_iter()
    .map(|(primitive, name, form)| {
        let splitting = match form {
            TiledVariant::Whole => Splitting::Never,
            TiledVariant::Specialised => Splitting::Optional,
            TiledVariant::Split | TiledVariant::Atomic => Splitting::Always,
        };
        let space = move |it: Lowered, device: &Device| tiling::space(it.main(), device, splitting);
        planned(name, REVISION, Lowered::of, space, move |it, config| plan(form, it, config))
            .dynamic(form != TiledVariant::Specialised)
            .deterministic(form != TiledVariant::Atomic)
            .applies(move |problem, device| {
                problem.primitive() == primitive && applies(form, problem, device)
            })
    })
}

/// Returns the problem's contractions, unless it is a depthwise convolution, whose tiles would be
/// nearly empty.
pub(crate) fn worth_tiling(problem: &Problem) -> Option<Lowered> {
    let is_depthwise = |part: &Contraction| part.batch.count > 1 && part.n.count <= 2;
    Lowered::of(problem)
        .filter(|lowered| problem.as_gemm().is_some() || !is_depthwise(lowered.main()))
}

/// Whether a tiled solver that is dynamic, deterministic and needs no workspace takes the problem.
pub(crate) fn covers(problem: &Problem, device: &Device) -> bool {
    applies(TiledVariant::Whole, problem, device)
}

/// Whether the matrix cores are sure to win. The plain and the split-K tiled solvers still compete,
/// in case the matrix-core kernels fail to compile or run.
pub(crate) fn matrix_cores_win(problem: &Problem, lowered: &Lowered, device: &Device) -> bool {
    problem.flops() > Some(LARGE_FLOPS) && favours_cores(lowered.main().types, device)
}

fn applies(form: TiledVariant, problem: &Problem, device: &Device) -> bool {
    worth_tiling(problem).is_some_and(|lowered| match form {
        TiledVariant::Whole => {
            problem.as_gemm().is_some() || !tiling::underfills_device(lowered.main(), device)
        }
        TiledVariant::Specialised | TiledVariant::Atomic
            if matrix_cores_win(problem, &lowered, device) =>
        {
            false
        }
        TiledVariant::Specialised => lowered.parts.len() <= MAX_SPECIALISED_PARTS,
        TiledVariant::Split | TiledVariant::Atomic => {
            tiling::is_worth_splitting(lowered.main(), device)
        }
    })
}

fn plan(form: TiledVariant, lowered: Lowered, config: &Config) -> Result<LaunchPlan> {
    let tiling = Tiling::read(config)?;
    let mut plan = lowered.start();
    for part in &lowered.parts {
        let pass = TiledLaunch {
            specialised: form == TiledVariant::Specialised,
            ..TiledLaunch::new(part.clone(), tiling, lowered.operands(), lowered.scalars)
        };
        let (sum, output) = (part.types.sum(), pass.operands[C].clone());
        let epilogue = KernelEpilogue::plain(output, part.types.element, lowered.scalars);
        let finish = |slices, sums| epilogue.finish(part, slices, sums);
        let slices = pass.slices[0];
        if slices == 1 {
            plan.launches.push(pass.launch());
        } else if form != TiledVariant::Atomic {
            plan.reserve(slices * part.outputs() * sum.size());
            let partial = pass.into_workspace(0, part.outputs());
            plan.launches.extend([partial.launch(), finish(slices, Arg::Workspace(0))]);
        } else if sum == part.types.element {
            // With zero slices the reduction only scales C by beta, and never reads its input
            // pointer.
            let scale = finish(0, pass.operands[A].clone());
            plan.launches.extend([scale, TiledLaunch { atomic: true, ..pass }.launch()]);
        } else {
            // Atomic adds in a 16-bit output would round after every slice, so they go to the
            // workspace.
            plan.reserve(part.outputs() * sum.size());
            let zeros = clear(Arg::Workspace(0), sum, part.outputs());
            let partial = TiledLaunch { atomic: true, ..pass.into_workspace(0, 0) };
            plan.launches.extend([zeros, partial.launch(), finish(1, Arg::Workspace(0))]);
        }
    }
    Ok(plan)
}

/// One launch of the tiled kernel.
pub(crate) struct TiledLaunch {
    part: Contraction,
    tiling: Tiling,
    operands: [Arg; 3],
    /// Alpha and beta.
    pub scalars: [f64; 2],
    /// The number of split-K slices, and the length of each along K.
    pub slices: [u64; 2],
    /// If C holds partial sums, the distance between one slice's and the next's.
    slice_step: Option<u64>,
    atomic: bool,
    specialised: bool,
}

impl TiledLaunch {
    pub fn new(part: Contraction, tiling: Tiling, operands: [Arg; 3], scalars: [f64; 2]) -> Self {
        let slices = tiling.slices(&part);
        let (slice_step, atomic, specialised) = (None, false, false);
        Self { part, tiling, operands, scalars, slices, slice_step, atomic, specialised }
    }

    /// Redirects the output to packed, unscaled sums at byte `offset` of the workspace, for a later
    /// reduction.
    pub fn into_workspace(mut self, offset: u64, slice_step: u64) -> Self {
        self.operands[C] = Arg::Workspace(offset);
        let part = self.part.with_packed_output();
        Self { part, scalars: [1.0, 0.0], slice_step: Some(slice_step), ..self }
    }

    pub fn launch(self) -> Launch {
        let Self { part, tiling, slices: [slices, depth], .. } = &self;
        let types = part.types.counting(slices * part.outputs());
        let mut kernel = (types.kernel(&TILE))
            .define("OUT", self.slice_step.map_or(types.element, |_| types.sum()))
            .define("PADDED", u8::from(part.window.bits > 0))
            .define("STORE", self.store());
        for (name, operand, along) in [("A", A, part.a_along), ("B", B, part.b_along())] {
            let pack = if part.has_packs(operand, along) { PACK } else { 1 };
            kernel = kernel.define(&format!("{name}_ALONG_K"), u8::from(along == FastAxis::K));
            kernel = kernel.define(&format!("{name}_PACK"), pack);
        }
        kernel = tiling.macros().fold(kernel, |kernel, (name, value)| kernel.define(name, value));
        let shape = part.shape();
        if self.specialised {
            kernel = types.specialise(kernel, &shape);
        }
        let split = [*slices, *depth, self.slice_step.unwrap_or(0)];
        let mut args = self.operands.to_vec();
        args.extend([&shape[..], &part.origin, &split].map(|words| types.indices(words)));
        args.extend(self.scalars.map(|scalar| types.scalar(scalar)));
        launch(kernel, tiling.tiles(part) * slices, [tiling.threads(), 1], args)
    }

    fn store(&self) -> &'static str {
        if self.atomic {
            "ATOMICALLY"
        } else if self.part.has_packs(C, FastAxis::M) {
            "PACKS_ALONG_M"
        } else if self.part.has_packs(C, FastAxis::N) {
            "PACKS_ALONG_N"
        } else {
            "SINGLY"
        }
    }
}
