//! Tiled GEMM, and convolution as an implicit GEMM: the same kernel, with sums whole or split.

use super::contraction::{A, Along, B, C, Contraction, PACK};
use super::engine::favours_cores;
use super::epilogue::Epilogue;
use super::lowering::Lowered;
use super::tiling::{self, Splitting, Tiling};
use crate::builtin::gpu::code::{Plan, TILE, clear, launch};
use crate::builtin::gpu::shortlist::Typed;
use crate::builtin::gpu::{planned, unfit};
use crate::{Arg, Config, Device, Launch, Problem, Result, Solver};

/// This must change with what a config computes or how long it takes: see `Solver::revision`.
const REVISION: u64 = 0x2602_fdcf_7c62_5d5c;

/// Each part of a specialised solver's work is a kernel to compile.
const MAX_SPECIALISED_PARTS: usize = 4;
/// From this many operations on, the rate of products counts for more than the cost of launching.
const LARGE_FLOPS: f64 = 1e9;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Form {
    /// One block computes each whole sum.
    Whole,
    /// Sizes are constants. Sums may be split through the workspace.
    Specialised,
    /// Slices of each sum go to the workspace, and are then added in order.
    Split,
    /// Slices are added as they finish.
    Atomic,
}

pub(crate) fn solvers() -> impl Iterator<Item = Solver<'static>> {
    [
        (Problem::CONV, "ConvImplicitGemm", Form::Whole),
        (Problem::CONV, "ConvImplicitGemmSpecialised", Form::Specialised),
        (Problem::CONV, "ConvImplicitGemmSplitK", Form::Split),
        (Problem::CONV, "ConvImplicitGemmAtomic", Form::Atomic),
        (Problem::GEMM, "GemmTiled", Form::Whole),
        (Problem::GEMM, "GemmTiledSpecialised", Form::Specialised),
        (Problem::GEMM, "GemmSplitK", Form::Split),
        (Problem::GEMM, "GemmSplitKAtomic", Form::Atomic),
    ]
    .into_iter()
    .map(|(primitive, name, form)| {
        let splitting = match form {
            Form::Whole => Splitting::Never,
            Form::Specialised => Splitting::Optional,
            Form::Split | Form::Atomic => Splitting::Always,
        };
        planned(name, REVISION, move |problem, config| plan(form, problem, config))
            .dynamic(form != Form::Specialised)
            .deterministic(form != Form::Atomic)
            .applies(move |problem, device| {
                problem.primitive() == primitive && applies(form, problem, device)
            })
            .space_with(move |problem, device| {
                let space = |lowered: Lowered| tiling::space(lowered.main(), device, splitting);
                Lowered::of(problem).map(space).unwrap_or_default()
            })
    })
}

/// The problem's contractions, unless it is a depthwise convolution, whose tiles would be empty.
pub(crate) fn worth_tiling(problem: &Problem) -> Option<Lowered> {
    let is_depthwise = |part: &Contraction| part.batch.count > 1 && part.n.count <= 2;
    Lowered::of(problem)
        .filter(|lowered| problem.as_gemm().is_some() || !is_depthwise(lowered.main()))
}

/// Whether a tiled solver that is dynamic, deterministic and needs no workspace takes the problem.
pub(crate) fn covers(problem: &Problem, device: &Device) -> bool {
    applies(Form::Whole, problem, device)
}

/// Whether the matrix cores are sure to win. One whole and one split form still compete, in case
/// a compiler or a device fails them.
pub(crate) fn is_outclassed(problem: &Problem, lowered: &Lowered, device: &Device) -> bool {
    problem.flops() > Some(LARGE_FLOPS) && favours_cores(lowered.main().types, device)
}

fn applies(form: Form, problem: &Problem, device: &Device) -> bool {
    worth_tiling(problem).is_some_and(|lowered| match form {
        Form::Whole => problem.as_gemm().is_some() || !tiling::starves(lowered.main(), device),
        Form::Specialised | Form::Atomic if is_outclassed(problem, &lowered, device) => false,
        Form::Specialised => lowered.parts.len() <= MAX_SPECIALISED_PARTS,
        Form::Split | Form::Atomic => tiling::is_worth_splitting(lowered.main(), device),
    })
}

fn plan(form: Form, problem: &Problem, config: &Config) -> Result<Plan> {
    let lowered = Lowered::of(problem).ok_or_else(|| unfit(problem))?;
    let tiling = Tiling::read(config)?;
    let mut plan = lowered.start();
    for part in &lowered.parts {
        let pass = Pass {
            specialised: form == Form::Specialised,
            ..Pass::new(part.clone(), tiling, lowered.operands(), lowered.scalars)
        };
        let (sum, output) = (part.types.sum(), pass.operands[C].clone());
        let epilogue = Epilogue::plain(output, part.types.element, lowered.scalars);
        let finish = |slices, sums| epilogue.finish(part, slices, sums);
        let slices = pass.slices[0];
        if slices == 1 {
            plan.launches.push(pass.launch());
        } else if form != Form::Atomic {
            plan.reserve(slices * part.outputs() * sum.size());
            let partial = pass.into_workspace(0, part.outputs());
            plan.launches.extend([partial.launch(), finish(slices, Arg::Workspace(0))]);
        } else if sum == part.types.element {
            // With no slices to read, any pointer will do for them.
            let scale = finish(0, pass.operands[A].clone());
            plan.launches.extend([scale, Pass { atomic: true, ..pass }.launch()]);
        } else {
            // Adding in the output's 16 bits would round every slice.
            plan.reserve(part.outputs() * sum.size());
            let zeros = clear(Arg::Workspace(0), sum, part.outputs());
            let partial = Pass { atomic: true, ..pass.into_workspace(0, 0) };
            plan.launches.extend([zeros, partial.launch(), finish(1, Arg::Workspace(0))]);
        }
    }
    Ok(plan)
}

/// One launch of the tiled kernel.
pub(crate) struct Pass {
    part: Contraction,
    tiling: Tiling,
    operands: [Arg; 3],
    /// Alpha and beta.
    pub scalars: [f64; 2],
    /// The number of slices of each sum, and the products in one.
    pub slices: [u64; 2],
    /// If C holds partial sums, the distance between one slice's and the next's.
    slice_step: Option<u64>,
    atomic: bool,
    specialised: bool,
}

impl Pass {
    pub fn new(part: Contraction, tiling: Tiling, operands: [Arg; 3], scalars: [f64; 2]) -> Self {
        let slices = tiling.slices(&part);
        let (slice_step, atomic, specialised) = (None, false, false);
        Self { part, tiling, operands, scalars, slices, slice_step, atomic, specialised }
    }

    /// Writes packed, unscaled sums this many bytes into the workspace, for an epilogue to add up.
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
            kernel = kernel.define(&format!("{name}_ALONG_K"), u8::from(along == Along::K));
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
        } else if self.part.has_packs(C, Along::M) {
            "PACKS_ALONG_M"
        } else if self.part.has_packs(C, Along::N) {
            "PACKS_ALONG_N"
        } else {
            "SINGLY"
        }
    }
}
